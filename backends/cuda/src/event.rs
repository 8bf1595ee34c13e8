//! Events.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use corral_core::backend::{Event, EventKind, IpcHandle, downcast};
use corral_core::{Error, Result};

use crate::context::Context;
use crate::error::call;
use crate::memory::map_ipc_handle_error;
use crate::sys::Handle;
use crate::sys::driver::*;

pub struct CudaEvent {
    context: Arc<Context>,
    raw: Handle<CUevent_st>,
}

impl CudaEvent {
    pub fn create(context: &Arc<Context>, kind: EventKind) -> Result<Self> {
        let flags = match kind {
            EventKind::Ordering => CU_EVENT_DISABLE_TIMING.0,
            EventKind::Timed => CU_EVENT_DEFAULT.0,
            EventKind::Shareable => CU_EVENT_DISABLE_TIMING.0 | CU_EVENT_INTERPROCESS.0,
            other => return Err(Error::unsupported(format_args!("{other:?} events"))),
        };
        let driver = context.enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuEventCreate(&mut raw, flags)) }?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    /// # Safety
    ///
    /// The exporting process keeps the event alive.
    pub unsafe fn import(context: &Arc<Context>, handle: &IpcHandle) -> Result<Self> {
        let driver = context.enter()?;
        let handle = CUipcEventHandle { reserved: handle.map(|byte| byte as _) };
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuIpcOpenEventHandle(&mut raw, handle)) }
            .map_err(map_ipc_handle_error)?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub fn get_raw(event: &dyn Event) -> Result<CUevent> {
        Ok(downcast::<Self>(event)?.raw.0)
    }
}

// SAFETY: an event is reported complete only when the driver says that it is.
unsafe impl Event for CudaEvent {
    unsafe fn query(&self) -> Result<bool> {
        let driver = self.context.enter()?;
        // SAFETY: the event is live.
        let code = unsafe { driver.cuEventQuery(self.raw.0) };
        if code == CUDA_ERROR_NOT_READY {
            return Ok(false);
        }
        driver.check("cuEventQuery", code).map(|()| true)
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the event is live.
        unsafe { call!(driver, cuEventSynchronize(self.raw.0)) }
    }

    unsafe fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let start = Self::get_raw(start)?;
        let driver = self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, and it writes one float.
        unsafe { call!(driver, cuEventElapsedTime(&mut milliseconds, start, self.raw.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn export_ipc(&self) -> Result<IpcHandle> {
        let driver = self.context.enter()?;
        let mut handle = CUipcEventHandle { reserved: [0; _] };
        // SAFETY: the event is live, and it writes one handle.
        unsafe { call!(driver, cuIpcGetEventHandle(&mut handle, self.raw.0)) }?;
        Ok(handle.reserved.map(|byte| byte as _))
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: this is the handle's last use.
        self.context.release(|driver| unsafe { driver.cuEventDestroy_v2(self.raw.0) });
    }
}
