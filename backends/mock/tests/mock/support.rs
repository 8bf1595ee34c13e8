//! Shared test helpers.

use std::fmt::Debug;

use corral_core::{Buffer, Device, ErrorKind, Grid, Kernel, Pod, Result, Stream};
use corral_mock::{Builder, Mock, Ptr, Schedule};

pub const SCHEDULES: [Schedule; 5] = [
    Schedule::Eager,
    Schedule::Deferred,
    Schedule::Seeded(0),
    Schedule::Seeded(1),
    Schedule::Seeded(2),
];

/// A builder whose checks and schedule do not depend on environment variables.
pub fn builder() -> Builder {
    Mock::builder().with_checks(true).with_schedule(Schedule::Eager)
}

pub fn open(builder: Builder) -> (Mock, Device, Stream) {
    let mock = builder.build();
    let device = mock.open("").unwrap();
    let stream = device.stream().unwrap();
    (mock, device, stream)
}

/// Asserts that `outcome` is a finding that contains each of `phrases`, and returns its message.
#[track_caller]
pub fn assert_finding<T: Debug>(outcome: Result<T>, phrases: &[&str]) -> String {
    let error = outcome.expect_err("the bug should have been found");
    assert_eq!(error.kind(), ErrorKind::Finding, "{error}");
    let message = error.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in:\n{message}");
    }
    message
}

/// Runs `program` on every schedule. With its bug it must be caught, after which the device still
/// works; without, it must pass and leave nothing behind.
#[track_caller]
pub fn check_buggy_and_fixed(
    phrases: &[&str],
    program: impl Fn(&Mock, &Stream, bool) -> Result<()>,
) {
    for schedule in SCHEDULES {
        for buggy in [true, false] {
            let (mock, device, stream) = open(builder().with_schedule(schedule));
            let outcome = program(&mock, &stream, buggy).and_then(|()| device.synchronize());
            if buggy {
                assert_finding(outcome, phrases);
            } else {
                outcome.unwrap();
            }
            assert_eq!(stream.download(&stream.upload(&[7u8]).unwrap()).unwrap(), [7]);
            drop(stream);
            device.close().unwrap();
            mock.finish().unwrap();
        }
    }
}

/// Imports the memory of `buffer` as an untracked alias, equivalent to a raw pointer.
pub fn alias<T: Pod>(buffer: &Buffer<T>) -> Result<Buffer<T>> {
    // SAFETY: not kept on purpose. The mock keeps memory mapped, and reports the misuse.
    unsafe { buffer.device().import_memory(buffer.address(), buffer.len(), buffer.memory(), ()) }
}

/// to[i] = from[i] + 1, for every thread of the grid.
pub fn increment(mock: &Mock, device: &Device) -> Result<Kernel> {
    mock.kernel(device, "increment", |thread, (from, to): (Ptr<u32>, Ptr<u32>)| {
        thread.store(to, thread.index(), thread.load(from, thread.index()) + 1);
    })
}

/// Launches `increment` with one block of `threads`.
#[track_caller]
pub fn launch_increment(
    stream: &Stream,
    increment: &Kernel,
    threads: u32,
    from: &Buffer<u32>,
    to: &Buffer<u32>,
) -> Result<()> {
    // SAFETY: the mock refuses each access outside the two views.
    unsafe { stream.launch(increment, Grid::linear(1, threads), (from.read(), to.write())) }
}
