//! cuDNN's descriptors. They live on the host, and are cheap enough to make for each call.

use std::ptr;

use corral_core::backend::dnn::{BinaryOp, Tensor};
use corral_core::{
    Activation, Convolution, DType, Error, Layout, Math, Pooling, PoolingKind, Result,
};

use super::BoundHandle;
use crate::error::call;
use crate::sys::cudnn::*;

pub struct Descriptor<'a, T> {
    pub raw: *mut T,
    cudnn: &'a (dyn Cudnn + 'static),
    destroy: unsafe fn(&(dyn Cudnn + 'static), *mut T) -> cudnnStatus_t,
}

impl<T> Drop for Descriptor<'_, T> {
    fn drop(&mut self) {
        // SAFETY: this is its last use, and cuDNN keeps nothing of it past a call.
        unsafe { (self.destroy)(self.cudnn, self.raw) };
    }
}

/// Creates a descriptor, and makes each setter's call on it.
macro_rules! describe {
    ($bound:expr, $create:ident, $destroy:ident, $($set:ident($($argument:expr),*)),+) => {{
        let cudnn = $bound.cudnn;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one descriptor.
        unsafe { call!(cudnn, $create(&mut raw)) }?;
        let descriptor = Descriptor { raw, cudnn, destroy: <dyn Cudnn>::$destroy };
        // SAFETY: the descriptor is live, and the rest are plain values.
        $(unsafe { call!(cudnn, $set(raw, $($argument),*)) }?;)+
        Ok(descriptor)
    }};
}

fn fail_unsupported<T>(feature: impl std::fmt::Debug) -> Result<T> {
    Err(Error::unsupported(format_args!("{feature:?} in cuDNN")))
}

fn descriptor_fields(tensor: &Tensor) -> Result<(cudnnDataType_t, cudnnTensorFormat_t, [i32; 4])> {
    let dtype = match tensor.dtype {
        DType::F32 => CUDNN_DATA_FLOAT,
        DType::F16 => CUDNN_DATA_HALF,
        DType::BF16 => CUDNN_DATA_BFLOAT16,
        other => return fail_unsupported(other),
    };
    let format = match tensor.layout {
        Layout::Nchw => CUDNN_TENSOR_NCHW,
        Layout::Nhwc => CUDNN_TENSOR_NHWC,
        other => return fail_unsupported(other),
    };
    Ok((dtype, format, tensor.shape.map(|extent| extent as i32)))
}

impl<'a> BoundHandle<'a> {
    pub fn describe_tensor(self, tensor: &Tensor) -> Result<Descriptor<'a, cudnnTensorStruct>> {
        let (dtype, format, [n, c, h, w]) = descriptor_fields(tensor)?;
        describe! { self, cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor,
            cudnnSetTensor4dDescriptor(format, dtype, n, c, h, w)
        }
    }

    pub fn describe_filter(self, filter: &Tensor) -> Result<Descriptor<'a, cudnnFilterStruct>> {
        let (dtype, format, [k, c, h, w]) = descriptor_fields(filter)?;
        describe! { self, cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor,
            cudnnSetFilter4dDescriptor(dtype, format, k, c, h, w)
        }
    }

    pub fn describe_convolution(
        self,
        convolution: &Convolution,
        dtype: DType,
        math: Math,
    ) -> Result<Descriptor<'a, cudnnConvolutionStruct>> {
        let Convolution { padding, stride, dilation, groups, .. } = *convolution;
        let [p, s, d] = [padding, stride, dilation].map(|pair| pair.map(|size| size as i32));
        // cuDNN's default would round f32 to TF32.
        let math = match dtype == DType::F32 && !math.tf32 {
            true => CUDNN_FMA_MATH,
            false => CUDNN_TENSOR_OP_MATH,
        };
        let mode = CUDNN_CROSS_CORRELATION;
        describe! { self, cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor,
            cudnnSetConvolution2dDescriptor(
                p[0], p[1], s[0], s[1], d[0], d[1], mode, CUDNN_DATA_FLOAT
            ),
            cudnnSetConvolutionGroupCount(groups as i32),
            cudnnSetConvolutionMathType(math)
        }
    }

    pub fn describe_pooling(self, pooling: &Pooling) -> Result<Descriptor<'a, cudnnPoolingStruct>> {
        let mode = match pooling.kind {
            PoolingKind::Max => CUDNN_POOLING_MAX_DETERMINISTIC,
            PoolingKind::Average => CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
            PoolingKind::AverageExcludingPadding => CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
            other => return fail_unsupported(other),
        };
        let Pooling { window, padding, stride, .. } = *pooling;
        let [w, p, s] = [window, padding, stride].map(|pair| pair.map(|size| size as i32));
        describe! { self, cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor,
            cudnnSetPooling2dDescriptor(
                mode, CUDNN_PROPAGATE_NAN, w[0], w[1], p[0], p[1], s[0], s[1]
            )
        }
    }

    pub fn describe_activation(
        self,
        function: Option<Activation>,
    ) -> Result<Descriptor<'a, cudnnActivationStruct>> {
        let (mode, factor) = match function {
            None => (CUDNN_ACTIVATION_IDENTITY, 0.0),
            Some(Activation::Relu) => (CUDNN_ACTIVATION_RELU, 0.0),
            Some(Activation::Elu(factor)) => (CUDNN_ACTIVATION_ELU, factor.into()),
            Some(Activation::Sigmoid) => (CUDNN_ACTIVATION_SIGMOID, 0.0),
            Some(Activation::Tanh) => (CUDNN_ACTIVATION_TANH, 0.0),
            other => return fail_unsupported(other),
        };
        describe! { self, cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor,
            cudnnSetActivationDescriptor(mode, CUDNN_PROPAGATE_NAN, factor)
        }
    }

    pub fn describe_binary_op(self, op: BinaryOp) -> Result<Descriptor<'a, cudnnOpTensorStruct>> {
        let op = match op {
            BinaryOp::Add => CUDNN_OP_TENSOR_ADD,
            BinaryOp::Multiply => CUDNN_OP_TENSOR_MUL,
            other => return fail_unsupported(other),
        };
        describe! { self, cudnnCreateOpTensorDescriptor, cudnnDestroyOpTensorDescriptor,
            cudnnSetOpTensorDescriptor(op, CUDNN_DATA_FLOAT, CUDNN_PROPAGATE_NAN)
        }
    }

    pub fn describe_sum(self) -> Result<Descriptor<'a, cudnnReduceTensorStruct>> {
        describe! { self, cudnnCreateReduceTensorDescriptor, cudnnDestroyReduceTensorDescriptor,
            cudnnSetReduceTensorDescriptor(
                CUDNN_REDUCE_TENSOR_ADD,
                CUDNN_DATA_FLOAT,
                CUDNN_PROPAGATE_NAN,
                CUDNN_REDUCE_TENSOR_NO_INDICES,
                CUDNN_32BIT_INDICES
            )
        }
    }
}
