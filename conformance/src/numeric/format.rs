//! How a tensor is stored on the device.

use corral_core::DType;
use proptest::prelude::*;
use proptest::sample::select;

/// The order of a tensor's dimensions in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// Row-major: NCHW for an image.
    Packed,
    /// The second dimension is innermost: NHWC for an image.
    ChannelsLast,
    /// The last two dimensions are swapped.
    Transposed,
    /// Column-major, with gaps along each dimension.
    Scattered,
}

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub dtype: DType,
    pub order: Order,
    /// The offset in elements from an aligned address.
    pub offset: usize,
}

pub const F32: Format = Format { dtype: DType::F32, order: Order::Packed, offset: 0 };
pub const F16: Format = F32.with_dtype(DType::F16);
pub const BF16: Format = F32.with_dtype(DType::BF16);

impl Format {
    /// The packed and aligned floating-point formats.
    pub const PACKED: &[Self] = &[F32, F16, BF16];

    /// The aligned formats of the 4-D calls.
    pub fn list_4d() -> impl Iterator<Item = Self> {
        Self::PACKED.iter().flat_map(|&format| [format, format.with_order(Order::ChannelsLast)])
    }

    /// A format of the 4-D calls, which is sometimes misaligned.
    pub fn draw_4d() -> impl Strategy<Value = Self> {
        (select(Vec::from_iter(Self::list_4d())), prop_oneof![4 => Just(0), 1 => 1..4usize])
            .prop_map(|(format, offset)| Self { offset, ..format })
    }

    /// An aligned format in any order.
    pub fn draw_strided() -> impl Strategy<Value = Self> {
        use Order::*;
        (select(Self::PACKED), select(vec![Packed, ChannelsLast, Transposed, Scattered]))
            .prop_map(|(format, order)| format.with_order(order))
    }

    pub const fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub const fn with_order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    pub(super) fn compute_strides(self, shape: &[usize]) -> Vec<usize> {
        let rank = shape.len();
        let mut axes = Vec::from_iter((0..rank).rev());
        match self.order {
            Order::ChannelsLast if rank > 2 => axes[..rank - 1].rotate_right(1),
            Order::Transposed if rank > 1 => axes.swap(0, 1),
            Order::Scattered => axes.reverse(),
            _ => {}
        }
        let gap = usize::from(self.order == Order::Scattered);
        let mut strides = vec![0; rank];
        axes.into_iter().fold(1 + gap, |stride, axis| {
            strides[axis] = stride;
            stride * shape[axis].max(1) + gap
        });
        strides
    }
}
