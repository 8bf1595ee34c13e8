//! Floating-point arithmetic.

use super::instruction::{Instruction, contains_word};
use super::types::Type;

const ALL_TYPES: &str = "f32 f64 f16 f16x2 bf16 bf16x2";
pub(super) const ROUNDING_MODES: &str = "rn rz rm rp";

/// Returns `function(value)` if `is_enabled`, and otherwise `value`.
pub(super) fn apply_if(is_enabled: bool, function: &str, value: &str) -> String {
    if is_enabled { format!("__ptx::{function}({value})") } else { value.to_owned() }
}

pub(super) fn lower(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let opcode = instruction.opcode;
    let float_type = instruction.take_type(match opcode {
        "div" | "rcp" | "sqrt" | "rsqrt" | "copysign" => "f32 f64",
        "sin" | "cos" | "lg2" => "f32",
        "ex2" | "tanh" => "f32 f16 f16x2 bf16 bf16x2",
        _ => ALL_TYPES,
    })?;
    let flushes = instruction.take_flag("ftz");
    let is_arithmetic = contains_word("add sub mul fma mad", opcode);
    let saturates = is_arithmetic && instruction.take_flag("sat");
    let rectifies = opcode == "fma" && instruction.take_flag("relu");
    let function = select_function(instruction, float_type, flushes)?;
    let source_count = match opcode {
        "fma" | "mad" => 3,
        "add" | "sub" | "mul" | "div" | "min" | "max" | "copysign" => 2,
        _ => 1,
    };
    let sources = instruction.read_each_source(&vec![float_type; source_count])?;
    let value = float_type.map_elements(&sources, |sources| {
        let flush = |value: &String| apply_if(flushes, "flush_subnormal", value);
        let arguments: Vec<_> = sources.iter().map(flush).collect();
        let result = flush(&format!("__ptx::{function}({})", arguments.join(", ")));
        apply_if(rectifies, "clamp_negative", &apply_if(saturates, "clamp_to_unit", &result))
    });
    instruction.operands[0].write(float_type, &value)
}

/// Takes the modifiers that select the C++ function, and returns it with its template arguments.
fn select_function(
    instruction: &mut Instruction<'_>,
    float_type: Type,
    flushes: bool,
) -> Result<String, String> {
    let opcode = instruction.opcode;
    let modes = if matches!(float_type, Type::F32 | Type::F64) { ROUNDING_MODES } else { "rn" };
    let mode = match opcode {
        "abs" | "neg" | "copysign" => return Ok(format!("float_{opcode}")),
        "min" | "max" => {
            let is_max = opcode == "max";
            let propagates_nan = instruction.take_flag("NaN");
            let xors_signs = instruction.take_flag("xorsign");
            if xors_signs {
                instruction.require_choice("abs")?;
            }
            return Ok(format!("select_extremum<{is_max}, {propagates_nan}, {xors_signs}>"));
        }
        "add" | "sub" | "mul" => instruction.take_choice(modes).unwrap_or("rn"),
        "fma" | "mad" => instruction.require_choice(modes)?,
        "div" if float_type == Type::F64 => instruction.require_choice(modes)?,
        "div" => instruction.require_choice("approx full rn rz rm rp")?,
        "rcp" | "sqrt" => instruction.require_choice("approx rn rz rm rp")?,
        _ => instruction.require_choice("approx")?,
    };
    let operation = if opcode == "mad" { "fma" } else { opcode };
    Ok(match mode {
        "approx" => format!("approximate_{operation}<{flushes}>"),
        "rz" => format!("directed_{operation}<0>"),
        "rm" => format!("directed_{operation}<-1>"),
        "rp" => format!("directed_{operation}<1>"),
        _ => format!("float_{operation}"),
    })
}

pub(super) fn lower_test(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let class = instruction.require_choice("finite infinite number notanumber normal subnormal")?;
    let float_type = instruction.take_type("f32 f64")?;
    let value = instruction.read_sources(&[float_type])?;
    let test = match class {
        "number" => format!("!__ptx::is_nan({value})"),
        "notanumber" => format!("__ptx::is_nan({value})"),
        _ => format!("__ptx::is_{class}({value})"),
    };
    instruction.operands[0].write(Type::PRED, &test)
}
