//! Pooling.

use super::dispatch::{Family, Problem};
use super::space::{Dimension, Space, encode_divisor};
use super::steps::{Operands, Steps, THREADS, by_value, grid, kernel_file, operand_macros};
use super::window::{Axes, Axis, get_pair};
use super::{NdTensor, Ops, Window, validate};
use crate::backend::descriptors::{Pooling, PoolingKind, Reduction};
use crate::backend::dnn::Op;
use crate::basics::{DType, Result};

/// The operands of `pool.hip`.
const X: usize = 0;
const Y: usize = 1;
const POSITION: usize = 2;
const DX: usize = 3;
const COORDINATES: usize = 4;

impl Ops<'_> {
    /// y ← x of `[n, c, …]`, pooled over windows of `kernel_size`. A maximum propagates NaN.
    #[track_caller]
    pub fn pool(
        &self,
        kind: PoolingKind,
        kernel_size: &[usize],
        window: &Window,
        x: &NdTensor,
        y: &NdTensor,
    ) -> Result<()> {
        let axes = window.check_shapes(("x", x), kernel_size, get_channel_count(x), ("y", y))?;
        validate::check_float_types(&[("x", Some(x)), ("y", Some(y))])?;
        validate::check_no_overlap(&[("y", Some(y))], &[], &[("x", Some(x))])?;
        self.dispatch(&PoolProblem { kind, axes, x, y, dx: None })
    }

    /// The gradient of [`pool`](Self::pool). Of equal maxima in a window, the first gets it.
    #[track_caller]
    pub fn pool_backward(
        &self,
        kind: PoolingKind,
        kernel_size: &[usize],
        window: &Window,
        x: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
    ) -> Result<()> {
        let axes = window.check_shapes(("x", x), kernel_size, get_channel_count(x), ("dy", dy))?;
        validate::check_float_types(&[("x", Some(x)), ("dy", Some(dy)), ("dx", Some(dx))])?;
        validate::check_shape(&[("dx", Some(dx))], x.shape())?;
        validate::check_no_overlap(&[("dx", Some(dx))], &[], &[("x", Some(x)), ("dy", Some(dy))])?;
        self.dispatch(&PoolProblem { kind, axes, x, y: dy, dx: Some(dx) })
    }
}

fn get_channel_count(x: &NdTensor) -> usize {
    x.shape().get(1).copied().unwrap_or(0)
}

struct PoolProblem<'a> {
    kind: PoolingKind,
    axes: Axes,
    x: &'a NdTensor,
    /// In the backward pass, dy.
    y: &'a NdTensor,
    /// Given in the backward pass.
    dx: Option<&'a NdTensor>,
}

impl Problem for PoolProblem<'_> {
    fn get_family(&self) -> Family {
        Family::MemoryBound
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let axes = &self.axes;
        let pooling = Pooling::new(self.kind, get_pair(axes, |axis| axis.kernel_size, 1))
            .with_stride(get_pair(axes, |axis| axis.stride, 1))
            .with_padding(get_pair(axes, |axis| axis.padding_before, 0));
        let is_regular = axes.iter().all(|axis| axis.is_symmetric() && axis.dilation == 1);
        steps.add_dnn_call(self.x, |packer| {
            let x = packer
                .pack(self.x)
                .filter(|x| is_regular && pooling.output_shape(x.shape).is_ok())?;
            let y = packer.pack(self.y)?;
            Some(match self.dx {
                None => Op::Pool { pooling, x, y },
                Some(dx) => Op::PoolBackward { pooling, x, dy: y, dx: packer.pack(dx)? },
            })
        })
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let Self { kind, ref axes, x, y, dx } = *self;
        let is_max = kind == PoolingKind::Max;
        if dx.is_some() {
            let positions =
                is_max.then(|| steps.allocate_scratch(DType::U32, y.shape(), y.order()));
            let positions = positions.transpose()?;
            if is_max {
                steps.launch_pool(
                    kind,
                    axes,
                    [Some(x), None, positions.as_ref(), None],
                    POSITION,
                )?;
            }
            steps.launch_pool(kind, axes, [None, Some(y), positions.as_ref(), dx], DX)
        } else if axes.iter().all(|axis| {
            axis.kernel_size == axis.input && axis.padding_before + axis.padding_after == 0
        }) {
            // With one window for each channel, a thread for each would leave the GPU idle.
            steps.add_reduce(if is_max { Reduction::Max } else { Reduction::Average }, x, y)
        } else {
            steps.launch_pool(kind, axes, [Some(x), Some(y), None, None], Y)
        }
    }
}

impl Steps<'_> {
    /// Adds a launch with a thread for each pack of `output_operand`.
    fn launch_pool(
        &mut self,
        kind: PoolingKind,
        axes: &[Axis],
        [x, y, positions, dx]: [Option<&NdTensor>; 4],
        output_operand: usize,
    ) -> Result<()> {
        let tensors = [x, y, positions, dx, None, None, None];
        let shape = tensors[output_operand].expect("the output operand is given").shape();
        let unused_axis_count = 3 - axes.len();
        let dimension = |axis| match (Dimension::from_axis(&tensors, shape, axis), axis) {
            (dimension, ..2) => dimension,
            (dimension, _) => Dimension::new(dimension.extent)
                .with_stride(output_operand, dimension.strides[output_operand] as usize)
                .with_stride(COORDINATES + unused_axis_count + axis - 2, 1),
        };
        let mut space = Space::new((0..shape.len()).map(dimension), |dimension| {
            dimension.strides[output_operand]
        });
        if space.count() == 0 {
            return Ok(());
        }
        let spatial = Space(
            (2..shape.len()).map(|axis| Dimension::from_axis(&tensors, shape, axis)).collect(),
        );
        let given = (X..=DX).filter(|index| tensors[*index].is_some());
        let has_channels_last =
            given.into_iter().all(|index| space.get_fastest_dimension().strides[index] == 1);
        let packs = has_channels_last.then(|| space.pack(&[&spatial], &tensors)).flatten();

        let rank = shape.len();
        let mut macros = operand_macros(&tensors, rank, None);
        let function: usize = match kind {
            PoolingKind::Max => 0,
            PoolingKind::Average => 1,
            PoolingKind::AverageExcludingPadding => 2,
        };
        macros.extend([
            ("FUNCTION", function.into()),
            ("WIDTH", packs.map_or(1, |(width, _)| width).into()),
            ("AXES", axes.len().into()),
            ("BACKWARD", (output_operand == DX).into()),
        ]);
        let name = if output_operand == Y { "corral_pool" } else { "corral_pool_backward" };
        let kernel = self.load_kernel(kernel_file!("pool.hip"), name, macros)?;
        let encode = |(axis, dimension): (&Axis, &Dimension)| {
            let sizes = [
                axis.input,
                axis.output,
                axis.kernel_size,
                axis.padding_before,
                axis.padding_after,
            ];
            let strides = [X, Y, POSITION].map(|operand| dimension.strides[operand] as u32);
            [
                &sizes.map(|size| size as u32)[..],
                &encode_divisor(axis.stride),
                &encode_divisor(axis.dilation),
                &strides,
            ]
            .concat()
        };
        let mut window: Vec<_> = axes.iter().zip(&spatial.0).map(encode).collect();
        window.splice(..0, vec![window[0].clone(); unused_axis_count]);
        let operands = Operands::new(&tensors, |index| index == output_operand);
        let words = space.to_words(rank, tensors.len());
        let window = window.concat();
        let args = (operands.as_args(), by_value(&words), by_value(&window));
        self.launch(&kernel, grid(space.count().div_ceil(THREADS), 1), args)
    }
}
