//! Rewrites what nvcc accepts, and GCC or Clang does not.

use crate::Platform;
use crate::emit::Output;
use crate::lexer::{TokenKind, is_one_of};
use crate::syntax::declarations::DeclarationKind;
use crate::syntax::file::File;

pub(super) fn rewrite_extensions(file: &File, platform: &Platform, output: &mut Output) {
    let code = &file.code;
    if matches!(platform, Platform::Amd(_)) {
        // ROCm 6's Clang takes only C's spelling after another attribute, which these expand to.
        for position in code.get_range().filter(|&position| code.get_text(position) == "alignas") {
            if is_one_of(code.get_previous_text(position), "__shared__ __device__ __constant__") {
                output.replace(position..position + 1, "_Alignas");
            }
        }
    }
    for index in 0..file.declarations.len() {
        qualify_default_arguments(file, index, output);
        if file.is_constexpr(index) {
            simplify_throws(file, index, output);
        }
    }
    let functions = file
        .declarations
        .iter()
        .filter(|declaration| declaration.kind == DeclarationKind::Function);
    for position in
        functions.flat_map(|function| function.body).flat_map(|open| code.get_contents(open))
    {
        if is_member_template_call(file, position) {
            output.replace(position..position + 1, format!("template {}", code.get_text(position)));
        }
    }
}

/// A constant expression never evaluates a `throw`, which device code lacks, and whose operand is usually a
/// class of the host's library.
fn simplify_throws(file: &File, function: usize, output: &mut Output) {
    let code = &file.code;
    let body = file.declarations[function].body.map_or(0..0, |open| code.get_contents(open));
    for keyword in body.clone().filter(|&position| code.get_text(position) == "throw") {
        let mut outer = code.iter_outer(keyword..body.end);
        if let Some(end) = outer.find(|&position| is_one_of(code.get_text(position), "; : , )")) {
            output.replace(keyword..end, "::__corral::raise()");
        }
    }
}

/// In a member's parameter `size_t n = n`, nvcc takes the default for the class's `n`.
fn qualify_default_arguments(file: &File, index: usize, output: &mut Output) {
    let code = &file.code;
    let Some((open, class)) = file.declarations[index].params.zip(file.get_class(index)) else {
        return;
    };
    for position in
        code.iter_outer(code.get_contents(open)).filter(|&position| code.get_text(position) == "=")
    {
        let name = code.get_previous_text(position);
        if code.get_text(position + 1) == name {
            output.replace(position + 1..position + 2, format!("{}::{name}", file.get_name(class)));
        }
    }
}

/// Whether `name` starts `name<...>(` after a class or object. If that depends on a template parameter,
/// standard C++ needs the keyword `template`, which is harmless elsewhere.
fn is_member_template_call(file: &File, name: usize) -> bool {
    let code = &file.code;
    let is_member_template =
        |&index: &usize| file.get_class(index).is_some() && file.declarations[index].is_template();
    code.get_text(name + 1) == "<"
        && code.has_kind(name, TokenKind::Word)
        && is_one_of(code.get_previous_text(name), ":: . ->")
        && code.find_angle_end(name + 1).is_some_and(|end| code.get_text(end) == "(")
        && file.find_by_name(code.get_text(name)).iter().any(is_member_template)
}
