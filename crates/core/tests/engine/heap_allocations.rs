//! A launch makes no heap allocation, so memory use is independent of the number of launches.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;

use corral_core::backend::{self, Copy, EventKind, Fill, FunctionInfo, Launch, Origin};
use corral_core::{
    BackendInfo, Device, DeviceInfo, Grid, Memory, Param, ParamKind, Result, Signature,
    StreamOptions,
};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct CountingAllocator;

// SAFETY: it forwards to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Every object of a backend that does nothing.
struct NullBackend;

/// Implements backend traits for [`NullBackend`].
macro_rules! idle {
    ($($name:ident { $($body:tt)* })*) => {$(
        // SAFETY: it touches no memory.
        unsafe impl backend::$name for NullBackend { $($body)* }
    )*};
}

idle! {
    Backend {
        fn name(&self) -> &str { "idle" }
        fn probe(&self) -> BackendInfo { BackendInfo::default() }
        fn open(&self, _: usize) -> Result<Arc<dyn backend::Device>> { Ok(Arc::new(Self)) }
    }
    Device {
        fn info(&self) -> DeviceInfo {
            let mut info = DeviceInfo::default();
            info.total_memory = 1 << 30;
            info.limits.threads_per_block = 1;
            info.limits.block = [1; 3];
            info.limits.grid = [1; 3];
            info
        }
        unsafe fn allocate(&self, _: usize, _: Memory) -> Result<Box<dyn backend::Buffer>> { Ok(Box::new(Self)) }
        unsafe fn create_stream(&self, _: &StreamOptions) -> Result<Box<dyn backend::Stream>> { Ok(Box::new(Self)) }
        unsafe fn create_event(&self, _: EventKind) -> Result<Box<dyn backend::Event>> { Ok(Box::new(Self)) }
        unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn backend::Module>> { Ok(Box::new(Self)) }
    }
    Buffer {
        fn address(&self) -> u64 { 1 << 20 }
    }
    Stream {
        unsafe fn launch(&self, _: &Launch<'_>, _: &Origin<'_>) -> Result<()> { Ok(()) }
        unsafe fn copy(&self, _: &Copy, _: &Origin<'_>) -> Result<()> { Ok(()) }
        unsafe fn fill(&self, _: &Fill, _: &Origin<'_>) -> Result<()> { Ok(()) }
        unsafe fn record(&self, _: &dyn backend::Event) -> Result<()> { Ok(()) }
        unsafe fn wait(&self, _: &dyn backend::Event) -> Result<()> { Ok(()) }
        unsafe fn synchronize(&self) -> Result<()> { Ok(()) }
    }
    Event {
        unsafe fn query(&self) -> Result<bool> { Ok(true) }
        unsafe fn synchronize(&self) -> Result<()> { Ok(()) }
    }
    Module {
        fn kernel_names(&self) -> Vec<String> { vec!["three".into()] }
        unsafe fn function(&self, _: &str) -> Result<Box<dyn backend::Function>> { Ok(Box::new(Self)) }
    }
    Function {
        fn info(&self) -> FunctionInfo {
            let mut info = FunctionInfo::default();
            info.signature = Signature::new("three", [0, 8, 16].map(|offset| Param::new(offset, 8, ParamKind::Pointer)).into());
            info.max_threads = 1;
            info
        }
    }
}

#[test]
fn launches_copies_and_fills_do_not_allocate() -> Result<()> {
    let device = Device::with_backend(Arc::new(NullBackend), "")?;
    let loader = device.stream()?;
    let stream = device.stream()?;
    // SAFETY: the backend does nothing with the image.
    let kernel = unsafe { device.load(b"idle") }?.kernel("three")?;
    let all = loader.zeros::<f32>(30)?;
    let a = all.view(..10)?;
    let b = all.view(10..20)?;
    let c = all.view(20..)?;
    let count_allocations = |rounds| -> Result<u64> {
        let before = ALLOCATIONS.get();
        for _ in 0..rounds {
            // SAFETY: the kernel does nothing.
            unsafe { stream.launch(&kernel, Grid::linear(1, 1), (a.read(), b.read(), c.write())) }?;
            stream.copy(&c, &a)?;
            stream.fill(&all, 1.0)?;
        }
        Ok(ALLOCATIONS.get() - before)
    };
    assert!(
        count_allocations(10)? > 0,
        "the first rounds cross streams, and the counter should see it"
    );
    assert_eq!(count_allocations(10_000)?, 0);
    Ok(())
}
