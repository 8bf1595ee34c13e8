//! DNN calls as operations: ordered, replayed, repeatable, and never waiting once planned.

use corral_core::{
    Activation, BatchNorm, Convolution, LayerNorm, Layout, Math, Pooling, PoolingKind, Tensor,
};

use super::Shape;
use super::convolution::Conv2d;
use super::layer::{self, Layer};
use crate::cases::prelude::*;
use crate::numeric::{F32, Operands, run_as_first_call};

pub fn register(group: &mut Group<'_>) {
    add!(group.once: first_call_of_a_process_is_recorded, recording_touches_no_operand);
    add!(group.once: calls_are_ordered_across_streams, planned_calls_never_wait);
    add!(group.once: deterministic_mode_repeats_its_bits);
    add!(group.add_eager_and_graph_cases: every_layer_takes_an_empty_batch);
}

pub const FIRST_CALL: Helper = Helper {
    name: "dnn_first_call",
    body: |settings, _| {
        run_as_first_call(settings, |cx| layer::check(cx, &Conv2d::irregular(), F32))
    },
};

fn first_call_of_a_process_is_recorded(cx: &Context) -> Outcome {
    cx.helper(FIRST_CALL, &[], &[])?.finish()
}

fn make_filled(stream: &Stream, shape: Shape, value: f32) -> Result<Tensor> {
    Tensor::new(stream.upload(&vec![value; shape.iter().product()])?, shape, Layout::Nchw)
}

fn get_buffer(tensor: &Tensor) -> Result<Buffer<f32>> {
    tensor.buffer().typed()
}

#[track_caller]
fn assert_all_close(cx: &Context, tensor: &Tensor, expected: f32) -> Outcome {
    let actual = cx.stream.download(&get_buffer(tensor)?)?;
    let is_close = |value: &f32| (value - expected).abs() <= 1e-5 * expected.abs();
    ensure!(actual.iter().all(is_close), "got {actual:?}, expected only {expected}");
    Ok(())
}

/// x, w and y of a convolution that sums three channels.
fn make_pointwise_operands(stream: &Stream) -> Result<[Tensor; 3]> {
    let y = make_filled(stream, [2, 5, 7, 6], 77.0)?;
    Ok([make_filled(stream, [2, 3, 7, 6], 1.0)?, make_filled(stream, [5, 3, 1, 1], 1.0)?, y])
}

/// Searching for an algorithm and warming up both run the call. If they used the caller's
/// tensors, they would overwrite the output and update the running statistics an extra time.
fn recording_touches_no_operand(cx: &Context) -> Outcome {
    let stream = &cx.stream;
    let channels = |value| make_filled(&cx.stream, [1, 5, 1, 1], value);
    let [x, w, y] = make_pointwise_operands(stream)?;
    let mean = channels(11.0)?;
    let normalized = make_filled(stream, y.shape(), 77.0)?;
    let norm = BatchNorm::new(channels(1.0)?, channels(0.0)?, mean.clone(), channels(1.0)?);
    let graph = cx.capture(|s| {
        s.dnn().convolution(&Convolution::default(), &x, &w, None, &y)?;
        s.dnn().batch_norm_training(&norm.with_momentum(0.5), &y, &normalized).map(drop)
    })?;
    assert_all_close(cx, &y, 77.0)?;
    assert_all_close(cx, &normalized, 77.0)?;
    assert_all_close(cx, &mean, 11.0)?;
    stream.replay(&graph)?;
    stream.fill(&get_buffer(&x)?, 5.0)?;
    stream.replay(&graph)?;
    assert_all_close(cx, &y, 15.0)?;
    assert_all_close(cx, &mean, ((11.0 + 3.0) / 2.0 + 15.0) / 2.0)
}

fn calls_are_ordered_across_streams(cx: &Context) -> Outcome {
    let [first, second, third] = cx.streams()?;
    let [x, w, y] = make_pointwise_operands(&first)?;
    let result = make_filled(&first, y.shape(), 77.0)?;
    let chain = |value: f32| {
        first.fill(&get_buffer(&x)?, value)?;
        second.dnn().convolution(&Convolution::default(), &x, &w, None, &y)?;
        first.fill(&get_buffer(&x)?, 0.0)?;
        third.dnn().activation(Activation::Relu, &y, &result)?;
        second.dnn().multiply(&y, &result, &y)
    };
    // The first call with a shape may wait.
    chain(1.0)?;
    assert_all_close(cx, &y, 9.0)?;
    let gate = Gate::close(&first)?;
    chain(2.0)?;
    gate.open();
    assert_all_close(cx, &result, 6.0)?;
    assert_all_close(cx, &y, 36.0)
}

fn planned_calls_never_wait(cx: &Context) -> Outcome {
    let stream = &cx.stream;
    let dnn = cx.stream.dnn();
    let geometry = Convolution::default();
    let [x, w, y] = make_pointwise_operands(stream)?;
    let [dx, dw, dy] = make_pointwise_operands(stream)?;
    let intermediate = make_filled(stream, y.shape(), 0.0)?;
    let channels = || make_filled(stream, [1, 5, 1, 1], 1.0);
    let norm = BatchNorm::new(channels()?, channels()?, channels()?, channels()?);
    let pooling = Pooling::new(PoolingKind::Max, [2, 2]);
    let pooled = make_filled(stream, [2, 5, 3, 3], 0.0)?;
    let dscale = channels()?;
    let dbias = channels()?;
    let run_every_operation = || {
        dnn.convolution(&geometry, &x, &w, None, &y)?;
        dnn.pool(&pooling, &y, &pooled)?;
        dnn.pool_backward(&pooling, &y, &pooled, &intermediate)?;
        let saved = dnn.batch_norm_training(&norm, &y, &intermediate)?;
        dnn.batch_norm_backward(&saved, &y, &intermediate, &dy, &dscale, &dbias)?;
        dnn.softmax(&y, &dy)?;
        dnn.convolution_backward_data(&geometry, &w, &dy, &dx)?;
        dnn.convolution_backward_weights(&geometry, &x, &dy, &dw)
    };
    cx.with_caching(|| {
        run_every_operation()?;
        stream.fill(&get_buffer(&x)?, 2.0)?;
        stream.synchronize()?;
        let gate = Gate::close(stream)?;
        run_every_operation()?;
        gate.open();
        Ok(())
    })?;
    assert_all_close(cx, &pooled, 6.0)?;
    assert_all_close(cx, &dx, 1.0)?;
    assert_all_close(cx, &dw, 2.0 * 84.0 / 5.0)
}

/// Libraries may use atomic adds for the gradients of a convolution.
fn deterministic_mode_repeats_its_bits(cx: &Context) -> Outcome {
    let x = [8, 8, 16, 16];
    let round_count = 4;
    let layer = Conv2d { x, math: Math::default().with_deterministic(true), ..Conv2d::tiled() };
    let operands = Operands::new(cx);
    let random =
        |shape: Shape| operands.add_random("input", F32, &shape).map(|input| input.to_4d());
    let inputs = [random(layer.x)?, random(layer.w)?];
    let dy = random(layer.x)?;
    let run = |stream: &Stream| -> Result<Vec<u32>> {
        let [y, dx, dw] =
            [dy.shape(), layer.x, layer.w].map(|shape| make_filled(stream, shape, 0.0));
        let results = [y?, dx?, dw?];
        layer.forward(stream, &inputs, &results[0])?;
        let pass = layer::Backward { inputs: &inputs, y: &results[0], dy: &dy };
        layer.backward(stream, pass, &results[1..])?;
        let bits =
            results.iter().map(|result| stream.download(&get_buffer(result)?.cast::<u32>()?));
        Ok(bits.collect::<Result<Vec<_>>>()?.concat())
    };
    let first = run(&cx.stream)?;
    let streams = cx.streams::<2>()?;
    (0..round_count).try_for_each(|round| assert_slices_eq(&run(&streams[round % 2])?, &first))
}

/// Gradients of weights are empty sums, and the running statistics do not change.
fn every_layer_takes_an_empty_batch(cx: &Context) -> Outcome {
    let new = |shape, value| make_filled(&cx.stream, shape, value);
    let x = new([0, 2, 4, 4], 0.0)?;
    let pooled = new([0, 2, 2, 2], 0.0)?;
    let filter = [2, 2, 1, 1];
    let channels = [1, 2, 1, 1];
    let sample = [1, 2, 4, 4];
    let w = new(filter, 1.0)?;
    let ones = new(channels, 1.0)?;
    let mean = new(channels, 0.5)?;
    let variance = new(channels, 2.0)?;
    let batch_norm = BatchNorm::new(ones.clone(), ones.clone(), mean.clone(), variance.clone());
    let layer_norm = LayerNorm::new(new(sample, 1.0)?, new(sample, 1.0)?);
    let shapes = [filter, channels, channels, channels, sample, sample];
    let gradients = shapes.map(|shape| new(shape, f32::NAN));
    let gradients = gradients.into_iter().collect::<Result<Vec<_>>>()?;
    let plain = Convolution::default();
    let pooling = Pooling::new(PoolingKind::Max, [2, 2]);
    cx.submit(|stream| {
        let dnn = stream.dnn();
        dnn.convolution(&plain, &x, &w, Some(&ones), &x)?;
        dnn.convolution_backward_data(&plain, &w, &x, &x)?;
        dnn.convolution_backward_weights(&plain, &x, &x, &gradients[0])?;
        dnn.sum(&x, &gradients[1])?;
        dnn.batch_norm(&batch_norm, &x, &x)?;
        let saved = dnn.batch_norm_training(&batch_norm, &x, &x)?;
        dnn.batch_norm_backward(&saved, &x, &x, &x, &gradients[2], &gradients[3])?;
        dnn.layer_norm(&layer_norm, &x, &x)?;
        dnn.layer_norm_backward(&layer_norm, &x, &x, &x, &gradients[4], &gradients[5])?;
        dnn.pool(&pooling, &x, &pooled)?;
        dnn.pool_backward(&pooling, &x, &pooled, &x)?;
        dnn.softmax(&x, &x)?;
        dnn.log_softmax_backward(&x, &x, &x)?;
        dnn.activation(Activation::Relu, &x, &x)?;
        dnn.activation_backward(Activation::Relu, &x, &x, &x, &x)?;
        dnn.add(&x, &ones, &x)?;
        dnn.multiply(&x, &ones, &x)
    })?;
    gradients.iter().try_for_each(|gradient| assert_all_close(cx, gradient, 0.0))?;
    assert_all_close(cx, &mean, 0.5)?;
    assert_all_close(cx, &variance, 2.0)
}
