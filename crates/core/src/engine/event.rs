//! The engine's state of a user's event.

use std::sync::Arc;

use super::order::queue::{Enqueued, Queue};
use crate::backend;
use crate::basics::{DriverPermit, Error, Result, error, poller};
use crate::engine::trace;
use crate::engine::{Context, RecordedEvent, Timeline};

#[derive(Clone)]
pub(crate) enum Position {
    InStream(Timeline, Arc<RecordedEvent>),
    /// After these nodes of a recording.
    InGraph {
        recording: u64,
        nodes: Vec<usize>,
    },
    Imported(Arc<Imported>),
}

pub(crate) fn make_graph_event_error() -> Error {
    error!(Capture, "this event was made while recording a graph, and means nothing outside it")
}

/// Another process's event. The exporter has recorded it, and never records it again.
pub(crate) struct Imported {
    native: Option<Box<dyn backend::Event>>,
    context: Arc<Context>,
}

impl Imported {
    pub(crate) fn new(context: &Arc<Context>, native: Box<dyn backend::Event>) -> Arc<Self> {
        Arc::new(Self { native: Some(native), context: context.clone() })
    }

    fn native(&self) -> &dyn backend::Event {
        self.native.as_deref().expect("only the destructor takes the event")
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        // SAFETY: the event is recorded.
        self.context.call(|_| unsafe { self.native().query() })
    }

    pub(crate) fn wait(&self) -> Result<()> {
        let _blocked = trace::begin_blocking(Err("another process's event"));
        // SAFETY: the event is recorded, and no lock is held.
        self.context.call(|_| unsafe { self.native().synchronize() })
    }

    /// Makes `queue`, which is of this device, wait for the event.
    pub(super) fn enqueue_wait(self: &Arc<Self>, queue: &Queue) -> Result<()> {
        let mut release = None;
        let wait = || {
            // SAFETY: the event is this device's, and is retired behind all of its streams.
            let result = unsafe { queue.native.wait_for_import(self.native()) };
            result
                .map(|release_fn| release = release_fn)
                .map_or_else(Enqueued::Nothing, |()| Enqueued::All)
        };
        self.context.call(|_| queue.try_submit(&[], None, wait))?;
        let Some(release) = release else { return Ok(()) };

        // A driver's exit handler may wait for the blocked stream, so exit must wait for this task
        // first.
        let permit = DriverPermit::acquire();
        let event = self.clone();
        let stream = queue.timeline.clone();
        let release_on_error = release.clone();
        let spawn_result = poller::spawn_task(move || {
            let _permit = &permit;
            match event.poll() {
                Ok(false) => return true,
                Ok(true) => {}
                Err(error) => stream.defer_error(None, error),
            }
            release();
            false
        });
        spawn_result.inspect_err(|_| release_on_error())
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        self.context.retire(self.context.get_submitted_frontier(), self.native.take());
    }
}
