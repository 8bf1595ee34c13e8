//! Faults on demand, and the log.

use std::thread;

use corral_core::{ErrorKind, PeerRoute, Result};
use corral_mock::Call;

use crate::support::{SCHEDULES, builder, increment, launch_increment, open};

#[test]
fn the_nth_launch_fails_and_has_no_effect() -> Result<()> {
    let (mock, device, stream) = open(builder());
    let increment = increment(&mock, &device)?;
    let x = stream.zeros(1)?;
    mock.fail(Call::Launch, 3);
    let outcomes = [(); 4]
        .map(|()| launch_increment(&stream, &increment, 1, &x, &x).map_err(|error| error.kind()));
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(ErrorKind::Driver), Ok(())]);
    assert_eq!(stream.download(&x)?, [3]);
    assert_eq!(mock.stop_failing(), 1);
    Ok(())
}

#[test]
fn the_nth_copy_fails() -> Result<()> {
    let (mock, _device, stream) = open(builder());
    mock.fail(Call::Copy, 2);
    let x = stream.upload(&[1])?;
    assert_eq!(stream.upload_into(&[2], &x).unwrap_err().kind(), ErrorKind::Driver);
    assert_eq!(stream.download(&x)?, [1]);
    Ok(())
}

#[test]
fn the_pool_retries_one_failed_allocation_but_reports_persistent_failure() -> Result<()> {
    let (mock, _device, stream) = open(builder());
    mock.fail(Call::Allocate, 1);
    let _first = stream.alloc::<u8>(4 << 20)?;
    assert_eq!(mock.stop_failing(), 1);

    mock.fail_from(Call::Allocate, 1);
    assert_eq!(stream.alloc::<u8>(4 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
    mock.stop_failing();
    stream.alloc::<u8>(4 << 20).map(drop)
}

#[test]
fn a_lost_device_fails_all_its_waiters_and_no_unrelated_device() -> Result<()> {
    for schedule in SCHEDULES {
        let (mock, _device, stream) = open(builder().with_schedule(schedule));
        let dependent = mock.open("1")?.stream()?;
        let unrelated_stream = mock.open("2")?.stream()?;
        let _hold = mock.hold(&stream)?;
        stream.callback(&[], |_| panic!("a lost device runs no callback"))?;
        let event = stream.record()?;
        dependent.wait(&event)?;

        let errors = thread::scope(|scope| {
            let waiters = [
                scope.spawn(|| stream.synchronize()),
                scope.spawn(|| event.synchronize()),
                scope.spawn(|| dependent.synchronize()),
            ];
            mock.lose_device(0).unwrap();
            waiters.map(|waiter| waiter.join().unwrap().unwrap_err())
        });
        assert_eq!(errors[0].kind(), ErrorKind::DeviceLost);
        assert!(errors.iter().all(|error| *error == errors[0]));
        assert_eq!(unrelated_stream.download(&unrelated_stream.upload(&[1])?)?, [1]);
    }
    Ok(())
}

#[test]
fn corrupt_peer_copies_are_noticed_by_the_self_check_but_not_after_it() -> Result<()> {
    for early in [true, false] {
        let (mock, device, stream) = open(builder());
        let peer = mock.open("1")?;
        mock.corrupt_peer_copies(early);
        assert_eq!(device.peer_route(&peer)? == PeerRoute::Direct, !early);

        mock.corrupt_peer_copies(true);
        let x = peer.stream()?.upload(&[1u8, 2, 3])?;
        let y = stream.alloc(3)?;
        stream.copy(&x, &y)?;
        assert_eq!(stream.download(&y)? == [1, 2, 3], early);
    }
    Ok(())
}

#[test]
fn the_log_shows_each_call_with_its_stream_site_and_bytes() -> Result<()> {
    let (mock, device, first) = open(builder());
    let second = device.stream()?;
    let increment = increment(&mock, &device)?;
    let x = first.alloc::<u32>(4)?;
    let line = line!();
    let (outcome, log) = mock.log(|| {
        first.fill(&x, 1)?;
        launch_increment(&second, &increment, 4, &x, &x)
    });
    outcome?;

    let calls = log.iter().filter(|entry| ![Call::CreateEvent, Call::Record].contains(&entry.call));
    let calls: Vec<_> = calls
        .map(|entry| (entry.call, entry.stream, entry.operation.as_deref(), entry.bytes))
        .collect();
    let launch = (Call::Launch, Some(2), Some("kernel increment"), 16);
    assert_eq!(
        calls,
        [(Call::Fill, Some(1), Some("fill"), 16), (Call::Wait, Some(2), None, 0), launch]
    );
    assert_eq!(log[0].site.map(|site| (site.file(), site.line())), Some((file!(), line + 2)));
    assert_eq!(mock.log(|| ()).1, []);
    Ok(())
}
