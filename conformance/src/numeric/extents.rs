//! Extents of real models, and on both sides of each size at which an algorithm changes.
//!
//! Libraries and the portable kernels choose by wave, block and tile sizes and by divisibility, so
//! the thresholds are powers of two and the sizes that MIOpen's batch norm tests for.

use proptest::prelude::*;
use proptest::sample::select;

use crate::generate::Effort;

/// Each input is large, and may compile kernels of its own.
pub const EFFORT: Effort = Effort::new(6);

/// The number of multiplications that the oracle does for one GEMM or convolution.
pub const MAX_TERMS: usize = 600_000;

/// The number of elements in one operand of a reduction, a norm or a pooling layer.
pub const MAX_ELEMENTS: usize = 70_000;

/// A value in `threshold - 1..=threshold + 2`, which covers every remainder modulo 4.
pub fn draw_near(thresholds: &'static [usize]) -> impl Strategy<Value = usize> {
    (select(thresholds), 0..4usize).prop_map(|(threshold, step)| threshold + step - 1)
}

/// The length of a row that is reduced: a hidden size, a vocabulary or a sequence.
pub fn draw_row_length() -> impl Strategy<Value = usize> {
    prop_oneof![
        3 => draw_near(&[32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768]),
        1 => select(&[768, 1000, 3072, 11_008, 32_000, 50_257][..]),
    ]
}

/// `[rows, columns]` with long rows, and at most [`MAX_ELEMENTS`] elements.
pub fn draw_matrix() -> impl Strategy<Value = [usize; 2]> {
    (draw_near(&[2, 8, 32, 128, 512, 2048]), draw_row_length())
        .prop_map(|(rows, columns)| [rows.min(MAX_ELEMENTS / columns), columns])
}

/// `[height, width]`: the planes of ResNet and Inception, and areas around 512, 1024 and 4096.
pub fn draw_plane() -> impl Strategy<Value = [usize; 2]> {
    const RECTANGLES: &[[usize; 2]] =
        &[[22, 23], [16, 32], [23, 23], [31, 33], [32, 32], [25, 41], [63, 65], [64, 64], [65, 65]];
    prop_oneof![
        select(&[7, 13, 14, 17, 28, 35, 56, 73][..]).prop_map(|side| [side; 2]),
        select(RECTANGLES),
    ]
}

/// `[n, c, h, w]` with a plane from [`draw_plane`], and at most [`MAX_ELEMENTS`] elements.
pub fn draw_images() -> impl Strategy<Value = [usize; 4]> {
    (draw_near(&[2, 8, 32]), draw_near(&[3, 16, 64]), draw_plane()).prop_map(|(n, c, [h, w])| {
        let plane_count = MAX_ELEMENTS / (h * w);
        let n = n.min(plane_count / 2);
        [n, c.min(plane_count / n), h, w]
    })
}

/// `[m, n, k]` with at most [`MAX_TERMS`] terms. One or two sizes are large, in any position.
pub fn draw_gemm_sizes() -> impl Strategy<Value = [usize; 3]> {
    let longest = draw_near(&[64, 128, 256, 768, 1024, 4096]);
    let sizes = (longest, draw_near(&[4, 16, 32, 64, 128]), draw_near(&[2, 8, 16, 32, 64]));
    let bounded = sizes.prop_map(|(first, second, third)| {
        [first, second, third.min(MAX_TERMS / (first * second))]
    });
    bounded.prop_shuffle()
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn extents_are_positive_and_bounded(
            matrix in draw_matrix(),
            images in draw_images(),
            sizes in draw_gemm_sizes(),
        ) {
            prop_assert!((1..=MAX_ELEMENTS).contains(&matrix.iter().product()));
            prop_assert!((1..=MAX_ELEMENTS).contains(&images.iter().product()));
            prop_assert!((1..=MAX_TERMS).contains(&sizes.iter().product()));
        }
    }
}
