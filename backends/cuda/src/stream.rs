//! Streams.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use corral_core::backend::{
    Blas, Copy, Dnn, Event, Fill, Graph, HostFn, Launch, Origin, Stream, downcast,
};
use corral_core::{Error, Priority, RawHandle, Result, StreamOptions};

use crate::blas::CudaBlas;
use crate::context::Context;
use crate::dnn::CudaDnn;
use crate::error::{call, error};
use crate::event::CudaEvent;
use crate::graph::CudaGraph;
use crate::module::CudaFunction;
use crate::sys::Handle;
use crate::sys::driver::*;
use crate::transfer;

/// `CU_STREAM_PER_THREAD`, which names a different stream on each thread.
const PER_THREAD: usize = 2;

pub struct CudaStream {
    context: Arc<Context>,
    raw: Handle<CUstream_st>,
    /// Whether `Drop` destroys the stream. False for an imported stream, and once a user's cuBLAS
    /// or cuDNN handle is set to it, since that handle may outlive the device.
    owned: AtomicBool,
}

impl CudaStream {
    pub fn create(context: &Arc<Context>, options: &StreamOptions) -> Result<Self> {
        if options.compute_unit_mask.is_some() {
            return Err(Error::unsupported("confining a stream to some compute units"));
        }
        let driver = context.enter()?;
        let mut least = 0;
        let mut greatest = 0;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes two integers.
        unsafe { call!(driver, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        let priority = match options.priority {
            Priority::Low => least,
            Priority::High => greatest,
            _ => 0,
        };
        let flags = CU_STREAM_NON_BLOCKING.0;
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuStreamCreateWithPriority(&mut raw, flags, priority)) }?;
        Ok(Self { context: context.clone(), raw: Handle(raw), owned: true.into() })
    }

    /// # Safety
    ///
    /// `raw` is a stream that outlives the result.
    pub unsafe fn import(context: &Arc<Context>, raw: CUstream) -> Result<Self> {
        if raw.addr() == PER_THREAD {
            return Err(error!(
                InvalidArgument,
                "the per-thread default stream cannot be imported: it differs from thread to thread"
            ));
        }
        let driver = context.enter()?;
        let mut owner = ptr::null_mut();
        // SAFETY: the stream is live, and it writes one handle.
        unsafe { call!(driver, cuStreamGetCtx(raw, &mut owner)) }?;
        if owner != context.raw() {
            let ordinal = context.info.ordinal;
            return Err(error!(
                WrongDevice,
                "the stream {raw:p} is not in the primary context of cuda:{ordinal}"
            ));
        }
        Ok(Self { context: context.clone(), raw: Handle(raw), owned: false.into() })
    }

    pub fn get_raw(stream: &dyn Stream) -> Result<CUstream> {
        Ok(downcast::<Self>(stream)?.raw.0)
    }
}

/// Runs and frees the `Box<HostFn>` at `data`.
unsafe extern "C" fn invoke_stream_callback(data: *mut c_void) {
    // SAFETY: `call_host` leaked the box, and the driver calls this at most once.
    let function = unsafe { Box::from_raw(data.cast::<HostFn>()) };
    function();
}

impl CudaStream {
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    unsafe fn launch_cooperative(&self, launch: &Launch<'_>) -> Result<()> {
        let function = downcast::<CudaFunction>(launch.function)?;
        let [gx, gy, gz] = launch.grid.blocks;
        let [bx, by, bz] = launch.grid.threads;
        let shared = launch.grid.shared_bytes as u32;
        let mut arguments = function.argument_pointers(launch.args);
        let raw = function.raw();
        let stream = self.raw.0;
        let param_pointers = arguments.as_mut_ptr();
        let driver = self.context.enter()?;
        // SAFETY: each pointer is to its parameter's bytes, which are copied before this returns.
        unsafe {
            call!(
                driver,
                cuLaunchCooperativeKernel(
                    raw,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    param_pointers
                )
            )
        }
    }
}

// SAFETY: each method is the driver's asynchronous call of the same meaning, in this context.
unsafe impl Stream for CudaStream {
    unsafe fn launch(&self, launch: &Launch<'_>, _: &Origin<'_>) -> Result<()> {
        if launch.grid.cooperative {
            // SAFETY: passed on from the caller.
            return unsafe { self.launch_cooperative(launch) };
        }
        let function = downcast::<CudaFunction>(launch.function)?.raw();
        let [gx, gy, gz] = launch.grid.blocks;
        let [bx, by, bz] = launch.grid.threads;
        let shared = launch.grid.shared_bytes as u32;
        let mut size = launch.args.len();
        let mut packed: [*mut c_void; 5] = [
            ptr::without_provenance_mut(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize),
            launch.args.as_ptr().cast_mut().cast(),
            ptr::without_provenance_mut(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize),
            (&raw mut size).cast(),
            ptr::null_mut(),
        ];
        let packed = if launch.args.is_empty() { ptr::null_mut() } else { packed.as_mut_ptr() };
        let stream = self.raw.0;
        let param_pointers = ptr::null_mut();
        let driver = self.context.enter()?;
        // SAFETY: the block is laid out as the signature says, and is copied before this returns.
        unsafe {
            call!(
                driver,
                cuLaunchKernel(
                    function,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    param_pointers,
                    packed
                )
            )
        }
    }

    fn reads_touches(&self) -> bool {
        false
    }

    unsafe fn copy(&self, copy: &Copy, _: &Origin<'_>) -> Result<()> {
        // SAFETY: the core keeps the memory alive.
        unsafe { transfer::copy(&self.context.enter()?, copy, self.raw.0) }
    }

    fn upload_limit(&self) -> usize {
        if self.context.reads_pageable { 0 } else { transfer::UPLOAD_LIMIT }
    }

    unsafe fn upload(&self, address: u64, data: &[u8], _: &Origin<'_>) -> Result<()> {
        // SAFETY: the core keeps the memory alive.
        unsafe { transfer::upload(&self.context.enter()?, address, data, self.raw.0) }
    }

    unsafe fn fill(&self, fill: &Fill, _: &Origin<'_>) -> Result<()> {
        // SAFETY: the core keeps the memory alive.
        unsafe { transfer::fill(&self.context.enter()?, fill, self.raw.0) }
    }

    unsafe fn call_host(&self, function: HostFn, _: &Origin<'_>) -> Result<()> {
        let driver = self.context.enter()?;
        let data = Box::into_raw(Box::new(function));
        // SAFETY: the box goes to `invoke_stream_callback`, or comes back here if that will never
        // be called.
        unsafe {
            call!(driver, cuLaunchHostFunc(self.raw.0, Some(invoke_stream_callback), data.cast()))
                .inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    unsafe fn replay(&self, graph: &dyn Graph, _: &Origin<'_>) -> Result<()> {
        let executable = downcast::<CudaGraph>(graph)?.executable();
        let driver = self.context.enter()?;
        // SAFETY: the graph is instantiated, and the core keeps it alive until it has run.
        unsafe { call!(driver, cuGraphLaunch(executable, self.raw.0)) }
    }

    unsafe fn record(&self, event: &dyn Event) -> Result<()> {
        let event = CudaEvent::get_raw(event)?;
        let driver = self.context.enter()?;
        // SAFETY: both are live, and of this context.
        unsafe { call!(driver, cuEventRecord(event, self.raw.0)) }
    }

    unsafe fn wait(&self, event: &dyn Event) -> Result<()> {
        let event = CudaEvent::get_raw(event)?;
        let driver = self.context.enter()?;
        // SAFETY: both are live. The event may be another context's.
        unsafe { call!(driver, cuStreamWaitEvent(self.raw.0, event, 0)) }
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let driver = self.context.enter()?;
        // SAFETY: the stream is live.
        unsafe { call!(driver, cuStreamSynchronize(self.raw.0)) }
    }

    unsafe fn create_blas(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Blas>> {
        self.owned.fetch_and(adopt.is_none(), Ordering::Relaxed);
        // SAFETY: the core drops the result before this stream, and vouches for `adopt`.
        Ok(Box::new(unsafe { CudaBlas::create(&self.context, self.raw.0, adopt) }?))
    }

    unsafe fn create_dnn(&self, adopt: Option<RawHandle>) -> Result<Box<dyn Dnn>> {
        self.owned.fetch_and(adopt.is_none(), Ordering::Relaxed);
        // SAFETY: the core drops the result before this stream, and vouches for `adopt`.
        Ok(Box::new(unsafe { CudaDnn::create(&self.context, self.raw.0, adopt) }?))
    }

    fn raw(&self) -> Result<RawHandle> {
        Ok(self.raw.0.cast())
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if *self.owned.get_mut() {
            // SAFETY: this is the handle's last use.
            self.context.release(|driver| unsafe { driver.cuStreamDestroy_v2(self.raw.0) });
        }
    }
}
