//! The routines that come in single and double precision.

use corral_core::backend::blas::{Matrix, Op, Scalar, Triangle};
use corral_core::{DType, Error, Result};

use crate::error::call;
use crate::sys::cublas::*;

/// Whether the call's scalars, or its result, are in device memory.
pub fn scalars_are_on_device(op: &Op) -> bool {
    match op {
        Op::Axpy { alpha, .. }
        | Op::Scal { alpha, .. }
        | Op::Gemv { alpha, .. }
        | Op::Ger { alpha, .. } => matches!(alpha, Scalar::Device(_)),
        Op::Dot { .. } | Op::Nrm2 { .. } | Op::Asum { .. } => true,
        Op::Iamax { .. } | Op::Iamin { .. } => true,
        _ => false,
    }
}

pub fn to_operation(matrix: &Matrix) -> cublasOperation_t {
    if matrix.transposed { CUBLAS_OP_T } else { CUBLAS_OP_N }
}

fn to_fill_mode(triangle: Triangle) -> cublasFillMode_t {
    match triangle {
        Triangle::Upper => CUBLAS_FILL_MODE_UPPER,
        Triangle::Lower => CUBLAS_FILL_MODE_LOWER,
    }
}

/// α or β, with a host value kept in both precisions so that either routine can take its address.
enum ScalarArgument {
    Host(f32, f64),
    Device(u64),
}

impl ScalarArgument {
    fn new(scalar: Scalar) -> Result<Self> {
        match scalar {
            Scalar::Host(value) => Ok(Self::Host(value as f32, value)),
            Scalar::Device(address) => Ok(Self::Device(address)),
            other => Err(Error::unsupported(format_args!("the BLAS scalar {other:?}"))),
        }
    }

    /// `T` is `f32` or `f64`.
    fn to_pointer<T>(&self) -> *const T {
        match self {
            Self::Host(single, _) if size_of::<T>() == 4 => std::ptr::from_ref(single).cast(),
            Self::Host(_, double) => std::ptr::from_ref(double).cast(),
            Self::Device(address) => *address as _,
        }
    }
}

/// # Safety
///
/// The core has checked the operands, and the handle's pointer mode suits the call.
pub unsafe fn run(
    cublas: &(dyn Cublas + 'static),
    handle: cublasHandle_t,
    op: &Op,
    dtype: DType,
) -> Result<()> {
    // Calls the routine of the right precision, casting each argument to its parameter's type.
    macro_rules! call_float {
        ($single:ident, $double:ident, $($argument:expr),+) => {
            match dtype {
                DType::F32 => call!(cublas, $single(handle, $($argument as _),+)),
                DType::F64 => call!(cublas, $double(handle, $($argument as _),+)),
                other => Err(Error::unsupported(format_args!("this BLAS routine in {other}"))),
            }
        };
    }
    let host = |value| ScalarArgument::new(Scalar::Host(value));
    // SAFETY: the caller meets the safety conditions. Sizes fit in 31 bits, and host scalars
    // outlive the call.
    unsafe {
        match *op {
            Op::Axpy { n, alpha, x, y, .. } => call_float! { cublasSaxpy_v2, cublasDaxpy_v2,
                n, ScalarArgument::new(alpha)?.to_pointer(), x.address, x.increment, y.address, y.increment
            },
            Op::Scal { n, alpha, x, .. } => call_float! { cublasSscal_v2, cublasDscal_v2,
                n, ScalarArgument::new(alpha)?.to_pointer(), x.address, x.increment
            },
            Op::Copy { n, x, y, .. } => call_float! { cublasScopy_v2, cublasDcopy_v2,
                n, x.address, x.increment, y.address, y.increment
            },
            Op::Swap { n, x, y, .. } => call_float! { cublasSswap_v2, cublasDswap_v2,
                n, x.address, x.increment, y.address, y.increment
            },
            Op::Dot { n, x, y, result, .. } => call_float! { cublasSdot_v2, cublasDdot_v2,
                n, x.address, x.increment, y.address, y.increment, result
            },
            Op::Nrm2 { n, x, result, .. } => call_float! { cublasSnrm2_v2, cublasDnrm2_v2,
                n, x.address, x.increment, result
            },
            Op::Asum { n, x, result, .. } => call_float! { cublasSasum_v2, cublasDasum_v2,
                n, x.address, x.increment, result
            },
            Op::Iamax { n, x, result, .. } => call_float! { cublasIsamax_v2, cublasIdamax_v2,
                n, x.address, x.increment, result
            },
            Op::Iamin { n, x, result, .. } => call_float! { cublasIsamin_v2, cublasIdamin_v2,
                n, x.address, x.increment, result
            },
            Op::Gemv { m, n, alpha, a, x, beta, y, .. } => {
                call_float! { cublasSgemv_v2, cublasDgemv_v2,
                    to_operation(&a), m, n, ScalarArgument::new(alpha)?.to_pointer(), a.address, a.leading,
                    x.address, x.increment, ScalarArgument::new(beta)?.to_pointer(), y.address, y.increment
                }
            }
            Op::Ger { m, n, alpha, x, y, a, .. } => call_float! { cublasSger_v2, cublasDger_v2,
                m, n, ScalarArgument::new(alpha)?.to_pointer(), x.address, x.increment,
                y.address, y.increment, a.address, a.leading
            },
            Op::Syrk { n, k, alpha, a, beta, c, triangle, .. } => call_float! {
                cublasSsyrk_v2, cublasDsyrk_v2,
                to_fill_mode(triangle), to_operation(&a), n, k, host(alpha)?.to_pointer(), a.address, a.leading,
                host(beta)?.to_pointer(), c.address, c.leading
            },
            Op::Trsm { m, n, alpha, a, b, left, triangle, unit, .. } => {
                let side = if left { CUBLAS_SIDE_LEFT } else { CUBLAS_SIDE_RIGHT };
                let diagonal = if unit { CUBLAS_DIAG_UNIT } else { CUBLAS_DIAG_NON_UNIT };
                call_float! { cublasStrsm_v2, cublasDtrsm_v2,
                    side, to_fill_mode(triangle), to_operation(&a), diagonal, m, n, host(alpha)?.to_pointer(),
                    a.address, a.leading, b.address, b.leading
                }
            }
            other => Err(Error::unsupported(format_args!("the BLAS routine {other:?}"))),
        }
    }
}
