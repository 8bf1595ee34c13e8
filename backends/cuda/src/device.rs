//! An open device.

use std::sync::Arc;

use corral_core::backend::collective::{Communicator, Setup};
use corral_core::backend::{
    Buffer, Compiler, Device, Event, EventKind, Graph, IpcHandle, Module, Stream, downcast,
};
use corral_core::{
    Capability, DeviceInfo, Error, Memory, MemoryInfo, RawHandle, Result, StreamOptions,
};

use crate::compile::{CudaCompiler, Target};
use crate::context::Context;
use crate::error::{call, has_status};
use crate::event::CudaEvent;
use crate::graph::CudaGraph;
use crate::memory::CudaBuffer;
use crate::module::CudaModule;
use crate::stream::CudaStream;
use crate::sys::driver::*;

const DLPACK_CUDA: i32 = 2;
const DLPACK_CUDA_HOST: i32 = 3;

pub struct CudaDevice {
    context: Arc<Context>,
}

impl CudaDevice {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context }
    }
}

// SAFETY: everything made here enters this device's context, and keeps it alive.
unsafe impl Device for CudaDevice {
    fn info(&self) -> DeviceInfo {
        self.context.info.clone()
    }

    fn supports(&self, capability: Capability) -> bool {
        let has_attribute = |name| self.context.get_attribute(name).is_ok_and(|value| value != 0);
        match capability {
            Capability::Blas => self.context.libraries.cublas().is_ok(),
            Capability::Dnn => self.context.libraries.cudnn().is_ok(),
            Capability::Collectives => self.context.libraries.nccl().is_ok(),
            Capability::NativeGraphs | Capability::GraphUpdateInFlight => true,
            Capability::StreamPriority => {
                has_attribute(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED)
            }
            Capability::CooperativeLaunch => has_attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH),
            Capability::Fp8 => {
                let version = [
                    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                ];
                version.map(|part| self.context.get_attribute(part).unwrap_or(0)) >= [8, 9]
            }
            Capability::Ipc => has_attribute(CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED),
            _ => false,
        }
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let driver = self.context.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: it writes two sizes.
        unsafe { call!(driver, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(MemoryInfo::new(free as u64, total as u64))
    }

    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(CudaBuffer::allocate(&self.context, bytes, memory)?))
    }

    unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::create(&self.context, options)?))
    }

    unsafe fn import_stream(&self, raw: RawHandle) -> Result<Box<dyn Stream>> {
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { CudaStream::import(&self.context, raw.cast()) }?))
    }

    unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn Event>> {
        Ok(Box::new(CudaEvent::create(&self.context, kind)?))
    }

    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        let nvrtc = self.context.libraries.nvrtc()?;
        let target = Target::parse(&self.context.info.architecture)?;
        Ok(Arc::new(CudaCompiler::new(nvrtc, target.or_older_ptx(&*nvrtc.functions)?)?))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Box<dyn Module>> {
        Ok(Box::new(CudaModule::load(&self.context, image)?))
    }

    unsafe fn create_graph(&self) -> Result<Box<dyn Graph>> {
        Ok(Box::new(CudaGraph::create(&self.context)?))
    }

    fn can_access_peer(&self, peer: &dyn Device) -> Result<bool> {
        let device = self.context.device;
        let peer = downcast::<Self>(peer)?.context.device;
        let driver = self.context.enter()?;
        let mut can_access = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(driver, cuDeviceCanAccessPeer(&mut can_access, device, peer)) }?;
        Ok(can_access != 0)
    }

    unsafe fn set_peer_access(&self, peer: &dyn Device, enabled: bool) -> Result<()> {
        let peer = downcast::<Self>(peer)?.context.raw();
        let driver = self.context.enter()?;
        // SAFETY: both contexts are retained, and the core has finished with a link it turns off.
        let (result, redundant_status) = unsafe {
            if enabled {
                let result = call!(driver, cuCtxEnablePeerAccess(peer, 0));
                (result, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
            } else {
                (call!(driver, cuCtxDisablePeerAccess(peer)), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
            }
        };
        result
            .or_else(|error| if has_status(&error, redundant_status) { Ok(()) } else { Err(error) })
    }

    unsafe fn import_ipc_memory(
        &self,
        handle: &IpcHandle,
        bytes: usize,
    ) -> Result<Box<dyn Buffer>> {
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { CudaBuffer::import(&self.context, handle, bytes) }?))
    }

    unsafe fn import_ipc_event(&self, handle: &IpcHandle) -> Result<Box<dyn Event>> {
        // SAFETY: the caller vouches for the handle.
        Ok(Box::new(unsafe { CudaEvent::import(&self.context, handle) }?))
    }

    fn communicator_id(&self) -> Result<Vec<u8>> {
        self.context.libraries.nccl()?.functions.create_id(&*self.context)
    }

    unsafe fn join(&self, setup: &Setup<'_>) -> Result<Box<dyn Communicator>> {
        let members =
            setup.members.iter().map(|member| Ok(downcast::<Self>(*member)?.context.clone() as _));
        self.context.libraries.nccl()?.functions.join(setup, members.collect::<Result<_>>()?)
    }

    fn dlpack_device_type(&self, memory: Memory) -> Result<i32> {
        match memory {
            Memory::Device => Ok(DLPACK_CUDA),
            Memory::Pinned => Ok(DLPACK_CUDA_HOST),
            other => Err(Error::unsupported(format_args!("DLPack of {other:?} memory"))),
        }
    }
}
