//! Order costs an event only where streams conflict.

use corral_gpu::mock::Call::{Fill, Launch, Record, Wait};
use corral_gpu::{ErrorKind, Result};

use crate::{Fixture, count_calls};

#[test]
fn one_stream_makes_one_call_per_launch() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros(1)?;
    let y = stream.zeros(1)?;
    assert_eq!(
        fixture.record_calls(|| (0..3).try_for_each(|n| fixture.add(&stream, &x, &y, n))),
        [Launch; 3]
    );
    Ok(())
}

#[test]
fn disjoint_views_and_shared_reads_never_wait() -> Result<()> {
    let fixture = Fixture::new();
    let [a, b] = fixture.streams();
    let x = a.zeros(1)?;
    let y = a.zeros(2)?;
    a.synchronize()?;
    let calls = fixture.record_calls(|| {
        fixture.add(&a, &x, &y.view(..1)?, 0)?;
        fixture.add(&b, &x, &y.view(1..)?, 0)
    });
    assert_eq!(calls, [Launch, Launch]);
    Ok(())
}

#[test]
fn one_wait_covers_all_that_came_before_it() -> Result<()> {
    let fixture = Fixture::new();
    let [a, b] = fixture.streams();
    let x = a.zeros::<u32>(1)?;
    let y = a.zeros::<u32>(1)?;
    assert_eq!(fixture.record_calls(|| b.fill(&x, 1))[..3], [Record, Wait, Fill]);
    assert_eq!(fixture.record_calls(|| b.fill(&y, 1)), [Fill]);
    Ok(())
}

#[test]
fn a_users_wait_is_not_made_twice() -> Result<()> {
    let fixture = Fixture::new();
    let [a, b] = fixture.streams();
    let x = a.zeros::<u32>(1)?;
    b.wait(&a.record()?)?;
    assert_eq!(fixture.record_calls(|| b.fill(&x, 1)), [Fill]);
    Ok(())
}

#[test]
fn weights_uploaded_on_another_stream_stop_getting_events() -> Result<()> {
    let fixture = Fixture::new();
    let [loader, worker] = fixture.streams();
    let weights = loader.upload(&[1])?;
    let y = worker.zeros(1)?;
    let launches =
        |n| fixture.record_calls(|| (0..n).try_for_each(|_| fixture.add(&worker, &weights, &y, 0)));
    assert_eq!(count_calls(&launches(8), Wait), 1);
    assert_eq!(launches(4), [Launch; 4]);
    Ok(())
}

#[test]
fn double_buffering_waits_only_for_the_current_buffer() -> Result<()> {
    let fixture = Fixture::new();
    let [loader, worker] = fixture.streams();
    let slots = [loader.zeros(1)?, loader.zeros(1)?];
    let sum = worker.zeros(1)?;
    let run_iteration =
        |slot| loader.fill(slot, 1).and_then(|()| fixture.add(&worker, slot, &sum, 0));
    slots.iter().cycle().take(5).try_for_each(run_iteration)?;

    let hold = fixture.mock.hold(&worker)?;
    run_iteration(&slots[1])?;
    loader.fill(&slots[0], 1)?;
    // A late event would cover the held launch, and this would never end.
    loader.synchronize()?;
    hold.release();
    assert_eq!(worker.download(&sum)?, [6]);
    Ok(())
}

#[test]
fn a_failed_enqueue_publishes_nothing() -> Result<()> {
    let fixture = Fixture::new();
    let [a, b] = fixture.streams();
    let x = a.alloc::<u32>(1)?;
    fixture.mock.fail(Fill, 1);
    assert_eq!(a.fill(&x, 1).unwrap_err().kind(), ErrorKind::Driver);
    assert_eq!(fixture.record_calls(|| b.fill(&x, 2)), [Fill]);
    Ok(())
}

#[test]
fn a_large_write_is_atomic() -> Result<()> {
    let fixture = Fixture::new();
    let [writer, reader] = fixture.streams();
    let x = writer.zeros::<u8>(9 << 20)?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (1..4).for_each(|value| writer.upload_into(&vec![value; x.len()], &x).unwrap())
        });
        for _ in 0..4 {
            let seen = reader.download(&x).unwrap();
            assert_eq!([seen[5 << 20], seen[seen.len() - 1]], [seen[0]; 2]);
        }
    });
    Ok(())
}

#[test]
fn enabling_peer_access_again_never_interrupts_it() -> Result<()> {
    for _ in 0..20 {
        let fixture = Fixture::new();
        let peer = fixture.mock.open("1")?;
        let barrier = std::sync::Barrier::new(2);
        let peer_buffer = peer.stream()?.zeros::<u8>(1)?.view(..0)?;
        let enable_and_use = |stream: corral_gpu::Stream| {
            barrier.wait();
            fixture.device.enable_peer_access(&peer).unwrap();
            (0..2000).for_each(|_| stream.fill(&peer_buffer, 1).unwrap());
        };
        std::thread::scope(|scope| {
            fixture.streams::<2>().map(|stream| _ = scope.spawn(|| enable_and_use(stream)))
        });
    }
    Ok(())
}
