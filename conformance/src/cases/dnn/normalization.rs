//! Batch norm, layer norm and softmax.

use corral_core::{BatchNorm, DType, LayerNorm, Tensor};
use proptest::prelude::*;

use super::Shape;
use super::layer::{self, Backward, EFFORT, Layer};
use crate::cases::prelude::*;
use crate::numeric::{F32, Format, Operands, check_each, extents};
use crate::oracle::{HostTensor, Real, norm, reduce};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: batch_norm_training, batch_norm_statistics_and_inference, layer_norm);
    add!(group.add_eager_and_graph_cases: softmax, log_softmax, softmax_of_masked_and_large_values);
    add!(group.once: norms_over_many_values, norms_by_finite_differences);
    add!(group.once: softmax_by_finite_differences, batch_norm_keeps_channels_separate);
    add!(group.once: batch_norm_at_model_sizes, layer_norm_at_model_sizes, softmax_at_model_sizes);
}

const IRREGULAR: Shape = [2, 5, 3, 4];

/// Far from the default, and large enough to affect the result in every type.
const EPSILON: f64 = 1.0 / 32.0;

/// Mostly images, and sometimes the rows of a matrix.
fn draw_shape() -> impl Strategy<Value = Shape> {
    prop_oneof![
        3 => [1..5usize, 1..10usize, 1..9usize, 1..9usize],
        1 => (1..9usize, 1..300usize).prop_map(|(rows, columns)| [rows, columns, 1, 1]),
    ]
}

fn draw_batch() -> impl Strategy<Value = Shape> {
    draw_shape().prop_map(|[n, c, h, w]| [if h * w == 1 { n + 1 } else { n }, c.min(20), h, w])
}

#[derive(Clone, Copy, Debug)]
enum Norm {
    Batch(Shape),
    Layer(Shape),
}

impl Norm {
    /// The shapes of x, of the statistics, and of the scale and the bias.
    fn get_shapes(self) -> [Shape; 3] {
        match self {
            Self::Batch(x) => [x, [1, x[1], 1, 1], [1, x[1], 1, 1]],
            Self::Layer(x @ [n, c, h, w]) => [x, [n, 1, 1, 1], [1, c, h, w]],
        }
    }

    fn make_oracle(self, x: &HostTensor) -> norm::Norm {
        norm::Norm::new(norm::Method::OnePass, x, &self.get_shapes()[1], EPSILON)
    }
}

/// A batch norm whose running statistics are discarded.
fn make_batch_norm(stream: &Stream, inputs: &[Tensor]) -> Result<BatchNorm> {
    let zeros = || Tensor::channels(stream.zeros::<f32>(inputs[0].shape()[1])?);
    let norm = BatchNorm::new(inputs[1].clone(), inputs[2].clone(), zeros()?, zeros()?);
    Ok(norm.with_epsilon(EPSILON))
}

fn make_layer_norm(inputs: &[Tensor]) -> LayerNorm {
    LayerNorm::new(inputs[1].clone(), inputs[2].clone()).with_epsilon(EPSILON)
}

impl Layer for Norm {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        let [x, _, parameters] = self.get_shapes();
        vec![("x", x), ("scale", parameters), ("bias", parameters)]
    }

    /// The mean is not zero, so that ignoring it is detected.
    fn make_first_input(&self, random: HostTensor) -> HostTensor {
        random + 0.5
    }

    fn get_parameter_format(&self, format: Format) -> Format {
        if matches!(self, Self::Batch(_)) { format.with_dtype(DType::F32) } else { format }
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        let dnn = stream.dnn();
        let x = &inputs[0];
        match self {
            Self::Batch(_) => {
                dnn.batch_norm_training(&make_batch_norm(stream, inputs)?, x, y).map(drop)
            }
            Self::Layer(_) => dnn.layer_norm(&make_layer_norm(inputs), x, y),
        }
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        let dnn = stream.dnn();
        let Backward { inputs, dy, .. } = pass;
        let x = &inputs[0];
        let [dx, dscale, dbias] = [0, 1, 2].map(|index| &outputs[index]);
        match self {
            Self::Batch(_) => {
                // Only a forward pass makes the saved statistics. Its result is overwritten.
                let saved = dnn.batch_norm_training(&make_batch_norm(stream, inputs)?, x, dx)?;
                dnn.batch_norm_backward(&saved, x, dy, dx, dscale, dbias)
            }
            Self::Layer(_) => {
                dnn.layer_norm_backward(&make_layer_norm(inputs), x, dy, dx, dscale, dbias)
            }
        }
    }

    fn compute_output(&self, _: Format, inputs: &[HostTensor]) -> HostTensor {
        self.make_oracle(&inputs[0]).forward([&inputs[0], &inputs[1], &inputs[2]])
    }

    fn compute_gradients(&self, _: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let Backward { inputs, dy, .. } = pass;
        self.make_oracle(&inputs[0]).backward([&inputs[0], &inputs[1], dy]).into()
    }
}

fn batch_norm_training(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &Norm::Batch(IRREGULAR))?;
    layer::check_generated(cx, draw_batch().prop_map(Norm::Batch))
}

fn layer_norm(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &Norm::Layer(IRREGULAR))?;
    layer::check_generated(cx, draw_shape().prop_map(Norm::Layer))
}

fn batch_norm_statistics_and_inference(cx: &Context) -> Outcome {
    check_each(Format::list_4d(), |&format| check_statistics(cx, IRREGULAR, format))?;
    let inputs = (draw_batch(), Format::draw_4d());
    cx.for_all(EFFORT, inputs, |(shape, format)| check_statistics(cx, *shape, *format))
}

/// One training step, then inference with the running statistics that it left.
fn check_statistics(cx: &Context, shape: Shape, format: Format) -> Outcome {
    const MOMENTUM: f64 = 0.25;
    let operands = Operands::new(cx);
    let parameter_format = format.with_dtype(DType::F32);
    let channels = [1, shape[1], 1, 1];
    let add_running =
        |name| operands.add_inout(name, parameter_format, &operands.draw(&channels).map(Real::abs));
    let x = operands.add_random("x", format, &shape)?;
    let y = operands.add_output("y", format, &shape)?;
    let scale = operands.add_random("scale", parameter_format, &channels)?;
    let bias = operands.add_random("bias", parameter_format, &channels)?;
    let mean = add_running("running_mean")?;
    let variance = add_running("running_variance")?;
    let norm = BatchNorm::new(scale.to_4d(), bias.to_4d(), mean.to_4d(), variance.to_4d());
    let norm = norm.with_epsilon(EPSILON).with_momentum(MOMENTUM);
    let saved = operands.submit(|stream| {
        let saved = stream.dnn().batch_norm_training(&norm, &x.to_4d(), &y.to_4d())?;
        stream.dnn().batch_norm(&norm, &x.to_4d(), &y.to_4d()).map(|()| saved)
    })?;

    let batch = Norm::Batch(shape).make_oracle(&x.values);
    for (name, tensor, expected) in [
        ("saved mean", saved.mean(), &batch.mean),
        ("saved inverse_std", saved.inverse_std(), &batch.compute_inverse_std()),
    ] {
        let actual = cx.stream.download(&tensor.buffer().typed::<f32>()?)?.into_iter();
        operands.compare(name, DType::F32, &Vec::from_iter(actual.map(f64::from)), expected)?;
    }
    let running = batch.update_running([&x.values, &mean.values, &variance.values], MOMENTUM);
    operands.check(&mean, &running.mean)?;
    operands.check(&variance, &running.variance)?;
    operands.check(&y, &running.forward([&x.values, &scale.values, &bias.values]))
}

/// More values than a block has threads, which selects different kernels.
fn norms_over_many_values(cx: &Context) -> Outcome {
    let image = [3, 2, 33, 35];
    let row = [2, 1500, 1, 1];
    let layers: [&dyn Layer; 3] =
        [&Norm::Batch(image), &Norm::Layer(row), &Softmax { is_log: false, x: row }];
    layers.into_iter().try_for_each(|layer| layer::check_in_every_format(cx, layer))
}

/// MIOpen reads four values at a time from planes of over 512, 1024 or 4096 values. If the area is
/// not a multiple of 4, a read crosses into the next channel.
fn batch_norm_keeps_channels_separate(cx: &Context) -> Outcome {
    let shapes = [[4, 2, 35, 35], [32, 2, 23, 23], [2, 2, 65, 65], [4, 2, 36, 36], [2, 2, 64, 64]];
    shapes.into_iter().try_for_each(|x| layer::check(cx, &Norm::Batch(x), F32))
}

fn batch_norm_at_model_sizes(cx: &Context) -> Outcome {
    layer::check_at_model_sizes(cx, extents::draw_images().prop_map(Norm::Batch))?;
    let inputs = (extents::draw_images(), Format::draw_4d());
    cx.for_all(extents::EFFORT, inputs, |(shape, format)| check_statistics(cx, *shape, *format))
}

fn draw_rows() -> impl Strategy<Value = Shape> {
    extents::draw_matrix().prop_map(|[rows, columns]| [rows, columns, 1, 1])
}

fn layer_norm_at_model_sizes(cx: &Context) -> Outcome {
    layer::check_at_model_sizes(cx, draw_rows().prop_map(Norm::Layer))
}

fn softmax_at_model_sizes(cx: &Context) -> Outcome {
    let layers = (any::<bool>(), prop_oneof![3 => draw_rows(), 1 => extents::draw_images()]);
    layer::check_at_model_sizes(cx, layers.prop_map(|(is_log, x)| Softmax { is_log, x }))
}

fn norms_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(cx, [Norm::Batch(IRREGULAR), Norm::Layer(IRREGULAR)])
}

#[derive(Clone, Copy, Debug)]
struct Softmax {
    is_log: bool,
    x: Shape,
}

impl Layer for Softmax {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        vec![("x", self.x)]
    }

    fn make_first_input(&self, random: HostTensor) -> HostTensor {
        random * 3.0
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        match self.is_log {
            true => stream.dnn().log_softmax(&inputs[0], y),
            false => stream.dnn().softmax(&inputs[0], y),
        }
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        match self.is_log {
            true => stream.dnn().log_softmax_backward(pass.y, pass.dy, &outputs[0]),
            false => stream.dnn().softmax_backward(pass.y, pass.dy, &outputs[0]),
        }
    }

    fn compute_output(&self, _: Format, inputs: &[HostTensor]) -> HostTensor {
        reduce::softmax(self.is_log, &inputs[0], &[self.x[0], 1, self.x[2], self.x[3]])
    }

    fn compute_gradients(&self, _: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let [n, _, h, w] = self.x;
        vec![reduce::softmax_backward(self.is_log, [pass.y, pass.dy], &[n, 1, h, w])]
    }
}

fn check_softmax(cx: &Context, is_log: bool) -> Outcome {
    layer::check_in_every_format(cx, &Softmax { is_log, x: IRREGULAR })?;
    layer::check_generated(cx, draw_shape().prop_map(|x| Softmax { is_log, x }))
}

fn softmax(cx: &Context) -> Outcome {
    check_softmax(cx, false)
}

fn log_softmax(cx: &Context) -> Outcome {
    check_softmax(cx, true)
}

/// Attention masks with −∞, and the exponential of a large logit would overflow.
fn softmax_of_masked_and_large_values(cx: &Context) -> Outcome {
    const MASKED: f64 = f64::NEG_INFINITY;
    let rows = [[MASKED, 1.0, MASKED, 2.0], [1000.0, 0.0, 1000.0, 996.0], [-1000.0; 4]];
    check_each(Format::list_4d(), |&format| {
        let operands = Operands::new(cx);
        let x = operands.add_input("x", format, &HostTensor::new(&[3, 4, 1, 1], &rows.concat()))?;
        let y = operands.add_output("y", format, &x.values.shape)?;
        operands.submit(|stream| stream.dnn().softmax(&x.to_4d(), &y.to_4d()))?;
        operands.check(&y, &reduce::softmax(false, &x.values, &[3, 1, 1, 1]))
    })
}

fn softmax_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(
        cx,
        [false, true].map(|is_log| Softmax { is_log, x: IRREGULAR }),
    )
}
