//! Schedules and seeds.

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex};

use corral_core::{Device, ErrorKind, Grid, Kernel, Result, Stream};
use corral_mock::{Mock, Schedule};

use crate::support::{SCHEDULES, alias, assert_finding, builder, open};

/// A kernel that notes its argument, block and thread each time it runs.
struct Tracer {
    kernel: Kernel,
    trace: Arc<Mutex<Vec<[u32; 3]>>>,
}

impl Tracer {
    fn new(device: &Device) -> Result<Self> {
        let trace = Arc::<Mutex<Vec<_>>>::default();
        let sink = trace.clone();
        let kernel =
            Mock::of(device).unwrap().kernel(device, "trace", move |thread, (tag,): (u32,)| {
                sink.lock().unwrap().push([tag, thread.block()[0], thread.thread()[0]]);
            })?;
        Ok(Self { kernel, trace })
    }

    fn launch(&self, stream: &Stream, tag: u32, size: u32) -> Result<()> {
        // SAFETY: the kernel touches no device memory.
        unsafe { stream.launch(&self.kernel, Grid::linear(size, size), (tag,)) }
    }

    fn tags(&self) -> Vec<u32> {
        self.trace.lock().unwrap().iter().map(|[tag, ..]| *tag).collect()
    }
}

/// The distinct results of `program` under sixty seeds, each of which must repeat.
fn collect_outcomes<T>(program: impl Fn(&Device) -> Result<T>) -> HashSet<T>
where
    T: std::hash::Hash + Eq + std::fmt::Debug,
{
    let run_with_seed =
        |seed| program(&open(builder().with_schedule(Schedule::Seeded(seed))).1).unwrap();
    let run_twice = |seed| {
        let outcome = run_with_seed(seed);
        assert_eq!(outcome, run_with_seed(seed), "seed {seed}");
        outcome
    };
    (0..60).map(run_twice).collect()
}

#[test]
fn seeds_reach_every_interleaving_of_two_streams_and_no_other_order() {
    let orders = collect_outcomes(|device| {
        let tracer = Tracer::new(device)?;
        let streams = [device.stream()?, device.stream()?];
        (0..4).try_for_each(|tag| tracer.launch(&streams[tag as usize / 2], tag, 1))?;
        device.synchronize().map(|()| tracer.tags())
    });
    let expected =
        [[0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 3, 1], [2, 0, 1, 3], [2, 0, 3, 1], [2, 3, 0, 1]];
    assert_eq!(orders, expected.map(Vec::from).into());
}

#[test]
fn seeds_reach_every_order_of_a_graphs_branches() {
    let orders = collect_outcomes(|device| {
        let tracer = Tracer::new(device)?;
        let mut graph = device.graph_builder()?;
        let left = graph.add(&[], |s| tracer.launch(s, 0, 1))?;
        let left = graph.add(&[left], |s| tracer.launch(s, 1, 1))?;
        let right = graph.add(&[], |s| tracer.launch(s, 2, 1))?;
        graph.add(&[left, right], |s| tracer.launch(s, 3, 1))?;
        device.stream()?.replay(&graph.build()?)?;
        device.synchronize().map(|()| tracer.tags())
    });
    assert_eq!(orders, [[0, 1, 2, 3], [0, 2, 1, 3], [2, 0, 1, 3]].map(Vec::from).into());
}

#[test]
fn seeds_shuffle_blocks_and_threads_and_run_each_once() {
    let orders = collect_outcomes(|device| {
        let tracer = Tracer::new(device)?;
        tracer.launch(&device.stream()?, 0, 6)?;
        device.synchronize().map(|()| tracer.trace.lock().unwrap().clone())
    });
    assert!(orders.len() > 50);
    assert!(
        orders.iter().all(|order| order.len() == 36 && HashSet::<_>::from_iter(order).len() == 36)
    );
}

#[test]
fn a_seed_determines_each_query_result() {
    let polls = collect_outcomes(|device| {
        let tracer = Tracer::new(device)?;
        let stream = device.stream()?;
        (0..20).try_for_each(|tag| tracer.launch(&stream, tag, 1))?;
        let mut seen = Vec::new();
        while !stream.is_complete()? {
            seen.push(tracer.tags().len());
        }
        Ok(seen)
    });
    assert!(polls.len() > 10);
}

#[test]
fn a_deferred_schedule_runs_only_what_is_waited_for() -> Result<()> {
    let (_mock, device, first) = open(builder().with_schedule(Schedule::Deferred));
    let tracer = Tracer::new(&device)?;
    let second = device.stream()?;
    tracer.launch(&first, 0, 1)?;
    second.wait(&first.record()?)?;
    tracer.launch(&first, 1, 1)?;
    tracer.launch(&second, 2, 1)?;
    second.synchronize()?;
    assert_eq!(tracer.tags(), [0, 2]);
    while !first.is_complete()? {}
    assert_eq!(tracer.tags(), [0, 2, 1]);
    Ok(())
}

#[test]
fn queues_stay_short_when_the_host_never_waits() -> Result<()> {
    for schedule in SCHEDULES {
        let (_mock, device, stream) = open(builder().with_schedule(schedule));
        let tracer = Tracer::new(&device)?;
        (0..12_000).try_for_each(|tag| tracer.launch(&stream, tag, 1))?;
        assert!(tracer.tags().len() >= 12_000 - 4097);
    }
    Ok(())
}

#[test]
fn explore_runs_each_seed_and_names_the_one_that_fails() {
    let mut seen = Vec::new();
    let outcome = builder().explore(5..100, |device| {
        seen.push(Mock::of(device).unwrap().seed().unwrap());
        let x = device.stream()?.alloc::<u32>(1)?;
        let first = device.stream()?;
        let second = device.stream()?;
        first.fill(&x, 1)?;
        second.fill(&if seen.len() == 3 { alias(&x)? } else { x }, 2)
    });
    assert_finding(outcome, &["race", "CORRAL_MOCK_SEED=7"]);
    assert_eq!(seen, [5, 6, 7]);
}

#[test]
fn explore_reports_panics_leaks_and_an_empty_range() {
    let panic = catch_unwind(|| builder().explore([9], |_| panic!("wrong sum"))).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "with CORRAL_MOCK_SEED=9: wrong sum");

    let leaky = builder().explore([1], |device| {
        std::mem::forget(device.pinned::<u8>(1)?.with_label("forgotten"));
        Ok(())
    });
    assert_finding(leaky, &["leak: buffer \"forgotten\""]);
    assert_eq!(builder().explore([], |_| Ok(())).unwrap_err().kind(), ErrorKind::InvalidArgument);
}
