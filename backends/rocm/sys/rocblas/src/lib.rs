//! Raw bindings to rocBLAS, for ROCm 6 and 7.
//!
//! Nothing here links against the library. Fill [`Functions`] from a copy opened at run time, or
//! from stand-ins in a test. Enums are newtypes, so that they can hold the codes of later releases.
//!
//! ```
//! // SAFETY: a null address stands for a missing symbol.
//! let rocblas = unsafe { rocblas_sys::Functions::load(|_name| std::ptr::null()) };
//! assert!(rocblas.rocblas_gemm_ex.is_none());
//! ```

#![no_std]
#![allow(missing_docs, nonstandard_style, reason = "the items are AMD's, and documented by AMD")]
#![allow(missing_debug_implementations, reason = "C unions cannot be printed")]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated code")]

mod rocblas;

pub use rocblas::*;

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
