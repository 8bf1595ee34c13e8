//! Every operation but convolution. With NVRTC installed, only batch norm inference runs here.

use std::ffi::c_void;
use std::ptr;

use corral_core::backend::Region;
use corral_core::backend::dnn::{Op, Tensor};
use corral_core::{Error, Layout, Pooling, Result};

use super::{BoundHandle, ONE, ZERO};
use crate::error::call;
use crate::sys::cudnn::*;

fn to_pointer(tensor: Tensor) -> *mut c_void {
    tensor.address as _
}

fn get_softmax_algorithm(log: bool) -> cudnnSoftmaxAlgorithm_t {
    if log { CUDNN_SOFTMAX_LOG } else { CUDNN_SOFTMAX_ACCURATE }
}

/// Batch norm's per-channel operands are always described as NCHW: their memory order is the same
/// in both layouts.
fn per_channel(mut scale: Tensor) -> Tensor {
    scale.layout = Layout::Nchw;
    scale
}

pub fn workspace_bytes(bound: BoundHandle<'_>, op: &Op) -> Result<usize> {
    match op {
        Op::PoolBackward { dy, .. } => Ok(dy.region().len),
        // Some cuDNN releases return success for this without writing the output.
        Op::Sum { x, y, .. } if x.shape == y.shape => {
            Err(Error::unsupported("a sum over no dimension in cuDNN"))
        }
        Op::Sum { x, y, .. } => {
            let op_desc = bound.describe_sum()?;
            let x = bound.describe_tensor(x)?;
            let y = bound.describe_tensor(y)?;
            let BoundHandle { cudnn, handle } = bound;
            let mut bytes = 0;
            // SAFETY: the descriptors are live, and it writes one size.
            unsafe {
                call!(
                    cudnn,
                    cudnnGetReductionWorkspaceSize(handle, op_desc.raw, x.raw, y.raw, &mut bytes)
                )
            }?;
            Ok(bytes)
        }
        Op::LayerNorm { .. } | Op::LayerNormBackward { .. } => {
            Err(Error::unsupported("layer norm in cuDNN's fixed-function API"))
        }
        Op::Activation { activation, .. } | Op::ActivationBackward { activation, .. } => {
            bound.describe_activation(Some(*activation)).map(|_| 0)
        }
        _ => Ok(0),
    }
}

/// # Safety
///
/// Both tensors are live.
unsafe fn enqueue_pooling(
    bound: BoundHandle<'_>,
    pooling: &Pooling,
    x: Tensor,
    y: Tensor,
) -> Result<()> {
    let op_desc = bound.describe_pooling(pooling)?;
    let input = bound.describe_tensor(&x)?;
    let output = bound.describe_tensor(&y)?;
    // SAFETY: the caller meets the safety conditions, and the descriptors describe those tensors.
    unsafe {
        call! { bound.cudnn, cudnnPoolingForward(
            bound.handle, op_desc.raw, ONE, input.raw, to_pointer(x), ZERO, output.raw, to_pointer(y),
        ) }
    }
}

/// # Safety
///
/// The operands are live, and so is a workspace of [`workspace_bytes`].
pub unsafe fn enqueue(bound: BoundHandle<'_>, op: &Op, workspace: Region) -> Result<()> {
    let BoundHandle { cudnn, handle } = bound;
    // SAFETY: the caller meets the safety conditions. Operands that share a descriptor have one
    // shape, type and layout.
    unsafe {
        match *op {
            Op::Pool { pooling, x, y, .. } => enqueue_pooling(bound, &pooling, x, y),
            Op::PoolBackward { pooling, x, dy, dx, .. } => {
                let mut y = dy;
                y.address = workspace.address;
                enqueue_pooling(bound, &pooling, x, y)?;
                let op_desc = bound.describe_pooling(&pooling)?;
                let input = bound.describe_tensor(&x)?;
                let output = bound.describe_tensor(&y)?;
                call! { cudnn, cudnnPoolingBackward(
                    handle, op_desc.raw, ONE, output.raw, to_pointer(y), output.raw, to_pointer(dy), input.raw, to_pointer(x),
                    ZERO, input.raw, to_pointer(dx),
                ) }
            }
            Op::BatchNorm { epsilon, x, scale, bias, mean, variance, y, .. } => {
                let desc = bound.describe_tensor(&x)?;
                let channels = bound.describe_tensor(&per_channel(scale))?;
                call! { cudnn, cudnnBatchNormalizationForwardInference(
                    handle, CUDNN_BATCHNORM_SPATIAL, ONE, ZERO, desc.raw, to_pointer(x), desc.raw, to_pointer(y),
                    channels.raw, to_pointer(scale), to_pointer(bias), to_pointer(mean), to_pointer(variance), epsilon,
                ) }
            }
            Op::BatchNormTraining {
                epsilon,
                momentum,
                x,
                scale,
                bias,
                running_mean,
                running_variance,
                saved_mean,
                saved_inverse_std,
                y,
                ..
            } => {
                let desc = bound.describe_tensor(&x)?;
                let channels = bound.describe_tensor(&per_channel(scale))?;
                call! { cudnn, cudnnBatchNormalizationForwardTraining(
                    handle, CUDNN_BATCHNORM_SPATIAL, ONE, ZERO, desc.raw, to_pointer(x), desc.raw, to_pointer(y),
                    channels.raw, to_pointer(scale), to_pointer(bias), momentum, to_pointer(running_mean),
                    to_pointer(running_variance), epsilon, to_pointer(saved_mean), to_pointer(saved_inverse_std),
                ) }
            }
            Op::BatchNormBackward {
                epsilon,
                x,
                dy,
                scale,
                saved_mean,
                saved_inverse_std,
                dx,
                dscale,
                dbias,
                ..
            } => {
                let desc = bound.describe_tensor(&x)?;
                let channels = bound.describe_tensor(&per_channel(scale))?;
                call! { cudnn, cudnnBatchNormalizationBackward(
                    handle, CUDNN_BATCHNORM_SPATIAL, ONE, ZERO, ONE, ZERO, desc.raw, to_pointer(x),
                    desc.raw, to_pointer(dy), desc.raw, to_pointer(dx), channels.raw, to_pointer(scale), to_pointer(dscale),
                    to_pointer(dbias), epsilon, to_pointer(saved_mean), to_pointer(saved_inverse_std),
                ) }
            }
            Op::Softmax { log, x, y, .. } => {
                let desc = bound.describe_tensor(&x)?;
                call! { cudnn, cudnnSoftmaxForward(
                    handle, get_softmax_algorithm(log), CUDNN_SOFTMAX_MODE_CHANNEL, ONE, desc.raw, to_pointer(x),
                    ZERO, desc.raw, to_pointer(y),
                ) }
            }
            Op::SoftmaxBackward { log, y, dy, dx, .. } => {
                let desc = bound.describe_tensor(&y)?;
                call! { cudnn, cudnnSoftmaxBackward(
                    handle, get_softmax_algorithm(log), CUDNN_SOFTMAX_MODE_CHANNEL, ONE, desc.raw, to_pointer(y),
                    desc.raw, to_pointer(dy), ZERO, desc.raw, to_pointer(dx),
                ) }
            }
            Op::Activation { activation, x, y, .. } => {
                let op_desc = bound.describe_activation(Some(activation))?;
                let desc = bound.describe_tensor(&x)?;
                call! { cudnn, cudnnActivationForward(
                    handle, op_desc.raw, ONE, desc.raw, to_pointer(x), ZERO, desc.raw, to_pointer(y),
                ) }
            }
            Op::ActivationBackward { activation, x, y: Some(y), dy, dx, .. } => {
                let op_desc = bound.describe_activation(Some(activation))?;
                let desc = bound.describe_tensor(&x)?;
                call! { cudnn, cudnnActivationBackward(
                    handle, op_desc.raw, ONE, desc.raw, to_pointer(y), desc.raw, to_pointer(dy), desc.raw, to_pointer(x),
                    ZERO, desc.raw, to_pointer(dx),
                ) }
            }
            Op::Binary { op, a, b, y, .. } => {
                let op_desc = bound.describe_binary_op(op)?;
                let desc = bound.describe_tensor(&a)?;
                let b_desc = bound.describe_tensor(&b)?;
                call! { cudnn, cudnnOpTensor(
                    handle, op_desc.raw, ONE, desc.raw, to_pointer(a), ONE, b_desc.raw, to_pointer(b),
                    ZERO, desc.raw, to_pointer(y),
                ) }
            }
            Op::Sum { x, y, .. } => {
                let op_desc = bound.describe_sum()?;
                let input = bound.describe_tensor(&x)?;
                let output = bound.describe_tensor(&y)?;
                call! { cudnn, cudnnReduceTensor(
                    handle, op_desc.raw, ptr::null_mut(), 0, workspace.address as _, workspace.len,
                    ONE, input.raw, to_pointer(x), ZERO, output.raw, to_pointer(y),
                ) }
            }
            _ => Err(Error::unsupported("this operation in cuDNN")),
        }
    }
}
