//! The traits that a backend implements.
//!
//! A backend translates, and neither validates nor tracks: the core has done both. Every trait is
//! object-safe, a method that a backend may lack defaults to
//! [`Unsupported`](crate::ErrorKind::Unsupported), and descriptors are `#[non_exhaustive]`. Answer
//! `Unsupported` to a variant that you do not know. A field that a later release adds can be ignored.
//!
//! # What the core guarantees
//!
//! These are the safety conditions of every `unsafe fn` here, beside those that it states itself.
//!
//! - Objects passed in were made by the same [`Backend`], and by the same [`Device`] unless stated.
//!   [`downcast`] recovers their type.
//! - Addresses lie in live memory that the device can reach, aligned to their element type.
//! - Work is never empty, and is within the device's [`Limits`](crate::Limits).
//! - Conflicting accesses are ordered by [`Stream::record`] and [`Stream::wait`], or by the host.
//! - Nothing is dropped while queued work uses it. Things are dropped before what made them; graphs
//!   before their functions; and events before the stream that they were last recorded on. If
//!   completion cannot be known, they are leaked.
//! - Nothing is called or dropped inside a host callback, or in a forked child.
//!
//! # What a backend guarantees
//!
//! The traits are `unsafe` to implement, because safe code relies on these.
//!
//! - Any method may be called from any thread, so each makes its own device current.
//! - A stream runs its work in order, touches only the memory that a descriptor names, and never
//!   reports work as complete before it is.
//! - Enqueueing does not wait for the device. A call that fails enqueues nothing, unless it is
//!   a replay or goes to a library.
//! - A failure that the device will not recover from has the kind
//!   [`DeviceLost`](crate::ErrorKind::DeviceLost).
//! - Nothing panics or aborts.

pub(crate) mod activation;
pub mod blas;
pub mod collective;
pub(crate) mod descriptors;
mod device;
pub mod dnn;
mod graph;
mod kernel;
mod memory;
pub(crate) mod registry;
mod stream;

use std::any::{Any, type_name};
use std::sync::Arc;

pub use blas::Blas;
pub use collective::Communicator;
pub use device::{Device, Note};
pub use dnn::Dnn;
pub use graph::{Graph, Node};
pub use kernel::{Compiled, Compiler, Function, FunctionInfo, Module, Program};
pub use memory::{Buffer, IPC_HANDLE_BYTES, IpcHandle, Region, Touch};
pub use stream::{Copy, Event, EventKind, Fill, HostFn, Launch, Origin, Place, Stream};

#[doc(hidden)]
pub use registry::Linked;
pub use registry::register;

use crate::basics::{BackendInfo, Error, Result, error};

/// A family of devices behind one driver.
///
/// # Safety
///
/// See [what a backend guarantees](self#what-a-backend-guarantees).
pub unsafe trait Backend: Any + Send + Sync {
    /// The lower-case name that opens it: `rocm` in `rocm:0`.
    fn name(&self) -> &str;

    /// Other names that people type for it.
    fn aliases(&self) -> &[&str] {
        &[]
    }

    /// Whether the spec `gpu` may choose it.
    fn is_gpu(&self) -> bool {
        true
    }

    /// `auto` and `gpu` try backends with a higher value first.
    fn preference(&self) -> i32 {
        0
    }

    /// Called on the user's thread before a device is opened on another, for a driver that minds
    /// which thread loads it. It starts nothing, and leaves any failure for [`open`](Self::open).
    fn preload(&self) {}

    /// Looks for libraries and devices. It never fails: with none, it says why.
    fn probe(&self) -> BackendInfo;

    /// The ordinal that `selector` names: the trimmed, lower-case text after the colon of a spec,
    /// or nothing. The default reads a number.
    fn resolve(&self, selector: &str) -> Result<usize> {
        if selector.is_empty() {
            return Ok(0);
        }
        selector.parse().map_err(|_| {
            let name = self.name();
            error!(InvalidArgument, "{selector:?} is not a device number; try \"{name}:0\"")
        })
    }

    /// Opens a device. The core shares the result among all who open that ordinal, but may open it
    /// again while an earlier one is still being dropped.
    fn open(&self, ordinal: usize) -> Result<Arc<dyn Device>>;

    /// A compiler for `architecture` that needs no device, or `Unsupported` if the name is not of
    /// this backend's family.
    fn compiler(&self, architecture: &str) -> Result<Arc<dyn Compiler>> {
        Err(Error::unsupported(format_args!("compiling for {architecture:?}")))
    }

    /// The vendor's profiler, if one is attached to this process. The core asks after each
    /// [`open`](Self::open).
    fn profiler(&self) -> Option<&'static dyn Profiler> {
        None
    }
}

/// A vendor's profiler, which is given users' ranges and the names of operations.
pub trait Profiler: Send + Sync {
    /// Starts a range on this thread, inside those that are open.
    fn push_range(&self, name: &std::ffi::CStr);

    /// Ends this thread's innermost range.
    fn pop_range(&self);
}

/// Recovers a backend's own type from a trait object that the core passed in.
pub fn downcast<T: Any>(object: &dyn Any) -> Result<&T> {
    object.downcast_ref().ok_or_else(|| {
        error!(WrongDevice, "expected a {}, but another backend made this", type_name::<T>())
    })
}
