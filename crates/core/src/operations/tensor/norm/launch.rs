//! Launches of `norm.hip`.

use crate::basics::{DType, Result};
use crate::operations::NdTensor;
use crate::operations::tensor::reduce::{ReduceKernel, get_broadcast_axes};
use crate::operations::tensor::steps::{Steps, kernel_file};
use crate::operations::tensor::view::Extents;

/// The operands of one pass, in the order of its `enum` in `norm.hip`. The first is x.
pub(super) type NormOperands<'a> = [Option<&'a NdTensor>; 8];

#[derive(Clone, Copy)]
pub(super) struct NormKernel {
    pub(super) is_centered: bool,
    pub(super) epsilon: f64,
    pub(super) momentum: f64,
    /// A bit for each dimension that the statistics are taken over.
    pub(super) axes: u32,
}

/// The shape of `x`, with ones along `axes`.
pub(super) fn get_reduced_shape(x: &NdTensor, axes: u32) -> Extents {
    (0..x.rank()).map(|axis| if axes >> axis & 1 == 1 { 1 } else { x.shape()[axis] }).collect()
}

impl NormKernel {
    pub(super) fn launch_forward(
        self,
        steps: &mut Steps<'_>,
        tensors: NormOperands<'_>,
    ) -> Result<()> {
        self.launch(steps, false, tensors)
    }

    /// Statistics that are not given are computed.
    pub(super) fn launch_backward(
        self,
        steps: &mut Steps<'_>,
        tensors: NormOperands<'_>,
    ) -> Result<()> {
        let [x, dy, scale, mean, inverse_std, dx, dscale, dbias] = tensors;
        let input = x.expect("x is given");
        if input.element_count() == 0 {
            return [dscale, dbias].into_iter().flatten().try_for_each(|sum| steps.add_zeros(sum));
        }
        if mean.is_none() {
            let shape = get_reduced_shape(input, self.axes);
            let mean = &steps.allocate_scratch(DType::F32, &shape, input.order())?;
            let inverse_std = &steps.allocate_scratch(DType::F32, &shape, input.order())?;
            let [mean, inverse_std] = [mean, inverse_std].map(Some);
            self.launch_forward(steps, [x, None, None, None, mean, inverse_std, None, None])?;
            return self
                .launch_backward(steps, [x, dy, scale, mean, inverse_std, dx, dscale, dbias]);
        }
        let mut launch = |axes, scale, [dx, dscale, dbias]: [_; 3]| {
            let tensors = [x, dy, scale, mean, inverse_std, dx, dscale, dbias];
            Self { axes, ..self }.launch(steps, true, tensors)
        };
        // A dimension with an extent of one may count as reduced or not.
        let rank = input.rank();
        let nontrivial_axes = !get_broadcast_axes(input, rank) & ((1 << rank) - 1);
        let get_summed_axes = |tensor: Option<&NdTensor>| {
            tensor.map(|tensor| get_broadcast_axes(tensor, rank) & nontrivial_axes)
        };
        // As in a batch norm, the two sums for dx are then also dscale and dbias.
        let statistic_axes = Some(self.axes & nontrivial_axes);
        if [scale, dscale, dbias].iter().all(|tensor| get_summed_axes(*tensor) == statistic_axes) {
            return launch(self.axes, scale, [dx, dscale, dbias]);
        }
        // These come first, since dx may overwrite x or dy.
        match (get_summed_axes(dscale), get_summed_axes(dbias)) {
            (Some(scale_axes), Some(bias_axes)) if scale_axes == bias_axes => {
                launch(scale_axes, None, [None, dscale, dbias])?;
            }
            (scale_axes, bias_axes) => {
                scale_axes.map(|axes| launch(axes, None, [None, dscale, None])).transpose()?;
                bias_axes.map(|axes| launch(axes, None, [None, None, dbias])).transpose()?;
            }
        }
        launch(self.axes, scale, [dx, None, None])
    }

    fn launch(
        self,
        steps: &mut Steps<'_>,
        is_backward: bool,
        tensors: NormOperands<'_>,
    ) -> Result<()> {
        let kernel = ReduceKernel {
            file: kernel_file!("norm.hip"),
            name: match (self.is_centered, is_backward) {
                (true, false) => "corral_normalize",
                (false, false) => "corral_rms_norm",
                (true, true) => "corral_normalize_backward",
                (false, true) => "corral_rms_norm_backward",
            },
            macros: &[
                ("IS_CENTERED", self.is_centered.into()),
                ("IS_BACKWARD", is_backward.into()),
            ],
            program: None,
            parameters: &[self.epsilon, self.momentum].map(|value| (value as f32).to_bits()),
            input_count: if is_backward { 5 } else { 3 },
            state_bytes: if is_backward { 8 } else { 12 },
        };
        steps.launch_reduce(&kernel, tensors[0].expect("x is given").shape(), self.axes, &tensors)
    }
}
