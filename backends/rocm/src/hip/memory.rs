//! Allocations, and sharing them with other processes and drivers.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use corral_core::backend::{self, IpcHandle};
use corral_core::{Error, Memory, Result};

use super::{Gpu, address, pointer};
use crate::install::require_ipc;
use crate::vendor::hip::{
    hipHostMallocCoherent, hipHostMallocMapped, hipHostMallocPortable, hipIpcMemHandle_t,
    hipIpcMemLazyEnablePeerAccess,
};

/// Flags that map pinned memory on every device at the host's address, whatever `HIP_HOST_COHERENT`
/// says.
const PINNED: u32 = hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent;

pub(crate) struct Buffer {
    gpu: Arc<Gpu>,
    address: u64,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    Device,
    Pinned,
    OtherProcess,
}

impl Buffer {
    pub(crate) fn allocate(gpu: &Arc<Gpu>, bytes: usize, memory: Memory) -> Result<Self> {
        // HIP rounds sizes up with no overflow check, so a size near `usize::MAX` would wrap.
        ensure!(
            bytes <= isize::MAX as usize,
            OutOfMemory,
            "cannot allocate {bytes} bytes: the size exceeds isize::MAX"
        );
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: each writes one pointer.
        let source = unsafe {
            match memory {
                Memory::Device => call!(hip, hipMalloc(&mut raw, bytes)).map(|()| Source::Device),
                Memory::Pinned => {
                    call!(hip, hipHostMalloc(&mut raw, bytes, PINNED)).map(|()| Source::Pinned)
                }
                other => Err(Error::unsupported(format_args!("{other:?} memory"))),
            }
        }?;
        Ok(Self { gpu: gpu.clone(), address: address(raw), source })
    }

    /// # Safety
    ///
    /// Another process exported `handle`, and keeps its memory.
    pub(super) unsafe fn import(gpu: &Arc<Gpu>, handle: &IpcHandle, bytes: usize) -> Result<Self> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        let handle = hipIpcMemHandle_t { reserved: handle.map(|byte| byte as c_char) };
        // SAFETY: it writes one pointer, and the caller vouches for the handle.
        unsafe { call!(hip, hipIpcOpenMemHandle(&mut raw, handle, hipIpcMemLazyEnablePeerAccess)) }
            .map_err(|error| error.context("opening memory that another process must export"))?;
        let buffer = Self { gpu: gpu.clone(), address: address(raw), source: Source::OtherProcess };

        let mut base = ptr::null_mut();
        let mut size = 0;
        // SAFETY: it writes a pointer and an integer.
        unsafe { call!(hip, hipMemGetAddressRange(&mut base, &mut size, raw)) }?;
        let available_bytes = (address(base) + size as u64).saturating_sub(buffer.address);
        ensure!(
            bytes as u64 <= available_bytes,
            OutOfRange,
            "the shared memory has {available_bytes} bytes, not {bytes}"
        );
        Ok(buffer)
    }
}

// SAFETY: HIP never moves an allocation, and aligns each to at least 256 bytes.
unsafe impl backend::Buffer for Buffer {
    fn address(&self) -> u64 {
        self.address
    }

    fn export_ipc(&self) -> Result<IpcHandle> {
        require_ipc()?;
        let hip = self.gpu.bind()?;
        let mut handle = hipIpcMemHandle_t::default();
        // SAFETY: it writes one handle, for a live allocation.
        unsafe { call!(hip, hipIpcGetMemHandle(&mut handle, pointer(self.address))) }?;
        Ok(handle.reserved.map(|byte| byte as u8))
    }

    #[cfg(unix)]
    fn export_dma_buf(&self, region: backend::Region) -> Result<(std::os::fd::OwnedFd, u64)> {
        crate::hsa::Runtime::from_libraries(self.gpu.libraries)?.export_dma_buf(region)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let raw = pointer(self.address);
        // SAFETY: each call matches the one that made the allocation, and no queued work uses it.
        self.gpu.destroy(|hip| unsafe {
            match self.source {
                Source::Device => call!(hip, hipFree(raw)),
                Source::Pinned => call!(hip, hipHostFree(raw)),
                Source::OtherProcess => call!(hip, hipIpcCloseMemHandle(raw)),
            }
        });
    }
}
