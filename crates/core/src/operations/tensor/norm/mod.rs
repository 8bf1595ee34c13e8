//! Layer, RMS, group and batch norm.

pub(super) mod batch;
mod launch;

pub use self::batch::{BatchNorm, BatchNormSaved};
use self::launch::{NormKernel, NormOperands, get_reduced_shape};
use super::dispatch::{Family, Problem};
use super::steps::Steps;
use super::view::{Extents, MAX_RANK};
use super::{NdTensor, Ops, validate};
use crate::backend::dnn::Op;
use crate::basics::{DType, Result, ensure};

const DEFAULT_EPSILON: f64 = 1e-5;

/// What [`Ops::normalize`] computes: y = (x − mean)/√(variance + ε) · scale + bias.
///
/// ```
/// # use corral_gpu::{Device, NdTensor, Norm};
/// let stream = Device::open("mock")?.stream()?;
/// let values = stream.upload(&[2.0f32, -2.0, 8.0, 8.0])?;
/// let x = NdTensor::new(&values, &[2, 2])?;
/// let scale = NdTensor::new(stream.upload(&[1.0f32, 10.0])?, &[2])?;
/// stream.ops().normalize(&Norm::rms(&[1]).with_scale(scale).with_epsilon(0.0), &x, &x)?;
/// assert_eq!(stream.download(&values)?, [1.0, -10.0, 1.0, 10.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Norm {
    over: Over,
    is_centered: bool,
    epsilon: f64,
    scale: Option<NdTensor>,
    bias: Option<NdTensor>,
    mean: Option<NdTensor>,
    inverse_std: Option<NdTensor>,
}

#[derive(Clone, Debug)]
enum Over {
    Axes(Vec<usize>),
    Groups(usize),
}

impl Norm {
    fn new(over: Over, is_centered: bool) -> Self {
        let (scale, bias, mean, inverse_std) = Default::default();
        Self { over, is_centered, epsilon: DEFAULT_EPSILON, scale, bias, mean, inverse_std }
    }

    /// With the mean and the biased variance over `axes`. Over all but the channels, this is a batch
    /// norm in training.
    pub fn layer(axes: &[usize]) -> Self {
        Self::new(Over::Axes(axes.into()), true)
    }

    /// With a mean of zero, and the mean square over `axes` as the variance.
    pub fn rms(axes: &[usize]) -> Self {
        Self::new(Over::Axes(axes.into()), false)
    }

    /// For x of `[n, c, …]`, with the statistics of each sample's `groups` runs of channels.
    pub fn group(groups: usize) -> Self {
        Self::new(Over::Groups(groups), true)
    }

    /// Sets ε, which is 10⁻⁵ by default.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets a scale, which is broadcast to x. One for each channel of an image is `[c, 1, 1]`.
    #[must_use]
    pub fn with_scale(self, scale: NdTensor) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Sets a bias, which is broadcast to x.
    #[must_use]
    pub fn with_bias(self, bias: NdTensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Has the forward pass save the mean and 1/√(variance + ε), and the backward pass read them in
    /// place of computing them again. Both are f32, and have x's shape with ones along the axes, or
    /// for a group norm `[n, groups]`.
    #[must_use]
    pub fn with_statistics(self, mean: NdTensor, inverse_std: NdTensor) -> Self {
        Self { mean: Some(mean), inverse_std: Some(inverse_std), ..self }
    }

    fn list_parameters(&self) -> [validate::Named<'_>; 2] {
        [("the scale", self.scale.as_ref()), ("the bias", self.bias.as_ref())]
    }

    fn list_statistics(&self) -> [validate::Named<'_>; 2] {
        [("the mean", self.mean.as_ref()), ("the inverse deviation", self.inverse_std.as_ref())]
    }

    /// The kernel's axes are those of tensors that have been through [`view`](Self::view).
    fn validate(&self, x: &NdTensor) -> Result<NormKernel> {
        check_epsilon(self.epsilon)?;
        let (axes, shape): (u32, Extents) = match self.over {
            Over::Axes(ref axes) => {
                let axes = validate::check_axes(axes, x)?;
                (axes, get_reduced_shape(x, axes))
            }
            Over::Groups(groups) => {
                let shape = x.shape();
                ensure!(
                    (2..MAX_RANK).contains(&x.rank()) && shape[1].checked_rem(groups) == Some(0),
                    InvalidArgument,
                    "a norm in {groups} groups needs 2 to 7 dimensions and a multiple of {groups} \
                     channels, and x is {shape:?}"
                );
                super::view::check_shape_limits(&[shape[0], groups])?;
                (!0b11, [shape[0], groups].into_iter().collect())
            }
        };
        validate::check_float_types(&self.list_parameters())?;
        validate::check_broadcast(&self.list_parameters(), x.shape())?;
        validate::check_dtype(&self.list_statistics(), DType::F32)?;
        validate::check_shape(&self.list_statistics(), &shape)?;
        Ok(NormKernel { is_centered: self.is_centered, epsilon: self.epsilon, momentum: 0.0, axes })
    }

    /// A group norm is a layer norm, once the groups have a dimension of their own.
    fn view(&self, x: &NdTensor, tensor: Option<&NdTensor>) -> Option<NdTensor> {
        match self.over {
            Over::Axes(_) => tensor.cloned(),
            Over::Groups(groups) => tensor.map(|tensor| tensor.split_into_groups(x.rank(), groups)),
        }
    }

    fn view_statistics(&self, x: &NdTensor) -> [Option<NdTensor>; 2] {
        let rank = x.rank() + usize::from(matches!(self.over, Over::Groups(_)));
        self.list_statistics().map(|(_, tensor)| tensor.map(|tensor| tensor.padded_to(rank)))
    }
}

fn check_epsilon(epsilon: f64) -> Result<()> {
    ensure!(
        epsilon.is_finite() && epsilon >= 0.0,
        InvalidArgument,
        "ε is {epsilon}, but must be finite and not negative"
    );
    Ok(())
}

impl Ops<'_> {
    /// y ← x normalised.
    #[track_caller]
    pub fn normalize(&self, norm: &Norm, x: &NdTensor, y: &NdTensor) -> Result<()> {
        let kernel = norm.validate(x)?;
        validate::check_float_types(&[("x", Some(x)), ("y", Some(y))])?;
        validate::check_shape(&[("y", Some(y))], x.shape())?;
        let [mean, inverse_std] = norm.list_statistics();
        validate::check_no_overlap(
            &[("y", Some(y)), mean, inverse_std],
            &[("x", Some(x))],
            &norm.list_parameters(),
        )?;
        let [input, scale, bias, y] =
            [Some(x), norm.scale.as_ref(), norm.bias.as_ref(), Some(y)].map(|it| norm.view(x, it));
        let [mean, inverse_std] = norm.view_statistics(x);
        let tensors = [input, scale, bias, y, mean, inverse_std, None, None];
        let tensors = tensors.each_ref().map(Option::as_ref);
        self.dispatch(&NormProblem { kernel, is_backward: false, tensors })
    }

    /// The gradients of [`normalize`](Self::normalize). Those of the parameters are summed along
    /// each dimension where they would be broadcast to x.
    #[track_caller]
    pub fn normalize_backward(
        &self,
        norm: &Norm,
        x: &NdTensor,
        dy: &NdTensor,
        dx: &NdTensor,
        dscale: Option<&NdTensor>,
        dbias: Option<&NdTensor>,
    ) -> Result<()> {
        let kernel = norm.validate(x)?;
        let inputs = [("x", Some(x)), ("dy", Some(dy))];
        let outputs = [("dx", Some(dx)), ("dscale", dscale), ("dbias", dbias)];
        validate::check_float_types(&inputs)?;
        validate::check_float_types(&outputs)?;
        validate::check_shape(&[inputs[1], outputs[0]], x.shape())?;
        validate::check_broadcast(&outputs, x.shape())?;
        validate::check_no_overlap(
            &outputs,
            &inputs,
            [norm.list_parameters(), norm.list_statistics()].as_flattened(),
        )?;
        let [input, dy, scale, dx, dscale, dbias] =
            [Some(x), Some(dy), norm.scale.as_ref(), Some(dx), dscale, dbias]
                .map(|it| norm.view(x, it));
        let [mean, inverse_std] = norm.view_statistics(x);
        let tensors = [input, dy, scale, mean, inverse_std, dx, dscale, dbias];
        let tensors = tensors.each_ref().map(Option::as_ref);
        self.dispatch(&NormProblem { kernel, is_backward: true, tensors })
    }
}

struct NormProblem<'a> {
    kernel: NormKernel,
    is_backward: bool,
    tensors: NormOperands<'a>,
}

impl Problem for NormProblem<'_> {
    fn get_family(&self) -> Family {
        Family::MemoryBound
    }

    /// The libraries' layer norm covers each sample, and has parameters of a sample's shape.
    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        let NormKernel { is_centered, epsilon, axes, .. } = self.kernel;
        let input = self.tensors[0].expect("x is given");
        if !is_centered || input.rank() == 0 || axes != (1 << input.rank()) - 2 {
            return Ok(false);
        }
        steps.add_dnn_call(input, |packer| {
            let x = packer.pack(input)?;
            let sample_shape = [1, x.shape[1], x.shape[2], x.shape[3]];
            let mut pack =
                |tensor, shape| packer.pack(tensor).filter(|packed| packed.shape == shape);
            Some(match self.tensors {
                [_, Some(scale), Some(bias), Some(y), None, ..] if !self.is_backward => {
                    Op::LayerNorm {
                        epsilon,
                        x,
                        scale: pack(scale, sample_shape)?,
                        bias: pack(bias, sample_shape)?,
                        y: pack(y, x.shape)?,
                    }
                }
                [_, Some(dy), Some(scale), None, None, Some(dx), Some(dscale), Some(dbias)] => {
                    Op::LayerNormBackward {
                        epsilon,
                        x,
                        dy: pack(dy, x.shape)?,
                        scale: pack(scale, sample_shape)?,
                        dx: pack(dx, x.shape)?,
                        dscale: pack(dscale, sample_shape)?,
                        dbias: pack(dbias, sample_shape)?,
                    }
                }
                _ => return None,
            })
        })
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        match self.is_backward {
            true => self.kernel.launch_backward(steps, self.tensors),
            false => self.kernel.launch_forward(steps, self.tensors),
        }
    }
}
