//! Vectors, matrices and scalars as views of buffers. They are checked when a call uses them.

use crate::backend::blas::{self as native, Triangle};
use crate::basics::{DType, Element, Result, ensure, error};
use crate::engine::Span;
use crate::handles::{Buffer, DynBuffer};

/// Elements of a buffer, a fixed distance apart. A whole buffer converts to one.
#[derive(Clone, Debug)]
pub struct Vector(pub(super) Matrix);

impl Vector {
    /// `len` elements, `increment` (at least one) apart.
    pub fn strided(buffer: impl Into<DynBuffer>, len: usize, increment: usize) -> Self {
        Self(Matrix::column_major(buffer, 1, len).with_leading(increment))
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.columns
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn check(&self, name: &'static str, dtype: DType) -> Result<Operand> {
        let len = self.len();
        let increment = self.0.leading;
        ensure!(increment > 0, InvalidArgument, "the increment of {name} is zero");
        ensure!(
            len.saturating_mul(increment) <= MAX_SIZE,
            LimitExceeded,
            "{name} has {len} elements {increment} apart, and BLAS reaches only {MAX_SIZE}"
        );
        self.0.check(name, dtype)
    }
}

impl From<&DynBuffer> for Vector {
    fn from(buffer: &DynBuffer) -> Self {
        Self::strided(buffer, buffer.len(), 1)
    }
}

impl<T: Element> From<&Buffer<T>> for Vector {
    fn from(buffer: &Buffer<T>) -> Self {
        Self::strided(buffer, buffer.len(), 1)
    }
}

impl From<&Self> for Vector {
    fn from(vector: &Self) -> Self {
        vector.clone()
    }
}

/// A matrix, or a batch of them, in a buffer of any element type. Sizes are in elements.
///
/// ```
/// # use corral_gpu::{Device, Matrix};
/// let stream = Device::open("mock")?.stream()?;
/// let tokens = stream.zeros::<f32>(10 * 12 * 64)?;
/// // Ten tokens of twelve heads: one 10×64 matrix for each head, side by side.
/// let heads = Matrix::row_major(&tokens, 10, 64).with_leading(12 * 64).with_batch(12, 64);
/// assert_eq!((heads.transposed().rows(), heads.batch()), (64, 12));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(super) buffer: DynBuffer,
    rows: usize,
    columns: usize,
    pub(super) row_major: bool,
    leading: usize,
    batch: usize,
    stride: usize,
}

/// The vendors' sizes are signed 32-bit numbers.
const MAX_SIZE: usize = i32::MAX as usize;

impl Matrix {
    /// A packed matrix whose rows are contiguous.
    pub fn row_major(buffer: impl Into<DynBuffer>, rows: usize, columns: usize) -> Self {
        let buffer = buffer.into();
        let leading = columns.max(1);
        Self { buffer, rows, columns, row_major: true, leading, batch: 1, stride: 0 }
    }

    /// A packed matrix whose columns are contiguous.
    pub fn column_major(buffer: impl Into<DynBuffer>, rows: usize, columns: usize) -> Self {
        Self { rows, columns, row_major: false, ..Self::row_major(buffer, columns, rows) }
    }

    /// Sets the distance from one contiguous row or column to the next.
    #[must_use]
    pub fn with_leading(self, leading: usize) -> Self {
        Self { leading, ..self }
    }

    /// Makes this `count` matrices, `stride` apart. A stride of zero repeats an input.
    #[must_use]
    pub fn with_batch(self, count: usize, stride: usize) -> Self {
        Self { batch: count, stride, ..self }
    }

    /// The transpose, over the same memory.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { rows: self.columns, columns: self.rows, row_major: !self.row_major, ..self.clone() }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of matrices.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.buffer.dtype()
    }

    /// For routines that take no batch.
    pub(super) fn check_single(&self, name: &'static str, dtype: DType) -> Result<Operand> {
        let batch = self.batch;
        ensure!(
            batch == 1,
            InvalidArgument,
            "{name} is a batch of {batch}, and this takes one matrix"
        );
        self.check(name, dtype)
    }

    pub(super) fn check(&self, name: &'static str, dtype: DType) -> Result<Operand> {
        let Self { rows, columns, leading, batch, .. } = *self;
        let actual_dtype = self.dtype();
        ensure!(
            actual_dtype == dtype,
            InvalidArgument,
            "{name} holds {actual_dtype}, but the call needs {dtype}"
        );
        let (row_count, column_count) =
            if self.row_major { (columns, rows) } else { (rows, columns) };
        ensure!(
            leading >= row_count.max(1),
            InvalidArgument,
            "the leading dimension of {name} is {leading}, but a {rows}×{columns} matrix in its \
             order needs at least {}",
            row_count.max(1)
        );
        ensure!(
            [rows, columns, leading, batch].iter().all(|size| *size <= MAX_SIZE),
            LimitExceeded,
            "{name} is {batch} of {rows}×{columns} with a leading dimension of {leading}, and BLAS \
             sizes stop at {MAX_SIZE}"
        );
        let stride = if batch > 1 { self.stride } else { 0 };
        let required_len = match row_count.min(column_count).min(batch) {
            0 => 0,
            _ => {
                (batch as u128 - 1) * stride as u128
                    + (column_count as u128 - 1) * leading as u128
                    + row_count as u128
            }
        };
        ensure!(
            required_len <= self.buffer.len() as u128,
            OutOfRange,
            "{name} ({batch} of {rows}×{columns}, leading dimension {leading}, stride {stride}) needs \
             {required_len} elements, but its buffer has {}",
            self.buffer.len()
        );
        let span = self.buffer.bytes().span.slice(0, required_len as usize * dtype.size());
        let stride = if required_len == 0 { 0 } else { stride };
        Ok(Operand {
            name,
            span,
            dtype,
            row_count,
            column_count,
            leading,
            batch,
            stride,
            transposed: self.row_major,
        })
    }
}

/// A square matrix of which only one triangle is read.
#[derive(Clone, Debug)]
pub struct Triangular {
    pub(super) matrix: Matrix,
    pub(super) triangle: Triangle,
    pub(super) unit: bool,
}

impl Triangular {
    /// That triangle of `matrix`.
    pub fn new(matrix: Matrix, triangle: Triangle) -> Self {
        Self { matrix, triangle, unit: false }
    }

    /// Takes the diagonal to be all ones, without reading it.
    #[must_use]
    pub fn with_unit_diagonal(self) -> Self {
        Self { unit: true, ..self }
    }

    /// The transpose, over the same memory.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self {
            matrix: self.matrix.transposed(),
            triangle: transpose_triangle(self.triangle, true),
            unit: self.unit,
        }
    }
}

/// The triangle that this one is in the transpose, if `transposed`.
pub(super) fn transpose_triangle(triangle: Triangle, transposed: bool) -> Triangle {
    if (triangle == Triangle::Upper) == transposed { Triangle::Lower } else { Triangle::Upper }
}

/// α or β: a number, or a buffer of one element that is read when the call runs. The buffer has the
/// type that the call computes in.
#[derive(Clone, Debug)]
pub struct Scalar(pub(super) ScalarValue);

#[derive(Clone, Debug)]
pub(super) enum ScalarValue {
    Host(f64),
    Device(DynBuffer),
}

macro_rules! host_scalars {
    ($($ty:ty),+) => {$(
        impl From<$ty> for Scalar {
            fn from(value: $ty) -> Self {
                Self(ScalarValue::Host(value.into()))
            }
        }
    )+};
}

host_scalars!(f32, f64, i32);

impl From<&DynBuffer> for Scalar {
    fn from(buffer: &DynBuffer) -> Self {
        Self(ScalarValue::Device(buffer.clone()))
    }
}

impl<T: Element> From<&Buffer<T>> for Scalar {
    fn from(buffer: &Buffer<T>) -> Self {
        Self(ScalarValue::Device(buffer.into()))
    }
}

impl ScalarValue {
    pub(super) fn check(&self, name: &'static str, dtype: DType) -> Result<Option<Operand>> {
        match self {
            Self::Device(buffer) => check_single_element(name, buffer, dtype).map(Some),
            Self::Host(value) => {
                let is_exact = dtype.is_float() || f64::from(*value as i32) == *value;
                ensure!(
                    is_exact,
                    InvalidArgument,
                    "{name} is {value}, but the call computes in {dtype}"
                );
                Ok(None)
            }
        }
    }
}

/// A buffer that must hold exactly one `dtype`.
pub(super) fn check_single_element(
    name: &'static str,
    buffer: &DynBuffer,
    dtype: DType,
) -> Result<Operand> {
    let len = buffer.len();
    ensure!(len == 1, InvalidArgument, "{name} must be a buffer of one element, not of {len}");
    Vector::from(buffer).check(name, dtype)
}

/// A checked operand as it is stored: column-major, `column_count` columns of `row_count` elements.
#[derive(Clone)]
pub(super) struct Operand {
    pub(super) name: &'static str,
    /// From its first element to its last.
    pub(super) span: Span,
    pub(super) dtype: DType,
    pub(super) row_count: usize,
    pub(super) column_count: usize,
    pub(super) leading: usize,
    pub(super) batch: usize,
    pub(super) stride: usize,
    /// Whether the user's matrix is the transpose of what is stored.
    pub(super) transposed: bool,
}

impl Operand {
    pub(super) fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    pub(super) fn to_native_vector(&self) -> native::Vector {
        native::Vector { address: self.span.address(), increment: self.leading }
    }

    pub(super) fn to_native_matrix(&self) -> native::Matrix {
        let Self { leading, transposed, stride, .. } = *self;
        native::Matrix { address: self.span.address(), leading, transposed, stride }
    }

    /// As [`to_native_matrix`](Self::to_native_matrix), with `other`'s address if this has no
    /// elements and so none.
    pub(super) fn to_native_matrix_or(&self, other: &Self) -> native::Matrix {
        let address_source = if self.is_empty() { other } else { self };
        native::Matrix { address: address_source.span.address(), ..self.to_native_matrix() }
    }

    pub(super) fn transposed_if(self, transpose: bool) -> Self {
        Self { transposed: self.transposed != transpose, ..self }
    }

    /// Fails if writing this could change what the call reads or writes elsewhere.
    pub(super) fn check_no_overlap<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Result<()> {
        let Self { name, row_count, column_count, leading, batch, stride, .. } = *self;
        ensure!(
            batch <= 1
                || self.is_empty()
                || stride >= (column_count - 1) * leading + row_count
                || (stride >= row_count && (batch - 1) * stride + row_count <= leading),
            InvalidArgument,
            "the {batch} matrices of {name} overlap each other at a stride of {stride}"
        );
        match others.into_iter().find(|other| self.may_overlap(other)) {
            None => Ok(()),
            Some(other) => Err(error!(
                InvalidArgument,
                "the output {name} ({}) overlaps {} ({})", self.span, other.name, other.span
            )),
        }
    }

    /// Exact for interleaved blocks of one larger matrix, and otherwise conservative.
    fn may_overlap(&self, other: &Self) -> bool {
        if !self.span.region().overlaps(&other.span.region()) {
            return false;
        }
        if (self.leading, self.dtype, 0, 0)
            != (other.leading, other.dtype, self.stride, other.stride)
        {
            return true;
        }
        let (low, high) =
            if self.span.address() <= other.span.address() { (self, other) } else { (other, self) };
        let distance = (high.span.address() - low.span.address()) as usize / self.dtype.size();
        let column = distance / self.leading;
        let row = distance % self.leading;
        (row < low.row_count && column < low.column_count)
            || (row + high.row_count > self.leading && column + 1 < low.column_count)
    }
}
