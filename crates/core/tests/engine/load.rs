//! Behaviour under server-like load. These tests count calls or hold a stream; none reads a clock.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use corral_gpu::mock::{Call, Mock, Ptr};
use corral_gpu::{Error, ErrorKind, Grid, Matrix, Result, Stream, StreamOptions};

use crate::{Fixture, count_calls};

#[test]
fn uploads_on_a_held_stream_do_not_stall_another() -> Result<()> {
    let fixture = Fixture::new();
    let [held, free] = fixture.streams();
    let data = vec![1u8; 4 << 20];
    let large = held.alloc(4 << 20)?;
    let small = free.zeros::<u8>(4)?;
    let hold = fixture.mock.hold(&held)?;
    // All that one stream may have staged.
    (0..32).try_for_each(|_| held.upload_into(&data, &large))?;
    assert_eq!(free.download(&small)?, [0; 4]);
    assert_eq!(free.download(&free.upload(&data)?)?, data);
    hold.release();
    held.synchronize()
}

fn enqueue_failing_callback(stream: &Stream) -> Result<()> {
    stream.callback(&[], |_| Err(Error::new(ErrorKind::Callback, "planned")))
}

#[test]
fn a_callbacks_error_reaches_no_earlier_owner_of_its_stream() -> Result<()> {
    let fixture = Fixture::new();
    let pinned = fixture.device.pinned::<u8>(4)?;
    let [first] = fixture.streams();
    first.fill(&pinned, 1)?;
    let event = first.record()?;
    first.synchronize()?;
    drop(first);

    let [second] = fixture.streams();
    let (sender, receiver) = std::sync::mpsc::channel();
    enqueue_failing_callback(&second)?;
    second.callback(&[], move |_| Ok(_ = sender.send(())))?;
    receiver.recv().unwrap();
    event.synchronize()?;
    pinned.host()?;
    assert_eq!(second.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    second.synchronize()
}

#[test]
fn a_callbacks_error_reaches_no_later_owner_of_its_stream() -> Result<()> {
    let fixture = Fixture::new();
    for _ in 0..1100 {
        let [stream] = fixture.streams();
        stream.synchronize()?;
        enqueue_failing_callback(&stream)?;
    }
    Ok(())
}

#[test]
fn a_replay_builds_at_most_twice_however_often_the_graph_changes() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<u32>(1)?;
    let y = stream.zeros::<u32>(1)?;
    let other_kernel = fixture.mock.kernel(
        &fixture.device,
        "twin",
        |thread, (_, y, n): (Ptr<u32>, Ptr<u32>, u32)| {
            thread.store(y, 0, thread.load(y, 0) + n);
        },
    )?;
    let (graph, node) = stream.capture_returning(|s| {
        (0..2000).try_for_each(|_| fixture.add(s, &x, &y, 1))?;
        s.last_node()
    })?;
    let done = AtomicBool::new(false);
    let calls = scope(|threads| {
        threads.spawn(|| {
            for kernel in [&other_kernel, &fixture.add]
                .iter()
                .cycle()
                .take_while(|_| !done.load(Ordering::SeqCst))
            {
                let args = (x.read(), y.write(), 1u32);
                // SAFETY: both kernels touch the first element of each.
                unsafe { graph.set_launch(node, kernel, Grid::linear(1, 1), args) }.unwrap();
            }
        });
        let calls = fixture.record_calls(|| (0..3).try_for_each(|_| stream.replay(&graph)));
        done.store(true, Ordering::SeqCst);
        calls
    });
    assert!(count_calls(&calls, Call::BuildGraph) <= 3 * 2 * 2002);
    assert_eq!(stream.download(&y)?, [3 * 2000]);
    Ok(())
}

#[test]
fn a_new_alpha_needs_no_new_warm_up() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<f32>(4)?;
    let y = stream.zeros::<f32>(4)?;
    let record = |alpha: f64| stream.capture(|s| s.blas().axpy(alpha, &x, &y)).map(drop);
    assert!(count_calls(&fixture.record_calls(|| record(0.5)), Call::Allocate) > 0);
    assert_eq!(count_calls(&fixture.record_calls(|| record(0.25)), Call::Allocate), 0);
    Ok(())
}

#[test]
fn streams_with_distinct_masks_are_destroyed() -> Result<()> {
    let fixture = Fixture::new();
    let mut handles = Vec::new();
    for mask in (1..=40).chain([1]) {
        let stream =
            fixture.device.stream_with(&StreamOptions::default().with_compute_unit_mask([mask]))?;
        stream.zeros::<u8>(1)?;
        stream.synchronize()?;
        handles.push(format!("{stream:?}"));
    }
    assert_ne!(handles.first(), handles.last(), "the first stream was kept");
    fixture.finish();
    Ok(())
}

#[test]
fn masked_streams_are_destroyed_while_another_stream_is_busy() -> Result<()> {
    let fixture = Fixture::new();
    let [busy] = fixture.streams();
    let buffer = busy.alloc::<u8>(1)?;
    let held_buffer = busy.alloc::<u8>(1)?;
    let hold = fixture.mock.hold(&busy)?;
    busy.fill(&held_buffer, 0)?;
    for mask in 1..=200 {
        fixture
            .device
            .stream_with(&StreamOptions::default().with_compute_unit_mask([mask]))?
            .fill(&buffer, 0)?;
    }
    // It lists the driver's live objects.
    let leaks = fixture.mock.finish().unwrap_err().to_string();
    let stream_count =
        leaks.split(", ").find_map(|part| part.strip_suffix(" Stream")?.parse::<usize>().ok());
    assert!(stream_count.is_some_and(|count| count <= 20), "{leaks}");
    hold.release();
    Ok(())
}

#[test]
fn the_limit_counts_exactly_the_users_streams() -> Result<()> {
    let fixture = Fixture::new();
    let x = fixture.device.current_stream()?.zeros::<f32>(4)?;
    let build = |_| {
        let mut builder = fixture.device.graph_builder()?;
        builder.add(&[], |s| s.fork()?.blas().scal(2.0, &x))?;
        builder.build()
    };
    let _graphs = (0..20).map(build).collect::<Result<Vec<_>>>()?;
    let streams = Mutex::new(Vec::new());
    scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                while let Ok(stream) = fixture.device.stream() {
                    streams.lock().unwrap().push(stream);
                }
            });
        }
    });
    assert_eq!(streams.lock().unwrap().len(), 1024);
    build(0).map(drop)
}

#[test]
fn allocations_succeed_while_half_the_memory_is_free() {
    let fixture = Fixture::with(Mock::builder().with_memory(64 << 20));
    let allocate_repeatedly = || {
        let [stream, other] = fixture.streams();
        let stream = stream.with_pool(&fixture.device.create_pool())?;
        (0..300).try_for_each(|_| other.fill(&stream.alloc::<u8>(4 << 20)?.view(..4)?, 1))
    };
    scope(|threads| (0..8).for_each(|_| _ = threads.spawn(|| allocate_repeatedly().unwrap())));
}

#[test]
fn dropping_graphs_on_a_held_stream_costs_the_same_however_many_wait() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<f32>(4)?;
    let hold = fixture.mock.hold(&stream)?;
    let round = || stream.replay(&stream.capture(|s| s.fill(&x, 1.0))?);
    (0..5).try_for_each(|_| round())?;
    let early = fixture.record_calls(round).len();
    (0..200).try_for_each(|_| round())?;
    assert_eq!(fixture.record_calls(round).len(), early);
    hold.release();
    Ok(())
}

#[test]
fn a_recording_reuses_old_temporaries_among_many_live_ones() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let (_graph, _live) = stream.capture_returning(|s| {
        let allocate = |_| s.zeros::<u8>(256);
        let mut live = (0..1000).map(allocate).collect::<Result<Vec<_>>>()?;
        live.drain(..500);
        Ok((live, (0..500).map(allocate).collect::<Result<Vec<_>>>()?))
    })?;
    assert!(fixture.device.pool().stats().in_use <= 1250 * 256);
    Ok(())
}

#[test]
fn overlap_checks_of_matrix_blocks_are_exact() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<f32>(4)?;
    let c = stream.zeros::<f32>(4 * 400)?;
    let run_gemm_list = |starts: &[usize]| {
        let block =
            |start: &usize| Ok(Matrix::row_major(c.view(*start..)?, 2, 4).with_leading(400));
        let [a, b] = [(2, 1), (1, 4)].map(|(m, n)| vec![Matrix::row_major(&x, m, n); starts.len()]);
        stream.blas().gemm_list(
            1.0,
            &a,
            &b,
            0.0,
            &starts.iter().map(block).collect::<Result<Vec<_>>>()?,
        )
    };
    let tiles: Vec<_> = (0..100).flat_map(|column| [4 * column, 800 + 4 * column]).collect();
    run_gemm_list(&tiles)?;
    for overlapping_start in [0, 2, 398, 400, 796] {
        assert_eq!(
            run_gemm_list(&[&tiles[..], &[overlapping_start]].concat()).unwrap_err().kind(),
            ErrorKind::InvalidArgument
        );
    }
    Ok(())
}

#[test]
fn pool_statistics_are_exact_across_streams() -> Result<()> {
    let fixture = Fixture::new();
    let streams: [Stream; 3] = fixture.streams();
    (0..5).try_for_each(|_| {
        streams.iter().try_for_each(|stream| stream.alloc::<u8>(1024).map(drop))
    })?;
    let stats = fixture.device.pool().stats();
    assert_eq!((stats.in_use, stats.peak_in_use, stats.allocations), (0, 1024, 15));
    let _live =
        streams.iter().map(|stream| stream.alloc::<u8>(1024)).collect::<Result<Vec<_>>>()?;
    let stats = fixture.device.pool().stats();
    assert_eq!((stats.in_use, stats.peak_in_use), (3072, 3072));
    Ok(())
}

#[test]
fn a_node_with_two_uses_of_a_many_reader_buffer_keeps_every_edge() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<u32>(40)?;
    let mut builder = fixture.device.graph_builder()?;
    for index in 0..40 {
        builder.add(&[], |s| s.callback(&[x.view(index..=index)?.read()], |_| Ok(())))?;
    }
    builder.add(&[], |s| s.callback(&[x.read(), x.view(..1)?.write()], |_| Ok(())))?;
    builder.add(&[], |s| s.fill(&x.view(5..6)?, 1))?;
    assert!(builder.build()?.to_dot().contains("n5 -> n41;"));
    Ok(())
}

#[test]
fn the_device_reports_the_error_of_a_stream_that_has_a_new_owner() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let pinned = fixture.device.pinned::<u8>(1)?;
    enqueue_failing_callback(&stream)?;
    let event = stream.record()?;
    let [other] = fixture.streams();
    other.wait(&event).and_then(|()| other.fill(&pinned, 0)).and_then(|()| other.synchronize())?;
    drop(stream);
    let [next] = fixture.streams();
    next.synchronize()?;
    assert_eq!(fixture.device.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    fixture.device.synchronize()
}

#[test]
fn a_call_refused_in_a_callback_leaves_other_streams_no_error() -> Result<()> {
    let fixture = Fixture::new();
    let [replaying, calling] = fixture.streams();
    let device = fixture.device.clone();
    let x = replaying.zeros::<u8>(1)?;
    replaying.replay(&replaying.capture(|s| s.fill(&x, 1))?)?;
    // SAFETY: the image is refused unread.
    calling.callback(&[], move |_| unsafe { device.load(b"x") }.map(drop))?;
    assert_eq!(calling.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    replaying.synchronize()
}

#[test]
fn an_evicted_dnn_plan_is_made_again_and_its_graph_still_replays() -> Result<()> {
    use corral_gpu::{Activation, Layout, Tensor};
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let buffer = stream.upload(&[-1.0f32; 4200])?;
    let apply_relu = |stream: &Stream, length: usize| {
        let x = Tensor::new(buffer.view(..length)?, [1, 1, 1, length], Layout::Nchw)?;
        stream.dnn().activation(Activation::Relu, &x, &x)
    };
    let count_plans =
        |length| count_calls(&fixture.record_calls(|| apply_relu(&stream, length)), Call::PlanDnn);
    let graph = stream.capture(|stream| apply_relu(stream, 4200))?;
    for length in 1..4100 {
        assert_eq!([count_plans(length), count_plans(1)], [1, 0]);
    }
    graph.set_native(false);
    stream.replay(&graph)?;
    assert_eq!(stream.download(&buffer)?, [0.0; 4200]);
    assert_eq!(count_plans(4200), 1);
    Ok(())
}
