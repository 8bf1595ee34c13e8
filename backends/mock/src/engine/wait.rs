//! The host's side: blocking, polling, and keeping queues short.

use std::time::{Duration, Instant};

use corral_core::Result;
use parking_lot::MutexGuard;

use super::Step;
use super::scheduler::CALLBACK_GRACE_PERIOD;
use super::stream_queue::Running;
use crate::Schedule;
use crate::check::{Clock, Position};
use crate::collective::Awaited;
use crate::system::{State, System};

/// As on a real driver, enqueueing pauses while a queue is this long, until it has halved.
const QUEUE_DEPTH: usize = 4096;
/// A non-blocking call stops waiting for a job after this time, since the job may be waiting for
/// the host.
const JOB_TIMEOUT: Duration = Duration::from_secs(1);
/// In a deferred schedule, this many queries in a row count as a wait.
const POLLS_PER_WAIT: u32 = 3;

type Guard<'a> = MutexGuard<'a, State>;

impl System {
    /// Blocks until `target` is reached, and returns the findings that its `clock` covers.
    pub(crate) fn wait(&self, mut state: Guard<'_>, target: Position, clock: &Clock) -> Result<()> {
        state.scheduler.request(target);
        self.wake_workers(&mut state);
        let mut start_time = Instant::now();
        while !state.is_resolved(target) {
            state = self.wait_for_progress(state, Some(target));
            if let Some(limit) = self.config.time_limit()
                && start_time.elapsed() >= limit
                && !state.is_resolved(target)
                && self.break_deadlock(&mut state, target, limit)
            {
                start_time = Instant::now();
            }
        }
        state.complete_wait(target, clock)
    }

    pub(crate) fn poll(
        &self,
        mut state: Guard<'_>,
        target: Position,
        clock: &Clock,
    ) -> Result<bool> {
        if !state.is_resolved(target) {
            let scheduler = &mut state.scheduler;
            let poll_count = &mut scheduler.queues[target.queue].poll_count;
            *poll_count = poll_count.saturating_add(1);
            let poll_count = *poll_count;
            match self.config.schedule {
                Schedule::Deferred if poll_count >= POLLS_PER_WAIT => {
                    scheduler.request(target);
                    self.wake_workers(&mut state);
                }
                // Wait for the started jobs, so that the result does not depend on timing.
                Schedule::Seeded(_) => {
                    scheduler.job_budget = scheduler.rng.u64(..1 << poll_count.min(20));
                    state = self.wait_while_running(state, None, CALLBACK_GRACE_PERIOD);
                    state.scheduler.job_budget = 0;
                }
                _ => {}
            }
        }
        if !state.is_resolved(target) {
            return Ok(false);
        }
        state.complete_wait(target, clock).map(|()| true)
    }

    /// Ends an enqueueing call: starts the work if it is due, and keeps the host from running ahead
    /// without bound.
    pub(crate) fn finish_enqueue(&self, mut state: Guard<'_>, queue: usize) {
        if state.scheduler.queues[queue].steps.len() <= QUEUE_DEPTH {
            return self.wake_workers(&mut state);
        }
        let mut half = state.scheduler.get_end_position(queue);
        half.count -= QUEUE_DEPTH as u64 / 2;
        state.scheduler.request(half);
        // The caller may hold a lock that a callback needs, so no callback is waited for.
        drop(self.wait_while_running(state, Some(half), Duration::ZERO));
    }

    /// Runs all work that is not held or behind a callback. Returns false if `deadline` passes first.
    pub(crate) fn drain_until(&self, deadline: Instant) -> bool {
        let mut state = self.lock();
        state.scheduler.queues.iter_mut().for_each(|queue| queue.requested = queue.submitted);
        self.wake_workers(&mut state);
        // A callback may be waiting for the host, or may be the caller.
        let is_active =
            |job: Running| !job.is_callback || job.since.elapsed() < CALLBACK_GRACE_PERIOD;
        while state.scheduler.next().is_some()
            || state.scheduler.busy_queues().filter_map(|queue| queue.running).any(is_active)
        {
            if Instant::now() >= deadline {
                return false;
            }
            state = self.wait_for_progress(state, None);
        }
        true
    }

    /// Waits until `target`, but only for as long as jobs keep running.
    fn wait_while_running<'a>(
        &self,
        mut state: Guard<'a>,
        target: Option<Position>,
        callback_timeout: Duration,
    ) -> Guard<'a> {
        self.wake_workers(&mut state);
        let is_active = |job: Running| {
            job.since.elapsed() < if job.is_callback { callback_timeout } else { JOB_TIMEOUT }
        };
        while !target.is_some_and(|target| state.is_resolved(target))
            && (state.scheduler.next().is_some()
                || state.scheduler.busy_queues().filter_map(|queue| queue.running).any(is_active))
        {
            state = self.wait_for_progress(state, None);
        }
        state
    }

    /// Sleeps until `target` (or any progress, if there is none), or for a short while.
    fn wait_for_progress<'a>(&self, mut state: Guard<'a>, target: Option<Position>) -> Guard<'a> {
        state.waiters.push(target);
        self.progress.wait_for(&mut state, CALLBACK_GRACE_PERIOD / 2);
        if let Some(index) = state.waiters.iter().position(|waiter| *waiter == target) {
            state.waiters.swap_remove(index);
        }
        state
    }

    /// Breaks a deadlock that only the host could resolve. Returns whether there was one.
    fn break_deadlock(&self, state: &mut State, target: Position, limit: Duration) -> bool {
        let awaited_stream = state.scheduler.queues[target.queue].stream;
        let cause = state.scheduler.find_blocking_queue(target.queue);
        let queue = &mut state.scheduler.queues[cause];
        let stream = queue.stream;
        let heading =
            format!("deadlock\n  the host has waited {limit:?} for stream {awaited_stream}");
        match (queue.running, queue.steps.front()) {
            (None, Some(&Step::Hold(hold))) => {
                let Some(index) = queue.holds.iter().position(|(id, _)| *id == hold) else {
                    return false;
                };
                let (_, site) = queue.holds.remove(index);
                let text =
                    format!("{heading}\n  stream {stream} was held at {site}, and is now released");
                state.findings.add(target, text);
            }
            (None, Some(Step::Rendezvous(participant))) => {
                let reason = match participant.find_dependency(|_| true) {
                    Some(Awaited::Rank(rank)) => {
                        format!("rank {rank} has made no matching call")
                    }
                    _ => "its peer rank is waiting for it: a circular wait".into(),
                };
                participant.release();
                state.findings.add(target, format!("{heading}\n  {participant}\n  {reason}"));
            }
            // A callback cannot be cancelled, and its accesses cannot be reported as complete.
            (Some(Running { since, is_callback: true, site }), _) if since.elapsed() >= limit => {
                let error = error!(
                    DeviceLost,
                    "{heading}\n  callback on stream {stream} at {site} has not returned"
                );
                let device = queue.device;
                state.mark_lost(device, &error);
            }
            _ => return false,
        }
        self.wake_workers(state);
        true
    }
}

impl State {
    /// Whether `position` is reached or its device is lost.
    pub(super) fn is_resolved(&self, position: Position) -> bool {
        self.scheduler.has_reached(position) || self.get_loss_error(position.queue).is_some()
    }

    fn complete_wait(&mut self, target: Position, clock: &Clock) -> Result<()> {
        if let Some(error) = self.get_loss_error(target.queue) {
            return Err(error.clone());
        }
        self.host.join(clock);
        self.findings.take(|position| clock.covers(position))
    }
}
