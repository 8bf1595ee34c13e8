//! Strided tensors, as views of buffers.

use std::ops::Range;

use arrayvec::ArrayVec;

use crate::basics::{DType, Result, ensure};
use crate::engine::Span;
use crate::handles::DynBuffer;

pub(super) const MAX_RANK: usize = 8;

/// Kernels index with 32 bits.
const MAX_ELEMENTS: usize = i32::MAX as usize;

pub(super) type Extents = ArrayVec<usize, MAX_RANK>;

/// A tensor of up to 8 dimensions, with strides, for [`Ops`](crate::Ops). It has up to 2³¹ − 1
/// elements, and reaches no further than that into its buffer.
///
/// ```
/// # use corral_gpu::{Device, NdTensor};
/// let stream = Device::open("mock")?.stream()?;
/// let tokens = NdTensor::new(stream.zeros::<f32>(10 * 12 * 64)?, &[10, 12, 64])?;
/// let heads = tokens.permuted(&[1, 0, 2])?.narrowed(0, 4..8)?;
/// assert_eq!((heads.shape(), heads.strides()), (&[4, 10, 64][..], &[64, 768, 1][..]));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NdTensor {
    buffer: DynBuffer,
    shape: Extents,
    strides: Extents,
}

impl NdTensor {
    /// The first elements of `buffer`, packed with the last dimension fastest.
    pub fn new(buffer: impl Into<DynBuffer>, shape: &[usize]) -> Result<Self> {
        Self::packed(buffer, shape, (0..shape.len()).rev())
    }

    /// A packed tensor whose dimensions lie in `order`, from the fastest.
    pub(crate) fn packed(
        buffer: impl Into<DynBuffer>,
        shape: &[usize],
        order: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        check_shape_limits(shape)?;
        Self::strided(buffer, shape, &compute_packed_strides(shape, order))
    }

    /// A tensor whose `strides` count elements. In an input they may be zero, or overlap.
    pub fn strided(
        buffer: impl Into<DynBuffer>,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        check_shape_limits(shape)?;
        ensure!(
            strides.len() == shape.len(),
            InvalidArgument,
            "the shape {shape:?} needs {} strides, not {}",
            shape.len(),
            strides.len()
        );
        let buffer = buffer.into();
        let required_len = compute_span_len(shape, strides);
        ensure!(
            required_len <= MAX_ELEMENTS,
            LimitExceeded,
            "the shape {shape:?} with strides {strides:?} reaches past 2³¹ − 1 elements"
        );
        ensure!(
            required_len <= buffer.len(),
            OutOfRange,
            "the shape {shape:?} with strides {strides:?} needs {required_len} elements, but the buffer \
             has {}",
            buffer.len()
        );
        // Only the stride of a dimension that is never stepped along can exceed `MAX_ELEMENTS`.
        let strides = strides.iter().map(|stride| MAX_ELEMENTS.min(*stride)).collect();
        Ok(Self {
            buffer: buffer.view(..required_len)?,
            shape: shape.iter().copied().collect(),
            strides,
        })
    }

    /// The same memory, with dimension `order[i]` at index `i`.
    pub fn permuted(&self, order: &[usize]) -> Result<Self> {
        ensure!(
            order.len() == self.rank() && (0..self.rank()).all(|axis| order.contains(&axis)),
            InvalidArgument,
            "{order:?} is not an order of the dimensions of {:?}",
            self.shape
        );
        let permute = |from: &Extents| order.iter().map(|axis| from[*axis]).collect();
        Ok(Self { shape: permute(&self.shape), strides: permute(&self.strides), ..self.clone() })
    }

    /// The part that lies within `range` along one dimension.
    pub fn narrowed(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        ensure!(
            range.start <= range.end
                && self.shape.get(axis).is_some_and(|extent| range.end <= *extent),
            OutOfRange,
            "the shape {:?} has no range {range:?} along dimension {axis}",
            self.shape
        );
        let mut shape = self.shape.clone();
        shape[axis] = range.len();
        let start = if shape.contains(&0) { 0 } else { range.start * self.strides[axis] };
        Self::strided(self.buffer.view(start..)?, &shape, &self.strides)
    }

    /// The view of the buffer from the tensor's first element to its last.
    pub fn buffer(&self) -> &DynBuffer {
        &self.buffer
    }

    /// The extent of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Elements from one index to the next, along each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    pub(super) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(super) fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(super) fn span(&self) -> &Span {
        &self.buffer.bytes().span
    }

    /// The extent along `axis` of a shape with `rank` dimensions that this is broadcast to.
    pub(super) fn get_broadcast_extent(&self, rank: usize, axis: usize) -> usize {
        (axis + self.rank()).checked_sub(rank).map_or(1, |own_axis| self.shape[own_axis])
    }

    /// The stride along that axis, which is zero where this is repeated.
    pub(super) fn get_broadcast_stride(&self, rank: usize, axis: usize) -> usize {
        if self.get_broadcast_extent(rank, axis) == 1 {
            0
        } else {
            self.strides[axis + self.rank() - rank]
        }
    }

    /// Its dimensions from the fastest to the slowest.
    pub(super) fn order(&self) -> Extents {
        let mut axes: Extents = (0..self.rank()).rev().collect();
        axes.sort_by_key(|axis| self.strides[*axis]);
        axes
    }

    /// Broadcast to `rank` dimensions, with dimension 1 split into `[groups, channels per group]`.
    pub(super) fn split_into_groups(&self, rank: usize, groups: usize) -> Self {
        let mut shape: Extents =
            (0..rank).map(|axis| self.get_broadcast_extent(rank, axis)).collect();
        let mut strides: Extents =
            (0..rank).map(|axis| self.get_broadcast_stride(rank, axis)).collect();
        let groups = if shape[1] == 1 { 1 } else { groups };
        shape[1] /= groups;
        strides.insert(1, shape[1] * strides[1]);
        shape.insert(1, groups);
        Self { shape, strides, buffer: self.buffer.clone() }
    }

    /// With dimensions of one added after the others, up to `rank`.
    pub(super) fn padded_to(&self, rank: usize) -> Self {
        let mut padded = self.clone();
        (self.rank()..rank).for_each(|_| (padded.shape.push(1), padded.strides.push(0)).0);
        padded
    }

    /// The same shape and strides over another buffer, which is as long.
    pub(super) fn with_buffer(&self, buffer: DynBuffer) -> Self {
        Self { buffer, ..self.clone() }
    }
}

pub(super) fn check_shape_limits(shape: &[usize]) -> Result<()> {
    let rank = shape.len();
    ensure!(rank <= MAX_RANK, LimitExceeded, "a tensor has up to 8 dimensions, not {rank}");
    // Empty dimensions count as one here, so that no stride can overflow either.
    ensure!(
        shape.iter().fold(1usize, |count, extent| count.saturating_mul(*extent.max(&1)))
            <= MAX_ELEMENTS,
        LimitExceeded,
        "the shape {shape:?} has more than 2³¹ − 1 elements"
    );
    Ok(())
}

/// The strides of a packed tensor whose dimensions lie in `order`, from the fastest.
pub(super) fn compute_packed_strides(
    shape: &[usize],
    order: impl IntoIterator<Item = usize>,
) -> Extents {
    let mut strides: Extents = shape.iter().map(|_| 0).collect();
    let mut next = 1;
    for axis in order {
        strides[axis] = next;
        next *= shape[axis].max(1);
    }
    strides
}

/// The number of elements from the tensor's first to its last, gaps included.
fn compute_span_len(shape: &[usize], strides: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    let steps = shape.iter().zip(strides).map(|(extent, stride)| stride.saturating_mul(extent - 1));
    steps.fold(1, usize::saturating_add)
}
