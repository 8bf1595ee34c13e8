//! The backend traits over HIP.
//!
//! Only non-blocking streams and `Async` calls are used. HIP's synchronous calls race with such
//! streams, and invalidate every capture in the process
//! (<https://github.com/ROCm/rocm-systems/issues/11698>). HIP's memory pools are not used either:
//! they are reported to lose data (<https://github.com/ROCm/rocm-systems/issues/10943>) and to
//! crash (<https://github.com/ROCm/legacy-rocm-build/issues/6178>).

mod bugs;
mod chains;
mod device;
mod event;
mod graph;
mod handles;
mod info;
mod lock_file;
mod memory;
mod module;
mod occupancy;
mod semaphore;
mod stream;
mod work;

use std::ffi::{c_int, c_void};

use corral_core::Result;

pub(crate) use device::Device;
pub(crate) use handles::HandleCreation;
pub(crate) use info::describe;
pub(crate) use memory::Buffer;
pub(crate) use stream::Stream;

use self::bugs::HipBugs;
use crate::code_object::Target;
use crate::install::Release;
use crate::vendor::{Libraries, hip};

/// The state shared by all objects of one device.
pub(crate) struct Gpu {
    pub(crate) libraries: &'static Libraries,
    pub(crate) target: Target,
    pub(crate) release: Release,
    ordinal: c_int,
    bugs: HipBugs,
}

impl Gpu {
    pub(crate) fn hip(&self) -> &'static dyn hip::Api {
        &*self.libraries.hip.api
    }

    /// Makes this the thread's current device. It is never cached: any library may change it.
    #[inline]
    pub(crate) fn bind(&self) -> Result<&'static dyn hip::Api> {
        let hip = self.hip();
        // SAFETY: it takes any number.
        unsafe { call!(hip, hipSetDevice(self.ordinal)) }?;
        Ok(hip)
    }

    /// Runs a destructor's HIP call. A failure cannot be reported from there, so the object then
    /// leaks.
    fn destroy(&self, destroy: impl FnOnce(&'static dyn hip::Api) -> Result<()>) {
        _ = self.bind();
        _ = destroy(self.hip());
    }
}

impl corral_nccl::Member for Gpu {
    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.bind().and_then(|_| body())
    }
}

/// A device address as the vendor libraries take it.
pub(crate) fn pointer<T>(address: u64) -> *mut T {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

pub(crate) fn address(pointer: *mut c_void) -> u64 {
    pointer.expose_provenance() as u64
}
