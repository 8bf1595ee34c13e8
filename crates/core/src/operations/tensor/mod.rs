//! Operations on strided tensors: the one pipeline behind `ops()`, `dnn()` and `blas().gemm`.
//!
//! A method of [`Ops`] validates its operands into a problem descriptor. `dispatch` routes that to a
//! vendor's library or to portable kernels, which the descriptor adds to a list of [`Steps`]. The
//! kernels are templates, compiled for each variant on first use.

mod attention;
mod convolution;
mod dispatch;
mod elementwise;
mod gemm;
mod library;
mod norm;
mod pool;
mod reduce;
mod space;
mod steps;
mod validate;
mod variant;
mod view;
mod window;

pub use self::attention::Attention;
pub(super) use self::dispatch::{Family, Route, select_route};
pub(super) use self::elementwise::Code;
pub use self::gemm::Epilogue;
pub(super) use self::gemm::GemmProblem;
pub use self::norm::{BatchNorm, BatchNormSaved, Norm};
pub(super) use self::steps::Steps;
pub use self::view::NdTensor;
pub use self::window::Window;
use crate::basics::Math;
use crate::handles::Stream;

/// The operations of a model on [strided tensors](NdTensor), from [`Stream::ops`].
///
/// Calls are ordered like any other operation, and can be recorded. Element-wise operations and
/// reductions take every element type. The other calls take any mix of f32, f16 and bf16, and compute
/// in f32. `dx` is the loss's gradient with respect to `x`, and so on.
///
/// Outputs are overwritten, and must not overlap another operand. But an element-wise operation, a
/// softmax or a norm may write over exactly one of its inputs. The inputs of an element-wise
/// operation are broadcast to its output, as in NumPy.
///
/// The first call of each kind compiles a kernel, which is then cached on disk.
///
/// ```
/// # use corral_gpu::{BinaryOp, Device, NdTensor, Reduction};
/// let stream = Device::open("mock")?.stream()?;
/// let column = NdTensor::new(stream.upload(&[1.0f32, 2.0])?, &[2, 1])?;
/// let row = NdTensor::new(stream.upload(&[1.0f32, 10.0, 100.0])?, &[3])?;
/// let (table, sums) = (NdTensor::new(stream.alloc::<f32>(6)?, &[2, 3])?, stream.alloc::<f32>(2)?);
/// stream.ops().binary(BinaryOp::Multiply, &column, &row, &table)?;
/// stream.ops().reduce(Reduction::Sum, &table, &NdTensor::new(&sums, &[2, 1])?)?;
/// assert_eq!(stream.download(&sums)?, [111.0, 222.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Ops<'a> {
    stream: &'a Stream,
    math: Math,
}

impl Stream {
    /// This stream's operations on strided tensors.
    pub fn ops(&self) -> Ops<'_> {
        Ops { stream: self, math: Math::default() }
    }
}

impl Ops<'_> {
    /// Asks for repeatable results or for Corral's own kernels, or allows TF32 or tuning.
    #[must_use]
    pub fn with_math(self, math: Math) -> Self {
        Self { math, ..self }
    }
}
