//! Reductions, softmax and norms.

use corral_core::{DType, Norm, Reduction};
use proptest::prelude::*;
use proptest::sample::select;

use super::{EFFORT, draw_shapes};
use crate::cases::prelude::*;
use crate::numeric::{BF16, F16, F32, Format, Operands, Order, check_each, extents};
use crate::oracle::norm::{self, Method};
use crate::oracle::{HostTensor, reduce};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: reductions, softmaxes, norms);
    add!(group.once: large_reductions, large_softmaxes, large_norms, group_norms);
    add!(group.once: softmax_keeps_its_digits, norms_keep_their_digits, extremes_keep_nans);
    add!(group.once: reductions_at_model_sizes);
}

fn list_reduced_axes(shape: &[usize], reduced: &[usize]) -> Vec<usize> {
    (0..shape.len()).filter(|axis| reduced[*axis] == 1).collect()
}

fn check_reduction(
    cx: &Context,
    reduction: Reduction,
    shape: &[usize],
    reduced: &[usize],
    format: Format,
) -> Outcome {
    let operands = Operands::new(cx);
    let x = operands.add_random("x", format, shape)?;
    let y = operands.add_output("y", format, reduced)?;
    operands.submit(|s| super::get_portable_ops(s).reduce(reduction, &x.tensor, &y.tensor))?;
    operands.check(&y, &reduce::reduce(reduction, &x.values, reduced))
}

fn reductions(cx: &Context) -> Outcome {
    use Reduction::*;
    let inputs =
        (select(vec![Sum, Product, Min, Max, Average]), draw_shapes(), Format::draw_strided());
    cx.for_all(EFFORT, inputs, |(reduction, (shape, reduced), format)| {
        check_reduction(cx, *reduction, shape, reduced, *format)
    })
}

/// Along rows and down columns, each with the terms split across several blocks.
fn large_reductions(cx: &Context) -> Outcome {
    check_reduction(cx, Reduction::Sum, &[600, 264], &[264], BF16)?;
    check_reduction(cx, Reduction::Max, &[2, 40_000], &[2, 1], F32)?;
    check_reduction(cx, Reduction::Average, &[7, 3, 1301], &[3, 1], F16)
}

fn check_softmax(
    cx: &Context,
    is_log: bool,
    [shape, reduced]: [&[usize]; 2],
    format: Format,
) -> Outcome {
    let operands = Operands::new(cx);
    let axes = list_reduced_axes(shape, reduced);
    let x = operands.add_input("x", format, &(operands.draw(shape) * 4.0))?;
    let dy = operands.add_random("dy", format, shape)?;
    let expected = reduce::softmax(is_log, &x.values, reduced);
    let saved = operands.add_input("saved y", format, &expected)?;
    let y = operands.add_output("y", format, shape)?;
    let dx = operands.add_output("dx", format, shape)?;
    operands.submit(|s| {
        if is_log {
            super::get_portable_ops(s).log_softmax(&axes, &x.tensor, &y.tensor)?;
            super::get_portable_ops(s).log_softmax_backward(
                &axes,
                &saved.tensor,
                &dy.tensor,
                &dx.tensor,
            )
        } else {
            super::get_portable_ops(s).softmax(&axes, &x.tensor, &y.tensor)?;
            super::get_portable_ops(s).softmax_backward(
                &axes,
                &saved.tensor,
                &dy.tensor,
                &dx.tensor,
            )
        }
    })?;
    operands.check(&y, &expected)?;
    operands.check(&dx, &reduce::softmax_backward(is_log, [&saved.values, &dy.values], reduced))
}

fn softmaxes(cx: &Context) -> Outcome {
    cx.for_all(
        EFFORT,
        (any::<bool>(), draw_shapes(), Format::draw_strided()),
        |(is_log, (shape, reduced), format)| {
            check_softmax(cx, *is_log, [shape, reduced], format.with_dtype(DType::F32))
        },
    )
}

fn large_softmaxes(cx: &Context) -> Outcome {
    check_softmax(cx, false, [&[5, 4104], &[5, 1]], BF16)?;
    check_softmax(cx, true, [&[1100, 36], &[1, 36]], F32)
}

/// Through both `ops()` and `dnn()`, whichever implementation runs.
fn softmax_keeps_its_digits(cx: &Context) -> Outcome {
    let masked = f64::NEG_INFINITY;
    let rows = [
        [0.0, -17.25, masked],
        [1e4, 1e4 - 40.0, -1e4],
        [-3e38, -3e38, masked],
        [5.0, f64::NAN, 0.0],
    ];
    let log_probability = |gap: f64| -(-gap).exp().ln_1p();
    let log_half = -2f64.ln();
    let expected = [
        [log_probability(17.25), log_probability(17.25) - 17.25, masked],
        [log_probability(40.0), -40.0, -2e4],
        [log_half, log_half, masked],
        [f64::NAN; 3],
    ];
    let expected = HostTensor::new(&[4, 3, 1, 1], &expected.concat());
    let expected = expected.map(|y| y.add_error(64.0 * y.value.abs()));
    let operands = Operands::new(cx);
    let x = operands.add_input("x", F32, &HostTensor::new(&expected.shape, &rows.concat()))?;
    let ops_y = operands.add_output("ops' y", F32, &expected.shape)?;
    let dnn_y = operands.add_output("dnn's y", F32, &expected.shape)?;
    operands.submit(|s| {
        super::get_portable_ops(s).log_softmax(&[1], &x.tensor, &ops_y.tensor)?;
        s.dnn().log_softmax(&x.to_4d(), &dnn_y.to_4d())
    })?;
    operands.check(&ops_y, &expected)?;
    operands.check(&dnn_y, &expected)
}

fn extremes_keep_nans(cx: &Context) -> Outcome {
    let values = HostTensor::new(&[2, 2], &[f64::NAN, 1.0, 2.0, f64::NAN]);
    check_each([Reduction::Min, Reduction::Max], |&reduction| {
        let operands = Operands::new(cx);
        let x = operands.add_input("x", F32, &values)?;
        let y = operands.add_inout("y", F32, &HostTensor::new(&[2, 1], &[7.0]))?;
        operands.submit(|s| super::get_portable_ops(s).reduce(reduction, &x.tensor, &y.tensor))?;
        operands.check_exact(&y, &[f64::NAN])
    })
}

#[derive(Clone, Copy, Debug)]
struct NormProblem<'a> {
    method: Method,
    /// A group norm's shapes are `[n, groups, channels per group, …]`. The device gets the second and
    /// third dimensions merged.
    is_grouped: bool,
    /// The shapes of x, of the statistics and of the parameters.
    shapes: [&'a [usize]; 3],
    saves_statistics: bool,
    format: Format,
}

impl<'a> NormProblem<'a> {
    fn new(shapes: [&'a [usize]; 3], saves_statistics: bool, format: Format) -> Self {
        Self { method: Method::TwoPass, is_grouped: false, shapes, saves_statistics, format }
    }
}

const EPSILON: f64 = 1.0 / 64.0;

fn check_norm(cx: &Context, problem: &NormProblem) -> Outcome {
    let NormProblem { method, is_grouped, shapes, saves_statistics, format } = *problem;
    let [shape, reduced, parameter_shape] = shapes;
    let merge_groups = |shape: &[usize]| match is_grouped {
        true => [&[shape[0], shape[1] * shape[2]], &shape[3..]].concat(),
        false => shape.to_vec(),
    };
    let operands = Operands::new(cx);
    let x = operands.add_random("x", format, &merge_groups(shape))?;
    let dy = operands.add_random("dy", format, &x.values.shape)?;
    let scale = operands.add_random("scale", format, &merge_groups(parameter_shape))?;
    let bias = operands.add_random("bias", format, &scale.values.shape)?;
    let y = operands.add_output("y", format, &x.values.shape)?;
    let dx = operands.add_output("dx", format, &x.values.shape)?;
    let dscale = operands.add_output("dscale", F32, &scale.values.shape)?;
    let dbias = operands.add_output("dbias", F32, &scale.values.shape)?;
    let mean =
        operands.add_output("mean", F32, if is_grouped { &reduced[..2] } else { reduced })?;
    let inverse_std = operands.add_output("inverse_std", F32, &mean.values.shape)?;
    let mut norm = match method {
        _ if is_grouped => Norm::group(shape[1]),
        Method::Rms => Norm::rms(&list_reduced_axes(shape, reduced)),
        _ => Norm::layer(&list_reduced_axes(shape, reduced)),
    };
    norm =
        norm.with_epsilon(EPSILON).with_scale(scale.tensor.clone()).with_bias(bias.tensor.clone());
    if saves_statistics {
        norm = norm.with_statistics(mean.tensor.clone(), inverse_std.tensor.clone());
    }
    operands.submit(|s| {
        super::get_portable_ops(s).normalize(&norm, &x.tensor, &y.tensor)?;
        let [dscale, dbias] = [&dscale.tensor, &dbias.tensor].map(Some);
        super::get_portable_ops(s)
            .normalize_backward(&norm, &x.tensor, &dy.tensor, &dx.tensor, dscale, dbias)
    })?;

    let [x, dy] = &[x, dy].map(|operand| operand.values.reshape(shape));
    let [scale, bias] = &[scale, bias].map(|operand| operand.values.reshape(parameter_shape));
    let oracle = norm::Norm::new(method, x, reduced, EPSILON);
    operands.check(&y, &oracle.forward([x, scale, bias]))?;
    if saves_statistics && !shape.contains(&0) {
        operands.check(&mean, &oracle.mean)?;
        operands.check(&inverse_std, &oracle.compute_inverse_std())?;
    }
    let mut gradients = [dx, dscale, dbias].into_iter().zip(oracle.backward([x, scale, dy]));
    gradients.try_for_each(|(actual, expected)| operands.check(&actual, &expected))
}

fn norms(cx: &Context) -> Outcome {
    let methods = select(&[Method::Rms, Method::TwoPass][..]);
    let inputs = (methods, any::<[bool; 2]>(), draw_shapes(), Format::draw_strided());
    cx.for_all(EFFORT, inputs, |(method, [is_layer, saves], (shape, reduced), format)| {
        let [shape, reduced] = [shape, reduced].map(|shape| &shape[..shape.len().min(4)]);
        // A layer norm's parameters vary along the reduced axes, and a batch norm's along the others.
        let complement = shape.iter().zip(reduced).map(|(&n, &m)| if m == 1 { n } else { 1 });
        let parameters = if *is_layer { complement.collect() } else { reduced.to_vec() };
        let format = format.with_dtype(DType::F32);
        let problem = NormProblem::new([shape, reduced, &parameters], *saves, format);
        check_norm(cx, &NormProblem { method: *method, ..problem })
    })
}

fn large_norms(cx: &Context) -> Outcome {
    let layer = NormProblem::new([&[40, 520], &[40, 1], &[520]], false, BF16);
    let format = F16.with_order(Order::ChannelsLast);
    let batch = NormProblem::new([&[3, 16, 1500], &[1, 16, 1], &[16, 1]], true, format);
    check_each([layer, batch], |problem| check_norm(cx, problem))
}

/// A sum, a softmax and a norm, along the rows or the columns of a matrix.
fn reductions_at_model_sizes(cx: &Context) -> Outcome {
    let formats = select(Format::PACKED);
    let inputs = (extents::draw_matrix().prop_shuffle(), 0..2usize, formats);
    cx.for_all(extents::EFFORT, inputs, |&(shape, axis, format)| {
        let mut reduced = shape;
        let mut parameters = shape;
        reduced[axis] = 1;
        parameters[1 - axis] = 1;
        check_reduction(cx, Reduction::Sum, &shape, &reduced, format)?;
        check_softmax(cx, false, [&shape, &reduced], format)?;
        check_norm(cx, &NormProblem::new([&shape, &reduced, &parameters], true, format))
    })
}

fn group_norms(cx: &Context) -> Outcome {
    let inputs = [(2, 3, F32), (1, 4, F32.with_order(Order::ChannelsLast)), (5, 1, F32)];
    check_each(inputs, |&(groups, channels, format)| {
        let shapes = [[3, groups, channels, 7], [3, groups, 1, 1], [1, groups, channels, 1]];
        let problem = NormProblem::new([&shapes[0], &shapes[1], &shapes[2]], groups == 2, format);
        check_norm(cx, &NormProblem { is_grouped: true, ..problem })
    })
}

/// A variance computed as E[x²] − E[x]² would lose all precision here. The norm runs in place.
fn norms_keep_their_digits(cx: &Context) -> Outcome {
    let operands = Operands::new(cx);
    let signs = HostTensor::new(&[1, 400], &[1.0, -1.0]);
    let x = operands.add_inout("x", F32, &(&signs + 3e4))?;
    let norm = Norm::layer(&[1]).with_epsilon(0.0);
    operands.submit(|s| super::get_portable_ops(s).normalize(&norm, &x.tensor, &x.tensor))?;
    // The rounding error of the mean is proportional to its magnitude.
    operands.check(&x, &signs.map(|sign| sign.add_error(1e5)))
}
