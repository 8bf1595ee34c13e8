//! Derives a graph's edges and memory footprint from its node list.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::recording::RecordedNode;
use crate::basics::Access;
use crate::engine::order::history::{Frontier, History};
use crate::engine::{Span, Use, Work};

/// The accesses of a set of nodes, with overlapping and adjacent ranges merged.
type Footprint = Vec<(Span, Access)>;

pub(super) struct Plan {
    /// The sorted predecessors of each node.
    pub(super) edges: Vec<Vec<usize>>,
    pub(super) subgraphs: Vec<Subgraph>,
    /// The footprint of the whole graph, if it has several subgraphs.
    pub(super) footprint: Footprint,
}

pub(super) struct Subgraph {
    pub(super) nodes: Range<usize>,
    /// The indices of this subgraph's calls among the graph's library calls.
    pub(super) library_calls: Range<usize>,
    pub(super) footprint: Footprint,
}

impl Plan {
    pub(super) fn new(nodes: &[RecordedNode]) -> Self {
        let mut first = 0;
        let mut first_call = 0;
        let subgraph = |nodes: &[RecordedNode]| {
            let calls = nodes.iter().filter(|node| matches!(node.step.work(), Work::Library(_)));
            let library_calls = first_call..first_call + calls.count();
            let range = first..first + nodes.len();
            first = range.end + 1;
            first_call = library_calls.end;
            Subgraph { nodes: range, library_calls, footprint: compute_footprint(nodes) }
        };
        let is_composite = |node: &RecordedNode| matches!(node.step.work(), Work::Composite(_));
        let subgraphs: Vec<_> = nodes.split(is_composite).map(subgraph).collect();
        let footprint = if subgraphs.len() > 1 { compute_footprint(nodes) } else { Vec::new() };
        Self { edges: derive_edges(nodes), subgraphs, footprint }
    }
}

fn nonempty_uses(node: &RecordedNode) -> impl Iterator<Item = Use<'_>> {
    node.step.uses().filter(|used| used.span.len > 0)
}

/// Applies the stream-ordering algorithm, with branches as streams and node indices as sequence
/// numbers.
fn derive_edges(nodes: &[RecordedNode]) -> Vec<Vec<usize>> {
    let mut histories = HashMap::new();
    let mut waited: HashMap<u64, Frontier<u64>> = HashMap::new();
    let get_predecessors = |(index, node): (usize, &RecordedNode)| {
        let waited = waited.entry(node.branch).or_default();
        node.after.iter().for_each(|&after| waited.advance(&nodes[after].branch, after as u64));
        let mut dependencies = Frontier::default();
        for Use { span, access } in nonempty_uses(node) {
            let history = histories
                .entry(Arc::as_ptr(&span.allocation))
                .or_insert_with(|| History::new(span.allocation.region.len, Frontier::default()));
            history.for_each_conflict(&span.range(), access, |branch, earlier| {
                if *branch != node.branch && !waited.covers(branch, earlier) {
                    dependencies.advance(branch, earlier);
                }
            });
        }
        // Unlike streams, branches are unbounded in number and never finish, so histories are
        // summarized.
        for pass in [History::summarize, History::publish] {
            for Use { span, access } in nonempty_uses(node) {
                if let Some(history) = histories.get_mut(&Arc::as_ptr(&span.allocation)) {
                    pass(history, &span.range(), access, &node.branch, index as u64);
                }
            }
        }
        waited.join(&dependencies);
        let mut edges = node.after.clone();
        edges.extend(dependencies.iter().map(|(_, earlier)| earlier as usize));
        edges.sort_unstable();
        edges.dedup();
        edges
    };
    nodes.iter().enumerate().map(get_predecessors).collect()
}

fn compute_footprint(nodes: &[RecordedNode]) -> Footprint {
    let mut sorted_uses: Vec<Use<'_>> = nodes.iter().flat_map(nonempty_uses).collect();
    let group_key =
        |used: &Use<'_>| (Arc::as_ptr(&used.span.allocation), used.access == Access::Write);
    sorted_uses.sort_unstable_by_key(|used| (group_key(used), used.span.offset));
    let mut merged: Vec<(Span, Access)> = Vec::new();
    for group in sorted_uses.chunk_by(|a, b| group_key(a) == group_key(b)) {
        let first = merged.len();
        for Use { span, access } in group {
            match merged[first..].last_mut() {
                Some((last, _)) if span.offset <= last.range().end => {
                    last.len = last.len.max(span.range().end - last.offset);
                }
                _ => merged.push(((*span).clone(), *access)),
            }
        }
    }
    merged
}
