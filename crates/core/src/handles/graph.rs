//! Finished graphs.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::basics::{Capability, Result};
use crate::engine::{GraphState, NodeId, Recording};
use crate::handles::{Device, Stream};

/// Recorded work that can be replayed at the cost of one launch.
///
/// A graph owns all that it touches, so dropping buffers and kernels that it uses is safe. A replay is
/// ordered like any other operation, and replays of one graph never overlap. Clones are the same
/// graph.
#[derive(Clone)]
pub struct Graph(Arc<Shared>);

struct Shared {
    state: GraphState,
    /// Declared last, so that the other fields drop before the device can start to close.
    device: Device,
}

/// An operation in a [`Graph`], from [`Stream::last_node`] or
/// [`GraphBuilder::add`](crate::GraphBuilder::add).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node(pub(crate) NodeId);

impl Graph {
    pub(super) fn new(device: &Device, recording: Recording) -> Result<Self> {
        let state = GraphState::new(device.context(), recording)?;
        Ok(Self(Arc::new(Shared { state, device: device.clone() })))
    }

    pub(crate) fn state(&self) -> &GraphState {
        &self.0.state
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Whether replays use the driver's own graphs. If not, they submit the operations one by one.
    pub fn is_native(&self) -> bool {
        self.0.state.is_native()
    }

    /// Stops or resumes using the driver's graphs, where it has them: the way around a driver that
    /// replays wrongly. `CORRAL_GRAPHS=eager` starts every graph without them.
    pub fn set_native(&self, native: bool) {
        self.0.state.set_native(native && self.device().supports(Capability::NativeGraphs));
    }

    /// A picture of its operations and edges, in Graphviz's DOT language.
    pub fn to_dot(&self) -> String {
        self.0.state.to_dot()
    }
}

impl Stream {
    /// Runs `graph` once. While recording, this nests a copy of it as it is now.
    ///
    /// It does not wait for the device, with one exception: where a driver cannot update a graph in
    /// flight, a fifth differently updated replay waits for the first.
    #[track_caller]
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        let _span = tracing::trace_span!("replay").entered();
        let context = self.device.context();
        context.health.check()?;
        context.check_same_device("the graph", graph.device().context())?;
        graph.state().replay(self.engine(), Location::caller())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Graph({} nodes on {})", self.0.state.len(), self.device())
    }
}
