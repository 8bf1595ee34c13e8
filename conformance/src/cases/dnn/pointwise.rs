//! Activations and broadcasts.

use corral_core::Activation::{self, Relu};
use corral_core::{DynBuffer, Tensor};
use proptest::prelude::*;
use proptest::sample::select;

use super::Shape;
use super::layer::{self, Backward, Layer, collect_tensors, collect_values};
use crate::cases::prelude::*;
use crate::numeric::{Format, Operands, check_each};
use crate::oracle::{HostTensor, Real, activation};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: activations, activations_of_ragged_lengths, broadcasts, pointwise_in_place);
    add!(group.once: activations_of_extreme_values, pointwise_by_finite_differences);
}

const IRREGULAR: Shape = [2, 5, 3, 4];

fn draw_shape() -> impl Strategy<Value = Shape> {
    [1..4usize, 1..10usize, 1..9usize, 1..9usize]
}

#[derive(Clone, Copy, Debug)]
struct ActivationLayer {
    function: Activation,
    x: Shape,
}

impl Layer for ActivationLayer {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        vec![("x", self.x)]
    }

    fn make_first_input(&self, random: HostTensor) -> HostTensor {
        random * 3.0
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        stream.dnn().activation(self.function, &inputs[0], y)
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        stream.dnn().activation_backward(
            self.function,
            &pass.inputs[0],
            pass.y,
            pass.dy,
            &outputs[0],
        )
    }

    fn compute_output(&self, format: Format, inputs: &[HostTensor]) -> HostTensor {
        inputs[0].map(|x| activation::evaluate_as_library(self.function, x, format.dtype)[0])
    }

    fn compute_gradients(&self, format: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let differentiate = |x| activation::evaluate_as_library(self.function, x, format.dtype)[1];
        vec![pass.dy * pass.inputs[0].map(differentiate)]
    }
}

fn list_activation_layers() -> impl Iterator<Item = ActivationLayer> {
    activation::ALL.iter().map(|&function| ActivationLayer { function, x: IRREGULAR })
}

fn activations(cx: &Context) -> Outcome {
    // Activations are independent of the layout, so only the generated inputs vary it.
    for &format in Format::PACKED {
        list_activation_layers().try_for_each(|layer| layer::check(cx, &layer, format))?;
    }
    let layers = (select(activation::ALL), draw_shape())
        .prop_map(|(function, x)| ActivationLayer { function, x });
    layer::check_generated(cx, layers)
}

/// Lengths with and without a partial last block. A library may rely on the driver to truncate that
/// block, which a graph replay can omit.
fn activations_of_ragged_lengths(cx: &Context) -> Outcome {
    for &format in Format::PACKED {
        for len in [2048, 2048 + 53] {
            layer::check(cx, &ActivationLayer { function: Relu, x: [1, len, 1, 1] }, format)?;
        }
    }
    Ok(())
}

/// No intermediate result may overflow for inputs of large magnitude.
fn activations_of_extreme_values(cx: &Context) -> Outcome {
    let inputs = Format::PACKED
        .iter()
        .flat_map(|&format| activation::ALL.iter().map(move |&function| (function, format)));
    check_each(inputs, |&(function, format)| {
        let magnitude = if function == Relu { f64::INFINITY } else { 1024.0 };
        let operands = Operands::new(cx);
        let x = operands.add_input(
            "x",
            format,
            &HostTensor::new(&IRREGULAR, &[-magnitude, magnitude]),
        )?;
        let y = operands.add_output("y", format, &IRREGULAR)?;
        operands.submit(|stream| stream.dnn().activation(function, &x.to_4d(), &y.to_4d()))?;
        operands.check(&y, &x.values.map(|x| Real::exact(activation::forward(function, x).value)))
    })
}

#[derive(Clone, Copy, Debug)]
struct Broadcast {
    is_multiply: bool,
    a: Shape,
    b: Shape,
}

impl Layer for Broadcast {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        vec![("a", self.a), ("b", self.b)]
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        match self.is_multiply {
            true => stream.dnn().multiply(&inputs[0], &inputs[1], y),
            false => stream.dnn().add(&inputs[0], &inputs[1], y),
        }
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        let dnn = stream.dnn();
        let Backward { inputs, dy, .. } = pass;
        if !self.is_multiply {
            return outputs.iter().try_for_each(|gradient| dnn.sum(dy, gradient));
        }
        let scratch = DynBuffer::new(stream.alloc(dy.buffer().bytes().len())?, dy.dtype())?;
        let terms = Tensor::new(scratch, dy.shape(), dy.layout())?;
        dnn.multiply(dy, &inputs[1], &outputs[0])?;
        dnn.multiply(dy, &inputs[0], &terms)?;
        dnn.sum(&terms, &outputs[1])
    }

    fn compute_output(&self, _: Format, inputs: &[HostTensor]) -> HostTensor {
        if self.is_multiply { &inputs[0] * &inputs[1] } else { &inputs[0] + &inputs[1] }
    }

    fn compute_gradients(&self, format: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let compute_terms = |other: &HostTensor| match self.is_multiply {
            true => (pass.dy * other).map(|term| term.round_to(format.dtype)),
            false => pass.dy.clone(),
        };
        vec![compute_terms(&pass.inputs[1]), compute_terms(&pass.inputs[0]).sum_to(&self.b)]
    }
}

const BIAS: Broadcast = Broadcast { is_multiply: false, a: IRREGULAR, b: [1, 5, 1, 1] };
const GATE: Broadcast = Broadcast { is_multiply: true, a: IRREGULAR, b: [2, 5, 1, 4] };

fn broadcasts(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &BIAS)?;
    layer::check_in_every_format(cx, &GATE)?;
    let layers =
        (any::<bool>(), draw_shape(), any::<[bool; 4]>()).prop_map(|(is_multiply, a, full)| {
            Broadcast {
                is_multiply,
                a,
                b: [0, 1, 2, 3].map(|axis| if full[axis] { a[axis] } else { 1 }),
            }
        });
    layer::check_generated(cx, layers)
}

fn pointwise_in_place(cx: &Context) -> Outcome {
    let layers: [&dyn Layer; 3] = [&ActivationLayer { function: Relu, x: IRREGULAR }, &BIAS, &GATE];
    check_each(
        Format::list_4d().flat_map(|format| layers.map(|layer| (layer, format))),
        |&(layer, format)| {
            let operands = Operands::new(cx);
            let mut inputs = vec![operands.add_inout("y", format, &operands.draw(&IRREGULAR))?];
            if let Some((name, shape)) = layer.list_inputs().get(1) {
                inputs.push(operands.add_random(name, format, shape)?);
            }
            let tensors = collect_tensors(&inputs);
            operands.submit(|stream| layer.forward(stream, &tensors, &tensors[0]))?;
            operands.check(&inputs[0], &layer.compute_output(format, &collect_values(&inputs)))
        },
    )
}

fn pointwise_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(cx, list_activation_layers())?;
    layer::check_by_finite_differences(cx, [BIAS, GATE])
}
