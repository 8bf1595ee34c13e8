//! Corral's [backend traits](backend), and the safe GPU API built on them.
//!
//! Programs depend on `corral-gpu`, which re-exports this crate and links in the backends. Depend on
//! this one to write a backend, or a library that is handed its [`Device`].

// The layers, from the top down. Each imports only from those below it.
mod operations;

mod handles;

mod engine;

pub mod backend;

mod basics;

#[cfg(test)]
mod model;

pub use bytemuck::{Pod, Zeroable};
pub use corral_dialect::Language;
pub use half::{bf16, f16};
#[doc(hidden)]
pub use inventory::submit as __submit;

pub use crate::backend::activation::Activation;
pub use crate::backend::blas::Triangle;
pub use crate::backend::descriptors::{Convolution, Layout, Pooling, PoolingKind, Reduction};
pub use crate::backend::dnn::BinaryOp;
pub use crate::backend::registry::backends;
pub use crate::basics::{
    Access, BackendInfo, Capability, DType, DeviceInfo, Element, Error, ErrorKind, Expr, Grid,
    LibraryInfo, Limits, Math, Memory, MemoryInfo, Param, ParamKind, Priority, RawHandle, Result,
    Signature, StreamOptions, VendorError, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz,
};
pub use crate::engine::{LiveBuffer, MemorySegment, MemorySnapshot, PeerRoute, PoolStats};
#[doc(hidden)]
pub use crate::handles::compile_through_dialect;
pub use crate::handles::{
    Binding, Buffer, Capture, Compiler, Device, Diagnostics, DynBuffer, Event, EventFuture, Graph,
    GraphBuilder, HostMut, HostRef, Kernel, Module, Node, Opening, Pool, Progress, Source, Stream,
    Trace,
};
#[cfg(unix)]
pub use crate::operations::DmaBuf;
pub use crate::operations::{
    Arg, Args, Attention, BatchNorm, BatchNormSaved, Blas, CollectiveGroup, Communicator,
    CommunicatorId, CommunicatorOptions, Dnn, Epilogue, Foreign, Generator, Host, IpcEvent,
    IpcMemory, LayerNorm, Matrix, NdTensor, Norm, Ops, Pitched, Scalar, Tensor, Triangular, Vector,
    Window, dlpack,
};
