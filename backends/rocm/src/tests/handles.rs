//! Library handles, whose creation and destruction can end the process inside hipBLASLt.

use corral_core::ErrorKind;

use super::fake::{Machine, Mocks};
use super::libraries::convolve;
use super::support::take_call_counts;
use crate::vendor::hip::hipError_t;

#[test]
fn a_new_handle_is_not_used_before_the_null_stream_is_idle() {
    let machine = Machine::new();
    let stream = machine.open(0).stream().unwrap();
    let x = stream.alloc::<f32>(4).unwrap();
    machine.journal.take();
    stream.blas().scal(2.0, &x).unwrap();
    let expected = ["rocblas_create_handle", "hipStreamSynchronize", "rocblas_sscal"];
    let mut calls = machine.journal.take();
    calls.retain(|call| expected.contains(call));
    calls.dedup();
    assert_eq!(calls, expected);
}

#[test]
fn no_handle_is_created_without_the_memory_for_it() {
    let mut mocks = Mocks::default();
    mocks.hip.expect_hipMemGetInfo().returning(|free, total| {
        // SAFETY: the backend passes two integers.
        unsafe { (*free, *total) = (100 << 20, 192 << 30) };
        hipError_t::hipSuccess
    });
    let allocating = mocks.hip.expect_hipMalloc().withf(|_, &bytes| bytes >= 256 << 20);
    allocating.return_const(hipError_t::hipErrorOutOfMemory);
    let machine = mocks.start();
    let stream = machine.open(0).stream().unwrap();
    let error = stream.blas().scal(2.0, &stream.alloc::<f32>(4).unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{error}");
    assert!(error.to_string().contains("268435456 bytes"), "{error}");
    assert_eq!(take_call_counts(&machine, ["rocblas_create_handle"]), [0]);
}

#[test]
fn the_handles_of_a_lost_device_are_leaked() {
    let machine = Machine::new();
    let device = machine.open(0);
    let stream = device.stream().unwrap();
    let x = stream.zeros::<f32>(4).unwrap();
    stream.blas().scal(2.0, &x).unwrap();
    convolve(&stream).unwrap();
    machine.state().fault = Some(hipError_t::hipErrorIllegalAddress.0);
    assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    drop((x, stream));
    _ = device.close();
    assert_eq!(take_call_counts(&machine, ["rocblas_destroy_handle", "miopenDestroy"]), [0, 0]);
}
