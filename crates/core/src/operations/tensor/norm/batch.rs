//! Batch norm.

use super::{DEFAULT_EPSILON, NormKernel, check_epsilon};
use crate::backend::dnn::Op;
use crate::basics::{DType, Expr, Result, ensure};
use crate::operations::tensor::dispatch::{Family, Problem};
use crate::operations::tensor::steps::Steps;
use crate::operations::tensor::validate::{self, Named};
use crate::operations::{NdTensor, Ops, Tensor};

/// A bit for every dimension but the channels.
const ALL_BUT_CHANNELS: u32 = !0b10;

/// A batch norm's parameters. Each has one value for each channel, in the shape `[c]` or
/// `[1, c, 1, …]`. The libraries take them in f32, whatever the type of the data.
#[derive(Clone, Debug)]
pub struct BatchNorm {
    /// The scale, the bias, the running mean and the running variance.
    tensors: [NdTensor; 4],
    epsilon: f64,
    momentum: f64,
}

impl BatchNorm {
    /// With an ε of 10⁻⁵ and a momentum of 0.1.
    pub fn new(
        scale: impl Into<NdTensor>,
        bias: impl Into<NdTensor>,
        running_mean: impl Into<NdTensor>,
        running_variance: impl Into<NdTensor>,
    ) -> Self {
        let tensors = [scale.into(), bias.into(), running_mean.into(), running_variance.into()];
        Self { tensors, epsilon: DEFAULT_EPSILON, momentum: 0.1 }
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets the weight, from zero to one, of a new batch in the running statistics.
    #[must_use]
    pub fn with_momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Checks the parameters, and returns them as tensors that broadcast to `x`.
    fn view_parameters(&self, x: &NdTensor) -> Result<[NdTensor; 4]> {
        check_epsilon(self.epsilon)?;
        let [scale, bias, mean, variance] = &self.tensors;
        Ok([
            view_per_channel("the scale", scale, x)?,
            view_per_channel("the bias", bias, x)?,
            view_per_channel("running_mean", mean, x)?,
            view_per_channel("running_variance", variance, x)?,
        ])
    }
}

/// What [`Ops::batch_norm_training`] keeps for the backward pass.
#[derive(Clone, Debug)]
pub struct BatchNormSaved {
    mean: Tensor,
    inverse_std: Tensor,
    scale: NdTensor,
    epsilon: f64,
}

impl BatchNormSaved {
    /// The batch's mean in each channel.
    pub fn mean(&self) -> &Tensor {
        &self.mean
    }

    /// 1/√(variance + ε) in each channel.
    pub fn inverse_std(&self) -> &Tensor {
        &self.inverse_std
    }

    fn view_statistics(&self, x: &NdTensor) -> Result<[NdTensor; 2]> {
        Ok([
            view_per_channel("the saved mean", &(&self.mean).into(), x)?,
            view_per_channel("the saved inverse_std", &(&self.inverse_std).into(), x)?,
        ])
    }
}

/// `tensor` as `[c, 1, …]`, for x of `[n, c, …]`.
fn view_per_channel(name: &str, tensor: &NdTensor, x: &NdTensor) -> Result<NdTensor> {
    let shape = x.shape();
    ensure!(x.rank() >= 2, InvalidArgument, "a batch norm takes [n, c, …], but x is {shape:?}");
    let channel_count = shape[1];
    let channel_axis = usize::from(tensor.rank() > 1);
    ensure!(
        tensor.shape().get(channel_axis) == Some(&channel_count)
            && tensor.element_count() == channel_count,
        InvalidArgument,
        "{name} has the shape {:?}, but for x of {shape:?} it must have [{channel_count}] or \
         [1, {channel_count}, 1, 1]",
        tensor.shape()
    );
    validate::check_float_types(&[(name, Some(tensor))])?;
    let stride = tensor.strides()[channel_axis];
    Ok(NdTensor::strided(tensor.buffer(), &[channel_count], &[stride])?.padded_to(x.rank() - 1))
}

fn check_data(x: &NdTensor, others: &[Named<'_>]) -> Result<()> {
    validate::check_float_types(&[("x", Some(x))])?;
    validate::check_float_types(others)?;
    validate::check_shape(others, x.shape())
}

fn check_has_variance(x: &NdTensor) -> Result<()> {
    ensure!(
        x.element_count() == 0 || x.element_count() > x.shape()[1],
        InvalidArgument,
        "training a batch norm takes two values per channel, and x is {:?}",
        x.shape()
    );
    Ok(())
}

impl Ops<'_> {
    /// y ← scale·(x − mean)/√(variance + ε) + bias, for x of `[n, c, …]`, with the running
    /// statistics.
    #[track_caller]
    pub fn batch_norm(&self, norm: &BatchNorm, x: &NdTensor, y: &NdTensor) -> Result<()> {
        let [scale, bias, mean, variance] = &norm.view_parameters(x)?;
        check_data(x, &[("y", Some(y))])?;
        let parameters = [
            ("the scale", Some(scale)),
            ("the bias", Some(bias)),
            ("running_mean", Some(mean)),
            ("running_variance", Some(variance)),
        ];
        validate::check_no_overlap(&[("y", Some(y))], &[("x", Some(x))], &parameters)?;
        let pass = Pass::Inference { bias, running: [mean, variance], y };
        self.dispatch(&BatchNormProblem { epsilon: norm.epsilon, x, scale, pass })
    }

    /// The same with the batch's own mean and biased variance. Each running statistic r becomes
    /// (1 − momentum)·r + momentum·new, using the unbiased variance. An empty batch leaves them
    /// unchanged.
    #[track_caller]
    pub fn batch_norm_training(
        &self,
        norm: &BatchNorm,
        x: &NdTensor,
        y: &NdTensor,
    ) -> Result<BatchNormSaved> {
        let BatchNorm { epsilon, momentum, .. } = *norm;
        let [scale, bias, mean, variance] = &norm.view_parameters(x)?;
        ensure!(
            (0.0..=1.0).contains(&momentum),
            InvalidArgument,
            "the momentum {momentum} is not between 0 and 1"
        );
        check_data(x, &[("y", Some(y))])?;
        check_has_variance(x)?;
        validate::check_no_overlap(
            &[("y", Some(y)), ("running_mean", Some(mean)), ("running_variance", Some(variance))],
            &[("x", Some(x))],
            &[("the scale", Some(scale)), ("the bias", Some(bias))],
        )?;
        let saved = BatchNormSaved {
            mean: Tensor::channels(self.stream.alloc::<f32>(x.shape()[1])?)?,
            inverse_std: Tensor::channels(self.stream.alloc::<f32>(x.shape()[1])?)?,
            scale: norm.tensors[0].clone(),
            epsilon,
        };
        let statistics = saved.view_statistics(x)?;
        let running = [mean, variance];
        let pass = Pass::Training { momentum, bias, running, saved: statistics.each_ref(), y };
        self.dispatch(&BatchNormProblem { epsilon, x, scale, pass }).map(|()| saved)
    }

    /// The gradients of [`batch_norm_training`](Self::batch_norm_training). It reads the scale as it
    /// is now, so update that afterwards.
    #[track_caller]
    pub fn batch_norm_backward(
        &self,
        saved: &BatchNormSaved,
        x: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
        dscale: &NdTensor,
        dbias: &NdTensor,
    ) -> Result<()> {
        let scale = &view_per_channel("the scale", &saved.scale, x)?;
        let dscale = &view_per_channel("dscale", dscale, x)?;
        let dbias = &view_per_channel("dbias", dbias, x)?;
        let [mean, inverse_std] = &saved.view_statistics(x)?;
        check_data(x, &[("dy", Some(dy)), ("dx", Some(dx))])?;
        check_has_variance(x)?;
        validate::check_no_overlap(
            &[("dx", Some(dx)), ("dscale", Some(dscale)), ("dbias", Some(dbias))],
            &[("x", Some(x)), ("dy", Some(dy))],
            &[
                ("the scale", Some(scale)),
                ("the saved mean", Some(mean)),
                ("the saved inverse_std", Some(inverse_std)),
            ],
        )?;
        let pass = Pass::Backward { dy, saved: [mean, inverse_std], dx, dscale, dbias };
        self.dispatch(&BatchNormProblem { epsilon: saved.epsilon, x, scale, pass })
    }
}

pub(crate) struct BatchNormProblem<'a> {
    pub(crate) epsilon: f64,
    pub(crate) x: &'a NdTensor,
    pub(crate) scale: &'a NdTensor,
    pub(crate) pass: Pass<'a>,
}

/// `running` is the mean and the variance. `saved` is the mean and the inverse standard deviation.
#[derive(Clone, Copy)]
pub(crate) enum Pass<'a> {
    Inference {
        bias: &'a NdTensor,
        running: [&'a NdTensor; 2],
        y: &'a NdTensor,
    },
    Training {
        momentum: f64,
        bias: &'a NdTensor,
        running: [&'a NdTensor; 2],
        saved: [&'a NdTensor; 2],
        y: &'a NdTensor,
    },
    Backward {
        dy: &'a NdTensor,
        saved: [&'a NdTensor; 2],
        dx: &'a NdTensor,
        dscale: &'a NdTensor,
        dbias: &'a NdTensor,
    },
}

impl Problem for BatchNormProblem<'_> {
    fn get_family(&self) -> Family {
        Family::BatchNorm
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let epsilon = self.epsilon;
        steps.add_dnn_call(self.x, |packer| {
            let x = packer.pack(self.x)?;
            let (Pass::Inference { y: output, .. }
            | Pass::Training { y: output, .. }
            | Pass::Backward { dx: output, .. }) = self.pass;
            let output = packer.pack(output)?;
            let scale = packer.pack_as(self.scale, DType::F32)?;
            let mut pack_f32 = |tensor| packer.pack_as(tensor, DType::F32);
            Some(match self.pass {
                Pass::Inference { bias, running, .. } => Op::BatchNorm {
                    epsilon,
                    x,
                    scale,
                    bias: pack_f32(bias)?,
                    mean: pack_f32(running[0])?,
                    variance: pack_f32(running[1])?,
                    y: output,
                },
                Pass::Training { momentum, bias, running, saved, .. } => Op::BatchNormTraining {
                    epsilon,
                    momentum,
                    x,
                    scale,
                    bias: pack_f32(bias)?,
                    running_mean: pack_f32(running[0])?,
                    running_variance: pack_f32(running[1])?,
                    saved_mean: pack_f32(saved[0])?,
                    saved_inverse_std: pack_f32(saved[1])?,
                    y: output,
                },
                Pass::Backward { dy, saved, dscale, dbias, .. } => Op::BatchNormBackward {
                    epsilon,
                    x,
                    scale,
                    saved_mean: pack_f32(saved[0])?,
                    saved_inverse_std: pack_f32(saved[1])?,
                    dscale: pack_f32(dscale)?,
                    dbias: pack_f32(dbias)?,
                    dy: packer.pack(dy)?,
                    dx: output,
                },
            })
        })
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        let Self { epsilon, x, scale, pass } = *self;
        let kernel =
            NormKernel { is_centered: true, epsilon, momentum: 0.0, axes: ALL_BUT_CHANNELS };
        match pass {
            Pass::Inference { bias, running: [mean, variance], y } => {
                let inputs = [x, scale, bias, mean, variance].map(Some);
                let [x, scale, bias, mean, variance] = Expr::inputs();
                let expression = (x - mean) * (variance + epsilon).rsqrt() * scale + bias;
                steps.add_map("corral_batch_norm", &expression, &inputs, y)
            }
            Pass::Training { saved, .. } if x.element_count() == 0 => {
                saved.into_iter().try_for_each(|statistic| steps.add_zeros(statistic))
            }
            Pass::Training { momentum, bias, running, saved, y } => {
                let tensors = [x, scale, bias, y, saved[0], saved[1], running[0], running[1]];
                NormKernel { momentum, ..kernel }.launch_forward(steps, tensors.map(Some))
            }
            Pass::Backward { dy, saved, dx, dscale, dbias } => {
                let tensors = [x, dy, scale, saved[0], saved[1], dx, dscale, dbias];
                kernel.launch_backward(steps, tensors.map(Some))
            }
        }
    }
}
