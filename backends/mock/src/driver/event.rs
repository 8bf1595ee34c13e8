//! Events.

use std::time::Duration;

use corral_core::Result;
use corral_core::backend::{Event, downcast};
use parking_lot::Mutex;

use crate::Call;
use crate::check::{Clock, Position};
use crate::engine::Timestamp;
use crate::system::Object;

/// The state that recording an event captures.
#[derive(Clone)]
pub(super) struct Record {
    pub position: Position,
    pub clock: Clock,
    pub timestamp: Option<Timestamp>,
}

pub(super) struct MockEvent {
    pub object: Object,
    pub timed: bool,
    pub record: Mutex<Option<Record>>,
}

impl MockEvent {
    pub fn new(object: Object, timed: bool) -> Self {
        Self { object, timed, record: Mutex::new(None) }
    }

    /// Drivers treat an event that was never recorded as complete, which hides the mistake.
    pub fn get_record(&self) -> Result<Record> {
        let record = self.record.lock().clone();
        record.ok_or_else(|| error!(InvalidArgument, "this event was never recorded"))
    }

    fn get_time(&self) -> Result<std::time::Instant> {
        let Some(timestamp) = self.get_record()?.timestamp else {
            fail!(InvalidArgument, "this event takes no timestamp");
        };
        timestamp
            .get()
            .copied()
            .ok_or_else(|| error!(InvalidArgument, "this event is not complete"))
    }
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Event for MockEvent {
    unsafe fn query(&self) -> Result<bool> {
        let Record { position, clock, .. } = self.get_record()?;
        self.object.system.poll(self.object.enter(Call::Query)?, position, &clock)
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let Record { position, clock, .. } = self.get_record()?;
        self.object.system.wait(self.object.enter(Call::Synchronize)?, position, &clock)
    }

    unsafe fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = downcast::<Self>(start)?;
        self.object.require_same_device(&start.object)?;
        drop(self.object.enter(Call::Query)?);
        Ok(self.get_time()?.saturating_duration_since(start.get_time()?))
    }
}
