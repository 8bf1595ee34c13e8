//! The identifier through which ranks find each other.

use std::fmt;

use crate::basics::{Result, ensure, error, process};
use crate::handles::Device;

/// The bytes are this tag, which ends in the format's version; the length of the library's id, as a
/// little-endian `u64`; that id; and the backend's name.
const TAG: &str = "corral communicator 1\n";

/// What the ranks of one [`Communicator`](crate::Communicator) share in order to find each other.
///
/// One process makes it, sends it to the others by any means, and stays alive until all have joined.
/// It serves once. With RCCL and NCCL it holds the address of a socket that the maker listens on.
///
/// ```
/// # use corral_gpu::{CommunicatorId, Device};
/// let id = CommunicatorId::new(&Device::open("mock")?)?;
/// assert_eq!(CommunicatorId::from_bytes(&id.to_bytes())?, id);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CommunicatorId {
    native: Vec<u8>,
    backend: String,
}

impl CommunicatorId {
    /// A new id, for devices of the same backend as `device`.
    pub fn new(device: &Device) -> Result<Self> {
        let context = device.context();
        let native = context.call(|device| device.communicator_id());
        process::register_exit_and_fork_handlers();
        Ok(Self { native: native?, backend: context.backend.name().into() })
    }

    /// The form to send to another process.
    pub fn to_bytes(&self) -> Vec<u8> {
        let len = (self.native.len() as u64).to_le_bytes();
        [TAG.as_bytes(), &len, &self.native, self.backend.as_bytes()].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (len, rest) = bytes.strip_prefix(TAG.as_bytes())?.split_first_chunk()?;
            let (native, name) =
                rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?)?;
            let backend = str::from_utf8(name).ok().filter(|name| !name.is_empty())?.to_owned();
            Some(Self { native: native.into(), backend })
        };
        parse().ok_or_else(|| {
            error!(
                InvalidArgument,
                "these {} bytes are not a whole {:?} id",
                bytes.len(),
                TAG.trim()
            )
        })
    }

    pub(super) fn native_for(&self, device: &Device) -> Result<&[u8]> {
        let id_backend = &self.backend;
        let device_backend = device.context().backend.name();
        ensure!(
            id_backend == device_backend,
            WrongDevice,
            "the id is from {id_backend:?}, and {device} is not"
        );
        Ok(&self.native)
    }
}

impl fmt::Debug for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommunicatorId").field("backend", &self.backend).finish_non_exhaustive()
    }
}
