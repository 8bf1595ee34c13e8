//! Running a graph: again, elsewhere, inside another, and after it is dropped.

use corral_core::Graph;

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: runs_only_when_replayed, empty, is_native_where_it_can_be, without_the_driver);
    add!(group.once: ordered_with_eager_work, replays_never_overlap, replayed_from_threads);
    add!(group.once: nested, nesting_takes_a_copy, dropped_in_flight, long_chain);
}

/// Folds each of `values` into `hash`, the first of them slowly.
fn capture_folds(cx: &Context, hash: &Buffer<u32>, values: &[u32]) -> Outcome<Graph> {
    let kernels = cx.kernels()?;
    let delays = [SLOW / 4].into_iter().chain(std::iter::repeat(FAST));
    cx.capture(|s| {
        values.iter().zip(delays).try_for_each(|(n, delay)| kernels.fold(s, hash, *n, delay))
    })
}

fn runs_only_when_replayed(cx: &Context) -> Outcome {
    let hash = cx.stream.zeros::<u32>(1)?;
    let graph = capture_folds(cx, &hash, &[1, 2])?;
    cx.assert_buffer_eq(&hash, &[0])?;
    (0..3).try_for_each(|_| cx.stream.replay(&graph))?;
    cx.assert_buffer_eq(&hash, &[fold_values([1, 2].repeat(3))])
}

fn empty(cx: &Context) -> Outcome {
    let mut builder = cx.device.graph_builder()?;
    builder.add(&[], |_| Ok(()))?;
    for graph in [cx.capture(|_| Ok(()))?, builder.build()?] {
        cx.stream.replay(&graph)?;
        cx.stream.replay(&cx.capture(|s| s.replay(&graph))?)?;
    }
    cx.assert_device_usable()
}

fn is_native_where_it_can_be(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(2)?;
    let graph = cx.stream.capture(|s| s.fill(&buffer, 1))?;
    graph.set_native(true);
    cx.stream.replay(&graph)?;
    assert_equal(graph.is_native(), cx.device.supports(Capability::NativeGraphs))?;
    cx.assert_buffer_eq(&buffer, &[1, 1])
}

fn without_the_driver(cx: &Context) -> Outcome {
    let hash = cx.stream.zeros::<u32>(1)?;
    let graph = capture_folds(cx, &hash, &[1, 2])?;
    let [other] = cx.streams()?;
    for (native, stream) in [(true, &cx.stream), (false, &other), (true, &cx.stream)] {
        graph.set_native(native);
        stream.replay(&graph)?;
    }
    cx.assert_buffer_eq(&hash, &[fold_values([1, 2].repeat(3))])
}

fn ordered_with_eager_work(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let [other] = cx.streams()?;
    let graph = capture_folds(cx, &hash, &[2, 3])?;
    for eager_stream in [&cx.stream, &other] {
        kernels.fold(eager_stream, &hash, 1, SLOW)?;
        cx.stream.replay(&graph)?;
        kernels.fold(eager_stream, &hash, 4, FAST)?;
    }
    cx.assert_buffer_eq(&hash, &[fold_values([1, 2, 3, 4].repeat(2))])
}

/// The graph declares no access, so only the graph itself serializes its replays.
fn replays_never_overlap(cx: &Context) -> Outcome {
    let (log, push) = crate::cases::stream::create_log();
    let graph = cx.capture(|s| {
        s.callback(&[], push(1, FAST))?;
        s.callback(&[], push(2, SLOW / 2))
    })?;
    cx.streams::<3>()?.iter().try_for_each(|stream| stream.replay(&graph))?;
    cx.synchronize()?;
    assert_slices_eq(&log(), &[1, 2].repeat(3))
}

fn replayed_from_threads(cx: &Context) -> Outcome {
    let hash = cx.stream.zeros::<u32>(1)?;
    let graph = capture_folds(cx, &hash, &[1, 2])?;
    on_threads(3, |_| Ok(cx.device.stream()?.replay(&graph)?))?;
    cx.assert_buffer_eq(&hash, &[fold_values([1, 2].repeat(3))])
}

fn nested(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let inner = capture_folds(cx, &hash, &[1, 2])?;
    let middle = cx.capture(|s| {
        s.replay(&inner)?;
        kernels.fold(s, &hash, 3, FAST)?;
        s.fork()?.replay(&inner)
    })?;
    let outer = cx.capture(|s| s.replay(&middle).and_then(|()| s.replay(&middle)))?;
    drop((inner, middle));
    cx.assert_buffer_eq(&hash, &[0])?;
    cx.stream.replay(&outer)?;
    cx.assert_buffer_eq(&hash, &[fold_values([1, 2, 3, 1, 2].repeat(2))])
}

fn nesting_takes_a_copy(cx: &Context) -> Outcome {
    let store = cx.kernels()?.get("store")?;
    let to = cx.stream.zeros::<u32>(1)?;
    let mut builder = cx.device.graph_builder()?;
    // SAFETY: the kernel writes one element.
    let node = builder.add(&[], |s| unsafe { s.launch(&store, ONE_THREAD, (to.write(), 1u32)) })?;
    let inner = builder.build()?;
    let outer = cx.capture(|s| s.replay(&inner))?;
    // SAFETY: as above.
    unsafe { inner.set_launch(node, &store, ONE_THREAD, (to.write(), 2u32)) }?;
    for (graph, expected) in [(&inner, 2), (&outer, 1)] {
        cx.stream.replay(graph)?;
        cx.assert_buffer_eq(&to, &[expected])?;
    }
    Ok(())
}

fn dropped_in_flight(cx: &Context) -> Outcome {
    let hash = cx.stream.zeros::<u32>(1)?;
    cx.kernels()?.fold(&cx.stream, &hash, 1, SLOW)?;
    for n in 2..=5 {
        cx.stream.replay(&capture_folds(cx, &hash, &[n])?)?;
    }
    cx.assert_buffer_eq(&hash, &[fold_values(1..=5)])
}

fn long_chain(cx: &Context) -> Outcome {
    let values = pattern(2000, 1);
    let hash = cx.stream.zeros::<u32>(1)?;
    cx.stream.replay(&capture_folds(cx, &hash, &values)?)?;
    cx.assert_buffer_eq(&hash, &[fold_values(values)])
}
