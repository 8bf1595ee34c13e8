//! Which of MIOpen's solutions runs a call, and what it is told.

use std::sync::{Arc, Mutex};

use corral_core::{BatchNorm, Convolution, Element, Layout, Math, Result, Stream, Tensor, f16};

use super::fake::{Machine, Mocks, Work};
use super::libraries::{convolve, list_planned_calls, start_machine, take_executed_calls};
use super::support::take_call_counts;
use crate::vendor::miopen::{miopenConvAlgorithm_t, miopenStatus_t};

const SUCCESS: miopenStatus_t = miopenStatus_t::miopenStatusSuccess;
const FAILURE: miopenStatus_t = miopenStatus_t::miopenStatusUnknownError;

const NAIVE: u64 = 85;
const GEMM: u64 = 91;
const WINOGRAD: u64 = 139;
const GROUPED_GRADIENT: u64 = 155;

/// The solution and the output's address, for each forward convolution that MIOpen was given.
type Log = Arc<Mutex<Vec<(u64, u64)>>>;

/// Makes MIOpen list `nchw` or `nhwc` for a forward convolution, by the last tensor described.
fn mock_solutions(mocks: &mut Mocks, nchw: &'static [u64], nhwc: &'static [u64]) -> Log {
    let list = Arc::new(Mutex::new(nchw));
    let log = Log::default();
    let chosen = list.clone();
    let logged = log.clone();
    mocks.miopen.expect_miopenSetTensorDescriptor().returning(move |_, _, _, _, strides| {
        // SAFETY: the backend passes four strides.
        *chosen.lock().unwrap() = if unsafe { *strides.add(3) } == 1 { nchw } else { nhwc };
        SUCCESS
    });
    let listing = mocks.miopen.expect_miopenConvolutionForwardGetSolution();
    listing.returning(move |_, _, _, _, _, capacity, count, out| {
        let ids = *list.lock().unwrap();
        // SAFETY: the backend passes room for a count, and for that many solutions.
        let (count, out) = unsafe { (&mut *count, std::slice::from_raw_parts_mut(out, capacity)) };
        *count = ids.len();
        for (solution, &id) in out.iter_mut().zip(ids) {
            solution.solution_id = id;
            if id == WINOGRAD {
                solution.algorithm = miopenConvAlgorithm_t::miopenConvolutionAlgoWinograd;
            }
        }
        SUCCESS
    });
    let running = mocks.miopen.expect_miopenConvolutionForwardImmediate();
    running.returning(move |_, _, _, _, _, _, _, y, _, _, id| {
        logged.lock().unwrap().push((id, y.addr() as u64));
        SUCCESS
    });
    log
}

fn allocate_tensor<T: Element>(stream: &Stream, shape: [usize; 4], layout: Layout) -> Tensor {
    Tensor::new(stream.alloc::<T>(shape.iter().product()).unwrap(), shape, layout).unwrap()
}

/// Returns the output's address.
fn run_forward<T: Element>(stream: &Stream, layout: Layout, math: Math) -> Result<u64> {
    let shapes = [[2, 3, 4, 4], [3, 3, 1, 1], [2, 3, 4, 4]];
    let [x, w, y] = shapes.map(|shape| allocate_tensor::<T>(stream, shape, layout));
    stream.dnn().with_math(math).convolution(&Convolution::default(), &x, &w, None, &y)?;
    Ok(y.buffer().bytes().address())
}

fn get_last_solution(log: &Log) -> u64 {
    log.lock().unwrap().last().unwrap().0
}

fn count_launches(machine: &Machine) -> usize {
    take_executed_calls(machine).matches("portable_kernel").count()
}

#[test]
fn a_failing_solution_is_tried_once_per_device_and_then_skipped() {
    let mut mocks = Mocks::default();
    let compiling = mocks.miopen.expect_miopenConvolutionForwardCompileSolution();
    compiling.withf(|_, _, _, _, _, &id| id == 1).times(1).return_const(FAILURE);
    let running = mocks.miopen.expect_miopenConvolutionForwardImmediate();
    running.withf(|_, _, _, _, _, _, _, _, _, _, &id| id == 2).times(1).return_const(FAILURE);
    let log = mock_solutions(&mut mocks, &[1, 2, 3, 4], &[]);
    let (machine, stream) = start_machine(mocks);
    for stream in [&stream, &stream, &stream.device().stream().unwrap()] {
        convolve(stream).unwrap();
    }
    assert!(log.lock().unwrap().iter().all(|(id, _)| *id == 3));
    assert_eq!(take_call_counts(&machine, ["miopenConvolutionForwardGetSolution"]), [1]);
}

#[test]
fn a_solution_that_writes_past_its_output_is_refused() {
    let mut mocks = Mocks::default();
    let running = mocks.miopen.expect_miopenConvolutionForwardImmediate();
    let running = running.withf(|_, _, _, _, _, _, _, _, _, _, &id| id == 1).times(1);
    running.returning(|_, _, _, _, _, _, _, y, _, _, _| {
        // SAFETY: the fake's device memory is the host's, and a gap follows y's 96 elements.
        unsafe { y.cast::<[f32; 97]>().write([0.0; 97]) };
        SUCCESS
    });
    let log = mock_solutions(&mut mocks, &[1, 2], &[]);
    let (_machine, stream) = start_machine(mocks);
    convolve(&stream).unwrap();
    assert_eq!(get_last_solution(&log), 2);
}

#[test]
fn a_batch_norm_that_does_not_assemble_runs_on_the_portable_kernel() {
    let (machine, stream) = start_machine(Mocks::default());
    machine.journal.fail("miopenBatchNormalizationForwardTraining", 0, FAILURE.0);
    let [x, y] = [(); 2].map(|()| allocate_tensor::<f32>(&stream, [2, 3, 4, 4], Layout::Nchw));
    let channels = || allocate_tensor::<f32>(&stream, [1, 3, 1, 1], Layout::Nchw);
    let norm = BatchNorm::new(channels(), channels(), channels(), channels());
    // The fake compiler cannot make that kernel, so being asked for it is as far as this gets.
    let error = stream.dnn().batch_norm_training(&norm, &x, &y).unwrap_err();
    assert!(error.to_string().contains("Corral's corral_normalize kernel"), "{error}");
}

#[test]
fn nhwc_is_transposed_around_a_real_solver_and_never_run_by_the_naive_one() {
    let mut mocks = Mocks::default();
    let log = mock_solutions(&mut mocks, &[NAIVE, GEMM], &[NAIVE]);
    let (_machine, stream) = start_machine(mocks);
    // The fake compiler cannot make the kernel that transposes, which comes after the trial.
    let error = run_forward::<f32>(&stream, Layout::Nhwc, Math::default()).unwrap_err();
    assert!(error.to_string().contains("Corral's corral_copy kernel"), "{error}");
    assert_eq!(get_last_solution(&log), GEMM);
    assert!(log.lock().unwrap().iter().all(|&(id, _)| id == GEMM));
}

#[test]
fn nhwc_stays_as_it_is_with_a_real_solver_of_its_own_or_with_none_for_nchw() {
    for (nchw, nhwc, expected) in [(&[GEMM], &[NAIVE, 7][..], 7), (&[NAIVE], &[NAIVE], NAIVE)] {
        let mut mocks = Mocks::default();
        let log = mock_solutions(&mut mocks, nchw, nhwc);
        let (machine, stream) = start_machine(mocks);
        let output = run_forward::<f32>(&stream, Layout::Nhwc, Math::default()).unwrap();
        assert_eq!(
            (log.lock().unwrap().pop(), count_launches(&machine)),
            (Some((expected, output)), 0)
        );
    }
}

#[test]
fn winograd_is_for_f32_only() {
    let mut mocks = Mocks::default();
    let log = mock_solutions(&mut mocks, &[WINOGRAD, GEMM], &[]);
    let (_machine, stream) = start_machine(mocks);
    run_forward::<f32>(&stream, Layout::Nchw, Math::default()).unwrap();
    assert_eq!(get_last_solution(&log), WINOGRAD);
    run_forward::<f16>(&stream, Layout::Nchw, Math::default()).unwrap();
    assert_eq!(get_last_solution(&log), GEMM);
}

#[test]
fn atomic_solvers_that_ignore_the_attribute_are_kept_from_deterministic_calls() {
    for (version, deterministic, expected) in [
        (70152802, true, GEMM),
        (70152802, false, GROUPED_GRADIENT),
        (70253211, true, GROUPED_GRADIENT),
    ] {
        let mut mocks = Mocks::with(|state| state.version = Some(version));
        let log = mock_solutions(&mut mocks, &[GROUPED_GRADIENT, GEMM], &[]);
        let (_machine, stream) = start_machine(mocks);
        let math = Math::default().with_deterministic(deterministic);
        run_forward::<f32>(&stream, Layout::Nchw, math).unwrap();
        assert_eq!(get_last_solution(&log), expected);
    }
}

#[test]
fn precision_is_set_on_every_convolution() {
    // Each pair is an attribute and its value: deterministic, bf16 in place of f16, and no TF32.
    for (version, tf32, expected) in [
        (70253211, true, &[(1, 0), (0, 0)][..]),
        (71400000, true, &[(1, 0), (0, 0), (3, 0)]),
        (71400000, false, &[(1, 0), (0, 0), (3, 1)]),
    ] {
        let mut mocks = Mocks::with(|state| state.version = Some(version));
        let attributes = Arc::new(Mutex::new(Vec::new()));
        let log = attributes.clone();
        mocks.miopen.expect_miopenSetConvolutionAttribute().returning(move |_, name, value| {
            log.lock().unwrap().push((name.0, value));
            SUCCESS
        });
        let (_machine, stream) = start_machine(mocks);
        run_forward::<f32>(&stream, Layout::Nchw, Math::default().with_tf32(tf32)).unwrap();
        assert!(attributes.lock().unwrap().chunks(expected.len()).all(|set| set == expected));
    }
}

#[test]
fn tuning_runs_find_once_and_on_scratch_memory() {
    let mut mocks = Mocks::default();
    let outputs = Arc::new(Mutex::new(Vec::new()));
    let log = outputs.clone();
    let finding = mocks.miopen.expect_miopenFindConvolutionForwardAlgorithm();
    finding.returning(move |_, _, _, _, _, _, _, y, _, _, _, _, bytes, _| {
        log.lock().unwrap().push((y.addr() as u64, bytes));
        SUCCESS
    });
    let (_machine, stream) = start_machine(mocks);
    run_forward::<f32>(&stream, Layout::Nchw, Math::default()).unwrap();
    assert_eq!(outputs.lock().unwrap().len(), 0);
    let tuned = || run_forward::<f32>(&stream, Layout::Nchw, Math::default().with_tuning(true));
    let user_outputs = [tuned().unwrap(), tuned().unwrap()];
    let [(output, workspace)] = outputs.lock().unwrap()[..] else { panic!("not one search") };
    assert!(!user_outputs.contains(&output) && workspace == 2048);
}

/// The fake's routines write nothing, and so leave the trial's NaNs in place as a faulty one would.
#[test]
fn an_output_is_zeroed_first_only_for_a_routine_that_keeps_its_nans() {
    for is_faulty in [true, false] {
        let mut mocks = Mocks::default();
        if !is_faulty {
            let batch_norm = mocks.miopen.expect_miopenBatchNormalizationForwardInference();
            batch_norm.returning(|_, _, _, _, _, _, _, y, _, _, _, _, _, _| {
                // SAFETY: the fake's device memory is the host's, and y has four elements.
                unsafe { y.cast::<[f32; 4]>().write([0.25; 4]) };
                SUCCESS
            });
        }
        let (machine, stream) = start_machine(mocks);
        let [x, y] = [(); 2].map(|()| allocate_tensor::<f32>(&stream, [1, 4, 1, 1], Layout::Nchw));
        let norm = BatchNorm::new(&x, &x, &x, &x);
        list_planned_calls(&machine, || stream.dnn().batch_norm(&norm, &x, &y));
        stream.dnn().batch_norm(&norm, &x, &y).unwrap();
        let fills = machine
            .state()
            .work
            .iter()
            .filter(|(_, work)| matches!(work, Work::Fill { .. }))
            .count();
        assert_eq!(fills, usize::from(is_faulty));
    }
}

#[test]
fn an_input_is_never_zeroed_for_being_the_output_too() {
    let (machine, stream) = start_machine(Mocks::default());
    let values = stream.upload(&[1.0f32; 4]).unwrap();
    let x = Tensor::channels(&values).unwrap();
    let ones = Tensor::channels(stream.upload(&[1.0f32; 4]).unwrap()).unwrap();
    let norm = BatchNorm::new(&ones, &ones, &ones, &ones);
    let error = stream.dnn().batch_norm(&norm, &x, &x).unwrap_err();
    assert!(error.to_string().contains("Corral's corral_batch_norm kernel"), "{error}");
    assert_eq!((stream.download(&values).unwrap(), count_launches(&machine)), (vec![1.0; 4], 0));
}
