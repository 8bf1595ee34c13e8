//! Reads and tokenizes files, each once for all runs of the preprocessor over one input.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::include::Origin;
use crate::MAX_SOURCE_BYTES;
use crate::lexer::{Location, Token, tokenize};

/// Reads source in UTF-8 or, with a byte-order mark, UTF-16. Other bytes, as in a Latin-1 comment,
/// are replaced.
pub fn read_source(path: &Path) -> io::Result<String> {
    Ok(decode(&read_bounded(path)?))
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Stops past the limit, since a path may name a device that never ends.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_SOURCE_BYTES {
        return Err(io::Error::other(format!("it is larger than {MAX_SOURCE_BYTES} bytes")));
    }
    Ok(bytes)
}

#[derive(Debug, Default)]
pub(crate) struct SourceFiles {
    /// The text of each file on disk that was included, or else only found, by the path that led to it.
    pub dependencies: BTreeMap<PathBuf, Option<String>>,
    pub(super) tokenized: HashMap<Origin, Rc<TokenizedFile>>,
}

impl SourceFiles {
    pub(super) fn read(&mut self, path: &Path) -> io::Result<TokenizedFile> {
        let bytes = read_bounded(path)?;
        let text = decode(&bytes);
        if text.contains('\0') {
            return Err(io::Error::other("it holds a NUL byte"));
        }
        let decoded_text = (text.as_bytes() != bytes).then(|| text.clone());
        let file = TokenizedFile { decoded_text, ..TokenizedFile::new(&text) };
        self.dependencies.insert(path.into(), Some(text));
        Ok(file)
    }
}

#[derive(Debug)]
pub(super) struct TokenizedFile {
    pub tokens: Vec<Token>,
    /// From the `#` of an `#if`, `#elif` or `#else` to that of the directive that ends its branch. So
    /// skipping a branch, or a header with an include guard, takes constant time.
    pub branch_ends: HashMap<usize, usize>,
    /// The first conditional directive that is out of order, and why.
    pub nesting_error: Option<(Location, String)>,
    /// The text, if the file is not plain UTF-8.
    pub decoded_text: Option<String>,
}

impl TokenizedFile {
    pub fn new(text: &str) -> Self {
        Self::from_tokens(tokenize(text, 0))
    }

    /// Keeps only the directives.
    pub fn from_directives(text: &str) -> Self {
        let mut tokens = tokenize(text, 0);
        let mut is_directive = false;
        tokens.retain(|token| {
            is_directive = if token.starts_line { token.is("#") } else { is_directive };
            is_directive
        });
        Self::from_tokens(tokens)
    }

    fn from_tokens(tokens: Vec<Token>) -> Self {
        let mut branch_ends = HashMap::new();
        let nesting_error = match_conditionals(&tokens, &mut branch_ends).err();
        Self { tokens, branch_ends, nesting_error, decoded_text: None }
    }
}

fn match_conditionals(
    tokens: &[Token],
    branch_ends: &mut HashMap<usize, usize>,
) -> Result<(), (Location, String)> {
    // For each open conditional, its `#if` and the start of its last branch.
    let mut open = Vec::new();
    for (position, [hash, name]) in tokens.array_windows().enumerate() {
        if !hash.starts_line || !hash.is("#") || name.starts_line {
            continue;
        }
        match &*name.text {
            "if" | "ifdef" | "ifndef" => open.push((name.location, position)),
            "elif" | "elifdef" | "elifndef" | "else" | "endif" => {
                let make_error = |cause| (name.location, format!("#{} {cause}", name.text));
                let (location, start) = open.pop().ok_or_else(|| make_error("has no #if"))?;
                branch_ends.insert(start, position);
                if name.is("endif") {
                    continue;
                }
                if tokens[start + 1].is("else") {
                    return Err(make_error("follows #else"));
                }
                open.push((location, position));
            }
            _ => {}
        }
    }
    open.pop().map_or(Ok(()), |(location, _)| Err((location, "this #if has no #endif".into())))
}
