//! Calls that must be rejected, with an error that names the operands and the values.

use corral_core::{
    Activation, Attention, BinaryOp, Epilogue, NdTensor, Norm, PoolingKind, Reduction, Window,
};

use crate::cases::prelude::*;
use crate::numeric::{assert_invalid, assert_rejected};

pub fn register(group: &mut Group<'_>) {
    add!(group.once: bad_tensors, bad_shapes, bad_attention, overlaps);
}

fn make_zeros(cx: &Context, shape: &[usize]) -> Result<NdTensor> {
    NdTensor::new(cx.stream.zeros::<f32>(shape.iter().product())?, shape)
}

fn bad_tensors(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<f32>(6)?;
    let x = make_zeros(cx, &[2, 3])?;
    assert_rejected(NdTensor::new(&buffer, &[1; 9]), LimitExceeded, &["8", "9"])?;
    assert_rejected(
        NdTensor::new(&buffer, &[usize::MAX, 0, 2]),
        LimitExceeded,
        &[&format!("{:?}", [usize::MAX, 0, 2])],
    )?;
    assert_rejected(NdTensor::new(&buffer, &[2, 4]), OutOfRange, &["8", "6"])?;
    assert_invalid(NdTensor::strided(&buffer, &[2, 3], &[1]), &["strides", "[2, 3]"])?;
    assert_rejected(NdTensor::strided(&buffer, &[3], &[usize::MAX]), LimitExceeded, &["strides"])?;
    assert_invalid(x.permuted(&[0, 0]), &["[0, 0]"])?;
    assert_rejected(x.narrowed(1, 2..4), OutOfRange, &["2..4"])?;
    assert_rejected(x.narrowed(2, 0..0), OutOfRange, &["2"])
}

fn bad_shapes(cx: &Context) -> Outcome {
    let ops = cx.stream.ops();
    let epilogue = Epilogue::default();
    let window = Window::default();
    let x = make_zeros(cx, &[2, 3])?;
    let y = make_zeros(cx, &[2, 3])?;
    let mismatched = make_zeros(cx, &[3, 3])?;
    let bytes = NdTensor::new(cx.stream.zeros::<u8>(6)?, &[2, 3])?;
    assert_invalid(ops.binary(BinaryOp::Add, &x, &mismatched, &y), &["b", "[3, 3]", "[2, 3]"])?;
    assert_rejected(ops.softmax(&[1], &bytes, &y), Unsupported, &["u8"])?;
    assert_invalid(ops.activation(Activation::Elu(f32::NAN), &x, &y), &["NaN"])?;
    assert_invalid(ops.reduce(Reduction::Sum, &x, &mismatched), &["[3, 3]"])?;
    assert_invalid(ops.softmax(&[1, 1], &x, &y), &["[1, 1]"])?;
    assert_invalid(ops.softmax(&[64], &x, &y), &["[64]"])?;
    assert_invalid(ops.normalize(&Norm::group(2), &x, &y), &["groups", "2"])?;
    assert_invalid(ops.normalize(&Norm::group(0), &x, &y), &["groups", "0"])?;
    assert_invalid(ops.normalize(&Norm::rms(&[1]).with_epsilon(-1.0), &x, &y), &["-1"])?;
    assert_invalid(ops.matmul(&x, &x, &epilogue, &y), &["[2, 3]"])?;
    assert_invalid(
        ops.matmul(&x, &mismatched, &epilogue.clone().with_bias(mismatched.clone()), &y),
        &["bias"],
    )?;
    assert_invalid(
        ops.grouped_matmul(&cx.stream.zeros(4)?, &x, &mismatched, &epilogue, &y),
        &["groups", "4"],
    )?;
    let empty = make_zeros(cx, &[1, 0])?;
    assert_rejected(ops.normalize(&Norm::group(usize::MAX), &empty, &empty), LimitExceeded, &[])?;
    let image = make_zeros(cx, &[1, 4, 5])?;
    let filter = make_zeros(cx, &[2, 2, 3])?;
    let result = make_zeros(cx, &[1, 2, 4])?;
    assert_invalid(ops.convolution(&window, &image, &filter, &epilogue, &result), &["[1, 2, 3]"])?;
    assert_invalid(
        ops.convolution(&window, &image, &mismatched, &epilogue, &result),
        &["[1, 4, 5]", "[3, 3]"],
    )?;
    let pool = |kernel_size: &[usize], window: Window| {
        ops.pool(PoolingKind::Max, kernel_size, &window, &image, &result)
    };
    assert_invalid(pool(&[2, 2], window.clone()), &["[2, 2]"])?;
    assert_invalid(pool(&[2], window.clone().with_stride(&[0])), &["stride", "0"])?;
    assert_rejected(
        pool(&[2], window.with_padding(&[0], &[usize::MAX])),
        LimitExceeded,
        &["padding"],
    )?;
    cx.assert_device_usable()
}

fn bad_attention(cx: &Context) -> Outcome {
    let ops = cx.stream.ops();
    let default = Attention::default;
    let q = make_zeros(cx, &[1, 4, 2, 8])?;
    let k = make_zeros(cx, &[1, 2, 3, 8])?;
    let y = make_zeros(cx, &[1, 4, 2, 8])?;
    let attend = |attention: Attention, k: &NdTensor| ops.attention(&attention, &q, k, k, &y);
    assert_invalid(attend(default(), &make_zeros(cx, &[3, 8])?), &["k", "[3, 8]"])?;
    assert_invalid(attend(default(), &make_zeros(cx, &[1, 3, 3, 8])?), &["[1, 3, 3, 8]"])?;
    assert_invalid(attend(default().with_scale(0.0), &k), &["scale", "0"])?;
    assert_invalid(attend(default().with_mask(make_zeros(cx, &[4])?), &k), &["mask", "[4]"])?;
    assert_invalid(
        attend(default().with_key_lengths(cx.stream.zeros(2)?), &k),
        &["key", "lengths"],
    )?;
    assert_invalid(attend(default().with_page_table(make_zeros(cx, &[1, 2])?), &k), &["u32"])?;
    assert_rejected(
        attend(default().with_query_offset(usize::MAX), &k),
        LimitExceeded,
        &["offset"],
    )?;
    let empty = make_zeros(cx, &[1, 0, 16, 8])?;
    let dk = make_zeros(cx, k.shape())?;
    let dv = make_zeros(cx, k.shape())?;
    ops.attention_backward(&default(), [&empty, &k, &k], &empty, [&empty, &dk, &dv])?;
    cx.assert_buffer_eq(&dk.buffer().typed()?, &[0.0f32; 48])?;
    let long_q = NdTensor::strided(q.buffer(), &[1, 4, 1 << 28, 1], &[0; 4])?;
    let scalar = make_zeros(cx, &[1, 1, 1, 1])?;
    assert_rejected(
        ops.attention(&default(), &long_q, &scalar, &scalar, &y),
        LimitExceeded,
        &["268435456"],
    )?;
    let wide = make_zeros(cx, &[1, 1, 1, 257])?;
    assert_rejected(
        ops.attention(&default(), &wide, &wide, &wide, &y),
        LimitExceeded,
        &["256", "257"],
    )
}

fn overlaps(cx: &Context) -> Outcome {
    let ops = cx.stream.ops();
    let buffer = cx.stream.upload(&[1.0f32, 2.0, 0.0, 0.0, 3.0, 4.0, 0.0, 0.0])?;
    let whole = NdTensor::new(&buffer, &[2, 4])?;
    let square = make_zeros(cx, &[2, 2])?;
    let columns = |first: usize| whole.narrowed(1, first..first + 2);
    assert_invalid(ops.copy(&columns(0)?, &columns(1)?), &["y", "x"])?;
    assert_invalid(ops.copy(&square.permuted(&[1, 0])?, &square), &["y", "x"])?;
    assert_invalid(ops.copy(&square, &NdTensor::strided(&buffer, &[2, 2], &[1, 1])?), &["y"])?;
    assert_invalid(ops.matmul(&square, &square, &Epilogue::default(), &square), &["y", "a"])?;
    // Interleaved slices that do not overlap are accepted.
    ops.copy(&columns(0)?, &columns(2)?)?;
    cx.assert_buffer_eq(&buffer, &[1.0, 2.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0])
}
