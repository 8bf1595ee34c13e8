//! Mixture-of-experts GEMMs, whose tokens are sorted by expert.

use std::ffi::c_void;

use corral_gpu::{Buffer, Grid, Stream};

use super::{Result, WARP, launch, resolve_optional, resolve_pointer, run_launcher};
use crate::error::make_invalid_error;

/// A block works on this many tokens, and on this many of an expert's outputs.
const TILE: usize = 32;

/// A type of quantized weights, as candle's kernel templates need it.
struct Weights {
    name: &'static str,
    /// The weights in a block, and its size.
    len: usize,
    bytes: usize,
    /// The words of quants in a block, and those that a thread takes at once.
    words: u32,
    words_per_step: u32,
    /// The threads that dequantize a block.
    threads: u32,
}

/// By candle's number for each.
const WEIGHTS: [Weights; 6] = [
    Weights { name: "q8_0", len: 32, bytes: 34, words: 8, words_per_step: 2, threads: 32 },
    Weights { name: "q4_K", len: 256, bytes: 144, words: 32, words_per_step: 2, threads: 32 },
    Weights { name: "q2_K", len: 256, bytes: 84, words: 16, words_per_step: 1, threads: 64 },
    Weights { name: "q3_K", len: 256, bytes: 110, words: 16, words_per_step: 1, threads: 64 },
    Weights { name: "q5_K", len: 256, bytes: 176, words: 32, words_per_step: 2, threads: 64 },
    Weights { name: "q6_K", len: 256, bytes: 210, words: 32, words_per_step: 1, threads: 64 },
];

fn look_up_enum<'a, T>(parameter: &str, table: &'a [T], number: i32) -> Result<&'a T> {
    let entry = usize::try_from(number).ok().and_then(|index| table.get(index));
    entry.ok_or_else(|| {
        make_invalid_error(format!("{parameter} is {number}, and must be below {}", table.len()))
    })
}

fn get_float_type_name(number: i32) -> Result<&'static str> {
    look_up_enum("the input's type", &["half", "nv_bfloat16"], number).copied()
}

/// The arguments that all three launchers share.
struct Problem {
    input: Buffer<u8>,
    weights: Buffer<u8>,
    tokens: Buffer<u8>,
    experts: Buffer<u8>,
    scales: Option<Buffer<u8>>,
    output: Buffer<u8>,
    /// The experts, those chosen for each token, the sorted tokens, an expert's outputs, and its inputs.
    sizes: [u32; 5],
}

impl Problem {
    fn new(
        [input, weights, tokens, experts, scales, output]: [*const c_void; 6],
        sizes: [i32; 5],
    ) -> Result<Self> {
        if sizes.iter().any(|&value| value <= 0) {
            return Err(make_invalid_error(format!("its sizes {sizes:?} must all be positive")));
        }
        Ok(Self {
            input: resolve_pointer("input", input)?,
            weights: resolve_pointer("weights", weights)?,
            tokens: resolve_pointer("sorted_token_ids", tokens)?,
            experts: resolve_pointer("expert_ids", experts)?,
            scales: resolve_optional("topk_weights", scales)?,
            output: resolve_pointer("output", output)?,
            sizes: sizes.map(i32::cast_unsigned),
        })
    }

    /// Runs a kernel that has a block for each expert and each tile of its outputs.
    ///
    /// # Safety
    ///
    /// The sizes are those of the buffers, and each token's expert is one of them.
    unsafe fn launch_per_expert(
        &self,
        stream: &Stream,
        file: &'static str,
        kernel: &str,
        threads: [u32; 3],
        shared_bytes: usize,
        last: &[i32],
    ) -> Result {
        let [experts, _, tokens, outputs, _] = self.sizes;
        let counts = stream.zeros::<i32>(experts as usize)?;
        let offsets = stream.alloc::<i32>(experts as usize + 1)?;
        let scan = Grid::linear(1, experts).with_shared_bytes(4 * experts as usize);
        let grid = Grid::new([experts, outputs.div_ceil(TILE as u32), 1], threads)
            .with_shared_bytes(shared_bytes);
        let inputs = (
            self.input.read(),
            self.weights.read(),
            self.tokens.read(),
            offsets.read(),
            self.scales.as_ref().map(Buffer::read),
        );
        // SAFETY: there is a count for each expert and an offset more, and the caller answers for the rest.
        unsafe {
            launch(
                stream,
                file,
                "count_tokens_per_expert_kernel",
                Grid::covering(tokens as usize),
                (self.experts.read(), counts.write(), tokens),
            )?;
            launch(
                stream,
                file,
                "expert_prefix_sum_kernel",
                scan,
                (counts.read(), offsets.write(), experts),
            )?;
            launch(stream, file, kernel, grid, (inputs, self.output.write(), self.sizes, last))
        }
    }
}

/// Defines C functions that take the same buffers and sizes. Each has `$scratch` before the sizes, which
/// goes unused, and its own arguments after them.
macro_rules! launchers {
    ($($name:ident[$($scratch:ident),*]($($own:ident: $ty:ty),+) = $body:ident;)+) => {$(
        /// # Safety
        ///
        /// The arguments are those that candle passes.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            input: *const c_void,
            weights: *const c_void,
            tokens: *const c_void,
            experts: *const c_void,
            scales: *const c_void,
            output: *mut c_void,
            $($scratch: *mut i32,)*
            expert_count: i32,
            chosen: i32,
            m: i32,
            n: i32,
            k: i32,
            $($own: $ty,)+
            stream: *mut c_void,
        ) {
            let body = |stream: &_| {
                let buffers = [input, weights, tokens, experts, scales, output];
                let problem = Problem::new(buffers, [expert_count, chosen, m, n, k])?;
                // SAFETY: the caller answers for the buffers and their sizes.
                unsafe { $body(stream, problem, $($own),+) }
            };
            // SAFETY: the caller answers for the stream.
            unsafe { run_launcher(stringify!($name), stream, body) }
        }
    )+};
}

launchers! {
    moe_gemm_wmma[_counts, _offsets](input_type: i32, is_prefill: bool) = launch_dense;
    moe_gemm_gguf_prefill[](input_type: i32, weight_type: i32) = launch_quantized_prefill;
    moe_gemm_gguf[](weight_type: i32) = launch_quantized_decode;
}

/// # Safety
///
/// As for [`Problem::by_expert`].
unsafe fn launch_dense(
    stream: &Stream,
    problem: Problem,
    input_type: i32,
    is_prefill: bool,
) -> Result {
    let fragments = if is_prefill { "16, 16, 2" } else { "8, 32, 1" };
    let kernel = format!(
        "vllm_rs::moe_gemm_grouped_kernel<{}, {fragments}>",
        get_float_type_name(input_type)?
    );
    // Two operands of 16 columns, and an accumulator tile.
    let shared_bytes = 2 * (TILE * 16 * 2) + TILE * TILE * 4;
    // SAFETY: passed on from the caller.
    unsafe {
        problem.launch_per_expert(stream, "moe_wmma", &kernel, [4 * WARP, 1, 1], shared_bytes, &[])
    }
}

/// # Safety
///
/// As for [`Problem::by_expert`].
unsafe fn launch_quantized_prefill(
    stream: &Stream,
    problem: Problem,
    input_type: i32,
    weight_type: i32,
) -> Result {
    let Weights { name, len, bytes, threads, .. } =
        look_up_enum("the weights' type", &WEIGHTS, weight_type)?;
    let kernel = format!(
        "moe_gemm_gguf_prefill_kernel<{}, {len}, block_{name}, {threads}>",
        get_float_type_name(input_type)?
    );
    // Two operands of one block each, the quantized weights, and an accumulator tile.
    let shared_bytes = 2 * (TILE * len * 2) + TILE * bytes + TILE * TILE * 4;
    let file = "moe_wmma_gguf";
    let threads = [*threads, 4, 1];
    // SAFETY: passed on from the caller.
    unsafe {
        problem.launch_per_expert(stream, file, &kernel, threads, shared_bytes, &[weight_type])
    }
}

/// # Safety
///
/// As for [`Problem::by_expert`].
unsafe fn launch_quantized_decode(stream: &Stream, problem: Problem, weight_type: i32) -> Result {
    /// Each works out one output.
    const WARPS: u32 = 4;
    let Problem { input, weights, tokens, experts, scales, output, sizes } = problem;
    let [_, chosen, m, n, k] = sizes;
    let Weights { name, len, bytes, words, words_per_step, .. } =
        look_up_enum("the weights' type", &WEIGHTS, weight_type)?;
    // Without scales, the experts of a token share its one input.
    let rows = if scales.is_some() { m } else { m / chosen };
    let padded = k.next_multiple_of(512);
    let quantized = stream.alloc::<u8>(rows as usize * padded as usize / 32 * 36)?;
    let quantize = Grid::new([padded / 256, rows, 1], [256, 1, 1]);

    let kernel = format!(
        "vllm_rs::moe_gemm_gguf_kernel<{len}, {words}, block_{name}, {words_per_step}, vec_dot_{name}_q8_1>"
    );
    let shared_bytes = WARPS as usize * (k as usize / len * bytes) + 1024;
    let grid =
        Grid::new([n.div_ceil(WARPS), m, 1], [WARP, WARPS, 1]).with_shared_bytes(shared_bytes);
    let inputs = (
        weights.read(),
        quantized.read(),
        tokens.read(),
        experts.read(),
        scales.as_ref().map(Buffer::read),
    );
    // SAFETY: a block of 32 quantized inputs takes 36 bytes, and the caller answers for the rest.
    unsafe {
        launch(
            stream,
            "moe_gguf",
            "quantize_q8_1",
            quantize,
            (input.read(), quantized.write(), k, padded),
        )?;
        launch(stream, "moe_gguf", &kernel, grid, (inputs, output.write(), sizes, padded))
    }
}
