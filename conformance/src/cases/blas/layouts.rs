//! BLAS operands: vectors, matrices in every layout, and the factors α and β.

use std::rc::Rc;

use corral_core::{DType, Matrix, Scalar, Vector};
use proptest::prelude::*;
use proptest::sample::select;

use crate::case::Outcome;
use crate::numeric::extents::draw_near;
use crate::numeric::{Access, Format, Operand, Operands};
use crate::oracle::HostTensor;

/// The types that every routine supports.
pub const FLOAT_TYPES: [DType; 2] = [DType::F32, DType::F64];

/// An extent of a matrix: mostly irregular, sometimes a multiple of a tile, sometimes zero.
pub fn draw_extent() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 16 => 1..20usize, 4 => select(&[8, 16, 32][..]), 1 => 33..70usize]
}

/// Both extents of a matrix. Some are around the block sizes of the routines of levels 2 and 3.
pub fn draw_sides() -> impl Strategy<Value = [usize; 2]> {
    let large = (draw_near(&[32, 64, 128, 256]), draw_near(&[2, 8, 32]));
    prop_oneof![4 => [draw_extent(), draw_extent()], 1 => large.prop_map(<[usize; 2]>::from).prop_shuffle()]
}

/// An offset in elements from an aligned address.
pub fn draw_offset() -> impl Strategy<Value = usize> {
    prop_oneof![Just(0), 1..4usize]
}

/// What a call does with an operand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Input,
    /// An input of NaNs, which must not be read.
    Ignored,
    Updated,
    /// An output of NaNs, which must not be read.
    Overwritten,
}

impl Role {
    /// The role of the output that `beta` scales.
    pub fn from_beta(beta: Factor) -> Self {
        if beta.value == 0.0 { Self::Overwritten } else { Self::Updated }
    }

    fn add_operand(
        self,
        operands: &Operands,
        name: &str,
        format: Format,
        [shape, strides]: [&[usize]; 2],
    ) -> Outcome<Rc<Operand>> {
        let values = match self {
            Self::Ignored | Self::Overwritten => HostTensor::new(shape, &[f64::NAN]),
            _ if format.dtype.is_float() => operands.draw(shape),
            _ => operands.draw_integers(shape),
        };
        let is_input = matches!(self, Self::Input | Self::Ignored);
        let access = if is_input { Access::Read } else { Access::Write };
        operands.add_strided(name, access, format, strides, &values)
    }
}

/// α or β.
#[derive(Clone, Copy, Debug)]
pub struct Factor {
    pub value: f64,
    pub on_device: bool,
}

impl Factor {
    pub const fn on_host(value: f64) -> Self {
        Self { value, on_device: false }
    }

    pub const fn on_device(value: f64) -> Self {
        Self { value, on_device: true }
    }

    /// Libraries have special cases for zero and one. Every type represents these values exactly.
    pub fn draw() -> impl Strategy<Value = Self> {
        (select(&[1.0, 0.0, -2.0, 3.0][..]), prop::bool::weighted(0.3))
            .prop_map(|(value, on_device)| Self { value, on_device })
    }

    pub fn upload(self, operands: &Operands, format: Format) -> Outcome<Scalar> {
        let value = HostTensor::new(&[1], &[self.value]);
        Ok(match self.on_device {
            true => operands.add_input("factor", format, &value)?.tensor.buffer().into(),
            false => self.value.into(),
        })
    }
}

pub fn add_vector(
    operands: &Operands,
    name: &str,
    role: Role,
    format: Format,
    [len, increment]: [usize; 2],
) -> Outcome<(Rc<Operand>, Vector)> {
    let operand = role.add_operand(operands, name, format, [&[len], &[increment]])?;
    let vector = Vector::strided(operand.tensor.buffer(), len, increment);
    Ok((operand, vector))
}

/// The memory layout of a matrix, or of a batch of matrices.
#[derive(Clone, Copy, Debug)]
pub struct MatrixLayout {
    pub row_major: bool,
    /// Elements between one contiguous row or column and the next, and between matrices.
    pub gap: usize,
    /// Whether the matrices of a batch alternate row by row, as attention's heads do.
    pub is_interleaved: bool,
}

impl MatrixLayout {
    pub const ROW_MAJOR: Self = Self { row_major: true, gap: 0, is_interleaved: false };
    pub const COLUMN_MAJOR: Self = Self { row_major: false, ..Self::ROW_MAJOR };

    pub const fn with_gap(self, gap: usize) -> Self {
        Self { gap, ..self }
    }

    pub fn draw() -> impl Strategy<Value = Self> {
        (any::<bool>(), select(&[0, 1, 3, 8][..]), prop::bool::weighted(0.25))
            .prop_map(|(row_major, gap, is_interleaved)| Self { row_major, gap, is_interleaved })
    }

    /// The strides of the batch, the rows and the columns.
    pub fn compute_strides(self, [batch, rows, columns]: [usize; 3]) -> [usize; 3] {
        let [inner, outer] = if self.row_major { [columns, rows] } else { [rows, columns] };
        let width = (inner + self.gap).max(1);
        let leading = if self.is_interleaved { width * batch.max(1) } else { width };
        let stride = if self.is_interleaved { width } else { width * outer + self.gap };
        if self.row_major { [stride, leading, 1] } else { [stride, 1, leading] }
    }

    /// The BLAS view of a `[batch, rows, columns]` operand that has this layout.
    pub fn make_view(self, Operand { tensor, .. }: &Operand) -> Matrix {
        let [batch, rows, columns] = tensor.shape().try_into().expect("the rank is 3");
        let strides = tensor.strides();
        let matrix = match self.row_major {
            true => Matrix::row_major(tensor.buffer(), rows, columns).with_leading(strides[1]),
            false => Matrix::column_major(tensor.buffer(), rows, columns).with_leading(strides[2]),
        };
        matrix.with_batch(batch, strides[0])
    }

    pub fn add_matrix(
        self,
        operands: &Operands,
        name: &str,
        role: Role,
        format: Format,
        shape: [usize; 3],
    ) -> Outcome<(Rc<Operand>, Matrix)> {
        let operand =
            role.add_operand(operands, name, format, [&shape, &self.compute_strides(shape)])?;
        let matrix = self.make_view(&operand);
        Ok((operand, matrix))
    }
}
