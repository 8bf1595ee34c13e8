//! The 4-D interface to the operations of [`Ops`]. It only converts arguments.

use super::{BatchNorm, BatchNormSaved, Epilogue, NdTensor, Norm, Ops, Window};
use crate::backend::activation::Activation;
use crate::backend::descriptors::{Convolution, Layout, Pooling, Reduction};
use crate::backend::dnn::BinaryOp;
use crate::basics::{DType, Math, Result};
use crate::handles::{DynBuffer, Stream};

/// The dimension that softmax reduces.
const CHANNEL_AXIS: [usize; 1] = [1];

/// A packed 4-D [`NdTensor`].
///
/// ```
/// # use corral_gpu::{Device, Layout, Tensor, f16};
/// let stream = Device::open("mock")?.stream()?;
/// let pixels = stream.zeros::<f16>(3 * 8 * 8)?;
/// assert_eq!(Tensor::new(&pixels, [1, 3, 8, 8], Layout::Nhwc)?.shape(), [1, 3, 8, 8]);
/// assert!(Tensor::new(&pixels, [2, 3, 8, 8], Layout::Nhwc).is_err());
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    view: NdTensor,
    layout: Layout,
}

impl Tensor {
    /// The first elements of `buffer`, as a tensor. The shape is `[n, c, h, w]` in either layout; a
    /// filter's is `[outputs, inputs per group, h, w]`.
    pub fn new(buffer: impl Into<DynBuffer>, shape: [usize; 4], layout: Layout) -> Result<Self> {
        let order = match layout {
            Layout::Nchw => [3, 2, 1, 0],
            Layout::Nhwc => [1, 3, 2, 0],
        };
        Ok(Self { view: NdTensor::packed(buffer, &shape, order)?, layout })
    }

    /// A row-major matrix, as `[rows, columns, 1, 1]`: softmax and layer norm then work on each row.
    pub fn matrix(buffer: impl Into<DynBuffer>, rows: usize, columns: usize) -> Result<Self> {
        Self::new(buffer, [rows, columns, 1, 1], Layout::Nchw)
    }

    /// One value for each channel, as `[1, len, 1, 1]`: a bias, a scale or a statistic.
    pub fn channels(buffer: impl Into<DynBuffer>) -> Result<Self> {
        let buffer = buffer.into();
        Self::matrix(&buffer, 1, buffer.len())
    }

    /// Exactly its elements.
    pub fn buffer(&self) -> &DynBuffer {
        self.view.buffer()
    }

    /// `[n, c, h, w]`
    pub fn shape(&self) -> [usize; 4] {
        std::array::from_fn(|axis| self.view.shape()[axis])
    }

    /// The order of its elements in memory.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.view.dtype()
    }
}

impl From<Tensor> for NdTensor {
    fn from(tensor: Tensor) -> Self {
        tensor.view
    }
}

impl From<&Tensor> for NdTensor {
    fn from(tensor: &Tensor) -> Self {
        tensor.view.clone()
    }
}

/// A layer norm's parameters: tensors shaped like one sample, `[1, c, h, w]`.
#[derive(Clone, Debug)]
pub struct LayerNorm(Norm);

impl LayerNorm {
    /// With an ε of 10⁻⁵.
    pub fn new(scale: Tensor, bias: Tensor) -> Self {
        Self(Norm::layer(&[1, 2, 3]).with_scale(scale.view).with_bias(bias.view))
    }

    /// Sets what is added to the variance.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self(self.0.with_epsilon(epsilon))
    }
}

fn create_window(stride: [usize; 2], padding: [usize; 2]) -> Window {
    Window::default().with_stride(&stride).with_padding(&padding, &padding)
}

impl Convolution {
    /// Also checks the number of groups, which [`Ops`] infers from the shapes.
    pub(super) fn to_window(self, input: [usize; 4], filter: [usize; 4]) -> Result<Window> {
        self.output_shape(input, filter)?;
        Ok(create_window(self.stride, self.padding).with_dilation(&self.dilation))
    }
}

impl Pooling {
    /// Also checks this type's limits on the padding.
    fn to_window(self, input: [usize; 4]) -> Result<Window> {
        self.output_shape(input)?;
        Ok(create_window(self.stride, self.padding))
    }
}

/// Neural-network layers on packed 4-D [tensors](Tensor), from [`Stream::dnn`].
///
/// Each call is the [`Ops`] call of the same name, with the same checks, route and result.
///
/// ```
/// # use corral_gpu::{Convolution, Device, Layout, Tensor};
/// let stream = Device::open("mock")?.stream()?;
/// let x = Tensor::new(stream.upload(&[1.0f32, 2.0, 4.0])?, [1, 1, 1, 3], Layout::Nchw)?;
/// let w = Tensor::new(stream.upload(&[-1.0f32, 1.0])?, [1, 1, 1, 2], Layout::Nchw)?;
/// let differences = stream.alloc::<f32>(2)?;
/// let y = Tensor::new(&differences, [1, 1, 1, 2], Layout::Nchw)?;
/// stream.dnn().convolution(&Convolution::default(), &x, &w, None, &y)?;
/// assert_eq!(stream.download(&differences)?, [1.0, 2.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dnn<'a>(Ops<'a>);

impl Stream {
    /// This stream's neural-network layers. The vendor's library is loaded on first use.
    pub fn dnn(&self) -> Dnn<'_> {
        Dnn(self.ops())
    }
}

impl Dnn<'_> {
    /// Asks for repeatable results or for Corral's own kernels, or allows TF32 or tuning.
    #[must_use]
    pub fn with_math(self, math: Math) -> Self {
        Self(self.0.with_math(math))
    }

    /// y ← x cross-correlated with the filter w, plus a [`bias`](Tensor::channels) for each channel.
    #[track_caller]
    pub fn convolution(
        &self,
        convolution: &Convolution,
        x: &Tensor,
        w: &Tensor,
        bias: Option<&Tensor>,
        y: &Tensor,
    ) -> Result<()> {
        let window = convolution.to_window(x.shape(), w.shape())?;
        let epilogue =
            bias.into_iter().map(NdTensor::from).fold(Epilogue::default(), Epilogue::with_bias);
        self.0.convolution(&window, &x.view, &w.view, &epilogue, &y.view)
    }

    /// The gradient of a [convolution](Self::convolution)'s input.
    #[track_caller]
    pub fn convolution_backward_data(
        &self,
        convolution: &Convolution,
        w: &Tensor,
        dy: &Tensor,
        dx: &Tensor,
    ) -> Result<()> {
        let window = convolution.to_window(dx.shape(), w.shape())?;
        self.0.transposed_convolution(&window, &dy.view, &w.view, &Epilogue::default(), &dx.view)
    }

    /// The gradient of a [convolution](Self::convolution)'s filter. That of its bias is the
    /// [`sum`](Self::sum) of dy.
    #[track_caller]
    pub fn convolution_backward_weights(
        &self,
        convolution: &Convolution,
        x: &Tensor,
        dy: &Tensor,
        dw: &Tensor,
    ) -> Result<()> {
        let window = convolution.to_window(x.shape(), dw.shape())?;
        self.0.convolution_backward_weights(&window, &x.view, &dy.view, &dw.view)
    }

    /// y ← x pooled.
    #[track_caller]
    pub fn pool(&self, pooling: &Pooling, x: &Tensor, y: &Tensor) -> Result<()> {
        let window = pooling.to_window(x.shape())?;
        self.0.pool(pooling.kind, &pooling.window, &window, &x.view, &y.view)
    }

    /// The gradient of [pooling](Self::pool). The maxima are found again from x, so there are no
    /// indices to keep. Of equal maxima in a window, one gets the gradient.
    #[track_caller]
    pub fn pool_backward(
        &self,
        pooling: &Pooling,
        x: &Tensor,
        dy: &Tensor,
        dx: &Tensor,
    ) -> Result<()> {
        let window = pooling.to_window(x.shape())?;
        self.0.pool_backward(pooling.kind, &pooling.window, &window, &x.view, &dy.view, &dx.view)
    }

    /// y ← the softmax of x over its channels.
    #[track_caller]
    pub fn softmax(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.softmax(&CHANNEL_AXIS, &x.view, &y.view)
    }

    /// y ← the logarithm of the softmax of x over its channels.
    #[track_caller]
    pub fn log_softmax(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.log_softmax(&CHANNEL_AXIS, &x.view, &y.view)
    }

    /// The gradient of [`softmax`](Self::softmax), from its result y.
    #[track_caller]
    pub fn softmax_backward(&self, y: &Tensor, dy: &Tensor, dx: &Tensor) -> Result<()> {
        self.0.softmax_backward(&CHANNEL_AXIS, &y.view, &dy.view, &dx.view)
    }

    /// The gradient of [`log_softmax`](Self::log_softmax), from its result y.
    #[track_caller]
    pub fn log_softmax_backward(&self, y: &Tensor, dy: &Tensor, dx: &Tensor) -> Result<()> {
        self.0.log_softmax_backward(&CHANNEL_AXIS, &y.view, &dy.view, &dx.view)
    }

    /// y ← f(x). y may be x itself.
    #[track_caller]
    pub fn activation(&self, activation: Activation, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.activation(activation, &x.view, &y.view)
    }

    /// The gradient of an [activation](Self::activation), from its input x and its result y.
    #[track_caller]
    pub fn activation_backward(
        &self,
        activation: Activation,
        x: &Tensor,
        y: &Tensor,
        dy: &Tensor,
        dx: &Tensor,
    ) -> Result<()> {
        self.0.activation_backward_with_output(
            activation,
            &x.view,
            Some(&y.view),
            &dy.view,
            &dx.view,
        )
    }

    /// y ← a + b, where each extent of b is a's or one. y may be a itself.
    #[track_caller]
    pub fn add(&self, a: &Tensor, b: &Tensor, y: &Tensor) -> Result<()> {
        self.0.binary(BinaryOp::Add, &a.view, &b.view, &y.view)
    }

    /// y ← a · b, where each extent of b is a's or one. y may be a itself.
    #[track_caller]
    pub fn multiply(&self, a: &Tensor, b: &Tensor, y: &Tensor) -> Result<()> {
        self.0.binary(BinaryOp::Multiply, &a.view, &b.view, &y.view)
    }

    /// y ← x summed along each dimension where y's extent is one: the gradient of a broadcast.
    #[track_caller]
    pub fn sum(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.reduce(Reduction::Sum, &x.view, &y.view)
    }

    /// As [`Ops::batch_norm`].
    #[track_caller]
    pub fn batch_norm(&self, norm: &BatchNorm, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.batch_norm(norm, &x.view, &y.view)
    }

    /// As [`Ops::batch_norm_training`].
    #[track_caller]
    pub fn batch_norm_training(
        &self,
        norm: &BatchNorm,
        x: &Tensor,
        y: &Tensor,
    ) -> Result<BatchNormSaved> {
        self.0.batch_norm_training(norm, &x.view, &y.view)
    }

    /// As [`Ops::batch_norm_backward`].
    #[track_caller]
    pub fn batch_norm_backward(
        &self,
        saved: &BatchNormSaved,
        x: &Tensor,
        dy: &Tensor,
        dx: &Tensor,
        dscale: &Tensor,
        dbias: &Tensor,
    ) -> Result<()> {
        self.0.batch_norm_backward(saved, &x.view, &dy.view, &dx.view, &dscale.view, &dbias.view)
    }

    /// Normalises each of x's n samples to zero mean and unit biased variance, then applies the scale
    /// and the bias.
    #[track_caller]
    pub fn layer_norm(&self, norm: &LayerNorm, x: &Tensor, y: &Tensor) -> Result<()> {
        self.0.normalize(&norm.0, &x.view, &y.view)
    }

    /// The gradients of [`layer_norm`](Self::layer_norm).
    #[track_caller]
    pub fn layer_norm_backward(
        &self,
        norm: &LayerNorm,
        x: &Tensor,
        dy: &Tensor,
        dx: &Tensor,
        dscale: &Tensor,
        dbias: &Tensor,
    ) -> Result<()> {
        let [dscale, dbias] = [dscale, dbias].map(|gradient| Some(&gradient.view));
        self.0.normalize_backward(&norm.0, &x.view, &dy.view, &dx.view, dscale, dbias)
    }
}
