//! Tests of peer access and copies between two GPUs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use corral_core::backend::Backend;
use corral_core::{Device, PeerRoute};

use super::fake::{self, CURRENT, first_failure, get_owner, write_output};
use crate::backend::CudaBackend;
use crate::sys::driver::*;

/// The two GPUs' memory, by the address of each copy, and the calls that involve both.
#[derive(Default)]
struct Machine {
    memory: HashMap<u64, Vec<u8>>,
    calls: Vec<String>,
}

fn get_ordinal<T>(handle: *const T) -> usize {
    get_owner(handle).unwrap()
}

fn create_machine(linked: bool) -> (Arc<CudaBackend>, Arc<Mutex<Machine>>) {
    let machine = Arc::new(Mutex::new(Machine::default()));
    let backend = fake::backend(|driver| {
        driver
            .expect_cuDeviceCanAccessPeer()
            .returning(move |can_access, _, _| write_output(can_access, linked.into()));
        driver.expect_cuMemsetD8Async().returning(|_, _, _, stream| fake::check_context(stream));
        driver.expect_cuMemsetD32Async().returning(|_, _, _, stream| fake::check_context(stream));
        let state = machine.clone();
        driver.expect_cuCtxEnablePeerAccess().returning(move |peer, _| {
            let call = format!("{} enables {}", CURRENT.get().unwrap(), get_ordinal(peer));
            state.lock().unwrap().calls.push(call);
            CUDA_SUCCESS
        });
        let state = machine.clone();
        driver.expect_cuStreamWaitEvent().returning(move |stream, event, _| {
            let call = format!("{} waits for {}", get_ordinal(stream), get_ordinal(event));
            state.lock().unwrap().calls.push(call);
            fake::check_context(stream)
        });
        let state = machine.clone();
        driver.expect_cuMemcpyHtoDAsync_v2().returning(move |to, from, bytes, stream| {
            // SAFETY: the mock's pinned memory is real.
            let data = unsafe { slice::from_raw_parts(from.cast(), bytes) };
            state.lock().unwrap().memory.insert(to, data.to_vec());
            first_failure(fake::check_context(stream), fake::check_context(to as *const u8))
        });
        let state = machine.clone();
        driver.expect_cuMemcpyDtoHAsync_v2().returning(move |to, from, bytes, stream| {
            let memory = &state.lock().unwrap().memory;
            // SAFETY: the mock's pinned memory is real.
            unsafe { ptr::copy(memory[&from][..bytes].as_ptr(), to.cast(), bytes) };
            first_failure(fake::check_context(stream), fake::check_context(from as *const u8))
        });
        let state = machine.clone();
        driver.expect_cuMemcpyDtoDAsync_v2().returning(move |to, from, bytes, stream| {
            let Machine { memory, calls } = &mut *state.lock().unwrap();
            memory.insert(to, memory[&from][..bytes].to_vec());
            let [from, to] = [from, to].map(|address| get_ordinal(address as *const u8));
            calls.push(format!("{} copies {from} to {to}", get_ordinal(stream)));
            fake::check_context(stream)
        });
    });
    (backend, machine)
}

/// Has device 0 fetch a buffer that device 1 is still writing. Returns the route, the calls that
/// set it up, and the calls of the copy.
fn copy_from_peer(linked: bool) -> (PeerRoute, Vec<String>, Vec<String>) {
    let (backend, machine) = create_machine(linked);
    let calls = || std::mem::take(&mut machine.lock().unwrap().calls);
    let [local, peer] =
        ["0", "1"].map(|selector| Device::with_backend(backend.clone(), selector).unwrap());
    let route = local.peer_route(&peer).unwrap();
    let setup = calls();
    let local_stream = local.stream().unwrap();
    let peer_stream = peer.stream().unwrap();
    let destination = local_stream.alloc::<u32>(3).unwrap();
    local_stream.copy(&peer_stream.upload(&[1, 2, 3]).unwrap(), &destination).unwrap();
    assert_eq!(local_stream.download(&destination).unwrap(), [1, 2, 3]);
    (route, setup, calls())
}

#[test]
fn a_direct_copy_is_enabled_one_way_and_waits_for_the_other_device() {
    let (route, setup, copy) = copy_from_peer(true);
    assert_eq!((route, &*setup[0]), (PeerRoute::Direct, "0 enables 1"));
    assert!(!setup.contains(&"1 enables 0".into()));
    assert_eq!(copy, ["0 waits for 1", "0 copies 1 to 0"]);
}

#[test]
fn with_no_link_a_copy_goes_through_the_host() {
    let (route, setup, copy) = copy_from_peer(false);
    assert_ne!(route, PeerRoute::Direct);
    assert!(setup.is_empty(), "{setup:?}");
    assert!(copy.contains(&"0 waits for 1".into()), "{copy:?}");
    assert!(!copy.iter().any(|call| call.contains("copies")), "{copy:?}");
}

#[test]
fn setting_peer_access_to_its_current_state_succeeds() {
    let backend = fake::backend(|driver| {
        let enable = driver.expect_cuCtxEnablePeerAccess().once();
        enable.return_const(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        let disable = driver.expect_cuCtxDisablePeerAccess().once();
        disable.return_const(CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    });
    let [local, peer] = [0, 1].map(|ordinal| backend.open(ordinal).unwrap());
    for enabled in [true, false] {
        // SAFETY: no work is queued.
        unsafe { local.set_peer_access(&*peer, enabled) }.unwrap();
    }
}
