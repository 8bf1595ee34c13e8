//! Softmax, log-softmax and their gradients.

use super::ReduceKernel;
use crate::backend::dnn::Op;
use crate::basics::Result;
use crate::operations::tensor::dispatch::{Family, Problem};
use crate::operations::tensor::steps::{Steps, kernel_file};
use crate::operations::tensor::validate;
use crate::operations::{NdTensor, Ops};

impl Ops<'_> {
    /// y ← the softmax of x over `axes`, taken together.
    #[track_caller]
    pub fn softmax(&self, axes: &[usize], x: &NdTensor, y: &NdTensor) -> Result<()> {
        self.dispatch(&SoftmaxProblem::new(false, axes, ("x", x), None, ("y", y))?)
    }

    /// y ← the logarithm of the softmax.
    #[track_caller]
    pub fn log_softmax(&self, axes: &[usize], x: &NdTensor, y: &NdTensor) -> Result<()> {
        self.dispatch(&SoftmaxProblem::new(true, axes, ("x", x), None, ("y", y))?)
    }

    /// The gradient of [`softmax`](Self::softmax), from its result y.
    #[track_caller]
    pub fn softmax_backward(
        &self,
        axes: &[usize],
        y: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
    ) -> Result<()> {
        self.dispatch(&SoftmaxProblem::new(false, axes, ("y", y), Some(dy), ("dx", dx))?)
    }

    /// The gradient of [`log_softmax`](Self::log_softmax), from its result y.
    #[track_caller]
    pub fn log_softmax_backward(
        &self,
        axes: &[usize],
        y: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
    ) -> Result<()> {
        self.dispatch(&SoftmaxProblem::new(true, axes, ("y", y), Some(dy), ("dx", dx))?)
    }
}

struct SoftmaxProblem<'a> {
    is_log: bool,
    /// A bit for each dimension that is reduced.
    axes: u32,
    input: &'a NdTensor,
    /// Given in the backward pass, whose input is the forward result.
    dy: Option<&'a NdTensor>,
    output: &'a NdTensor,
}

impl<'a> SoftmaxProblem<'a> {
    fn new(
        is_log: bool,
        axes: &[usize],
        (input_name, input): (&str, &'a NdTensor),
        dy: Option<&'a NdTensor>,
        (output_name, output): (&str, &'a NdTensor),
    ) -> Result<Self> {
        let inputs = [(input_name, Some(input)), ("dy", dy)];
        let outputs = [(output_name, Some(output))];
        validate::check_float_types(&inputs)?;
        validate::check_float_types(&outputs)?;
        validate::check_shape(&inputs, output.shape())?;
        validate::check_no_overlap(&outputs, &inputs, &[])?;
        Ok(Self { is_log, axes: validate::check_axes(axes, output)?, input, dy, output })
    }
}

impl Problem for SoftmaxProblem<'_> {
    fn get_family(&self) -> Family {
        Family::MemoryBound
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        const CHANNEL_AXIS: u32 = 0b10;
        let log = self.is_log;
        steps.add_dnn_call(self.input, |packer| {
            let input = packer.pack(self.input).filter(|_| self.axes == CHANNEL_AXIS)?;
            let output = packer.pack(self.output)?;
            Some(match self.dy {
                None => Op::Softmax { log, x: input, y: output },
                Some(dy) => Op::SoftmaxBackward { log, y: input, dy: packer.pack(dy)?, dx: output },
            })
        })
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let is_backward = self.dy.is_some();
        let kernel = ReduceKernel {
            file: kernel_file!("softmax.hip"),
            name: match (self.is_log, is_backward) {
                (false, false) => "corral_softmax",
                (true, false) => "corral_log_softmax",
                (false, true) => "corral_softmax_backward",
                (true, true) => "corral_log_softmax_backward",
            },
            macros: &[("IS_LOG", self.is_log.into()), ("IS_BACKWARD", is_backward.into())],
            program: None,
            parameters: &[0],
            input_count: if is_backward { 2 } else { 1 },
            state_bytes: if is_backward { 4 } else { 8 },
        };
        let tensors: &[_] = match is_backward {
            true => &[Some(self.input), self.dy, Some(self.output)],
            false => &[Some(self.input), Some(self.output)],
        };
        steps.launch_reduce(&kernel, self.input.shape(), self.axes, tensors)
    }
}
