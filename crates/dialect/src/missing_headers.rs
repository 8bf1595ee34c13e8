//! Decides whether a header that was not found can be taken to be for host code.

use std::collections::HashSet;

use crate::Error;
use crate::lexer::{TokenKind, is_one_of};
use crate::preprocess::{EvaluatedConditional, SystemInclude};
use crate::slice::reach::Side;
use crate::syntax::declarations::DeclarationKind;
use crate::syntax::file::File;

/// It can only if the file has host code, and if device code depends on no later condition that tests an
/// undefined macro. `kept` has an entry for each declaration.
pub(crate) fn check_missing_headers(file: &File, kept: &[Option<Side>]) -> Result<(), Error> {
    let source = &file.source;
    let Some(index) = source.system_includes.iter().position(SystemInclude::is_unknown) else {
        return Ok(());
    };
    let device_code = DeviceCode::new(file, kept);
    let dependent = source.conditionals.iter().find_map(|conditional| {
        let name =
            conditional.undefined_name.as_ref().filter(|_| conditional.include_count > index)?;
        device_code.depends_on(conditional).then_some((conditional.location, name))
    });
    let cause = match dependent {
        Some((location, name)) => {
            format!(", and {} tests {name}, which it may define", source.format_location(location))
        }
        None if file.has_host_code => return Ok(()),
        None => String::new(),
    };
    let SystemInclude { name, location, .. } = &source.system_includes[index];
    let line = source.format_location(*location);
    Err(Error::Source(format!("{line}:{}: error: {name}: no such header{cause}", location.column)))
}

struct DeviceCode<'a> {
    file: &'a File,
    /// For each token, and for the end of the file: whether it is in device code, and whether in the
    /// body of any function.
    is_device: Vec<bool>,
    is_in_function: Vec<bool>,
    /// The macros that device code expands, and the file's own names that it has.
    names: HashSet<&'a str>,
}

impl<'a> DeviceCode<'a> {
    fn new(file: &'a File, kept: &[Option<Side>]) -> Self {
        let code = &file.code;
        let mut is_device = vec![false; code.tokens.len() + 1];
        let mut is_in_function = is_device.clone();
        for (declaration, side) in file.declarations.iter().zip(kept) {
            if *side == Some(Side::Device) {
                for range in declaration.get_own_ranges(code) {
                    is_device[range].fill(true);
                }
            }
            if let Some(open) =
                declaration.body.filter(|_| declaration.kind == DeclarationKind::Function)
            {
                is_in_function[open + 1..declaration.range.end].fill(true);
            }
        }
        let words = code
            .get_range()
            .filter(|&position| is_device[position])
            .map(|position| code.get_text(position));
        let is_global = |word: &&str| {
            file.find_by_name(word).iter().any(|&index| file.get_class(index).is_none())
        };
        let expansions =
            file.source.late_expansions.iter().filter(|(position, _)| is_device[*position]);
        let names = words.filter(is_global).chain(expansions.map(|(_, name)| &**name)).collect();
        Self { file, is_device, is_in_function, names }
    }

    fn depends_on(&self, conditional: &EvaluatedConditional) -> bool {
        let position = conditional.token_count;
        let is_in_function = self.is_in_function[position];
        let is_tested_later = |name: &str| {
            let mut others = self.file.source.conditionals.iter();
            !conditional.names.iter().any(|own| &**own == name)
                && others.any(|other| {
                    other.token_count >= position
                        && other.names.iter().any(|tested| &**tested == name)
                })
        };
        // The first token of a declaration is not inside it.
        let follows_declaration =
            !is_in_function && is_one_of(self.file.code.get_previous_text(position), "; }");
        let is_inside = self.is_device[position] && position > 0 && !follows_declaration;
        is_inside
            || conditional.contents.array_windows().any(|[previous, token]| match &*previous.text {
                "define" | "undef" => {
                    self.names.contains(&*token.text) || is_tested_later(&token.text)
                }
                "include" => token.kind == TokenKind::Literal,
                _ if is_in_function => false,
                _ => {
                    self.names.contains(&*token.text)
                        || is_one_of(&token.text, "__global__ __device__ __constant__")
                }
            })
    }
}
