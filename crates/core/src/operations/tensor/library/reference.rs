//! Checks a library's algorithm against the portable kernel, on generated data.
//!
//! The data are multiples of 1/8, so sums of products are exact in any order and in TF32, and the
//! tolerance can be a few roundings of the output. Where one output sums a whole channel, a few
//! elements of the wrong channel would vanish in that sum. So odd channels are then far larger than
//! even ones, and each parity has a tolerance of its own.

use super::packer::create_view;
use crate::backend::dnn::{Call, Op, Reference, Tensor};
use crate::basics::{Access, DType, Error, ErrorKind, Grid, Math, Memory, Result, Site};
use crate::handles::{Buffer, Device, DynBuffer};
use crate::operations::builtin::{File, strided_grid};
use crate::operations::tensor::convolution::{self, ConvolutionProblem};
use crate::operations::tensor::dispatch::Problem;
use crate::operations::tensor::norm::batch::{self, BatchNormProblem};
use crate::operations::tensor::steps::Steps;
use crate::operations::{Epilogue, NdTensor};

const KERNELS: File =
    File { name: "corral/reference.hip", text: include_str!("reference.hip"), headers: &[] };

/// Enough blocks to fill a GPU. Each ends with four atomic operations.
const MAX_COMPARE_THREADS: usize = 1 << 18;

/// Two steps of f16's subnormal range, where a relative tolerance does not hold.
const ABSOLUTE_TOLERANCE: f32 = 1.0 / (1 << 23) as f32;

/// The allowed difference, relative to the largest expected magnitude: four units in the last place
/// of a 16-bit type. For f32 it admits Winograd's transforms and a variance taken in one pass.
fn get_relative_tolerance(dtype: DType) -> f32 {
    match dtype {
        DType::BF16 => 1.0 / 32.0,
        DType::F16 => 1.0 / 256.0,
        _ => 1.0 / 4096.0,
    }
}

/// The distribution of one input's values.
#[derive(Clone, Copy)]
struct Pattern {
    /// Magnitudes are multiples of 2^-`bits`.
    bits: u32,
    is_signed: bool,
    /// The factors of even and of odd channels.
    scales: [f32; 2],
}

impl Pattern {
    fn select(op: &Op, name: &str, dtype: DType) -> Self {
        let signed = Self { bits: 3, is_signed: true, scales: [1.0; 2] };
        let positive = Self { is_signed: false, ..signed };
        // A larger ratio would leave the range of f16.
        let scales = if dtype == DType::F32 { [1.0, 4096.0] } else { [1.0 / 64.0, 1.0] };
        match (op, name) {
            (Op::BatchNormTraining { .. } | Op::BatchNormBackward { .. }, "x" | "dy") => {
                Self { scales, ..positive }
            }
            (Op::ConvolutionBackwardWeights { .. }, "x") => Self { scales, ..signed },
            (_, "variance" | "running_variance" | "saved_inverse_std") => positive,
            _ => signed,
        }
    }
}

/// The portable kernels of one device.
pub(super) struct PortableReference<'a> {
    pub(super) device: &'a Device,
    pub(super) site: Site,
}

impl PortableReference<'_> {
    /// Adds steps on a stream of Corral's own, submits them, and waits for them. Returns `None` if a
    /// kernel cannot be built or does not take the shape.
    fn run<T>(&self, add: impl FnOnce(&mut Steps<'_>) -> Result<T>) -> Result<Option<T>> {
        let stream = self.device.internal_stream()?;
        let mut steps = Steps::new(&stream, Math::default().with_portable(true), self.site);
        steps.reason = Some("it checks the DNN library's result for a new shape".into());
        match add(&mut steps) {
            Ok(value) => steps.submit().and_then(|()| stream.synchronize()).map(|()| Some(value)),
            Err(error) => match error.kind() {
                ErrorKind::Unsupported
                | ErrorKind::Compile
                | ErrorKind::NotFound
                | ErrorKind::LimitExceeded => {
                    tracing::debug!(%error, "no portable kernel can check the DNN library");
                    Ok(None)
                }
                _ => Err(error),
            },
        }
    }

    /// # Safety
    ///
    /// `tensor` is live device memory, which nothing else uses while the result exists.
    unsafe fn import(&self, tensor: &Tensor) -> Result<NdTensor> {
        let region = tensor.region();
        // SAFETY: the caller guarantees the memory, and `run` waits for all work on it.
        let bytes =
            unsafe { self.device.import_memory(region.address, region.len, Memory::Device, ()) }?;
        create_view(DynBuffer::new(bytes, tensor.dtype)?, tensor)
    }
}

impl Reference for PortableReference<'_> {
    unsafe fn write_inputs(&self, call: &Call) -> Result<bool> {
        let mut op = call.op;
        let written = self.run(|steps| {
            for (index, (name, tensor, access)) in op.tensors_mut().enumerate() {
                if access == Access::Read || is_running_statistic(name) {
                    // SAFETY: passed on from the caller.
                    let input = unsafe { self.import(tensor) }?;
                    steps.fill_test_data(&call.op, index, name, &input)?;
                }
            }
            Ok(())
        });
        Ok(written?.is_some())
    }

    unsafe fn find_mismatch(&self, call: &Call) -> Result<Option<String>> {
        let mut op = call.op;
        let compared = self.run(|steps| {
            let mut operands = Vec::new();
            let mut outputs = Vec::new();
            for (index, (name, tensor, access)) in op.tensors_mut().enumerate() {
                // SAFETY: passed on from the caller.
                let actual = unsafe { self.import(tensor) }?;
                if access == Access::Read {
                    operands.push(actual);
                    continue;
                }
                let memory = steps.allocate_scratch(tensor.dtype, &[tensor.elements()], [0])?;
                let expected = create_view(memory.buffer(), tensor)?;
                if is_running_statistic(name) {
                    steps.fill_test_data(&call.op, index, name, &expected)?;
                }
                operands.push(expected.clone());
                outputs.push((name, actual, expected));
            }
            add_portable_steps(steps, call.op, &operands)?;
            let compare = |(name, actual, expected): &(&'static str, NdTensor, NdTensor)| {
                Ok((*name, actual.dtype(), steps.compare(actual, expected)?))
            };
            outputs.iter().map(compare).collect::<Result<Vec<_>>>()
        })?;
        let stream = self.device.internal_stream()?;
        for (name, dtype, maxima) in compared.unwrap_or_default() {
            for &[magnitude, difference] in stream.download(&maxima)?.as_chunks().0 {
                let tolerance = magnitude * get_relative_tolerance(dtype) + ABSOLUTE_TOLERANCE;
                if difference.is_nan() || difference > tolerance {
                    return Ok(Some(format!(
                        "{name} differs from the portable kernel's by {difference:e}, where values \
                         reach {magnitude:e}"
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// The element count, the stride between channels and the channel count, as the kernels take them.
fn get_extents(tensor: &NdTensor) -> [u64; 3] {
    [tensor.element_count(), tensor.strides()[1], tensor.shape()[1]].map(|extent| extent as u64)
}

/// These are the only outputs that are also inputs.
fn is_running_statistic(name: &str) -> bool {
    name.starts_with("running_")
}

/// Adds `op` on portable kernels, for `operands` in the order of [`Op::tensors_mut`]. A device that
/// can compile them gives a vendor's library only convolutions and batch norms.
fn add_portable_steps(steps: &mut Steps<'_>, op: Op, operands: &[NdTensor]) -> Result<()> {
    let mut epilogue = Epilogue::default();
    let (pass, geometry, [image, filter], [first, second]) = match op {
        Op::Convolution { convolution, x, w, bias, residual, activation, .. } => {
            let bias = bias.map(|_| operands[2].clone());
            let residual = residual.map(|_| operands[operands.len() - 2].clone());
            epilogue = activation.into_iter().fold(epilogue, Epilogue::with_activation);
            epilogue.tensors = [None, None, bias, residual];
            epilogue.beta = 1.0;
            (convolution::Pass::Forward, convolution, [x, w], [0, 1])
        }
        Op::ConvolutionBackwardData { convolution, w, dx, .. } => {
            (convolution::Pass::Transposed, convolution, [dx, w], [1, 0])
        }
        Op::ConvolutionBackwardWeights { convolution, x, dw, .. } => {
            (convolution::Pass::Weights, convolution, [x, dw], [0, 1])
        }
        _ => return create_batch_norm_problem(op, operands)?.add_portable_steps(steps),
    };
    let window = geometry.to_window(image.shape, filter.shape)?;
    let problem = ConvolutionProblem {
        pass,
        axes: window.compute_axes(&image.shape[2..], &filter.shape[2..])?,
        inputs: [&operands[first], &operands[second]],
        epilogue: &epilogue,
        output: &operands[operands.len() - 1],
    };
    problem.add_portable_steps(steps)
}

fn create_batch_norm_problem(op: Op, operands: &[NdTensor]) -> Result<BatchNormProblem<'_>> {
    let (epsilon, scale, pass) = match (op, operands) {
        (Op::BatchNorm { epsilon, .. }, [_, scale, bias, mean, variance, y]) => {
            (epsilon, scale, batch::Pass::Inference { bias, running: [mean, variance], y })
        }
        (
            Op::BatchNormTraining { epsilon, momentum, .. },
            [_, scale, bias, running_mean, running_variance, mean, inverse_std, y],
        ) => {
            let running = [running_mean, running_variance];
            let saved = [mean, inverse_std];
            (epsilon, scale, batch::Pass::Training { momentum, bias, running, saved, y })
        }
        (
            Op::BatchNormBackward { epsilon, .. },
            [_, dy, scale, mean, inverse_std, dx, dscale, dbias],
        ) => {
            let saved = [mean, inverse_std];
            (epsilon, scale, batch::Pass::Backward { dy, saved, dx, dscale, dbias })
        }
        _ => return Err(Error::unsupported("a reference for this operation")),
    };
    Ok(BatchNormProblem { epsilon, x: &operands[0], scale, pass })
}

impl Steps<'_> {
    /// Adds a fill of `tensor`, which is operand `index` of `op`.
    fn fill_test_data(
        &mut self,
        op: &Op,
        index: usize,
        name: &str,
        tensor: &NdTensor,
    ) -> Result<()> {
        let kernel = self.stream.device.builtin(KERNELS, &[tensor.dtype()], "corral_trial_fill")?;
        let Pattern { bits, is_signed, scales } = Pattern::select(op, name, tensor.dtype());
        let settings = [index as u32, bits, is_signed.into()];
        let args = (tensor.buffer().write(), get_extents(tensor), settings, scales);
        self.launch(&kernel, strided_grid(tensor.buffer().len()), args)
    }

    /// Adds a comparison. The result will hold the largest expected magnitude and the largest
    /// difference of the even channels, and then those of the odd channels.
    fn compare(&mut self, actual: &NdTensor, expected: &NdTensor) -> Result<Buffer<f32>> {
        let device = &self.stream.device;
        let kernel = device.builtin(KERNELS, &[actual.dtype()], "corral_trial_compare")?;
        let maxima =
            Buffer::<f32>::new(self.stream.allocate_scratch(size_of::<[f32; 4]>(), self.site)?);
        self.list.extend(self.stream.create_fill_steps(&maxima.span, &[0], self.site));
        let grid = Grid::covering(actual.buffer().len().min(MAX_COMPARE_THREADS));
        let bits = maxima.cast::<u32>()?;
        let args =
            (actual.buffer().read(), expected.buffer().read(), get_extents(actual), bits.write());
        self.launch(&kernel, grid, args).map(|()| maxima)
    }
}
