//! Working beside other code: raw handles, other processes, and other frameworks.

pub mod dlpack;
mod foreign;
mod share;

pub use foreign::Foreign;
#[cfg(unix)]
pub use share::DmaBuf;
pub use share::{IpcEvent, IpcMemory};
