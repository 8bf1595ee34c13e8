use corral_gpu::mock::Mock;
use corral_gpu::{ErrorKind, Memory};
use quick_xml::events::Event;

use crate::{SPECIAL_CHARACTERS, lock_tracing};

const MIB: usize = 1 << 20;

#[test]
fn a_snapshot_lists_live_buffers_in_their_segments() {
    let _tracing_guard = lock_tracing();
    let device = Mock::builder().build().open("").unwrap();
    let stream = device.stream().unwrap();
    let kept = stream.alloc::<u8>(1000).unwrap().with_label("kept");
    let line = line!() - 1;
    drop(stream.alloc::<u8>(256).unwrap().with_label("dropped"));
    let _reused_block = stream.alloc::<u8>(256).unwrap();
    let _pinned = device.pinned::<u8>(1).unwrap();

    let snapshot = device.memory_snapshot();
    let [main, pinned] = snapshot.segments() else { panic!("{snapshot:?}") };
    assert_eq!((&*main.pool, main.bytes, pinned.memory), ("main pool", 2 * MIB, Memory::Pinned));
    let [first, second] = &main.buffers[..] else { panic!("{snapshot:?}") };
    assert_eq!(
        (first.address, first.bytes, first.label.as_deref()),
        (kept.address(), 1024, Some("kept"))
    );
    assert_eq!((first.site.line(), &second.label), (line, &None));
    assert!(first.stream.is_some() && pinned.buffers[0].stream.is_none());
}

#[test]
fn out_of_memory_reports_the_largest_owners_and_the_fragmentation() {
    let _tracing_guard = lock_tracing();
    let device = Mock::builder().with_memory(16 << 20).build().open("").unwrap();
    let stream = device.stream().unwrap();
    let _weights = stream.alloc::<u8>(8 * MIB).unwrap().with_label("weights");
    let block = |_| stream.alloc::<u8>(MIB / 2).unwrap().with_label("keys");
    let blocks: Vec<_> = (0..16).map(block).collect();
    let _every_other: Vec<_> = blocks.into_iter().step_by(2).collect();

    let error = stream.alloc::<u8>(2 * MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    let message = error.to_string();
    let lines: Vec<_> =
        message.lines().skip(1).map(|line| line.split(" from ").next().unwrap()).collect();
    let expected = [
        "mock:0 has 12.0 MiB in use of 16.0 MiB reserved. 4.0 MiB is lost to fragmentation, in pieces of at most 512.0 KiB.",
        "The largest owners:",
        "  8.0 MiB in 1 buffer \"weights\"",
        "  4.0 MiB in 8 buffers \"keys\"",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn labels_are_escaped_in_the_svg() {
    let _tracing_guard = lock_tracing();
    let device = Mock::builder().build().open("").unwrap();
    let _x = device.stream().unwrap().alloc::<u8>(1).unwrap().with_label(SPECIAL_CHARACTERS);
    let svg = device.memory_snapshot().to_svg();
    assert!(!svg.chars().any(|c| c.is_control() && c != '\n'));
    assert!(svg.contains("&lt;e&gt;&amp;"));
    let mut reader = quick_xml::Reader::from_str(&svg);
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => {
                assert!(["svg", "text", "rect", "title"].contains(&tag.name().0))
            }
            Event::Eof => break,
            _ => {}
        }
    }
}
