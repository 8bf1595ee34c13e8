//! Changing a kernel node between replays. No case waits between a replay and the next change, and
//! each replay is delayed, so every change is made with one in flight.

use corral_core::{Args, Graph, Kernel, Node};

use crate::cases::prelude::*;

/// Far below what a leak of a few KiB for each update would come to.
const MAX_GROWTH_BYTES: u64 = 128 << 20;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: update_scalars, update_buffers, update_grid, update_shared_memory);
    add!(group.once: update_kernel_function, update_one_of_several, update_changes_the_edges);
    add!(group.once: update_of_an_idle_graph, bad_updates, many_updates);
    add!(group.heavy: hundred_thousand_updates_leave_memory_flat);
}

/// A graph of a slow kernel and then the node under test.
struct UpdatableGraph<'a> {
    stream: &'a Stream,
    graph: Graph,
    node: Node,
}

impl<'a> UpdatableGraph<'a> {
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    unsafe fn new(cx: &'a Context, kernel: &Kernel, grid: Grid, args: impl Args) -> Outcome<Self> {
        let kernels = cx.kernels()?;
        let scratch = cx.stream.zeros::<u32>(1)?;
        let mut node = None;
        let graph = cx.capture(|s| {
            kernels.fold(s, &scratch, 0, SLOW / 2)?;
            // SAFETY: passed on from the caller.
            unsafe { s.launch(kernel, grid, args) }?;
            s.last_node().map(|last| node = Some(last))
        })?;
        cx.stream.replay(&graph)?;
        Ok(Self { stream: &cx.stream, graph, node: node.expect("the capture ran its closure") })
    }

    /// Changes the node, and replays.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    unsafe fn update_and_replay(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> {
        // SAFETY: passed on from the caller.
        unsafe { self.graph.set_launch(self.node, kernel, grid, args) }?;
        self.stream.replay(&self.graph)
    }
}

fn update_scalars(cx: &Context) -> Outcome {
    let fold = cx.kernels()?.get("fold")?;
    let hash = cx.stream.zeros::<u32>(1)?;
    // More changes than the core keeps copies of a graph, a repeat, and a return to the first.
    let values = [1u32, 2, 3, 4, 5, 6, 7, 7, 1];
    // SAFETY: the kernel changes one element.
    unsafe {
        let graph = UpdatableGraph::new(cx, &fold, ONE_THREAD, (hash.write(), values[0], 0u32))?;
        for value in &values[1..] {
            graph.update_and_replay(&fold, ONE_THREAD, (hash.write(), value, 0u32))?;
        }
    }
    cx.assert_buffer_eq(&hash, &[fold_values(values)])
}

fn update_buffers(cx: &Context) -> Outcome {
    let count = cx.kernels()?.get("count")?;
    let first = cx.stream.zeros::<u32>(2)?;
    let second = cx.stream.zeros::<u32>(2)?;
    // SAFETY: the kernel changes one element.
    unsafe {
        let graph = UpdatableGraph::new(cx, &count, ONE_THREAD, (first.write(),))?;
        for buffer in [second.clone(), second.view(1..)?, cx.stream.zeros(1)?, second.view(1..)?] {
            graph.update_and_replay(&count, ONE_THREAD, (buffer.write(),))?;
        }
    }
    // From another stream, which must know what the replays touched.
    assert_slices_eq(&cx.device.stream()?.download(&second)?, &[1, 2])?;
    cx.assert_buffer_eq(&first, &[1, 0])
}

fn update_grid(cx: &Context) -> Outcome {
    let count = cx.kernels()?.get("count")?;
    let counts = cx.stream.zeros::<u32>(7)?;
    // SAFETY: each of at most six threads changes one element.
    unsafe {
        let graph = UpdatableGraph::new(cx, &count, ONE_THREAD, (counts.write(),))?;
        for (blocks, threads) in [(3, 1), (3, 2), (0, 2), (1, 2)] {
            graph.update_and_replay(&count, Grid::linear(blocks, threads), (counts.write(),))?;
        }
    }
    cx.assert_buffer_eq(&counts, &[4, 3, 2, 1, 1, 1, 0])
}

fn update_shared_memory(cx: &Context) -> Outcome {
    let reverse = cx.kernels()?.get("reverse")?;
    let expected = pattern(64, 1);
    let data = cx.stream.upload(&expected)?;
    let grid = |words: u32| Grid::linear(1, 64).with_shared_bytes(4 * words as usize);
    let max_words = (reverse.max_shared_bytes() / 4) as u32;
    // SAFETY: each thread changes one element, by way of the shared memory that it is given.
    unsafe {
        let graph = UpdatableGraph::new(cx, &reverse, grid(64), (data.write(), 64u32))?;
        graph.update_and_replay(&reverse, grid(max_words), (data.write(), max_words))?;
    }
    cx.assert_buffer_eq(&data, &expected)
}

fn update_kernel_function(cx: &Context) -> Outcome {
    let short = cx.kernels()?.get("store")?;
    let long = cx.kernels()?.get("store_sum")?;
    let to = cx.stream.zeros::<u32>(4)?;
    let last = cx.stream.upload(&[1000u32])?;
    let slots = [to.view(..1)?, to.view(1..2)?, to.view(2..3)?, to.view(3..)?];
    // SAFETY: either kernel writes one element, and the longer reads one.
    unsafe {
        let graph = UpdatableGraph::new(cx, &short, ONE_THREAD, (slots[0].write(), 5u32))?;
        graph.update_and_replay(&long, ONE_THREAD, (slots[1].write(), [1u64; 7], last.read()))?;
        graph.update_and_replay(&long, ONE_THREAD, (slots[2].write(), [2u64; 7], last.read()))?;
        graph.update_and_replay(&short, ONE_THREAD, (slots[3].write(), 6u32))?;
    }
    cx.assert_buffer_eq(&to, &[5, 1028, 1056, 6])
}

/// Other kinds of node lie between, so that a kernel's number is not its node's.
fn update_one_of_several(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros(1)?;
    let other = cx.stream.zeros::<u8>(1)?;
    let mut values = [1u32, 2, 3];
    let mut nodes = Vec::new();
    let graph = cx.capture(|s| {
        values.iter().try_for_each(|value| {
            s.fill(&other, 1)?;
            kernels.fold(s, &hash, *value, FAST)?;
            s.last_node().map(|node| nodes.push(node))
        })
    })?;
    let fold = kernels.get("fold")?;
    let mut expected = Vec::new();
    kernels.fold(&cx.stream, &hash, 0, SLOW)?;
    for (index, value) in [(1, 20), (2, 30), (0, 10), (1, 21), (2, 31), (0, 11)] {
        values[index] = value;
        // SAFETY: the kernel changes one element.
        unsafe { graph.set_launch(nodes[index], &fold, ONE_THREAD, (hash.write(), value, 0u32)) }?;
        cx.stream.replay(&graph)?;
        expected.extend(values);
    }
    cx.assert_buffer_eq(&hash, &[fold_values(expected)])
}

fn update_changes_the_edges(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let x = cx.stream.zeros::<u32>(1)?;
    let y = cx.stream.zeros::<u32>(1)?;
    let mut builder = cx.device.graph_builder()?;
    builder.add(&[], |s| kernels.fold(s, &x, 1, SLOW))?;
    let node = builder.add(&[], |s| kernels.fold(s, &y, 2, FAST))?;
    let graph = builder.build()?;
    cx.stream.replay(&graph)?;
    // SAFETY: the kernel changes one element.
    unsafe { graph.set_launch(node, &kernels.get("fold")?, ONE_THREAD, (x.write(), 3u32, 0u32)) }?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&x, &[fold_values([1, 1, 3])])?;
    cx.assert_buffer_eq(&y, &[2])
}

/// With nothing in flight, the driver's graph is always the one to change.
fn update_of_an_idle_graph(cx: &Context) -> Outcome {
    let affine = cx.kernels()?.get("affine")?;
    let data = cx.stream.zeros::<u32>(4)?;
    let args = |addend: u32| (data.write(), data.read(), 4u32, 1u32, addend, 0u32);
    // SAFETY: each of at most four threads changes one element.
    unsafe {
        let graph = UpdatableGraph::new(cx, &affine, ONE_THREAD, args(1))?;
        for (grid, addend) in [((1, 1), 10), ((1, 2), 100), ((2, 2), 1000)] {
            cx.stream.synchronize()?;
            graph.update_and_replay(&affine, Grid::linear(grid.0, grid.1), args(addend))?;
        }
    }
    cx.assert_buffer_eq(&data, &[1111, 1100, 1000, 1000])
}

fn bad_updates(cx: &Context) -> Outcome {
    let count = cx.kernels()?.get("count")?;
    let counts = cx.stream.zeros::<u32>(1)?;
    let mut builder = cx.device.graph_builder()?;
    let fill = builder.add(&[], |s| s.fill(&counts, 0))?;
    let fill_graph = builder.build()?;
    let args = (counts.write(),);
    // SAFETY: the kernel changes one element, and must not run in any other form.
    unsafe {
        let UpdatableGraph { graph, node, .. } = UpdatableGraph::new(cx, &count, ONE_THREAD, args)?;
        assert_error(
            graph.set_launch(node, &count, ONE_THREAD, ()),
            InvalidArgument,
            &["given 0"],
        )?;
        assert_error(
            graph.set_launch(node, &count, Grid::linear(1, 1 << 20), args),
            LimitExceeded,
            &[],
        )?;
        assert_error(
            graph.set_launch(fill, &count, ONE_THREAD, args),
            InvalidArgument,
            &["another"],
        )?;
        assert_error(
            fill_graph.set_launch(fill, &count, ONE_THREAD, args),
            InvalidArgument,
            &["fill"],
        )?;
        cx.stream.replay(&graph)?;
    }
    cx.assert_buffer_eq(&counts, &[2])
}

/// Runs `rounds` of updates that each replay must see, calling `after_round` after each round.
fn run_updates(
    cx: &Context,
    rounds: u32,
    updates_per_round: u32,
    mut after_round: impl FnMut() -> Outcome,
) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let fold = kernels.get("fold")?;
    let mut builder = cx.device.graph_builder()?;
    let node = builder.add(&[], |s| kernels.fold(s, &hash, 0, FAST))?;
    let graph = builder.build()?;
    for round in 0..rounds {
        let values = pattern(updates_per_round as usize, round);
        cx.stream.fill(&hash, 0)?;
        for value in &values {
            // SAFETY: the kernel changes one element.
            unsafe { graph.set_launch(node, &fold, ONE_THREAD, (hash.write(), value, 0u32)) }?;
            cx.stream.replay(&graph)?;
        }
        cx.assert_buffer_eq(&hash, &[fold_values(values)])?;
        after_round()?;
    }
    Ok(())
}

/// Enough that a driver which spends memory on updates has its graphs rebuilt.
fn many_updates(cx: &Context) -> Outcome {
    run_updates(cx, 2, 2500, || Ok(()))
}

fn hundred_thousand_updates_leave_memory_flat(cx: &Context) -> Outcome {
    // The driver's figure includes other processes. Growth is attributed to this one only if it
    // recurs in every attempt and stops when the updates stop.
    let get_used_bytes = || cx.device.memory_info().map(|memory| memory.total - memory.free);
    let mut growth = 0;
    for _ in 0..3 {
        let mut samples = Vec::new();
        run_updates(cx, 20, 5000, || {
            samples.push([get_used_bytes()?, get_resident_bytes()?]);
            Ok(())
        })?;
        let get_max_growth = |index: usize| {
            samples.iter().map(|sample| sample[index].saturating_sub(samples[0][index])).max()
        };
        let [device, host] = [0, 1].map(|index| get_max_growth(index).unwrap_or(0));
        ensure!(host < MAX_GROWTH_BYTES, "the host's memory grew by {host} bytes");
        if device < MAX_GROWTH_BYTES {
            return Ok(());
        }
        growth = device;
    }
    let before = get_used_bytes()?;
    for _ in 0..100 {
        std::thread::sleep(Duration::from_millis(100));
        cx.require_that(
            get_used_bytes()? == before,
            "a GPU on which no other process is allocating",
        )?;
    }
    Err(Stop::failed(format_args!("the device's memory grew by {growth} bytes")))
}

fn get_resident_bytes() -> Outcome<u64> {
    let status = std::fs::read_to_string("/proc/self/status")
        .map_err(|_| Stop::Lacks("/proc, to measure the host's memory".into()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok());
    kibibytes.map(|size| size << 10).ok_or_else(|| Stop::failed("/proc/self/status has no VmRSS"))
}
