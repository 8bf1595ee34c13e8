//! Each operation as its rocBLAS routine.

use std::ffi::c_void;

use corral_core::backend::blas::{Batch, Call, Gemm, Matrix, Op, Scalar, Triangle, Vector};
use corral_core::{DType, Error, Result, f16};

use crate::hip::pointer;
use crate::vendor::rocblas::{
    Api, rocblas_datatype, rocblas_diagonal, rocblas_fill, rocblas_gemm_algo, rocblas_handle,
    rocblas_operation, rocblas_side,
};

/// Enqueues `call`.
///
/// # Safety
///
/// The handle is live, with the pointer mode of the call's scalars and results, and the operands are
/// as the core guarantees: in particular, every size fits in 31 bits.
pub(super) unsafe fn run(api: &'static dyn Api, handle: rocblas_handle, call: &Call) -> Result<()> {
    /// Calls the f32 or the f64 routine, with the handle before its arguments.
    macro_rules! call_float {
        ($single:ident | $double:ident, $($argument:expr),*) => {
            // SAFETY: the caller guarantees the validity of the operands, and host scalars last for
            // the call.
            unsafe {
                match call.dtype {
                    DType::F32 => call!(api, $single(handle, $($argument),*)),
                    DType::F64 => call!(api, $double(handle, $($argument),*)),
                    other => Err(Error::unsupported(format_args!("this BLAS routine in {other}"))),
                }
            }
        };
    }
    let to_argument = |scalar| ScalarArgument::new(scalar, call.dtype);
    let host = |value| to_argument(Scalar::Host(value));
    match call.op {
        Op::Axpy { n, alpha, x, y, .. } => {
            let alpha = to_argument(alpha);
            call_float!(
                rocblas_saxpy | rocblas_daxpy,
                to_i32(n),
                alpha.as_ptr(),
                to_pointer(x),
                to_increment(x),
                to_pointer(y),
                to_increment(y)
            )
        }
        Op::Scal { n, alpha, x, .. } => {
            call_float!(
                rocblas_sscal | rocblas_dscal,
                to_i32(n),
                to_argument(alpha).as_ptr(),
                to_pointer(x),
                to_increment(x)
            )
        }
        Op::Copy { n, x, y, .. } => {
            call_float!(
                rocblas_scopy | rocblas_dcopy,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                to_pointer(y),
                to_increment(y)
            )
        }
        Op::Swap { n, x, y, .. } => {
            call_float!(
                rocblas_sswap | rocblas_dswap,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                to_pointer(y),
                to_increment(y)
            )
        }
        Op::Dot { n, x, y, result, .. } => {
            call_float!(
                rocblas_sdot | rocblas_ddot,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                to_pointer(y),
                to_increment(y),
                pointer(result)
            )
        }
        Op::Nrm2 { n, x, result, .. } => {
            call_float!(
                rocblas_snrm2 | rocblas_dnrm2,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                pointer(result)
            )
        }
        Op::Asum { n, x, result, .. } => {
            call_float!(
                rocblas_sasum | rocblas_dasum,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                pointer(result)
            )
        }
        Op::Iamax { n, x, result, .. } => {
            call_float!(
                rocblas_isamax | rocblas_idamax,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                pointer(result)
            )
        }
        Op::Iamin { n, x, result, .. } => {
            call_float!(
                rocblas_isamin | rocblas_idamin,
                to_i32(n),
                to_pointer(x),
                to_increment(x),
                pointer(result)
            )
        }
        Op::Gemv { m, n, alpha, a, x, beta, y, .. } => call_float!(
            rocblas_sgemv | rocblas_dgemv,
            to_operation(a),
            to_i32(m),
            to_i32(n),
            to_argument(alpha).as_ptr(),
            pointer(a.address),
            to_i32(a.leading),
            to_pointer(x),
            to_increment(x),
            to_argument(beta).as_ptr(),
            to_pointer(y),
            to_increment(y)
        ),
        Op::Ger { m, n, alpha, x, y, a, .. } => call_float!(
            rocblas_sger | rocblas_dger,
            to_i32(m),
            to_i32(n),
            to_argument(alpha).as_ptr(),
            to_pointer(x),
            to_increment(x),
            to_pointer(y),
            to_increment(y),
            pointer(a.address),
            to_i32(a.leading)
        ),
        Op::Syrk { n, k, alpha, a, beta, c, triangle, .. } => call_float!(
            rocblas_ssyrk | rocblas_dsyrk,
            to_fill_mode(triangle),
            to_operation(a),
            to_i32(n),
            to_i32(k),
            host(alpha).as_ptr(),
            pointer(a.address),
            get_leading_dimension(a, k, n),
            host(beta).as_ptr(),
            pointer(c.address),
            to_i32(c.leading)
        ),
        Op::Trsm { m, n, alpha, a, b, left, triangle, unit, .. } => call_float!(
            rocblas_strsm | rocblas_dtrsm,
            if left { rocblas_side::rocblas_side_left } else { rocblas_side::rocblas_side_right },
            to_fill_mode(triangle),
            to_operation(a),
            to_diagonal(unit),
            to_i32(m),
            to_i32(n),
            host(alpha).as_ptr(),
            pointer(a.address),
            to_i32(a.leading),
            pointer(b.address),
            to_i32(b.leading)
        ),
        // SAFETY: passed on from the caller.
        Op::Gemm(problem) => unsafe { run_gemm(api, handle, &problem, call.dtype) },
        other => Err(Error::unsupported(format_args!("{other:?}"))),
    }
}

/// # Safety
///
/// As for [`run`].
#[rustfmt::skip] // One matrix a line.
unsafe fn run_gemm(api: &'static dyn Api, handle: rocblas_handle, gemm: &Gemm, input: DType) -> Result<()> {
    let Gemm { a, b, c, .. } = *gemm;
    let op_a = to_operation(a);
    let op_b = to_operation(b);
    let m = to_i32(gemm.m);
    let n = to_i32(gemm.n);
    let k = to_i32(gemm.k);
    let scalars = [gemm.alpha, gemm.beta].map(|value| ScalarArgument::new(Scalar::Host(value), gemm.compute));
    let alpha = scalars[0].as_ptr();
    let beta = scalars[1].as_ptr();
    let input = to_data_type(input)?;
    let output = to_data_type(gemm.output)?;
    let compute = to_data_type(gemm.compute)?;
    let lda = get_leading_dimension(a, gemm.k, gemm.m);
    let ldb = get_leading_dimension(b, gemm.k, gemm.n);
    let ldc = to_i32(c.leading);
    let [stride_a, stride_b, stride_c] = [a, b, c].map(|matrix| matrix.stride as i64);
    let [a, b, c] = [a, b, c].map(|matrix| pointer::<c_void>(matrix.address));
    let algorithm = rocblas_gemm_algo::rocblas_gemm_algo_standard;
    // SAFETY: the caller guarantees the validity of the matrices, the scalars last for the call,
    // and C may be D when the two are described alike.
    unsafe {
        match gemm.batch {
            Batch::Strided(1) => call!(api, rocblas_gemm_ex(
                handle, op_a, op_b, m, n, k, alpha,
                a, input, lda,
                b, input, ldb, beta,
                c, output, ldc,
                c, output, ldc,
                compute, algorithm, 0, 0,
            )),
            Batch::Strided(count) => call!(api, rocblas_gemm_strided_batched_ex(
                handle, op_a, op_b, m, n, k, alpha,
                a, input, lda, stride_a,
                b, input, ldb, stride_b, beta,
                c, output, ldc, stride_c,
                c, output, ldc, stride_c,
                to_i32(count), compute, algorithm, 0, 0,
            )),
            Batch::Table(count) => call!(api, rocblas_gemm_batched_ex(
                handle, op_a, op_b, m, n, k, alpha,
                a, input, lda,
                b, input, ldb, beta,
                c, output, ldc,
                c, output, ldc,
                to_i32(count), compute, algorithm, 0, 0,
            )),
            other => Err(Error::unsupported(format_args!("the batch {other:?}"))),
        }
    }
}

/// A scalar in the type that the routine reads it as.
enum ScalarArgument {
    F16(f16),
    F32(f32),
    F64(f64),
    I32(i32),
    Device(u64),
}

impl ScalarArgument {
    fn new(scalar: Scalar, dtype: DType) -> Self {
        let value = match scalar {
            Scalar::Device(address) => return Self::Device(address),
            Scalar::Host(value) => value,
            _ => f64::NAN,
        };
        match dtype {
            DType::F16 => Self::F16(f16::from_f64(value)),
            DType::F64 => Self::F64(value),
            DType::I32 => Self::I32(value as i32),
            _ => Self::F32(value as f32),
        }
    }

    fn as_ptr<T>(&self) -> *const T {
        match self {
            Self::F16(value) => std::ptr::from_ref(value).cast(),
            Self::F32(value) => std::ptr::from_ref(value).cast(),
            Self::F64(value) => std::ptr::from_ref(value).cast(),
            Self::I32(value) => std::ptr::from_ref(value).cast(),
            Self::Device(address) => pointer(*address),
        }
    }
}

fn to_i32(size: usize) -> i32 {
    size as i32
}

fn to_pointer<T>(vector: Vector) -> *mut T {
    pointer(vector.address)
}

fn to_increment(vector: Vector) -> i32 {
    to_i32(vector.increment)
}

/// An input's leading dimension. rocBLAS checks it against `rows` even when `k` leaves it empty.
fn get_leading_dimension(matrix: Matrix, k: usize, rows: usize) -> i32 {
    to_i32(if k == 0 { rows } else { matrix.leading })
}

fn to_operation(matrix: Matrix) -> rocblas_operation {
    match matrix.transposed {
        true => rocblas_operation::rocblas_operation_transpose,
        false => rocblas_operation::rocblas_operation_none,
    }
}

fn to_fill_mode(triangle: Triangle) -> rocblas_fill {
    match triangle {
        Triangle::Upper => rocblas_fill::rocblas_fill_upper,
        Triangle::Lower => rocblas_fill::rocblas_fill_lower,
    }
}

fn to_diagonal(unit: bool) -> rocblas_diagonal {
    match unit {
        true => rocblas_diagonal::rocblas_diagonal_unit,
        false => rocblas_diagonal::rocblas_diagonal_non_unit,
    }
}

fn to_data_type(dtype: DType) -> Result<rocblas_datatype> {
    Ok(match dtype {
        DType::F16 => rocblas_datatype::rocblas_datatype_f16_r,
        DType::BF16 => rocblas_datatype::rocblas_datatype_bf16_r,
        DType::F32 => rocblas_datatype::rocblas_datatype_f32_r,
        DType::F64 => rocblas_datatype::rocblas_datatype_f64_r,
        DType::I8 => rocblas_datatype::rocblas_datatype_i8_r,
        DType::I32 => rocblas_datatype::rocblas_datatype_i32_r,
        other => return Err(Error::unsupported(format_args!("GEMM in {other}"))),
    })
}
