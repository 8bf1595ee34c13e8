//! Allocations, views and pools.

use corral_core::{DType, DynBuffer, Memory, Pitched, Pool};

use super::prelude::*;

const MIB: usize = 1 << 20;
const FOUR_GIB: usize = 4 << 30;

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: uninitialised, zeroed, aligned, zero_lengths, scratch);
    add!(group.once: allocations_are_disjoint, casts, run_time_types, pinned, host_guards);
    add!(group.once: pool_statistics, pool_limit, pools_are_separate, pool_without_caching);
    add!(group.once: pool_keeps_data_across_streams, offsets_past_4_gib, freeing_spares_the_rest);
    add!(group.heavy: sizes_past_4_gib);
}

/// A stream on an empty pool that caches, whatever `CORRAL_POOL` says.
pub fn create_empty_pool(cx: &Context) -> Result<(Pool, Stream)> {
    let pool = cx.device.create_pool();
    pool.set_caching(true);
    let stream = cx.stream.with_pool(&pool)?;
    Ok((pool, stream))
}

fn uninitialised(cx: &Context) -> Outcome {
    let data = pattern(1000, 1);
    let buffer = cx.submit(|s| {
        let buffer = s.alloc::<u32>(1000)?;
        s.upload_into(&data, &buffer).map(|()| buffer)
    })?;
    assert_equal(
        (buffer.len(), buffer.memory(), buffer.device()),
        (1000, Memory::Device, cx.device),
    )?;
    cx.assert_buffer_eq(&buffer, &data)
}

fn zeroed(cx: &Context) -> Outcome {
    for len in [1, 7, 4096, 70_001] {
        // A fresh block is often already zero.
        drop(cx.stream.upload(&vec![0xffu8; len])?);
        cx.assert_buffer_eq(&cx.submit(|s| s.zeros::<u8>(len))?, &vec![0; len])?;
    }
    Ok(())
}

fn aligned(cx: &Context) -> Outcome {
    let min_alignment = cx.device.info().alignment.max(256);
    let _misaligning = cx.stream.alloc::<u8>(300)?;
    for align in [1, 256, 4096, 1 << 16, 4 * MIB] {
        let buffer = cx.submit(|s| {
            let buffer = s.alloc_aligned::<u16>(33, align)?;
            s.fill(&buffer, 513).map(|()| buffer)
        })?;
        let address = buffer.address();
        let multiple = align.max(256) as u64;
        ensure!(address.is_multiple_of(multiple), "{address:#x} is no multiple of {multiple}");
        cx.assert_buffer_eq(&buffer, &[513; 33])?;
    }
    let address = cx.device.shareable::<u8>(1)?.address();
    ensure!(
        address.is_multiple_of(min_alignment as u64),
        "{address:#x} is no multiple of {min_alignment}"
    );
    assert_error(cx.stream.alloc_aligned::<u8>(1, 48), InvalidArgument, &["48"]).map(drop)
}

fn zero_lengths(cx: &Context) -> Outcome {
    let buffer = cx.stream.upload(&[1u32, 2])?;
    let kernels = cx.kernels()?;
    let pinned = cx.device.pinned::<u32>(0)?;
    let empty = cx.submit(|s| {
        let empty = s.upload::<u32>(&[])?;
        s.copy(&s.zeros(0)?, &buffer.view(2..)?)?;
        s.copy(&pinned, &empty)?;
        s.fill(&buffer.view(1..1)?, 9)?;
        s.copy_2d(&empty, &buffer, Pitched::new(0, 5))?;
        kernels.affine(s, (&empty, &buffer), (9, 9), FAST)?;
        Ok(empty)
    })?;
    ensure!(empty.is_empty() && pinned.host()?.is_empty(), "an empty buffer has elements");
    cx.assert_buffer_eq(&empty, &[])?;
    cx.assert_buffer_eq(&buffer, &[1, 2])
}

fn scratch(cx: &Context) -> Outcome {
    let data = byte_pattern(5000, 1);
    let from = cx.stream.upload(&data)?;
    let to = cx.stream.zeros(5000)?;
    let counts =
        || [cx.device.pool(), cx.device.scratch_pool()].map(|pool| pool.stats().allocations);
    let [main, scratch] = counts();
    cx.submit(|s| {
        let intermediate = s.scratch(5000)?;
        s.copy(&from, &intermediate)?;
        s.copy(&intermediate, &to)
    })?;
    assert_equal(counts(), [main, scratch + 1])?;
    cx.assert_buffer_eq(&to, &data)
}

fn allocations_are_disjoint(cx: &Context) -> Outcome {
    let lens = [1, 64, 65, 1000, 3, 70_000, 63, 300_000, 2];
    for caching in [true, false] {
        let (pool, stream) = create_empty_pool(cx)?;
        pool.set_caching(caching);
        let data: Vec<_> = lens.iter().map(|len| pattern(*len, *len as u32)).collect();
        let buffers = data.iter().map(|data| stream.upload(data)).collect::<Result<Vec<_>>>()?;
        buffers
            .iter()
            .zip(&data)
            .try_for_each(|(buffer, data)| cx.assert_buffer_eq(buffer, data))?;
    }
    Ok(())
}

/// Every allocation and free here is the driver's.
fn freeing_spares_the_rest(cx: &Context) -> Outcome {
    let (pool, stream) = create_empty_pool(cx)?;
    pool.set_caching(false);
    let allocate = |salt| stream.upload(&pattern(300, salt)).map(|buffer| (buffer, salt));
    let mut live = (0..4).map(allocate).collect::<Result<Vec<_>>>()?;
    for (index, salt) in [(0, 4), (2, 5), (3, 6), (1, 7)] {
        drop(live.remove(index));
        pool.trim()?;
        live.push(allocate(salt)?);
        live.iter()
            .try_for_each(|(buffer, salt)| cx.assert_buffer_eq(buffer, &pattern(300, *salt)))?;
    }
    Ok(())
}

fn casts(cx: &Context) -> Outcome {
    let floats = cx.stream.upload(&[1.0f32, 2.0, 3.0])?;
    let bytes = floats.cast::<u8>()?;
    cx.stream.fill(&bytes.view(4..8)?.cast::<u32>()?, 0.5f32.to_bits())?;
    cx.assert_buffer_eq(&floats, &[1.0, 0.5, 3.0])?;
    assert_equal(bytes.view(5..)?.address(), floats.address() + 5)?;
    assert_error(floats.cast::<u64>(), InvalidArgument, &["12 bytes"])?;
    assert_error(bytes.view(1..5)?.cast::<u32>(), InvalidArgument, &["multiple of 4"]).map(drop)
}

fn run_time_types(cx: &Context) -> Outcome {
    let buffer = DynBuffer::new(cx.stream.zeros(6 * DType::I16.size())?, DType::I16)?;
    cx.stream.fill(&buffer.view(2..4)?.typed::<i16>()?, -3)?;
    cx.assert_buffer_eq(&buffer.typed::<i16>()?, &[0, 0, -3, -3, 0, 0])?;
    assert_error(buffer.typed::<f32>(), InvalidArgument, &["i16", "f32"]).map(drop)
}

fn pinned(cx: &Context) -> Outcome {
    let from = cx.device.pinned::<u32>(5)?;
    let to = cx.device.pinned::<u32>(5)?;
    assert_equal(from.memory(), Memory::Pinned)?;
    from.host_mut()?.copy_from_slice(&[1, 2, 3, 4, 5]);
    cx.kernels()?.affine(&cx.stream, (&from, &to), (10, 1), SLOW)?;
    // Each guard has to wait for the kernel: the first for its reads, the second for its writes.
    from.host_mut()?.fill(0);
    assert_slices_eq(&to.host()?, &[11, 21, 31, 41, 51])
}

fn host_guards(cx: &Context) -> Outcome {
    let pinned = cx.device.pinned::<u32>(4)?;
    let device = cx.stream.zeros::<u32>(2)?;
    cx.stream.fill(&pinned, 3)?;
    let front = pinned.view(..2)?;
    let back = pinned.view(2..)?;
    let graph = cx.capture(|s| s.fill(&front, 5))?;
    let guard = front.host()?;
    assert_error(cx.stream.fill(&pinned, 4), Busy, &[])?;
    assert_error(cx.stream.replay(&graph), Busy, &[])?;
    assert_error(pinned.host_mut(), Busy, &[])?;
    cx.stream.copy(&front, &device)?;
    cx.stream.fill(&back, 4)?;
    drop(guard);
    cx.stream.replay(&graph)?;
    assert_slices_eq(&pinned.host()?, &[5, 5, 4, 4])?;
    cx.assert_buffer_eq(&device, &[3, 3])?;

    std::mem::forget(back.host_mut()?);
    assert_error(cx.stream.copy(&back, &device), Busy, &[])?;
    assert_error(device.host(), InvalidArgument, &["device memory"]).map(drop)
}

fn pool_statistics(cx: &Context) -> Outcome {
    let (pool, stream) = create_empty_pool(cx)?;
    let first = stream.zeros::<u8>(1000)?;
    let second = stream.zeros::<u8>(4096)?;
    let stats = pool.stats();
    let address = second.address();
    assert_equal((stats.in_use, stats.allocations, stats.driver_allocations), (5120, 2, 1))?;
    drop(second);
    assert_equal(stream.zeros::<u8>(4096)?.address(), address)?;
    pool.trim()?;
    assert_equal((pool.stats().in_use, pool.stats().reserved), (1024, stats.reserved))?;
    cx.assert_buffer_eq(&first, &[0; 1000])?;
    drop(first);
    pool.trim()?;
    let after = pool.stats();
    assert_equal((after.in_use, after.reserved, after.driver_allocations), (0, 0, 1))?;
    assert_equal((after.peak_in_use, after.peak_reserved), (5120, stats.reserved))
}

fn pool_limit(cx: &Context) -> Outcome {
    let (pool, stream) = create_empty_pool(cx)?;
    pool.set_limit(Some(8 * MIB));
    let first = stream.alloc::<u8>(6 * MIB)?;
    assert_error(stream.alloc::<u8>(4 * MIB), OutOfMemory, &["4194304", "8388608"])?;
    drop(first);
    // Only releasing the cached block keeps this under the limit.
    let larger = stream.alloc::<u8>(8 * MIB)?;
    assert_equal(pool.stats().peak_reserved, 8 * MIB)?;
    pool.set_limit(None);
    stream.alloc::<u8>(4 * MIB)?;
    drop(larger);
    cx.assert_device_usable()
}

fn pools_are_separate(cx: &Context) -> Outcome {
    let (full, full_stream) = create_empty_pool(cx)?;
    let (other, other_stream) = create_empty_pool(cx)?;
    full.set_limit(Some(0));
    assert_error(full_stream.alloc::<u8>(1), OutOfMemory, &[])?;
    let buffer = other_stream.upload(&[1u8, 2])?;
    assert_equal((full.stats().in_use, other.stats().in_use), (0, 256))?;
    // A buffer keeps its pool alive.
    drop((other, other_stream));
    cx.assert_buffer_eq(&buffer, &[1, 2])
}

fn pool_without_caching(cx: &Context) -> Outcome {
    let (pool, stream) = create_empty_pool(cx)?;
    pool.set_caching(false);
    for round in 1..=3 {
        let data = byte_pattern(1001, round);
        cx.assert_buffer_eq(&stream.upload(&data)?, &data)?;
        assert_equal(pool.stats().driver_allocations, round.into())?;
    }
    pool.trim()?;
    assert_equal(pool.stats().reserved, 0)
}

/// Drivers' own pools have been reported to lose data in this pattern.
fn pool_keeps_data_across_streams(cx: &Context) -> Outcome {
    let (pool, first) = create_empty_pool(cx)?;
    let streams = [first, cx.device.stream()?.with_pool(&pool)?];
    let mut live = std::collections::VecDeque::new();
    for round in 0..24u32 {
        let stream = &streams[round as usize % 2];
        let len = [100, 3000, 17][round as usize % 3];
        let buffer = stream.alloc::<u32>(len)?;
        stream.fill(&buffer, round)?;
        live.push_back((buffer, round));
        if let Some((buffer, value)) = live.pop_front_if(|_| round >= 3) {
            assert_slices_eq(&stream.download(&buffer)?, &vec![value; buffer.len()])?;
        }
        if round % 8 == 7 {
            pool.trim()?;
        }
    }
    Ok(())
}

/// A buffer of 4 GiB plus 4096 bytes, in a pool that is dropped with it.
fn allocate_huge(cx: &Context) -> Outcome<Buffer<u8>> {
    const REQUIREMENT: &str = "4.5 GiB of free memory";
    cx.require_that(cx.device.memory_info()?.free >= (FOUR_GIB + 512 * MIB) as u64, REQUIREMENT)?;
    let buffer = create_empty_pool(cx)?.1.alloc(FOUR_GIB + 4096);
    // Another process may have allocated the memory since the check.
    cx.require_that(!buffer.as_ref().is_err_and(|error| error.kind() == OutOfMemory), REQUIREMENT)?;
    Ok(buffer?)
}

fn offsets_past_4_gib(cx: &Context) -> Outcome {
    let buffer = allocate_huge(cx)?;
    let data = byte_pattern(64, 1);
    let low = buffer.view(..1024)?;
    let straddling = buffer.view(FOUR_GIB - 32..FOUR_GIB + 32)?;
    let high = buffer.view(FOUR_GIB + 256..FOUR_GIB + 272)?.cast::<u32>()?;
    cx.stream.fill(&low, 1)?;
    cx.stream.upload_into(&data, &straddling)?;
    cx.stream.fill(&high, 7)?;
    cx.kernels()?.affine(&cx.stream, (&high, &high), (2, 1), FAST)?;
    cx.assert_buffer_eq(&high, &[15; 4])?;
    cx.assert_buffer_eq(&straddling, &data)?;
    cx.assert_buffer_eq(&low, &[1; 1024])
}

fn sizes_past_4_gib(cx: &Context) -> Outcome {
    let from = allocate_huge(cx)?;
    let to = allocate_huge(cx)?;
    let starts = [0, 4000, FOUR_GIB / 2, FOUR_GIB - 8, FOUR_GIB + 4000];
    let samples = |buffer: &Buffer<u8>| starts.map(|start| buffer.view(start..start + 16));
    for sample in samples(&from).into_iter().chain(samples(&to)) {
        cx.stream.fill(&sample?, 1)?;
    }
    // At an odd address the elements are bytes, so their count passes 32 bits too.
    cx.stream.fill(&from.view(..1)?, 9)?;
    cx.stream.fill(&from.view(1..)?, 9)?;
    cx.stream.copy(&from, &to)?;
    samples(&to).into_iter().try_for_each(|sample| cx.assert_buffer_eq(&sample?, &[9; 16]))
}
