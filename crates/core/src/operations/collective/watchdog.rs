//! Converts hangs into errors: a thread monitors a communicator while it has pending groups.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use crate::backend::collective;
use crate::basics::mutex::Mutex;
use crate::basics::{Error, ErrorKind, Result, error, process, rank, unique_id};
use crate::engine::{Abort, Allocation, RecordedEvent, RemoteTicket, Timeline};

/// The polling interval for another rank's failure.
const REMOTE_INTERVAL: Duration = Duration::from_millis(100);
/// The polling interval without remote ranks. Frequent polling would only disturb the mock's seeded
/// schedules.
const LOCAL_INTERVAL: Duration = Duration::from_secs(5);
/// Above this many pending groups, a submission polls for finished ones, so that their events are
/// reused.
const MAX_BACKLOG: usize = 64;

pub(super) struct Watchdog {
    pub(super) has_remote_ranks: bool,
    timeout: Duration,
    cause: OnceLock<Error>,
    state: Mutex<State, rank::Watchdog>,
    pub(super) native: Box<dyn collective::Communicator>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    groups: VecDeque<Arc<PendingGroup>>,
    /// The streams of a group that is being enqueued.
    enqueueing: Vec<Timeline>,
    /// The submission record of that group.
    submission: Submission,
    is_monitored: bool,
}

/// The information that an abort needs to track a group's data.
#[derive(Default)]
struct Submission {
    /// A [`unique_id`] from just before the group was enqueued.
    time: u64,
    outputs: Vec<Weak<Allocation>>,
}

type Events = Vec<(Timeline, Arc<RecordedEvent>)>;

/// A group that has been enqueued.
pub(super) struct PendingGroup {
    starts: Events,
    ends: Events,
    /// When all its streams were first seen to have reached it.
    started: OnceLock<Instant>,
    submission: Submission,
    _ticket: Option<RemoteTicket>,
}

impl PendingGroup {
    pub(super) fn new(starts: Events, ends: Events, ticket: Option<RemoteTicket>) -> Self {
        Self {
            starts,
            ends,
            started: OnceLock::new(),
            submission: Submission::default(),
            _ticket: ticket,
        }
    }

    fn is_pending(&self) -> bool {
        self.ends.iter().any(|(timeline, event)| timeline.is_pending(event.sequence))
    }
}

/// Whether all of `events` are complete. It fails only for a lost device; a stream keeps other
/// failures for its next wait.
fn poll_events(events: &Events) -> Result<bool> {
    events.iter().try_fold(true, |are_complete, (timeline, event)| {
        timeline.health.check()?;
        let result = timeline.poll_event(event).map_err(|error| timeline.defer_error(None, error));
        Ok(are_complete && result == Ok(true))
    })
}

/// A group between its last check and its enqueueing.
pub(super) struct Enqueueing<'a>(&'a Arc<Watchdog>);

impl Enqueueing<'_> {
    /// Watches the group. If it was not wholly enqueued, the ranks no longer agree, so this aborts.
    pub(super) fn finish(self, group: Result<PendingGroup>) -> Result<()> {
        let watchdog = self.0;
        let result = group.and_then(|group| watchdog.add(group));
        if let Err(error) = &result {
            watchdog.abort(error.clone())?;
        }
        watchdog.state.lock().enqueueing.clear();
        result.or_else(|_| watchdog.check())
    }
}

impl Watchdog {
    pub(super) fn new(
        native: Box<dyn collective::Communicator>,
        timeout: Duration,
        has_remote_ranks: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            has_remote_ranks,
            timeout,
            cause: OnceLock::new(),
            state: Mutex::default(),
            native,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        self.cause.get().map_or(Ok(()), |cause| Err(cause.clone()))
    }

    pub(super) fn begin(
        self: &Arc<Self>,
        streams: Vec<Timeline>,
        outputs: Vec<Weak<Allocation>>,
    ) -> Result<Enqueueing<'_>> {
        let mut state = self.state.lock();
        self.check()?;
        state.enqueueing = streams;
        state.submission = Submission { time: unique_id(), outputs };
        Ok(Enqueueing(self))
    }

    fn add(self: &Arc<Self>, group: PendingGroup) -> Result<()> {
        let mut state = self.state.lock();
        let submission = Submission {
            outputs: std::mem::take(&mut state.submission.outputs),
            ..state.submission
        };
        state.groups.push_back(Arc::new(PendingGroup { submission, ..group }));
        if !state.is_monitored {
            let interval = if self.has_remote_ranks { REMOTE_INTERVAL } else { LOCAL_INTERVAL };
            let interval = interval.min(self.timeout / 4);
            let watchdog = Arc::downgrade(self);
            let poll_groups =
                move || watchdog.upgrade().is_some_and(|watchdog| watchdog.poll_groups());
            let run = move || {
                std::thread::sleep(interval);
                while process::run_unless_exiting(&poll_groups) == Some(true) {
                    std::thread::sleep(interval);
                }
            };
            let thread = std::thread::Builder::new().name("corral-watchdog".into());
            thread
                .spawn(run)
                .map_err(|cause| error!(Driver, "no thread could be started: {cause}"))?;
            state.is_monitored = true;
        }
        Ok(())
    }

    pub(super) fn prune_finished(&self) {
        let mut state = self.state.lock();
        while state.groups.pop_front_if(|group| !group.is_pending()).is_some() {}
        if state.groups.len() >= MAX_BACKLOG {
            drop(state);
            _ = self.find_oldest_unfinished();
        }
    }

    /// Forgets the groups that have finished, up to the first that has not.
    fn find_oldest_unfinished(&self) -> Result<Option<Arc<PendingGroup>>> {
        loop {
            let oldest = self.state.lock().groups.front().cloned();
            match oldest {
                Some(group) if !group.is_pending() || poll_events(&group.ends)? => {
                    self.state.lock().groups.pop_front_if(|front| Arc::ptr_eq(front, &group));
                }
                unfinished => return Ok(unfinished),
            }
        }
    }

    /// Checks the oldest pending group. Returns whether any group is still pending.
    fn poll_groups(&self) -> bool {
        match self.find_oldest_unfinished() {
            Ok(Some(group)) if self.check().is_ok() => {
                _ = self.check_progress(&group).or_else(|cause| self.abort(cause));
            }
            Ok(_) => {}
            Err(lost) => {
                _ = self.abort(lost);
                self.state.lock().groups.clear();
            }
        }
        let mut state = self.state.lock();
        state.is_monitored = !state.groups.is_empty();
        state.is_monitored
    }

    fn check_progress(&self, group: &PendingGroup) -> Result<()> {
        self.native.check()?;
        match group.started.get() {
            Some(started) if started.elapsed() >= self.timeout => Err(error!(
                Timeout,
                "a group of collectives was still waiting after {:?}; another rank has failed, or \
                 has not made the same calls",
                self.timeout
            )),
            None if poll_events(&group.starts)? => Ok(_ = group.started.set(Instant::now())),
            _ => Ok(()),
        }
    }

    pub(super) fn abort(&self, cause: Error) -> Result<()> {
        let streams = {
            let state = self.state.lock();
            let cause = match cause.kind() {
                ErrorKind::Aborted => cause,
                // The other members still work.
                ErrorKind::DeviceLost => error!(Aborted, "the communicator was aborted: {cause}"),
                _ => cause.context("the communicator was aborted"),
            };
            let first = self.cause.set(cause.clone()).is_ok();
            let groups = state.groups.iter().filter(|group| group.is_pending());
            let submissions =
                groups.clone().map(|group| &group.submission).chain([&state.submission]);
            let since = submissions.clone().map(|submission| submission.time).min().unwrap_or(0);
            let outputs =
                submissions.flat_map(|submission| submission.outputs.iter().cloned()).collect();
            let streams = groups.flat_map(|group| &group.ends).map(|(timeline, _)| timeline);
            let streams: Vec<_> = streams.chain(&state.enqueueing).cloned().collect();
            // Recorded before any thread unblocks the streams, so that no wait treats their results
            // as valid.
            let abort = Abort { id: unique_id(), cause, outputs };
            streams
                .iter()
                .filter(|_| first)
                .for_each(|stream| stream.health.aborts.add(&abort, since));
            streams
        };
        // SAFETY: it may be called at any time, and the groups' memory is kept until they end.
        let aborted = unsafe { self.native.abort() };
        streams.iter().fold(aborted, |aborted, stream| stream.health.watch(aborted))
    }
}

/// A dropped communicator, which a member's device keeps until its groups are complete.
pub(super) struct Retired(pub(super) Arc<Watchdog>);

impl Drop for Retired {
    fn drop(&mut self) {
        self.0.state.lock().groups.clear();
    }
}
