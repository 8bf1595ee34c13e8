//! Batch norm.

use corral_core::backend::dnn::{Op, Tensor};
use corral_core::{Error, Result};

use super::descriptors::Shape;
use super::{Dnn, get_alpha_pointer, get_beta_pointer};
use crate::hip::pointer;
use crate::vendor::miopen::miopenBatchNormMode_t;

fn to_pointer(tensor: Tensor) -> *mut std::ffi::c_void {
    pointer(tensor.address)
}

impl Dnn {
    /// # Safety
    ///
    /// The operands are as the core guarantees.
    #[rustfmt::skip] // Each line is a group of arguments.
    pub(super) unsafe fn batch_norm(&self, op: &Op) -> Result<()> {
        let unsupported = || Err(Error::unsupported("this operation in MIOpen"));
        let (Op::BatchNorm { x, scale, epsilon, .. }
        | Op::BatchNormTraining { x, scale, epsilon, .. }
        | Op::BatchNormBackward { x, scale, epsilon, .. }) = *op else {
            return unsupported();
        };
        let api = self.api;
        let handle = self.raw.0;
        let mode = miopenBatchNormMode_t::miopenBNSpatial;
        let data = Shape::from_tensor(&x).describe(api)?;
        let channels = Shape::new(scale.dtype, scale.shape).describe(api)?;
        let data = data.raw;
        let channels = channels.raw;
        // SAFETY: the descriptors are live, and the caller guarantees the validity of the tensors.
        unsafe {
            match *op {
                Op::BatchNorm { bias, mean, variance, y, .. } => {
                    call!(api, miopenBatchNormalizationForwardInference(
                        handle, mode, get_alpha_pointer(), get_beta_pointer(),
                        data, to_pointer(x), data, to_pointer(y),
                        channels, to_pointer(scale), to_pointer(bias), to_pointer(mean), to_pointer(variance), epsilon,
                    ))
                }
                Op::BatchNormTraining {
                    momentum, bias, running_mean, running_variance, saved_mean, saved_inverse_std, y, ..
                } => call!(api, miopenBatchNormalizationForwardTraining(
                    handle, mode, get_alpha_pointer(), get_beta_pointer(),
                    data, to_pointer(x), data, to_pointer(y),
                    channels, to_pointer(scale), to_pointer(bias),
                    momentum, to_pointer(running_mean), to_pointer(running_variance),
                    epsilon, to_pointer(saved_mean), to_pointer(saved_inverse_std),
                )),
                Op::BatchNormBackward { dy, saved_mean, saved_inverse_std, dx, dscale, dbias, .. } => {
                    call!(api, miopenBatchNormalizationBackward(
                        handle, mode, get_alpha_pointer(), get_beta_pointer(), get_alpha_pointer(), get_beta_pointer(),
                        data, to_pointer(x), data, to_pointer(dy), data, to_pointer(dx),
                        channels, to_pointer(scale), to_pointer(dscale), to_pointer(dbias),
                        epsilon, to_pointer(saved_mean), to_pointer(saved_inverse_std),
                    ))
                }
                _ => unsupported(),
            }
        }
    }
}
