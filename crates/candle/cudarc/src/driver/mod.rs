//! Contexts, streams, memory, kernels, events and graphs.

mod context;
mod copy;
mod event;
mod graph;
mod launch;
mod memory;
mod module;
pub mod result;
mod stream;
pub mod sys;
mod traits;

pub use safe::*;

pub(crate) use module::get_or_compile_kernel;
pub(crate) use stream::Queue;

/// All that `driver` itself has, under cudarc's other path to it.
pub mod safe {
    pub use super::context::CudaContext;
    pub use super::event::CudaEvent;
    pub use super::graph::CudaGraph;
    pub use super::launch::{LaunchArgs, LaunchConfig, PushKernelArg};
    pub use super::memory::{CudaSlice, CudaView, CudaViewMut};
    pub use super::module::{CudaFunction, CudaModule};
    pub use super::result::DriverError;
    pub use super::stream::CudaStream;
    pub use super::traits::{
        DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, HostSlice, SyncOnDrop, ValidAsZeroBits,
    };
}
