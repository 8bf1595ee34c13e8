//! Native graphs. A replay puts the nodes on its stream, in one of the orders that the edges allow.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use corral_core::backend::{self, Graph, Launch, Origin, Stream, downcast};
use corral_core::{Capability, Error, Result};
use fastrand::Rng;

use super::kernel::create_launch_task;
use super::stream::MockStream;
use crate::Call;
use crate::check::{Node, Position, find_branch_races};
use crate::engine::Capture;
use crate::operation::{Task, Work};
use crate::system::{Object, State};
use crate::transfer::{create_copy_task, create_fill_task};

pub(super) struct MockGraph {
    object: Object,
    nodes: Vec<Node>,
    /// The nodes that directly follow each one.
    successors: Vec<Vec<usize>>,
    /// The order of an unseeded replay, from instantiation on.
    order: Option<Vec<usize>>,
    races: OnceCell<Vec<String>>,
    last_replay: Cell<Option<Position>>,
}

impl MockGraph {
    pub fn new(object: Object) -> Self {
        Self {
            object,
            nodes: Vec::new(),
            successors: Vec::new(),
            order: None,
            races: OnceCell::new(),
            last_replay: Cell::new(None),
        }
    }

    pub fn replay(&self, stream: &MockStream, origin: &Origin<'_>) -> Result<()> {
        stream.object.require_same_device(&self.object)?;
        let Some(order) = &self.order else {
            fail!(InvalidArgument, "this graph has not been instantiated");
        };
        let system = &self.object.system;
        let queue = stream.queue;
        let mut state = system.enter_queue(Call::Replay, queue)?;
        if let Some(entry) = state.calls.last_entry() {
            entry.operation = Some("graph".into());
            entry.site = Some(origin.site);
        }
        let shuffled =
            system.config.seed().map(|_| self.sort_nodes(Some(&mut state.scheduler.rng)));
        for &node in shuffled.as_ref().unwrap_or(order) {
            self.nodes[node].tasks.iter().for_each(|task| system.enqueue(&mut state, queue, task));
        }
        let end = state.scheduler.get_end_position(queue);
        self.last_replay.set(Some(end));
        if system.config.checks {
            let State { memory, findings, .. } = &mut *state;
            let races = self.races.get_or_init(|| find_branch_races(&self.nodes, memory));
            races.iter().for_each(|race| findings.add(end, race.clone()));
        }
        system.finish_enqueue(state, queue);
        Ok(())
    }

    /// A topological order: at random, or else with the newest ready node first, since the order in
    /// which nodes were added would hide every missing edge.
    fn sort_nodes(&self, mut rng: Option<&mut Rng>) -> Vec<usize> {
        let mut in_degrees: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut ready: Vec<_> =
            (0..in_degrees.len()).filter(|&node| in_degrees[node] == 0).collect();
        let mut order = Vec::with_capacity(in_degrees.len());
        while let Some(last) = ready.len().checked_sub(1) {
            let node = ready.swap_remove(rng.as_mut().map_or(last, |rng| rng.usize(..=last)));
            order.push(node);
            for &successor in &self.successors[node] {
                in_degrees[successor] -= 1;
                ready.extend((in_degrees[successor] == 0).then_some(successor));
            }
        }
        order
    }

    fn push(&mut self, tasks: Vec<Arc<Task>>, after: &[usize]) -> Result<()> {
        drop(self.object.enter(Call::BuildGraph)?);
        ensure!(self.order.is_none(), InvalidArgument, "this graph is already instantiated");
        let index = self.nodes.len();
        for &predecessor in after {
            ensure!(
                predecessor < index && self.successors[predecessor].last() != Some(&index),
                InvalidArgument,
                "node {index} must name earlier nodes, each once, but names {after:?}"
            );
            self.successors[predecessor].push(index);
        }
        self.nodes.push(Node { tasks, after: after.to_vec() });
        self.successors.push(Vec::new());
        Ok(())
    }
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Graph for MockGraph {
    unsafe fn add(
        &mut self,
        node: &backend::Node<'_>,
        after: &[usize],
        origin: &Origin<'_>,
    ) -> Result<()> {
        let task = match node {
            backend::Node::Empty => return self.push(Vec::new(), after),
            backend::Node::Launch(launch) => create_launch_task(&self.object, launch, origin)?,
            backend::Node::Copy(copy) => create_copy_task(copy, origin)?,
            backend::Node::Fill(fill) => create_fill_task(fill, origin)?,
            backend::Node::Host(function) => Task::from_callback(Arc::clone(function), origin),
            _ => return Err(Error::unsupported(format_args!("the graph node {node:?}"))),
        };
        self.push(vec![task], after)
    }

    unsafe fn add_captured(
        &mut self,
        stream: &dyn Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        after: &[usize],
    ) -> Result<()> {
        let MockStream { object, queue } = downcast::<MockStream>(stream)?;
        self.object.require_same_device(object)?;
        {
            let mut state = object.system.enter_queue(Call::BuildGraph, *queue)?;
            let capture = &mut state.scheduler.queues[*queue].capture;
            ensure!(capture.is_none(), Capture, "this stream is already capturing");
            *capture = Some(Capture::default());
        }
        let outcome = enqueue();
        let capture = object.system.lock().scheduler.queues[*queue].capture.take();
        outcome?;
        match capture {
            Some(Capture { tasks, invalidated: false }) => self.push(tasks, after),
            _ => fail!(Capture, "a call that cannot be captured invalidated the capture"),
        }
    }

    unsafe fn instantiate(&mut self) -> Result<()> {
        drop(self.object.enter(Call::BuildGraph)?);
        ensure!(!self.nodes.is_empty(), InvalidArgument, "this graph has no nodes");
        self.order = Some(self.sort_nodes(None));
        Ok(())
    }

    unsafe fn update(
        &mut self,
        index: usize,
        launch: &Launch<'_>,
        origin: &Origin<'_>,
    ) -> Result<()> {
        let new = create_launch_task(&self.object, launch, origin)?;
        {
            let state = self.object.enter(Call::UpdateGraph)?;
            if self.last_replay.get().is_some_and(|end| !state.host.covers(end)) {
                let allowed = self.object.require(Capability::GraphUpdateInFlight).is_ok();
                ensure!(allowed, Driver, "a graph was updated without waiting for its last replay");
            }
        }
        let Some([old]) = self.nodes.get_mut(index).map(|node| &mut node.tasks[..]) else {
            fail!(InvalidArgument, "node {index} is not a kernel");
        };
        ensure!(
            matches!(old.work, Work::Launch { .. }) && old.operation.name == new.operation.name,
            InvalidArgument,
            "node {index} is a {}, and cannot become a {}",
            old.operation.name,
            new.operation.name
        );
        let [old_operands, new_operands] = [&*old, &new].map(|task| {
            task.operation
                .operands
                .iter()
                .map(|operand| (operand.footprint.get_bounding_region(), operand.role))
        });
        if !old_operands.eq(new_operands) {
            self.races.take();
        }
        // Replays in flight keep the task that they were enqueued with.
        *old = new;
        Ok(())
    }
}
