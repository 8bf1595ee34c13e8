//! Native graphs.

use std::collections::BTreeMap;

use corral_gpu::backend::{Graph, Launch, Node, Origin, Stream, downcast};
use corral_gpu::{Error, Grid, Result};

use super::get_fault;
use super::stream::FaultyStream;
use crate::fault::Fault;

pub struct FaultyGraph {
    pub inner: Box<dyn Graph>,
    node_count: usize,
    /// The grid that each kernel node began with.
    grids: BTreeMap<usize, Grid>,
    update_count: usize,
}

impl FaultyGraph {
    pub fn new(inner: Box<dyn Graph>) -> Self {
        Self { inner, node_count: 0, grids: BTreeMap::new(), update_count: 0 }
    }

    fn begin_node(&mut self, after: &[usize]) -> Vec<usize> {
        let mut after = after.to_vec();
        if let Fault::Edges(change) = get_fault() {
            change(&mut after);
        }
        self.node_count += 1;
        after
    }
}

// SAFETY: see the note in `wrappers`.
#[expect(unsafe_op_in_unsafe_fn, reason = "each call has the conditions of the one that it serves")]
unsafe impl Graph for FaultyGraph {
    unsafe fn add(&mut self, node: &Node<'_>, after: &[usize], origin: &Origin<'_>) -> Result<()> {
        let index = self.node_count;
        let after = self.begin_node(after);
        let fault = get_fault().in_graphs();
        let mut add = |node: Node<'_>| self.inner.add(&node, &after, origin);
        match *node {
            Node::Copy(copy) => add(Node::Copy(fault.copy(copy))),
            Node::Fill(fill) => add(Node::Fill(fault.fill(fill))),
            Node::Launch(launch) => {
                self.grids.insert(index, launch.grid);
                fault.launch(launch, |launch| add(Node::Launch(launch)))
            }
            other => add(other),
        }
    }

    unsafe fn add_captured(
        &mut self,
        stream: &dyn Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        after: &[usize],
    ) -> Result<()> {
        let stream = downcast::<FaultyStream>(stream)?;
        let mut after = self.begin_node(after);
        match get_fault() {
            Fault::CapturedCallHasNoEdges => after.clear(),
            Fault::CapturedCallAlsoRuns => enqueue().and_then(|()| stream.inner.synchronize())?,
            _ => {}
        }
        self.inner.add_captured(&*stream.inner, enqueue, &after)
    }

    unsafe fn instantiate(&mut self) -> Result<()> {
        match get_fault() {
            Fault::RefusesGraphs => Err(Error::unsupported("this graph")),
            _ => self.inner.instantiate(),
        }
    }

    unsafe fn update(
        &mut self,
        mut index: usize,
        launch: &Launch<'_>,
        origin: &Origin<'_>,
    ) -> Result<()> {
        let mut launch = *launch;
        self.update_count += 1;
        match get_fault() {
            Fault::UpdatesStopAfter(limit) if self.update_count > limit => return Ok(()),
            Fault::UpdateKeepsTheGrid => launch.grid = self.grids[&index],
            Fault::UpdateGoesToTheFirstKernel => {
                index = *self.grids.keys().next().unwrap_or(&index)
            }
            _ => {}
        }
        get_fault().in_graphs().launch(launch, |launch| self.inner.update(index, &launch, origin))
    }
}
