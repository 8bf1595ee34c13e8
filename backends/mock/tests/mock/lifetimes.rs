//! Uses after free, and leaks.

use corral_core::{ErrorKind, Grid, Result};
use corral_mock::Ptr;

use crate::support::{alias, assert_finding, builder, check_buggy_and_fixed, open};

#[test]
fn a_raw_pointer_outlives_its_buffer() {
    let phrases = ["use after free", "fill on stream 1", "bytes 0..16 of buffer \"x\"", "dropped"];
    check_buggy_and_fixed(&phrases, |_, stream, buggy| {
        let x = stream.zeros::<u32>(4)?.with_label("x");
        let raw = alias(&x)?;
        let _kept = (!buggy).then_some(x);
        stream.fill(&raw, 1)
    });
}

#[test]
fn memory_that_went_back_to_the_driver_is_still_recognised() {
    check_buggy_and_fixed(&["use after free", "\"x\""], |_, stream, buggy| {
        let x = stream.zeros::<u32>(4)?.with_label("x");
        let raw = alias(&x)?;
        let _kept = (!buggy).then_some(x);
        stream.device().pool().trim()?;
        stream.fill(&raw, 1)
    });
}

#[test]
fn memory_is_freed_under_queued_work() {
    check_buggy_and_fixed(
        &["freed without waiting", "fill on stream 1", "\"x\""],
        |mock, stream, buggy| {
            let x = stream.alloc::<u32>(4)?.with_label("x");
            let hold = mock.hold(stream)?;
            stream.fill(&alias(&x)?, 1)?;
            let _hold = buggy.then_some(hold);
            if !buggy {
                stream.synchronize()?;
            }
            drop(x);
            stream.device().pool().trim()
        },
    );
}

#[test]
fn a_graph_replays_over_a_dropped_buffer() {
    check_buggy_and_fixed(&["use after free", "\"x\""], |_, stream, buggy| {
        let x = stream.alloc::<u32>(4)?.with_label("x");
        let target = if buggy { alias(&x)? } else { x.clone() };
        let graph = stream.capture(|s| s.fill(&target, 1))?;
        drop((x, target));
        stream.replay(&graph)
    });
}

#[test]
fn a_table_of_pointers_reaches_a_dropped_buffer() {
    let phrases = ["outside the views", "bytes 0..4 of buffer \"target\"", "which was dropped"];
    check_buggy_and_fixed(&phrases, |mock, stream, buggy| {
        let store_kernel =
            mock.kernel(stream.device(), "store", |thread, (table, _): (Ptr<u64>, Ptr<u32>)| {
                thread.store(Ptr::new(thread.load(table, 0)), 0, 1u32);
            })?;
        let target = stream.alloc::<u32>(1)?.with_label("target");
        let table = stream.upload(&[target.address()])?;
        let declared = (!buggy).then_some(target);
        let arguments = (table.read(), declared.as_ref().map(|target| target.write()));
        // SAFETY: the mock refuses the store unless its target is declared.
        unsafe { stream.launch(&store_kernel, Grid::linear(1, 1), arguments) }
    });
}

#[test]
fn a_leak_is_named() -> Result<()> {
    for buggy in [true, false] {
        let (mock, device, stream) = open(builder());
        let line = line!() + 1;
        let cache = stream.zeros::<u8>(100)?.with_label("cache");
        drop(stream);
        if buggy {
            std::mem::forget(cache);
            assert_eq!(device.close().unwrap_err().kind(), ErrorKind::Busy);
            let expected = format!("leak: buffer \"cache\" (100 bytes, made at {}:{line}", file!());
            assert_finding(mock.finish(), &[&expected, "1 Allocation", "1 Stream"]);
        } else {
            drop((cache, device));
            mock.finish()?;
        }
    }
    Ok(())
}

#[test]
fn a_label_is_escaped_in_findings() -> Result<()> {
    let (_mock, _device, stream) = open(builder());
    let x = stream.alloc::<u8>(1)?.with_label("a\"b\nrace: \u{1b}[2J");
    assert_finding(stream.download(&x), &[r#""a\"b\nrace: \u{1b}[2J""#]);
    Ok(())
}
