//! Drops, `mem::forget`, panics and lost devices.

use std::future::IntoFuture;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};

use corral_gpu::{ErrorKind, Result};

use crate::Fixture;

#[test]
fn dropping_everything_in_flight_calls_no_driver_and_leaks_nothing() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let hold = fixture.mock.hold(&stream)?;
    let x = stream.zeros(1)?;
    let y = fixture.device.shareable(1)?;
    let graph = stream.capture(|s| s.fill(&y, 0).and_then(|()| fixture.add(s, &x, &y, 1)))?;
    stream.replay(&graph)?;
    let event = stream.record()?;
    let Fixture { mock, device, add } = fixture;
    assert_eq!(mock.log(|| drop((stream, x, y, graph, event, add))).1, []);
    drop(device);
    hold.release();
    mock.finish()
}

#[test]
fn the_last_handle_can_be_dropped_inside_a_callback() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let hold = fixture.mock.hold(&stream)?;
    let (sender, receiver) = mpsc::channel();
    let buffer = stream.zeros::<u8>(1)?;
    stream.callback(&[], move |_| {
        _ = sender.send(buffer.device().synchronize().map_err(|error| error.kind()));
        Ok(())
    })?;
    let Fixture { mock, device, add } = fixture;
    drop((stream, device, add));
    hold.release();
    assert_eq!(receiver.recv(), Ok(Err(ErrorKind::Callback)));
    mock.finish()
}

#[test]
fn a_forgotten_guard_keeps_its_range_busy_and_no_other() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let pinned = fixture.device.pinned::<u8>(2)?;
    let graph = stream.capture(|s| s.fill(&pinned, 1))?;
    std::mem::forget(pinned.view(..1)?.host_mut()?);
    assert_eq!(stream.replay(&graph).unwrap_err().kind(), ErrorKind::Busy);
    stream.fill(&pinned.view(1..)?, 1)
}

#[test]
fn closing_names_the_handles_that_are_left() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let error = fixture.device.close().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Busy);
    assert!(error.to_string().contains("mock:0 still has other handles"), "{error}");
    stream.synchronize()
}

#[test]
fn a_lost_device_fails_every_waiter_with_one_error() -> Result<()> {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let _hold = fixture.mock.hold(&stream)?;
    let x = stream.zeros::<u8>(1)?;
    let event = stream.record()?;
    let awaiting = || {
        let waker = Arc::new(Unpark(std::thread::current())).into();
        let mut future = pin!(event.clone().into_future());
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => std::thread::park(),
            }
        }
    };
    let outcomes = std::thread::scope(|scope| {
        let waiters = [
            scope.spawn(awaiting),
            scope.spawn(|| event.synchronize()),
            scope.spawn(|| stream.synchronize()),
            scope.spawn(|| stream.download(&x).map(drop)),
            scope.spawn(|| fixture.device.synchronize()),
        ];
        fixture.mock.lose_device(0).unwrap();
        waiters.map(|waiter| waiter.join().unwrap())
    });
    let lost = stream.alloc::<u8>(1).unwrap_err();
    assert_eq!(lost.kind(), ErrorKind::DeviceLost);
    assert_eq!(outcomes.to_vec(), vec![Err(lost); 5]);
    Ok(())
}

#[test]
fn dropped_streams_never_count_against_the_limit() -> Result<()> {
    let fixture = Fixture::new();
    drop(fixture.streams::<1024>());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| drop(fixture.device.stream().unwrap())));
        }
    });
    let high_priority =
        corral_gpu::StreamOptions::default().with_priority(corral_gpu::Priority::High);
    assert_eq!(fixture.device.stream_with(&high_priority)?.options(), &high_priority);
    Ok(())
}
