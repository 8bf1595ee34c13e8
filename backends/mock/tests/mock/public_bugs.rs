//! Kernel bugs from public reports, each with its fix. The kernels' file links to them.

use crate::kernel_runner::{GRID, KernelRunner, compile, launch};
use crate::support::{assert_finding, builder};

const SOURCE: &str = include_str!("kernels/public_bugs.cu");

#[track_caller]
fn check_kernels(names: &str, phrases: &[&str]) {
    for runner in KernelRunner::for_each_schedule("gfx942", "bugs.hip", SOURCE) {
        for name in names.split_whitespace() {
            let grid = if name == "serial_blocks" { GRID.cooperative() } else { GRID };
            runner.check(name, grid, &[phrases, &["in bugs.hip:"]].concat());
        }
    }
}

#[test]
fn races_on_global_memory() {
    let names = "batch_gradient gather_gradient maximum_initializer split_k_gemm overflow_flag prune_degrees";
    check_kernels(names, &["of global memory", "a race"]);
}

#[test]
fn missing_fences() {
    let names = "serial_blocks scan_of_totals radix_histogram two_stage_sum locked_pair";
    check_kernels(names, &["a race", "__threadfence()"]);
}

#[test]
fn races_on_shared_memory() {
    let names = "shared_counter broadcast_total batched_transpose row_sums orientations \
        warp_lockstep self_assignment";
    check_kernels(names, &["of shared memory", "with no barrier in between"]);
}

#[test]
fn other_findings() {
    check_kernels("counters_by_wave", &["of shared memory that nothing wrote"]);
    check_kernels("group_mask", &["is not in the mask"]);
    check_kernels("no_count", &["outside the views"]);
    check_kernels("centroid", &["of an array"]);
    check_kernels("local_vector", &["not aligned"]);
}

#[test]
fn kernels_that_assume_waves_of_32() {
    for name in ["rank_in_bucket", "prefix_of_32"] {
        let compare = |buggy| {
            builder().compare_waves(0.0, |device| {
                launch(device, &compile(device, "bugs.hip", SOURCE)?, name, GRID, buggy).map(drop)
            })
        };
        assert_finding(compare(true), &["different results", name, "of buffer \"y\""]);
        compare(false).unwrap();
    }
}
