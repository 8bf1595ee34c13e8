//! The weights on the device. With fixed statistics a batch norm is a scale and a bias for each
//! channel, so the scale goes into the filter before it, and only the bias is left.

use anyhow::{Result, ensure};
use corral_gpu::{NdTensor, Stream, Window};

use super::{CLASSES, Format};
use crate::weights::Weights;

const EPSILON: f32 = 1e-5;
const STEM_CHANNELS: usize = 64;

#[derive(Debug)]
pub(super) struct Parameters {
    pub stem: Filter,
    pub stem_bias: NdTensor,
    pub blocks: Vec<Block>,
    /// One column per class.
    pub classifier: NdTensor,
    pub classifier_bias: NdTensor,
}

#[derive(Debug)]
pub(super) struct Block {
    pub first: Filter,
    pub first_bias: NdTensor,
    pub second: Filter,
    /// Gives the block's input the output's shape, where they differ.
    pub shortcut: Option<Filter>,
    /// That of `second` plus that of `shortcut`.
    pub last_bias: NdTensor,
}

#[derive(Debug)]
pub(super) struct Filter {
    pub window: Window,
    pub weights: NdTensor,
}

impl Parameters {
    pub fn upload(stream: &Stream, format: Format, weights: &Weights) -> Result<Self> {
        let loader = Loader { stream, format, weights };
        let (stem, stem_bias) = loader.load_folded("conv1", "bn1", [STEM_CHANNELS, 3, 7, 7], 2)?;
        let mut blocks = Vec::new();
        let mut inputs = STEM_CHANNELS;
        for stage in 0..4 {
            let outputs = STEM_CHANNELS << stage;
            for index in 0..2 {
                blocks.push(loader.block(
                    &format!("layer{}.{index}", stage + 1),
                    inputs,
                    outputs,
                )?);
                inputs = outputs;
            }
        }
        let classifier = format.alloc(stream, [CLASSES, inputs, 1, 1])?;
        format.write(stream, &classifier, &weights.tensor("fc.weight", &[CLASSES, inputs])?)?;
        Ok(Self {
            stem,
            stem_bias: loader.bias(&stem_bias)?,
            blocks,
            classifier: NdTensor::new(classifier.buffer(), &[CLASSES, inputs])?
                .permuted(&[1, 0])?,
            classifier_bias: NdTensor::new(
                stream.upload(&weights.tensor("fc.bias", &[CLASSES])?)?,
                &[CLASSES],
            )?,
        })
    }
}

struct Loader<'a> {
    stream: &'a Stream,
    format: Format,
    weights: &'a Weights,
}

impl Loader<'_> {
    fn block(&self, name: &str, inputs: usize, outputs: usize) -> Result<Block> {
        let load_folded = |filter, norm, inputs, side, stride| {
            let filter = format!("{name}.{filter}");
            let norm = format!("{name}.{norm}");
            self.load_folded(&filter, &norm, [outputs, inputs, side, side], stride)
        };
        let stride = outputs / inputs;
        let (first, first_bias) = load_folded("conv1", "bn1", inputs, 3, stride)?;
        let (second, mut last_bias) = load_folded("conv2", "bn2", outputs, 3, 1)?;
        let mut shortcut = None;
        if inputs != outputs {
            let (filter, bias) = load_folded("downsample.0", "downsample.1", inputs, 1, stride)?;
            last_bias.iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
            shortcut = Some(filter);
        }
        let first_bias = self.bias(&first_bias)?;
        let last_bias = self.bias(&last_bias)?;
        Ok(Block { first, first_bias, second, shortcut, last_bias })
    }

    /// In the network's type, which is how the libraries fuse it.
    fn bias(&self, values: &[f32]) -> Result<NdTensor> {
        let bias = self.format.alloc(self.stream, [1, values.len(), 1, 1])?;
        self.format.write(self.stream, &bias, values)?;
        Ok((&bias).into())
    }

    /// A convolution and the batch norm after it, as one filter and one bias.
    fn load_folded(
        &self,
        filter: &str,
        norm: &str,
        shape: [usize; 4],
        stride: usize,
    ) -> Result<(Filter, Vec<f32>)> {
        let [outputs, inputs, side, _] = shape;
        let part = |part| self.weights.tensor(&format!("{norm}.{part}"), &[outputs]);
        let mut coefficients = self.weights.tensor(&format!("{filter}.weight"), &shape)?;
        let scale = part("weight")?;
        let mut bias = part("bias")?;
        let mean = part("running_mean")?;
        let variance = part("running_var")?;
        for (i, coefficients) in coefficients.chunks_mut(inputs * side * side).enumerate() {
            ensure!(variance[i] >= 0.0, "the weights are damaged: {norm} has a negative variance");
            let factor = scale[i] / (variance[i] + EPSILON).sqrt();
            coefficients.iter_mut().for_each(|coefficient| *coefficient *= factor);
            bias[i] -= mean[i] * factor;
        }
        let padded_shape = [outputs, self.format.padded(inputs), side, side];
        let weights = self.format.alloc(self.stream, padded_shape)?;
        self.format.write(self.stream, &weights, &coefficients)?;
        let padding = [side / 2; 2];
        let window = Window::default().with_stride(&[stride; 2]).with_padding(&padding, &padding);
        Ok((Filter { window, weights: (&weights).into() }, bias))
    }
}
