//! The engine's view of an operation: the memory that it uses, and how it is enqueued.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::callback::{Callback, Replays};
use super::order::queue::INLINE_USES;
use crate::backend::{self, Origin, Touch};
use crate::basics::{Access, Result, Site};
use crate::engine::{Context, Libraries, Span, StreamRef, Use};

/// An operation whose arguments have been checked.
pub(crate) trait Operation: Send + Sync + 'static {
    /// Its name in errors and in rendered graphs.
    fn title(&self) -> String;

    fn work(&self) -> Work<'_>;

    /// Whether a user may swap it for another in a graph.
    fn is_replaceable(&self) -> bool {
        false
    }
}

/// The ways in which an operation reaches a stream. An [`Operation`] gives one of the first four.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    /// One call to the driver, which is also one node of a driver's graph.
    Node(backend::Node<'a>),
    Callback(&'a Arc<Callback>),
    Library(&'a dyn LibraryCall),
    Composite(&'a dyn Composite),
    /// A short copy from the host, which the driver reads during the call.
    Upload(u64, &'a [u8]),
    /// A driver's graph, and its callbacks.
    Graph(&'a dyn backend::Graph, &'a [Arc<Replays>]),
    /// Steps that count as one operation. None is composite.
    Sequence(&'a [&'a Step]),
}

/// A call through a vendor library's handle. A graph gets it by the driver's stream capture.
pub(crate) trait LibraryCall {
    /// Performs every step that may load, allocate or block, so that [`enqueue`](Self::enqueue)
    /// does not.
    fn prepare(&self, context: &Context, libraries: &mut Libraries) -> Result<()>;

    /// Runs the call on scratch memory, unless an equivalent call has run. A library's lazy
    /// initialization would invalidate a capture.
    fn warm_up(&self, context: &Context, libraries: &mut Libraries, step: &Step) -> Result<()>;

    /// # Safety
    ///
    /// `libraries` has prepared it, and their stream is ordered after whatever conflicts with it.
    unsafe fn enqueue(&self, libraries: &mut Libraries, origin: &Origin<'_>) -> Result<()>;

    /// The routine's name and its shapes, for a trace.
    fn describe(&self) -> (String, String);

    /// The name of the library that it has just been enqueued through.
    fn library(&self, libraries: &mut Libraries) -> &'static str;
}

/// An operation that runs other code or takes several streams while it is submitted. No driver's
/// graph can hold it, so each replay submits it again.
pub(crate) trait Composite {
    fn submit(&self, stream: StreamRef<'_>, uses: &[Use<'_>], site: Site) -> Result<()>;
}

/// A copy, a fill, or an empty operation.
#[derive(Clone, Copy)]
pub(crate) enum Plain {
    Empty,
    Copy(backend::Copy),
    Fill(backend::Fill),
}

impl Operation for Plain {
    fn title(&self) -> String {
        match self {
            Self::Empty => "join".into(),
            Self::Copy(copy) => format!("copy of {} bytes", copy.rows * copy.row_bytes),
            Self::Fill(fill) => format!("fill of {} bytes", fill.count * fill.element_bytes),
        }
    }

    #[inline]
    fn work(&self) -> Work<'_> {
        Work::Node(match *self {
            Self::Empty => backend::Node::Empty,
            Self::Copy(copy) => backend::Node::Copy(copy),
            Self::Fill(fill) => backend::Node::Fill(fill),
        })
    }
}

/// An operation that holds its memory, so that it can be submitted later.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) operation: Arc<dyn Operation>,
    pub(crate) held: SmallVec<(Span, Access), 3>,
    pub(crate) site: Site,
    /// For one of Corral's own kernels: why no library does the work.
    pub(crate) reason: Option<Cow<'static, str>>,
}

impl Step {
    pub(crate) fn new(operation: impl Operation, uses: &[Use<'_>], site: Site) -> Self {
        let held = uses.iter().map(|used| (used.span.clone(), used.access)).collect();
        Self { operation: Arc::new(operation), held, site, reason: None }
    }

    pub(crate) fn work(&self) -> Work<'_> {
        self.operation.work()
    }

    pub(crate) fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        iter_uses(&self.held)
    }

    pub(super) fn with_origin<R>(&self, call: impl FnOnce(&Origin<'_>) -> R) -> R {
        with_touches(self.uses(), |touches| call(&Origin { site: self.site, touches }))
    }
}

pub(super) fn iter_uses(held: &[(Span, Access)]) -> impl Iterator<Item = Use<'_>> {
    held.iter().map(|(span, access)| Use { span, access: *access })
}

/// Passes `call` the list of accesses for the backend. Returning the list would cost a copy.
#[inline(always)]
pub(super) fn with_touches<'a, R>(
    uses: impl Iterator<Item = Use<'a>>,
    call: impl FnOnce(&[Touch]) -> R,
) -> R {
    let mut touches = SmallVec::<Touch, INLINE_USES>::new();
    uses.filter(|used| used.span.len > 0).for_each(|used| touches.push(used.to_touch()));
    call(&touches)
}
