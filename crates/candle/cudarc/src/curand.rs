//! Random numbers, from Corral's generator. They are the same on every backend, and are not cuRAND's.

use std::sync::Arc;

use corral_gpu::{Element, Generator};

use self::result::CurandError;
use crate::driver::{CudaStream, DevicePtrMut};

/// cuRAND's constants.
pub mod sys {
    crate::error::vendor_enum! {
        /// Why a call failed.
        curandStatus_t { CURAND_STATUS_ALLOCATION_FAILED = 102, CURAND_STATUS_OUT_OF_RANGE = 104, CURAND_STATUS_LAUNCH_FAILURE = 201 }
    }
}

/// cuRAND's error.
pub mod result {
    crate::error::error_type! {
        /// A failure, with the nearest of cuRAND's codes.
        CurandError(super::sys::curandStatus_t) {
            OutOfMemory => CURAND_STATUS_ALLOCATION_FAILED,
            InvalidArgument | OutOfRange => CURAND_STATUS_OUT_OF_RANGE,
            _ => CURAND_STATUS_LAUNCH_FAILURE,
        }
    }
}

/// A generator on a stream.
#[derive(Debug)]
pub struct CudaRng {
    generator: Generator,
    stream: Arc<CudaStream>,
}

impl CudaRng {
    /// A generator whose numbers the seed decides.
    pub fn new(seed: u64, stream: Arc<CudaStream>) -> Result<Self, CurandError> {
        Ok(Self { generator: stream.queue.submit(|stream| stream.generator(seed))?, stream })
    }

    /// Starts again from a seed.
    pub fn set_seed(&mut self, seed: u64) -> Result<(), CurandError> {
        *self = Self::new(seed, self.stream.clone())?;
        Ok(())
    }

    /// Fills floats from 0 up to but not including 1, or `u32`s with random bits.
    pub fn fill_with_uniform<T: Element, Dst: DevicePtrMut<T>>(
        &self,
        dst: &mut Dst,
    ) -> Result<(), CurandError> {
        Ok(self.stream.queue.submit(|stream| match T::DTYPE.is_float() {
            true => stream.fill_uniform(&self.generator, &dst.bytes().cast::<T>()?),
            false => stream.fill_bits(&self.generator, &dst.bytes().cast::<T>()?),
        })?)
    }

    /// Fills floats from a normal distribution.
    pub fn fill_with_normal<T: Element + Into<f64>, Dst: DevicePtrMut<T>>(
        &self,
        dst: &mut Dst,
        mean: T,
        std: T,
    ) -> Result<(), CurandError> {
        let buffer = dst.bytes().cast::<T>()?;
        Ok(self.stream.queue.submit(|stream| {
            stream.fill_normal(&self.generator, &buffer, mean.into(), std.into())
        })?)
    }
}
