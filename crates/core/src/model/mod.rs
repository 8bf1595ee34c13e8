//! Model checking: the real tracker and pool, under thousands of seeded thread schedules.
//!
//! The [`driver`] fails on any race or early free, and the scheduler on any deadlock.

mod driver;

use std::sync::Arc;

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner, thread};

use self::driver::{Driver, MEMORY};
use crate::basics::{ErrorKind, Mutex};
use crate::engine::ClaimGuard;
use crate::handles::{Buffer, Device, Stream};

const SCHEDULES: usize = 400;

/// Runs `program` under random schedules, and under ones biased to find deep interleavings.
fn explore_schedules(program: fn(&Driver, &Device)) {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = FailurePersistence::None;
    let run = move || {
        let driver = Driver::default();
        program(&driver, &driver.open());
    };
    Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(1, 4, SCHEDULES), config).run(run);
}

/// Runs `work` on each of `threads` threads, with its index and a stream of its own.
fn run_on_threads(
    device: &Device,
    threads: u32,
    work: impl Fn(u32, &Stream) + Send + Sync + 'static,
) {
    let work = Arc::new(work);
    let spawn = |index| {
        let work = work.clone();
        let stream = device.stream().unwrap();
        thread::spawn(move || work(index, &stream))
    };
    (0..threads)
        .map(spawn)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

fn pick_random_view(buffers: &[Buffer<u32>]) -> Buffer<u32> {
    let start = thread_rng().gen_range(0..3);
    buffers[thread_rng().gen_range(0..buffers.len())].view(start..start + 2).unwrap()
}

fn run_mixed_accesses(_: &Driver, device: &Device) {
    let shared = device.stream().unwrap();
    let buffers = [shared.alloc(4).unwrap(), shared.alloc(4).unwrap()];
    // Overlapping copies take scratch memory, and only one segment of it fits.
    run_on_threads(device, 3, move |_, own_stream| {
        for _ in 0..4 {
            let stream = if thread_rng().gen_ratio(1, 4) { &shared } else { own_stream };
            match thread_rng().gen_range(0..6) {
                0 => stream.fill(&pick_random_view(&buffers), 1),
                1 => stream.synchronize(),
                2 => shared.record().and_then(|event| own_stream.wait(&event)),
                _ => stream.copy(&pick_random_view(&buffers), &pick_random_view(&buffers)),
            }
            .unwrap();
        }
    });
}

#[test]
fn conflicting_operations_are_ordered() {
    explore_schedules(run_mixed_accesses);
}

#[test]
#[should_panic(expected = "race on")]
fn the_model_detects_a_missing_wait() {
    explore_schedules(|driver, device| {
        driver.0.lock().ignores_waits = true;
        run_mixed_accesses(driver, device);
    });
}

#[test]
fn blocks_are_never_reused_or_freed_early() {
    explore_schedules(|_, device| {
        device.pool().set_caching(thread_rng().gen_ratio(3, 4));
        let shared_buffer = Mutex::<Option<Buffer<u8>>>::default();
        run_on_threads(device, 3, move |_, stream| {
            for _ in 0..3 {
                match stream
                    .zeros::<u8>([256, MEMORY / 4, MEMORY / 2][thread_rng().gen_range(0..3)])
                {
                    Ok(buffer) => {
                        let other_buffer = shared_buffer.lock().replace(buffer);
                        other_buffer
                            .iter()
                            .for_each(|other_buffer| stream.fill(other_buffer, 1).unwrap());
                    }
                    Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
                }
                if thread_rng().gen_ratio(1, 4) {
                    stream.device().pool().trim().unwrap();
                }
            }
        });
        device.pool().trim().unwrap();
        let stats = device.pool().stats();
        assert_eq!((stats.in_use, stats.reserved), (0, 0));
    });
}

#[test]
fn racing_threads_never_exceed_a_limit() {
    explore_schedules(|_, device| {
        device.pool().set_limit(Some(1024));
        run_on_threads(device, 3, |_, stream| {
            let _held = stream.zeros::<u8>(512);
            assert!(stream.device().pool().stats().reserved <= 1024);
        });
    });
}

#[test]
fn a_host_guard_waits_for_and_excludes_device_access() {
    explore_schedules(|driver, device| {
        let pinned = device.pinned::<u32>(1).unwrap();
        let driver = driver.clone();
        run_on_threads(device, 3, move |index, stream| {
            let outcome = match index {
                0 => pinned.host().map(|_guard| {
                    let before = driver.0.lock().fills.len();
                    assert_eq!(driver.0.lock().fills.len(), before);
                }),
                _ => stream.fill(&pinned, index),
            };
            assert!(
                outcome.is_ok() || (index > 0 && outcome.unwrap_err().kind() == ErrorKind::Busy)
            );
        });
    });
}

#[test]
fn an_operation_of_several_steps_is_atomic() {
    explore_schedules(|driver, device| {
        let x = device.stream().unwrap().alloc::<u32>(1).unwrap();
        run_on_threads(device, 3, move |index, stream| {
            stream.foreign(&[x.write()], |_| Ok(())).unwrap();
            let _claim = ClaimGuard::for_steps(&[x.span.write()]).unwrap();
            (0..2).for_each(|_| stream.fill(&x, index).unwrap());
        });
        let fills = driver.0.lock().fills.clone();
        assert_eq!(fills.len(), 6);
        assert!(fills.chunks(2).all(|pair| pair[0] == pair[1]), "{fills:?}");
    });
}

#[test]
fn replays_are_ordered_with_each_other_and_with_other_work() {
    explore_schedules(|_, device| {
        let stream = device.stream().unwrap();
        let buffers = [stream.alloc::<u32>(4).unwrap()];
        let graph = stream.capture(|s| s.copy(&s.zeros(2)?, &pick_random_view(&buffers))).unwrap();
        run_on_threads(device, 3, move |_, stream| {
            stream.replay(&graph).unwrap();
            stream.fill(&pick_random_view(&buffers), 1).unwrap();
        });
    });
}

#[test]
fn a_waiting_writer_is_served_before_later_readers() {
    explore_schedules(|driver, device| {
        let stream = device.stream().unwrap();
        let x = stream.alloc::<u32>(1).unwrap();
        let reading = ClaimGuard::for_steps(&[x.span.read()]).unwrap();
        let other_buffer = x.clone();
        let driver = driver.clone();
        let writer = thread::spawn(move || stream.fill(&other_buffer, 1).unwrap());
        while !x.span.allocation.tracking.lock().claims.has_waiters() {
            thread::yield_now();
        }
        let reader = thread::spawn(move || {
            let _reading = ClaimGuard::for_steps(&[x.span.read()]).unwrap();
            assert_eq!(driver.0.lock().fills, [1], "the reader overtook the writer");
        });
        drop(reading);
        [writer, reader].into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_replay_with_foreign_code_is_atomic() {
    explore_schedules(|driver, device| {
        let stream = device.stream().unwrap();
        let x = stream.alloc::<u32>(1).unwrap();
        let record = |s: &Stream| {
            s.fill(&x, 1)?;
            s.foreign_repeatable(&[x.read()], |_| Ok(()))?;
            s.fill(&x, 2)
        };
        let graph = stream.capture(record).unwrap();
        run_on_threads(device, 3, move |index, stream| {
            if index == 0 { stream.fill(&x, 0) } else { stream.replay(&graph) }.unwrap();
        });
        let fills = driver.0.lock().fills.clone();
        assert_eq!(fills.windows(2).filter(|pair| pair == &[1, 2]).count(), 2, "{fills:?}");
    });
}

#[test]
fn foreign_code_may_wait_for_work_that_only_a_waiter_conflicts_with() {
    explore_schedules(|_, device| {
        let [first, second, third] = [(); 3].map(|()| device.stream().unwrap());
        let [x, y] = [(); 2].map(|()| first.alloc::<u32>(1).unwrap());
        let source = x.clone();
        let destination = y.clone();
        let waiter = thread::spawn(move || second.copy(&source, &destination).unwrap());
        first
            .foreign(&[x.write()], |_| thread::spawn(move || third.fill(&y, 1)).join().unwrap())
            .unwrap();
        waiter.join().unwrap();
    });
}
