//! The atomic step of submission: check, wait, enqueue, publish.

use std::sync::Arc;

use arrayvec::ArrayVec;
use smallvec::SmallVec;

use super::claims::ClaimHolder;
use super::timeline::{Frontier, RecordedEvent, Timeline};
use crate::backend::{self, EventKind};
use crate::basics::{Access, Error, Mutex, MutexGuard, Result, StreamOptions, rank};
use crate::engine::memory::allocation::{Span, Tracking};
use crate::engine::trace::{self, Conflict, TracedWait};

/// A driver's stream, with what is known of its order.
pub(crate) struct Queue {
    pub(crate) timeline: Timeline,
    pub(crate) options: StreamOptions,
    pub(crate) native: Arc<dyn backend::Stream>,
    pub(crate) reads_touches: bool,
    /// The frontier that this stream has waited for. Enqueueing requires this lock.
    waited: Mutex<Frontier, rank::Queue>,
}

/// One access of an operation.
#[derive(Clone, Copy)]
pub(crate) struct Use<'a> {
    pub(crate) span: &'a Span,
    pub(crate) access: Access,
}

/// Enough for nearly every operation to stay off the heap.
pub(crate) const INLINE_USES: usize = 16;

pub(crate) type Uses<'a> = SmallVec<Use<'a>, INLINE_USES>;

/// The allocations of an operation, locked in order.
pub(super) struct LockedAllocations<'a> {
    /// Sorted by allocation, and without empty spans. An allocation's first use holds its guard.
    uses: SmallVec<(Use<'a>, Option<MutexGuard<'a, Tracking>>), INLINE_USES>,
}

impl<'a> LockedAllocations<'a> {
    #[inline(always)]
    pub(super) fn new(uses: &[Use<'a>]) -> Self {
        let uses = uses.iter().filter(|used| used.span.len > 0);
        let mut locked = Self { uses: uses.map(|used| (*used, None)).collect() };
        locked.uses.sort_unstable_by_key(|(used, _)| Arc::as_ptr(&used.span.allocation));
        let mut last = None;
        for (Use { span, .. }, guard) in &mut locked.uses {
            if last.replace(Arc::as_ptr(&span.allocation)) != last {
                *guard = Some(span.allocation.tracking.lock());
            }
        }
        locked
    }

    /// The first use that a claim blocks. `id` is the operation's queued claim, if it has one.
    pub(super) fn find_blocker(&mut self, id: Option<u64>) -> Option<(Use<'a>, ClaimHolder)> {
        let mut first = None;
        self.for_each(|used, tracking| {
            first = first.or_else(|| Some((used, tracking.claims.find_blocker(used, id)?)));
        });
        first
    }

    /// The first use that must come after the operation `sequence` of `other`.
    fn find_conflicting_use(&mut self, other: &Timeline, sequence: u64) -> Option<Conflict<'a>> {
        let mut first = None;
        self.for_each(|used, tracking| {
            let conflicts = |access| {
                let range = used.span.range();
                let mut found = false;
                tracking.history.for_each_conflict(&range, access, |timeline, use_sequence| {
                    found |= (timeline, use_sequence) == (other, sequence)
                });
                found
            };
            if first.is_none() && conflicts(used.access) {
                first = Some(Conflict { used, sequence, is_after_write: conflicts(Access::Read) });
            }
        });
        first
    }

    #[inline(always)]
    pub(super) fn for_each(&mut self, mut visit: impl FnMut(Use<'a>, &mut Tracking)) {
        let mut tracking = None;
        for (used, guard) in &mut self.uses[..] {
            tracking = guard.as_deref_mut().or(tracking);
            visit(*used, tracking.as_mut().expect("an allocation's first use locks it"));
        }
    }

    pub(super) fn for_each_allocation(&mut self, visit: impl FnMut(&mut Tracking)) {
        self.uses.iter_mut().filter_map(|(_, guard)| guard.as_deref_mut()).for_each(visit);
    }
}

/// The outcome of an enqueue.
pub(crate) enum Enqueued {
    All,
    /// Nothing reached the stream, so nothing is published.
    Nothing(Error),
    /// Some steps may be running. They are published, so that their memory outlives them.
    Part(Error),
}

impl Enqueued {
    /// Fails if there is nothing to publish. Otherwise, holds the result to return after
    /// publishing.
    #[inline(always)]
    fn into_result(self) -> Result<Result<bool>> {
        match self {
            Self::All => Ok(Ok(true)),
            Self::Nothing(error) => Err(error),
            Self::Part(error) => Ok(Err(error)),
        }
    }
}

impl Queue {
    pub(crate) fn new(
        timeline: Timeline,
        native: Arc<dyn backend::Stream>,
        options: StreamOptions,
    ) -> Self {
        let reads_touches = native.reads_touches();
        let waited = Mutex::default();
        Self { timeline, options, reads_touches, native, waited }
    }

    /// Orders this stream after `after` and after whatever conflicts with `uses`, then lets `enqueue`
    /// put one operation on it. Returns false, with no effect, if a claim blocks the operation.
    #[inline(always)]
    pub(crate) fn try_submit(
        &self,
        uses: &[Use<'_>],
        after: Option<&Frontier>,
        enqueue: impl FnOnce() -> Enqueued,
    ) -> Result<bool> {
        self.timeline.health.check()?;
        let mut waited = self.waited.lock();
        if after.is_none() && uses.len() <= INLINE_USES {
            let mut guards = ArrayVec::<_, INLINE_USES>::new();
            for used in uses {
                let Some(guard) = self.lock_if_ready(&waited, used) else { break };
                guards.push(guard);
            }
            if guards.len() == uses.len() {
                let outcome = enqueue().into_result()?;
                let mut publisher = Publisher::new(&self.timeline);
                for (used, guard) in uses.iter().zip(&mut guards) {
                    publisher.add_use(*used, guard);
                }
                publisher.finish();
                return outcome;
            }
        }
        self.submit_after_waiting(&mut waited, uses, after, enqueue)
    }

    /// The fast path: the allocation is neither locked nor claimed, and every conflicting operation
    /// is already ordered before this stream. It never blocks, so the lock order does not apply.
    #[inline(always)]
    fn lock_if_ready<'a>(
        &self,
        waited: &Frontier,
        Use { span, access }: &Use<'a>,
    ) -> Option<MutexGuard<'a, Tracking>> {
        let tracking = span.allocation.tracking.try_lock()?;
        if span.len == 0 || !tracking.claims.is_empty() {
            return None;
        }
        let mut is_ordered = true;
        tracking.history.for_each_conflict(
            &span.range(),
            *access,
            #[inline(always)]
            |timeline, sequence| is_ordered &= self.is_ordered_after(waited, timeline, sequence),
        );
        is_ordered.then_some(tracking)
    }

    #[inline(never)]
    fn submit_after_waiting(
        &self,
        waited: &mut Frontier,
        uses: &[Use<'_>],
        after: Option<&Frontier>,
        enqueue: impl FnOnce() -> Enqueued,
    ) -> Result<bool> {
        let mut locked = LockedAllocations::new(uses);
        if locked.find_blocker(None).is_some() {
            return Ok(false);
        }
        self.wait_for_conflicts(waited, &mut locked, after)?;
        let outcome = enqueue().into_result()?;
        let mut publisher = Publisher::new(&self.timeline);
        locked.for_each(|used, tracking| publisher.add_use(used, tracking));
        publisher.finish();
        outcome
    }

    /// Whether what this stream enqueues next is known to come after `sequence` on `other`.
    #[inline(always)]
    fn is_ordered_after(&self, waited: &Frontier, other: &Timeline, sequence: u64) -> bool {
        *other == self.timeline || !other.is_pending(sequence) || waited.covers(other, sequence)
    }

    fn wait_for_conflicts(
        &self,
        waited: &mut Frontier,
        locked: &mut LockedAllocations<'_>,
        after: Option<&Frontier>,
    ) -> Result<()> {
        let mut dependencies = Frontier::default();
        let mut require = |other: &Timeline, sequence| {
            let is_unordered = !self.is_ordered_after(waited, other, sequence);
            if is_unordered {
                dependencies.advance(other, sequence);
            }
            is_unordered
        };
        after
            .into_iter()
            .flat_map(Frontier::iter)
            .for_each(|(other, sequence)| _ = require(other, sequence));
        locked.for_each(|used, tracking| {
            let range = used.span.range();
            let mut has_cross_stream_conflict = false;
            tracking.history.for_each_conflict(&range, used.access, |other, sequence| {
                has_cross_stream_conflict |= require(other, sequence)
            });
            if has_cross_stream_conflict {
                tracking.eager_events.record_conflict();
            }
        });
        for (other, sequence) in dependencies.iter() {
            other.health.check()?;
            if let Some(event) = other.event_covering(sequence)? {
                let traced = TracedWait::start(&self.timeline);
                self.enqueue_wait(waited, other, &event)?;
                if let Some(traced) = traced {
                    let cause = locked.find_conflicting_use(other, sequence);
                    let cause = cause.ok_or("replays of a graph, and collectives, take turns");
                    traced.finish(other, event.sequence, cause);
                }
            }
        }
        Ok(())
    }

    /// Makes this stream wait for a user's event. It counts as an operation, so that later events
    /// cover it.
    pub(crate) fn wait_for(&self, other: &Timeline, event: &RecordedEvent) -> Result<()> {
        self.timeline.health.check()?;
        let mut waited = self.waited.lock();
        if !self.is_ordered_after(&waited, other, event.sequence) {
            other.health.check()?;
            let traced = TracedWait::start(&self.timeline);
            self.enqueue_wait(&mut waited, other, event)?;
            if let Some(traced) = traced {
                traced.finish(other, event.sequence, Err("Stream::wait"));
            }
            self.timeline.advance();
        }
        Ok(())
    }

    fn enqueue_wait(
        &self,
        waited: &mut Frontier,
        other: &Timeline,
        event: &RecordedEvent,
    ) -> Result<()> {
        let health = &self.timeline.health;
        if health.remote.is_pending(event.remote_ticket) {
            self.timeline.record_fence(event.remote_ticket)?;
        }
        // SAFETY: the event is recorded, and by this backend: allocations never cross one, and users'
        // events are checked.
        health.watch(unsafe { self.native.wait(event.native()) })?;
        waited.forget_finished();
        waited.advance(other, event.sequence);
        Ok(())
    }

    /// Locks the queue. Every submission that had begun is published by then.
    pub(crate) fn lock(&self) -> QueueGuard<'_> {
        QueueGuard { queue: self, waited: self.waited.lock() }
    }

    /// Resets the stream for a new owner, who gets none of the previous owner's errors.
    pub(crate) fn change_owner(&self) {
        let _queue_guard = self.waited.lock();
        self.timeline.change_owner();
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let timeline = &self.timeline;
        timeline.health.check()?;
        let sequence = timeline.submitted();
        let _blocked = trace::begin_blocking(Ok((timeline, sequence)));
        // SAFETY: the device is open, and no lock is held.
        timeline.health.watch(unsafe { self.native.synchronize() })?;
        timeline.mark_complete(sequence);
        timeline.report_error(Some(sequence))
    }
}

/// Puts one operation in the history of each allocation that it uses.
struct Publisher<'a> {
    timeline: &'a Timeline,
    sequence: u64,
    needs_event: bool,
}

impl<'a> Publisher<'a> {
    #[inline(always)]
    fn new(timeline: &'a Timeline) -> Self {
        Self { timeline, sequence: timeline.advance(), needs_event: false }
    }

    #[inline(always)]
    fn finish(self) {
        if self.needs_event {
            // This event is only an optimization. If it fails, the operation that needs it retries
            // and reports the error.
            _ = self.timeline.record_event(EventKind::Ordering);
        }
    }

    #[inline(always)]
    fn add_use(&mut self, used: Use<'_>, tracking: &mut Tracking) {
        tracking.history.publish(&used.span.range(), used.access, self.timeline, self.sequence);
        self.needs_event |= tracking.eager_events.record_use();
    }
}

/// A locked queue, for an operation whose memory this thread has claimed.
pub(crate) struct QueueGuard<'a> {
    queue: &'a Queue,
    waited: MutexGuard<'a, Frontier>,
}

impl QueueGuard<'_> {
    /// Orders the stream after `after`, and after whatever conflicts with `uses`.
    pub(crate) fn order_after(&mut self, uses: &[Use<'_>], after: &Frontier) -> Result<()> {
        self.queue.wait_for_conflicts(
            &mut self.waited,
            &mut LockedAllocations::new(uses),
            Some(after),
        )
    }

    /// Publishes the enqueued work as one operation with `uses`, and returns its sequence number.
    pub(crate) fn publish(&mut self, uses: &[Use<'_>]) -> u64 {
        let timeline = &self.queue.timeline;
        let sequence = timeline.advance();
        LockedAllocations::new(uses).for_each(|Use { span, access }, tracking| {
            tracking.history.add(&span.range(), access, timeline, sequence);
        });
        sequence
    }
}

/// Decides which uses of an allocation are followed by an event at once.
///
/// An event recorded only at a conflict also covers the unrelated work since, which would serialize
/// double buffering. So after a conflict, each use gets an event, for twice the longest observed
/// gap between conflicts. Buffers that conflict once, such as uploaded weights, soon stop getting
/// events.
#[derive(Default)]
pub(crate) struct EagerEvents {
    uses_since_conflict: u16,
    eager_use_count: u16,
}

impl EagerEvents {
    const MAX_GAP: u16 = 256;

    pub(super) fn record_conflict(&mut self) {
        let gap = std::mem::take(&mut self.uses_since_conflict);
        self.eager_use_count =
            if gap > Self::MAX_GAP { 4 } else { self.eager_use_count.max(2 * gap).max(4) };
    }

    /// Returns whether this use gets an event.
    #[inline]
    fn record_use(&mut self) -> bool {
        self.uses_since_conflict = self.uses_since_conflict.saturating_add(1);
        self.uses_since_conflict <= self.eager_use_count
    }
}
