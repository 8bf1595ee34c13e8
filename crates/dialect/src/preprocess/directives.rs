//! Reads files line by line, and acts on the lines that start with `#`.

use std::rc::Rc;

use super::expand::MacroOrigin;
use super::include::{HeaderName, Origin};
use super::{EvaluatedConditional, Preprocessor, Result};
use crate::lexer::{Location, Token, TokenKind, get_source_text, is_one_of, tokenize, unquote};

/// Words in conditions that no header defines.
const BUILD_MACROS: &str = "WIN32 WIN64 NDEBUG CORRAL_MOCK_WAVE_WIDTH true false and or not";

impl Preprocessor<'_> {
    /// The next token of the source that is not skipped or part of a directive.
    pub(super) fn next_from_file(&mut self) -> Result<Option<Token>> {
        while let Some(file) = self.stack.last_mut() {
            let start = file.position;
            let Some(token) = file.contents.tokens.get(start) else {
                self.stack.pop();
                continue;
            };
            if !token.starts_line || !token.is("#") {
                let token = file.relocate(token);
                file.position += 1;
                self.count_tokens(1, token.location)?;
                return Ok(Some(token));
            }
            let line = self.read_directive(start)?;
            if let Some(kept) = self.execute_directive(start, &line)? {
                return Ok(Some(kept));
            }
        }
        Ok(None)
    }

    /// Returns the tokens after the `#` at `start`, and moves to the next line.
    fn read_directive(&mut self, start: usize) -> Result<Vec<Token>> {
        let Some(file) = self.stack.last_mut() else { return Ok(Vec::new()) };
        let tokens =
            file.contents.tokens[start + 1..].iter().take_while(|token| !token.starts_line);
        let line: Vec<_> = tokens.map(|token| file.relocate(token)).collect();
        file.position = start + 1 + line.len();
        let location = line.first().map_or(Location::default(), |name| name.location);
        self.count_tokens(line.len() + 1, location)?;
        Ok(line)
    }

    /// Returns a directive that the real compiler must see too.
    fn execute_directive(&mut self, start: usize, line: &[Token]) -> Result<Option<Token>> {
        let Some((name, operands)) = line.split_first() else { return Ok(None) };
        let location = name.location;
        match &*name.text {
            "if" | "ifdef" | "ifndef" => self.select_branch(start, line.to_vec())?,
            // The branch that was taken ends here.
            "elif" | "elifdef" | "elifndef" | "else" => {
                _ = self.read_directive(self.find_endif(start))?
            }
            "endif" | "warning" | "ident" => {}
            "define" => {
                let origin = match self.stack.last().map(|file| &file.origin) {
                    Some(Origin::Dialect(_)) => MacroOrigin::Dialect,
                    Some(Origin::Predefined) => MacroOrigin::Predefined,
                    _ => MacroOrigin::User,
                };
                self.define(operands, location, origin)?;
            }
            "undef" => return Ok(operands.first().and_then(|name| self.undefine(name))),
            "include" | "include_next" | "import" => {
                let header = self.parse_header_name(operands, location)?;
                let location = operands.first().map_or(location, |first| first.location);
                self.include(header, name.is("include_next"), location)?;
            }
            "line" => self.set_line(operands, location)?,
            _ if name.kind == TokenKind::Number => self.set_line(line, location)?,
            "pragma" => return self.execute_pragma(operands, location),
            "error" => {
                let message = format_args!("#error {}", get_source_text(operands));
                return Err(self.make_error(location, message));
            }
            other => {
                return Err(self.make_error(location, format_args!("#{other} is not a directive")));
            }
        }
        Ok(None)
    }

    fn find_endif(&self, start: usize) -> usize {
        std::iter::successors(Some(start), |&position| self.find_branch_end(position))
            .last()
            .unwrap_or(start)
    }

    fn find_branch_end(&self, start: usize) -> Option<usize> {
        self.stack.last()?.contents.branch_ends.get(&start).copied()
    }

    /// Whether the conditional at `start` is followed by the empty definition of the macro that it tests.
    fn is_include_guard(&self, start: usize) -> bool {
        let Some(file) = self.stack.last() else { return false };
        let (condition, rest) = file.contents.tokens[start..].split_at(file.position - start);
        matches!(rest, [hash, define, name, next, ..]
            if hash.is("#") && define.is("define") && next.starts_line
                && (start == 0 || name.text.trim_end_matches('_').ends_with("_H"))
                && condition.iter().any(|token| token.text == name.text))
    }

    /// Moves into the first branch whose condition holds, or past the `#endif`.
    fn select_branch(&mut self, mut start: usize, mut line: Vec<Token>) -> Result<()> {
        let location = line[0].location;
        let is_include_guard = self.is_include_guard(start);
        let first = start;
        let mut branch = 0;
        let mut has_comparison = false;
        self.condition_names.clear();
        while let Some((name, operands)) = line.split_first() {
            has_comparison |=
                operands.iter().any(|token| is_one_of(&token.text, "< > <= >= == !="));
            let is_taken = match (name.text.trim_start_matches("el"), operands.first()) {
                ("if", _) => self.evaluate(operands, name.location)?,
                ("ifdef", Some(operand)) => self.is_defined(operand),
                ("ifndef", Some(operand)) => !self.is_defined(operand),
                ("ifdef" | "ifndef", None) => {
                    let message = format_args!("#{} needs a macro's name", name.text);
                    return Err(self.make_error(name.location, message));
                }
                _ => true,
            };
            let Some(end) = self.find_branch_end(start).filter(|_| !is_taken) else { break };
            start = end;
            line = self.read_directive(start)?;
            branch += 1;
        }
        let names = std::mem::take(&mut self.condition_names);
        if !names.is_empty() {
            let is_undefined = |name: &&Rc<str>| {
                !name.starts_with('_')
                    && !is_one_of(name, BUILD_MACROS)
                    && !self.macros.contains_key(*name)
            };
            let undefined_name =
                names.iter().find(is_undefined).filter(|_| !is_include_guard).cloned();
            let file =
                self.stack.last().filter(|_| self.has_unknown_header && undefined_name.is_some());
            let contents =
                file.map(|file| file.contents.tokens[first..self.find_endif(first)].to_vec());
            self.count_tokens(contents.as_ref().map_or(0, Vec::len), location)?;
            self.output.conditionals.push(EvaluatedConditional {
                location,
                has_comparison,
                branch,
                undefined_name,
                contents: contents.unwrap_or_default(),
                names,
                token_count: self.output.tokens.len(),
                include_count: self.output.system_includes.len(),
            });
        }
        Ok(())
    }

    pub(super) fn parse_header_name(
        &mut self,
        tokens: &[Token],
        location: Location,
    ) -> Result<HeaderName> {
        let text = match tokens.first() {
            Some(first) if first.kind == TokenKind::Word => {
                get_source_text(&self.expand_all(tokens, false)?)
            }
            _ => get_source_text(tokens),
        };
        let name = text.strip_prefix(['"', '<']).and_then(|rest| rest.split_once(['"', '>']));
        let (name, _) =
            name.ok_or_else(|| self.make_error(location, "expected \"FILE\" or <FILE>"))?;
        Ok(HeaderName { name: name.replace('\\', "/"), is_quoted: text.starts_with('"') })
    }

    fn set_line(&mut self, tokens: &[Token], location: Location) -> Result<()> {
        let tokens = self.expand_all(tokens, false)?;
        let number = tokens.first().and_then(|number| number.text.parse::<u32>().ok());
        let number = number.ok_or_else(|| self.make_error(location, "#line needs a number"))?;
        let name_index = tokens.get(1).map(|name| self.intern_file_name(&unquote(&name.text)));
        if let Some(file) = self.stack.last_mut() {
            let shift = number.wrapping_sub(location.line).wrapping_sub(1);
            file.line_offset = file.line_offset.wrapping_add(shift);
            file.name_index = name_index.unwrap_or(file.name_index);
        }
        Ok(())
    }

    /// Returns the pragmas that change a kernel's code. The rest are for warnings or for the host.
    fn execute_pragma(&mut self, tokens: &[Token], location: Location) -> Result<Option<Token>> {
        let get_word = |index: usize| tokens.get(index).map_or("", |token| &token.text);
        match (get_word(0), get_word(1)) {
            ("once", _) => {
                self.included_once.extend(self.stack.last().map(|file| file.origin.canonicalize()));
            }
            _ if self.is_in_dialect() => {}
            ("push_macro", _) => {
                let name = unquote(get_word(2));
                self.saved_macros.push((name.clone(), self.macros.get(&*name).cloned()));
            }
            ("pop_macro", _) => {
                let name = unquote(get_word(2));
                let index = self.saved_macros.iter().rposition(|(saved, _)| *saved == name);
                match index.map(|index| self.saved_macros.remove(index).1) {
                    Some(Some(saved)) => _ = self.macros.insert(name.into(), saved),
                    Some(None) => _ = self.macros.remove(&*name),
                    None => {}
                }
            }
            ("unroll" | "nounroll" | "pack" | "STDC", _) | ("clang", "loop" | "fp") => {
                let operands = get_source_text(&self.expand_all(&tokens[1..], false)?);
                let text = format!("#pragma {} {operands}", get_word(0));
                return Ok(Some(Token::new(TokenKind::Directive, &text, location)));
            }
            _ => {}
        }
        Ok(None)
    }

    /// `_Pragma("...")`, from its operand.
    pub(super) fn execute_pragma_operator(
        &mut self,
        operand: &[Token],
        location: Location,
    ) -> Result<Option<Token>> {
        let literal = get_source_text(&self.expand_all(operand, false)?);
        let mut tokens = tokenize(&unquote(&literal), 0);
        tokens.iter_mut().for_each(|token| token.location = location);
        self.execute_pragma(&tokens, location)
    }
}
