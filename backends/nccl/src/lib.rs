//! Collectives over the C interface that RCCL and NCCL share.
//!
//! This crate is a part of `corral-rocm` and `corral-cuda`, which find the library and say how to make
//! a device current. Programs have no need of it.

mod communicator;
mod functions;
mod group;
#[allow(dead_code, nonstandard_style, reason = "generated from the vendor's header")]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated code")]
mod nccl;
mod rank;
#[cfg(test)]
mod tests;
mod worker;

use std::ffi::{CStr, c_int, c_void};
use std::fmt;
use std::sync::Arc;

use corral_core::backend::collective::{Communicator, Setup};
use corral_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::functions::call;
use crate::nccl::{
    Functions, ncclInProgress, ncclRemoteError, ncclResult_t, ncclSuccess, ncclUniqueId,
};

/// The first release with non-blocking communicators, which timeouts depend on.
const MIN_VERSION: c_int = 21400;
/// Before this release, ranks in one process write straight into each other's buffers. Those that
/// disagree on a count would overrun them.
const MIN_VERSION_FOR_THREADS: c_int = 22400;

/// A device that a communicator drives. Holding it keeps the device's context alive.
pub trait Member: Send + Sync {
    /// Runs `body` with this device current on the calling thread.
    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}

/// A loaded RCCL or NCCL.
pub struct Library {
    functions: Functions,
    version: c_int,
    /// The ids already joined in this process. Tracked only before [`MIN_VERSION_FOR_THREADS`],
    /// where a second join is refused.
    joined: Mutex<Vec<[u8; 128]>>,
}

impl Library {
    /// Binds a library, or returns why it is unusable. `symbol` returns a function's address, or
    /// null.
    ///
    /// # Safety
    ///
    /// The addresses are those of one RCCL or NCCL, which is never unloaded.
    pub unsafe fn bind(symbol: &dyn Fn(&str) -> *const c_void) -> Result<Self, String> {
        // SAFETY: passed on from the caller.
        let functions = unsafe { Functions::load(symbol) }
            .map_err(|name| format!("it lacks {name}, so it is too old or is another library"))?;
        let mut library = Self { functions, version: 0, joined: Mutex::default() };
        // SAFETY: it writes one integer.
        unsafe { (library.functions.ncclGetVersion)(&mut library.version) };
        if library.version < MIN_VERSION {
            return Err(format!(
                "its version code is {}, and {MIN_VERSION} is needed",
                library.version
            ));
        }
        Ok(library)
    }

    /// The release, major first.
    pub fn version(&self) -> [i32; 3] {
        [self.version / 10_000, self.version / 100 % 100, self.version % 100]
    }

    /// A new unique id. The library starts listening for the ranks that will join with it.
    pub fn create_id(&self, device: &dyn Member) -> Result<Vec<u8>> {
        let mut id = ncclUniqueId::default();
        // SAFETY: it writes one id.
        device.while_current(&mut || unsafe { call!(self, ncclGetUniqueId(&mut id)) })?;
        Ok(id.internal.map(|byte| byte as u8).into())
    }

    /// Creates the communicator of `setup`, whose devices are `members`. The streams that it is given
    /// must have the library's own kind of raw handle.
    pub fn join(
        self: &Arc<Self>,
        setup: &Setup<'_>,
        members: Vec<Arc<dyn Member>>,
    ) -> Result<Box<dyn Communicator>> {
        let Setup { id, first_rank, ranks, join_timeout, timeout, .. } = *setup;
        let id = <[u8; _]>::try_from(id).map_err(|_| {
            let text = format!("the id holds {} bytes, and the library's has 128", id.len());
            Error::new(ErrorKind::InvalidArgument, text)
        })?;
        self.register_join(id)?;
        let id = ncclUniqueId { internal: id.map(|byte| byte as _) };
        let timeouts = [join_timeout, timeout];
        Ok(Box::new(communicator::Ranks::join(self, members, id, first_rank, ranks, timeouts)?))
    }

    fn register_join(&self, id: [u8; 128]) -> Result<()> {
        let mut joined = self.joined.lock();
        if joined.contains(&id) {
            let [major, minor, _] = self.version();
            return Err(Error::unsupported(format_args!(
                "joining one communicator twice in a process needs release 2.24 of the collective \
                 library, not {major}.{minor}; use Communicator::local"
            )));
        }
        joined.extend((self.version < MIN_VERSION_FOR_THREADS).then_some(id));
        Ok(())
    }

    /// Treats success and `ncclInProgress` as `Ok`, and any other status as an error.
    fn check(&self, call: &'static str, status: ncclResult_t) -> Result<()> {
        if status == ncclSuccess || status == ncclInProgress {
            return Ok(());
        }
        let Functions { ncclGetErrorString, ncclGetLastError, .. } = self.functions;
        // SAFETY: both return static C strings, and the second ignores its argument.
        let texts = unsafe {
            [ncclGetErrorString(status), ncclGetLastError(std::ptr::null_mut())]
                .map(|text| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy()))
        };
        let texts = texts.iter().flatten().map(|text| text.trim()).filter(|text| !text.is_empty());
        let message = texts.collect::<Vec<_>>().join("; its last warning, perhaps unrelated: ");
        let kind = if status == ncclRemoteError { ErrorKind::Aborted } else { ErrorKind::Driver };
        Err(Error::from_vendor(kind, call, status.0.into(), message))
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library").field("version", &self.version()).finish_non_exhaustive()
    }
}
