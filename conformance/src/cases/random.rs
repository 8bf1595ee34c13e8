//! Random numbers.

use std::f64::consts::TAU;

use corral_core::{Element, bf16, f16};
use proptest::prelude::any;

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: published_vectors, floats_follow_the_bits, doubles_follow_the_bits, same_bits_everywhere);
    add!(group.once: each_replay_is_new, threads_share_a_generator, refusals);
}

fn generate_words(cx: &Context, seed: u64, counter: u128, len: usize) -> Result<Vec<u32>> {
    let buffer = cx.stream.alloc(len)?;
    cx.stream.fill_bits(&cx.stream.generator_at(seed, counter)?, &buffer)?;
    cx.stream.download(&buffer)
}

/// The three for Philox 4x32-10 in `kat_vectors`, of D. E. Shaw Research's Random123.
fn published_vectors(cx: &Context) -> Outcome {
    let zeros = [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8];
    assert_slices_eq(&generate_words(cx, 0, 0, 4)?, &zeros)?;
    assert_slices_eq(
        &generate_words(cx, u64::MAX, u128::MAX, 4)?,
        &[0x408f_276d, 0x41c8_3b0e, 0xa20b_c7c6, 0x6d54_51fd],
    )?;
    let pi =
        generate_words(cx, 0x299f_31d0_a409_3822, 0x0370_7344_1319_8a2e_85a3_08d3_243f_6a88, 4)?;
    assert_slices_eq(&pi, &[0xd16c_fe09, 0x94fd_cceb, 0x5001_e420, 0x2412_6ea1])?;
    // The counter carries, and wraps.
    assert_slices_eq(&generate_words(cx, 0, u128::MAX, 7)?[4..], &zeros[..3])
}

fn generate_floats<T: Element + Into<f64>>(
    cx: &Context,
    seed: u64,
    len: usize,
    is_normal: bool,
) -> Result<Vec<f64>> {
    let generator = cx.stream.generator(seed)?;
    let buffer = cx.stream.alloc::<T>(len)?;
    if is_normal {
        cx.stream.fill_normal(&generator, &buffer, 3.0, 2.0)
    } else {
        cx.stream.fill_uniform(&generator, &buffer)
    }?;
    Ok(cx.stream.download(&buffer)?.into_iter().map(Into::into).collect())
}

/// `numbers` are the raw bits, at the top of a word each. Normal numbers use `normal_digits` of them.
fn check_distributions<T: Element + Into<f64>>(
    cx: &Context,
    seed: u64,
    numbers: &[u64],
    digits: i32,
    normal_digits: i32,
) -> Outcome {
    let fraction = |number: u64, digits: i32| (number >> (64 - digits)) as f64 / 2f64.powi(digits);
    let len = numbers.len() - 1;
    let uniform: Vec<_> = numbers[..len].iter().map(|&number| fraction(number, digits)).collect();
    assert_slices_eq(&generate_floats::<T>(cx, seed, len, false)?, &uniform)?;
    for (index, actual) in generate_floats::<T>(cx, seed, len, true)?.into_iter().enumerate() {
        let radius = (-2.0
            * (fraction(numbers[index & !1], normal_digits) + 2f64.powi(-normal_digits)).ln())
        .sqrt();
        let quarters = 4.0 * fraction(numbers[index | 1], normal_digits);
        let angle = TAU * ([0.0, 2.0, 1.0, 3.0][quarters as usize] + quarters.fract() - 0.5) / 4.0;
        let expected = 3.0 + 2.0 * radius * if index % 2 == 0 { angle.cos() } else { angle.sin() };
        ensure!(
            (actual - expected).abs() < 2f64.powi(5 - digits).max(1e-13),
            "number {index} is {actual}, not {expected}"
        );
    }
    Ok(())
}

fn floats_follow_the_bits(cx: &Context) -> Outcome {
    cx.for_all(Effort::new(4), any::<u64>(), |&seed| {
        let numbers: Vec<_> = generate_words(cx, seed, 0, 1026)?
            .into_iter()
            .map(|word| u64::from(word) << 32)
            .collect();
        check_distributions::<f32>(cx, seed, &numbers, 24, 24)?;
        check_distributions::<f16>(cx, seed, &numbers, 11, 24)?;
        check_distributions::<bf16>(cx, seed, &numbers, 8, 24)
    })
}

fn doubles_follow_the_bits(cx: &Context) -> Outcome {
    cx.for_all(Effort::new(4), any::<u64>(), |&seed| {
        let words = generate_words(cx, seed, 0, 1024)?;
        let numbers: Vec<_> =
            words.chunks(2).map(|pair| u64::from(pair[0]) << 32 | u64::from(pair[1])).collect();
        check_distributions::<f64>(cx, seed, &numbers, 53, 53)
    })
}

/// Pins the exact bits to the mock's digests. The other cases check the values within a tolerance.
fn same_bits_everywhere(cx: &Context) -> Outcome {
    let digest = |values: Vec<f64>| {
        values.iter().fold(0u64, |digest, value| digest.rotate_left(7) ^ value.to_bits())
    };
    assert_equal(
        [
            digest(generate_floats::<f32>(cx, 7, 4096, true)?),
            digest(generate_floats::<f64>(cx, 7, 4096, true)?),
        ],
        [16316205667531785394, 7055976519013208615],
    )
}

fn each_replay_is_new(cx: &Context) -> Outcome {
    let expected = generate_words(cx, 5, 0, 24)?;
    let buffer = cx.stream.alloc::<u32>(6)?;
    let graph = cx.capture(|s| s.fill_bits(&s.generator(5)?, &buffer))?;
    for numbers in expected.chunks(8) {
        cx.stream.replay(&graph)?;
        cx.assert_buffer_eq(&buffer, &numbers[..6])?;
    }
    Ok(())
}

fn threads_share_a_generator(cx: &Context) -> Outcome {
    let generator = cx.stream.generator(9)?;
    let buffer = cx.stream.alloc::<u32>(64)?;
    let device = cx.device;
    on_threads(4, |thread| {
        let stream = device.stream()?;
        Ok((0..4).try_for_each(|round| {
            stream.fill_bits(&generator, &buffer.view(16 * thread + 4 * round..)?.view(..4)?)
        })?)
    })?;
    let mut actual = cx.stream.download(&buffer)?;
    let mut expected = generate_words(cx, 9, 0, 64)?;
    actual.sort_unstable();
    expected.sort_unstable();
    assert_slices_eq(&actual, &expected)
}

fn refusals(cx: &Context) -> Outcome {
    let stream = &cx.stream;
    let generator = cx.stream.generator(0)?;
    assert_error(
        stream.fill_uniform(&generator, &stream.alloc::<i32>(1)?),
        InvalidArgument,
        &["i32"],
    )?;
    assert_error(
        stream.fill_normal(&generator, &stream.alloc::<f32>(1)?, 0.0, -1.0),
        InvalidArgument,
        &["-1"],
    )?;
    Ok(stream.fill_uniform(&generator, &stream.alloc::<f32>(0)?)?)
}
