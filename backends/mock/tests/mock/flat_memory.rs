//! The checks keep no more state after many operations than after few.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use corral_core::Result;

use crate::support::{builder, increment, launch_increment, open};

/// Set in the child process to the number of rounds, each of five operations.
const ROUNDS_VARIABLE: &str = "CORRAL_TEST_ROUNDS";

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn record_allocation(layout: Layout) {
    PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        record_allocation(layout);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn the_heap_stays_small_when_the_host_never_waits() -> Result<()> {
    // Other tests share the allocator, so this one runs in a process of its own.
    let Ok(rounds) = std::env::var(ROUNDS_VARIABLE) else {
        let name = "flat_memory::the_heap_stays_small_when_the_host_never_waits";
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.args(["--exact", name]).env(ROUNDS_VARIABLE, "40000").output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("1 passed"), "{text}");
        return Ok(());
    };
    let rounds: usize = rounds.parse().unwrap();
    let (mock, device, first) = open(builder());
    let second = device.stream()?;
    let increment = increment(&mock, &device)?;
    let table = first.zeros::<u32>(512)?;
    let counter = first.zeros::<u32>(1)?;
    let graph = first.capture(|s| launch_increment(s, &increment, 1, &counter, &counter))?;

    let mut idle_bytes = [0; 2];
    for (half, idle_bytes) in idle_bytes.iter_mut().enumerate() {
        for round in half * rounds / 2..(half + 1) * rounds / 2 {
            let cell = table.view(round % 512..)?.view(..1)?;
            let temporary = first.alloc(1)?;
            first.replay(&graph)?;
            first.copy(&cell, &temporary)?;
            launch_increment(&first, &increment, 1, &temporary, &cell)?;
            second.fill(&cell, 0)?;
            launch_increment(&second, &increment, 1, &cell, &cell)?;
        }
        device.synchronize()?;
        *idle_bytes = LIVE_BYTES.load(Relaxed);
    }
    assert_eq!(first.download(&counter)?, [rounds as u32]);
    let peak = PEAK_BYTES.load(Relaxed);
    println!("idle heap {idle_bytes:?}, peak {peak}");
    assert!(idle_bytes[1] < idle_bytes[0] + (512 << 10), "the idle heap grew: {idle_bytes:?}");
    assert!(peak < 16 << 20, "the heap peaked at {peak} bytes");
    Ok(())
}
