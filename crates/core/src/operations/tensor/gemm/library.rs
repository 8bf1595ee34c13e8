//! Lowers a GEMM to calls of the BLAS library.

use super::portable::{A, B, BIAS, RESIDUAL, RESULT, SCALE_A, SCALE_B};
use super::{Epilogue, GemmProblem};
use crate::backend::activation::Activation;
use crate::backend::blas::{Batch, Call, Gemm, Matmul, Matrix, Op};
use crate::basics::{DType, Result};
use crate::engine::Uses;
use crate::operations::NdTensor;
use crate::operations::library::{Handle, Planned};
use crate::operations::tensor::space::{Dimension, Space};
use crate::operations::tensor::steps::Steps;
use crate::operations::tensor::validate;

/// Indices of [`GemmProblem::spaces`].
const M: usize = 1;
const N: usize = 2;
const K: usize = 3;

impl GemmProblem<'_> {
    /// An operand as a column-major matrix whose rows and columns are these spaces, if it is one.
    fn to_matrix(&self, operand: usize, [rows, columns]: [usize; 2]) -> Option<Matrix> {
        let [batch, rows, columns] =
            [0, rows, columns].map(|space| self.spaces[space].get_fastest_dimension());
        let address = self.list_tensors()[operand]?.span().address();
        let stride = batch.strides[operand] as usize;
        let describe = |inner: Dimension, outer: Dimension, transposed| {
            let leading =
                if outer.extent == 1 { inner.extent } else { outer.strides[operand] as usize };
            let is_contiguous = inner.extent == 1 || inner.strides[operand] == 1;
            let matrix = Matrix { address, leading, transposed, stride };
            (is_contiguous && leading >= inner.extent).then_some(matrix)
        };
        describe(rows, columns, false).or_else(|| describe(columns, rows, true))
    }

    /// α·a·b, with C's rows along `rows`. A row-major y is a column-major yᵀ = bᵀ·aᵀ, with rows
    /// along N.
    fn to_gemm(&self, rows: usize) -> Option<Gemm> {
        let (columns, [left, right]) = if rows == N { (M, [B, A]) } else { (N, [A, B]) };
        let counts = self.spaces.each_ref().map(Space::count);
        let gemm = Gemm {
            m: counts[rows],
            n: counts[columns],
            k: counts[K],
            alpha: self.epilogue.alpha.into(),
            a: self.to_matrix(left, [rows, K])?,
            b: self.to_matrix(right, [K, columns])?,
            beta: 0.0,
            c: self.to_matrix(RESULT, [rows, columns]).filter(|c| !c.transposed)?,
            batch: Batch::Strided(counts[0]),
            output: self.y.dtype(),
            compute: DType::F32,
        };
        (self.spaces[0].rank() <= 1 && gemm.k > 0 && gemm.alpha != 0.0).then_some(gemm)
    }

    /// Whether it is y ← α·a·b + β·y in types that BLAS has, as `blas().gemm` would give it.
    pub(super) fn is_plain(&self) -> bool {
        let Self { a, b, y, epilogue, .. } = *self;
        let is_y = |residual: &NdTensor| {
            residual.dtype() == y.dtype() && validate::is_same_view(y, residual)
        };
        matches!(&epilogue.tensors, [None, None, None, residual] if residual.iter().all(is_y))
            && epilogue.function.is_none()
            && a.dtype() == b.dtype()
            && !a.dtype().is_fp8()
            && [a.dtype(), DType::F32].contains(&y.dtype())
    }

    /// The GEMM and its epilogue as one call, if they have the form that the libraries take.
    pub(super) fn to_matmul(&self) -> Option<Matmul> {
        let gemm = self.to_gemm(N)?;
        let tensors = self.list_tensors();
        let [_, rows, columns, _] = self.spaces.each_ref().map(Space::get_fastest_dimension);
        // The address of an operand that has this type, and these strides along rows and columns.
        let find_vector = |operand: usize, dtype, [row_stride, column_stride]: [i64; 2]| {
            let has_stride =
                |along: Dimension, stride| along.extent == 1 || along.strides[operand] == stride;
            let tensor = tensors[operand].filter(|tensor| tensor.dtype() == dtype)?;
            (has_stride(rows, row_stride) && has_stride(columns, column_stride))
                .then(|| tensor.span().address())
        };
        let find_scales = |b_strides, a_strides| {
            let b_scale = find_vector(SCALE_B, DType::F32, b_strides)?;
            Some([b_scale, find_vector(SCALE_A, DType::F32, a_strides)?])
        };
        let scalar_scales = find_scales([0, 0], [0, 0]);
        let vector_scales = find_scales([0, 1], [1, 0]);
        let residual = self.to_matrix(RESIDUAL, [N, M]).filter(|residual| {
            !residual.transposed && tensors[RESIDUAL].map(NdTensor::dtype) == Some(gemm.output)
        });
        let matmul = Matmul {
            gemm: Gemm { beta: self.epilogue.beta.into(), ..gemm },
            b_type: self.a.dtype(),
            scales: scalar_scales.or(vector_scales),
            scales_are_vectors: scalar_scales.is_none() && vector_scales.is_some(),
            bias: find_vector(BIAS, gemm.output, [0, 1]),
            residual,
            activation: self.epilogue.get_library_activation()?,
            algorithm: 0,
        };
        let has_all_operands = matmul.scales.is_some() == tensors[SCALE_A].is_some()
            && matmul.bias.is_some() == tensors[BIAS].is_some()
            && matmul.residual.is_some() == tensors[RESIDUAL].is_some();
        let has_library_types = match [self.a.dtype(), self.b.dtype()] {
            [a, b] if a.is_fp8() && b.is_fp8() => true,
            [a, b] => a == b && [a, DType::F32].contains(&gemm.output) && matmul.scales.is_none(),
        };
        // The libraries approximate tanh and exp, with errors that only a 16-bit result hides.
        let is_accurate =
            matches!(matmul.activation, None | Some(Activation::Relu)) || gemm.output != DType::F32;
        (has_all_operands && has_library_types && is_accurate && gemm.batch == Batch::Strided(1))
            .then_some(matmul)
    }

    fn get_uses(&self) -> Uses<'_> {
        let tensors = self.list_tensors().into_iter().enumerate();
        let spans = tensors.filter_map(|(index, tensor)| Some((index, tensor?.span())));
        spans
            .map(|(index, span)| if index == RESULT { span.write() } else { span.read() })
            .collect()
    }
}

impl Steps<'_> {
    /// Adds `problem` on the BLAS library, with the algorithm that it or tuning prefers.
    pub(super) fn add_library_gemm(&mut self, problem: &GemmProblem<'_>) -> Result<()> {
        let matmul =
            (self.math.tuning || !problem.is_plain()).then(|| problem.to_matmul()).flatten();
        let mut algorithms = Vec::new();
        if let Some(matmul) = matmul {
            let call = Call { op: Op::Matmul(matmul), dtype: problem.b.dtype(), math: self.math };
            let mut libraries = self.stream.engine().libraries()?;
            let plan = Handle::try_plan(&mut libraries, self.stream.device.context(), &call)?;
            algorithms = plan.map(|plan| plan.algorithms).unwrap_or_default();
        }
        let algorithm = match self.math.tuning && !algorithms.is_empty() {
            true => self.select_tuned_algorithm(problem, &algorithms)?,
            false => algorithms.first().copied(),
        };
        self.add_gemm_with_algorithm(problem, algorithm)
    }

    /// Adds the fused call with one of the library's algorithms. With none, adds a plain GEMM and
    /// then the epilogue, or failing that the portable kernel.
    pub(super) fn add_gemm_with_algorithm(
        &mut self,
        problem: &GemmProblem<'_>,
        algorithm: Option<u64>,
    ) -> Result<()> {
        if let Some(algorithm) = algorithm {
            let matmul = problem.to_matmul().expect("only a fused call has algorithms");
            let op = Op::Matmul(Matmul { algorithm, ..matmul });
            let call = Call { op, dtype: problem.b.dtype(), math: self.math };
            return self.push_blas_call(call, problem, 0);
        }
        if problem.is_plain() && self.add_plain_gemm(problem)? {
            return Ok(());
        }
        self.reason = Some("the BLAS library has no single call for this GEMM".into());
        let GemmProblem { a, b, y, epilogue, .. } = *problem;
        let [a, b] = [self.widen_fp8(a)?, self.widen_fp8(b)?];
        let widened = GemmProblem::from_matrices([&a, &b, y], epilogue);
        if a.dtype() != b.dtype() {
            return self.add_portable_gemm(&widened);
        }
        if !problem.is_plain() && widened.is_plain() && self.add_plain_gemm(&widened)? {
            return Ok(());
        }
        let accumulator = self.allocate_scratch(DType::F32, y.shape(), (0..y.rank()).rev())?;
        let identity = Epilogue::default();
        match self.add_plain_gemm(&GemmProblem::from_matrices([&a, &b, &accumulator], &identity))? {
            true => self.add_epilogue(epilogue, &accumulator, y),
            false => self.add_portable_gemm(&widened),
        }
    }

    /// An 8-bit tensor as bf16, which holds it exactly.
    fn widen_fp8(&mut self, tensor: &NdTensor) -> Result<NdTensor> {
        if !tensor.dtype().is_fp8() {
            return Ok(tensor.clone());
        }
        let widened = self.allocate_scratch(DType::BF16, tensor.shape(), tensor.order())?;
        self.add_copy(tensor, &widened).map(|()| widened)
    }

    /// Adds a [plain](GemmProblem::is_plain) problem, unless the library lacks or declines it.
    fn add_plain_gemm(&mut self, problem: &GemmProblem<'_>) -> Result<bool> {
        let Some(gemm) = problem.to_gemm(N).or_else(|| problem.to_gemm(M)) else {
            return Ok(false);
        };
        let op = Op::Gemm(Gemm { beta: problem.epilogue.beta.into(), ..gemm });
        let call = Call { op, dtype: problem.b.dtype(), math: self.math };
        let context = self.stream.device.context();
        let plan = Handle::try_plan(&mut *self.stream.engine().libraries()?, context, &call)?;
        let Some(plan) = plan else { return Ok(false) };
        self.push_blas_call(call, problem, plan.get_scratch_bytes()).map(|()| true)
    }

    fn push_blas_call(
        &mut self,
        call: Call,
        problem: &GemmProblem<'_>,
        scratch_bytes: usize,
    ) -> Result<()> {
        let uses = problem.get_uses();
        self.list.push(Planned::create_blas_step(
            self.stream,
            call,
            &uses,
            scratch_bytes,
            self.site,
        )?);
        Ok(())
    }
}
