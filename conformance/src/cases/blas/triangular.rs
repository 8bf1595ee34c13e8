//! The routines that use one triangle of a matrix.

use corral_core::{DType, Triangle, Triangular};
use proptest::prelude::*;
use proptest::sample::select;

use super::layouts::{FLOAT_TYPES, Factor, MatrixLayout, Role, draw_offset, draw_sides};
use crate::cases::prelude::*;
use crate::numeric::{Access, F32, Format, Operands, with_input_context};
use crate::oracle::{HostTensor, Real, gemm, get_roundoff};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: syrk, trsm);
}

#[derive(Clone, Copy, Debug)]
struct Problem {
    /// The order of the square matrix, and the free extent of the other matrix.
    sizes: [usize; 2],
    layouts: [MatrixLayout; 2],
    triangle: Triangle,
    unit_diagonal: bool,
    factors: [Factor; 2],
    offset: usize,
}

impl Problem {
    fn is_in_triangle(&self, row: usize, column: usize) -> bool {
        row == column || (row < column) == (self.triangle == Triangle::Upper)
    }
}

/// Runs `check` on every pair of orders, on empty problems, and then on generated ones.
fn for_all_problems(cx: &Context, check: fn(&Context, Problem, DType) -> Outcome) -> Outcome {
    let orders = [MatrixLayout::ROW_MAJOR, MatrixLayout::COLUMN_MAJOR];
    let triangles = [Triangle::Upper, Triangle::Lower];
    for (index, sizes) in [[5, 3], [5, 3], [5, 3], [5, 3], [0, 3], [3, 0]].into_iter().enumerate() {
        let problem = Problem {
            sizes,
            layouts: [index % 2, index / 2 % 2].map(|order| orders[order].with_gap(2)),
            triangle: triangles[index / 3],
            unit_diagonal: index == 1,
            factors: [Factor::on_host(-2.0), Factor::on_host(index as f64)],
            offset: 0,
        };
        with_input_context(problem, check(cx, problem, DType::F32))?;
    }
    let parts = (
        draw_sides(),
        [MatrixLayout::draw(), MatrixLayout::draw()],
        select(triangles.to_vec()),
        any::<bool>(),
        [Factor::draw(), Factor::draw()],
        draw_offset(),
    );
    let problems = parts.prop_map(|(sizes, layouts, triangle, unit_diagonal, factors, offset)| {
        Problem { sizes, layouts, triangle, unit_diagonal, factors, offset }
    });
    cx.for_all(Effort::new(20), problems, |problem| {
        FLOAT_TYPES.iter().try_for_each(|dtype| check(cx, *problem, *dtype))
    })
}

fn syrk(cx: &Context) -> Outcome {
    for_all_problems(cx, check_syrk)
}

fn check_syrk(cx: &Context, problem: Problem, dtype: DType) -> Outcome {
    let Problem { sizes: [n, k], layouts, triangle, factors: [alpha, beta], offset, .. } = problem;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset, ..F32 };
    let (a, a_view) = layouts[0].add_matrix(&operands, "A", Role::Input, format, [1, n, k])?;
    let is_written = |index: &[usize]| problem.is_in_triangle(index[1], index[2]);
    let random = operands.draw(&[1, n, n]);
    let initial = HostTensor::from_fn(&random.shape, |index| {
        if is_written(index) && beta.value == 0.0 { f64::NAN } else { random[index].value }
    });
    let strides = layouts[1].compute_strides([1, n, n]);
    let c = operands.add_strided("C", Access::Write, format, &strides, &initial)?;
    let factors = (alpha.upload(&operands, format)?, beta.upload(&operands, format)?);
    let c_view = layouts[1].make_view(&c);
    operands.submit(|s| s.blas().syrk(factors.0, &a_view, factors.1, &c_view, triangle))?;
    let transposed = HostTensor::from_fn(&[k, n], |index| a.values[&[0, index[1], index[0]]]);
    let sums = gemm::multiply(&a.values, &transposed);
    let full = gemm::scale_and_add(alpha.value, &sums, beta.value, &c.values);
    let element = |index: &[usize]| if is_written(index) { full[index] } else { c.values[index] };
    operands.check(&c, &HostTensor::from_fn(&full.shape, element))
}

fn trsm(cx: &Context) -> Outcome {
    for_all_problems(cx, check_trsm)
}

fn check_trsm(cx: &Context, problem: Problem, dtype: DType) -> Outcome {
    let Problem { sizes: [m, n], layouts, triangle, unit_diagonal, factors: [alpha, _], .. } =
        problem;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset: problem.offset, ..F32 };
    // A dominant diagonal keeps the problem well conditioned. What must not be read is NaN.
    let random = operands.draw(&[1, m, m]);
    let values = HostTensor::from_fn(&random.shape, |index| match (index[1], index[2]) {
        (row, column) if !problem.is_in_triangle(row, column) => f64::NAN,
        (row, column) if row != column => random[index].value / m as f64,
        _ if unit_diagonal => f64::NAN,
        _ => random[index].value + random[index].value.signum(),
    });
    let strides = layouts[0].compute_strides([1, m, m]);
    let a = operands.add_strided("A", Access::Read, format, &strides, &values)?;
    let (b, b_view) = layouts[1].add_matrix(&operands, "B", Role::Updated, format, [1, m, n])?;
    let a_view = Triangular::new(layouts[0].make_view(&a), triangle);
    let a_view = if unit_diagonal { a_view.with_unit_diagonal() } else { a_view };
    let factor = alpha.upload(&operands, format)?;
    // Transposing twice must change nothing.
    operands.submit(|s| s.blas().trsm(factor, &a_view.transposed().transposed(), &b_view))?;

    let mut x = vec![Real::default(); m * n];
    for step in 0..m {
        let row = if triangle == Triangle::Lower { step } else { m - 1 - step };
        for column in 0..n {
            let solved = (0..m).filter(|i| *i != row && problem.is_in_triangle(row, *i));
            let terms = solved.map(|i| a.values.data[row * m + i] * x[i * n + column] * -1.0);
            let remainder: Real =
                terms.chain([gemm::scale(alpha.value, b.values.data[row * n + column])]).sum();
            x[row * n + column] =
                if unit_diagonal { remainder } else { remainder / a.values.data[row * m + row] };
        }
    }
    operands.check(&b, &HostTensor::new(&[m, n], &x))
}
