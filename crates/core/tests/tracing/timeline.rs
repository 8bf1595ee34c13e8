use std::time::Duration;

use corral_gpu::mock::Ptr;
use corral_gpu::{Activation, ErrorKind, Grid, Layout, Math, Matrix, Tensor, Trace};
use serde_json::json;

use crate::{SPECIAL_CHARACTERS, assert_contains, get_times, run_traced};

#[test]
fn a_kernel_has_its_name_grid_buffers_time_and_call() {
    let mut line = 0;
    let events = run_traced(|mock, device| {
        let sleep_kernel = mock.kernel(device, "_Z5sleepILi4EEvPj", |_, (_,): (Ptr<u32>,)| {
            std::thread::sleep(Duration::from_millis(5));
        })?;
        let stream = device.stream()?;
        let x = stream.alloc::<u32>(8)?.with_label(SPECIAL_CHARACTERS);
        line = line!() + 3;
        // SAFETY: the kernel touches nothing.
        Trace::range(SPECIAL_CHARACTERS, || unsafe {
            stream.launch(&sleep_kernel, Grid::linear(1, 1), (x.write(),))
        })?;
        stream.synchronize()
    });
    let [[call, kernel]] = events.arrows("submit")[..] else { panic!() };
    assert_eq!((&kernel["name"], &call["name"]), (&json!("sleep<4>"), &json!("sleep<4>")));
    assert_contains(&kernel["args"]["site"], &format!("timeline.rs:{line}:"));
    assert_eq!(kernel["args"]["blocks"], "[1, 1, 1]");
    assert_eq!(kernel["args"]["bytes"], 32);
    assert_eq!(
        kernel["args"]["writes"],
        json!([format!("bytes 0..32 of \"{SPECIAL_CHARACTERS}\"")])
    );
    assert!(kernel["dur"].as_f64().unwrap() >= 4900.0);
    assert_eq!(events.slices("range")[0]["name"], SPECIAL_CHARACTERS);

    let blocked = events.slices("blocked")[0];
    assert_eq!(blocked["args"]["why"], "Stream::synchronize");
    assert_contains(&blocked["args"]["site"], &format!("timeline.rs:{}:", line + 2));
    assert_contains(&blocked["args"]["for"], "sleep<4> at ");
}

#[test]
fn each_inserted_wait_is_an_arrow_with_its_cause() {
    let events = run_traced(|mock, device| {
        let [a, b, c, d] = [(); 4].map(|()| device.stream().unwrap());
        let x = a.alloc::<u8>(1024)?.with_label("x");
        let y = b.alloc::<u8>(256)?;
        let hold = mock.hold(&a)?;
        a.fill(&x.view(..512)?, 1)?;
        b.copy(&x.view(256..512)?, &y)?;
        c.fill(&y, 2)?;
        d.fill(&x.view(384..)?, 3)?;
        hold.release();
        device.synchronize()
    });
    let waits = events.slices("wait");
    let cause = |wait: &&serde_json::Value| json!([wait["args"]["why"], wait["args"]["bytes"]]);
    let expected = [
        ["read after write", "256..512"],
        ["write after write", "0..256"],
        ["write after write", "384..512"],
        ["write after read", "384..512"],
    ];
    assert_eq!(json!(waits.iter().map(cause).collect::<Vec<_>>()), json!(expected));
    assert_eq!(waits[0]["args"]["buffer"], "\"x\"");
    assert_contains(
        &waits[1]["args"]["buffer"],
        "the buffer from crates/core/tests/tracing/timeline.rs",
    );
    assert_contains(&waits[0]["args"]["after"], "fill at ");
    assert_contains(&waits[0]["args"]["before"], "copy within device at ");
    let arrows = events.arrows("wait");
    assert_eq!(arrows.len(), 4);
    assert_eq!(arrows[0].map(|slice| slice["cat"].as_str().unwrap()), ["fill", "copy"]);
    assert!(arrows.iter().all(|[from, to]| get_times(from)[1] <= get_times(to)[0]));
}

#[test]
fn waits_for_reused_memory_and_for_events_record_their_cause() {
    let events = run_traced(|mock, device| {
        let a = device.stream()?;
        let b = device.stream()?;
        let c = device.stream()?;
        let hold = mock.hold(&a)?;
        let unrelated = a.alloc::<u8>(512)?;
        drop(a.zeros::<u8>(256)?);
        a.fill(&unrelated, 0)?;
        b.fill(&a.alloc::<u8>(256)?, 0)?;
        c.wait(&a.record()?)?;
        drop(c.zeros::<u8>(1)?);
        hold.release();
        device.synchronize()
    });
    let waits = events.slices("wait");
    assert_eq!(waits[0]["args"]["why"], "the pool reused the memory");
    assert_eq!(waits[0]["args"]["later operations covered"], 1);
    assert_eq!(waits[1]["args"]["why"], "Stream::wait");
}

#[test]
fn one_replay_in_a_hundred_is_traced_per_node_with_a_note() {
    let events = run_traced(|_, device| {
        let stream = device.stream()?;
        let x = stream.alloc::<u32>(4)?;
        let y = stream.alloc::<u32>(4)?;
        let graph = stream.capture(|s| s.fill(&x, 7).and_then(|()| s.copy(&x, &y)))?;
        (0..102).try_for_each(|_| stream.replay(&graph))?;
        assert!(graph.is_native());
        assert_eq!(stream.download(&y)?, [7; 4]);
        Ok(())
    });
    let whole = events.slices("graph");
    let fills = events.slices("fill");
    assert_eq!((whole.len(), fills.len()), (100, 2));
    assert_eq!(fills[0]["args"]["graph"], whole[0]["name"]);
    let calls = events.slices("call");
    let noted =
        calls.iter().filter(|call| call["name"] == "replay" && call["args"]["note"].is_string());
    assert_eq!(noted.count(), 2);
    assert!(calls.iter().any(|call| call["name"] == "instantiate a graph"));
}

#[test]
fn an_operation_says_what_ran_it_and_why() {
    let events = run_traced(|_, device| {
        let stream = device.stream()?;
        let x = stream.zeros::<f32>(6)?;
        let y = stream.zeros::<f32>(6)?;
        let a = Matrix::row_major(&x, 2, 3);
        let b = Matrix::row_major(&x, 3, 2);
        stream.blas().gemm(1.0, &a, &b, 0.0, &Matrix::row_major(&y, 2, 2))?;
        let [x, y] =
            [&x, &y].map(|buffer| Tensor::new(buffer, [1, 1, 2, 3], Layout::Nchw).unwrap());
        stream.dnn().activation(Activation::Relu, &x, &y)?;
        stream.dnn().with_math(Math::default().with_portable(true)).activation(
            Activation::Relu,
            &x,
            &y,
        )?;
        stream.foreign(&[], |_| Ok(()))
    });
    let [gemm, activation] = events.slices("library")[..] else { panic!() };
    assert_eq!(
        (&gemm["name"], &gemm["args"]["ran by"]),
        (&json!("BLAS Gemm"), &json!("the mock's BLAS"))
    );
    assert_eq!(gemm["args"]["shapes"], "f32 [2, 2, 3], batch 1");
    assert_contains(&activation["args"]["shapes"], "x f32 [1, 1, 2, 3] Nchw");
    let portable = &events.slices("kernel")[0]["args"];
    assert_eq!(
        (&portable["ran by"], &portable["why"]),
        (&json!("a portable kernel"), &json!("Math::portable asks for it"))
    );
    assert!(events.slices("call").iter().any(|call| call["name"] == "compile"));
    assert_eq!(events.slices("foreign").len(), 1);
}

#[test]
fn counters_follow_the_pool() {
    let events = run_traced(|_, device| {
        let stream = device.stream()?;
        drop((stream.alloc::<u8>(1000)?, stream.alloc::<u8>(256)?));
        device.pool().trim()
    });
    let counters = events.phase("C").into_iter().filter(|counter| counter["name"] == "main pool");
    let samples: Vec<_> = counters
        .map(|counter| json!([counter["args"]["in use"], counter["args"]["reserved"]]))
        .collect();
    let segment = 2 << 20;
    assert_eq!(
        json!(samples),
        json!([[1024, segment], [1280, segment], [256, segment], [0, segment], [0, 0]])
    );
}

#[test]
fn tracing_does_not_consume_a_finding() {
    run_traced(|mock, device| {
        let read =
            mock.kernel(device, "read", |thread, (x,): (Ptr<u32>,)| _ = thread.load(x, 0))?;
        let stream = device.stream()?;
        let uninitialized = stream.alloc::<u32>(1)?;
        // SAFETY: the kernel reads the one element.
        unsafe { stream.launch(&read, Grid::linear(1, 1), (uninitialized.read(),)) }?;
        // Long enough for the trace's thread to have looked.
        std::thread::sleep(Duration::from_millis(60));
        assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::Finding);
        Ok(())
    });
}

#[test]
fn a_stream_that_is_far_behind_keeps_a_bounded_number_of_operations() {
    let events = run_traced(|mock, device| {
        let stream = device.stream()?;
        let x = stream.alloc::<u8>(1)?;
        let hold = mock.hold(&stream)?;
        (0..16_400).try_for_each(|_| stream.fill(&x, 0))?;
        hold.release();
        stream.synchronize()?;
        stream.fill(&x, 0)
    });
    let untimed = events.0.iter().filter(|event| event["cat"] == "untimed").count();
    // Of the 16,384 that may be pending, one is the foreign call by which the mock holds a stream.
    assert_eq!((untimed, events.slices("fill").len()), (16_400 - 16_383, 16_383 + 1));
}
