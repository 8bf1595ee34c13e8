//! Other code's work, memory and streams.

use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;

use corral_gpu::mock::Call;
use corral_gpu::{ErrorKind, Memory, Result};

use crate::{Fixture, count_calls};

#[test]
fn foreign_code_cannot_use_its_own_bindings_through_corral() -> Result<()> {
    let fixture = Fixture::new();
    let [stream, other] = fixture.streams();
    let x = stream.zeros::<u32>(1)?;
    let y = stream.zeros::<u32>(1)?;
    let pinned = fixture.device.pinned::<u8>(1)?;
    let graph = other.capture(|s| s.fill(&x, 1))?;
    let hold = stream.foreign(&[x.write(), y.read(), pinned.write()], |_| {
        let nested = other.foreign(&[x.read()], |_| Ok(()));
        for result in [other.copy(&x, &y), pinned.host().map(drop), other.replay(&graph), nested] {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Busy);
        }
        assert_eq!(other.download(&y)?, [0]);
        fixture.mock.hold(&stream)
    })?;
    assert_eq!(count_calls(&fixture.record_calls(|| other.fill(&x, 1)), Call::Wait), 1);
    assert!(!other.is_complete()?);
    drop(hold);
    other.synchronize()
}

#[test]
fn two_foreign_closures_do_not_wait_for_each_other() -> Result<()> {
    let fixture = Fixture::new();
    let streams = fixture.streams::<2>();
    let barrier = Barrier::new(2);
    let buffers = [streams[0].zeros::<u8>(1)?, streams[1].zeros::<u8>(1)?];
    let access_other_buffer = |index: usize| {
        let result = streams[index].foreign(&[buffers[index].write()], |_| {
            barrier.wait();
            let download = streams[index].download(&buffers[1 - index]);
            barrier.wait();
            download
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Busy);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| access_other_buffer(0));
        access_other_buffer(1);
    });
    Ok(())
}

#[test]
fn a_loop_of_imports_drops_earlier_keepers() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<u8>(1)?;
    let keeper = Arc::new(());
    stream.synchronize()?;
    for _ in 0..100 {
        // SAFETY: `x` outlives the import, and neither is used.
        unsafe {
            fixture.device.import_memory::<u8>(x.address(), 1, Memory::Device, keeper.clone())
        }?;
    }
    assert!(Arc::strong_count(&keeper) <= 20);
    Ok(())
}

#[test]
fn a_keeper_that_holds_the_last_handle_does_not_keep_the_device_open() -> Result<()> {
    let Fixture { mock, device, add } = Fixture::new();
    let x = device.stream()?.zeros::<u8>(1)?;
    device.synchronize()?;
    // SAFETY: the keeper is the memory's owner, which is not used again.
    let imported = unsafe { device.import_memory::<u8>(x.address(), 1, Memory::Device, x) }?;
    drop((imported, add, device));
    mock.finish()
}

#[test]
fn an_imported_streams_events_cover_work_that_corral_never_saw() -> Result<()> {
    let fixture = Fixture::new();
    let [stream, other] = fixture.streams();
    let raw = stream.foreign(&[], |foreign| foreign.stream())?;
    // SAFETY: it is this device's stream, which lives until the device closes.
    let imported = unsafe { fixture.device.import_stream(raw) }?;
    imported.synchronize()?;
    assert_eq!(
        count_calls(&fixture.record_calls(|| other.wait(&imported.record()?)), Call::Wait),
        1
    );
    imported.synchronize()?;
    assert_eq!(
        count_calls(&fixture.record_calls(|| imported.is_complete().map(drop)), Call::Query),
        1
    );
    Ok(())
}

#[test]
fn a_replay_that_waits_for_foreign_code_leaves_its_graph_unlocked() -> Result<()> {
    let fixture = Fixture::new();
    let [stream, other] = fixture.streams();
    let x = stream.zeros::<u32>(1)?;
    let graph = stream.capture(|s| s.fill(&x, 2))?;
    let (replayed, outcome) = mpsc::channel();
    std::thread::scope(|scope| {
        stream.foreign(&[x.write()], |_| {
            scope.spawn(|| replayed.send(other.replay(&graph)));
            assert!(outcome.recv_timeout(Duration::from_millis(50)).is_err());
            assert!(graph.to_dot().contains("fill"));
            Ok(())
        })
    })?;
    outcome.recv().unwrap()?;
    assert_eq!(stream.download(&x)?, [2]);
    Ok(())
}

#[test]
fn an_upload_does_not_take_another_streams_failure() -> Result<()> {
    let fixture = Fixture::new();
    let [stream, other] = fixture.streams();
    stream.upload(&[1u8])?;
    stream.synchronize()?;
    let (ran, has_run) = mpsc::channel();
    stream.callback(&[], |_| Err(corral_gpu::Error::new(ErrorKind::Callback, "on purpose")))?;
    stream.callback(&[], move |_| Ok(_ = ran.send(())))?;
    has_run.recv().unwrap();
    assert_eq!(other.download(&other.upload(&[2u8])?)?, [2]);
    assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    Ok(())
}
