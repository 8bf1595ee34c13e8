//! Corral's ROCm backend: HIP, hipRTC, HSA, rocBLAS and MIOpen, for ROCm 6.2 and later.
//!
//! Nothing is needed to build it. The libraries are opened at run time, once, from one
//! installation: a copy that the process has already loaded, else the one that `CORRAL_ROCM_PATH`
//! or `ROCM_PATH` names, else the first in the default locations.
//!
//! ```
//! let found = corral_rocm::backend().probe();
//! for device in &found.devices {
//!     println!("rocm:{} is {} ({})", device.ordinal, device.name, device.architecture);
//! }
//! // With no device, it says what it looked for and what to do.
//! assert_eq!(found.devices.is_empty(), found.reason.is_some());
//! ```

/// Builds an error of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        corral_core::Error::new(corral_core::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an error of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let condition: bool = $condition;
        if !condition {
            return Err(error!($kind, $($message)+));
        }
    };
}

/// Calls a vendor function, and turns its status into a result that keeps the function's name.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $library.check(stringify!($function), $library.$function($($argument),*))
    };
}

mod backend;
mod blas;
mod code_object;
mod compiler;
mod dnn;
mod hip;
pub mod hsa;
mod install;
#[cfg(feature = "linked")]
pub mod linked;
mod roctx;
mod stack;
#[cfg(test)]
mod tests;
mod vendor;

use std::sync::Arc;

use corral_core::backend::Backend;

/// The process's ROCm backend. It loads nothing until it is used.
pub fn backend() -> Arc<dyn Backend> {
    backend::Rocm::global().clone()
}
