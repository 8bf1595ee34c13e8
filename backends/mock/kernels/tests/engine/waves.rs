//! Shuffles and votes, at both wave widths and on every schedule.

use std::sync::LazyLock;

use corral_core::Grid;
use corral_mock_kernels::Module;

use crate::support::{SCHEDULES, call, load, load_unchecked};

const SOURCE: &str = r#"
#include <hip/hip_runtime.h>
using u64 = unsigned long long;
#define KERNEL(name, ...)                                                     \
  extern "C" __global__ void name(u64* out, int operand, int width) {         \
    unsigned i = threadIdx.y * blockDim.x + threadIdx.x, lane = i % warpSize; \
    out[i] = __VA_ARGS__;                                                     \
  }
constexpr u64 all = ~0ull, odd = 0xaaaaaaaaaaaaaaaa;

KERNEL(from, __shfl_sync(all, i, operand, width))
KERNEL(up, __shfl_up_sync(all, i, operand, width))
KERNEL(down, __shfl_down(double(i), operand, width))
KERNEL(across, __shfl_xor_sync(all, u64(i) << 40, operand, width) >> 40)
KERNEL(ballot, __ballot_sync(all, lane % 3 == 0))
KERNEL(any_and_all, 2 * __any_sync(all, i == 70) + __all_sync(all, i != 3))
KERNEL(match, __match_any_sync(all, lane / 4))
KERNEL(sum, __reduce_add_sync(all, i))
KERNEL(masked, lane % 2 ? __ballot_sync(odd, 1) : __shfl_sync(~odd, i, 2))
KERNEL(active, lane < 5 ? __activemask() : 0)
KERNEL(written_for_32, __shfl_sync(0xffffffffu, i, 0) + __ballot_sync(0xffffffffu, lane == 33))
"#;

static MODULES: LazyLock<[Module; 2]> =
    LazyLock::new(|| [load(32, SOURCE), load_unchecked(64, SOURCE)]);

/// `expected` is given a thread's place in its block, and the wave width.
#[track_caller]
fn gives(name: &str, operand: u64, width: u64, expected: impl Fn(u64, u64) -> u64) {
    for (module, schedule) in MODULES.iter().flat_map(|module| SCHEDULES.map(|s| (module, s))) {
        let (mut out, wave) = ([0u64; 128], module.wave_width().into());
        let launch = call(module, name, Grid::new([1; 3], [16, 8, 1])).schedule(schedule);
        launch.write(&mut out).value(operand as i32).value(width as i32).run().unwrap();
        let expected = Vec::from_iter((0..128).map(|i| expected(i, wave)));
        assert_eq!(out[..], expected, "{name}({operand}, {width}) in waves of {wave}");
    }
}

fn low_bits(count: u64) -> u64 {
    u64::MAX >> (64 - count)
}

#[test]
fn shuffles_keep_to_their_segments() {
    for (by, width) in [(1, 32), (5, 8), (3, 4), (17, 64), (0, 2)] {
        let segment = |wave: u64| wave.min(width);
        gives("from", by, width, |i, wave| i - i % segment(wave) + by % segment(wave));
        gives("up", by, width, |i, wave| if i % segment(wave) >= by { i - by } else { i });
        gives("down", by, width, |i, w| if i % segment(w) + by < segment(w) { i + by } else { i });
        gives("across", by, width, |i, _| i ^ by);
    }
}

#[test]
fn votes_cover_one_wave() {
    gives("ballot", 0, 0, |_, wave| 0x9249_2492_4924_9249 & low_bits(wave));
    gives("any_and_all", 0, 0, |i, w| 2 * u64::from(i / w == 70 / w) + u64::from(i >= w));
    gives("match", 0, 0, |i, wave| 0xf << (i % wave / 4 * 4));
    gives("sum", 0, 0, |i, wave| (i - i % wave..).take(wave as usize).sum());
}

#[test]
fn a_mask_or_a_branch_picks_the_lanes() {
    let odd = 0xaaaa_aaaa_aaaa_aaaa;
    gives("masked", 0, 0, |i, w| if i % 2 == 1 { odd & low_bits(w) } else { i - i % w + 2 });
    gives("active", 0, 0, |i, wave| if i % wave < 5 { 0b11111 } else { 0 });
}

#[test]
fn a_32_bit_mask_names_half_of_a_wave_of_64() {
    gives("written_for_32", 0, 0, |i, wave| i - i % 32 + if i % wave >= 32 { 2 } else { 0 });
}
