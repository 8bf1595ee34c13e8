//! The exact bytes that each routine reads and writes.

use corral_core::backend::blas::{Batch, Call, Gemm, Matmul, Matrix, Op, Scalar, Triangle, Vector};
use corral_core::backend::{Origin, Region};
use corral_core::{Error, Result};

use crate::footprint::{Axis, Footprint};
use crate::operation::Role::{Input, Output, Update};
use crate::operation::{Operand, Role};

/// The routine's name and its operands.
pub(super) fn list_operands(
    call: &Call,
    origin: &Origin<'_>,
) -> Result<(&'static str, Vec<Operand>)> {
    let mut list =
        OperandList { size: call.dtype.size(), operands: Vec::new(), invalid_argument: None };
    let name = match call.op {
        Op::Axpy { n, alpha, x, y, .. } => {
            list.add_scalar(alpha).add_vector(x, n, Input).add_vector(y, n, Update);
            "axpy"
        }
        Op::Scal { n, alpha, x, .. } => {
            list.add_scalar(alpha).add_vector(x, n, Update);
            "scal"
        }
        Op::Copy { n, x, y, .. } => {
            list.add_vector(x, n, Input).add_vector(y, n, Output);
            "BLAS copy"
        }
        Op::Swap { n, x, y, .. } => {
            list.add_vector(x, n, Update).add_vector(y, n, Update);
            "swap"
        }
        Op::Dot { n, x, y, result, .. } => {
            list.add_vector(x, n, Input).add_vector(y, n, Input).add_value(result, Output);
            "dot"
        }
        Op::Nrm2 { n, x, result, .. } | Op::Asum { n, x, result, .. } => {
            list.add_vector(x, n, Input).add_value(result, Output);
            if matches!(call.op, Op::Nrm2 { .. }) { "nrm2" } else { "asum" }
        }
        Op::Iamax { n, x, result, .. } | Op::Iamin { n, x, result, .. } => {
            list.add_vector(x, n, Input)
                .set_element_size(size_of::<i32>())
                .add_value(result, Output);
            if matches!(call.op, Op::Iamax { .. }) { "iamax" } else { "iamin" }
        }
        Op::Gemv { m, n, alpha, a, x, beta, y, .. } => {
            let [outputs, inputs] = get_stored_shape(a, [m, n]);
            // A β on the device may turn out to be zero.
            let y_role = if let Scalar::Host(beta) = beta { get_output_role(beta) } else { Output };
            list.add_scalar(alpha).add_scalar(beta).add_vector(y, outputs, y_role);
            if alpha != Scalar::Host(0.0) {
                list.add_matrix(a, [m, n], 1, Input).add_vector(x, inputs, Input);
            }
            "gemv"
        }
        Op::Ger { m, n, alpha, x, y, a, .. } => {
            list.add_scalar(alpha).add_vector(x, m, Input).add_vector(y, n, Input).add_matrix(
                a,
                [m, n],
                1,
                Update,
            );
            "ger"
        }
        Op::Gemm(gemm) => {
            list.add_gemm(&gemm, origin);
            "gemm"
        }
        Op::Matmul(matmul) => {
            list.add_matmul(&matmul);
            "matmul"
        }
        Op::Syrk { n, k, alpha, a, beta, c, triangle, .. } => {
            if alpha != 0.0 && k > 0 {
                list.add_matrix(a, get_stored_shape(a, [n, k]), 1, Input);
            }
            list.add_triangle(c, n, triangle, false, get_output_role(beta));
            "syrk"
        }
        Op::Trsm { m, n, alpha, a, b, left, triangle, unit, .. } => {
            if alpha != 0.0 {
                list.add_triangle(a, if left { m } else { n }, triangle, unit, Input);
            }
            list.add_matrix(b, [m, n], 1, get_output_role(alpha));
            "trsm"
        }
        op => return Err(Error::unsupported(format_args!("the BLAS routine {op:?}"))),
    };
    match list.invalid_argument {
        Some(invalid_argument) => {
            fail!(InvalidArgument, "{name} was given {invalid_argument}: {:?}", call.op)
        }
        None => Ok((name, list.operands)),
    }
}

/// The role of an output that is first multiplied by `scalar`.
pub(super) fn get_output_role(scalar: f64) -> Role {
    if scalar == 0.0 { Output } else { Update }
}

/// The shape in memory of a matrix that is used with `shape`.
pub(super) fn get_stored_shape(matrix: Matrix, shape @ [rows, columns]: [usize; 2]) -> [usize; 2] {
    if matrix.transposed { [columns, rows] } else { shape }
}

pub(super) fn compute_footprint(
    matrix: Matrix,
    stored: [usize; 2],
    batch: usize,
    size: usize,
) -> Footprint {
    let axes = [
        Axis { count: stored[1], step: matrix.leading * size },
        Axis { count: batch, step: matrix.stride * size },
    ];
    Footprint::strided(Region::new(matrix.address, stored[0] * size), axes)
}

struct OperandList {
    /// The element size of the next operand.
    size: usize,
    operands: Vec<Operand>,
    /// An argument that a vendor's library would reject.
    invalid_argument: Option<&'static str>,
}

impl OperandList {
    fn set_element_size(&mut self, size: usize) -> &mut Self {
        self.size = size;
        self
    }

    fn validate(&mut self, address: u64, sizes: &[usize]) -> bool {
        if !sizes.iter().all(|size| (1..=i32::MAX as usize).contains(size)) {
            self.invalid_argument = Some("a size that is zero or needs more than 31 bits");
        } else if !address.is_multiple_of(self.size as u64) {
            self.invalid_argument = Some("a misaligned operand");
        }
        self.invalid_argument.is_none()
    }

    fn add_value(&mut self, address: u64, role: Role) -> &mut Self {
        if self.validate(address, &[]) {
            self.operands.push(Operand::new(Region::new(address, self.size), role));
        }
        self
    }

    fn add_scalar(&mut self, scalar: Scalar) -> &mut Self {
        if let Scalar::Device(address) = scalar { self.add_value(address, Input) } else { self }
    }

    fn add_vector(&mut self, vector: Vector, count: usize, role: Role) -> &mut Self {
        if self.validate(vector.address, &[count, vector.increment]) {
            let axes = [Axis { count, step: vector.increment * self.size }, Axis::ONCE];
            let footprint = Footprint::strided(Region::new(vector.address, self.size), axes);
            self.operands.push(Operand::new(footprint, role));
        }
        self
    }

    /// As in rocBLAS, this holds even for a matrix that is never read.
    fn check_leading_dimension(&mut self, matrix: Matrix, rows: usize) {
        if matrix.leading < rows.max(1) {
            self.invalid_argument = Some("a leading dimension that is less than the rows");
        }
    }

    fn add_matrix(
        &mut self,
        matrix: Matrix,
        stored: [usize; 2],
        batch: usize,
        role: Role,
    ) -> &mut Self {
        self.check_leading_dimension(matrix, stored[0]);
        if self.validate(matrix.address, &[stored[0], stored[1], matrix.leading, batch]) {
            self.operands
                .push(Operand::new(compute_footprint(matrix, stored, batch, self.size), role));
        }
        self
    }

    fn add_triangle(
        &mut self,
        matrix: Matrix,
        order: usize,
        triangle: Triangle,
        unit: bool,
        role: Role,
    ) {
        self.check_leading_dimension(matrix, order);
        if !self.validate(matrix.address, &[order, matrix.leading]) {
            return;
        }
        let get_column_region = |column: usize| {
            let rows = match triangle {
                Triangle::Upper => 0..column + usize::from(!unit),
                Triangle::Lower => column + usize::from(unit)..order,
            };
            let offset = (column * matrix.leading + rows.start) * self.size;
            Region::new(matrix.address + offset as u64, rows.len() * self.size)
        };
        let regions: Vec<_> =
            (0..order).map(get_column_region).filter(|region| region.len > 0).collect();
        if !regions.is_empty() {
            self.operands.push(Operand::new(Footprint::Listed(regions), role));
        }
    }

    fn add_matmul(&mut self, matmul: &Matmul) {
        let Gemm { m, n, k, a, b, c, output, .. } = matmul.gemm;
        let column = |list: &mut Self, address, len| {
            if list.validate(address, &[len]) {
                list.operands.push(Operand::new(Region::new(address, len * list.size), Input));
            }
        };
        self.add_matrix(a, get_stored_shape(a, [m, k]), 1, Input);
        self.set_element_size(matmul.b_type.size()).add_matrix(
            b,
            get_stored_shape(b, [k, n]),
            1,
            Input,
        );
        for (address, len) in matmul.scales.into_iter().flatten().zip([m, n]) {
            column(
                self.set_element_size(size_of::<f32>()),
                address,
                if matmul.scales_are_vectors { len } else { 1 },
            );
        }
        self.set_element_size(output.size());
        if let Some(bias) = matmul.bias {
            column(self, bias, m);
        }
        match matmul.residual {
            Some(residual) if residual == c => self.add_matrix(c, [m, n], 1, Update),
            Some(residual) => {
                self.add_matrix(residual, [m, n], 1, Input).add_matrix(c, [m, n], 1, Output)
            }
            None => self.add_matrix(c, [m, n], 1, Output),
        };
    }

    fn add_gemm(&mut self, gemm: &Gemm, origin: &Origin<'_>) {
        let Gemm { m, n, k, alpha, a, b, beta, c, .. } = *gemm;
        let a_shape = get_stored_shape(a, [m, k]);
        let b_shape = get_stored_shape(b, [k, n]);
        self.check_leading_dimension(a, a_shape[0]);
        self.check_leading_dimension(b, b_shape[0]);
        self.check_leading_dimension(c, m);
        match gemm.batch {
            Batch::Strided(batch) => {
                if alpha != 0.0 && k > 0 {
                    self.add_matrix(a, a_shape, batch, Input).add_matrix(b, b_shape, batch, Input);
                }
                self.set_element_size(gemm.output.size()).add_matrix(
                    c,
                    [m, n],
                    batch,
                    get_output_role(beta),
                );
            }
            // The matrices are known only once the tables can be read.
            Batch::Table(batch) => {
                for table in [a, b, c] {
                    if self
                        .set_element_size(size_of::<u64>())
                        .validate(table.address, &[m, n, batch])
                    {
                        let region = Region::new(table.address, batch * self.size);
                        self.operands.push(Operand::new(region, Input));
                    }
                }
                self.operands.extend(origin.touches.iter().map(Operand::from_touch));
            }
            _ => self.invalid_argument = Some("an unknown kind of batch"),
        }
    }
}
