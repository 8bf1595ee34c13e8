//! Counts each thread's heap allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// A thread's use of the heap.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub allocations: u64,
    /// Bytes allocated, less those freed.
    pub bytes: i64,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) };
}

fn record_usage(allocations: u64, bytes: i64) {
    USAGE.with(|usage| {
        let before = usage.get();
        usage.set(Usage {
            allocations: before.allocations + allocations,
            bytes: before.bytes + bytes,
        });
    });
}

struct CountingAllocator;

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_usage(1, layout.size() as i64);
        // SAFETY: the caller's conditions are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        record_usage(0, -(layout.size() as i64));
        // SAFETY: the caller's conditions are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// The heap usage of `work` on this thread.
pub fn measure_usage<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<Usage, E> {
    let before = USAGE.take();
    let result = work();
    result.map(|_| USAGE.replace(before))
}

#[test]
fn allocations_and_what_they_leave_behind_are_counted() {
    let mut retained = Vec::<u8>::new();
    let work = || retained.try_reserve_exact(std::hint::black_box(vec![0u8; 100]).len());
    let usage = measure_usage(work).unwrap();
    assert_eq!((usage.allocations, usage.bytes), (2, 100));
}
