//! The kernel templates that host code may instantiate, and their stubs.
//!
//! Device code can't launch, so `k<T><<<grid, block>>>(x)` becomes a call of a stub with the kernel's
//! parameters. The stub takes the kernel's address, which instantiates it.

use std::collections::HashSet;

use crate::emit::{Node, Output, Role, text};
use crate::lexer::is_one_of;
use crate::syntax::code::Code;
use crate::syntax::declarations::{Declaration, split_parameters};

/// The prefix of a stub's name.
pub(super) const STUB: &str = "__corral_launch_";

/// The names whose use may instantiate a kernel.
#[derive(Debug, Default)]
pub(crate) struct Templates<'a> {
    pub kernels: HashSet<&'a str>,
    pub launchers: HashSet<&'a str>,
    /// The kernels that were requested by name. Only the requests themselves instantiate these.
    pub requested: HashSet<&'a str>,
    /// Whether a generic lambda launches. Calling a template's parameter may then instantiate a kernel.
    pub has_generic_lambda: bool,
}

impl Templates<'_> {
    pub fn find_generic_lambda(&mut self, code: &Code) {
        self.has_generic_lambda =
            code.get_range().filter(|&position| code.get_text(position) == "]").any(|bracket| {
                let open = code.find_angle_end(bracket + 1).unwrap_or(bracket + 1);
                let is_generic = code.get_text(open) == "("
                    && (open > bracket + 1 || code.contains_any(code.get_contents(open), "auto"));
                let mut following = code.iter_outer(open..code.tokens.len()).take(16);
                is_generic
                    && following.find(|&position| code.get_text(position) == "{").is_some_and(
                        |body| {
                            let mut words = code.iter_words(code.get_contents(body));
                            words.any(|word| {
                                self.kernels.contains(word) || self.launchers.contains(word)
                            })
                        },
                    )
            });
    }
}

/// The stub of a kernel template.
pub(crate) fn generate_stub(
    code: &Code,
    output: &mut Output,
    kernel: &Declaration,
) -> Option<Node> {
    let name = code.get_text(*kernel.names.first()?);
    let open = kernel.params?;
    let get_source_text = |range| code.join_tokens(range).replace("__grid_constant__", "");
    let types: Vec<_> = split_parameters(code, code.get_contents(open))
        .into_iter()
        .map(|param| get_source_text(param.range))
        .collect();
    let arguments =
        split_parameters(code, kernel.template.clone()?).into_iter().map_while(|param| {
            let name = param.name?;
            let is_pack = code.contains_any(param.range.clone(), "...");
            let is_type = name == param.range.start + 1 + usize::from(is_pack)
                && is_one_of(code.get_text(param.range.start), "class typename");
            Some((format!("{}{}", code.get_text(name), if is_pack { "..." } else { "" }), is_type))
        });
    let arguments: Vec<_> = arguments.collect();
    let list = |types_only: bool| {
        let chosen = arguments.iter().filter(|(_, is_type)| *is_type || !types_only);
        chosen.map(|(argument, _)| argument.as_str()).collect::<Vec<_>>().join(", ")
    };
    let tail = code.skip_token(open)..kernel.body.unwrap_or(kernel.range.end - 1);
    let keyword = tail.clone().find(|&position| code.get_text(position) == "requires");
    let constraint = code.join_tokens(keyword.unwrap_or(tail.end)..tail.end);
    let definition = format!(
        "{} inline void {STUB}{name}({}) {constraint} {{ \
         static_assert(::__corral::are_known<{}>, \"a template argument's type is unavailable\"); \
         if constexpr (::__corral::are_known<{2}>) {{ __CORRAL_INSTANTIATE(({}), {name}<{}>); }} }}",
        code.join_tokens(kernel.range.start..kernel.specifiers),
        get_source_text(code.get_contents(open)),
        list(true),
        types.join(", "),
        list(false),
    );
    Some(output.add_optional(Role::Stub, kernel.range.start, vec![text(definition)]))
}

/// For `using scope::kernel;`, the same declaration of the kernel's stub.
pub(crate) fn import_stub(
    code: &Code,
    output: &mut Output,
    templates: &Templates<'_>,
    declaration: &Declaration,
) -> Option<Node> {
    let start = declaration.range.start;
    let name = *declaration.names.first()?;
    let is_import = code.get_text(start) == "using"
        && code.get_previous_text(name) == "::"
        && templates.kernels.contains(code.get_text(name));
    is_import.then(|| {
        let import = format!("{} {STUB}{};", code.join_tokens(start..name), code.get_text(name));
        output.add_optional(Role::Host, start, vec![text(import)])
    })
}
