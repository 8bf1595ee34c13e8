//! Turns nodes into text for a compiler, with each token on the line that it came from.

use std::collections::HashMap;
use std::fmt::Write;
use std::rc::Rc;

use super::{Node, Output};
use crate::lexer::{Location, TokenKind, quote};
use crate::syntax::file::File;

/// A longer run of spaces is not reproduced.
const MAX_INDENTATION: usize = 200;

/// The tokens of each line that a compiler sees, by the choice's tag, the file and the line.
pub(crate) type SourceMap = HashMap<(Option<usize>, u32, u32), Vec<WrittenToken>>;

pub(crate) struct WrittenToken {
    pub text: Rc<str>,
    /// Where the compiler sees it.
    pub column: u32,
    /// Where the user wrote it.
    pub origin: Location,
}

pub(crate) fn render(output: &Output, file: &File, prologue: String) -> String {
    let mut writer = Writer::new(output, file, prologue, None);
    writer.write_nodes(&output.nodes, None);
    writer.text + "\n"
}

pub(crate) fn build_source_map(output: &Output, file: &File) -> SourceMap {
    let mut writer = Writer::new(output, file, String::new(), Some(SourceMap::new()));
    writer.write_nodes(&output.nodes, None);
    writer.source_map.unwrap_or_default()
}

struct Writer<'a> {
    output: &'a Output,
    file: &'a File,
    text: String,
    /// The choice and location that the compiler takes the current line for.
    current_line: Option<(Option<usize>, Location)>,
    last_location: Location,
    column: usize,
    /// A directive can't go among a macro's arguments, so none is written while this is not zero.
    open_parenthesis_count: usize,
    source_map: Option<SourceMap>,
}

impl<'a> Writer<'a> {
    fn new(
        output: &'a Output,
        file: &'a File,
        text: String,
        source_map: Option<SourceMap>,
    ) -> Self {
        Self {
            output,
            file,
            text,
            current_line: None,
            last_location: Location::default(),
            column: 1,
            open_parenthesis_count: 0,
            source_map,
        }
    }

    fn write_nodes(&mut self, nodes: &[Node], tag: Option<usize>) {
        for node in nodes {
            match node {
                Node::Tokens(range) => {
                    for position in self.output.iter_unedited(range.clone()) {
                        self.write_token(position, tag);
                    }
                }
                Node::Text(text) => {
                    self.move_to(tag, self.last_location);
                    self.write_text(0, text);
                }
                Node::Choice(index) => {
                    let choice = &self.output.choices[*index];
                    self.move_to(Some(*index), self.file.code.tokens[choice.position].location);
                    self.write_nodes(&choice.forms[choice.current], Some(*index));
                }
            }
        }
    }

    fn write_token(&mut self, position: usize, tag: Option<usize>) {
        let token = &self.file.code.tokens[position];
        self.move_to(tag, token.location);
        let replacement = self.output.edits.get(&position).map(|(_, replacement)| replacement);
        let text = replacement.map_or(&*token.text, String::as_str);
        if token.kind == TokenKind::Directive {
            _ = write!(self.text, "\n{text}");
        } else {
            self.write_text(token.location.column as usize, text);
        }
        if let (Some(map), Some((tag, line))) = (&mut self.source_map, self.current_line) {
            let column = self.column.saturating_sub(text.len()) as u32;
            let written = WrittenToken { text: token.text.clone(), column, origin: token.origin };
            map.entry((tag, line.file, line.line)).or_default().push(written);
        }
        if token.kind == TokenKind::Directive || text.contains('\n') {
            self.current_line = None;
        }
        if replacement.is_none() {
            self.open_parenthesis_count += usize::from(token.is("("));
            self.open_parenthesis_count =
                self.open_parenthesis_count.saturating_sub(token.is(")").into());
        }
    }

    /// Writes `text` at `column`, or else after one space.
    fn write_text(&mut self, column: usize, text: &str) {
        let gap = match column.checked_sub(self.column) {
            // After an edit or a macro, a token may be in its column by chance.
            Some(0) if self.column > 1 && self.could_merge(text) => 1,
            Some(gap) => gap.min(MAX_INDENTATION),
            None => 1,
        };
        self.text.extend(std::iter::repeat_n(' ', gap));
        self.text += text;
        self.column += gap + text.len();
    }

    fn could_merge(&self, text: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || "_\"'".contains(c);
        let is_operator = |c: char| "+-*/%<>=&|^:.#!".contains(c);
        self.text.ends_with(is_word) && text.starts_with(is_word)
            || self.text.ends_with(is_operator) && text.starts_with(is_operator)
    }

    fn move_to(&mut self, tag: Option<usize>, location: Location) {
        self.last_location = location;
        let current = self.current_line.filter(|(current, _)| *current == tag);
        match current.map(|(_, line)| line) {
            Some(now) if now.file == location.file && now.line == location.line => return,
            Some(now) if now.file == location.file && location.line.wrapping_sub(now.line) <= 8 => {
                self.text.extend((now.line..location.line).map(|_| '\n'));
            }
            Some(_) if self.open_parenthesis_count > 0 => return,
            _ => {
                let name = &self.file.source.file_names[location.file as usize];
                let name = tag.map_or_else(|| name.clone(), |tag| format!("@{tag}@{name}"));
                _ = write!(self.text, "\n#line {} {}\n", location.line.max(1), quote(&name));
            }
        }
        self.current_line = Some((tag, location));
        self.column = 1;
    }
}
