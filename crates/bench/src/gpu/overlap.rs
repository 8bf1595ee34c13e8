//! Uploading the next chunk while a kernel works on the last.

use anyhow::{Result, ensure};
use corral_gpu::Grid;

use super::Bench;
use crate::measure::{measure_alternating, measure_single, select_size, time};
use crate::raw::{Handle, Launch};
use crate::report::Row;

pub fn measure_double_buffering(bench: &Bench) -> Result<Vec<Row>> {
    let (count, len) = select_size((32, 2 << 20), (4, 64));
    let raw = &bench.raw;
    let (slow_add, raw_slow_add) = bench.load_kernel("slow_add")?;
    let uploads = bench.device.stream()?;
    let compute = &bench.stream;
    let host = bench.device.pinned::<f32>(count * len)?;
    host.host_mut()?.fill(1.0);
    let chunks = (0..count).map(|index| host.view(index * len..(index + 1) * len));
    let chunks = chunks.collect::<Result<Vec<_>, _>>()?;
    let slots = [compute.zeros::<f32>(len)?, compute.zeros(len)?];
    let sum = compute.zeros::<f32>(len)?;
    let grid = Grid::covering(len);
    // SAFETY: `slow_add` touches `len` elements of each.
    let launch = |slot: usize, rounds: u64| unsafe {
        compute.launch(&slow_add, grid, (sum.write(), slots[slot].read(), len, rounds))
    };

    // With the kernel as long as the copy, a failure to overlap them doubles the time.
    let copy = || uploads.copy(&chunks[0], &slots[0]).and_then(|()| uploads.synchronize());
    let kernel = || launch(0, 1000).and_then(|()| compute.synchronize());
    let copy = measure_single(5, || time(1, copy))?;
    let kernel = measure_single(5, || time(1, kernel))?;
    let rounds = select_size((1000.0 * copy.median_ns / kernel.median_ns) as u64, 1);

    let mut corral = || {
        for (index, chunk) in chunks.iter().enumerate() {
            uploads.copy(chunk, &slots[index % 2])?;
            launch(index % 2, rounds)?;
        }
        compute.synchronize()
    };
    compute.fill(&sum, 0.0)?;
    corral()?;
    let is_correct = compute.download(&sum)?.iter().all(|&total| total == count as f32);
    ensure!(is_correct, "double buffering gave a wrong sum");

    let raw_uploads = Handle::from_stream(&uploads)?;
    let raw_compute = bench.raw_stream;
    let filled = [raw.event()?, raw.event()?];
    let emptied = [raw.event()?, raw.event()?];
    let mut manual = || {
        for (index, chunk) in chunks.iter().enumerate() {
            let slot_index = index % 2;
            let slot = slots[index % 2].address();
            let args = [sum.address(), slot, len as u64, rounds];
            let blocks = grid.blocks[0];
            let threads = grid.threads[0];
            raw.wait(raw_uploads, emptied[slot_index])?;
            // SAFETY: the events order the two streams' uses of each slot.
            unsafe {
                raw.upload(chunk.address(), slot, 4 * len, raw_uploads)?;
                raw.record(filled[slot_index], raw_uploads)?;
                raw.wait(raw_compute, filled[slot_index])?;
                raw.launch(&Launch { kernel: raw_slow_add, blocks, threads, args }, raw_compute)?;
            }
            raw.record(emptied[slot_index], raw_compute)?;
        }
        raw.synchronize(raw_compute)
    };
    let timings = measure_alternating(31, || time(1, &mut corral), || time(1, &mut manual))?;
    Ok(vec![Row::time("Double buffering, against hand-placed events", timings, 1.1)])
}
