//! Edges, temporaries, and the ways of replaying.

use corral_gpu::mock::{Call, Mock};
use corral_gpu::{Capability, ErrorKind, Graph, Grid, Matrix, Result};

use crate::{Fixture, count_calls};

fn get_edges(graph: &Graph) -> Vec<String> {
    let dot = graph.to_dot();
    dot.lines()
        .filter(|line| !line.contains("label") && line.contains("->"))
        .map(|line| line.replace([' ', ';', 'n'], ""))
        .collect()
}

#[test]
fn branches_get_only_the_edges_that_accesses_demand() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros(1)?;
    let y = stream.zeros(1)?;
    let z = stream.zeros(1)?;
    let graph = stream.capture(|s| {
        s.fill(&x, 1)?;
        let side = s.fork()?;
        fixture.add(s, &x, &y, 0)?;
        fixture.add(&side, &x, &z, 0)?;
        s.fill(&x, 2)
    })?;
    assert_eq!(get_edges(&graph), ["0->1", "0->2", "1->3", "2->3"]);
    Ok(())
}

#[test]
fn a_chain_of_temporaries_takes_two_blocks() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let mut last = None;
    let graph = stream.capture(|s| {
        let mut x = s.zeros::<u32>(1 << 16)?;
        for _ in 0..100 {
            let y = s.zeros(1 << 16)?;
            fixture.add(s, &x, &y, 1)?;
            x = y;
        }
        last = Some(x);
        Ok(())
    })?;
    assert_eq!(fixture.device.pool().stats().peak_in_use, 2 * (4 << 16));
    stream.replay(&graph)?;
    assert_eq!(stream.download(&last.unwrap())?[0], 100);
    Ok(())
}

#[test]
fn labels_are_escaped_in_dot() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.alloc::<u8>(1)?.with_label("\"]; evil -> \\N &lt;\n");
    let dot = stream.capture(|s| s.fill(&x, 0))?.to_dot();
    let node = r#"  n0 [label="fill of 1 bytes\lwrites bytes 0..1 of \"\\\"]; evil -> \\\\N &amp;lt;\\n\"\l"];"#;
    assert_eq!(dot.lines().nth(2), Some(node));
    Ok(())
}

#[test]
fn a_failed_add_leaves_nothing_in_the_builder() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<u8>(1)?;
    let mut builder = fixture.device.graph_builder()?;
    let failed = builder.add(&[], |s| s.fill(&x, 1).and_then(|()| s.synchronize()));
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Capture);
    stream.replay(&builder.build()?)?;
    assert_eq!(stream.download(&x)?, [0]);
    Ok(())
}

/// Returns the calls of four differently updated replays that are all in flight at once.
fn update_in_flight(fixture: Fixture) -> Result<Vec<Call>> {
    let [stream] = fixture.streams();
    let x = stream.zeros(1)?;
    let y = stream.zeros(1)?;
    let mut builder = fixture.device.graph_builder()?;
    let node = builder.add(&[], |s| fixture.add(s, &x, &y, 0))?;
    let graph = builder.build()?;
    let hold = fixture.mock.hold(&stream)?;
    let calls = fixture.record_calls(|| {
        [1u32, 10, 100, 1000].into_iter().try_for_each(|n| {
            // SAFETY: the kernel touches the first element of each.
            unsafe {
                graph.set_launch(node, &fixture.add, Grid::linear(1, 1), (x.read(), y.write(), n))
            }?;
            stream.replay(&graph)
        })
    });
    hold.release();
    assert_eq!(stream.download(&y)?, [1111]);
    drop((stream, x, y, graph));
    fixture.finish();
    Ok(calls)
}

#[test]
fn updates_go_to_the_one_instance_where_the_driver_allows() -> Result<()> {
    assert_eq!(update_in_flight(Fixture::new())?, [Call::UpdateGraph, Call::Replay].repeat(4));
    Ok(())
}

#[test]
fn busy_instances_are_not_updated_without_driver_support() -> Result<()> {
    let calls =
        update_in_flight(Fixture::with(Mock::builder().without(Capability::GraphUpdateInFlight)))?;
    assert_eq!([Call::UpdateGraph, Call::Replay].map(|kind| count_calls(&calls, kind)), [1, 4]);
    Ok(())
}

#[test]
fn without_native_graphs_a_replay_submits_the_list() -> Result<()> {
    let calls = update_in_flight(Fixture::with(Mock::builder().without(Capability::NativeGraphs)))?;
    assert_eq!(calls, [Call::Launch; 4]);
    Ok(())
}

#[test]
fn a_node_of_a_failed_closure_is_invalid() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros(1)?;
    let y = stream.zeros(1)?;
    let mut builder = fixture.device.graph_builder()?;
    let mut rolled_back = Vec::new();
    let failed = builder.add(&[], |s| {
        for _ in 0..2 {
            fixture.add(s, &x, &y, 1)?;
            rolled_back.push(s.last_node()?);
        }
        s.synchronize()
    });
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Capture);
    builder.add(&[], |s| fixture.add(s, &x, &y, 2))?;
    let error = builder.add(&rolled_back[..1], |_| Ok(())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    let graph = builder.build()?;
    for node in rolled_back {
        let args = (x.read(), y.write(), 3u32);
        // SAFETY: as in `Fixture::add`.
        let changed = unsafe { graph.set_launch(node, &fixture.add, Grid::linear(1, 1), args) };
        assert!(changed.unwrap_err().to_string().contains("closure that failed"));
    }
    Ok(())
}

#[test]
fn a_gemm_list_is_warmed_up_on_disjoint_outputs() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.upload(&[1f32, 2., 3., 4.])?;
    let y = stream.alloc::<f32>(4)?;
    let z = stream.alloc::<f32>(4)?;
    let a = [&x, &x];
    let c = [&y, &z];
    let [a, c] = [a, c].map(|list| list.map(|buffer| Matrix::row_major(buffer, 2, 2)));
    stream.replay(&stream.capture(|s| s.blas().gemm_list(1.0, &a, &a, 0.0, &c))?)?;
    assert_eq!([stream.download(&y)?, stream.download(&z)?], [[7., 10., 15., 22.]; 2]);
    drop((a, c, x, y, z, stream));
    fixture.finish();
    Ok(())
}

#[test]
fn a_warm_up_waits_for_replays_that_use_the_handle() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<f32>(4)?;
    let scale = |len| stream.capture(|s| s.blas().scal(2.0, &x.view(..len)?));
    let graph = scale(4)?;
    stream.replay(&graph)?;
    assert_eq!(count_calls(&fixture.record_calls(|| scale(4).map(drop)), Call::Synchronize), 0);
    let calls = fixture.record_calls(|| scale(3).map(drop));
    let first = |kind| calls.iter().position(|call| *call == kind).unwrap();
    assert!(first(Call::Synchronize) < first(Call::Blas), "{calls:?}");
    Ok(())
}

#[test]
fn failed_captures_do_not_accumulate_library_handles() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<f32>(4)?;
    let free_after_a_failure = || {
        // The first call is the warm-up.
        fixture.mock.fail(Call::Blas, 2);
        assert!(stream.capture(|s| s.blas().scal(2.0, &x)).is_err());
        fixture.device.synchronize()?;
        fixture.device.memory_info().map(|memory| memory.free)
    };
    let baseline = free_after_a_failure()?;
    for _ in 0..4 {
        assert_eq!(free_after_a_failure()?, baseline);
    }
    Ok(())
}

#[test]
fn idle_forks_and_joins_do_not_multiply_a_recordings_edges() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let x = stream.zeros::<u8>(1)?;
    let graph = stream.capture(|s| {
        s.fill(&x, 1)?;
        (0..100).try_for_each(|_| s.wait(&s.fork()?.record()?))?;
        s.fill(&x, 2)
    })?;
    assert_eq!(graph.to_dot().matches("->").count(), 1);
    Ok(())
}
