//! Layer, RMS, group and batch norm. They differ in the shapes of statistics and parameters.

use corral_core::Reduction::Average;

use super::reduce::reduce;
use super::{HostTensor, Real};

/// How the statistics are computed and applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// The mean is zero, and the variance is E\[x²\].
    Rms,
    /// The variance is E\[(x − mean)²\].
    TwoPass,
    /// The value of `TwoPass`, with the error of libraries that compute E\[x²\] − mean², and that
    /// scale x and the mean separately.
    OnePass,
}

/// A norm with its statistics.
#[derive(Clone, Debug)]
pub struct Norm {
    pub method: Method,
    pub mean: HostTensor,
    pub variance: HostTensor,
    pub epsilon: f64,
}

impl Norm {
    /// Takes the statistics of `x` along each axis where `reduced` has extent 1.
    pub fn new(method: Method, x: &HostTensor, reduced: &[usize], epsilon: f64) -> Self {
        let mean = match method {
            Method::Rms => HostTensor::new(reduced, &[0.0]),
            _ => reduce(Average, x, reduced),
        };
        let variance = match method {
            Method::OnePass => reduce(Average, &(x * x), reduced) - &mean * &mean,
            _ => reduce(Average, &(x - &mean).map(|centered| centered * centered), reduced),
        };
        Self { method, mean, variance, epsilon }
    }

    pub fn compute_inverse_std(&self) -> HostTensor {
        self.variance.map(|variance| Real::exact(1.0) / (variance + self.epsilon).sqrt())
    }

    /// The number of elements of `x` for each statistic.
    fn count_samples(&self, x: &HostTensor) -> f64 {
        x.data.len() as f64 / self.mean.data.len() as f64
    }

    fn standardize(&self, x: &HostTensor) -> HostTensor {
        let inverse_std = &self.compute_inverse_std();
        match self.method {
            Method::OnePass => x * inverse_std - &self.mean * inverse_std,
            _ => (x - &self.mean) * inverse_std,
        }
    }

    pub fn forward(&self, [x, scale, bias]: [&HostTensor; 3]) -> HostTensor {
        self.standardize(x) * scale + bias
    }

    /// dx, dscale and dbias. The bias has the shape of the scale.
    pub fn backward(&self, [x, scale, dy]: [&HostTensor; 3]) -> [HostTensor; 3] {
        let standardized = &self.standardize(x);
        let scaled = &(dy * scale);
        let mut projection = standardized * (scaled * standardized).sum_to(&self.mean.shape);
        if self.method != Method::Rms {
            projection = projection + scaled.sum_to(&self.mean.shape);
        }
        let dx = (scaled - projection / self.count_samples(x)) * self.compute_inverse_std();
        [dx, (dy * standardized).sum_to(&scale.shape), dy.sum_to(&scale.shape)]
    }

    /// The batch norm for inference, after a training step on `x` has updated the running `mean` and
    /// `variance`. The update uses the unbiased variance.
    pub fn update_running(&self, [x, mean, variance]: [&HostTensor; 3], momentum: f64) -> Self {
        let count = self.count_samples(x);
        Self {
            mean: mean * (1.0 - momentum) + &self.mean * momentum,
            variance: variance * (1.0 - momentum)
                + &self.variance * count / (count - 1.0) * momentum,
            ..*self
        }
    }
}
