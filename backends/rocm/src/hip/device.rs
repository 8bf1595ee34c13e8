//! An open GPU.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use corral_core::backend::collective::{Communicator, Setup};
use corral_core::backend::{self, EventKind, IpcHandle, downcast};
use corral_core::{
    Capability, DeviceInfo, Error, Memory, MemoryInfo, Priority, RawHandle, Result, StreamOptions,
};
use corral_dialect::amd::Fp8;

use super::event::Event;
use super::graph::Graph;
use super::lock_file::LockFileEvent;
use super::memory::Buffer;
use super::module::Module;
use super::{Gpu, HipBugs, Stream};
use crate::code_object::Target;
use crate::compiler::Compiler;
use crate::install::{SYSTEM, require_ipc};
use crate::vendor::Libraries;
use crate::vendor::hip::hipError_t;
use crate::{blas, dnn, hsa};

/// DLPack's `kDLROCM` and `kDLROCMHost`.
const DLPACK_DEVICE: i32 = 10;
const DLPACK_PINNED: i32 = 11;

pub(crate) struct Device {
    gpu: Arc<Gpu>,
    info: DeviceInfo,
    lowest_priority: c_int,
    highest_priority: c_int,
    /// Cached, because the core asks before every operation and the answer needs a listing of
    /// thousands of kernel files.
    has_blas: OnceLock<bool>,
    has_dnn: OnceLock<bool>,
    has_cooperative_launch: bool,
}

impl Device {
    pub(crate) fn open(libraries: &'static Libraries, ordinal: usize) -> Result<Self> {
        let info = super::describe(libraries, ordinal)?;
        let target = Target::parse(&info.architecture).ok_or_else(|| {
            error!(NoDevice, "rocm:{ordinal} has the unknown architecture {:?}", info.architecture)
        })?;
        // At exit HIP shuts HSA down, which frees memory that running kernels may still use. Our
        // own `hsa_init` reference keeps HSA up until the process ends. See also
        // <https://github.com/ROCm/clr/issues/272>.
        _ = hsa::Runtime::from_libraries(libraries);
        let release = libraries.hip_release()?;
        let gpu = Arc::new(Gpu {
            libraries,
            target,
            release,
            bugs: HipBugs::new(
                release,
                libraries.find_rocm_version(release),
                &libraries.environment,
            ),
            ordinal: ordinal as c_int,
        });
        let hip = gpu.bind()?;
        let mut lowest_priority = 0;
        let mut highest_priority = 0;
        // SAFETY: it writes two integers.
        unsafe {
            call!(hip, hipDeviceGetStreamPriorityRange(&mut lowest_priority, &mut highest_priority))
        }?;
        let has_cooperative_launch =
            super::info::query_properties(libraries, gpu.ordinal)?.cooperativeLaunch != 0;

        Ok(Self {
            gpu,
            info,
            lowest_priority,
            highest_priority,
            has_blas: OnceLock::new(),
            has_dnn: OnceLock::new(),
            has_cooperative_launch,
        })
    }
}

// SAFETY: every object binds this device before it calls HIP, whose streams run in order.
unsafe impl backend::Device for Device {
    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn supports(&self, capability: Capability) -> bool {
        let libraries = self.gpu.libraries;
        let fp8 = || self.gpu.target.properties().map(|gpu| gpu.fp8);
        match capability {
            Capability::Blas => {
                *self.has_blas.get_or_init(|| blas::load_library(&self.gpu).is_ok())
            }
            Capability::Dnn => *self.has_dnn.get_or_init(|| dnn::load_library(&self.gpu).is_ok()),
            Capability::Collectives => libraries.rccl().is_ok(),
            Capability::StreamPriority => {
                self.lowest_priority != self.highest_priority
                    && !self.gpu.bugs.ignores_stream_priorities
            }
            Capability::NativeGraphs => !self.gpu.bugs.corrupts_graph_replays,
            Capability::ComputeUnitMask => true,
            Capability::Ipc => SYSTEM.has_ipc(),
            Capability::CooperativeLaunch => self.has_cooperative_launch,
            Capability::Fp8 => fp8() == Some(Fp8::Ocp),
            Capability::Fp8Fnuz => fp8() == Some(Fp8::Fnuz),
            Capability::DmaBuf => {
                hsa::Runtime::from_libraries(libraries).is_ok_and(|hsa| hsa.exports_dma_buf())
            }
            _ => false,
        }
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let hip = self.gpu.bind()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: it writes two integers.
        unsafe { call!(hip, hipMemGetInfo(&mut free, &mut total)) }?;
        Ok(MemoryInfo::new(free as u64, total as u64))
    }

    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn backend::Buffer>> {
        Ok(Box::new(Buffer::allocate(&self.gpu, bytes, memory)?))
    }

    unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn backend::Stream>> {
        let priority = match options.priority {
            Priority::Low => self.lowest_priority,
            Priority::High => self.highest_priority,
            _ => 0,
        };
        Ok(Box::new(match &options.compute_unit_mask {
            Some(mask) => Stream::with_mask(&self.gpu, mask)?,
            None => Stream::with_priority(&self.gpu, priority)?,
        }))
    }

    unsafe fn import_stream(&self, raw: RawHandle) -> Result<Box<dyn backend::Stream>> {
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { Stream::import(&self.gpu, raw) }?))
    }

    unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn backend::Event>> {
        Ok(Box::new(Event::new(&self.gpu, kind)?))
    }

    fn compiler(&self) -> Result<Arc<dyn backend::Compiler>> {
        Ok(Arc::new(Compiler::new(self.gpu.libraries, self.gpu.target.clone())?))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Box<dyn backend::Module>> {
        Ok(Box::new(Module::load(&self.gpu, image)?))
    }

    unsafe fn create_graph(&self) -> Result<Box<dyn backend::Graph>> {
        Ok(Box::new(Graph::new(&self.gpu)?))
    }

    fn can_access_peer(&self, peer: &dyn backend::Device) -> Result<bool> {
        let ordinal = self.gpu.ordinal;
        let peer = downcast::<Self>(peer)?.gpu.ordinal;
        let mut can_access = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.gpu.hip(), hipDeviceCanAccessPeer(&mut can_access, ordinal, peer)) }?;
        Ok(can_access != 0)
    }

    unsafe fn set_peer_access(&self, peer: &dyn backend::Device, enabled: bool) -> Result<()> {
        let hip = self.gpu.bind()?;
        let peer = downcast::<Self>(peer)?.gpu.ordinal;
        // SAFETY: both take any ordinal, and no queued work relies on access that is turned off.
        let (outcome, redundant_status) = unsafe {
            if enabled {
                let redundant_status = hipError_t::hipErrorPeerAccessAlreadyEnabled;
                (call!(hip, hipDeviceEnablePeerAccess(peer, 0)), redundant_status)
            } else {
                let redundant_status = hipError_t::hipErrorPeerAccessNotEnabled;
                (call!(hip, hipDeviceDisablePeerAccess(peer)), redundant_status)
            }
        };
        match outcome {
            Err(error)
                if error
                    .vendor()
                    .is_some_and(|vendor| vendor.code == i64::from(redundant_status.0)) =>
            {
                Ok(())
            }
            other => other,
        }
    }

    unsafe fn import_ipc_memory(
        &self,
        handle: &IpcHandle,
        bytes: usize,
    ) -> Result<Box<dyn backend::Buffer>> {
        require_ipc()?;
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { Buffer::import(&self.gpu, handle, bytes) }?))
    }

    unsafe fn import_ipc_event(&self, handle: &IpcHandle) -> Result<Box<dyn backend::Event>> {
        require_ipc()?;
        if let Some(event) = LockFileEvent::open(&self.gpu.libraries.environment, handle) {
            return Ok(Box::new(event?));
        }
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { Event::import(&self.gpu, handle) }?))
    }

    fn communicator_id(&self) -> Result<Vec<u8>> {
        self.gpu.libraries.rccl()?.api.create_id(&*self.gpu)
    }

    unsafe fn join(&self, setup: &Setup<'_>) -> Result<Box<dyn Communicator>> {
        let members =
            setup.members.iter().map(|member| Ok(downcast::<Self>(*member)?.gpu.clone() as _));
        let rccl = &self.gpu.libraries.rccl()?.api;
        rccl.join(setup, members.collect::<Result<_>>()?)
    }

    fn dlpack_device_type(&self, memory: Memory) -> Result<i32> {
        match memory {
            Memory::Device => Ok(DLPACK_DEVICE),
            Memory::Pinned => Ok(DLPACK_PINNED),
            other => Err(Error::unsupported(format_args!("DLPack for {other:?} memory"))),
        }
    }
}
