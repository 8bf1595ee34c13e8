//! Streams.

use std::ptr;

use corral_core::backend::{
    Blas, Copy, Dnn, Event, Fill, Graph, HostFn, Launch, Origin, Stream, downcast,
};
use corral_core::{Capability, RawHandle, Result};

use super::event::{MockEvent, Record};
use super::graph::MockGraph;
use super::kernel::create_launch_task;
use crate::Call;
use crate::engine::{Step, Timestamp};
use crate::library::Library;
use crate::operation::Task;
use crate::system::Object;
use crate::transfer::{create_copy_task, create_fill_task};

pub(crate) struct MockStream {
    pub object: Object,
    pub queue: usize,
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Stream for MockStream {
    unsafe fn launch(&self, launch: &Launch<'_>, origin: &Origin<'_>) -> Result<()> {
        self.object.system.submit(
            Call::Launch,
            self.queue,
            create_launch_task(&self.object, launch, origin)?,
        )
    }

    unsafe fn copy(&self, copy: &Copy, origin: &Origin<'_>) -> Result<()> {
        self.object.system.submit(Call::Copy, self.queue, create_copy_task(copy, origin)?)
    }

    unsafe fn fill(&self, fill: &Fill, origin: &Origin<'_>) -> Result<()> {
        self.object.system.submit(Call::Fill, self.queue, create_fill_task(fill, origin)?)
    }

    unsafe fn call_host(&self, function: HostFn, origin: &Origin<'_>) -> Result<()> {
        self.object.system.submit(Call::Callback, self.queue, Task::from_callback(function, origin))
    }

    unsafe fn replay(&self, graph: &dyn Graph, origin: &Origin<'_>) -> Result<()> {
        downcast::<MockGraph>(graph)?.replay(self, origin)
    }

    unsafe fn record(&self, event: &dyn Event) -> Result<()> {
        let event = downcast::<MockEvent>(event)?;
        self.object.require_same_device(&event.object)?;
        let mut state = self.object.system.enter_queue(Call::Record, self.queue)?;
        let timestamp = event.timed.then(Timestamp::default);
        if let Some(timestamp) = &timestamp {
            state.scheduler.push(self.queue, Step::Timestamp(timestamp.clone()));
            self.object.system.wake_workers(&mut state);
        }
        let clock = state.scheduler.queues[self.queue].clock.clone();
        *event.record.lock() = Some(Record {
            position: state.scheduler.get_end_position(self.queue),
            clock,
            timestamp,
        });
        Ok(())
    }

    unsafe fn wait(&self, event: &dyn Event) -> Result<()> {
        let event = downcast::<MockEvent>(event)?;
        self.object.require_same_system(&event.object)?;
        let record = event.get_record()?;
        let mut state = self.object.system.enter_queue(Call::Wait, self.queue)?;
        state.scheduler.push(self.queue, Step::Wait(record.position));
        state.scheduler.queues[self.queue].clock.join(&record.clock);
        self.object.system.wake_workers(&mut state);
        Ok(())
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let state = self.object.system.enter_queue(Call::Synchronize, self.queue)?;
        let end = state.scheduler.get_end_position(self.queue);
        let clock = state.scheduler.queues[self.queue].clock.clone();
        self.object.system.wait(state, end, &clock)
    }

    unsafe fn create_blas(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Blas>> {
        Ok(Box::new(Library::new(&self.object, self.queue, Capability::Blas, adopt)?))
    }

    unsafe fn create_dnn(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Dnn>> {
        Ok(Box::new(Library::new(&self.object, self.queue, Capability::Dnn, adopt)?))
    }

    /// The handle is the stream's number, and points at nothing.
    fn raw(&self) -> Result<RawHandle> {
        Ok(ptr::without_provenance_mut(
            self.object.system.lock().scheduler.queues[self.queue].stream,
        ))
    }
}

impl Drop for MockStream {
    fn drop(&mut self) {
        let mut state = self.object.system.lock();
        state.scheduler.close_queue(self.queue);
        self.object.system.wake_workers(&mut state);
    }
}
