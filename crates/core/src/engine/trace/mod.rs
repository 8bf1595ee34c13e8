//! Recording a timeline of the host and the devices, in Chrome's trace format.
//!
//! A traced operation runs between two timed events. Once it has been observed to be complete, the
//! thread that writes the file reads its times. So tracing adds no wait to the program.
//!
//! - [`session`] is one trace from start to stop, and [`mod@file`] its file of [`event`]s.
//! - [`interrupt`] ends it when the process is interrupted.
//! - [`host`] has the slices of host threads, and passes ranges to vendors' profilers.
//! - [`track`] keeps a stream's operations and waits until they complete.
//! - [`describe`] says what an operation is, and [`resolve`] when it ran.

mod describe;
mod event;
mod file;
mod host;
mod interrupt;
mod resolve;
mod session;
mod track;

use std::sync::atomic::{AtomicU8, Ordering};

pub(crate) use self::describe::Description;
pub(crate) use self::host::{
    Scope, attach_profiler, begin_blocking, begin_replay, record_pool_counters,
};
pub(crate) use self::session::{Session, close_stream_track, start_from_environment};
pub(crate) use self::track::{Conflict, TracedOperation, TracedWait};

/// A trace is being written.
const RECORDING: u8 = 1;
/// A vendor's profiler is attached.
const ATTACHED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(0);

/// Whether a trace or a profiler is active. Otherwise this load is an operation's only tracing
/// cost.
#[inline(always)]
pub(crate) fn is_on() -> bool {
    STATE.load(Ordering::Relaxed) != 0
}
