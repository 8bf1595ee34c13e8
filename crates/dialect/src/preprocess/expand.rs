//! Macros.

use std::cell::Cell;
use std::rc::Rc;

use super::include::Origin;
use super::{Preprocessor, Result};
use crate::lexer::{Location, Token, TokenKind, get_source_text, is_one_of, quote, tokenize};

/// How deep macro calls may nest in one another's arguments.
const MAX_ARGUMENT_DEPTH: usize = 1024;

/// The macros that [`Preprocessor::expand_built_in`] computes.
pub(super) const BUILT_IN_MACROS: &str =
    "__FILE__ __FILE_NAME__ __BASE_FILE__ __LINE__ __COUNTER__ __INCLUDE_LEVEL__";

/// The dialect's macros that hide a launch or a declaration, and so are expanded here.
const EXPANDED_DIALECT_MACROS: &str =
    "hipLaunchKernelGGL HIP_KERNEL_NAME HIP_SYMBOL HIP_DYNAMIC_SHARED";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MacroOrigin {
    User,
    Predefined,
    /// It is expanded here only in a condition, and otherwise by the real compiler.
    Dialect,
}

pub(super) struct Macro {
    /// `None` for an object-like macro.
    params: Option<Vec<Rc<str>>>,
    is_variadic: bool,
    pub body: Vec<Token>,
    pub origin: MacroOrigin,
    is_expanding: Cell<bool>,
}

pub(super) enum Pending {
    Token(Token),
    /// The end of this macro's expansion.
    EndOfMacro(Rc<Macro>),
    /// The end of what [`Preprocessor::expand_all`] was given.
    EndOfInput,
}

/// A macro's argument, as written and, once it is needed, expanded.
#[derive(Default)]
struct Argument {
    written: Vec<Token>,
    expanded: Option<Vec<Token>>,
}

impl Preprocessor<'_> {
    /// `line` is what follows `#define`.
    pub(super) fn define(
        &mut self,
        line: &[Token],
        location: Location,
        origin: MacroOrigin,
    ) -> Result<()> {
        let Some((name, mut body)) =
            line.split_first().filter(|(name, _)| name.kind == TokenKind::Word)
        else {
            return Err(self.make_error(location, "a macro's name must be an identifier"));
        };
        let mut params = None;
        let mut is_variadic = false;
        if body.first().is_some_and(|open| open.is("(") && !open.follows_space) {
            let close = body.iter().position(|token| token.is(")"));
            let close = close
                .ok_or_else(|| self.make_error(location, "a macro's parameters lack their )"))?;
            let list = body[1..close].split(|token| token.is(",")).filter_map(<[_]>::first);
            let name = |first: &Token| {
                if first.is("...") { "__VA_ARGS__".into() } else { first.text.clone() }
            };
            params = Some(list.map(name).collect());
            is_variadic = body[close - 1].is("...");
            body = &body[close + 1..];
        }
        let origin =
            if is_one_of(&name.text, EXPANDED_DIALECT_MACROS) { MacroOrigin::User } else { origin };
        let definition = Rc::new(Macro {
            params,
            is_variadic,
            body: body.to_vec(),
            origin,
            is_expanding: Cell::new(false),
        });
        if let Some(&Origin::Dialect(path)) = self.stack.last().map(|file| &file.origin) {
            self.inactive_macros.insert(name.text.clone(), definition.clone());
            self.output.macro_headers.insert(name.text.clone(), path);
        }
        self.macros.insert(name.text.clone(), definition);
        Ok(())
    }

    /// Returns the directive, if the real compiler must see it too.
    pub(super) fn undefine(&mut self, name: &Token) -> Option<Token> {
        let removed = self.macros.remove(&name.text)?;
        if self.is_in_dialect() {
            self.inactive_macros.remove(&name.text);
            return None;
        }
        let text = format!("#undef {}", name.text);
        (removed.origin == MacroOrigin::Dialect)
            .then(|| Token::new(TokenKind::Directive, &text, name.location))
    }

    pub(super) fn next_unexpanded(&mut self) -> Result<Option<Token>> {
        while let Some(pending) = self.pending.pop() {
            match pending {
                Pending::Token(mut token) => {
                    let named = (token.kind == TokenKind::Word)
                        .then(|| self.macros.get(&token.text))
                        .flatten();
                    token.is_unexpandable |= named.is_some_and(|named| named.is_expanding.get());
                    return Ok(Some(token));
                }
                Pending::EndOfMacro(ended) => ended.is_expanding.set(false),
                Pending::EndOfInput => {
                    self.pending.push(Pending::EndOfInput);
                    return Ok(None);
                }
            }
        }
        self.next_from_file()
    }

    pub(super) fn next_expanded(&mut self, is_in_condition: bool) -> Result<Option<Token>> {
        while let Some(token) = self.next_unexpanded()? {
            if token.kind != TokenKind::Word || token.is_unexpandable {
                return Ok(Some(token));
            }
            if is_in_condition && let Some(value) = self.evaluate_operator(&token)? {
                return Ok(Some(Token::new(TokenKind::Number, &value.to_string(), token.location)));
            }
            let location = Location { column: 0, ..token.location };
            let Some(definition) = self.macros.get(&token.text).cloned() else {
                if !token.is("_Pragma") {
                    return Ok(Some(self.expand_built_in(&token, location).unwrap_or(token)));
                }
                let operand = self.read_operand(location)?;
                match self.execute_pragma_operator(&operand, location)? {
                    Some(kept) => return Ok(Some(kept)),
                    None => continue,
                }
            };
            if definition.origin == MacroOrigin::Dialect && !is_in_condition {
                return Ok(Some(token));
            }
            let mut arguments = Vec::new();
            if let Some(params) = &definition.params {
                if !self.take_parenthesis()? {
                    return Ok(Some(token));
                }
                arguments = self.read_arguments(&token, params.len(), definition.is_variadic)?;
            }
            let mut result = self.substitute(
                &definition,
                &definition.body,
                &mut arguments,
                &token,
                is_in_condition,
            )?;
            if let Some(first) = result.first_mut() {
                first.follows_space = token.follows_space;
            }
            if self.has_unknown_header {
                self.output.late_expansions.push((self.output.tokens.len(), token.text));
            }
            definition.is_expanding.set(true);
            self.pending.push(Pending::EndOfMacro(definition));
            let relocated = result.into_iter().rev().map(|token| Token { location, ..token });
            self.pending.extend(relocated.map(Pending::Token));
        }
        Ok(None)
    }

    /// Expands `tokens` alone, so that a macro among them can't take arguments from beyond.
    pub(super) fn expand_all(
        &mut self,
        tokens: impl Into<Vec<Token>>,
        is_in_condition: bool,
    ) -> Result<Vec<Token>> {
        let tokens = tokens.into();
        let Some(location) = tokens.first().map(|first| first.location) else {
            return Ok(Vec::new());
        };
        self.count_tokens(tokens.len(), location)?;
        self.run_nested(location, |this| {
            this.pending.push(Pending::EndOfInput);
            this.pending.extend(tokens.into_iter().rev().map(Pending::Token));
            let expanded =
                std::iter::from_fn(|| this.next_expanded(is_in_condition).transpose()).collect();
            this.pending.pop();
            expanded
        })
    }

    fn run_nested<T>(
        &mut self,
        location: Location,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.argument_depth == MAX_ARGUMENT_DEPTH {
            return Err(self.make_depth_error(location));
        }
        self.argument_depth += 1;
        let result = stacker::maybe_grow(128 << 10, 2 << 20, || work(self));
        self.argument_depth -= 1;
        result
    }

    fn make_depth_error(&self, location: Location) -> crate::Error {
        let message = format!("a macro's arguments nest more than {MAX_ARGUMENT_DEPTH} deep");
        self.make_limit_error(location, &message)
    }

    fn expand_built_in(&mut self, name: &Token, location: Location) -> Option<Token> {
        let file_name = &self.output.file_names[location.file as usize];
        let (kind, text) = match &*name.text {
            "__FILE__" => (TokenKind::Literal, quote(file_name)),
            "__FILE_NAME__" => (TokenKind::Literal, quote(file_name.rsplit('/').next()?)),
            "__BASE_FILE__" => (TokenKind::Literal, quote(self.settings.input.name)),
            "__LINE__" => (TokenKind::Number, location.line.to_string()),
            "__INCLUDE_LEVEL__" => {
                (TokenKind::Number, self.stack.len().saturating_sub(1).to_string())
            }
            "__COUNTER__" => {
                self.counter += 1;
                (TokenKind::Number, (self.counter - 1).to_string())
            }
            _ => return None,
        };
        Some(Token { follows_space: name.follows_space, ..Token::new(kind, &text, location) })
    }

    /// Takes a `(` if that comes next.
    fn take_parenthesis(&mut self) -> Result<bool> {
        let next = self.next_unexpanded()?.map(|token| (token.is("("), token));
        let found = matches!(next, Some((true, _)));
        self.pending.extend(next.filter(|_| !found).map(|(_, token)| Pending::Token(token)));
        Ok(found)
    }

    /// The operand of `defined` and its like: one token, or all those in parentheses.
    pub(super) fn read_operand(&mut self, location: Location) -> Result<Vec<Token>> {
        if !self.take_parenthesis()? {
            return Ok(self.next_unexpanded()?.into_iter().collect());
        }
        let name = Token::new(TokenKind::Word, "an operator", location);
        Ok(self.read_arguments(&name, 1, true)?.swap_remove(0).written)
    }

    /// Reads up to the `)` of a macro's use.
    fn read_arguments(
        &mut self,
        name: &Token,
        count: usize,
        is_variadic: bool,
    ) -> Result<Vec<Argument>> {
        let mut arguments = Vec::new();
        let mut current = Argument::default();
        let mut depth = 0;
        loop {
            let token = self.next_unexpanded()?.ok_or_else(|| {
                self.make_error(
                    name.location,
                    format_args!("the arguments of {} lack their )", name.text),
                )
            })?;
            match &*token.text {
                ")" if depth == 0 => break,
                "," if depth == 0 && !(is_variadic && arguments.len() + 1 == count) => {
                    arguments.push(std::mem::take(&mut current));
                    continue;
                }
                "(" if depth == MAX_ARGUMENT_DEPTH => {
                    return Err(self.make_depth_error(name.location));
                }
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
            current.written.push(token);
        }
        if count > 0 || !current.written.is_empty() {
            arguments.push(current);
        }
        if is_variadic && arguments.len() + 1 == count {
            arguments.push(Argument::default());
        }
        if arguments.len() != count {
            let message = format_args!(
                "the macro {} takes {count} arguments, not {}",
                name.text,
                arguments.len()
            );
            return Err(self.make_error(name.location, message));
        }
        Ok(arguments)
    }

    /// `body` with the arguments substituted, and `#` and `##` applied. `name` is the macro's use.
    fn substitute(
        &mut self,
        definition: &Macro,
        body: &[Token],
        arguments: &mut [Argument],
        name: &Token,
        is_in_condition: bool,
    ) -> Result<Vec<Token>> {
        let location = name.location;
        let params = definition.params.as_deref().unwrap_or_default();
        let find_param = |position: usize| {
            let token = body.get(position)?;
            params.iter().position(|param| token.text == *param)
        };
        let find_va_opt =
            |position: usize| find_va_opt_end(body, position).filter(|_| definition.is_variadic);
        let is_paste = |position: usize| body.get(position).is_some_and(|token| token.is("##"));
        let mut result = Vec::<Token>::new();
        let mut position = 0;
        // Whether the left side of the next `##` has any tokens.
        let mut has_left = false;
        // Whether white space preceded an argument that was empty.
        let mut has_pending_space = false;
        while position < body.len() {
            let is_pasted = is_paste(position) && position + 1 < body.len();
            position += usize::from(is_pasted);
            let token = &body[position];
            let is_stringized = token.is("#")
                && (find_param(position + 1).is_some() || find_va_opt(position + 1).is_some());
            position += usize::from(is_stringized);
            let is_variadic_param = definition.is_variadic
                && !is_stringized
                && find_param(position) == Some(params.len() - 1);
            let mut piece = if let Some(index) = find_param(position) {
                if is_stringized || is_pasted || is_paste(position + 1) {
                    arguments[index].written.clone()
                } else {
                    self.expand_argument(definition, &mut arguments[index], is_in_condition)?
                }
            } else if let Some(end) = find_va_opt(position) {
                let variadic = self.expand_argument(
                    definition,
                    &mut arguments[params.len() - 1],
                    is_in_condition,
                )?;
                let inner = if variadic.is_empty() { &[] } else { &body[position + 2..end] };
                position = end;
                self.run_nested(location, |this| {
                    this.substitute(definition, inner, arguments, name, is_in_condition)
                })?
            } else {
                vec![Token { origin: name.origin, ..token.clone() }]
            };
            if is_stringized {
                let literal = Token::new(TokenKind::Literal, &stringize(&piece), name.origin);
                self.count_tokens(piece.len() + literal.text.len() / 16, location)?;
                piece = vec![literal];
            }
            position += 1;
            self.count_tokens(piece.len().max(1), location)?;
            has_pending_space |= token.follows_space && !is_pasted;
            if let Some(first) = piece.first_mut() {
                first.follows_space = std::mem::take(&mut has_pending_space);
            }
            let has_right = !piece.is_empty();
            if is_pasted && is_variadic_param && result.last().is_some_and(|last| last.is(",")) {
                // GNU's `, ## __VA_ARGS__` drops the comma if there are no arguments.
                result.pop_if(|_| !has_right);
            } else if is_pasted
                && has_left
                && has_right
                && let Some(left) = result.pop()
            {
                let text = format!("{}{}", left.text, piece[0].text);
                self.count_tokens(text.len() / 16, location)?;
                let pasted =
                    tokenize(&text, 0).into_iter().enumerate().map(|(index, token)| Token {
                        location,
                        origin: left.origin,
                        follows_space: index == 0 && left.follows_space,
                        ..token
                    });
                piece.splice(..1, pasted);
            }
            has_left = has_right || is_pasted && has_left;
            result.extend(piece);
        }
        Ok(result)
    }

    fn expand_argument(
        &mut self,
        definition: &Macro,
        argument: &mut Argument,
        is_in_condition: bool,
    ) -> Result<Vec<Token>> {
        if argument.expanded.is_none() {
            // Without a copy, nested calls take memory in proportion to their length.
            let needs_written = definition.body.iter().any(|token| token.text.starts_with('#'));
            let tokens = if needs_written {
                argument.written.clone()
            } else {
                std::mem::take(&mut argument.written)
            };
            argument.expanded = Some(self.expand_all(tokens, is_in_condition)?);
        }
        Ok(argument.expanded.clone().unwrap_or_default())
    }
}

/// The `#` operator, which escapes only within literals.
fn stringize(tokens: &[Token]) -> String {
    let escape = |token: &Token| match token.kind {
        TokenKind::Literal => {
            let text = token.text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            Token { text: text.into(), ..token.clone() }
        }
        _ => token.clone(),
    };
    format!("\"{}\"", get_source_text(&tokens.iter().map(escape).collect::<Vec<_>>()))
}

/// If `__VA_OPT__(` is at `start`, the index of its `)`.
fn find_va_opt_end(tokens: &[Token], start: usize) -> Option<usize> {
    if !tokens.get(start)?.is("__VA_OPT__") || !tokens.get(start + 1)?.is("(") {
        return None;
    }
    let mut depth = 0;
    (start + 1..tokens.len()).find(|&position| {
        depth += i32::from(tokens[position].is("(")) - i32::from(tokens[position].is(")"));
        depth == 0
    })
}
