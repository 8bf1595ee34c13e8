//! Sharing memory and events with other processes. Submission order ends at this boundary.

use std::panic::Location;

use bytemuck::Pod;

use crate::backend::{self, EventKind, IPC_HANDLE_BYTES, IpcHandle, Region};
use crate::basics::{Capability, Error, Memory, Result, ensure, error};
use crate::engine::{Backing, Frontier, Imported, Position, Request, Span};
use crate::handles::{Buffer, Device, Event, Stream};

/// The contents of a memory or event handle.
///
/// Its bytes are a tag that names the kind and ends in the format's version, the driver's handle,
/// the exporter's process id, and the view's offset and length (little-endian `u64`s); then the
/// backend's name.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Exported {
    handle: IpcHandle,
    process: u64,
    offset: u64,
    len: u64,
    backend: String,
}

const MEMORY_TAG: &str = "corral memory 1\n";
const EVENT_TAG: &str = "corral event 1\n";

impl Exported {
    fn new(device: &Device, handle: IpcHandle, offset: usize, len: usize) -> Self {
        let process = std::process::id().into();
        let backend = device.context().backend.name().into();
        Self { handle, process, offset: offset as u64, len: len as u64, backend }
    }

    fn to_bytes(&self, tag: &str) -> Vec<u8> {
        let numbers = [self.process, self.offset, self.len].map(u64::to_le_bytes);
        [tag.as_bytes(), &self.handle, numbers.as_flattened(), self.backend.as_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8], tag: &str) -> Result<Self> {
        let parse = || {
            let (handle, rest) =
                bytes.strip_prefix(tag.as_bytes())?.split_first_chunk::<IPC_HANDLE_BYTES>()?;
            let (numbers, name) = rest.split_first_chunk::<24>()?;
            let number = |index: usize| u64::from_le_bytes(numbers.as_chunks().0[index]);
            let process = number(0);
            let offset = number(1);
            let len = number(2);
            usize::try_from(offset.checked_add(len)?).ok()?;
            let backend = str::from_utf8(name).ok().filter(|name| !name.is_empty())?.to_owned();
            Some(Self { handle: *handle, process, offset, len, backend })
        };
        parse().ok_or_else(|| {
            error!(
                InvalidArgument,
                "these {} bytes are not a whole {:?} handle",
                bytes.len(),
                tag.trim()
            )
        })
    }

    fn check_opens_on(&self, device: &Device) -> Result<()> {
        let handle_backend = &self.backend;
        let device_backend = device.context().backend.name();
        ensure!(
            handle_backend == device_backend,
            WrongDevice,
            "the handle is from {handle_backend:?}, and {device} is not"
        );
        ensure!(
            self.process != u64::from(std::process::id()),
            InvalidArgument,
            "a handle cannot be opened by the process that exported it; use the original"
        );
        Ok(())
    }
}

macro_rules! handle_type {
    ($(#[$doc:meta])* $name:ident, $tag:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name(Exported);

        impl $name {
            /// The form to send to another process.
            pub fn to_bytes(&self) -> Vec<u8> {
                self.0.to_bytes($tag)
            }

            /// Reads what [`to_bytes`](Self::to_bytes) wrote.
            pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
                Exported::from_bytes(bytes, $tag).map(Self)
            }
        }
    };
}

handle_type!(
    /// A buffer's name for another process: see [`Buffer::export_ipc`].
    IpcMemory,
    MEMORY_TAG
);
handle_type!(
    /// An event's name for another process: see [`Event::export_ipc`].
    IpcEvent,
    EVENT_TAG
);

/// A buffer as a Linux dma-buf. The descriptor keeps the memory alive.
#[cfg(unix)]
#[derive(Debug)]
#[non_exhaustive]
pub struct DmaBuf {
    /// The descriptor, which covers the whole allocation.
    pub fd: std::os::fd::OwnedFd,
    /// Where the buffer starts within it, in bytes.
    pub offset: u64,
}

impl Device {
    /// Allocates `len` elements, with arbitrary contents, that can be exported.
    ///
    /// Exporting exposes a whole allocation of the driver's, so these are never pooled or reused.
    #[track_caller]
    pub fn shareable<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        /// Drivers carve smaller allocations out of shared pages.
        const PAGE: usize = 2 << 20;
        let Request { bytes, align, site } = Request::array::<T>(len, Location::caller())?;
        ensure!(bytes > 0, InvalidArgument, "an empty buffer cannot be shared");
        ensure!(
            align <= 256,
            InvalidArgument,
            "shared elements cannot be aligned to {align} bytes"
        );
        let memory = self
            .context()
            .allocate_dedicated(bytes.checked_next_multiple_of(PAGE).unwrap_or(bytes))?;
        let region = Region::new(memory.address(), bytes);
        let backing = (Backing::Shareable(memory), Frontier::default());
        Ok(Buffer::new(Span::new(self.create_owner(), Memory::Device, region, backing, site)))
    }

    /// Opens a buffer that another process exported.
    ///
    /// # Safety
    ///
    /// The handle is as it was exported, and the exporter keeps the buffer until this process has
    /// dropped the result and [synchronized](Self::synchronize). The two order their accesses.
    ///
    /// ```compile_fail,E0133
    /// fn open(device: &corral_core::Device, handle: &corral_core::IpcMemory) {
    ///     device.import_ipc::<u8>(handle);
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn import_ipc<T: Pod>(&self, handle: &IpcMemory) -> Result<Buffer<T>> {
        let Exported { handle: native, offset, len, .. } = &handle.0;
        handle.0.check_opens_on(self)?;
        // A driver opens each handle once, so an earlier import must have been closed.
        self.context().collect();
        // SAFETY: the caller guarantees the validity of the handle, and the mapping is retired
        // behind its uses.
        let open = |device: &dyn backend::Device| unsafe {
            device.import_ipc_memory(native, (offset + len) as usize)
        };
        let memory = self.context().call(open)?;
        let region = Region::new(memory.address() + offset, *len as usize);
        Buffer::<u8>::new(self.wrap_memory(
            region,
            Memory::Device,
            Box::new(memory),
            Location::caller(),
        ))
        .cast()
    }

    /// Opens an event that another process exported.
    ///
    /// # Safety
    ///
    /// The handle is as it was exported, and the exporter keeps the event while this one is used.
    pub unsafe fn import_ipc_event(&self, handle: &IpcEvent) -> Result<Event> {
        handle.0.check_opens_on(self)?;
        self.context().collect();
        // SAFETY: the caller guarantees the validity of the handle.
        let native =
            self.context().call(|device| unsafe { device.import_ipc_event(&handle.0.handle) })?;
        let position = Position::Imported(Imported::new(self.context(), native));
        Ok(Event { position, device: self.clone() })
    }
}

impl<T: Pod> Buffer<T> {
    /// A handle by which another process opens this view of a [shareable](Device::shareable) buffer.
    ///
    /// # Safety
    ///
    /// The other process can reach the whole allocation, and Corral does not order its accesses: use
    /// [shareable events](Stream::record_shareable) or wait on the host. Keep the buffer until that
    /// process has closed it.
    ///
    /// ```compile_fail,E0133
    /// fn export(buffer: &corral_core::Buffer<u8>) {
    ///     buffer.export_ipc();
    /// }
    /// ```
    pub unsafe fn export_ipc(&self) -> Result<IpcMemory> {
        let handle = self.export(|memory| memory.export_ipc())?;
        Ok(IpcMemory(Exported::new(self.device(), handle, self.span.offset, self.span.len)))
    }

    /// This view of a [shareable](Device::shareable) buffer as a dma-buf, for other drivers.
    ///
    /// # Safety
    ///
    /// Whoever gets the descriptor can reach the whole allocation, and Corral does not order their
    /// accesses.
    ///
    /// ```compile_fail,E0133
    /// fn export(buffer: &corral_core::Buffer<u8>) {
    ///     buffer.export_dma_buf();
    /// }
    /// ```
    #[cfg(unix)]
    pub unsafe fn export_dma_buf(&self) -> Result<DmaBuf> {
        ensure!(!self.is_empty(), InvalidArgument, "an empty view cannot be shared");
        let (fd, offset) = self.export(|memory| memory.export_dma_buf(self.span.region()))?;
        Ok(DmaBuf { fd, offset })
    }

    fn export<R>(&self, export: impl FnOnce(&dyn backend::Buffer) -> Result<R>) -> Result<R> {
        match &self.span.allocation.backing {
            Backing::Shareable(memory) => self.span.context().call(|_| export(&**memory)),
            _ => Err(error!(
                InvalidArgument,
                "{} cannot be exported, as that would expose their neighbours; allocate with \
                 Device::shareable",
                self.span
            )),
        }
    }
}

impl Stream {
    /// As [`record`](Self::record), for an event that can be [exported](Event::export_ipc).
    pub fn record_shareable(&self) -> Result<Event> {
        self.device.context().health.check()?;
        if !self.device.supports(Capability::Ipc) {
            return Err(Error::unsupported("sharing events between processes"));
        }
        let event = self.record_as(EventKind::Shareable)?;
        // Destroying an event waits for it, so earlier events are retired until this one is
        // complete.
        let context = self.device.context();
        let unshared = self.timeline().take_unshared();
        if !unshared.is_empty() {
            context.retire(context.get_submitted_frontier(), unshared);
            context.collect();
        }
        Ok(event)
    }
}

impl Event {
    /// A handle by which another process waits for this event. Keep the event until it has.
    pub fn export_ipc(&self) -> Result<IpcEvent> {
        let event = self.get_recorded_event(EventKind::Shareable).ok_or_else(|| {
            error!(InvalidArgument, "only events from Stream::record_shareable can be exported")
        })?;
        // SAFETY: the event is shareable and recorded.
        let handle = self.device.context().call(|_| unsafe { event.native().export_ipc() })?;
        Ok(IpcEvent(Exported::new(&self.device, handle, 0, 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_round_trips_and_truncated_or_mistagged_bytes_are_rejected() {
        let mut bytes = b"corral memory 1\n".to_vec();
        bytes.extend([7; 64]);
        bytes.extend([9u64, 256, 1024].map(u64::to_le_bytes).as_flattened());
        bytes.push(b'x');
        let handle = IpcMemory::from_bytes(&bytes).unwrap();
        let expected =
            Exported { handle: [7; 64], process: 9, offset: 256, len: 1024, backend: "x".into() };
        assert_eq!(handle.0, expected);
        assert_eq!(handle.to_bytes(), bytes);
        assert!((0..bytes.len()).all(|len| IpcMemory::from_bytes(&bytes[..len]).is_err()));
        assert!(IpcEvent::from_bytes(&bytes).is_err());
    }
}
