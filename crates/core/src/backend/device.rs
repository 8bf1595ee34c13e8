use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use super::collective::{Communicator, Setup};
use super::{Buffer, Compiler, Event, EventKind, Graph, IpcHandle, Module, Region, Stream, Touch};
use crate::basics::{
    Capability, DeviceInfo, Error, Memory, MemoryInfo, RawHandle, Result, StreamOptions,
};

/// An open device: the maker of everything else.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). Each `unsafe fn` needs [what
/// the core guarantees](super#what-the-core-guarantees).
#[allow(clippy::missing_safety_doc, reason = "stated once, on the trait")]
pub unsafe trait Device: Any + Send + Sync {
    /// What the driver says of this device.
    fn info(&self) -> DeviceInfo;

    /// Whether the device has `capability`.
    fn supports(&self, capability: Capability) -> bool {
        let _ = capability;
        false
    }

    /// Free and total memory now.
    fn memory_info(&self) -> Result<MemoryInfo> {
        Err(Error::unsupported("querying free memory").into_unimplemented())
    }

    /// Allocates `bytes` (not zero), straight from the driver. The contents are arbitrary, but the
    /// host may read pinned memory as initialised bytes.
    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn Buffer>>;

    /// Creates a stream that has no implicit order with any other.
    unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn Stream>>;

    /// Wraps a stream of this device that other code owns and never destroys.
    unsafe fn import_stream(&self, raw: RawHandle) -> Result<Box<dyn Stream>> {
        let _ = raw;
        Err(Error::unsupported("importing a stream").into_unimplemented())
    }

    /// Creates an event.
    unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn Event>>;

    /// The compiler for this device's architecture. Safe code [loads](Self::load) its images, and runs
    /// Corral's own kernels from them, so they must do what their source says.
    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        Err(Error::unsupported("compiling kernels").into_unimplemented())
    }

    /// Loads a compiled image, running none of its code. The image is the one input that the core
    /// cannot check: the backend validates it before its driver sees it.
    unsafe fn load(&self, image: &[u8]) -> Result<Box<dyn Module>> {
        let _ = image;
        Err(Error::unsupported("loading kernels"))
    }

    /// Creates an empty native graph. Needs [`Capability::NativeGraphs`].
    unsafe fn create_graph(&self) -> Result<Box<dyn Graph>> {
        Err(Error::unsupported("native graphs"))
    }

    /// Whether this device can be given direct access to the memory of `peer`, another device of
    /// the same backend.
    fn can_access_peer(&self, peer: &dyn Device) -> Result<bool> {
        let _ = peer;
        Ok(false)
    }

    /// Turns this device's access to `peer`'s memory on or off, for present and future allocations.
    /// Asking for the state that it is already in succeeds.
    unsafe fn set_peer_access(&self, peer: &dyn Device, enabled: bool) -> Result<()> {
        let _ = (peer, enabled);
        Err(Error::unsupported("peer access"))
    }

    /// Opens memory of at least `bytes` that another process exported. Dropping the result closes
    /// it.
    unsafe fn import_ipc_memory(
        &self,
        handle: &IpcHandle,
        bytes: usize,
    ) -> Result<Box<dyn Buffer>> {
        let _ = (handle, bytes);
        Err(Error::unsupported("sharing memory between processes"))
    }

    /// Opens an event that another process exported. It is waited for, never recorded.
    unsafe fn import_ipc_event(&self, handle: &IpcHandle) -> Result<Box<dyn Event>> {
        let _ = handle;
        Err(Error::unsupported("sharing events between processes"))
    }

    /// What lets the ranks of a new communicator find each other. Needs [`Capability::Collectives`].
    fn communicator_id(&self) -> Result<Vec<u8>> {
        Err(Error::unsupported("collectives"))
    }

    /// Creates a communicator whose first member is this device, once all its ranks have joined. The
    /// id's bytes may have come from anywhere.
    unsafe fn join(&self, setup: &Setup<'_>) -> Result<Box<dyn Communicator>> {
        let _ = setup;
        Err(Error::unsupported("collectives"))
    }

    /// DLPack's `DLDeviceType` for this kind of memory.
    fn dlpack_device_type(&self, memory: Memory) -> Result<i32> {
        let _ = memory;
        Err(Error::unsupported("DLPack").into_unimplemented())
    }

    /// Tells a checking backend what only the core knows. GPU backends ignore it.
    ///
    /// Unlike every other method, this may be called inside a host callback, and must not wait for
    /// the device.
    fn note(&self, note: &Note<'_>) {
        let _ = note;
    }

    /// The host has waited for conflicting work, and is about to read or write memory directly; or
    /// foreign code is. A checking backend may object, with a finding.
    fn check_host_access(&self, touch: Touch, site: &'static Location<'static>) -> Result<()> {
        let _ = (touch, site);
        Ok(())
    }
}

/// A fact about memory or errors, for backends that check programs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Note<'a> {
    /// This error had no caller to go to, and is kept for a later wait, which may never come.
    Deferred(&'a Error),
    /// A wait has returned an error that was deferred.
    Delivered(&'a Error),
    /// A buffer now owns `region`, exactly, and its contents mean nothing yet. Work that the
    /// region's previous owner queued may still be pending.
    #[non_exhaustive]
    Assigned {
        /// The buffer's bytes.
        region: Region,
        /// The call that made it.
        site: &'static Location<'static>,
        /// Whether the memory is other code's, with contents that count as written. It may lie
        /// outside every allocation of the backend, or inside another buffer.
        imported: bool,
    },
    /// The buffer that owned `region` was dropped. Work already queued may still use it.
    #[non_exhaustive]
    Released {
        /// As it was assigned.
        region: Region,
        /// As it was assigned.
        imported: bool,
    },
    /// The buffer that owns `region` was given a name.
    #[non_exhaustive]
    Labelled {
        /// As it was assigned.
        region: Region,
        /// The user's text.
        label: &'a str,
    },
    /// Foreign code is about to enqueue work that may write `region`, unseen.
    #[non_exhaustive]
    Lent {
        /// The view that was declared.
        region: Region,
        /// The call that declared it.
        site: &'static Location<'static>,
    },
}
