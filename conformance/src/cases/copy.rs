//! Copies in every direction, 2-D copies and fills. Each checks the bytes around its target too.

use corral_core::{Memory, Pitched, Pod};
use proptest::prelude::*;

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: round_trips, large_round_trip, pinned_copy_is_asynchronous, bad_shapes);
    add!(group.add_eager_and_graph_cases: write_at_an_offset, every_direction, pitched, overlapping);
    add!(group.add_eager_and_graph_cases: pitched_overlapping, typed_fills, fills_of_pinned_memory);
}

fn create_buffer(cx: &Context, memory: Memory, bytes: &[u8]) -> Result<Buffer<u8>> {
    if memory == Memory::Device {
        return cx.stream.upload(bytes);
    }
    let pinned = cx.device.pinned(bytes.len())?;
    pinned.host_mut()?.copy_from_slice(bytes);
    Ok(pinned)
}

fn read_buffer(cx: &Context, buffer: &Buffer<u8>) -> Result<Vec<u8>> {
    match buffer.memory() {
        Memory::Pinned => Ok(buffer.host()?.to_vec()),
        _ => cx.stream.download(buffer),
    }
}

fn list_directions() -> impl Iterator<Item = (Memory, Memory)> {
    let memory_kinds = [Memory::Device, Memory::Pinned];
    memory_kinds.into_iter().flat_map(move |from| memory_kinds.map(|to| (from, to)))
}

fn round_trips(cx: &Context) -> Outcome {
    for len in [1, 3, 4, 255, 256, 257, 4099, 65_537] {
        let data = byte_pattern(len, len as u32);
        let buffer = cx.stream.upload(&data)?;
        cx.assert_buffer_eq(&buffer, &data)?;
        let mut tail = vec![0; len - len / 3];
        cx.stream.download_into(&buffer.view(len / 3..)?, &mut tail)?;
        assert_slices_eq(&tail, &data[len / 3..])?;
    }
    Ok(())
}

/// Large enough to be staged in several chunks, by several threads.
fn large_round_trip(cx: &Context) -> Outcome {
    let mebibytes = 21;
    let data = byte_pattern((mebibytes << 20) + 13, 1);
    let buffer = cx.stream.upload(&data)?;
    let copy = cx.stream.alloc(data.len())?;
    cx.stream.copy(&buffer, &copy)?;
    cx.assert_buffer_eq(&copy, &data)
}

fn write_at_an_offset(cx: &Context) -> Outcome {
    let mut expected = byte_pattern(300, 1);
    let buffer = cx.stream.upload(&expected)?;
    let mut data = byte_pattern(101, 2);
    expected[7..108].copy_from_slice(&data);
    cx.submit(|s| {
        s.upload_into(&data, &buffer.view(7..108)?)?;
        // The caller may modify the slice as soon as the call returns.
        data.fill(0);
        Ok(())
    })?;
    cx.assert_buffer_eq(&buffer, &expected)
}

fn every_direction(cx: &Context) -> Outcome {
    let lens = prop_oneof![0..40usize, 0..5000usize];
    let inputs = (0..300usize, 0..300usize, lens);
    cx.for_all(Effort::new(12), inputs, |&(from_offset, to_offset, len)| {
        list_directions().try_for_each(|(from, to)| {
            let data = byte_pattern(len + 600, 1);
            let mut expected = byte_pattern(len + 600, 2);
            let from = create_buffer(cx, from, &data)?;
            let to = create_buffer(cx, to, &expected)?;
            let source = from_offset..from_offset + len;
            let target = to_offset..to_offset + len;
            cx.submit(|s| s.copy(&from.view(source.clone())?, &to.view(target.clone())?))?;
            expected[target].copy_from_slice(&data[source]);
            assert_slices_eq(&read_buffer(cx, &to)?, &expected)?;
            assert_slices_eq(&read_buffer(cx, &from)?, &data)
        })
    })
}

/// A 2-D copy: where each end starts, and by how much its pitch exceeds the width.
#[derive(Clone, Copy, Debug)]
struct Rectangle {
    rows: usize,
    width: usize,
    offsets: [usize; 2],
    gaps: [usize; 2],
}

impl Rectangle {
    /// A buffer size that holds any generated rectangle.
    const BYTES: usize = 1024;

    fn any() -> impl Strategy<Value = Self> {
        (1..8usize, 1..70usize, [0..40usize, 0..40usize], [0..40usize, 0..40usize])
            .prop_map(|(rows, width, offsets, gaps)| Self { rows, width, offsets, gaps })
    }

    fn check(self, cx: &Context, from: &Buffer<u8>, to: &Buffer<u8>) -> Outcome {
        let Self { rows, width, offsets, gaps } = self;
        let pitches = gaps.map(|gap| width + gap);
        let data = read_buffer(cx, from)?;
        let mut expected = read_buffer(cx, to)?;
        let shape = Pitched::new(rows, width)
            .with_source_pitch(pitches[0])
            .with_destination_pitch(pitches[1]);
        cx.submit(|s| s.copy_2d(&from.view(offsets[0]..)?, &to.view(offsets[1]..)?, shape))?;
        for row in 0..rows {
            let [source, target] = [0, 1].map(|end| offsets[end] + row * pitches[end]);
            expected[target..][..width].copy_from_slice(&data[source..][..width]);
        }
        assert_slices_eq(&read_buffer(cx, to)?, &expected)
    }
}

fn pitched(cx: &Context) -> Outcome {
    cx.for_all(Effort::new(12), Rectangle::any(), |rectangle| {
        list_directions().try_for_each(|(from, to)| {
            let from = create_buffer(cx, from, &byte_pattern(Rectangle::BYTES, 1))?;
            rectangle.check(cx, &from, &create_buffer(cx, to, &byte_pattern(Rectangle::BYTES, 2))?)
        })
    })
}

fn pitched_overlapping(cx: &Context) -> Outcome {
    cx.for_all(Effort::new(8), Rectangle::any(), |rectangle| {
        [Memory::Device, Memory::Pinned].into_iter().try_for_each(|memory| {
            let buffer = create_buffer(cx, memory, &byte_pattern(Rectangle::BYTES, 1))?;
            rectangle.check(cx, &buffer, &buffer)
        })
    })
}

fn overlapping(cx: &Context) -> Outcome {
    for memory in [Memory::Device, Memory::Pinned] {
        for (from, to) in [(0, 1), (1, 0), (5, 5), (3, 4000), (4000, 3)] {
            let mut expected = byte_pattern(14_000, 1);
            let buffer = create_buffer(cx, memory, &expected)?;
            cx.submit(|s| s.copy(&buffer.view(from..from + 9999)?, &buffer.view(to..to + 9999)?))?;
            expected.copy_within(from..from + 9999, to);
            assert_slices_eq(&read_buffer(cx, &buffer)?, &expected)?;
        }
    }
    Ok(())
}

fn check_fill<T: Pod>(cx: &Context, memory: Memory, value: T) -> Outcome {
    let size = size_of::<T>();
    for (start, len) in [(0, 1), (1, 3), (3, 301)] {
        let mut expected = byte_pattern((start + len + 9) * size, 1);
        let buffer = create_buffer(cx, memory, &expected)?;
        cx.submit(|s| s.fill(&buffer.cast::<T>()?.view(start..start + len)?, value))?;
        expected[start * size..][..len * size]
            .copy_from_slice(&bytemuck::bytes_of(&value).repeat(len));
        assert_slices_eq(&read_buffer(cx, &buffer)?, &expected)?;
    }
    Ok(())
}

fn check_fills(cx: &Context, memory: Memory) -> Outcome {
    check_fill(cx, memory, 0xa5u8)?;
    check_fill(cx, memory, 0xbe_efu16)?;
    check_fill(cx, memory, -1.234_567_9f32)?;
    check_fill(cx, memory, 0x0123_4567_89ab_cdefu64)?;
    check_fill(cx, memory, [1u8, 2, 3])
}

fn typed_fills(cx: &Context) -> Outcome {
    check_fills(cx, Memory::Device)
}

fn fills_of_pinned_memory(cx: &Context) -> Outcome {
    check_fills(cx, Memory::Pinned)
}

fn pinned_copy_is_asynchronous(cx: &Context) -> Outcome {
    let data = byte_pattern(4096, 1);
    let from = create_buffer(cx, Memory::Pinned, &data)?;
    let to = create_buffer(cx, Memory::Pinned, &[0; 4096])?;
    let intermediate = cx.stream.zeros(4096)?;
    cx.stream.synchronize()?;
    let gate = Gate::close(&cx.stream)?;
    cx.stream.copy(&from, &intermediate)?;
    cx.stream.copy(&intermediate, &to)?;
    drop((from, intermediate));
    gate.open();
    assert_slices_eq(&to.host()?, &data)
}

fn bad_shapes(cx: &Context) -> Outcome {
    let s = &cx.stream;
    let short = s.zeros::<u32>(11)?;
    let long = s.zeros::<u32>(24)?;
    assert_error(s.copy(&short, &long), InvalidArgument, &["11", "24"])?;
    assert_error(s.upload_into(&[0; 12], &short), InvalidArgument, &["11", "12"])?;
    assert_error(s.download_into(&short, &mut [0; 10]), InvalidArgument, &["11", "10"])?;
    assert_error(s.copy_2d(&long, &short, Pitched::new(3, 4)), OutOfRange, &["12", "11"])?;
    let short_pitch = Pitched::new(2, 4).with_source_pitch(3);
    assert_error(s.copy_2d(&long, &short, short_pitch), InvalidArgument, &["pitch"])?;
    let overflowing = Pitched::new(usize::MAX, 2).with_source_pitch(usize::MAX);
    assert_error(s.copy_2d(&long, &short, overflowing), OutOfRange, &[])?;
    cx.assert_device_usable()
}
