//! Events.

use std::sync::Arc;

use corral_gpu::Event;
use parking_lot::Mutex;

use super::sys::CUevent_flags;
use super::{CudaContext, CudaStream, DriverError};
use crate::error::make_invalid_error;

/// A point in a stream's work. One that was never recorded counts as complete.
#[derive(Debug)]
pub struct CudaEvent {
    context: Arc<CudaContext>,
    is_timed: bool,
    last_recorded: Mutex<Option<Event>>,
}

impl CudaContext {
    /// An event, which can be timed if there are flags and they don't forbid it.
    pub fn new_event(
        self: &Arc<Self>,
        flags: Option<CUevent_flags>,
    ) -> Result<CudaEvent, DriverError> {
        let is_timed = flags.is_some_and(|flags| flags != CUevent_flags::CU_EVENT_DISABLE_TIMING);
        Ok(CudaEvent { context: self.clone(), is_timed, last_recorded: Mutex::new(None) })
    }
}

impl CudaStream {
    /// A new event, recorded here.
    pub fn record_event(&self, flags: Option<CUevent_flags>) -> Result<CudaEvent, DriverError> {
        let event = self.context().new_event(flags)?;
        event.record(self).map(|()| event)
    }

    /// Makes later work wait for `event`.
    pub fn wait(&self, event: &CudaEvent) -> Result<(), DriverError> {
        Ok(event
            .get_last_recorded()
            .map_or(Ok(()), |event| self.queue.submit(|stream| stream.wait(&event)))?)
    }
}

impl CudaEvent {
    fn get_last_recorded(&self) -> Option<Event> {
        self.last_recorded.lock().clone()
    }

    /// Its device.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// Moves it to the end of `stream`'s work so far.
    pub fn record(&self, stream: &CudaStream) -> Result<(), DriverError> {
        let event = stream
            .queue
            .submit(|stream| if self.is_timed { stream.record_timed() } else { stream.record() })?;
        *self.last_recorded.lock() = Some(event);
        Ok(())
    }

    /// Waits for the work before it.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        self.context.check_err()?;
        Ok(self.get_last_recorded().map_or(Ok(()), |event| event.synchronize())?)
    }

    /// Whether the work before it has ended.
    pub fn try_is_complete(&self) -> Result<bool, DriverError> {
        Ok(self.get_last_recorded().map_or(Ok(true), |event| event.is_complete())?)
    }

    /// The same, where a failure counts as no.
    pub fn is_complete(&self) -> bool {
        self.try_is_complete().unwrap_or(false)
    }

    /// Waits for both events, and returns the milliseconds from this one to `end`.
    pub fn elapsed_ms(&self, end: &Self) -> Result<f32, DriverError> {
        let both = self.get_last_recorded().zip(end.get_last_recorded());
        let (start, end) = both.ok_or_else(|| {
            make_invalid_error("both events must be recorded before they are timed")
        })?;
        start.synchronize()?;
        end.synchronize()?;
        Ok(end.elapsed_since(&start)?.as_secs_f32() * 1e3)
    }
}
