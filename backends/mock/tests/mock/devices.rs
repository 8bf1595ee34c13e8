//! Profiles, topology, memory size and capabilities.

use corral_core::{Capability, Device, ErrorKind, Grid, PeerRoute, Result};
use corral_mock::{Call, Mock, Profile};

use crate::support::{builder, increment, launch_increment, open};

#[test]
fn the_default_backend_opens_by_number_and_by_profile() -> Result<()> {
    let open = |selector| Device::with_backend(corral_mock::backend(), selector);
    assert!(open("")?.can_access_peer(&open("1")?)?);
    assert_eq!(open("gfx942:sramecc+:xnack-")?, open("0")?);
    for (name, wave, shared) in
        [("gfx942", 64, 64), ("gfx90a", 64, 64), ("gfx1100", 32, 64), ("sm_90", 32, 227)]
    {
        let info = open(name)?.info().clone();
        assert!(info.architecture.starts_with(name));
        assert_eq!((info.wave_width, info.limits.shared_bytes_opt_in), (wave, shared << 10));
    }
    assert_eq!(open("99").unwrap_err().kind(), ErrorKind::NoDevice);
    assert!(open("gfx9000").unwrap_err().to_string().contains("gfx942, gfx90a, gfx1100, sm_90"));
    Ok(())
}

#[test]
fn a_system_with_no_devices_reports_no_device() {
    let mock = builder().with_devices([]).build();
    assert!(mock.backend().probe().reason.is_some());
    assert_eq!(mock.open("").unwrap_err().kind(), ErrorKind::NoDevice);
}

#[test]
fn kernels_see_their_profiles_wave_width() -> Result<()> {
    let mock = builder().build();
    for (name, width) in [("gfx90a", 64), ("sm_90", 32)] {
        let device = mock.open(name)?;
        let source = r#"extern "C" __global__ void width(int* x) { *x = warpSize; }"#;
        let kernel = device.compile(source)?.kernel("width")?;
        let stream = device.stream()?;
        let x = stream.alloc::<i32>(1)?;
        // SAFETY: the kernel writes x's one element.
        unsafe { stream.launch(&kernel, Grid::linear(1, 1), (x.write(),)) }?;
        assert_eq!(stream.download(&x)?, [width]);
    }
    Ok(())
}

#[test]
fn occupancy_follows_waves_and_shared_memory() -> Result<()> {
    let (mock, device, _stream) = open(builder());
    let kernel = increment(&mock, &device)?;
    assert_eq!(kernel.occupancy(Grid::linear(1, 256))?, 8);
    assert_eq!(kernel.occupancy(Grid::linear(1, 65))?, 16);
    assert_eq!(kernel.occupancy(Grid::linear(1, 64).with_shared_bytes(20 << 10))?, 3);
    Ok(())
}

#[test]
fn memory_is_limited_to_its_size_and_is_reusable() -> Result<()> {
    let (_mock, device, stream) = open(builder().with_memory(8 << 20));
    let buffer = stream.alloc::<u8>(6 << 20)?;
    assert_eq!(device.memory_info()?.free, 2 << 20);
    assert_eq!(stream.alloc::<u8>(3 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(buffer);
    stream.alloc::<u8>(8 << 20).map(drop)
}

#[test]
fn zeroing_a_large_range_preserves_adjacent_bytes() -> Result<()> {
    let (_mock, _device, stream) = open(builder());
    let len = 65 << 20;
    let x = stream.alloc::<u8>(len)?;
    stream.fill(&x, 1)?;
    stream.fill(&x.view(3..len - 3)?, 0)?;
    let bytes = stream.download(&x)?;
    assert!(
        bytes[..3] == [1; 3] && bytes[len - 3..] == [1; 3] && bytes[3..len - 3] == vec![0; len - 6]
    );
    Ok(())
}

#[test]
fn the_topology_decides_the_route_and_copies_work_on_any() -> Result<()> {
    let mock =
        builder().with_devices([Profile::Gfx90a; 8]).with_peers([(0, 7), (7, 0), (0, 1)]).build();
    let first = mock.open("0")?;
    let second = mock.open("1")?;
    let last = mock.open("7")?;
    assert!(first.can_access_peer(&second)? && !second.can_access_peer(&first)?);
    assert_eq!(first.peer_route(&last)?, PeerRoute::Direct);
    assert_ne!(second.peer_route(&last)?, PeerRoute::Direct);

    let x = last.stream()?.upload(&[1, 2, 3])?;
    for stream in [first.stream()?, second.stream()?] {
        let y = stream.alloc(3)?;
        stream.copy(&x, &y)?;
        assert_eq!(stream.download(&y)?, [1, 2, 3]);
    }
    Ok(())
}

#[test]
fn graphs_and_their_updates_work_without_each_capability() -> Result<()> {
    for disabled in [Capability::Ipc, Capability::GraphUpdateInFlight, Capability::NativeGraphs] {
        let (mock, device, stream) = open(builder().without(disabled));
        assert!(!device.supports(disabled));
        let increment = increment(&mock, &device)?;
        let x = stream.zeros::<u32>(3)?;
        let mut graph = device.graph_builder()?;
        let node = graph.add(&[], |s| launch_increment(s, &increment, 1, &x, &x))?;
        let graph = graph.build()?;

        let (outcome, log) = mock.log(|| {
            (1..=3).try_for_each(|threads| {
                let grid = Grid::linear(1, threads);
                // SAFETY: no thread is beyond x's three elements.
                unsafe { graph.set_launch(node, &increment, grid, (x.read(), x.write())) }?;
                stream.replay(&graph)
            })
        });
        outcome?;
        assert_eq!(stream.download(&x)?, [3, 2, 1]);
        let replays = log.iter().filter(|entry| entry.call == Call::Replay).count();
        assert_eq!(replays, if disabled == Capability::NativeGraphs { 0 } else { 3 });
    }
    Ok(())
}

#[test]
fn controls_refuse_another_systems_device() {
    let (_mock, device, stream) = open(builder());
    let other = Mock::default();
    assert_eq!(other.hold(&stream).unwrap_err().kind(), ErrorKind::WrongDevice);
    assert_eq!(increment(&other, &device).unwrap_err().kind(), ErrorKind::WrongDevice);
    assert_eq!(other.lose_device(5).unwrap_err().kind(), ErrorKind::NoDevice);
}

#[test]
fn raw_handles_round_trip() -> Result<()> {
    let (mock, device, stream) = open(builder());
    let (raw, blas, dnn) =
        stream.foreign(&[], |raw| Ok((raw.stream()?, raw.blas()?, raw.dnn()?)))?;
    // SAFETY: the mock's handles point at nothing, and it checks each one.
    unsafe {
        assert_eq!(device.import_stream(raw)?, stream);
        assert_eq!(mock.open("1")?.import_stream(raw).unwrap_err().kind(), ErrorKind::WrongDevice);
        assert_eq!(device.import_stream(blas).unwrap_err().kind(), ErrorKind::InvalidArgument);

        let other = device.stream()?;
        assert_eq!(other.adopt_blas(dnn).unwrap_err().kind(), ErrorKind::InvalidArgument);
        other.adopt_blas(blas)?;
        assert_eq!(other.foreign(&[], |raw| raw.blas())?, blas);
    }
    Ok(())
}
