//! Running parts of a case on other threads.

use std::panic::resume_unwind;
use std::sync::Barrier;
use std::thread;

use crate::case::Outcome;

/// Runs `body` on a thread that has never used a device.
pub fn on_another_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Runs `body` on `count` threads that start together, giving each its index.
pub fn on_threads(count: usize, body: impl Fn(usize) -> Outcome + Sync) -> Outcome {
    let barrier = &Barrier::new(count);
    let body = &body;
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                barrier.wait();
                body(index)
            })
        };
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
