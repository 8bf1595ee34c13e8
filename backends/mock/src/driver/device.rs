//! A device, and its allocations.

use std::panic::Location;
use std::sync::Arc;

use corral_core::backend::collective::{Communicator, Setup};
use corral_core::backend::{
    Buffer, Compiler, Device, Event, EventKind, Graph, Module, Note, Stream, Touch, downcast,
};
use corral_core::{
    Capability, DeviceInfo, Memory, MemoryInfo, Priority, RawHandle, Result, StreamOptions,
};

use super::event::MockEvent;
use super::graph::MockGraph;
use super::kernel::MockModule;
use super::stream::MockStream;
use crate::Call;
use crate::collective::MockCommunicator;
use crate::memory::Allocation;
use crate::system::{Kind, Object};

/// The maximum pinned memory of the simulated host, in bytes.
const PINNED_LIMIT: u64 = 256 << 30;
const DLPACK_CPU: i32 = 1;

pub(crate) struct MockDevice {
    pub object: Object,
}

// SAFETY: see the implementation of `Backend`.
unsafe impl Device for MockDevice {
    fn info(&self) -> DeviceInfo {
        self.object.system.info(self.object.device)
    }

    fn supports(&self, capability: Capability) -> bool {
        self.object.system.config.supports(self.object.device, capability)
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        let Object { system, device, .. } = &self.object;
        let used = self.object.enter(Call::MemoryInfo)?.memory.get_used_bytes(Some(*device));
        let total = system.config.get_memory_bytes(*device);
        Ok(MemoryInfo::new(total - used, total))
    }

    unsafe fn allocate(&self, bytes: usize, memory: Memory) -> Result<Box<dyn Buffer>> {
        ensure!(bytes > 0, InvalidArgument, "cannot allocate 0 bytes");
        let Object { system, device, .. } = &self.object;
        let owner_device = (memory == Memory::Device).then_some(*device);
        let total =
            owner_device.map_or(PINNED_LIMIT, |device| system.config.get_memory_bytes(device));
        let mut state = self.object.enter(Call::Allocate)?;
        if let Some(entry) = state.calls.last_entry() {
            entry.bytes = bytes;
        }
        let free = total - state.memory.get_used_bytes(owner_device);
        ensure!(
            bytes as u64 <= free,
            OutOfMemory,
            "mock:{device} cannot allocate {bytes} bytes of {memory:?} memory: {free} of {total} are free"
        );
        let allocation = Arc::new(Allocation::new(bytes, owner_device)?);
        state.memory.insert(allocation.clone());
        Ok(Box::new(MockBuffer { allocation, object: self.object.create_child(Kind::Allocation) }))
    }

    unsafe fn create_stream(&self, options: &StreamOptions) -> Result<Box<dyn Stream>> {
        if options.priority != Priority::Normal {
            self.object.require(Capability::StreamPriority)?;
        }
        if let Some(mask) = &options.compute_unit_mask {
            self.object.require(Capability::ComputeUnitMask)?;
            let unit_count = self.info().compute_units as usize;
            let is_enabled =
                |unit: usize| mask.get(unit / 32).is_some_and(|word| word >> (unit % 32) & 1 == 1);
            ensure!(
                (0..unit_count).any(is_enabled),
                InvalidArgument,
                "the mask has none of the {unit_count} compute units"
            );
        }
        let queue = self.object.enter(Call::CreateStream)?.scheduler.open_queue(self.object.device);
        Ok(Box::new(MockStream { object: self.object.create_child(Kind::Stream), queue }))
    }

    unsafe fn import_stream(&self, raw: RawHandle) -> Result<Box<dyn Stream>> {
        let mut state = self.object.enter(Call::CreateStream)?;
        let Some(queue) = state.scheduler.find_queue(raw.addr()) else {
            fail!(InvalidArgument, "{raw:?} is not a live stream of this mock");
        };
        let imported = &mut state.scheduler.queues[queue];
        let device = self.object.device;
        let stream_device = imported.device;
        ensure!(
            device == stream_device,
            WrongDevice,
            "{raw:?} is a stream of mock:{stream_device}, not mock:{device}"
        );
        imported.handle_count += 1;
        Ok(Box::new(MockStream { object: self.object.create_child(Kind::Stream), queue }))
    }

    unsafe fn create_event(&self, kind: EventKind) -> Result<Box<dyn Event>> {
        if kind == EventKind::Shareable {
            self.object.require(Capability::Ipc)?;
        }
        drop(self.object.enter(Call::CreateEvent)?);
        Ok(Box::new(MockEvent::new(
            self.object.create_child(Kind::Event),
            kind == EventKind::Timed,
        )))
    }

    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        let Object { system, device, .. } = &self.object;
        Ok(system.create_compiler(system.config.devices[*device]))
    }

    unsafe fn load(&self, image: &[u8]) -> Result<Box<dyn Module>> {
        // SAFETY: the caller vouches for the image's code.
        Ok(Box::new(unsafe { MockModule::load(&self.object, image) }?))
    }

    unsafe fn create_graph(&self) -> Result<Box<dyn Graph>> {
        self.object.require(Capability::NativeGraphs)?;
        drop(self.object.enter(Call::BuildGraph)?);
        Ok(Box::new(MockGraph::new(self.object.create_child(Kind::Graph))))
    }

    fn can_access_peer(&self, peer: &dyn Device) -> Result<bool> {
        let local = &self.object;
        let peer = &downcast::<Self>(peer)?.object;
        let same_system = Arc::ptr_eq(&local.system, &peer.system);
        Ok(same_system && local.system.config.has_link(local.device, peer.device))
    }

    unsafe fn set_peer_access(&self, peer: &dyn Device, enabled: bool) -> Result<()> {
        let from = self.object.device;
        let to = downcast::<Self>(peer)?.object.device;
        let link = (from, to);
        let linked = self.can_access_peer(peer)?;
        ensure!(
            linked || !enabled,
            Unsupported,
            "mock:{from} has no path to the memory of mock:{to}"
        );
        let mut state = self.object.enter(Call::PeerAccess)?;
        if enabled {
            state.peers.insert(link);
        } else if linked {
            state.peers.remove(&link);
        }
        Ok(())
    }

    fn communicator_id(&self) -> Result<Vec<u8>> {
        self.object.require(Capability::Collectives)?;
        drop(self.object.enter(Call::Join)?);
        Ok(self.object.system.worlds.new_id())
    }

    unsafe fn join(&self, setup: &Setup<'_>) -> Result<Box<dyn Communicator>> {
        Ok(Box::new(MockCommunicator::join(&self.object, setup)?))
    }

    fn dlpack_device_type(&self, _: Memory) -> Result<i32> {
        Ok(DLPACK_CPU)
    }

    fn note(&self, note: &Note<'_>) {
        self.object.system.record_note(note);
    }

    fn check_host_access(&self, touch: Touch, site: &'static Location<'static>) -> Result<()> {
        let system = &self.object.system;
        if system.config.checks { system.lock().check_host_access(touch, site) } else { Ok(()) }
    }
}

struct MockBuffer {
    allocation: Arc<Allocation>,
    object: Object,
}

// SAFETY: the allocation is a mapping of its own, page-aligned, and kept until after the drop.
unsafe impl Buffer for MockBuffer {
    fn address(&self) -> u64 {
        self.allocation.region().address
    }
}

impl Drop for MockBuffer {
    fn drop(&mut self) {
        let region = self.allocation.region();
        let mut state = self.object.system.lock();
        let pending_access = state.history.find_records(region).find(|record| {
            !state.host.covers(record.position)
                && state.get_loss_error(record.position.queue).is_none()
        });
        if let Some(record) = pending_access {
            let position = record.position;
            let work = record.describe(record.get_bounding_region());
            let text = format!("use after free: memory was freed without waiting for\n{work}");
            state.findings.add(position, text);
        }
        state.history.remove_range(region);
        let evicted = state.memory.free(region.address);
        drop(state);
        drop(evicted);
        // SAFETY: it is the whole allocation, which its owner has just given up.
        unsafe { self.allocation.discard(region) };
    }
}
