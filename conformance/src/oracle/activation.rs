//! Activations. A new one needs one line in the table, which also adds it to the cases.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use corral_core::Activation::{self, *};
use corral_core::DType;

use super::Real;

macro_rules! define_activations {
    ($x:ident: $($name:ident $(($parameter:ident = $example:literal))? => $result:expr,)+) => {
        /// Every activation, with an example value for its parameter.
        pub const ALL: &[Activation] = &[$($name $(($example))?),+];

        /// The value and the derivative at `x`.
        fn evaluate(activation: Activation, $x: f64) -> [f64; 2] {
            match activation {
                $($name $(($parameter))? => {
                    $(let $parameter = f64::from($parameter);)?
                    $result
                })+
                other => unreachable!("the oracle does not define {other:?}"),
            }
        }
    };
}

define_activations! { x:
    Relu => [if x < 0.0 { 0.0 } else { x }, f64::from(x > 0.0)],
    LeakyRelu(slope = 0.125) => if x > 0.0 { [x, 1.0] } else { [slope * x, slope] },
    Elu(alpha = 1.5) => if x > 0.0 { [x, 1.0] } else { [alpha * x.exp_m1(), alpha * x.exp()] },
    Sigmoid => [sigmoid(x), sigmoid(x) * sigmoid(-x)],
    Tanh => [x.tanh(), x.cosh().powi(-2)],
    Gelu => [x * normal_cdf(x), normal_cdf(x) + x * (-0.5 * x * x).exp() / TAU.sqrt()],
    GeluTanh => apply_gate(x, 4.0 / TAU.sqrt(), 0.044715),
    Silu => apply_gate(x, 1.0, 0.0),
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}

/// The value and the derivative of x·sigmoid(`scale`·x·(1 + `cubic`·x²)).
fn apply_gate(x: f64, scale: f64, cubic: f64) -> [f64; 2] {
    let square = if cubic == 0.0 { 0.0 } else { cubic * x * x };
    let logit = scale * x * (1.0 + square);
    let gate = sigmoid(logit);
    [x * gate, gate + x * gate * sigmoid(-logit) * scale * (1.0 + 3.0 * square)]
}

/// The value, with an error that is relative to the result.
pub fn forward(activation: Activation, x: Real) -> Real {
    let [value, derivative] = evaluate(activation, x.value);
    x.apply_function(value, derivative)
}

/// The derivative, with an error that is relative to the result.
pub fn differentiate(activation: Activation, x: Real) -> Real {
    let [first, shifted] = [1.0, 1.0 + 1e-6].map(|step| evaluate(activation, x.value * step)[1]);
    let second = 1e6 * (shifted - first) / x.value.abs().max(1e-30);
    // The two terms of a gated function's derivative cancel near the function's minimum.
    let cancellation = if (-1.5..-0.5).contains(&x.value) { 4.0 } else { 0.0 };
    x.apply_function(first, 3.0 * second).add_error(cancellation)
}

/// The value and the derivative, with the error of the formulas that DNN libraries use. Those lose
/// precision to cancellation, and may compute the derivative from a y that was stored as `dtype`.
pub fn evaluate_as_library(activation: Activation, x: Real, dtype: DType) -> [Real; 2] {
    let one = Real::exact(1.0);
    let sigmoid = |x: Real| one / ((x * -1.0).exp() + 1.0);
    let from_output =
        |y: Real, derivative: &dyn Fn(Real) -> Real| [y, derivative(y.round_to(dtype))];
    match activation {
        Relu | LeakyRelu(_) | Elu(_) if x.value > 0.0 => [x, one],
        Relu => [Real::default(); 2],
        LeakyRelu(slope) => [x * f64::from(slope), f64::from(slope).into()],
        Elu(alpha) => from_output((x.exp() - 1.0) * f64::from(alpha), &|y| y + f64::from(alpha)),
        Sigmoid => from_output(sigmoid(x), &|y| y * (one - y)),
        Tanh => from_output(sigmoid(x * 2.0) * 2.0 - 1.0, &|y| one - y * y),
        Gelu => {
            let density = (x * x * -0.5).exp() / TAU.sqrt();
            let cdf = x.apply_function(normal_cdf(x.value) - 0.5, density.value) + 0.5;
            [x * cdf, cdf + x * density]
        }
        Silu => [x * sigmoid(x), sigmoid(x) * (x * (one - sigmoid(x)) + 1.0)],
        _ => [forward_with_tail_error(activation, x), differentiate(activation, x)],
    }
}

/// As [`forward`], and allows for the several roundings of the exponent in a gate's tail.
pub fn forward_with_tail_error(activation: Activation, x: Real) -> Real {
    let y = forward(activation, x);
    y.add_error(2.0 * y.error)
}

#[test]
fn normal_cdf_matches_tabulated_values() {
    for (x, expected) in [(0.0, 0.5), (1.0, 0.841344746068543), (-3.0, 0.001349898031630)] {
        assert!((normal_cdf(x) - expected).abs() < 1e-14, "x={x}");
    }
}
