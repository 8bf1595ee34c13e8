//! Preprocessed tokens, with the means to step over brackets.

use std::ops::Range;

use crate::lexer::{Token, TokenKind, get_source_text, is_one_of};

/// Words whose parentheses are not a list of parameters.
const ATTRIBUTES: &str = "__attribute__ __attribute __declspec __launch_bounds__ __align__ \
    __builtin_align__ __maxnreg__ __cluster_dims__ alignas decltype noexcept __typeof__ \
    typeof throw sizeof explicit asm __asm__";

/// Template arguments are taken to be no longer, which keeps the search for their end short.
const MAX_ANGLE_TOKENS: usize = 512;

#[derive(Debug)]
pub(crate) struct Code {
    pub tokens: Vec<Token>,
    /// For an opening bracket, the index of the one that closes it. For any other token, its own.
    closers: Vec<u32>,
    pub is_balanced: bool,
}

impl Code {
    pub fn new(tokens: Vec<Token>) -> Self {
        let mut closers: Vec<u32> = (0..tokens.len() as u32).collect();
        let mut open = Vec::new();
        let mut is_balanced = true;
        for (position, token) in tokens.iter().enumerate() {
            let opener = match &*token.text {
                "(" | "[" | "{" => {
                    open.push(position);
                    continue;
                }
                ")" => "(",
                "]" => "[",
                "}" => "{",
                _ => continue,
            };
            match open.pop_if(|&mut last| tokens[last].is(opener)) {
                Some(last) => closers[last] = position as u32,
                None => is_balanced = false,
            }
        }
        Self { tokens, closers, is_balanced: is_balanced && open.is_empty() }
    }

    pub fn get_range(&self) -> Range<usize> {
        0..self.tokens.len()
    }

    /// Empty beyond the ends.
    pub fn get_text(&self, position: usize) -> &str {
        self.tokens.get(position).map_or("", |token| &token.text)
    }

    pub fn get_previous_text(&self, position: usize) -> &str {
        self.get_text(position.wrapping_sub(1))
    }

    pub fn has_kind(&self, position: usize, kind: TokenKind) -> bool {
        self.tokens.get(position).is_some_and(|token| token.kind == kind)
    }

    pub fn join_tokens(&self, range: Range<usize>) -> String {
        let tokens = self.tokens.get(range).unwrap_or_default();
        tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ")
    }

    /// With the source's own spacing, for a message.
    pub fn get_source_text(&self, range: Range<usize>) -> String {
        get_source_text(self.tokens.get(range).unwrap_or_default())
    }

    pub fn iter_words(&self, range: Range<usize>) -> impl Iterator<Item = &str> {
        let tokens = self.tokens.get(range).unwrap_or_default();
        tokens.iter().filter(|token| token.kind == TokenKind::Word).map(|token| &*token.text)
    }

    /// The index after a token, or after all that a bracket holds.
    pub fn skip_token(&self, position: usize) -> usize {
        self.closers.get(position).map_or(position, |&closer| closer as usize) + 1
    }

    /// What the bracket at `open` holds.
    pub fn get_contents(&self, open: usize) -> Range<usize> {
        open + 1..(self.skip_token(open) - 1).max(open + 1)
    }

    /// The index after the template arguments that start at `open`, if they look like such.
    pub fn find_angle_end(&self, open: usize) -> Option<usize> {
        if self.get_text(open) != "<" {
            return None;
        }
        let mut depth = 0;
        for position in self.iter_outer(open..self.tokens.len()).take(MAX_ANGLE_TOKENS) {
            match self.get_text(position) {
                "<" if position == open || self.has_kind(position - 1, TokenKind::Word) => {
                    depth += 1
                }
                ">" => depth -= 1,
                ">>" => depth -= 2,
                ";" | ")" | "]" | "}" | "<<<" => break,
                _ => {}
            }
            if depth <= 0 {
                return Some(position + 1);
            }
        }
        // A comparison among the arguments, as in `enable_if_t<N < 4>`, opened one too many.
        let outer = self.iter_outer(open..self.tokens.len()).take(MAX_ANGLE_TOKENS);
        let mut outer =
            outer.take_while(|&position| !is_one_of(self.get_text(position), "; ) ] } {"));
        let is_template_header = self.get_previous_text(open) == "template";
        let is_class_name = is_one_of(self.get_text(open.wrapping_sub(2)), "struct class union");
        let is_end = |&position: &usize| match self.get_text(position + 1) {
            _ if self.get_text(position) != ">" => false,
            "<<<" => true,
            next if is_template_header => !is_one_of(next, ", = * ::"),
            next => is_class_name && is_one_of(next, "{ : ; final"),
        };
        outer.find(is_end).map(|position| position + 1)
    }

    /// The index after a name and its template arguments, if any.
    pub fn find_name_end(&self, name: usize) -> usize {
        self.find_angle_end(name + 1).unwrap_or(name + 1)
    }

    /// Where the qualified name that ends at `name` starts.
    pub fn find_qualified_start(&self, mut name: usize) -> usize {
        while self.get_previous_text(name) == "::" {
            let nearby = (0..name - 1).rev().take(MAX_ANGLE_TOKENS / 8);
            let is_scope = |&position: &usize| {
                self.has_kind(position, TokenKind::Word) && self.find_name_end(position) == name - 1
            };
            let Some(scope) = nearby.into_iter().find(is_scope) else { break };
            name = scope;
        }
        name
    }

    /// The tokens of `range` that are not inside brackets. Opening brackets are among them.
    pub fn iter_outer(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&position| Some(self.skip_token(position)))
            .take_while(move |&position| position < range.end)
    }

    /// The same, less template arguments and attributes.
    pub fn iter_plain(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let skip = |mut position: usize| loop {
            position = match (self.get_text(position), self.get_text(position + 1)) {
                ("[", "[") => self.skip_token(position),
                ("requires", _) => self.skip_requires_clause(position),
                (word, "(") if is_one_of(word, ATTRIBUTES) => self.skip_token(position + 1),
                _ => break position,
            };
        };
        let next = move |&position: &usize| {
            let is_name =
                self.has_kind(position, TokenKind::Word) && self.get_text(position) != "operator";
            Some(skip(if is_name {
                self.find_name_end(position)
            } else {
                self.skip_token(position)
            }))
        };
        std::iter::successors(Some(skip(range.start)), next)
            .take_while(move |&position| position < range.end)
    }

    /// The index after the constraint, or the requires-expression, whose keyword is at `position`.
    pub fn skip_requires_clause(&self, mut position: usize) -> usize {
        loop {
            // `position` is at the keyword or at an operator, and an operand follows.
            let is_expression = self.get_text(position) == "requires"
                && is_one_of(self.get_previous_text(position), "requires && || and or = !");
            position += 1;
            match self.get_text(position) {
                "requires" | "::" | "!" => continue,
                "(" => {
                    position = self.skip_token(position);
                    if is_expression && self.get_text(position) == "{" {
                        position = self.skip_token(position);
                    }
                }
                "{" => position = self.skip_token(position),
                _ => position = self.find_name_end(position),
            }
            if !is_one_of(self.get_text(position), "&& || and or ::") {
                return position;
            }
        }
    }

    /// Whether one of `words` is among the [`plain`](Self::iter_plain) tokens.
    pub fn contains_any(&self, range: Range<usize>, words: &str) -> bool {
        self.find_any(range, words).is_some()
    }

    pub fn find_any(&self, range: Range<usize>, words: &str) -> Option<usize> {
        self.iter_plain(range).find(|&position| is_one_of(self.get_text(position), words))
    }

    /// The items of a list.
    pub fn split_list(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let commas =
            self.iter_plain(range.clone()).filter(|&position| self.get_text(position) == ",");
        let mut start = range.start;
        let items =
            commas.chain([range.end]).map(|end| std::mem::replace(&mut start, end + 1)..end);
        items.filter(|item| !item.is_empty()).collect()
    }

    /// If `<<<` starts at `position`, the index of the `(` that follows its `>>>`.
    pub fn find_launch_arguments(&self, position: usize) -> Option<usize> {
        let starts = self.get_text(position) == "<<<"
            || self.get_text(position) == "<<" && self.get_text(position + 1) == "<";
        if !starts || self.get_previous_text(position) == "operator" {
            return None;
        }
        let closes = |open: usize| {
            let before = (position..open).rev().map(|position| self.get_text(position));
            before.take_while(|text| matches!(*text, ">" | ">>")).map(str::len).sum::<usize>() >= 3
        };
        let rest = self.iter_outer(position..self.tokens.len()).take(MAX_ANGLE_TOKENS);
        rest.take_while(|&position| self.get_text(position) != ";")
            .find(|&position| self.get_text(position) == "(" && closes(position))
    }
}
