//! Copies and fills, as stream calls and as the parameters of graph nodes.

use std::mem::MaybeUninit;
use std::ptr;

use corral_core::Result;
use corral_core::backend::{Copy, Fill, Place};

use crate::context::ContextGuard;
use crate::error::call;
use crate::sys::driver::*;

/// Enqueues a copy. With unified addressing, a peer copy is an ordinary device-to-device copy.
///
/// # Safety
///
/// The stream and the memory are live.
pub unsafe fn copy(driver: &ContextGuard<'_>, copy: &Copy, stream: CUstream) -> Result<()> {
    let from = copy.source.address;
    let to = copy.destination.address;
    let bytes = copy.row_bytes;
    // SAFETY: the caller guarantees that the stream and the memory are live, and each end is named
    // as the kind of memory that it is.
    unsafe {
        match (copy.rows, copy.source.device, copy.destination.device) {
            (1, None, Some(_)) => call!(driver, cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream)),
            (1, Some(_), None) => call!(driver, cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream)),
            (1, Some(_), Some(_)) => call!(driver, cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
            _ => call!(driver, cuMemcpy3DAsync_v2(&copy_params(copy), stream)),
        }
    }
}

/// The largest direct upload. It is well within the 64 KiB of pageable memory that the driver
/// stages without waiting for the stream.
pub const UPLOAD_LIMIT: usize = 8 << 10;

/// # Safety
///
/// The stream is live, and so are as many bytes at `to` as `data` has. The GPU cannot read pageable
/// memory.
pub unsafe fn upload(
    driver: &ContextGuard<'_>,
    to: u64,
    data: &[u8],
    stream: CUstream,
) -> Result<()> {
    // Copy to the stack first: if `data` were pinned, the driver would read it after the call
    // returns.
    let mut pageable = [MaybeUninit::uninit(); UPLOAD_LIMIT];
    let from = pageable[..data.len()].write_copy_of_slice(data).as_ptr();
    // SAFETY: the caller guarantees that the stream and the memory are live, and a driver whose GPU
    // cannot read pageable memory has copied it by the time it returns.
    unsafe { call!(driver, cuMemcpyHtoDAsync_v2(to, from.cast(), data.len(), stream)) }
}

pub fn copy_params(copy: &Copy) -> CUDA_MEMCPY3D {
    let describe_endpoint = |endpoint: Place| {
        // A single row can be longer than any pitch may be, and needs none.
        let (pitch, height) = if copy.rows == 1 { (0, 0) } else { (endpoint.pitch, copy.rows) };
        match endpoint.device {
            Some(_) => (CU_MEMORYTYPE_DEVICE, 0, endpoint.address, pitch, height),
            None => (CU_MEMORYTYPE_HOST, endpoint.address, 0, pitch, height),
        }
    };
    let (from_type, from_host, from_device, from_pitch, from_height) =
        describe_endpoint(copy.source);
    let (to_type, to_host, to_device, to_pitch, to_height) = describe_endpoint(copy.destination);
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: from_type,
        srcHost: from_host as _,
        srcDevice: from_device,
        srcArray: ptr::null_mut(),
        reserved0: ptr::null_mut(),
        srcPitch: from_pitch,
        srcHeight: from_height,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: to_type,
        dstHost: to_host as _,
        dstDevice: to_device,
        dstArray: ptr::null_mut(),
        reserved1: ptr::null_mut(),
        dstPitch: to_pitch,
        dstHeight: to_height,
        WidthInBytes: copy.row_bytes,
        Height: copy.rows,
        Depth: 1,
    }
}

/// # Safety
///
/// The stream and the memory are live.
pub unsafe fn fill(driver: &ContextGuard<'_>, fill: &Fill, stream: CUstream) -> Result<()> {
    let Fill { address, count, value, .. } = *fill;
    // SAFETY: the caller guarantees the conditions under `# Safety`.
    unsafe {
        match fill.element_bytes {
            1 => call!(driver, cuMemsetD8Async(address, value as u8, count, stream)),
            2 => call!(driver, cuMemsetD16Async(address, value as u16, count, stream)),
            _ => call!(driver, cuMemsetD32Async(address, value, count, stream)),
        }
    }
}

pub fn fill_params(fill: &Fill) -> CUDA_MEMSET_NODE_PARAMS {
    let bits = 8 * fill.element_bytes as u32;
    CUDA_MEMSET_NODE_PARAMS {
        dst: fill.address,
        pitch: 0,
        value: fill.value & (u32::MAX >> (32 - bits)),
        elementSize: bits / 8,
        width: fill.count,
        height: 1,
    }
}
