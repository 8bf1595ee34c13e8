//! Forward convolution, on Corral's `Ops::convolution`.

mod forward;
pub mod sys;

use std::marker::PhantomData;
use std::sync::Arc;

use corral_gpu::{DType, Error, Window, bf16, f16};

pub use self::forward::ConvForward;
use self::sys::{cudnnConvolutionMode_t, cudnnStatus_t, cudnnTensorFormat_t};
use crate::driver::CudaStream;
use crate::error::{convert_size, error_type};

/// All that `cudnn` itself has, under cudarc's other path to it.
pub mod safe {
    pub use super::{
        ConvDescriptor, ConvForward, Cudnn, CudnnDataType, CudnnError, FilterDescriptor,
        TensorDescriptor,
    };
}

error_type! {
    /// A failure, with the nearest of cuDNN's codes.
    CudnnError(cudnnStatus_t) {
        InvalidArgument | OutOfRange | LimitExceeded | WrongDevice => CUDNN_STATUS_BAD_PARAM,
        Unsupported => CUDNN_STATUS_NOT_SUPPORTED,
        _ => CUDNN_STATUS_EXECUTION_FAILED,
    }
}

/// A type that tensors can hold.
pub trait CudnnDataType: Copy {
    /// The element type in Corral.
    #[doc(hidden)]
    const DTYPE: DType;
    /// Converts alpha or beta.
    #[doc(hidden)]
    fn to_scalar(self) -> f64;
}

macro_rules! data_types {
    ($($ty:ty: $dtype:ident),+) => {$(
        impl CudnnDataType for $ty {
            const DTYPE: DType = DType::$dtype;
            fn to_scalar(self) -> f64 {
                self.into()
            }
        }
    )+};
}

data_types!(f16: F16, bf16: BF16, f32: F32, f64: F64, u8: U8);

/// DNN operations on a stream.
#[derive(Debug)]
pub struct Cudnn(Arc<CudaStream>);

/// The sizes of N, C, H and W, and the elements from one index to the next along each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Strided {
    shape: [usize; 4],
    strides: [usize; 4],
}

impl Strided {
    fn dense(format: cudnnTensorFormat_t, shape: [usize; 4]) -> Self {
        let [_, c, h, w] = shape;
        let image = c.saturating_mul(h * w);
        let strides = match format {
            cudnnTensorFormat_t::CUDNN_TENSOR_NCHW => [image, h * w, w, 1],
            cudnnTensorFormat_t::CUDNN_TENSOR_NHWC => [image, 1, w * c, c],
        };
        Self { shape, strides }
    }
}

/// The shape of an input or an output.
#[derive(Debug)]
pub struct TensorDescriptor<T>(Strided, PhantomData<T>);

/// The shape of a filter.
#[derive(Debug)]
pub struct FilterDescriptor<T>(Strided, PhantomData<T>);

/// A convolution's padding, stride and dilation.
#[derive(Debug)]
pub struct ConvDescriptor<T> {
    cudnn: Arc<Cudnn>,
    window: Window,
    accumulator: PhantomData<T>,
}

fn convert_sizes<const N: usize>(name: &str, values: [i32; N]) -> Result<[usize; N], Error> {
    values.iter().try_for_each(|&value| convert_size::<usize>(name, value).map(drop))?;
    Ok(values.map(|value| value as usize))
}

impl Cudnn {
    /// DNN operations on `stream`.
    pub fn new(stream: Arc<CudaStream>) -> Result<Arc<Self>, CudnnError> {
        Ok(Arc::new(Self(stream)))
    }

    /// Describes a dense tensor.
    pub fn create_4d_tensor<T: CudnnDataType>(
        self: &Arc<Self>,
        format: cudnnTensorFormat_t,
        dims: [i32; 4],
    ) -> Result<TensorDescriptor<T>, CudnnError> {
        Ok(TensorDescriptor(
            Strided::dense(format, convert_sizes("a dimension", dims)?),
            PhantomData,
        ))
    }

    /// Describes a tensor with any strides.
    pub fn create_4d_tensor_ex<T: CudnnDataType>(
        self: &Arc<Self>,
        dims: [i32; 4],
        strides: [i32; 4],
    ) -> Result<TensorDescriptor<T>, CudnnError> {
        Ok(TensorDescriptor(
            Strided {
                shape: convert_sizes("a dimension", dims)?,
                strides: convert_sizes("a stride", strides)?,
            },
            PhantomData,
        ))
    }

    /// Describes a filter.
    pub fn create_4d_filter<T: CudnnDataType>(
        self: &Arc<Self>,
        format: cudnnTensorFormat_t,
        dims: [i32; 4],
    ) -> Result<FilterDescriptor<T>, CudnnError> {
        Ok(FilterDescriptor(
            Strided::dense(format, convert_sizes("a dimension", dims)?),
            PhantomData,
        ))
    }

    /// Describes a convolution.
    pub fn create_conv2d<T: CudnnDataType>(
        self: &Arc<Self>,
        pad: [i32; 2],
        stride: [i32; 2],
        dilation: [i32; 2],
        _mode: cudnnConvolutionMode_t,
    ) -> Result<ConvDescriptor<T>, CudnnError> {
        let padding = convert_sizes("the padding", pad)?;
        let window = Window::default()
            .with_padding(&padding, &padding)
            .with_stride(&convert_sizes("the stride", stride)?)
            .with_dilation(&convert_sizes("the dilation", dilation)?);
        Ok(ConvDescriptor { cudnn: self.clone(), window, accumulator: PhantomData })
    }
}
