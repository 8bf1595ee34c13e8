//! Grids, shared memory, barriers and atomics give the right results on every schedule.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex};

use corral_core::Grid;
use corral_mock_kernels::{FaultKind, Module, Schedule};

use crate::support::{SCHEDULES, call, load, load_unchecked};

const SOURCE: &str = r#"
#include <corral.h>
#define KERNEL extern "C" __global__ void

KERNEL places(unsigned* out) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (thread % 3 == 0) return void(out[block * 30 + thread] = block * 100 + thread);
  __syncthreads();
  thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[block * 30 + thread] = block * 100 + thread;
}

KERNEL sums(const float* x, float* out) {
  float sum = corral::block_reduce(x[corral::thread_index()], corral::Sum());
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

extern __shared__ int outer[];
KERNEL reverse(int* x) {
  extern __shared__ __align__(16) char bytes[];
  outer[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = reinterpret_cast<int*>(bytes)[blockDim.x - 1 - threadIdx.x];
}

KERNEL histogram(unsigned* counts, float* total) {
  __shared__ unsigned own[4];
  if (threadIdx.x < 4) own[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&own[threadIdx.x % 4], 1);
  atomicAdd(total, 0.5f);
  if (__syncthreads_count(threadIdx.x < 4) == 4 && threadIdx.x < 4)
    atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

KERNEL relay(int* out) {
  __shared__ int message, ready;
  if (threadIdx.x == 0) ready = 0;
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1) {
    message = 42;
    __threadfence_block();
    atomicExch(&ready, 1);
  } else if (threadIdx.x == 0) {
    while (atomicAdd(&ready, 0) == 0) {}
    *out = message;
  }
}

KERNEL tickets(unsigned* next, unsigned* order) { order[atomicAdd(next, 1)] = corral::thread_index(); }
KERNEL careless_count(unsigned* count) { *count += 1; }
KERNEL hello(float x) { if (threadIdx.x == 1) printf("%s %u %.2f\n", "thread", threadIdx.x, x); }

__device__ int launches = 10;
__constant__ int table[] = {3, 5, 7};
KERNEL variables(int* out, int index) { *out = ++launches * table[index]; }

KERNEL __launch_bounds__(64, 2) narrow() {}
"#;

static MODULES: LazyLock<[Module; 2]> =
    LazyLock::new(|| [load(64, SOURCE), load_unchecked(32, SOURCE)]);

fn every_way(test: impl Fn(&Module, Schedule)) {
    for module in &*MODULES {
        SCHEDULES.iter().for_each(|&schedule| test(module, schedule));
    }
}

#[test]
fn every_thread_of_a_3d_grid_runs_and_keeps_its_index_across_a_barrier() {
    every_way(|module, schedule| {
        let mut out = vec![u32::MAX; 24 * 30];
        let grid = Grid::new([2, 3, 4], [5, 3, 2]);
        call(module, "places", grid).write(&mut out).schedule(schedule).run().unwrap();
        assert!(out.iter().copied().eq((0..720).map(|i| i / 30 * 100 + i % 30)));
    });
}

#[test]
fn block_reduce_sums_each_block() {
    every_way(|module, schedule| {
        let (x, mut out) = (Vec::from_iter((0..3072u16).map(f32::from)), [0f32; 3]);
        let sums = call(module, "sums", Grid::linear(3, 1024)).schedule(schedule);
        sums.read(&x).write(&mut out).run().unwrap();
        assert_eq!(out, [523_776.0, 1_572_352.0, 2_620_928.0]);
    });
}

#[test]
fn all_extern_shared_arrays_are_the_same_memory() {
    every_way(|module, schedule| {
        let mut x = [1, 2, 3, 4, 5];
        let grid = Grid::linear(1, 5).with_shared_bytes(20);
        call(module, "reverse", grid).write(&mut x).schedule(schedule).run().unwrap();
        assert_eq!(x, [5, 4, 3, 2, 1]);
    });
}

#[test]
fn atomics_lose_no_update() {
    every_way(|module, schedule| {
        let (mut counts, mut total) = ([0u32; 4], [0f32]);
        let histogram = call(module, "histogram", Grid::linear(100, 128)).schedule(schedule);
        histogram.write(&mut counts).write(&mut total).run().unwrap();
        assert_eq!((counts, total), ([3200; 4], [6400.0]));
    });
}

#[test]
fn a_thread_can_wait_for_another_through_a_fence_and_an_atomic() {
    every_way(|module, schedule| {
        let mut out = [0];
        call(module, "relay", Grid::linear(1, 96))
            .write(&mut out)
            .schedule(schedule)
            .run()
            .unwrap();
        assert_eq!(out, [42]);
    });
}

#[test]
fn a_seed_fixes_the_order_and_seeds_differ() {
    let order = |seed| {
        let (mut next, mut order) = ([0u32], [0u32; 24]);
        let tickets = call(&MODULES[0], "tickets", Grid::linear(6, 4));
        tickets.write(&mut next).write(&mut order).schedule(Schedule::Seeded(seed)).run().unwrap();
        order
    };
    assert_eq!(order(7), order(7));
    let orders: BTreeSet<_> = (0..40).map(order).collect();
    assert_eq!(orders.len(), 40);
    assert_eq!(orders.iter().map(|order| order[0] / 4).collect::<BTreeSet<_>>().len(), 6);
}

#[test]
fn a_seeded_run_loses_an_update_that_is_not_atomic() {
    let mut count = [0u32];
    let careless = call(&MODULES[0], "careless_count", Grid::linear(1, 256));
    careless
        .write(&mut count)
        .schedule(Schedule::Seeded(0))
        .accepted(&[FaultKind::Race])
        .run()
        .unwrap();
    assert!((1..256).contains(&count[0]), "{count:?}");
}

#[test]
fn printf_reaches_the_printer() {
    every_way(|module, schedule| {
        let printed = Mutex::new(String::new());
        let printer = |text: &str| printed.lock().unwrap().push_str(text);
        let hello = call(module, "hello", Grid::linear(1, 4)).schedule(schedule);
        hello.value(1.5f32).printer(&printer).run().unwrap();
        assert_eq!(*printed.lock().unwrap(), "thread 1 1.50\n");
    });
}

#[test]
fn device_variables_last_from_launch_to_launch() {
    for module in &*MODULES {
        for (index, expected) in [(0, 33), (2, 84)] {
            let mut out = [0];
            call(module, "variables", Grid::linear(1, 1))
                .write(&mut out)
                .value(index)
                .run()
                .unwrap();
            assert_eq!(out, [expected]);
        }
    }
}

#[test]
fn a_kernel_reports_its_own_limits() {
    let info = |name| MODULES[0].kernel(name).unwrap().info().clone();
    assert_eq!((info("narrow").max_threads, info("narrow").static_shared_bytes), (64, 0));
    assert_eq!((info("sums").max_threads, info("sums").static_shared_bytes), (1024, 64));
    assert_eq!(info("relay").static_shared_bytes, 8);
}

#[test]
fn a_launch_that_does_not_fit_is_refused() {
    let too_wide = call(&MODULES[0], "narrow", Grid::linear(1, 65));
    let too_much = call(&MODULES[0], "narrow", Grid::linear(1, 1).with_shared_bytes(usize::MAX));
    let too_many = call(&MODULES[0], "narrow", Grid::new([u32::MAX; 3], [1; 3]));
    let no_arguments = call(&MODULES[0], "hello", Grid::linear(1, 1));
    for launch in [too_wide, too_much, too_many, no_arguments] {
        assert_eq!(launch.run().unwrap_err().kind, FaultKind::Launch);
    }
    call(&MODULES[0], "narrow", Grid::linear(0, 64)).run().unwrap();
}
