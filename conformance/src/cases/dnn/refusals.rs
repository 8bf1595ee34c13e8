//! Invalid arguments are rejected before they reach a library, which might crash on them.

use corral_core::Layout::{Nchw, Nhwc};
use corral_core::{Activation, BatchNorm, Convolution, LayerNorm, Pooling, PoolingKind, Tensor};

use super::Shape;
use crate::cases::prelude::*;
use crate::numeric::{assert_invalid, assert_rejected};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: wrong_windows, wrong_shapes, wrong_types_and_layouts, wrong_settings);
    add!(group.add_eager_and_graph_cases: aliased_outputs, operand_of_another_device);
    add!(group.once: tensors_that_do_not_fit);
}

const IMAGE: Shape = [1, 2, 3, 4];
const CHANNELS: Shape = [1, 2, 1, 1];
const ONES: [f32; 64] = [1.0; 64];

/// Three buffers of ones, which rejected calls must not change.
fn with_buffers(
    cx: &Context,
    calls: impl FnOnce(&Stream, &[Buffer<f32>; 3]) -> Outcome,
) -> Outcome {
    let ones = || cx.stream.upload(&ONES);
    let buffers = [ones()?, ones()?, ones()?];
    cx.submit(|stream| Ok(calls(stream, &buffers)))??;
    buffers.iter().try_for_each(|buffer| cx.assert_buffer_eq(buffer, &ONES))?;
    let [a, b] = [&buffers[0], &buffers[1]].map(|buffer| to_nchw(buffer, [1, 64, 1, 1]));
    cx.submit(|stream| stream.dnn().add(&a, &b, &a))?;
    cx.assert_buffer_eq(&buffers[0], &[2.0; 64])
}

fn to_nchw(buffer: &Buffer<f32>, shape: Shape) -> Tensor {
    Tensor::new(buffer, shape, Nchw).expect("every shape here fits its buffer")
}

/// A batch norm of two channels, within `buffer`.
fn make_batch_norm(buffer: &Buffer<f32>) -> Result<BatchNorm> {
    let part = |index: usize| Tensor::channels(buffer.view(4 * index..4 * index + 2)?);
    Ok(BatchNorm::new(part(0)?, part(1)?, part(2)?, part(3)?))
}

/// MIOpen accepts a filter that is larger than its input, and divides by a stride of zero.
fn wrong_windows(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [x, w, y]| {
        let dnn = stream.dnn();
        let x = to_nchw(x, IMAGE);
        let y = to_nchw(y, IMAGE);
        let convolve = |geometry: Convolution, filter| {
            dnn.convolution(&geometry, &x, &to_nchw(w, filter), None, &y)
        };
        let default = Convolution::default();
        let unit = [2, 2, 1, 1];
        assert_invalid(convolve(default, [1, 2, 5, 5]), &["3", "5"])?;
        assert_invalid(convolve(default.with_dilation([3, 1]), [2, 2, 2, 1]), &["dilation", "3"])?;
        assert_invalid(convolve(default.with_stride([1, 0]), unit), &["stride", "0"])?;
        assert_invalid(convolve(default.with_dilation([0, 1]), unit), &["dilation", "0"])?;
        assert_invalid(convolve(default.with_groups(0), unit), &["groups", "0"])?;
        assert_invalid(
            convolve(default.with_groups(2), [3, 1, 1, 1]),
            &["groups", "2", "[3, 1, 1, 1]"],
        )?;
        assert_invalid(convolve(default, [2, 3, 1, 1]), &["[2, 3, 1, 1]", "[1, 2, 3, 4]"])?;
        for huge in [(1 << 32) + 1, usize::MAX] {
            for geometry in [default.with_stride([huge; 2]), default.with_padding([huge; 2])] {
                assert_rejected(convolve(geometry, unit), LimitExceeded, &[&huge.to_string()])?;
            }
        }
        let window = |sides| Pooling::new(PoolingKind::Max, sides);
        assert_invalid(dnn.pool(&window([2, 2]).with_stride([0, 1]), &x, &y), &["stride", "0"])?;
        assert_invalid(dnn.pool(&window([0, 1]), &x, &y), &["0"])?;
        assert_invalid(dnn.pool(&window([4, 4]), &x, &y), &["3", "4"])?;
        let oversized = window([1 << 29; 2]).with_padding([1 << 28; 2]);
        assert_rejected(dnn.pool(&oversized, &x, &y), LimitExceeded, &["268435456", "1024"])?;
        assert_invalid(dnn.pool(&window([3, 3]).with_padding([2, 0]), &x, &y), &["[2, 0]"])
    })
}

fn wrong_shapes(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [a, b, c]| {
        let dnn = stream.dnn();
        let x = to_nchw(a, IMAGE);
        let y = to_nchw(c, IMAGE);
        let default = Convolution::default();
        let w = to_nchw(b, [2, 2, 1, 1]);
        let mismatched = to_nchw(c, [1, 2, 4, 3]);
        let shapes = &["[1, 2, 4, 3]", "[1, 2, 3, 4]"];
        assert_invalid(dnn.convolution(&default, &x, &w, None, &mismatched), shapes)?;
        assert_invalid(dnn.convolution_backward_data(&default, &w, &x, &mismatched), shapes)?;
        assert_invalid(dnn.convolution_backward_weights(&default, &x, &mismatched, &w), shapes)?;
        // The convolution before the bias must not run either.
        assert_invalid(dnn.convolution(&default, &x, &w, Some(&w), &y), &["bias", "[2, 2, 1, 1]"])?;
        let identity = Pooling::new(PoolingKind::Average, [1, 1]);
        assert_invalid(dnn.pool(&identity, &x, &mismatched), shapes)?;
        assert_invalid(dnn.pool_backward(&identity, &x, &to_nchw(b, IMAGE), &mismatched), shapes)?;
        assert_invalid(dnn.softmax(&x, &mismatched), shapes)?;
        assert_invalid(dnn.activation(Activation::Relu, &x, &mismatched), shapes)?;
        assert_invalid(dnn.add(&x, &w, &y), &["[2, 2, 1, 1]"])?;
        assert_invalid(dnn.sum(&x, &mismatched), shapes)?;
        assert_invalid(
            dnn.batch_norm(&make_batch_norm(b)?, &to_nchw(a, [1, 3, 2, 4]), &y),
            &["[1, 3, 1, 1]"],
        )?;
        let unit = to_nchw(a, CHANNELS);
        let result = to_nchw(c, CHANNELS);
        assert_invalid(
            dnn.batch_norm_training(&make_batch_norm(b)?, &unit, &result),
            &["[1, 2, 1, 1]"],
        )?;
        assert_invalid(
            dnn.layer_norm(&LayerNorm::new(w.clone(), w), &x, &y),
            &["scale", "[1, 2, 3, 4]"],
        )
    })
}

fn wrong_types_and_layouts(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [a, b, c]| {
        let dnn = stream.dnn();
        let x = to_nchw(a, IMAGE);
        let y = to_nchw(c, IMAGE);
        let view_as_i32 = |shape| Tensor::new(b.cast::<i32>()?, shape, Nhwc);
        assert_rejected(dnn.softmax(&view_as_i32(IMAGE)?, &y), Unsupported, &["x", "i32"])?;
        let filter = view_as_i32([2, 2, 1, 1])?;
        let convolved = dnn.convolution(&Convolution::default(), &x, &filter, None, &y);
        assert_rejected(convolved, Unsupported, &["w", "i32"])?;
        let integers = &view_as_i32(CHANNELS)?;
        let norm = BatchNorm::new(integers, integers, integers, integers);
        assert_rejected(dnn.batch_norm(&norm, &x, &y), Unsupported, &["scale", "i32"])?;
        // In another layout, the same memory is not the same tensor.
        assert_invalid(dnn.softmax(&x, &Tensor::new(a, IMAGE, Nhwc)?), &["y", "x"])
    })
}

fn wrong_settings(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [a, b, c]| {
        let dnn = stream.dnn();
        let x = to_nchw(a, IMAGE);
        let y = to_nchw(c, IMAGE);
        assert_invalid(dnn.activation(Activation::Elu(f32::NAN), &x, &y), &["NaN"])?;
        assert_invalid(dnn.batch_norm(&make_batch_norm(b)?.with_epsilon(-1.0), &x, &y), &["-1"])?;
        assert_invalid(
            dnn.batch_norm_training(&make_batch_norm(b)?.with_momentum(1.5), &x, &y),
            &["1.5"],
        )?;
        let norm = LayerNorm::new(x.clone(), x.clone()).with_epsilon(f64::INFINITY);
        assert_invalid(dnn.layer_norm(&norm, &x, &y), &["inf"])
    })
}

fn aliased_outputs(cx: &Context) -> Outcome {
    with_buffers(cx, |stream, [a, b, c]| {
        let dnn = stream.dnn();
        let x = to_nchw(a, IMAGE);
        let y = to_nchw(c, IMAGE);
        let default = Convolution::default();
        let w = to_nchw(b, [2, 2, 1, 1]);
        let shifted = to_nchw(&a.view(1..)?, IMAGE);
        assert_invalid(dnn.convolution(&default, &x, &w, None, &x), &["y", "x"])?;
        assert_invalid(dnn.convolution(&default, &x, &w, Some(&to_nchw(c, CHANNELS)), &y), &["y"])?;
        assert_invalid(dnn.softmax(&x, &shifted), &["y", "x"])?;
        assert_invalid(dnn.activation(Activation::Relu, &x, &shifted), &["y", "x"])?;
        assert_invalid(dnn.add(&y, &to_nchw(a, CHANNELS), &x), &["y", "b"])?;
        let scale = to_nchw(b, CHANNELS);
        let shared = to_nchw(&b.view(8..)?, CHANNELS);
        let norm = BatchNorm::new(scale.clone(), scale, shared.clone(), shared);
        assert_invalid(
            dnn.batch_norm_training(&norm, &x, &y),
            &["running_variance", "running_mean"],
        )
    })
}

fn operand_of_another_device(cx: &Context) -> Outcome {
    let other = cx.second_device()?;
    cx.device.disable_peer_access(other)?;
    let remote = to_nchw(&other.stream()?.upload(&ONES)?, IMAGE);
    with_buffers(cx, |stream, [y, ..]| {
        let result = stream.dnn().softmax(&remote, &to_nchw(y, IMAGE));
        assert_rejected(result, WrongDevice, &[&other.to_string()])
    })
}

fn tensors_that_do_not_fit(cx: &Context) -> Outcome {
    let buffer = cx.stream.upload(&ONES)?;
    assert_rejected(Tensor::new(&buffer, [1, 5, 13, 1], Nchw), OutOfRange, &["65", "64"])?;
    // The element count of each shape wraps to a small number or to zero.
    for shape in [[1 << 32, 1 << 32, 1, 1], [1, 1, 1, (1 << 32) + 2], [0, usize::MAX, 2, 1]] {
        assert_rejected(
            Tensor::new(&buffer, shape, Nchw),
            LimitExceeded,
            &[&format!("{shape:?}")],
        )?;
    }
    Ok(())
}
