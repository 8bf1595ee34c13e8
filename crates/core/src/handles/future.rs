//! `.await` on an event, with any executor.
//!
//! One thread polls the awaited events and runs the wakers. A host callback would have lower
//! latency, but it stalls the stream, runs on a driver's thread, and never runs on a lost device.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::basics::mutex::Mutex;
use crate::basics::{Promise, Result, poller, process, rank};
use crate::handles::Event;

/// The future of an [`Event`]'s completion. Dropping it early is harmless.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct EventFuture(Arc<FutureState>);

#[derive(Debug)]
struct FutureState {
    /// Held only while a query runs or the future is alive, so that neither keeps the device open.
    event: Mutex<Option<Event>, rank::FutureEvent>,
    outcome: Promise<Result<()>>,
    polling_started: std::sync::Once,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        let event = Mutex::new(Some(self));
        let polling_started = std::sync::Once::new();
        EventFuture(Arc::new(FutureState { event, outcome: Promise::default(), polling_started }))
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let state = &self.0;
        state.polling_started.call_once(|| {
            if let Some(outcome) = state.query().or_else(|| start_polling(state).err().map(Err)) {
                state.outcome.fulfill(outcome);
            }
        });
        state.outcome.poll(context)
    }
}

impl FutureState {
    /// The outcome, if the event has completed or failed. The event is dropped first.
    fn query(&self) -> Option<Result<()>> {
        let mut event = self.event.lock();
        let outcome = event
            .as_ref()?
            .is_complete()
            .map(|is_complete| is_complete.then_some(()))
            .transpose()?;
        *event = None;
        Some(outcome)
    }
}

fn start_polling(state: &Arc<FutureState>) -> Result<()> {
    let state = Arc::downgrade(state);
    poller::spawn_task(move || {
        let Some(state) = state.upgrade() else { return false };
        let outcome = process::run_unless_exiting(|| state.query()).flatten();
        outcome.map(|outcome| state.outcome.fulfill(outcome)).is_none()
    })
}
