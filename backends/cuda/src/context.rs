//! A device's primary context: the one that the CUDA runtime, and so PyTorch, uses too.

use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use corral_core::{DeviceInfo, Error, ErrorKind, Result};

use crate::error::call;
use crate::load::Libraries;
use crate::properties;
use crate::sys::Handle;
use crate::sys::driver::*;

/// The state that all of a device's objects share. Each of them keeps it alive.
pub struct Context {
    driver: Arc<dyn Driver>,
    raw: Handle<CUctx_st>,
    pub device: CUdevice,
    pub info: DeviceInfo,
    pub libraries: Arc<Libraries>,
    /// Whether the GPU reads pageable memory itself, so that the driver need not stage it.
    pub reads_pageable: bool,
}

impl Context {
    pub fn retain(libraries: Arc<Libraries>, ordinal: usize) -> Result<Arc<Self>> {
        let library = libraries.driver()?;
        let info = properties::read_device_info(library, ordinal)?;
        let driver = library.functions.clone();
        let device = properties::get_device(&*driver, ordinal)?;
        let name = CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        let reads_pageable = properties::get_attribute(&*driver, device, name)? != 0;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Arc::new(Self { driver, raw: Handle(raw), device, info, libraries, reads_pageable }))
    }

    pub fn raw(&self) -> CUcontext {
        self.raw.0
    }

    pub fn get_attribute(&self, name: CUdevice_attribute) -> Result<u32> {
        properties::get_attribute(&*self.driver, self.device, name)
    }

    /// Makes this context current on the thread until the guard is dropped. Driver calls go through
    /// the guard, so none runs in the wrong context.
    ///
    /// If another context was current, the guard restores it, since other code on the thread relies
    /// on its current device. A thread that had none keeps this one.
    #[inline]
    pub fn enter(&self) -> Result<ContextGuard<'_>> {
        let driver = &*self.driver;
        let mut previous = ptr::null_mut();
        // SAFETY: the first writes one handle, and `self` keeps the context retained.
        unsafe {
            call!(driver, cuCtxGetCurrent(&mut previous))?;
            if previous == self.raw.0 {
                return Ok(ContextGuard { driver, previous: ptr::null_mut() });
            }
            call!(driver, cuCtxSetCurrent(self.raw.0))?;
        }
        Ok(ContextGuard { driver, previous })
    }

    /// Runs a destructor's calls. Those fail only on a lost device or at exit, where leaking is right.
    pub fn release<Status>(&self, free: impl FnOnce(&dyn Driver) -> Status) {
        if let Ok(driver) = self.enter() {
            free(&*driver);
        }
    }

    /// Returns `DeviceLost` if a GPU fault caused a library's `failure`, and otherwise `failure`
    /// itself.
    #[cold]
    pub fn check_device_lost(&self, failure: Error) -> Error {
        let mut free = 0;
        let mut total = 0;
        let health = self.enter().and_then(|driver| {
            // SAFETY: it writes two sizes. Unlike `cuStreamQuery`, it cannot invalidate a capture.
            unsafe { call!(driver, cuMemGetInfo_v2(&mut free, &mut total)) }
        });
        match health {
            Err(lost) if lost.kind() == ErrorKind::DeviceLost => lost.context(failure),
            _ => failure,
        }
    }
}

impl corral_nccl::Member for Context {
    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _current = self.enter()?;
        body()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: this matches the retain, and nothing made in the context is left.
        unsafe { self.driver.cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// The driver, with a context current on this thread.
pub struct ContextGuard<'a> {
    driver: &'a (dyn Driver + 'static),
    previous: CUcontext,
}

impl Deref for ContextGuard<'_> {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        self.driver
    }
}

impl Drop for ContextGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.previous.is_null() {
            // SAFETY: it was this thread's context a moment ago.
            unsafe { self.driver.cuCtxSetCurrent(self.previous) };
        }
    }
}
