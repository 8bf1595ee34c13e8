//! Atomics and loads whose memory scope matters: on pinned memory, and between waves.

use corral_core::{Grid, Source};

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: atomics_on_pinned_memory, waits_on_uncached_loads);
}

/// PCIe carries only integer addition, exchange and compare-and-swap.
fn atomics_on_pinned_memory(cx: &Context) -> Outcome {
    const SOURCE: &str = r#"
        #include <cuda_runtime.h>
        extern "C" __global__ void update(unsigned* cells) {
          unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
          atomicAdd(cells, index);
          atomicSub(cells + 1, 1u);
          atomicMax(cells + 2, index);
          atomicMin(cells + 3, index + 7);
          atomicOr(cells + 4, 1u << index % 32);
          atomicAnd(cells + 5, ~(1u << index % 16));
          atomicXor(cells + 6, index + 1);
          atomicInc(cells + 7, 99u);
          atomicAdd(reinterpret_cast<float*>(cells + 8), 0.5f);
        }"#;
    let cells = cx.device.pinned::<u32>(9)?;
    cells.host_mut()?.copy_from_slice(&[0, 200, 0, !0, 0, !0, 0, 0, 0]);
    let kernel = cx.device.compile(SOURCE)?.kernel("update")?;
    // SAFETY: the kernel accesses 9 elements of `cells`, all atomically.
    unsafe { cx.stream.launch(&kernel, Grid::linear(2, 64), (cells.write(),)) }?;
    assert_slices_eq(&cells.host()?, &[8128, 72, 127, 7, !0, !0xffff, 128, 28, 64f32.to_bits()])
}

/// A compiler removes a loop that waits on a plain load. The loops are bounded, so none hangs.
fn waits_on_uncached_loads(cx: &Context) -> Outcome {
    const SOURCE: &str = r#"
        extern "C" __global__ void exchange(unsigned* flags) {
          auto wait_for = [&](int index) {
            unsigned value = 0;
            for (int round = 0; round < 1 << 20 && value == 0; round++) {
              value = __ldcv(flags + index);
              PAUSE;
            }
            return value;
          };
          if (threadIdx.x == 0) {
            __stwt(flags, 5u);
            flags[2] = wait_for(1);
          } else if (threadIdx.x == 64) {
            __stwt(flags + 1, wait_for(0) + 1);
          }
        }"#;
    let flags = cx.stream.zeros::<u32>(3)?;
    // NVIDIA's compilers remove such a loop too, unless it sleeps.
    let pause = if cx.device.info().backend == "cuda" { "__nanosleep(1)" } else { "(void)0" };
    let source = Source::new(SOURCE).with_define("PAUSE", pause);
    let kernel = cx.device.compile(source)?.kernel("exchange")?;
    // SAFETY: the kernel accesses 3 elements of `flags`, and the two that threads share atomically.
    unsafe { cx.stream.launch(&kernel, Grid::linear(1, 128), (flags.write(),)) }?;
    cx.assert_buffer_eq(&flags, &[5, 6, 6])
}
