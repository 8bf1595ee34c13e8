//! Access, copies and ordering between devices.

use corral_core::{PeerRoute, Pitched};

use super::prelude::*;
use super::stream::create_log;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: not_its_own_peer, access_is_enabled_and_disabled, staged_copies);
    add!(group.once: large_staged_copy, staged_copy_cannot_be_recorded, copies_between_backends);
    add!(group.add_eager_and_graph_cases: direct_copies, kernel_reaches_a_peer, pinned_memory_is_shared);
    add!(group.once: events_order_devices, accesses_order_devices);
}

/// A stream of a second device, with peer access off both ways.
fn open_staged_peer(cx: &Context) -> Outcome<Stream> {
    let peer = cx.second_device()?;
    cx.device.disable_peer_access(peer)?;
    peer.disable_peer_access(cx.device)?;
    Ok(peer.stream()?)
}

/// A stream of a second device that the first reaches. A failed self-check is a failure here: the
/// core would stage, and so hide a backend whose peer copies are wrong.
fn open_direct_peer(cx: &Context) -> Outcome<Stream> {
    let peer_stream = open_staged_peer(cx)?;
    cx.require_that(
        cx.device.can_access_peer(peer_stream.device())?,
        "a direct path to a second device",
    )?;
    cx.device.enable_peer_access(peer_stream.device())?;
    Ok(peer_stream)
}

fn not_its_own_peer(cx: &Context) -> Outcome {
    assert_equal(cx.device.can_access_peer(cx.device)?, false)?;
    assert_error(cx.device.enable_peer_access(cx.device), InvalidArgument, &["own peer"]).map(drop)
}

fn access_is_enabled_and_disabled(cx: &Context) -> Outcome {
    let peer_stream = open_direct_peer(cx)?;
    let peer = peer_stream.device();
    let kernels = cx.kernels()?;
    let hash = peer_stream.zeros::<u32>(1)?;
    for n in 1..=2 {
        (0..2).try_for_each(|_| cx.device.enable_peer_access(peer))?;
        assert_equal(cx.device.peer_route(peer)?, PeerRoute::Direct)?;
        ensure!(peer.peer_route(cx.device)? != PeerRoute::Direct, "access is not one-way");
        // Disabling has to wait for this.
        kernels.fold(&cx.stream, &hash, n, SLOW)?;
        (0..2).try_for_each(|_| cx.device.disable_peer_access(peer))?;
        assert_error(kernels.fold(&cx.stream, &hash, 9, FAST), WrongDevice, &["peer access"])?;
    }
    assert_slices_eq(&peer_stream.download(&hash)?, &[fold_values([1, 2])])
}

/// Pulls and pushes, plain and pitched, at odd offsets.
fn check_copies(cx: &Context, peer_stream: &Stream) -> Outcome {
    let shape = Pitched::new(5, 33).with_source_pitch(40).with_destination_pitch(51);
    for (reader, writer) in [(peer_stream, &cx.stream), (&cx.stream, peer_stream)] {
        let data = byte_pattern(1000, 1);
        let mut expected = byte_pattern(1000, 2);
        let from = reader.upload(&data)?;
        let to = writer.upload(&expected)?;
        cx.submit(|s| {
            s.copy(&from.view(3..404)?, &to.view(9..410)?)?;
            s.copy_2d(&from.view(501..)?, &to.view(603..)?, shape)
        })?;
        expected[9..410].copy_from_slice(&data[3..404]);
        for row in 0..5 {
            expected[603 + 51 * row..][..33].copy_from_slice(&data[501 + 40 * row..][..33]);
        }
        assert_slices_eq(&writer.download(&to)?, &expected)?;
    }
    Ok(())
}

fn direct_copies(cx: &Context) -> Outcome {
    check_copies(cx, &open_direct_peer(cx)?)
}

fn staged_copies(cx: &Context) -> Outcome {
    check_copies(cx, &open_staged_peer(cx)?)
}

/// A machine with one GPU can run this one, with the mock as the other side.
fn copies_between_backends(cx: &Context) -> Outcome {
    let others = corral_core::backends().into_iter().flat_map(|backend| backend.devices);
    let has_mock = others.into_iter().any(|device| device.backend == "mock");
    cx.require_that(has_mock && cx.device.info().backend != "mock", "the mock as another backend")?;
    let peer_stream = Device::open("mock")?.stream()?;
    assert_equal(cx.device.can_access_peer(peer_stream.device())?, false)?;
    assert_error(cx.stream.wait(&peer_stream.record()?), WrongDevice, &["another backend"])?;
    check_copies(cx, &peer_stream)
}

/// The copy is staged in several chunks.
fn large_staged_copy(cx: &Context) -> Outcome {
    let peer_stream = open_staged_peer(cx)?;
    let mebibytes = 21;
    let data = byte_pattern((mebibytes << 20) + 13, 1);
    let to = peer_stream.alloc(data.len())?;
    cx.stream.copy(&cx.stream.upload(&data)?, &to)?;
    assert_slices_eq(&peer_stream.download(&to)?, &data)
}

fn staged_copy_cannot_be_recorded(cx: &Context) -> Outcome {
    let remote = open_staged_peer(cx)?.zeros::<u8>(4)?;
    let local = cx.stream.upload(&[1u8; 4])?;
    assert_error(cx.stream.capture(|s| s.copy(&remote, &local)), Capture, &["staged"])?;
    cx.assert_buffer_eq(&local, &[1; 4])
}

/// One buffer is from before access was enabled, and one, from a new pool, from after.
fn kernel_reaches_a_peer(cx: &Context) -> Outcome {
    let from = open_staged_peer(cx)?.upload(&[1u32, 2, 3])?;
    let peer_stream = open_direct_peer(cx)?;
    let kernels = cx.kernels()?;
    let to = peer_stream.with_pool(&peer_stream.device().create_pool())?.zeros::<u32>(3)?;
    cx.submit(|s| kernels.affine(s, (&from, &to), (10, 1), SLOW))?;
    assert_slices_eq(&peer_stream.download(&to)?, &[11, 21, 31])
}

fn pinned_memory_is_shared(cx: &Context) -> Outcome {
    let peer_stream = open_staged_peer(cx)?;
    let kernels = cx.kernels()?;
    let hash = peer_stream.device().pinned::<u32>(1)?;
    peer_stream.fill(&hash, 0)?;
    Kernels::of(peer_stream.device())?.fold(&peer_stream, &hash, 1, SLOW)?;
    cx.submit(|s| kernels.fold(s, &hash, 2, FAST))?;
    assert_slices_eq(&hash.host()?, &[fold_values([1, 2])])
}

/// The two share no memory, so only the events order them.
fn events_order_devices(cx: &Context) -> Outcome {
    let peer_stream = open_staged_peer(cx)?;
    let (log, push) = create_log();
    for (n, from, to) in [(1, &peer_stream, &cx.stream), (2, &cx.stream, &peer_stream)] {
        let hash = from.zeros::<u32>(1)?;
        Kernels::of(from.device())?.fold(from, &hash, n, SLOW / n.pow(2))?;
        from.callback(&[], push(n, FAST))?;
        to.wait(&from.record()?)?;
    }
    peer_stream.callback(&[], push(3, FAST))?;
    peer_stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2, 3])
}

/// A hash goes back and forth: directly one way, if it can, and through the host the other.
fn accesses_order_devices(cx: &Context) -> Outcome {
    let peer_stream = open_staged_peer(cx)?;
    if cx.device.can_access_peer(peer_stream.device())? {
        cx.device.enable_peer_access(peer_stream.device())?;
    }
    let sides =
        [(&cx.stream, cx.stream.zeros::<u32>(1)?), (&peer_stream, peer_stream.zeros::<u32>(1)?)];
    for n in 1..=4 {
        let (from, source) = &sides[n % 2];
        let (to, target) = &sides[1 - n % 2];
        Kernels::of(from.device())?.fold(from, source, n as u32, SLOW / 2)?;
        to.copy(source, target)?;
        from.fill(source, 0)?;
    }
    assert_slices_eq(&peer_stream.download(&sides[1].1)?, &[fold_values(1..=4)])
}
