//! Finds a file's asm statements, and replaces those in PTX with the C++ that [`ptx`] makes.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::emit::Output;
use crate::lexer::{TokenKind, is_one_of};
use crate::ptx::{self, Constraint, Lowered, Statement};
use crate::syntax::code::Code;

const KEYWORDS: &str = "asm __asm __asm__";
const QUALIFIERS: &str = "volatile __volatile __volatile__ inline __inline __inline__";

/// The lowered statements of a file, by the index of their keyword.
#[derive(Debug, Default)]
pub(crate) struct Assembly(HashMap<usize, (Tokens, Lowered)>);

/// Why a statement can't be lowered.
#[derive(Debug)]
pub(crate) struct Refusal {
    /// The string literal that holds the cause, or else the keyword.
    pub token: usize,
    /// What the platform can't run, and why.
    pub description: String,
    /// C++ that must precede whatever replaces the statement.
    pub declarations: String,
}

/// Where the parts of a statement are.
#[derive(Debug, Default)]
struct Tokens {
    /// Each literal of the template, after its offset in the template.
    literals: Vec<(usize, usize)>,
    /// Each operand expression, with its parentheses.
    expressions: Vec<Range<usize>>,
    end: usize,
}

/// A C++ block around the current token.
struct Block {
    end: usize,
    /// The `{` of the innermost function or lambda.
    function: usize,
}

impl Assembly {
    pub fn lower(code: &Code) -> Self {
        let mut statements = Vec::new();
        let mut positions = Vec::new();
        let mut blocks = Vec::<Block>::new();
        // The `{` that follows the condition of each control statement so far.
        let mut controlled = BTreeSet::new();
        for index in code.get_range() {
            while blocks.pop_if(|block| block.end <= index).is_some() {}
            match code.get_text(index) {
                "if" | "constexpr" | "for" | "while" | "switch"
                    if code.get_text(index + 1) == "(" =>
                {
                    controlled.insert(code.skip_token(index + 1));
                }
                "{" => {
                    let is_nested = controlled.remove(&index)
                        || is_one_of(code.get_previous_text(index), "; { } : else do");
                    let outer = blocks.last().filter(|_| is_nested);
                    let function = outer.map_or(index, |block| block.function);
                    blocks.push(Block { end: code.skip_token(index), function });
                }
                word if word.contains("asm") && is_one_of(word, KEYWORDS) => {
                    let Some(block) = blocks.last() else { continue };
                    let Some((statement, tokens)) = parse_statement(code, index) else { continue };
                    let allows_declaration = is_one_of(code.get_previous_text(index), "; { }");
                    let scope = index..if allows_declaration { block.end } else { index };
                    statements.push(Statement { function: block.function, scope, ..statement });
                    positions.push((index, tokens));
                }
                _ => {}
            }
        }
        let lowered = positions.into_iter().zip(ptx::lower(&statements));
        Self(lowered.map(|((index, tokens), lowered)| (index, (tokens, lowered))).collect())
    }

    /// Edits the statement at `keyword`, and adds the headers that it needs to `headers`.
    pub fn replace(
        &self,
        keyword: usize,
        output: &mut Output,
        headers: &mut BTreeSet<&'static str>,
    ) -> Result<(), Refusal> {
        let Some((tokens, Lowered { declarations, replacement })) = self.0.get(&keyword) else {
            let description = "inline PTX: expected \
                asm [volatile] (\"template\" : outputs : inputs : clobbers)";
            let declarations = String::new();
            return Err(Refusal { token: keyword, description: description.into(), declarations });
        };
        headers.extend((!declarations.is_empty()).then_some(ptx::BASE_HEADER));
        let replacement = replacement.as_ref().map_err(|error| {
            let literal = tokens.literals.iter().rfind(|(offset, _)| *offset <= error.offset);
            let description = match &error.instruction {
                Some(name) => format!("inline PTX ({name}): {}", error.reason),
                None => format!("inline PTX: {}", error.reason),
            };
            let token = literal.map_or(keyword, |(_, token)| *token);
            Refusal { token, description, declarations: declarations.clone() }
        })?;
        headers.extend(&replacement.headers);
        let starts = tokens.expressions.iter().map(|expression| expression.end);
        let ends = tokens.expressions.iter().map(|expression| expression.start);
        let gaps = [keyword].into_iter().chain(starts).zip(ends.chain([tokens.end]));
        for ((start, end), piece) in gaps.zip(&replacement.pieces) {
            let prefix = if start == keyword { declarations.as_str() } else { "" };
            output.replace(start..end, format!("{prefix}{piece}"));
        }
        Ok(())
    }
}

/// Parses `asm [volatile] ("template" : outputs : inputs : clobbers)`.
fn parse_statement(code: &Code, keyword: usize) -> Option<(Statement, Tokens)> {
    let open = (keyword + 1..).find(|&index| !is_one_of(code.get_text(index), QUALIFIERS))?;
    if code.get_text(open) != "(" {
        return None;
    }
    let mut statement = Statement::default();
    let mut tokens = Tokens { end: code.skip_token(open), ..Tokens::default() };
    let mut index = open + 1;
    while let Some(text) = decode_string(code, index) {
        tokens.literals.push((statement.template.len(), index));
        statement.template += &text;
        index += 1;
    }
    let mut section = 0;
    while index + 1 < tokens.end {
        match (code.get_text(index), section) {
            (colons @ (":" | "::"), _) => section += colons.len(),
            (",", 1..) => {}
            (_, 1 | 2) => {
                let (constraint, expression) = parse_operand(code, index, section == 1)?;
                index = expression.end - 1;
                statement.constraints.push(constraint);
                tokens.expressions.push(expression);
            }
            (_, 3) => statement.clobbers_memory |= decode_string(code, index)? == "memory",
            _ => return None,
        }
        index += 1;
    }
    (!tokens.literals.is_empty() && index + 1 == tokens.end).then_some((statement, tokens))
}

/// Parses `[name] "constraint" (expression)`.
fn parse_operand(
    code: &Code,
    mut index: usize,
    is_output: bool,
) -> Option<(Constraint, Range<usize>)> {
    let mut name = None;
    if code.get_text(index) == "[" {
        name = Some(code.get_text(index + 1).to_owned());
        index = code.skip_token(index);
    }
    let mut text = String::new();
    while let Some(part) = decode_string(code, index) {
        text += &part;
        index += 1;
    }
    let constraint = Constraint { name, text, is_output };
    (code.get_text(index) == "(").then(|| (constraint, index..code.skip_token(index)))
}

/// Returns the value of the plain or raw string literal at `index`.
fn decode_string(code: &Code, index: usize) -> Option<String> {
    let literal = code
        .has_kind(index, TokenKind::Literal)
        .then(|| code.get_text(index))?
        .strip_suffix('"')?;
    if let Some(raw) = literal.strip_prefix("R\"") {
        let (delimiter, rest) = raw.split_once('(')?;
        return Some(rest.strip_suffix(delimiter)?.strip_suffix(')')?.to_owned());
    }
    let mut characters = literal.strip_prefix('"')?.chars();
    let mut text = String::new();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        match characters.next()? {
            'n' => text.push('\n'),
            't' | 'r' | 'f' | 'v' => text.push(' '),
            quoted @ ('"' | '\'' | '\\') => text.push(quoted),
            // The PTX parser refuses the backslash.
            other => text.extend(['\\', other]),
        }
    }
    Some(text)
}
