//! GEMM.

use super::operands::{Operand, ScalarValue};
use super::{Blas, Matrix, Routine, Scalar, overlap};
use crate::backend::Region;
use crate::backend::blas::{Batch, Call, Gemm, Op};
use crate::basics::DType::{BF16, F16, F32, F64, I8, I32};
use crate::basics::{DType, Result, ensure};
use crate::engine::Operation;
use crate::operations::library::{Handle, Planned};
use crate::operations::tensor::{Family, Route, select_route};

/// Input, output and accumulator.
const TYPES: [[DType; 3]; 8] = [
    [F32, F32, F32],
    [F64, F64, F64],
    [F16, F16, F32],
    [F16, F32, F32],
    [F16, F16, F16],
    [BF16, BF16, F32],
    [BF16, F32, F32],
    [I8, I32, I32],
];

/// A validated GEMM, with a column-major C.
pub(super) struct CheckedGemm {
    pub(super) a: Operand,
    pub(super) b: Operand,
    pub(super) c: Operand,
    pub(super) k: usize,
    pub(super) compute: DType,
}

impl Blas<'_> {
    /// C ← α·A·B + β·C. With β zero, C is not read; with α zero, A and B are not.
    ///
    /// If C is a [batch](Matrix::with_batch), each of A and B is a batch as long, or one matrix for all.
    ///
    /// | A and B | C | [Accumulator](Self::with_accumulator) |
    /// |---|---|---|
    /// | f32 | f32 | f32; TF32 only if [allowed](Self::with_math) |
    /// | f64 | f64 | f64 |
    /// | f16 | f16, f32 | f32, or f16 for an f16 C |
    /// | bf16 | bf16, f32 | f32 |
    /// | i8 | i32 | i32 |
    #[track_caller]
    pub fn gemm(
        &self,
        alpha: impl Into<Scalar>,
        a: &Matrix,
        b: &Matrix,
        beta: impl Into<Scalar>,
        c: &Matrix,
    ) -> Result<()> {
        self.submit_gemm([&alpha.into().0, &beta.into().0], a, b, c)
    }

    #[track_caller]
    fn submit_gemm(
        &self,
        scalars: [&ScalarValue; 2],
        a: &Matrix,
        b: &Matrix,
        c: &Matrix,
    ) -> Result<()> {
        let mut routine = self.begin_routine("gemm", a.dtype());
        let problem = self.check_gemm(a, b, c)?;
        if routine.try_submit_gemm(&problem, scalars)? {
            return Ok(());
        }
        routine.add_gemm(&problem, scalars)?;
        routine.submit()
    }

    /// [GEMM](Self::gemm) on each triple of matrices, which may be in any buffers. Those of one shape
    /// and layout, aligned to 16 bytes, go to the library as a single call, where it takes one.
    #[track_caller]
    pub fn gemm_list(
        &self,
        alpha: impl Into<Scalar>,
        a: &[Matrix],
        b: &[Matrix],
        beta: impl Into<Scalar>,
        c: &[Matrix],
    ) -> Result<()> {
        let lengths = [a.len(), b.len(), c.len()];
        ensure!(
            lengths == [c.len(); 3],
            InvalidArgument,
            "the lists of A, B and C have {lengths:?} matrices"
        );
        let Some(first) = a.first() else { return self.stream.engine().submit_all(&[]) };
        let mut routine = self.begin_routine("gemm_list", first.dtype());
        let check = |index: usize| {
            a[index]
                .check("A", first.dtype())
                .and_then(|_| self.check_gemm(&a[index], &b[index], &c[index]))
                .map_err(|error| error.context(format_args!("in GEMM {index} of the list")))
        };
        let problems = (0..c.len()).map(check).collect::<Result<Vec<_>>>()?;
        let scalars = [&alpha.into().0, &beta.into().0];
        check_list_no_overlap(&problems, scalars)?;
        if !routine.try_add_pointer_array_gemm(&problems, scalars)? {
            problems.iter().try_for_each(|problem| routine.add_gemm(problem, scalars))?;
        }
        routine.submit()
    }

    fn check_gemm(&self, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<CheckedGemm> {
        let input = a.dtype();
        let output = c.dtype();
        let compute = self.accumulator.unwrap_or(match input {
            F64 => F64,
            I8 => I32,
            _ => F32,
        });
        ensure!(
            TYPES.contains(&[input, output, compute]),
            Unsupported,
            "gemm: unsupported types: input={input}, output={output}, accumulator={compute}"
        );
        let [(m, k), (inner, n), result] =
            [a, b, c].map(|matrix| (matrix.rows(), matrix.columns()));
        ensure!(
            k == inner && result == (m, n),
            InvalidArgument,
            "gemm cannot multiply a {m}×{k} A by a {inner}×{n} B into a {}×{} C",
            result.0,
            result.1
        );
        let batches = [a, b, c].map(Matrix::batch);
        ensure!(
            batches.iter().all(|batch| [1, c.batch()].contains(batch)),
            InvalidArgument,
            "A, B and C are batches of {batches:?}; the inputs must match C or be single"
        );
        // A row-major C is a column-major Cᵀ = Bᵀ·Aᵀ.
        let is_swapped = c.row_major;
        let a = a.check("A", input)?.transposed_if(is_swapped);
        let b = b.check("B", input)?.transposed_if(is_swapped);
        let c = c.check("C", output)?.transposed_if(is_swapped);
        c.check_no_overlap([&a, &b])?;
        let (a, b) = if is_swapped { (b, a) } else { (a, b) };
        Ok(CheckedGemm { a, b, c, k, compute })
    }
}

/// The GEMMs of a list may run concurrently, so no C may overlap any other operand.
fn check_list_no_overlap(problems: &[CheckedGemm], scalars: [&ScalarValue; 2]) -> Result<()> {
    let [alpha, beta] = [("alpha", scalars[0]), ("beta", scalars[1])]
        .map(|(name, scalar)| scalar.check(name, problems[0].compute));
    let device_scalars = [alpha?, beta?];
    let mut operands: Vec<(&Operand, bool)> =
        device_scalars.iter().flatten().map(|scalar| (scalar, false)).collect();
    operands.extend(
        problems.iter().flat_map(|CheckedGemm { a, b, c, .. }| [(a, false), (b, false), (c, true)]),
    );
    overlap::check_no_overlap(operands)
}

impl CheckedGemm {
    fn to_native(&self, alpha: f64, beta: f64, c: &Operand) -> Gemm {
        let a = self.a.to_native_matrix_or(c);
        let b = self.b.to_native_matrix_or(c);
        let Self { k, compute, .. } = *self;
        let m = c.row_count;
        let n = c.column_count;
        let batch = Batch::Strided(c.batch);
        let output = c.dtype;
        Gemm { m, n, k, alpha, a, b, beta, c: c.to_native_matrix(), batch, output, compute }
    }
}

impl Routine<'_> {
    /// Submits the GEMM if its route is one eager library call, as nearly all are. A small GEMM takes
    /// a GPU no longer than its launch, so this makes the call that its `GemmProblem` would make,
    /// without building that or a list of steps.
    fn try_submit_gemm(&self, problem: &CheckedGemm, scalars: [&ScalarValue; 2]) -> Result<bool> {
        let Self { stream, math, dtype, site, .. } = self;
        let CheckedGemm { a, b, c, .. } = problem;
        let [&ScalarValue::Host(alpha), &ScalarValue::Host(beta)] = scalars else {
            return Ok(false);
        };
        if stream.recorder.is_some()
            || c.is_empty()
            || self.needs_gemm_problem(c)
            || !self.is_routed_to_library()?
        {
            return Ok(false);
        }
        scalars[0].check("alpha", problem.compute)?;
        scalars[1].check("beta", problem.compute)?;
        let gemm = problem.to_native(alpha, beta, c);
        let uses = [a.span.read(), b.span.read(), c.span.write()];
        let context = stream.device.context();
        let mut libraries = stream.state().libraries()?;
        let call = Call { op: Op::Gemm(gemm), dtype: *dtype, math: *math };
        let plan = Handle::try_plan(&mut libraries, context, &call)?;
        if plan.is_none_or(|plan| plan.needs_own_workspace) {
            return Ok(false);
        }
        let planned = Planned(call, Region::default());
        stream.engine().enqueue_prepared(planned.work(), Some(&mut libraries), &uses, site)?;
        Ok(true)
    }

    fn add_gemm(&mut self, problem: &CheckedGemm, scalars: [&ScalarValue; 2]) -> Result<()> {
        self.add_scaled_update(
            &problem.c,
            problem.compute,
            scalars,
            None,
            |routine, alpha, beta, c| {
                let gemm = problem.to_native(alpha, beta, c);
                let is_supported = routine.library_supports(&gemm)?;
                if (routine.needs_gemm_problem(c) || !is_supported)
                    && routine.add_gemm_problem(problem, &gemm, c)?
                {
                    Ok(())
                } else if is_supported {
                    routine.add_call(Op::Gemm(gemm), [&problem.a, &problem.b], &[c])
                } else {
                    routine.add_naive_gemm(problem, &gemm, c)
                }
            },
        )
    }

    /// Whether the route of a GEMM into `c` depends on more than the device.
    #[inline]
    fn needs_gemm_problem(&self, c: &Operand) -> bool {
        self.math.tuning || (self.dtype == F32 && c.row_count.min(c.column_count) == 1)
    }

    #[inline]
    fn is_routed_to_library(&self) -> Result<bool> {
        Ok(matches!(select_route(Family::Gemm, &self.stream.device, self.math)?, Route::Library))
    }

    /// Whether `gemm` is routed to the library, and that takes it.
    fn library_supports(&self, gemm: &Gemm) -> Result<bool> {
        let call = Call { op: Op::Gemm(*gemm), dtype: self.dtype, math: self.math };
        let context = self.stream.device.context();
        Ok(self.is_routed_to_library()?
            && Handle::try_plan(&mut *self.stream.engine().libraries()?, context, &call)?.is_some())
    }

    /// Adds the whole list as one call, if it is uniform enough.
    fn try_add_pointer_array_gemm(
        &mut self,
        problems: &[CheckedGemm],
        scalars: [&ScalarValue; 2],
    ) -> Result<bool> {
        let [&ScalarValue::Host(alpha), &ScalarValue::Host(beta)] = scalars else {
            return Ok(false);
        };
        let with_tables = |problem: &CheckedGemm, [a, b, c]: [u64; 3]| {
            let mut gemm = Gemm {
                batch: Batch::Table(problems.len()),
                ..problem.to_native(alpha, beta, &problem.c)
            };
            (gemm.a.address, gemm.b.address, gemm.c.address) = (a, b, c);
            gemm
        };
        let shape = with_tables(&problems[0], [0; 3]);
        let is_uniform = problems.iter().all(|problem| {
            let is_eligible = |operand: &&Operand| {
                operand.batch == 1
                    && !operand.is_empty()
                    && operand.span.address().is_multiple_of(16)
            };
            with_tables(problem, [0; 3]) == shape
                && [&problem.a, &problem.b, &problem.c].iter().all(is_eligible)
        });
        if problems.len() < 2 || !is_uniform || !self.library_supports(&shape)? {
            return Ok(false);
        }
        let [a, b, c]: [Vec<&Operand>; 3] = [
            problems.iter().map(|problem| &problem.a).collect(),
            problems.iter().map(|problem| &problem.b).collect(),
            problems.iter().map(|problem| &problem.c).collect(),
        ];
        let addresses: Vec<u64> =
            a.iter().chain(&b).chain(&c).map(|operand| operand.span.address()).collect();
        // Written now, also while recording: the addresses never change.
        let eager = self.stream.eager();
        let table = eager.allocate_scratch(size_of_val(&addresses[..]), self.site)?;
        eager.upload_bytes(&table, bytemuck::cast_slice(&addresses), self.site)?;
        let gemm = with_tables(
            &problems[0],
            [0, 1, 2].map(|i| table.address() + i * table.len as u64 / 3),
        );
        let reads = a.iter().chain(&b).map(|input| input.span.read()).chain([table.read()]);
        let uses: Vec<_> = reads.chain(c.iter().map(|output| output.span.write())).collect();
        self.add_step(Op::Gemm(gemm), &uses)?;
        Ok(true)
    }
}
