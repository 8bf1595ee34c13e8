//! Quantized matrices times up to eight vectors.

use std::ffi::c_void;

use corral_gpu::Grid;

use super::{WARP, launch, resolve_pointer, run_launcher};
use crate::error::{convert_size, make_invalid_error};

const FILE: &str = "mmvq_gguf";
/// The size of a block of quantized inputs.
const Q8_1_BYTES: usize = 36;

macro_rules! define_launchers {
    ($($name:ident)+) => {$(
        /// # Safety
        ///
        /// The arguments are those that candle passes.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            weights: *const c_void,
            vectors: *const c_void,
            output: *mut c_void,
            columns: i32,
            rows: i32,
            vector_stride: i32,
            output_stride: i32,
            count: i32,
            stream: *mut c_void,
        ) {
            let sizes = [columns, rows, vector_stride, output_stride];
            // SAFETY: passed on from the caller.
            unsafe { launch_matmul(stringify!($name), [weights, vectors, output], sizes, count, stream) }
        }
    )+};
}

define_launchers! {
    launch_mmvq_gguf_q4_0_f32_plain launch_mmvq_gguf_q4_0_f16_plain
    launch_mmvq_gguf_q4_0_bf16_plain
    launch_mmvq_gguf_q4_1_f32_plain launch_mmvq_gguf_q4_1_f16_plain
    launch_mmvq_gguf_q4_1_bf16_plain
    launch_mmvq_gguf_q5_0_f32_plain launch_mmvq_gguf_q5_0_f16_plain
    launch_mmvq_gguf_q5_0_bf16_plain
    launch_mmvq_gguf_q5_1_f32_plain launch_mmvq_gguf_q5_1_f16_plain
    launch_mmvq_gguf_q5_1_bf16_plain
    launch_mmvq_gguf_q8_0_f32_plain launch_mmvq_gguf_q8_0_f16_plain
    launch_mmvq_gguf_q8_0_bf16_plain
    launch_mmvq_gguf_q2_k_f32_plain launch_mmvq_gguf_q2_k_f16_plain
    launch_mmvq_gguf_q2_k_bf16_plain
    launch_mmvq_gguf_q3_k_f32_plain launch_mmvq_gguf_q3_k_f16_plain
    launch_mmvq_gguf_q3_k_bf16_plain
    launch_mmvq_gguf_q4_k_f32_plain launch_mmvq_gguf_q4_k_f16_plain
    launch_mmvq_gguf_q4_k_bf16_plain
    launch_mmvq_gguf_q5_k_f32_plain launch_mmvq_gguf_q5_k_f16_plain
    launch_mmvq_gguf_q5_k_bf16_plain
    launch_mmvq_gguf_q6_k_f32_plain launch_mmvq_gguf_q6_k_f16_plain
    launch_mmvq_gguf_q6_k_bf16_plain
}

/// # Safety
///
/// The arguments are those that candle passes.
unsafe fn launch_matmul(
    launcher: &str,
    [weights, vectors, output]: [*const c_void; 3],
    sizes: [i32; 4],
    count: i32,
    stream: *mut c_void,
) {
    let body = |stream: &_| {
        if !(1..=8).contains(&count) {
            return Err(make_invalid_error(format!(
                "the vector count must be 1 to 8, not {count}"
            )));
        }
        let [_, rows, vector_stride, output_stride] =
            sizes.map(|value| convert_size::<u32>("a size", value));
        let rows = rows?;
        let vector_stride = vector_stride? as usize;
        let output_stride = output_stride? as usize;
        // The kernels for several vectors take rows in pairs, and would read a row past an odd matrix.
        let at_once = if rows.is_multiple_of(2) { count as usize } else { 1 };
        // Each count has a kernel of its own, with this shape built in.
        let (rows_per_block, warps) = match at_once {
            1 => (1, 4),
            2..=4 => (2, 4),
            _ => (2, 2),
        };
        let grid = Grid::new([rows / rows_per_block, 1, 1], [WARP, warps, 1]);
        let kernel = format!("{}_cuda{at_once}", launcher.trim_start_matches("launch_"));
        let output_bytes = if launcher.contains("_f32_") { 4 } else { 2 };
        let weights = resolve_pointer("vx", weights)?;
        (0..count as usize).step_by(at_once).try_for_each(|first| {
            let vectors = resolve_pointer(
                "vy",
                vectors.wrapping_byte_add(first * vector_stride * Q8_1_BYTES),
            )?;
            let output = resolve_pointer(
                "dst",
                output.wrapping_byte_add(first * output_stride * output_bytes),
            )?;
            let args = (weights.read(), vectors.read(), output.write(), sizes);
            // SAFETY: the caller's sizes are those of the three buffers.
            unsafe { launch(stream, FILE, &kernel, grid, args) }
        })
    };
    // SAFETY: the caller answers for the stream.
    unsafe { run_launcher(launcher, stream, body) }
}

macro_rules! quantizers {
    ($($name:ident)+) => {$(
        /// # Safety
        ///
        /// The arguments are those that candle passes.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(values: *const c_void, blocks: *mut c_void, len: i32, padded: i32, rows: i32, stream: *mut c_void) {
            let body = |stream: &_| {
                let blocks_of_grid = [convert_size::<u32>("a row's length", padded)?.div_ceil(256), convert_size("the number of rows", rows)?, 1];
                let values = resolve_pointer("x", values)?;
let blocks = resolve_pointer("vy", blocks)?;
                let kernel = stringify!($name).trim_start_matches("launch_");
let args = (values.read(), blocks.write(), len, padded);
                // SAFETY: the caller's sizes are those of the two buffers.
                unsafe { launch(stream, FILE, kernel, Grid::new(blocks_of_grid, [256, 1, 1]), args) }
            };
            // SAFETY: the caller answers for the stream.
            unsafe { run_launcher(stringify!($name), stream, body) }
        }
    )+};
}

quantizers! {
    launch_mmvq_gguf_quantize_q8_1_f32 launch_mmvq_gguf_quantize_q8_1_f16
    launch_mmvq_gguf_quantize_q8_1_bf16
}
