//! BLAS levels 1 and 2.

use corral_core::DType;
use proptest::prelude::*;

use super::layouts::{
    FLOAT_TYPES, Factor, MatrixLayout, Role, add_vector, draw_offset, draw_sides,
};
use crate::cases::prelude::*;
use crate::numeric::{Access, F32, Format, Operands, extents};
use crate::oracle::{HostTensor, Real, gemm, get_roundoff};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: axpy_and_scal, copy_and_swap, reductions, extremes, gemv, ger);
    add!(group.add_eager_and_graph_cases: empty_vectors, gemv_with_beta_zero_ignores_nans);
}

const EFFORT: Effort = Effort::new(24);

#[derive(Clone, Copy, Debug)]
struct Level1 {
    len: usize,
    increments: [usize; 2],
    alpha: Factor,
    offset: usize,
}

/// Runs `check` on generated vectors of both types. A reduction of the longest needs several blocks.
fn for_all_vectors(cx: &Context, check: fn(&Context, Level1, DType) -> Outcome) -> Outcome {
    let len = prop_oneof![6 => 0..70usize, 1 => 70..2500usize, 1 => extents::draw_row_length()];
    let vectors = (len, [1..4usize, 1..4usize], Factor::draw(), draw_offset())
        .prop_map(|(len, increments, alpha, offset)| Level1 { len, increments, alpha, offset });
    cx.for_all(EFFORT, vectors, |input| {
        FLOAT_TYPES.iter().try_for_each(|dtype| check(cx, *input, *dtype))
    })
}

fn axpy_and_scal(cx: &Context) -> Outcome {
    for_all_vectors(cx, check_axpy_and_scal)
}

fn check_axpy_and_scal(cx: &Context, input: Level1, dtype: DType) -> Outcome {
    let Level1 { len, increments: [incx, incy], alpha, offset } = input;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset, ..F32 };
    let (x, x_view) = add_vector(&operands, "x", Role::Input, format, [len, incx])?;
    let (y, y_view) = add_vector(&operands, "axpy's y", Role::Updated, format, [len, incy])?;
    let (z, z_view) = add_vector(&operands, "scal's x", Role::Updated, format, [len, incx])?;
    let factor = alpha.upload(&operands, format)?;
    operands.submit(|s| {
        s.blas().axpy(factor.clone(), x_view, y_view)?;
        s.blas().scal(factor, z_view)
    })?;
    operands.check(&y, &gemm::scale_and_add(alpha.value, &x.values, 1.0, &y.values))?;
    operands.check(&z, &z.values.map(|z| gemm::scale(alpha.value, z)))
}

fn copy_and_swap(cx: &Context) -> Outcome {
    for_all_vectors(cx, check_copy_and_swap)
}

fn check_copy_and_swap(cx: &Context, input: Level1, dtype: DType) -> Outcome {
    let Level1 { len, increments: [incx, incy], offset, .. } = input;
    let operands = Operands::new(cx).with_roundoff(0.0);
    let format = Format { dtype, offset, ..F32 };
    let (x, x_view) = add_vector(&operands, "x", Role::Updated, format, [len, incx])?;
    let (y, y_view) = add_vector(&operands, "y", Role::Updated, format, [len, incy])?;
    let (copy, copy_view) = add_vector(&operands, "copy", Role::Overwritten, format, [len, incy])?;
    operands.submit(|s| {
        s.blas().copy(&x_view, copy_view)?;
        s.blas().swap(x_view, y_view)
    })?;
    operands.check(&copy, &x.values)?;
    operands.check(&x, &y.values)?;
    operands.check(&y, &x.values)
}

fn reductions(cx: &Context) -> Outcome {
    for_all_vectors(cx, check_reductions)
}

fn check_reductions(cx: &Context, input: Level1, dtype: DType) -> Outcome {
    let Level1 { len, increments: [incx, incy], offset, .. } = input;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset, ..F32 };
    let (x, x_view) = add_vector(&operands, "x", Role::Input, format, [len, incx])?;
    let (y, y_view) = add_vector(&operands, "y", Role::Input, format, [len, incy])?;
    let (results, _) =
        add_vector(&operands, "dot, nrm2 and asum", Role::Overwritten, format, [3, 2])?;
    let result = |index: usize| results.tensor.buffer().view(2 * index..=2 * index);
    operands.submit(|s| {
        s.blas().dot(&x_view, y_view, result(0)?)?;
        s.blas().nrm2(&x_view, result(1)?)?;
        s.blas().asum(&x_view, result(2)?)
    })?;
    let sum = |terms: HostTensor| terms.sum_to(&[]).data[0];
    let x = &x.values;
    let expected = [sum(x * &y.values), sum(x * x).sqrt(), sum(x.map(Real::abs))];
    operands.check(&results, &HostTensor::new(&[3], &expected))
}

fn extremes(cx: &Context) -> Outcome {
    for_all_vectors(cx, check_extremes)
}

fn check_extremes(cx: &Context, input: Level1, dtype: DType) -> Outcome {
    let Level1 { len, increments: [incx, _], offset, .. } = input;
    let operands = Operands::new(cx).with_roundoff(0.0);
    let format = Format { dtype, offset, ..F32 };
    // Several elements have each magnitude, and the result must be the lowest index.
    let level_count = (len / 3).max(1) as f64;
    let mut values = operands.draw(&[len]).map(|x| (x.value * level_count).round().into());
    // Random values would almost never have their only maximum in the last element.
    if len % 3 == 2 {
        values.data[len - 1].value = -level_count - 1.0;
    }
    let x = operands.add_strided("x", Access::Read, format, &[incx], &values)?;
    let x = corral_core::Vector::strided(x.tensor.buffer(), len, incx);
    let format = format.with_dtype(DType::I32);
    let (results, _) = add_vector(&operands, "iamax and iamin", Role::Overwritten, format, [2, 2])?;
    let indices = results.tensor.buffer().typed::<i32>()?;
    operands.submit(|s| {
        s.blas().iamax(&x, &indices.view(..1)?)?;
        s.blas().iamin(&x, &indices.view(2..)?)
    })?;
    let find_minimum = |sign: f64| {
        let key = |index: &usize| sign * values.data[*index].value.abs();
        (0..len).min_by(|a, b| key(a).total_cmp(&key(b))).map_or(-1.0, |index| index as f64)
    };
    operands.check_exact(&results, &[find_minimum(-1.0), find_minimum(1.0)])
}

#[derive(Clone, Copy, Debug)]
struct Level2 {
    shape: [usize; 2],
    layout: MatrixLayout,
    increments: [usize; 2],
    factors: [Factor; 2],
    offset: usize,
}

impl Level2 {
    fn new(shape: [usize; 2], layout: MatrixLayout, factors: [Factor; 2]) -> Self {
        Self { shape, layout, increments: [1, 2], factors, offset: 0 }
    }
}

fn for_all_matrices(cx: &Context, check: fn(&Context, Level2, DType) -> Outcome) -> Outcome {
    let factors = [Factor::draw(), Factor::draw()];
    let inputs =
        (draw_sides(), MatrixLayout::draw(), [1..4usize, 1..4usize], factors, draw_offset())
            .prop_map(|(shape, layout, increments, factors, offset)| Level2 {
                shape,
                layout,
                increments,
                factors,
                offset,
            });
    cx.for_all(EFFORT, inputs, |input| {
        FLOAT_TYPES.iter().try_for_each(|dtype| check(cx, *input, *dtype))
    })
}

fn gemv(cx: &Context) -> Outcome {
    for_all_matrices(cx, check_gemv)
}

fn check_gemv(cx: &Context, input: Level2, dtype: DType) -> Outcome {
    let Level2 { shape: [m, n], layout, increments, factors: [alpha, beta], offset } = input;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset, ..F32 };
    let (a, a_view) = layout.add_matrix(&operands, "A", Role::Input, format, [1, m, n])?;
    let (x, x_view) = add_vector(&operands, "x", Role::Input, format, [n, increments[0]])?;
    let (y, y_view) =
        add_vector(&operands, "y", Role::from_beta(beta), format, [m, increments[1]])?;
    let factors = (alpha.upload(&operands, format)?, beta.upload(&operands, format)?);
    operands.submit(|s| s.blas().gemv(factors.0, &a_view, x_view, factors.1, y_view))?;
    let sums = gemm::multiply(&a.values, &x.values.reshape(&[n, 1])).reshape(&[m]);
    operands.check(&y, &gemm::scale_and_add(alpha.value, &sums, beta.value, &y.values))
}

fn gemv_with_beta_zero_ignores_nans(cx: &Context) -> Outcome {
    for layout in [MatrixLayout::ROW_MAJOR.with_gap(1), MatrixLayout::COLUMN_MAJOR.with_gap(3)] {
        for beta in [Factor::on_host(0.0), Factor::on_device(0.0)] {
            let input = Level2::new([5, 7], layout, [Factor::on_host(-2.0), beta]);
            check_gemv(cx, input, DType::F32)?;
        }
    }
    Ok(())
}

fn ger(cx: &Context) -> Outcome {
    for_all_matrices(cx, check_ger)
}

fn check_ger(cx: &Context, input: Level2, dtype: DType) -> Outcome {
    let Level2 { shape: [m, n], layout, increments, factors: [alpha, _], offset } = input;
    let operands = Operands::new(cx).with_roundoff(get_roundoff(dtype));
    let format = Format { dtype, offset, ..F32 };
    let (x, x_view) = add_vector(&operands, "x", Role::Input, format, [m, increments[0]])?;
    let (y, y_view) = add_vector(&operands, "y", Role::Input, format, [n, increments[1]])?;
    let (a, a_view) = layout.add_matrix(&operands, "A", Role::Updated, format, [1, m, n])?;
    let factor = alpha.upload(&operands, format)?;
    operands.submit(|s| s.blas().ger(factor, x_view, y_view, &a_view))?;
    let outer = gemm::multiply(&x.values.reshape(&[m, 1]), &y.values.reshape(&[1, n]));
    operands.check(&a, &gemm::scale_and_add(alpha.value, &outer, 1.0, &a.values))
}

/// An empty sum is zero, so results are still written and y is still scaled.
fn empty_vectors(cx: &Context) -> Outcome {
    let empty = Level1 { len: 0, increments: [1, 2], alpha: Factor::on_host(3.0), offset: 0 };
    for check in [check_axpy_and_scal, check_copy_and_swap, check_reductions, check_extremes] {
        check(cx, empty, DType::F32)?;
    }
    for (shape, beta) in [([0, 3], 1.0), ([3, 0], 0.0), ([3, 0], -2.0)] {
        let input = Level2::new(shape, MatrixLayout::ROW_MAJOR, [3.0, beta].map(Factor::on_host));
        check_gemv(cx, input, DType::F32)?;
        check_ger(cx, input, DType::F32)?;
    }
    Ok(())
}
