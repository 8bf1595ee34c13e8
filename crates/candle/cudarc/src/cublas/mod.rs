//! GEMM, on Corral's BLAS.

pub mod result;
pub mod sys;

use std::sync::Arc;

use corral_gpu::{Buffer, DType, DynBuffer, Element, Error, Math, Matrix, Stream};

use self::result::CublasError;
use self::sys::{cublasHandle_t, cublasOperation_t};
use crate::driver::{CudaStream, DevicePtr, DevicePtrMut};
use crate::error::convert_size;

/// All that `cublas` itself has, under cudarc's other path to it.
pub mod safe {
    pub use super::{CudaBlas, Gemm, GemmConfig, StridedBatchedConfig};
}

/// BLAS on a stream. The library is loaded by the first product.
#[derive(Debug)]
pub struct CudaBlas {
    stream: Arc<CudaStream>,
    handle: cublasHandle_t,
}

// SAFETY: the handle points to the stream's queue, which is `Send` and `Sync` and which this keeps alive.
unsafe impl Send for CudaBlas {}
// SAFETY: as above.
unsafe impl Sync for CudaBlas {}

impl CudaBlas {
    /// BLAS on `stream`.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self, CublasError> {
        Ok(Self { handle: stream.cu_stream().cast(), stream })
    }

    /// What [`result::gemm_strided_batched_ex`] takes.
    pub fn handle(&self) -> &cublasHandle_t {
        &self.handle
    }
}

/// `c = alpha * op(a) * op(b) + beta * c`, for column-major matrices.
#[derive(Clone, Copy, Debug)]
pub struct GemmConfig<T> {
    /// Whether `a` is transposed.
    pub transa: cublasOperation_t,
    /// Whether `b` is transposed.
    pub transb: cublasOperation_t,
    /// The rows of `c`.
    pub m: i32,
    /// The columns of `c`.
    pub n: i32,
    /// The length of each sum.
    pub k: i32,
    /// The factor of the product.
    pub alpha: T,
    /// The elements from one column of `a` to the next.
    pub lda: i32,
    /// The same for `b`.
    pub ldb: i32,
    /// The factor of the old `c`.
    pub beta: T,
    /// The same for `c`.
    pub ldc: i32,
}

/// Several products of one shape.
#[derive(Clone, Copy, Debug)]
pub struct StridedBatchedConfig<T> {
    /// Each product.
    pub gemm: GemmConfig<T>,
    /// The number of elements.
    pub batch_size: i32,
    /// The elements from one `a` to the next.
    pub stride_a: i64,
    /// The same for `b`.
    pub stride_b: i64,
    /// The same for `c`.
    pub stride_c: i64,
}

/// Matrix products of `T`.
pub trait Gemm<T> {
    /// One product.
    ///
    /// # Safety
    ///
    /// None is needed, since Corral checks the shapes. It is `unsafe` as cudarc's is.
    unsafe fn gemm<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: GemmConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        let config = StridedBatchedConfig {
            gemm: cfg,
            batch_size: 1,
            stride_a: 0,
            stride_b: 0,
            stride_c: 0,
        };
        // SAFETY: it asks for nothing.
        unsafe { self.gemm_strided_batched(config, a, b, c) }
    }

    /// Several products.
    ///
    /// # Safety
    ///
    /// As for [`gemm`](Self::gemm).
    unsafe fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError>;
}

impl<T: Element + Into<f64>> Gemm<T> for CudaBlas {
    unsafe fn gemm_strided_batched<A: DevicePtr<T>, B: DevicePtr<T>, C: DevicePtrMut<T>>(
        &self,
        cfg: StridedBatchedConfig<T>,
        a: &A,
        b: &B,
        c: &mut C,
    ) -> Result<(), CublasError> {
        let operands = [
            view_as_dtype(a.bytes(), T::DTYPE)?,
            view_as_dtype(b.bytes(), T::DTYPE)?,
            view_as_dtype(c.bytes(), T::DTYPE)?,
        ];
        Ok(self.stream.queue.submit(|stream| multiply(stream, cfg, Math::default(), operands))?)
    }
}

/// Views `bytes` as `dtype`, without a trailing partial element.
pub(crate) fn view_as_dtype(bytes: &Buffer<u8>, dtype: DType) -> Result<DynBuffer, Error> {
    DynBuffer::new(bytes.view(..bytes.len() - bytes.len() % dtype.size())?, dtype)
}

fn multiply<T: Into<f64>>(
    stream: &Stream,
    config: StridedBatchedConfig<T>,
    math: Math,
    [a, b, c]: [DynBuffer; 3],
) -> Result<(), Error> {
    let GemmConfig { transa, transb, m, n, k, alpha, lda, ldb, beta, ldc } = config.gemm;
    let m = convert_size("m", m)?;
    let n = convert_size("n", n)?;
    let k = convert_size("k", k)?;
    let count = convert_size("the batch", config.batch_size)?;
    let matrix = |buffer, operation, (rows, columns), leading: i32, stride: i64| {
        let matrix = match operation {
            cublasOperation_t::CUBLAS_OP_N => Matrix::column_major(buffer, rows, columns),
            cublasOperation_t::CUBLAS_OP_T => Matrix::row_major(buffer, rows, columns),
        };
        Ok::<_, Error>(
            matrix
                .with_leading(convert_size("a leading dimension", leading)?)
                .with_batch(count, convert_size("a stride", stride)?),
        )
    };
    let a = matrix(&a, transa, (m, k), lda, config.stride_a)?;
    let b = matrix(&b, transb, (k, n), ldb, config.stride_b)?;
    let c = matrix(&c, cublasOperation_t::CUBLAS_OP_N, (m, n), ldc, config.stride_c)?;
    stream.blas().with_math(math).gemm(alpha.into(), &a, &b, beta.into(), &c)
}
