//! `ldmatrix`, `stmatrix`, `movmatrix` and `mma`.

use super::instruction::{Instruction, contains_word};
use super::operand::{Operand, Space};
use super::types::Type;

/// The `mma` forms whose A and B are both among `types`.
struct Family {
    types: &'static str,
    element_bits: usize,
    shapes: &'static str,
    accumulator_types: &'static str,
}

const FAMILIES: &[Family] = &[
    Family::new("f16", 16, "m8n8k4 m16n8k8 m16n8k16", "f16 f32"),
    Family::new("bf16", 16, "m16n8k8 m16n8k16", "f32"),
    Family::new("tf32", 32, "m16n8k4 m16n8k8", "f32"),
    Family::new("e4m3 e5m2", 8, "m16n8k16 m16n8k32", "f16 f32"),
    Family::new("f64", 64, "m8n8k4 m16n8k4 m16n8k8 m16n8k16", "f64"),
    Family::new("s8 u8", 8, "m8n8k16 m16n8k16 m16n8k32", "s32"),
    Family::new("s4 u4", 4, "m8n8k32 m16n8k32 m16n8k64", "s32"),
    Family::new("b1", 1, "m8n8k128 m16n8k128 m16n8k256", "s32"),
];

const WARP_SIZE: usize = 32;

impl Family {
    const fn new(
        types: &'static str,
        element_bits: usize,
        shapes: &'static str,
        accumulator_types: &'static str,
    ) -> Self {
        Self { types, element_bits, shapes, accumulator_types }
    }
}

pub(super) fn lower(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.require_choice("sync")?;
    instruction.require_choice("aligned")?;
    match instruction.opcode {
        "mma" => lower_multiply(instruction),
        _ => lower_move(instruction),
    }
}

fn lower_move(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.require_choice("m8n8")?;
    instruction.require_choice("b16")?;
    if instruction.opcode == "movmatrix" {
        instruction.require_choice("trans")?;
        return instruction.emit_call("transpose_matrix", Type::U32, &[Type::U32]);
    }
    let is_transposed = instruction.take_flag("trans");
    let count = match instruction.require_choice("x1 x2 x4")? {
        "x1" => 1,
        "x2" => 2,
        _ => 4,
    };
    let space = instruction.take_space();
    if !matches!(space, Space::Shared | Space::Generic) {
        return Err("the state space must be .shared or generic".into());
    }
    if instruction.opcode == "stmatrix" {
        let [address, matrices] = instruction.get_operands()?;
        let address = address.read_address(space)?;
        let matrices = matrices.read_vector(Type::U32, count)?;
        return Ok(format!(
            "__ptx::store_matrices<{count}, {is_transposed}>({address}, {matrices});"
        ));
    }
    let [matrices, address] = instruction.get_operands()?;
    let address = address.read_address(space)?;
    let is_used = |matrix: &Operand| u32::from(!matches!(matrix, Operand::Sink));
    let used_mask =
        matrices.get_elements(count)?.iter().rfold(0, |mask, matrix| mask << 1 | is_used(matrix));
    let call = format!("__ptx::load_matrices<{count}, {is_transposed}, {used_mask}>({address})");
    matrices.write_vector(Type::U32, count, &call)
}

fn lower_multiply(instruction: &mut Instruction<'_>) -> Result<String, String> {
    if let Some(variant) = instruction.take_choice("sp sp::ordered_metadata block_scale") {
        return Err(format!("sparse and block-scaled forms (.{variant}) are not supported"));
    }
    let a_layout = instruction.require_choice("row col")?;
    let b_layout = instruction.require_choice("row col")?;
    let d_type = instruction.require_choice("f16 f32 f64 s32")?;
    let all_types: Vec<_> = FAMILIES.iter().map(|family| family.types).collect();
    let family = (instruction.modifiers.iter())
        .find_map(|modifier| FAMILIES.iter().find(|family| contains_word(family.types, modifier)))
        .ok_or_else(|| format!("the type of A is not among {}", all_types.join(" ")))?;
    let mut a_type = instruction.require_choice(family.types)?;
    let mut b_type = instruction.require_choice(family.types)?;
    let c_type = instruction.require_choice(family.accumulator_types)?;
    if !contains_word(family.accumulator_types, d_type) {
        return Err(format!("D can't be .{d_type} when A is .{a_type}"));
    }
    let shape = instruction.require_choice(family.shapes)?;
    let saturates = d_type == "s32" && a_type != "b1" && instruction.take_flag("satfinite");
    if a_type == "b1" {
        instruction.require_choice("popc")?;
        a_type = if instruction.require_choice("and xor")? == "and" { "b1_and" } else { "b1_xor" };
        b_type = a_type;
    } else if a_type == "f64" {
        instruction.take_flag("rn");
    }

    let (m, k) = parse_shape(shape).ok_or_else(|| format!("the shape .{shape} is malformed"))?;
    // In this form, a warp computes four independent products.
    let has_quad_pairs = a_type == "f16" && shape == "m8n8k4";
    let product_count = if has_quad_pairs { 4 } else { 1 };
    let register = if a_type == "f64" { Type::U64 } else { Type::U32 };
    let count_registers = |matrix_elements: usize, element_bits: usize| {
        product_count * matrix_elements * element_bits / WARP_SIZE / register.bits as usize
    };
    let count_accumulators = |name: &str| {
        count_registers(m * 8, if name == "f16" { 16 } else { register.bits as usize })
    };

    let [d, a, b, c] = instruction.get_operands()?;
    let a = read_registers(a, register, count_registers(m * k, family.element_bits))?;
    let b = read_registers(b, register, count_registers(k * 8, family.element_bits))?;
    let c = read_registers(c, register, count_accumulators(c_type))?;
    let accumulator_types = format!("__ptx::MatrixType::{d_type}, __ptx::MatrixType::{c_type}");
    let call = if has_quad_pairs {
        if (d_type, c_type) == ("f16", "f32") {
            return Err("D must be .f32 when C is .f32".into());
        }
        let layouts = format!("{}, {}", a_layout == "row", b_layout == "row");
        format!(
            "__ptx::multiply_accumulate_quad_pairs<__ptx::QuadPairProduct<{layouts}, \
             {accumulator_types}>>({{{a}, {b}, {{{c}}}}})"
        )
    } else if (a_layout, b_layout) == ("row", "col") {
        format!(
            "__ptx::multiply_accumulate<__ptx::MatrixForm<{m}, {k}, __ptx::MatrixType::{a_type}, \
             __ptx::MatrixType::{b_type}>, {accumulator_types}, {saturates}>({{{a}, {b}}}, {{{c}}})"
        )
    } else {
        return Err(format!("the layouts must be .row.col, not .{a_layout}.{b_layout}"));
    };
    d.write_vector(register, count_accumulators(d_type), &call)
}

/// Returns m and k of a shape such as `m16n8k32`.
fn parse_shape(shape: &str) -> Option<(usize, usize)> {
    let (m, k) = shape.strip_prefix('m')?.split_once("n8k")?;
    Some((m.parse().ok()?, k.parse().ok()?))
}

/// Returns a C++ initializer list with the bits of a vector's `count` elements.
fn read_registers(vector: &Operand, register: Type, count: usize) -> Result<String, String> {
    let read = |element: &Operand| match element {
        // A literal such as `0.` has the register's width, whichever width it is written in.
        Operand::Float(..) => {
            let float = if register == Type::U64 { Type::F64 } else { Type::F32 };
            Ok(format!("__ptx::to_bits<{register}>({})", element.read(float)?))
        }
        _ => element.read(register),
    };
    let values = vector.get_elements(count)?.iter().map(read);
    Ok(format!("{{{}}}", values.collect::<Result<Vec<_>, _>>()?.join(", ")))
}
