//! The oracles' tensor. Indexing and arithmetic broadcast as in NumPy.

use std::borrow::Borrow;
use std::ops::{Add, Div, Index, Mul, Sub};

use super::Real;

/// Every index of `shape`, in row-major order.
pub fn iterate_indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + '_ {
    (0..shape.iter().product()).map(move |mut remainder: usize| {
        let mut index = vec![0; shape.len()];
        for (coordinate, extent) in index.iter_mut().zip(shape).rev() {
            *coordinate = remainder % extent;
            remainder /= extent;
        }
        index
    })
}

/// The offset of every element of a strided tensor, in row-major order.
pub fn compute_offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    // Plain loops, since iterator adapters are several times slower without optimisation.
    let mut offsets = vec![0];
    for (&extent, &stride) in shape.iter().zip(strides).rev() {
        let inner = std::mem::take(&mut offsets);
        for index in 0..extent {
            for offset in &inner {
                offsets.push(index * stride + offset);
            }
        }
    }
    offsets
}

/// For each element of `target`, the offset of the element of `source` that is broadcast to it.
pub(super) fn broadcast_offsets(source: &[usize], target: &[usize]) -> Vec<usize> {
    let mut strides = vec![0; target.len()];
    let mut packed_stride = 1;
    for (stride, &extent) in strides.iter_mut().rev().zip(source.iter().rev()) {
        *stride = if extent == 1 { 0 } else { packed_stride };
        packed_stride *= extent;
    }
    compute_offsets(target, &strides)
}

/// The shape that `a` and `b` both broadcast to.
pub(super) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Vec<usize> {
    let (mut shape, shorter) = if a.len() < b.len() { (b.to_vec(), a) } else { (a.to_vec(), b) };
    for (extent, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        *extent = if *extent == 1 { other } else { *extent };
    }
    shape
}

/// A packed row-major tensor.
#[derive(Clone, Debug)]
pub struct HostTensor {
    pub shape: Vec<usize>,
    pub data: Vec<Real>,
}

impl HostTensor {
    /// Repeats `values` until `shape` is full.
    pub fn new(shape: &[usize], values: &[impl Into<Real> + Copy]) -> Self {
        let values = values.iter().cycle().take(shape.iter().product());
        Self { shape: shape.into(), data: values.map(|&value| value.into()).collect() }
    }

    pub fn from_fn<T: Into<Real>>(shape: &[usize], mut element: impl FnMut(&[usize]) -> T) -> Self {
        let data = iterate_indices(shape).map(|index| element(&index).into()).collect();
        Self { shape: shape.into(), data }
    }

    /// Each element is the sum of the `(offset, term)` pairs that have its offset.
    pub fn scatter_sum(shape: &[usize], terms: impl IntoIterator<Item = (usize, Real)>) -> Self {
        Self::scatter(shape, terms, |terms| terms.iter().copied().sum())
    }

    fn scatter(
        shape: &[usize],
        terms: impl IntoIterator<Item = (usize, Real)>,
        fold: impl Fn(&[Real]) -> Real,
    ) -> Self {
        let mut groups = vec![Vec::new(); shape.iter().product()];
        terms.into_iter().for_each(|(offset, term)| groups[offset].push(term));
        Self { shape: shape.into(), data: groups.iter().map(|terms| fold(terms)).collect() }
    }

    /// Folds along each axis where `shape` has extent 1.
    pub fn reduce_to(&self, shape: &[usize], fold: impl Fn(&[Real]) -> Real) -> Self {
        let offsets = broadcast_offsets(shape, &self.shape);
        Self::scatter(shape, offsets.into_iter().zip(self.data.iter().copied()), fold)
    }

    pub fn sum_to(&self, shape: &[usize]) -> Self {
        self.reduce_to(shape, |terms| terms.iter().copied().sum())
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        if self.shape == shape {
            return self.clone();
        }
        let offsets = broadcast_offsets(&self.shape, shape).into_iter();
        Self { shape: shape.into(), data: offsets.map(|offset| self.data[offset]).collect() }
    }

    pub fn reshape(&self, shape: &[usize]) -> Self {
        Self { shape: shape.into(), data: self.data.clone() }
    }

    pub fn map(&self, function: impl Fn(Real) -> Real) -> Self {
        Self { shape: self.shape.clone(), data: self.data.iter().copied().map(function).collect() }
    }

    pub fn zip_with(&self, other: &Self, function: impl Fn(Real, Real) -> Real) -> Self {
        let shape = broadcast_shapes(&self.shape, &other.shape);
        let pairs = self.broadcast_to(&shape).data.into_iter().zip(other.broadcast_to(&shape).data);
        Self { shape, data: pairs.map(|(a, b)| function(a, b)).collect() }
    }
}

impl Index<&[usize]> for HostTensor {
    type Output = Real;

    fn index(&self, index: &[usize]) -> &Real {
        let axes = self.shape.iter().zip(&index[index.len() - self.shape.len()..]);
        &self.data
            [axes.fold(0, |outer, (&extent, &i)| outer * extent + i * usize::from(extent != 1))]
    }
}

macro_rules! implement_operators {
    ($tensor:ty: $($trait:ident $method:ident),+) => {$(
        impl<T: Borrow<HostTensor>> $trait<T> for $tensor {
            type Output = HostTensor;

            fn $method(self, other: T) -> HostTensor {
                self.zip_with(other.borrow(), Real::$method)
            }
        }

        impl $trait<f64> for $tensor {
            type Output = HostTensor;

            fn $method(self, other: f64) -> HostTensor {
                self.map(|element| element.$method(other))
            }
        }
    )+};
}

implement_operators!(HostTensor: Add add, Sub sub, Mul mul, Div div);
implement_operators!(&HostTensor: Add add, Sub sub, Mul mul, Div div);
