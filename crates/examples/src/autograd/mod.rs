//! What a framework's core looks like on Corral: a tensor with autograd, and a KV cache.
//!
//! No type here has a lifetime or names a backend, and there is no `unsafe`, lock or event. Tensors
//! of different streams mix freely, and a whole training step can be recorded as a graph.

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            let kind = corral_gpu::ErrorKind::InvalidArgument;
            return Err(corral_gpu::Error::new(kind, format!($($message)+)));
        }
    };
}

mod backward;
mod cache;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corral_gpu::{Buffer, Matrix, Result, Stream};

pub use backward::Gradients;
pub use cache::KvCache;

/// A matrix of f32 that remembers how it was computed. Clones share it.
///
/// An operation runs on the stream of its first operand.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// Larger than those of the tensors that it was computed from.
    id: u64,
    stream: Stream,
    values: Buffer<f32>,
    shape: [usize; 2],
    origin: Arc<Origin>,
}

#[derive(Debug)]
enum Origin {
    Leaf,
    /// factor·a·b, or factor·a·bᵀ
    Matmul {
        factor: f32,
        a: Tensor,
        b: Tensor,
        transposed: bool,
    },
    /// a + factor·b
    Sum {
        a: Tensor,
        factor: f32,
        b: Tensor,
    },
    Softmax(Tensor),
    MeanSquare(Tensor),
}

impl Tensor {
    /// Uploads `values`, row by row.
    pub fn new(stream: &Stream, shape: [usize; 2], values: &[f32]) -> Result<Self> {
        let count = values.len();
        ensure!(shape[0].checked_mul(shape[1]) == Some(count), "{count} values are not {shape:?}");
        Ok(Self::from_buffer(stream, stream.upload(values)?, shape, Origin::Leaf))
    }

    fn from_buffer(
        stream: &Stream,
        values: Buffer<f32>,
        shape: [usize; 2],
        origin: Origin,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { id, stream: stream.clone(), values, shape, origin: Arc::new(origin) }
    }

    /// The result of an operation, yet to be written.
    fn allocate_result(&self, shape: [usize; 2], origin: Origin) -> Result<Self> {
        let values = self.stream.alloc(shape[0].saturating_mul(shape[1]))?;
        Ok(Self::from_buffer(&self.stream, values, shape, origin))
    }

    /// The same tensor, whose operations go to `stream`. That may be a handle that records.
    #[must_use]
    pub fn on(&self, stream: &Stream) -> Self {
        Self { stream: stream.clone(), ..self.clone() }
    }

    /// Waits for the values, and returns them row by row.
    pub fn to_vec(&self) -> Result<Vec<f32>> {
        self.stream.download(&self.values)
    }

    /// Matrix multiplication.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.scaled_matmul(1.0, other, false)
    }

    fn scaled_matmul(&self, factor: f32, other: &Self, transposed: bool) -> Result<Self> {
        let origin = Origin::Matmul { factor, a: self.clone(), b: other.clone(), transposed };
        let b = other.matrix(transposed);
        let y = self.allocate_result([self.shape[0], b.columns()], origin)?;
        self.stream.blas().gemm(factor, &self.matrix(false), &b, 0.0, &y.matrix(false))?;
        Ok(y)
    }

    /// self + factor·other
    pub fn add(&self, factor: f32, other: &Self) -> Result<Self> {
        let shape = self.shape;
        let other_shape = other.shape;
        ensure!(shape == other_shape, "cannot add {other_shape:?} to {shape:?}");
        let y =
            self.allocate_result(shape, Origin::Sum { a: self.clone(), factor, b: other.clone() })?;
        self.stream.copy(&self.values, &y.values)?;
        self.stream.blas().axpy(factor, &other.values, &y.values)?;
        Ok(y)
    }

    /// The softmax of each row.
    pub fn softmax(&self) -> Result<Self> {
        let y = self.allocate_result(self.shape, Origin::Softmax(self.clone()))?;
        self.stream.dnn().softmax(&self.rows()?, &y.rows()?)?;
        Ok(y)
    }

    /// The mean of the squares, as a 1×1 tensor.
    pub fn mean_square(&self) -> Result<Self> {
        let y = self.allocate_result([1, 1], Origin::MeanSquare(self.clone()))?;
        self.stream.blas().dot(&self.values, &self.values, &y.values)?;
        self.stream.blas().scal(1.0 / self.values.len() as f32, &y.values)?;
        Ok(y)
    }

    /// Causal attention. These queries belong to the last rows of `keys` and `values`.
    pub fn attend(&self, keys: &Self, values: &Self) -> Result<Self> {
        let [queries, width] = self.shape;
        let positions = keys.shape[0];
        ensure!(queries <= positions, "there are {queries} queries, but only {positions} keys");
        let is_future = |i: usize| i % positions > positions - queries + i / positions;
        let mask = Vec::from_iter((0..queries * positions).map(|i| f32::from(is_future(i))));
        let mask = Self::new(&self.stream, [queries, positions], &mask)?;
        let scores = self.scaled_matmul((width as f32).sqrt().recip(), keys, true)?;
        scores.add(-1e30, &mask)?.softmax()?.matmul(values)
    }

    fn matrix(&self, transposed: bool) -> Matrix {
        let matrix = Matrix::row_major(&self.values, self.shape[0], self.shape[1]);
        if transposed { matrix.transposed() } else { matrix }
    }

    fn rows(&self) -> Result<corral_gpu::Tensor> {
        corral_gpu::Tensor::matrix(&self.values, self.shape[0], self.shape[1])
    }
}
