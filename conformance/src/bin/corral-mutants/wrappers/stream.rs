//! Streams and events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use corral_gpu::backend::{
    Blas, Copy, Device, Dnn, Event, Fill, Graph, HostFn, Launch, Origin, Stream, downcast,
};
use corral_gpu::{RawHandle, Result, StreamOptions};

use super::get_fault;
use super::graph::FaultyGraph;
use super::libraries::{FaultyBlas, FaultyDnn};
use crate::fault::Fault;

/// Descriptors as a backend with this fault would read them.
impl Fault {
    pub fn copy(self, mut copy: Copy) -> Copy {
        if let Self::Copy(change) = self {
            change(&mut copy);
        }
        copy
    }

    pub fn fill(self, mut fill: Fill) -> Fill {
        if let Self::Fill(change) = self {
            change(&mut fill);
        }
        fill
    }

    pub fn launch<R>(self, mut launch: Launch<'_>, callback: impl FnOnce(Launch<'_>) -> R) -> R {
        match self {
            Self::Grid(change) => change(&mut launch.grid),
            Self::Arguments(change) => {
                let mut aligned = vec![0u128; launch.args.len().div_ceil(16)];
                let args = &mut bytemuck::cast_slice_mut(&mut aligned)[..launch.args.len()];
                args.copy_from_slice(launch.args);
                change(args);
                let mut changed = launch;
                changed.args = args;
                return callback(changed);
            }
            _ => {}
        }
        callback(launch)
    }
}

pub struct FaultyStream {
    pub inner: Box<dyn Stream>,
    /// The stream that receives misrouted work, as a driver's default stream would.
    wrong_stream: Option<Box<dyn Stream>>,
    ordinal: usize,
}

impl FaultyStream {
    pub fn wrap(device: &dyn Device, inner: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        let needs_wrong_stream =
            matches!(get_fault(), Fault::LibraryOnAnotherStream | Fault::ReplaysOnAnotherStream);
        // SAFETY: the default options are always valid.
        let wrong_stream =
            needs_wrong_stream.then(|| unsafe { device.create_stream(&StreamOptions::default()) });
        Ok(Box::new(Self {
            inner,
            wrong_stream: wrong_stream.transpose()?,
            ordinal: device.info().ordinal,
        }))
    }

    fn select_stream(&self, is_misrouted: bool) -> &dyn Stream {
        self.wrong_stream.as_deref().filter(|_| is_misrouted).unwrap_or(&*self.inner)
    }
}

// SAFETY: see the note in `wrappers`.
#[expect(unsafe_op_in_unsafe_fn, reason = "each call has the conditions of the one that it serves")]
unsafe impl Stream for FaultyStream {
    unsafe fn launch(&self, launch: &Launch<'_>, origin: &Origin<'_>) -> Result<()> {
        get_fault().launch(*launch, |launch| self.inner.launch(&launch, origin))
    }

    unsafe fn copy(&self, copy: &Copy, origin: &Origin<'_>) -> Result<()> {
        self.inner.copy(&get_fault().copy(*copy), origin)
    }

    unsafe fn fill(&self, fill: &Fill, origin: &Origin<'_>) -> Result<()> {
        self.inner.fill(&get_fault().fill(*fill), origin)
    }

    unsafe fn call_host(&self, function: HostFn, origin: &Origin<'_>) -> Result<()> {
        let detach = |function: HostFn| drop(std::thread::spawn(move || function()));
        match get_fault() {
            Fault::CallbackRunsAtOnce => {
                function();
                Ok(())
            }
            Fault::CallbackDoesNotBlock => {
                self.inner.call_host(Arc::new(move || detach(function.clone())), origin)
            }
            _ => self.inner.call_host(function, origin),
        }
    }

    unsafe fn replay(&self, graph: &dyn Graph, origin: &Origin<'_>) -> Result<()> {
        let stream = self.select_stream(matches!(get_fault(), Fault::ReplaysOnAnotherStream));
        stream.replay(&*downcast::<FaultyGraph>(graph)?.inner, origin)
    }

    unsafe fn record(&self, event: &dyn Event) -> Result<()> {
        let event = downcast::<FaultyEvent>(event)?;
        match get_fault() {
            Fault::RecordsOnce if event.recorded.swap(true, Ordering::Relaxed) => Ok(()),
            _ => self.inner.record(&*event.inner),
        }
    }

    unsafe fn wait(&self, event: &dyn Event) -> Result<()> {
        let event = downcast::<FaultyEvent>(event)?;
        match get_fault() {
            Fault::DropsWaits => Ok(()),
            Fault::DropsWaitsForOtherDevices if event.ordinal != self.ordinal => Ok(()),
            _ => self.inner.wait(&*event.inner),
        }
    }

    unsafe fn synchronize(&self) -> Result<()> {
        match get_fault() {
            Fault::StreamWaitReturnsEarly => Ok(()),
            _ => self.inner.synchronize(),
        }
    }

    unsafe fn create_blas(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Blas>> {
        let stream = self.select_stream(matches!(get_fault(), Fault::LibraryOnAnotherStream));
        Ok(Box::new(FaultyBlas(stream.create_blas(adopt)?)))
    }

    unsafe fn create_dnn(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Dnn>> {
        Ok(Box::new(FaultyDnn(self.inner.create_dnn(adopt)?)))
    }

    fn raw(&self) -> Result<RawHandle> {
        self.inner.raw()
    }
}

pub struct FaultyEvent {
    inner: Box<dyn Event>,
    ordinal: usize,
    recorded: AtomicBool,
}

impl FaultyEvent {
    pub fn new(inner: Box<dyn Event>, ordinal: usize) -> Self {
        Self { inner, ordinal, recorded: AtomicBool::new(false) }
    }
}

// SAFETY: see the note in `wrappers`.
#[expect(unsafe_op_in_unsafe_fn, reason = "each call has the conditions of the one that it serves")]
unsafe impl Event for FaultyEvent {
    unsafe fn query(&self) -> Result<bool> {
        Ok(self.inner.query()? || matches!(get_fault(), Fault::QueryIsAlwaysComplete))
    }

    unsafe fn synchronize(&self) -> Result<()> {
        match get_fault() {
            Fault::EventWaitReturnsEarly => Ok(()),
            _ => self.inner.synchronize(),
        }
    }

    unsafe fn elapsed_since(&self, start: &dyn Event) -> Result<Duration> {
        let elapsed = self.inner.elapsed_since(&*downcast::<Self>(start)?.inner)?;
        Ok(if matches!(get_fault(), Fault::ElapsedIsInTheWrongUnit) {
            elapsed / 1000
        } else {
            elapsed
        })
    }
}
