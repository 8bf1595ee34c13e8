//! Reads of uninitialized memory.

use corral_core::{Pitched, Result};

use crate::support::{
    assert_finding, builder, check_buggy_and_fixed, increment, launch_increment, open,
};

const UNINITIALIZED: &str = "uninitialized memory";

#[test]
fn a_kernel_reads_past_what_was_filled() {
    let phrases =
        [UNINITIALIZED, "kernel increment", "thread (3, 0, 0)", "bytes 12..16 of buffer \"x\""];
    check_buggy_and_fixed(&phrases, |mock, stream, buggy| {
        let x = stream.alloc(4)?.with_label("x");
        let y = stream.alloc(4)?;
        stream.fill(&x.view(..4 - usize::from(buggy))?, 1)?;
        launch_increment(stream, &increment(mock, stream.device())?, 4, &x, &y)
    });
}

#[test]
fn a_download_names_the_buffer_that_a_kernel_partly_wrote() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "the host at", "bytes 12..16 of buffer \"y\""],
        |mock, stream, buggy| {
            let x = stream.zeros(4)?;
            let y = stream.alloc(4)?.with_label("y");
            launch_increment(
                stream,
                &increment(mock, stream.device())?,
                4 - u32::from(buggy),
                &x,
                &y,
            )?;
            stream.download(&y).map(|y| assert_eq!(y, [1; 4]))
        },
    );
}

#[test]
fn copies_propagate_uninitialized_state_and_only_a_use_is_a_finding() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "reads bytes 8..16 of buffer \"first\""],
        |_, stream, buggy| {
            let first = stream.alloc::<u32>(4)?.with_label("first");
            let second = stream.zeros(4)?;
            let third = stream.zeros(4)?;
            stream.fill(&first.view(..2)?, 1)?;
            stream.copy(&first, &second)?;
            stream.copy(&second, &third)?;
            stream.synchronize().expect("copying is not using");
            stream.download(&third.view(..if buggy { 4 } else { 2 })?).map(drop)
        },
    );
}

#[test]
fn a_pitched_copy_leaves_its_padding_unwritten() {
    check_buggy_and_fixed(
        &[UNINITIALIZED, "bytes 2..4 of buffer \"padded\""],
        |_, stream, buggy| {
            let packed = stream.zeros::<u8>(4)?;
            let padded = stream.alloc(8)?.with_label("padded");
            stream.copy_2d(&packed, &padded, Pitched::new(2, 2).with_destination_pitch(4))?;
            stream.download(&padded.view(if buggy { 0..6 } else { 4..6 })?).map(drop)
        },
    );
}

#[test]
fn a_reused_block_is_uninitialized_while_its_previous_owner_is_queued() {
    check_buggy_and_fixed(&[UNINITIALIZED, "\"new\""], |mock, stream, buggy| {
        let increment = increment(mock, stream.device())?;
        let old = stream.zeros::<u32>(4)?;
        let sum = stream.alloc(4)?;
        stream.synchronize()?;

        let hold = mock.hold(stream)?;
        launch_increment(stream, &increment, 4, &old, &sum)?;
        stream.fill(&old, 9)?;
        let address = old.address();
        drop(old);
        let new = stream.alloc::<u32>(4)?.with_label("new");
        assert_eq!(new.address(), address);
        hold.release();

        assert_eq!(stream.download(&sum).expect("the old owner's read was sound"), [1; 4]);
        if !buggy {
            stream.fill(&new, 2)?;
        }
        stream.download(&new).map(drop)
    });
}

#[test]
fn a_graph_reads_its_input_at_the_replay_and_not_before() {
    check_buggy_and_fixed(&[UNINITIALIZED, "\"input\""], |mock, stream, buggy| {
        let increment = increment(mock, stream.device())?;
        let input = stream.alloc(4)?.with_label("input");
        let output = stream.alloc(4)?;
        let graph = stream.capture(|s| {
            let mut last = input.clone();
            for _ in 0..5 {
                let next = s.alloc(4)?;
                launch_increment(s, &increment, 4, &last, &next)?;
                last = next;
            }
            s.copy(&last, &output)
        })?;
        if !buggy {
            stream.fill(&input, 10)?;
        }
        stream.replay(&graph)?;
        stream.replay(&graph)?;
        stream.download(&output).map(|output| assert_eq!(output, [15; 4]))
    });
}

#[test]
fn pinned_memory_is_written_by_the_host_or_a_callback() {
    check_buggy_and_fixed(&[UNINITIALIZED, "callback on stream 1"], |_, stream, buggy| {
        let first = stream.device().pinned::<u8>(4)?;
        let second = stream.device().pinned::<u8>(4)?;
        if !buggy {
            first.host_mut()?.fill(3);
        }
        let from = first.clone();
        let to = second.clone();
        stream.callback(&[first.read(), second.write()], move |host| {
            host.get_mut(&to)?.copy_from_slice(&host.get(&from)?);
            Ok(())
        })?;
        second.host().map(|second| assert_eq!(*second, [3; 4]))
    });
}

#[test]
fn what_foreign_code_may_write_counts_as_written() {
    check_buggy_and_fixed(&[UNINITIALIZED], |_, stream, buggy| {
        let x = stream.alloc::<u8>(4)?;
        stream.foreign(&[if buggy { x.read() } else { x.write() }], |_| Ok(()))?;
        stream.download(&x).map(drop)
    });
}

#[test]
fn the_state_is_exact_past_four_gibibytes() -> Result<()> {
    let (_mock, _device, stream) = open(builder());
    let huge = stream.alloc::<u8>(5 << 30)?.with_label("huge");
    let offset = (4 << 30) + 5;
    stream.fill(&huge.view(offset..offset + 3)?, 8)?;
    assert_eq!(stream.download(&huge.view(offset..offset + 3)?)?, [8; 3]);
    assert_finding(
        stream.download(&huge.view(offset..offset + 4)?),
        &[&format!("bytes {}..{}", offset + 3, offset + 4)],
    );
    assert_finding(stream.download(&huge.view(5..8)?), &["bytes 5..8 of buffer \"huge\""]);
    Ok(())
}

#[test]
fn without_checks_nothing_is_reported() -> Result<()> {
    let (_mock, _device, stream) = open(builder().with_checks(false));
    assert_ne!(
        stream.download(&stream.alloc::<u8>(4)?)?,
        [0; 4],
        "new memory holds a poison pattern"
    );
    Ok(())
}
