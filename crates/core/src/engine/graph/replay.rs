//! Replays and updates a finished graph. Its state is unlocked during any blocking call.

use std::mem::DropGuard;
use std::sync::Arc;

use super::dot;
use super::lower::lower_subgraph;
use super::recording::Recorded;
use super::state::{Preparation, State};
use crate::basics::{Mutex, MutexGuard, Result, Site, ensure, error, rank};
use crate::engine::operation::iter_uses;
use crate::engine::order::claims::is_in_foreign_code;
use crate::engine::trace::{self, Scope};
use crate::engine::{ClaimGuard, Context, NodeId, Recording, Step, StreamRef, Uses, Work};

/// After concurrent updates invalidate this many preparations, a replay runs eagerly.
const MAX_PREPARATIONS: usize = 2;

pub(crate) struct GraphState {
    recording: u64,
    state: Mutex<State, rank::GraphState>,
    /// The composite operations. Each separates two subgraphs, which may be empty.
    composites: Vec<Step>,
    /// Held for a whole replay or update, if there are several subgraphs.
    replay_lock: Mutex<(), rank::GraphReplay>,
    /// These never change, so they can be prepared without the lock.
    library_calls: Vec<Step>,
    /// The id of the trace session, and the number of replays that it has seen.
    traced_replays: Mutex<(u64, u64), rank::Leaf>,
    context: Arc<Context>,
}

impl GraphState {
    pub(crate) fn new(context: &Arc<Context>, recording: Recording) -> Result<Self> {
        context.health.check()?;
        let (recording, recorded) = recording.finish();
        let steps = |predicate: fn(Work<'_>) -> bool| {
            let all = recorded.nodes.iter().map(|node| &node.step);
            all.filter(|step| predicate(step.work())).cloned().collect()
        };
        let graph = Self {
            recording,
            composites: steps(|work| matches!(work, Work::Composite(_))),
            replay_lock: Mutex::default(),
            library_calls: steps(|work| matches!(work, Work::Library(_))),
            traced_replays: Mutex::default(),
            context: context.clone(),
            state: Mutex::new(State::new(context, recorded)),
        };
        let ready = graph.lock_when_ready().map(drop);
        context.collect();
        ready.map(|()| graph)
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().recorded.nodes.len()
    }

    pub(crate) fn is_native(&self) -> bool {
        self.state.lock().native
    }

    pub(crate) fn set_native(&self, native: bool) {
        self.state.lock().native = native;
    }

    pub(crate) fn to_dot(&self) -> String {
        let mut state = self.state.lock();
        state.update_plan();
        dot::render_graph(&state.recorded.nodes, &state.plan.edges)
    }

    /// Swaps a user's launch for another.
    pub(crate) fn replace(&self, node: NodeId, step: Step) -> Result<()> {
        ensure!(
            node.recording == self.recording,
            InvalidArgument,
            "the node belongs to another graph"
        );
        let _replay_guard = self.exclude_replays()?;
        let mut state = self.state.lock();
        let index = node.index;
        let old = state.recorded.get(node).ok_or_else(|| {
            error!(InvalidArgument, "node {index} was recorded by a closure that failed")
        })?;
        ensure!(
            old.step.operation.is_replaceable(),
            InvalidArgument,
            "node {index} is a {}, not a launch of one of your kernels",
            old.step.operation.title()
        );
        state.replace(index, step);
        Ok(())
    }

    /// Runs the graph once on `stream`, or nests it in the stream's recording.
    pub(crate) fn replay(&self, stream: StreamRef<'_>, site: Site) -> Result<()> {
        if let Some(recorder) = stream.recorder {
            let inner: Recorded = self.state.lock().recorded.clone();
            return recorder.nest_graph(&inner, site);
        }
        if self.composites.is_empty() {
            return self.replay_subgraph(0, stream, site);
        }

        let _replay_guard = self.exclude_replays()?;
        let footprint = self.lock_when_ready()?.0.plan.footprint.clone();
        let uses: Vec<_> = iter_uses(&footprint).collect();
        stream.device.check_accessible(&uses)?;
        let _claim = ClaimGuard::for_replay(&uses)?;
        // Even after an error or a panic, the enqueued work counts as a replay.
        let _finish = DropGuard::new(&stream.state.queue.timeline, |timeline| {
            self.state.lock().record_replay(timeline)
        });
        self.replay_subgraph(0, stream, site)?;
        for (index, step) in self.composites.iter().enumerate() {
            stream.enqueue(step.work(), &step.uses().collect::<Uses<'_>>(), step.site)?;
            self.replay_subgraph(index + 1, stream, site)?;
        }
        Ok(())
    }

    fn exclude_replays(&self) -> Result<Option<MutexGuard<'_, ()>>> {
        if self.composites.is_empty() {
            return Ok(None);
        }
        // The replay that holds the lock may be waiting for this very code.
        let guard = if is_in_foreign_code() {
            self.replay_lock.try_lock()
        } else {
            Some(self.replay_lock.lock())
        };
        ensure!(
            guard.is_some(),
            Busy,
            "the graph is being replayed, which foreign code cannot await"
        );
        Ok(guard)
    }

    fn replay_subgraph(&self, subgraph: usize, stream: StreamRef<'_>, site: Site) -> Result<()> {
        let traced = trace::is_on().then(|| {
            trace::begin_replay(
                (self.recording, subgraph),
                &self.traced_replays,
                self.is_native(),
                site,
            )
        });
        let is_per_node = traced.as_ref().is_some_and(|(_, is_per_node)| *is_per_node);
        let mut libraries = None;
        let mut claimed = None;
        loop {
            let (mut state, is_current) = self.lock_when_ready()?;
            let native = state.native && is_current && !is_per_node;
            let calls = state.plan.subgraphs[subgraph].library_calls.clone();
            if !native && libraries.is_none() && !calls.is_empty() {
                drop(state);
                let mut calls = self.library_calls[calls].iter();
                calls.try_for_each(|step| stream.prepare(step.work(), &mut libraries))?;
                continue;
            }
            let submitted =
                state.try_submit(subgraph, native, stream, libraries.as_deref_mut(), site);
            let is_blocked = matches!(submitted, Ok(false));
            let blocked_footprint =
                is_blocked.then(|| state.plan.subgraphs[subgraph].footprint.clone());
            let has_retired = std::mem::take(&mut state.has_retired);
            drop(state);
            if has_retired {
                drop(claimed.take());
                self.context.collect();
            }
            let Some(blocked_footprint) = blocked_footprint else { return submitted.map(drop) };
            drop(claimed.take());
            claimed =
                Some(ClaimGuard::for_steps(&iter_uses(&blocked_footprint).collect::<Vec<_>>())?);
        }
    }

    /// Locks the state. Also returns whether its last instance is up to date.
    fn lock_when_ready(&self) -> Result<(MutexGuard<'_, State>, bool)> {
        let mut preparation_count = 0;
        loop {
            let mut state = self.state.lock();
            let preparation = state.refresh_instance()?;
            let Some(preparation) = preparation else { return Ok((state, true)) };
            if preparation_count == MAX_PREPARATIONS {
                return Ok((state, false));
            }
            preparation_count += 1;
            match preparation {
                Preparation::Wait(frontier) => {
                    drop(state);
                    let _scope = Scope::call("update a graph that is still running", None);
                    frontier.wait()?;
                }
                Preparation::Lower => {
                    let (nodes, edges, subgraphs, version) = state.take_snapshot();
                    drop(state);
                    let lower_one =
                        |subgraph| lower_subgraph(&self.context, &nodes, &edges, subgraph);
                    let lowered = subgraphs.into_iter().map(lower_one).collect();
                    self.state.lock().add_instance(lowered, version)?;
                }
            }
        }
    }
}
