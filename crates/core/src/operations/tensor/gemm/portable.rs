//! The portable kernels for GEMM and convolution, whose problem `gemm.h` describes.

use super::{Epilogue, NdTensor};
use crate::basics::{DType, Result};
use crate::handles::Buffer;
use crate::operations::builtin::Macros;
use crate::operations::tensor::space::{Dimension, Space, encode_divisor, get_pack_width};
use crate::operations::tensor::steps::{
    Operands, Steps, THREADS, by_value, grid, kernel_file, operand_macros,
};

/// The kernels' operands.
pub(crate) const A: usize = 0;
pub(crate) const SCALE_A: usize = 1;
pub(crate) const SCALE_B: usize = 2;
pub(crate) const BIAS: usize = 3;
pub(crate) const RESIDUAL: usize = 4;
pub(crate) const RESULT: usize = 5;
pub(crate) const B: usize = 6;
pub(crate) const COORDINATES: usize = 7;

/// A tile's extents along n and k, as in `tiled.hip`.
pub(crate) const TILE_N: usize = 64;
const TILE_K: usize = 32;

/// With fewer rows or columns than this, a tile would be mostly padding.
const MIN_TILED_EXTENT: usize = 8;

/// A spatial dimension of a convolution's image: `Axis` in `gemm.h`.
#[derive(Clone, Copy, Default)]
pub(crate) struct ImageAxis {
    pub(crate) padding: i64,
    pub(crate) extent: usize,
    pub(crate) stride: usize,
    pub(crate) step: usize,
}

pub(crate) struct GemmProblem<'a> {
    pub(crate) name: &'static str,
    pub(crate) a: &'a NdTensor,
    pub(crate) b: &'a NdTensor,
    pub(crate) y: &'a NdTensor,
    pub(crate) epilogue: &'a Epilogue,
    /// The batch, the rows, the columns and k.
    pub(crate) spaces: [Space; 4],
    pub(crate) image: Vec<ImageAxis>,
    /// The rows of each group, if the batch is one of groups.
    pub(crate) sizes: Option<&'a Buffer<u32>>,
    /// Split-K: the number of ranges of k, each of which has a partial output in y.
    pub(crate) split_count: usize,
    /// The stride in elements between partial outputs.
    pub(crate) split_stride: usize,
}

impl<'a> GemmProblem<'a> {
    /// A problem with empty spaces, which [`set_spaces`](Self::set_spaces) fills.
    pub(crate) fn new(
        name: &'static str,
        [a, b, y]: [&'a NdTensor; 3],
        epilogue: &'a Epilogue,
    ) -> Self {
        let spaces = Default::default();
        let image = Vec::new();
        Self {
            name,
            a,
            b,
            y,
            epilogue,
            spaces,
            image,
            sizes: None,
            split_count: 1,
            split_stride: 0,
        }
    }

    pub(crate) fn list_tensors(&self) -> Vec<Option<&'a NdTensor>> {
        let epilogue = self.epilogue.get_operands();
        let coordinates = self.image.first().map(|_| [None; 3]).into_iter().flatten();
        let operands =
            [Some(self.a)].into_iter().chain(epilogue).chain([Some(self.y), Some(self.b)]);
        operands.chain(coordinates).collect()
    }

    /// An axis of the results' `shape`, with the strides of y and of the epilogue's tensors.
    pub(crate) fn get_output_dimension(&self, shape: &[usize], axis: usize) -> Dimension {
        let mut tensors = self.list_tensors();
        [tensors[A], tensors[B]] = [None, None];
        Dimension::from_axis(&tensors, shape, axis)
    }

    /// The stride of `dimension` in a, including its effect through the image coordinates.
    fn get_a_stride(&self, dimension: &Dimension) -> i64 {
        let coordinates = &dimension.strides[COORDINATES + 3 - self.image.len()..];
        let spatial = self
            .image
            .iter()
            .zip(coordinates)
            .map(|(axis, stride)| axis.stride as i64 * stride.abs());
        dimension.strides[A] + spatial.sum::<i64>()
    }

    pub(crate) fn set_spaces(&mut self, [batch, rows, columns, k]: [&[Dimension]; 4]) {
        let sort_by_a = |dimensions: &[Dimension]| {
            Space::new(dimensions.iter().copied(), |dimension| self.get_a_stride(dimension))
        };
        let sort_by_b = |dimensions: &[Dimension]| {
            Space::new(dimensions.iter().copied(), |dimension| dimension.strides[B])
        };
        self.spaces = [sort_by_b(batch), sort_by_a(rows), sort_by_b(columns), sort_by_a(k)];
    }

    /// The pack width of `operand` (`A` or `B`) along `spaces[space_index]`.
    fn get_operand_pack_width(&self, operand: usize, space_index: usize) -> usize {
        let tensor = if operand == A { self.a } else { self.b };
        let space = &self.spaces[space_index];
        let width = get_pack_width(tensor);
        let others: Vec<_> =
            (0..4).filter(|index| *index != space_index).map(|index| &self.spaces[index]).collect();
        let keeps_pixel =
            space.get_fastest_dimension().strides[COORDINATES..].iter().all(|stride| *stride == 0)
                && self.image.iter().all(|axis| axis.stride.is_multiple_of(width));
        // A group may start at any row.
        let has_unaligned_groups = space_index == 1 && self.sizes.is_some();
        let has_packs = space.has_packs(&others, (operand, tensor), width);
        if has_packs && (operand == B || keeps_pixel && !has_unaligned_groups) { width } else { 1 }
    }

    /// Whether it is a matrix times a vector, both in packs, which reads memory at full speed.
    pub(crate) fn is_vectorized_gemv(&self) -> bool {
        let is_gemv = self.spaces[1].count().min(self.spaces[2].count()) == 1;
        is_gemv
            && self.get_operand_pack_width(A, 3) > 1
            && self.get_operand_pack_width(A, 3) == self.get_operand_pack_width(B, 3)
    }

    pub(crate) fn uses_tiles(&self) -> bool {
        let [batch, rows, columns, _] = self.spaces.each_ref().map(Space::count);
        let rows = if self.sizes.is_some() { 4 * rows / batch } else { rows };
        rows.min(columns) >= MIN_TILED_EXTENT && self.a.dtype().is_computed_in_f32()
    }

    fn encode(&self, rank: usize, operands: usize) -> Vec<u32> {
        let mut words = Vec::new();
        self.spaces.iter().for_each(|space| space.encode(rank, operands, &mut words));
        let unused = if self.image.is_empty() { 0 } else { 3 - self.image.len() };
        for axis in [ImageAxis::default(); 2][..unused].iter().chain(&self.image) {
            let end = axis.extent.saturating_sub(1) * axis.step + 1;
            words.extend([axis.padding as u32, end as u32, axis.stride as u32]);
            words.extend(encode_divisor(axis.step));
        }
        let k_per_split =
            self.spaces[3].count().div_ceil(self.split_count).next_multiple_of(TILE_K);
        words.extend([k_per_split as u32, self.split_stride as u32]);
        words
    }
}

impl Steps<'_> {
    pub(crate) fn add_portable_gemm(&mut self, problem: &GemmProblem<'_>) -> Result<()> {
        let [batch, rows, columns, k] = problem.spaces.each_ref().map(Space::count);
        if batch * rows * columns == 0 {
            return Ok(());
        }
        let tensors = problem.list_tensors();
        let program = problem.epilogue.compile(problem.a.dtype(), problem.y)?;
        let rank = match problem.spaces.iter().map(Space::rank).max() {
            _ if !problem.image.is_empty() => problem.image.len() + 1,
            rank => rank.unwrap_or(0).max(1),
        };
        let output_count = rows * columns * if problem.sizes.is_some() { 1 } else { batch };
        let get_output_stride =
            |space: usize| problem.spaces[space].get_fastest_dimension().strides[RESULT];
        let mut macros = operand_macros(&tensors, rank, Some(&program));
        macros.extend([
            ("GROUPED", problem.sizes.is_some().into()),
            ("SPATIAL", problem.image.len().into()),
            ("STEPPED", problem.image.iter().any(|axis| axis.step > 1).into()),
            ("ROWS_FIRST", (1..get_output_stride(2)).contains(&get_output_stride(1)).into()),
        ]);
        let (file, blocks) = match problem.uses_tiles() {
            true => (kernel_file!("tiled.hip"), self.configure_tiled_kernel(problem, &mut macros)),
            false => {
                let lanes = self.configure_gemv_kernel(problem, output_count, k, &mut macros);
                (kernel_file!("gemv.hip"), output_count.div_ceil(THREADS / lanes))
            }
        };
        let kernel = self.load_kernel(file, problem.name, macros)?;
        let operands = Operands::new(&tensors, |index| index == RESULT);
        let words = problem.encode(rank, tensors.len());
        let output_count = [output_count as u32];
        let output_count = if problem.uses_tiles() { &[] } else { &output_count[..] };
        let sizes = problem.sizes.map(Buffer::read);
        let args = (
            operands.as_args(),
            by_value(&words),
            by_value(&program.constants),
            sizes,
            output_count,
        );
        self.launch(&kernel, grid(blocks, problem.split_count), args)
    }

    /// Adds the macros of `tiled.hip`, and returns the block count.
    fn configure_tiled_kernel(&self, problem: &GemmProblem<'_>, macros: &mut Macros) -> usize {
        let [batch, rows, columns, k] = &problem.spaces;
        // bf16 holds every 8-bit float exactly.
        let widen =
            |tensor: &NdTensor| if tensor.dtype().is_fp8() { DType::BF16 } else { tensor.dtype() };
        let is_narrow = widen(problem.a) == widen(problem.b) && self.has_matrix_cores();
        let stage_type = if is_narrow { widen(problem.a) } else { DType::F32 };
        let tile_m = if stage_type == DType::F32 { 64 } else { 128 };
        let is_faster = |k: i64, other: i64| k != 0 && (k < other || other == 0);
        let a_along_k = is_faster(
            problem.get_a_stride(&k.get_fastest_dimension()),
            problem.get_a_stride(&rows.get_fastest_dimension()),
        );
        let b_along_k = is_faster(
            k.get_fastest_dimension().strides[B],
            columns.get_fastest_dimension().strides[B],
        );
        macros.extend([
            ("STAGE_TYPE", stage_type.into()),
            ("TILE_M", tile_m.into()),
            ("A_ALONG_K", a_along_k.into()),
            ("B_ALONG_K", b_along_k.into()),
            ("A_WIDTH", problem.get_operand_pack_width(A, if a_along_k { 3 } else { 1 }).into()),
            ("B_WIDTH", problem.get_operand_pack_width(B, if b_along_k { 3 } else { 2 }).into()),
        ]);
        let row_tile_count = match problem.sizes {
            // Each group may end in a partial tile.
            Some(_) => rows.count() / tile_m + batch.count(),
            None => rows.count().div_ceil(tile_m) * batch.count(),
        };
        row_tile_count * columns.count().div_ceil(TILE_N)
    }

    /// Adds the macros of `gemv.hip`, and returns the number of threads for each output.
    fn configure_gemv_kernel(
        &self,
        problem: &GemmProblem<'_>,
        output_count: usize,
        k: usize,
        macros: &mut Macros,
    ) -> usize {
        /// The packs of each operand that a lane has in flight.
        const UNROLL: usize = 6;
        let widths = [A, B].map(|operand| problem.get_operand_pack_width(operand, 3));
        let width = if widths[0] == widths[1] { widths[0] } else { 1 };
        let preferred_lanes =
            (k / problem.split_count).div_ceil(UNROLL * width).next_power_of_two();
        // Without packs, accesses coalesce if adjacent threads compute adjacent outputs.
        let fills_device = width == 1 && output_count >= self.get_compute_unit_count() * THREADS;
        let lanes = match preferred_lanes {
            _ if fills_device || output_count >= 1 << 24 => 1,
            ..8 => 1,
            8..=32 => 32,
            33..=128 => 128,
            _ => THREADS,
        };
        macros.extend([
            ("WIDTH", width.into()),
            ("LANES", lanes.into()),
            ("UNROLL", UNROLL.into()),
        ]);
        lanes
    }
}
