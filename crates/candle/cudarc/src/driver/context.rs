//! A device.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use corral_gpu::Device;

use super::stream::Deferred;
use super::sys::CUdevice_attribute::{self, *};
use super::{CudaStream, DriverError, Queue, result, sys};

/// A device, with its default stream.
#[derive(Debug)]
pub struct CudaContext {
    pub(crate) device: Device,
    ordinal: usize,
    default: Arc<Queue>,
    pub(super) deferred: Arc<Deferred>,
    tracks_events: AtomicBool,
}

impl PartialEq for CudaContext {
    fn eq(&self, other: &Self) -> bool {
        self.ordinal == other.ordinal
    }
}

impl Eq for CudaContext {}

impl CudaContext {
    /// Opens a device. Ordinal 0 is the one that `CORRAL_DEVICE` names, or else the first GPU.
    pub fn new(ordinal: usize) -> Result<Arc<Self>, DriverError> {
        let device = crate::gpu::open(ordinal)?;
        let deferred = Arc::default();
        let default = Queue::new(device.stream()?, &deferred);
        Ok(Arc::new(Self {
            device,
            ordinal,
            default,
            deferred,
            tracks_events: AtomicBool::new(true),
        }))
    }

    /// How many ordinals there are.
    pub fn device_count() -> Result<i32, DriverError> {
        Ok(crate::gpu::count()? as i32)
    }

    /// What it was opened with.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// The ordinal, as [`result::device`] takes it.
    pub fn cu_device(&self) -> sys::CUdevice {
        self.ordinal as i32
    }

    /// The device's marketing name.
    pub fn name(&self) -> Result<String, DriverError> {
        Ok(self.device.info().name.clone())
    }

    /// See [`result::device::get_attribute`].
    pub fn attribute(&self, attrib: CUdevice_attribute) -> Result<i32, DriverError> {
        // SAFETY: it asks for nothing.
        unsafe { result::device::get_attribute(self.cu_device(), attrib) }
    }

    /// Major and minor. A device that is not NVIDIA's says 8.9, as its kernels do.
    pub fn compute_capability(&self) -> Result<(i32, i32), DriverError> {
        let major = self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        Ok((major, self.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?))
    }

    /// Its memory in bytes.
    pub fn total_mem(&self) -> Result<usize, DriverError> {
        Ok(self.device.info().total_memory as usize)
    }

    /// Its free and total memory in bytes.
    pub fn mem_get_info(&self) -> Result<(usize, usize), DriverError> {
        let info = self.device.memory_info()?;
        Ok((info.free as usize, info.total as usize))
    }

    /// Corral's calls work from any thread, so this only reports a deferred error.
    pub fn bind_to_thread(&self) -> Result<(), DriverError> {
        self.check_err()
    }

    /// Waits for all of the device's streams.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        self.check_err()?;
        Ok(self.device.synchronize()?)
    }

    /// Takes the failure of a call that could not return it.
    pub fn check_err(&self) -> Result<(), DriverError> {
        Ok(self.deferred.take()?)
    }

    /// What the next two methods last set.
    pub fn is_event_tracking(&self) -> bool {
        self.tracks_events.load(Relaxed)
    }

    /// Lets streams go unordered. Corral orders them all the same, at no cost on one stream.
    ///
    /// # Safety
    ///
    /// None is needed. It is `unsafe` as cudarc's is.
    pub unsafe fn disable_event_tracking(&self) {
        self.tracks_events.store(false, Relaxed);
    }

    /// Undoes [`disable_event_tracking`](Self::disable_event_tracking).
    ///
    /// # Safety
    ///
    /// None is needed. It is `unsafe` as cudarc's is.
    pub unsafe fn enable_event_tracking(&self) {
        self.tracks_events.store(true, Relaxed);
    }

    /// The context's own stream.
    pub fn default_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        CudaStream::new(self, self.default.clone())
    }

    /// The same stream, for every thread. Each thread's work is in order on it too.
    pub fn per_thread_stream(self: &Arc<Self>) -> Arc<CudaStream> {
        self.default_stream()
    }

    /// A stream whose work may overlap that of others.
    pub fn new_stream(self: &Arc<Self>) -> Result<Arc<CudaStream>, DriverError> {
        Ok(CudaStream::new(self, Queue::new(self.device.stream()?, &self.deferred)))
    }
}
