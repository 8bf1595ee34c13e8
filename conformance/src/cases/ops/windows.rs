//! Convolution and pooling in one to three dimensions.

use corral_core::{Activation, DType, Epilogue, Math, PoolingKind, Window};
use proptest::prelude::*;

use super::EFFORT;
use crate::cases::prelude::*;
use crate::numeric::{BF16, F16, F32, Format, Operands, Order::ChannelsLast, check_each};
use crate::oracle::window::{Axis, Geometry};
use crate::oracle::{activation, convolution, pool};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: pools, convolutions, library_convolutions);
    add!(group.once: large_pools, large_convolutions);
}

const fn make_axis(input: usize, kernel_size: usize, stride: usize) -> Axis {
    Axis { input, kernel_size, stride, dilation: 1, padding: [kernel_size / 2; 2] }
}

fn draw_geometry() -> impl Strategy<Value = Geometry> {
    let parts = (0..4usize, 1..4usize, 1..4usize, 1..3usize, [0..3usize, 0..3]);
    let axis = parts.prop_map(|(extra, kernel_size, stride, dilation, padding)| {
        let input = ((kernel_size - 1) * dilation + 1).saturating_sub(padding[0]).max(1) + extra;
        Axis { input, kernel_size, stride, dilation, padding }
    });
    (prop::collection::vec(axis, 1..=3), any::<bool>())
        .prop_map(|(axes, ceiling_mode)| Geometry { axes, ceiling_mode })
}

fn make_window(geometry: &Geometry) -> Window {
    let collect = |field: fn(&Axis) -> usize| geometry.make_shape(&[], field);
    Window::default()
        .with_stride(&collect(|axis| axis.stride))
        .with_dilation(&collect(|axis| axis.dilation))
        .with_padding(&collect(|axis| axis.padding[0]), &collect(|axis| axis.padding[1]))
        .with_ceiling_mode(geometry.ceiling_mode)
}

/// The kind, the window, the batch size and the channel count, and the format.
type Pool = (PoolingKind, Geometry, [usize; 2], Format);

fn check_pool(cx: &Context, &(kind, ref geometry, leading, format): &Pool) -> Outcome {
    let operands = Operands::new(cx);
    let x = operands.add_random("x", format, &geometry.make_shape(&leading, |axis| axis.input))?;
    let expected = pool::forward(kind, geometry, &x.values);
    let dy = operands.add_random("dy", format, &expected.shape)?;
    let y = operands.add_output("y", format, &expected.shape)?;
    let dx = operands.add_output("dx", format, &x.values.shape)?;
    let kernel_size = geometry.make_shape(&[], |axis| axis.kernel_size);
    let window = make_window(geometry);
    operands.submit(|s| {
        super::get_portable_ops(s).pool(kind, &kernel_size, &window, &x.tensor, &y.tensor)?;
        super::get_portable_ops(s).pool_backward(
            kind,
            &kernel_size,
            &window,
            &x.tensor,
            &dy.tensor,
            &dx.tensor,
        )
    })?;
    operands.check(&y, &expected)?;
    operands.check(&dx, &pool::backward(kind, geometry, [&x.values, &dy.values], DType::F32))
}

fn draw_f32_format() -> impl Strategy<Value = Format> {
    Format::draw_strided().prop_map(|format| format.with_dtype(DType::F32))
}

fn pools(cx: &Context) -> Outcome {
    use PoolingKind::*;
    let kinds = prop::sample::select(vec![Max, Average, AverageExcludingPadding]);
    let inputs = (kinds, draw_geometry(), [0..3usize, 1..4], draw_f32_format());
    cx.for_all(EFFORT, inputs, |pool| check_pool(cx, pool))
}

fn large_pools(cx: &Context) -> Outcome {
    let strided = Geometry::new(&[make_axis(11, 3, 2), make_axis(14, 3, 2)]);
    let global = Geometry::new(&[Axis { padding: [0, 0], ..make_axis(7, 7, 1) }; 2]);
    check_pool(cx, &(PoolingKind::Max, strided.clone(), [2, 24], BF16.with_order(ChannelsLast)))?;
    check_pool(cx, &(PoolingKind::Average, strided, [2, 8], F32.with_order(ChannelsLast)))?;
    check_pool(cx, &(PoolingKind::Average, global, [2, 16], F16.with_order(ChannelsLast)))
}

/// The window; the batch size, the group count, and the inputs and outputs per group; the format.
type Convolution = (Geometry, [usize; 4], Format);

/// The forward pass with a bias, a residual and a ReLU, and both gradients.
fn check_convolution(cx: &Context, problem: &Convolution, is_portable: bool) -> Outcome {
    let (ref geometry, [batch, groups, inputs, outputs], format) = *problem;
    let x_shape = geometry.make_shape(&[batch, groups * inputs], |axis| axis.input);
    let w_shape = geometry.make_shape(&[groups * outputs, inputs], |axis| axis.kernel_size);
    let operands = Operands::new(cx);
    let x = operands.add_random("x", format, &x_shape)?;
    let w = operands.add_random("w", format, &w_shape)?;
    let bias = operands.add_random("bias", format, &geometry.make_shape(&w_shape[..1], |_| 1))?;
    let sums = convolution::forward(geometry, &x.values, &w.values);
    let dy = operands.add_random("dy", format, &sums.shape)?;
    let y = operands.add_output("y", format, &sums.shape)?;
    let dx = operands.add_output("dx", format, &x_shape)?;
    let dw = operands.add_output("dw", format, &w_shape)?;
    let epilogue = Epilogue::default()
        .with_bias(bias.tensor.clone())
        .with_residual(1.0, dy.tensor.clone())
        .with_activation(Activation::Relu);
    let window = &make_window(geometry);
    operands.submit(|s| {
        let ops = s.ops().with_math(Math::default().with_portable(is_portable));
        ops.convolution(window, &x.tensor, &w.tensor, &epilogue, &y.tensor)?;
        ops.transposed_convolution(
            window,
            &dy.tensor,
            &w.tensor,
            &Epilogue::default(),
            &dx.tensor,
        )?;
        ops.convolution_backward_weights(window, &x.tensor, &dy.tensor, &dw.tensor)
    })?;
    // A library may store the sums before the epilogue, and partial sums of a gradient.
    let partial = if is_portable { DType::F32 } else { format.dtype };
    let sums = sums.map(|sum| sum.round_to(partial)) + &bias.values + &dy.values;
    operands
        .check(&y, &sums.map(|x| activation::forward(Activation::Relu, x).add_error(x.error)))?;
    let gradients = convolution::backward(geometry, [&x.values, &w.values, &dy.values], partial);
    operands.check(&dx, &gradients[0])?;
    operands.check(&dw, &gradients[1])
}

fn convolutions(cx: &Context) -> Outcome {
    let inputs = (draw_geometry(), [0..3usize, 1..3, 1..4, 1..4], draw_f32_format());
    cx.for_all(Effort::new(8), inputs, |problem| check_convolution(cx, problem, true))
}

/// Shapes that the libraries support, in two dimensions and in one.
fn library_convolutions(cx: &Context) -> Outcome {
    let image = Geometry::new(&[make_axis(6, 3, 1), make_axis(5, 3, 1)]);
    let signal = Geometry::new(&[make_axis(9, 3, 2)]);
    let problems =
        [(image, [2, 1, 8, 16], F16.with_order(ChannelsLast)), (signal, [2, 2, 3, 2], F32)];
    check_each(problems, |problem| check_convolution(cx, problem, false))
}

/// Tiles with and without vectorized loads, and a split-K gradient of the filter.
fn large_convolutions(cx: &Context) -> Outcome {
    let uneven = Axis { padding: [0, 2], dilation: 2, ..make_axis(9, 2, 1) };
    let image = Geometry::new(&[make_axis(13, 3, 2), uneven]);
    let problems = [
        (image, [3, 1, 16, 72], BF16.with_order(ChannelsLast)),
        (Geometry::new(&[make_axis(4, 3, 1), make_axis(5, 1, 2), uneven]), [1, 2, 9, 10], F32),
        (Geometry::new(&[make_axis(2100, 3, 1)]), [2, 2, 1, 2], F16),
    ];
    check_each(problems, |problem| check_convolution(cx, problem, true))
}
