//! Launches, copies and fills as HIP describes them, for streams and graphs alike.

use std::ffi::c_void;
use std::ptr::{self, without_provenance_mut};
use std::slice::from_raw_parts_mut;
use std::sync::Arc;

use corral_core::Result;
use corral_core::backend::{Copy, Fill, HostFn, Launch, downcast};

use super::module::Function;
use super::{Gpu, pointer};
use crate::vendor::hip::{dim3, hipKernelNodeParams, hipMemcpyKind};

// These are casts in the header, so they cannot be generated. CUDA's end marker is 0, not 3.
const HIP_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void = without_provenance_mut(1);
const HIP_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = without_provenance_mut(2);
const HIP_LAUNCH_PARAM_END: *mut c_void = without_provenance_mut(3);

/// Calls `body` with the parameters of `launch`, whose pointers are valid only during that call. It
/// allocates nothing.
#[inline]
pub(super) fn with_kernel<R>(
    launch: &Launch<'_>,
    body: impl FnOnce(&hipKernelNodeParams) -> Result<R>,
) -> Result<R> {
    let mut size = launch.args.len();
    let mut extra = [
        HIP_LAUNCH_PARAM_BUFFER_POINTER,
        launch.args.as_ptr().cast_mut().cast(),
        HIP_LAUNCH_PARAM_BUFFER_SIZE,
        (&raw mut size).cast(),
        HIP_LAUNCH_PARAM_END,
    ];
    let extra = if launch.args.is_empty() { ptr::null_mut() } else { extra.as_mut_ptr() };
    body(&hipKernelNodeParams { extra, ..create_base_params(launch)? })
}

/// As [`with_kernel`], for a graph's node. HIP sets up the heap for a kernel's `malloc` only if the
/// node has a pointer to each argument.
pub(super) fn with_kernel_node<R>(
    launch: &Launch<'_>,
    body: impl FnOnce(&hipKernelNodeParams) -> Result<R>,
) -> Result<R> {
    let params = &downcast::<Function>(launch.function)?.info.signature.params;
    let block = launch.args.as_ptr().cast_mut().cast::<c_void>();
    let mut pointers =
        Vec::from_iter(params.iter().map(|param| block.wrapping_byte_add(param.offset)));
    body(&hipKernelNodeParams {
        kernelParams: pointers.as_mut_ptr(),
        ..create_base_params(launch)?
    })
}

#[inline]
fn create_base_params(launch: &Launch<'_>) -> Result<hipKernelNodeParams> {
    let dimensions = |[x, y, z]: [u32; 3]| dim3 { x, y, z };
    Ok(hipKernelNodeParams {
        func: downcast::<Function>(launch.function)?.raw.0.cast(),
        gridDim: dimensions(launch.grid.blocks),
        blockDim: dimensions(launch.grid.threads),
        sharedMemBytes: launch.grid.shared_bytes.try_into().unwrap_or(u32::MAX),
        kernelParams: ptr::null_mut(),
        extra: ptr::null_mut(),
    })
}

/// HIP finds each end's device from its address, so this serves for peer copies too.
pub(super) fn get_copy_kind(copy: &Copy) -> hipMemcpyKind {
    match (copy.source.device, copy.destination.device) {
        (Some(_), Some(_)) => hipMemcpyKind::hipMemcpyDeviceToDevice,
        (Some(_), None) => hipMemcpyKind::hipMemcpyDeviceToHost,
        (None, Some(_)) => hipMemcpyKind::hipMemcpyHostToDevice,
        (None, None) => hipMemcpyKind::hipMemcpyHostToHost,
    }
}

/// The length of a copy that has no gaps between its rows.
pub(super) fn contiguous_bytes(copy: &Copy) -> Option<usize> {
    let packed = [copy.source.pitch, copy.destination.pitch] == [copy.row_bytes; 2];
    (copy.rows == 1 || packed).then_some(copy.rows * copy.row_bytes)
}

/// A host function that does `fill`, if this HIP would run the memset outside stream order.
///
/// # Safety
///
/// The result is called only when the fill itself might run.
pub(super) unsafe fn fill_on_host(gpu: &Gpu, fill: &Fill) -> Option<HostFn> {
    let Fill { address, count, element_bytes, value, is_pinned, .. } = *fill;
    if !(is_pinned && gpu.bugs.fills_pinned_memory_on_caller) {
        return None;
    }
    // SAFETY: the host reaches pinned memory at this address, the elements are aligned and
    // initialised, and nothing else touches them while the fill runs.
    Some(Arc::new(move || unsafe {
        match element_bytes {
            1 => from_raw_parts_mut(pointer(address), count).fill(value as u8),
            2 => from_raw_parts_mut(pointer(address), count).fill(value as u16),
            _ => from_raw_parts_mut(pointer(address), count).fill(value),
        }
    }))
}
