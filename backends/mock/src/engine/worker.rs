//! The threads that run jobs. They start when there is work, and end when there is none.

use std::sync::Arc;
use std::thread;

use parking_lot::MutexGuard;

use super::scheduler::CALLBACK_GRACE_PERIOD;
use crate::check::Position;
use crate::system::{State, System};

/// Kernels without barriers run on this stack, as do users' callbacks.
const STACK_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Workers {
    idle: usize,
    /// Whether a worker has been woken or spawned, and has not yet checked for work.
    is_starting: bool,
}

impl System {
    /// Retires unblocked steps, and wakes workers and waiters. Call it after every change to the
    /// queues.
    pub(crate) fn wake_workers(&self, state: &mut State) {
        self.advance_queues(state);
        self.spawn_worker(state);
    }

    fn advance_queues(&self, state: &mut State) {
        state.scheduler.advance();
        state.propagate_loss();
        if state
            .waiters
            .iter()
            .any(|waiter| waiter.is_none_or(|position| state.is_resolved(position)))
        {
            self.progress.notify_all();
        }
    }

    fn spawn_worker(&self, state: &mut State) {
        let State { scheduler, workers, .. } = state;
        let needed = scheduler.next().is_some()
            || (workers.idle == 0 && scheduler.has_pending_lazy_callback());
        if !needed || workers.is_starting {
            return;
        }
        workers.is_starting = true;
        if workers.idle > 0 {
            self.work.notify_one();
            return;
        }
        let system = self.to_arc();
        let thread = thread::Builder::new().name("corral-mock".into()).stack_size(STACK_BYTES);
        if let Err(cause) = thread.spawn(move || system.run_worker()) {
            workers.is_starting = false;
            let error = error!(DeviceLost, "the mock could not start a thread: {cause}");
            (0..self.config.devices.len()).for_each(|device| state.mark_lost(device, &error));
            self.progress.notify_all();
        }
    }

    fn run_worker(self: Arc<Self>) {
        let mut state = self.lock();
        state.workers.is_starting = false;
        loop {
            while let Some(queue) = state.scheduler.next() {
                state = self.run_job(state, queue);
            }
            let step_count = state.scheduler.step_count;
            state.workers.idle += 1;
            let timeout = self.work.wait_for(&mut state, CALLBACK_GRACE_PERIOD);
            state.workers.idle -= 1;
            state.workers.is_starting = false;
            if !timeout.timed_out() {
                continue;
            }
            if state.scheduler.step_count == step_count {
                state.scheduler.request_callbacks();
                self.advance_queues(&mut state);
            }
            let is_monitoring =
                state.workers.idle == 0 && state.scheduler.has_pending_lazy_callback();
            if !is_monitoring && state.scheduler.next().is_none() {
                return;
            }
        }
    }

    fn run_job<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
        queue: usize,
    ) -> MutexGuard<'a, State> {
        let Some((job, seed)) = state.scheduler.start(queue) else { return state };
        self.spawn_worker(&mut state);
        drop(state);
        let result = job.run(self, seed);
        // Release the job's resources before its completion becomes visible.
        drop(job);

        let mut state = self.lock();
        let finished = &mut state.scheduler.queues[queue];
        finished.running = None;
        finished.completed += 1;
        let position = Position { queue, count: finished.completed };
        if let Err(text) = result {
            state.findings.add(position, text);
        }
        self.advance_queues(&mut state);
        state
    }
}
