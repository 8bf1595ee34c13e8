//! Native graphs: their nodes, edges and updates.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use corral_core::{Capability, Grid, Pitched, Stream};

use super::fake::{Machine, Mocks, Work};
use super::support::{axpy, create_busy_machine, load_axpy, take_call_counts};

#[test]
fn copies_fills_and_callbacks_do_the_same_eagerly_and_as_nodes() {
    let machine = Machine::new();
    let stream = machine.open(0).stream().unwrap();
    let runs = Arc::new(AtomicUsize::new(0));
    let x = stream.upload(&[1u16, 2, 3, 4, 5, 6]).unwrap();
    let y = stream.alloc::<u16>(8).unwrap();
    let work = |s: &Stream| {
        s.fill(&y, 0x0109)?;
        s.copy_2d(&x, &y, Pitched::new(2, 2).with_source_pitch(3).with_destination_pitch(4))?;
        s.copy(&x.view(5..)?, &y.view(7..)?)?;
        let runs = runs.clone();
        s.callback(&[], move |_| Ok(_ = runs.fetch_add(1, Ordering::Relaxed)))
    };
    let expected = [1, 2, 0x0109, 0x0109, 4, 5, 0x0109, 6];
    work(&stream).unwrap();
    assert_eq!(stream.download(&y).unwrap(), expected);
    let graph = stream.capture(work).unwrap();
    for _ in 0..2 {
        stream.fill(&y, 0).unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(stream.download(&y).unwrap(), expected);
    }
    assert!(graph.is_native() && runs.load(Ordering::Relaxed) == 3);
}

#[test]
fn branches_overlap_only_on_a_release_that_runs_them_correctly() {
    let chain = [&[][..], &[0], &[1], &[2]];
    let diamond = [&[][..], &[0], &[0], &[1, 2]];
    for (version, edges) in [
        (Some(60443484), chain),
        (None, chain),
        (Some(71460850), chain),
        (Some(71700000), chain),
        (Some(71800000), diamond),
    ] {
        let machine = Mocks::with(|state| state.version = version).start();
        let device = machine.open(0);
        let stream = device.stream().unwrap();
        let kernel = load_axpy(&device).unwrap();
        let [w, x, y, z] = [(); 4].map(|()| stream.alloc::<f32>(64).unwrap());
        let diamond = |s: &Stream| {
            s.fill(&w, 1.0)?;
            let side = s.fork()?;
            axpy(s, &kernel, &w, &x)?;
            side.copy(&w, &y)?;
            axpy(s, &kernel, &y, &z)
        };
        assert!(stream.capture(diamond).unwrap().is_native());
        assert_eq!(machine.state().edges, edges);
        assert_eq!(take_call_counts(&machine, ["hipStreamBeginCaptureToGraph"]), [0]);
    }
}

/// HIP 7.14 to 7.16 never signal the completion of an empty node with several successors.
#[test]
fn independent_branches_get_no_empty_root_node() {
    for (version, edges) in [(71460850, [&[][..], &[0]]), (71800000, [&[][..], &[]])] {
        let machine = Mocks::with(|state| state.version = Some(version)).start();
        let device = machine.open(0);
        let stream = device.stream().unwrap();
        let kernel = load_axpy(&device).unwrap();
        let [w, x, y, z] = [(); 4].map(|()| stream.alloc::<f32>(64).unwrap());
        let independent = |s: &Stream| {
            s.fork().and_then(|side| axpy(s, &kernel, &w, &x).and(axpy(&side, &kernel, &y, &z)))
        };
        assert!(stream.capture(independent).unwrap().is_native());
        assert_eq!(machine.state().edges, edges);
        assert_eq!(take_call_counts(&machine, ["hipGraphAddEmptyNode"]), [0]);
    }
}

#[test]
fn a_failure_to_add_an_empty_node_is_reported() {
    let machine = Mocks::with(|state| state.version = Some(71800000)).start();
    let mut builder = machine.open(0).graph_builder().unwrap();
    builder.add(&[], |_| Ok(())).unwrap();
    machine.journal.fail("hipGraphAddEmptyNode", 0, 4242);
    let error = builder.build().unwrap_err();
    assert_eq!(error.vendor().map(|vendor| vendor.call), Some("hipGraphAddEmptyNode"));
}

#[test]
fn graphs_are_replayed_eagerly_on_a_rocm_7_2_that_may_corrupt_them() {
    for (rocm_version, setting, is_native) in [
        (None, None, false),
        (Some("7.2.0"), None, false),
        (Some("7.2.3"), None, false),
        (Some("7.2.3"), Some("native"), true),
        (Some("7.2.4"), None, true),
    ] {
        let mut mocks = Mocks::with(|state| {
            state.version = Some(70253211);
            state.rocm_version = rocm_version;
        });
        mocks.variables.extend(setting.map(|value| ("CORRAL_GRAPHS".into(), value.into())));
        let machine = mocks.start();
        let stream = machine.open(0).stream().unwrap();
        let buffer = stream.alloc::<u32>(2).unwrap();
        let graph = stream.capture(|s| s.fill(&buffer, 7)).unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(stream.download(&buffer).unwrap(), [7, 7]);
        assert_eq!(stream.device().supports(Capability::NativeGraphs), is_native);
        assert_eq!(graph.is_native(), is_native, "{rocm_version:?}, {setting:?}");
    }
}

#[test]
fn an_executable_is_updated_only_when_idle_and_only_by_a_change() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    let mut node = None;
    let record = |s: &Stream| axpy(s, &kernel, &x, &y).map(|()| node = s.last_node().ok());
    let graph = stream.capture(record).unwrap();
    let replay_with = |kernel, factor: f32| {
        machine.journal.take();
        let args = (factor, x.read(), y.write());
        // SAFETY: the fake runs no kernel.
        unsafe { graph.set_launch(node.unwrap(), kernel, Grid::covering(64), args) }.unwrap();
        stream.replay(&graph).unwrap();
        take_call_counts(
            &machine,
            ["hipGraphExecKernelNodeSetParams", "hipGraphInstantiateWithFlags"],
        )
    };
    assert_eq!(replay_with(&kernel, 3.0), [1, 0]);
    assert_eq!(replay_with(&kernel, 3.0), [0, 0]);
    assert_eq!(replay_with(&kernel, 4.0), [0, 1], "the first is in flight");
    machine.state().busy = false;
    assert_eq!(replay_with(&kernel, 5.0), [1, 0]);
    // HIP would check the new function's launch against the old one.
    let other = load_axpy(stream.device()).unwrap();
    assert_eq!(replay_with(&other, 5.0), [0, 1]);
}

#[test]
fn a_hundred_thousand_updates_keep_memory_bounded_and_each_replay_sees_its_value() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    machine.state().busy = false;
    let mut node = None;
    let record = |s: &Stream| axpy(s, &kernel, &x, &y).map(|()| node = s.last_node().ok());
    let graph = stream.capture(record).unwrap();
    for step in 0..100_000 {
        let args = (step as f32, x.read(), y.write());
        // SAFETY: the fake runs no kernel.
        unsafe { graph.set_launch(node.unwrap(), &kernel, Grid::covering(64), args) }.unwrap();
        stream.replay(&graph).unwrap();
        let mut state = machine.state();
        let ran = state.work.drain(..).find_map(|(_, work)| match work {
            Work::Launch { args } => Some(args),
            _ => None,
        });
        assert_eq!(ran.unwrap()[..4], (step as f32).to_ne_bytes());
    }
    let state = machine.state();
    let executables = state.leaks().into_iter().filter(|&kind| kind == "executable").count();
    assert!(graph.is_native() && executables <= 2, "{executables}");
    assert!((1..8 << 20).contains(&state.peak_update_bytes), "{}", state.peak_update_bytes);
}

#[test]
fn library_calls_are_captured_into_the_chain_between_kernels() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    let twice = |s: &Stream| {
        (0..2).try_for_each(|_| s.blas().scal(2.0, &x).and_then(|()| axpy(s, &kernel, &x, &y)))
    };
    assert!(stream.capture(twice).unwrap().is_native());
    assert_eq!(machine.state().edges, [&[][..], &[0], &[1], &[2]]);
    assert_eq!(
        take_call_counts(&machine, ["hipGraphCreate", "hipStreamBeginCaptureToGraph"]),
        [1, 2]
    );
}
