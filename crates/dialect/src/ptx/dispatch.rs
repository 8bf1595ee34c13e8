//! Selects the function that lowers an instruction.

use super::instruction::{Instruction, contains_word};
use super::types::{Class, Type};
use super::{BASE_HEADER, compare, control, convert, float, integer, matrix, memory, video, warp};

/// Returns an instruction's C++ statements, or the reason why it has none.
type Lower = fn(&mut Instruction<'_>) -> Result<String, String>;

const INTEGER_HEADER: &str = "corral/ptx/integer.h";
const FLOAT_HEADER: &str = "corral/ptx/float.h";
const MEMORY_HEADER: &str = "corral/ptx/memory.h";
pub(super) const WARP_HEADER: &str = "corral/ptx/warp.h";

const UNSUPPORTED: &str = "the instruction is not supported";
/// These select an unsupported instruction that shares its opcode with a supported one.
const UNSUPPORTED_MODIFIERS: &str = "bulk mbarrier proxy tensormap shared::cluster f32x2";

/// Returns the function that lowers an instruction, and the header that its C++ needs.
pub(super) fn find_lowering(
    opcode: &str,
    modifiers: &[&str],
) -> Result<(Lower, &'static str), String> {
    let mut types = modifiers.iter().filter_map(|modifier| Type::find(modifier));
    let has_float = types.any(|found| found.class == Class::Float);
    let has_modifier = |choices| modifiers.iter().any(|modifier| contains_word(choices, modifier));
    let comparison_header = if has_float { FLOAT_HEADER } else { BASE_HEADER };
    let is_directed = has_modifier("rz rm rp");
    let arithmetic_header = if is_directed { "corral/ptx/directed.h" } else { FLOAT_HEADER };
    Ok(match opcode {
        _ if has_modifier(UNSUPPORTED_MODIFIERS) => return Err(UNSUPPORTED.into()),
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if has_float => {
            (float::lower, arithmetic_header)
        }
        "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign" => {
            (float::lower, arithmetic_header)
        }
        "testp" => (float::lower_test, FLOAT_HEADER),
        "setp" => (compare::lower_set_predicate, comparison_header),
        "set" => (compare::lower_set, comparison_header),
        "selp" | "slct" => (compare::lower_select, comparison_header),
        "mov" => (convert::lower_move, BASE_HEADER),
        "cvt" => (convert::lower_conversion, "corral/ptx/convert.h"),
        "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vshl" | "vshr" | "vset" => {
            (video::lower_scalar, INTEGER_HEADER)
        }
        "vadd2" | "vsub2" | "vavrg2" | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" | "vadd4"
        | "vsub4" | "vavrg4" | "vabsdiff4" | "vmin4" | "vmax4" | "vset4" => {
            (video::lower_simd, INTEGER_HEADER)
        }
        "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => (warp::lower, WARP_HEADER),
        "bar" | "barrier" => (warp::lower_barrier, BASE_HEADER),
        "ld" | "ldu" | "st" => (memory::lower_access, MEMORY_HEADER),
        "atom" | "red" if has_modifier(memory::HALF_TYPES) => {
            (memory::lower_atomic, "corral/ptx/atomic16.h")
        }
        "atom" | "red" => (memory::lower_atomic, MEMORY_HEADER),
        "fence" | "membar" => (memory::lower_fence, MEMORY_HEADER),
        "cp" => (memory::lower_copy, MEMORY_HEADER),
        "cvta" | "isspacep" => (memory::lower_address, MEMORY_HEADER),
        "trap" | "brkpt" | "nanosleep" | "griddepcontrol" | "createpolicy" | "prefetch"
        | "prefetchu" | "applypriority" | "discard" => (control::lower, BASE_HEADER),
        "ldmatrix" | "stmatrix" | "movmatrix" | "mma" => (matrix::lower, "corral/ptx/matrix.h"),
        _ if integer::has_opcode(opcode) => (integer::lower, INTEGER_HEADER),
        _ => return Err(UNSUPPORTED.into()),
    })
}
