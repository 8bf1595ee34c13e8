//! Runs vendor calls that need more stack than a Rust thread has.

use std::{panic, thread};

use corral_core::Result;

/// Stack for everything other than the recursion.
const SPARE_BYTES: usize = 2 << 20;

/// Runs `body` on a thread of its own, and waits for it.
pub(crate) fn run_with_stack_size<T: Send>(
    bytes: usize,
    body: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("corral-rocm".into());
        let thread =
            thread.stack_size(bytes + SPARE_BYTES).spawn_scoped(scope, body).map_err(|cause| {
                error!(OutOfMemory, "cannot start a thread with {bytes} bytes of stack: {cause}")
            })?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}
