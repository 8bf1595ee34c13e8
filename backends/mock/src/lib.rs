//! Corral's CPU backend, which finds GPU bugs with no GPU.
//!
//! It runs the same kernel source, streams, graphs, BLAS and DNN calls as a GPU, and checks them as
//! it goes. A bug comes back from the next wait that covers it, as an error of the kind
//! [`Finding`](corral_core::ErrorKind::Finding), and the device goes on working.
//!
//! ```
//! use corral_core::ErrorKind;
//!
//! let stream = corral_mock::Mock::default().open("gfx942")?.stream()?;
//! let sums = stream.alloc::<f32>(100)?.with_label("sums");
//! stream.fill(&sums.view(..99)?, 0.0)?;
//!
//! let error = stream.download(&sums).unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Finding);
//! assert!(error.to_string().contains("bytes 396..400 of buffer \"sums\""));
//! # Ok::<(), corral_core::Error>(())
//! ```
//!
//! [`backend`] is the system that the spec `mock` opens. A [`Builder`] makes private ones, and
//! [`Mock`] holds their streams, fails their calls and logs them. The guide is
//! `docs/testing-without-a-gpu.md`.

/// Builds an error of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        corral_core::Error::new(corral_core::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns such an error.
macro_rules! fail {
    ($($error:tt)+) => {
        return Err(error!($($error)+))
    };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let condition: bool = $condition;
        if !condition {
            fail!($($error)+);
        }
    };
}

mod accept;
mod blas;
mod builder;
mod calls;
mod check;
mod closure;
mod collective;
mod dnn;
mod driver;
mod engine;
mod exit;
mod explore;
mod footprint;
mod library;
mod memory;
mod mock;
mod operation;
mod profile;
mod system;
mod transfer;
mod waves;

use std::sync::{Arc, LazyLock};

pub use accept::FindingKind;
pub use builder::{Builder, Schedule};
pub use calls::{Call, LogEntry};
pub use closure::{Params, Ptr, Thread};
use corral_core::backend::Backend;
pub use mock::{Hold, Mock};
pub use profile::Profile;

/// The process-wide mock, which the specs `mock`, `mock:1` and `mock:gfx1100` open.
///
/// `CORRAL_MOCK_CHECKS=off` turns its checks off, and `CORRAL_MOCK_SEED` seeds its schedule.
/// `CORRAL_MOCK_UNUSED_LOADS=on` is [`Builder::with_unused_loads`], `CORRAL_MOCK_STRICT=on` is
/// [`Builder::with_strict`], and `CORRAL_MOCK_ACCEPT=kernel:kind,…` is [`Builder::with_accepted`].
pub fn backend() -> Arc<dyn Backend> {
    static DEFAULT: LazyLock<Mock> = LazyLock::new(Mock::default);
    DEFAULT.backend()
}
