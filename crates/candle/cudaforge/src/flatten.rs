//! Inlines a kernel file's own headers into it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Nested includes can grow exponentially. This is Corral's limit on the size of a source.
const MAX_BYTES: usize = 16 << 20;

/// The text of `path`, needing none of the files in its directory or in `include_dirs`. Diagnostics keep
/// each file's name and lines.
pub(crate) fn flatten(path: &Path, include_dirs: &[PathBuf]) -> Result<String> {
    let mut flattener = Flattener {
        include_dirs,
        text: String::new(),
        visited: Vec::new(),
        include_stack: Vec::new(),
    };
    flattener.inline_file(path)?;
    Ok(flattener.text)
}

struct Flattener<'a> {
    include_dirs: &'a [PathBuf],
    text: String,
    /// Every file so far. Its index names the macro that stands for its `#pragma once`.
    visited: Vec<PathBuf>,
    include_stack: Vec<PathBuf>,
}

impl Flattener<'_> {
    fn inline_file(&mut self, path: &Path) -> Result<()> {
        let unreadable = |cause| Error(format!("cannot read {}: {cause}", path.display()));
        let canonical = path.canonicalize().map_err(unreadable)?;
        let bytes = std::fs::read(path).map_err(unreadable)?;
        if self.text.len() > MAX_BYTES {
            return Err(Error(format!(
                "{} and its headers take over {MAX_BYTES} bytes",
                path.display()
            )));
        }
        // A header that includes itself relies on its guard.
        if self.include_stack.contains(&canonical) {
            return Ok(());
        }
        let index = self
            .visited
            .iter()
            .position(|visited| *visited == canonical)
            .unwrap_or(self.visited.len());
        self.visited.push(canonical.clone());
        self.include_stack.push(canonical);
        let name =
            path.file_name().unwrap_or_default().to_string_lossy().replace(['"', '\\', '\n'], "_");
        _ = writeln!(self.text, "#ifndef CORRAL_ONCE_{index}\n#line 1 \"{name}\"");
        for (line, number) in
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().zip(1..)
        {
            let directive = line.trim_start().strip_prefix('#').unwrap_or_default().trim();
            if directive.split_whitespace().eq(["pragma", "once"]) {
                _ = writeln!(self.text, "#define CORRAL_ONCE_{index}");
            } else if let Some(header) = self.find(directive, path) {
                self.inline_file(&header)?;
                _ = writeln!(self.text, "#line {} \"{name}\"", number + 1);
            } else {
                _ = writeln!(self.text, "{line}");
            }
        }
        self.text += "\n#endif\n";
        self.include_stack.pop();
        Ok(())
    }

    /// The file that `directive` includes, if it is the project's.
    fn find(&self, directive: &str, includer: &Path) -> Option<PathBuf> {
        let operand = directive.strip_prefix("include")?.trim_start();
        let (name, _) = operand.strip_prefix(['"', '<'])?.split_once(['"', '>'])?;
        let local_directory = includer.parent().filter(|_| operand.starts_with('"'));
        let directories =
            local_directory.into_iter().chain(self.include_dirs.iter().map(PathBuf::as_path));
        directories.map(|directory| directory.join(name)).find(|path| path.is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_are_inlined_with_their_names_and_guards() {
        let directory = tempfile::tempdir().unwrap();
        let write = |name, text| std::fs::write(directory.path().join(name), text).unwrap();
        write("a.cuh", "#pragma once\n#include \"a.cuh\"\nint a;");
        write("k.cu", "#include <cuda.h>\n # include \"a.cuh\" // own\nint k;");
        let expected = "#ifndef CORRAL_ONCE_0\n#line 1 \"k.cu\"\n#include <cuda.h>\n\
            #ifndef CORRAL_ONCE_1\n#line 1 \"a.cuh\"\n#define CORRAL_ONCE_1\n#line 3 \"a.cuh\"\nint a;\n\n#endif\n\
            #line 3 \"k.cu\"\nint k;\n\n#endif\n";
        assert_eq!(flatten(&directory.path().join("k.cu"), &[]).unwrap(), expected);
        assert!(
            flatten(&directory.path().join("none.cu"), &[])
                .unwrap_err()
                .to_string()
                .contains("none.cu")
        );
    }
}
