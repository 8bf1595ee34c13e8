//! Matrix cores, through `<corral.h>` and through `nvcuda::wmma`.

use corral_core::{Source, f16};
use proptest::prelude::any;

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: tiles, wmma, wmma_in_divergent_warps);
}

/// The inner dimension of the GEMM: two tiles of 16.
const K: usize = 32;

/// Runs `kernel`, in which each of two waves or warps computes its own `m` by `n` matrix
/// `2 * (a * b + c)`. The operands are small integers, so each result is an even integer.
fn check_gemm(
    cx: &Context,
    kernel: &str,
    (m, n): (usize, usize),
    lane_count: u32,
    offset: f32,
) -> Outcome {
    let source = Source::new(include_str!("tiles.cu")).with_name("tiles.cu").with_kernel(kernel);
    let kernel = cx.device.compile(source)?.kernel(kernel)?;
    cx.for_all(Effort { quick: 2, soak: 50 }, any::<u32>(), |&seed| {
        let values = |len, salt| {
            Vec::from_iter(
                pattern(len, seed ^ salt).iter().map(|word| (word >> 9) as f32 % 7.0 + offset),
            )
        };
        let a = values(2 * m * K, 1);
        let b = values(2 * K * n, 2);
        let c = values(2 * m * n, 3);
        let device_a = cx.stream.upload(&a)?;
        let device_b = cx.stream.upload(&b)?;
        let device_c = cx.stream.upload(&c)?;
        // SAFETY: it reads two of each operand, and writes two sums.
        unsafe {
            cx.stream.launch(
                &kernel,
                Grid::linear(1, 2 * lane_count),
                (device_a.read(), device_b.read(), device_c.write()),
            )
        }?;
        let expected = (0..2 * m * n).map(|index| {
            let row = index / n;
            let column = index % n;
            let matrix_index = index / (m * n);
            let sum: f32 =
                (0..K).map(|k| a[row * K + k] * b[(matrix_index * K + k) * n + column]).sum();
            2.0 * (sum + c[index])
        });
        // RDNA 3's floating-point matrix instructions are inexact even for small integers.
        let nearest_even = |result: f32| 2.0 * (result / 2.0).round();
        let actual = Vec::from_iter(cx.stream.download(&device_c)?.into_iter().map(nearest_even));
        assert_slices_eq(&actual, &Vec::from_iter(expected))
    })
}

fn tiles(cx: &Context) -> Outcome {
    for types in ["corral::f16, float", "corral::bf16, float", "signed char, int"] {
        for is_transposed in [false, true] {
            check_gemm(
                cx,
                &format!("with_tiles<{types}, {is_transposed}>"),
                (16, 16),
                cx.device.info().wave_width,
                -3.0,
            )?;
        }
    }
    Ok(())
}

fn wmma(cx: &Context) -> Outcome {
    for (types, m, n, is_transposed) in [
        ("half, float", 16, 16, false),
        ("half, half", 16, 16, true),
        ("__nv_bfloat16, float", 16, 16, true),
        ("signed char, int", 16, 16, false),
        ("unsigned char, int", 16, 16, true),
        ("nvcuda::wmma::precision::tf32, float", 16, 16, false),
        ("half, float", 32, 8, false),
        ("half, float", 8, 32, true),
    ] {
        let offset = if types.starts_with("unsigned") { 200.0 } else { -3.0 };
        check_gemm(
            cx,
            &format!("with_wmma<{types}, {is_transposed}, {m}, {n}>"),
            (m, n),
            32,
            offset,
        )?;
    }
    Ok(())
}

/// The two warps of a wave of 64 have independent fragments, even when one of them is inactive, is
/// absent, or has a NaN.
fn wmma_in_divergent_warps(cx: &Context) -> Outcome {
    const REPEAT_COUNTS: [i32; 7] = [1, 3, 2, 0, 1, 1, 2];
    let source = Source::new(include_str!("tiles.cu")).with_name("tiles.cu");
    let kernel = cx.device.compile(source.with_kernel("repeat_wmma"))?.kernel("repeat_wmma")?;
    let element_count = 256 * REPEAT_COUNTS.len();
    let [mut a, mut b, c] = [1, 2, 3].map(|salt| {
        let words = pattern(element_count, salt);
        Vec::from_iter(words.iter().map(|word| (word >> 9) as f32 % 7.0 - 3.0))
    });
    a[4 * 256 + 17] = f32::NAN;
    b[5 * 256 + 40] = f32::NAN;
    let upload_f16 = |values: &[f32]| {
        cx.stream.upload(&Vec::from_iter(values.iter().map(|&x| f16::from_f32(x))))
    };
    let device_a = upload_f16(&a)?;
    let device_b = upload_f16(&b)?;
    let device_c = cx.stream.upload(&c)?;
    let repeat_counts = cx.stream.upload(&REPEAT_COUNTS)?;
    let grid = Grid::linear(1, 32 * REPEAT_COUNTS.len() as u32);
    let arguments = (device_a.read(), device_b.read(), device_c.write(), repeat_counts.read());
    // SAFETY: each warp accesses its own repeat count, and its own 256 elements of each matrix.
    unsafe { cx.stream.launch(&kernel, grid, arguments) }?;

    let expected = (0..element_count).map(|index| {
        let warp = index / 256;
        let terms = (0..16).map(|k| a[index / 16 * 16 + k] * b[256 * warp + 16 * k + index % 16]);
        c[index] + REPEAT_COUNTS[warp] as f32 * terms.sum::<f32>()
    });
    let to_integer = |value: f32| (!value.is_nan()).then(|| value.round() as i32);
    let actual = Vec::from_iter(cx.stream.download(&device_c)?.into_iter().map(to_integer));
    assert_slices_eq(&actual, &Vec::from_iter(expected.map(to_integer)))
}
