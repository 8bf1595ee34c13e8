//! The statements of a host function, without their control flow.
//!
//! A template is instantiated whether or not the code that names it would run. Only `if constexpr`
//! has a say, so it alone is kept.

use std::ops::Range;

use crate::lexer::{TokenKind, is_one_of};
use crate::syntax::code::Code;
use crate::syntax::declarations::{TYPE_WORDS, find_declared_names};

/// Statements that nest deeper are taken whole. Clang's limit for brackets is lower.
const MAX_DEPTH: usize = 300;

#[derive(Debug)]
pub(crate) enum Statement {
    /// An expression or a declaration, without its `;`.
    Simple(Range<usize>),
    Block(Vec<Statement>),
    /// The tokens up to the condition's `)`, and one or two branches.
    IfConstexpr(Range<usize>, Vec<Statement>),
}

pub(crate) fn parse(code: &Code, mut range: Range<usize>, depth: usize) -> Vec<Statement> {
    std::iter::from_fn(|| (!range.is_empty()).then(|| parse_next(code, &mut range, depth)))
        .collect()
}

/// Takes a statement from the start of `rest`.
fn parse_next(code: &Code, rest: &mut Range<usize>, depth: usize) -> Statement {
    while rest.start < rest.end
        && let Some(end) = skip_prefix(code, rest.clone())
    {
        rest.start = end;
    }
    let position = rest.start;
    let is_constexpr = code.get_text(position + 1) == "constexpr";
    let open = position + 1 + usize::from(is_constexpr);
    match code.get_text(position) {
        _ if position >= rest.end => Statement::Block(Vec::new()),
        "{" if depth < MAX_DEPTH => {
            rest.start = code.skip_token(position);
            Statement::Block(parse(code, code.get_contents(position), depth + 1))
        }
        "if" if is_constexpr && depth < MAX_DEPTH => {
            rest.start = code.skip_token(open);
            let mut branches = vec![Statement::Block(vec![parse_next(code, rest, depth + 1)])];
            if code.get_text(rest.start) == "else" {
                branches.push(Statement::Block(vec![parse_next(code, rest, depth + 1)]));
            }
            Statement::IfConstexpr(position..code.skip_token(open), branches)
        }
        keyword @ ("if" | "for" | "while" | "switch" | "catch") if depth < MAX_DEPTH => {
            // A chain of `else if` is flattened, so that its length does not count as depth.
            let mut parts = Vec::new();
            let mut open = open;
            loop {
                rest.start = code.skip_token(open);
                parts.extend(parse(code, code.get_contents(open), depth + 1));
                parts.push(Statement::Block(vec![parse_next(code, rest, depth + 1)]));
                if keyword != "if" || code.get_text(rest.start) != "else" {
                    break;
                }
                open = rest.start + 2;
                if code.join_tokens(open - 1..open + 1) != "if (" {
                    parts.push(Statement::Block(vec![parse_next(code, rest, depth + 1)]));
                    break;
                }
            }
            Statement::Block(parts)
        }
        _ => {
            let end = code
                .iter_outer(rest.clone())
                .find(|&position| code.get_text(position) == ";")
                .unwrap_or(rest.end);
            rest.start = end + 1;
            Statement::Simple(position..end)
        }
    }
}

/// Where `range` goes on, if it starts with a label or a keyword that only affects control flow.
fn skip_prefix(code: &Code, range: Range<usize>) -> Option<usize> {
    let position = range.start;
    match code.get_text(position) {
        "else" | "do" | "try" | "return" | "throw" => Some(position + 1),
        "case" => code
            .iter_outer(range)
            .find(|&position| code.get_text(position) == ":")
            .map(|colon| colon + 1),
        _ if code.has_kind(position, TokenKind::Directive) => Some(position + 1),
        _ => (code.has_kind(position, TokenKind::Word) && code.get_text(position + 1) == ":")
            .then_some(position + 2),
    }
}

/// The names that a statement declares. It is a declaration if it starts with a type and a name.
pub(crate) fn find_local_names(code: &Code, range: Range<usize>) -> Vec<usize> {
    let first = code.get_text(range.start);
    if code.join_tokens(range.start..range.start + 2) == "auto [" {
        return code
            .get_contents(range.start + 1)
            .filter(|&position| code.has_kind(position, TokenKind::Word))
            .collect();
    }
    // `int (name) = 1`
    let parenthesized = range.start + 2;
    if is_one_of(first, TYPE_WORDS)
        && code.get_text(range.start + 1) == "("
        && code.join_tokens(parenthesized + 1..parenthesized + 3) == ") ="
    {
        return vec![parenthesized];
    }
    let is_typelike = |&position: &usize| {
        code.has_kind(position, TokenKind::Word) || is_one_of(code.get_text(position), ":: * & &&")
    };
    let start = code.iter_plain(range.clone()).take_while(is_typelike);
    let words = start
        .filter(|&position| {
            code.has_kind(position, TokenKind::Word) && code.get_previous_text(position) != "::"
        })
        .count();
    let is_declaration = words >= 2 || is_one_of(first, TYPE_WORDS);
    if is_declaration && !is_one_of(first, "delete goto new") {
        find_declared_names(code, range)
    } else {
        Vec::new()
    }
}
