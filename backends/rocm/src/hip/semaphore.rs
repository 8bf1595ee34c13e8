//! A timeline semaphore that a stream waits on and the host signals.
//!
//! `hipStreamWaitEvent` blocks the calling thread if the event is another process's. So the stream
//! waits for a counter in memory instead, which the core advances when it sees the event complete.

use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corral_core::Result;
use corral_core::backend::HostFn;
use parking_lot::Mutex;

use super::Gpu;
use crate::vendor::Handle;
use crate::vendor::hip::{hipMallocSignalMemory, hipStream_t, hipStreamWaitValueGte};

/// One stream's waits, numbered from one. The stream may pass every wait up to the counter's value.
pub(super) struct HostSemaphore {
    gpu: Arc<Gpu>,
    counter: Handle<u64>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    issued: u64,
    pending: BTreeSet<u64>,
}

impl HostSemaphore {
    pub(super) fn new(gpu: &Arc<Gpu>) -> Result<Arc<Self>> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one pointer.
        unsafe {
            call!(hip, hipExtMallocWithFlags(&mut raw, size_of::<u64>(), hipMallocSignalMemory))
        }?;
        let semaphore =
            Self { gpu: gpu.clone(), counter: Handle(raw.cast()), state: Mutex::default() };
        semaphore.update(|_| ());
        Ok(Arc::new(semaphore))
    }

    /// Enqueues a wait, and returns the function that signals it.
    ///
    /// # Safety
    ///
    /// `stream` is live, is the only stream that uses this semaphore, and is idle before the
    /// semaphore is dropped.
    pub(super) unsafe fn enqueue_wait(self: &Arc<Self>, stream: hipStream_t) -> Result<HostFn> {
        let hip = self.gpu.bind()?;
        let counter = self.counter.0.cast();
        let semaphore = self.clone();
        let number = self.update(|state| {
            state.issued += 1;
            state.pending.insert(state.issued);
            state.issued
        });
        let signal = move || semaphore.update(|state| _ = state.pending.remove(&number));
        // SAFETY: the caller vouches for the stream, and for the counter's lifetime.
        unsafe {
            call!(hip, hipStreamWaitValue64(stream, counter, number, hipStreamWaitValueGte, !0))
        }
        .inspect_err(|_| signal())?;
        Ok(Arc::new(signal))
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        // Events may complete in any order, but the stream must stop at the first that has not.
        let reached = state.pending.first().map_or(state.issued, |first| first - 1);
        // SAFETY: signal memory is an aligned 64-bit word that the host may write.
        unsafe { AtomicU64::from_ptr(self.counter.0) }.store(reached, Ordering::Release);
        result
    }
}

impl Drop for HostSemaphore {
    fn drop(&mut self) {
        // SAFETY: the memory is live, and the stream that read it has drained.
        self.gpu.destroy(|hip| unsafe { call!(hip, hipFree(self.counter.0.cast())) });
    }
}
