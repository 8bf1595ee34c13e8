//! Turns what the mock's macros can't into plain C++.
//!
//! A kernel's body moves into a local class, beside a descriptor that the mock's `entry.h` derives from
//! its type. That works alike for overloads, templates and namespaces, and the descriptor's symbol holds
//! the kernel's own mangled name:
//!
//! ```text
//! void k(PARAMS) {
//!     struct __corral_kernel { static void thread(PARAMS) { BODY } };
//!     static constexpr auto __corral_descriptor = describe<__corral_kernel>(BOUNDS);
//! }
//! ```

use std::ops::Range;

use crate::emit::{Node, Output, text};
use crate::lexer::{TokenKind, is_one_of};
use crate::syntax::code::Code;
use crate::syntax::declarations::{Declaration, DeclarationKind, Space, find_declared_names};
use crate::syntax::file::File;

/// `None` unless `kernel` is a definition.
pub(super) fn wrap_kernel(
    code: &Code,
    output: &mut Output,
    kernel: &Declaration,
) -> Option<Vec<Node>> {
    let params = kernel.params?;
    let open = kernel.body?;
    let contents = code.get_contents(open);
    for position in contents.clone() {
        if matches!(code.get_text(position), "__func__" | "__FUNCTION__") {
            output.replace(position..position + 1, "__corral_name");
        }
    }
    let bounds =
        kernel.get_signature().find(|&position| code.get_text(position) == "__launch_bounds__");
    let bounds = bounds.map(|keyword| code.join_tokens(code.get_contents(keyword + 1)));
    Some(vec![
        Node::Tokens(kernel.get_signature()),
        text(
            "{ static constexpr auto& __corral_name = __func__; \
             struct __corral_kernel { __attribute__((flatten)) static void thread",
        ),
        Node::Tokens(params..code.skip_token(params)),
        text("{"),
        Node::Tokens(open..contents.end + 1),
        text(format!(
            "::__corral::reach_end(); }} }}; __attribute__((used)) static constexpr auto \
             __corral_descriptor = ::__corral::describe<__corral_kernel>({}); \
             ::__corral::call_kernel(); }}",
            bounds.unwrap_or_default()
        )),
    ])
}

/// Rewrites the declarations of shared and device variables.
pub(super) fn rewrite_variables(file: &File, output: &mut Output) {
    let code = &file.code;
    for position in code.get_range().filter(|&position| code.get_text(position) == "__shared__") {
        let is_boundary = |&other: &usize| {
            is_one_of(code.get_text(other), "; { }") || code.has_kind(other, TokenKind::Directive)
        };
        let start = (0..position).rfind(is_boundary).map_or(0, |boundary| boundary + 1);
        let Some(end) = code.iter_outer(position..code.tokens.len()).find(is_boundary) else {
            break;
        };
        if code.contains_any(start..end, "extern") && is_redeclaration(file, start..end) {
            output.replace(start..end, "");
        } else if code.contains_any(start..end, "extern") {
            bind_dynamic_shared(code, output, start..end);
        } else if let Some(keyword) =
            code.iter_outer(start..end).find(|&other| code.get_text(other) == "alignas")
        {
            // GCC takes `alignas` only before all specifiers, or after the name.
            let is_specifier =
                |other| is_one_of(code.get_text(other), "static volatile __shared__ __device__");
            if (start..keyword).all(is_specifier) && keyword > start {
                output.replace(start..keyword, "");
                output.append(
                    code,
                    code.skip_token(keyword + 1) - 1,
                    &code.join_tokens(start..keyword),
                );
            }
        }
    }
    // Initializers never run, so as on a GPU a variable must not need one.
    for variable in &file.declarations {
        let head = variable.get_head();
        if variable.kind == DeclarationKind::Other
            && variable.space == Space::Device
            && code.contains_any(head.clone(), "=")
            && !code.contains_any(head.clone(), "constexpr constinit __shared__ using")
            && let Some(keyword) = code.find_any(head, "__device__ __constant__ __managed__")
        {
            output.append(code, keyword, "__CORRAL_CONSTINIT");
        }
    }
}

/// Whether `tokens` declare a variable outside any function that its namespace already has.
fn is_redeclaration(file: &File, tokens: Range<usize>) -> bool {
    let names = find_declared_names(&file.code, tokens.clone());
    let [name] = names[..] else { return false };
    let declarations = file.find_by_name(file.code.get_text(name));
    let own =
        declarations.iter().position(|&index| file.declarations[index].range.start == tokens.start);
    own.is_some_and(|own| {
        let namespaces = file.get_namespaces(declarations[own]);
        let mut earlier = declarations[..own].iter();
        earlier.any(|&index| {
            file.get_class(index).is_none() && file.get_namespaces(index) == namespaces
        })
    })
}

/// `extern __shared__ T name[];` becomes a reference to the block's dynamic shared memory.
fn bind_dynamic_shared(code: &Code, output: &mut Output, declaration: Range<usize>) {
    for position in code.iter_outer(declaration.clone()) {
        match code.get_text(position) {
            "extern" | "\"C\"" => output.replace(position..position + 1, ""),
            "__shared__" => output.replace(position..position + 1, "static thread_local"),
            "__attribute__" | "alignas" | "__align__" | "__builtin_align__" => {
                output.replace(position..code.skip_token(position + 1), "");
            }
            "[" if code.get_text(position + 1) == "]" => {
                output.replace(
                    position - 1..position,
                    format!("(&{})", code.get_previous_text(position)),
                );
                let dimensions = code.iter_outer(position..declaration.end);
                let last = dimensions.take_while(|&other| code.get_text(other) == "[").last();
                let close = code.skip_token(last.unwrap_or(position)) - 1;
                output.append(code, close, "= ::__corral::DynamicShared{}");
            }
            _ => {}
        }
    }
}
