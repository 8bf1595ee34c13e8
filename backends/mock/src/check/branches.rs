//! Races between the branches of one graph.

use std::rc::Rc;
use std::sync::Arc;

use super::{AccessRecord, Clock, History, Position};
use crate::memory::AddressSpace;
use crate::operation::Task;

/// A graph node: its tasks run in order, after those of some earlier nodes.
pub(crate) struct Node {
    pub tasks: Vec<Arc<Task>>,
    pub after: Vec<usize>,
}

/// The graph is partitioned into chains, which are treated as streams. A chain's nodes share one
/// vector clock until another chain joins, which keeps wide graphs cheap.
struct NodeState {
    position: Position,
    other_chains: Rc<Clock>,
    /// The initial clock of a branch that forks from this node.
    fork_clock: Option<Rc<Clock>>,
}

pub(crate) fn find_branch_races(nodes: &[Node], memory: &AddressSpace) -> Vec<String> {
    let mut history = History::default();
    let mut states: Vec<NodeState> = Vec::with_capacity(nodes.len());
    let mut tails: Vec<usize> = Vec::new();
    let mut races = Vec::new();

    for (index, node) in nodes.iter().enumerate() {
        let chain_predecessor = node
            .after
            .iter()
            .find(|&&predecessor| tails[states[predecessor].position.queue] == predecessor);
        let position = match chain_predecessor.map(|&predecessor| states[predecessor].position) {
            Some(Position { queue, count }) => Position { queue, count: count + 1 },
            None => {
                tails.push(index);
                Position { queue: tails.len() - 1, count: 1 }
            }
        };
        tails[position.queue] = index;
        let other_chains = match (&node.after[..], chain_predecessor) {
            ([predecessor], Some(_)) => states[*predecessor].other_chains.clone(),
            ([predecessor], None) => {
                if states[*predecessor].fork_clock.is_none() {
                    states[*predecessor].fork_clock = Some(join_clocks(&states, &node.after));
                }
                states[*predecessor].fork_clock.clone().unwrap_or_default()
            }
            _ => join_clocks(&states, &node.after),
        };

        let is_ordered =
            |other: Position| other.queue == position.queue || other_chains.covers(other);
        for Task { operation, .. } in node.tasks.iter().map(|task| &**task) {
            let mut race = None;
            for (operand, operand_info) in operation.operands.iter().enumerate() {
                let buffer = memory
                    .bind(operand_info.footprint.get_bounding_region())
                    .ok()
                    .and_then(|binding| binding.buffer);
                let operation = operation.clone();
                let record = AccessRecord { position, stream: None, operation, operand, buffer };
                race = race.or_else(|| history.find_race(&record, is_ordered));
                history.insert(&record, is_ordered);
            }
            races.extend(
                race.map(|accesses| {
                    format!("race: two graph nodes have no dependency\n{accesses}")
                }),
            );
        }
        states.push(NodeState { position, other_chains, fork_clock: None });
    }
    races
}

fn join_clocks(states: &[NodeState], nodes: &[usize]) -> Rc<Clock> {
    let mut clock = Clock::default();
    let mut last: Option<&Rc<Clock>> = None;
    for state in nodes.iter().map(|&node| &states[node]) {
        if !last.is_some_and(|last| Rc::ptr_eq(last, &state.other_chains)) {
            clock.join(&state.other_chains);
        }
        last = Some(&state.other_chains);
        clock.include(state.position);
    }
    Rc::new(clock)
}
