//! Races, which need a raw pointer: Corral orders everything else.

use corral_core::{Pitched, Result};
use corral_mock::Schedule;

use crate::support::{
    alias, assert_finding, builder, check_buggy_and_fixed, increment, launch_increment, open,
};

const RACE: &str = "race: two accesses are not ordered";

#[test]
fn a_race_names_both_sides_the_buffer_and_the_shared_bytes() -> Result<()> {
    let (mock, device, first) = open(builder());
    let second = device.stream()?;
    let increment = increment(&mock, &device)?;
    let x = first.alloc::<u32>(16)?.with_label("x");
    let y = first.alloc(8)?;
    let raw = alias(&x)?;

    let line = line!();
    first.fill(&x.view(..10)?, 1)?;
    launch_increment(&second, &increment, 1, &raw.view(8..)?, &y)?;
    let fill = format!("fill on stream 1 at {}:{}", file!(), line + 1);
    let kernel = format!("kernel increment on stream 2 at {}:{}", file!(), line + 2);
    assert_finding(
        second.synchronize(),
        &[&fill, &kernel, "writes bytes 32..40 of buffer \"x\"", "reads bytes 32..40"],
    );
    second.synchronize()
}

#[test]
fn an_event_orders_two_streams() {
    check_buggy_and_fixed(&[RACE], |_, first, buggy| {
        let second = first.device().stream()?;
        let x = first.alloc::<u32>(4)?;
        first.fill(&x, 1)?;
        if !buggy {
            second.wait(&first.record()?)?;
        }
        second.fill(&alias(&x)?, 2)
    });
}

#[test]
fn an_event_covers_only_what_came_before_it() {
    check_buggy_and_fixed(&[RACE], |_, first, buggy| {
        let second = first.device().stream()?;
        let x = first.alloc::<u32>(4)?;
        let early = first.record()?;
        first.fill(&x, 1)?;
        second.wait(&if buggy { early } else { first.record()? })?;
        second.fill(&alias(&x)?, 2)
    });
}

#[test]
fn order_carries_through_a_third_stream_on_another_device() {
    check_buggy_and_fixed(&[RACE], |mock, first, buggy| {
        let other = mock.open("1")?;
        let middle = other.stream()?;
        let last = first.device().stream()?;
        let x = first.alloc::<u32>(4)?;
        first.fill(&x, 1)?;
        if !buggy {
            middle.wait(&first.record()?)?;
        }
        last.wait(&middle.record()?)?;
        last.fill(&alias(&x)?, 2)
    });
}

#[test]
fn host_waits_and_successful_queries_order_streams() {
    for poll in [false, true] {
        check_buggy_and_fixed(&[RACE], |_, first, buggy| {
            let second = first.device().stream()?;
            let x = first.alloc::<u32>(4)?;
            first.fill(&x, 1)?;
            match (buggy, poll) {
                (true, _) => {}
                (false, true) => while !first.is_complete()? {},
                (false, false) => first.synchronize()?,
            }
            second.fill(&alias(&x)?, 2)
        });
    }
}

#[test]
fn a_write_must_follow_every_reader() {
    check_buggy_and_fixed(&[RACE, "copy on stream 2"], |_, writer, buggy| {
        let readers = [writer.device().stream()?, writer.device().stream()?];
        let x = writer.upload(&[1u8; 4])?;
        let copies = writer.alloc::<u8>(8)?;
        writer.synchronize()?;
        readers[0].copy(&alias(&x)?, &copies.view(..4)?)?;
        readers[1].copy(&alias(&x)?, &copies.view(4..)?)?;
        for reader in &readers[usize::from(buggy)..] {
            writer.wait(&reader.record()?)?;
        }
        writer.fill(&x, 0)
    });
}

#[test]
fn interleaved_rows_race_only_if_they_share_bytes() {
    for rows in [4, 1000] {
        check_buggy_and_fixed(&[RACE, "bytes 3..4"], |_, first, buggy| {
            let second = first.device().stream()?;
            let source = first.zeros::<u8>(4 * rows)?;
            let target = first.alloc::<u8>(8 * rows)?;
            first.synchronize()?;
            let shape = Pitched::new(rows, 4).with_destination_pitch(8);
            first.copy_2d(&source, &target, shape)?;
            second.copy_2d(&source, &alias(&target)?.view(4 - usize::from(buggy)..)?, shape)
        });
    }
}

#[test]
fn a_host_access_races_with_queued_work() {
    check_buggy_and_fixed(
        &["race: a host access is not synchronized", "the host at", "\"result\""],
        |_, stream, buggy| {
            let result = stream.device().pinned::<u32>(4)?.with_label("result");
            stream.fill(&result, 5)?;
            if !buggy {
                stream.synchronize()?;
            }
            assert_eq!(*alias(&result)?.host()?, [5; 4]);
            Ok(())
        },
    );
}

#[test]
fn branches_of_a_graph_race_without_an_edge() {
    check_buggy_and_fixed(&["graph nodes have no dependency", "\"x\""], |_, stream, buggy| {
        let x = stream.alloc::<u32>(4)?.with_label("x");
        let other = stream.alloc::<u32>(4)?;
        let raw = alias(&x)?;
        let mut graph = stream.device().graph_builder()?;
        let root = graph.add(&[], |s| s.fill(&other, 0))?;
        let left = graph.add(&[root], |s| s.fill(&x, 1))?;
        let right = graph.add(&[root], |s| s.fill(&other, 1))?;
        graph.add(&[right, if buggy { root } else { left }], |s| s.fill(&raw, 2))?;
        stream.replay(&graph.build()?)
    });
}

#[test]
fn an_update_can_bring_a_race_into_a_graph() {
    check_buggy_and_fixed(&["graph nodes have no dependency"], |mock, stream, buggy| {
        let increment = increment(mock, stream.device())?;
        let [from, x, y, z] = [(); 4].map(|()| stream.zeros::<u32>(1).unwrap());
        let mut graph = stream.device().graph_builder()?;
        graph.add(&[], |s| launch_increment(s, &increment, 1, &from, &x))?;
        let node = graph.add(&[], |s| launch_increment(s, &increment, 1, &from, &y))?;
        let graph = graph.build()?;
        stream.replay(&graph)?;
        stream.synchronize().expect("the first replay has no race");

        let to = if buggy { alias(&x)? } else { z };
        let grid = corral_core::Grid::linear(1, 1);
        // SAFETY: the one thread touches the first element of each view.
        unsafe { graph.set_launch(node, &increment, grid, (from.read(), to.write())) }?;
        stream.replay(&graph)
    });
}

#[test]
fn a_replay_races_with_another_stream() {
    check_buggy_and_fixed(&[RACE], |_, first, buggy| {
        let second = first.device().stream()?;
        let x = first.alloc::<u32>(4)?;
        first.replay(&first.capture(|s| s.fill(&x, 1))?)?;
        second.fill(&if buggy { alias(&x)? } else { x }, 2)
    });
}

#[test]
fn a_finding_is_returned_only_by_a_wait_that_covers_it() -> Result<()> {
    let (_mock, device, first) = open(builder());
    let second = device.stream()?;
    let x = first.alloc::<u32>(4)?;
    let y = second.alloc::<u32>(4)?;
    second.fill(&y, 0)?;
    let before = second.record()?;
    first.fill(&x, 1)?;
    second.fill(&alias(&x)?, 2)?;
    let after = second.record()?;

    first.synchronize()?;
    before.synchronize()?;
    assert_finding(after.synchronize(), &[RACE]);
    after.synchronize()
}

#[test]
fn without_checks_a_race_gives_only_a_wrong_result() -> Result<()> {
    let (_mock, device, first) =
        open(builder().with_checks(false).with_schedule(Schedule::Deferred));
    let x = first.zeros::<u32>(1)?;
    first.synchronize()?;
    first.fill(&x, 1)?;
    assert_eq!(device.stream()?.download(&alias(&x)?)?, [0]);
    device.synchronize()
}
