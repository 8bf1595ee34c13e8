//! The part of an open device that its resources share. Holding it does not keep the device open.

use std::sync::Arc;

use super::frees::Frees;
use super::memory::out_of_memory::DriverMemory;
use super::order::health::Health;
use super::order::remote::RemoteWork;
use crate::backend::{self, Backend};
use crate::basics::{
    Capability, DeviceInfo, Mutex, Result, StreamOptions, ensure, process, rank, unique_id,
};
use crate::engine::{Frontier, Timeline};

pub(crate) struct Context {
    pub(crate) id: u64,
    /// As in `rocm:0`.
    pub(crate) name: String,
    pub(crate) info: DeviceInfo,
    pub(crate) health: Arc<Health>,
    timelines: Mutex<Vec<Timeline>, rank::Leaf>,
    pub(super) driver_memory: DriverMemory,
    pub(super) frees: Mutex<Frees, rank::Leaf>,
    pub(crate) native: Arc<dyn backend::Device>,
    pub(crate) backend: Arc<dyn Backend>,
}

impl Context {
    pub(crate) fn new(backend: Arc<dyn Backend>, native: Arc<dyn backend::Device>) -> Arc<Self> {
        let info = native.info();
        Arc::new(Self {
            id: unique_id(),
            name: format!("{}:{}", backend.name(), info.ordinal),
            info,
            health: Arc::new(Health::new(RemoteWork::for_backend(&backend))),
            timelines: Mutex::default(),
            driver_memory: DriverMemory::default(),
            frees: Mutex::default(),
            native,
            backend,
        })
    }

    /// Calls the backend if driver calls are allowed here, and records a `DeviceLost` error.
    pub(crate) fn call<T>(
        &self,
        call: impl FnOnce(&dyn backend::Device) -> Result<T>,
    ) -> Result<T> {
        self.health.check()?;
        self.health.watch(call(&*self.native))
    }

    pub(crate) fn shares_backend(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backend, &other.backend)
    }

    /// Fails unless `owner`, the device of `resource`, is this device.
    #[inline]
    pub(crate) fn check_same_device(
        &self,
        resource: impl std::fmt::Display,
        owner: &Self,
    ) -> Result<()> {
        let device_name = &self.name;
        let owner_name = &owner.name;
        ensure!(
            self.id == owner.id,
            WrongDevice,
            "{resource} is on {owner_name}, not on {device_name}"
        );
        Ok(())
    }

    pub(crate) fn supports(&self, capability: Capability) -> bool {
        self.call(|device| Ok(device.supports(capability))).unwrap_or(false)
    }

    pub(super) fn create_stream(
        &self,
        options: &StreamOptions,
    ) -> Result<Arc<dyn backend::Stream>> {
        // SAFETY: the options are checked, and a stream is kept until its work and events are gone.
        self.call(|device| unsafe { device.create_stream(options) }).map(Arc::from)
    }

    pub(super) fn remove_timeline(&self, timeline: &Timeline) {
        self.timelines.lock().retain(|other| other != timeline);
    }

    pub(crate) fn add_timeline(&self, stream: &Arc<dyn backend::Stream>) -> Timeline {
        let device = (self.native.clone(), self.name.clone());
        let timeline = Timeline::new(device, stream.clone(), self.health.clone());
        self.timelines.lock().push(timeline.clone());
        timeline
    }

    pub(crate) fn timelines(&self) -> Vec<Timeline> {
        self.timelines.lock().clone()
    }

    /// All the work submitted to this device so far.
    pub(crate) fn get_submitted_frontier(&self) -> Frontier {
        let mut frontier = Frontier::default();
        if process::is_forked() {
            return frontier;
        }
        self.timelines
            .lock()
            .iter()
            .for_each(|timeline| frontier.advance(timeline, timeline.submitted()));
        frontier
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // The remaining entries may still be in use by the device, so they are leaked.
        let remaining = std::mem::take(self.frees.get_mut());
        if remaining.len() > 0 || process::is_forked() {
            std::mem::forget((remaining, self.native.clone()));
        }
    }
}
