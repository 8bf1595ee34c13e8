//! Max and average pooling.

use corral_core::{Pooling, PoolingKind};
use rayon::prelude::*;

pub(super) struct Geometry {
    pooling: Pooling,
    input: [usize; 2],
    output: [usize; 2],
}

impl Geometry {
    pub fn new(pooling: Pooling, x: [usize; 4], y: [usize; 4]) -> Self {
        Self { pooling, input: [x[2], x[3]], output: [y[2], y[3]] }
    }

    pub fn forward(&self, x: &[f32], y: &mut [f32]) {
        let (inputs, outputs) = self.plane_sizes();
        y.par_chunks_mut(outputs).zip(x.par_chunks(inputs)).for_each(|(y, x)| {
            for (pixel, y) in y.iter_mut().enumerate() {
                *y = if self.pooling.kind == PoolingKind::Max {
                    x[self.find_argmax(x, pixel)]
                } else {
                    let sum: f64 =
                        self.iterate_window(pixel).map(|index| f64::from(x[index])).sum();
                    (sum / self.get_divisor(pixel) as f64) as f32
                };
            }
        });
    }

    pub fn backward(&self, x: &[f32], dy: &[f32], dx: &mut [f32]) {
        let (inputs, outputs) = self.plane_sizes();
        let planes =
            dx.par_chunks_mut(inputs).zip(x.par_chunks(inputs)).zip(dy.par_chunks(outputs));
        planes.for_each(|((dx, x), dy)| {
            dx.fill(0.0);
            for (pixel, dy) in dy.iter().enumerate() {
                if self.pooling.kind == PoolingKind::Max {
                    dx[self.find_argmax(x, pixel)] += dy;
                } else {
                    let gradient = dy / self.get_divisor(pixel) as f32;
                    self.iterate_window(pixel).for_each(|index| dx[index] += gradient);
                }
            }
        });
    }

    fn plane_sizes(&self) -> (usize, usize) {
        (self.input[0] * self.input[1], self.output[0] * self.output[1])
    }

    /// The input elements under an output pixel.
    fn iterate_window(&self, pixel: usize) -> impl Iterator<Item = usize> {
        let Pooling { window, stride, padding, .. } = self.pooling;
        let span = |axis: usize, output: usize| {
            let start = output * stride[axis];
            let end = (start + window[axis] - padding[axis]).min(self.input[axis]);
            start.saturating_sub(padding[axis])..end
        };
        let ys = span(0, pixel / self.output[1]);
        let xs = span(1, pixel % self.output[1]);
        let width = self.input[1];
        ys.flat_map(move |y| y * width + xs.start..y * width + xs.end)
    }

    /// The first maximum, or the last NaN.
    fn find_argmax(&self, x: &[f32], pixel: usize) -> usize {
        let select_larger = |best: usize, index: usize| {
            if x[index] > x[best] || x[index].is_nan() { index } else { best }
        };
        self.iterate_window(pixel).reduce(select_larger).unwrap_or_default()
    }

    fn get_divisor(&self, pixel: usize) -> usize {
        match self.pooling.kind {
            PoolingKind::Average => self.pooling.window[0] * self.pooling.window[1],
            _ => self.iterate_window(pixel).count(),
        }
    }
}
