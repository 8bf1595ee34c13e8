//! Every routine but GEMM.

use corral_core::backend::blas::{Matrix, Op, Scalar, Triangle, Vector};

use super::matrix::{Cores, MatrixView, PackedMatrix, Real, get_scaled, multiply};
use crate::operation::to_pointer;

/// Triangular work goes in blocks of this order, with a GEMM for the off-diagonal blocks.
const BLOCK: usize = 64;

/// op(`matrix`), which has `shape`.
///
/// # Safety
///
/// As for [`MatrixView::new`].
pub(super) unsafe fn view_matrix<'a, T: Copy>(
    matrix: Matrix,
    shape: [usize; 2],
) -> MatrixView<'a, T> {
    let strides = if matrix.transposed { [matrix.leading, 1] } else { [1, matrix.leading] };
    // SAFETY: the caller guarantees that it is valid.
    unsafe { MatrixView::new(to_pointer(matrix.address), shape, strides) }
}

/// # Safety
///
/// The operands are live and of type `T`, and the outputs are exclusive to this call.
pub(super) unsafe fn run<T: Real>(op: Op) {
    // SAFETY: here and in the next three, the caller guarantees the validity of every operand.
    let matrix = |operand: Matrix, shape| unsafe { view_matrix::<T>(operand, shape) };
    // SAFETY: as above.
    let vector = |x: Vector, n: usize| unsafe {
        MatrixView::new(to_pointer::<T>(x.address), [n, 1], [x.increment, 0])
    };
    let scalar = |scalar| match scalar {
        // SAFETY: as above.
        Scalar::Device(address) => unsafe { to_pointer::<T>(address).read() },
        Scalar::Host(value) => T::round(value),
        _ => unreachable!("a scalar is on the host or on the device"),
    };
    // SAFETY: as above.
    let write_result =
        |result: u64, value: f64| unsafe { to_pointer::<T>(result).write(T::round(value)) };
    let values = |x: Vector, n: usize| {
        let x = vector(x, n);
        (0..n).map(move |i| Into::<f64>::into(x.get(i, 0)))
    };

    match op {
        Op::Axpy { n, alpha, x, y, .. } => {
            let alpha = scalar(alpha);
            let x = vector(x, n);
            let y = vector(y, n);
            if alpha != T::ZERO {
                (0..n).for_each(|i| y.set(i, 0, alpha * x.get(i, 0) + y.get(i, 0)));
            }
        }
        Op::Scal { n, alpha, x, .. } => {
            let alpha = scalar(alpha);
            let x = vector(x, n);
            (0..n).for_each(|i| x.set(i, 0, alpha * x.get(i, 0)));
        }
        Op::Copy { n, x, y, .. } => {
            let x = vector(x, n);
            let y = vector(y, n);
            (0..n).for_each(|i| y.set(i, 0, x.get(i, 0)));
        }
        Op::Swap { n, x, y, .. } => {
            let x = vector(x, n);
            let y = vector(y, n);
            for i in 0..n {
                let old_x = x.get(i, 0);
                x.set(i, 0, y.get(i, 0));
                y.set(i, 0, old_x);
            }
        }
        Op::Dot { n, x, y, result, .. } => {
            write_result(result, values(x, n).zip(values(y, n)).map(|(x, y)| x * y).sum());
        }
        Op::Nrm2 { n, x, result, .. } => {
            // Scaled, so that the squares neither overflow nor vanish.
            let largest = values(x, n).fold(0.0, |largest, x| x.abs().max(largest));
            let scale = if largest > 0.0 && largest.is_finite() { largest } else { 1.0 };
            write_result(
                result,
                scale * values(x, n).map(|x| (x / scale).powi(2)).sum::<f64>().sqrt(),
            );
        }
        Op::Asum { n, x, result, .. } => write_result(result, values(x, n).map(f64::abs).sum()),
        Op::Iamax { n, x, result, .. } | Op::Iamin { n, x, result, .. } => {
            let sign = if matches!(op, Op::Iamax { .. }) { 1.0 } else { -1.0 };
            let ranked = values(x, n).map(|x| sign * x.abs()).zip(1..);
            let best = ranked.reduce(|best, next| if next.0 > best.0 { next } else { best });
            // SAFETY: the caller guarantees the validity of the result, which is an i32 here.
            unsafe { to_pointer::<i32>(result).write(best.map_or(0, |(_, position)| position)) };
        }
        Op::Gemv { m, n, alpha, a, x, beta, y, .. } => {
            let a = matrix(a, if a.transposed { [n, m] } else { [m, n] });
            let x = vector(x, a.column_count());
            let y = vector(y, a.row_count());
            multiply(scalar(alpha), a, x, scalar(beta), y, Cores::All);
        }
        Op::Ger { m, n, alpha, x, y, a, .. } => {
            let x = vector(x, m);
            let y = vector(y, n).transposed();
            multiply(scalar(alpha), x, y, T::ONE, matrix(a, [m, n]), Cores::All);
        }
        Op::Syrk { n, k, alpha, a, beta, c, triangle, .. } => {
            let c = matrix(c, [n, n]);
            let lower = if triangle == Triangle::Lower { c } else { c.transposed() };
            syrk_lower(T::round(alpha), matrix(a, [n, k]), T::round(beta), lower);
        }
        Op::Trsm { m, n, alpha, a, b, left, triangle, unit, .. } => {
            let alpha = T::round(alpha);
            let b = matrix(b, [m, n]);
            b.iterate_indices()
                .for_each(|(row, column)| b.set(row, column, get_scaled(alpha, b, row, column)));
            let lower = (triangle == Triangle::Lower) != a.transposed;
            if alpha == T::ZERO {
                return;
            }
            if left {
                solve(matrix(a, [m, m]), b, lower, unit);
            } else {
                solve(matrix(a, [n, n]).transposed(), b.transposed(), !lower, unit);
            }
        }
        _ => unreachable!("other routines are rejected when they are enqueued"),
    }
}

pub(super) fn syrk_lower<T: Real>(alpha: T, a: MatrixView<T>, beta: T, c: MatrixView<T>) {
    let n = c.row_count();
    for start in (0..n).step_by(BLOCK) {
        let end = n.min(start + BLOCK);
        let panel = a.row_range(start..end);
        let columns = c.column_range(start..end);
        let mut square = PackedMatrix::zeros([end - start; 2]);
        let square = square.as_view();
        let diagonal = columns.row_range(start..end);
        multiply(alpha, panel, panel.transposed(), T::ZERO, square, Cores::All);
        for (row, column) in square.iterate_indices().filter(|(row, column)| row >= column) {
            diagonal.set(
                row,
                column,
                square.get(row, column) + get_scaled(beta, diagonal, row, column),
            );
        }
        if end < n {
            let below = columns.row_range(end..n);
            multiply(alpha, a.row_range(end..n), panel.transposed(), beta, below, Cores::All);
        }
    }
}

/// b ← a⁻¹·b
pub(super) fn solve<T: Real>(a: MatrixView<T>, b: MatrixView<T>, lower: bool, unit: bool) {
    let n = a.row_count();
    if n > BLOCK {
        let (first, second) = if lower { (0..n / 2, n / 2..n) } else { (n / 2..n, 0..n / 2) };
        let block = |rows: &std::ops::Range<usize>, columns: &std::ops::Range<usize>| {
            a.row_range(rows.clone()).column_range(columns.clone())
        };
        let solved = b.row_range(first.clone());
        let rest = b.row_range(second.clone());
        solve(block(&first, &first), solved, lower, unit);
        multiply(T::ZERO - T::ONE, block(&second, &first), solved, T::ONE, rest, Cores::All);
        return solve(block(&second, &second), rest, lower, unit);
    }
    for (step, column) in b.iterate_indices() {
        let (row, solved_rows) = if lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
        let rest = b.get(row, column) - solved_rows.map(|j| a.get(row, j) * b.get(j, column)).sum();
        b.set(row, column, if unit { rest } else { rest / a.get(row, row) });
    }
}
