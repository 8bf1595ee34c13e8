//! How many blocks of a kernel a compute unit can hold.
//!
//! HIP's own figure is too high in several ways, and a cooperative grid of that size never passes
//! its barrier: <https://github.com/ROCm/rocm-systems/pull/10618> (scalar registers),
//! <https://github.com/ROCm/rocm-systems/pull/13290> (vector registers) and
//! <https://github.com/ROCm/rocm-systems/pull/15694> (wave slots). The backend reports the lower of
//! HIP's figure and this one.

use corral_dialect::amd::Gpu;

use crate::code_object::RegisterUse;

/// The unit in which a wave is allocated scalar registers. The trap handler takes one more unit.
const SCALAR_GRANULE: usize = 16;

/// One launch configuration of a kernel.
pub(super) struct Block {
    pub(super) thread_count: usize,
    /// Static and dynamic.
    pub(super) shared_bytes: usize,
    /// Whether blocks are counted for each pair of compute units, RDNA's workgroup processor.
    pub(super) uses_unit_pairs: bool,
}

/// The resident blocks. It is at least one, since HIP reports zero for a block that does not fit.
pub(super) fn count_resident_blocks(gpu: &Gpu, registers: &RegisterUse, block: &Block) -> usize {
    let resources = &gpu.resources;
    // A wave of 64 on a GPU with waves of 32 takes two registers for each.
    let width_ratio = (registers.wave_width / gpu.wave_width as usize).max(1);
    let vector_count = registers.vector_count.max(1).saturating_mul(width_ratio);
    let vector_granules = vector_count.div_ceil(resources.vector_granule);
    let vector_limit = resources.vector_registers / resources.vector_granule / vector_granules;
    let scalar_granules = registers.scalar_count.div_ceil(SCALAR_GRANULE) + 1;
    let scalar_limit = resources
        .scalar_registers
        .map_or(usize::MAX, |total| total / SCALAR_GRANULE / scalar_granules);
    let waves_per_simd = resources.waves_per_simd.min(vector_limit).min(scalar_limit);

    let waves_per_block = block.thread_count.div_ceil(registers.wave_width.max(1)).max(1);
    let unit_count = if block.uses_unit_pairs { 2 } else { 1 };
    let wave_limit = unit_count * (resources.simd_count * waves_per_simd / waves_per_block);
    let shared_granules = block.shared_bytes.div_ceil(resources.shared_granule);
    let available_granules = unit_count * resources.shared_bytes / resources.shared_granule;
    let shared_limit = available_granules.checked_div(shared_granules).unwrap_or(usize::MAX);
    wave_limit.min(shared_limit).max(1)
}

#[cfg(test)]
mod tests {
    use corral_dialect::amd::find_gpu;

    use super::*;

    #[test]
    fn each_resource_limits_the_blocks() {
        // The processor, vector and scalar registers, threads, shared bytes and expected blocks.
        for (processor, vector_count, scalar_count, thread_count, shared_bytes, expected) in [
            ("gfx942", 8, 29, 64, 0, 32),
            // AMD measured 28 blocks for this kernel, where HIP reported 32.
            ("gfx942", 8, 92, 64, 0, 28),
            ("gfx942", 129, 29, 256, 0, 3),
            ("gfx942", 8, 29, 64, 5000, 12),
            ("gfx950", 8, 29, 64, 6000, 25),
            // 97 registers round up to 120, so a SIMD has 12 waves, where HIP counted 14.
            ("gfx1151", 97, 29, 32, 0, 48),
            ("gfx1102", 97, 29, 32, 0, 36),
            // A compute unit holds one block of 20 waves, though a pair has slots for three.
            ("gfx1101", 8, 29, 640, 0, 2),
            ("gfx1100", 256, 29, 640, 0, 1),
        ] {
            let gpu = find_gpu(processor).unwrap();
            let uses_unit_pairs = gpu.wave_width == 32;
            let registers = RegisterUse {
                vector_count,
                scalar_count,
                wave_width: gpu.wave_width as usize,
                uses_unit_pairs,
            };
            let block = Block { thread_count, shared_bytes, uses_unit_pairs };
            let actual = count_resident_blocks(gpu, &registers, &block);
            assert_eq!(actual, expected, "{processor}, {registers:?}, {thread_count} threads");
        }
    }
}
