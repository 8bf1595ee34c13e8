//! The dimensions that a kernel iterates over, with every operand's strides: `Space` in `operands.h`.

use arrayvec::ArrayVec;

use super::NdTensor;
use super::view::MAX_RANK;
use crate::operations::builtin::MAX_OPERANDS;

/// A kernel's tensors, in its order. Absent operands are `None`.
pub(super) type Tensors<'a> = [Option<&'a NdTensor>];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Dimension {
    pub(super) extent: usize,
    pub(super) strides: [i64; MAX_OPERANDS],
}

impl Dimension {
    /// A dimension whose strides are all zero.
    pub(super) const fn new(extent: usize) -> Self {
        Self { extent, strides: [0; MAX_OPERANDS] }
    }

    /// An axis of `shape`, to which `tensors` are broadcast.
    pub(super) fn from_axis(tensors: &Tensors<'_>, shape: &[usize], axis: usize) -> Self {
        let mut dimension = Self::new(shape[axis]);
        for (stride, tensor) in dimension.strides.iter_mut().zip(tensors) {
            *stride =
                tensor.map_or(0, |tensor| tensor.get_broadcast_stride(shape.len(), axis) as i64);
        }
        dimension
    }

    pub(super) fn with_stride(mut self, operand: usize, stride: usize) -> Self {
        self.strides[operand] = stride as i64;
        self
    }

    /// Takes `step` indices at a time.
    pub(super) fn step_by(self, step: usize) -> Self {
        Self {
            extent: self.extent / step,
            strides: self.strides.map(|stride| stride * step as i64),
        }
    }
}

/// Dimensions from the fastest to the slowest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Space(pub(super) ArrayVec<Dimension, MAX_RANK>);

impl Space {
    /// Sorts by `sort_key`, with zero last, and merges dimensions that are contiguous in every
    /// operand.
    pub(super) fn new(
        dimensions: impl IntoIterator<Item = Dimension>,
        sort_key: impl Fn(&Dimension) -> i64,
    ) -> Self {
        let mut sorted: ArrayVec<_, MAX_RANK> =
            dimensions.into_iter().filter(|dimension| dimension.extent != 1).collect();
        sorted.sort_by_key(|dimension| (sort_key(dimension) == 0, sort_key(dimension)));
        let mut space = Self::default();
        for next in sorted {
            match space.0.last_mut() {
                Some(last)
                    if last.strides.map(|stride| stride * last.extent as i64) == next.strides =>
                {
                    last.extent *= next.extent;
                }
                _ => space.0.push(next),
            }
        }
        space
    }

    pub(super) fn rank(&self) -> usize {
        self.0.len()
    }

    pub(super) fn count(&self) -> usize {
        self.0.iter().map(|dimension| dimension.extent).product()
    }

    pub(super) fn get_fastest_dimension(&self) -> Dimension {
        self.0.first().copied().unwrap_or(Dimension::new(1))
    }

    /// Whether `operand` has a nonzero stride in any dimension.
    pub(super) fn has_nonzero_stride(&self, operand: usize) -> bool {
        self.0.iter().any(|dimension| dimension.strides[operand] != 0)
    }

    /// Whether `tensor` can be accessed in aligned packs of `width` along the fastest dimension,
    /// at every index of `others`.
    pub(super) fn has_packs(
        &self,
        others: &[&Self],
        (operand, tensor): (usize, &NdTensor),
        width: usize,
    ) -> bool {
        let mut slower = self.0.iter().skip(1).chain(others.iter().flat_map(|space| &space.0));
        self.get_fastest_dimension().extent.is_multiple_of(width)
            && self.get_fastest_dimension().strides[operand] == 1
            && slower.all(|dimension| dimension.strides[operand] % width as i64 == 0)
            && tensor
                .span()
                .address()
                .is_multiple_of((width * tensor.dtype().size()).min(16) as u64)
    }

    /// Converts the fastest dimension from elements to packs, if each tensor is contiguous and
    /// aligned along it or is broadcast over it. Returns the pack width, and a bit for each
    /// contiguous tensor.
    pub(super) fn pack(&mut self, others: &[&Self], tensors: &Tensors<'_>) -> Option<(usize, u32)> {
        let fastest = self.get_fastest_dimension();
        let strided_operands = || {
            let given =
                tensors.iter().enumerate().filter_map(|(index, tensor)| Some((index, (*tensor)?)));
            given.filter(|(index, _)| fastest.strides[*index] != 0)
        };
        let width = strided_operands().map(|(_, tensor)| get_pack_width(tensor)).max()?;
        strided_operands().all(|operand| self.has_packs(others, operand, width)).then(|| {
            self.0[0] = fastest.step_by(width);
            (width, strided_operands().map(|(index, _)| 1 << index).sum())
        })
    }

    /// Appends the kernel's form, with `rank` dimensions.
    pub(super) fn encode(&self, rank: usize, operands: usize, words: &mut Vec<u32>) {
        words.push(self.count() as u32);
        for dimension in self.0.iter().chain(std::iter::repeat(&Dimension::new(1))).take(rank) {
            words.extend(encode_divisor(dimension.extent));
            words.extend(dimension.strides[..operands].iter().map(|stride| *stride as u32));
        }
    }

    pub(super) fn to_words(&self, rank: usize, operands: usize) -> Vec<u32> {
        let mut words = Vec::new();
        self.encode(rank, operands, &mut words);
        words
    }
}

/// The elements in 16 bytes, which is the widest access, but no more than a thread has registers for.
pub(super) fn get_pack_width(tensor: &NdTensor) -> usize {
    (16 / tensor.dtype().size()).min(8)
}

/// `Divisor` in `elements.h`. Zero is taken as one.
pub(super) fn encode_divisor(value: usize) -> [u32; 3] {
    let value = value.max(1) as u64;
    let shift = value.next_power_of_two().ilog2();
    [value as u32, ((((1 << shift) - value) << 32) / value + 1) as u32, shift]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divisor_is_exact_at_boundary_values() {
        let max_value = i32::MAX as u32;
        for value in [1, 2, 3, 7, 641, 65_535, 65_536, (1 << 30) + 1, max_value] {
            let [_, multiplier, shift] = encode_divisor(value as usize);
            for n in [
                0,
                value - 1,
                value,
                max_value / value * value - 1,
                max_value / value * value,
                max_value,
            ] {
                let high = ((u64::from(n) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + n) >> shift, n / value, "{n} / {value}");
            }
        }
    }
}
