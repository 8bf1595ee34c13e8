//! Runs the streams' work on threads of the mock's own.
//!
//! A stream is a [`StreamQueue`] of steps. Steps other than jobs are retired by whichever thread
//! changes the state, so the head of a queue is always a job or a blocked step. Jobs run on worker
//! threads with the lock released. Each running job has its own worker, so a callback that blocks
//! does not stall other queues.

mod scheduler;
mod stream_queue;
mod submit;
mod wait;
mod worker;

pub(crate) use scheduler::Scheduler;
pub(crate) use stream_queue::{Capture, Step, Timestamp};
pub(crate) use worker::Workers;
