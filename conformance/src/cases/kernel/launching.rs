//! Arguments, grids, shared memory and waves.

use corral_core::{Arg, ParamKind, bf16, f16};

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: scalar_arguments, structs_and_null_pointers, large_arguments);
    add!(group.add_eager_and_graph_cases: no_arguments, arguments_are_copied_at_the_launch);
    add!(group.add_eager_and_graph_cases: grid_in_three_dimensions, every_thread_runs_once, largest_block);
    add!(group.add_eager_and_graph_cases: dynamic_shared_memory, shared_memory_opt_in, beyond_the_limits);
    add!(group.add_eager_and_graph_cases: waves_and_barriers, half_precision);
    add!(group.once: signature, occupancy);
}

fn scalar_arguments(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("scalars")?;
    let to = cx.stream.zeros::<i64>(9)?;
    let args =
        (200u8, 2.25f64, -3i16, to.write(), true, 1.5f32, -7i8, -(1i64 << 40), 60_000u16, -9i32);
    // SAFETY: the kernel writes nine elements.
    cx.submit(|s| unsafe { s.launch(&kernel, ONE_THREAD, args) })?;
    cx.assert_buffer_eq(&to, &[200, 9, -3, 1, 6, -7, -(1 << 40), 60_000, -9])
}

/// The lists are built at run time, as a compiler's would be.
fn structs_and_null_pointers(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("weigh")?;
    let to = cx.stream.zeros::<u32>(2)?;
    let from = cx.stream.upload(&[1u32, 2, 3, 4, 5, 6])?;
    let weights = [100_000u32, 10_000, 1000, 100, 10, 1];
    let job = [&from.address().to_ne_bytes(), bytemuck::cast_slice(&weights)].concat();
    cx.submit(|s| {
        for (index, optional) in [Arg::null(), from.read().into()].into_iter().enumerate() {
            let to = to.view(index..=index)?;
            let mut args = vec![3u8.into(), Arg::bytes(&job), to.write().into(), optional];
            args.push(Arg::indirect(from.read()));
            // SAFETY: the kernel reads the six elements of `from`, and writes one of `to`.
            unsafe { s.launch(&kernel, ONE_THREAD, args) }?;
        }
        Ok(())
    })?;
    cx.assert_buffer_eq(&to, &[123_459 + 1000, 123_459 + 1])
}

/// Close to the 4 KiB that every GPU allows.
fn large_arguments(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("fold_table")?;
    let to = cx.stream.zeros::<u32>(1)?;
    let table = pattern(900, 1);
    let args = (Arg::bytes(bytemuck::cast_slice(&table)), to.write());
    // SAFETY: the kernel writes one element.
    cx.submit(|s| unsafe { s.launch(&kernel, ONE_THREAD, args) })?;
    cx.assert_buffer_eq(&to, &[fold_values(table)])
}

fn no_arguments(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("nothing")?;
    assert_equal(kernel.signature().params.len(), 0)?;
    // SAFETY: the kernel touches nothing.
    cx.submit(|s| unsafe { s.launch(&kernel, Grid::linear(2, 64), ()) })?;
    cx.assert_device_usable()
}

/// Every later launch is queued before the first has ended.
fn arguments_are_copied_at_the_launch(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    cx.submit(|s| {
        kernels.fold(s, &hash, 1, SLOW)?;
        (2..=20).try_for_each(|n| kernels.fold(s, &hash, n, FAST))
    })?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=20)])
}

fn grid_in_three_dimensions(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("locate")?;
    // Each coordinate takes four bits, and x counts fastest.
    let encode_coordinates = |[x, y, z]: [u32; 3]| {
        (0..x * y * z).map(move |n| (n % x) | (n / x % y) << 4 | (n / (x * y)) << 8)
    };
    for (blocks, threads) in [([2, 3, 4], [5, 2, 3]), ([1, 1, 2], [1, 7, 1])] {
        let block = |block| encode_coordinates(threads).map(move |thread| block | thread << 12);
        let expected: Vec<_> = encode_coordinates(blocks).flat_map(block).collect();
        let to = cx.stream.upload(&vec![u32::MAX; expected.len()])?;
        // SAFETY: each thread writes one element.
        cx.submit(|s| unsafe { s.launch(&kernel, Grid::new(blocks, threads), (to.write(),)) })?;
        cx.assert_buffer_eq(&to, &expected)?;
    }
    Ok(())
}

fn check_each_thread_runs_once(cx: &Context, blocks: u32, threads: u32) -> Outcome {
    let kernel = cx.kernels()?.get("count")?;
    let len = (blocks * threads) as usize;
    let counts = cx.stream.zeros::<u32>(len + 1)?;
    // SAFETY: each thread changes one element.
    cx.submit(|s| unsafe { s.launch(&kernel, Grid::linear(blocks, threads), (counts.write(),)) })?;
    cx.assert_buffer_eq(&counts, &[vec![1; len], vec![0]].concat())
}

fn every_thread_runs_once(cx: &Context) -> Outcome {
    // A count of blocks that does not fit in 16 bits.
    let block_count = 70_000;
    [(0, 64), (1, 1), (3, 65), (block_count, 1)]
        .into_iter()
        .try_for_each(|(blocks, threads)| check_each_thread_runs_once(cx, blocks, threads))
}

fn largest_block(cx: &Context) -> Outcome {
    let limit = cx.kernels()?.get("count")?.max_threads();
    let info = cx.device.info();
    let valid_range = info.wave_width..=info.limits.threads_per_block;
    ensure!(valid_range.contains(&limit), "a kernel allows {limit} threads, not {valid_range:?}");
    check_each_thread_runs_once(cx, 2, limit)
}

fn check_reverse(cx: &Context, shared_bytes: usize) -> Outcome {
    let kernel = cx.kernels()?.get("reverse")?;
    let mut expected = pattern(128, 1);
    let data = cx.stream.upload(&expected)?;
    let grid = Grid::linear(1, 128).with_shared_bytes(shared_bytes);
    let words = shared_bytes / 4;
    // SAFETY: each thread changes one element, by way of the last words of shared memory.
    cx.submit(|s| unsafe { s.launch(&kernel, grid, (data.write(), words as u32)) })?;
    expected.reverse();
    cx.assert_buffer_eq(&data, &expected)
}

fn dynamic_shared_memory(cx: &Context) -> Outcome {
    [512, 5000, cx.device.info().limits.shared_bytes]
        .into_iter()
        .try_for_each(|bytes| check_reverse(cx, bytes))
}

fn shared_memory_opt_in(cx: &Context) -> Outcome {
    let limit = cx.kernels()?.get("reverse")?.max_shared_bytes();
    assert_equal(limit, cx.device.info().limits.shared_bytes_opt_in)?;
    check_reverse(cx, limit)
}

fn beyond_the_limits(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("nothing")?;
    let limits = &cx.device.info().limits;
    // SAFETY: the kernel touches nothing.
    let launch = |grid| cx.submit(|s| Ok(unsafe { s.launch(&kernel, grid, ()) }));
    let threads = kernel.max_threads();
    let shared = kernel.max_shared_bytes();
    assert_error(launch(Grid::linear(1, 0))?, InvalidArgument, &["no threads"])?;
    assert_error(launch(Grid::linear(1, threads + 1))?, LimitExceeded, &[&threads.to_string()])?;
    assert_error(launch(Grid::new([1; 3], [threads, 2, 1]))?, LimitExceeded, &[])?;
    let oversized = ONE_THREAD.with_shared_bytes(shared + 1);
    assert_error(launch(oversized)?, LimitExceeded, &[&shared.to_string()])?;
    if let Some(blocks) = limits.grid[1].checked_add(1) {
        assert_error(launch(Grid::new([1, blocks, 1], [1; 3]))?, LimitExceeded, &[])?;
    }
    // CUDA takes this one. AMD's GPUs count threads in 32 bits, and would run none of them.
    if let Some(limit) = limits.threads_per_dimension.filter(|limit| *limit < 1 << 32) {
        assert_error(launch(Grid::linear(1 << 24, 256))?, LimitExceeded, &[&limit.to_string()])?;
    }
    cx.assert_device_usable()
}

fn waves_and_barriers(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("cooperate")?;
    let width = u64::from(cx.device.info().wave_width);
    let to = cx.stream.zeros::<u64>(4 * 128)?;
    let total = cx.stream.zeros::<u32>(1)?;
    // SAFETY: each thread writes four elements, and adds to the total atomically.
    cx.submit(|s| unsafe { s.launch(&kernel, Grid::linear(1, 128), (to.write(), total.write())) })?;
    let sum = (0..128).sum::<u64>();
    let results = |thread: u64| {
        let voters = (0..width).filter(|lane| (thread / width * width + lane).is_multiple_of(3));
        [width, thread ^ (width - 1), voters.map(|lane| 1 << lane).sum(), sum]
    };
    cx.assert_buffer_eq(&to, &(0..128).flat_map(results).collect::<Vec<_>>())?;
    cx.assert_buffer_eq(&total, &[sum as u32])
}

fn half_precision(cx: &Context) -> Outcome {
    // Ties of both types, in both directions; a subnormal of f16; and its overflow.
    let tie = |bits: i32, odd: f32| 1.0 + odd * 2f32.powi(-bits);
    let values = [-0.0, 0.1, tie(11, 1.0), tie(11, 3.0), tie(8, 1.0), tie(8, 3.0), 3e-6, 70_000.0];
    let kernel = cx.kernels()?.get("narrow")?;
    let from = cx.stream.upload(&values)?;
    let half = cx.stream.zeros::<u16>(8)?;
    let bfloat = cx.stream.zeros::<u16>(8)?;
    let widened = cx.stream.zeros::<f32>(16)?;
    let args = (from.read(), half.write(), bfloat.write(), widened.write());
    // SAFETY: each thread touches one element of each buffer, and two of the last.
    cx.submit(|s| unsafe { s.launch(&kernel, Grid::linear(1, 8), args) })?;
    cx.assert_buffer_eq(&half, &values.map(|value| f16::from_f32(value).to_bits()))?;
    cx.assert_buffer_eq(&bfloat, &values.map(|value| bf16::from_f32(value).to_bits()))?;
    let expected =
        values.map(|value| [f16::from_f32(value).to_f32(), bf16::from_f32(value).to_f32()]);
    cx.assert_buffer_eq(&widened, expected.as_flattened())
}

fn signature(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("scalars")?;
    let params = &kernel.signature().params;
    assert_equal(&*kernel.signature().name, "scalars")?;
    let layout: Vec<_> = params.iter().map(|param| (param.offset, param.size)).collect();
    let offsets = [0, 8, 16, 24, 32, 36, 40, 48, 56, 60];
    let sizes = [1, 8, 2, 8, 1, 4, 1, 8, 2, 4];
    assert_slices_eq(&layout, &offsets.into_iter().zip(sizes).collect::<Vec<_>>())?;
    for (index, param) in params.iter().enumerate() {
        let is_valid =
            param.kind == ParamKind::Unknown || (param.kind == ParamKind::Pointer) == (index == 3);
        ensure!(is_valid, "parameter {index} is said to be {:?}", param.kind);
    }
    Ok(())
}

fn occupancy(cx: &Context) -> Outcome {
    let kernel = cx.kernels()?.get("reverse")?;
    let small = Grid::linear(1, 64);
    let small_occupancy = kernel.occupancy(small)?;
    for larger in [
        Grid::linear(1, kernel.max_threads()),
        small.with_shared_bytes(cx.device.info().limits.shared_bytes),
    ] {
        let blocks = kernel.occupancy(larger)?;
        ensure!(
            (1..small_occupancy).contains(&blocks),
            "{blocks} of {larger:?} fit, and {small_occupancy} of {small:?}"
        );
    }
    assert_error(kernel.occupancy(Grid::linear(1, u32::MAX)), LimitExceeded, &[]).map(drop)
}
