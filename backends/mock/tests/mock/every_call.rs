//! A program that uses every feature, with each of its calls to the backend failed in turn.

use std::collections::HashSet;
use std::future::IntoFuture;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use corral_core::{
    Activation, Buffer, Communicator, Device, ErrorKind, Grid, Matrix, Pitched, Priority,
    Reduction, Result, Stream, StreamOptions, Tensor,
};
use corral_mock::{Call, Mock, Profile, Schedule};

use crate::support::{builder, increment, launch_increment};

const SOURCE: &str =
    r#"extern "C" __global__ void add(unsigned* x, unsigned n) { x[threadIdx.x] += n; }"#;

/// `opened` keeps the devices for the caller to close, and each callback holds a clone of `token`.
fn run_program(mock: &Mock, opened: &mut Vec<Device>, token: &Arc<()>) -> Result<()> {
    for selector in ["0", "1", "2"] {
        opened.push(mock.open(selector)?);
    }
    let [device, peer, unlinked_device] = &opened[..] else { unreachable!() };
    device.memory_info()?;
    let first = device.stream()?;
    let second = device.stream_with(&StreamOptions::default().with_priority(Priority::High))?;

    let start = first.record_timed()?;
    let x = first.upload(&[1u32, 2, 3, 4])?;
    let y = second.with_pool(&device.create_pool())?.zeros::<u32>(4)?;
    launch_increment(&second, &increment(mock, device)?, 4, &x, &y)?;
    first.copy_2d(&y, &x, Pitched::new(2, 1).with_source_pitch(2))?;
    let end = first.record_timed()?;
    second.wait(&end)?;
    let mut future = pin!(end.clone().into_future());
    end.synchronize()?;
    while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
    end.elapsed_since(&start)?;
    assert_eq!(second.download(&x)?, [2, 4, 3, 4]);

    use_graphs(&first, &x, token)?;
    use_libraries(&second)?;

    device.enable_peer_access(peer)?;
    for other in [peer, unlinked_device] {
        let stream = other.stream()?;
        let remote = stream.alloc(4)?;
        first.copy(&y, &remote)?;
        assert_eq!(stream.download(&remote)?, [2, 3, 4, 5]);
    }
    device.disable_peer_access(peer)?;
    use_collectives([&first, &peer.stream()?])?;
    first.foreign(&[x.write()], |raw| raw.stream())?;
    first.synchronize_timeout(Duration::from_secs(60))?;
    second.synchronize()?;
    drop((x, y));
    device.pool().trim()
}

fn use_graphs(stream: &Stream, x: &Buffer<u32>, token: &Arc<()>) -> Result<()> {
    let add = stream.device().compile(SOURCE)?.kernel("add")?;
    let pinned = stream.device().pinned::<u32>(4)?;
    let grid = Grid::linear(1, 4);
    let mut node = None;
    let graph = stream.capture(|s| {
        let branch = s.fork()?;
        let temporary = s.upload(&[10u32; 4])?;
        branch.fill(x, 0)?;
        // SAFETY: four threads touch four elements.
        unsafe { s.launch(&add, grid, (temporary.write(), 1u32)) }?;
        node = Some(s.last_node()?);
        s.copy(&temporary, &pinned)?;
        let captured = pinned.clone();
        let token = token.clone();
        s.callback(&[pinned.write()], move |host| {
            let _held = &token;
            host.get_mut(&captured).map(|mut values| values[0] = 0)
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!(*pinned.host()?, [0, 11, 11, 11]);

    let replacement = stream.zeros::<u32>(4)?;
    // SAFETY: as above.
    unsafe { graph.set_launch(node.unwrap(), &add, grid, (replacement.write(), 5u32)) }?;
    stream.replay(&graph)?;
    // SAFETY: as above.
    unsafe { graph.set_launch(node.unwrap(), &add, grid, (replacement.write(), 2u32)) }?;
    stream.replay(&graph)?;
    graph.set_native(false);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&replacement)?, [9; 4]);
    Ok(())
}

fn use_collectives(streams: [&Stream; 2]) -> Result<()> {
    let devices = streams.map(|stream| stream.device().clone());
    let values = [streams[0].upload(&[1u32])?, streams[1].upload(&[2u32])?];
    Communicator::local(&devices, &Default::default())?.submit(|group| {
        let mut ranks = streams.into_iter().zip(&values);
        ranks.try_for_each(|(stream, value)| group.all_reduce(stream, value, value, Reduction::Sum))
    })?;
    assert_eq!(streams[1].download(&values[1])?, [3]);
    Ok(())
}

fn use_libraries(stream: &Stream) -> Result<()> {
    let a = stream.upload(&[1.0f32, -2.0, 3.0, 4.0])?;
    let c = stream.alloc::<f32>(4)?;
    let work = |s: &Stream| {
        let [a, output] = [&a, &c].map(|buffer| Matrix::column_major(buffer, 2, 2));
        s.blas().gemm(1.0, &a, &a, 0.0, &output)?;
        s.dnn().activation(Activation::Relu, &Tensor::channels(&c)?, &Tensor::channels(&c)?)
    };
    work(stream)?;
    stream.replay(&stream.capture(work)?)?;
    assert_eq!(stream.download(&c)?, [0.0, 0.0, 15.0, 10.0]);
    Ok(())
}

/// Runs the program after `inject_failure`, and returns the number of injected failures.
fn run_trial(schedule: Schedule, inject_failure: impl FnOnce(&Mock) + Send + 'static) -> u64 {
    let (done, is_done) = channel::<()>();
    let worker = thread::spawn(move || {
        let _done = done;
        let devices = [Profile::Gfx942, Profile::Gfx942, Profile::Gfx90a];
        let mock = builder().with_devices(devices).with_schedule(schedule).build();
        let mut opened = Vec::new();
        let token = Arc::new(());
        inject_failure(&mock);
        let outcome = run_program(&mock, &mut opened, &token);
        let failure_count = mock.stop_failing();
        if let Err(error) = outcome {
            assert!(failure_count > 0 && error.to_string().contains("injected"), "{error:?}");
        }

        for device in &opened {
            // A failure in background maintenance is deferred to the next wait.
            let outcome = device.synchronize().map_err(|error| error.kind());
            assert!(matches!(outcome, Ok(()) | Err(ErrorKind::Driver)), "{outcome:?}");
            let stream = device.stream().unwrap();
            let buffer = stream.upload(&[1]).unwrap();
            let read = stream.download(&buffer).or_else(|_| stream.download(&buffer));
            assert_eq!(read.unwrap(), [1]);
        }
        for device in opened {
            let outcome = device.close().map_err(|error| error.kind());
            assert!(matches!(outcome, Ok(()) | Err(ErrorKind::Driver)), "{outcome:?}");
        }
        mock.finish().unwrap();
        assert_eq!(Arc::strong_count(&token), 1, "a callback leaked");
        failure_count
    });
    assert_eq!(is_done.recv_timeout(Duration::from_secs(120)), Err(RecvTimeoutError::Disconnected));
    worker.join().unwrap()
}

#[test]
fn the_program_makes_every_kind_of_call() {
    let mock = builder().with_devices([Profile::Gfx942, Profile::Gfx942, Profile::Gfx90a]).build();
    let (outcome, log) = mock.log(|| run_program(&mock, &mut Vec::new(), &Arc::new(())));
    outcome.unwrap();
    let kinds: HashSet<_> = log.iter().map(|entry| entry.call).collect();
    assert_eq!(kinds.len(), Call::Collective as usize, "{kinds:?}");
}

fn fail_each_call(schedule: Schedule, fail: fn(&Mock, Call, u64)) {
    let has_failure = |&nth: &u64| {
        println!("failing call {nth}");
        run_trial(schedule, move |mock| fail(mock, Call::Any, nth)) > 0
    };
    assert!((1..).take_while(has_failure).count() > 100);
}

#[test]
fn one_failed_call_never_panics_hangs_or_leaks() {
    fail_each_call(Schedule::Deferred, Mock::fail);
}

#[test]
fn persistent_failures_never_panic_hang_or_leak() {
    fail_each_call(Schedule::Seeded(1), Mock::fail_from);
}
