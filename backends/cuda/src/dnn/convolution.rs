//! Convolution and its gradients.
//!
//! FFT and Winograd algorithms are never used: they round differently, and spread one NaN to
//! outputs that do not depend on it. Each list starts with the deterministic algorithm that uses
//! tensor cores, within which cuDNN picks a kernel for the shape.

use corral_core::backend::Region;
use corral_core::backend::dnn::{Call, Op, Tensor};
use corral_core::{Activation, Convolution, DType, Error, Result};

use super::{BoundHandle, ONE, ZERO};
use crate::error::call;
use crate::sys::cudnn::*;

const FORWARD: [cudnnConvolutionFwdAlgo_t; 2] =
    [CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM];
const DATA: [cudnnConvolutionBwdDataAlgo_t; 2] =
    [CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0];
const WEIGHTS: [cudnnConvolutionBwdFilterAlgo_t; 2] =
    [CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0];

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Data,
    Weights,
}

/// The pass, with its input, filter and output, or their gradients.
fn unpack_op(op: &Op) -> Result<(Pass, Convolution, [Tensor; 3])> {
    Ok(match *op {
        Op::Convolution { convolution, x, w, y, .. } => (Pass::Forward, convolution, [x, w, y]),
        Op::ConvolutionBackwardData { convolution, w, dy, dx, .. } => {
            (Pass::Data, convolution, [dx, w, dy])
        }
        Op::ConvolutionBackwardWeights { convolution, x, dy, dw, .. } => {
            (Pass::Weights, convolution, [x, dw, dy])
        }
        _ => return Err(Error::unsupported("this operation as a convolution")),
    })
}

pub fn is_convolution(op: &Op) -> bool {
    matches!(
        op,
        Op::Convolution { .. }
            | Op::ConvolutionBackwardData { .. }
            | Op::ConvolutionBackwardWeights { .. }
    )
}

/// How many algorithms may be tried, if this is a convolution.
pub fn list_algorithms(call: &Call) -> Option<u64> {
    let (pass, _, [x, ..]) = unpack_op(&call.op).ok()?;
    // The fused call needs a bias, and has no activation but ReLU. Without that, it takes only the
    // first algorithm.
    match call.op {
        Op::Convolution { bias: None, residual: None, activation: None, .. }
        | Op::Convolution { bias: Some(_), activation: Some(Activation::Relu), .. } => {}
        Op::Convolution { bias: Some(_), activation: None, .. } => return Some(1),
        Op::Convolution { .. } => return Some(0),
        _ => {}
    }
    // The second algorithm for each gradient accumulates with atomics, in any order and in the
    // output's type.
    let allows_atomics = x.dtype == DType::F32 && !call.math.deterministic;
    Some(if pass == Pass::Forward || allows_atomics { 2 } else { 1 })
}

pub fn workspace_bytes(bound: BoundHandle<'_>, call: &Call, algorithm: usize) -> Result<usize> {
    let (pass, convolution, [x, w, y]) = unpack_op(&call.op)?;
    let op_desc = bound.describe_convolution(&convolution, x.dtype, call.math)?;
    let x = bound.describe_tensor(&x)?;
    let w = bound.describe_filter(&w)?;
    let y = bound.describe_tensor(&y)?;
    let BoundHandle { cudnn, handle } = bound;
    let mut bytes = 0;
    // SAFETY: the descriptors are live, and it writes one size.
    unsafe {
        match pass {
            Pass::Forward => call! { cudnn, cudnnGetConvolutionForwardWorkspaceSize(
                handle, x.raw, w.raw, op_desc.raw, y.raw, FORWARD[algorithm], &mut bytes,
            ) },
            Pass::Data => call! { cudnn, cudnnGetConvolutionBackwardDataWorkspaceSize(
                handle, w.raw, y.raw, op_desc.raw, x.raw, DATA[algorithm], &mut bytes,
            ) },
            Pass::Weights => call! { cudnn, cudnnGetConvolutionBackwardFilterWorkspaceSize(
                handle, x.raw, y.raw, op_desc.raw, w.raw, WEIGHTS[algorithm], &mut bytes,
            ) },
        }
    }?;
    Ok(bytes)
}

/// # Safety
///
/// The operands and the workspace are live.
pub unsafe fn enqueue(
    bound: BoundHandle<'_>,
    call: &Call,
    algorithm: usize,
    workspace: Region,
) -> Result<()> {
    let (pass, convolution, tensors @ [x, w, y]) = unpack_op(&call.op)?;
    let op_desc = bound.describe_convolution(&convolution, x.dtype, call.math)?;
    let x = bound.describe_tensor(&x)?;
    let w = bound.describe_filter(&w)?;
    let y = bound.describe_tensor(&y)?;
    let [x_address, w_address, y_address] = tensors.map(|tensor| tensor.address);
    let BoundHandle { cudnn, handle } = bound;
    let workspace_address = workspace.address;
    let bytes = workspace.len;
    if let Op::Convolution { bias: Some(bias), residual, activation, .. } = call.op {
        let function = bound.describe_activation(activation)?;
        let channels = bound.describe_tensor(&bias)?;
        let (residual_scale, z_address) =
            residual.map_or((ZERO, y_address), |residual| (ONE, residual.address));
        // SAFETY: the caller meets the safety conditions, and the descriptors describe those operands.
        return unsafe {
            call! { cudnn, cudnnConvolutionBiasActivationForward(
                handle, ONE, x.raw, x_address as _, w.raw, w_address as _, op_desc.raw, FORWARD[algorithm],
                workspace_address as _, bytes, residual_scale, y.raw, z_address as _, channels.raw, bias.address as _,
                function.raw, y.raw, y_address as _,
            ) }
        };
    }
    // SAFETY: the caller meets the safety conditions, and the descriptors describe those operands.
    unsafe {
        match pass {
            Pass::Forward => call! { cudnn, cudnnConvolutionForward(
                handle, ONE, x.raw, x_address as _, w.raw, w_address as _, op_desc.raw, FORWARD[algorithm],
                workspace_address as _, bytes, ZERO, y.raw, y_address as _,
            ) },
            Pass::Data => call! { cudnn, cudnnConvolutionBackwardData(
                handle, ONE, w.raw, w_address as _, y.raw, y_address as _, op_desc.raw, DATA[algorithm],
                workspace_address as _, bytes, ZERO, x.raw, x_address as _,
            ) },
            Pass::Weights => call! { cudnn, cudnnConvolutionBackwardFilter(
                handle, ONE, x.raw, x_address as _, y.raw, y_address as _, op_desc.raw, WEIGHTS[algorithm],
                workspace_address as _, bytes, ZERO, w.raw, w_address as _,
            ) },
        }
    }
}
