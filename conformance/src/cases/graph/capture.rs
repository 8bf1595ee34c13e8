//! What can be captured, and what a capture must not affect.

use corral_core::Matrix;

use crate::case::catch_panic;
use crate::cases::memory::create_empty_pool;
use crate::cases::prelude::*;
use crate::cases::stream::create_log;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: fork_and_join, open_branches_join_at_the_end, capture_status);
    add!(group.once: uploads_are_snapshots, temporaries_are_reused, allocation_outlives_the_graph);
    add!(group.once: callbacks_run_on_every_replay, blas_between_kernels, other_threads_go_on);
    add!(group.once: blas_and_kernels_alternate, begin_and_end, unfinished_captures);
    add!(group.once: waiting_inside_is_an_error, panic_inside, too_many_nodes);
}

fn begin_and_end(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let capture = cx.stream.begin_capture()?;
    let handle = capture.stream().clone();
    kernels.fold(&handle, &hash, 2, FAST)?;
    kernels.fold(&cx.stream, &hash, 1, SLOW)?;
    let graph = capture.end()?;
    assert_error(handle.fill(&hash, 0), Capture, &["ended"])?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=2)])
}

fn unfinished_captures(cx: &Context) -> Outcome {
    let x = cx.stream.zeros::<u32>(1)?;
    let [dropped, left_open] = [cx.stream.begin_capture()?, cx.stream.begin_capture()?];
    let handle = dropped.stream().clone();
    handle.fill(&x, 1)?;
    left_open.stream().fill(&x, 2)?;
    drop(dropped);
    assert_error(handle.fill(&x, 3), Capture, &["ended"])?;
    cx.device.synchronize()?;
    cx.assert_buffer_eq(&x, &[0])?;
    cx.stream.replay(&cx.capture(|s| s.fill(&x, 4))?)?;
    cx.assert_buffer_eq(&x, &[4])
}

/// The callbacks declare no access, so only the fork and the join order them.
fn fork_and_join(cx: &Context) -> Outcome {
    let (log, push) = create_log();
    let graph = cx.capture(|s| {
        s.callback(&[], push(1, SLOW))?;
        let branches = [s.fork()?, s.fork()?, s.fork()?];
        for (branch, delay) in branches.iter().zip([FAST, SLOW, FAST]) {
            branch.callback(&[], push(2, delay))?;
        }
        branches.iter().try_for_each(|branch| s.wait(&branch.record()?))?;
        s.callback(&[], push(3, FAST))
    })?;
    (0..2).try_for_each(|_| cx.stream.replay(&graph))?;
    cx.stream.synchronize()?;
    assert_slices_eq(&log(), &[1, 2, 2, 2, 3].repeat(2))
}

fn open_branches_join_at_the_end(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hashes = cx.stream.zeros::<u32>(3)?;
    let graph = cx.capture(|s| {
        for (index, delay) in [FAST, SLOW, FAST].into_iter().enumerate() {
            kernels.fold(&s.fork()?, &hashes.view(index..)?, 7, delay)?;
        }
        Ok(())
    })?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&hashes, &[7; 3])
}

fn capture_status(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(1)?;
    let mut statuses = Vec::new();
    let mut escaped = None;
    cx.capture(|s| {
        statuses.extend([s.is_capturing(), s.fork()?.is_capturing(), cx.stream.is_capturing()]);
        escaped = Some((s.clone(), s.record()?));
        Ok(())
    })?;
    let (handle, event) = escaped.expect("the capture ran its closure");
    assert_slices_eq(&statuses, &[true, true, false])?;
    assert_equal(handle.is_capturing(), false)?;
    assert_error(handle.fill(&buffer, 1), Capture, &["recording has ended"])?;
    assert_error(cx.stream.wait(&event), Capture, &["recording"])?;
    cx.assert_buffer_eq(&buffer, &[0])
}

fn uploads_are_snapshots(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let to = cx.stream.zeros::<u32>(3)?;
    let mut values = [1u32, 2, 3];
    let graph = cx.capture(|s| {
        let uploaded = s.upload(&values)?;
        kernels.affine(s, (&uploaded, &uploaded), (10, 0), FAST)?;
        s.copy(&uploaded, &to)
    })?;
    values.fill(9);
    // This upload would reuse the snapshot's memory if it had been freed.
    cx.assert_buffer_eq(&cx.stream.upload(&values)?, &values)?;
    (0..2).try_for_each(|_| cx.stream.replay(&graph))?;
    cx.assert_buffer_eq(&to, &[10, 20, 30])
}

fn temporaries_are_reused(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let (pool, _) = create_empty_pool(cx)?;
    let value = cx.stream.zeros::<u32>(64)?;
    let steps = 100;
    let graph = cx.capture(|s| {
        let s = s.with_pool(&pool)?;
        let mut last = value.clone();
        for _ in 0..steps {
            let next = s.alloc(64)?;
            kernels.affine(&s, (&last, &next), (1, 1), FAST)?;
            last = next;
        }
        s.copy(&last, &value)
    })?;
    assert_equal(pool.stats().in_use, 2 * 256)?;
    (0..2).try_for_each(|_| cx.stream.replay(&graph))?;
    cx.assert_buffer_eq(&value, &[2 * steps; 64])?;
    drop(graph);
    cx.synchronize()?;
    assert_equal(pool.stats().in_use, 0)
}

fn allocation_outlives_the_graph(cx: &Context) -> Outcome {
    let (_, stream) = create_empty_pool(cx)?;
    let mut allocated = None;
    let graph = stream.capture(|s| s.upload(&[1u32, 2]).map(|buffer| allocated = Some(buffer)))?;
    stream.replay(&graph)?;
    drop(graph);
    cx.synchronize()?;
    cx.assert_buffer_eq(&stream.upload(&[8u32, 9])?, &[8, 9])?;
    cx.assert_buffer_eq(&allocated.expect("the capture ran its closure"), &[1, 2])
}

fn callbacks_run_on_every_replay(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.device.pinned::<u32>(1)?;
    hash.host_mut()?[0] = 0;
    let callback_buffer = hash.clone();
    let mut calls = 0;
    let graph = cx.capture(|s| {
        kernels.fold(s, &hash, 9, SLOW / 4)?;
        s.callback(&[hash.write()], move |host| {
            calls += 1;
            host.get_mut(&callback_buffer).map(|mut hash| hash[0] = fold_values([hash[0], calls]))
        })
    })?;
    (0..3).try_for_each(|_| cx.stream.replay(&graph))?;
    drop(graph);
    assert_slices_eq(&hash.host()?, &[fold_values([9, 1, 9, 2, 9, 3])])
}

fn blas_between_kernels(cx: &Context) -> Outcome {
    cx.require(Capability::Blas)?;
    let kernels = cx.kernels()?;
    let source = cx.stream.upload(&[1.0f32, 1.0, 0.0, 1.0])?;
    let a = cx.stream.zeros::<f32>(4)?;
    let c = cx.stream.zeros::<f32>(4)?;
    let graph = cx.capture(|s| {
        kernels.affine(s, (&source.cast()?, &a.cast()?), (1, 0), SLOW)?;
        let [left, output] = [&a, &c].map(|buffer| Matrix::row_major(buffer, 2, 2));
        s.fork()?.blas().gemm(1.0, &left, &left, 0.0, &output)?;
        kernels.affine(s, (&c.cast()?, &source.cast()?), (1, 0), FAST)
    })?;
    (0..3).try_for_each(|_| cx.stream.replay(&graph))?;
    cx.assert_buffer_eq(&source, &[1.0, 8.0, 0.0, 1.0])
}

/// Each of the other thread's calls would invalidate a driver capture in progress.
fn other_threads_go_on(cx: &Context) -> Outcome {
    let rounds = 10;
    let blas = Capability::Blas;
    let (pool, other_stream) = create_empty_pool(cx)?;
    pool.set_caching(false);
    let use_device = || {
        assert_slices_eq(&other_stream.download(&other_stream.upload(&[1u8, 2])?)?, &[1, 2])?;
        Ok(cx.device.synchronize()?)
    };
    let record = || {
        let x = cx.stream.upload(&[1.0f32])?;
        let mut concurrent_result = Ok(());
        let graph = cx.capture(|s| {
            s.fill(&x, 2.0)?;
            concurrent_result = on_another_thread(use_device);
            // Library calls are the ones that the driver itself captures.
            if cx.device.supports(blas) { s.blas().scal(3.0, &x) } else { s.fill(&x, 6.0) }
        })?;
        concurrent_result?;
        cx.assert_buffer_eq(&x, &[1.0])?;
        cx.stream.replay(&graph)?;
        cx.assert_buffer_eq(&x, &[6.0])
    };
    on_threads(2, |thread| match thread {
        0 => (0..rounds).try_for_each(|_| record()),
        _ => (0..4 * rounds).try_for_each(|_| use_device()),
    })
}

fn waiting_inside_is_an_error(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(1)?;
    let mut attempts = Vec::new();
    let graph = cx.capture(|s| {
        attempts.extend([s.synchronize(), s.download(&buffer).map(drop)]);
        attempts.extend([s.is_complete().map(drop), s.record()?.synchronize()]);
        attempts.extend([s.record_timed().map(drop), s.capture(|_| Ok(())).map(drop)]);
        s.fill(&buffer, 1)
    })?;
    attempts
        .into_iter()
        .try_for_each(|result| assert_error(result, Capture, &["graph"]).map(drop))?;
    let abandoned = cx.stream.capture(|s| s.fill(&buffer, 2).and_then(|()| s.synchronize()));
    assert_error(abandoned, Capture, &[])?;
    cx.assert_buffer_eq(&buffer, &[0])?;
    cx.stream.replay(&graph)?;
    cx.assert_buffer_eq(&buffer, &[1])
}

fn panic_inside(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(1)?;
    let panic_result =
        catch_panic(|| cx.capture(|s| s.fork()?.fill(&buffer, 1).map(|()| panic!("planned"))));
    ensure!(panic_result.is_err(), "the panic was lost");
    cx.assert_buffer_eq(&buffer, &[0])?;
    cx.stream.replay(&cx.capture(|s| s.fill(&buffer, 2))?)?;
    cx.assert_buffer_eq(&buffer, &[2])
}

/// The core rejects the graph before any driver call.
fn too_many_nodes(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u8>(1)?;
    let part = cx.capture(|s| (0..64).try_for_each(|_| s.fill(&buffer, 1)))?;
    let oversized =
        cx.stream.capture(|s| std::iter::repeat(&part).try_for_each(|graph| s.replay(graph)));
    assert_error(oversized, LimitExceeded, &["262144"])?;
    cx.assert_buffer_eq(&buffer, &[0])
}

/// Doubling and adding do not commute, so the result depends on the order. Two graphs are replayed
/// in sequence.
fn blas_and_kernels_alternate(cx: &Context) -> Outcome {
    cx.require(Capability::Blas)?;
    let kernels = cx.kernels()?;
    let x = cx.stream.upload(&[1.0f32])?;
    let bits = x.cast::<u32>()?;
    let [set_three, set_five] = [3.0f32, 5.0].map(|value| (0, value.to_bits()));
    let total = cx.stream.zeros::<f32>(1)?;
    let record = |s: &Stream| {
        [set_three, set_five, set_three, set_five].into_iter().try_for_each(|set| {
            kernels.affine(s, (&bits, &bits), set, FAST)?;
            s.blas().scal(2.0, &total)?;
            s.blas().axpy(1.0, &x, &total)
        })
    };
    for graph in [cx.capture(record)?, cx.capture(record)?] {
        cx.stream.replay(&graph)?;
    }
    let expected = [3.0, 5.0].repeat(4).iter().fold(0.0, |total, value| 2.0 * total + value);
    cx.assert_buffer_eq(&total, &[expected])
}
