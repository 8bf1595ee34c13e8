//! Neural-network operations on packed 4-D tensors.
//!
//! A GPU with a run-time compiler gets only convolutions and batch norms. Other devices are asked
//! about every operation.
//!
//! No tensor is empty or has more than `i32::MAX` elements, and shapes agree. A call's tensors share
//! one layout and one type (f32, f16 or bf16), except batch norm's per-channel ones, which are f32
//! and `[1, c, 1, 1]`. Outputs are overwritten, whatever they held, and overlap nothing else;
//! but `y` may be exactly `x` in an activation, and exactly `a` in a binary operation.

use std::any::Any;

use smallvec::SmallVec;

use super::{Origin, Region};
use crate::backend::activation::Activation;
use crate::backend::descriptors::{Convolution, Layout, Pooling};
use crate::basics::{Access, DType, Error, Math, RawHandle, Result};

/// A DNN library handle, bound to the stream that made it.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees).
pub unsafe trait Dnn: Any + Send {
    /// Chooses how to run `call`, whose own plan means nothing yet.
    ///
    /// It may compile, search and wait, on scratch memory of its own: never on the call's addresses.
    /// A vendor's algorithm is chosen only if its result agrees with `reference`. The core caches
    /// the plan, or the refusal, for all handles of the device, and for all calls that differ only
    /// in their scalars and in their addresses modulo 16.
    ///
    /// `Unsupported` makes the core run kernels of its own on the device. That is the answer for
    /// whatever the library lacks or is known to get wrong. For an NHWC convolution, the core
    /// first asks again in NCHW, and transposes around the call if that is taken.
    ///
    /// # Safety
    ///
    /// [What the core guarantees](super#what-the-core-guarantees).
    unsafe fn plan(&mut self, call: &Call, reference: &dyn Reference) -> Result<Plan>;

    /// Readies this handle for `call`, which another handle may have planned. It comes before every
    /// [`run`](Self::run), and outside any capture.
    ///
    /// # Safety
    ///
    /// [What the core guarantees](super#what-the-core-guarantees).
    unsafe fn prepare(&mut self, call: &Call) -> Result<()> {
        let _ = call;
        Ok(())
    }

    /// Enqueues `call`, without waiting for the device or allocating on it, so that it can be
    /// captured.
    ///
    /// # Safety
    ///
    /// [What the core guarantees](super#what-the-core-guarantees). This handle has prepared the
    /// call, and `workspace` is device memory of the planned size, aligned to 256, for it alone.
    unsafe fn run(&mut self, call: &Call, workspace: Region, origin: &Origin<'_>) -> Result<()>;

    /// The library's name, for traces.
    fn library(&self) -> &'static str {
        "the DNN library"
    }

    /// The library's handle.
    fn raw(&mut self) -> Result<RawHandle> {
        Err(Error::unsupported("raw DNN handles").into_unimplemented())
    }
}

/// Corral's portable kernels, as a check on a library's algorithm.
///
/// Both methods run on a stream of their own, and return once their work is complete.
pub trait Reference {
    /// Fills the operands that `call` reads with test data. It returns `false` if the device cannot
    /// compile kernels, so that there is nothing to compare with.
    ///
    /// # Safety
    ///
    /// The operands are live, disjoint scratch memory on this device, with no pending work.
    unsafe fn write_inputs(&self, call: &Call) -> Result<bool>;

    /// Compares the outputs with the portable kernel's, and describes the first that differs by more
    /// than rounding.
    ///
    /// # Safety
    ///
    /// As for [`write_inputs`](Self::write_inputs), after which the library has run `call` once.
    unsafe fn find_mismatch(&self, call: &Call) -> Result<Option<String>>;
}

/// One DNN call.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// The operation and its operands.
    pub op: Op,
    /// What may be traded for speed.
    pub math: Math,
    /// What [`Dnn::plan`] chose.
    pub plan: Plan,
}

/// How a call is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// In the backend's own numbering.
    pub algorithm: u64,
    /// The size of the workspace that it needs.
    pub workspace_bytes: usize,
    /// Whether the backend zeroes the outputs and the workspace first. The core then runs a call that
    /// works in place on a kernel of its own.
    pub needs_zeros: bool,
}

impl Plan {
    /// A plan that needs no zeros.
    pub fn new(algorithm: u64, workspace_bytes: usize) -> Self {
        Self { algorithm, workspace_bytes, needs_zeros: false }
    }
}

/// A packed tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Tensor {
    /// The first element. It is aligned to the element type, and maybe no further.
    pub address: u64,
    /// The element type.
    pub dtype: DType,
    /// `[n, c, h, w]` in either layout. A filter's is `[outputs, inputs per group, h, w]`.
    pub shape: [usize; 4],
    /// The order in memory.
    pub layout: Layout,
}

impl Tensor {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// Its bytes.
    pub fn region(&self) -> Region {
        Region::new(self.address, self.elements() * self.dtype.size())
    }

    /// Elements from one index to the next along n, c, h and w.
    pub fn strides(&self) -> [usize; 4] {
        let [_, c, h, w] = self.shape;
        match self.layout {
            Layout::Nchw => [c * h * w, h * w, w, 1],
            Layout::Nhwc => [c * h * w, 1, w * c, c],
        }
    }
}

/// An element-wise operation on two tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BinaryOp {
    /// a + b
    Add,
    /// a · b
    Multiply,
    /// a − b
    Subtract,
    /// a / b
    Divide,
}

/// An operation with its operands. `dx` is the loss's gradient with respect to `x`, and so on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Op {
    /// y ← activation(x cross-correlated with the filter w + bias + residual), where the bias is
    /// `[1, c, 1, 1]`. If the library declines those terms, the core asks again without them.
    #[non_exhaustive]
    Convolution {
        convolution: Convolution,
        x: Tensor,
        w: Tensor,
        bias: Option<Tensor>,
        residual: Option<Tensor>,
        activation: Option<Activation>,
        y: Tensor,
    },
    /// dx from w and dy.
    #[non_exhaustive]
    ConvolutionBackwardData { convolution: Convolution, w: Tensor, dy: Tensor, dx: Tensor },
    /// dw from x and dy.
    #[non_exhaustive]
    ConvolutionBackwardWeights { convolution: Convolution, x: Tensor, dy: Tensor, dw: Tensor },
    /// y ← x pooled. Output sizes round down, and padding is at most half the window.
    #[non_exhaustive]
    Pool { pooling: Pooling, x: Tensor, y: Tensor },
    /// dx from x and dy. A backend that needs the forward result or its indices computes them again
    /// in the workspace. Of equal maxima in a window, one gets the gradient.
    #[non_exhaustive]
    PoolBackward { pooling: Pooling, x: Tensor, dy: Tensor, dx: Tensor },
    /// y ← scale·(x − mean)/√(variance + ε) + bias, per channel.
    #[non_exhaustive]
    BatchNorm {
        epsilon: f64,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        y: Tensor,
    },
    /// The same with the batch's own mean and biased variance, of at least two values. They are
    /// saved, the latter as 1/√(variance + ε); and each running statistic r becomes
    /// (1 − momentum)·r + momentum·new, using the unbiased variance.
    #[non_exhaustive]
    BatchNormTraining {
        epsilon: f64,
        momentum: f64,
        x: Tensor,
        scale: Tensor,
        bias: Tensor,
        running_mean: Tensor,
        running_variance: Tensor,
        saved_mean: Tensor,
        saved_inverse_std: Tensor,
        y: Tensor,
    },
    /// dx, dscale and dbias of [`BatchNormTraining`](Self::BatchNormTraining).
    #[non_exhaustive]
    BatchNormBackward {
        epsilon: f64,
        x: Tensor,
        dy: Tensor,
        scale: Tensor,
        saved_mean: Tensor,
        saved_inverse_std: Tensor,
        dx: Tensor,
        dscale: Tensor,
        dbias: Tensor,
    },
    /// y ← the softmax of x over its channels, or its logarithm.
    #[non_exhaustive]
    Softmax { log: bool, x: Tensor, y: Tensor },
    /// dx from the forward result y and dy.
    #[non_exhaustive]
    SoftmaxBackward { log: bool, y: Tensor, dy: Tensor, dx: Tensor },
    /// y ← f(x)
    #[non_exhaustive]
    Activation { activation: Activation, x: Tensor, y: Tensor },
    /// dx ← dy·f′(x), where y is the forward result. Sigmoid and tanh use y if it is given.
    #[non_exhaustive]
    ActivationBackward {
        activation: Activation,
        x: Tensor,
        y: Option<Tensor>,
        dy: Tensor,
        dx: Tensor,
    },
    /// Normalises each of the n samples over c, h and w, with biased variance; then applies scale
    /// and bias, which are `[1, c, h, w]`.
    #[non_exhaustive]
    LayerNorm { epsilon: f64, x: Tensor, scale: Tensor, bias: Tensor, y: Tensor },
    /// dx, dscale and dbias of [`LayerNorm`](Self::LayerNorm).
    #[non_exhaustive]
    LayerNormBackward {
        epsilon: f64,
        x: Tensor,
        dy: Tensor,
        scale: Tensor,
        dx: Tensor,
        dscale: Tensor,
        dbias: Tensor,
    },
    /// y ← a ∘ b, where a has y's shape and each extent of b is y's or one.
    #[non_exhaustive]
    Binary { op: BinaryOp, a: Tensor, b: Tensor, y: Tensor },
    /// y ← x summed along each dimension where y's extent is one: the gradient of a broadcast.
    #[non_exhaustive]
    Sum { x: Tensor, y: Tensor },
}

impl Op {
    /// Every operand with its field's name and whether it is written, inputs first. Zeroing the
    /// addresses through this leaves a key for a cache of plans.
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut Tensor, Access)> {
        use Access::{Read, Write};
        macro_rules! operands {
            ($($variant:ident: $($input:ident)* => $($output:ident)*;)*) => {
                match self {
                    $(Self::$variant { $($input,)* $($output,)* .. } => [
                        $((stringify!($input), $input.into_operand(), Read),)*
                        $((stringify!($output), $output.into_operand(), Write),)*
                    ].into_iter().collect(),)*
                }
            };
        }
        let operands: SmallVec<_, 8> = operands! {
            Convolution: x w bias residual => y;
            ConvolutionBackwardData: w dy => dx;
            ConvolutionBackwardWeights: x dy => dw;
            Pool: x => y;
            PoolBackward: x dy => dx;
            BatchNorm: x scale bias mean variance => y;
            BatchNormTraining:
                x scale bias => running_mean running_variance saved_mean saved_inverse_std y;
            BatchNormBackward: x dy scale saved_mean saved_inverse_std => dx dscale dbias;
            Softmax: x => y;
            SoftmaxBackward: y dy => dx;
            Activation: x => y;
            ActivationBackward: x y dy => dx;
            LayerNorm: x scale bias => y;
            LayerNormBackward: x dy scale => dx dscale dbias;
            Binary: a b => y;
            Sum: x => y;
        };
        operands.into_iter().filter_map(|(name, tensor, access)| Some((name, tensor?, access)))
    }
}

/// A required or an optional operand.
trait Operand<'a> {
    fn into_operand(self) -> Option<&'a mut Tensor>;
}

impl<'a> Operand<'a> for &'a mut Tensor {
    fn into_operand(self) -> Option<&'a mut Tensor> {
        Some(self)
    }
}

impl<'a> Operand<'a> for &'a mut Option<Tensor> {
    fn into_operand(self) -> Option<&'a mut Tensor> {
        self.as_mut()
    }
}
