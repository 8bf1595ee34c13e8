//! GEMM with an epilogue.

mod epilogue;
mod library;
pub(super) mod portable;
mod tuning;

pub use self::epilogue::Epilogue;
pub(crate) use self::portable::GemmProblem;
use self::portable::{A, B};
use super::dispatch::{Family, Problem};
use super::space::Dimension;
use super::steps::Steps;
use super::{NdTensor, Ops, validate};
use crate::basics::{DType, Result, ensure};
use crate::handles::Buffer;

impl Ops<'_> {
    /// y ← a·b through the epilogue, for a of `[…, m, k]`, b of `[…, k, n]` and y of `[…, m, n]`. The
    /// leading dimensions of a and b are broadcast to y's.
    ///
    /// a and b may also be 8-bit floats, of any format on any device. Those that it has
    /// ([OCP](crate::Capability::Fp8) or [fnuz](crate::Capability::Fp8Fnuz)) run at full speed, if both are
    /// contiguous along k and have [scales](Epilogue::with_scales).
    #[track_caller]
    pub fn matmul(
        &self,
        a: &NdTensor,
        b: &NdTensor,
        epilogue: &Epilogue,
        y: &NdTensor,
    ) -> Result<()> {
        check_matmul(a, b, y.shape())?;
        epilogue.validate([("a", Some(a)), ("b", Some(b))], y.shape(), y)?;
        self.dispatch(&GemmProblem::from_matrices([a, b, y], epilogue))
    }

    /// A GEMM for each expert of a mixture. The rows of a, `[m, k]`, are sorted by group, and
    /// group g takes the next `sizes[g]` of them times `b[g]`, where b is `[groups, k, n]`.
    ///
    /// The sizes are read when the call runs, and clamped to the remaining rows. Rows of y, `[m, n]`,
    /// past the last group keep their values. The epilogue's tensors are broadcast to
    /// `[groups, m, n]`, so a bias for each expert is `[groups, 1, n]`.
    #[track_caller]
    pub fn grouped_matmul(
        &self,
        sizes: &Buffer<u32>,
        a: &NdTensor,
        b: &NdTensor,
        epilogue: &Epilogue,
        y: &NdTensor,
    ) -> Result<()> {
        ensure!(
            [a.rank(), b.rank(), y.rank()] == [2, 3, 2] && b.shape()[0] == sizes.len(),
            InvalidArgument,
            "{0} groups need a of [m, k], b of [{0}, k, n] and y of [m, n], not {1:?}, {2:?} and {3:?}",
            sizes.len(),
            a.shape(),
            b.shape(),
            y.shape()
        );
        let shape = [sizes.len(), y.shape()[0], y.shape()[1]];
        check_matmul(a, b, &shape)?;
        epilogue.validate([("a", Some(a)), ("b", Some(b))], &shape, y)?;
        let counts = NdTensor::new(sizes, &shape[..1])?;
        validate::check_no_overlap(&[("y", Some(y))], &[], &[("the sizes", Some(&counts))])?;
        let mut problem = GemmProblem::new("corral_grouped_matmul", [a, b, y], epilogue);
        let [rows, columns, k] = get_matrix_dimensions(&problem, &shape);
        problem.set_spaces([
            &[get_batch_dimension(&problem, &shape, 0)],
            &[rows],
            &[columns],
            &[k],
        ]);
        self.dispatch(&GemmProblem { sizes: Some(sizes), ..problem })
    }
}

fn check_matmul(a: &NdTensor, b: &NdTensor, result: &[usize]) -> Result<()> {
    for (name, dtype) in [("a", a.dtype()), ("b", b.dtype())] {
        ensure!(
            validate::is_float_type(dtype) || dtype.is_fp8(),
            Unsupported,
            "{name} holds {dtype}, but matmul takes f32, f16, bf16 or an 8-bit float"
        );
    }
    let is_compatible = match (a.shape(), b.shape(), result) {
        ([a_batch @ .., m, k], [b_batch @ .., inner, n], [batch @ .., rows, columns]) => {
            (m, k, n) == (rows, inner, columns)
                && validate::is_broadcastable(a_batch, batch)
                && validate::is_broadcastable(b_batch, batch)
        }
        _ => false,
    };
    ensure!(
        is_compatible,
        InvalidArgument,
        "cannot multiply a of {:?} by b of {:?} into {result:?}",
        a.shape(),
        b.shape()
    );
    Ok(())
}

fn get_batch_dimension(problem: &GemmProblem<'_>, shape: &[usize], axis: usize) -> Dimension {
    let [a_batch, b_batch] =
        [problem.a, problem.b].map(|tensor| tensor.get_broadcast_stride(shape.len(), axis));
    problem.get_output_dimension(shape, axis).with_stride(A, a_batch).with_stride(B, b_batch)
}

/// The dimensions m, n and k.
fn get_matrix_dimensions(problem: &GemmProblem<'_>, shape: &[usize]) -> [Dimension; 3] {
    let rank = shape.len();
    let GemmProblem { a, b, .. } = problem;
    let [row_axis, column_axis] = [rank - 2, rank - 1];
    let k = Dimension::new(a.get_broadcast_extent(rank, column_axis));
    [
        problem
            .get_output_dimension(shape, row_axis)
            .with_stride(A, a.get_broadcast_stride(rank, row_axis)),
        problem
            .get_output_dimension(shape, column_axis)
            .with_stride(B, b.get_broadcast_stride(rank, column_axis)),
        k.with_stride(A, a.get_broadcast_stride(rank, column_axis))
            .with_stride(B, b.get_broadcast_stride(rank, row_axis)),
    ]
}

impl<'a> GemmProblem<'a> {
    /// y ← a·b through `epilogue`, for validated batches of matrices `[a, b, y]`.
    pub(crate) fn from_matrices(tensors: [&'a NdTensor; 3], epilogue: &'a Epilogue) -> Self {
        let mut problem = Self::new("corral_matmul", tensors, epilogue);
        let shape = tensors[2].shape();
        let [rows, columns, k] = get_matrix_dimensions(&problem, shape);
        let batch = Vec::from_iter(
            (0..shape.len() - 2).map(|axis| get_batch_dimension(&problem, shape, axis)),
        );
        // GEMMs that share b are one GEMM with more rows, if those are evenly spaced.
        let (mut merged_rows, remaining_batch): (Vec<_>, Vec<_>) =
            batch.iter().partition(|dimension| dimension.strides[B] == 0);
        merged_rows.push(rows);
        problem.set_spaces([&remaining_batch, &merged_rows, &[columns], &[k]]);
        if problem.spaces[1].rank() > 1 {
            problem.set_spaces([&batch, &[rows], &[columns], &[k]]);
        }
        problem
    }
}

impl Problem for GemmProblem<'_> {
    fn get_family(&self) -> Family {
        if self.sizes.is_some() || self.y.element_count() == 0 {
            Family::PortableOnly
        } else if self.is_vectorized_gemv() && (self.a.dtype() == DType::F32 || !self.is_plain()) {
            Family::Gemv
        } else {
            Family::Gemm
        }
    }

    fn add_library_steps(&self, steps: &mut Steps<'_>) -> Result<bool> {
        steps.add_library_gemm(self).map(|()| true)
    }

    fn add_portable_steps(&self, steps: &mut Steps<'_>) -> Result<()> {
        steps.add_portable_gemm(self)
    }
}
