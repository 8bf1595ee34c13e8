//! One stream's queue.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::check::{Clock, Position};
use crate::collective::Participant;
use crate::operation::{Job, Task};

/// When a timed event was reached.
pub(crate) type Timestamp = Arc<OnceLock<Instant>>;

pub(crate) enum Step {
    Run(Box<Job>),
    Wait(Position),
    /// Waits for the other ranks of a collective.
    Rendezvous(Participant),
    Timestamp(Timestamp),
    /// Stops the queue while this is among its [`StreamQueue::holds`].
    Hold(u64),
    /// A placeholder for a rejected operation, which gives its finding a position.
    Skip,
}

#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub since: Instant,
    pub is_callback: bool,
    pub site: &'static std::panic::Location<'static>,
}

/// Tasks that are going into a graph instead of the queue.
#[derive(Default)]
pub(crate) struct Capture {
    pub tasks: Vec<Arc<Task>>,
    pub invalidated: bool,
}

/// The queue of one stream. It is reused for a later stream without resetting its counts, which
/// keeps vector clocks short.
#[derive(Default)]
pub(crate) struct StreamQueue {
    /// The stream's number: its name in findings, and its raw handle.
    pub stream: usize,
    pub device: usize,
    /// The number of handles: the stream and its imports.
    pub handle_count: usize,
    pub steps: VecDeque<Step>,
    pub running: Option<Running>,
    pub submitted: u64,
    pub completed: u64,
    /// The step count up to which the host has requested completion.
    pub requested: u64,
    /// The count just after the newest callback.
    pub last_callback: u64,
    /// Queries that failed since the last step was added.
    pub poll_count: u32,
    /// In a seeded run, the highest goes first.
    pub priority: u32,
    pub holds: Vec<(u64, &'static std::panic::Location<'static>)>,
    pub capture: Option<Capture>,
    /// The vector clock of the next step.
    pub clock: Clock,
}

impl StreamQueue {
    pub fn has_job_ready(&self) -> bool {
        self.running.is_none() && matches!(self.steps.front(), Some(Step::Run(_)))
    }

    pub fn is_requested(&self) -> bool {
        self.completed < self.requested
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || !self.steps.is_empty()
    }
}
