use std::any::Any;
use std::fmt;

use super::{Copy, Fill, HostFn, Launch, Origin, Stream};
use crate::basics::{Error, Result};

/// A native graph: built node by node, instantiated once, then [replayed](Stream::replay).
///
/// Nodes are numbered from zero in the order that they are added. `after` names earlier nodes, each
/// once. After any failure the core drops the graph.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). Each `unsafe fn` needs [what
/// the core guarantees](super#what-the-core-guarantees).
#[allow(clippy::missing_safety_doc, reason = "stated once, on the trait")]
pub unsafe trait Graph: Any + Send {
    /// Adds a node.
    unsafe fn add(&mut self, node: &Node<'_>, after: &[usize], origin: &Origin<'_>) -> Result<()>;

    /// Adds one node that holds whatever `enqueue` puts on `stream`, which must not run now.
    ///
    /// This is for library calls, which have no node of their own. The stream is idle and private,
    /// and the same call has already run on it once with scratch operands. `enqueue` is called
    /// exactly once, on this thread. After a failure the core discards the stream too.
    unsafe fn add_captured(
        &mut self,
        stream: &dyn Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        after: &[usize],
    ) -> Result<()>;

    /// Makes the graph ready to replay. It has at least one node, and gains no more.
    unsafe fn instantiate(&mut self) -> Result<()>;

    /// Gives a kernel node new arguments and a new grid, for later replays. The function is the
    /// same. No replay is pending, unless the device has
    /// [`GraphUpdateInFlight`](crate::Capability::GraphUpdateInFlight).
    ///
    /// Returning `Unsupported` makes the core build a new graph instead: the way out for a driver
    /// that spends memory on every update.
    unsafe fn update(
        &mut self,
        index: usize,
        launch: &Launch<'_>,
        origin: &Origin<'_>,
    ) -> Result<()> {
        let _ = (index, launch, origin);
        Err(Error::unsupported("updating a graph"))
    }
}

/// The work of one graph node.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Node<'a> {
    /// Nothing: it only joins edges.
    Empty,
    /// A kernel.
    Launch(Launch<'a>),
    /// A copy.
    Copy(Copy),
    /// A fill.
    Fill(Fill),
    /// A host callback, run on every replay. The graph keeps a clone.
    Host(&'a HostFn),
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("Empty"),
            Self::Launch(launch) => launch.fmt(f),
            Self::Copy(copy) => copy.fmt(f),
            Self::Fill(fill) => fill.fmt(f),
            Self::Host(_) => f.write_str("Host"),
        }
    }
}
