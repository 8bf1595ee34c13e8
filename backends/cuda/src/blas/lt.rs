//! GEMMs that go to cuBLASLt: those with an epilogue, and small 16-bit ones.
//!
//! The host bounds the speed of small GEMMs, and cuBLAS spends much of each call choosing a
//! kernel. Here the choice is made once for each shape, by the same heuristic.

use std::ffi::c_void;
use std::mem::zeroed;
use std::sync::Arc;

use corral_core::backend::Region;
use corral_core::backend::blas::{Batch, Call, Op};
use corral_core::{DType, Error, ErrorKind, Result};
use corral_vendor::matmul::{self, Function, MatrixLayout, Operands, Plans, Problem};

use crate::error::{call, vendor_error};
use crate::sys::cublaslt::*;

/// Above this many multiplications, the GPU takes longer than the host.
const MAX_SMALL_GEMM_WORK: usize = 1 << 32;

impl dyn CublasLt {
    #[inline]
    pub fn check(&self, call: &'static str, code: cublasStatus_t) -> Result<()> {
        match code {
            CUBLAS_STATUS_SUCCESS => Ok(()),
            _ => Err(vendor_error(ErrorKind::Driver, call, code.0, "cuBLASLt failed".into())),
        }
    }
}

type Library = dyn CublasLt + 'static;
type Plan = matmul::Plan<Descriptors, cublasLtMatmulAlgo_t>;

struct Descriptors {
    matmul: cublasLtMatmulDescOpaque_t,
    layouts: [cublasLtMatrixLayoutOpaque_t; 4],
}

pub struct Lt {
    library: Arc<dyn CublasLt>,
    plans: Plans<Plan>,
}

/// `call`, if it is one for this module. With β zero, no kernel of a plain GEMM rounds twice.
fn select(call: &Call) -> Option<(Problem, Operands)> {
    let is_selected = match &call.op {
        Op::Gemm(gemm) => {
            gemm.batch == Batch::Strided(1)
                && gemm.beta == 0.0
                && matches!(call.dtype, DType::F16 | DType::BF16)
                && (gemm.m * gemm.n).saturating_mul(gemm.k) <= MAX_SMALL_GEMM_WORK
        }
        op => matches!(op, Op::Matmul(_)),
    };
    let selected = is_selected.then(|| Problem::from_call(call)).flatten();
    selected.filter(|(problem, operands)| !rounds_before_epilogue(problem, operands))
}

/// Whether cuBLASLt may round the product to 16 bits, and only then apply the epilogue. Its kernels
/// do for matrices whose columns are not aligned to 16 bytes, and on Hopper when they add in place.
fn rounds_before_epilogue(problem: &Problem, operands: &Operands) -> bool {
    let Operands { matrices: [.., c_address, d_address], scalars: [_, beta], .. } = *operands;
    let adds_in_place = beta == 1.0 && c_address == d_address;
    let has_epilogue =
        problem.bias.is_some() || beta != 0.0 || problem.function != Function::Identity;
    let is_aligned = |matrix: &MatrixLayout| {
        let bytes = [matrix.rows, matrix.leading].map(|count| count * matrix.dtype.size());
        matrix.alignment >= 16 && bytes.iter().all(|count| count.is_multiple_of(16))
    };
    problem.matrices[3].dtype != DType::F32
        && (adds_in_place || (has_epilogue && !problem.matrices.iter().all(is_aligned)))
}

fn to_pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}

impl Lt {
    pub fn new(library: Arc<dyn CublasLt>) -> Self {
        Self { library, plans: Plans::default() }
    }

    /// # Safety
    ///
    /// The context is current. `handle` is a live cuBLAS handle, which cuBLASLt accepts as its own.
    /// Every call has a workspace of the same size.
    pub unsafe fn list_algorithms(
        &mut self,
        handle: cublasLtHandle_t,
        call: &Call,
        workspace_bytes: usize,
    ) -> Vec<u64> {
        let Some((problem, operands)) = select(call) else { return Vec::new() };
        // SAFETY: the handle is live.
        let make = || unsafe {
            create_plan(&*self.library, handle, (&problem, &operands), workspace_bytes)
        };
        self.plans.get(&problem, make).map(|plan| plan.get_algorithm_ids()).unwrap_or_default()
    }

    /// Enqueues `call`, if it is one for this module and the library has a kernel for it.
    ///
    /// # Safety
    ///
    /// As for [`Self::list_algorithms`], and the core has checked the operands.
    pub unsafe fn run(
        &mut self,
        handle: cublasLtHandle_t,
        stream: cudaStream_t,
        call: &Call,
        workspace: Region,
    ) -> Result<bool> {
        let (Some((problem, operands)), library) = (select(call), &*self.library) else {
            return Ok(false);
        };
        // SAFETY: the handle is live.
        let make = || unsafe { create_plan(library, handle, (&problem, &operands), workspace.len) };
        let Some(plan) = self.plans.get(&problem, make) else { return Ok(false) };
        let Some(algorithm) = plan.find_algorithm(operands.algorithm) else { return Ok(false) };
        plan.descriptors.set_pointers(library, &operands)?;
        let Descriptors { matmul, layouts: [a_layout, b_layout, c_layout, d_layout] } =
            &mut plan.descriptors;
        let [a, b, c, d] = operands.matrices;
        let [alpha, beta] = operands.scalars.each_ref().map(to_pointer);
        // SAFETY: the plan is for these operands and a workspace of this size.
        unsafe {
            call! { library, cublasLtMatmul(
                handle, matmul, alpha, a as _, a_layout, b as _, b_layout,
                beta, c as _, c_layout, d as _, d_layout,
                &algorithm, workspace.address as _, workspace.len, stream,
            ) }
        }
        .map(|()| true)
    }
}

fn data_type(dtype: DType) -> Result<cudaDataType> {
    Ok(match dtype {
        DType::F8E4M3 => CUDA_R_8F_E4M3,
        DType::F8E5M2 => CUDA_R_8F_E5M2,
        DType::F16 => CUDA_R_16F,
        DType::BF16 => CUDA_R_16BF,
        DType::F32 => CUDA_R_32F,
        other => return Err(Error::unsupported(format_args!("{other} in cuBLASLt"))),
    })
}

impl Descriptors {
    fn new(library: &Library, problem: &Problem) -> Result<Self> {
        let epilogue = match (problem.function, problem.bias.is_some()) {
            (Function::Identity, false) => CUBLASLT_EPILOGUE_DEFAULT,
            (Function::Identity, true) => CUBLASLT_EPILOGUE_BIAS,
            (Function::Relu, false) => CUBLASLT_EPILOGUE_RELU,
            (Function::Relu, true) => CUBLASLT_EPILOGUE_RELU_BIAS,
            (Function::GeluTanh, false) => CUBLASLT_EPILOGUE_GELU,
            (Function::GeluTanh, true) => CUBLASLT_EPILOGUE_GELU_BIAS,
            (Function::Silu, _) => return Err(Error::unsupported("SiLU in cuBLASLt")),
        };
        let compute_type =
            if problem.tf32 { CUBLAS_COMPUTE_32F_FAST_TF32 } else { CUBLAS_COMPUTE_32F };
        // SAFETY: descriptors are plain integers, which the library sets in place and never points
        // into, so they may move.
        let mut descriptors: Self = unsafe { zeroed() };
        let bytes = size_of_val(&descriptors.matmul);
        // SAFETY: it has that size.
        unsafe {
            call!(
                library,
                cublasLtMatmulDescInit_internal(
                    &mut descriptors.matmul,
                    bytes,
                    compute_type,
                    CUDA_R_32F
                )
            )
        }?;
        let [a, b, _, d] = problem.matrices;
        for (name, matrix) in [(CUBLASLT_MATMUL_DESC_TRANSA, a), (CUBLASLT_MATMUL_DESC_TRANSB, b)] {
            // The values of `cublasOperation_t`.
            descriptors.set(library, name, i32::from(matrix.transposed))?;
        }
        descriptors.set(library, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
        if problem.bias.is_some() {
            descriptors.set(library, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(d.dtype)?)?;
        }
        // Releases before 12.9 refuse this.
        if let Some((true, _)) = problem.scales {
            let vectors = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            descriptors.set(library, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, vectors)?;
            descriptors.set(library, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, vectors)?;
        }
        for (layout, matrix) in descriptors.layouts.iter_mut().zip(problem.matrices) {
            let bytes = size_of_val(layout);
            let dtype = data_type(matrix.dtype)?;
            // SAFETY: it has that size.
            unsafe {
                call! { library, cublasLtMatrixLayoutInit_internal(
                    layout, bytes, dtype, matrix.rows as u64, matrix.columns as u64, matrix.leading as i64,
                ) }
            }?;
        }
        Ok(descriptors)
    }

    fn set<T>(
        &mut self,
        library: &Library,
        name: cublasLtMatmulDescAttributes_t,
        value: T,
    ) -> Result<()> {
        // SAFETY: the library checks the value's size, and copies it.
        unsafe {
            call!(
                library,
                cublasLtMatmulDescSetAttribute(
                    &mut self.matmul,
                    name,
                    to_pointer(&value),
                    size_of::<T>()
                )
            )
        }
    }

    fn set_pointers(&mut self, library: &Library, operands: &Operands) -> Result<()> {
        let names = [
            CUBLASLT_MATMUL_DESC_BIAS_POINTER,
            CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
            CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        ];
        let mut given =
            names.into_iter().zip(operands.vectors).filter(|(_, address)| *address != 0);
        given.try_for_each(|(name, address)| self.set(library, name, address))
    }
}

/// # Safety
///
/// `handle` is live.
unsafe fn create_plan(
    library: &Library,
    handle: cublasLtHandle_t,
    (problem, operands): (&Problem, &Operands),
    workspace_bytes: usize,
) -> Result<Plan> {
    // No preference tells the heuristic of these alignments, and its kernels count on them.
    let vectors = problem.bias.into_iter().chain(problem.scales.map(|(_, alignment)| alignment));
    if vectors.min().is_some_and(|alignment| alignment < 16) {
        return Err(Error::unsupported("a bias or a scale that is not aligned to 16 bytes"));
    }
    let mut descriptors = Descriptors::new(library, problem)?;
    descriptors.set_pointers(library, operands)?;
    let [a_alignment, b_alignment, c_alignment, d_alignment] =
        problem.matrices.map(|matrix| matrix.alignment);
    // A split-K GEMM is then summed in the compute type, and in a fixed order.
    let reduction = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    let [a, b, c, d] = descriptors.layouts.each_mut().map(std::ptr::from_mut);
    // SAFETY: these too are plain integers. Each attribute is given the type that the header names,
    // and the heuristic writes at most `best.len()` results.
    let best = unsafe {
        let mut preference: cublasLtMatmulPreferenceOpaque_t = zeroed();
        call!(
            library,
            cublasLtMatmulPreferenceInit_internal(&mut preference, size_of_val(&preference))
        )?;
        for (name, value, size) in [
            (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, to_pointer(&workspace_bytes), 8),
            (CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, to_pointer(&reduction), 4),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, to_pointer(&a_alignment), 4),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, to_pointer(&b_alignment), 4),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, to_pointer(&c_alignment), 4),
            (CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, to_pointer(&d_alignment), 4),
        ] {
            call!(
                library,
                cublasLtMatmulPreferenceSetAttribute(&mut preference, name, value, size)
            )?;
        }
        let mut best = vec![zeroed::<cublasLtMatmulHeuristicResult_t>(); problem.candidates];
        let mut result_count = 0;
        call! { library, cublasLtMatmulAlgoGetHeuristic(
            handle, &mut descriptors.matmul, a, b, c, d, &mut preference,
            best.len() as i32, best.as_mut_ptr(), &mut result_count,
        ) }?;
        best.truncate(result_count as usize);
        best
    };
    Ok(Plan::new(descriptors, best.iter().map(|result| result.algo), |algorithm| algorithm.data))
}
