//! Findings name the lines of the kernel's source, and show them.

use corral_core::{Grid, Result, Source};

use crate::support::{assert_finding, builder, open};

const HEADER: &str = "#pragma once
__device__ inline void put(int* to, int value) {
    *to = value;
}
template <class T> __device__ void twice(T* to) { put(to, threadIdx.x); }";

const SOURCE: &str = r#"#include "util/put.h"
extern "C" __global__ void k(int* x, int scenario) {
    __shared__ int s[2];
    int t = threadIdx.x;
    if (scenario == 0 && t == 0) twice(x);
    if (scenario == 0 && t == 1) atomicAdd(x, 1);
    if (scenario == 1) twice(x + 4);
    if (scenario == 2) x[t] = x[3];
    if (scenario == 3) x[t] = s[t];
    if (scenario == 4) s[0] = t;
    if (scenario == 5 && t == 0) __syncthreads();
    if (scenario == 5 && t == 1) __syncthreads();
    if (scenario == 6) *(int2*)(x + 1) = make_int2(1, 2);
    if (scenario == 7) atomicAdd((int*)((char*)x + 1), 1);
    if (scenario == 8) x[t] = 1 / t;
    if (scenario == 9) __syncwarp(2);
    if (scenario == 10) memset(x, 0, 9 * scenario);
    if (scenario == 11) s[t + scenario] = 0;
}"#;

fn compile_and_launch(source: Source, scenario: i32) -> Result<()> {
    let (_, device, stream) = open(builder());
    let kernel = device.compile(source)?.kernel("k")?;
    let x = stream.alloc::<i32>(4)?;
    stream.fill(&x.view(..3)?, 0)?;
    // SAFETY: the mock refuses each store outside the view.
    unsafe { stream.launch(&kernel, Grid::linear(1, 2), (x.write(), scenario)) }?;
    stream.synchronize()
}

fn create_source(text: &str) -> Source {
    Source::new(text).with_name("main.cu").with_header("util/put.h", HEADER)
}

fn format_line(number: usize) -> String {
    format!("main.cu:{number}: {}", SOURCE.lines().nth(number - 1).unwrap().trim())
}

#[test]
fn both_sides_of_a_race_through_a_header() {
    let expected = format!(
        "this thread in {}\n  the other in util/put.h:3: *to = value;\n    called from util/put.h:5: {}\n    called from {}\n",
        format_line(6),
        HEADER.lines().last().unwrap(),
        format_line(5)
    );
    assert_finding(compile_and_launch(create_source(SOURCE), 0), &[&expected]);
    // The dialect lacks this header, so the file is compiled as it was written.
    assert_finding(
        compile_and_launch(create_source(&format!("{SOURCE}\n#include <fenv.h>")), 0),
        &[&expected],
    );
}

#[test]
fn every_kind_of_finding() {
    let lines: [&[usize]; 11] =
        [&[7], &[8], &[9], &[10], &[11, 12], &[13], &[14], &[15], &[16], &[17], &[18]];
    for (scenario, numbers) in (1..).zip(lines) {
        for &number in numbers {
            assert_finding(
                compile_and_launch(create_source(SOURCE), scenario),
                &[&format_line(number)],
            );
        }
    }
}

#[test]
fn a_header_on_disk() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock/kernels");
    let text = "#include \"store.h\"\nextern \"C\" __global__ void k(int* x, int index) { store(x + index); }";
    let outcome = compile_and_launch(Source::new(text).with_include_dir(directory), 4);
    assert_finding(
        outcome,
        &["store.h:1: __device__ void store(int* to) { *to = 1; }", ":2: extern"],
    );
}
