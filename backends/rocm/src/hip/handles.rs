//! Creating and destroying the handles of rocBLAS, hipBLASLt and MIOpen without ending the process.
//!
//! A rocBLAS or MIOpen handle may hold a hipBLASLt one, and hipBLASLt calls `exit` when a HIP call
//! fails in `hipblasLtCreate` or `hipblasLtDestroy`.

use std::ptr;

use corral_core::{ErrorKind, Result};
use parking_lot::MutexGuard;

use super::Gpu;

/// What a new handle may allocate: rocBLAS's workspace of up to 128 MiB, and the synchronization
/// flags of two hipBLASLt handles, each 25 MiB or more.
const HANDLE_BYTES: usize = 256 << 20;

/// Excludes stream captures while a library handle is created.
pub(crate) struct HandleCreation<'a> {
    gpu: &'a Gpu,
    _graphs_lock: MutexGuard<'a, ()>,
}

impl Gpu {
    /// Fails unless the device is alive and has the memory for a handle of `library`.
    pub(crate) fn begin_handle_creation(&self, library: &str) -> Result<HandleCreation<'_>> {
        let creation = HandleCreation { gpu: self, _graphs_lock: self.libraries.lock_graphs() };
        let hip = self.bind()?;
        let mut free_bytes = 0;
        // SAFETY: it writes two integers.
        unsafe { call!(hip, hipMemGetInfo(&mut free_bytes, &mut 0)) }?;
        // An APU can allocate more than it reports as free, so a low figure is tested.
        if free_bytes < 2 * HANDLE_BYTES {
            let mut memory = ptr::null_mut();
            // SAFETY: it writes one pointer.
            unsafe { call!(hip, hipMalloc(&mut memory, HANDLE_BYTES)) }.map_err(|error| {
                error.context(format_args!(
                    "a {library} handle needs {HANDLE_BYTES} bytes of device memory, and \
                     {free_bytes} are free"
                ))
            })?;
            // SAFETY: the memory was just allocated, and nothing uses it.
            unsafe { call!(hip, hipFree(memory)) }?;
        }
        Ok(creation)
    }

    /// Whether the device is not lost. On a lost device `hipFree` fails, so handles are leaked.
    pub(crate) fn can_destroy_handles(&self) -> bool {
        !self.bind().is_err_and(|error| error.kind() == ErrorKind::DeviceLost)
    }
}

impl HandleCreation<'_> {
    /// Waits for the null stream. hipBLASLt clears a new handle's Stream-K flags there and returns at
    /// once, and Corral's streams are not ordered with it.
    pub(crate) fn finish(self) -> Result<()> {
        let hip = self.gpu.bind()?;
        // SAFETY: null names the default stream of the current device.
        unsafe { call!(hip, hipStreamSynchronize(ptr::null_mut())) }
    }
}
