//! A compiler that always yields the same kernels, and a rocBLAS and an MIOpen that only log.

use super::{Mocks, State, Work, image, write_text};
use crate::vendor::miopen::miopenConvSolution_t;

pub(super) fn set_behavior(mocks: &mut Mocks) {
    compiler(mocks);
    rocblas(mocks);
    hipblaslt(mocks);
    miopen(mocks);
}

fn compiler(mocks: &mut Mocks) {
    set_behavior!(mocks.comgr, mocks.state, |state| {
        expect_amd_comgr_get_version(major, minor) => (*major, *minor) = (3, 0);
        expect_amd_comgr_get_isa_metadata(_, _) => ();
        expect_amd_comgr_destroy_metadata(_) => ();
    });
    set_behavior!(mocks.hiprtc, mocks.state, |state| {
        expect_hiprtcGetErrorString(_) => ();
        expect_hiprtcCreateProgram(out, _, _, _, _, _) => *out = state.create("program");
        expect_hiprtcDestroyProgram(program) => state.destroy("program", *program);
        expect_hiprtcCompileProgram(_, _, _) => ();
        expect_hiprtcGetProgramLogSize(_, size) => *size = 4;
        expect_hiprtcGetProgramLog(_, out) => write_text(out, "log");
        expect_hiprtcGetCodeSize(_, size) => *size = compiled(state).len();
        expect_hiprtcGetCode(_, out) => {
            let image = compiled(state);
            out.copy_from(image.as_ptr().cast(), image.len());
        };
    });
}

fn compiled(state: &State) -> Vec<u8> {
    state.compiled.clone().unwrap_or_else(|| image::axpy("gfx942"))
}

fn rocblas(mocks: &mut Mocks) {
    set_behavior!(mocks.rocblas, mocks.state, |state| {
        expect_rocblas_status_to_string(_) => ();
        expect_rocblas_get_version_string(out, _) => write_text(out, "5.2.0");
        expect_rocblas_create_handle(out) => *out = create_handle(state, "rocBLAS handle");
        expect_rocblas_destroy_handle(handle) => state.destroy("rocBLAS handle", handle);
        expect_rocblas_set_stream(handle, stream) => state.object(handle).stream = stream.addr();
        expect_rocblas_get_stream(handle, out) => *out = state.object(handle).stream as _;
        expect_rocblas_set_workspace(handle, _, bytes) => state.object(handle).bytes = bytes;
        expect_rocblas_start_device_memory_size_query(handle) => _ = state.queried.insert(handle.addr());
        expect_rocblas_stop_device_memory_size_query(handle, out) => {
            state.queried.remove(&handle.addr());
            *out = state.blas_workspace_bytes;
        };
        expect_rocblas_set_pointer_mode(_, _) => ();
        expect_rocblas_set_atomics_mode(_, _) => ();
        expect_rocblas_set_math_mode(_, _) => ();
        expect_rocblas_get_pointer_mode(_, out) => (*out).0 = 0;
        expect_rocblas_get_atomics_mode(_, out) => (*out).0 = 0;
        expect_rocblas_get_math_mode(_, out) => (*out).0 = 0;
        expect_rocblas_sscal(h, _, _, _, _) => run(state, h, "rocblas_sscal");
        expect_rocblas_dscal(h, _, _, _, _) => run(state, h, "rocblas_dscal");
        expect_rocblas_scopy(h, _, _, _, _, _) => run(state, h, "rocblas_scopy");
        expect_rocblas_dcopy(h, _, _, _, _, _) => run(state, h, "rocblas_dcopy");
        expect_rocblas_sdot(h, _, _, _, _, _, _) => run(state, h, "rocblas_sdot");
        expect_rocblas_ddot(h, _, _, _, _, _, _) => run(state, h, "rocblas_ddot");
        expect_rocblas_sswap(h, _, _, _, _, _) => run(state, h, "rocblas_sswap");
        expect_rocblas_dswap(h, _, _, _, _, _) => run(state, h, "rocblas_dswap");
        expect_rocblas_saxpy(h, _, _, _, _, _, _) => run(state, h, "rocblas_saxpy");
        expect_rocblas_daxpy(h, _, _, _, _, _, _) => run(state, h, "rocblas_daxpy");
        expect_rocblas_sasum(h, _, _, _, _) => run(state, h, "rocblas_sasum");
        expect_rocblas_dasum(h, _, _, _, _) => run(state, h, "rocblas_dasum");
        expect_rocblas_snrm2(h, _, _, _, _) => run(state, h, "rocblas_snrm2");
        expect_rocblas_dnrm2(h, _, _, _, _) => run(state, h, "rocblas_dnrm2");
        expect_rocblas_isamax(h, _, _, _, _) => run(state, h, "rocblas_isamax");
        expect_rocblas_idamax(h, _, _, _, _) => run(state, h, "rocblas_idamax");
        expect_rocblas_isamin(h, _, _, _, _) => run(state, h, "rocblas_isamin");
        expect_rocblas_idamin(h, _, _, _, _) => run(state, h, "rocblas_idamin");
        expect_rocblas_sgemv(h, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_sgemv");
        expect_rocblas_dgemv(h, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_dgemv");
        expect_rocblas_sger(h, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_sger");
        expect_rocblas_dger(h, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_dger");
        expect_rocblas_ssyrk(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_ssyrk");
        expect_rocblas_dsyrk(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_dsyrk");
        expect_rocblas_strsm(h, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_strsm");
        expect_rocblas_dtrsm(h, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_dtrsm");
        expect_rocblas_gemm_ex(h, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_gemm_ex");
        expect_rocblas_gemm_batched_ex(h, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_gemm_batched_ex");
        expect_rocblas_gemm_strided_batched_ex(h, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "rocblas_gemm_strided_batched_ex");
    });
}

fn hipblaslt(mocks: &mut Mocks) {
    set_behavior!(mocks.hipblaslt, mocks.state, |state| {
        expect_hipblasLtCreate(out) => *out = create_handle(state, "hipBLASLt handle");
        expect_hipblasLtDestroy(handle) => state.destroy("hipBLASLt handle", handle);
        expect_hipblasLtMatrixLayoutCreate(out, _, _, _, _) => *out = state.create("layout");
        expect_hipblasLtMatrixLayoutDestroy(descriptor) => state.destroy("layout", descriptor);
        expect_hipblasLtMatrixLayoutSetAttribute(_, _, _, _) => ();
        expect_hipblasLtMatmulDescCreate(out, _, _) => *out = state.create("product");
        expect_hipblasLtMatmulDescDestroy(descriptor) => state.destroy("product", descriptor);
        expect_hipblasLtMatmulDescSetAttribute(_, _, _, _) => ();
        expect_hipblasLtMatmulPreferenceCreate(out) => *out = state.create("preference");
        expect_hipblasLtMatmulPreferenceDestroy(descriptor) => state.destroy("preference", descriptor);
        expect_hipblasLtMatmulPreferenceSetAttribute(_, _, _, _) => ();
        expect_hipblasLtMatmulAlgoGetHeuristic(_, _, _, _, _, _, _, _, _, count) => *count = 1;
        expect_hipblasLtMatmul(_, _, _, _, _, _, _, _, _, _, _, _, _, _, _, stream) => {
            state.enqueue(stream, Work::Library { function: "hipblasLtMatmul" });
        };
    });
}

fn miopen(mocks: &mut Mocks) {
    set_behavior!(mocks.miopen, mocks.state, |state| {
        expect_miopenGetErrorString(_) => ();
        expect_miopenGetVersion(major, minor, patch) => (*major, *minor, *patch) = (3, 5, 1);
        expect_miopenCreateWithStream(out, stream) => {
            *out = create_handle(state, "MIOpen handle");
            state.object(*out).stream = stream.addr();
        };
        expect_miopenDestroy(handle) => state.destroy("MIOpen handle", handle);
        expect_miopenSetStream(handle, stream) => state.object(handle).stream = stream.addr();
        expect_miopenGetStream(handle, out) => *out = state.object(handle).stream as _;
        expect_miopenPoolingGetWorkSpaceSizeV2(_, _, out) => *out = 512;
        expect_miopenCreateTensorDescriptor(out) => *out = state.create("tensor");
        expect_miopenDestroyTensorDescriptor(descriptor) => state.destroy("tensor", descriptor);
        expect_miopenCreateConvolutionDescriptor(out) => *out = state.create("convolution");
        expect_miopenDestroyConvolutionDescriptor(descriptor) => state.destroy("convolution", descriptor);
        expect_miopenCreatePoolingDescriptor(out) => *out = state.create("pooling");
        expect_miopenDestroyPoolingDescriptor(descriptor) => state.destroy("pooling", descriptor);
        expect_miopenCreateActivationDescriptor(out) => *out = state.create("activation");
        expect_miopenDestroyActivationDescriptor(descriptor) => state.destroy("activation", descriptor);
        expect_miopenSetTensorDescriptor(_, _, _, _, _) => ();
        expect_miopenInitConvolutionDescriptor(_, _, _, _, _, _, _, _) => ();
        expect_miopenSetConvolutionGroupCount(_, _) => ();
        expect_miopenSetConvolutionAttribute(_, _, _) => ();
        expect_miopenSetPoolingIndexType(_, _) => ();
        expect_miopenSetPoolingWorkSpaceIndexMode(_, _) => ();
        expect_miopenSet2dPoolingDescriptor(_, _, _, _, _, _, _, _) => ();
        expect_miopenSetActivationDescriptor(_, _, _, _, _) => ();
        expect_miopenConvolutionForwardGetSolution(_, _, _, _, _, _, count, out) => solutions(count, out);
        expect_miopenConvolutionForwardGetSolutionWorkspaceSize(_, _, _, _, _, _, out) => *out = 512;
        expect_miopenConvolutionForwardCompileSolution(_, _, _, _, _, _) => ();
        expect_miopenConvolutionBackwardDataGetSolution(_, _, _, _, _, _, count, out) => solutions(count, out);
        expect_miopenConvolutionBackwardDataGetSolutionWorkspaceSize(_, _, _, _, _, _, out) => *out = 512;
        expect_miopenConvolutionBackwardDataCompileSolution(_, _, _, _, _, _) => ();
        expect_miopenConvolutionBackwardWeightsGetSolution(_, _, _, _, _, _, count, out) => solutions(count, out);
        expect_miopenConvolutionBackwardWeightsGetSolutionWorkspaceSize(_, _, _, _, _, _, out) => *out = 512;
        expect_miopenConvolutionBackwardWeightsCompileSolution(_, _, _, _, _, _) => ();
        expect_miopenConvolutionForwardImmediate(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenConvolutionForwardImmediate");
        expect_miopenConvolutionBackwardDataImmediate(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenConvolutionBackwardDataImmediate");
        expect_miopenConvolutionBackwardWeightsImmediate(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenConvolutionBackwardWeightsImmediate");
        expect_miopenConvolutionForwardGetWorkSpaceSize(_, _, _, _, _, out) => *out = 2048;
        expect_miopenFindConvolutionForwardAlgorithm(h, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenFind");
        expect_miopenConvolutionBackwardDataGetWorkSpaceSize(_, _, _, _, _, out) => *out = 2048;
        expect_miopenFindConvolutionBackwardDataAlgorithm(h, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenFind");
        expect_miopenConvolutionBackwardWeightsGetWorkSpaceSize(_, _, _, _, _, out) => *out = 2048;
        expect_miopenFindConvolutionBackwardWeightsAlgorithm(h, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenFind");
        expect_miopenPoolingForward(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenPoolingForward");
        expect_miopenPoolingBackward(h, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenPoolingBackward");
        expect_miopenBatchNormalizationForwardTraining(h, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenBatchNormalizationForwardTraining");
        expect_miopenBatchNormalizationForwardInference(h, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenBatchNormalizationForwardInference");
        expect_miopenBatchNormalizationBackward(h, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenBatchNormalizationBackward");
        expect_miopenActivationForward(h, _, _, _, _, _, _, _) => run(state, h, "miopenActivationForward");
        expect_miopenActivationBackward(h, _, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenActivationBackward");
        expect_miopenSoftmaxForward_V2(h, _, _, _, _, _, _, _, _) => run(state, h, "miopenSoftmaxForward_V2");
        expect_miopenSoftmaxBackward_V2(h, _, _, _, _, _, _, _, _, _, _) => run(state, h, "miopenSoftmaxBackward_V2");
    });
}

/// The real ones fill memory with a synchronous call, and exit the process if that fails.
fn create_handle<T>(state: &mut State, kind: &'static str) -> *mut T {
    if !state.captures.is_empty() {
        state.violations.push(format!("a {kind} was created during a capture"));
        state.invalidate_captures();
    }
    state.create(kind)
}

fn run<T>(state: &mut State, handle: *mut T, function: &'static str) -> u32 {
    const SIZE_INCREASED: u32 = 9;
    const MEMORY_ERROR: u32 = 5;
    if state.queried.contains(&handle.addr()) {
        return SIZE_INCREASED;
    }
    if (1..state.blas_workspace_bytes).contains(&state.object(handle).bytes) {
        return MEMORY_ERROR;
    }
    let stream = std::ptr::without_provenance_mut::<()>(state.object(handle).stream);
    state.enqueue(stream, Work::Library { function });
    0
}

/// # Safety
///
/// There is room for a count and two solutions.
unsafe fn solutions(count: *mut usize, out: *mut miopenConvSolution_t) {
    // SAFETY: the caller vouches for the room.
    unsafe { (*count, (*out).solution_id, (*out.add(1)).solution_id) = (2, 11, 22) };
}
