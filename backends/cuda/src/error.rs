//! The driver's status codes as Corral's errors.

use std::ptr;

use corral_core::{Error, ErrorKind, Result};

use crate::sys::driver::*;
use crate::sys::string;

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        corral_core::Error::new(corral_core::ErrorKind::$kind, format!($($message)+))
    };
}

/// Calls a function of a vendor's table, and converts its status with that library's `check`.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $library.check(stringify!($name), $library.$name($($argument),*))
    };
}

pub(crate) use {call, error};

/// An error for `call`, named as in the vendor's manual: without its `_v2` or `_v3`.
pub fn vendor_error(kind: ErrorKind, call: &'static str, code: u32, message: String) -> Error {
    let call = call.trim_end_matches("_v2").trim_end_matches("_v3");
    Error::from_vendor(kind, call, code.into(), message)
}

/// Whether `error` is the driver's `status`.
pub fn has_status(error: &Error, status: CUresult) -> bool {
    error.vendor().is_some_and(|vendor| vendor.code == i64::from(status.0))
}

/// Changes an error's kind, where the caller can classify it better than its status code does.
pub fn with_kind(error: Error, kind: ErrorKind) -> Error {
    match error.vendor() {
        Some(vendor) => Error::from_vendor(kind, vendor.call, vendor.code, &vendor.message),
        None => error,
    }
}

impl dyn Driver {
    #[inline]
    pub fn check(&self, call: &'static str, code: CUresult) -> Result<()> {
        if code == CUDA_SUCCESS { Ok(()) } else { Err(self.make_error(call, code)) }
    }

    #[cold]
    fn make_error(&self, call: &'static str, code: CUresult) -> Error {
        let mut text = ptr::null();
        // SAFETY: the driver writes a static string, or leaves null for a code it does not know.
        let message = unsafe {
            self.cuGetErrorString(code, &mut text);
            string(text)
        };
        vendor_error(classify_status(code), call, code.0, message)
    }
}

fn classify_status(code: CUresult) -> ErrorKind {
    const KINDS: &[(ErrorKind, &[CUresult])] = &[
        (ErrorKind::OutOfMemory, &[CUDA_ERROR_OUT_OF_MEMORY]),
        (
            ErrorKind::DeviceLost,
            &[
                CUDA_ERROR_DEINITIALIZED,
                CUDA_ERROR_ECC_UNCORRECTABLE,
                CUDA_ERROR_NVLINK_UNCORRECTABLE,
                CUDA_ERROR_CONTAINED,
                CUDA_ERROR_ILLEGAL_ADDRESS,
                CUDA_ERROR_LAUNCH_TIMEOUT,
                CUDA_ERROR_CONTEXT_IS_DESTROYED,
                CUDA_ERROR_ASSERT,
                CUDA_ERROR_HARDWARE_STACK_ERROR,
                CUDA_ERROR_ILLEGAL_INSTRUCTION,
                CUDA_ERROR_MISALIGNED_ADDRESS,
                CUDA_ERROR_INVALID_ADDRESS_SPACE,
                CUDA_ERROR_INVALID_PC,
                CUDA_ERROR_LAUNCH_FAILED,
                CUDA_ERROR_TENSOR_MEMORY_LEAK,
                CUDA_ERROR_MPS_CLIENT_TERMINATED,
                CUDA_ERROR_EXTERNAL_DEVICE,
            ],
        ),
        (
            ErrorKind::NoDevice,
            &[
                CUDA_ERROR_STUB_LIBRARY,
                CUDA_ERROR_DEVICE_UNAVAILABLE,
                CUDA_ERROR_NO_DEVICE,
                CUDA_ERROR_INVALID_DEVICE,
            ],
        ),
        (
            ErrorKind::InvalidArgument,
            &[
                CUDA_ERROR_INVALID_IMAGE,
                CUDA_ERROR_NO_BINARY_FOR_GPU,
                CUDA_ERROR_INVALID_PTX,
                CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
                CUDA_ERROR_INVALID_SOURCE,
            ],
        ),
        (ErrorKind::NotFound, &[CUDA_ERROR_NOT_FOUND]),
        (
            ErrorKind::LimitExceeded,
            &[CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_ERROR_TOO_MANY_PEERS],
        ),
        (
            ErrorKind::Unsupported,
            &[
                CUDA_ERROR_NOT_SUPPORTED,
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED,
                CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
                CUDA_ERROR_JIT_COMPILATION_DISABLED,
            ],
        ),
        (
            ErrorKind::Capture,
            &[CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED],
        ),
    ];
    KINDS
        .iter()
        .find(|(_, codes)| codes.contains(&code))
        .map_or(ErrorKind::Driver, |(kind, _)| *kind)
}
