use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::{Blas, Dnn, Function, Graph, IpcHandle, Touch};
use crate::basics::{Error, Grid, RawHandle, Result};

/// An in-order queue of work.
///
/// The core makes one enqueueing call at a time, but may call [`record`](Self::record) and
/// [`synchronize`](Self::synchronize) from other threads meanwhile.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). Each `unsafe fn` needs [what
/// the core guarantees](super#what-the-core-guarantees).
#[allow(clippy::missing_safety_doc, reason = "stated once, on the trait")]
pub unsafe trait Stream: Any + Send + Sync {
    /// Enqueues a kernel. This is the hot path: one driver call, and no heap allocation.
    unsafe fn launch(&self, launch: &Launch<'_>, origin: &Origin<'_>) -> Result<()> {
        let _ = (launch, origin);
        Err(Error::unsupported("launching kernels"))
    }

    /// Whether it looks at [`Origin::touches`]. If not, the core may save the time and leave that
    /// list empty.
    fn reads_touches(&self) -> bool {
        true
    }

    /// Enqueues a copy.
    unsafe fn copy(&self, copy: &Copy, origin: &Origin<'_>) -> Result<()>;

    /// The most bytes that [`upload`](Self::upload) takes. The core stages longer slices, and by
    /// default all of them, through pinned memory.
    fn upload_limit(&self) -> usize {
        0
    }

    /// Enqueues a copy of `data` to this device's memory, for a driver that can carry a few bytes in
    /// its command queue. `data` lasts only for this call, which must not wait for the stream.
    unsafe fn upload(&self, address: u64, data: &[u8], origin: &Origin<'_>) -> Result<()> {
        let _ = (address, data, origin);
        Err(Error::unsupported("uploading without staging"))
    }

    /// Enqueues a fill.
    unsafe fn fill(&self, fill: &Fill, origin: &Origin<'_>) -> Result<()>;

    /// Enqueues a call of `function` on the host, which later work waits for. The backend keeps it
    /// until it has run, and may drop it on the thread that ran it.
    unsafe fn call_host(&self, function: HostFn, origin: &Origin<'_>) -> Result<()> {
        let _ = (function, origin);
        Err(Error::unsupported("host callbacks").into_unimplemented())
    }

    /// Enqueues one run of an instantiated graph. Runs of one graph never overlap.
    unsafe fn replay(&self, graph: &dyn Graph, origin: &Origin<'_>) -> Result<()> {
        let _ = (graph, origin);
        Err(Error::unsupported("native graphs"))
    }

    /// Makes `event` stand for all work enqueued so far. Events are recorded again and again, always
    /// on the same stream; a wait that is already enqueued keeps the meaning that it had.
    unsafe fn record(&self, event: &dyn Event) -> Result<()>;

    /// Makes later work wait for a recorded event, which may be another device's.
    unsafe fn wait(&self, event: &dyn Event) -> Result<()>;

    /// Makes later work wait for another process's event.
    ///
    /// If the driver's own wait would block the host, a backend may instead hold the stream back, and
    /// return a function that lets it go. The core then polls the event on a thread of its own, and
    /// calls the function once the event is complete or has failed.
    unsafe fn wait_for_import(&self, event: &dyn Event) -> Result<Option<HostFn>> {
        // SAFETY: the conditions are the same.
        unsafe { self.wait(event) }.map(|()| None)
    }

    /// Blocks until all work enqueued so far is complete.
    unsafe fn synchronize(&self) -> Result<()>;

    /// Creates a BLAS handle that enqueues on this stream. With `adopt`, it wraps that handle of the
    /// vendor's library instead, and never destroys it.
    unsafe fn create_blas(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Blas>> {
        let _ = adopt;
        Err(Error::unsupported("BLAS"))
    }

    /// As [`create_blas`](Self::create_blas), for the DNN library.
    unsafe fn create_dnn(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Dnn>> {
        let _ = adopt;
        Err(Error::unsupported("a DNN library"))
    }

    /// The driver's handle.
    fn raw(&self) -> Result<RawHandle> {
        Err(Error::unsupported("raw stream handles").into_unimplemented())
    }
}

/// A position in a stream.
///
/// # Safety
///
/// As for [`Stream`]. The event has been recorded, and is not being recorded meanwhile.
#[allow(clippy::missing_safety_doc, reason = "stated once, on the trait")]
pub unsafe trait Event: Any + Send + Sync {
    /// Whether the work before it is complete. Polling alone must let that work finish.
    unsafe fn query(&self) -> Result<bool>;

    /// Blocks until the work before it is complete.
    unsafe fn synchronize(&self) -> Result<()>;

    /// The time from `start` to this event, or zero if `start` came later. Both are
    /// [`EventKind::Timed`] and complete.
    unsafe fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let _ = start;
        Err(Error::unsupported("timing events").into_unimplemented())
    }

    /// A handle by which another process can open this [`EventKind::Shareable`] event.
    unsafe fn export_ipc(&self) -> Result<IpcHandle> {
        Err(Error::unsupported("sharing events between processes"))
    }
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// Ordering only: as cheap as the driver allows.
    Ordering,
    /// It also takes a timestamp.
    Timed,
    /// Other processes can wait for it.
    Shareable,
}

/// Where an operation came from and what it declared. GPU backends ignore it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// The user's call.
    pub site: &'static Location<'static>,
    /// For a kernel or a callback, all that it may touch. Other operations say exactly what they
    /// touch in their descriptors, and this may be wider.
    pub touches: &'a [Touch],
}

/// Host code to run in stream order. It neither unwinds nor calls a backend.
pub type HostFn = Arc<dyn Fn() + Send + Sync>;

/// A kernel launch.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The kernel.
    pub function: &'a dyn Function,
    /// Its shape.
    pub grid: Grid,
    /// The arguments, each at the offset that the function's signature gives. The block ends with
    /// the last of them, is aligned to 16 bytes, and lasts only for this call.
    pub args: &'a [u8],
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").field("grid", &self.grid).field("args", &self.args).finish()
    }
}

/// A copy of `rows` rows of `row_bytes` each. The ends do not overlap, and at most one is pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copy {
    /// Where it reads.
    pub source: Place,
    /// Where it writes.
    pub destination: Place,
    /// The bytes in each row.
    pub row_bytes: usize,
    /// One for a plain copy.
    pub rows: usize,
}

/// One end of a [`Copy`](struct@Copy).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The first byte.
    pub address: u64,
    /// Bytes from one row to the next: at least a row's, and below 2³¹ if there are several rows.
    pub pitch: usize,
    /// The ordinal of the device that holds it, or `None` for pinned host memory. If it is not the
    /// stream's device, peer access to it is on.
    pub device: Option<usize>,
}

/// A fill of device or pinned memory with one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fill {
    /// The first element.
    pub address: u64,
    /// The number of elements.
    pub count: usize,
    /// The size of an element: 1, 2 or 4 bytes.
    pub element_bytes: usize,
    /// The value, in the low bits.
    pub value: u32,
    /// Whether it is pinned host memory.
    pub is_pinned: bool,
}
