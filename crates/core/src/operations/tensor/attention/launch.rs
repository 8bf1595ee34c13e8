//! How attention's kernels are sized for a device, and launched.

use std::f32::consts::LOG2_E;

use corral_dialect::amd::MatrixCores;

use super::{Attention, MAX_TOKENS, NdTensor};
use crate::basics::{DType, Grid, Result, error};
use crate::handles::{Binding, Buffer};
use crate::operations::builtin::{Macro, Macros};
use crate::operations::tensor::space::encode_divisor;
use crate::operations::tensor::steps::{Steps, THREADS, by_value, grid, kernel_file};
use crate::operations::{Arg, Args};

/// The number of rows and of columns in a fragment.
const FRAGMENT_SIZE: usize = 16;

/// More shared memory than this would leave a compute unit too few blocks.
const MAX_SHARED_BYTES: usize = 72 << 10;

/// The static shared memory of a block of several waves.
const VOTE_BYTES: usize = 16;

/// Up to this many appended tokens are compared in pairs to find those that share a slot. For more,
/// two further launches are cheaper.
const MAX_SCANNED_TOKENS: usize = 512;

/// A call whose operands have been checked, and its sizes.
pub(super) struct AttentionProblem<'a> {
    pub(super) attention: &'a Attention,
    pub(super) batch: usize,
    pub(super) key_heads: usize,
    /// Query heads for each key head.
    pub(super) group: usize,
    pub(super) queries: usize,
    pub(super) keys: usize,
    pub(super) width: usize,
    pub(super) value_width: usize,
    /// The first and third extents of k.
    pub(super) pages: usize,
    pub(super) tokens: usize,
}

/// A struct of pointers and 32-bit fields, with the memory that it points to.
struct StructArg<'a>(Vec<u32>, Vec<Arg<'a>>);

impl<'a> StructArg<'a> {
    /// `View` in `sequences.h`.
    fn from_tensor(tensor: Option<&'a NdTensor>, is_written: bool) -> Self {
        let address = tensor.map_or(0, |tensor| tensor.span().address());
        let strides = [0, 1, 2, 3]
            .map(|axis| tensor.map_or(0, |tensor| tensor.get_broadcast_stride(4, axis) as u32));
        let bind = |tensor: &'a NdTensor| {
            if is_written { tensor.buffer().write() } else { tensor.buffer().read() }
        };
        let words = [bytemuck::cast_slice(&[address]), &strides[..]].concat();
        Self(words, tensor.map(bind).map(Arg::indirect).into_iter().collect())
    }

    fn from_input(tensor: &'a NdTensor) -> Self {
        Self::from_tensor(Some(tensor), false)
    }

    fn as_args(&self) -> impl Args {
        (by_value(&self.0), &self.1)
    }
}

/// The shape of a block.
#[derive(Clone, Copy)]
struct BlockShape {
    waves: usize,
    /// Fragments of outer tokens, whose outputs the block writes, for each wave.
    fragments_m: usize,
    /// Tokens in each iteration of the block's inner loop.
    inner_tokens: usize,
    /// Bytes after each token in shared memory.
    padding: usize,
}

impl BlockShape {
    const fn new(waves: usize, fragments_m: usize, inner_tokens: usize) -> Self {
        Self { waves, fragments_m, inner_tokens, padding: 16 }
    }

    fn get_outer_tokens(self) -> usize {
        self.waves * self.fragments_m * FRAGMENT_SIZE
    }
}

/// Fits in every device's shared memory, even with the widest heads in f32.
const SMALLEST_BLOCK: BlockShape = BlockShape { padding: 0, ..BlockShape::new(1, 1, 16) };

impl AttentionProblem<'_> {
    fn get_row_count(&self) -> usize {
        self.queries * self.group
    }

    fn get_scale(&self) -> f32 {
        self.attention.scale.unwrap_or((self.width as f32).sqrt().recip())
    }

    fn get_padded_widths(&self) -> [usize; 2] {
        [self.width, self.value_width].map(|width| width.next_multiple_of(FRAGMENT_SIZE))
    }

    /// `Attention` in `sequences.h`.
    fn encode(&self) -> StructArg<'_> {
        let Attention { cap, before, after, offset, query_lengths, key_lengths, pages, .. } =
            self.attention;
        let [queries, keys] = [query_lengths, key_lengths].map(Option::as_ref);
        let table = pages.as_ref().map(|table| table.buffer().bytes());
        let addresses =
            [queries.map(Buffer::address), keys.map(Buffer::address), table.map(Buffer::address)];
        let mut words =
            bytemuck::cast_slice(&addresses.map(|address| address.unwrap_or(0))).to_vec();
        words.extend([
            pages.as_ref().map_or(0, |table| table.get_broadcast_stride(2, 0)) as u32,
            self.pages as u32,
        ]);
        words.extend([encode_divisor(self.tokens), encode_divisor(self.group)].as_flattened());
        let after = if self.attention.is_causal { &Some(0) } else { after };
        let [before, after] =
            [before, after].map(|window| window.unwrap_or(usize::MAX).min(2 * MAX_TOKENS));
        let Self { batch, key_heads, width, value_width, .. } = *self;
        // With no query heads there are no rows, but a divisor cannot be zero.
        let query_count = self.queries.min(self.get_row_count());
        let sizes = [batch, key_heads, query_count, self.keys, width, value_width, before, after];
        words.extend(sizes.map(|size| size as u32));
        // The last word pads the struct to its pointers' alignment.
        let offset = offset.map_or(u32::MAX, |offset| offset as u32);
        words.extend([offset, self.get_scale().to_bits(), cap.unwrap_or(0.0).to_bits(), 0]);
        let bindings = [queries.map(Buffer::read), keys.map(Buffer::read), table.map(Buffer::read)];
        StructArg(words, bindings.into_iter().flatten().map(Arg::indirect).collect())
    }

    /// The macros that `sequences.h` needs.
    fn get_macros(&self, dtype: DType) -> Macros {
        let element = Macro::Types([Some(dtype)].into_iter().collect());
        Macros::from_iter([("ELEMENT", element), ("PAGED", self.attention.pages.is_some().into())])
    }

    /// The macros that `sequences.h` and `attention.h` need.
    fn get_tile_macros(
        &self,
        tensors: &[&NdTensor],
        block: BlockShape,
        shared_bytes: usize,
    ) -> Macros {
        let is_aligned = |tensor: &&NdTensor| {
            let pack_width = 16 / tensor.dtype().size();
            tensor.span().address().is_multiple_of(16)
                && tensor.strides()[3] == 1
                && tensor.shape()[3].is_multiple_of(pack_width)
                && (0..3)
                    .all(|axis| tensor.get_broadcast_stride(4, axis).is_multiple_of(pack_width))
        };
        let mask = self.attention.mask.as_ref().map(NdTensor::dtype);
        let mut macros = self.get_macros(tensors[0].dtype());
        macros.extend([
            ("MASK", Macro::Types([mask].into_iter().collect())),
            ("CAPPED", self.attention.cap.is_some().into()),
            ("ALIGNED", tensors.iter().all(is_aligned).into()),
            ("KEY_WIDTH", self.get_padded_widths()[0].into()),
            ("VALUE_WIDTH", self.get_padded_widths()[1].into()),
            ("WAVES", block.waves.into()),
            ("PADDING", block.padding.into()),
            ("SHARED_BYTES", shared_bytes.into()),
        ]);
        macros
    }
}

impl Steps<'_> {
    /// The first of `blocks` that fits in shared memory, and its size in bytes. Outer tokens have a
    /// tile of the key width, and with `has_outer_values` also one of the value width.
    fn select_block(
        &self,
        problem: &AttentionProblem<'_>,
        dtype: DType,
        has_outer_values: bool,
        blocks: impl IntoIterator<Item = BlockShape>,
    ) -> Result<(BlockShape, usize)> {
        let limits = &self.stream.device.info().limits;
        let shared_limit =
            limits.shared_bytes.max(limits.shared_bytes_opt_in).min(MAX_SHARED_BYTES);
        let bytes = |block: BlockShape| {
            let [key, value] =
                problem.get_padded_widths().map(|width| width * dtype.size() + block.padding);
            block.get_outer_tokens() * (key + value * usize::from(has_outer_values))
                + block.inner_tokens * (key + value)
        };
        let mut selection =
            blocks.into_iter().chain([SMALLEST_BLOCK]).map(|block| (block, bytes(block)));
        let static_bytes = |block: &BlockShape| if block.waves > 1 { VOTE_BYTES } else { 0 };
        selection.find(|(block, bytes)| bytes + static_bytes(block) <= shared_limit).ok_or_else(|| {
            let required_bytes = bytes(SMALLEST_BLOCK);
            error!(
                LimitExceeded,
                "these heads need {required_bytes} bytes of shared memory, and a block has {shared_limit}"
            )
        })
    }

    fn get_attention_grid(
        &self,
        blocks: usize,
        split_count: usize,
        (block, bytes): (BlockShape, usize),
    ) -> Grid {
        let threads = block.waves as u32 * self.stream.device.info().wave_width;
        Grid { threads: [threads, 1, 1], ..grid(blocks, split_count) }.with_shared_bytes(bytes)
    }

    /// Block shapes in descending size. An operand takes twice as many registers on RDNA 3.
    fn get_default_blocks(&self, has_spare_registers: bool) -> [BlockShape; 3] {
        let is_rdna3 = self.get_amd_matrix_cores() == MatrixCores::Rdna3;
        [4, 2, 1].map(|waves| {
            BlockShape::new(waves, 1, if has_spare_registers && !is_rdna3 { 32 } else { 16 })
        })
    }

    /// The forward pass's block. Registers bound how many rows and keys a wave can hold.
    fn select_forward_block(
        &self,
        problem: &AttentionProblem<'_>,
        dtype: DType,
    ) -> Result<(BlockShape, usize)> {
        let info = self.stream.device.info();
        let has_spare_registers =
            self.has_matrix_cores() && dtype != DType::F32 && problem.value_width <= 128;
        let widest = match info.wave_width {
            _ if !has_spare_registers || problem.get_row_count() < 128 => None,
            64 => Some(BlockShape::new(4, 2, 32)),
            _ => info.architecture.starts_with("sm_").then_some(BlockShape::new(4, 2, 64)),
        };
        let default_blocks = self.get_default_blocks(has_spare_registers);
        let is_over_half_full = |block: &BlockShape| {
            block.waves == 1 || 2 * problem.get_row_count() > block.get_outer_tokens()
        };
        self.select_block(
            problem,
            dtype,
            false,
            widest.into_iter().chain(default_blocks).filter(is_over_half_full),
        )
    }

    /// `statistics` is given for the backward pass, and y is then its gradient.
    fn add_attention_forward(
        &mut self,
        problem: &AttentionProblem<'_>,
        tensors @ [q, k, v, y]: [&NdTensor; 4],
        statistics: Option<&Buffer<u8>>,
    ) -> Result<()> {
        let selection @ (block, shared_bytes) = self.select_forward_block(problem, q.dtype())?;
        let heads = problem.batch * problem.key_heads;
        let blocks = heads * problem.get_row_count().div_ceil(block.get_outer_tokens());
        if blocks == 0 {
            return Ok(());
        }
        // With few rows, the keys are split among enough blocks to saturate memory bandwidth.
        let target_block_count = self.get_compute_unit_count() * 8 / block.waves;
        let split_count =
            (target_block_count / blocks).min(problem.keys / (4 * block.inner_tokens));
        let split_count = if statistics.is_some() { 1 } else { split_count.max(1) };
        let partial_len = heads * problem.get_row_count() * split_count * (problem.value_width + 2);
        let partials =
            (split_count > 1).then(|| self.allocate_scratch_bytes(4 * partial_len)).transpose()?;
        let output = if statistics.is_some() { 2 } else { usize::from(split_count > 1) };

        let mut macros = problem.get_tile_macros(&tensors, block, shared_bytes);
        macros.extend([
            ("FRAGMENTS_M", block.fragments_m.into()),
            ("KEYS", block.inner_tokens.into()),
            ("OUTPUT", output.into()),
        ]);
        let kernel = self.load_kernel(kernel_file!("attention.hip"), "corral_attention", macros)?;
        let params = problem.encode();
        let inputs = [q, k, v].map(StructArg::from_input);
        let mask = StructArg::from_tensor(problem.attention.mask.as_ref(), false);
        let y = StructArg::from_tensor(Some(y), statistics.is_none());
        let scratch = statistics.or(partials.as_ref()).map(Buffer::write);
        let args = (
            params.as_args(),
            inputs.each_ref().map(StructArg::as_args),
            mask.as_args(),
            y.as_args(),
            scratch,
        );
        self.launch(&kernel, self.get_attention_grid(blocks, split_count, selection), args)?;

        let Some(partials) = &partials else { return Ok(()) };
        let file = kernel_file!("attention_merge.hip");
        let kernel =
            self.load_kernel(file, "corral_attention_merge", problem.get_macros(q.dtype()))?;
        // As `get_exponent_factor` in `attention.h`.
        let is_raw_score = problem.attention.mask.is_none() && problem.attention.cap.is_none();
        let factor = if is_raw_score { problem.get_scale() * LOG2_E } else { LOG2_E };
        let args = (params.as_args(), y.as_args(), partials.read(), split_count as u32, factor);
        self.launch(&kernel, grid(tensors[3].element_count().div_ceil(THREADS), 1), args)
    }

    pub(super) fn add_attention(
        &mut self,
        problem: &AttentionProblem<'_>,
        tensors: [&NdTensor; 4],
    ) -> Result<()> {
        self.add_attention_forward(problem, tensors, None)
    }

    pub(super) fn attention_backward(
        &mut self,
        problem: &AttentionProblem<'_>,
        tensors @ [q, k, v, dy]: [&NdTensor; 4],
        gradients: [&NdTensor; 3],
    ) -> Result<()> {
        let heads = problem.batch * problem.key_heads;
        let statistics =
            self.allocate_scratch_bytes(heads * problem.get_row_count() * size_of::<[f32; 3]>())?;
        self.add_attention_forward(problem, tensors, Some(&statistics))?;
        let params = problem.encode();
        let inputs = [q, k, v].map(StructArg::from_input);
        let mask = StructArg::from_tensor(problem.attention.mask.as_ref(), false);
        let dy = StructArg::from_input(dy);
        let has_spare_registers =
            q.dtype() != DType::F32 && problem.width.max(problem.value_width) <= 128;
        for (index, gradient) in
            gradients.into_iter().enumerate().filter(|(_, gradient)| gradient.element_count() > 0)
        {
            let tokens = if index == 0 { problem.get_row_count() } else { problem.keys };
            let blocks = self.get_default_blocks(has_spare_registers);
            let is_over_half_full =
                |block: &BlockShape| block.waves == 1 || 2 * tokens > block.get_outer_tokens();
            let selection @ (block, bytes) = self.select_block(
                problem,
                q.dtype(),
                true,
                blocks.into_iter().filter(is_over_half_full),
            )?;
            let mut macros =
                problem.get_tile_macros(&[&tensors[..], &[gradient]].concat(), block, bytes);
            macros
                .extend([("INNER_TOKENS", block.inner_tokens.into()), ("GRADIENT", index.into())]);
            let file = kernel_file!("attention_backward.hip");
            let kernel = self.load_kernel(file, "corral_attention_backward", macros)?;
            let grid = self.get_attention_grid(
                heads * tokens.div_ceil(block.get_outer_tokens()),
                1,
                selection,
            );
            let gradient = StructArg::from_tensor(Some(gradient), true);
            let inputs = (
                params.as_args(),
                inputs.each_ref().map(StructArg::as_args),
                mask.as_args(),
                dy.as_args(),
            );
            self.launch(&kernel, grid, (inputs, statistics.read(), gradient.as_args()))?;
        }
        Ok(())
    }

    pub(super) fn append_to_cache(
        &mut self,
        problem: &AttentionProblem<'_>,
        x: &NdTensor,
        cache: &NdTensor,
    ) -> Result<()> {
        if x.element_count() == 0 || problem.keys == 0 {
            return Ok(());
        }
        let token_count = problem.batch * problem.queries;
        let structs =
            [problem.encode(), StructArg::from_input(x), StructArg::from_tensor(Some(cache), true)];
        // `mode` is as `attention_append.hip` numbers them.
        let launch = |steps: &mut Self, mode: usize, grid, owners: Option<Binding<'_>>| {
            let mut macros = problem.get_macros(x.dtype());
            macros.push(("MODE", mode.into()));
            let file = kernel_file!("attention_append.hip");
            let kernel = steps.load_kernel(file, "corral_append_to_cache", macros)?;
            steps.launch(&kernel, grid, (structs.each_ref().map(StructArg::as_args), owners))
        };
        let threads = (problem.key_heads * problem.width).next_multiple_of(64).min(THREADS);
        let copy_grid = Grid { threads: [threads as u32, 1, 1], ..grid(token_count, 1) };
        if problem.attention.pages.is_none() || token_count <= MAX_SCANNED_TOKENS {
            return launch(self, 0, copy_grid, None);
        }
        let owners =
            self.allocate_scratch_bytes(problem.pages * problem.tokens * size_of::<u32>())?;
        self.list.extend(self.stream.create_fill_steps(&owners.span, &[0], self.site));
        launch(self, 1, grid(token_count.div_ceil(THREADS), 1), Some(owners.write()))?;
        launch(self, 2, copy_grid, Some(owners.read()))
    }
}
