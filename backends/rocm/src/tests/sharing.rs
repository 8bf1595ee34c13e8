//! Peers, other processes and other drivers.

use std::sync::atomic::{AtomicU64, Ordering};

use corral_core::backend::Backend;
use corral_core::{Device, ErrorKind, IpcEvent, IpcMemory, PeerRoute, StreamOptions};

use super::fake::{Machine, Mocks, Work};
use super::support::{take_call_counts, take_trace};
use crate::vendor::hip::{
    hipError_t, hipEventDisableTiming, hipEventInterprocess, hipIpcMemLazyEnablePeerAccess,
};

#[test]
fn peer_copies_are_direct_unless_they_fail_the_self_check() {
    for corrupts in [false, true] {
        let machine = Machine::new();
        machine.state().corrupts_peer_copies = corrupts;
        let [local_stream, peer_stream] =
            [0, 1].map(|ordinal| machine.open(ordinal).stream().unwrap());
        let local_buffer = local_stream.zeros::<u8>(3).unwrap();
        local_stream.copy(&peer_stream.upload(&[1, 2, 3]).unwrap(), &local_buffer).unwrap();
        assert_eq!(local_stream.download(&local_buffer).unwrap(), [1, 2, 3]);
        match local_stream.device().peer_route(peer_stream.device()).unwrap() {
            PeerRoute::Staged { reason, .. } => assert!(corrupts && reason.contains("self-check")),
            route => assert!(!corrupts && route == PeerRoute::Direct),
        }
    }
}

#[test]
fn an_error_in_the_self_check_stages_the_copy_and_disables_peer_access() {
    let mut mocks = Mocks::default();
    // The copy itself has 3 bytes, so the first larger one belongs to the self-check.
    let copying = mocks.hip.expect_hipMemcpyAsync().withf(|_, _, &bytes, _, _| bytes > 3);
    copying.times(1).return_const(hipError_t::hipErrorInvalidValue);
    let machine = mocks.start();
    let [local_stream, peer_stream] = [0, 1].map(|ordinal| machine.open(ordinal).stream().unwrap());
    let local_buffer = local_stream.zeros::<u8>(3).unwrap();
    local_stream.copy(&peer_stream.upload(&[1, 2, 3]).unwrap(), &local_buffer).unwrap();
    assert_eq!(local_stream.download(&local_buffer).unwrap(), [1, 2, 3]);
    let route = local_stream.device().peer_route(peer_stream.device()).unwrap();
    assert!(matches!(route, PeerRoute::Staged { .. }), "{route:?}");
    assert_eq!(machine.state().peers, []);
}

#[test]
fn a_failure_to_enable_peer_access_stages_the_copy() {
    let machine = Machine::new();
    machine.journal.fail("hipDeviceEnablePeerAccess", 0, 4242);
    let [local_stream, peer_stream] = [0, 1].map(|ordinal| machine.open(ordinal).stream().unwrap());
    let local_buffer = local_stream.zeros::<u8>(3).unwrap();
    local_stream.copy(&peer_stream.upload(&[1, 2, 3]).unwrap(), &local_buffer).unwrap();
    assert_eq!(local_stream.download(&local_buffer).unwrap(), [1, 2, 3]);
    assert_eq!(machine.state().peers, []);
}

#[test]
fn the_self_check_creates_its_streams_before_it_enables_peer_access() {
    let machine = Machine::new();
    let [first, second] = [0, 1].map(|ordinal| machine.open(ordinal));
    machine.journal.take();
    first.enable_peer_access(&second).unwrap();
    let mut calls = machine.journal.take();
    calls.retain(|call| call.contains("StreamCreate") || call.contains("EnablePeerAccess"));
    calls.dedup();
    assert_eq!(calls, ["hipStreamCreateWithPriority", "hipDeviceEnablePeerAccess"]);
}

#[test]
fn with_no_path_a_peer_copy_is_staged_and_access_is_never_turned_on() {
    let mut mocks = Mocks::default();
    // The backend's zero stays as it is.
    mocks.hip.expect_hipDeviceCanAccessPeer().return_const(hipError_t::hipSuccess);
    mocks.state.lock().unwrap().corrupts_peer_copies = true;
    let machine = mocks.start();
    let [local_stream, peer_stream] = [0, 1].map(|ordinal| machine.open(ordinal).stream().unwrap());
    let local_buffer = local_stream.zeros::<u8>(3).unwrap();
    local_stream.copy(&peer_stream.upload(&[1, 2, 3]).unwrap(), &local_buffer).unwrap();
    assert_eq!(local_stream.download(&local_buffer).unwrap(), [1, 2, 3]);
    assert_eq!(take_call_counts(&machine, ["hipDeviceEnablePeerAccess"]), [0]);
}

#[test]
fn setting_peer_access_to_its_current_state_succeeds() {
    let machine = Machine::new();
    let [first, second] = [0, 1].map(|ordinal| machine.backend.open(ordinal).unwrap());
    for enabled in [false, true, true, false, false] {
        // SAFETY: both are of one backend, and no work is queued.
        assert_eq!(unsafe { first.set_peer_access(&*second, enabled) }, Ok(()));
    }
}

#[test]
fn what_is_imported_is_checked_and_a_stream_is_never_destroyed() {
    let machine = Machine::new();
    let [first, second] = [0, 1].map(|ordinal| machine.backend.open(ordinal).unwrap());
    // SAFETY: the stream outlives its imports, and the fake takes any IPC handle.
    unsafe {
        let stream = second.create_stream(&StreamOptions::default()).unwrap();
        let raw = stream.raw().unwrap();
        assert_eq!(first.import_stream(raw).err().unwrap().kind(), ErrorKind::WrongDevice);
        assert_eq!(second.import_stream(raw).unwrap().raw(), Ok(raw));
        let per_thread = first.import_stream(std::ptr::without_provenance_mut(2)).err().unwrap();
        assert_eq!(per_thread.kind(), ErrorKind::InvalidArgument);
        assert!(first.import_ipc_memory(&[7; 64], 4096).is_ok());
        let too_large = first.import_ipc_memory(&[7; 64], 4097).err().unwrap();
        assert_eq!(too_large.kind(), ErrorKind::OutOfRange);
        assert_eq!(machine.state().leaks(), ["stream"]);
    }
}

#[test]
fn a_stream_outlives_the_device_once_an_adopted_handle_is_on_it() {
    let machine = Machine::new();
    let device = machine.backend.open(0).unwrap();
    // SAFETY: the donor's handle outlives its adoption, and no work is enqueued.
    unsafe {
        let [donor, adopter] = [(); 2].map(|()| device.create_stream(&Default::default()).unwrap());
        let mut donor_handle = donor.create_blas(None).unwrap();
        adopter.create_blas(Some(donor_handle.raw().unwrap())).unwrap();
    }
    assert_eq!(machine.state().leaks(), ["stream"]);
}

/// A handle as if another process had sent it: its id follows the tag and the driver's 64 bytes.
fn with_foreign_process_id(mut handle: Vec<u8>) -> Vec<u8> {
    let process = handle.iter().position(|&byte| byte == b'\n').unwrap() + 1 + 64;
    handle[process] ^= 1;
    handle
}

#[test]
fn handles_reach_hip_as_they_were_exported_and_are_closed() {
    let mut mocks = Mocks::default();
    let memory = mocks.hip.expect_hipIpcOpenMemHandle();
    let lazy = hipIpcMemLazyEnablePeerAccess;
    memory.withf(move |_, handle, &flags| (handle.reserved, flags) != ([7; 64], lazy)).never();
    let event = mocks.hip.expect_hipIpcOpenEventHandle();
    event.withf(|_, handle| handle.reserved != [9; 64]).never();
    let machine = mocks.start();
    let device: Device = machine.open(0);
    let stream = device.stream().unwrap();
    let shared = device.shareable::<u8>(64).unwrap();
    let event = stream.record_shareable().unwrap().export_ipc().unwrap().to_bytes();
    assert_eq!(
        machine.state().event_flags.pop(),
        Some(hipEventInterprocess | hipEventDisableTiming)
    );

    // SAFETY: the fake shares nothing: it maps new memory, and its events are complete.
    unsafe {
        let memory =
            with_foreign_process_id(shared.view(16..48).unwrap().export_ipc().unwrap().to_bytes());
        let memory = device.import_ipc::<u8>(&IpcMemory::from_bytes(&memory).unwrap()).unwrap();
        assert_eq!((memory.address() % 256, memory.len()), (16, 32));

        let event = IpcEvent::from_bytes(&with_foreign_process_id(event)).unwrap();
        take_trace(&machine);
        stream.wait(&device.import_ipc_event(&event).unwrap()).unwrap();
        assert_eq!(take_trace(&machine), [""; 0], "the event is complete");
    }
    drop((stream, shared));
    device.close().unwrap();
    assert_eq!(machine.state().leaks(), [""; 0]);
}

#[test]
fn a_wait_for_another_process_holds_the_stream_and_not_the_caller() {
    let machine = Machine::new();
    let stream = machine.open(0).stream().unwrap();
    let handle = with_foreign_process_id(
        stream.record_shareable().unwrap().export_ipc().unwrap().to_bytes(),
    );
    // SAFETY: the fake shares nothing.
    let event =
        unsafe { stream.device().import_ipc_event(&IpcEvent::from_bytes(&handle).unwrap()) };
    machine.state().busy = true;
    stream.wait(&event.unwrap()).unwrap();
    assert_eq!(take_call_counts(&machine, ["hipStreamWaitEvent"]), [0]);
    let Some((_, Work::WaitValue { counter, value })) = machine.state().work.pop() else {
        panic!("the stream was not held")
    };
    // SAFETY: the counter lives as long as the stream, and is only used atomically.
    let counter = unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(counter)) };
    assert!(counter.load(Ordering::Acquire) < value);
    machine.state().busy = false;
    while counter.load(Ordering::Acquire) < value {
        std::thread::yield_now();
    }
}

#[test]
fn a_dma_buf_is_exported_for_exactly_the_view() {
    let mut mocks = Mocks::default();
    let export = mocks.hsa.expect_hsa_amd_portable_export_dmabuf();
    export.withf(|start, &bytes, _, _| (start.addr() % 256, bytes) != (16, 32)).never();
    let machine = mocks.start();
    let view = machine.open(0).shareable::<u8>(64).unwrap().view(16..48).unwrap();
    // SAFETY: the descriptor is not passed on.
    let exported = unsafe { view.export_dma_buf() }.unwrap();
    assert!(std::fs::File::from(exported.fd).metadata().is_ok() && exported.offset == 4096);
}
