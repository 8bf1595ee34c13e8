//! The description of an operation in a trace.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use corral_dialect::names::source_name;

use super::event::Args;
use super::event::Value;
use super::host::{ENCLOSING, format_graph_name};
use crate::backend::{Node, Place};
use crate::basics::{Access, Site};
use crate::engine::memory::allocation::Allocation;
use crate::engine::{Use, Work};

/// How many of an operation's buffers are listed. A graph may have thousands.
const MAX_LISTED_BUFFERS: usize = 16;

pub(crate) struct Description {
    pub(super) category: &'static str,
    pub(super) name: String,
    pub(super) site: Site,
    args: Args,
    pub(super) buffers: Vec<BufferUse>,
    pub(super) unlisted: usize,
}

/// A buffer use that does not keep its allocation alive.
pub(super) struct BufferUse {
    pub(super) allocation: Weak<Allocation>,
    pub(super) name: String,
    pub(super) range: Range<usize>,
    pub(super) access: Access,
}

impl BufferUse {
    pub(super) fn new(Use { span, access }: Use<'_>) -> Self {
        let unlabelled = || format!("the buffer from {}", span.allocation.site);
        let name =
            span.allocation.label.get().map_or_else(unlabelled, |label| format!("\"{label}\""));
        Self { allocation: Arc::downgrade(&span.allocation), name, range: span.range(), access }
    }
}

fn get_copy_name(source: Place, destination: Place) -> &'static str {
    match (source.device, destination.device) {
        (None, _) => "copy to device",
        (_, None) => "copy to host",
        (from, to) if from == to => "copy within device",
        _ => "copy between devices",
    }
}

impl Description {
    pub(crate) fn new(category: &'static str, name: String, uses: &[Use<'_>], site: Site) -> Self {
        let uses = uses.iter().filter(|used| used.span.len > 0);
        let buffers: Vec<_> =
            uses.clone().take(MAX_LISTED_BUFFERS).copied().map(BufferUse::new).collect();
        let unlisted = uses.clone().count() - buffers.len();
        let bytes: usize = uses.map(|used| used.span.len).sum();
        let mut args = vec![("bytes", bytes.into())];
        args.extend(ENCLOSING.get().graph.map(|graph| ("graph", format_graph_name(graph).into())));
        Self { category, name, site, args, buffers, unlisted }
    }

    /// `None` if `work` enqueues nothing on the device.
    pub(in crate::engine) fn from_work(
        work: Work<'_>,
        uses: &[Use<'_>],
        site: Site,
    ) -> Option<Self> {
        let new = |category, name: &str| Self::new(category, name.into(), uses, site);
        Some(match work {
            Work::Node(Node::Launch(launch)) => {
                let name = source_name(&launch.function.info().signature.name);
                let grid = launch.grid;
                Self::new("kernel", name, uses, site)
                    .with("blocks", format!("{:?}", grid.blocks))
                    .with("threads", format!("{:?}", grid.threads))
                    .with("shared bytes", grid.shared_bytes)
            }
            Work::Node(Node::Copy(copy)) => {
                new("copy", get_copy_name(copy.source, copy.destination))
                    .with("bytes", copy.rows * copy.row_bytes)
            }
            Work::Upload(..) => new("copy", "copy to device"),
            Work::Node(Node::Fill(_)) => new("fill", "fill"),
            Work::Node(Node::Host(_)) | Work::Callback(_) => new("callback", "host callback"),
            Work::Library(call) => {
                let (name, shapes) = call.describe();
                Self::new("library", name, uses, site).with("shapes", shapes)
            }
            Work::Graph(..) => new("graph", &format_graph_name(ENCLOSING.get().graph?)),
            Work::Node(Node::Empty) | Work::Composite(_) | Work::Sequence(_) => return None,
        })
    }

    pub(crate) fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.args.retain(|(existing_key, _)| *existing_key != key);
        self.args.push((key, value.into()));
        self
    }

    pub(super) fn to_args(&self) -> Args {
        let list = |access| {
            let uses = self.buffers.iter().filter(|used| used.access == access);
            Vec::from_iter(uses.map(|used| format!("bytes {:?} of {}", used.range, used.name)))
        };
        let mut args = vec![("site", self.site.to_string().into())];
        args.extend(self.args.iter().cloned());
        args.extend([("reads", list(Access::Read).into()), ("writes", list(Access::Write).into())]);
        args.extend((self.unlisted > 0).then(|| ("buffers not listed", self.unlisted.into())));
        args
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.site)
    }
}
