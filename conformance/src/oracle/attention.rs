//! Attention over tensors of `[batch, heads, tokens, channels]`.

use corral_core::DType;

use super::{HostTensor, Real, iterate_indices};

/// The options of an attention call.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The query count and the key count of each sequence.
    pub lengths: Option<Vec<[u32; 2]>>,
    /// The number of visible keys before and after the query.
    pub window: Option<[usize; 2]>,
    pub query_offset: Option<usize>,
    pub soft_cap: Option<f32>,
    pub scale: Option<f32>,
}

impl Options {
    /// Whether the lengths and the window let `query` attend to `key`.
    pub fn is_visible(&self, token_counts: [usize; 2], [batch, query, key]: [usize; 3]) -> bool {
        let lengths = self.lengths.as_ref().map_or([u32::MAX; 2], |lengths| lengths[batch]);
        let [query_count, key_count] = [0, 1].map(|i| token_counts[i].min(lengths[i] as usize));
        let default_offset = key_count as i128 - query_count as i128;
        let position = query as i128 + self.query_offset.map_or(default_offset, |n| n as i128);
        let [before, after] = self.window.unwrap_or([usize::MAX; 2]).map(|count| count as i128);
        query < query_count
            && key < key_count
            && (-before..=after).contains(&(key as i128 - position))
    }

    /// The score of a dot product, and its derivative.
    fn compute_score(&self, dot: Real, width: usize) -> [Real; 2] {
        let scale = Real::exact(self.scale.map_or((width as f64).sqrt().recip(), f64::from)) * 1.0;
        let Some(cap) = self.soft_cap.map(f64::from) else { return [dot * scale, scale] };
        let ratio = dot * scale / cap;
        let tanh = ratio.apply_function(ratio.value.tanh(), 1.0);
        [tanh * cap, scale * (Real::exact(1.0) - tanh * tanh)]
    }

    /// y, and with `dy` also dq, dk and dv. `mask` holds what is added to each score: −∞ hides the
    /// key. Matrix cores take the weights and the gradients of the scores as `dtype`.
    pub fn compute(
        &self,
        [q, k, v]: [&HostTensor; 3],
        dy: Option<&HostTensor>,
        mask: Option<&HostTensor>,
        dtype: DType,
    ) -> Vec<HostTensor> {
        fn get_row(tensor: &HostTensor, row: usize) -> impl Iterator<Item = (usize, Real)> {
            let width = tensor.shape[3];
            tensor.data[row * width..][..width].iter().copied().enumerate()
        }
        let dot = |a, a_row, b, b_row| -> Real {
            get_row(a, a_row).zip(get_row(b, b_row)).map(|((_, a), (_, b))| a * b).sum()
        };
        let underflow = if dtype == DType::F16 { 0.5 } else { 0.0 };
        let narrow = |value: Real| value.round_to(dtype).add_error(underflow);
        let mut terms = [const { Vec::new() }; 4];
        let mut add_row =
            |output: usize, row: usize, factor: Real, source: &HostTensor, source_row| {
                let start = row * source.shape[3];
                terms[output]
                    .extend(get_row(source, source_row).map(|(i, x)| (start + i, factor * x)));
            };
        for (row, index) in iterate_indices(&q.shape[..3]).enumerate() {
            let first_key =
                (index[0] * k.shape[1] + index[1] * k.shape[1] / q.shape[1]) * k.shape[2];
            let mut scores = Vec::new();
            for key in 0..k.shape[2] {
                let bias =
                    mask.map(|mask| mask[&[index[0], index[1], index[2], key]]).unwrap_or_default();
                let is_visible =
                    self.is_visible([q.shape[2], k.shape[2]], [index[0], index[2], key]);
                if is_visible && bias.value.is_finite() {
                    let [score, derivative] =
                        self.compute_score(dot(q, row, k, first_key + key), q.shape[3]);
                    scores.push((first_key + key, score + bias, derivative));
                }
            }
            let max = scores.iter().map(|(_, score, _)| score.value).fold(f64::MIN, f64::max);
            let total: Real = scores.iter().map(|&(_, score, _)| (score - max).exp()).sum();
            let weight = |score: Real| (score - max).exp() / total;
            scores
                .iter()
                .for_each(|&(key, score, _)| add_row(0, row, narrow(weight(score)), v, key));
            let Some(dy) = dy else { continue };
            let delta_terms = scores.iter().map(|&(key, score, _)| {
                narrow(weight(score)) * dot(dy, row, v, key).add_error(v.shape[3] as f64)
            });
            let delta: Real = delta_terms.sum();
            for &(key, score, derivative) in &scores {
                let dscore = narrow(weight(score) * (dot(dy, row, v, key) - delta) * derivative);
                add_row(1, row, dscore, k, key);
                add_row(2, key, dscore, q, row);
                add_row(3, key, narrow(weight(score)), dy, row);
            }
        }
        let y_shape = [&q.shape[..3], &v.shape[3..]].concat();
        let outputs = [&y_shape, &q.shape, &k.shape, &v.shape].into_iter().zip(terms);
        let outputs = outputs.take(if dy.is_some() { 4 } else { 1 });
        outputs.map(|(shape, terms)| HostTensor::scatter_sum(shape, terms)).collect()
    }
}
