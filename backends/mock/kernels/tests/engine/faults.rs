//! Each kernel here has a bug when `bug` is 1, and is its own corrected twin when it is 0.

use std::sync::LazyLock;
use std::time::Duration;

use corral_core::Grid;
use corral_core::backend::Region;
use corral_mock_kernels::FaultKind::*;
use corral_mock_kernels::{Fault, FaultKind, Module, Schedule, Written};

use crate::support::{SCHEDULES, call, load, load_unchecked, region};

const SOURCE: &str = r#"
#define KERNEL(name) extern "C" __global__ void name(int* in, int* out, int bug)
#define i int(threadIdx.x)

KERNEL(read_past) { out[i] = in[i + bug]; }
KERNEL(write_before) { out[i - bug] = 1; }
KERNEL(write_input) { (bug ? in : out)[i] = 1; }
KERNEL(atomic_past) { atomicExch(&out[i + bug], 1); }
KERNEL(vector_past) { if (i == 0) out[0] = reinterpret_cast<int3*>(in + 61 + bug)->z; }
KERNEL(memcpy_past) { if (i == 0) memcpy(out, in, 256 + bug); }
KERNEL(memset_past) { if (i == 0) memset(out, 0, 256 + bug * 1000000); }
KERNEL(sincos_past) { float c; sincosf(1, (float*)out + i + bug, &c); }
KERNEL(null) { (bug ? nullptr : out)[i] = 1; }
KERNEL(accumulate) { if (!bug) out[i] = 0; out[i] += in[i]; }
KERNEL(misaligned) { if (i == 0) out[0] = reinterpret_cast<int2*>(in + bug)->y; }

KERNEL(local_past) { int own[4] = {}; own[in[i] + 3 + bug] = 1; out[i] = own[3]; }
KERNEL(shared_past) { __shared__ int s[64]; int* at = s + bug; at[i] = 1; __syncthreads(); out[i] = at[i]; }
KERNEL(dynamic_past) { extern __shared__ int d[]; d[i + bug] = 1; }
KERNEL(shared_unwritten) { __shared__ int s[64]; if (i >= bug) s[i] = 1; __syncthreads(); out[i] = s[0]; }

KERNEL(read_too_soon) { __shared__ int s[64]; s[i] = i; if (!bug) __syncthreads(); out[i] = s[63 - i]; }
KERNEL(overwrite_too_soon) {
  __shared__ int s[64];
  s[i] = i;
  __syncthreads();
  out[i] = s[63 - i];
  if (!bug) __syncthreads();
  s[i] = 0;
}
KERNEL(lockstep) { __shared__ int s[64]; s[i] = i; if (!bug) __syncwarp(); out[i] = s[i ^ 1]; }
KERNEL(rival_stores) { __shared__ int s; s = bug * i; __syncthreads(); out[i] = s; }
KERNEL(skipped_barrier) { if (i < 64 - bug) __syncthreads(); }
KERNEL(two_barriers) {
  if (i < 64 - bug) __syncthreads();
  else __syncthreads();
}
KERNEL(skipped_shuffle) { if (i >= bug) out[i] = __shfl_sync(~0u, i, 1); __syncthreads(); }
KERNEL(not_in_mask) { __syncwarp(~0u << bug); }

KERNEL(divide) { out[i] = 100 / (i + 1 - bug); }
KERNEL(modulo) { out[i] = 100ull % (i + 1 - bug); }
KERNEL(asserts) { assert(i < 64 - bug); }
KERNEL(traps) { if (bug) __trap(); }
__device__ __noinline__ int deep(int n) { volatile int frame[64]; frame[0] = n; return n ? deep(n - 1) + frame[0] : 0; }
KERNEL(recurse) { out[i] = deep(bug << 20); }
KERNEL(spin) { while (bug) {} }
KERNEL(spin_at_barrier) { while (bug) __syncthreads(); }
"#;

static CHECKED: LazyLock<Module> = LazyLock::new(|| load(32, SOURCE));

#[derive(Clone, Copy)]
#[repr(align(16))]
struct Memory([i32; 192]);

/// Runs 64 threads over 64 zeros and 64 unwritten elements, which lie between two fences.
fn run(module: &Module, name: &str, bug: i32, schedule: Schedule) -> Result<(), Fault> {
    let (input, mut memory) = (Memory([0; _]), Memory([7; _]));
    let out = &mut memory.0[64..128];
    let (written, start) = (Written::new(region(out)).unwrap(), out.as_ptr() as u64);
    let launch = call(module, name, Grid::linear(1, 64).with_shared_bytes(256)).schedule(schedule);
    let limit = Duration::from_millis(if bug == 1 && name.starts_with("spin") { 20 } else { 9000 });
    let launch = launch.read(&input.0[..64]).write(out).tracked(&written).value(bug);
    let outcome = launch.time_limit(limit).run();
    assert!(memory.0[..64] == [7; 64] && memory.0[128..] == [7; 64] && input.0 == [0; _]);
    outcome.map_err(|mut fault| {
        fault.region = fault.region.map(|at| Region::new(at.address.wrapping_sub(start), at.len));
        fault
    })
}

#[track_caller]
fn caught_by(module: &Module, name: &str, kind: FaultKind, phrase: &str) -> Fault {
    let [fault, ..] = SCHEDULES.map(|schedule| {
        let fault = run(module, name, 1, schedule).expect_err(name);
        assert!(fault.kind == kind && fault.to_string().contains(phrase), "{fault:?}");
        assert_eq!(run(module, name, 0, schedule), Ok(()));
        fault
    });
    fault
}

#[track_caller]
fn caught(name: &str, kind: FaultKind, phrase: &str) -> Fault {
    caught_by(&CHECKED, name, kind, phrase)
}

#[test]
fn accesses_outside_the_views() {
    caught("read_past", ReadOutOfView, "kernel read_past, block (0, 0, 0), thread (63, 0, 0)");
    caught("write_before", WriteOutOfView, "thread (0, 0, 0) writes 4 bytes");
    caught("write_input", WriteToReadOnly, "read-only");
    caught("vector_past", ReadOutOfView, "outside the views");
    caught("null", WriteOutOfView, "outside the views");
    let fault = caught("atomic_past", WriteOutOfView, "thread (63, 0, 0)");
    assert_eq!((fault.view, fault.region), (Some(1), Some(Region::new(256, 4))));
}

#[test]
fn overruns_inside_the_c_library() {
    caught("memcpy_past", ReadOutOfView, "reads 257 bytes");
    caught("memset_past", WriteOutOfView, "writes 1000256 bytes");
    caught("sincos_past", WriteOutOfView, "thread (63, 0, 0)");
}

#[test]
fn memory_that_nothing_wrote() {
    caught("accumulate", UnwrittenRead, "reads 4 bytes that nothing wrote");
    caught("shared_unwritten", UnwrittenRead, "of shared memory that nothing wrote");
}

#[test]
fn bad_indices_and_addresses() {
    caught("misaligned", Misaligned, "int2");
    caught("local_past", OutOfBounds, "index 4 of an array");
    caught("shared_past", OutOfBounds, "thread (63, 0, 0)");
    caught("dynamic_past", OutOfBounds, "256 dynamic");
}

#[test]
fn missing_barriers() {
    for name in ["read_too_soon", "overwrite_too_soon", "lockstep", "rival_stores"] {
        caught(name, MissingBarrier, "with no barrier in between");
    }
}

#[test]
fn divergent_barriers() {
    caught("skipped_barrier", DivergentBarrier, "thread (63, 0, 0) ran to the end");
    caught("two_barriers", DivergentBarrier, "waits at the one at test.cu:");
    caught("skipped_shuffle", DivergentBarrier, "waits elsewhere");
    caught("not_in_mask", DivergentBarrier, "is not in the mask 0xfffffffe");
}

#[test]
fn crashes_and_spins_stop_only_the_kernel_even_without_checks() {
    let unchecked = load_unchecked(32, SOURCE);
    for module in [&*CHECKED, &unchecked] {
        caught_by(module, "divide", DivisionByZero, "thread (0, 0, 0) divides an integer by zero");
        caught_by(module, "modulo", DivisionByZero, "test.cu:");
        caught_by(module, "asserts", Assertion, "< 64 - bug) at test.cu");
        caught_by(module, "traps", Assertion, "traps at test.cu:");
        caught_by(module, "recurse", StackOverflow, "overflows its stack");
        caught_by(module, "spin", TimeLimit, "time limit of 20ms");
        caught_by(module, "spin_at_barrier", TimeLimit, "time limit of 20ms");
    }
    caught_by(&unchecked, "null", OutOfBounds, "unmapped");
}
