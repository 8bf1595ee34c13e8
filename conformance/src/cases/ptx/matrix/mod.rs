//! `ldmatrix`, `stmatrix`, `movmatrix` and `mma`.

mod element;
mod moves;
mod multiply;

use super::require_compute_capability;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    moves::register(group);
    multiply::register(group);
}

const WARP_SIZE: usize = 32;

/// Whether each warp of the block executes the instruction. In waves of 64, these are a whole wave,
/// an upper half, a lower half, and a wave that has only one warp.
const IS_WARP_ACTIVE: [bool; 7] = [true, true, false, true, true, false, true];

const THREAD_COUNT: usize = IS_WARP_ACTIVE.len() * WARP_SIZE;

/// A C++ expression for the calling warp's entry of [`IS_WARP_ACTIVE`].
fn format_warp_condition() -> String {
    let mask = IS_WARP_ACTIVE.iter().rfold(0, |mask, &is_active| mask << 1 | u32::from(is_active));
    format!("{mask} >> threadIdx.x / {WARP_SIZE} & 1")
}

/// Returns the PTX vector of `count` placeholders that starts at `first`.
fn format_placeholders(first: usize, count: usize) -> String {
    let placeholders = Vec::from_iter((first..first + count).map(|index| format!("%{index}")));
    format!("{{{}}}", placeholders.join(", "))
}

/// Returns the asm operands for `count` elements of the C++ array `array`.
fn format_operands(constraint: &str, array: &str, count: usize) -> String {
    let operands = (0..count).map(|index| format!("\"{constraint}\"({array}[{index}])"));
    Vec::from_iter(operands).join(", ")
}
