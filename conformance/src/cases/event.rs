//! Recording, waiting, querying, timing and awaiting.

use std::future::{Future, IntoFuture};
use std::pin::pin;
use std::task::{self, Waker};
use std::time::Instant;

use super::prelude::*;
use super::stream::create_log;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: query_and_timeout, of_an_idle_stream, excludes_later_work, synchronize_waits);
    add!(group.once: recording_again_changes_no_wait, elapsed_time, untimed_events_have_no_time);
    add!(group.once: awaited, awaited_by_many, future_dropped_early);
    add!(group.once: a_waiting_thread_holds_up_no_other);
    add!(group.add_eager_and_graph_cases: wait_orders_streams);
}

fn query_and_timeout(cx: &Context) -> Outcome {
    let gate = Gate::close(&cx.stream)?;
    let event = cx.stream.record()?;
    ensure!(!event.is_complete()?, "an event is complete before the work before it");
    assert_error(event.synchronize_timeout(Duration::from_millis(5)), Timeout, &[])?;
    gate.open();
    event.synchronize_timeout(cx.settings.timeout)?;
    ensure!(event.is_complete()?, "an event is not complete after a wait for it");
    Ok(())
}

/// HIP's own wait keeps the event locked, against queries and streams' waits alike.
fn a_waiting_thread_holds_up_no_other(cx: &Context) -> Outcome {
    let [other] = cx.streams()?;
    let buffer = cx.stream.zeros::<u32>(1)?;
    let gate = Gate::close(&cx.stream)?;
    cx.stream.fill(&buffer, 1)?;
    let event = cx.stream.record()?;
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| event.synchronize());
        // Time for that thread to reach the driver.
        std::thread::sleep(4 * SLOW);
        ensure!(!event.is_complete()?, "a query waited for the event");
        other.wait(&event)?;
        other.fill(&buffer, 2)?;
        gate.open();
        Ok(waiter.join().expect("a wait does not panic")?)
    })?;
    cx.assert_buffer_eq(&buffer, &[2])
}

fn of_an_idle_stream(cx: &Context) -> Outcome {
    let [idle_stream] = cx.streams()?;
    let event = idle_stream.record()?;
    assert_equal(event.device(), cx.device)?;
    cx.stream.wait(&event)?;
    idle_stream.wait(&event)?;
    drop(idle_stream);
    event.synchronize()?;
    cx.assert_device_usable()
}

fn excludes_later_work(cx: &Context) -> Outcome {
    let _buffer = cx.stream.zeros::<u8>(16)?;
    let event = cx.stream.record()?;
    let gate = Gate::close(&cx.stream)?;
    let later = cx.stream.record()?;
    event.synchronize()?;
    ensure!(!later.is_complete()?, "an event is complete before the work before it");
    gate.open();
    Ok(later.synchronize()?)
}

fn synchronize_waits(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    for round in 0..3 {
        cx.stream.callback(&[], push(round, SLOW))?;
        cx.stream.record()?.synchronize()?;
        assert_equal(log().last(), Some(&round))?;
    }
    Ok(())
}

/// The two streams share no memory, so only the event orders them.
fn wait_orders_streams(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    let [other] = cx.streams()?;
    let kernels = cx.kernels()?;
    let hash = other.zeros::<u32>(1)?;
    kernels.fold(&other, &hash, 1, 2 * SLOW)?;
    other.callback(&[], push(1, FAST))?;
    let event = other.record()?;
    cx.submit(|s| s.wait(&event).and_then(|()| s.callback(&[], push(2, FAST))))?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2])
}

/// The core reuses a dropped event. A wait that followed the new recording would never end.
fn recording_again_changes_no_wait(cx: &Context) -> Outcome {
    let [ping, pong] = cx.streams()?;
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    for (n, [from, to]) in (1..=8).zip([[&ping, &pong], [&pong, &ping]].iter().cycle()) {
        kernels.fold(from, &hash, n, SLOW / 8)?;
        to.wait(&from.record()?)?;
    }
    cx.assert_buffer_eq(&hash, &[fold_values(1..=8)])
}

/// The bounds hold however slow the machine is, and are loose enough for any device's clock.
fn elapsed_time(cx: &Context) -> Outcome {
    const PAUSE: Duration = Duration::from_millis(40);
    let wall_time = Instant::now();
    let start = cx.stream.record_timed()?;
    start.synchronize()?;
    std::thread::sleep(PAUSE);
    let _buffer = cx.stream.zeros::<u8>(16)?;
    let end = cx.stream.record_timed()?;
    let elapsed = end.elapsed_since(&start)?;
    let wall_time = wall_time.elapsed();
    ensure!(
        (PAUSE / 2..wall_time * 2).contains(&elapsed),
        "{elapsed:?} elapsed, between events that were {PAUSE:?} to {wall_time:?} apart"
    );
    assert_equal(start.elapsed_since(&end)?, Duration::ZERO)?;
    assert_equal(end.elapsed_since(&end)?, Duration::ZERO)
}

fn untimed_events_have_no_time(cx: &Context) -> Outcome {
    let untimed = cx.stream.record()?;
    let timed = cx.stream.record_timed()?;
    assert_error(timed.elapsed_since(&untimed), InvalidArgument, &["record_timed"])?;
    assert_error(untimed.elapsed_since(&timed), InvalidArgument, &["record_timed"]).map(drop)
}

fn awaited(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    let gate = Gate::close(&cx.stream)?;
    let mut future = pin!(cx.stream.record()?.into_future());
    let polled = future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
    ensure!(polled.is_pending(), "a future is ready before the work before it");
    gate.open();
    // This executor's waker must replace the first.
    pollster::block_on(future)?;
    cx.stream.callback(&[], push(1, SLOW))?;
    pollster::block_on(cx.stream.record()?)?;
    assert_slices_eq(&log(), &[1])
}

fn awaited_by_many(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    cx.stream.callback(&[], push(1, SLOW))?;
    let event = cx.stream.record()?;
    on_threads(4, |_| {
        pollster::block_on(event.clone())?;
        assert_slices_eq(&log(), &[1])
    })
}

fn future_dropped_early(cx: &Context) -> Outcome {
    let gate = Gate::close(&cx.stream)?;
    let mut future = Box::pin(cx.stream.record()?.into_future());
    _ = future.as_mut().poll(&mut task::Context::from_waker(Waker::noop()));
    drop(future);
    gate.open();
    pollster::block_on(cx.stream.record()?)?;
    cx.assert_device_usable()
}
