//! The operations. Each checks its arguments, and describes its work and accesses to the engine.

mod args;
mod blas;
mod builtin;
mod callback;
mod collective;
mod copy;
mod dnn;
mod fill;
mod interop;
mod launch;
mod library;
mod peer;
mod random;
mod tensor;
mod transfer;
mod warm_up;

pub use self::args::{Arg, Args};
pub use self::blas::{Blas, Matrix, Scalar, Triangular, Vector};
pub use self::callback::Host;
pub use self::collective::{CollectiveGroup, Communicator, CommunicatorId, CommunicatorOptions};
pub use self::copy::Pitched;
pub use self::dnn::{Dnn, LayerNorm, Tensor};
#[cfg(unix)]
pub use self::interop::DmaBuf;
pub use self::interop::{Foreign, IpcEvent, IpcMemory, dlpack};
pub use self::random::Generator;
pub use self::tensor::{
    Attention, BatchNorm, BatchNormSaved, Epilogue, NdTensor, Norm, Ops, Window,
};
