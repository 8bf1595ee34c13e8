//! The lowest layer: errors, element types, plain options and locks.

mod dtype;
mod error;
pub(crate) mod expression;
mod fp8;
mod info;
#[cfg(test)]
mod modelled;
pub(crate) mod mutex;
mod options;
pub(crate) mod poller;
pub(crate) mod process;
mod promise;
mod ranges;
pub(crate) mod rank;
mod sync;

pub use self::dtype::{DType, Element};
pub use self::error::{Error, ErrorKind, Result, VendorError};
pub(crate) use self::error::{ensure, error};
pub use self::expression::Expr;
pub use self::fp8::{f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz};
pub use self::info::{
    BackendInfo, Capability, DeviceInfo, LibraryInfo, Limits, MemoryInfo, Param, ParamKind,
    Signature,
};
pub use self::options::{Access, Grid, Math, Memory, Priority, RawHandle, StreamOptions};
pub(crate) use self::process::{Backoff, DriverPermit};
pub(crate) use self::promise::Promise;
pub(crate) use self::ranges::RangeMap;
pub(crate) use self::sync::{AtomicCount, Condvar, Mutex, MutexGuard, unique_id, wait_while};

/// The user's call that an operation or an allocation came from.
pub(crate) type Site = &'static std::panic::Location<'static>;
