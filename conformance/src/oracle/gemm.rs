//! Matrix multiplication.

use super::tensor::{broadcast_offsets, broadcast_shapes};
use super::{HostTensor, Real};

/// `[…, m, k]` times `[…, k, n]`. The batch dimensions broadcast.
pub fn multiply(a: &HostTensor, b: &HostTensor) -> HostTensor {
    multiply_with_term_error(a, b, 0.0)
}

/// As [`multiply`], with `term_error` more roundoffs of relative error in each term.
pub fn multiply_with_term_error(a: &HostTensor, b: &HostTensor, term_error: f64) -> HostTensor {
    let (a_batch, &[m, k]) = a.shape.split_last_chunk().expect("a has rank 2 or more");
    let (b_batch, &[_, n]) = b.shape.split_last_chunk().expect("b has rank 2 or more");
    let batch = broadcast_shapes(a_batch, b_batch);
    let mut data = Vec::new();
    let a_entries = broadcast_offsets(a_batch, &batch).into_iter();
    for (a_entry, b_entry) in a_entries.zip(broadcast_offsets(b_batch, &batch)) {
        data.extend((0..m * n).map(|offset| {
            let row = &a.data[(a_entry * m + offset / n) * k..];
            let terms = (0..k).map(|i| row[i] * b.data[(b_entry * k + i) * n + offset % n]);
            terms.map(|term| term.add_error(term_error * term.value.abs())).sum::<Real>()
        }));
    }
    HostTensor { shape: [&batch, &[m, n][..]].concat(), data }
}

/// `factor`·`x`. As in BLAS, a zero factor does not read `x`.
pub fn scale(factor: f64, x: Real) -> Real {
    if factor == 0.0 { Real::default() } else { x * factor }
}

/// `alpha`·`x` + `beta`·`y`, with the zero factors of [`scale`].
pub fn scale_and_add(alpha: f64, x: &HostTensor, beta: f64, y: &HostTensor) -> HostTensor {
    x.zip_with(y, |x, y| scale(alpha, x) + scale(beta, y))
}
