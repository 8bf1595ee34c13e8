//! Convolution.

use corral_core::{Convolution, Math, Tensor};
use proptest::prelude::*;
use proptest::sample::select;

use super::Shape;
use super::layer::{self, Backward, Layer};
use crate::cases::prelude::*;
use crate::numeric::extents::{MAX_TERMS, draw_near};
use crate::numeric::{F16, F32, Format};
use crate::oracle::window::{Axis, Geometry};
use crate::oracle::{HostTensor, convolution};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: convolution_in_every_format, convolution_geometries);
    add!(group.add_eager_and_graph_cases: convolution_in_whole_tiles, convolution_of_an_empty_batch);
    add!(group.add_eager_and_graph_cases: convolution_in_three_groups);
    add!(group.once: convolution_with_tf32, convolution_by_finite_differences);
    add!(group.once: convolution_at_model_sizes);
}

#[derive(Clone, Copy, Debug)]
pub struct Conv2d {
    pub geometry: Convolution,
    pub x: Shape,
    pub w: Shape,
    pub has_bias: bool,
    pub math: Math,
}

impl Conv2d {
    /// All of its sizes differ, so that swapping any two is detected.
    pub fn irregular() -> Self {
        let geometry = Convolution::default().with_stride([2, 1]).with_padding([1, 2]);
        Self { geometry, x: [2, 3, 7, 6], w: [5, 3, 3, 2], has_bias: true, math: Math::default() }
    }

    /// A typical layer, which libraries run on matrix cores.
    pub fn tiled() -> Self {
        let geometry = Convolution::default().with_padding([1, 1]);
        Self { geometry, x: [2, 8, 4, 4], w: [8, 8, 3, 3], ..Self::irregular() }
    }

    fn draw() -> impl Strategy<Value = Self> {
        let pair = |sizes: &'static [usize]| [select(sizes), select(sizes)];
        let window = (pair(&[1, 2, 3, 3, 5]), pair(&[1, 1, 2, 3]), pair(&[0, 1, 1, 2, 3]));
        let channels = (select(&[1, 1, 2, 3][..]), pair(&[1, 2, 3, 4, 8]));
        let sizes = (1..4usize, [0..7usize, 0..7usize], pair(&[1, 1, 1, 2]));
        (window, channels, sizes, any::<[bool; 2]>()).prop_map(
            |(
                window,
                (groups, [inputs, outputs]),
                (n, extra, dilation),
                [has_bias, deterministic],
            )| {
                let (kernel_size, stride, padding) = window;
                let span = |axis: usize| (kernel_size[axis] - 1) * dilation[axis] + 1;
                let [h, w] = [0, 1]
                    .map(|axis| span(axis).saturating_sub(2 * padding[axis]).max(1) + extra[axis]);
                let geometry = Convolution::default().with_stride(stride).with_padding(padding);
                Self {
                    geometry: geometry.with_dilation(dilation).with_groups(groups),
                    x: [n, groups * inputs, h, w],
                    w: [groups * outputs, inputs, kernel_size[0], kernel_size[1]],
                    has_bias,
                    math: Math::default().with_deterministic(deterministic),
                }
            },
        )
    }

    /// A stem, a 3×3, a pointwise or a depthwise layer, with the output channels limited by
    /// [`MAX_TERMS`].
    fn draw_model_layer() -> impl Strategy<Value = Self> {
        let stem = (select(&[32usize, 35, 56][..]), Just(3), Just(7), Just(2), Just(false));
        let side = select(&[7, 13, 14, 17][..]);
        let body = (side, draw_near(&[16, 32, 64]), select(&[1, 3][..]), 1..3usize, any::<bool>());
        let parts = (prop_oneof![1 => stem, 4 => body], 1..3usize, draw_near(&[16, 32, 64]));
        parts.prop_map(|((side, inputs, kernel_size, stride, is_depthwise), n, outputs)| {
            let geometry =
                Convolution::default().with_stride([stride; 2]).with_padding([kernel_size / 2; 2]);
            let terms_per_output = n * inputs * (side.div_ceil(stride) * kernel_size).pow(2);
            let (groups, w) = match is_depthwise {
                true => (inputs, [inputs, 1, kernel_size, kernel_size]),
                false => (
                    1,
                    [outputs.min(MAX_TERMS / terms_per_output), inputs, kernel_size, kernel_size],
                ),
            };
            let x = [n, inputs, side, side];
            Self { geometry: geometry.with_groups(groups), x, w, ..Self::irregular() }
        })
    }

    fn describe_window(&self) -> Geometry {
        Geometry::new(&[0, 1].map(|axis| Axis {
            input: self.x[2 + axis],
            kernel_size: self.w[2 + axis],
            stride: self.geometry.stride[axis],
            dilation: self.geometry.dilation[axis],
            padding: [self.geometry.padding[axis]; 2],
        }))
    }
}

impl Layer for Conv2d {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        let bias = self.has_bias.then_some(("bias", [1, self.w[0], 1, 1]));
        [("x", self.x), ("w", self.w)].into_iter().chain(bias).collect()
    }

    fn math(&self) -> Math {
        self.math
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        let dnn = stream.dnn().with_math(self.math);
        dnn.convolution(&self.geometry, &inputs[0], &inputs[1], inputs.get(2), y)
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        let dnn = stream.dnn().with_math(self.math);
        let Backward { inputs, dy, .. } = pass;
        dnn.convolution_backward_data(&self.geometry, &inputs[1], dy, &outputs[0])?;
        dnn.convolution_backward_weights(&self.geometry, &inputs[0], dy, &outputs[1])?;
        outputs.get(2).map_or(Ok(()), |dbias| dnn.sum(dy, dbias))
    }

    fn compute_output(&self, format: Format, inputs: &[HostTensor]) -> HostTensor {
        let y = convolution::forward(&self.describe_window(), &inputs[0], &inputs[1]);
        // A library may store y before it adds the bias.
        inputs[2..].iter().fold(y, |y, bias| y.map(|y| y.round_to(format.dtype)) + bias)
    }

    fn compute_gradients(&self, format: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let tensors = [&pass.inputs[0], &pass.inputs[1], pass.dy];
        let gradients = convolution::backward(&self.describe_window(), tensors, format.dtype);
        let dbias = pass.inputs.get(2).map(|bias| pass.dy.sum_to(&bias.shape));
        gradients.into_iter().chain(dbias).collect()
    }
}

fn convolution_in_every_format(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &Conv2d::irregular())
}

fn convolution_geometries(cx: &Context) -> Outcome {
    let irregular = Conv2d::irregular();
    let pointwise = Conv2d { geometry: Convolution::default(), w: [5, 3, 1, 1], ..irregular };
    let geometry = Convolution::default().with_groups(3).with_dilation([2, 1]);
    let depthwise = Conv2d { geometry, w: [6, 1, 3, 2], has_bias: false, ..irregular };
    for convolution in [pointwise, depthwise] {
        layer::check(cx, &convolution, F32)?;
    }
    layer::check_generated(cx, Conv2d::draw())
}

fn convolution_in_whole_tiles(cx: &Context) -> Outcome {
    let wide = Conv2d { x: [2, 16, 4, 4], w: [16, 16, 3, 3], ..Conv2d::tiled() };
    layer::check_in_every_format(cx, &wide)
}

fn convolution_at_model_sizes(cx: &Context) -> Outcome {
    layer::check_at_model_sizes(cx, Conv2d::draw_model_layer())
}

/// For these shapes, cuDNN 9 reads out of bounds in the data gradient, and writes out of bounds in
/// the forward pass.
fn convolution_in_three_groups(cx: &Context) -> Outcome {
    let geometry = Convolution::default().with_groups(3);
    let wide = Conv2d { geometry, x: [1, 3, 1, 2], w: [12, 1, 1, 2], ..Conv2d::irregular() };
    let deep = Conv2d { x: [1, 12, 2, 2], w: [12, 4, 2, 2], ..wide };
    let geometry = geometry.with_stride([3, 2]).with_dilation([2, 1]);
    let tall = Conv2d { geometry, x: [1, 3, 3, 1], w: [12, 1, 2, 1], ..wide };
    [wide, deep, tall].iter().try_for_each(|layer| layer::check(cx, layer, F16))
}

/// The gradients of the filter and the bias are empty sums, so zeros must be written.
fn convolution_of_an_empty_batch(cx: &Context) -> Outcome {
    layer::check(cx, &Conv2d { x: [0, 3, 7, 6], ..Conv2d::irregular() }, F32)
}

/// TF32 applies to one call: the next call with the same shape has full precision.
fn convolution_with_tf32(cx: &Context) -> Outcome {
    [true, false].into_iter().try_for_each(|tf32| {
        let math = Math::default().with_tf32(tf32);
        layer::check(cx, &Conv2d { math, ..Conv2d::tiled() }, F32)
    })
}

fn convolution_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(cx, [Conv2d::irregular()])
}
