//! Convolution of x, `[n, c, …]`, with w, `[outputs, inputs per group, …]`.

use corral_core::DType;

use super::HostTensor;
use super::window::Geometry;

/// The offsets in x, w and y of every term.
fn list_terms(geometry: &Geometry, x: &[usize], w: &[usize]) -> Vec<[usize; 3]> {
    let windows = geometry.list_windows();
    let [x_plane_len, w_plane_len] = [x, w].map(|shape| shape[2..].iter().product::<usize>());
    let outputs_per_group = w[0] / (x[1] / w[1]);
    let mut terms = Vec::new();
    for y_plane in 0..x[0] * w[0] {
        let output = y_plane % w[0];
        for input in 0..w[1] {
            let x_plane = y_plane / w[0] * x[1] + output / outputs_per_group * w[1] + input;
            let w_start = (output * w[1] + input) * w_plane_len;
            for (window, y) in windows.iter().zip(y_plane * windows.len()..) {
                let offsets = window.offsets.iter();
                terms.extend(offsets.map(|[k, i]| [x_plane * x_plane_len + i, w_start + k, y]));
            }
        }
    }
    terms
}

pub fn forward(geometry: &Geometry, x: &HostTensor, w: &HostTensor) -> HostTensor {
    let shape = geometry.make_shape(&[x.shape[0], w.shape[0]], |axis| geometry.count_outputs(axis));
    let terms = list_terms(geometry, &x.shape, &w.shape).into_iter();
    HostTensor::scatter_sum(&shape, terms.map(|[i, k, y]| (y, x.data[i] * w.data[k])))
}

/// dx, which is the transposed convolution of dy, and dw. Partial sums may be stored as `partial`.
pub fn backward(
    geometry: &Geometry,
    [x, w, dy]: [&HostTensor; 3],
    partial: DType,
) -> [HostTensor; 2] {
    let terms = list_terms(geometry, &x.shape, &w.shape);
    let dx = terms.iter().map(|&[i, k, y]| (i, (w.data[k] * dy.data[y]).round_to(partial)));
    let dw = terms.iter().map(|&[i, k, y]| (k, (x.data[i] * dy.data[y]).round_to(partial)));
    [HostTensor::scatter_sum(&x.shape, dx), HostTensor::scatter_sum(&w.shape, dw)]
}
