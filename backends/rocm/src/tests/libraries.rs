//! BLAS and DNN through the core: what reaches rocBLAS and MIOpen, and how.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use corral_core::{
    BatchNorm, Buffer, Capability, Convolution, Element, ErrorKind, Layout, Math, Matrix, Result,
    Stream, Tensor, Triangle, Triangular, bf16, f16,
};

use super::fake::{Machine, Mocks, Work, image};
use crate::vendor::rocblas::{rocblas_datatype, rocblas_status};

/// A GEMM of 4×4 matrices within `memory`.
pub(super) fn gemm<T: Element>(stream: &Stream, memory: &Buffer<T>) -> Result<()> {
    let matrix = |start: usize| Ok(Matrix::column_major(&memory.view(start..start + 16)?, 4, 4));
    stream.blas().gemm(2.0, &matrix(0)?, &matrix(16)?, 0.0, &matrix(32)?)
}

pub(super) fn every_routine<T: Element>(stream: &Stream) -> Result<()> {
    let blas = stream.blas();
    let new = |len| stream.alloc::<T>(len);
    let x = new(4)?;
    let y = new(4)?;
    let result = new(1)?;
    let matrix = || new(32).map(|buffer| Matrix::column_major(&buffer, 4, 4));
    let a = matrix()?;
    let c = matrix()?;
    blas.axpy(2.0, &x, &y)?;
    blas.scal(2.0, &x)?;
    blas.copy(&x, &y)?;
    blas.swap(&x, &y)?;
    blas.dot(&x, &y, &result)?;
    blas.nrm2(&x, &result)?;
    blas.asum(&x, &result)?;
    blas.gemv(2.0, &a, &x, 1.0, &y)?;
    blas.ger(2.0, &x, &y, &a)?;
    blas.syrk(2.0, &a, 1.0, &c, Triangle::Lower)?;
    blas.trsm(2.0, &Triangular::new(a.clone(), Triangle::Lower), &c)?;
    blas.gemm(2.0, &a, &a, 1.0, &c)?;
    let inputs = [a.clone(), matrix()?, matrix()?];
    blas.gemm_list(2.0, &inputs, &inputs, 1.0, &[matrix()?, c.clone(), matrix()?])?;
    let a = a.with_batch(2, 16);
    let c = c.with_batch(2, 16);
    blas.gemm(2.0, &a, &a, 1.0, &c)
}

fn allocate_tensor(stream: &Stream, shape: [usize; 4]) -> Result<Tensor> {
    Tensor::new(&stream.alloc::<f32>(shape.iter().product())?, shape, Layout::Nchw)
}

pub(super) fn convolve(stream: &Stream) -> Result<()> {
    let [x, w, y] =
        [[2, 3, 4, 4], [3, 3, 1, 1], [2, 3, 4, 4]].map(|shape| allocate_tensor(stream, shape));
    stream.dnn().convolution(&Convolution::default(), &x?, &w?, None, &y?)
}

pub(super) fn convolve_three_ways(stream: &Stream, math: Math) -> Result<()> {
    let dnn = stream.dnn().with_math(math);
    let plain = Convolution::default();
    let [x, w, y] =
        [[2, 3, 4, 4], [3, 3, 1, 1], [2, 3, 4, 4]].map(|shape| allocate_tensor(stream, shape));
    let x = x?;
    let w = w?;
    let y = y?;
    dnn.convolution(&plain, &x, &w, None, &y)?;
    dnn.convolution_backward_data(&plain, &w, &y, &x)?;
    dnn.convolution_backward_weights(&plain, &x, &y, &w)
}

/// All that must reach MIOpen, in packed f32 NCHW.
pub(super) fn every_operation(stream: &Stream) -> Result<()> {
    let dnn = stream.dnn();
    let new = |shape| allocate_tensor(stream, shape);
    let image = || new([2, 3, 4, 4]);
    let channels = || new([1, 3, 1, 1]);
    let x = image()?;
    let y = image()?;
    let dx = image()?;
    convolve_three_ways(stream, Math::default())?;
    let norm = BatchNorm::new(channels()?, channels()?, channels()?, channels()?);
    dnn.batch_norm(&norm, &x, &y)?;
    let saved = dnn.batch_norm_training(&norm, &x, &y)?;
    dnn.batch_norm_backward(&saved, &x, &y, &dx, &channels()?, &channels()?)
}

/// The library functions that ran since the last time, without their prefixes.
pub(super) fn take_executed_calls(machine: &Machine) -> String {
    let work = std::mem::take(&mut machine.state().work);
    let functions = work.into_iter().filter_map(|(_, work)| match work {
        Work::Library { function } => ["rocblas_", "miopen", "hipblasLt"]
            .iter()
            .find_map(|prefix| function.strip_prefix(prefix)),
        Work::Launch { .. } => Some("portable_kernel"),
        _ => None,
    });
    functions.collect::<Vec<_>>().join(" ")
}

pub(super) fn start_machine(mocks: Mocks) -> (Machine, Stream) {
    let machine = mocks.start();
    let stream = machine.open(0).stream().unwrap();
    (machine, stream)
}

/// What `calls` runs once it has been planned.
pub(super) fn list_planned_calls(machine: &Machine, calls: impl Fn() -> Result<()>) -> String {
    calls().unwrap();
    take_executed_calls(machine);
    calls().unwrap();
    take_executed_calls(machine)
}

#[test]
fn blas_calls_reach_rocblas() {
    let (machine, stream) = start_machine(Mocks::default());
    let expected = "Xaxpy Xscal Xcopy Xswap Xdot Xnrm2 Xasum Xgemv Xger Xsyrk Xtrsm gemm_ex \
                    gemm_batched_ex gemm_strided_batched_ex";
    every_routine::<f32>(&stream).unwrap();
    assert_eq!(take_executed_calls(&machine), expected.replace('X', "s"));
    every_routine::<f64>(&stream).unwrap();
    assert_eq!(take_executed_calls(&machine), expected.replace('X', "d"));
}

#[test]
fn narrow_type_gemms_reach_rocblas() {
    let (machine, stream) = start_machine(Mocks::default());
    gemm(&stream, &stream.alloc::<f16>(48).unwrap()).unwrap();
    gemm(&stream, &stream.alloc::<bf16>(48).unwrap()).unwrap();
    let bytes = Matrix::row_major(stream.alloc::<i8>(15).unwrap(), 3, 5);
    let words = Matrix::row_major(stream.alloc::<i32>(9).unwrap(), 3, 3);
    stream.blas().gemm(1, &bytes, &bytes.transposed(), 0, &words).unwrap();
    assert_eq!(take_executed_calls(&machine), "gemm_ex gemm_ex gemm_ex");
}

#[test]
fn half_gemms_on_gfx1151_reach_hipblaslt_if_it_has_a_kernel() {
    let (machine, stream) =
        start_machine(Mocks::with(|state| state.architecture = Some("gfx1151")));
    let halves = stream.alloc::<f16>(48).unwrap();
    assert_eq!(list_planned_calls(&machine, || gemm(&stream, &halves)), "Matmul");
    assert_eq!(
        list_planned_calls(&machine, || gemm(&stream, &stream.alloc::<f32>(48)?)),
        "gemm_ex"
    );
    machine.journal.fail("hipblasLtMatmulAlgoGetHeuristic", 0, 7);
    assert_eq!(
        list_planned_calls(&machine, || gemm(&stream, &stream.alloc::<bf16>(48)?)),
        "gemm_ex"
    );
    assert!(stream.device().info().is_integrated);
    drop((stream, halves));
    machine.assert_released("hipBLASLt was used");
}

#[test]
fn rocblas_finds_extremes_and_a_kernel_counts_them_from_zero() {
    let code = image::kernel("count_from_zero", 1, 0);
    let (machine, stream) = start_machine(Mocks::with(|state| state.compiled = Some(code)));
    let index = stream.alloc::<i32>(1).unwrap();
    stream.blas().iamax(&stream.alloc::<f32>(4).unwrap(), &index).unwrap();
    stream.blas().iamin(&stream.alloc::<f64>(4).unwrap(), &index).unwrap();
    assert_eq!(take_executed_calls(&machine), "isamax portable_kernel idamin portable_kernel");
}

#[test]
fn packed_f32_nchw_operations_reach_miopen_eagerly_and_in_a_graph() {
    let (machine, stream) = start_machine(Mocks::default());
    let expected = "ConvolutionForwardImmediate ConvolutionBackwardDataImmediate \
        ConvolutionBackwardWeightsImmediate \
        BatchNormalizationForwardInference BatchNormalizationForwardTraining \
        BatchNormalizationBackward";
    assert_eq!(list_planned_calls(&machine, || every_operation(&stream)), expected);
    let graph = stream.capture(every_operation).unwrap();
    take_executed_calls(&machine);
    stream.replay(&graph).unwrap();
    assert!(graph.is_native());
    assert_eq!(take_executed_calls(&machine), expected);
}

/// Logs each mode that a rocBLAS handle is given.
fn record_modes(mocks: &mut Mocks) -> Arc<Mutex<Vec<u32>>> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let create_recorder = |log: Arc<Mutex<Vec<u32>>>| {
        move |mode| {
            log.lock().unwrap().push(mode);
            rocblas_status::rocblas_status_success
        }
    };
    let [pointer, atomics, math] = [(); 3].map(|()| create_recorder(log.clone()));
    mocks.rocblas.expect_rocblas_set_pointer_mode().returning(move |_, mode| pointer(mode.0));
    mocks.rocblas.expect_rocblas_set_atomics_mode().returning(move |_, mode| atomics(mode.0));
    mocks.rocblas.expect_rocblas_set_math_mode().returning(move |_, mode| math(mode.0));
    log
}

#[test]
fn modes_are_explicit_and_restored_on_an_adopted_handle() {
    let mut mocks = Mocks::default();
    let log = record_modes(&mut mocks);
    let modes = || std::mem::take(&mut *log.lock().unwrap());
    let (_machine, stream) = start_machine(mocks);
    let x = stream.alloc::<f32>(64).unwrap();
    let scalar = stream.alloc::<f32>(1).unwrap();

    // Each triple is: scalars on the device, atomics allowed, XF32.
    gemm(&stream, &x).unwrap();
    gemm(&stream, &x).unwrap();
    assert_eq!(modes(), [0, 1, 0]);
    stream.blas().with_math(Math::default().with_deterministic(true)).nrm2(&x, &scalar).unwrap();
    assert_eq!(modes(), [1, 0, 0]);
    stream.blas().with_math(Math::default().with_tf32(true)).scal(&scalar, &x).unwrap();
    assert_eq!(modes(), [1, 1, 1]);

    let donor = stream.device().stream().unwrap();
    // SAFETY: the handle lasts until the device closes, and the donor never uses it.
    unsafe { stream.adopt_blas(donor.foreign(&[], |foreign| foreign.blas()).unwrap()) }.unwrap();
    modes();
    stream.blas().nrm2(&x, &scalar).unwrap();
    assert_eq!(modes(), [1, 1, 0, 0, 0, 0]);
}

#[test]
fn a_half_gemm_has_scalars_of_the_compute_type() {
    let mut mocks = Mocks::default();
    let seen = Arc::new(Mutex::new(None));
    let slot = seen.clone();
    mocks.rocblas.expect_rocblas_gemm_ex().returning(
        move |_,
              _,
              _,
              _,
              _,
              _,
              alpha,
              _,
              input,
              _,
              _,
              _,
              _,
              _,
              _,
              _,
              _,
              _,
              _,
              _,
              compute,
              _,
              _,
              _| {
            // SAFETY: it points to a value of the compute type, which is checked below.
            *slot.lock().unwrap() = Some((input, compute, unsafe { *alpha.cast::<f32>() }));
            rocblas_status::rocblas_status_perf_degraded
        },
    );
    let (_machine, stream) = start_machine(mocks);
    gemm(&stream, &stream.alloc::<f16>(64).unwrap()).unwrap();
    let half = rocblas_datatype::rocblas_datatype_f16_r;
    let single = rocblas_datatype::rocblas_datatype_f32_r;
    assert_eq!(*seen.lock().unwrap(), Some((half, single, 2.0)));
}

#[test]
fn a_gpu_without_blas_kernels_is_an_error_before_rocblas_is_called() {
    let mocks = Mocks::default();
    mocks.state.lock().unwrap().architecture = Some("gfx1036");
    let (machine, stream) = start_machine(mocks);
    let x = stream.upload(&[1.0f32; 64]).unwrap();
    let error = stream.blas().scal(2.0, &x).unwrap_err();
    let directory = machine.root.path().join("opt/rocm/lib/rocblas/library");
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for part in ["gfx1036", "gfx1100", directory.to_str().unwrap()] {
        assert!(error.to_string().contains(part), "{error}");
    }
    assert!(
        !stream.device().supports(Capability::Blas) && !stream.device().supports(Capability::Dnn)
    );
    assert!(machine.journal.take().iter().all(|call| !call.starts_with("rocblas")));
    assert_eq!(stream.download(&x).unwrap(), [1.0; 64]);
}

/// The fake compiler cannot build the portable kernel, so the error shows that it was chosen.
#[test]
fn a_gemm_takes_the_portable_kernel_where_rocblas_cannot_run_it() {
    // rocBLAS has no kernels for the first. On the second it forwards to hipBLASLt.
    for (architecture, is_deterministic) in [("gfx1036", false), ("gfx1201", true)] {
        let (machine, stream) =
            start_machine(Mocks::with(|state| state.architecture = Some(architecture)));
        let [a, c] = [(); 2].map(|()| Matrix::row_major(stream.alloc::<f32>(16).unwrap(), 4, 4));
        let blas = stream.blas().with_math(Math::default().with_deterministic(is_deterministic));
        let error = blas.gemm(1.0, &a, &a, 0.0, &c).unwrap_err();
        assert!(error.to_string().contains("Corral's"), "{architecture}: {error}");
        assert_eq!(take_executed_calls(&machine), "");
        assert_eq!(stream.device().supports(Capability::Blas), is_deterministic);
    }
}

#[test]
fn hipblaslt_serves_only_the_first_processor_that_uses_it() {
    let (machine, stream) =
        start_machine(Mocks::with(|state| state.architecture = Some("gfx1151")));
    machine.libraries.hipblaslt_processor.set("gfx942".into()).unwrap();
    let halves = stream.alloc::<f16>(48).unwrap();
    assert_eq!(list_planned_calls(&machine, || gemm(&stream, &halves)), "gemm_ex");
}

/// The fake fails the test if a handle is created during any capture.
#[test]
fn the_first_gemm_may_be_recorded_while_other_threads_make_handles_and_transfer() {
    let (machine, stream) = start_machine(Mocks::default());
    let device = stream.device();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                let other = device.stream().unwrap();
                let x = other.upload(&[3.0f32; 64]).unwrap();
                other.blas().scal(1.0, &x).unwrap();
                assert_eq!(other.download(&x).unwrap(), [3.0; 64]);
                drop((x, other));
                device.synchronize().unwrap();
            }
        });
        let x = stream.alloc::<f32>(64).unwrap();
        let record = |_| stream.capture(|s| (0..20).try_for_each(|_| gemm(s, &x)));
        let graphs: Result<Vec<_>> = (0..20).map(record).collect();
        done.store(true, Ordering::Relaxed);
        assert!(graphs.unwrap().iter().all(|graph| graph.is_native()));
    });
    assert_eq!(
        take_executed_calls(&machine).matches("gemm_ex").count(),
        1,
        "only the warm-up runs"
    );
}

#[test]
fn a_capture_invalidated_by_foreign_code_fails_and_can_be_retried() {
    let (machine, stream) = start_machine(Mocks::default());
    machine.state().invalidates_next_capture = true;
    let x = stream.alloc::<f32>(64).unwrap();
    let error = stream.capture(|s| gemm(s, &x)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Capture);
    assert!(error.to_string().contains("synchronous calls"), "{error}");

    let graph = stream.capture(|s| gemm(s, &x)).unwrap();
    take_executed_calls(&machine);
    stream.replay(&graph).unwrap();
    assert_eq!(take_executed_calls(&machine), "gemm_ex");
}

#[test]
fn a_routine_gets_the_workspace_that_it_asks_for_in_graphs_and_after_a_handle_is_lent() {
    let (machine, stream) = start_machine(Mocks::with(|state| {
        (state.architecture, state.blas_workspace_bytes) = (Some("gfx1100"), 33 << 20);
    }));
    let [a, b] = [(); 2].map(|()| Matrix::column_major(stream.alloc::<f64>(16).unwrap(), 4, 4));
    let solve = |on: &Stream| on.blas().trsm(1.0, &Triangular::new(a.clone(), Triangle::Lower), &b);
    solve(&stream).unwrap();
    let graph = stream.capture(solve).unwrap();
    let lent = stream.foreign(&[], |foreign| foreign.blas()).unwrap();
    take_executed_calls(&machine);
    solve(&stream).and(stream.replay(&graph)).unwrap();
    assert_eq!(take_executed_calls(&machine), "dtrsm dtrsm");
    assert_eq!(machine.state().live[&lent.addr()].bytes, 0, "foreign code got a workspace of ours");
}

#[test]
fn a_gemm_has_as_much_workspace_as_rocblas_would_take() {
    for (architecture, mebibytes) in [("gfx1100", 32), ("gfx942", 128)] {
        let (machine, stream) =
            start_machine(Mocks::with(|state| state.architecture = Some(architecture)));
        gemm(&stream, &stream.alloc::<f32>(64).unwrap()).unwrap();
        let state = machine.state();
        let handle = state.live.values().find(|object| object.kind == "rocBLAS handle");
        assert_eq!(handle.unwrap().bytes, mebibytes << 20);
    }
}

#[test]
fn a_database_failure_names_the_directories_and_their_variables() {
    let mut mocks = Mocks::default();
    mocks.variables.insert("HOME".into(), "/home/me".into());
    mocks.variables.insert("MIOPEN_CUSTOM_CACHE_DIR".into(), "/shared/cache".into());
    let (machine, stream) = start_machine(mocks);
    machine.journal.fail("miopenConvolutionForwardGetSolution", 0, 5);
    let text = convolve(&stream).unwrap_err().to_string();
    assert!(text.contains("/home/me/.config/miopen (MIOPEN_USER_DB_PATH)"), "{text}");
    assert!(text.contains("/shared/cache (MIOPEN_CUSTOM_CACHE_DIR)"), "{text}");
    convolve(&stream).unwrap();
}

#[test]
fn a_fault_behind_an_internal_error_loses_the_device() {
    let mut mocks = Mocks::default();
    mocks
        .hip
        .expect_hipGetLastError()
        .return_const(crate::vendor::hip::hipError_t::hipErrorIllegalAddress);
    let (machine, stream) = start_machine(mocks);
    machine.journal.fail("rocblas_gemm_ex", 0, 6);
    let error = gemm(&stream, &stream.alloc::<f32>(64).unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeviceLost);
    assert!(error.to_string().contains("rocblas_gemm_ex"), "{error}");
}
