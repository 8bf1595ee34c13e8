//! Open devices.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use crate::basics::unique_id;
use crate::basics::{Capability, DeviceInfo, Memory, MemoryInfo, Result, error, process};
use crate::engine::MemorySnapshot;
use crate::engine::trace::Scope;
use crate::engine::{Cache, Context, HOST_ARENA, OpenDevice, Owner, Request, Resources, Span};
use crate::handles::{Buffer, Pool};

/// An open GPU, or a mock of one.
///
/// Clones are cheap, and opening a device twice gives the same one, so all who use it in a process
/// are ordered together. It closes in the background when the last handle to it, or to anything made
/// from it, is dropped.
///
/// ```
/// # use corral_gpu::Device;
/// let device = Device::open("mock:0")?;
/// assert_eq!(device, Device::open("Mock")?);
/// assert!([32, 64].contains(&device.info().wave_width));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Device(pub(crate) Arc<OpenDevice>);

impl Device {
    /// The device that a user's memory belongs to.
    pub(crate) fn from_span(span: &Span) -> Option<&Self> {
        let open = std::ptr::from_ref(span.allocation.owner.device.as_ref()?);
        // SAFETY: `Device` is a transparent wrapper of this type, and the borrow is the span's.
        Some(unsafe { &*open.cast::<Self>() })
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    #[inline]
    pub(crate) fn resources(&self) -> &Resources {
        self.0.resources()
    }

    /// What the driver says of this device.
    pub fn info(&self) -> &DeviceInfo {
        &self.context().info
    }

    /// Whether the device has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        self.context().supports(capability)
    }

    /// Free and total memory now.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.context().call(|device| device.memory_info())
    }

    /// Blocks until all the work submitted to this device is complete, and frees what was dropped.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let _scope = Scope::call("Device::synchronize", Some(Location::caller()));
        self.context().health.check()?;
        let submitted = self.context().get_submitted_frontier();
        let wait_result = submitted.wait().and_then(|()| {
            self.context().health.aborts.report_to_all()?;
            submitted.iter().try_for_each(|(stream, _)| stream.report_error(None))
        });
        self.context().collect_all();
        wait_result
    }

    /// The pool that streams allocate from unless [told otherwise](crate::Stream::with_pool).
    pub fn pool(&self) -> Pool {
        self.create_pool_handle(&self.resources().pool)
    }

    /// The pool behind [`pinned`](Self::pinned).
    pub fn pinned_pool(&self) -> Pool {
        self.create_pool_handle(&self.resources().pinned)
    }

    /// The pool behind [`Stream::scratch`](crate::Stream::scratch) and DNN workspaces.
    pub fn scratch_pool(&self) -> Pool {
        self.create_pool_handle(&self.resources().scratch)
    }

    /// A new, empty pool of device memory.
    pub fn create_pool(&self) -> Pool {
        self.create_pool_handle(&Cache::new(
            self.context(),
            Memory::Device,
            format!("pool {}", unique_id()),
        ))
    }

    /// The segments of all this device's pools, and the live buffers in them. It calls no driver.
    pub fn memory_snapshot(&self) -> MemorySnapshot {
        MemorySnapshot::capture(self.context(), |_| true)
    }

    fn create_pool_handle(&self, cache: &Arc<Cache>) -> Pool {
        Pool { cache: cache.clone(), device: self.clone() }
    }

    /// Allocates page-locked host memory, with arbitrary contents. Copies to and from it are
    /// asynchronous, kernels can reach it, and the host reaches it through [`Buffer::host`].
    #[track_caller]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let request = Request::array::<T>(len, Location::caller())?;
        Span::pooled(self.create_owner(), &self.resources().pinned, HOST_ARENA, request)
            .map(Buffer::new)
    }

    pub(crate) fn create_owner(&self) -> Arc<Owner> {
        Owner::user(&self.0, None)
    }

    /// This device's value of type `T`, made by `init` on first use, for a framework's kernels and
    /// caches. If threads race, each may run `init`, and all get the same value.
    ///
    /// A value that holds buffers or kernels keeps the device open until [`close`](Self::close).
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// struct Tuning(u32);
    ///
    /// let device = Device::open("mock")?;
    /// device.state(|| Ok(Tuning(128)))?;
    /// assert_eq!(device.state(|| Ok(Tuning(256)))?.0, 128);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn state<T: Any + Send + Sync>(&self, init: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        self.0.states.get_or_try_init(init)
    }

    /// The backend's own device, if its type is `T`.
    pub fn extension<T: Any>(&self) -> Option<&T> {
        let native: &dyn Any = &*self.context().native;
        native.downcast_ref()
    }

    /// Waits for the device, drops its [state](Self::state), and gives everything back to the driver
    /// before returning. If other handles to it are alive, it stays open for them and this fails with
    /// [`Busy`](crate::ErrorKind::Busy).
    pub fn close(self) -> Result<()> {
        process::check_driver_allowed()?;
        self.0.states.clear();
        let wait_result = self.synchronize();
        let open = Arc::try_unwrap(self.0).map_err(|open| {
            let name = &open.context.name;
            error!(Busy, "{name} still has other handles: buffers, streams, graphs or clones")
        })?;
        open.close();
        wait_result
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl std::hash::Hash for Device {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.context().id.hash(state);
    }
}

/// The spec that opens it, such as `rocm:0`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.context().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {})", self.info().name)
    }
}
