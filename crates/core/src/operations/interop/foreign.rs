//! Raw pointers, streams and library handles, out and in.

use std::any::{Any, type_name};
use std::fmt;
use std::mem::DropGuard;
use std::panic::Location;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use crate::backend::{self, Region};
use crate::basics::{Access, Memory, Mutex, RawHandle, Result, Site, ensure};
use crate::engine::trace::{Description, TracedOperation};
use crate::engine::{
    Backing, Borrowed, ClaimGuard, Composite, Frontier, Operation, Plain, Request, Span, StreamRef,
    Use, Uses, Work, run_as_foreign_code,
};
use crate::handles::{Binding, Buffer, Device, Stream};
use crate::operations::library::{Handle, VendorCall};

/// The vendor's handles for one stream, lent by [`Stream::foreign`].
pub struct Foreign<'a> {
    stream: StreamRef<'a>,
    libraries: Borrowed<'a>,
}

impl Foreign<'_> {
    /// The `hipStream_t` or `CUstream`. The device is not made current.
    pub fn stream(&self) -> Result<RawHandle> {
        self.stream.state.queue.native.raw()
    }

    /// The `rocblas_handle` or `cublasHandle_t`. Leave it on its stream.
    pub fn blas(&mut self) -> Result<RawHandle> {
        Handle::<backend::blas::Call>::of(&mut self.libraries, &self.stream.device.context)?
            .native
            .raw()
    }

    /// The `miopenHandle_t` or `cudnnHandle_t`. Leave it on its stream.
    pub fn dnn(&mut self) -> Result<RawHandle> {
        Handle::<backend::dnn::Call>::of(&mut self.libraries, &self.stream.device.context)?
            .native
            .raw()
    }
}

impl fmt::Debug for Foreign<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StreamRef { device, state, .. } = self.stream;
        write!(f, "Foreign(stream {} on {})", state.queue.timeline.id, device.context.name)
    }
}

/// Orders `stream` for `uses`, and lends it to `body`.
fn run_foreign<R>(
    stream: StreamRef<'_>,
    uses: &[Use<'_>],
    site: Site,
    body: impl FnOnce(&mut Foreign<'_>) -> Result<R>,
) -> Result<R> {
    stream.device.check_accessible(uses)?;
    let mut foreign = Foreign { stream, libraries: stream.state.libraries()? };
    let step_claim = ClaimGuard::for_steps(uses)?;
    stream.enqueue(Plain::Empty.work(), uses, site)?;
    let _foreign_claim = ClaimGuard::for_foreign_code(uses)?;
    drop(step_claim);
    for used in uses.iter().filter(|used| used.access == Access::Write && used.span.len > 0) {
        used.span.context().native.note(&backend::Note::Lent { region: used.span.region(), site });
    }
    let queue = &stream.state.queue;
    let describe = || Some(Description::new("foreign", "foreign call".into(), uses, site));
    let _publish = DropGuard::new(TracedOperation::start(&queue.timeline, describe), |timed| {
        let mut queue = queue.lock();
        timed.into_iter().for_each(TracedOperation::finish);
        queue.publish(uses);
    });
    run_as_foreign_code(|| body(&mut foreign))
}

struct Repeatable<F>(F);

impl<F: Fn(&mut Foreign<'_>) -> Result<()> + Send + Sync + 'static> Operation for Repeatable<F> {
    fn title(&self) -> String {
        "foreign call".into()
    }

    fn work(&self) -> Work<'_> {
        Work::Composite(self)
    }
}

impl<F: Fn(&mut Foreign<'_>) -> Result<()>> Composite for Repeatable<F> {
    fn submit(&self, stream: StreamRef<'_>, uses: &[Use<'_>], site: Site) -> Result<()> {
        run_foreign(stream, uses, site, &self.0)
    }
}

impl Stream {
    /// Lets other code enqueue work on this stream, as one operation that touches `bindings`.
    ///
    /// The stream first waits for what conflicts, and what `body` enqueued is ordered and kept alive
    /// like any other work, even if it panics. Other threads' conflicting operations wait until `body`
    /// returns, so it must not wait for a thread that uses `bindings`.
    ///
    /// Inside `body`, a call of Corral's that conflicts with these
    /// bindings, or with those of another such closure, fails with [`Busy`](crate::ErrorKind::Busy).
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// # fn vendor_fft(_stream: *mut std::ffi::c_void, _data: u64) {}
    /// let stream = Device::open("mock")?.stream()?;
    /// let signal = stream.zeros::<f32>(1024)?;
    /// stream.foreign(&[signal.write()], |raw| {
    ///     vendor_fft(raw.stream()?, signal.address());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn foreign<R>(
        &self,
        bindings: &[Binding<'_>],
        body: impl FnOnce(&mut Foreign<'_>) -> Result<R>,
    ) -> Result<R> {
        self.check_eager("lending raw handles once (see Stream::foreign_repeatable)")?;
        let uses: Uses<'_> = bindings.iter().map(|binding| binding.0).collect();
        run_foreign(self.engine(), &uses, Location::caller(), body)
    }

    /// As [`foreign`](Self::foreign), for code that may run any number of times, and so can be
    /// recorded. On a handle that is not recording, `body` runs once, now.
    ///
    /// In a graph, `body` runs during each [`replay`](Self::replay) call, on that thread, and is lent
    /// the replaying stream. If it fails or panics, so does the replay, and the later operations do
    /// not run. The graph keeps `body` until its replays are complete.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// # fn vendor_fft(_stream: *mut std::ffi::c_void, _data: u64) {}
    /// let stream = Device::open("mock")?.stream()?;
    /// let signal = stream.zeros::<f32>(1024)?;
    /// let address = signal.address();
    /// let graph = stream.capture(|s| {
    ///     s.fill(&signal, 1.0)?;
    ///     s.foreign_repeatable(&[signal.write()], move |raw| Ok(vendor_fft(raw.stream()?, address)))
    /// })?;
    /// stream.replay(&graph)?;
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    #[track_caller]
    pub fn foreign_repeatable(
        &self,
        bindings: &[Binding<'_>],
        body: impl Fn(&mut Foreign<'_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        let uses: Uses<'_> = bindings.iter().map(|binding| binding.0).collect();
        self.engine().submit(Repeatable(body), &uses, Location::caller())
    }

    /// Makes this stream's BLAS calls use `raw`, a `rocblas_handle` or `cublasHandle_t`. Corral sets
    /// its stream, workspace and modes, and never destroys it.
    ///
    /// # Safety
    ///
    /// It is a handle of this device, from the library that Corral loaded, and stays valid until the
    /// device closes. No other stream uses it meanwhile, and other code does only inside
    /// [`foreign`](Self::foreign), when [`Foreign::blas`] has just returned it.
    ///
    /// ```compile_fail,E0133
    /// fn adopt(stream: &corral_core::Stream) {
    ///     stream.adopt_blas(std::ptr::null_mut());
    /// }
    /// ```
    pub unsafe fn adopt_blas(&self, raw: RawHandle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.adopt::<backend::blas::Call>(raw) }
    }

    /// As [`adopt_blas`](Self::adopt_blas), for a `miopenHandle_t` or `cudnnHandle_t`.
    ///
    /// # Safety
    ///
    /// As for [`adopt_blas`](Self::adopt_blas), with [`Foreign::dnn`].
    pub unsafe fn adopt_dnn(&self, raw: RawHandle) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.adopt::<backend::dnn::Call>(raw) }
    }

    /// # Safety
    ///
    /// As for [`adopt_blas`](Self::adopt_blas).
    unsafe fn adopt<C: VendorCall>(&self, raw: RawHandle) -> Result<()> {
        self.check_eager("adopting a library handle")?;
        ensure!(!raw.is_null(), InvalidArgument, "the library handle is null");
        self.state().is_foreign.store(true, Ordering::Relaxed);
        let context = self.device.context();
        let mut libraries = self.state().libraries()?;
        // SAFETY: the caller guarantees the validity of the handle, and the stream lives until the
        // device closes.
        let handle = unsafe { Handle::<C>::new(context, &libraries.stream, Some(raw)) }?;
        context.retire_after_all(libraries.insert(handle));
        Ok(())
    }
}

impl Device {
    /// Wraps a `hipStream_t` or `CUstream` that other code owns. Corral never destroys it. The
    /// per-thread default stream is refused.
    ///
    /// # Safety
    ///
    /// It is a stream of this device (in CUDA, of its primary context), stays valid until the device
    /// closes, and is not being captured while Corral uses it.
    ///
    /// ```compile_fail,E0133
    /// fn import(device: &corral_core::Device) {
    ///     device.import_stream(std::ptr::null_mut());
    /// }
    /// ```
    pub unsafe fn import_stream(&self, raw: RawHandle) -> Result<Stream> {
        let context = self.context();
        context.health.check()?;
        // SAFETY: the caller guarantees the validity of the stream.
        let import = || context.call(|device| unsafe { device.import_stream(raw) }).map(Into::into);
        Ok(Stream::new(self, self.resources().streams.import(context, raw, import)?))
    }

    /// Wraps `len` elements at `address` that other code allocated. `keeper` is dropped some time after
    /// the last handle is gone and the device has finished with them, on any thread.
    ///
    /// # Safety
    ///
    /// They are initialised memory of that kind, which this device can reach while `keeper` lives.
    /// Corral orders only uses of the result: other uses, through another buffer too, must be
    /// finished, declared with [`Stream::foreign`], or otherwise kept apart.
    ///
    /// ```compile_fail,E0133
    /// fn import(device: &corral_core::Device) {
    ///     device.import_memory::<u8>(256, 1, corral_core::Memory::Device, ());
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn import_memory<T: Pod>(
        &self,
        address: u64,
        len: usize,
        memory: Memory,
        keeper: impl Any + Send,
    ) -> Result<Buffer<T>> {
        let bytes = Request::array::<T>(len, Location::caller())?.bytes;
        let site = Location::caller();
        self.check_import(address, bytes, align_of::<T>(), type_name::<T>())?;
        Ok(Buffer::new(self.wrap_memory(
            Region::new(address, bytes),
            memory,
            Box::new(keeper),
            site,
        )))
    }

    pub(super) fn check_import(
        &self,
        address: u64,
        bytes: usize,
        align: usize,
        name: impl fmt::Display,
    ) -> Result<()> {
        self.context().health.check()?;
        ensure!(
            (address != 0 || bytes == 0)
                && address.checked_add(bytes as u64).is_some()
                && address.is_multiple_of(align as u64),
            InvalidArgument,
            "{bytes} bytes at {address:#x} cannot hold {name}, which needs a multiple of {align}"
        );
        Ok(())
    }

    pub(super) fn wrap_memory(
        &self,
        region: Region,
        memory: Memory,
        keeper: Box<dyn Any + Send>,
        site: Site,
    ) -> Span {
        // A loop of imports must not accumulate the earlier imports' `keeper` values.
        self.context().collect_if_over_threshold();
        let backing = (Backing::Imported(Mutex::new(keeper)), Frontier::default());
        Span::new(self.create_owner(), memory, region, backing, site)
    }
}
