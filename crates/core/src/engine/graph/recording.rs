//! The list that recording handles append to.
//!
//! Each handle records onto a *branch*, a chain of nodes that stands for one stream.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::temporaries::Temporaries;
use crate::basics::{Access, Mutex, MutexGuard, Result, Site, ensure, process, rank, unique_id};
use crate::engine::{
    CaptureHandles, OpenDevice, Plain, Position, Request, Span, Step, Work, make_graph_event_error,
};

const MAX_NODES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId {
    pub(super) recording: u64,
    /// Distinguishes it from a node that reused its index after a rollback.
    branch: u64,
    pub(super) index: usize,
}

#[derive(Clone)]
pub(super) struct RecordedNode {
    pub(super) step: Step,
    pub(super) branch: u64,
    /// Explicit predecessors, independent of accesses. They include the previous node of its
    /// branch.
    pub(super) after: Vec<usize>,
    /// For a library call, the handles that capture it.
    pub(super) handles: Option<Arc<CaptureHandles>>,
}

#[derive(Clone, Default)]
pub(super) struct Recorded {
    pub(super) nodes: Vec<RecordedNode>,
    /// Events from outside, which replays wait for, each with its device.
    pub(super) waits: Vec<(Position, Arc<OpenDevice>)>,
}

impl Recorded {
    pub(super) fn get(&self, node: NodeId) -> Option<&RecordedNode> {
        self.nodes.get(node.index).filter(|found| found.branch == node.branch)
    }
}

#[derive(Default)]
struct NodeList {
    recorded: Recorded,
    /// The branches of the open scope. All others have ended.
    branches: HashMap<u64, Branch>,
    temporaries: Temporaries,
}

#[derive(Default)]
struct Branch {
    last: Option<usize>,
    /// Predecessors of the next node, in addition to `last`.
    waits: BTreeSet<usize>,
}

pub(crate) struct Recording {
    id: u64,
    list: Arc<Mutex<NodeList, rank::Recording>>,
}

/// A handle's link to a recording.
#[derive(Clone)]
pub(crate) struct Recorder {
    recording: u64,
    branch: u64,
    list: Arc<Mutex<NodeList, rank::Recording>>,
    pub(crate) handles: Arc<CaptureHandles>,
}

/// The period in which a set of handles may record. Dropping it without a commit rolls back what
/// they recorded.
pub(crate) struct Scope {
    list: Arc<Mutex<NodeList, rank::Recording>>,
    roll_back_to: Option<(usize, usize)>,
}

impl Recording {
    pub(crate) fn new() -> Self {
        Self { id: unique_id(), list: Arc::default() }
    }

    pub(crate) fn open_scope(
        &self,
        after: &[NodeId],
        handles: Arc<CaptureHandles>,
    ) -> Result<(Scope, Recorder)> {
        let mut list = self.list.lock();
        let lengths = (list.recorded.nodes.len(), list.recorded.waits.len());
        let is_known =
            |node: &NodeId| node.recording == self.id && list.recorded.get(*node).is_some();
        ensure!(
            after.iter().all(is_known),
            InvalidArgument,
            "{after:?} are not all nodes of this graph"
        );
        let branch = unique_id();
        let waits = after.iter().map(|node| node.index).collect();
        list.branches.insert(branch, Branch { last: None, waits });
        let scope = Scope { list: self.list.clone(), roll_back_to: Some(lengths) };
        Ok((scope, Recorder { recording: self.id, branch, list: self.list.clone(), handles }))
    }

    pub(super) fn finish(&self) -> (u64, Recorded) {
        let list = std::mem::take(&mut *self.list.lock());
        (self.id, list.recorded)
    }
}

impl Drop for Recording {
    /// A handle that escaped its closure must not keep the list alive.
    fn drop(&mut self) {
        if !process::is_forked() {
            self.finish();
        }
    }
}

impl Scope {
    pub(crate) fn commit(mut self) {
        self.roll_back_to = None;
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        if process::is_forked() {
            return;
        }
        let mut list = self.list.lock();
        list.branches.clear();
        let Some((nodes, waits)) = self.roll_back_to else { return };
        // The counted references are being dropped, so no earlier temporary may be reused.
        let rolled_back = (
            std::mem::take(&mut list.temporaries),
            list.recorded.nodes.split_off(nodes),
            list.recorded.waits.split_off(waits),
        );
        drop(list);
        drop(rolled_back);
    }
}

impl NodeList {
    fn branch_mut(&mut self, id: u64) -> &mut Branch {
        self.branches.get_mut(&id).expect("`Recorder::lock` has checked")
    }

    fn check_capacity(&self, additional: usize) -> Result<()> {
        let has_capacity =
            self.recorded.nodes.len() + self.recorded.waits.len() + additional <= MAX_NODES;
        ensure!(
            has_capacity,
            LimitExceeded,
            "a graph has at most {MAX_NODES} nodes and waits for events"
        );
        Ok(())
    }

    fn push_node(&mut self, node: RecordedNode) -> usize {
        self.temporaries.count_references(&node.step);
        self.recorded.nodes.push(node);
        self.recorded.nodes.len() - 1
    }

    fn append_step(
        &mut self,
        branch: u64,
        step: Step,
        handles: Option<Arc<CaptureHandles>>,
    ) -> usize {
        let Branch { last, waits } = std::mem::take(self.branch_mut(branch));
        let after = waits.into_iter().chain(last).collect();
        let index = self.push_node(RecordedNode { step, branch, after, handles });
        self.branch_mut(branch).last = Some(index);
        index
    }
}

impl Recorder {
    fn lock(&self) -> Result<MutexGuard<'_, NodeList>> {
        process::check_driver_allowed()?;
        let list = self.list.lock();
        ensure!(
            list.branches.contains_key(&self.branch),
            Capture,
            "this handle recorded a graph, and that recording has ended; use the stream itself"
        );
        Ok(list)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.lock().is_ok()
    }

    pub(crate) fn last_node(&self) -> Result<Option<NodeId>> {
        let last = self.lock()?.branch_mut(self.branch).last;
        Ok(last.map(|index| NodeId { recording: self.recording, branch: self.branch, index }))
    }

    pub(crate) fn create_branch(&self, handles: Arc<CaptureHandles>) -> Result<Self> {
        let branch = unique_id();
        self.lock()?.branches.insert(branch, Branch::default());
        Ok(Self { branch, handles, ..self.clone() })
    }

    pub(crate) fn get_position(&self) -> Result<Position> {
        let mut list = self.lock()?;
        let Branch { last, waits } = list.branch_mut(self.branch);
        let nodes = waits.iter().copied().chain(*last).collect();
        Ok(Position::InGraph { recording: self.recording, nodes })
    }

    pub(crate) fn wait(&self, position: &Position, device: &Arc<OpenDevice>) -> Result<()> {
        let mut list = self.lock()?;
        match position {
            Position::InGraph { recording, nodes } => {
                let len = list.recorded.nodes.len();
                if *recording != self.recording || nodes.iter().any(|node| *node >= len) {
                    return Err(make_graph_event_error());
                }
                list.branch_mut(self.branch).waits.extend(nodes);
            }
            Position::InStream(..) | Position::Imported(_) => {
                list.check_capacity(1)?;
                list.recorded.waits.push((position.clone(), device.clone()));
            }
        }
        Ok(())
    }

    /// Appends checked steps.
    pub(crate) fn add_steps(&self, device: &OpenDevice, steps: &[Step]) -> Result<()> {
        let mut prepared = Vec::with_capacity(steps.len());
        for step in steps {
            let mut recorded_step = step.clone();
            let mut handles = None;
            match step.work() {
                Work::Callback(callback) => callback.is_repeatable.store(true, Ordering::Relaxed),
                Work::Library(call) => {
                    // Now, so that a missing library is this call's error and not the graph's.
                    call.prepare(&device.context, &mut *self.handles.borrow(&device.context)?)?;
                    recorded_step.held.push((
                        self.handles.get_ordering_token(device, step.site)?.clone(),
                        Access::Write,
                    ));
                    handles = Some(self.handles.clone());
                }
                _ => {}
            }
            prepared.push((recorded_step, handles));
        }
        let mut list = self.lock()?;
        list.check_capacity(prepared.len())?;
        prepared
            .into_iter()
            .for_each(|(step, handles)| _ = list.append_step(self.branch, step, handles));
        Ok(())
    }

    /// Appends a copy of another graph as it is now, between two empty nodes.
    pub(super) fn nest_graph(&self, inner: &Recorded, site: Site) -> Result<()> {
        let empty = || Step::new(Plain::Empty, &[], site);
        let mut list = self.lock()?;
        list.check_capacity(inner.nodes.len() + inner.waits.len() + 2)?;
        list.recorded.waits.extend_from_slice(&inner.waits);
        let entry = list.append_step(self.branch, empty(), None);
        let mut ends = std::collections::BTreeMap::new();
        for node in &inner.nodes {
            let mut after: Vec<_> = node.after.iter().map(|index| entry + 1 + index).collect();
            let (branch, end) = ends.entry(node.branch).or_insert_with(|| {
                after.push(entry);
                (unique_id(), 0)
            });
            *end = list.push_node(RecordedNode { branch: *branch, after, ..node.clone() });
        }
        list.branch_mut(self.branch).waits.extend(ends.values().map(|(_, end)| end));
        list.append_step(self.branch, empty(), None);
        Ok(())
    }

    /// Reuses a temporary that the user has dropped, or adds one from `allocate_new`.
    pub(crate) fn allocate(
        &self,
        request: Request,
        allocate_new: impl FnOnce() -> Result<Span>,
    ) -> Result<Span> {
        if request.bytes == 0 {
            return self.lock().map(drop).and_then(|()| allocate_new());
        }
        if let Some(span) = self.lock()?.temporaries.reuse(request) {
            return Ok(span);
        }
        let span = allocate_new()?;
        self.lock()?.temporaries.add(&span);
        Ok(span)
    }
}
