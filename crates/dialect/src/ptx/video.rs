//! Video instructions: arithmetic on the bytes and halves of 32-bit registers.

use super::compare::take_comparison;
use super::instruction::Instruction;
use super::operand::Operand;
use super::types::{Class, Type};

/// What the scalar and the SIMD forms have in common.
struct Operation {
    /// A C++ expression in the extended sources `a` and `b`.
    formula: String,
    /// Whether the result, `a` and `b` are signed.
    is_signed: [bool; 3],
    saturates: bool,
}

impl Operation {
    fn take(instruction: &mut Instruction<'_>, name: &str) -> Result<Self, String> {
        let mut is_signed = [false; 3];
        for flag in &mut is_signed[usize::from(name == "vset")..] {
            *flag = instruction.take_type("u32 s32")? == Type::S32;
        }
        let formula = match name {
            "vset" => take_comparison(instruction, Class::Signed)?.to_owned(),
            "vshl" | "vshr" => match instruction.require_choice("clamp wrap")? {
                "clamp" => format!("__ptx::{name}(a, __ptx::min(b & 0xffffffff, 32ll))"),
                _ => format!("__ptx::{name}(a, b & 31)"),
            },
            _ => format!("__ptx::{name}(a, b)"),
        };
        Ok(Self { formula, is_signed, saturates: instruction.take_flag("sat") })
    }

    /// Returns statements that compute `result`, saturated to `result_bits`. Each of `sources` is a
    /// C++ expression, and the field of it to use.
    fn emit(&self, sources: [(&str, Field); 2], result_bits: u32) -> String {
        let [a, b] = [0, 1].map(|index| {
            let (value, Field { start, bits }) = sources[index];
            format!("__ptx::extend<{}>({value} >> {start}, {bits})", self.is_signed[index + 1])
        });
        let mut value = self.formula.clone();
        if self.saturates {
            value = format!("__ptx::clamp_to_bits<{}>({value}, {result_bits})", self.is_signed[0]);
        }
        format!("__ptx::s64 a = {a}, b = {b}, result = {value};")
    }
}

#[derive(Clone, Copy)]
struct Field {
    start: u32,
    bits: u32,
}

impl Field {
    /// Returns the C++ for `base` with this field replaced by `result`.
    fn emit_merge(self, base: &str) -> String {
        format!("__ptx::bfi<__ptx::u32>(result, {base}, {}, {})", self.start, self.bits)
    }
}

/// Returns an operand without its selector, and the fields that the selector names, from the
/// lowest. There are `register_count` registers to select from.
fn split_selector(
    operand: &Operand,
    register_count: u32,
) -> Result<(&Operand, Vec<Field>), String> {
    let Operand::Selection(register, selector) = operand else { return Ok((operand, Vec::new())) };
    let parse = || {
        let (bits, digits) = match selector.split_at_checked(1)? {
            ("b", digits) if !digits.is_empty() => (8, digits),
            ("h", digits) if !digits.is_empty() => (16, digits),
            _ => return None,
        };
        let indices = digits.chars().rev().map(|digit| digit.to_digit(32 * register_count / bits));
        indices.map(|index| Some(Field { start: index? * bits, bits })).collect()
    };
    Ok((register, parse().ok_or_else(|| format!("the selector .{selector} is invalid"))?))
}

pub(super) fn lower_scalar(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let operation = Operation::take(instruction, instruction.opcode)?;
    // An H100's result for it differs from the manual's.
    if let Some(Operand::Selection(..)) = instruction.operands.first() {
        return Err("a selector on the destination is not supported".into());
    }
    let secondary = instruction.take_choice("add min max");
    let split = |index: usize| {
        let operand = instruction.operands.get(index).ok_or("expected at least 3 operands")?;
        let (register, fields) = split_selector(operand, 1)?;
        match fields[..] {
            [] => Ok((register, Field { start: 0, bits: 32 })),
            [field] => Ok((register, field)),
            _ => Err(format!("the selector of operand {index} names more than one field")),
        }
    };
    let (a, a_field) = split(1)?;
    let (b, b_field) = split(2)?;
    let sources = [(&*a.read(Type::U32)?, a_field), (&*b.read(Type::U32)?, b_field)];
    let value = match secondary {
        None => instruction.get_operands::<3>().map(|_| "result".to_owned())?,
        Some(name) => {
            let c_type = if operation.is_signed[0] { Type::S32 } else { Type::U32 };
            let c = instruction.get_operands::<4>()?[3].read(c_type)?;
            format!("__ptx::{name}<__ptx::s64>(result, {c})")
        }
    };
    Ok(operation.emit(sources, 32) + &instruction.operands[0].write(Type::U32, &value)?)
}

pub(super) fn lower_simd(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let (name, bits) = match instruction.opcode.strip_suffix('2') {
        Some(name) => (name, 16),
        None => (instruction.opcode.trim_end_matches('4'), 8),
    };
    let operation = Operation::take(instruction, name)?;
    let accumulates = instruction.take_flag("add");
    let operands = instruction.get_operands::<4>()?;
    let lane_count = 32 / bits as usize;
    // By default, each operand has its own fields in order.
    let split = |index: usize, register_count: u32, first_bit: u32| {
        let (register, mut fields) = split_selector(&operands[index], register_count)?;
        if fields.is_empty() {
            let starts = (first_bit..first_bit + 32).step_by(bits as usize);
            fields.extend(starts.map(|start| Field { start, bits }));
        }
        if fields[0].bits != bits || index > 0 && fields.len() != lane_count {
            return Err(format!(
                "the selector of operand {index} does not suit {lane_count} lanes"
            ));
        }
        Ok((register, fields))
    };
    let (destination, result_fields) = split(0, 1, 0)?;
    let (a, a_fields) = split(1, 2, 0)?;
    let (b, b_fields) = split(2, 2, 32)?;
    let mut code = format!(
        "__ptx::u64 sources = __ptx::u64({}) << 32 | {}; __ptx::u32 total = {};",
        b.read(Type::U32)?,
        a.read(Type::U32)?,
        operands[3].read(Type::U32)?
    );
    for field in result_fields {
        let lane = (field.start / bits) as usize;
        let result =
            operation.emit([("sources", a_fields[lane]), ("sources", b_fields[lane])], bits);
        let total = if accumulates { "total + result".into() } else { field.emit_merge("total") };
        code += &format!("{{ {result} total = {total}; }}");
    }
    Ok(code + &destination.write(Type::U32, "total")?)
}
