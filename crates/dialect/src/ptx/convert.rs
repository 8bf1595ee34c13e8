//! `cvt` and `mov`.

use super::float::{ROUNDING_MODES, apply_if};
use super::instruction::{Instruction, contains_word};
use super::operand::Operand;
use super::types::{Class, Type};

const SCALAR_TYPES: &str = "u8 u16 u32 u64 s8 s16 s32 s64 f16 bf16 f32 f64";
const INTEGER_ROUNDING_MODES: &str = "rni rzi rmi rpi";

pub(super) fn lower_move(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let moved = instruction.take_type("pred b16 b32 b64 b128 u16 u32 u64 s16 s32 s64 f32 f64")?;
    let find_element_type = |elements: &[Operand]| match (elements.len() as u32, moved.bits) {
        (count @ (1 | 2 | 4), bits) if bits / count >= 8 => Ok(Type::of_register(bits / count)),
        (count, _) => Err(format!("a .{} can't be split into {count} elements", moved.name)),
    };
    match instruction.get_operands()? {
        [destination @ Operand::Vector(elements), source] => {
            let element_type = find_element_type(elements)?;
            let count = elements.len();
            let bits = source.read(Type::of_register(moved.bits))?;
            let vector =
                format!("__ptx::from_bits<__ptx::Vector<{element_type}, {count}>>({bits})");
            destination.write_vector(element_type, count, &vector)
        }
        [destination, source @ Operand::Vector(elements)] => {
            let vector = source.read_vector(find_element_type(elements)?, elements.len())?;
            let register_type = Type::of_register(moved.bits);
            destination.write(register_type, &format!("__ptx::to_bits<{register_type}>({vector})"))
        }
        [destination, source] => destination.write(moved, &source.read(moved)?),
    }
}

pub(super) fn lower_conversion(instruction: &mut Instruction<'_>) -> Result<String, String> {
    if instruction.take_flag("pack") {
        return lower_pack(instruction);
    }
    let to = instruction.take_type(&format!("{SCALAR_TYPES} tf32 f16x2 bf16x2 e4m3x2 e5m2x2"))?;
    let from = instruction.take_type(match to.name {
        "tf32" | "bf16x2" => "f32",
        "f16x2" => "f32 e4m3x2 e5m2x2",
        "e4m3x2" | "e5m2x2" => "f32 f16x2 bf16x2",
        _ => SCALAR_TYPES,
    })?;
    let convert = match (to.class, from.class) {
        (Class::Float, _) => emit_to_float(instruction, to, from)?,
        (_, Class::Float) => emit_float_to_integer(instruction, to, from)?,
        _ if instruction.take_flag("sat") => format!("__ptx::saturate_integer<{to}>(source)"),
        _ => format!("{to}(source)"),
    };
    let sources = if to.is_packed() && !from.is_packed() {
        // The first source goes to the upper half.
        let sources = instruction.read_each_source(&[from, from])?;
        [format!("__ptx::Pair<{from}>{{{{{}, {}}}}}", sources[1], sources[0])]
    } else {
        [instruction.read_sources(&[from])?]
    };
    let value = to.map_elements(&sources, |sources| convert.replace("source", &sources[0]));
    instruction.operands[0].write(if to.name == "tf32" { Type::F32 } else { to }, &value)
}

/// Returns the C++ enumerator for `.rn`, `.rni` and the like.
fn translate_rounding(mode: &str) -> &'static str {
    match mode.trim_end_matches('i') {
        "rz" => "__ptx::Round::zero",
        "rm" => "__ptx::Round::down",
        "rp" => "__ptx::Round::up",
        _ => "__ptx::Round::nearest",
    }
}

/// Returns a C++ expression in `source`.
fn emit_float_to_integer(
    instruction: &mut Instruction<'_>,
    to: Type,
    from: Type,
) -> Result<String, String> {
    let round = translate_rounding(instruction.require_choice(INTEGER_ROUNDING_MODES)?);
    // The conversion saturates with or without it.
    instruction.take_flag("sat");
    let source =
        apply_if(from == Type::F32 && instruction.take_flag("ftz"), "flush_subnormal", "source");
    Ok(format!(
        "::__corral::saturate<{to}>(__ptx::round_to_integer<{round}>(__ptx::decode({source})))"
    ))
}

/// Returns a C++ expression in `source`, which is one element of a packed operand.
fn emit_to_float(
    instruction: &mut Instruction<'_>,
    to: Type,
    from: Type,
) -> Result<String, String> {
    let flushes = (to == Type::F32 || from == Type::F32) && instruction.take_flag("ftz");
    let saturates = contains_word(SCALAR_TYPES, to.name) && instruction.take_flag("sat");
    let rectifies = from.class == Class::Float && instruction.take_flag("relu");
    let clamps = !matches!(to, Type::F32 | Type::F64) && instruction.take_flag("satfinite");
    if to.name.starts_with('e') && !clamps {
        return Err("a conversion to an 8-bit float needs .satfinite".into());
    }
    let source = apply_if(flushes && from == Type::F32, "flush_subnormal", "source");
    let mut value = apply_if(rectifies, "clamp_negative", &format!("__ptx::decode({source})"));
    if to.name == "tf32" {
        let mode = instruction.require_choice("rna rn rz")?;
        let round = translate_rounding(mode);
        return Ok(format!(
            "__ptx::convert_to_tf32<{round}, {}, {clamps}>({value})",
            mode == "rna"
        ));
    }
    let is_exact = from.class == Class::Float && !to.is_packed() && to.bits >= from.bits;
    let mode = if is_exact {
        instruction.take_choice(ROUNDING_MODES).unwrap_or("rn")
    } else {
        instruction.require_choice(ROUNDING_MODES)?
    };
    if is_exact && let Some(mode) = instruction.take_choice(INTEGER_ROUNDING_MODES) {
        value = format!("__ptx::round_to_integer<{}>({value})", translate_rounding(mode));
    }
    let element = to.name.trim_end_matches("x2");
    let round = translate_rounding(mode);
    value = format!("__ptx::convert_to_float<__ptx::{element}, {round}, {clamps}>({value})");
    value = apply_if(flushes && to == Type::F32, "flush_subnormal", &value);
    Ok(apply_if(saturates, "clamp_to_unit", &value))
}

fn lower_pack(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.require_choice("sat")?;
    let (sign, bits) = instruction.require_choice("u16 s16 u8 s8 u4 s4 u2 s2")?.split_at(1);
    let mut source_types = vec![instruction.take_type("s32")?; 2];
    if bits != "16" {
        source_types.push(instruction.take_type("b32")?);
    }
    let function = format!("pack_saturated<{}, {bits}>", sign == "s");
    instruction.emit_call(&function, Type::U32, &source_types)
}
