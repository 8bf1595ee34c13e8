//! GEMM on raw addresses.

use std::ffi::c_void;

use corral_gpu::{DType, Math, f16};

use super::sys::cublasComputeType_t::{self, *};
use super::sys::{
    cublasGemmAlgo_t, cublasHandle_t, cublasOperation_t, cublasStatus_t, cudaDataType_t,
};
use super::{GemmConfig, StridedBatchedConfig, multiply};
use crate::addresses::resolve;
use crate::driver::Queue;
use crate::error::{error_type, make_invalid_error};

error_type! {
    /// A failure, with the nearest of cuBLAS's codes.
    CublasError(cublasStatus_t) {
        OutOfMemory => CUBLAS_STATUS_ALLOC_FAILED,
        InvalidArgument | OutOfRange | LimitExceeded | WrongDevice => CUBLAS_STATUS_INVALID_VALUE,
        Unsupported => CUBLAS_STATUS_NOT_SUPPORTED,
        _ => CUBLAS_STATUS_EXECUTION_FAILED,
    }
}

fn dtype(data_type: cudaDataType_t) -> DType {
    match data_type {
        cudaDataType_t::CUDA_R_32F => DType::F32,
        cudaDataType_t::CUDA_R_64F => DType::F64,
        cudaDataType_t::CUDA_R_16F => DType::F16,
        cudaDataType_t::CUDA_R_16BF => DType::BF16,
    }
}

/// `cublasGemmStridedBatchedEx`. Sums are never kept in less than f32.
///
/// # Safety
///
/// `handle` is a live [`CudaBlas`](super::CudaBlas)'s. `alpha` and `beta` point to host values of
/// `compute_type`'s type.
#[allow(clippy::too_many_arguments, reason = "the signature is cudarc's")]
pub unsafe fn gemm_strided_batched_ex(
    handle: cublasHandle_t,
    transa: cublasOperation_t,
    transb: cublasOperation_t,
    m: i32,
    n: i32,
    k: i32,
    alpha: *const c_void,
    a: *const c_void,
    a_type: cudaDataType_t,
    lda: i32,
    stride_a: i64,
    b: *const c_void,
    b_type: cudaDataType_t,
    ldb: i32,
    stride_b: i64,
    beta: *const c_void,
    c: *mut c_void,
    c_type: cudaDataType_t,
    ldc: i32,
    stride_c: i64,
    batch_count: i32,
    compute_type: cublasComputeType_t,
    _algo: cublasGemmAlgo_t,
) -> Result<(), CublasError> {
    if handle.is_null() || alpha.is_null() || beta.is_null() {
        return Err(make_invalid_error("the handle, alpha and beta must not be null").into());
    }
    // SAFETY: the caller answers for the handle and for the two factors.
    let (queue, [alpha, beta]) = unsafe {
        let read = |factor: *const c_void| match compute_type {
            CUBLAS_COMPUTE_16F => factor.cast::<f16>().read().to_f64(),
            CUBLAS_COMPUTE_64F => factor.cast::<f64>().read(),
            _ => factor.cast::<f32>().read().into(),
        };
        (&*handle.cast::<Queue>(), [alpha, beta].map(read))
    };
    let gemm = GemmConfig { transa, transb, m, n, k, alpha, lda, ldb, beta, ldc };
    let config =
        StridedBatchedConfig { gemm, batch_size: batch_count, stride_a, stride_b, stride_c };
    let math = Math::default().with_tf32(compute_type == CUBLAS_COMPUTE_32F_FAST_TF32);
    Ok(queue.submit(|stream| {
        // An operand with no elements has no address.
        let operand = |name, address: *const c_void, data_type, is_empty: bool| {
            let bytes = if is_empty || batch_count == 0 {
                stream.alloc(0)?
            } else {
                resolve(name, address as u64)?
            };
            super::view_as_dtype(&bytes, dtype(data_type))
        };
        let operands = [
            operand("a", a, a_type, m == 0 || k == 0)?,
            operand("b", b, b_type, n == 0 || k == 0)?,
            operand("c", c, c_type, m == 0 || n == 0)?,
        ];
        multiply(stream, config, math, operands)
    })?)
}
