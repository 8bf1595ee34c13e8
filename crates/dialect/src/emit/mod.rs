//! The translated source, with the parts that have simpler forms to fall back on.
//!
//! Each such part is a [`Choice`]. Its lines carry a tag in their file name, `@7@file.cu`, so that a
//! compiler's log says which choice an error belongs to.

pub(crate) mod prologue;
pub(crate) mod writer;

use std::collections::BTreeMap;
use std::ops::Range;

use crate::lexer::TokenKind;
use crate::syntax::code::Code;

#[derive(Clone, Debug)]
pub(crate) enum Node {
    Tokens(Range<usize>),
    Text(String),
    /// An index into [`Output::choices`].
    Choice(usize),
}

pub(crate) fn text(text: impl Into<String>) -> Node {
    Node::Text(text.into())
}

/// What is lost with a choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Host code that a launch may need.
    Host,
    /// Host code that may instantiate a kernel.
    Launch,
    /// The function that stands in for a kernel template in launches.
    Stub,
    /// A declaration that may be host code, or that no kernel names. Without it, a use fails.
    Declaration,
    /// The body of such a function. Its fallback refuses the kernels that call it, with this mark.
    Body(u32),
}

#[derive(Debug)]
pub(crate) struct Choice {
    pub role: Role,
    /// From the most faithful to the simplest.
    forms: Vec<Vec<Node>>,
    current: usize,
    /// Its first token.
    position: usize,
    pub parent: Option<usize>,
}

impl Choice {
    pub fn is_simplest(&self) -> bool {
        self.current + 1 >= self.forms.len()
    }

    /// Whether nothing is left of it.
    pub fn is_dropped(&self) -> bool {
        self.is_simplest()
            && !self.forms[self.current].iter().any(|node| matches!(node, Node::Choice(_)))
    }

    pub fn simplify(&mut self) {
        self.current += usize::from(!self.is_simplest());
    }
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub nodes: Vec<Node>,
    pub choices: Vec<Choice>,
    /// By the first token replaced: the end of those tokens, and their replacement.
    edits: BTreeMap<usize, (usize, String)>,
}

impl Output {
    pub fn add_choice(&mut self, role: Role, position: usize, forms: Vec<Vec<Node>>) -> Node {
        let index = self.choices.len();
        for node in forms.iter().flatten() {
            if let Node::Choice(child) = node {
                self.choices[*child].parent = Some(index);
            }
        }
        self.choices.push(Choice { role, forms, current: 0, position, parent: None });
        Node::Choice(index)
    }

    /// `nodes`, or else nothing.
    pub fn add_optional(&mut self, role: Role, position: usize, nodes: Vec<Node>) -> Node {
        self.add_choice(role, position, vec![nodes, Vec::new()])
    }

    /// Replaces tokens, wherever a node holds the first of them.
    pub fn replace(&mut self, range: Range<usize>, replacement: impl Into<String>) {
        self.edits.insert(range.start, (range.end, replacement.into()));
    }

    /// Adds text after a token, or after its replacement.
    pub fn append(&mut self, code: &Code, position: usize, suffix: &str) {
        let unchanged = || (position + 1, code.get_text(position).into());
        let (_, replacement) = self.edits.entry(position).or_insert_with(unchanged);
        *replacement = format!("{replacement} {suffix}");
    }

    /// The tokens of `range`, less those that an edit swallows. The first of an edit is kept.
    fn iter_unedited(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let next =
            |position: &usize| Some(self.edits.get(position).map_or(position + 1, |(end, _)| *end));
        std::iter::successors(Some(range.start), next)
            .take_while(move |&position| position < range.end)
    }

    /// Where the words and the pragmas are that `nodes` have in their most faithful form.
    pub fn find_words(&self, code: &Code, nodes: &[Node]) -> Vec<usize> {
        let words = nodes.iter().flat_map(|node| match node {
            Node::Tokens(range) => {
                let has_names = |position: &usize| {
                    code.has_kind(*position, TokenKind::Word)
                        || code.has_kind(*position, TokenKind::Directive)
                };
                self.iter_unedited(range.clone()).filter(has_names).collect()
            }
            Node::Choice(index) => self.find_words(code, &self.choices[*index].forms[0]),
            Node::Text(_) => Vec::new(),
        });
        words.collect()
    }
}

/// The choices whose tags are in `text`, and `text` without them.
pub(crate) fn remove_tags(text: &str) -> (Vec<usize>, String) {
    let mut tags = Vec::new();
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('@') {
        plain += before;
        match after.split_once('@').and_then(|(number, after)| Some((number.parse().ok()?, after)))
        {
            Some((tag, after)) => {
                tags.push(tag);
                rest = after;
            }
            None => {
                plain.push('@');
                rest = after;
            }
        }
    }
    (tags, plain + rest)
}
