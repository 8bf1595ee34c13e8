//! Activations, broadcast arithmetic, and the sum that undoes a broadcast.

use std::f32::consts::{FRAC_1_SQRT_2, TAU};

use corral_core::Activation;
use corral_core::backend::dnn::BinaryOp;

fn sigmoid(x: f32) -> f32 {
    (1.0 + (-x).exp()).recip()
}

/// The standard normal distribution's Φ, accurate in the lower tail too.
fn normal_cdf(x: f32) -> f32 {
    0.5 * libm::erfcf(-x * FRAC_1_SQRT_2)
}

/// The tanh form of GELU is x·sigmoid(u). This is u, and its derivative.
fn gelu_argument(x: f32) -> [f32; 2] {
    // The function is linear beyond ±20, and the cube would overflow.
    let x = x.clamp(-20.0, 20.0);
    let linear = 4.0 / TAU.sqrt();
    [linear * x * (1.0 + 0.044715 * x * x), linear * (1.0 + 3.0 * 0.044715 * x * x)]
}

/// Whether the mock's libraries have `activation`. The core runs any other on a portable kernel.
pub(crate) fn is_known_activation(activation: Activation) -> bool {
    use Activation::{Elu, Gelu, GeluTanh, LeakyRelu, Relu, Sigmoid, Silu, Tanh};
    matches!(activation, Relu | LeakyRelu(_) | Elu(_) | Sigmoid | Tanh | Gelu | GeluTanh | Silu)
}

pub(crate) fn activate(activation: Activation, x: &[f32], y: &mut [f32]) {
    fn map(x: &[f32], y: &mut [f32], function: impl Fn(f32) -> f32) {
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = function(x));
    }
    match activation {
        Activation::Relu => map(x, y, |x| if x < 0.0 { 0.0 } else { x }),
        Activation::LeakyRelu(slope) => map(x, y, |x| if x > 0.0 { x } else { x * slope }),
        Activation::Elu(factor) => map(x, y, |x| if x > 0.0 { x } else { factor * x.exp_m1() }),
        Activation::Sigmoid => map(x, y, sigmoid),
        Activation::Tanh => map(x, y, f32::tanh),
        Activation::Gelu => map(x, y, |x| x * normal_cdf(x)),
        Activation::GeluTanh => map(x, y, |x| x * sigmoid(gelu_argument(x)[0])),
        Activation::Silu => map(x, y, |x| x * sigmoid(x)),
        _ => unreachable!("other activations are rejected when they are planned"),
    }
}

pub(super) fn activate_backward(
    activation: Activation,
    x: &[f32],
    y: Option<&[f32]>,
    dy: &[f32],
    dx: &mut [f32],
) {
    let compute_derivative = |x: f32, y: Option<f32>| match activation {
        Activation::Sigmoid if let Some(y) = y => y * (1.0 - y),
        Activation::Tanh if let Some(y) = y => (1.0 - y) * (1.0 + y),
        Activation::Relu | Activation::LeakyRelu(_) | Activation::Elu(_) if x > 0.0 => 1.0,
        Activation::Relu => 0.0,
        Activation::LeakyRelu(slope) => slope,
        Activation::Elu(factor) => factor * x.exp(),
        Activation::Sigmoid => sigmoid(x) * sigmoid(-x),
        Activation::Tanh => x.cosh().powi(2).recip(),
        Activation::Gelu => normal_cdf(x) + x * (-0.5 * x * x).exp() / TAU.sqrt(),
        Activation::GeluTanh => {
            let [u, rate] = gelu_argument(x);
            sigmoid(u) * (1.0 + x.clamp(-20.0, 20.0) * sigmoid(-u) * rate)
        }
        Activation::Silu => sigmoid(x) * (1.0 + x * sigmoid(-x)),
        _ => unreachable!("other activations are rejected when they are planned"),
    };
    for (index, dx) in dx.iter_mut().enumerate() {
        *dx = dy[index] * compute_derivative(x[index], y.map(|y| y[index]));
    }
}

/// Visits each row of a tensor of `full_shape` with the row of one of `broadcast_shape` that is
/// broadcast over it: the two rows' starts, and the stride within the broadcast row.
fn for_each_row(
    full_shape: [usize; 4],
    broadcast_shape: [usize; 4],
    mut visit: impl FnMut(usize, usize, usize),
) {
    let mut start = 0;
    for n in 0..full_shape[0] {
        for c in 0..full_shape[1] {
            for h in 0..full_shape[2] {
                let index = |position: usize, axis: usize| {
                    if broadcast_shape[axis] == 1 { 0 } else { position }
                };
                let row = (index(n, 0) * broadcast_shape[1] + index(c, 1)) * broadcast_shape[2]
                    + index(h, 2);
                visit(start, row * broadcast_shape[3], usize::from(broadcast_shape[3] > 1));
                start += full_shape[3];
            }
        }
    }
}

pub(super) fn apply_binary_op(
    op: BinaryOp,
    shape: [usize; 4],
    a: &[f32],
    b_shape: [usize; 4],
    b: &[f32],
    y: &mut [f32],
) {
    for_each_row(shape, b_shape, |start, b_start, stride| {
        for (position, (y, a)) in y[start..][..shape[3]].iter_mut().zip(&a[start..]).enumerate() {
            let b = b[b_start + position * stride];
            *y = if op == BinaryOp::Add { a + b } else { a * b };
        }
    });
}

pub(super) fn sum_to_shape(shape: [usize; 4], x: &[f32], y_shape: [usize; 4], y: &mut [f32]) {
    let mut accumulators = vec![0.0; y.len()];
    for_each_row(shape, y_shape, |start, y_start, stride| {
        for (position, &x) in x[start..][..shape[3]].iter().enumerate() {
            accumulators[y_start + position * stride] += f64::from(x);
        }
    });
    y.iter_mut().zip(accumulators).for_each(|(y, sum)| *y = sum as f32);
}
