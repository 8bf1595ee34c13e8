//! Atomics, with every thread of a block on one address.

use corral_core::{bf16, f16};

use super::Binary;
use super::table::Table;
use super::values::Value;
use super::waves::sum;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: atomics);
}

/// `all` has each thread apply `operation` to a cell, and returns what is left there. The cell is
/// shared memory, or else the result of the block's first thread in the output's first row.
const PROLOGUE: &str = "#include <cuda_bf16.h>
    #include <cuda/atomic>
    #include <hip/hip_runtime.h>
    template <class V, class Op> __device__ V all(void* global, V start, Op operation) {
      __shared__ unsigned long long shared;
      V* cell = static_cast<V*>(global ? global : &shared);
      __syncthreads();
      if (threadIdx.x == 0) *cell = start;
      __threadfence();
      __syncthreads();
      operation(cell);
      __threadfence();
      __syncthreads();
      V left = *cell;
      __syncthreads();
      return left;
    }
    #define ALL(V, start, ...) all<V>(CELL, start, [&](V* cell) { __VA_ARGS__; })
    #define GLOBAL out + i - t";

fn atomics(cx: &Context) -> Outcome {
    for cell in ["nullptr", "GLOBAL"] {
        let mut table = Table::<u32>::new(&format!("{PROLOGUE}\n#define CELL {cell}"));
        // The first row is the cell in global memory, so it has no value to check.
        table.add_exact_where::<u32>("0", |_| None);
        let folds: [(&str, u32, Binary<u32>); 7] = [
            ("Add", 5, u32::wrapping_add),
            ("Sub", 5, u32::wrapping_sub),
            ("Min", 1 << 31, u32::min),
            ("Max", 1 << 31, u32::max),
            ("And", !0, |a, b| a & b),
            ("Or", 0, |a, b| a | b),
            ("Xor", 5, |a, b| a ^ b),
        ];
        for scope in ["", "_block", "_system"] {
            for (name, start, fold) in folds {
                table.add_exact(
                    format!("ALL(T, {start}u, atomic{name}{scope}(cell, a))"),
                    move |x| x.block.iter().copied().fold(start, fold),
                );
            }
            table.add_exact(format!("ALL(T, 0, atomicInc{scope}(cell, 49))"), |_| 128 % 50);
            table.add_exact(format!("ALL(T, 0, atomicDec{scope}(cell, 49))"), |_| 150 - 128);
            table.add_exact(format!("ALL(T, 0, atomicExch{scope}(cell, 7))"), |_| 7);
            table.add_exact(
                format!("ALL(T, 3, atomicCAS{scope}(cell, 3, 9); atomicCAS{scope}(cell, 4, 1))"),
                |_| 9,
            );
        }
        let count_odd = |block: &[u32]| block.iter().filter(|a| *a % 2 == 1).count() as f64;
        table.add_exact_where("ALL(int, 0, atomicMin(cell, int(a)))", |x| {
            x.block.iter().map(|a| *a as i32).chain([0]).min()
        });
        table.add_exact("ALL(Word, 0, atomicAdd(cell, Word(a)))", |x| {
            x.block.iter().copied().map(u64::from).sum::<u64>()
        });
        table.add_exact_where("ALL(long long, 0, atomicMin(cell, -(long long)a))", |x| {
            x.block.iter().map(|a| -i64::from(*a)).min()
        });
        table.add_exact("ALL(float, 0, atomicAdd(cell, float(a & 1)))", move |x| {
            count_odd(x.block) as f32
        });
        table.add_exact("ALL(float, 0, unsafeAtomicAdd(cell, float(a & 1)))", move |x| {
            count_odd(x.block) as f32
        });
        table.add_exact("ALL(double, 0, atomicAdd(cell, double(a & 1)))", move |x| {
            count_odd(x.block)
        });
        table.add_exact("ALL(unsigned short, 3, atomicCAS(cell, 3, 9))", |_| 9u16);
        for (ty, pair) in [("__half", "__half2"), ("__nv_bfloat16", "__nv_bfloat162")] {
            let encode = move |value| {
                if ty == "__half" {
                    f16::from_f64_nearest(value).word()
                } else {
                    bf16::from_f64_nearest(value).word()
                }
            };
            let start = format!("{pair}(1.0f, 2.0f)");
            let expected = move |low: f64, high: f64| (encode(low) | encode(high) << 16) as u32;
            table.add_exact(
                format!("word(ALL({pair}, {start}, atomicAdd(&cell->y, {ty}(a & 1))))"),
                move |x| expected(1.0, 2.0 + count_odd(x.block)),
            );
            table.add_exact(
                format!("word(ALL({pair}, {start}, atomicAdd(cell, {pair}(a & 1, 1))))"),
                move |x| expected(1.0 + count_odd(x.block), 130.0),
            );
        }
        table.add_exact("ALL(T, 0, __hip_atomic_fetch_add(cell, a, __ATOMIC_ACQ_REL, __HIP_MEMORY_SCOPE_AGENT))", |x| sum(x.block));
        table.add_exact(
            "ALL(T, 0, cuda::atomic_ref<T, cuda::thread_scope_device>(*cell).fetch_add(a))",
            |x| sum(x.block),
        );
        // Each old value is seen once.
        table.add_exact("[&] { T seen; ALL(T, 0, seen = atomicAdd(cell, 1)); return ALL(T, 0, atomicAdd(cell, seen * seen)); }()", |_| (0..128u32).map(|old_value| old_value * old_value).sum::<u32>());
        table.run(cx)?;
    }
    Ok(())
}
