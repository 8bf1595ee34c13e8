//! Graphs that are built node by node, and their DOT output.

use corral_core::Error;

use crate::cases::prelude::*;
use crate::cases::stream::create_log;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: builder_follows_accesses, edges_by_hand, node_with_many_edges);
    add!(group.once: failed_addition_leaves_nothing, dot);
    add!(group.once: every_root_follows_the_stream, wide_fan_out);
}

fn builder_follows_accesses(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let mut builder = cx.device.graph_builder()?;
    for n in 1..=6 {
        builder.add(&[], |s| kernels.fold(s, &hash, n, SLOW / n.pow(2)))?;
    }
    cx.stream.replay(&builder.build()?)?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=6)])
}

/// The callbacks declare no access, and one edge passes through an empty node.
fn edges_by_hand(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    let mut builder = cx.device.graph_builder()?;
    let first = builder.add(&[], |s| s.callback(&[], push(1, SLOW)))?;
    let second = builder.add(&[first], |s| s.callback(&[], push(2, SLOW / 2)))?;
    let empty_node = builder.add(&[second], |_| Ok(()))?;
    builder.add(&[empty_node, first, empty_node], |s| s.callback(&[], push(3, FAST)))?;
    cx.stream.replay(&builder.build()?)?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2, 3])
}

/// Each writer in turn is the last to finish: it is slow, and it depends on another node, for
/// drivers that run one node at a time.
fn node_with_many_edges(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    for late_index in [0, 3, 5] {
        let parts = cx.stream.zeros::<u32>(6)?;
        let copy = cx.stream.zeros::<u32>(6)?;
        let mut builder = cx.device.graph_builder()?;
        let first = [builder.add(&[], |_| Ok(()))?];
        for index in 0..6 {
            let (after, delay) =
                if index == late_index { (&first[..], SLOW) } else { (&[][..], FAST) };
            builder.add(after, |s| kernels.fold(s, &parts.view(index..)?, 7, delay))?;
        }
        builder.add(&[], |s| s.copy(&parts, &copy))?;
        cx.stream.replay(&builder.build()?)?;
        cx.assert_buffer_eq(&copy, &[7; 6])?;
    }
    Ok(())
}

/// HIP 7.2 starts all roots but one before the stream's earlier work is done.
fn every_root_follows_the_stream(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let parts = cx.stream.zeros::<u32>(3)?;
    let mut builder = cx.device.graph_builder()?;
    for index in 0..3 {
        builder.add(&[], |s| kernels.fold(s, &parts.view(index..=index)?, 2, FAST))?;
    }
    let graph = builder.build()?;
    (0..3).try_for_each(|index| kernels.fold(&cx.stream, &parts.view(index..)?, 1, SLOW))?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&parts, &[fold_values([1, 2]); 3])
}

/// Some of HIP's schedulers lose a node's edges past the fourth.
fn wide_fan_out(cx: &Context) -> Outcome {
    let source = cx.stream.zeros::<u32>(1)?;
    let copies = cx.stream.zeros::<u32>(20)?;
    let kernels = cx.kernels()?;
    let mut builder = cx.device.graph_builder()?;
    builder.add(&[], |s| kernels.fold(s, &source, 7, SLOW))?;
    for index in 0..20 {
        builder.add(&[], |s| {
            kernels.affine(s, (&source, &copies.view(index..=index)?), (1, 0), FAST)
        })?;
    }
    cx.stream.replay(&builder.build()?)?;
    cx.assert_buffer_eq(&copies, &[7; 20])
}

fn failed_addition_leaves_nothing(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(2)?;
    let mut builder = cx.device.graph_builder()?;
    let injected_error = Err(Error::new(NotFound, "planned"));
    assert_error(
        builder.add(&[], |s| s.fill(&buffer, 9).and(injected_error)),
        NotFound,
        &["planned"],
    )?;
    let unrelated_node = cx.device.graph_builder()?.add(&[], |_| Ok(()))?;
    assert_error(
        builder.add(&[unrelated_node], |s| s.fill(&buffer, 9)),
        InvalidArgument,
        &["this graph"],
    )?;
    builder.add(&[], |s| s.fill(&buffer.view(1..)?, 1))?;
    cx.stream.replay(&builder.build()?)?;
    cx.assert_buffer_eq(&buffer, &[0, 1])
}

fn dot(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let y = cx.stream.zeros::<u32>(1)?;
    let x = cx.stream.zeros::<u32>(1)?.with_label("x\"]; n0 -> n0\n");
    let mut builder = cx.device.graph_builder()?;
    builder.add(&[], |s| kernels.fold(s, &x, 1, FAST))?;
    builder.add(&[], |s| s.fill(&y, 2))?;
    builder.add(&[], |s| s.copy(&x, &y))?;
    let dot = builder.build()?.to_dot();
    let statements = dot.lines().map(str::trim).filter(|line| !line.contains("[label="));
    let edges: Vec<_> = statements.filter(|line| line.contains("->")).collect();
    assert_slices_eq(&edges, &["n0 -> n2;", "n1 -> n2;"])?;
    let has_labels =
        ["digraph", "kernel fold", "fill of 4", "copy of 4"].map(|text| dot.contains(text));
    ensure!(has_labels == [true; 4], "the DOT text lacks an operation:\n{dot}");
    Ok(())
}
