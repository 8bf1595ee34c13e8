//! The device, its memory and its compiler.

use std::sync::{Arc, Mutex, MutexGuard};

use corral_gpu::backend::collective::{Communicator, Setup};
use corral_gpu::backend::{
    Buffer, Compiler, Device, Event, EventKind, Graph, Module, Note, Region, Stream, downcast,
};
use corral_gpu::{Capability, DeviceInfo, Memory, MemoryInfo, RawHandle, Result, StreamOptions};

use super::collective::FaultyCommunicator;
use super::compiler::{FaultyCompiler, Miscompiler};
use super::graph::FaultyGraph;
use super::stream::{FaultyEvent, FaultyStream};
use super::{NAME, get_fault};
use crate::fault::Fault;

pub fn describe(mut info: DeviceInfo) -> DeviceInfo {
    info.backend = NAME.into();
    if let Fault::Info(change) = get_fault() {
        change(&mut info);
    }
    info
}

pub struct FaultyDevice(pub Arc<dyn Device>);

// SAFETY: see the note in `wrappers`.
#[expect(unsafe_op_in_unsafe_fn, reason = "each call has the conditions of the one that it serves")]
unsafe impl Device for FaultyDevice {
    fn info(&self) -> DeviceInfo {
        describe(self.0.info())
    }

    fn supports(&self, capability: Capability) -> bool {
        matches!(get_fault(), Fault::Claims(claimed) if claimed == capability)
            || self.0.supports(capability)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        self.0.memory_info()
    }

    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn Buffer>> {
        match get_fault() {
            Fault::AllocationSize(change) => self.0.allocate(change(bytes), memory),
            Fault::AbortsWhenOutOfMemory => {
                self.0.allocate(bytes, memory).or_else(|_| std::process::abort())
            }
            Fault::FreesEarly if memory == Memory::Device && self.0.info().ordinal == 0 => {
                Ok(Box::new(CachedBuffer::new(bytes, || self.0.allocate(bytes, memory))?))
            }
            _ => self.0.allocate(bytes, memory),
        }
    }

    unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn Stream>> {
        FaultyStream::wrap(&*self.0, self.0.create_stream(options)?)
    }

    unsafe fn import_stream(&self, raw: RawHandle) -> Result<Box<dyn Stream>> {
        FaultyStream::wrap(&*self.0, self.0.import_stream(raw)?)
    }

    unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn Event>> {
        Ok(Box::new(FaultyEvent::new(self.0.create_event(kind)?, self.0.info().ordinal)))
    }

    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        match get_fault() {
            Fault::Program(change) => Ok(Arc::new(FaultyCompiler(self.0.compiler()?, change))),
            Fault::Miscompiles(from, to) => Ok(Arc::new(Miscompiler(self.0.compiler()?, from, to))),
            _ => self.0.compiler(),
        }
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Box<dyn Module>> {
        self.0.load(image)
    }

    unsafe fn create_graph(&self) -> Result<Box<dyn Graph>> {
        Ok(Box::new(FaultyGraph::new(self.0.create_graph()?)))
    }

    fn can_access_peer(&self, peer: &dyn Device) -> Result<bool> {
        self.0.can_access_peer(&*downcast::<Self>(peer)?.0)
    }

    unsafe fn set_peer_access(&self, peer: &dyn Device, enabled: bool) -> Result<()> {
        self.0.set_peer_access(&*downcast::<Self>(peer)?.0, enabled)
    }

    fn communicator_id(&self) -> Result<Vec<u8>> {
        self.0.communicator_id()
    }

    unsafe fn join(&self, setup: &Setup<'_>) -> Result<Box<dyn Communicator>> {
        Ok(Box::new(FaultyCommunicator::join(&*self.0, setup)?))
    }

    fn dlpack_device_type(&self, memory: Memory) -> Result<i32> {
        self.0.dlpack_device_type(memory)
    }

    /// The mock must be notified of imported memory, even with its checks off.
    fn note(&self, note: &Note<'_>) {
        self.0.note(note);
    }
}

/// A backend's own cache, which never gives memory back, so that no access faults.
struct Cache {
    /// Oldest first.
    live: Vec<Region>,
    free: Vec<Region>,
}

fn lock_cache() -> MutexGuard<'static, Cache> {
    static CACHE: Mutex<Cache> = Mutex::new(Cache { live: Vec::new(), free: Vec::new() });
    CACHE.lock().expect("nothing panics under this lock")
}

struct CachedBuffer(u64);

impl CachedBuffer {
    fn new(bytes: usize, allocate: impl FnOnce() -> Result<Box<dyn Buffer>>) -> Result<Self> {
        let mut cache = lock_cache();
        let block = match cache.free.iter().rposition(|block| block.len >= bytes) {
            Some(index) => cache.free.remove(index),
            None => Region::new(Box::leak(allocate()?).address(), bytes),
        };
        cache.live.push(block);
        Ok(Self(block.address))
    }
}

// SAFETY: see the note in `wrappers`.
unsafe impl Buffer for CachedBuffer {
    fn address(&self) -> u64 {
        self.0
    }
}

impl Drop for CachedBuffer {
    fn drop(&mut self) {
        let Cache { live, free } = &mut *lock_cache();
        free.extend(live.pop());
    }
}
