//! The activation functions, each with its formula and its derivative.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::basics::{Expr, Result, ensure};

/// An activation function. A library that does not know one declines it, and a portable kernel
/// runs the formula in this file.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// max(x, 0)
    Relu,
    /// x where it is positive, else x times this slope.
    LeakyRelu(f32),
    /// x where it is positive, else eˣ − 1 times this factor.
    Elu(f32),
    /// 1/(1 + e⁻ˣ)
    Sigmoid,
    /// tanh x
    Tanh,
    /// x·Φ(x), with the exact normal distribution.
    Gelu,
    /// x·sigmoid(x)
    Silu,
    /// GELU's approximation, x/2·(1 + tanh(√(2/π)·(x + 0.044715x³))).
    GeluTanh,
}

/// The tanh form of GELU is x·sigmoid(x·(linear + cubic·x²)), which avoids the cancellation in
/// 1 + tanh.
const GELU_LINEAR: f64 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = GELU_LINEAR * 0.044715;

/// Both forms of GELU have a constant derivative past this magnitude, where their terms would
/// overflow.
const GELU_SATURATION: f64 = 40.0;

/// 1/√(2π)
const NORMAL_DENSITY_AT_ZERO: f64 = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

fn literal(value: f64) -> Expr {
    Expr::literal(value)
}

fn compute_gelu_sigmoid_argument(x: &Expr) -> Expr {
    x * (literal(GELU_LINEAR) + literal(GELU_CUBIC) * x * x)
}

impl Activation {
    /// The function of `x`, as an expression.
    #[must_use]
    pub fn apply(self, x: &Expr) -> Expr {
        let zero = Expr::literal(0);
        match self {
            Self::Relu => x.less(&zero).select(&zero, x),
            Self::LeakyRelu(slope) => x.greater(zero).select(x, x * slope),
            Self::Elu(factor) => x.greater(zero).select(x, x.exp_m1() * factor),
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Gelu => x * x.normal_cdf(),
            Self::Silu => x * x.sigmoid(),
            Self::GeluTanh => x * compute_gelu_sigmoid_argument(x).sigmoid(),
        }
    }

    /// dy·f′(x). If the forward result `y` is given, sigmoid and tanh use it instead of `x`, which
    /// it may have overwritten.
    pub(crate) fn apply_gradient(self, x: &Expr, y: Option<&Expr>, dy: &Expr) -> Expr {
        let one = &Expr::literal(1);
        let select_slope = |negative: Expr| x.greater(Expr::literal(0)).select(dy, dy * negative);
        let clamp_input = || x.clamp(literal(-GELU_SATURATION), literal(GELU_SATURATION));
        match (self, y) {
            (Self::Relu, _) => select_slope(Expr::literal(0)),
            (Self::LeakyRelu(slope), _) => select_slope(slope.into()),
            (Self::Elu(factor), _) => select_slope(x.exp() * factor),
            (Self::Sigmoid, Some(y)) => dy * (y * (one - y)),
            (Self::Sigmoid, None) => dy * (x.sigmoid() * (-x).sigmoid()),
            (Self::Tanh, Some(y)) => dy * ((one - y) * (one + y)),
            (Self::Tanh, None) => {
                let doubled = x * literal(2.0);
                dy * (literal(4.0) * doubled.sigmoid() * (-&doubled).sigmoid())
            }
            (Self::Gelu, _) => {
                let x = &clamp_input();
                let distribution = literal(0.5) * (x * literal(-FRAC_1_SQRT_2)).erfc();
                let density = literal(NORMAL_DENSITY_AT_ZERO) * (literal(-0.5) * x * x).exp();
                dy * (distribution + x * density)
            }
            (Self::Silu, _) => dy * (x.sigmoid() * (one + x * (-x).sigmoid())),
            (Self::GeluTanh, _) => {
                let x = &clamp_input();
                let argument = &compute_gelu_sigmoid_argument(x);
                let rate = literal(GELU_LINEAR) + literal(3.0 * GELU_CUBIC) * x * x;
                dy * (argument.sigmoid() * (one + x * (-argument).sigmoid() * rate))
            }
        }
    }

    /// The number that the function is parameterized by, if it has one.
    pub(crate) fn get_parameter_mut(&mut self) -> Option<&mut f32> {
        match self {
            Self::LeakyRelu(parameter) | Self::Elu(parameter) => Some(parameter),
            _ => None,
        }
    }

    pub(crate) fn validate(mut self) -> Result<()> {
        let is_finite = self.get_parameter_mut().is_none_or(|parameter| parameter.is_finite());
        ensure!(is_finite, InvalidArgument, "the parameter of {self:?} must be finite");
        Ok(())
    }
}
