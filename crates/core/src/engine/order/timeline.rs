//! A stream's progress, as sequence numbers.
//!
//! Events are recorded lazily. An event covers every operation up to its own sequence number.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::failures::Failures;
use super::health::Health;
use super::history::{self, StreamId};
use crate::backend::{self, EventKind, Note};
use crate::basics::{AtomicCount, Backoff, Error, Mutex, Result, error, process, rank};
use crate::engine::trace;

/// The last use on each of several streams.
pub(crate) type Frontier = history::Frontier<Timeline>;

/// Older events are discarded. A later event substitutes for them, at the cost of some concurrency.
const MAX_RECENT_EVENTS: usize = 64;

/// A shared handle to one stream's progress, compared by identity.
#[derive(Clone)]
pub(crate) struct Timeline(Arc<TimelineState>);

pub(crate) struct TimelineState {
    /// Counted from one, across the process.
    pub(crate) id: u64,
    /// As in `rocm:0`.
    pub(crate) device_name: String,
    pub(crate) health: Arc<Health>,
    device: Weak<dyn backend::Device>,
    submitted: AtomicCount,
    completed: AtomicCount,
    /// The newest ticket of [remote work](super::remote) that this stream waits for.
    remote_ticket: AtomicCount,
    /// `None` once the stream is closed. Histories may still name this timeline.
    events: Mutex<Option<Events>, rank::TimelineEvents>,
    spare_events: Arc<SpareEvents>,
    failures: Mutex<Failures, rank::Leaf>,
    reported_abort_count: AtomicU64,
}

struct Events {
    recent: VecDeque<Arc<RecordedEvent>>,
    stream: Arc<dyn backend::Stream>,
    device: Arc<dyn backend::Device>,
}

type SpareEvents = Mutex<Vec<(EventKind, Box<dyn backend::Event>)>, rank::SpareEvents>;

/// A driver's event, which is never recorded again while anyone holds this.
pub(crate) struct RecordedEvent {
    pub(crate) sequence: u64,
    pub(crate) kind: EventKind,
    /// The newest ticket of remote work that it covers.
    pub(crate) remote_ticket: u64,
    /// For a [fence](TimelineState::record_fence), the ticket that it comes before. Otherwise zero.
    fence_ticket: u64,
    native: Option<Box<dyn backend::Event>>,
    spares: Arc<SpareEvents>,
}

impl RecordedEvent {
    pub(crate) fn native(&self) -> &dyn backend::Event {
        self.native.as_deref().expect("only the destructor takes the event")
    }
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        let Some(native) = self.native.take() else { return };
        if process::is_forked() {
            return std::mem::forget(native);
        }
        self.spares.lock().push((self.kind, native));
    }
}

impl Timeline {
    pub(crate) fn new(
        (device, device_name): (Arc<dyn backend::Device>, String),
        stream: Arc<dyn backend::Stream>,
        health: Arc<Health>,
    ) -> Self {
        // Consecutive numbers spread streams evenly over a pool's shards.
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(TimelineState {
            id: NEXT_ID.fetch_add(1, Relaxed),
            device_name,
            reported_abort_count: health.aborts.get_reported_count().into(),
            health,
            device: Arc::downgrade(&device),
            submitted: AtomicCount::new(0),
            completed: AtomicCount::new(0),
            remote_ticket: AtomicCount::new(0),
            events: Mutex::new(Some(Events { recent: VecDeque::new(), stream, device })),
            spare_events: Arc::default(),
            failures: Mutex::default(),
        }))
    }
}

impl StreamId for Timeline {
    const FINISHES: bool = true;

    fn forget_finished(frontier: &mut Frontier) {
        frontier.forget_finished();
    }
}

impl TimelineState {
    #[inline]
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Assigns the next sequence number to an enqueued operation. The caller holds the queue's
    /// lock.
    #[inline]
    pub(super) fn advance(&self) -> u64 {
        let sequence = self.submitted() + 1;
        self.submitted.store(sequence, Release);
        sequence
    }

    /// Whether `sequence` is not yet known to be complete. Asks no driver.
    #[inline]
    pub(crate) fn is_pending(&self, sequence: u64) -> bool {
        self.completed.load(Acquire) < sequence
    }

    pub(crate) fn mark_complete(&self, sequence: u64) {
        self.completed.fetch_max(sequence, Release);
    }

    /// The earliest event that covers `sequence`, recorded now if there is none; or nothing, if
    /// `sequence` is known to be complete.
    pub(crate) fn event_covering(&self, sequence: u64) -> Result<Option<Arc<RecordedEvent>>> {
        let mut events = self.events.lock();
        let Some(events) = events.as_mut().filter(|_| self.is_pending(sequence)) else {
            return Ok(None);
        };
        match events.recent.iter().find(|event| event.sequence >= sequence) {
            Some(event) => Ok(Some(event.clone())),
            None => self.record(events, EventKind::Ordering, 0).map(Some),
        }
    }

    pub(crate) fn record_event(&self, kind: EventKind) -> Result<Arc<RecordedEvent>> {
        let mut events = self.events.lock();
        self.record(events.as_mut().expect("a stream in use is not closed"), kind, 0)
    }

    /// Records an event for the work so far, before the stream comes to wait for the remote work
    /// `ticket`. The event is kept while that is pending. The caller holds the queue's lock.
    pub(crate) fn record_fence(&self, ticket: u64) -> Result<Arc<RecordedEvent>> {
        let mut events = self.events.lock();
        let events = events.as_mut().expect("a stream in use is not closed");
        let fence = self.record(events, EventKind::Ordering, ticket)?;
        self.remote_ticket.fetch_max(ticket, Release);
        Ok(fence)
    }

    pub(crate) fn remote_ticket(&self) -> u64 {
        self.remote_ticket.load(Acquire)
    }

    fn record(
        &self,
        events: &mut Events,
        kind: EventKind,
        fence_ticket: u64,
    ) -> Result<Arc<RecordedEvent>> {
        self.health.check()?;
        while events.recent.pop_front_if(|event| !self.is_pending(event.sequence)).is_some() {}
        while events.recent.len() >= MAX_RECENT_EVENTS {
            let is_evictable =
                |event: &Arc<RecordedEvent>| !self.health.remote.is_pending(event.fence_ticket);
            let Some(oldest) = events.recent.iter().position(is_evictable) else { break };
            events.recent.remove(oldest);
        }
        let event = Arc::new(self.record_untracked(events, kind, fence_ticket)?);
        if kind != EventKind::Shareable {
            events.recent.push_back(event.clone());
        }
        Ok(event)
    }

    /// A timed event for a trace. Waits never use it, so tracing does not change them.
    pub(crate) fn record_timestamp(&self) -> Result<RecordedEvent> {
        let events = self.events.lock();
        self.record_untracked(
            events.as_ref().expect("a stream in use is not closed"),
            EventKind::Timed,
            0,
        )
    }

    fn record_untracked(
        &self,
        events: &Events,
        kind: EventKind,
        fence_ticket: u64,
    ) -> Result<RecordedEvent> {
        // Another process may still know a shareable event, so it is never reused.
        let spare = (kind != EventKind::Shareable).then(|| {
            let mut spare = self.spare_events.lock();
            let found = spare.iter().rposition(|(spare_kind, _)| *spare_kind == kind);
            found.map(|index| spare.swap_remove(index).1)
        });
        let native = match spare.flatten() {
            Some(native) => native,
            // SAFETY: the device is open, and `close` drops its events before their stream.
            None => self.health.watch(unsafe { events.device.create_event(kind) })?,
        };
        // Read before recording: another thread may enqueue meanwhile, and the event must not be
        // taken to cover that work.
        let sequence = self.submitted();
        let remote_ticket = self.remote_ticket();
        let spares = self.spare_events.clone();
        let event = RecordedEvent {
            sequence,
            kind,
            remote_ticket,
            fence_ticket,
            native: Some(native),
            spares,
        };
        // SAFETY: the event is this stream's own, and no other reference to it exists.
        self.health.watch(unsafe { events.stream.record(event.native()) })?;
        Ok(event)
    }

    /// The shareable events that are no longer referenced. They may still be pending.
    pub(crate) fn take_unshared(&self) -> Vec<Box<dyn backend::Event>> {
        let mut spare = self.spare_events.lock();
        let shareable = spare.extract_if(.., |(kind, _)| *kind == EventKind::Shareable);
        shareable.map(|(_, event)| event).collect()
    }

    /// Asks the driver whether `sequence` is complete.
    pub(crate) fn poll(&self, sequence: u64) -> Result<bool> {
        self.health.check()?;
        self.event_covering(sequence)?.map_or(Ok(true), |event| self.poll_event(&event))
    }

    pub(crate) fn poll_event(&self, event: &RecordedEvent) -> Result<bool> {
        // SAFETY: the event is recorded, and is not recorded again while we hold it.
        let is_complete = self.health.watch(unsafe { event.native().query() })?;
        if is_complete {
            self.mark_complete(event.sequence);
        }
        Ok(is_complete)
    }

    /// As [`poll`](Self::poll), keeping a failure for the next caller who waits on this stream.
    pub(crate) fn poll_deferring_errors(&self, sequence: u64) -> bool {
        !self.is_pending(sequence)
            || self.poll(sequence).unwrap_or_else(|error| {
                self.defer_error(None, error);
                false
            })
    }

    /// Blocks until `sequence` is complete.
    pub(crate) fn wait(&self, sequence: u64) -> Result<()> {
        process::check_driver_allowed()?;
        if self.is_pending(sequence) {
            self.health.check()?;
            self.event_covering(sequence)?.map_or(Ok(()), |event| self.wait_for_event(&event))?;
        }
        Ok(())
    }

    pub(crate) fn wait_for_event(&self, event: &RecordedEvent) -> Result<()> {
        let _blocked = trace::begin_blocking(Ok((self, event.sequence)));
        // SAFETY: as in `poll_event`.
        self.health.watch(unsafe { event.native().synchronize() })?;
        self.mark_complete(event.sequence);
        Ok(())
    }

    /// Stores the error of operation `sequence` or, given `None`, an error for the stream's next
    /// wait.
    pub(crate) fn defer_error(&self, sequence: Option<u64>, error: Error) {
        self.send_note(&Note::Deferred(&error));
        self.failures.lock().add(sequence, error);
    }

    /// Returns the deferred error for a wait on `sequence` or, given `None`, any deferred error.
    pub(crate) fn report_error(&self, sequence: Option<u64>) -> Result<()> {
        let Some(error) = self.failures.lock().take(sequence) else {
            return self.health.aborts.report_error(&self.reported_abort_count);
        };
        self.send_note(&Note::Delivered(&error));
        Err(error)
    }

    fn send_note(&self, note: &Note<'_>) {
        self.device.upgrade().inspect(|device| device.note(note));
    }

    /// Resets the timeline for a new owner, who gets none of the previous owner's errors. The
    /// caller holds the queue's lock.
    pub(super) fn change_owner(&self) {
        let was_idle = !self.is_pending(self.submitted());
        let start = self.advance();
        if was_idle {
            self.mark_complete(start);
        }
        self.failures.lock().change_owner(start);
        self.reported_abort_count.store(self.health.aborts.get_reported_count(), Release);
    }

    /// Whether a stream that has drained has no event that is still held, and no error to report.
    pub(crate) fn is_unused(&self) -> bool {
        self.events.lock().iter_mut().for_each(|events| events.recent.clear());
        Arc::strong_count(&self.spare_events) == 1 && self.failures.lock().is_empty()
    }

    /// Drops the driver's objects. The stream has drained.
    pub(crate) fn close(&self) {
        self.mark_complete(u64::MAX);
        trace::close_stream_track(self.id);
        let Some(mut events) = self.events.lock().take() else { return };
        events.recent.clear();
        // A thread of another device may still hold an event, which must not outlive the stream.
        let is_unshared = Arc::strong_count(&self.spare_events) == 1;
        let spares = std::mem::take(&mut *self.spare_events.lock());
        drop(spares);
        if !is_unshared {
            std::mem::forget((events, self.spare_events.clone()));
        }
    }
}

impl Frontier {
    /// Whether all of it is complete, asking the drivers if need be.
    pub(crate) fn poll(&self) -> bool {
        self.iter().all(|(timeline, sequence)| timeline.poll_deferring_errors(sequence))
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.iter().try_for_each(|(timeline, sequence)| timeline.wait(sequence))
    }

    /// As [`wait`](Self::wait), for internal operations, which must neither fail because another
    /// device is lost nor wait for another rank.
    pub(crate) fn wait_unless_stalled(&self) -> Result<()> {
        let mut unstalled = self
            .iter()
            .filter(|(timeline, _)| !timeline.health.remote.is_pending(timeline.remote_ticket()));
        unstalled.try_for_each(|(timeline, sequence)| {
            timeline
                .wait(sequence)
                .or_else(|error| timeline.health.is_lost().then_some(()).ok_or(error))
        })
    }

    /// Whether a pending operation is on a lost device, or may be waiting for another rank.
    pub(crate) fn is_stalled(&self) -> bool {
        self.iter().any(|(timeline, sequence)| {
            let Health { remote, .. } = &*timeline.health;
            (timeline.health.is_lost() || remote.is_pending(timeline.remote_ticket()))
                && timeline.is_pending(sequence)
        })
    }

    /// As [`wait`](Self::wait), also returning deferred errors, for a user who will read the
    /// results.
    pub(crate) fn wait_and_report(&self) -> Result<()> {
        self.wait()?;
        self.iter().try_for_each(|(timeline, sequence)| timeline.report_error(Some(sequence)))
    }

    pub(crate) fn forget_finished(&mut self) {
        self.retain(|timeline, sequence| timeline.is_pending(sequence));
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.iter().any(|(timeline, sequence)| timeline.is_pending(sequence))
    }
}

/// Polls until `is_complete`, for at most `timeout`: drivers have no timed wait.
pub(crate) fn poll_until(
    timeout: Duration,
    mut is_complete: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    let mut backoff = Backoff::default();
    while !is_complete()? {
        let remaining = timeout
            .checked_sub(start.elapsed())
            .ok_or_else(|| error!(Timeout, "the work was still running after {timeout:?}"))?;
        std::thread::sleep(backoff.next_delay().min(remaining));
    }
    Ok(())
}

impl Deref for Timeline {
    type Target = TimelineState;

    #[inline]
    fn deref(&self) -> &TimelineState {
        &self.0
    }
}

impl Ord for Timeline {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // Not by address: a seeded run must make its waits in the same order every time.
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Timeline {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Timeline {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Timeline {}
