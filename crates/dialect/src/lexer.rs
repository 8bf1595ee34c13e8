//! C++'s preprocessing tokens.

use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TokenKind {
    Word,
    Number,
    /// A string or a character.
    Literal,
    Punctuation,
    /// A whole line for the real preprocessor, such as `#pragma unroll`.
    Directive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Location {
    /// An index into the list of file names.
    pub file: u32,
    pub line: u32,
    /// In bytes, from 1.
    pub column: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub text: Rc<str>,
    pub kind: TokenKind,
    /// In a macro's expansion, the line where the macro was used, and column 0.
    pub location: Location,
    /// What a diagnostic points at: the token itself, or the name of the macro whose body it is from.
    pub origin: Location,
    pub starts_line: bool,
    pub follows_space: bool,
    /// It named a macro inside that macro's own expansion, and is never expanded.
    pub is_unexpandable: bool,
}

impl Token {
    pub fn new(kind: TokenKind, text: &str, location: Location) -> Self {
        Self {
            text: text.into(),
            kind,
            location,
            origin: location,
            starts_line: false,
            follows_space: true,
            is_unexpandable: false,
        }
    }

    pub fn is(&self, text: &str) -> bool {
        &*self.text == text
    }
}

/// Longest first.
const OPERATORS: [&str; 28] = [
    "<<<", "<<=", ">>=", "...", "->*", "<=>", "::", "->", "++", "--", "<<", ">>", "<=", ">=", "==",
    "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", ".*", "##",
];

/// Alternative spellings, longest first, and their tokens.
const DIGRAPHS: [(&str, &str); 6] =
    [("%:%:", "##"), ("%:", "#"), ("<:", "["), (":>", "]"), ("<%", "{"), ("%>", "}")];

/// Any text has tokens. What is malformed is left for the compiler to report.
pub(crate) fn tokenize(source: &str, file: u32) -> Vec<Token> {
    let (text, splices) = splice_lines(source);
    let mut splices = splices.into_iter().peekable();
    let mut tokens = Vec::new();
    let mut position = 0;
    let mut line = 1;
    let mut line_start = 0;
    let mut starts_line = true;
    let mut follows_space = false;
    while position < text.len() {
        while let Some(splice) = splices.next_if(|&splice| splice <= position) {
            line += 1;
            line_start = line_start.max(splice);
        }
        let rest = &text[position..];
        let digraph = find_digraph(rest);
        let (kind, len) = match digraph {
            Some((spelling, _)) => (Some(TokenKind::Punctuation), spelling.len()),
            None => scan_token(rest),
        };
        if let Some(kind) = kind {
            let column = (position - line_start + 1) as u32;
            let text = digraph.map_or(&rest[..len], |(_, token)| token);
            let token = Token::new(kind, text, Location { file, line, column });
            tokens.push(Token { starts_line, follows_space, ..token });
        }
        starts_line = kind.is_none() && (starts_line || rest.starts_with('\n'));
        follows_space = kind.is_none();
        for newline in memchr::memchr_iter(b'\n', &rest.as_bytes()[..len]) {
            line += 1;
            line_start = position + newline + 1;
        }
        position += len;
    }
    tokens
}

fn find_digraph(text: &str) -> Option<(&'static str, &'static str)> {
    // `vector<::T>` holds none.
    let is_scope = text.starts_with("<::") && !text[3..].starts_with([':', '>']);
    let is_candidate = text.starts_with(['%', '<', ':']) && !is_scope;
    DIGRAPHS.into_iter().find(|(spelling, _)| is_candidate && text.starts_with(spelling))
}

/// Joins the lines that end in a backslash, and returns the offsets where they were joined. A line
/// ends in LF, CR LF or CR.
fn splice_lines(source: &str) -> (String, Vec<usize>) {
    let mut text = String::with_capacity(source.len());
    let mut splices = Vec::new();
    for line in source.replace("\r\n", "\n").replace('\r', "\n").split_inclusive('\n') {
        match line.trim_ascii_end().strip_suffix('\\') {
            Some(start) => {
                text += start;
                splices.push(text.len());
            }
            None => text += line,
        }
    }
    (text, splices)
}

/// The kind and length of what `text` starts with. White space and comments have no kind.
fn scan_token(text: &str) -> (Option<TokenKind>, usize) {
    let bytes = text.as_bytes();
    match bytes {
        [first, ..] if first.is_ascii_whitespace() || *first == 0x0b => (None, 1),
        [b'/', b'/', ..] => (None, text.find('\n').unwrap_or(text.len())),
        [b'/', b'*', ..] => match text[2..].find("*/") {
            Some(end) => (None, end + 4),
            None => (Some(TokenKind::Literal), text.len()),
        },
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            (Some(TokenKind::Number), get_number_len(bytes))
        }
        _ => {
            let word = bytes.iter().take_while(|&&byte| is_word_byte(byte)).count();
            match (&text[..word], bytes.get(word)) {
                ("R" | "LR" | "uR" | "UR" | "u8R", Some(b'"')) => (
                    Some(TokenKind::Literal),
                    skip_suffix(bytes, word + get_raw_string_len(&text[word..])),
                ),
                ("" | "L" | "u" | "U" | "u8", Some(b'"' | b'\'')) => (
                    Some(TokenKind::Literal),
                    skip_suffix(bytes, word + get_quoted_len(&bytes[word..])),
                ),
                ("", _) => {
                    let operator = OPERATORS.iter().find(|operator| text.starts_with(**operator));
                    (Some(TokenKind::Punctuation), operator.map_or(1, |operator| operator.len()))
                }
                _ => (Some(TokenKind::Word), word),
            }
        }
    }
}

/// The end of a literal with its user-defined suffix. Other words that touch a literal, as in `"%"PRIu64`,
/// may be macros.
fn skip_suffix(bytes: &[u8], end: usize) -> usize {
    let is_suffix = matches!(bytes[end..], [b'_', next, ..] if next.is_ascii_lowercase());
    end + bytes[end..].iter().take_while(|&&byte| is_suffix && is_word_byte(byte)).count()
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

fn get_number_len(bytes: &[u8]) -> usize {
    let continues = |&position: &usize| match bytes[position] {
        b'+' | b'-' => b"eEpP".contains(&bytes[position - 1]),
        b'\'' => bytes.get(position + 1).is_some_and(u8::is_ascii_alphanumeric),
        byte => byte == b'.' || is_word_byte(byte),
    };
    1 + (1..bytes.len()).take_while(continues).count()
}

/// An open quote ends with its line, since text under `#if 0` may hold an apostrophe.
fn get_quoted_len(bytes: &[u8]) -> usize {
    let mut len = 1;
    while let Some(&byte) = bytes.get(len) {
        match byte {
            b'\n' => return len,
            b'\\' => len += 2,
            _ if byte == bytes[0] => return len + 1,
            _ => len += 1,
        }
    }
    bytes.len()
}

fn get_raw_string_len(text: &str) -> usize {
    let Some((delimiter, _)) = text[1..].split_once('(') else { return text.len() };
    let closer = format!("){delimiter}\"");
    text.find(&closer).map_or(text.len(), |position| position + closer.len())
}

/// The tokens on one line, with a space wherever the source had any.
pub(crate) fn get_source_text(tokens: &[Token]) -> String {
    let mut text = String::new();
    for token in tokens {
        if token.follows_space && !text.is_empty() {
            text.push(' ');
        }
        text += &token.text;
    }
    text
}

/// `text` as a string literal on one line.
pub(crate) fn quote(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ")
    )
}

/// The contents of a plain string literal.
pub(crate) fn unquote(literal: &str) -> String {
    let inner = literal.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.unwrap_or(literal).replace("\\\"", "\"").replace("\\\\", "\\")
}

/// Whether `word` is one of the space-separated `words`.
pub(crate) fn is_one_of(word: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn literals_and_numbers_are_single_tokens() {
        let tokens = tokenize(r#"f("a\"}", L'}', 1'000.5e-3f, R"x(")")x")/**/>>=k<<<"#, 0);
        let texts: Vec<&str> = tokens.iter().map(|token| &*token.text).collect();
        let expected = r#"f ( "a\"}" , L'}' , 1'000.5e-3f , R"x(")")x" ) >>= k <<<"#;
        assert_eq!(texts.join(" "), expected);
    }

    #[test]
    fn spliced_lines_and_comments_are_counted() {
        let tokens = tokenize("a\\\r\nb \\\n c /*\n*/ d // \\\n e\n f", 0);
        let found: Vec<_> =
            tokens.iter().map(|t| (&*t.text, t.location.line, t.starts_line)).collect();
        assert_eq!(found, [("ab", 1, true), ("c", 3, false), ("d", 4, false), ("f", 6, true)]);
    }
}
