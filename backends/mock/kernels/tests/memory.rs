//! The race checker's memory, counted by the allocator. It is alone here so that no other test adds
//! to the count.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use corral_core::backend::{Compiler, Program, Region};
use corral_core::{Access, Grid};
use corral_mock_kernels::{HostCompiler, Launch, Module, View};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the conditions are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the conditions are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SOURCE: &str = r#"
#define i (blockIdx.x * blockDim.x + threadIdx.x)
extern "C" __global__ void elementwise(int* x) { x[i] += 1; }
extern "C" __global__ void tickets(int* x) {
    x[1 + i] = 1;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) atomicAdd(x, 1), __threadfence();
}
extern "C" __global__ void crowd(int* x) { atomicAdd(x + threadIdx.x, x[256 + threadIdx.x]); }
"#;

#[test]
fn it_grows_with_the_bytes_touched_and_no_faster() {
    let mut program = Program::default();
    program.text = SOURCE.into();
    // SAFETY: the image is straight from the compiler.
    let module =
        unsafe { Module::load(&HostCompiler::new("gfx1100").compile(&program).unwrap().image) }
            .unwrap();
    // Far more than any launch touches.
    let mut x = vec![0i32; 16 << 20];
    let region = Region::new(x.as_mut_ptr() as u64, size_of_val(&*x));
    let (args, views) = (region.address.to_ne_bytes(), [View::new(region, Access::Write)]);
    let peak = |name: &str, blocks: u32| {
        let (kernel, grid) = (module.kernel(name).unwrap(), Grid::linear(blocks, 256));
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        // SAFETY: the view is `x`, which nothing else uses meanwhile.
        unsafe { kernel.run(&Launch::new(grid, &args).with_views(&views)) }.unwrap();
        let peak = PEAK.load(Relaxed) - before;
        println!("{name}, {blocks} blocks: {peak} bytes");
        peak
    };
    // What each host thread needs whatever the launch touches.
    let fixed = rayon::current_num_threads() * (256 << 10);
    for (name, bytes_per_byte) in [("elementwise", 7), ("tickets", 48)] {
        let (usual, tenfold) = (peak(name, 200), peak(name, 2000));
        assert!(tenfold <= 10 * usual + fixed, "{name}: {usual} and then {tenfold}");
        assert!(tenfold <= bytes_per_byte * 2000 * 256 * 4 + fixed, "{name}: {tenfold}");
    }
    assert!(peak("crowd", 2000) <= fixed, "more threads on the same bytes cost nothing");
}
