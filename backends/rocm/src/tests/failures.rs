//! Every vendor call fails in turn.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use corral_core::backend::{Backend, Program};
use corral_core::{Device, ErrorKind, Grid, Math, Pitched, Result, StreamOptions};

use super::fake::Machine;
use super::libraries;
use super::support::{axpy, create_busy_machine, load_axpy};
use crate::hsa::Runtime;
use crate::vendor::hsa::Api as _;
use crate::vendor::{hip, hiprtc, hsa, miopen, rocblas};
use crate::vendor::{hip::Api as _, hiprtc::Api as _, miopen::Api as _, rocblas::Api as _};

/// Uses all that the backend asks of HIP and hipRTC, except what only a second process can.
fn use_runtime(machine: &Machine, [device, peer]: &[Device; 2]) -> Result<()> {
    machine.backend.compiler("gfx942")?.compile(&Program::default())?;
    let a = device.stream()?;
    let peer_stream = peer.stream()?;
    let b = device.stream_with(&StreamOptions::default().with_compute_unit_mask([1]))?;
    let kernel = load_axpy(device)?;
    kernel.occupancy(Grid::covering(64))?;
    device.memory_info()?;

    let start = a.record_timed()?;
    let x = a.upload(&[1.0f32; 64])?;
    let y = device.shareable(64)?;
    let pitched = Pitched::new(2, 2).with_source_pitch(4);
    let work = |s: &corral_core::Stream| {
        s.fill(&y.cast::<u8>()?.view(1..4)?, 1)?;
        s.fill(&y.cast::<u16>()?.view(1..4)?, 0x0102)?;
        s.fill(&y, 1.1)?;
        s.copy(&x, &y)?;
        s.copy_2d(&x, &y, pitched)?;
        s.callback(&[], |_| Ok(()))?;
        axpy(s, &kernel, &x, &y)
    };
    work(&b)?;
    // SAFETY: the fake runs no kernel.
    unsafe { b.launch(&kernel, Grid::covering(8).cooperative(), (0f32, x.read(), y.write())) }?;
    let mut node = None;
    let graph = a.capture(|s| work(s).map(|()| node = s.last_node().ok()))?;
    // SAFETY: the fake runs no kernel.
    unsafe {
        graph.set_launch(node.unwrap(), &kernel, Grid::covering(8), (0f32, x.read(), y.write()))
    }?;
    a.replay(&graph)?;
    let mut builder = device.graph_builder()?;
    builder.add(&[], |_| Ok(()))?;
    builder.add(&[], |_| Ok(()))?;
    builder.build()?;
    let end = a.record_timed()?;
    end.is_complete()?;
    end.synchronize()?;
    end.elapsed_since(&start)?;
    a.copy(&peer_stream.upload(&[0.0; 64])?, &x)?;
    device.disable_peer_access(peer)?;

    // SAFETY: the fake shares nothing, and takes any handle.
    unsafe {
        y.export_ipc()?;
        a.record_shareable()?.export_ipc()?;
        let native = machine.backend.open(0)?;
        native.load(&super::fake::image::axpy("gfx942"))?.variable("scale")?;
        native.import_ipc_memory(&[7; 64], 256)?;
        let event = native.import_ipc_event(&[9; 64])?;
        let foreign = native.create_stream(&StreamOptions::default())?;
        machine.state().busy = true;
        let wait_result = foreign.wait_for_import(&*event);
        machine.state().busy = false;
        wait_result?;
        native.import_stream(foreign.raw()?)?;
    }
    a.download(&y).map(drop)
}

/// Runs `program` on a new machine, and checks that closing the devices leaves nothing behind.
fn run_and_close(machine: &Machine, program: Body) -> Result<()> {
    let open = |selector| Device::with_backend(machine.backend.clone(), selector);
    let devices = [open("0")?, open("1")?];
    let outcome = program(machine, &devices);
    let closed = devices.map(Device::close).into_iter().collect();
    outcome.and(closed)
}

type Body = fn(&Machine, &[Device; 2]) -> Result<()>;

/// Whether the backend ignores errors of `function`, as it does in destructors.
fn is_error_ignored(function: &str) -> bool {
    let words = [
        "Destroy",
        "destroy",
        "Free",
        "Unload",
        "Close",
        "Error",
        "to_string",
        "comgr_get_version",
    ];
    words.iter().any(|word| function.contains(word))
}

/// Fails the calls that `program` makes, one a run. Returns the functions whose failure it saw.
fn fail_each_call(program: Body) -> BTreeSet<&'static str> {
    const UNKNOWN_STATUS: u32 = 4242;
    let machine = Machine::new();
    let mut counts = BTreeMap::new();
    run_and_close(&machine, program).unwrap();
    machine.journal.take().into_iter().for_each(|call| *counts.entry(call).or_insert(0) += 1);

    let mut reported = BTreeSet::new();
    for (function, count) in counts.into_iter().filter(|(function, _)| !is_error_ignored(function))
    {
        // The first calls create objects, and the last ones fail with the most objects to release.
        for skip_count in (0..count).filter(|&index| index < 6 || count - index <= 3) {
            let machine = Machine::new();
            machine.journal.fail(function, skip_count, UNKNOWN_STATUS);
            let outcome = run_and_close(&machine, program);
            // The fake compiler cannot make the portable kernel that takes over from MIOpen.
            if outcome
                .as_ref()
                .is_err_and(|error| error.to_string().starts_with("building Corral's"))
            {
                reported.insert(function);
            } else if let Err(error) = outcome {
                let vendor = error.vendor().map(|vendor| (vendor.call, vendor.code));
                assert_eq!(
                    vendor,
                    Some((function, UNKNOWN_STATUS.into())),
                    "{skip_count}: {error}"
                );
                let kind =
                    if function == "hsa_init" { ErrorKind::NoDevice } else { ErrorKind::Driver };
                assert_eq!(error.kind(), kind, "{error}");
                reported.insert(function);
            } else if function == "rocblas_set_workspace" {
                // It failed in the destructor, where going on would abort.
                assert_eq!(machine.state().leaks(), ["rocBLAS handle"]);
                continue;
            }
            machine.assert_released(format_args!("call {skip_count} of {function} failed"));
        }
    }
    reported
}

/// Asserts that a failure of each of `functions` was reported, unless its errors are ignored or it
/// is `exempt`.
fn assert_covers(reported: &BTreeSet<&str>, mut functions: Vec<&str>, exempt: &[&str]) {
    functions.retain(|function| !is_error_ignored(function) && !reported.contains(function));
    functions.retain(|function| !exempt.contains(function));
    assert_eq!(functions, [""; 0], "no failure of these was reported");
}

#[test]
fn each_failing_hip_call_is_reported_and_leaks_nothing() {
    let mut reported = fail_each_call(use_runtime);
    reported.extend(fail_each_call(|_, [device, _]| {
        let stream = device.stream()?;
        stream.capture(|s| libraries::gemm(s, &s.alloc::<f32>(64)?)).map(drop)
    }));
    // The backend polls in place of the first, and stages a copy if the second fails. The third is
    // used only from HIP 7.18 on, and has a test of its own.
    let exempt = ["hipEventSynchronize", "hipDeviceEnablePeerAccess", "hipGraphAddEmptyNode"];
    assert_covers(&reported, hip::Functions::default().list_missing_functions(), &exempt);
    assert_covers(
        &reported,
        hiprtc::Functions::default().list_missing_functions(),
        &["hiprtcGetProgramLog", "hiprtcGetProgramLogSize"],
    );
}

#[test]
fn each_failing_rocblas_call_is_reported_and_leaks_nothing() {
    let mut reported = fail_each_call(|_, [device, _]| {
        let stream = device.stream()?;
        libraries::every_routine::<f32>(&stream)?;
        libraries::every_routine::<f64>(&stream)?;
        stream.foreign(&[], |foreign| foreign.blas().map(drop))
    });
    // Only an adopted handle is asked for its state, and adopting one leaks its stream on purpose.
    let machine = Machine::new();
    let [donor, adopter] = [(); 2].map(|()| machine.open(0).stream().unwrap());
    // SAFETY: the handle lasts until the device closes, and nothing else uses it.
    unsafe { adopter.adopt_blas(donor.foreign(&[], |foreign| foreign.blas()).unwrap()) }.unwrap();
    let getters = rocblas::Functions::default().list_missing_functions();
    for getter in getters.into_iter().filter(|function| function.starts_with("rocblas_get_")) {
        machine.journal.fail(getter, 0, 6);
        let outcome = libraries::gemm(&adopter, &adopter.alloc::<f32>(64).unwrap());
        reported.extend(outcome.err().and_then(|error| Some(error.vendor()?.call)));
    }
    // The core follows the first four with a kernel, which the fake compiler cannot make.
    let exempt = [
        "rocblas_isamax",
        "rocblas_isamin",
        "rocblas_idamax",
        "rocblas_idamin",
        "rocblas_get_version_string",
    ];
    assert_covers(&reported, rocblas::Functions::default().list_missing_functions(), &exempt);
}

#[test]
fn each_failing_miopen_call_is_reported_and_leaks_nothing() {
    let reported = fail_each_call(|_, [device, _]| {
        let stream = device.stream()?;
        libraries::every_operation(&stream)?;
        stream.foreign(&[], |foreign| foreign.dnn().map(drop))?;
        libraries::convolve_three_ways(&stream, Math::default().with_tuning(true))
    });
    let mut functions = miopen::Functions::default().list_missing_functions();
    // A solution that fails is passed over for the next.
    let by_solution = ["CompileSolution", "SolutionWorkspaceSize"];
    functions.retain(|function| !by_solution.iter().any(|end| function.ends_with(end)));
    assert_covers(&reported, functions, &["miopenGetVersion", "miopenSetStream"]);
}

#[test]
fn each_failing_hsa_and_comgr_call_is_reported() {
    let reported = fail_each_call(|machine, [device, _]| {
        machine.backend.compiler("gfx942")?;
        let runtime = Runtime::from_libraries(machine.libraries)?;
        runtime.version()?;
        let gpu = runtime.agent_for(device.info())?;
        let cpu = runtime.agents()?.remove(0);
        gpu.link_to(&cpu.memory_pools()?[0])?;
        // SAFETY: the descriptor is not passed on.
        unsafe { device.shareable::<u8>(1)?.export_dma_buf() }.map(drop)
    });
    assert_covers(
        &reported,
        hsa::Functions::default().list_missing_functions(),
        &["hsa_status_string"],
    );
    assert!(reported.contains("amd_comgr_get_isa_metadata"));
}

#[test]
fn statuses_have_their_kinds_and_are_cleared() {
    use ErrorKind::*;
    let kinds = [
        (1, InvalidArgument),
        (2, OutOfMemory),
        (9, LimitExceeded),
        (100, NoDevice),
        (209, InvalidArgument),
        (214, DeviceLost),
        (500, NotFound),
        (700, DeviceLost),
        (719, DeviceLost),
        (801, Unsupported),
        (901, Capture),
        (999, Driver),
    ];
    let machine = Machine::new();
    let device = machine.backend.open(0).unwrap();
    for (code, kind) in kinds {
        machine.journal.fail("hipMemGetInfo", 0, code);
        machine.journal.take();
        let error = device.memory_info().unwrap_err();
        assert_eq!(error.kind(), kind, "{code}");
        assert_eq!(
            error.to_string(),
            format!("hipMemGetInfo returned {code} (the vendor's message)")
        );
        assert!(machine.journal.take().contains(&"hipGetLastError"));
    }
}

#[test]
fn after_a_fault_every_call_fails_alike_and_none_reaches_hip() {
    let machine = Machine::new();
    let stream = machine.open(0).stream().unwrap();
    let x = stream.zeros::<f32>(64).unwrap();
    machine.journal.fail("hipMemcpyAsync", 0, 700);
    let lost = stream.download(&x).unwrap_err();
    assert_eq!(lost.kind(), ErrorKind::DeviceLost);
    machine.journal.take();
    for error in [stream.synchronize(), stream.fill(&x, 1.0)].map(Result::unwrap_err) {
        assert_eq!((error.kind(), error.vendor()), (lost.kind(), lost.vendor()));
    }
    assert_eq!(machine.journal.take(), [""; 0]);
}

#[test]
fn a_fault_ends_every_kind_of_wait_with_the_same_error() {
    let (machine, kernel, [stream, other, _], [x, y, ..]) = create_busy_machine();
    axpy(&stream, &kernel, &x, &y).unwrap();
    let event = stream.record().unwrap();
    let long_timeout = Duration::from_secs(3600);
    let mut awaited = pin!(event.clone().into_future());
    let mut poll = || awaited.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    assert!(poll().is_pending());

    let errors = std::thread::scope(|scope| {
        let on_event = scope.spawn(|| event.synchronize_timeout(long_timeout));
        let on_stream = scope.spawn(|| stream.synchronize_timeout(long_timeout));
        machine.state().fault = Some(700);
        let awaited = loop {
            match poll() {
                Poll::Ready(outcome) => break outcome,
                Poll::Pending => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        let later = other.download(&y).map(drop);
        [on_event.join().unwrap(), on_stream.join().unwrap(), awaited, later]
            .map(Result::unwrap_err)
    });
    for error in &errors {
        assert_eq!((error.kind(), error.vendor()), (ErrorKind::DeviceLost, errors[0].vendor()));
    }
}
