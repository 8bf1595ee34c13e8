//! Chooses which queue's job runs next.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::stream_queue::{Running, Step, StreamQueue};
use crate::Schedule;
use crate::check::Position;
use crate::collective::Awaited;
use crate::operation::Job;

/// A callback that takes longer than this counts as blocked, and a seeded run starts other jobs
/// concurrently.
pub(super) const CALLBACK_GRACE_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Scheduler {
    schedule: Schedule,
    pub queues: Vec<StreamQueue>,
    /// The queues that have steps.
    busy: Vec<usize>,
    unused: Vec<usize>,
    stream_count: usize,
    /// Steps ever added, on all queues.
    pub step_count: u64,
    /// Jobs that a seeded run may start without a request from the host.
    pub job_budget: u64,
    pub rng: Rng,
    /// Queues keep their priorities for this many jobs, on average. Drawn once, so that some seeds
    /// interleave finely and others let one stream run far ahead.
    reprioritize_period: u32,
}

impl Scheduler {
    pub fn new(schedule: Schedule) -> Self {
        let mut rng = Rng::with_seed(if let Schedule::Seeded(seed) = schedule { seed } else { 0 });
        Self {
            schedule,
            queues: Vec::new(),
            busy: Vec::new(),
            unused: Vec::new(),
            stream_count: 0,
            step_count: 0,
            job_budget: 0,
            reprioritize_period: [1, 1, 4, 32][rng.u32(..4) as usize],
            rng,
        }
    }

    pub fn open_queue(&mut self, device: usize) -> usize {
        let index = self.unused.pop().unwrap_or_else(|| {
            self.queues.push(StreamQueue::default());
            self.queues.len() - 1
        });
        self.stream_count += 1;
        let queue = &mut self.queues[index];
        queue.stream = self.stream_count;
        queue.device = device;
        queue.handle_count = 1;
        queue.priority = self.rng.u32(..);
        index
    }

    /// Releases one handle. After the last one, the queue drains and becomes available for reuse.
    pub fn close_queue(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        queue.handle_count -= 1;
        if queue.handle_count == 0 {
            queue.requested = queue.submitted;
            queue.holds.clear();
            if queue.completed == queue.submitted {
                self.unused.push(index);
            }
        }
    }

    /// The queue of a live stream.
    pub fn find_queue(&self, stream: usize) -> Option<usize> {
        self.queues.iter().position(|queue| queue.stream == stream && queue.handle_count > 0)
    }

    pub fn get_end_position(&self, queue: usize) -> Position {
        Position { queue, count: self.queues[queue].submitted }
    }

    pub fn has_reached(&self, position: Position) -> bool {
        self.queues[position.queue].completed >= position.count
    }

    pub fn request(&mut self, position: Position) {
        let requested = &mut self.queues[position.queue].requested;
        *requested = position.count.max(*requested);
    }

    pub fn push(&mut self, index: usize, step: Step) -> Position {
        let queue = &mut self.queues[index];
        if !self.busy.contains(&index) {
            self.busy.push(index);
        }
        self.step_count += 1;
        queue.submitted += 1;
        queue.poll_count = 0;
        if matches!(&step, Step::Run(job) if job.task.is_callback()) {
            queue.last_callback = queue.submitted;
        }
        queue.steps.push_back(step);
        let position = Position { queue: index, count: queue.submitted };
        queue.clock.include(position);
        position
    }

    /// Retires every unblocked step that is not a job, and propagates requests along waits.
    pub fn advance(&mut self) {
        let mut changed = true;
        while changed {
            changed = false;
            for slot in 0..self.busy.len() {
                while self.advance_queue(self.busy[slot]) {
                    changed = true;
                }
            }
        }
        let Self { queues, busy, unused, .. } = self;
        busy.retain(|&index| {
            let queue = &queues[index];
            if queue.handle_count == 0 && queue.completed == queue.submitted {
                unused.push(index);
            }
            queue.is_busy()
        });
    }

    fn advance_queue(&mut self, index: usize) -> bool {
        let queue = &self.queues[index];
        if let Some(other) = self.find_dependency(queue) {
            let is_new_request =
                queue.is_requested() && self.queues[other.queue].requested < other.count;
            if is_new_request {
                self.request(other);
            }
            return is_new_request;
        }
        match queue.steps.front().filter(|_| queue.running.is_none()) {
            None | Some(Step::Run(_)) => return false,
            Some(Step::Hold(hold)) if queue.holds.iter().any(|(id, _)| id == hold) => return false,
            Some(Step::Rendezvous(participant))
                if participant.find_dependency(|_| true).is_some() =>
            {
                return false;
            }
            Some(Step::Timestamp(timestamp)) => _ = timestamp.set(Instant::now()),
            Some(Step::Hold(_) | Step::Wait(_) | Step::Rendezvous(_) | Step::Skip) => {}
        }
        let queue = &mut self.queues[index];
        queue.steps.pop_front();
        queue.completed += 1;
        true
    }

    /// The position that the head of `queue` is blocked on, if any.
    pub fn find_dependency(&self, queue: &StreamQueue) -> Option<Position> {
        match queue.steps.front().filter(|_| queue.running.is_none())? {
            &Step::Wait(other) => (!self.has_reached(other)).then_some(other),
            Step::Rendezvous(participant) => {
                match participant.find_dependency(|position| self.has_reached(position))? {
                    Awaited::Deposit(other) => Some(other),
                    Awaited::Rank(_) => None,
                }
            }
            _ => None,
        }
    }

    pub fn busy_queues(&self) -> impl Iterator<Item = &StreamQueue> {
        self.busy.iter().map(|&index| &self.queues[index])
    }

    /// The queue whose job should start now. This draws no random number, so the timing of the call
    /// cannot affect a seeded run.
    pub fn next(&self) -> Option<usize> {
        let mut ready = self.busy.iter().copied().filter(|&i| self.queues[i].has_job_ready());
        match self.schedule {
            Schedule::Eager => ready.next(),
            Schedule::Deferred => ready.find(|&index| self.queues[index].is_requested()),
            Schedule::Seeded(_) => {
                let has_demand =
                    self.job_budget > 0 || self.busy_queues().any(StreamQueue::is_requested);
                let mut running = self.busy_queues().filter_map(|queue| queue.running);
                let can_start = running
                    .all(|job| job.is_callback && job.since.elapsed() >= CALLBACK_GRACE_PERIOD);
                ready
                    .filter(|_| has_demand && can_start)
                    .max_by_key(|&i| (self.queues[i].priority, i))
            }
        }
    }

    /// Takes the job at the head of a queue, with the seed for its own choices in a seeded run.
    pub fn start(&mut self, index: usize) -> Option<(Box<Job>, Option<u64>)> {
        let queue = &mut self.queues[index];
        let Some(Step::Run(job)) = queue.steps.pop_front() else { return None };
        let is_callback = job.task.is_callback();
        let site = job.task.operation.site;
        queue.running = Some(Running { since: Instant::now(), is_callback, site });
        if !matches!(self.schedule, Schedule::Seeded(_)) {
            return Some((job, None));
        }
        self.job_budget = self.job_budget.saturating_sub(1);
        if self.rng.u32(..self.reprioritize_period) == 0 {
            self.busy.iter().for_each(|&index| self.queues[index].priority = self.rng.u32(..));
        }
        Some((job, Some(self.rng.u64(..))))
    }

    /// Whether a lazy schedule has an unfinished callback, in which case a job can become runnable
    /// through a timeout alone.
    pub fn has_pending_lazy_callback(&self) -> bool {
        self.schedule != Schedule::Eager
            && self.busy_queues().any(|queue| queue.completed < queue.last_callback)
    }

    /// Requests all callbacks, since the host may be waiting for one outside the mock.
    pub fn request_callbacks(&mut self) {
        for &index in &self.busy {
            let queue = &mut self.queues[index];
            queue.requested = queue.requested.max(queue.last_callback);
        }
    }

    /// The last queue in the chain of waits that starts at `queue`. Only collectives can form a
    /// cycle; in that case, a queue of the cycle that waits at a rendezvous.
    pub fn find_blocking_queue(&self, queue: usize) -> usize {
        let next = |&queue: &usize| Some(self.find_dependency(&self.queues[queue])?.queue);
        let chain: Vec<_> =
            std::iter::successors(Some(queue), next).take(2 * self.queues.len()).collect();
        let last = chain[chain.len() - 1];
        let is_at_rendezvous = |&&queue: &&usize| {
            matches!(self.queues[queue].steps.front(), Some(Step::Rendezvous(_)))
        };
        next(&last).and_then(|_| chain.iter().rfind(is_at_rendezvous).copied()).unwrap_or(last)
    }
}
