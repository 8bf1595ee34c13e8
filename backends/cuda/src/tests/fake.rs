//! A mock driver with two GPUs. It has defaults for setup and teardown calls, and each test adds
//! expectations for the calls under test.
#![allow(
    clippy::undocumented_unsafe_blocks,
    reason = "each writes a call's output, as the driver does"
)]

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::backend::CudaBackend;
use crate::load::Libraries;
use crate::sys::driver::*;

thread_local! {
    /// The device whose context is current.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Stores a call's output, and returns success.
pub fn write_output<T>(output: *mut T, value: T) -> CUresult {
    unsafe { output.write(value) };
    CUDA_SUCCESS
}

/// The first of two statuses that is a failure, or success.
pub fn first_failure(first: CUresult, second: CUresult) -> CUresult {
    if first == CUDA_SUCCESS { second } else { first }
}

/// A new handle, or address, that remembers the context that it was made in.
pub fn create_handle<T>() -> *mut T {
    static SERIAL: AtomicUsize = AtomicUsize::new(1);
    let device = CURRENT.get().expect("a context is current");
    ptr::without_provenance_mut((device + 1) << 56 | SERIAL.fetch_add(1, Ordering::Relaxed) << 32)
}

pub fn context_of<T>(device: usize) -> *mut T {
    ptr::without_provenance_mut((device + 1) << 56)
}

/// The device that a handle or an address belongs to.
pub fn get_owner<T>(handle: *const T) -> Option<usize> {
    (handle.addr() >> 56).checked_sub(1)
}

/// Succeeds in the handle's own context only.
pub fn check_context<T>(handle: *const T) -> CUresult {
    if get_owner(handle) == CURRENT.get() { CUDA_SUCCESS } else { CUDA_ERROR_INVALID_CONTEXT }
}

/// Expectations that `expect` sets come first, and so replace the defaults.
pub fn backend(expect: impl FnOnce(&mut MockDriver)) -> Arc<CudaBackend> {
    let mut driver = MockDriver::new();
    expect(&mut driver);
    expect_device_calls(&mut driver);
    expect_object_calls(&mut driver);
    expect_kernel_calls(&mut driver);
    Arc::new(CudaBackend::new(Libraries::with_driver(Arc::new(driver))))
}

fn expect_device_calls(driver: &mut MockDriver) {
    driver.expect_cuInit().return_const(CUDA_SUCCESS);
    driver
        .expect_cuGetErrorString()
        .returning(|_, text| write_output(text, c"the driver's message".as_ptr()));
    driver.expect_cuDeviceGetCount().returning(|count| write_output(count, 2));
    driver.expect_cuDeviceGet().returning(write_output);
    driver.expect_cuDeviceGetName().returning(|name, _, device| {
        write_output(name.cast(), [b'F', b'a', b'k', b'e', b' ', b'0' + device as u8, 0])
    });
    driver.expect_cuDeviceTotalMem_v2().returning(|bytes, _| write_output(bytes, 80 << 30));
    driver.expect_cuMemGetInfo_v2().returning(|free, total| {
        first_failure(write_output(free, 70 << 30), write_output(total, 80 << 30))
    });
    driver.expect_cuDeviceGetUuid_v2().returning(|uuid, _| {
        write_output(uuid, CUuuid { bytes: std::array::from_fn(|index| (0xf0 + index) as _) })
    });
    driver.expect_cuDeviceGetAttribute().returning(|value, name, device| match name {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => write_output(value, 9),
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => write_output(value, 0),
        CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID => write_output(value, 0xffff),
        CU_DEVICE_ATTRIBUTE_PCI_BUS_ID => write_output(value, 0xc0 + device),
        CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID => write_output(value, 0),
        CU_DEVICE_ATTRIBUTE_WARP_SIZE => write_output(value, 32),
        CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES => write_output(value, 0),
        _ => write_output(value, 1024),
    });
    driver
        .expect_cuDevicePrimaryCtxRetain()
        .returning(|context, device| write_output(context, context_of(device as usize)));
    driver.expect_cuDevicePrimaryCtxRelease_v2().return_const(CUDA_SUCCESS);
    driver.expect_cuCtxGetCurrent().returning(|context| {
        write_output(context, CURRENT.get().map_or(ptr::null_mut(), context_of))
    });
    driver.expect_cuCtxSetCurrent().returning(|context| {
        CURRENT.set(get_owner(context));
        CUDA_SUCCESS
    });
}

fn expect_object_calls(driver: &mut MockDriver) {
    driver
        .expect_cuMemAlloc_v2()
        .returning(|address, _| write_output(address, create_handle::<u8>() as u64));
    driver.expect_cuMemFree_v2().returning(|address| check_context(address as *const u8));
    driver.expect_cuMemHostAlloc().returning(|address, bytes, _| {
        let memory = vec![0u8; bytes + 256].leak().as_mut_ptr();
        write_output(address, memory.wrapping_add(memory.align_offset(256)).cast())
    });
    driver.expect_cuMemFreeHost().return_const(CUDA_SUCCESS);
    driver
        .expect_cuCtxGetStreamPriorityRange()
        .returning(|low, high| first_failure(write_output(low, 0), write_output(high, -5)));
    driver
        .expect_cuStreamCreateWithPriority()
        .returning(|stream, _, _| write_output(stream, create_handle()));
    driver.expect_cuStreamSynchronize().returning(|stream| check_context(stream));
    driver.expect_cuStreamDestroy_v2().returning(|stream| check_context(stream));
    driver.expect_cuEventCreate().returning(|event, _| write_output(event, create_handle()));
    driver.expect_cuEventQuery().returning(|event| check_context(event));
    driver.expect_cuEventSynchronize().returning(|event| check_context(event));
    driver.expect_cuEventDestroy_v2().returning(|event| check_context(event));
    driver
        .expect_cuEventRecord()
        .returning(|event, stream| first_failure(check_context(event), check_context(stream)));
    driver.expect_cuStreamWaitEvent().returning(|stream, _, _| check_context(stream));
}

/// Every function takes three pointers.
fn expect_kernel_calls(driver: &mut MockDriver) {
    driver
        .expect_cuModuleLoadDataEx()
        .returning(|module, _, _, _, _| write_output(module, create_handle()));
    driver.expect_cuModuleUnload().returning(|module| check_context(module));
    driver
        .expect_cuModuleGetFunction()
        .returning(|function, _, _| write_output(function, create_handle()));
    driver.expect_cuFuncGetAttribute().returning(|value, _, _| write_output(value, 256));
    driver.expect_cuFuncSetAttribute().return_const(CUDA_SUCCESS);
    driver.expect_cuFuncGetParamInfo().returning(|_, index, offset, size| {
        first_failure(write_output(offset, 8 * index), write_output(size, 8))
    });
}

pub const THREE_POINTERS: &[u8] =
    b".version 8.0 .target sm_90 .entry add(.param .u64 a, .param .u64 b, .param .u64 c) { ret; }";
