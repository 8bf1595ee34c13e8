//! Convolution, its transpose, and the gradient of its filter.

mod portable;

use super::dispatch::{Family, Problem};
use super::library::Packer;
use super::steps::Steps;
use super::window::{Axes, Axis, get_pair};
use super::{Epilogue, NdTensor, Ops, Window, validate};
use crate::backend::descriptors::Convolution;
use crate::backend::dnn::Op;
use crate::basics::{Result, ensure};

impl Ops<'_> {
    /// y ← x of `[n, c, …]`, cross-correlated with the filter w of `[outputs, inputs per group, …]`.
    /// The number of groups follows from those shapes.
    ///
    /// It also takes f64 or an integer type, if all tensors have it. Those run on a slower kernel
    /// without tiles, and integers wrap.
    #[track_caller]
    pub fn convolution(
        &self,
        window: &Window,
        x: &NdTensor,
        w: &NdTensor,
        epilogue: &Epilogue,
        y: &NdTensor,
    ) -> Result<()> {
        match x.dtype().is_computed_in_f32() {
            true => validate::check_float_types(&[("x", Some(x)), ("w", Some(w))])?,
            false => validate::check_dtype(&[("w", Some(w))], x.dtype())?,
        }
        let axes = check_convolution(window, [("x", x), ("w", w), ("y", y)])?;
        epilogue.validate([("x", Some(x)), ("w", Some(w))], y.shape(), y)?;
        self.dispatch(&ConvolutionProblem {
            pass: Pass::Forward,
            axes,
            inputs: [x, w],
            epilogue,
            output: y,
        })
    }

    /// The transpose of the [convolution](Self::convolution) that takes y's shape to x's, and so the
    /// gradient of that one's input. w is `[inputs, outputs per group, …]`. With a stride, y may have
    /// several shapes, and a larger one is what other libraries call output padding.
    #[track_caller]
    pub fn transposed_convolution(
        &self,
        window: &Window,
        x: &NdTensor,
        w: &NdTensor,
        epilogue: &Epilogue,
        y: &NdTensor,
    ) -> Result<()> {
        validate::check_float_types(&[("x", Some(x)), ("w", Some(w))])?;
        let axes = check_convolution(window, [("y", y), ("w", w), ("x", x)])?;
        epilogue.validate([("x", Some(x)), ("w", Some(w))], y.shape(), y)?;
        self.dispatch(&ConvolutionProblem {
            pass: Pass::Transposed,
            axes,
            inputs: [x, w],
            epilogue,
            output: y,
        })
    }

    /// The gradient of a [convolution](Self::convolution)'s filter. For a transposed one, swap x and
    /// dy.
    #[track_caller]
    pub fn convolution_backward_weights(
        &self,
        window: &Window,
        x: &NdTensor,
        dy: &NdTensor,
        dw: &NdTensor,
    ) -> Result<()> {
        validate::check_float_types(&[("x", Some(x)), ("dy", Some(dy)), ("dw", Some(dw))])?;
        let axes = check_convolution(window, [("x", x), ("dw", dw), ("dy", dy)])?;
        validate::check_no_overlap(&[("dw", Some(dw))], &[], &[("x", Some(x)), ("dy", Some(dy))])?;
        let epilogue = &Epilogue::default();
        self.dispatch(&ConvolutionProblem {
            pass: Pass::Weights,
            axes,
            inputs: [x, dy],
            epilogue,
            output: dw,
        })
    }
}

/// Checks a convolution's input, filter and output, or their gradients, under these names.
fn check_convolution(window: &Window, [x, w, y]: [(&str, &NdTensor); 3]) -> Result<Axes> {
    let is_grouped = |channels: usize, outputs: usize, inputs: usize| {
        channels.checked_rem(inputs) == Some(0) && outputs.checked_rem(channels / inputs) == Some(0)
    };
    ensure!(
        matches!((x.1.shape(), w.1.shape()), (&[_, c, ..], &[k, group_channels, ..]) if is_grouped(c, k, group_channels)),
        InvalidArgument,
        "the channels of {} of shape {:?} do not fit the filter {} of shape {:?}",
        x.0,
        x.1.shape(),
        w.0,
        w.1.shape()
    );
    window.check_shapes(x, &w.1.shape()[2..], w.1.shape()[0], y)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// The inputs are x and w.
    Forward,
    /// The gradient of x. The inputs are dy and w.
    Transposed,
    /// The gradient of w. The inputs are x and dy.
    Weights,
}

pub(super) struct ConvolutionProblem<'a> {
    pub(super) pass: Pass,
    /// The spatial axes of the forward pass.
    pub(super) axes: Axes,
    pub(super) inputs: [&'a NdTensor; 2],
    pub(super) epilogue: &'a Epilogue,
    pub(super) output: &'a NdTensor,
}

impl<'a> ConvolutionProblem<'a> {
    /// The library's call that writes `output`, with `epilogue` fused.
    fn to_op(
        &self,
        packer: &mut Packer<'a>,
        epilogue: &'a Epilogue,
        output: &'a NdTensor,
    ) -> Option<Op> {
        let first = packer.pack(self.inputs[0])?;
        let second = packer.pack(self.inputs[1])?;
        let output = packer.pack(output)?;
        let [x, w] = match self.pass {
            Pass::Forward => [first, second],
            Pass::Transposed => [output, second],
            Pass::Weights => [first, output],
        };
        let convolution = Convolution::default()
            .with_stride(get_pair(&self.axes, |axis| axis.stride, 1))
            .with_dilation(get_pair(&self.axes, |axis| axis.dilation, 1))
            .with_padding(get_pair(&self.axes, |axis| axis.padding_before, 0))
            .with_groups(x.shape[1] / w.shape[1]);
        match (self.pass, &epilogue.tensors) {
            (Pass::Forward, [None, None, bias, residual])
                if epilogue.alpha == 1.0 && (residual.is_none() || epilogue.beta == 1.0) =>
            {
                let mut pack_optional = |tensor: &'a Option<NdTensor>, shape| match tensor {
                    Some(tensor) => {
                        packer.pack(tensor).filter(|packed| packed.shape == shape).map(Some)
                    }
                    None => Some(None),
                };
                let bias = pack_optional(bias, [1, output.shape[1], 1, 1])?;
                let residual = pack_optional(residual, output.shape)?;
                let activation = epilogue.get_library_activation()?;
                Some(Op::Convolution { convolution, x, w, bias, residual, activation, y: output })
            }
            (Pass::Transposed, _) if epilogue.is_identity() => {
                Some(Op::ConvolutionBackwardData { convolution, w, dy: first, dx: x })
            }
            (Pass::Weights, _) => {
                Some(Op::ConvolutionBackwardWeights { convolution, x, dy: second, dw: w })
            }
            _ => None,
        }
    }
}

impl Problem for ConvolutionProblem<'_> {
    fn get_family(&self) -> Family {
        Family::Convolution
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let Self { epilogue, output, .. } = *self;
        if self.axes.len() > 2 || !self.axes.iter().all(Axis::is_symmetric) {
            return Ok(false);
        }
        let is_added = steps.add_dnn_call(output, |packer| self.to_op(packer, epilogue, output))?;
        if is_added || epilogue.is_identity() {
            return Ok(is_added);
        }
        // The epilogue works in place, unless it reads the output's old contents.
        let mut operands = epilogue.get_operands().into_iter().flatten();
        let accumulator = match operands.any(|operand| validate::is_same_view(output, operand)) {
            true => &steps.allocate_scratch(output.dtype(), output.shape(), output.order())?,
            false => output,
        };
        let identity = &Epilogue::default();
        let is_added =
            steps.add_dnn_call(output, |packer| self.to_op(packer, identity, accumulator))?;
        if is_added {
            steps.add_epilogue(epilogue, accumulator, output)?;
        }
        Ok(is_added)
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let tensors = [self.inputs[0], self.inputs[1], self.output];
        match self.pass {
            Pass::Forward => steps.add_portable_convolution(&self.axes, tensors, self.epilogue),
            Pass::Transposed => {
                steps.add_portable_transposed_convolution(&self.axes, tensors, self.epilogue)
            }
            Pass::Weights if self.inputs[0].element_count() == 0 => steps.add_zeros(self.output),
            Pass::Weights => steps.add_portable_weight_gradient(&self.axes, tensors),
        }
    }
}
