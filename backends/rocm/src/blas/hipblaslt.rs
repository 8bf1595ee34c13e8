//! GEMMs that go to hipBLASLt: those with an epilogue, and 16-bit ones where rocBLAS is slow.

use std::ffi::c_void;
use std::ptr;

use corral_core::backend::Region;
use corral_core::backend::blas::{Call, Op};
use corral_core::{DType, Error, Result};
use corral_dialect::amd::Family;
use corral_vendor::matmul::{self, Function, Operands, Plans, Problem};

use super::tensile;
use crate::hip::{Gpu, pointer};
use crate::vendor::Handle;
use crate::vendor::hipblaslt::*;

/// rocBLAS reaches 4 to 7 TFLOP/s in f16 on these, and hipBLASLt 13 to 32:
/// <https://github.com/ROCm/legacy-rocm-build/issues/4566>.
const SLOW_IN_ROCBLAS: Option<Family> = Some(Family::Rdna35);

/// rocBLAS is the faster on these, so only tuning tries hipBLASLt.
const FAST_IN_ROCBLAS: Option<Family> = Some(Family::Rdna3);

/// Whether hipBLASLt may serve this GPU. It loads the kernels of the first processor that uses it,
/// and of no other in the process.
pub(super) fn claim_library(gpu: &Gpu) -> bool {
    let processor = gpu.target.processor();
    gpu.libraries.hipblaslt_processor.get_or_init(|| processor.to_owned()) == processor
}

/// Whether this GPU's plain 16-bit GEMMs go to hipBLASLt. A user who sets `ROCBLAS_USE_HIPBLASLT`
/// has chosen the library, so every GEMM is then left to rocBLAS.
pub(super) fn handles_gemms(gpu: &Gpu) -> bool {
    gpu.target.family() == SLOW_IN_ROCBLAS
        && gpu.libraries.environment.variable("ROCBLAS_USE_HIPBLASLT").is_none()
}

/// `call`, if this GPU should give it to hipBLASLt. It has no deterministic mode.
pub(super) fn select(gpu: &Gpu, call: &Call) -> Option<(Problem, Operands)> {
    let is_selected = match call.op {
        _ if call.math.deterministic => false,
        Op::Gemm(gemm) => {
            matches!(call.dtype, DType::F16 | DType::BF16)
                && gemm.output == call.dtype
                && handles_gemms(gpu)
        }
        Op::Matmul(_) => call.math.tuning || gpu.target.family() != FAST_IN_ROCBLAS,
        _ => false,
    };
    let selected = is_selected.then(|| Problem::from_call(call)).flatten();
    selected.filter(|(problem, _)| get_epilogue(problem).is_ok())
}

type Plan = matmul::Plan<Descriptors, hipblasLtMatmulAlgo_t>;

pub(super) struct Hipblaslt {
    api: &'static dyn Api,
    raw: Handle<c_void>,
    plans: Plans<Plan>,
}

impl Hipblaslt {
    /// A handle of the current device, if the library is installed and has kernels for it.
    pub(super) fn open(gpu: &Gpu) -> Result<Option<Self>> {
        let environment = &gpu.libraries.environment;
        let library = (gpu.release >= (7, 0)).then(|| gpu.libraries.hipblaslt().ok()).flatten();
        let library = library.filter(|library| {
            tensile::has_hipblaslt_kernels(environment, &library.path, &gpu.target)
        });
        let Some(library) = library.filter(|_| claim_library(gpu)) else { return Ok(None) };
        let api = &*library.api;
        let creation = gpu.begin_handle_creation("hipBLASLt")?;
        let mut raw = ptr::null_mut();
        // SAFETY: it writes one handle.
        unsafe { call!(api, hipblasLtCreate(&mut raw)) }?;
        let hipblaslt = Self { api, raw: Handle(raw), plans: Plans::default() };
        match creation.finish() {
            Ok(()) => Ok(Some(hipblaslt)),
            Err(error) => {
                if gpu.can_destroy_handles() {
                    // SAFETY: the handle was never used, and the device is not lost.
                    unsafe { hipblaslt.destroy() };
                }
                Err(error)
            }
        }
    }

    /// The workspace is as large in every call.
    pub(super) fn plan(
        &mut self,
        problem: &Problem,
        operands: &Operands,
        workspace_bytes: usize,
    ) -> Option<&mut Plan> {
        self.plans.get(problem, || {
            let descriptors = Descriptors::new(self.api, problem)?;
            descriptors.set_pointers(operands)?;
            let best =
                descriptors.query_heuristic(self.raw.0, problem.candidates, workspace_bytes)?;
            Ok(Plan::new(descriptors, best.into_iter(), |algorithm| algorithm.data))
        })
    }

    /// Enqueues a [selected](select) GEMM, if the library has a kernel for it.
    ///
    /// # Safety
    ///
    /// As for [`corral_core::backend::Blas::run`].
    #[rustfmt::skip] // Each line is a group of arguments.
    pub(super) unsafe fn try_run(&mut self, (problem, operands): &(Problem, Operands), workspace: Region, stream: hipStream_t) -> Result<bool> {
        let api = self.api;
        let handle = self.raw.0;
        let Some(plan) = self.plan(problem, operands, workspace.len) else { return Ok(false) };
        let Some(algorithm) = plan.find_algorithm(operands.algorithm) else { return Ok(false) };
        plan.descriptors.set_pointers(operands)?;
        let [alpha, beta] = operands.scalars.each_ref().map(|scalar| ptr::from_ref(scalar).cast());
        let [a, b, c, d] = operands.matrices.map(pointer);
        let [a_layout, b_layout, c_layout, d_layout] = plan.descriptors.layouts;
        // SAFETY: the descriptors are live, the scalars last for the call, C may be D, and the
        // caller guarantees the validity of the memory.
        unsafe {
            call!(api, hipblasLtMatmul(
                handle, plan.descriptors.matmul,
                alpha, a, a_layout, b, b_layout,
                beta, c, c_layout, d, d_layout,
                &algorithm, pointer(workspace.address), workspace.len, stream,
            ))
        }?;
        Ok(true)
    }

    /// # Safety
    ///
    /// The handle is idle, and its device is not lost: hipBLASLt exits the process if it cannot
    /// free its memory.
    pub(super) unsafe fn destroy(self) {
        // SAFETY: the handle is live, and the caller guarantees the other conditions.
        unsafe { self.api.hipblasLtDestroy(self.raw.0) };
    }
}

fn data_type(dtype: DType) -> Result<hipDataType> {
    Ok(match dtype {
        DType::F8E4M3 => hipDataType::HIP_R_8F_E4M3,
        DType::F8E5M2 => hipDataType::HIP_R_8F_E5M2,
        DType::F8E4M3Fnuz => hipDataType::HIP_R_8F_E4M3_FNUZ,
        DType::F8E5M2Fnuz => hipDataType::HIP_R_8F_E5M2_FNUZ,
        DType::F16 => hipDataType::HIP_R_16F,
        DType::BF16 => hipDataType::HIP_R_16BF,
        DType::F32 => hipDataType::HIP_R_32F,
        other => return Err(Error::unsupported(format_args!("{other} in hipBLASLt"))),
    })
}

fn get_epilogue(problem: &Problem) -> Result<hipblasLtEpilogue_t> {
    use hipblasLtEpilogue_t as Epilogue;
    let [plain, with_bias] = match problem.function {
        Function::Identity => {
            [Epilogue::HIPBLASLT_EPILOGUE_DEFAULT, Epilogue::HIPBLASLT_EPILOGUE_BIAS]
        }
        Function::Relu => return Err(Error::unsupported("hipBLASLt's ReLU, which maps NaN to 0")),
        Function::GeluTanh => {
            [Epilogue::HIPBLASLT_EPILOGUE_GELU, Epilogue::HIPBLASLT_EPILOGUE_GELU_BIAS]
        }
        Function::Silu => {
            [Epilogue::HIPBLASLT_EPILOGUE_SWISH_EXT, Epilogue::HIPBLASLT_EPILOGUE_SWISH_BIAS_EXT]
        }
    };
    Ok(if problem.bias.is_some() { with_bias } else { plain })
}

/// The host objects that describe one GEMM. Those not made yet are null.
pub(super) struct Descriptors {
    api: &'static dyn Api,
    matmul: hipblasLtMatmulDesc_t,
    layouts: [hipblasLtMatrixLayout_t; 4],
}

// SAFETY: they are plain host memory, tied to no thread.
unsafe impl Send for Descriptors {}

type Attribute = hipblasLtMatmulDescAttributes_t;

impl Descriptors {
    #[rustfmt::skip] // Each line is a group of arguments.
    fn new(api: &'static dyn Api, problem: &Problem) -> Result<Self> {
        use hipblasLtMatrixLayoutAttribute_t as Layout;
        let mut descriptors = Self { api, matmul: ptr::null_mut(), layouts: [ptr::null_mut(); 4] };
        let compute_type = match problem.tf32 {
            true => hipblasComputeType_t::HIPBLAS_COMPUTE_32F_FAST_TF32,
            false => hipblasComputeType_t::HIPBLAS_COMPUTE_32F,
        };
        // SAFETY: it writes one descriptor.
        unsafe { call!(api, hipblasLtMatmulDescCreate(&mut descriptors.matmul, compute_type, hipDataType::HIP_R_32F)) }?;
        let [a, b, _, d] = problem.matrices;
        for (name, input) in [(Attribute::HIPBLASLT_MATMUL_DESC_TRANSA, a), (Attribute::HIPBLASLT_MATMUL_DESC_TRANSB, b)] {
            descriptors.set(name, if input.transposed { hipblasOperation_t::HIPBLAS_OP_T } else { hipblasOperation_t::HIPBLAS_OP_N })?;
        }
        descriptors.set(Attribute::HIPBLASLT_MATMUL_DESC_EPILOGUE, get_epilogue(problem)?)?;
        if problem.bias.is_some() {
            descriptors.set(Attribute::HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(d.dtype)?)?;
        }
        if let Some((true, _)) = problem.scales {
            let vectors = hipblasLtMatmulMatrixScale_t::HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
            descriptors.set(Attribute::HIPBLASLT_MATMUL_DESC_A_SCALE_MODE, vectors)?;
            descriptors.set(Attribute::HIPBLASLT_MATMUL_DESC_B_SCALE_MODE, vectors)?;
        }
        for (layout, matrix) in descriptors.layouts.iter_mut().zip(problem.matrices) {
            let dtype = data_type(matrix.dtype)?;
            let batch = problem.batch as i32;
            let stride = matrix.stride as i64;
            // SAFETY: `Create` writes one descriptor, and each value has its attribute's type.
            unsafe {
                call!(api, hipblasLtMatrixLayoutCreate(
                    layout, dtype, matrix.rows as u64, matrix.columns as u64, matrix.leading as i64,
                ))?;
                call!(api, hipblasLtMatrixLayoutSetAttribute(
                    *layout, Layout::HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, (&raw const batch).cast(), 4,
                ))?;
                call!(api, hipblasLtMatrixLayoutSetAttribute(
                    *layout, Layout::HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, (&raw const stride).cast(), 8,
                ))?;
            }
        }
        Ok(descriptors)
    }

    fn set<T>(&self, name: Attribute, value: T) -> Result<()> {
        let value = (&raw const value).cast();
        let bytes = size_of::<T>();
        // SAFETY: the descriptor is live. The library checks the value's size, and copies it.
        unsafe { call!(self.api, hipblasLtMatmulDescSetAttribute(self.matmul, name, value, bytes)) }
    }

    fn set_pointers(&self, operands: &Operands) -> Result<()> {
        let names = [
            Attribute::HIPBLASLT_MATMUL_DESC_BIAS_POINTER,
            Attribute::HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER,
            Attribute::HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        ];
        let mut given =
            names.into_iter().zip(operands.vectors).filter(|(_, address)| *address != 0);
        given.try_for_each(|(name, address)| self.set(name, address))
    }

    /// The library's first choices among the kernels that fit in the workspace. It returns an error
    /// for a GEMM that it has no kernel for.
    #[rustfmt::skip] // Each line is a group of arguments.
    fn query_heuristic(&self, handle: hipblasLtHandle_t, max_count: usize, workspace_bytes: usize) -> Result<Vec<hipblasLtMatmulAlgo_t>> {
        let api = self.api;
        let [a, b, c, d] = self.layouts;
        let bytes = workspace_bytes as u64;
        let limit = hipblasLtMatmulPreferenceAttributes_t::HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
        let mut preference = ptr::null_mut();
        let mut count = 0;
        let mut best = vec![hipblasLtMatmulHeuristicResult_t::default(); max_count];
        // SAFETY: the descriptors are live, the attribute is a 64-bit integer, and `best` has
        // `max_count` elements.
        unsafe {
            call!(api, hipblasLtMatmulPreferenceCreate(&mut preference))?;
            let query_result = call!(api, hipblasLtMatmulPreferenceSetAttribute(
                preference, limit, (&raw const bytes).cast(), size_of_val(&bytes),
            )).and_then(|()| call!(api, hipblasLtMatmulAlgoGetHeuristic(
                handle, self.matmul, a, b, c, d, preference,
                max_count as i32, best.as_mut_ptr(), &mut count,
            )));
            api.hipblasLtMatmulPreferenceDestroy(preference);
            query_result?;
        }
        Ok(best.iter().take(count as usize).map(|result| result.algo).collect())
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: each is live, and queued work does not refer to it.
        unsafe {
            if !self.matmul.is_null() {
                self.api.hipblasLtMatmulDescDestroy(self.matmul);
            }
            for layout in self.layouts.into_iter().filter(|layout| !layout.is_null()) {
                self.api.hipblasLtMatrixLayoutDestroy(layout);
            }
        }
    }
}
