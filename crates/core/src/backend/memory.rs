use std::any::Any;

use crate::basics::{Access, Error, Result};

/// The size of a driver's inter-process handle.
pub const IPC_HANDLE_BYTES: usize = 64;

/// A driver's inter-process handle to memory or to an event.
pub type IpcHandle = [u8; IPC_HANDLE_BYTES];

/// One allocation from the driver. Dropping it frees it, and may wait for the device.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). The memory stays at its
/// address until the drop, and overlaps no other allocation.
pub unsafe trait Buffer: Any + Send + Sync {
    /// The first byte, aligned to at least 256. Pinned memory has this address on the host too.
    fn address(&self) -> u64;

    /// A handle by which another process can open the whole allocation.
    fn export_ipc(&self) -> Result<IpcHandle> {
        Err(Error::unsupported("sharing memory between processes"))
    }

    /// A dma-buf for `region` of this allocation, and the region's offset within it.
    #[cfg(unix)]
    fn export_dma_buf(&self, region: Region) -> Result<(std::os::fd::OwnedFd, u64)> {
        let _ = region;
        Err(Error::unsupported("dma-buf export"))
    }
}

/// A range of addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// The first byte.
    pub address: u64,
    /// The length in bytes.
    pub len: usize,
}

impl Region {
    /// `len` bytes from `address`.
    pub const fn new(address: u64, len: usize) -> Self {
        Self { address, len }
    }

    /// One past the last byte.
    pub const fn end(&self) -> u64 {
        self.address + self.len as u64
    }

    /// Whether the two share a byte.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.address.max(other.address) < self.end().min(other.end())
    }
}

/// Memory that an operation declared, and what it may do there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Touch {
    /// The view that was passed. Never empty.
    pub region: Region,
    /// What was declared for it.
    pub access: Access,
}
