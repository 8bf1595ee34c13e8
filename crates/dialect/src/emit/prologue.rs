//! What comes before the translated source: the dialect's headers, and their settings.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use crate::Language;
use crate::headers::{self, IMPLICIT, IMPLICIT_STANDARD, matches_any};
use crate::syntax::file::File;

/// The last line of a translation's prologue. Programs with the same prologue can share a
/// precompiled header.
pub const PROLOGUE_END: &str = "namespace std {}\n";

/// The headers that the file includes, and those whose names the tokens at `words` use.
pub(crate) fn select_headers(file: &File, words: &[usize]) -> BTreeSet<&'static str> {
    let code = &file.code;
    let includes = file.source.system_includes.iter();
    let mut headers: BTreeSet<_> = includes.filter_map(|include| include.header).collect();
    let is_standard = |position: usize| {
        code.get_previous_text(position) == "::" && code.get_text(position.wrapping_sub(2)) == "std"
    };
    let used: HashSet<_> =
        words.iter().map(|&position| (code.get_text(position), is_standard(position))).collect();
    for (word, is_standard) in used {
        // A prototype may be that of a function in one of the headers.
        let is_definition = |&index: &usize| {
            let declaration = &file.declarations[index];
            file.get_class(index).is_none()
                && (declaration.params.is_none() || declaration.body.is_some())
        };
        if !is_standard && file.find_by_name(word).iter().any(is_definition) {
            continue;
        }
        let table = IMPLICIT.iter().chain(IMPLICIT_STANDARD.iter().filter(|_| is_standard));
        headers.extend(table.filter(|(_, names)| matches_any(word, names)).map(|(path, _)| *path));
        // The prelude includes most headers that define macros, in an order that matters.
        let macro_header = file.source.macro_headers.get(word);
        headers.extend(macro_header.filter(|path| matches_any(path, "corral/std/* corral/cuda.h")));
    }
    headers
}

/// Whether `corral::tile` is unused, and would make a name of the file's own ambiguous under
/// `using namespace corral`.
fn should_hide_tiles(file: &File, headers: &BTreeSet<&str>) -> bool {
    let code = &file.code;
    let is_corral_tile =
        |position| code.get_text(position) == "corral" && code.get_text(position + 2) == "tile";
    file.find_by_name("tile").iter().any(|&index| file.get_class(index).is_none())
        && !headers.contains("corral/mma.h")
        && !code.get_range().any(is_corral_tile)
}

/// With `uses_host_library`, the host's standard library replaces the dialect's.
pub(crate) fn render(
    file: &File,
    headers: &BTreeSet<&str>,
    language: Language,
    uses_host_library: bool,
) -> String {
    let mut text = format!("#define __CORRAL_WARP_32 {}\n", u8::from(language == Language::Cuda));
    if language == Language::Hip && file.source.find_include("hip/*").is_some() {
        text += "#define __CORRAL_VECTOR_ALIGNMENT 32\n";
    }
    if file.source.has_ndebug {
        text += "#define NDEBUG\n";
    }
    if should_hide_tiles(file, headers) {
        text += "#define __CORRAL_NO_TILES\n";
    }
    if uses_host_library {
        for include in &file.source.system_includes {
            let name = include.name.trim_start_matches("cuda/std/");
            let is_replaced = include.header.is_some_and(|path| path.starts_with("corral/std/"));
            if headers::is_standard(name) || is_replaced && !name.starts_with("cuda/") {
                _ = writeln!(text, "#include <{name}>");
            }
        }
        text += "#include <mock/host_library.h>\n";
    }
    for path in ["corral/prelude.h"].iter().chain(headers) {
        _ = writeln!(text, "#include <{path}>");
    }
    text + PROLOGUE_END
}
