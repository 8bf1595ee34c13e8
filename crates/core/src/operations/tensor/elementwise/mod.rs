//! Element-wise operations. Each is an [`Expr`].

mod launch;
mod program;

use smallvec::SmallVec;

pub(crate) use self::program::{Code, Program};
use super::dispatch::{Family, Problem};
use super::steps::Steps;
use super::validate::{self, Named};
use super::{NdTensor, Ops};
use crate::backend::activation::Activation;
use crate::backend::dnn::{BinaryOp, Op};
use crate::basics::{Expr, Result, ensure};

/// The names of an expression's inputs, in messages. Their count is the limit.
const INPUT_NAMES: [&str; 8] =
    ["input 0", "input 1", "input 2", "input 3", "input 4", "input 5", "input 6", "input 7"];

pub(super) fn name_inputs<'a>(inputs: &[&'a NdTensor]) -> Result<SmallVec<Named<'a>, 8>> {
    ensure!(
        inputs.len() <= INPUT_NAMES.len(),
        LimitExceeded,
        "an expression takes up to {} inputs, not {}",
        INPUT_NAMES.len(),
        inputs.len()
    );
    Ok(INPUT_NAMES.into_iter().zip(inputs).map(|(name, input)| (name, Some(*input))).collect())
}

impl Ops<'_> {
    /// y ← `expression`, converted to y's type as by [`copy`](Self::copy). Its up to 8 `inputs` have
    /// any types, and are broadcast to y. y may be exactly one of them.
    #[track_caller]
    pub fn map(&self, expression: &Expr, inputs: &[&NdTensor], y: &NdTensor) -> Result<()> {
        let inputs = name_inputs(inputs)?;
        self.dispatch(&MapProblem::new(Function::Expression(expression), &inputs, ("y", y))?)
    }

    /// y ← x, in y's type. With a [permuted](NdTensor::permuted) x, this reorders memory.
    ///
    /// It converts between any two element types as Rust's `as` does: integers wrap, and a float
    /// becomes an integer by truncating and saturating. The 8-bit floats saturate too.
    #[track_caller]
    pub fn copy(&self, x: &NdTensor, y: &NdTensor) -> Result<()> {
        self.dispatch(&MapProblem::new(Function::Copy, &[("x", Some(x))], ("y", y))?)
    }

    /// y ← f(x)
    #[track_caller]
    pub fn activation(&self, activation: Activation, x: &NdTensor, y: &NdTensor) -> Result<()> {
        let function = Function::Activation(activation);
        self.dispatch(&MapProblem::new(function, &[("x", Some(x))], ("y", y))?)
    }

    /// dx ← dy·f′(x)
    #[track_caller]
    pub fn activation_backward(
        &self,
        activation: Activation,
        x: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
    ) -> Result<()> {
        self.activation_backward_with_output(activation, x, None, dy, dx)
    }

    /// As [`activation_backward`](Self::activation_backward), with the forward result `y` if the
    /// caller has it.
    #[track_caller]
    pub(crate) fn activation_backward_with_output(
        &self,
        activation: Activation,
        x: &NdTensor,
        y: Option<&NdTensor>,
        dy: &NdTensor,
        dx: &NdTensor,
    ) -> Result<()> {
        let inputs = [("x", Some(x)), ("dy", Some(dy)), ("y", y)];
        let function = Function::ActivationBackward(activation);
        self.dispatch(&MapProblem::new(function, &inputs, ("dx", dx))?)
    }

    /// y ← a ∘ b, in the types that an [`Expr`] would use.
    #[track_caller]
    pub fn binary(&self, op: BinaryOp, a: &NdTensor, b: &NdTensor, y: &NdTensor) -> Result<()> {
        let inputs = [("a", Some(a)), ("b", Some(b))];
        self.dispatch(&MapProblem::new(Function::Binary(op), &inputs, ("y", y))?)
    }
}

#[derive(Clone, Copy)]
enum Function<'a> {
    Expression(&'a Expr),
    Copy,
    Activation(Activation),
    /// The inputs are x, dy and optionally y.
    ActivationBackward(Activation),
    Binary(BinaryOp),
}

struct MapProblem<'a> {
    function: Function<'a>,
    inputs: SmallVec<Option<&'a NdTensor>, 8>,
    output: &'a NdTensor,
}

impl<'a> MapProblem<'a> {
    fn new(
        function: Function<'a>,
        inputs: &[Named<'a>],
        (output_name, output): (&str, &'a NdTensor),
    ) -> Result<Self> {
        if let Function::Activation(activation) | Function::ActivationBackward(activation) =
            function
        {
            activation.validate()?;
        }
        validate::check_broadcast(inputs, output.shape())?;
        validate::check_no_overlap(&[(output_name, Some(output))], inputs, &[])?;
        let inputs = inputs.iter().filter_map(|(_, input)| *input).map(Some).collect();
        Ok(Self { function, inputs, output })
    }
}

impl Problem for MapProblem<'_> {
    fn get_family(&self) -> Family {
        match self.function {
            Function::Expression(_) | Function::Copy => Family::PortableOnly,
            _ => Family::MemoryBound,
        }
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let get_input = |index: usize| self.inputs.get(index).copied().flatten();
        steps.add_dnn_call(self.output, |packer| {
            let x = packer.pack_full(get_input(0)?)?;
            let output = packer.pack(self.output)?;
            Some(match self.function {
                Function::Activation(activation) => Op::Activation { activation, x, y: output },
                Function::ActivationBackward(activation) => {
                    let dy = packer.pack_full(get_input(1)?)?;
                    let y = get_input(2).map_or(Some(None), |y| packer.pack_full(y).map(Some))?;
                    Op::ActivationBackward { activation, x, y, dy, dx: output }
                }
                Function::Binary(op) => {
                    Op::Binary { op, a: x, b: packer.pack(get_input(1)?)?, y: output }
                }
                Function::Expression(_) | Function::Copy => return None,
            })
        })
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let input = Expr::input;
        let (name, expression) = match self.function {
            Function::Copy => {
                return steps.add_copy(self.inputs[0].expect("x is given"), self.output);
            }
            Function::Expression(expression) => ("corral_map", expression.clone()),
            Function::Activation(activation) => ("corral_activation", activation.apply(&input(0))),
            Function::ActivationBackward(activation) => {
                let y = (self.inputs.len() > 2).then(|| input(2));
                let gradient = activation.apply_gradient(&input(0), y.as_ref(), &input(1));
                ("corral_activation_backward", gradient)
            }
            Function::Binary(op) => {
                let [a, b] = Expr::inputs();
                let expression = match op {
                    BinaryOp::Add => a + b,
                    BinaryOp::Multiply => a * b,
                    BinaryOp::Subtract => a - b,
                    BinaryOp::Divide => a / b,
                };
                ("corral_binary", expression)
            }
        };
        steps.add_map(name, &expression, &self.inputs, self.output)
    }
}
