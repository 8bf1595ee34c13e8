//! MIOpen's descriptors, which are host objects made for one call.

use std::ptr;

use corral_core::backend::dnn::Tensor;
use corral_core::{DType, Error, Result};

use crate::vendor::miopen::{Api, miopenDataType_t, miopenStatus_t, miopenTensorDescriptor};

/// A descriptor that is destroyed when dropped.
pub(super) struct Descriptor<T> {
    pub(super) raw: *mut T,
    api: &'static dyn Api,
    destroy: unsafe fn(&'static dyn Api, *mut T) -> miopenStatus_t,
}

impl<T> Descriptor<T> {
    /// # Safety
    ///
    /// `create` makes a descriptor when it succeeds, and `destroy` is the function for that kind.
    pub(super) unsafe fn new(
        api: &'static dyn Api,
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        destroy: unsafe fn(&'static dyn Api, *mut T) -> miopenStatus_t,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        create(&mut raw)?;
        Ok(Self { raw, api, destroy })
    }
}

impl<T> Drop for Descriptor<T> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is live, and queued work does not refer to it.
        unsafe { (self.destroy)(self.api, self.raw) };
    }
}

/// A packed tensor without its address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) dtype: DType,
    lengths: [usize; 4],
    strides: [usize; 4],
}

impl Shape {
    pub(super) fn from_tensor(tensor: &Tensor) -> Self {
        Self { dtype: tensor.dtype, lengths: tensor.shape, strides: tensor.strides() }
    }

    /// An NCHW tensor.
    pub(super) fn new(dtype: DType, lengths: [usize; 4]) -> Self {
        let [_, c, h, w] = lengths;
        Self { dtype, lengths, strides: [c * h * w, h * w, w, 1] }
    }

    pub(super) fn describe(
        &self,
        api: &'static dyn Api,
    ) -> Result<Descriptor<miopenTensorDescriptor>> {
        let dtype = match self.dtype {
            DType::F32 => miopenDataType_t::miopenFloat,
            DType::F16 => miopenDataType_t::miopenHalf,
            DType::BF16 => miopenDataType_t::miopenBFloat16,
            other => return Err(Error::unsupported(format_args!("{other} tensors in MIOpen"))),
        };
        let lengths = to_i32_array(self.lengths);
        let strides = to_i32_array(self.strides);
        // SAFETY: the two functions are a pair, and the setter reads four values from each array.
        unsafe {
            let create = |raw| call!(api, miopenCreateTensorDescriptor(raw));
            let tensor = Descriptor::new(api, create, Api::miopenDestroyTensorDescriptor)?;
            let lengths = lengths.as_ptr();
            let strides = strides.as_ptr();
            call!(api, miopenSetTensorDescriptor(tensor.raw, dtype, 4, lengths, strides))?;
            Ok(tensor)
        }
    }
}

/// Sizes that the core has limited to 31 bits.
pub(super) fn to_i32_array<const N: usize>(sizes: [usize; N]) -> [i32; N] {
    sizes.map(|size| size as i32)
}
