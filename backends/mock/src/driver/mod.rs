//! The backend traits, implemented over a [`System`](crate::system::System).
//!
//! A call that any real driver rejects or mishandles returns an error here.

mod backend;
mod device;
mod event;
mod graph;
mod kernel;
mod notes;
mod stream;

pub(crate) use device::MockDevice;
pub(crate) use kernel::{Body, KernelFault};
pub(crate) use stream::MockStream;
