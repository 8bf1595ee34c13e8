use std::time::{Duration, Instant};

use anyhow::ensure;
use corral_gpu::{
    Activation, Buffer, Epilogue, Graph, NdTensor, PoolingKind, Result, Stream, Tensor, Window,
};

use super::parameters::{Block, Filter, Parameters};
use super::{CLASSES, Format, INPUT_SHAPE};
use crate::weights::Weights;

/// The network on a device, with its pass recorded. The graph keeps the weights alive.
#[derive(Debug)]
pub struct Classifier {
    format: Format,
    stream: Stream,
    images: Tensor,
    logits: Buffer<f32>,
    pass: Graph,
}

impl Classifier {
    /// Uploads the weights and records the graph.
    pub fn new(stream: &Stream, format: Format, weights: &Weights) -> anyhow::Result<Self> {
        let parameters = Parameters::upload(stream, format, weights)?;
        let [_, channels, height, width] = INPUT_SHAPE;
        let images =
            format.alloc(stream, [format.batch, format.padded(channels), height, width])?;
        let logits = stream.alloc(format.batch * CLASSES)?.with_label("logits");
        let pass = stream.capture(|stream| {
            Pass { stream, format }.run(&parameters, &(&images).into(), &logits)
        })?;
        Ok(Self { format, stream: stream.clone(), images, logits, pass })
    }

    /// The logits of a whole batch of images in NCHW order, one row per image.
    pub fn classify(&self, images: &[f32]) -> anyhow::Result<Vec<f32>> {
        let actual_len = images.len();
        let expected_len = self.format.batch * INPUT_SHAPE.iter().product::<usize>();
        ensure!(
            actual_len == expected_len && actual_len > 0,
            "a batch has {expected_len} values, not {actual_len}"
        );
        self.format.write(&self.stream, &self.images, images)?;
        self.stream.replay(&self.pass)?;
        Ok(self.stream.download(&self.logits)?)
    }

    /// The host's time for one more pass over the last batch, from submitting it to its end.
    pub fn time(&self) -> anyhow::Result<Duration> {
        let start = Instant::now();
        self.stream.replay(&self.pass)?;
        self.stream.synchronize()?;
        Ok(start.elapsed())
    }
}

/// Each layer allocates its result. The recording reuses the memory of those that are dropped.
struct Pass<'a> {
    stream: &'a Stream,
    format: Format,
}

impl Pass<'_> {
    fn run(&self, parameters: &Parameters, images: &NdTensor, logits: &Buffer<f32>) -> Result<()> {
        let x =
            self.convolve(&parameters.stem, images, &create_bias_relu(&parameters.stem_bias))?;
        let stride_2 = Window::default().with_stride(&[2, 2]).with_padding(&[1, 1], &[1, 1]);
        let mut x = self.pool(PoolingKind::Max, &[3, 3], &stride_2, &x)?;
        for block in &parameters.blocks {
            x = self.block(block, x)?;
        }
        let features = self.pool(PoolingKind::Average, &x.shape()[2..], &Window::default(), &x)?;
        let features = NdTensor::new(features.buffer(), &x.shape()[..2])?;
        let biased = Epilogue::default().with_bias(parameters.classifier_bias.clone());
        let logits = NdTensor::new(logits, &[x.shape()[0], CLASSES])?;
        self.stream.ops().matmul(&features, &parameters.classifier, &biased, &logits)
    }

    fn block(&self, block: &Block, x: NdTensor) -> Result<NdTensor> {
        let inner = self.convolve(&block.first, &x, &create_bias_relu(&block.first_bias))?;
        let shortcut = match &block.shortcut {
            Some(filter) => self.convolve(filter, &x, &Epilogue::default())?,
            None => x,
        };
        self.convolve(
            &block.second,
            &inner,
            &create_bias_relu(&block.last_bias).with_residual(1.0, shortcut),
        )
    }

    fn convolve(&self, filter: &Filter, x: &NdTensor, epilogue: &Epilogue) -> Result<NdTensor> {
        let Filter { window, weights } = filter;
        let y = self.allocate_output(window, x, weights.shape()[0], &weights.shape()[2..])?;
        self.stream.ops().convolution(window, x, weights, epilogue, &y).map(|()| y)
    }

    fn pool(
        &self,
        kind: PoolingKind,
        kernel_size: &[usize],
        window: &Window,
        x: &NdTensor,
    ) -> Result<NdTensor> {
        let y = self.allocate_output(window, x, x.shape()[1], kernel_size)?;
        self.stream.ops().pool(kind, kernel_size, window, x, &y).map(|()| y)
    }

    fn allocate_output(
        &self,
        window: &Window,
        x: &NdTensor,
        channels: usize,
        kernel_size: &[usize],
    ) -> Result<NdTensor> {
        let extents = window.output_extents(&x.shape()[2..], kernel_size)?;
        Ok((&self.format.alloc(self.stream, [x.shape()[0], channels, extents[0], extents[1]])?)
            .into())
    }
}

fn create_bias_relu(bias: &NdTensor) -> Epilogue {
    Epilogue::default().with_bias(bias.clone()).with_activation(Activation::Relu)
}
