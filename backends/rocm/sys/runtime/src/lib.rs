//! Raw bindings to HIP, hipRTC, comgr, HSA, hipBLASLt and MIOpen, for ROCm 6 and 7.
//!
//! Nothing here links against a library. Each module has a table, `Functions`, to fill from a
//! library opened at run time, or from stand-ins in a test. Enums are newtypes, so that they can
//! hold the codes of later releases.
//!
//! ```
//! use corral_rocm_sys::hip::{Functions, hipError_t};
//!
//! extern "C" fn set_device(_ordinal: i32) -> hipError_t {
//!     hipError_t::hipErrorNoDevice
//! }
//!
//! let lookup = |name: &str| match name {
//!     "hipSetDevice" => set_device as *const _,
//!     _ => std::ptr::null(),
//! };
//! // SAFETY: `set_device` has the signature of hipSetDevice.
//! let hip = unsafe { Functions::load(lookup) };
//! assert!(hip.hipMalloc.is_none());
//! // SAFETY: `set_device` has no preconditions.
//! assert_eq!(unsafe { hip.hipSetDevice.unwrap()(0) }, hipError_t(100));
//! ```

#![no_std]
#![allow(missing_docs, nonstandard_style, reason = "the items are AMD's, and documented by AMD")]
#![allow(missing_debug_implementations, reason = "C unions cannot be printed")]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated code")]

pub mod comgr;
pub mod hip;
pub mod hipblaslt;
pub mod hiprtc;
pub mod hsa;
pub mod miopen;

/// Reads an address as the function pointer `F`, or null as `None`.
///
/// # Safety
///
/// `F` must be a function pointer type, and `address` null or a function of that type.
unsafe fn function<F>(address: *const core::ffi::c_void) -> Option<F> {
    const { assert!(size_of::<Option<F>>() == size_of::<*const core::ffi::c_void>()) };
    // SAFETY: an optional function pointer is represented as its address, with null for `None`.
    unsafe { core::mem::transmute_copy(&address) }
}
