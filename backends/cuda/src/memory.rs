//! Allocations: on the device, pinned, and opened from another process.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use corral_core::backend::{Buffer, IpcHandle};
use corral_core::{Error, ErrorKind, Memory, Result};

use crate::context::Context;
use crate::error::{call, error, has_status, with_kind};
use crate::sys::driver::*;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Device,
    Pinned,
    Imported,
}

pub struct CudaBuffer {
    context: Arc<Context>,
    address: u64,
    source: Source,
}

impl CudaBuffer {
    pub fn allocate(context: &Arc<Context>, bytes: usize, memory: Memory) -> Result<Self> {
        let driver = context.enter()?;
        let mut address = 0;
        let mut host = ptr::null_mut();
        let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: each writes one address.
        let (result, source) = unsafe {
            match memory {
                Memory::Device => {
                    (call!(driver, cuMemAlloc_v2(&mut address, bytes)), Source::Device)
                }
                Memory::Pinned => {
                    let result = call!(driver, cuMemHostAlloc(&mut host, bytes, flags));
                    address = host as u64;
                    (result, Source::Pinned)
                }
                other => return Err(Error::unsupported(format_args!("{other:?} memory"))),
            }
        };
        // The size is the only value that can be invalid, and only by being absurdly large.
        result.map_err(|error| match has_status(&error, CUDA_ERROR_INVALID_VALUE) {
            true => with_kind(error, ErrorKind::OutOfMemory),
            false => error,
        })?;
        Ok(Self { context: context.clone(), address, source })
    }

    /// # Safety
    ///
    /// The exporting process keeps the memory alive.
    pub unsafe fn import(context: &Arc<Context>, handle: &IpcHandle, bytes: usize) -> Result<Self> {
        let driver = context.enter()?;
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0;
        let mut address = 0;
        let mut base = 0;
        let mut size = 0;
        // SAFETY: it writes one address.
        unsafe { call!(driver, cuIpcOpenMemHandle_v2(&mut address, handle, flags)) }
            .map_err(map_ipc_handle_error)?;
        let buffer = Self { context: context.clone(), address, source: Source::Imported };
        // SAFETY: it writes an address and a size.
        unsafe { call!(driver, cuMemGetAddressRange_v2(&mut base, &mut size, address)) }?;
        let available_bytes = (base + size as u64).saturating_sub(address);
        if available_bytes < bytes as u64 {
            return Err(error!(
                OutOfRange,
                "the shared memory holds {available_bytes} bytes, not {bytes}"
            ));
        }
        Ok(buffer)
    }
}

/// Turns the driver's rejection of an IPC handle into `InvalidArgument`, with advice.
pub fn map_ipc_handle_error(error: Error) -> Error {
    if error.kind() != ErrorKind::Driver {
        return error;
    }
    with_kind(error, ErrorKind::InvalidArgument)
        .context("the handle must come from another process that still holds what it exported")
}

// SAFETY: the driver's allocations are aligned to 256, and stay where they are until freed.
unsafe impl Buffer for CudaBuffer {
    fn address(&self) -> u64 {
        self.address
    }

    fn export_ipc(&self) -> Result<IpcHandle> {
        if self.source != Source::Device {
            return Err(Error::unsupported("sharing pinned or imported memory between processes"));
        }
        let driver = self.context.enter()?;
        let mut handle = CUipcMemHandle { reserved: [0; _] };
        // SAFETY: the address starts a live allocation, and it writes one handle.
        unsafe { call!(driver, cuIpcGetMemHandle(&mut handle, self.address)) }?;
        Ok(handle.reserved.map(|byte| byte as _))
    }
}

impl Drop for CudaBuffer {
    fn drop(&mut self) {
        // SAFETY: each call matches the one that made the address, and no queued work uses it.
        self.context.release(|driver| unsafe {
            match self.source {
                Source::Device => driver.cuMemFree_v2(self.address),
                Source::Pinned => driver.cuMemFreeHost(self.address as *mut c_void),
                Source::Imported => driver.cuIpcCloseMemHandle(self.address),
            }
        });
    }
}
