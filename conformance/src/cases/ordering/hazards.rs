//! One case for each way to get ordering wrong. The earlier operation is slow, so that the later one
//! overtakes it unless it waits.

use corral_core::Arg;

use crate::cases::memory::create_empty_pool;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: read_after_write, write_after_read, write_after_write);
    add!(group.add_eager_and_graph_cases: two_readers_then_a_writer, through_a_third_stream, overlapping_views);
    add!(group.add_eager_and_graph_cases: block_reused_while_read, dropped_buffer_behind_a_table);
    add!(group.once: replay_after_its_buffer_is_dropped, freed_while_read, double_buffering);
    add!(group.once: threads_share_a_buffer, independent_work_does_not_wait);
}

/// Runs `body` with three mutually unordered streams, and returns its result.
fn run_on_three_streams<T>(
    cx: &Context,
    body: impl FnOnce([&Stream; 3]) -> Result<T>,
) -> Outcome<T> {
    cx.device.synchronize()?;
    cx.submit(|s| body([s, &s.fork()?, &s.fork()?]))
}

fn upload_words<const N: usize>(cx: &Context, values: [u32; N]) -> Result<[Buffer<u32>; N]> {
    let buffers = values.iter().map(|n| cx.stream.upload(&[*n])).collect::<Result<Vec<_>>>()?;
    Ok(buffers.try_into().expect("there are N"))
}

fn read_after_write(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [source, x, observed] = upload_words(cx, [7, 0, 0])?;
    run_on_three_streams(cx, |[a, b, _]| {
        kernels.slow_copy(a, &source, &x).and_then(|()| b.copy(&x, &observed))
    })?;
    cx.assert_buffer_eq(&observed, &[7])
}

fn write_after_read(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [x, observed] = upload_words(cx, [7, 0])?;
    run_on_three_streams(cx, |[a, b, _]| {
        kernels.slow_copy(a, &x, &observed).and_then(|()| b.fill(&x, 9))
    })?;
    cx.assert_buffer_eq(&x, &[9])?;
    cx.assert_buffer_eq(&observed, &[7])
}

fn write_after_write(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [source, x] = upload_words(cx, [7, 0])?;
    run_on_three_streams(cx, |[a, b, _]| {
        kernels.slow_copy(a, &source, &x).and_then(|()| b.fill(&x, 9))
    })?;
    cx.assert_buffer_eq(&x, &[9])
}

/// A tracker that remembers one last read forgets the slow reader.
fn two_readers_then_a_writer(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    for _ in 0..3 {
        let [x, slow, fast] = upload_words(cx, [7, 0, 0])?;
        run_on_three_streams(cx, |[a, b, c]| {
            kernels.slow_copy(a, &x, &slow)?;
            kernels.affine(b, (&x, &fast), (1, 0), FAST)?;
            c.fill(&x, 0)
        })?;
        [(&x, 0), (&fast, 7), (&slow, 7)]
            .iter()
            .try_for_each(|(buffer, n)| cx.assert_buffer_eq(buffer, &[*n]))?;
    }
    Ok(())
}

/// The third stream waits only for the second, and must thereby follow the first.
fn through_a_third_stream(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [source, x, y, z, observed] = upload_words(cx, [7, 0, 0, 0, 0])?;
    run_on_three_streams(cx, |[a, b, c]| {
        kernels.slow_copy(a, &source, &x)?;
        b.copy(&x, &y)?;
        c.copy(&y, &z)?;
        c.copy(&x, &observed)
    })?;
    cx.assert_buffer_eq(&observed, &[7])?;
    cx.assert_buffer_eq(&z, &[7])
}

fn overlapping_views(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let buffer = cx.stream.upload(&[1u32; 6])?;
    let low = buffer.view(..3)?;
    let middle = buffer.view(2..4)?;
    let high = buffer.view(3..)?;
    run_on_three_streams(cx, |[a, b, c]| {
        kernels.affine(a, (&low, &low), (1, 1), SLOW)?;
        kernels.affine(b, (&high, &high), (1, 2), SLOW / 2)?;
        kernels.affine(c, (&middle, &middle), (10, 0), FAST)
    })?;
    cx.assert_buffer_eq(&buffer, &[2, 2, 20, 30, 3, 3])
}

fn block_reused_while_read(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [observed] = upload_words(cx, [0])?;
    let (pool, _) = create_empty_pool(cx)?;
    // The limit allows one block, so the second buffer must reuse the first one's.
    pool.set_limit(Some(256));
    let reused = run_on_three_streams(cx, |[a, b, _]| {
        let a = a.with_pool(&pool)?;
        let x = a.alloc::<u32>(1)?;
        a.fill(&x, 7)?;
        kernels.slow_copy(b, &x, &observed)?;
        drop(x);
        a.zeros::<u32>(1)
    })?;
    cx.assert_buffer_eq(&reused, &[0])?;
    cx.assert_buffer_eq(&observed, &[7])
}

/// The same, where the memory goes back to the driver.
fn freed_while_read(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [observed] = upload_words(cx, [0])?;
    let [reader] = cx.streams()?;
    let (pool, stream) = create_empty_pool(cx)?;
    pool.set_caching(false);
    kernels.slow_copy(&reader, &stream.upload(&[7])?, &observed)?;
    cx.assert_buffer_eq(&stream.upload(&[9u32])?, &[9])?;
    pool.trim()?;
    cx.assert_buffer_eq(&stream.upload(&[9u32])?, &[9])?;
    cx.assert_buffer_eq(&observed, &[7])
}

fn dropped_buffer_behind_a_table(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [sum] = upload_words(cx, [0])?;
    let (_, owner) = create_empty_pool(cx)?;
    let parts = [owner.upload(&[1u32])?, owner.upload(&[20])?, owner.upload(&[300])?];
    let table = cx.stream.upload(&parts.each_ref().map(Buffer::address))?;
    let kernel = kernels.get("sum_through_table")?;
    let unrelated_buffers = run_on_three_streams(cx, |[_, reader, _]| {
        let indirect = parts.each_ref().map(|part| Arg::indirect(part.read()));
        let args = (sum.write(), table.read(), 3u32, kernels.rounds(SLOW), indirect);
        // SAFETY: the kernel reads the table and one element of each part, and writes the sum.
        unsafe { reader.launch(&kernel, ONE_THREAD, args) }?;
        drop((parts, table));
        (0..3).map(|_| owner.zeros::<u32>(1)).collect::<Result<Vec<_>>>()
    })?;
    unrelated_buffers
        .iter()
        .try_for_each(|unrelated_buffer| cx.assert_buffer_eq(unrelated_buffer, &[0]))?;
    cx.assert_buffer_eq(&sum, &[321])
}

fn replay_after_its_buffer_is_dropped(cx: &Context) -> Outcome {
    let (_, stream) = create_empty_pool(cx)?;
    let target = stream.upload(&[1u32; 1024])?;
    let observed = stream.zeros(1024)?;
    let graph = cx.capture(|s| s.fill(&target, 2).and_then(|()| s.copy(&target, &observed)))?;
    drop(target);
    let unrelated_buffer = stream.upload(&[7u32; 1024])?;
    stream.replay(&graph)?;
    cx.assert_buffer_eq(&observed, &[2; 1024])?;
    cx.assert_buffer_eq(&unrelated_buffer, &[7; 1024])
}

fn double_buffering(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [upload, compute] = cx.streams()?;
    let slots = upload_words(cx, [0, 0])?;
    let results = cx.stream.zeros::<u32>(8)?;
    for (round, slot) in (0..8).zip(slots.iter().cycle()) {
        upload.upload_into(&[round as u32], slot)?;
        kernels.affine(&compute, (slot, &results.view(round..=round)?), (2, 1), SLOW / 4)?;
    }
    cx.assert_buffer_eq(&results, &[1, 3, 5, 7, 9, 11, 13, 15])
}

/// The additions are not atomic, so any two that overlap lose one.
fn threads_share_a_buffer(cx: &Context) -> Outcome {
    let rounds = 50;
    let kernels = cx.kernels()?;
    let counts = cx.stream.zeros::<u32>(64)?;
    on_threads(4, |_| {
        let stream = cx.device.stream()?;
        let add = |_| kernels.affine(&stream, (&counts, &counts), (1, 1), FAST);
        Ok((0..rounds).try_for_each(add)?)
    })?;
    cx.assert_buffer_eq(&counts, &[4 * rounds; 64])
}

/// Whether two streams do overlap is the device's choice. That the host need not wait is not.
fn independent_work_does_not_wait(cx: &Context) -> Outcome {
    let pinned = cx.device.pinned::<u32>(4)?;
    let buffer = cx.stream.upload(&[1u32, 2])?;
    cx.stream.fill(&pinned, 0)?;
    cx.stream.synchronize()?;
    let gate = Gate::close(&cx.stream)?;
    cx.stream.copy(&buffer, &pinned.view(..2)?)?;
    pinned.view(2..)?.host_mut()?.fill(9);
    gate.open();
    assert_slices_eq(&pinned.host()?, &[1, 2, 9, 9])
}
