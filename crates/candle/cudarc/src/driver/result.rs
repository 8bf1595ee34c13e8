//! The driver's error, and the one thin call that candle makes.

use super::sys::CUresult;
use crate::error::error_type;

error_type! {
    /// A failure, with the nearest of CUDA's codes.
    DriverError(CUresult) {
        NoDevice => CUDA_ERROR_NO_DEVICE,
        InvalidArgument | OutOfRange | LimitExceeded => CUDA_ERROR_INVALID_VALUE,
        WrongDevice => CUDA_ERROR_INVALID_DEVICE,
        OutOfMemory => CUDA_ERROR_OUT_OF_MEMORY,
        Compile => CUDA_ERROR_INVALID_PTX,
        NotFound => CUDA_ERROR_NOT_FOUND,
        Unsupported => CUDA_ERROR_NOT_SUPPORTED,
        Capture => CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
        Finding => CUDA_ERROR_ILLEGAL_ADDRESS,
        DeviceLost => CUDA_ERROR_LAUNCH_FAILED,
        _ => CUDA_ERROR_UNKNOWN,
    }
}

/// Questions about a device.
pub mod device {
    use corral_gpu::Capability;

    use super::DriverError;
    use crate::driver::sys::CUdevice;
    use crate::driver::sys::CUdevice_attribute::{self, *};
    use crate::error::convert_size;

    /// What `__CUDA_ARCH__` says to a kernel on a device that is not NVIDIA's.
    const DIALECT_CAPABILITY: usize = 89;

    /// One fact about a device. Kernels that are written for CUDA get warps of 32 everywhere.
    ///
    /// # Safety
    ///
    /// None is needed. It is `unsafe` as cudarc's is.
    pub unsafe fn get_attribute(
        dev: CUdevice,
        attrib: CUdevice_attribute,
    ) -> Result<i32, DriverError> {
        let device = crate::gpu::open(convert_size("the ordinal", dev)?)?;
        let info = device.info();
        let number = info
            .architecture
            .strip_prefix("sm_")
            .and_then(|rest| rest.trim_end_matches(char::is_alphabetic).parse().ok());
        let capability = number.unwrap_or(DIALECT_CAPABILITY);
        let value = match attrib {
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => info.limits.threads_per_block as usize,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => info.limits.shared_bytes,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => {
                info.limits.shared_bytes_opt_in
            }
            CU_DEVICE_ATTRIBUTE_WARP_SIZE => 32,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => info.compute_units as usize,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => capability / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => capability % 10,
            CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH => {
                device.supports(Capability::CooperativeLaunch).into()
            }
        };
        Ok(value as i32)
    }
}
