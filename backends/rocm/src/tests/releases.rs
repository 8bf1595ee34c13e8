//! Behaviour that depends on the release of HIP or on the GPU.

use std::ffi::CStr;
use std::sync::mpsc;

use corral_core::backend::{Backend, EventKind};
use corral_core::{Capability, ErrorKind, Grid, Priority, StreamOptions};

use super::fake::{Machine, Mocks, Work, image};
use super::support::take_call_counts;
use crate::vendor::hip::hipEventDisableTiming;
use crate::vendor::hiprtc::hiprtcResult;

fn create_hip_6_machine() -> Machine {
    let machine = Mocks::with(|state| state.version = Some(60443484)).start();
    std::fs::create_dir_all(machine.root.path().join("dev/shm")).unwrap();
    machine
}

#[test]
fn pinned_memory_is_filled_in_stream_order_and_never_by_hip() {
    let machine = create_hip_6_machine();
    let stream = machine.open(0).stream().unwrap();
    let pinned = stream.device().pinned::<u16>(6).unwrap();
    stream.fill(&pinned, 0x0303).unwrap();
    let halves = pinned.view(1..2).unwrap();
    let words = pinned.view(2..4).unwrap();
    let graph = stream.capture(|s| {
        s.fill(&halves, 0x0102)?;
        s.fill(&words.cast::<u32>()?, 0x0405_0607)
    });
    assert_eq!(*pinned.host().unwrap(), [0x0303; 6]);
    stream.replay(&graph.unwrap()).unwrap();
    assert_eq!(*pinned.host().unwrap(), [0x0303, 0x0102, 0x0607, 0x0405, 0x0303, 0x0303]);
    assert!(machine.journal.take().iter().all(|call| !call.contains("Memset")));

    stream.fill(&stream.alloc::<f32>(4).unwrap(), 1.1).unwrap();
    assert_eq!(take_call_counts(&machine, ["hipMemsetD32Async"]), [1]);
}

#[test]
fn a_shared_event_completes_only_when_the_stream_reaches_it() {
    let machine = create_hip_6_machine();
    let device = machine.backend.open(0).unwrap();
    // SAFETY: all are of one device, and the host function that was held back runs once.
    unsafe {
        let stream = device.create_stream(&StreamOptions::default()).unwrap();
        let event = device.create_event(EventKind::Shareable).unwrap();
        let raw = stream.raw();
        // The fake holds back what a capturing stream is given.
        machine.state().captures.insert(raw.unwrap().addr(), Some(Vec::new()));
        stream.record(&*event).unwrap();
        let captured = machine.state().captures.drain().next().unwrap().1.unwrap();
        let [Work::Host { function, data }, Work::Record { .. }] = captured[..] else {
            panic!("{captured:?}")
        };
        assert_eq!(machine.state().event_flags, [hipEventDisableTiming]);

        let handle = event.export_ipc().unwrap();
        let imported = device.import_ipc_event(&handle).unwrap();
        assert_eq!(imported.query(), Ok(false));
        std::thread::scope(|scope| {
            let waited = scope.spawn(|| imported.synchronize().and_then(|()| imported.query()));
            function.unwrap()(std::ptr::with_exposed_provenance_mut(data));
            assert_eq!(waited.join().unwrap(), Ok(true));
        });

        drop(event);
        assert_eq!(imported.synchronize(), Ok(()));
        let error = device.import_ipc_event(&handle).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    }
    assert_eq!(machine.root.path().join("dev/shm").read_dir().unwrap().count(), 0);
}

#[test]
fn the_event_of_a_process_that_died_is_an_error_and_no_hang() {
    let machine = create_hip_6_machine();
    // A process that died leaves an empty, unlocked file.
    let name = "corral-event-1-2a-0-ff";
    std::fs::write(machine.root.path().join("dev/shm").join(name), "").unwrap();
    let mut handle = [0; 64];
    handle[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: the handle is as its exporter made it.
    let outcomes = unsafe {
        let event = machine.backend.open(0).unwrap().import_ipc_event(&handle).unwrap();
        [event.query().map(drop), event.synchronize()]
    };
    for error in outcomes.map(Result::unwrap_err) {
        assert!(error.to_string().contains("ended before its work did"), "{error}");
    }
}

/// From ROCm 10.2 on, comgr refuses a second header named `hiprtc_runtime.h`.
#[test]
fn the_built_in_header_is_disabled_by_option_where_hiprtc_has_one() {
    for (version, has_option) in [(60241134, false), (60342134, true), (71700000, true)] {
        let mut mocks = Mocks::with(|state| state.version = Some(version));
        let (sender, arguments) = mpsc::channel();
        let send_all = move |count: i32, list: *const *const std::ffi::c_char| {
            for index in 0..count as usize {
                // SAFETY: the backend passes `count` C strings.
                let text = unsafe { CStr::from_ptr(*list.add(index)) };
                sender.send(text.to_string_lossy().into_owned()).unwrap();
            }
            hiprtcResult::HIPRTC_SUCCESS
        };
        let send_headers = send_all.clone();
        let creating = mocks.hiprtc.expect_hiprtcCreateProgram();
        creating.returning(move |_, _, _, count, _, names| send_headers(count, names.cast()));
        let compiling = mocks.hiprtc.expect_hiprtcCompileProgram();
        compiling.returning(move |_, count, options| send_all(count, options.cast()));
        mocks.hiprtc.expect_hiprtcDestroyProgram().return_const(hiprtcResult::HIPRTC_SUCCESS);
        let machine = mocks.start();
        let source =
            format!("#include <cuda_fp16.h>\n// {:?}\n__global__ void k() {{}}", machine.root);
        _ = machine.open(0).compile(source);
        let arguments = Vec::from_iter(arguments.try_iter());
        let contains = |expected: &str| arguments.iter().any(|argument| argument == expected);
        assert_eq!(contains("--hiprtc-no-builtin-header"), has_option, "{version}: {arguments:?}");
        assert_eq!(contains("hiprtc_runtime.h"), !has_option, "{version}: {arguments:?}");
    }
}

#[test]
fn priorities_are_accepted_but_not_reported_where_hip_ignores_them() {
    for (version, setting, expected) in
        [(71500000, None, true), (71600000, None, false), (71600000, Some("0"), true)]
    {
        let mut mocks = Mocks::with(|state| state.version = Some(version));
        let variable =
            setting.map(|value| ("DEBUG_HIP_IGNORE_STREAM_PRIORITY".into(), value.into()));
        mocks.variables.extend(variable);
        let machine = mocks.start();
        let device = machine.open(0);
        assert_eq!(device.supports(Capability::StreamPriority), expected, "{version}");
        device.stream_with(&StreamOptions::default().with_priority(Priority::High)).unwrap();
    }
}

#[test]
fn each_gpu_reports_its_fp8_formats() {
    for (architecture, expected) in [
        ("gfx90a", [false, false]),
        ("gfx942", [false, true]),
        ("gfx950", [true, false]),
        ("gfx1100", [false, false]),
        ("gfx1170", [true, false]),
        ("gfx1201", [true, false]),
        ("gfx1250", [true, false]),
    ] {
        let machine = Mocks::with(|state| state.architecture = Some(architecture)).start();
        let device = machine.open(0);
        let actual =
            [Capability::Fp8, Capability::Fp8Fnuz].map(|capability| device.supports(capability));
        assert_eq!(actual, expected, "{architecture}");
    }
}

/// The fake reports 32 blocks of 64 threads whatever the kernel, as HIP does up to 7.17.
#[test]
fn occupancy_counts_scalar_registers_where_hip_does_not() {
    let machine = Machine::new();
    let device = machine.open(0);
    for (scalar_count, expected) in [(29, 32), (92, 28)] {
        let image = image::elf(&image::metadata("gfx942", &[(".sgpr_count", scalar_count.into())]));
        // SAFETY: the fake runs no kernel.
        let kernel = unsafe { device.load(&image) }.unwrap().kernel("axpy").unwrap();
        assert_eq!(kernel.occupancy(Grid::linear(1, 64)).unwrap(), expected);
    }
}
