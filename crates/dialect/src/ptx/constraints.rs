//! The C++ that moves a statement's operand expressions into and out of its registers.

use super::Constraint;
use super::operand::Operand;
use super::types::Type;

/// The most operands of a statement, which bounds the search for a named one.
const MAX_OPERANDS: usize = 1024;

/// What a statement does with one operand expression.
#[derive(Debug)]
pub(super) struct Binding {
    /// What its placeholder stands for.
    pub operand: Operand,
    /// The declaration of its variable.
    pub declaration: String,
    /// The text before and after the expression.
    pub evaluation: [String; 2],
    /// The statement that stores an output.
    pub write_back: String,
}

/// Returns a binding for each of `constraints`, or the reason why one is not supported.
pub(super) fn bind(constraints: &[Constraint]) -> Result<Vec<Binding>, String> {
    if constraints.len() > MAX_OPERANDS {
        let count = constraints.len();
        return Err(format!("the statement has {count} operands, and the limit is {MAX_OPERANDS}"));
    }
    let mut bindings = Vec::<Binding>::new();
    for (index, Constraint { text, is_output, .. }) in constraints.iter().enumerate() {
        if *is_output != text.starts_with(['=', '+']) {
            return Err(format!(
                "operand {index} has the constraint {text:?}, but only outputs, and all outputs, \
                 start with = or +"
            ));
        }
        let letter = text.trim_start_matches(['=', '+', '&']);
        let tied = letter.parse().ok().filter(|&output: &usize| {
            output < index && constraints[output].is_output && !is_output
        });
        let bits = match (letter, tied.map(|output| &bindings[output].operand)) {
            (_, Some(Operand::Register { bits, .. })) => *bits,
            ("c", _) => 8,
            ("h", _) => 16,
            ("r" | "f", _) => 32,
            ("l" | "d", _) => 64,
            ("n" | "i", _) if !is_output => 64,
            ("q", _) => 128,
            _ => return Err(format!("operand {index} has the unsupported constraint {text:?}")),
        };
        let variable = format!("__ptx_operand{}", tied.unwrap_or(index));
        let is_constant = matches!(letter, "n" | "i");
        let register_type = if is_constant { Type::S64 } else { Type::of_register(bits) };
        let load = format!("{variable} = __ptx::read_input<{register_type}>(");
        let output = format!("__ptx_output{index}");
        let evaluation = match text.as_bytes()[0] {
            b'=' => [format!("auto& {output} = "), ";".into()],
            b'+' => [format!("auto& {output} = "), format!("; {load}{output});")],
            _ => [load, ");".into()],
        };
        let mut declaration = String::new();
        if tied.is_none() {
            declaration = format!("{register_type} {variable} = 0;");
        }
        let mut write_back = String::new();
        if *is_output {
            write_back = format!("__ptx::write_output({output}, {variable});");
        }
        let operand = if is_constant {
            Operand::Integer(variable)
        } else {
            Operand::Register { variable, bits }
        };
        bindings.push(Binding { operand, declaration, evaluation, write_back });
    }
    Ok(bindings)
}
