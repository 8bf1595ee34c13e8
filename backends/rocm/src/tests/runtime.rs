//! Devices, streams and memory, through the core.

use corral_core::backend::Backend;
use corral_core::{ErrorKind, Grid, Priority, Result, Stream, StreamOptions};

use super::fake::{Machine, Mocks};
use super::support::{axpy, create_busy_machine, load_axpy, take_call_counts, take_trace};
use crate::vendor::hip::{hipError_t, hipMemcpyKind, hipStreamNonBlocking};

#[test]
fn device_info_comes_from_the_driver_and_sysfs() {
    let machine = Machine::new();
    let sysfs = machine.root.path().join("sys/bus/pci/devices/0000:c1:00.0");
    std::fs::create_dir_all(&sysfs).unwrap();
    std::fs::write(sysfs.join("numa_node"), "3\n").unwrap();
    let found = machine.backend.probe();
    let [first, second] = &found.devices[..] else { panic!("{found:?}") };
    assert_eq!((first.numa_node, second.numa_node), (None, Some(3)));
    assert_eq!((second.clock_khz, second.memory_clock_khz), (Some(2_100_000), None));
    assert_eq!(second.architecture, "gfx942:sramecc+:xnack-");
    assert_eq!(second.uuid.as_deref(), Some("GPU-bbbbbbbbbbbbbbbb"));
    let versions = found
        .libraries
        .iter()
        .map(|library| format!("{} {}", library.name, library.version.clone().unwrap()));
    assert_eq!(
        versions.collect::<Vec<_>>().join(", "),
        "HIP 7.2.53211, hipRTC 7.2.53211, comgr 3.0, HSA 1.18, rocBLAS 5.2.0, MIOpen 3.5.1"
    );
    assert_eq!(machine.backend.open(2).err().unwrap().kind(), ErrorKind::NoDevice);
}

#[test]
fn streams_are_non_blocking_with_the_drivers_priorities_or_a_mask() {
    let mut mocks = Mocks::default();
    let failure = hipError_t::hipErrorOutOfMemory;
    let high_priority = mocks.hip.expect_hipStreamCreateWithPriority();
    high_priority
        .withf(|_, &flags, &priority| (flags, priority) == (hipStreamNonBlocking, -1))
        .return_const(failure);
    // SAFETY: the backend passes that many words.
    let is_mask =
        |words, mask| unsafe { std::slice::from_raw_parts(mask, words as usize) } == [5, 1];
    let masked = mocks.hip.expect_hipExtStreamCreateWithCUMask();
    masked.withf(move |_, &words, &mask| is_mask(words, mask)).return_const(failure);
    let machine = mocks.start();

    let create =
        |options| machine.open(0).stream_with(&options).map(drop).map_err(|error| error.kind());
    let options = StreamOptions::default;
    assert_eq!(create(options().with_priority(Priority::High)), Err(ErrorKind::OutOfMemory));
    assert_eq!(create(options().with_compute_unit_mask([5, 1])), Err(ErrorKind::OutOfMemory));
    assert_eq!(create(options().with_priority(Priority::Low)), Ok(()));
}

#[test]
fn the_drivers_pool_is_not_used_though_it_is_advertised() {
    let machine = Machine::new();
    let [a, b] = [(); 2].map(|()| machine.open(0).stream().unwrap());
    for round in 1..50u32 {
        let (writer, reader) = if round % 2 == 0 { (&a, &b) } else { (&b, &a) };
        let buffer = writer.alloc(round as usize * 100).unwrap();
        writer.fill(&buffer, round).unwrap();
        assert_eq!(reader.download(&buffer).unwrap(), vec![round; buffer.len()]);
    }
    assert!(machine.journal.take().contains(&"hipMalloc"));
    let bound =
        crate::vendor::hip::Api::list_missing_functions(&crate::vendor::hip::Functions::default());
    let is_pool = |name: &&str| name.contains("Pool") || name.contains("MallocAsync");
    assert_eq!(bound.into_iter().find(is_pool), None);
}

#[test]
fn a_grid_of_two_to_the_32_threads_is_refused_eagerly_and_in_a_graph() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    let launch = |s: &Stream, blocks| {
        // SAFETY: the fake runs no kernel.
        unsafe { s.launch(&kernel, Grid::linear(blocks, 256), (1.0f32, x.read(), y.write())) }
    };
    let recorded = stream.capture(|s| launch(s, 1 << 24)).map(drop);
    for error in [launch(&stream, 1 << 24), recorded].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert!(error.to_string().contains("4294967295"), "{error}");
    }
    launch(&stream, (1 << 24) - 1).unwrap();
    assert_eq!(take_trace(&machine), ["A launches"]);
}

/// The fake records a violation if a handle is used while another device is current.
#[test]
fn every_call_reaches_its_owners_device_from_any_thread() {
    let machine = Machine::new();
    let devices = [0, 1].map(|ordinal| machine.open(ordinal));
    let streams = devices.each_ref().map(|device| device.stream().unwrap());
    let kernels = devices.each_ref().map(|device| load_axpy(device).unwrap());
    let buffers = [0, 1].map(|i| streams[i].upload(&[i as f32; 64]).unwrap());
    let alternate = || {
        for i in [0, 1, 1, 0, 1] {
            let graph = streams[i].capture(|s| axpy(s, &kernels[i], &buffers[i], &buffers[i]));
            axpy(&streams[1 - i], &kernels[1 - i], &buffers[1 - i], &buffers[1 - i]).unwrap();
            streams[i].replay(&graph.unwrap()).unwrap();
            assert_eq!(streams[i].download(&buffers[i]).unwrap(), [i as f32; 64]);
        }
    };
    alternate();
    std::thread::scope(|scope| _ = scope.spawn(alternate));
    std::thread::spawn(move || drop((buffers, kernels, streams))).join().unwrap();
    devices.into_iter().for_each(|device| device.close().unwrap());
    assert_eq!(machine.state().leaks(), [""; 0]);
}

#[test]
fn sizes_past_4_gib_reach_hip_untruncated() {
    const BYTES: usize = (5 << 30) + 1;
    let mut mocks = Mocks::default();
    let success = hipError_t::hipSuccess;
    let is_large = |bytes: usize| bytes >= BYTES;
    // Addresses that nothing follows.
    let mut next = 0;
    mocks.hip.expect_hipMalloc().withf(move |_, &bytes| is_large(bytes)).returning(
        move |out, _| {
            next += 1 << 40;
            // SAFETY: the backend passes storage for a pointer.
            unsafe { *out = std::ptr::without_provenance_mut(next) };
            success
        },
    );
    mocks.hip.expect_hipFree().return_const(success);
    let fill = mocks.hip.expect_hipMemsetD8Async();
    fill.withf(|_, &value, &count, _| (value, count) == (7, BYTES)).return_const(success);
    let copy = mocks.hip.expect_hipMemcpyAsync();
    let device_to_device = hipMemcpyKind::hipMemcpyDeviceToDevice;
    copy.withf(move |_, _, &bytes, &kind, _| (bytes, kind) == (BYTES, device_to_device))
        .return_const(success);
    let machine = mocks.start();

    let stream = machine.open(0).stream().unwrap();
    let [x, y] = [(); 2].map(|()| stream.alloc::<u8>(BYTES).unwrap());
    stream.fill(&x, 7).unwrap();
    stream.copy(&x, &y).unwrap();
    assert_eq!(take_call_counts(&machine, ["hipMemsetD8Async", "hipMemcpyAsync"]), [1, 1]);
}

#[test]
fn out_of_memory_releases_the_cache_and_tries_again() {
    let machine = Machine::new();
    let stream = machine.open(0).stream().unwrap();
    drop(stream.alloc::<u8>(1).unwrap());
    machine.journal.take();
    machine.journal.fail("hipMalloc", 0, hipError_t::hipErrorOutOfMemory.0);
    let large = stream.alloc::<u8>(32 << 20).unwrap();
    let mut calls = machine.journal.take();
    calls.retain(|call| ["hipMalloc", "hipFree"].contains(call));
    assert_eq!((&calls[..], large.len()), (&["hipMalloc", "hipFree", "hipMalloc"][..], 32 << 20));
}
