//! The `__device__` and `__constant__` variables that the host can reach.

use crate::Platform;
use crate::emit::Output;
use crate::syntax::declarations::{DeclarationKind, Space};
use crate::syntax::file::File;

#[derive(Debug)]
pub(crate) struct Variable {
    pub declaration: usize,
    pub symbol: String,
    pub is_constant: bool,
    /// Only the translated source gives a static variable a symbol.
    pub is_static: bool,
}

/// Finds the variables, and sees to it that each keeps its symbol. A `const` one is left alone, since
/// the compiler may have copied its value into the code.
pub(crate) fn export_variables(
    file: &File,
    platform: &Platform,
    output: &mut Output,
) -> Vec<Variable> {
    let code = &file.code;
    let mut variables = Vec::new();
    for (index, declaration) in file.declarations.iter().enumerate() {
        let (DeclarationKind::Other, Space::Device, Some(&first)) =
            (declaration.kind, declaration.space, declaration.names.first())
        else {
            continue;
        };
        let head = declaration.specifiers..first;
        let pointee_end = code
            .iter_plain(head.clone())
            .filter(|&position| matches!(code.get_text(position), "*" | "("))
            .last();
        let is_const = code.contains_any(pointee_end.unwrap_or(head.start)..first, "const");
        let namespaces = file.get_namespaces(index);
        if is_const
            || code.contains_any(head.clone(), "constexpr extern __shared__ typedef using")
            || declaration.template.is_some()
            || file.get_class(index).is_some()
            || namespaces.contains(&"")
        {
            continue;
        }
        let keyword = code.find_any(head.clone(), "static");
        keyword.inspect(|&position| output.replace(position..position + 1, ""));
        if let (Platform::Mock(_), Some(position)) =
            (platform, code.find_any(head.clone(), "__device__ __constant__ __managed__"))
        {
            // Or the host's compiler would take a variable that no kernel writes for a constant.
            output.append(code, position, "__attribute__((used, retain))");
        }
        for name in declaration.names.iter().map(|&name| code.get_text(name)) {
            let parts =
                namespaces.iter().chain([&name]).map(|part| format!("{}{part}", part.len()));
            let is_plain = namespaces.is_empty() || file.has_c_linkage(index);
            variables.push(Variable {
                declaration: index,
                symbol: if is_plain {
                    name.into()
                } else {
                    format!("_ZN{}E", parts.collect::<String>())
                },
                is_constant: code.contains_any(head.clone(), "__constant__"),
                is_static: keyword.is_some(),
            });
        }
    }
    variables
}
