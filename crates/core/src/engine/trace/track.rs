//! A stream's traced operations and waits, from their submission until their times are read.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, OnceLock};

use super::describe::{BufferUse, Description};
use super::event::{Args, Time, TrackId};
use super::host::{Scope, get_thread_track};
use super::resolve::Clock;
use super::{Session, is_on};
use crate::basics::mutex::Mutex;
use crate::basics::{Access, rank, unique_id};
use crate::engine::{RecordedEvent, Timeline, Use};

/// A program that never waits observes no completion, so completion is polled once per this many
/// operations.
const POLL_PERIOD: u64 = 1024;

/// While a stream has this many operations pending, further ones are not timed.
const MAX_PENDING: usize = 16384;

/// The most waits that are shown before one operation.
const MAX_WAITS: usize = 64;

pub(super) struct Track {
    pub(super) id: TrackId,
    pub(super) timeline: Timeline,
    pub(super) state: Mutex<State, rank::TraceTrack>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) pending: VecDeque<Pending>,
    /// The waits that precede the next operation.
    waits: Vec<Wait>,
    submission_count: u64,
    /// The last sequence number that the host waited for, and when that wait ended.
    pub(super) seen: (u64, Time),
    pub(super) clock: Option<Clock>,
}

pub(super) struct Operation {
    pub(super) description: Description,
    /// Rises in the order of submission, across all streams.
    pub(super) number: u64,
    pub(super) track: TrackId,
    pub(super) sequence: u64,
    /// Its start and end, once they have been read.
    pub(super) times: OnceLock<[Time; 2]>,
}

/// A timed event, and the host's time just before it was recorded.
pub(super) struct Timestamp {
    pub(super) event: RecordedEvent,
    pub(super) recorded: Time,
}

pub(super) struct Pending {
    pub(super) operation: Arc<Operation>,
    pub(super) timestamps: [Timestamp; 2],
    pub(super) waits: Vec<Wait>,
    /// The host's slice for its submission.
    pub(super) call: (TrackId, Time),
}

pub(super) struct Wait {
    pub(super) timestamps: [Timestamp; 2],
    /// The other stream's operation, unless that came before the trace.
    pub(super) source: Option<Arc<Operation>>,
    pub(super) args: Args,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.description.fmt(f)
    }
}

impl Track {
    pub(super) fn new(id: TrackId, timeline: Timeline) -> Self {
        Self { id, timeline, state: Mutex::default() }
    }

    fn record_timestamp(&self, session: &Session) -> Option<Timestamp> {
        let recorded = session.now();
        // If the stream has failed, the operation itself reports the error.
        Some(Timestamp { event: self.timeline.record_timestamp().ok()?, recorded })
    }

    /// The last pending operation that `sequence` covers.
    pub(super) fn find_operation(&self, sequence: u64) -> Option<Arc<Operation>> {
        let pending = &self.state.lock().pending;
        let covered = pending.partition_point(|entry| entry.operation.sequence <= sequence);
        Some(pending[covered.checked_sub(1)?].operation.clone())
    }

    pub(super) fn mark_complete(&self, sequence: u64, time: Time) {
        self.state.lock().seen = (sequence, time);
    }

    /// Whether there is nothing more to wait for.
    pub(super) fn has_drained(&self) -> bool {
        let last = self.state.lock().pending.back().map(|last| last.operation.sequence);
        let last = last.unwrap_or(0).min(self.timeline.submitted());
        self.timeline.health.is_lost() || self.timeline.poll_deferring_errors(last)
    }

    /// Keeps the pending operations bounded. Returns whether another can be added.
    fn try_reserve(&self, session: &Session) -> bool {
        let mut state = self.state.lock();
        state.submission_count += 1;
        let pending = state.pending.len();
        if state.submission_count.is_multiple_of(POLL_PERIOD) && pending as u64 >= POLL_PERIOD / 2 {
            // From the middle towards the oldest, until one has ended.
            let ends = (1..=pending.ilog2())
                .map(|halvings| &state.pending[pending >> halvings].timestamps[1]);
            let polled = ends
                .map(|end| self.timeline.poll_event(&end.event))
                .find(|result| *result != Ok(false));
            if let Some(Err(error)) = polled {
                self.timeline.defer_error(None, error);
            }
        }
        drop(state);
        if pending >= MAX_PENDING {
            session.resolve();
        }
        self.state.lock().pending.len() < MAX_PENDING
    }
}

/// An operation that is being enqueued. If this is dropped instead of finished, it never ran.
pub(crate) struct TracedOperation {
    description: Description,
    started: Option<(Arc<Session>, Arc<Track>, Timestamp)>,
    call: Scope,
}

impl TracedOperation {
    /// `describe` is called only if tracing is active.
    #[inline(always)]
    pub(crate) fn start(
        timeline: &Timeline,
        describe: impl FnOnce() -> Option<Description>,
    ) -> Option<Self> {
        is_on().then(describe).flatten().map(|description| Self::new(timeline, description))
    }

    #[cold]
    fn new(timeline: &Timeline, description: Description) -> Self {
        let mut call = Scope::open("submit", description.name.clone().into());
        call.set("site", || description.site.to_string());
        let started = Session::current().and_then(|session| {
            let track = session.get_or_create_track(timeline);
            let start = track.try_reserve(&session).then(|| track.record_timestamp(&session))??;
            Some((session, track, start))
        });
        Self { description, started, call }
    }

    pub(crate) fn with(self, key: &'static str, value: &str) -> Self {
        Self { description: self.description.with(key, value), ..self }
    }

    /// The operation belongs to the stream's next sequence number. The caller holds the queue's
    /// lock.
    pub(crate) fn finish(self) {
        let timed = self.started.and_then(|(session, track, start)| {
            Some((track.record_timestamp(&session)?, session, track, start))
        });
        let Some((end, session, track, start)) = timed else {
            Session::current().inspect(|session| session.add_untimed(&self.description));
            return;
        };
        let operation = Arc::new(Operation {
            description: self.description,
            number: unique_id(),
            track: track.id,
            sequence: track.timeline.submitted() + 1,
            times: OnceLock::new(),
        });
        let call = (get_thread_track(&session), self.call.start());
        let mut state = track.state.lock();
        let waits = std::mem::take(&mut state.waits);
        state.pending.push_back(Pending { operation, timestamps: [start, end], waits, call });
    }
}

/// A use that must come after the operation `sequence` of another stream.
pub(crate) struct Conflict<'a> {
    pub(crate) used: Use<'a>,
    pub(crate) sequence: u64,
    /// Whether that operation wrote the memory.
    pub(crate) is_after_write: bool,
}

/// A wait for another stream that is being enqueued.
pub(crate) struct TracedWait(Arc<Session>, Arc<Track>, Timestamp);

impl TracedWait {
    #[inline]
    pub(crate) fn start(timeline: &Timeline) -> Option<Self> {
        let session = Session::current()?;
        let track = session.get_or_create_track(timeline);
        let has_capacity = track.state.lock().waits.len() < MAX_WAITS;
        let start = has_capacity.then(|| track.record_timestamp(&session))??;
        Some(Self(session, track, start))
    }

    /// The wait was for `other`'s event with sequence number `covered`. `cause` is a conflict, or
    /// else a textual reason.
    pub(crate) fn finish(
        self,
        other: &Timeline,
        covered: u64,
        cause: Result<Conflict<'_>, &'static str>,
    ) {
        let Self(session, track, start) = self;
        let Some(end) = track.record_timestamp(&session) else { return };
        let sequence = cause.as_ref().map_or(covered, |conflict| conflict.sequence);
        let source = session.find_track(other.id).and_then(|other| other.find_operation(sequence));
        let after = source.as_ref().map_or("earlier work".into(), ToString::to_string);
        let stream = format!("stream {} of {}", other.id, other.device_name);
        let mut args = vec![("after", after.into()), ("stream", stream.into())];
        match cause {
            Ok(conflict) => args.extend(conflict.to_args(source.as_deref())),
            Err(reason) => args.push(("why", reason.into())),
        }
        args.extend(
            (covered > sequence).then(|| ("later operations covered", (covered - sequence).into())),
        );
        track.state.lock().waits.push(Wait { timestamps: [start, end], source, args });
    }
}

impl Conflict<'_> {
    fn to_args(&self, source: Option<&Operation>) -> Args {
        let used = BufferUse::new(self.used);
        let find_overlap = |source_use: &BufferUse| {
            let range = used.range.start.max(source_use.range.start)
                ..used.range.end.min(source_use.range.end);
            let conflicts = [used.access, source_use.access].contains(&Access::Write);
            (source_use.allocation.ptr_eq(&used.allocation) && conflicts && !range.is_empty())
                .then_some(range)
        };
        let source = source.map(|source| &source.description);
        let range = source.and_then(|source| source.buffers.iter().find_map(find_overlap));
        let is_known = |description: &Description| {
            description.buffers.iter().any(|buffer| buffer.allocation.ptr_eq(&used.allocation))
        };
        let reason = match (used.access, self.is_after_write) {
            _ if source
                .is_some_and(|description| description.unlisted == 0 && !is_known(description)) =>
            {
                "the pool reused the memory"
            }
            (Access::Read, _) => "read after write",
            (_, true) => "write after write",
            (_, false) => "write after read",
        };
        let bytes = format!("{:?}", range.unwrap_or(used.range));
        vec![("why", reason.into()), ("buffer", used.name.into()), ("bytes", bytes.into())]
    }
}
