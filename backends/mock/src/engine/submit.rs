//! Enqueues a task, after binding its operands and checking it for races.

use std::sync::Arc;

use corral_core::backend::Region;
use corral_core::{Access, Result};
use smallvec::SmallVec;

use super::Step;
use crate::Call;
use crate::check::{AccessRecord, Position};
use crate::memory::{Binding, InvalidRange, describe_bytes};
use crate::operation::{CheckResult, Job, Operand, Task, describe_operation};
use crate::system::{State, System};

impl System {
    /// Enqueues `task`, or captures it if the queue is capturing.
    pub(crate) fn submit(&self, call: Call, queue: usize, task: Arc<Task>) -> Result<()> {
        let mut state = self.enter_queue(call, queue)?;
        if let Some(entry) = state.calls.last_entry() {
            let operation = &task.operation;
            let outputs = operation.operands.iter().filter(|o| o.role.access() == Access::Write);
            entry.bytes = outputs.map(|output| output.footprint.bytes()).sum();
            entry.operation = Some(operation.name.to_string());
            entry.site = Some(operation.site);
        }
        match &mut state.scheduler.queues[queue].capture {
            Some(capture) => capture.tasks.push(task),
            None => {
                // The task is cloned so that user code is never dropped under the lock.
                self.enqueue(&mut state, queue, &task);
                self.finish_enqueue(state, queue);
            }
        }
        Ok(())
    }

    /// Enqueues `task`. If an operand is not live memory, skips the task and records a finding.
    pub(crate) fn enqueue(&self, state: &mut State, queue: usize, task: &Arc<Task>) {
        let stream = state.scheduler.queues[queue].stream;
        let operands = task.operation.operands.iter();
        let bindings: CheckResult<SmallVec<_, _>> =
            operands.map(|operand| self.bind(state, queue, task, operand)).collect();
        match bindings {
            Ok(bindings) => {
                let job = Box::new(Job { task: task.clone(), bindings, stream });
                if self.config.checks {
                    state.check_races(queue, &job);
                }
                state.scheduler.push(queue, Step::Run(job));
            }
            Err(text) => {
                let position = state.scheduler.push(queue, Step::Skip);
                state.findings.add(position, text);
            }
        }
    }

    fn bind(
        &self,
        state: &State,
        queue: usize,
        task: &Task,
        operand: &Operand,
    ) -> CheckResult<Binding> {
        let hull: Region = operand.footprint.get_bounding_region();
        let queue = &state.scheduler.queues[queue];
        let (heading, buffer, suffix) = match state.memory.bind(hull) {
            Ok(binding) => {
                match binding.allocation.as_ref().and_then(|allocation| allocation.device) {
                    Some(owner_device) if !state.can_access(queue.device, owner_device) => (
                        "access to another device's memory",
                        binding.buffer,
                        ", with peer access off",
                    ),
                    _ => return Ok(binding),
                }
            }
            Err(InvalidRange::Dropped(buffer)) => {
                ("use after free", Some(buffer), ", which was dropped")
            }
            Err(InvalidRange::Freed) => ("use after free", None, ", which were freed"),
            Err(InvalidRange::Overrun(buffer)) => ("overrun", Some(buffer), ""),
            Err(InvalidRange::Unmapped) => ("invalid address", None, ", outside every allocation"),
        };
        let description = describe_operation(&task.operation, Some(queue.stream));
        let verb = operand.role.get_verb();
        let bytes = describe_bytes(hull, buffer.as_deref());
        Err(format!("{heading}\n  {description}\n  {verb} {bytes}{suffix}"))
    }
}

impl State {
    fn check_races(&mut self, queue: usize, job: &Job) {
        let Self { scheduler, history, host, findings, .. } = self;
        let position = Position { queue, count: scheduler.queues[queue].submitted + 1 };
        let clock = &scheduler.queues[queue].clock;
        let is_ordered = |position: Position| {
            position.queue == queue || clock.covers(position) || host.covers(position)
        };
        let mut race = None;
        for (operand, binding) in job.bindings.iter().enumerate() {
            let operation = job.task.operation.clone();
            let buffer = binding.buffer.clone();
            let record =
                AccessRecord { position, stream: Some(job.stream), operation, operand, buffer };
            race = race.or_else(|| history.find_race(&record, is_ordered));
            history.insert(&record, is_ordered);
        }
        history.prune(host);
        if let Some(accesses) = race {
            findings.add(position, format!("race: two accesses are not ordered\n{accesses}"));
        }
    }
}
