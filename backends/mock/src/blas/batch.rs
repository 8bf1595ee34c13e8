//! GEMM: its batches, and its mixed types.

use corral_core::DType::{BF16, F16, F32, F64, I8, I32};
use corral_core::backend::blas::{Batch, Gemm, Matrix};
use corral_core::{DType, Result, bf16, f16};
use rayon::prelude::*;

use super::matrix::{Cores, MatrixView, PackedMatrix, Real, multiply};
use super::operands::{compute_footprint, get_output_role, get_stored_shape};
use super::routines::view_matrix;
use crate::operation::{CheckResult, Job, Role, Routine, to_pointer};
use crate::system::System;

/// The minimum number of multiplications for which a batch runs in parallel.
const MIN_PARALLEL_WORK: usize = 1 << 19;

/// One GEMM of a batch, given its A, B and C.
type MemberGemm = unsafe fn(&Gemm, [Matrix; 3], Cores);

pub(super) fn create_routine(gemm: Gemm, input: DType) -> Result<Routine> {
    let run_member: MemberGemm = match (input, gemm.output, gemm.compute) {
        (F32, F32, F32) => run_native::<f32>,
        (F64, F64, F64) => run_native::<f64>,
        (F16, F16, F16 | F32) => run_widened::<f16, f16>,
        (F16, F32, F32) => run_widened::<f16, f32>,
        (BF16, BF16, F32) => run_widened::<bf16, bf16>,
        (BF16, F32, F32) => run_widened::<bf16, f32>,
        (I8, I32, I32) => run_integer,
        (input, output, compute) => {
            fail!(
                Unsupported,
                "gemm: unsupported types: input={input}, output={output}, accumulator={compute}"
            )
        }
    };
    Ok(Box::new(move |job, system| {
        let (members, check_result) = list_members(&gemm, input, job, system)?;
        // SAFETY: the job keeps the matrices mapped, and the outputs overlap nothing.
        let run = |member: &[Matrix; 3], cores| unsafe { run_member(&gemm, *member, cores) };
        let work = [gemm.n, gemm.k, members.len()].into_iter().fold(gemm.m, usize::saturating_mul);
        if members.len() >= 4 && work >= MIN_PARALLEL_WORK {
            members.par_iter().for_each(|member| run(member, Cores::One));
        } else {
            members.iter().for_each(|member| run(member, Cores::All));
        }
        check_result
    }))
}

/// The matrices of each GEMM, and the result of their access checks. After an outer error the batch
/// must not run.
fn list_members(
    gemm: &Gemm,
    input: DType,
    job: &Job,
    system: &System,
) -> CheckResult<(Vec<[Matrix; 3]>, CheckResult)> {
    let Gemm { m, n, k, a, b, c, .. } = *gemm;
    let input_role = (gemm.alpha != 0.0 && k > 0).then_some(Role::Input);
    let operands = [
        (a, get_stored_shape(a, [m, k]), input.size(), input_role),
        (b, get_stored_shape(b, [k, n]), input.size(), input_role),
        (c, [m, n], gemm.output.size(), Some(get_output_role(gemm.beta))),
    ];
    let (Batch::Strided(count) | Batch::Table(count)) = gemm.batch else {
        return Err(format!("{} has an unknown kind of batch", job.describe()));
    };
    let mut check_result = Ok(());
    let mut members = vec![[a, b, c]; count];
    for (index, member) in members.iter_mut().enumerate() {
        for (matrix, (first, shape, size, role)) in member.iter_mut().zip(operands) {
            if matches!(gemm.batch, Batch::Strided(_)) {
                matrix.address += (index * first.stride * size) as u64;
                continue;
            }
            // SAFETY: the table is an operand of `count` aligned addresses.
            matrix.address = unsafe { to_pointer::<u64>(first.address).add(index).read() };
            if let Some(role) = role {
                check_result = check_result.and(job.touch(
                    &compute_footprint(*matrix, shape, 1, size),
                    role,
                    system,
                )?);
            }
        }
    }
    Ok((members, check_result))
}

/// # Safety
///
/// Here and below: the matrices are live and of these types, and C is exclusive to this call.
unsafe fn create_views<'a, I: Copy, O: Copy>(
    gemm: &Gemm,
    [a, b, c]: [Matrix; 3],
) -> (MatrixView<'a, I>, MatrixView<'a, I>, MatrixView<'a, O>) {
    let Gemm { m, n, alpha, .. } = *gemm;
    let k = if alpha == 0.0 { 0 } else { gemm.k };
    // SAFETY: the caller guarantees that they are valid.
    unsafe { (view_matrix(a, [m, k]), view_matrix(b, [k, n]), view_matrix(c, [m, n])) }
}

unsafe fn run_native<T: Real>(gemm: &Gemm, member: [Matrix; 3], cores: Cores) {
    // SAFETY: the caller guarantees the validity of the matrices.
    let (a, b, c) = unsafe { create_views::<T, T>(gemm, member) };
    multiply(T::round(gemm.alpha), a, b, T::round(gemm.beta), c, cores);
}

/// A type that is summed as f32.
trait Narrow: Copy + Into<f32> {
    fn narrow(value: f32) -> Self;
}

impl Narrow for f32 {
    fn narrow(value: f32) -> Self {
        value
    }
}

impl Narrow for f16 {
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

impl Narrow for bf16 {
    fn narrow(value: f32) -> Self {
        Self::from_f32(value)
    }
}

unsafe fn run_widened<I: Narrow, O: Narrow>(gemm: &Gemm, member: [Matrix; 3], cores: Cores) {
    // SAFETY: the caller guarantees the validity of the matrices.
    let (a, b, c) = unsafe { create_views::<I, O>(gemm, member) };
    let mut accumulators = compute_accumulators(a, b, I::into, cores);
    let accumulators: MatrixView<f32> = accumulators.as_view();
    let [alpha, beta] = [gemm.alpha, gemm.beta].map(|scalar| {
        if gemm.compute == F16 { f16::from_f64(scalar).into() } else { scalar as f32 }
    });
    c.iterate_indices().for_each(|(row, column)| {
        let old = if beta == 0.0 { 0.0 } else { beta * c.get(row, column).into() };
        c.set(row, column, O::narrow(alpha * accumulators.get(row, column) + old));
    });
}

/// Sums of fewer than 2³¹ products of bytes are exact in f64.
unsafe fn run_integer(gemm: &Gemm, member: [Matrix; 3], cores: Cores) {
    // SAFETY: the caller guarantees the validity of the matrices.
    let (a, b, c) = unsafe { create_views::<i8, i32>(gemm, member) };
    let mut accumulators = compute_accumulators(a, b, f64::from, cores);
    let accumulators = accumulators.as_view();
    let alpha = gemm.alpha as i32;
    let beta = gemm.beta as i32;
    c.iterate_indices().for_each(|(row, column)| {
        let old = if beta == 0 { 0 } else { beta.wrapping_mul(c.get(row, column)) };
        let sum = accumulators.get(row, column) as i64 as i32;
        c.set(row, column, alpha.wrapping_mul(sum).wrapping_add(old));
    });
}

fn compute_accumulators<I: Copy, T: Real>(
    a: MatrixView<I>,
    b: MatrixView<I>,
    widen: impl Fn(I) -> T + Copy,
    cores: Cores,
) -> PackedMatrix<T> {
    let mut accumulators = PackedMatrix::zeros([a.row_count(), b.column_count()]);
    let [mut a, mut b] = [a, b].map(|matrix| PackedMatrix::converted(matrix, widen));
    multiply(T::ONE, a.as_view(), b.as_view(), T::ZERO, accumulators.as_view(), cores);
    accumulators
}
