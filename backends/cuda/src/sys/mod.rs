//! The boundary between this crate and NVIDIA's libraries.
//!
//! Each module here is the generated bindings plus a trait with one method per bound function. The
//! loaded table implements it, and in tests a mock implements the driver's.
#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are the vendor's functions")]

use std::ffi::{CStr, c_char};

macro_rules! declare {
    ($(fn $name:ident($($arguments:tt)*) -> $returned:ty;)*) => {
        pub trait Api: Send + Sync {
            $(unsafe fn $name(&self, $($arguments)*) -> $returned;)*
        }
    };
}

/// Types are passed on as plain tokens, since mockall cannot read a parsed one.
macro_rules! declare_with_mock {
    ($(fn $name:ident($($arguments:tt)*) -> $status:ident;)*) => {
        #[cfg_attr(test, mockall::automock)]
        pub trait Api: Send + Sync {
            $(unsafe fn $name(&self, $($arguments)*) -> $status;)*
        }
    };
}

macro_rules! implement {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $returned:ty;)*) => {
        impl Api for Functions {
            $(unsafe fn $name(&self, $($argument: $type),*) -> $returned {
                // SAFETY: the caller meets this function's own conditions.
                unsafe { (self.$name)($($argument),*) }
            })*
        }
    };
}

#[cfg_attr(test, allow(dead_code, reason = "tests expect only some calls of the mock driver"))]
pub mod driver {
    pub use corral_cuda_sys::driver::*;
    corral_cuda_sys::driver_functions!(declare_with_mock);
    corral_cuda_sys::driver_functions!(implement);
    pub use Api as Driver;
    #[cfg(test)]
    pub use MockApi as MockDriver;
}

pub mod nvrtc {
    pub use corral_cuda_sys::nvrtc::*;
    corral_cuda_sys::nvrtc_functions!(declare);
    corral_cuda_sys::nvrtc_functions!(implement);
    pub use Api as Nvrtc;
}

pub mod cublas {
    pub use corral_cuda_sys::cublas::*;
    corral_cuda_sys::cublas_functions!(declare);
    corral_cuda_sys::cublas_functions!(implement);
    pub use Api as Cublas;
}

pub mod cublaslt {
    pub use corral_cuda_sys::cublaslt::*;
    corral_cuda_sys::cublaslt_functions!(declare);
    corral_cuda_sys::cublaslt_functions!(implement);
    pub use Api as CublasLt;
}

pub mod cudnn {
    pub use corral_cuda_sys::cudnn::*;
    corral_cuda_sys::cudnn_functions!(declare);
    corral_cuda_sys::cudnn_functions!(implement);
    pub use Api as Cudnn;
}

/// Copies a library's message.
///
/// # Safety
///
/// `text` is null or a C string.
pub unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return "an unknown status".into();
    }
    // SAFETY: the caller guarantees the conditions under `# Safety`.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The text that a library wrote into a zeroed buffer.
pub fn text_until_nul(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().to_owned()
}

/// A vendor's handle, which any thread may use.
#[derive(Debug)]
pub struct Handle<T>(pub *mut T);

// SAFETY: CUDA's handles are not tied to a thread. Those that allow one caller at a time (graphs
// and library handles) are only used through `&mut`, or under the core's exclusion.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}
