//! Reductions and softmax, along each axis where the shape `reduced` has extent 1.

use corral_core::Reduction;

use super::{HostTensor, Real};

/// `Min` and `Max` skip NaNs.
pub fn reduce(reduction: Reduction, x: &HostTensor, reduced: &[usize]) -> HostTensor {
    x.reduce_to(reduced, |terms| {
        let values = terms.iter().map(|term| term.value);
        match reduction {
            Reduction::Sum => terms.iter().copied().sum(),
            Reduction::Average => terms.iter().copied().sum::<Real>() / terms.len(),
            Reduction::Product => terms.iter().fold(Real::exact(1.0), |total, &term| total * term),
            Reduction::Min => values.fold(f64::INFINITY, f64::min).into(),
            Reduction::Max => values.fold(f64::NEG_INFINITY, f64::max).into(),
            other => unreachable!("the oracle does not define {other:?}"),
        }
    })
}

pub fn softmax(is_log: bool, x: &HostTensor, reduced: &[usize]) -> HostTensor {
    let shifted = x - reduce(Reduction::Max, x, reduced);
    let exponentials = shifted.map(Real::exp);
    let total = exponentials.sum_to(reduced);
    if is_log { shifted - total.map(Real::ln) } else { exponentials / total }
}

/// dx, from the output y of [`softmax`].
pub fn softmax_backward(is_log: bool, [y, dy]: [&HostTensor; 2], reduced: &[usize]) -> HostTensor {
    match is_log {
        true => dy - y.map(Real::exp) * dy.sum_to(reduced),
        false => dy * y - y * (dy * y).sum_to(reduced),
    }
}
