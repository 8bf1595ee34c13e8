use corral_core::ErrorKind::{self, *};
use corral_core::backend::Backend;
use corral_core::{Device, Memory};

use super::fake::{self, first_failure, write_output};
use crate::sys::driver::*;

#[test]
fn each_status_has_its_kind_and_keeps_the_drivers_message() {
    const NEWER_THAN_THE_BINDINGS: u32 = 12345;
    let table: [(u32, ErrorKind); _] = [
        (2, OutOfMemory),
        (101, NoDevice),
        (201, Driver),
        (209, InvalidArgument),
        (214, DeviceLost),
        (700, DeviceLost),
        (701, LimitExceeded),
        (710, DeviceLost),
        (716, DeviceLost),
        (719, DeviceLost),
        (801, Unsupported),
        (901, Capture),
        (NEWER_THAN_THE_BINDINGS, Driver),
    ];
    for (code, kind) in table {
        let backend = fake::backend(|driver| {
            _ = driver.expect_cuMemGetInfo_v2().return_const(CUresult(code))
        });
        let error = backend.open(0).unwrap().memory_info().unwrap_err();
        assert_eq!((error.kind(), error.vendor().unwrap().code), (kind, code.into()));
        assert_eq!(
            error.to_string(),
            format!("cuMemGetInfo returned {code} (the driver's message)")
        );
    }
}

#[test]
fn a_size_that_the_driver_calls_invalid_is_out_of_memory() {
    let invalid = CUDA_ERROR_INVALID_VALUE;
    let backend = fake::backend(|driver| _ = driver.expect_cuMemAlloc_v2().return_const(invalid));
    // SAFETY: the size is not zero.
    let result = unsafe { backend.open(0).unwrap().allocate(1 << 62, Memory::Device) };
    assert_eq!(result.err().unwrap().kind(), OutOfMemory);
}

#[test]
fn a_damaged_image_never_reaches_the_driver() {
    let backend = fake::backend(|driver| _ = driver.expect_cuModuleLoadDataEx().never());
    let device = backend.open(0).unwrap();
    let image = super::images::SM_90;
    // SAFETY: the backend checks images itself.
    let result = unsafe { device.load(&image[..image.len() / 2]) };
    assert_eq!(result.err().unwrap().kind(), InvalidArgument);
}

#[test]
fn ptx_that_does_not_assemble_gives_the_assemblers_log() {
    let backend = fake::backend(|driver| {
        driver.expect_cuModuleLoadDataEx().returning(|_, _, _, _, values| {
            // SAFETY: the first option's value is the log's buffer.
            first_failure(
                write_output(unsafe { *values }.cast(), *b"line 1: no\0"),
                CUDA_ERROR_INVALID_PTX,
            )
        });
    });
    // SAFETY: the backend checks images itself.
    let error = unsafe { backend.open(0).unwrap().load(fake::THREE_POINTERS) }.err().unwrap();
    assert_eq!(error.kind(), InvalidArgument);
    assert!(error.to_string().contains("for sm_90 on sm_90:\nline 1: no"), "{error}");
}

#[test]
fn shared_memory_that_is_too_small_is_refused_and_closed() {
    let backend = fake::backend(|driver| {
        driver
            .expect_cuIpcOpenMemHandle_v2()
            .returning(|address, _, _| write_output(address, 0x1100));
        driver.expect_cuMemGetAddressRange_v2().returning(|base, bytes, _| {
            first_failure(write_output(base, 0x1000), write_output(bytes, 0x200))
        });
        driver
            .expect_cuIpcCloseMemHandle()
            .withf(|&address| address == 0x1100)
            .once()
            .return_const(CUDA_SUCCESS);
    });
    // SAFETY: the mock driver takes any handle.
    let result = unsafe { backend.open(0).unwrap().import_ipc_memory(&[0; 64], 257) };
    assert_eq!(result.err().unwrap().to_string(), "the shared memory holds 256 bytes, not 257");
}

#[test]
fn a_fault_fails_every_later_call_with_the_same_error() {
    let fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    let backend = fake::backend(|driver| _ = driver.expect_cuMemsetD8Async().return_const(fault));
    let stream = Device::with_backend(backend, "").unwrap().stream().unwrap();
    let first = stream.zeros::<u8>(1).unwrap_err();
    assert_eq!(first.kind(), DeviceLost);
    assert_eq!(stream.alloc::<u8>(1).unwrap_err().vendor(), first.vendor());
}
