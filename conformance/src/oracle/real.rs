//! The oracles' arithmetic: f64, with a running bound on the error that a device may make.

use std::iter::Sum;
use std::ops::{Add, Div, Mul, Sub};

use corral_core::DType;

/// The relative error of a device's `exp`, `log` or `sqrt`, in units of the roundoff.
const FUNCTION_ROUNDINGS: f64 = 8.0;

/// The largest relative error of one rounding to `dtype`.
pub fn get_roundoff(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 2f64.powi(-53),
        DType::F32 => 2f64.powi(-24),
        DType::F16 => 2f64.powi(-11),
        DType::BF16 => 2f64.powi(-8),
        _ => 0.0,
    }
}

/// An exact result, and a bound on its rounding error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Real {
    pub value: f64,
    /// A first-order bound, in units of the roundoff of the type that the device computes in.
    pub error: f64,
}

impl Real {
    pub const fn exact(value: f64) -> Self {
        Self { value, error: 0.0 }
    }

    #[inline(always)]
    fn rounded(value: f64, inherited: f64) -> Self {
        Self { value, error: inherited + value.abs() }
    }

    /// Adds `error` to the bound.
    #[inline(always)]
    pub fn add_error(self, error: f64) -> Self {
        Self { error: self.error + error, ..self }
    }

    /// Adds the error of one rounding to `dtype`, for a device that computes in f32.
    pub fn round_to(self, dtype: DType) -> Self {
        self.add_error(self.value.abs() * get_roundoff(dtype) / get_roundoff(DType::F32))
    }

    /// Propagates the error into a function that has this `value` and `derivative` at `self`.
    pub fn apply_function(self, value: f64, derivative: f64) -> Self {
        // Fast versions scale their argument first, which rounds it.
        let inherited = derivative.abs() * (self.error + self.value.abs());
        let inherited = if self.value.is_finite() { inherited } else { 0.0 };
        Self { value, error: inherited + FUNCTION_ROUNDINGS * value.abs() }
    }

    pub fn abs(self) -> Self {
        Self { value: self.value.abs(), ..self }
    }

    pub fn exp(self) -> Self {
        self.apply_function(self.value.exp(), self.value.exp())
    }

    pub fn ln(self) -> Self {
        self.apply_function(self.value.ln(), self.value.recip())
    }

    pub fn sqrt(self) -> Self {
        let root = self.value.sqrt();
        if root == 0.0 { self } else { self.apply_function(root, 0.5 / root) }
    }
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self::exact(value)
    }
}

impl From<usize> for Real {
    fn from(count: usize) -> Self {
        Self::exact(count as f64)
    }
}

macro_rules! implement_operator {
    ($trait:ident, $method:ident, |$a:ident, $b:ident| $inherited:expr) => {
        impl<T: Into<Real>> $trait<T> for Real {
            type Output = Self;

            #[allow(clippy::suspicious_arithmetic_impl, reason = "errors add, whatever the sign")]
            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let $a = self;
                let $b: Self = other.into();
                Self::rounded($a.value.$method($b.value), $inherited)
            }
        }
    };
}

implement_operator!(Add, add, |a, b| a.error + b.error);
implement_operator!(Sub, sub, |a, b| a.error + b.error);
implement_operator!(Mul, mul, |a, b| a.error * b.value.abs() + b.error * a.value.abs());
implement_operator!(Div, div, |a, b| (a.error + b.error * (a.value / b.value).abs())
    / b.value.abs());

/// A sum in any order. Its n roundings are independent, so their effect grows as √n (Higham and
/// Mary, 2019); the worst case, n, would let a lost term pass in a long or half-precision sum.
impl Sum for Real {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        let mut total = Self::default();
        let mut magnitude = 0.0;
        let mut count = 0.0f64;
        for term in terms {
            total.value += term.value;
            total.error += term.error;
            magnitude += term.value.abs();
            count += 1.0;
        }
        total.add_error(2.0 * count.sqrt() * magnitude)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sum_bound_covers_f32_rounding_but_not_a_missing_term() {
        let terms: Vec<f32> = (1..=2000).map(|i| 1.0 + (i as f32).sin() / 2.0).collect();
        let exact: Real = terms.iter().map(|term| Real::exact((*term).into())).sum();
        let is_within_bound = |terms: &[f32]| {
            let error = f64::from(terms.iter().sum::<f32>()) - exact.value;
            error.abs() <= exact.error * f64::from(f32::EPSILON)
        };
        assert!(is_within_bound(&terms));
        assert!(!is_within_bound(&terms[1..]));
    }
}
