//! A backend that does nothing, so that what is timed over it is the core alone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use corral_gpu::backend::{
    Backend, Buffer, Copy, Device, Event, EventKind, Fill, Function, FunctionInfo, Graph, Launch,
    Module, Node, Origin, Stream,
};
use corral_gpu::{
    BackendInfo, Capability, DeviceInfo, Error, Memory, Param, ParamKind, Result, Signature,
    StreamOptions,
};

/// Every object of the backend. Its one kernel, `add`, takes three pointers and a 64-bit count.
pub struct Idle;

/// Addresses with nothing behind them.
struct Addresses(u64);

// SAFETY: here and below, no work ever touches memory, so all of it is complete at once.
unsafe impl Backend for Idle {
    fn name(&self) -> &str {
        "idle"
    }

    fn probe(&self) -> BackendInfo {
        let mut info = BackendInfo::default();
        info.name = self.name().into();
        info.devices = vec![Device::info(self)];
        info
    }

    fn open(&self, _: usize) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(Self))
    }
}

// SAFETY: as above. It gives out no memory that the host could reach.
unsafe impl Device for Idle {
    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::default();
        info.backend = self.name().into();
        info.total_memory = 1 << 40;
        info.alignment = 256;
        info.limits.threads_per_block = 1024;
        info.limits.block = [1024; 3];
        info.limits.grid = [65535; 3];
        info
    }

    fn supports(&self, capability: Capability) -> bool {
        capability == Capability::NativeGraphs
    }

    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn Buffer>> {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 32);
        if memory != Memory::Device {
            return Err(Error::unsupported("pinned memory"));
        }
        let bytes = bytes.next_multiple_of(256) as u64;
        Ok(Box::new(Addresses(NEXT.fetch_add(bytes, Ordering::Relaxed))))
    }

    unsafe fn create_stream(&self, _: &StreamOptions) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Self))
    }

    unsafe fn create_event(&self, _: EventKind) -> Result<Box<dyn Event>> {
        Ok(Box::new(Self))
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        Ok(Box::new(Self))
    }

    unsafe fn create_graph(&self) -> Result<Box<dyn Graph>> {
        Ok(Box::new(Self))
    }
}

// SAFETY: as above, and no address is given out twice.
unsafe impl Buffer for Addresses {
    fn address(&self) -> u64 {
        self.0
    }
}

// SAFETY: as above.
unsafe impl Stream for Idle {
    unsafe fn launch(&self, launch: &Launch<'_>, _: &Origin<'_>) -> Result<()> {
        std::hint::black_box(launch);
        Ok(())
    }

    fn reads_touches(&self) -> bool {
        false
    }

    unsafe fn copy(&self, _: &Copy, _: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    unsafe fn fill(&self, _: &Fill, _: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    unsafe fn replay(&self, _: &dyn Graph, _: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    unsafe fn record(&self, _: &dyn Event) -> Result<()> {
        Ok(())
    }

    unsafe fn wait(&self, _: &dyn Event) -> Result<()> {
        Ok(())
    }

    unsafe fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

// SAFETY: as above.
unsafe impl Event for Idle {
    unsafe fn query(&self) -> Result<bool> {
        Ok(true)
    }

    unsafe fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

// SAFETY: as above.
unsafe impl Graph for Idle {
    unsafe fn add(&mut self, _: &Node<'_>, _: &[usize], _: &Origin<'_>) -> Result<()> {
        Ok(())
    }

    unsafe fn add_captured(
        &mut self,
        _: &dyn Stream,
        enqueue: &mut dyn FnMut() -> Result<()>,
        _: &[usize],
    ) -> Result<()> {
        enqueue()
    }

    unsafe fn instantiate(&mut self) -> Result<()> {
        Ok(())
    }
}

// SAFETY: as above.
unsafe impl Module for Idle {
    fn list_writable_variables(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }

    fn kernel_names(&self) -> Vec<String> {
        vec!["add".into()]
    }

    unsafe fn function(&self, _: &str) -> Result<Box<dyn Function>> {
        Ok(Box::new(Self))
    }
}

// SAFETY: as above.
unsafe impl Function for Idle {
    fn info(&self) -> FunctionInfo {
        let kind = |index| if index < 3 { ParamKind::Pointer } else { ParamKind::Integer };
        let params = (0..4).map(|index| Param::new(8 * index, 8, kind(index))).collect();
        let mut info = FunctionInfo::default();
        info.signature = Signature::new("add", params);
        info.max_threads = 1024;
        info
    }
}
