//! Max and average pooling of x, `[n, c, …]`.

use corral_core::{DType, PoolingKind};

use super::window::Geometry;
use super::{HostTensor, Real};

/// For each output, the offsets of the inputs that it sums, and the divisor. The first maximum wins.
fn list_sources(
    kind: PoolingKind,
    geometry: &Geometry,
    x: &HostTensor,
) -> Vec<(Vec<usize>, usize)> {
    let windows = geometry.list_windows();
    let plane_len: usize = x.shape[2..].iter().product();
    let select_max = |a: usize, b: usize| if x.data[b].value > x.data[a].value { b } else { a };
    let mut sources = Vec::new();
    for plane in 0..x.shape[0] * x.shape[1] {
        sources.extend(windows.iter().map(|window| {
            let inputs = window.offsets.iter().map(|[_, input]| plane * plane_len + input);
            match kind {
                PoolingKind::Max => (Vec::from_iter(inputs.reduce(select_max)), 1),
                PoolingKind::Average => (inputs.collect(), window.padded_count),
                _ => (inputs.collect(), window.offsets.len()),
            }
        }));
    }
    sources
}

pub fn forward(kind: PoolingKind, geometry: &Geometry, x: &HostTensor) -> HostTensor {
    let pool = |(inputs, divisor): (Vec<usize>, usize)| match inputs[..] {
        [] if kind == PoolingKind::Max => f64::NEG_INFINITY.into(),
        [] => Real::default() / divisor,
        _ => inputs.iter().map(|&input| x.data[input] * (Real::exact(1.0) / divisor)).sum(),
    };
    let shape = geometry.make_shape(&x.shape[..2], |axis| geometry.count_outputs(axis));
    HostTensor { shape, data: list_sources(kind, geometry, x).into_iter().map(pool).collect() }
}

/// dx. Partial sums may be stored as `partial`.
pub fn backward(
    kind: PoolingKind,
    geometry: &Geometry,
    [x, dy]: [&HostTensor; 2],
    partial: DType,
) -> HostTensor {
    let sources = list_sources(kind, geometry, x).into_iter().zip(&dy.data);
    let terms = sources.flat_map(|((inputs, divisor), &dy)| {
        let term = (dy * (Real::exact(1.0) / divisor)).round_to(partial);
        inputs.into_iter().map(move |input| (input, term))
    });
    HostTensor::scatter_sum(&x.shape, terms)
}
