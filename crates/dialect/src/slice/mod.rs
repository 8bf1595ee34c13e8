//! What is made of a file: the declarations that are kept, and the form that each takes.

mod assembly;
mod extensions;
mod host;
mod layout;
mod mock;
pub(crate) mod reach;
pub(crate) mod refusals;
mod templates;
pub(crate) mod variables;

use std::collections::BTreeSet;

use crate::emit::{Node, Output, prologue};
use crate::lexer::is_one_of;
use crate::names::Request;
use crate::syntax::file::File;
use crate::{Language, Platform};
use layout::Layout;
use reach::{Reach, Side};
use refusals::Refusals;
use variables::Variable;

/// The types of `<stdint.h>`, which files for NVRTC often declare for themselves.
const FIXED_WIDTH_TYPES: &str =
    "int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t intptr_t uintptr_t";

#[derive(Debug)]
pub(crate) struct Plan {
    pub refusals: Refusals,
    pub variables: Vec<Variable>,
    /// For each declaration.
    pub kept: Vec<Option<Side>>,
    pub output: Output,
    pub headers: BTreeSet<&'static str>,
}

impl Plan {
    /// `unknown_names` holds the vendors' names that a compiler has found missing from the dialect.
    pub fn new(
        file: &File,
        platform: &Platform,
        language: Language,
        requests: &[Request],
        unknown_names: &BTreeSet<String>,
    ) -> Self {
        let code = &file.code;
        let mut output = Output::default();
        let variables = variables::export_variables(file, platform, &mut output);
        extensions::rewrite_extensions(file, platform, &mut output);
        if matches!(platform, Platform::Mock(_)) {
            mock::rewrite_variables(file, &mut output);
        }
        let mut refusals = refusals::find_refusals(file, platform, unknown_names, &mut output);
        let has_requests = !requests.is_empty();
        let mut reach = Reach::new(file, &refusals, requests, &mut output);
        reach.keep_implicit(has_requests);
        let Reach { mut kept, sliced, templates, .. } = reach;

        let has_integers = |header| is_one_of(header, "corral/std/integers.h corral/hip.h");
        if file
            .source
            .system_includes
            .iter()
            .any(|include| include.header.is_some_and(has_integers))
        {
            let aliases = FIXED_WIDTH_TYPES.split(' ').flat_map(|name| file.find_by_name(name));
            for &index in aliases.filter(|&&index| file.declarations[index].parent.is_none()) {
                kept[index] = None;
            }
        }
        output.nodes = if code.is_balanced {
            let refusals = &mut refusals;
            let output = &mut output;
            Layout {
                file,
                platform,
                language,
                has_requests,
                kept: &kept,
                sliced,
                templates,
                refusals,
                output,
            }
            .into_nodes()
        } else {
            // The compiler can say best what is wrong.
            vec![Node::Tokens(code.get_range())]
        };
        let mut headers = prologue::select_headers(file, &output.find_words(code, &output.nodes));
        headers.extend(&refusals.headers);
        Self { refusals, variables, kept, output, headers }
    }
}
