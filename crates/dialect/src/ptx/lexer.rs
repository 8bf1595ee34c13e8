//! The tokens of an asm statement's template.

use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// An opcode, a register or a label. `%%name` is `%name`.
    Identifier(&'a str),
    /// What follows a dot: a directive, a modifier, a type or a component.
    Modifier(&'a str),
    Number(&'a str),
    /// `%0` or `%[name]`: the index or the name.
    Placeholder(&'a str),
    Punctuation(&'a str),
    String,
}

const OPERATORS: [&str; 2] = ["<<", ">>"];

/// Returns each token with its byte offset in `template`.
pub(super) fn tokenize(template: &str) -> Result<Vec<(usize, Token<'_>)>, Error> {
    let mut tokens = Vec::new();
    let mut offset = 0;
    while offset < template.len() {
        let (token, length) =
            read_token(&template[offset..]).map_err(|reason| Error::malformed(offset, reason))?;
        tokens.extend(token.map(|token| (offset, token)));
        offset += length;
    }
    Ok(tokens)
}

/// Returns the first token of `text` and its length. White space and comments give no token.
fn read_token(text: &str) -> Result<(Option<Token<'_>>, usize), String> {
    let find_end = |start: usize, terminator: &str| {
        let length = text[start..].find(terminator);
        length
            .map(|length| start + length + terminator.len())
            .ok_or_else(|| format!("`{}` has no closing `{terminator}`", &text[..start]))
    };
    let (token, end) = match text.as_bytes() {
        [first, ..] if first.is_ascii_whitespace() => return Ok((None, 1)),
        [b'/', b'/', ..] => return Ok((None, text.find('\n').unwrap_or(text.len()))),
        [b'/', b'*', ..] => return Ok((None, find_end(2, "*/")?)),
        [b'"', ..] => (Token::String, find_end(1, "\"")?),
        [b'%', b'[', ..] => {
            let end = find_end(2, "]")?;
            (Token::Placeholder(&text[2..end - 1]), end)
        }
        [b'%', b'0'..=b'9', ..] => {
            let end = 1 + text[1..].bytes().take_while(u8::is_ascii_digit).count();
            (Token::Placeholder(&text[1..end]), end)
        }
        [b'%', b'%', ..] => {
            let end = find_word_end(text, 2);
            (Token::Identifier(&text[1..end]), end)
        }
        [b'%' | b'_' | b'$' | b'a'..=b'z' | b'A'..=b'Z', ..] => {
            let end = find_word_end(text, 1);
            (Token::Identifier(&text[..end]), end)
        }
        [b'.', ..] => {
            let mut end = find_word_end(text, 1);
            while text[end..].starts_with("::") {
                end = find_word_end(text, end + 2);
            }
            (Token::Modifier(&text[1..end]), end)
        }
        [b'0'..=b'9', ..] => {
            let end = find_number_end(text.as_bytes());
            (Token::Number(&text[..end]), end)
        }
        [first, ..] if first.is_ascii_punctuation() => {
            let end = 1 + usize::from(OPERATORS.iter().any(|operator| text.starts_with(operator)));
            (Token::Punctuation(&text[..end]), end)
        }
        _ => return Err(format!("unexpected character {:?}", text.chars().next().unwrap_or('?'))),
    };
    Ok((Some(token), end))
}

/// A word may contain `%=`, which makes a name unique to its statement.
fn find_word_end(text: &str, mut end: usize) -> usize {
    loop {
        match text.as_bytes()[end..] {
            [b'%', b'=', ..] => end += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$') => end += 1,
            _ => return end,
        }
    }
}

fn find_number_end(bytes: &[u8]) -> usize {
    let is_hexadecimal = matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]);
    let continues = |&index: &usize| match bytes[index] {
        b'+' | b'-' => !is_hexadecimal && matches!(bytes[index - 1], b'e' | b'E'),
        byte => byte == b'.' || byte.is_ascii_alphanumeric(),
    };
    1 + (1..bytes.len()).take_while(continues).count()
}
