//! The parts of BLAS that kernels of our own do, on the device.

use super::Routine;
use super::gemm::CheckedGemm;
use super::operands::{Operand, ScalarValue};
use crate::backend::blas::Triangle;
use crate::backend::blas::{Gemm, Matrix};
use crate::basics::{DType, Grid, Result};
use crate::engine::Step;
use crate::handles::{Binding, Buffer, DynBuffer};
use crate::operations::builtin::{File, strided_grid};
use crate::operations::tensor::{GemmProblem, Steps};
use crate::operations::{Args, Epilogue, NdTensor};

const KERNELS: File =
    File { name: "corral/blas.hip", text: include_str!("portable.hip"), headers: &[] };

const MISSING_IN_LIBRARY: &str = "no BLAS library has this form of the routine";

fn read(operand: Option<&Operand>) -> Option<Binding<'_>> {
    operand.map(|operand| Binding(operand.span.read()))
}

/// The strides between a matrix's rows, columns and batch entries, as `portable.hip` takes them.
fn get_strides(matrix: Matrix) -> [u64; 3] {
    let (row_stride, column_stride) =
        if matrix.transposed { (matrix.leading, 1) } else { (1, matrix.leading) };
    [row_stride, column_stride, matrix.stride].map(|stride| stride as u64)
}

/// Bᵀ, Aᵀ and Cᵀ as tensors, so that the rows of the result are contiguous. It fails for operands
/// beyond a tensor's limits.
fn view_as_tensors(problem: &CheckedGemm, gemm: &Gemm, c: &Operand) -> Result<[NdTensor; 3]> {
    let view = |operand: &Operand, matrix: Matrix, row_count, column_count| {
        let [row_stride, column_stride, batch_stride] =
            get_strides(matrix).map(|stride| stride as usize);
        NdTensor::strided(
            DynBuffer::new(Buffer::new(operand.span.clone()), operand.dtype)?,
            &[operand.batch, column_count, row_count],
            &[batch_stride, column_stride, row_stride],
        )
    };
    Ok([
        view(&problem.b, gemm.b, gemm.k, gemm.n)?,
        view(&problem.a, gemm.a, gemm.m, gemm.k)?,
        view(c, gemm.c, gemm.m, gemm.n)?,
    ])
}

impl Routine<'_> {
    /// Adds C ← α·P + β·C, where `add_product(α, β, C)` does that for host scalars.
    ///
    /// rocBLAS waits to fetch scalars that are on the device. So with those, the product goes to a
    /// temporary, and a kernel applies them.
    pub(super) fn add_scaled_update(
        &mut self,
        c: &Operand,
        compute: DType,
        [alpha, beta]: [&ScalarValue; 2],
        triangle: Option<Triangle>,
        add_product: impl FnOnce(&mut Self, f64, f64, &Operand) -> Result<()>,
    ) -> Result<()> {
        alpha.check("alpha", compute)?;
        beta.check("beta", compute)?;
        match (alpha, beta) {
            _ if c.is_empty() => Ok(()),
            (ScalarValue::Host(alpha), ScalarValue::Host(beta)) => {
                add_product(self, *alpha, *beta, c)
            }
            _ => {
                let unscaled =
                    self.allocate_temporary(compute, [c.row_count, c.column_count, c.batch])?;
                add_product(self, 1.0, 0.0, &unscaled)?;
                self.add_blend(c, compute, [alpha, beta], triangle, Some(&unscaled))
            }
        }
    }

    /// Adds C ← β·C, which with β zero does not read C.
    pub(super) fn add_scale(&mut self, c: &Operand, beta: &ScalarValue) -> Result<()> {
        self.add_blend(c, c.dtype, [&ScalarValue::Host(0.0), beta], None, None)
    }

    fn add_blend(
        &mut self,
        c: &Operand,
        compute: DType,
        [alpha, beta]: [&ScalarValue; 2],
        triangle: Option<Triangle>,
        product: Option<&Operand>,
    ) -> Result<()> {
        let device_scalars = [alpha.check("alpha", compute)?, beta.check("beta", compute)?];
        c.check_no_overlap(device_scalars.iter().flatten())?;
        let value =
            |scalar: &ScalarValue| if let ScalarValue::Host(value) = scalar { *value } else { 0.0 };
        let triangle_sign =
            triangle.map_or(0, |triangle| if triangle == Triangle::Upper { 1 } else { -1 });
        let args = (
            (Binding(c.span.write()), get_strides(c.to_native_matrix()), read(product)),
            (
                read(device_scalars[0].as_ref()),
                value(alpha),
                read(device_scalars[1].as_ref()),
                value(beta),
            ),
            triangle_sign,
        );
        self.launch("blend", compute, c, args)
    }

    /// Adds `gemm` as [`Ops::matmul`](crate::Ops::matmul) would, if that takes its types and sizes.
    pub(super) fn add_gemm_problem(
        &mut self,
        problem: &CheckedGemm,
        gemm: &Gemm,
        c: &Operand,
    ) -> Result<bool> {
        let is_eligible = gemm.compute == DType::F32 && gemm.k > 0 && gemm.alpha as f32 != 0.0;
        let Some(Ok(tensors)) = is_eligible.then(|| view_as_tensors(problem, gemm, c)) else {
            return Ok(false);
        };
        let epilogue = Epilogue::default()
            .with_alpha(gemm.alpha as f32)
            .with_residual(gemm.beta as f32, tensors[2].clone());
        let mut steps = Steps::new(self.stream, self.math, self.site);
        steps.add_problem(&GemmProblem::from_matrices(tensors.each_ref(), &epilogue))?;
        self.steps.extend(steps.list);
        Ok(true)
    }

    /// Adds a GEMM with one thread for each element of C, for what nothing else takes.
    pub(super) fn add_naive_gemm(
        &mut self,
        problem: &CheckedGemm,
        gemm: &Gemm,
        c: &Operand,
    ) -> Result<()> {
        let args = (
            (Binding(c.span.write()), get_strides(gemm.c)),
            (
                read(Some(&problem.a)),
                get_strides(gemm.a),
                read(Some(&problem.b)),
                get_strides(gemm.b),
            ),
            (gemm.k as u64, gemm.alpha, gemm.beta),
        );
        self.launch("gemm", gemm.compute, c, args)
    }

    pub(super) fn count_from_zero(&mut self, index: &Operand) -> Result<()> {
        let entry = self.stream.device.builtin(KERNELS, &[], "count_from_zero")?;
        self.steps.push(entry.step(Grid::linear(1, 1), Binding(index.span.write()), self.site)?);
        Ok(())
    }

    /// Adds a kernel with one thread for each element of `c`, whose shape it is given first.
    fn launch(&mut self, kernel: &str, compute: DType, c: &Operand, args: impl Args) -> Result<()> {
        if !c.is_empty() {
            let entry =
                self.stream.device.builtin(KERNELS, &[self.dtype, c.dtype, compute], kernel)?;
            let shape = [c.row_count, c.column_count, c.batch];
            let args = (shape.map(|extent| extent as u64), args);
            let step = entry.step(strided_grid(shape.iter().product()), args, self.site)?;
            let reason = Some(MISSING_IN_LIBRARY.into());
            self.steps.push(Step { reason, ..step });
        }
        Ok(())
    }
}
