//! The engine: it orders, submits and records operations, and keeps their memory until they have run.
//!
//! It knows no handle, and no family of operations. Every operation is a list of the memory that it
//! uses, and one of the few kinds of [`Work`].
//!
//! - [`operation`] defines those, and [`submit`] is the path that they all take.
//! - [`order`] makes a stream wait for the earlier work that conflicts with an operation.
//! - [`graph`] records operations, and replays them.
//! - [`memory`] has allocations and their pools, and [`frees`] what waits to go back to the driver.
//! - [`streams`] hands out the driver's streams, and [`libraries`] the library handles on them.
//! - [`device`] and [`context`] are the state of an open device, and [`teardown`] closes it.
//! - [`trace`] records a timeline of all this.

mod callback;
mod context;
mod device;
mod event;
mod frees;
mod graph;
mod libraries;
mod memory;
mod operation;
mod order;
mod streams;
mod submit;
mod teardown;
pub(crate) mod trace;

pub(crate) use self::callback::Callback;
pub(crate) use self::context::Context;
pub use self::device::PeerRoute;
pub(crate) use self::device::{OpenDevice, Resources, Route};
pub(crate) use self::event::{Imported, Position, make_graph_event_error};
pub(crate) use self::graph::{GraphState, NodeId, Recorder, Recording, Scope};
pub(crate) use self::libraries::{Borrowed, CaptureHandles, Libraries};
pub(crate) use self::memory::allocation::{
    Allocation, Backing, Owner, Request, Span, element_size,
};
pub use self::memory::cache::PoolStats;
pub(crate) use self::memory::cache::{Cache, HOST_ARENA};
pub use self::memory::snapshot::{LiveBuffer, MemorySegment, MemorySnapshot};
pub(crate) use self::operation::{Composite, LibraryCall, Operation, Plain, Step, Work};
pub(crate) use self::order::aborts::Abort;
pub(crate) use self::order::claims::{ClaimGuard, ClaimHolder, Guards, run_as_foreign_code};
#[cfg(test)]
pub(crate) use self::order::history::Frontier as VectorClock;
pub(crate) use self::order::queue::{Queue, Use, Uses};
pub(crate) use self::order::remote::Ticket as RemoteTicket;
pub(crate) use self::order::timeline::{Frontier, RecordedEvent, Timeline, poll_until};
pub(crate) use self::streams::{Lease, StreamOwner, StreamState};
pub(crate) use self::submit::StreamRef;
