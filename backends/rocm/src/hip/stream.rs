//! Streams.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use corral_core::backend::{self, Copy, Fill, HostFn, Launch, Origin, downcast};
use corral_core::{RawHandle, Result};

use super::event::Event;
use super::graph::Graph;
use super::lock_file::LockFile;
use super::semaphore::HostSemaphore;
use super::{Gpu, pointer, work};
use crate::blas::Blas;
use crate::dnn::Dnn;
use crate::vendor::Handle;
use crate::vendor::hip::{dim3, hipStream_t, hipStreamNonBlocking, ihipStream_t};

/// `hipStreamLegacy` and `hipStreamPerThread`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

pub(crate) struct Stream {
    pub(crate) gpu: Arc<Gpu>,
    pub(crate) raw: Handle<ihipStream_t>,
    /// Whether `Drop` destroys the stream. False for an imported stream, and once a user's rocBLAS
    /// or MIOpen handle is set to it, since that handle may outlive the device.
    owned: AtomicBool,
    semaphore: OnceLock<Arc<HostSemaphore>>,
}

impl Stream {
    fn new(gpu: &Arc<Gpu>, raw: hipStream_t, owned: bool) -> Self {
        Self { gpu: gpu.clone(), raw: Handle(raw), owned: owned.into(), semaphore: OnceLock::new() }
    }

    pub(super) fn with_priority(gpu: &Arc<Gpu>, priority: c_int) -> Result<Self> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe {
            call!(hip, hipStreamCreateWithPriority(&mut raw, hipStreamNonBlocking, priority))
        }?;
        Ok(Self::new(gpu, raw, true))
    }

    /// HIP makes every stream with a CU mask a blocking one. That is harmless, since Corral never
    /// uses the null stream.
    pub(super) fn with_mask(gpu: &Arc<Gpu>, mask: &[u32]) -> Result<Self> {
        let hip = gpu.bind()?;
        let mut raw = ptr::null_mut();
        let words = mask.len().try_into().unwrap_or(u32::MAX);
        // SAFETY: it reads that many words, and writes one handle.
        unsafe { call!(hip, hipExtStreamCreateWithCUMask(&mut raw, words, mask.as_ptr())) }?;
        Ok(Self::new(gpu, raw, true))
    }

    /// # Safety
    ///
    /// `raw` is a `hipStream_t` that outlives the result.
    pub(super) unsafe fn import(gpu: &Arc<Gpu>, raw: RawHandle) -> Result<Self> {
        ensure!(
            raw.addr() != PER_THREAD,
            InvalidArgument,
            "the per-thread default stream cannot be imported: it differs from thread to thread"
        );
        // `hipStreamLegacy` means the null stream, but some HIP calls dereference it as a pointer.
        let raw = if raw.addr() == LEGACY { ptr::null_mut() } else { raw };
        let hip = gpu.bind()?;
        let mut owner = 0;
        let ordinal = gpu.ordinal;
        // SAFETY: the caller vouches for the stream, and it writes one integer.
        unsafe { call!(hip, hipStreamGetDevice(raw.cast(), &mut owner)) }?;
        ensure!(
            owner == ordinal,
            WrongDevice,
            "the stream belongs to rocm:{owner}, not rocm:{ordinal}"
        );
        Ok(Self::new(gpu, raw.cast(), false))
    }

    /// # Safety
    ///
    /// As for [`backend::Stream::launch`].
    unsafe fn launch_cooperative(&self, launch: &Launch<'_>) -> Result<()> {
        let hip = self.gpu.bind()?;
        work::with_kernel_node(launch, |kernel| {
            let dim3 { x, y, z } = kernel.gridDim;
            let block = kernel.blockDim;
            // SAFETY: the arguments match the kernel's signature, and HIP copies them now.
            unsafe {
                call!(
                    hip,
                    hipModuleLaunchCooperativeKernel(
                        kernel.func.cast(),
                        x,
                        y,
                        z,
                        block.x,
                        block.y,
                        block.z,
                        kernel.sharedMemBytes,
                        self.raw.0,
                        kernel.kernelParams,
                    )
                )
            }
        })
    }

    fn enqueue_host(&self, function: HostFn) -> Result<()> {
        unsafe extern "C" fn run_once(function: *mut c_void) {
            // SAFETY: this is the box made below, and HIP calls this once.
            (unsafe { Box::from_raw(function.cast::<HostFn>()) })();
        }
        let hip = self.gpu.bind()?;
        let function = Box::into_raw(Box::new(function));
        // SAFETY: the box is HIP's if the call succeeds, and is still ours if it fails.
        unsafe {
            call!(hip, hipLaunchHostFunc(self.raw.0, Some(run_once), function.cast()))
                .inspect_err(|_| drop(Box::from_raw(function)))
        }
    }
}

// SAFETY: each method is one HIP call that enqueues in order what its descriptor names, or nothing.
unsafe impl backend::Stream for Stream {
    unsafe fn launch(&self, launch: &Launch<'_>, _: &Origin<'_>) -> Result<()> {
        if launch.grid.cooperative {
            // SAFETY: passed on from the caller.
            return unsafe { self.launch_cooperative(launch) };
        }
        let hip = self.gpu.bind()?;
        work::with_kernel(launch, |kernel| {
            let dim3 { x, y, z } = kernel.gridDim;
            let block = kernel.blockDim;
            // SAFETY: the arguments match the kernel's signature, and HIP copies them now.
            unsafe {
                call!(
                    hip,
                    hipModuleLaunchKernel(
                        kernel.func.cast(),
                        x,
                        y,
                        z,
                        block.x,
                        block.y,
                        block.z,
                        kernel.sharedMemBytes,
                        self.raw.0,
                        kernel.kernelParams,
                        kernel.extra,
                    )
                )
            }
        })
    }

    fn reads_touches(&self) -> bool {
        false
    }

    unsafe fn copy(&self, copy: &Copy, _: &Origin<'_>) -> Result<()> {
        let hip = self.gpu.bind()?;
        let kind = work::get_copy_kind(copy);
        let stream = self.raw.0;
        let Copy { source, destination, row_bytes, rows, .. } = *copy;
        let to = pointer(destination.address);
        let from = pointer(source.address);
        let to_pitch = destination.pitch;
        let from_pitch = source.pitch;
        // SAFETY: both ends stay live until the copy has run.
        unsafe {
            match work::contiguous_bytes(copy) {
                Some(bytes) => call!(hip, hipMemcpyAsync(to, from, bytes, kind, stream)),
                None => call!(
                    hip,
                    hipMemcpy2DAsync(to, to_pitch, from, from_pitch, row_bytes, rows, kind, stream)
                ),
            }
        }
    }

    unsafe fn fill(&self, fill: &Fill, _: &Origin<'_>) -> Result<()> {
        // SAFETY: it runs where the fill would have.
        if let Some(function) = unsafe { work::fill_on_host(&self.gpu, fill) } {
            return self.enqueue_host(function);
        }
        let hip = self.gpu.bind()?;
        let to = pointer(fill.address);
        let stream = self.raw.0;
        let Fill { value, count, .. } = *fill;
        // SAFETY: the elements stay live until the fill has run.
        unsafe {
            match fill.element_bytes {
                1 => call!(hip, hipMemsetD8Async(to, value as u8, count, stream)),
                2 => call!(hip, hipMemsetD16Async(to, value as u16, count, stream)),
                _ => call!(hip, hipMemsetD32Async(to, value as c_int, count, stream)),
            }
        }
    }

    unsafe fn call_host(&self, function: HostFn, _: &Origin<'_>) -> Result<()> {
        self.enqueue_host(function)
    }

    unsafe fn replay(&self, graph: &dyn backend::Graph, _: &Origin<'_>) -> Result<()> {
        let hip = self.gpu.bind()?;
        let graph = downcast::<Graph>(graph)?;
        // SAFETY: the graph is instantiated, and it and all that it touches outlive the run.
        unsafe { call!(hip, hipGraphLaunch(graph.executable.0, self.raw.0)) }
    }

    unsafe fn record(&self, event: &dyn backend::Event) -> Result<()> {
        let hip = self.gpu.bind()?;
        let event = downcast::<Event>(event)?;
        if let Some(slot) = &event.lock_file {
            let lock_file = Arc::new(LockFile::create(&self.gpu.libraries.environment)?);
            *slot.lock() = Some(lock_file.clone());
            self.enqueue_host(Arc::new(move || lock_file.signal()))?;
        }
        // SAFETY: both are live, and of this device.
        unsafe { call!(hip, hipEventRecord(event.raw.0, self.raw.0)) }
    }

    unsafe fn wait(&self, event: &dyn backend::Event) -> Result<()> {
        let hip = self.gpu.bind()?;
        let event = downcast::<Event>(event)?;
        // SAFETY: both are live.
        unsafe { call!(hip, hipStreamWaitEvent(self.raw.0, event.raw.0, 0)) }
    }

    unsafe fn wait_for_import(&self, event: &dyn backend::Event) -> Result<Option<HostFn>> {
        // SAFETY: another process recorded it.
        if unsafe { event.query() }? {
            return Ok(None);
        }
        let semaphore = match self.semaphore.get() {
            Some(semaphore) => semaphore,
            None => HostSemaphore::new(&self.gpu)
                .map(|semaphore| self.semaphore.get_or_init(|| semaphore))?,
        };
        // SAFETY: the semaphore is this stream's alone, and the stream is idle when both are
        // dropped.
        unsafe { semaphore.enqueue_wait(self.raw.0) }.map(Some)
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let hip = self.gpu.bind()?;
        // SAFETY: the stream is live.
        unsafe { call!(hip, hipStreamSynchronize(self.raw.0)) }
    }

    unsafe fn create_blas(&self, adopt: Option<RawHandle>) -> Result<Box<dyn backend::Blas>> {
        self.owned.fetch_and(adopt.is_none(), Ordering::Relaxed);
        // SAFETY: the caller vouches for the handle, and drops the result before this stream.
        Ok(Box::new(unsafe { Blas::new(self, adopt) }?))
    }

    unsafe fn create_dnn(&self, adopt: Option<RawHandle>) -> Result<Box<dyn backend::Dnn>> {
        self.owned.fetch_and(adopt.is_none(), Ordering::Relaxed);
        // SAFETY: the caller vouches for the handle, and drops the result before this stream.
        Ok(Box::new(unsafe { Dnn::new(self, adopt) }?))
    }

    fn raw(&self) -> Result<RawHandle> {
        // Foreign code is about to use it, and HIP launches on the current device's streams only.
        self.gpu.bind()?;
        Ok(self.raw.0.cast())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            // SAFETY: the stream is live and idle, and its events are gone.
            self.gpu.destroy(|hip| unsafe { call!(hip, hipStreamDestroy(self.raw.0)) });
        }
    }
}
