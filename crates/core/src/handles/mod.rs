//! The public handles. Each is a thin, cheaply cloned owner of some state of the engine.

mod alloc;
mod buffer;
mod capture;
mod current;
mod device;
mod dynamic;
mod event;
mod future;
mod graph;
mod host;
mod kernel;
mod open;
mod pool;
mod stream;
mod trace;

pub use self::buffer::{Binding, Buffer};
pub use self::capture::{Capture, GraphBuilder};
pub use self::device::Device;
pub use self::dynamic::DynBuffer;
pub use self::event::Event;
pub use self::future::EventFuture;
pub use self::graph::{Graph, Node};
pub(crate) use self::host::HostAccess;
pub use self::host::{HostMut, HostRef};
pub(crate) use self::kernel::{CacheEntry, Entry, Loaded};
pub use self::kernel::{
    Compiler, Diagnostics, Kernel, Module, Progress, Source, compile_through_dialect,
};
pub use self::open::Opening;
pub use self::pool::Pool;
pub use self::stream::Stream;
pub use self::trace::Trace;
