//! Stream options, the current stream, queries, waits and host callbacks.

use std::sync::{Arc, Mutex, mpsc};

use corral_core::{Error, Priority, StreamOptions};

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: runs_in_order, fork_follows_its_parent, current_stream_takes_the_work);
    add!(group.once: priorities, compute_unit_mask, bad_masks, current_stream_scopes);
    add!(group.once: query_and_timeout, polling_alone_finishes, synchronize_waits, many_streams);
    add!(group.once: dropped_with_work_in_flight);
    add!(group.add_eager_and_graph_cases: callback_is_ordered, callbacks_keep_their_order, callback_panic);
    add!(group.add_eager_and_graph_cases: callback_error, callback_device_call, callback_drops_handles);
}

/// No access orders these: only the stream does.
fn runs_in_order(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    cx.submit(|s| (1..=12).try_for_each(|n| kernels.fold(s, &hash, n, SLOW / n.pow(2))))?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=12)])
}

fn fork_follows_its_parent(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    cx.submit(|s| {
        s.callback(&[], push(1, SLOW))?;
        let fork = s.fork()?;
        fork.callback(&[], push(2, SLOW))?;
        s.wait(&fork.record()?)?;
        s.callback(&[], push(3, FAST))
    })?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2, 3])
}

type LogCallback = Box<dyn FnMut(&corral_core::Host) -> Result<()> + Send>;

/// Returns a function that reads a log, and one that creates callbacks which append to it after a
/// delay.
pub fn create_log() -> (impl Fn() -> Vec<u32>, impl Fn(u32, Duration) -> LogCallback) {
    let list = Arc::new(Mutex::new(Vec::new()));
    let shared = list.clone();
    let push = move |value, delay| -> LogCallback {
        let list = shared.clone();
        Box::new(move |_| {
            std::thread::sleep(delay);
            list.lock().expect("nothing panics under this lock").push(value);
            Ok(())
        })
    };
    (move || list.lock().expect("nothing panics under this lock").clone(), push)
}

fn check_stream_options(cx: &Context, options: &StreamOptions) -> Outcome {
    let stream = cx.device.stream_with(options)?;
    let mut expected = options.clone();
    if !cx.device.supports(Capability::StreamPriority) {
        expected.priority = Priority::Normal;
    }
    assert_equal(stream.options(), &expected)?;
    let buffer = cx.stream.upload(&[3u32; 300])?;
    cx.kernels()?.affine(&stream, (&buffer, &buffer), (2, 1), FAST)?;
    cx.assert_buffer_eq(&buffer, &[7; 300])
}

/// A device without priorities accepts them too, and ignores them.
fn priorities(cx: &Context) -> Outcome {
    [Priority::Low, Priority::Normal, Priority::High].into_iter().try_for_each(|priority| {
        check_stream_options(cx, &StreamOptions::default().with_priority(priority))
    })
}

fn compute_unit_mask(cx: &Context) -> Outcome {
    cx.require(Capability::ComputeUnitMask)?;
    let units = cx.device.info().compute_units.min(16);
    check_stream_options(cx, &StreamOptions::default().with_compute_unit_mask([(1 << units) - 1]))
}

fn bad_masks(cx: &Context) -> Outcome {
    let masked = |mask: &[u32]| {
        cx.device.stream_with(&StreamOptions::default().with_compute_unit_mask(mask))
    };
    if cx.device.supports(Capability::ComputeUnitMask) {
        assert_error(masked(&[]), InvalidArgument, &[])?;
        assert_error(masked(&[0, 0]), InvalidArgument, &[])?;
    } else {
        assert_error(masked(&[1]), Unsupported, &[])?;
    }
    cx.assert_device_usable()
}

fn current_stream_scopes(cx: &Context) -> Outcome {
    let [outer, inner] = cx.streams()?;
    let current = || cx.device.current_stream();
    let default = current()?;
    ensure!(default != outer && default != inner, "a new stream is the default one");
    outer.scope(|| {
        assert_equal(&inner.scope(current)?, &inner)?;
        let panic_result = crate::case::catch_panic::<()>(|| inner.scope(|| panic!("planned")));
        ensure!(panic_result.is_err(), "the panic was lost");
        assert_equal(&current()?, &outer)?;
        assert_equal(&on_another_thread(current)?, &default)
    })?;
    assert_equal(current()?, default)
}

fn current_stream_takes_the_work(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(3)?;
    cx.submit(|s| s.scope(|| cx.device.current_stream()?.fill(&buffer, 4)))?;
    cx.assert_buffer_eq(&buffer, &[4; 3])
}

fn query_and_timeout(cx: &Context) -> Outcome {
    let s = &cx.stream;
    s.synchronize()?;
    ensure!(s.is_complete()?, "an idle stream is not complete");
    let gate = Gate::close(s)?;
    ensure!(!s.is_complete()?, "a stream is complete before its work is");
    assert_error(s.synchronize_timeout(Duration::ZERO), Timeout, &[])?;
    assert_error(s.synchronize_timeout(Duration::from_millis(5)), Timeout, &[])?;
    gate.open();
    s.synchronize_timeout(Duration::MAX)?;
    ensure!(s.is_complete()?, "a stream is not complete after a wait for it");
    Ok(())
}

fn polling_alone_finishes(cx: &Context) -> Outcome {
    let hash = cx.stream.zeros::<u32>(1)?;
    cx.kernels()?.fold(&cx.stream, &hash, 5, SLOW)?;
    while !cx.stream.is_complete()? {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_slices_eq(&cx.device.stream()?.download(&hash)?, &[5])
}

fn synchronize_waits(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    let [other] = cx.streams()?;
    cx.stream.callback(&[], push(1, SLOW))?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1])?;
    other.callback(&[], push(2, SLOW))?;
    cx.device.synchronize()?;
    assert_slices_eq(&log(), &[1, 2])
}

/// More streams than any GPU has hardware queues.
fn many_streams(cx: &Context) -> Outcome {
    let count = 40;
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let streams = (0..count).map(|_| cx.device.stream()).collect::<Result<Vec<_>>>()?;
    (1..).zip(&streams).try_for_each(|(n, stream)| kernels.fold(stream, &hash, n, SLOW / 16))?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=count)])
}

fn dropped_with_work_in_flight(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    (1..=3).try_for_each(|n| kernels.fold(&cx.device.stream()?, &hash, n, SLOW / n))?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=3)])
}

fn callback_is_ordered(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let pinned = cx.device.pinned::<u32>(1)?;
    pinned.host_mut()?[0] = 0;
    let callback_buffer = pinned.clone();
    let copy = cx.stream.zeros::<u32>(1)?;
    cx.submit(|s| {
        kernels.fold(s, &pinned, 1, SLOW)?;
        s.fork()?.callback(&[pinned.write()], move |host| {
            let value = host.get(&callback_buffer)?[0];
            std::thread::sleep(SLOW);
            host.get_mut(&callback_buffer)?[0] = fold_values([value, 2]);
            Ok(())
        })?;
        s.copy(&pinned, &copy)
    })?;
    cx.assert_buffer_eq(&copy, &[fold_values([1, 2])])
}

fn callbacks_keep_their_order(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    cx.submit(|s| (1..=8).try_for_each(|n| s.callback(&[], push(n, SLOW / n.pow(2)))))?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2, 3, 4, 5, 6, 7, 8])
}

/// The failure is reported once, and the work after the callback still runs.
fn check_callback_failure(
    cx: &Context,
    body: LogCallback,
    kind: corral_core::ErrorKind,
    message: &str,
) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(2)?;
    cx.submit(|s| s.callback(&[], body).and_then(|()| s.fill(&buffer, 1)))?;
    assert_error(cx.stream.synchronize(), kind, &[message])?;
    cx.assert_buffer_eq(&buffer, &[1, 1])?;
    cx.assert_device_usable()
}

fn callback_panic(cx: &Context) -> Outcome {
    check_callback_failure(cx, Box::new(|_| panic!("planned")), Callback, "planned")
}

fn callback_error(cx: &Context) -> Outcome {
    check_callback_failure(
        cx,
        Box::new(|_| Err(Error::new(NotFound, "planned"))),
        NotFound,
        "planned",
    )
}

fn callback_device_call(cx: &Context) -> Outcome {
    let stream = cx.stream.clone();
    check_callback_failure(cx, Box::new(move |_| stream.synchronize()), Callback, "must not call")
}

fn callback_drops_handles(cx: &Context) -> Outcome {
    let (_, stream) = super::memory::create_empty_pool(cx)?;
    let buffer = stream.zeros::<u8>(64)?;
    let graph = cx.capture(|s| s.fill(&buffer, 1))?;
    let mut handles = Some((cx.device.stream()?, stream.record()?, stream, buffer, graph));
    let (sender, dropped) = mpsc::channel();
    cx.submit(|s| {
        s.callback(&[], move |_| {
            _ = sender.send(handles.take().map(drop));
            Ok(())
        })
    })?;
    cx.device.synchronize()?;
    assert_equal(dropped.try_recv(), Ok(Some(())))?;
    cx.assert_device_usable()
}
