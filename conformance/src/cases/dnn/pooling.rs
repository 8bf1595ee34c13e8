//! Max and average pooling.

use corral_core::PoolingKind::{self, Average, AverageExcludingPadding, Max};
use corral_core::{DType, Pooling, Tensor};
use proptest::prelude::*;
use proptest::sample::select;

use super::Shape;
use super::layer::{self, Backward, Layer};
use crate::cases::prelude::*;
use crate::numeric::{F32, Format, Operands, check_each, extents};
use crate::oracle::window::{Axis, Geometry};
use crate::oracle::{HostTensor, pool};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: max_pooling, average_pooling, max_pooling_gives_a_tie_to_one);
    add!(group.once: max_pooling_over_a_large_window, average_pooling_over_a_whole_image);
    add!(group.once: max_pooling_by_finite_differences, average_pooling_by_finite_differences);
    add!(group.once: pooling_at_model_sizes);
}

#[derive(Clone, Copy, Debug)]
struct Pool {
    pooling: Pooling,
    x: Shape,
}

impl Pool {
    /// Windows that overlap, and extend into the padding.
    fn irregular(kind: PoolingKind) -> Self {
        let pooling = Pooling::new(kind, [3, 2]).with_stride([2, 1]).with_padding([1, 1]);
        Self { pooling, x: [2, 3, 7, 6] }
    }

    fn draw(kinds: &'static [PoolingKind]) -> impl Strategy<Value = Self> {
        let axis = || (1..6usize, 1..5usize, 0..3usize, 0..9usize);
        (select(kinds), [axis(), axis()], 1..4usize, 1..10usize).prop_map(|(kind, axes, n, c)| {
            let window = axes.map(|axis| axis.0);
            let stride = axes.map(|axis| axis.1);
            let padding = axes.map(|(window, _, padding, _)| padding.min(window / 2));
            let [h, w] = [0, 1].map(|i| (window[i] - 2 * padding[i]).max(1) + axes[i].3);
            let pooling = Pooling::new(kind, window).with_stride(stride).with_padding(padding);
            Self { pooling, x: [n, c, h, w] }
        })
    }

    fn describe_window(&self) -> Geometry {
        Geometry::new(&[0, 1].map(|axis| Axis {
            input: self.x[2 + axis],
            kernel_size: self.pooling.window[axis],
            stride: self.pooling.stride[axis],
            dilation: 1,
            padding: [self.pooling.padding[axis]; 2],
        }))
    }
}

impl Layer for Pool {
    fn list_inputs(&self) -> Vec<(&'static str, Shape)> {
        vec![("x", self.x)]
    }

    /// For max pooling, each plane is a random permutation of distinct values: up to 256 have no
    /// tie, even in bf16. All are negative, so that zero padding would be the maximum.
    fn make_first_input(&self, mut random: HostTensor) -> HostTensor {
        if self.pooling.kind == Max {
            for plane in random.data.chunks_mut(self.x[2] * self.x[3]) {
                let mut ranks = Vec::from_iter(0..plane.len());
                ranks.sort_by(|&a, &b| plane[a].value.total_cmp(&plane[b].value));
                plane
                    .iter_mut()
                    .zip(ranks)
                    .for_each(|(x, rank)| x.value = (rank + 1) as f64 / -32.0);
            }
        }
        random
    }

    fn forward(&self, stream: &Stream, inputs: &[Tensor], y: &Tensor) -> Result<()> {
        stream.dnn().pool(&self.pooling, &inputs[0], y)
    }

    fn backward(&self, stream: &Stream, pass: Backward<Tensor>, outputs: &[Tensor]) -> Result<()> {
        stream.dnn().pool_backward(&self.pooling, &pass.inputs[0], pass.dy, &outputs[0])
    }

    fn compute_output(&self, _: Format, inputs: &[HostTensor]) -> HostTensor {
        pool::forward(self.pooling.kind, &self.describe_window(), &inputs[0])
    }

    fn compute_gradients(&self, format: Format, pass: Backward<HostTensor>) -> Vec<HostTensor> {
        let tensors = [&pass.inputs[0], pass.dy];
        vec![pool::backward(self.pooling.kind, &self.describe_window(), tensors, format.dtype)]
    }
}

fn max_pooling(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &Pool::irregular(Max))?;
    layer::check_generated(cx, Pool::draw(&[Max]))
}

fn average_pooling(cx: &Context) -> Outcome {
    layer::check_in_every_format(cx, &Pool::irregular(Average))?;
    layer::check_in_every_format(cx, &Pool::irregular(AverageExcludingPadding))?;
    layer::check_generated(cx, Pool::draw(&[Average, AverageExcludingPadding]))
}

fn pooling_at_model_sizes(cx: &Context) -> Outcome {
    let kinds = select(&[Max, Average, AverageExcludingPadding][..]);
    let inputs = (kinds, [2..4usize, 1..3], extents::draw_images(), Format::draw_4d());
    cx.for_all(extents::EFFORT, inputs, |&(kind, [window, stride], x, format)| {
        let pooling = Pooling::new(kind, [window; 2]).with_stride([stride; 2]);
        let pool = Pool { pooling: pooling.with_padding([(window - 1) / 2; 2]), x };
        // In 16 bits, the ranks of a large plane would tie.
        let dtype = if kind == Max { DType::F32 } else { format.dtype };
        layer::check(cx, &pool, Format { dtype, ..format })
    })
}

/// Ties are common after a ReLU. Exactly one of the maxima gets the gradient.
fn max_pooling_gives_a_tie_to_one(cx: &Context) -> Outcome {
    let planes = HostTensor::new(&[1, 2, 2, 2], &[0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 1.0, 2.0]);
    let pooling = Pooling::new(Max, [2, 2]);
    check_each(Format::list_4d(), |&format| {
        let operands = Operands::new(cx);
        let x = operands.add_input("x", format, &planes)?;
        let dy = operands.add_input("dy", format, &HostTensor::new(&[1, 2, 1, 1], &[3.0, 5.0]))?;
        let dx = operands.add_output("dx", format, &planes.shape)?;
        operands
            .submit(|s| s.dnn().pool_backward(&pooling, &x.to_4d(), &dy.to_4d(), &dx.to_4d()))?;
        let mut dx = operands.download(&dx)?;
        assert_equal([dx[4], dx[6]], [0.0; 2])?;
        dx.chunks_mut(4).for_each(|plane| plane.sort_by(f64::total_cmp));
        assert_slices_eq(&dx, &[0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 5.0])
    })
}

/// An index into this window overflows the u8 that libraries store by default.
fn max_pooling_over_a_large_window(cx: &Context) -> Outcome {
    let pool = Pool { pooling: Pooling::new(Max, [19, 21]), x: [1, 8, 19, 21] };
    layer::check(cx, &pool, F32)
}

fn average_pooling_over_a_whole_image(cx: &Context) -> Outcome {
    let pool = Pool { pooling: Pooling::new(Average, [7, 7]), x: [2, 8, 7, 7] };
    layer::check_in_every_format(cx, &pool)
}

fn max_pooling_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(cx, [Pool::irregular(Max)])
}

fn average_pooling_by_finite_differences(cx: &Context) -> Outcome {
    layer::check_by_finite_differences(cx, [Average, AverageExcludingPadding].map(Pool::irregular))
}
