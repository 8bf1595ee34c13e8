//! Batch norm, layer norm and softmax. Sums are taken in f64.

use std::ops::Range;

/// One entry per channel.
pub(super) struct Statistics {
    pub mean: Vec<f32>,
    pub inverse_std: Vec<f32>,
}

pub(super) struct Gradients<'a> {
    pub dx: &'a mut [f32],
    pub dscale: &'a mut [f32],
    pub dbias: &'a mut [f32],
}

pub(super) fn inverse_std(variance: f64, epsilon: f64) -> f32 {
    (variance + epsilon).sqrt().recip() as f32
}

/// The mean and the biased variance.
fn compute_moments(values: impl Iterator<Item = f32> + Clone, count: usize) -> (f64, f64) {
    let mean = values.clone().map(f64::from).sum::<f64>() / count as f64;
    (mean, values.map(|x| (f64::from(x) - mean).powi(2)).sum::<f64>() / count as f64)
}

/// Where one channel's elements are.
fn get_channel_ranges(
    [n, c, h, w]: [usize; 4],
    channel: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..n).map(move |sample| (sample * c + channel) * h * w..(sample * c + channel + 1) * h * w)
}

/// The batch's statistics, and its unbiased variances.
pub(super) fn batch_statistics(
    shape: [usize; 4],
    x: &[f32],
    epsilon: f64,
) -> (Statistics, Vec<f32>) {
    let count = x.len() / shape[1];
    let compute_channel = |index| {
        let (mean, variance) = compute_moments(
            get_channel_ranges(shape, index).flat_map(|range| &x[range]).copied(),
            count,
        );
        let unbiased = variance * count as f64 / (count as f64 - 1.0);
        (mean as f32, inverse_std(variance, epsilon), unbiased as f32)
    };
    let (mean, inverse_std, unbiased) = (0..shape[1]).map(compute_channel).collect();
    (Statistics { mean, inverse_std }, unbiased)
}

pub(super) fn normalize_batch(
    [_, c, h, w]: [usize; 4],
    x: &[f32],
    statistics: &Statistics,
    scale: &[f32],
    bias: &[f32],
    y: &mut [f32],
) {
    for ((y, x), index) in y.chunks_mut(h * w).zip(x.chunks(h * w)).zip((0..c).cycle()) {
        let mean = statistics.mean[index];
        let factor = statistics.inverse_std[index] * scale[index];
        y.iter_mut().zip(x).for_each(|(y, x)| *y = (x - mean) * factor + bias[index]);
    }
}

pub(super) fn batch_backward(
    shape: [usize; 4],
    x: &[f32],
    dy: &[f32],
    statistics: &Statistics,
    scale: &[f32],
    out: Gradients<'_>,
) {
    let count = (x.len() / shape[1]) as f64;
    for (index, &scale) in scale.iter().enumerate() {
        let mean = statistics.mean[index];
        let inverse_std = statistics.inverse_std[index];
        let normalized = |offset: usize| f64::from((x[offset] - mean) * inverse_std);
        let elements = get_channel_ranges(shape, index).flatten();
        let (dbias, dscale) = elements.clone().fold((0.0, 0.0), |(dbias, dscale), offset| {
            (dbias + f64::from(dy[offset]), dscale + f64::from(dy[offset]) * normalized(offset))
        });
        (out.dbias[index], out.dscale[index]) = (dbias as f32, dscale as f32);
        let mean_dy = dbias / count;
        let mean_product = dscale / count;
        elements.for_each(|offset| {
            let centred = f64::from(dy[offset]) - mean_dy - normalized(offset) * mean_product;
            out.dx[offset] = scale * inverse_std * centred as f32;
        });
    }
}

/// A sample's normalised values, and its 1/σ.
fn standardize_sample(x: &[f32], epsilon: f64) -> (impl Iterator<Item = f64> + Clone, f64) {
    let (mean, variance) = compute_moments(x.iter().copied(), x.len());
    let inverse_std = (variance + epsilon).sqrt().recip();
    (x.iter().map(move |&x| (f64::from(x) - mean) * inverse_std), inverse_std)
}

pub(super) fn normalize_layer(epsilon: f64, x: &[f32], scale: &[f32], bias: &[f32], y: &mut [f32]) {
    for (y, x) in y.chunks_mut(scale.len()).zip(x.chunks(scale.len())) {
        for (offset, normalized) in standardize_sample(x, epsilon).0.enumerate() {
            y[offset] = normalized as f32 * scale[offset] + bias[offset];
        }
    }
}

pub(super) fn layer_backward(
    epsilon: f64,
    x: &[f32],
    dy: &[f32],
    scale: &[f32],
    out: Gradients<'_>,
) {
    let size = scale.len();
    let mut sums = vec![[0.0; 2]; size];
    for ((dx, x), dy) in out.dx.chunks_mut(size).zip(x.chunks(size)).zip(dy.chunks(size)) {
        let (normalized_values, inverse_std) = standardize_sample(x, epsilon);
        let scaled = |offset: usize| f64::from(dy[offset]) * f64::from(scale[offset]);
        let mean = (0..size).map(scaled).sum::<f64>() / size as f64;
        let products = normalized_values
            .clone()
            .enumerate()
            .map(|(offset, normalized)| scaled(offset) * normalized);
        let mean_product = products.sum::<f64>() / size as f64;
        for (offset, normalized) in normalized_values.enumerate() {
            dx[offset] = (inverse_std * (scaled(offset) - mean - normalized * mean_product)) as f32;
            sums[offset][0] += f64::from(dy[offset]) * normalized;
            sums[offset][1] += f64::from(dy[offset]);
        }
    }
    for (offset, [dscale, dbias]) in sums.into_iter().enumerate() {
        (out.dscale[offset], out.dbias[offset]) = (dscale as f32, dbias as f32);
    }
}

/// For each pixel of each sample, where its channels are.
fn get_pixel_indices(
    [n, c, h, w]: [usize; 4],
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let area = h * w;
    (0..n * area).map(move |pixel| {
        let first = pixel / area * c * area + pixel % area;
        (0..c).map(move |channel| first + channel * area)
    })
}

pub(super) fn compute_softmax(log: bool, shape: [usize; 4], x: &[f32], y: &mut [f32]) {
    for channels in get_pixel_indices(shape) {
        let largest = channels.clone().map(|offset| x[offset]).fold(f32::NEG_INFINITY, f32::max);
        let shifted = |offset: usize| f64::from(x[offset]) - f64::from(largest);
        // The largest term's 1 is kept out of the sum, where it would round small terms away.
        let argmax = channels.clone().find(|offset| shifted(*offset) == 0.0);
        let rest = channels
            .clone()
            .filter(|offset| Some(*offset) != argmax)
            .map(|offset| shifted(offset).exp());
        let log_sum = rest.sum::<f64>().ln_1p();
        for offset in channels {
            let log_probability = shifted(offset) - log_sum;
            y[offset] = if log { log_probability } else { log_probability.exp() } as f32;
        }
    }
}

pub(super) fn softmax_backward(
    log: bool,
    shape: [usize; 4],
    y: &[f32],
    dy: &[f32],
    dx: &mut [f32],
) {
    let pair = |offset: usize| (f64::from(y[offset]), f64::from(dy[offset]));
    for channels in get_pixel_indices(shape) {
        let sum: f64 =
            channels.clone().map(pair).map(|(y, dy)| if log { dy } else { y * dy }).sum();
        for offset in channels {
            let (y, dy) = pair(offset);
            dx[offset] = if log { dy - y.exp() * sum } else { y * (dy - sum) } as f32;
        }
    }
}
