//! Quantized matrices times many vectors.
//!
//! candle's kernels have a form on NVIDIA's tensor cores, in inline PTX, and one on `__dp4a` for older
//! GPUs. Every backend runs the second, whose tiles have 64 rows.

use std::ffi::c_void;

use corral_gpu::{Arg, Grid, Stream};

use super::{WARP, launch, resolve_optional, resolve_pointer, run_launcher};
use crate::error::convert_size;

const TILE_ROWS: u32 = 64;
const WARPS: u32 = 8;
/// The shared memory for a tile of weights, in the type that needs most.
const TILE_BYTES: usize = TILE_ROWS as usize * (65 + 33) * 4;
/// A block of quantized inputs holds 128 values in this many bytes.
const BLOCK_BYTES: usize = 144;
/// candle's scratch has this many blocks after the last, since the kernel loads whole tiles.
const SPARE_BLOCKS: usize = 128;

macro_rules! quantizers {
    ($($name:ident: $layout:literal)+) => {$(
        /// # Safety
        ///
        /// The arguments are those that candle passes.
        #[unsafe(no_mangle)]
        #[allow(non_snake_case, reason = "the name is candle's")]
        unsafe extern "C" fn $name(
            values: *const c_void,
            ids: *const i32,
            blocks: *mut c_void,
            _weight_type: i32,
            len: i64,
            stride1: i64,
            stride2: i64,
            stride3: i64,
            padded: i64,
            count1: i64,
            count2: i64,
            count3: i64,
            stream: *mut c_void,
        ) {
            let body = |stream: &Stream| {
                let rows = convert_size::<u32>("ne1", count1)?;
let channels = convert_size::<u32>("ne2 * ne3", count2.saturating_mul(count3))?;
                let row_len = convert_size::<u32>("ne0", padded)?;
                let values = resolve_pointer("x", values)?;
let ids = resolve_optional("ids", ids)?;
let blocks = resolve_pointer("vy", blocks)?;

                // Zeros make the loads past the last block well defined.
                let used = (rows as usize * channels as usize).saturating_mul(row_len as usize / 128 * BLOCK_BYTES);
                let spare = blocks.view(used..)?;
                stream.fill(&spare.view(..spare.len().min(SPARE_BLOCKS * BLOCK_BYTES))?, 0)?;

                let pointers = (values.read(), ids.as_ref().map(|ids| ids.read()), blocks.write());
                let args = (pointers, [len, stride1, stride2, stride3, padded], rows, count2 as i32);
                let kernel = concat!("quantize_mmq_q8_1<MMQ_Q8_1_DS_LAYOUT_", $layout, ">");
                let grid = Grid::new([rows, row_len.div_ceil(512), channels], [128, 1, 1]);
                // SAFETY: the caller's sizes are those of the buffers.
                unsafe { launch(stream, "mmq_quantize", kernel, grid, args) }
            };
            // SAFETY: the caller answers for the stream.
            unsafe { run_launcher(stringify!($name), stream, body) }
        }
    )+};
}

quantizers! {
    launch_mmq_quantize_q8_1_D4: "D4"
    launch_mmq_quantize_q8_1_DS4: "DS4"
    launch_mmq_quantize_q8_1_D2S6: "D2S6"
}

macro_rules! define_launchers {
    ($($name:ident: $type:literal)+) => {$(
        /// # Safety
        ///
        /// The arguments are those that candle passes.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _partial_sums: *mut c_void,
            weights: *const c_void,
            vectors: *const c_void,
            output: *mut c_void,
            columns: i64,
            rows: i64,
            count: i64,
            row_stride: i64,
            output_stride: i64,
            _capability: i32,
            _multiprocessors: i32,
            _shared_bytes: i64,
            _warp_size: i32,
            stream: *mut c_void,
        ) {
            let sizes = [columns, rows, count, row_stride, output_stride];
            // SAFETY: the caller answers for the buffers and their sizes.
            let body = |stream: &_| unsafe { launch_matmul(stream, concat!("mmq_instance_", $type), [weights, vectors, output], sizes) };
            // SAFETY: the caller answers for the stream.
            unsafe { run_launcher(stringify!($name), stream, body) }
        }
    )+};
}

define_launchers! {
    launch_mmq_gguf_q4_0: "q4_0"
    launch_mmq_gguf_q4_1: "q4_1"
    launch_mmq_gguf_q5_0: "q5_0"
    launch_mmq_gguf_q5_1: "q5_1"
    launch_mmq_gguf_q8_0: "q8_0"
    launch_mmq_gguf_q2_k: "q2_k"
    launch_mmq_gguf_q3_k: "q3_k"
    launch_mmq_gguf_q4_k: "q4_k"
    launch_mmq_gguf_q5_k: "q5_k"
    launch_mmq_gguf_q6_k: "q6_k"
}

/// # Safety
///
/// The sizes are those of the buffers.
unsafe fn launch_matmul(
    stream: &Stream,
    file: &'static str,
    [weights, vectors, output]: [*const c_void; 3],
    sizes: [i64; 5],
) -> super::Result {
    let [columns, rows, count, row_stride, output_stride] =
        sizes.map(|value| convert_size::<u32>("a size", value));
    let rows = rows?;
    let count = count?;
    // Only two tile widths are used, because each width is a kernel to compile.
    let width: u32 = if count <= 16 { 16 } else { 64 };
    let weight_type = file.trim_start_matches("mmq_instance_").to_uppercase();
    let kernel =
        format!("mul_mat_q<GGML_TYPE_{weight_type}, {width}, {}>", !rows.is_multiple_of(TILE_ROWS));
    let shared_bytes = 4 * width as usize
        + (width as usize * BLOCK_BYTES).next_multiple_of(4 * (WARP * WARPS) as usize)
        + TILE_BYTES;
    let grid = Grid::new([rows.div_ceil(TILE_ROWS), count.div_ceil(width), 1], [WARP, WARPS, 1]);

    let weights = resolve_pointer("x", weights)?;
    let vectors = resolve_pointer("y", vectors)?;
    let output = resolve_pointer("dst", output)?;
    let pointers =
        (weights.read(), vectors.read(), Arg::null(), Arg::null(), output.write(), Arg::null());
    // The ratio, the count and three strides, for channels and again for samples.
    let single = [1, 1, 0, 0, 0];
    let args = (
        pointers,
        [columns?, rows, count, row_stride?, count, output_stride?],
        single,
        single,
        count,
    );
    // SAFETY: passed on from the caller.
    unsafe { launch(stream, file, &kernel, grid.with_shared_bytes(shared_bytes), args) }
}
