//! What Corral knows of an image that the image itself does not say.
//!
//! Notes are text that follows the image. Each line is a comment to a reader of PTX, and readers of
//! ELF ignore them all. After the heading, which ends in the format's version, a line is `// `, a
//! word, and fields that are separated by tabs:
//!
//! | Word | Fields |
//! |---|---|
//! | `refused` | A kernel, and the reason |
//! | `cooperative` | A kernel that has a barrier across the grid |
//! | `const` | A kernel, and the indices of its pointers to `const` |
//! | `uses` | Ignored: only the image can prove that a kernel does not use a variable |
//! | `device`, `constant` | A variable that the host can reach |
//! | `warning` | Its text |

use std::collections::BTreeMap;
use std::fmt::Write;

const HEADING: &str = "\n// corral notes ";
const VERSION: &str = "1";
const CLOSING: &str = "// end of notes\n";

/// The notes of one image.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes {
    /// By symbol, or by C++ name for a refused kernel that was never compiled.
    pub kernels: BTreeMap<String, KernelNote>,
    /// By symbol.
    pub variables: BTreeMap<String, VariableNote>,
    /// What the compiler's user should know.
    pub warnings: Vec<String>,
}

/// What is known of a kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelNote {
    /// Why it can't run, starting with the file and line.
    pub refusal: Option<String>,
    /// Whether it has a barrier across the grid.
    pub is_cooperative: bool,
    /// The indices of its pointers to `const`, if its symbol does not say.
    pub const_params: Vec<usize>,
}

/// What is known of a variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VariableNote {
    /// Whether it is `__constant__`, so that kernels only read it.
    pub is_constant: bool,
}

impl Notes {
    /// Puts the notes after `image`.
    pub fn append_to(&self, image: &mut Vec<u8>) {
        let mut text = format!("{HEADING}{VERSION}\n");
        let mut line = |word: &str, first: &str, rest: &[String]| {
            let fields = [first].into_iter().chain(rest.iter().map(String::as_str));
            let fields: Vec<_> = fields.map(|field| field.replace(char::is_control, " ")).collect();
            _ = writeln!(text, "// {word}\t{}", fields.join("\t"));
        };
        for (name, kernel) in &self.kernels {
            let indices: Vec<_> = kernel.const_params.iter().map(usize::to_string).collect();
            for (word, fields) in [("refused", kernel.refusal.as_slice()), ("const", &indices)] {
                if !fields.is_empty() {
                    line(word, name, fields);
                }
            }
            if kernel.is_cooperative {
                line("cooperative", name, &[]);
            }
        }
        for (name, variable) in &self.variables {
            line(if variable.is_constant { "constant" } else { "device" }, name, &[]);
        }
        self.warnings.iter().for_each(|warning| line("warning", warning, &[]));
        image.extend((text + CLOSING).bytes());
    }

    /// An image without its notes, and those notes. An image need have none.
    pub fn split(bytes: &[u8]) -> Result<(&[u8], Self), String> {
        let Some(start) = memchr::memmem::rfind(bytes, HEADING.as_bytes()) else {
            return Ok((bytes, Self::default()));
        };
        let damaged =
            || format!("the notes after an image of {start} bytes are truncated or damaged");
        let text = str::from_utf8(&bytes[start + HEADING.len()..]).ok();
        let (version, lines) = text
            .and_then(|text| text.strip_suffix(CLOSING)?.split_once('\n'))
            .ok_or_else(damaged)?;
        if version != VERSION {
            return Err(format!(
                "the image's notes have version {version:?}, and {VERSION} is needed"
            ));
        }
        let mut notes = Self::default();
        lines.lines().try_for_each(|line| notes.read(line)).ok_or_else(damaged)?;
        Ok((&bytes[..start], notes))
    }

    fn read(&mut self, line: &str) -> Option<()> {
        let mut fields = line.strip_prefix("// ")?.split('\t');
        let (word, first) = (fields.next()?, fields.next()?.to_owned());
        match word {
            "warning" => self.warnings.push(first),
            "device" | "constant" => {
                _ = self.variables.insert(first, VariableNote { is_constant: word == "constant" })
            }
            _ => {
                let kernel = self.kernels.entry(first).or_default();
                match word {
                    "refused" => kernel.refusal = Some(fields.next()?.into()),
                    "cooperative" => kernel.is_cooperative = true,
                    "const" => {
                        kernel.const_params =
                            fields.map(|index| index.parse().ok()).collect::<Option<_>>()?
                    }
                    "uses" => {}
                    _ => return None,
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "image\n// corral notes 1\n// refused\ta\ta.cu:1: no\n// const\tb\t0\t2\n\
        // uses\tb\tx\n// cooperative\tb\n// constant\tx\n// warning\tmind\n// end of notes\n";

    #[test]
    fn version_1_is_read_and_written() {
        let (image, notes) = Notes::split(STORED.as_bytes()).unwrap();
        let b = KernelNote { refusal: None, is_cooperative: true, const_params: vec![0, 2] };
        assert_eq!((image, &notes.kernels["b"]), (&b"image"[..], &b));
        let mut written = image.to_vec();
        notes.append_to(&mut written);
        assert_eq!(written, STORED.replace("// uses\tb\tx\n", "").as_bytes());
    }

    #[test]
    fn notes_that_are_cut_short_or_newer_are_refused() {
        for len in "image".len() + HEADING.len()..STORED.len() {
            assert!(Notes::split(&STORED.as_bytes()[..len]).unwrap_err().contains("truncated"));
        }
        let newer = STORED.replace("notes 1", "notes 2");
        assert!(Notes::split(newer.as_bytes()).unwrap_err().contains("version \"2\""));
    }
}
