//! Events.

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use corral_core::Result;
use corral_core::backend::{self, EventKind, IpcHandle, downcast};
use parking_lot::Mutex;

use super::Gpu;
use super::lock_file::LockFile;
use crate::vendor::Handle;
use crate::vendor::hip::{
    hipError_t, hipEventDefault, hipEventDisableTiming, hipEventInterprocess, hipIpcEventHandle_t,
    ihipEvent_t,
};

/// `synchronize` spins for this long, as HIP's does. After that it sleeps between polls, each time
/// for 1/64 of the time waited so far.
const SPIN_DURATION: Duration = Duration::from_millis(4);
const MAX_SLEEP: Duration = Duration::from_millis(1);

pub(super) struct Event {
    gpu: Arc<Gpu>,
    pub(super) raw: Handle<ihipEvent_t>,
    /// `Some` if other processes wait on a lock file instead of the HIP event. It holds the file of
    /// the latest recording.
    pub(super) lock_file: Option<Mutex<Option<Arc<LockFile>>>>,
}

impl Event {
    pub(super) fn new(gpu: &Arc<Gpu>, kind: EventKind) -> Result<Self> {
        let uses_lock_file = kind == EventKind::Shareable && gpu.bugs.ipc_events_complete_early;
        // The system fence stays on: the host and other devices read what came before an event.
        let flags = match kind {
            EventKind::Timed => hipEventDefault,
            EventKind::Shareable if !uses_lock_file => hipEventDisableTiming | hipEventInterprocess,
            _ => hipEventDisableTiming,
        };
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(hip, hipEventCreateWithFlags(&mut raw, flags)) }?;
        Ok(Self {
            gpu: gpu.clone(),
            raw: Handle(raw),
            lock_file: uses_lock_file.then(Mutex::default),
        })
    }

    /// # Safety
    ///
    /// Another process exported `handle`, and keeps its event.
    pub(super) unsafe fn import(gpu: &Arc<Gpu>, handle: &IpcHandle) -> Result<Self> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        let handle = hipIpcEventHandle_t { reserved: handle.map(|byte| byte as c_char) };
        // SAFETY: it writes one handle, and the caller vouches for the other.
        unsafe { call!(hip, hipIpcOpenEventHandle(&mut raw, handle)) }
            .map_err(|error| error.context("opening an event that another process must export"))?;
        Ok(Self { gpu: gpu.clone(), raw: Handle(raw), lock_file: None })
    }
}

// SAFETY: HIP reports an event complete only after the work before it, and flushes on a query.
unsafe impl backend::Event for Event {
    unsafe fn query(&self) -> Result<bool> {
        let hip = self.gpu.bind()?;
        // SAFETY: the event is live, and so is the stream that it was recorded on.
        match unsafe { hip.hipEventQuery(self.raw.0) } {
            hipError_t::hipErrorNotReady => Ok(false),
            status => hip.check("hipEventQuery", status).map(|()| true),
        }
    }

    // `hipEventSynchronize` holds the event's lock until the GPU is done, and so would stall every
    // other thread that queries the event or makes a stream wait for it.
    unsafe fn synchronize(&self) -> Result<()> {
        let start = Instant::now();
        // SAFETY: the caller's conditions are the same.
        while !unsafe { self.query() }? {
            match start.elapsed() {
                waited if waited < SPIN_DURATION => thread::yield_now(),
                waited => thread::sleep((waited / 64).min(MAX_SLEEP)),
            }
        }
        Ok(())
    }

    unsafe fn elapsed_since(&self, start: &dyn backend::Event) -> Result<Duration> {
        let hip = self.gpu.bind()?;
        let start = downcast::<Self>(start)?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and it writes one number.
        unsafe { call!(hip, hipEventElapsedTime(&mut milliseconds, start.raw.0, self.raw.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn export_ipc(&self) -> Result<IpcHandle> {
        if let Some(slot) = &self.lock_file {
            let slot = slot.lock();
            let handle = slot.as_ref().map(|lock_file| lock_file.handle);
            return handle.ok_or_else(|| error!(InvalidArgument, "the event was never recorded"));
        }
        let hip = self.gpu.bind()?;
        let mut handle = hipIpcEventHandle_t::default();
        // SAFETY: the event is live, and it writes one handle.
        unsafe { call!(hip, hipIpcGetEventHandle(&mut handle, self.raw.0)) }?;
        Ok(handle.reserved.map(|byte| byte as u8))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live, and is not used again.
        self.gpu.destroy(|hip| unsafe { call!(hip, hipEventDestroy(self.raw.0)) });
    }
}
