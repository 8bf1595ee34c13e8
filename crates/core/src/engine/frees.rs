//! Deferred drops: resources whose handles are gone, kept until the work that uses them is
//! complete.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::basics::process;
use crate::engine::{Context, Frontier, Timeline};

/// How often the reaper thread checks user values, if no API call collects them sooner.
const REAP_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Kind {
    /// A graph or an event, whose destruction does not block.
    NonBlocking,
    /// Memory, or an owner of memory. A driver's free synchronizes the whole device.
    Memory,
    /// A user's value, with an arbitrary destructor.
    UserValue,
}

const ALL_KINDS: &[Kind] = &[Kind::NonBlocking, Kind::Memory, Kind::UserValue];

#[derive(Default)]
pub(super) struct Frees {
    by_kind: [DropQueue; 3],
    /// Whether the reaper thread is running.
    is_reaping: bool,
}

type DeferredDrop = Box<dyn Send>;

/// Entries are keyed by the stream and sequence number of one pending dependency, so a collection
/// costs one query per stream, regardless of the number of entries.
#[derive(Default)]
struct DropQueue {
    waiting: BTreeMap<Timeline, BTreeMap<u64, Vec<(Frontier, DeferredDrop)>>>,
    ready: Vec<DeferredDrop>,
    len: usize,
}

impl DropQueue {
    fn insert(&mut self, dependencies: Frontier, value: DeferredDrop) {
        let first = dependencies.iter().find(|(timeline, sequence)| timeline.is_pending(*sequence));
        match first.map(|(timeline, sequence)| (timeline.clone(), sequence)) {
            Some((timeline, sequence)) => {
                self.waiting
                    .entry(timeline)
                    .or_default()
                    .entry(sequence)
                    .or_default()
                    .push((dependencies, value));
            }
            None => self.ready.push(value),
        }
    }

    /// The earliest dependency on each stream.
    fn earliest_dependencies(&self) -> impl Iterator<Item = (Timeline, u64)> {
        self.waiting.iter().filter_map(|(timeline, by_sequence)| {
            Some((timeline.clone(), *by_sequence.keys().next()?))
        })
    }

    fn take_ready(&mut self) -> Vec<DeferredDrop> {
        let mut unblocked = Vec::new();
        self.waiting.retain(|timeline, by_sequence| {
            while let Some(first) =
                by_sequence.first_entry().filter(|entry| !timeline.is_pending(*entry.key()))
            {
                unblocked.extend(first.remove());
            }
            !by_sequence.is_empty()
        });
        unblocked.into_iter().for_each(|(dependencies, value)| self.insert(dependencies, value));
        self.len -= self.ready.len();
        std::mem::take(&mut self.ready)
    }
}

impl Frees {
    pub(super) fn len(&self) -> usize {
        self.by_kind.iter().map(|pending| pending.len).sum()
    }
}

impl Context {
    /// Keeps `value` until `dependencies` is complete. Never blocks, and calls no driver.
    pub(crate) fn retire(&self, dependencies: Frontier, value: impl Send + 'static) {
        self.retire_as(Kind::NonBlocking, dependencies, Box::new(value));
    }

    /// As [`retire`](Self::retire), for something whose drop frees device or pinned memory.
    pub(crate) fn retire_memory(&self, dependencies: Frontier, value: impl Send + 'static) {
        self.retire_as(Kind::Memory, dependencies, Box::new(value));
    }

    /// As [`retire_memory`](Self::retire_memory), until all the work submitted so far is complete:
    /// for resources whose individual uses are not tracked.
    pub(crate) fn retire_after_all(&self, value: impl Send + 'static) {
        self.retire_memory(self.get_submitted_frontier(), value);
    }

    fn retire_as(&self, kind: Kind, dependencies: Frontier, value: DeferredDrop) {
        if process::is_forked() {
            return std::mem::forget(value);
        }
        let pending = &mut self.frees.lock().by_kind[kind as usize];
        pending.len += 1;
        pending.insert(dependencies, value);
    }

    /// As [`retire`](Self::retire), for a user's value. It may hold the device's last handle, so
    /// the reaper thread drops it if no later call does.
    pub(crate) fn retire_user_value(
        self: &Arc<Self>,
        dependencies: Frontier,
        value: impl Send + 'static,
    ) {
        self.retire_as(Kind::UserValue, dependencies, Box::new(value));
        // The model checker's locks cannot be used from a real thread.
        if process::is_forked() || cfg!(test) {
            return;
        }
        let is_reaping = &mut self.frees.lock().is_reaping;
        if !*is_reaping {
            let context = Arc::downgrade(self);
            let reap = move || {
                let reap_once =
                    || context.upgrade().is_some_and(|context| context.reap_user_values());
                loop {
                    std::thread::sleep(REAP_INTERVAL);
                    if process::run_unless_exiting(reap_once) != Some(true) {
                        return;
                    }
                }
            };
            let thread = std::thread::Builder::new().name("corral-reaper".into());
            *is_reaping = thread.spawn(reap).is_ok();
        }
    }

    /// Collects user values. Returns whether any remain.
    fn reap_user_values(&self) -> bool {
        self.collect_unless_remote(&[Kind::UserValue]);
        let is_healthy = self.health.check().is_ok();
        let Frees { by_kind, is_reaping } = &mut *self.frees.lock();
        let DropQueue { waiting, ready, .. } = &by_kind[Kind::UserValue as usize];
        *is_reaping = is_healthy
            && (!ready.is_empty() || waiting.keys().any(|timeline| !timeline.health.is_lost()));
        *is_reaping
    }

    /// The union of the dependencies of all retired values.
    pub(crate) fn retired_dependencies(&self) -> Frontier {
        let mut frontier = Frontier::default();
        let frees = self.frees.lock();
        let by_sequence = frees.by_kind.iter().flat_map(|pending| pending.waiting.values());
        by_sequence
            .flat_map(BTreeMap::values)
            .flatten()
            .for_each(|(dependencies, _)| frontier.join(dependencies));
        frontier
    }

    /// Drops the retired values whose work is complete, without waiting for the device. Memory is
    /// therefore kept while any stream is busy.
    pub(crate) fn collect(&self) {
        let has_memory = || self.frees.lock().by_kind[Kind::Memory as usize].len > 0;
        let frees_memory =
            self.health.check().is_ok() && has_memory() && self.get_submitted_frontier().poll();
        self.collect_unless_remote(if frees_memory {
            ALL_KINDS
        } else {
            &[Kind::NonBlocking, Kind::UserValue]
        });
    }

    /// As [`collect`](Self::collect), for a call that may wait for the device.
    pub(crate) fn collect_all(&self) {
        self.collect_unless_remote(ALL_KINDS);
    }

    /// Nothing is dropped while the device may be waiting for other ranks.
    fn collect_unless_remote(&self, kinds: &[Kind]) {
        if self.health.check().is_ok()
            && let Some(_permit) = self.health.remote.try_free()
        {
            self.collect_kinds(kinds);
        }
    }

    /// As [`collect`](Self::collect), but only once many values are retired. A completion query
    /// also orders the host after the work, which would hide races from the mock.
    pub(crate) fn collect_if_over_threshold(&self) {
        const THRESHOLD: usize = 16;
        let is_over_threshold = self.frees.lock().len() >= THRESHOLD;
        if is_over_threshold {
            self.collect();
        }
    }

    /// As [`collect`](Self::collect), for a device that has drained. Returns whether anything is left.
    pub(super) fn collect_drained(&self) -> bool {
        self.collect_kinds(ALL_KINDS);
        self.health.check().is_err() || self.frees.lock().len() > 0
    }

    fn collect_kinds(&self, kinds: &[Kind]) {
        // Dropping a value may retire others: a graph owns its modules.
        let mut has_progressed = true;
        while std::mem::take(&mut has_progressed) {
            for &kind in kinds {
                let earliest: Vec<_> =
                    self.frees.lock().by_kind[kind as usize].earliest_dependencies().collect();
                earliest.iter().for_each(|(timeline, sequence)| {
                    has_progressed |= timeline.poll_deferring_errors(*sequence)
                });
                if self.health.check().is_err() {
                    return;
                }
                // A user's destructor may allocate, so it must not count as a free that allocations
                // wait for.
                let _freeing =
                    matches!(kind, Kind::Memory).then(|| self.driver_memory.begin_free());
                let ready = self.frees.lock().by_kind[kind as usize].take_ready();
                has_progressed |= !ready.is_empty();
                ready.into_iter().for_each(process::drop_ignoring_panics);
            }
        }
    }
}
