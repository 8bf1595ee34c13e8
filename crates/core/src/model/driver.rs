//! A driver that runs nothing, and panics unless every conflicting pair of operations is ordered.

use std::sync::Arc;

use shuttle::rand::{Rng, thread_rng};

use crate::backend::{self, Copy, EventKind, Fill, Origin, Region, downcast};
use crate::basics::{
    Access, BackendInfo, DeviceInfo, Memory, Mutex, Result, StreamOptions, ensure,
};
use crate::engine::{Context, OpenDevice, VectorClock};

/// A vector clock over the streams.
type Clock = VectorClock<usize>;

#[derive(Default)]
pub(super) struct DriverState {
    streams: Vec<Clock>,
    host: Clock,
    /// Region, access, stream and sequence number.
    operations: Vec<(Region, Access, usize, u64)>,
    allocated: Vec<Region>,
    next_address: u64,
    /// An injected fault, to show that the model detects one.
    pub(super) ignores_waits: bool,
    /// The value of every fill, in the order of enqueueing.
    pub(super) fills: Vec<u32>,
}

#[derive(Clone, Default)]
pub(super) struct Driver(pub(super) Arc<Mutex<DriverState>>);

/// Small, so that running out and releasing the cache are explored too.
pub(super) const MEMORY: usize = 4 << 20;

impl Driver {
    pub(super) fn open(&self) -> crate::Device {
        crate::handles::Device(OpenDevice::new(Context::new(
            Arc::new(self.clone()),
            Arc::new(self.clone()),
        )))
    }
}

impl DriverState {
    fn assert_ordered(&self, clock: &Clock, region: Region, access: Access) {
        for (earlier, earlier_access, stream, sequence) in &self.operations {
            let conflict = earlier.overlaps(&region) && earlier_access.conflicts_with(access);
            assert!(!conflict || clock.covers(stream, *sequence), "race on {region:?}");
        }
    }

    fn enqueue(&mut self, stream: usize, touches: &[(Region, Access)]) {
        let sequence = self.operations.len() as u64 + 1;
        self.streams[stream].join(&self.host);
        self.streams[stream].advance(&stream, sequence);
        for &(region, access) in touches {
            assert!(self.allocated.iter().any(|live| live.overlaps(&region)), "use after free");
            self.assert_ordered(&self.streams[stream], region, access);
            self.operations.push((region, access, stream, sequence));
        }
    }
}

// SAFETY: no memory is ever touched, and the tests take no host guard's contents.
unsafe impl backend::Backend for Driver {
    fn name(&self) -> &str {
        "model"
    }

    fn probe(&self) -> BackendInfo {
        BackendInfo::default()
    }

    fn open(&self, _: usize) -> Result<Arc<dyn backend::Device>> {
        Ok(Arc::new(self.clone()))
    }
}

// SAFETY: as above.
unsafe impl backend::Device for Driver {
    fn info(&self) -> DeviceInfo {
        DeviceInfo { total_memory: MEMORY as u64, ..DeviceInfo::default() }
    }

    unsafe fn allocate(&self, bytes: usize, _: Memory) -> Result<Box<dyn backend::Buffer>> {
        let mut state = self.0.lock();
        let used: usize = state.allocated.iter().map(|region| region.len).sum();
        ensure!(used + bytes <= MEMORY, OutOfMemory, "{used} bytes are in use");
        state.next_address += MEMORY as u64;
        let region = Region::new(state.next_address, bytes);
        state.allocated.push(region);
        Ok(Box::new(Buffer(self.clone(), region)))
    }

    unsafe fn create_stream(&self, _: &StreamOptions) -> Result<Box<dyn backend::Stream>> {
        let mut state = self.0.lock();
        state.streams.push(Clock::default());
        Ok(Box::new(Stream(self.clone(), state.streams.len() - 1)))
    }

    unsafe fn create_event(&self, _: EventKind) -> Result<Box<dyn backend::Event>> {
        Ok(Box::new(Event(self.clone(), Mutex::default())))
    }

    fn check_host_access(&self, touch: backend::Touch, _: crate::basics::Site) -> Result<()> {
        let state = self.0.lock();
        state.assert_ordered(&state.host, touch.region, touch.access);
        Ok(())
    }
}

struct Buffer(Driver, Region);

// SAFETY: as above.
unsafe impl backend::Buffer for Buffer {
    fn address(&self) -> u64 {
        self.1.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let mut state = self.0.0.lock();
            state.assert_ordered(&state.host, self.1, Access::Write);
            state.allocated.retain(|live| *live != self.1);
        }
    }
}

struct Stream(Driver, usize);

// SAFETY: as above.
unsafe impl backend::Stream for Stream {
    unsafe fn copy(&self, copy: &Copy, _: &Origin<'_>) -> Result<()> {
        let [from, to] =
            [copy.source, copy.destination].map(|end| Region::new(end.address, copy.row_bytes));
        self.0.0.lock().enqueue(self.1, &[(from, Access::Read), (to, Access::Write)]);
        Ok(())
    }

    unsafe fn fill(&self, fill: &Fill, _: &Origin<'_>) -> Result<()> {
        let mut state = self.0.0.lock();
        state.enqueue(
            self.1,
            &[(Region::new(fill.address, fill.count * fill.element_bytes), Access::Write)],
        );
        state.fills.push(fill.value);
        Ok(())
    }

    unsafe fn record(&self, event: &dyn backend::Event) -> Result<()> {
        let clock = self.0.0.lock().streams[self.1].clone();
        *downcast::<Event>(event)?.1.lock() = clock;
        Ok(())
    }

    unsafe fn wait(&self, event: &dyn backend::Event) -> Result<()> {
        let clock = downcast::<Event>(event)?.1.lock().clone();
        let mut state = self.0.0.lock();
        if !state.ignores_waits {
            state.streams[self.1].join(&clock);
        }
        Ok(())
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let state = &mut *self.0.0.lock();
        state.host.join(&state.streams[self.1]);
        Ok(())
    }
}

struct Event(Driver, Mutex<Clock>);

// SAFETY: as above.
unsafe impl backend::Event for Event {
    unsafe fn query(&self) -> Result<bool> {
        // SAFETY: the same conditions.
        Ok(thread_rng().r#gen() && unsafe { self.synchronize() }.is_ok())
    }

    unsafe fn synchronize(&self) -> Result<()> {
        let clock = self.1.lock().clone();
        self.0.0.lock().host.join(&clock);
        Ok(())
    }
}
