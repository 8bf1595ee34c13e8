//! Comparison and selection: `setp`, `set`, `selp` and `slct`.

use super::float::apply_if;
use super::instruction::Instruction;
use super::types::{Class, Type};

const SELECTED_TYPES: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64";
const COMPARED_TYPES: &str = "b16 b32 b64 u16 u32 u64 s16 s32 s64 f32 f64 f16 f16x2 bf16 bf16x2";

/// Takes the comparison operator, and returns it as a C++ expression in `a` and `b`.
pub(super) fn take_comparison(
    instruction: &mut Instruction<'_>,
    class: Class,
) -> Result<&'static str, String> {
    let choices = match class {
        Class::Float => "eq ne lt le gt ge equ neu ltu leu gtu geu num nan",
        Class::Unsigned => "eq ne lt le gt ge lo ls hi hs",
        _ => "eq ne lt le gt ge",
    };
    Ok(match instruction.require_choice(choices)? {
        "eq" => "a == b",
        "ne" if class == Class::Float => "a < b || a > b",
        "ne" | "neu" => "a != b",
        "lt" | "lo" => "a < b",
        "le" | "ls" => "a <= b",
        "gt" | "hi" => "a > b",
        "ge" | "hs" => "a >= b",
        "equ" => "!(a < b || a > b)",
        "ltu" => "!(a >= b)",
        "leu" => "!(a > b)",
        "gtu" => "!(a <= b)",
        "geu" => "!(a < b)",
        "num" => "a == a && b == b",
        _ => "a != a || b != b",
    })
}

/// Returns statements that compute the `bool`s `first` and `second`. They are the results for the
/// two halves of a packed type, and otherwise for the comparison and its negation.
fn emit_comparison(instruction: &mut Instruction<'_>) -> Result<(String, Type), String> {
    let compared = instruction.take_type(COMPARED_TYPES)?;
    let comparison = take_comparison(instruction, compared.class)?;
    let is_float = compared.class == Class::Float;
    let flushes = is_float && instruction.take_flag("ftz");
    let operator = instruction.take_choice("and or xor").map(|name| match name {
        "and" => '&',
        "or" => '|',
        _ => '^',
    });
    let source_types = [compared, compared, Type::PRED];
    let sources =
        instruction.read_each_source(&source_types[..2 + usize::from(operator.is_some())])?;
    let compare = |result: &str, subscript: &str| {
        let [a, b] = [0, 1].map(|index| {
            let source = format!("{}{subscript}", sources[index]);
            apply_if(is_float, "decode", &apply_if(flushes, "flush_subnormal", &source))
        });
        format!("{{ auto a = {a}; auto b = {b}; {result} = {comparison}; }}")
    };
    let mut code = if compared.is_packed() {
        format!("bool first, second; {} {}", compare("first", "[0]"), compare("second", "[1]"))
    } else {
        format!("bool first; {} bool second = !first;", compare("first", ""))
    };
    if let Some(operator) = operator {
        code += &format!("first {operator}= {0}; second {operator}= {0};", sources[2]);
    }
    Ok((code, compared))
}

pub(super) fn lower_set_predicate(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let (code, _) = emit_comparison(instruction)?;
    let [first, second] = instruction.operands[0].split_pair();
    Ok(code + &first.write(Type::PRED, "first")? + &second.write(Type::PRED, "second")?)
}

pub(super) fn lower_set(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let result_type = instruction.take_type("u16 s16 u32 s32 f32 f16 f16x2 bf16 bf16x2")?;
    let (code, compared) = emit_comparison(instruction)?;
    let true_bits = match result_type.name {
        "f32" => "0x3f800000u",
        "f16" | "f16x2" => "0x3c00u",
        "bf16" | "bf16x2" => "0x3f80u",
        _ if compared.is_packed() => "0xffffu",
        _ => "0xffffffffu",
    };
    let mut bits = format!("(first ? {true_bits} : 0)");
    if compared.is_packed() {
        bits += &format!(" | (second ? {true_bits} << 16 : 0)");
    }
    Ok(code + &instruction.operands[0].write(Type::of_register(result_type.bits), &bits)?)
}

pub(super) fn lower_select(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let selected = instruction.take_type(SELECTED_TYPES)?;
    let [destination, if_true, if_false, _] = instruction.get_operands()?.clone();
    let condition = if instruction.opcode == "selp" {
        instruction.operands[3].read(Type::PRED)?
    } else {
        let compared = instruction.take_type("s32 f32")?;
        let flushes = compared == Type::F32 && instruction.take_flag("ftz");
        apply_if(flushes, "flush_subnormal", &instruction.operands[3].read(compared)?) + " >= 0"
    };
    let value = format!("{condition} ? {} : {}", if_true.read(selected)?, if_false.read(selected)?);
    destination.write(selected, &value)
}
