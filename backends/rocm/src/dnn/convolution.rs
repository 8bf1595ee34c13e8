//! MIOpen's calls for convolutions.
//!
//! Convolutions run in MIOpen's immediate mode, which ranks solutions from databases and
//! heuristics. Find, which times them, is used only for tuning.

use corral_core::backend::Region;
use corral_core::backend::dnn::{Call, Op};
use corral_core::{Convolution, DType, Error, ErrorKind, Math, Result};

use super::Dnn;
use super::descriptors::{Descriptor, Shape, to_i32_array};
use crate::hip::pointer;
use crate::vendor::miopen::{
    Api, miopenConvAlgoPerf_t, miopenConvSolution_t, miopenConvolutionAttrib_t,
    miopenConvolutionDescriptor, miopenConvolutionMode_t, miopenTensorDescriptor,
};

/// The capacity for all the solutions that MIOpen lists for one problem.
const MAX_SOLUTIONS: usize = 64;

/// `MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE`, which the headers of ROCm 7.2 do not have yet. Zero allows
/// TF32, and one forbids it.
const MATH_TYPE: miopenConvolutionAttrib_t = miopenConvolutionAttrib_t(3);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Forward,
    Data,
    Weights,
}

/// A convolution without its addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    direction: Direction,
    convolution: Convolution,
    math: Math,
    /// The two inputs and the output, in the order that MIOpen takes them.
    shapes: [Shape; 3],
}

/// Calls the function for a problem's direction.
macro_rules! call_for_direction {
    ($dnn:ident, $problem:ident, $forward:ident | $data:ident | $weights:ident, $arguments:tt) => {
        match $problem.direction {
            Direction::Forward => call!($dnn.api, $forward $arguments),
            Direction::Data => call!($dnn.api, $data $arguments),
            Direction::Weights => call!($dnn.api, $weights $arguments),
        }
    };
}

impl Problem {
    /// The problem and its three addresses, if `call` is a convolution.
    pub(super) fn from_call(call: &Call) -> Option<(Self, [u64; 3])> {
        let (direction, convolution, tensors) = match call.op {
            Op::Convolution { convolution, x, w, y, .. } => {
                (Direction::Forward, convolution, [w, x, y])
            }
            Op::ConvolutionBackwardData { convolution, w, dy, dx, .. } => {
                (Direction::Data, convolution, [dy, w, dx])
            }
            Op::ConvolutionBackwardWeights { convolution, x, dy, dw, .. } => {
                (Direction::Weights, convolution, [dy, x, dw])
            }
            _ => return None,
        };
        let math = call.math;
        let shapes = tensors.each_ref().map(Shape::from_tensor);
        Some((Self { direction, convolution, math, shapes }, tensors.map(|t| t.address)))
    }

    pub(super) fn dtype(&self) -> DType {
        self.shapes[0].dtype
    }
}

struct Descriptors {
    convolution: Descriptor<miopenConvolutionDescriptor>,
    a: Descriptor<miopenTensorDescriptor>,
    b: Descriptor<miopenTensorDescriptor>,
    output: Descriptor<miopenTensorDescriptor>,
}

impl Dnn {
    fn describe(&self, problem: &Problem) -> Result<Descriptors> {
        use miopenConvolutionAttrib_t as Attribute;
        let api = self.api;
        let Math { deterministic, tf32, .. } = problem.math;
        let Convolution { padding, stride, dilation, groups, .. } = problem.convolution;
        let [[pad_h, pad_w], [stride_h, stride_w], [dilation_h, dilation_w]] =
            [padding, stride, dilation].map(to_i32_array);
        let mode = miopenConvolutionMode_t::miopenConvolution;
        // SAFETY: the first two functions are a pair, and the rest set values in a live descriptor.
        let convolution = unsafe {
            let create = |raw| call!(api, miopenCreateConvolutionDescriptor(raw));
            let descriptor = Descriptor::new(api, create, Api::miopenDestroyConvolutionDescriptor)?;
            let raw = descriptor.raw;
            call!(
                api,
                miopenInitConvolutionDescriptor(
                    raw, mode, pad_h, pad_w, stride_h, stride_w, dilation_h, dilation_w
                )
            )?;
            call!(api, miopenSetConvolutionGroupCount(raw, groups as i32))?;
            let set = |name, value| call!(api, miopenSetConvolutionAttribute(raw, name, value));
            set(Attribute::MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC, deterministic.into())?;
            // By default, gfx90a rounds the f16 operands of a gradient to bf16.
            set(Attribute::MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL, 0)?;
            if self.gpu.release > (7, 2) {
                // A release that refuses the attribute has no TF32.
                _ = set(MATH_TYPE, (!tf32).into());
            }
            descriptor
        };
        let [a, b, output] = problem.shapes.map(|shape| shape.describe(api));
        Ok(Descriptors { convolution, a: a?, b: b?, output: output? })
    }

    /// The workspace with which Find can time every solution.
    pub(super) fn find_workspace(&self, problem: &Problem) -> Result<usize> {
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        let mut bytes = 0;
        // SAFETY: the descriptors are live, and it writes one integer.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenConvolutionForwardGetWorkSpaceSize
                    | miopenConvolutionBackwardDataGetWorkSpaceSize
                    | miopenConvolutionBackwardWeightsGetWorkSpaceSize,
                (self.raw.0, a.raw, b.raw, convolution.raw, output.raw, &mut bytes)
            )
        }
        .map_err(as_unsupported)?;
        Ok(bytes)
    }

    /// Times the solutions, unless MIOpen's databases already have their times.
    ///
    /// # Safety
    ///
    /// The addresses hold the problem's tensors, of which the output may be overwritten.
    #[rustfmt::skip] // Each line is a group of arguments.
    pub(super) unsafe fn find(&self, problem: &Problem, addresses: [u64; 3], workspace: Region) -> Result<()> {
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        let [a_data, b_data, output_data] = addresses.map(pointer);
        let mut inputs = [(a.raw, a_data), (b.raw, b_data)];
        // Of all these calls, only Find's forward one takes the image before the filter.
        if problem.direction == Direction::Forward {
            inputs.reverse();
        }
        let mut count = 0;
        let mut best = miopenConvAlgoPerf_t::default();
        let is_exhaustive = false;
        // SAFETY: the descriptors are live, it writes one result, and the caller guarantees the
        // validity of the memory.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenFindConvolutionForwardAlgorithm
                    | miopenFindConvolutionBackwardDataAlgorithm
                    | miopenFindConvolutionBackwardWeightsAlgorithm,
                (
                    self.raw.0, inputs[0].0, inputs[0].1, inputs[1].0, inputs[1].1,
                    convolution.raw, output.raw, output_data,
                    1, &mut count, &mut best,
                    pointer(workspace.address), workspace.len, is_exhaustive,
                )
            )
        }
        .map_err(as_unsupported)
    }

    /// The solutions that apply, in MIOpen's order.
    pub(super) fn ranked_solutions(&self, problem: &Problem) -> Result<Vec<miopenConvSolution_t>> {
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        let mut count = 0;
        let mut solutions = vec![miopenConvSolution_t::default(); MAX_SOLUTIONS];
        let handle = self.raw.0;
        let capacity = solutions.len();
        let list = solutions.as_mut_ptr();
        // SAFETY: the descriptors are live, and it writes at most `capacity` solutions.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenConvolutionForwardGetSolution
                    | miopenConvolutionBackwardDataGetSolution
                    | miopenConvolutionBackwardWeightsGetSolution,
                (handle, a.raw, b.raw, convolution.raw, output.raw, capacity, &mut count, list)
            )
        }
        .map_err(as_unsupported)?;
        solutions.truncate(count);
        Ok(solutions)
    }

    /// Queries the workspace size, since the one in `miopenConvSolution_t` comes from a database
    /// and can be too small.
    pub(super) fn convolution_workspace(&self, problem: &Problem, id: u64) -> Result<usize> {
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        let mut bytes = 0;
        // SAFETY: the descriptors are live, and it writes one integer.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenConvolutionForwardGetSolutionWorkspaceSize
                    | miopenConvolutionBackwardDataGetSolutionWorkspaceSize
                    | miopenConvolutionBackwardWeightsGetSolutionWorkspaceSize,
                (self.raw.0, a.raw, b.raw, convolution.raw, output.raw, id, &mut bytes)
            )
        }?;
        Ok(bytes)
    }

    pub(super) fn compile(&mut self, problem: &Problem, id: u64) -> Result<()> {
        if self.compiled.get(&(*problem, id)).is_some() {
            return Ok(());
        }
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        // SAFETY: the handle and the descriptors are live.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenConvolutionForwardCompileSolution
                    | miopenConvolutionBackwardDataCompileSolution
                    | miopenConvolutionBackwardWeightsCompileSolution,
                (self.raw.0, a.raw, b.raw, convolution.raw, output.raw, id)
            )
        }?;
        self.compiled.insert((*problem, id), ());
        Ok(())
    }

    /// # Safety
    ///
    /// The addresses hold the problem's tensors, and `workspace` is of the planned size.
    pub(super) unsafe fn convolve(
        &self,
        problem: &Problem,
        id: u64,
        addresses: [u64; 3],
        workspace: Region,
    ) -> Result<()> {
        let Descriptors { convolution, a, b, output } = self.describe(problem)?;
        let [a_data, b_data, output_data] = addresses.map(pointer);
        // SAFETY: the descriptors are live, and the caller guarantees the validity of the memory.
        unsafe {
            call_for_direction!(
                self,
                problem,
                miopenConvolutionForwardImmediate
                    | miopenConvolutionBackwardDataImmediate
                    | miopenConvolutionBackwardWeightsImmediate,
                (
                    self.raw.0,
                    a.raw,
                    a_data,
                    b.raw,
                    b_data,
                    convolution.raw,
                    output.raw,
                    output_data,
                    pointer(workspace.address),
                    workspace.len,
                    id,
                )
            )
        }
    }
}

/// The core has checked the shapes, so a "bad parameter" is something that MIOpen lacks.
fn as_unsupported(error: Error) -> Error {
    if error.kind() == ErrorKind::InvalidArgument { Error::unsupported(error) } else { error }
}
