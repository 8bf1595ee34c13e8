//! Shuffles, votes and reductions.

use super::Binary;
use super::table::{Table, Thread};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: warps_of_32, whole_waves, block_votes, reductions_of_any_block);
}

/// The values of the `width` lanes around a thread.
pub fn get_segment<'a>(x: Thread<'a, u32>, width: usize) -> &'a [u32] {
    let tail = &x.block[x.t - x.t % width..];
    &tail[..width.min(tail.len())]
}

pub fn sum(values: &[u32]) -> u32 {
    values.iter().fold(0, |sum, value| sum.wrapping_add(*value))
}

/// A bit for each of `values` that passes.
pub fn ballot(values: &[u32], predicate: impl Fn(u32) -> bool) -> u64 {
    values.iter().zip(0..).map(|(value, lane)| u64::from(predicate(*value)) << lane).sum()
}

/// `call` returns the source text of a shuffle of `a`, given its suffix and its operand.
pub fn add_shuffles(table: &mut Table<u32>, width: usize, call: impl Fn(&str, &str) -> String) {
    table.add_exact(call("", "b & 127"), move |x| get_segment(x, width)[x.b as usize % width]);
    for delta in [1, width / 2, width - 1] {
        let lane = move |x: Thread<'_, u32>| x.t % width;
        table.add_exact(call("_up", &delta.to_string()), move |x| {
            if lane(x) >= delta { x.block[x.t - delta] } else { x.a }
        });
        table.add_exact(call("_down", &delta.to_string()), move |x| {
            if lane(x) + delta < width { x.block[x.t + delta] } else { x.a }
        });
        table.add_exact(call("_xor", &delta.to_string()), move |x| x.block[x.t ^ delta]);
    }
}

/// CUDA's forms give the same results whatever the wave's width.
fn warps_of_32(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new("#define ALL 0xffffffff");
    add_shuffles(&mut table, 32, |suffix, operand| {
        format!("__shfl{suffix}_sync(ALL, a, {operand})")
    });
    add_shuffles(&mut table, 8, |suffix, operand| {
        format!("__shfl{suffix}_sync(ALL, a, {operand}, 8)")
    });
    table.add_exact("warpSize", |_| 32);
    table.add_exact("__shfl_xor_sync(ALL, a * 0.5, 3)", |x| f64::from(x.block[x.t ^ 3]) * 0.5);
    table.add_exact("__shfl_xor_sync(ALL, Word(a) << 20, 16)", |x| {
        u64::from(x.block[x.t ^ 16]) << 20
    });
    table.add_exact("[&] { T s = a; for (int by = warpSize / 2; by; by /= 2) s += __shfl_xor_sync(ALL, s, by); return s; }()", |x| sum(get_segment(x, 32)));
    table.add_exact("Word(__ballot_sync(ALL, a & 1))", |x| {
        ballot(get_segment(x, 32), |a| a % 2 == 1)
    });
    table.add_exact("!!__any_sync(ALL, a % 37 == 5)", |x| {
        u8::from(get_segment(x, 32).iter().any(|a| a % 37 == 5))
    });
    table.add_exact("!!__all_sync(ALL, a % 37 != 5)", |x| {
        u8::from(get_segment(x, 32).iter().all(|a| a % 37 != 5))
    });
    table.add_exact("Word(__match_any_sync(ALL, a % 5))", |x| {
        ballot(get_segment(x, 32), |a| a % 5 == x.a % 5)
    });
    table.add_exact("[&] { int all; return __match_all_sync(ALL, t / 48, &all); }()", |x| {
        if x.t / 32 == 1 { 0 } else { u32::MAX }
    });
    table.add_exact("(__syncwarp(), __activemask() >> t % 32 & 1)", |_| 1);
    table.add_exact("t % 32 < 8 ? __shfl_sync(0xff, a, 3) : 0", |x| {
        if x.t % 32 < 8 { get_segment(x, 32)[3] } else { 0 }
    });
    table.add_exact("t % 2 ? __ballot_sync(0xaaaaaaaa, a & 1) : 0", |x| {
        x.t as u32 % 2 * (ballot(get_segment(x, 32), |a| a % 2 == 1) as u32 & 0xaaaa_aaaa)
    });
    table.add_exact("t / 32 == 1 ? __shfl_down_sync(ALL, a, 1) : 0", |x| {
        if x.t / 32 == 1 { x.block[(x.t + 1).min(63)] } else { 0 }
    });
    let folds: [(&str, Binary<u32>); 6] = [
        ("add", u32::wrapping_add),
        ("min", u32::min),
        ("max", u32::max),
        ("and", |a, b| a & b),
        ("or", |a, b| a | b),
        ("xor", |a, b| a ^ b),
    ];
    for (name, fold) in folds {
        table.add_exact_where(format!("__reduce_{name}_sync(ALL, a)"), move |x| {
            get_segment(x, 32).iter().copied().reduce(fold)
        });
    }
    table.run(cx)
}

/// HIP's forms, and those of `<corral.h>`, have the wave's own width.
fn whole_waves(cx: &Context) -> Outcome {
    let width = cx.device.info().wave_width as usize;
    let mut table = Table::<u32>::new("#include <hip/hip_runtime.h>\n#include <corral.h>");
    add_shuffles(&mut table, width, |suffix, operand| format!("__shfl{suffix}(a, {operand})"));
    add_shuffles(&mut table, 16, |suffix, operand| format!("__shfl{suffix}(a, {operand}, 16)"));
    add_shuffles(&mut table, width, |suffix, operand| {
        format!("corral::shuffle{suffix}(a, {operand})")
    });
    table.add_exact("warpSize + 100 * corral::wave_width", move |_| 101 * width as u32);
    table.add_exact("__lane_id()", move |x| (x.t % width) as u32);
    table.add_exact("__lanemask_lt()", move |x| (1u64 << (x.t % width)) - 1);
    table.add_exact("__ballot(a & 1)", move |x| ballot(get_segment(x, width), |a| a % 2 == 1));
    table.add_exact("corral::wave_ballot(a & 1)", move |x| {
        ballot(get_segment(x, width), |a| a % 2 == 1)
    });
    table.add_exact("!!__any(a % 67 == 5) + 2 * !!__all(a % 67 != 5)", move |x| {
        if get_segment(x, width).iter().any(|a| a % 67 == 5) { 1 } else { 2 }
    });
    table.add_exact("__match_any(a % 5)", move |x| {
        ballot(get_segment(x, width), |a| a % 5 == x.a % 5)
    });
    table.add_exact("__bitextract_u32(a, 4, 9)", |x| x.a >> 4 & 511);
    table.add_exact("(make_uint2(a, b) * 3 + make_uint2(c, c)).y", |x| {
        x.b.wrapping_mul(3).wrapping_add(x.c)
    });
    table.add_exact("hipThreadIdx_x + hipBlockDim_x", |x| x.t as u32 + 128);
    table.run(cx)?;

    let mut table = Table::<u32>::new("#include <hip/hip_runtime.h>");
    add_shuffles(&mut table, width, |suffix, operand| {
        format!("__shfl{suffix}_sync(~0ull, a, {operand})")
    });
    table.add_exact("warpSize", move |_| width as u32);
    table.add_exact("Word(__ballot_sync(~0ull, a & 1))", move |x| {
        ballot(get_segment(x, width), |a| a % 2 == 1)
    });
    table.run(cx)
}

fn block_votes(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new("").with_threads([10, 5, 3]);
    table.add_exact("__syncthreads_count(a & 1)", |x| {
        x.block.iter().filter(|a| *a % 2 == 1).count() as u32
    });
    table.add_exact("!!__syncthreads_or(a % 151 == 7)", |x| {
        u8::from(x.block.iter().any(|a| a % 151 == 7))
    });
    table.add_exact("!!__syncthreads_and(a % 151 != 7)", |x| {
        u8::from(x.block.iter().all(|a| a % 151 != 7))
    });
    table.add_exact("[&] { __shared__ T all[150]; all[t] = a; __threadfence_block(); __syncthreads(); return all[149 - t]; }()", |x| x.block[149 - x.t]);
    table.run(cx)
}

fn reductions_of_any_block(cx: &Context) -> Outcome {
    let width = cx.device.info().wave_width as usize;
    for threads in [[1, 1, 1], [33, 1, 1], [100, 1, 1], [16, 16, 1], [7, 3, 5]] {
        let mut table = Table::<u32>::new("#include <corral.h>").with_threads(threads);
        table.add_exact("corral::block_reduce(a, corral::Sum())", |x| sum(x.block));
        table.add_exact_where("corral::block_reduce(a, corral::Max())", |x| {
            x.block.iter().copied().max()
        });
        table.add_exact("corral::wave_reduce(a, corral::Sum())", move |x| {
            sum(get_segment(x, width))
        });
        table.run(cx)?;
    }
    Ok(())
}
