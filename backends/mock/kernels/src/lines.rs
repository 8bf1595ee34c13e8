//! From a place in a kernel's code to its lines in the source.

use std::path::Path;

use addr2line::{Context, gimli};
use object::{Object, ObjectSection};

/// A longer line is cut short, and so is a longer chain of calls.
const MAX_CHARACTERS: usize = 160;
const MAX_FRAMES: usize = 8;

/// What a module keeps for its findings. Nothing is parsed until there is one.
#[derive(Default)]
pub(crate) struct Lines {
    pub library: Vec<u8>,
    /// The name and text of each file that was given to the compiler.
    pub sources: Vec<(String, String)>,
}

impl std::fmt::Debug for Lines {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lines").finish_non_exhaustive()
    }
}

impl Lines {
    /// The user's line that returns to `site`, and then those that it was inlined into, each as
    /// `file:line: text`.
    pub fn at(&self, site: u32) -> Vec<String> {
        let places = site.checked_sub(1).and_then(|call| self.places(call.into()));
        let lines = places.into_iter().flatten().filter_map(|(file, line)| {
            let file = plain_name(&file);
            let text = self.text(file, line)?;
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            Some(match text.char_indices().nth(MAX_CHARACTERS) {
                Some((end, _)) => format!("{file}:{line}: {}...", &text[..end]),
                None => format!("{file}:{line}: {text}"),
            })
        });
        let mut lines: Vec<_> = lines.collect();
        lines.dedup();
        lines.truncate(MAX_FRAMES);
        lines
    }

    fn places(&self, address: u64) -> Option<Vec<(String, u32)>> {
        let file = object::File::parse(&*self.library).ok()?;
        let dwarf = gimli::Dwarf::load(|id| {
            let section = file.section_by_name(id.name());
            let data = section.map_or(Ok(&[][..]), |section| section.data());
            data.map(|data| gimli::EndianSlice::new(data, gimli::NativeEndian))
        });
        let context = Context::from_dwarf(dwarf.ok()?).ok()?;
        let mut frames = context.find_frames(address).skip_all_loads().ok()?;
        let places = std::iter::from_fn(|| frames.next().ok().flatten()).filter_map(|frame| {
            let location = frame.location?;
            Some((location.file?.to_owned(), location.line?))
        });
        Some(places.collect())
    }

    /// `None` if the file is not the user's. Stored images may have only the translation, under
    /// no name, whose macros are expanded.
    fn text(&self, file: &str, line: u32) -> Option<String> {
        let among = |is_translation: bool| {
            let mut sources =
                self.sources.iter().filter(|(name, _)| name.is_empty() == is_translation);
            sources.find_map(|(_, text)| find_line(text, file, line))
        };
        let on_disk = || {
            let path = Path::new(file);
            let is_users = path.is_absolute() && !path.starts_with("/usr") && path.is_file();
            let text = std::fs::read_to_string(is_users.then_some(path)?).ok()?;
            Some(text.lines().nth(line.checked_sub(1)? as usize)?.into())
        };
        among(false).or_else(on_disk).or_else(|| among(true))
    }
}

/// What the `#line` directives in `text` give as that line. A translation may spread it over several.
fn find_line(text: &str, file: &str, line: u32) -> Option<String> {
    let (mut parts, mut is_in_file, mut number) = (Vec::new(), false, 1);
    for row in text.lines() {
        if let Some((first, name)) = directive(row) {
            is_in_file = name.map_or(is_in_file, |name| plain_name(&name) == file);
            number = first;
            continue;
        }
        parts.extend((is_in_file && number == line).then_some(row));
        number = number.wrapping_add(1);
    }
    (!parts.is_empty()).then(|| parts.join(" "))
}

/// The number and the name in a `#line` directive.
fn directive(row: &str) -> Option<(u32, Option<String>)> {
    let operands = row.strip_prefix("#line ")?;
    let (number, name) = operands.split_once(' ').unwrap_or((operands, ""));
    let name = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
    Some((number.parse().ok()?, name.map(|name| name.replace("\\\"", "\"").replace("\\\\", "\\"))))
}

/// Without the scratch directory, or the tag that the dialect gives a part that it may leave out.
pub(crate) fn plain_name(name: &str) -> &str {
    let name = name.trim_start_matches("./");
    let tagged = name.strip_prefix('@').and_then(|rest| rest.split_once('@'));
    let untagged = tagged.filter(|(tag, _)| tag.parse::<u32>().is_ok());
    untagged.map_or(name, |(_, name)| name.trim_start_matches("./"))
}
