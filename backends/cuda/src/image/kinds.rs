//! A note that Corral appends to a cubin to record what the cubin itself does not: each parameter's
//! kind (pointer, integer or float), and which variables the code refers to.
//!
//! It is text: a versioned heading; a line `NAME LETTERS` for each kernel, with one letter for each
//! parameter; optionally a line `!variables SYMBOLS`; and a closing line. Tools that read ELF files
//! ignore it.

use std::collections::HashMap;

use corral_core::ParamKind;

use super::Image;

const HEADING: &str = "corral parameter kinds 1\n";
const VARIABLES: &str = "!variables";
const CLOSING: &str = "end\n";

/// `kernels` holds each kernel's name and letters.
pub fn write(kernels: &[(&str, String)], variables: Option<&[String]>) -> String {
    let variables = variables.map(|symbols| (VARIABLES, symbols.join(" ")));
    let lines: String =
        kernels.iter().chain(&variables).map(|(name, kinds)| format!("{name} {kinds}\n")).collect();
    format!("{HEADING}{lines}{CLOSING}")
}

/// Refines `image` from the bytes after a cubin. Anything else there, such as padding, is ignored.
pub fn apply(trailer: &[u8], image: &mut Image<'_>) -> Result<(), &'static str> {
    const DAMAGED: &str = "its note of parameter types is damaged";
    let prefix_len = trailer.len().min(HEADING.len());
    if prefix_len == 0 || trailer[..prefix_len] != HEADING.as_bytes()[..prefix_len] {
        return Ok(());
    }
    let text = str::from_utf8(trailer).ok();
    let lines = text.and_then(|text| text.strip_prefix(HEADING)?.strip_suffix(CLOSING));
    let lines = lines.ok_or(DAMAGED)?.lines().map(|line| line.split_once(' ').ok_or(DAMAGED));
    let entries: HashMap<_, _> = lines.collect::<Result<_, _>>()?;
    if let Some(symbols) = entries.get(VARIABLES) {
        image.writable_variables = Some(symbols.split_whitespace().map(String::from).collect());
    }
    for kernel in &mut image.kernels {
        let Some(letters) = entries.get(kernel.name.as_str()) else { continue };
        if letters.len() != kernel.params.len() {
            return Err(DAMAGED);
        }
        for (param, letter) in kernel.params.iter_mut().zip(letters.bytes()) {
            param.kind = match letter {
                b'p' if param.size == 8 => ParamKind::Pointer,
                b'i' => ParamKind::Integer,
                b'f' => ParamKind::Float,
                b'v' => ParamKind::Value,
                _ => return Err(DAMAGED),
            };
        }
    }
    Ok(())
}
