//! cuBLAS's types and constants.

use crate::error::vendor_enum;

/// A handle. It means something only to this crate.
#[allow(non_camel_case_types, reason = "the name is the vendor's")]
pub type cublasHandle_t = *mut std::ffi::c_void;

vendor_enum! {
    /// Why a call failed.
    cublasStatus_t {
        CUBLAS_STATUS_ALLOC_FAILED = 3, CUBLAS_STATUS_INVALID_VALUE = 7, CUBLAS_STATUS_EXECUTION_FAILED = 13,
        CUBLAS_STATUS_NOT_SUPPORTED = 15,
    }
}

vendor_enum! {
    /// Whether an operand is transposed.
    cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 }
}

vendor_enum! {
    /// An operand's type.
    cudaDataType_t { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 }
}

vendor_enum! {
    /// The least precision that a product may be worked out in, and the type of its α and β.
    cublasComputeType_t {
        CUBLAS_COMPUTE_16F = 64, CUBLAS_COMPUTE_32F = 68, CUBLAS_COMPUTE_64F = 70, CUBLAS_COMPUTE_32F_FAST_16F = 74,
        CUBLAS_COMPUTE_32F_FAST_16BF = 75, CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    }
}

vendor_enum! {
    /// Both leave the algorithm to the library.
    cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = 0xffff_ffff, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 }
}
