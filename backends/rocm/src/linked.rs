//! HIP bound at link time, through the `hip-runtime-sys` crate.
//!
//! With this feature the program links against `libamdhip64`, and Corral uses that copy whatever
//! `CORRAL_ROCM_PATH` says. So the two can exchange handles, with the conversions here.
//!
//! That crate's bindings are HIP 5.4's. Its `hipError_t` cannot hold newer status codes, and its
//! `hipGetDeviceProperties` fills the old layout; Corral itself calls none of them. This module keeps to
//! its version 0.1; bindings of another release would get a module of their own.
//!
//! ```
//! use corral_rocm::linked::{self, hip_runtime_sys};
//!
//! let null: hip_runtime_sys::hipStream_t = std::ptr::null_mut();
//! assert_eq!(linked::to_stream(linked::from_stream(null)), null);
//! ```

use corral_core::RawHandle;
pub use hip_runtime_sys;
use hip_runtime_sys::{hipDeviceptr_t, hipStream_t};

/// Makes the linker keep the library even if the program calls nothing in it.
pub(crate) fn keep_linked() {
    std::hint::black_box(hip_runtime_sys::hipInit as *const ());
}

/// The raw handle of one of Corral's ROCm streams, as that crate types it.
pub fn to_stream(raw: RawHandle) -> hipStream_t {
    raw.cast()
}

/// One of that crate's streams, as Corral imports it.
pub fn from_stream(stream: hipStream_t) -> RawHandle {
    stream.cast()
}

/// The address of one of Corral's ROCm buffers, as that crate types it.
pub fn to_pointer(address: u64) -> hipDeviceptr_t {
    crate::hip::pointer(address)
}

/// One of that crate's device pointers, as Corral imports it.
pub fn from_pointer(pointer: hipDeviceptr_t) -> u64 {
    crate::hip::address(pointer)
}
