//! Keeps a graph's native instances consistent with its node list. Nothing here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::lower::Lowered;
use super::plan::Plan;
use super::recording::{Recorded, RecordedNode};
use crate::backend::{self, Launch, Origin};
use crate::basics::{Capability, ErrorKind, Result, Site, process};
use crate::engine::operation::iter_uses;
use crate::engine::{
    Context, Frontier, Libraries, Operation, Step, StreamRef, Timeline, Use, Uses, Work,
};

/// If a driver cannot update a graph in flight, up to this many instances are used before a replay
/// waits.
const MAX_INSTANCES: usize = 4;

pub(super) struct State {
    pub(super) recorded: Recorded,
    pub(super) plan: Plan,
    pub(super) native: bool,
    /// Whether a node's buffers have changed since the plan was made.
    plan_is_stale: bool,
    updates_in_flight: bool,
    /// The most recently replayed is last.
    instances: Vec<Instance>,
    /// Whether an instance has been retired since the last collection.
    pub(super) has_retired: bool,
    /// Incremented by each change, to detect those made while an instance was being lowered.
    version: u64,
    /// The version that last invalidated all instances.
    rebuilt_at: u64,
    /// The version that last changed each launch.
    updated_at: BTreeMap<usize, u64>,
    last_replay: Frontier,
    context: Arc<Context>,
}

struct Instance {
    /// An empty subgraph has no native graph.
    subgraphs: Vec<Option<Lowered>>,
    /// The indices of the launches that have changed since its last update.
    stale: BTreeSet<usize>,
    last_replay: Frontier,
}

/// What must happen before a replay, with the graph unlocked.
pub(super) enum Preparation {
    Wait(Frontier),
    Lower,
}

/// The nodes, edges, subgraphs and version, to be lowered with the graph unlocked.
type Snapshot = (Vec<RecordedNode>, Vec<Vec<usize>>, Vec<Range<usize>>, u64);

fn get_launch(step: &Step) -> Option<Launch<'_>> {
    if let Work::Node(backend::Node::Launch(launch)) = step.work() { Some(launch) } else { None }
}

fn is_native_by_default() -> bool {
    !std::env::var("CORRAL_GRAPHS").is_ok_and(|value| value.trim().eq_ignore_ascii_case("eager"))
}

impl State {
    pub(super) fn new(context: &Arc<Context>, recorded: Recorded) -> Self {
        Self {
            plan: Plan::new(&recorded.nodes),
            native: is_native_by_default() && context.supports(Capability::NativeGraphs),
            plan_is_stale: false,
            updates_in_flight: context.supports(Capability::GraphUpdateInFlight),
            instances: Vec::new(),
            has_retired: false,
            version: 0,
            rebuilt_at: 0,
            updated_at: BTreeMap::new(),
            last_replay: Frontier::default(),
            context: context.clone(),
            recorded,
        }
    }

    /// Swaps one launch for another.
    pub(super) fn replace(&mut self, index: usize, step: Step) {
        let old = std::mem::replace(&mut self.recorded.nodes[index].step, step);
        let new = &self.recorded.nodes[index].step;
        let identity =
            |used: Use<'_>| (Arc::as_ptr(&used.span.allocation), used.span.range(), used.access);
        let same_memory = old.uses().map(identity).eq(new.uses().map(identity));
        self.plan_is_stale |= !same_memory;
        match (get_launch(&old), get_launch(new)) {
            (None, None) => {}
            (Some(old), Some(new)) if std::ptr::addr_eq(old.function, new.function) => {
                if (old.grid, old.args) != (new.grid, new.args) || !same_memory {
                    self.version += 1;
                    self.updated_at.insert(index, self.version);
                    self.instances.iter_mut().for_each(|instance| _ = instance.stale.insert(index));
                }
            }
            // HIP checks a new function against the old one. An empty launch is another kind of node.
            _ => self.retire_instances(),
        }
    }

    pub(super) fn update_plan(&mut self) {
        if std::mem::take(&mut self.plan_is_stale) {
            let old = std::mem::replace(&mut self.plan, Plan::new(&self.recorded.nodes));
            if old.edges != self.plan.edges {
                self.retire_instances();
            }
        }
    }

    fn retire_instances(&mut self) {
        self.version += 1;
        self.rebuilt_at = self.version;
        std::mem::take(&mut self.instances)
            .into_iter()
            .for_each(|instance| self.retire_instance(instance));
    }

    fn retire_instance(&mut self, instance: Instance) {
        self.context.retire(instance.last_replay.clone(), instance);
        self.has_retired = true;
    }

    /// Brings the last instance of a native graph up to date, or returns the preparation that this
    /// requires.
    pub(super) fn refresh_instance(&mut self) -> Result<Option<Preparation>> {
        self.update_plan();
        if !self.native || self.recorded.nodes.is_empty() {
            return Ok(None);
        }
        let usable_index = self.instances.iter().rposition(|instance| {
            instance.stale.is_empty() || self.updates_in_flight || instance.last_replay.poll()
        });
        if let Some(index) = usable_index {
            let mut instance = self.instances.remove(index);
            match self.update_instance(&mut instance) {
                Ok(()) => {
                    self.instances.push(instance);
                    return Ok(None);
                }
                Err(error) => {
                    // It may be half updated.
                    self.retire_instance(instance);
                    if error.kind() != ErrorKind::Unsupported {
                        return Err(error);
                    }
                }
            }
        } else if self.instances.len() >= MAX_INSTANCES {
            return Ok(Some(Preparation::Wait(self.instances[0].last_replay.clone())));
        }
        Ok(Some(Preparation::Lower))
    }

    pub(super) fn take_snapshot(&self) -> Snapshot {
        let subgraphs = self.plan.subgraphs.iter().map(|subgraph| subgraph.nodes.clone()).collect();
        (self.recorded.nodes.clone(), self.plan.edges.clone(), subgraphs, self.version)
    }

    /// Adds the instance that was lowered from the snapshot of `version`.
    pub(super) fn add_instance(
        &mut self,
        lowered: Result<Vec<Option<Lowered>>>,
        version: u64,
    ) -> Result<()> {
        match lowered {
            Ok(subgraphs) => {
                let missed = self
                    .updated_at
                    .iter()
                    .filter(|(_, updated_version)| **updated_version > version);
                let stale = missed.map(|(index, _)| *index).collect();
                let instance = Instance { subgraphs, stale, last_replay: Frontier::default() };
                if self.rebuilt_at > version || self.instances.len() >= MAX_INSTANCES {
                    self.retire_instance(instance);
                } else {
                    self.instances.push(instance);
                }
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                tracing::info!(%error, "a graph will be replayed operation by operation");
                self.native = false;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn update_instance(&self, instance: &mut Instance) -> Result<()> {
        while let Some(index) = instance.stale.pop_first() {
            let step = &self.recorded.nodes[index].step;
            let subgraph =
                self.plan.subgraphs.partition_point(|subgraph| subgraph.nodes.end <= index);
            let (Some(launch), Some(graph)) = (get_launch(step), &mut instance.subgraphs[subgraph])
            else {
                continue;
            };
            let index = index - self.plan.subgraphs[subgraph].nodes.start;
            // SAFETY: the function is the node's own, and the instance is idle or may be in flight.
            let update =
                |origin: &Origin<'_>| unsafe { graph.native.update(index, &launch, origin) };
            self.context.call(|_| step.with_origin(update))?;
        }
        Ok(())
    }

    /// Enqueues one subgraph, as [`StreamRef::try_enqueue`] does. If `native`, the last instance is
    /// up to date. Otherwise `libraries` has prepared the subgraph's library calls.
    pub(super) fn try_submit(
        &mut self,
        subgraph: usize,
        native: bool,
        stream: StreamRef<'_>,
        libraries: Option<&mut Libraries>,
        site: Site,
    ) -> Result<bool> {
        if subgraph == 0 {
            self.recorded
                .waits
                .iter()
                .try_for_each(|(position, device)| stream.wait(position, device))?;
        }
        let lowered = self
            .instances
            .last()
            .filter(|_| native)
            .and_then(|instance| instance.subgraphs[subgraph].as_ref());
        let subgraph = &self.plan.subgraphs[subgraph];
        let steps: Vec<_>;
        let uses: Uses<'_> = iter_uses(&subgraph.footprint).collect();
        let work = match lowered {
            Some(graph) => Work::Graph(&*graph.native, &graph.callbacks),
            None => {
                // The list is in an order that respects every edge.
                steps = self.recorded.nodes[subgraph.nodes.clone()]
                    .iter()
                    .map(|node| &node.step)
                    .collect();
                Work::Sequence(&steps)
            }
        };
        let submitted = stream.try_enqueue(work, libraries, &uses, Some(&self.last_replay), site);
        let is_lowered = lowered.is_some();
        drop(uses);
        if !matches!(submitted, Ok(false)) {
            self.record_replay(&stream.state.queue.timeline);
            if let Some(instance) = self.instances.last_mut().filter(|_| is_lowered) {
                instance.last_replay.clone_from(&self.last_replay);
                // After a failure, it is unknown which of its callbacks will run.
                if let Some(failed) = self.instances.pop_if(|_| submitted.is_err()) {
                    self.retire_instance(failed);
                }
            }
        }
        submitted
    }

    pub(super) fn record_replay(&mut self, stream: &Timeline) {
        self.last_replay.advance(stream, stream.submitted());
        self.last_replay.forget_finished();
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.retire_instances();
        if self.last_replay.is_pending() || process::is_forked() {
            // These hold users' closures, which the pending work may need.
            let operations = self.recorded.nodes.iter().map(|node| &node.step.operation);
            let has_user_code = |operation: &&Arc<dyn Operation>| {
                matches!(operation.work(), Work::Callback(_) | Work::Composite(_))
            };
            let user_operations: Vec<_> = operations.filter(has_user_code).cloned().collect();
            if !user_operations.is_empty() {
                self.context.retire_user_value(self.last_replay.clone(), user_operations);
            }
        }
    }
}
