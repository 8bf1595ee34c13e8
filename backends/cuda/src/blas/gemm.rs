//! GEMM, in every type.

use corral_core::backend::blas::{Batch, Gemm, Matrix};
use corral_core::{DType, Error, Math, Result, f16};

use super::routines::to_operation;
use crate::error::call;
use crate::sys::cublas::*;

fn data_type(dtype: DType) -> Result<cudaDataType> {
    Ok(match dtype {
        DType::F16 => CUDA_R_16F,
        DType::BF16 => CUDA_R_16BF,
        DType::F32 => CUDA_R_32F,
        DType::F64 => CUDA_R_64F,
        DType::I8 => CUDA_R_8I,
        DType::I32 => CUDA_R_32I,
        other => return Err(Error::unsupported(format_args!("a GEMM of {other}"))),
    })
}

/// α or β in the compute type.
#[repr(C)]
union HostScalar {
    half: f16,
    single: f32,
    double: f64,
    integer: i32,
}

impl HostScalar {
    fn new(value: f64, compute: DType) -> Self {
        match compute {
            DType::F16 => Self { half: f16::from_f64(value) },
            DType::F64 => Self { double: value },
            DType::I32 => Self { integer: value as i32 },
            _ => Self { single: value as f32 },
        }
    }
}

/// cuBLAS supports an i8 GEMM only if both operands are contiguous along k, and all sizes and
/// addresses are multiples of 4.
pub fn is_supported(gemm: &Gemm, input: DType) -> bool {
    let Gemm { m, k, a, b, c, .. } = *gemm;
    let sizes = |matrix: Matrix| [matrix.address as usize, matrix.leading, matrix.stride];
    let mut sizes = [a, b, c].into_iter().flat_map(sizes).chain([m, k]);
    let contiguous_along_k = a.transposed && !b.transposed && k > 0 && gemm.alpha != 0.0;
    input != DType::I8 || (contiguous_along_k && sizes.all(|size| size.is_multiple_of(4)))
}

/// Whether α and β must be passed in device memory, to keep the compute type's precision.
///
/// Given a host β of one, cuBLAS's Hopper kernels (`nvjet_*_badd_*`) round α·A·B to C's type before
/// adding it to C. It cannot pick those kernels when the scalars are on the device, and then rounds
/// only once.
pub fn needs_device_scalars(gemm: &Gemm) -> bool {
    gemm.beta == 1.0 && gemm.compute == DType::F32 && gemm.output != DType::F32
}

/// # Safety
///
/// The core has checked the operands. The handle takes its scalars from the device if `on_device`
/// gives their addresses, and otherwise from the host.
pub unsafe fn run(
    cublas: &(dyn Cublas + 'static),
    handle: cublasHandle_t,
    gemm: &Gemm,
    input: DType,
    math: Math,
    on_device: Option<[u64; 2]>,
) -> Result<()> {
    let Gemm { a, b, c, .. } = gemm;
    let compute = match gemm.compute {
        DType::F16 => CUBLAS_COMPUTE_16F,
        DType::F64 => CUBLAS_COMPUTE_64F,
        DType::I32 => CUBLAS_COMPUTE_32I,
        _ if input == DType::F32 && math.tf32 => CUBLAS_COMPUTE_32F_FAST_TF32,
        _ => CUBLAS_COMPUTE_32F,
    };
    let input = data_type(input)?;
    let output = data_type(gemm.output)?;
    let scalars = [gemm.alpha, gemm.beta].map(|value| HostScalar::new(value, gemm.compute));
    let on_host = scalars.each_ref().map(|scalar| std::ptr::from_ref(scalar).cast());
    let [alpha, beta] =
        on_device.map_or(on_host, |addresses| addresses.map(|address| address as _));
    // With α = 0, passing k = 0 guarantees that NaNs in A and B do not reach the result.
    let k = if gemm.alpha == 0.0 { 0 } else { gemm.k };
    let [m, n, k, lda, ldb, ldc] =
        [gemm.m, gemm.n, k, a.leading, b.leading, c.leading].map(|size| size as i32);
    let [stride_a, stride_b, stride_c] = [a, b, c].map(|matrix| matrix.stride as i64);
    let op_a = to_operation(a);
    let op_b = to_operation(b);
    let a = a.address;
    let b = b.address;
    let c = c.address;
    let algorithm = CUBLAS_GEMM_DEFAULT;
    // SAFETY: the caller meets the safety conditions, and the scalars have the type that `compute`
    // implies.
    unsafe {
        match gemm.batch {
            Batch::Strided(1) => call! { cublas, cublasGemmEx(
                handle, op_a, op_b, m, n, k,
                alpha, a as _, input, lda, b as _, input, ldb,
                beta, c as _, output, ldc, compute, algorithm,
            ) },
            Batch::Strided(count) => call! { cublas, cublasGemmStridedBatchedEx(
                handle, op_a, op_b, m, n, k,
                alpha, a as _, input, lda, stride_a, b as _, input, ldb, stride_b,
                beta, c as _, output, ldc, stride_c, count as i32, compute, algorithm,
            ) },
            Batch::Table(count) => call! { cublas, cublasGemmBatchedEx(
                handle, op_a, op_b, m, n, k,
                alpha, a as _, input, lda, b as _, input, ldb,
                beta, c as _, output, ldc, count as i32, compute, algorithm,
            ) },
            other => Err(Error::unsupported(format_args!("a GEMM over {other:?}"))),
        }
    }
}
