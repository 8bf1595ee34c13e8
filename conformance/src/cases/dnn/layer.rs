//! The checks of every operation: its output, its gradients, and that the two are consistent.

use std::fmt::Debug;
use std::rc::Rc;

use corral_core::{Math, Tensor};
use proptest::strategy::Strategy;

use super::Shape;
use crate::cases::prelude::*;
use crate::numeric::{
    F32, Format, Operand, Operands, TF32_ROUNDOFF, check_each, extents, with_input_context,
};
use crate::oracle::HostTensor;

/// The operands of a backward pass, on the device or in the oracle.
#[derive(Debug)]
pub struct Backward<'a, T> {
    pub inputs: &'a [T],
    pub y: &'a T,
    pub dy: &'a T,
}

/// An operation with its shapes: the calls that run it, and the oracle's results.
pub trait Layer: Debug {
    /// The name and the shape of each input.
    fn list_inputs(&self) -> Vec<(&'static str, Shape)>;

    /// Maps `random` values to those of the first input.
    fn make_first_input(&self, random: HostTensor) -> HostTensor {
        random
    }

    /// The format of the inputs after the first.
    fn get_parameter_format(&self, format: Format) -> Format {
        format
    }

    fn math(&self) -> Math {
        Math::default()
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()>;

    /// Writes one gradient for each input.
    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()>;

    fn compute_output(&self, format: Format, inputs: &[HostTensor]) -> HostTensor;

    fn compute_gradients(&self, format: Format, pass: Backward<HostTensor>) -> Vec<HostTensor>;
}

pub fn collect_tensors(operands: &[Rc<Operand>]) -> Vec<Tensor> {
    operands.iter().map(|operand| operand.to_4d()).collect()
}

pub fn collect_values(operands: &[Rc<Operand>]) -> Vec<HostTensor> {
    operands.iter().map(|operand| operand.values.clone()).collect()
}

/// The operands of a layer, after both passes have run.
struct Run<'a> {
    operands: Operands<'a>,
    inputs: Vec<Rc<Operand>>,
    dy: Rc<Operand>,
    gradients: Vec<Rc<Operand>>,
}

/// Runs both passes, and checks that they agree with the oracle and write nothing else.
fn run_and_check<'a>(cx: &'a Context, layer: &dyn Layer, format: Format) -> Outcome<Run<'a>> {
    let operands = Operands::new(cx);
    let operands = if layer.math().tf32 { operands.with_roundoff(TF32_ROUNDOFF) } else { operands };
    let mut inputs = Vec::new();
    let mut gradients = Vec::new();
    for (name, shape) in layer.list_inputs() {
        let (format, values) = match inputs.is_empty() {
            true => (format, layer.make_first_input(operands.draw(&shape))),
            false => (layer.get_parameter_format(format), operands.draw(&shape)),
        };
        inputs.push(operands.add_input(name, format, &values)?);
        gradients.push(operands.add_output(&format!("d{name}"), format, &shape)?);
    }
    let expected = layer.compute_output(format, &collect_values(&inputs));
    let saved_y = operands.add_input("saved y", format, &expected)?;
    let y = operands.add_output("y", format, &expected.shape)?;
    let dy = operands.add_random("dy", format, &expected.shape)?;
    // The pool reuses this block of NaNs as the start of the next workspace.
    cx.stream.fill(&cx.stream.scratch(512 << 10)?, 0xff)?;
    operands.submit(|stream| {
        let inputs = &collect_tensors(&inputs);
        layer.forward(stream, inputs, &y.to_4d())?;
        let pass = Backward { inputs, y: &saved_y.to_4d(), dy: &dy.to_4d() };
        layer.backward(stream, pass, &collect_tensors(&gradients))
    })?;
    operands.check(&y, &expected)?;
    let pass = Backward { inputs: &collect_values(&inputs), y: &saved_y.values, dy: &dy.values };
    let expected = layer.compute_gradients(format, pass);
    assert_eq!(expected.len(), gradients.len(), "the oracle returns one gradient for each input");
    gradients
        .iter()
        .zip(&expected)
        .try_for_each(|(actual, expected)| operands.check(actual, expected))?;
    Ok(Run { operands, inputs, dy, gradients })
}

/// Both passes agree with the oracle. A failure names the layer and the format.
pub fn check(cx: &Context, layer: &dyn Layer, format: Format) -> Outcome {
    with_input_context((layer, format), run_and_check(cx, layer, format).map(drop))
}

pub fn check_in_every_format(cx: &Context, layer: &dyn Layer) -> Outcome {
    Format::list_4d().try_for_each(|format| check(cx, layer, format))
}

/// A library may compile a kernel for each new shape.
pub const EFFORT: Effort = Effort::new(24);

pub fn check_generated(cx: &Context, layers: impl Strategy<Value: Layer>) -> Outcome {
    cx.for_all(EFFORT, (layers, Format::draw_4d()), |(layer, format)| check(cx, layer, *format))
}

/// As [`check_generated`], for layers whose extents come from [`extents`].
pub fn check_at_model_sizes(cx: &Context, layers: impl Strategy<Value: Layer>) -> Outcome {
    let inputs = (layers, Format::draw_4d());
    cx.for_all(extents::EFFORT, inputs, |(layer, format)| check(cx, layer, *format))
}

/// The number of random directions in each input.
const DIRECTION_COUNT: usize = 4;

/// The step of a finite difference. No input is this close to a non-differentiable point.
const STEP: f64 = 1.0 / 128.0;

/// The device's gradients predict how its own forward pass changes the loss Σ dy·y, along random
/// directions. This detects an error that the device and the oracle's derivatives have in common.
pub fn check_by_finite_differences<L: Layer>(
    cx: &Context,
    layers: impl IntoIterator<Item = L>,
) -> Outcome {
    check_each(layers, |layer| check_directional_derivatives(cx, layer))
}

fn check_directional_derivatives(cx: &Context, layer: &dyn Layer) -> Outcome {
    let Run { operands, inputs, dy, gradients } = run_and_check(cx, layer, F32)?;
    for (index, (name, shape)) in layer.list_inputs().into_iter().enumerate() {
        let gradient = operands.download(&gradients[index])?;
        for _ in 0..DIRECTION_COUNT {
            let direction = operands.draw(&shape);
            let compute_loss = |step: f64| -> Outcome<f64> {
                let mut moved = inputs.clone();
                moved[index] =
                    operands.add_input(name, F32, &(&direction * step + &inputs[index].values))?;
                let y = operands.add_output("y", F32, &dy.values.shape)?;
                operands.submit(|s| layer.forward(s, &collect_tensors(&moved), &y.to_4d()))?;
                Ok(operands
                    .download(&y)?
                    .iter()
                    .zip(&dy.values.data)
                    .map(|(y, dy)| y * dy.value)
                    .sum())
            };
            let measured = (compute_loss(STEP)? - compute_loss(-STEP)?) / (2.0 * STEP);
            let terms =
                gradient.iter().zip(&direction.data).map(|(slope, step)| slope * step.value);
            let predicted: f64 = terms.clone().sum();
            // Rounding and curvature each contribute about 10⁻⁴ of the derivative's typical size.
            let tolerance = 2e-3 * terms.map(|term| term * term).sum::<f64>().sqrt();
            ensure!(
                (measured - predicted).abs() <= tolerance,
                "the loss's derivative along a direction in {name} is {measured}, but the gradient \
                 predicts {predicted} ± {tolerance:.1e}"
            );
        }
    }
    Ok(())
}
