//! Copies between the host and the device.

use anyhow::{Result, ensure};

use super::{Bench, TimedSpan};
use crate::measure::{Timing, select_size};
use crate::report::Row;

/// Upload and download, from an ordinary slice and then from pinned memory.
fn time_both_directions(bench: &Bench, bytes: usize, rounds: usize) -> Result<[[Timing; 2]; 4]> {
    let stream = &bench.stream;
    let raw = &bench.raw;
    let raw_stream = bench.raw_stream;
    let data: Vec<u8> = (0..bytes).map(|index| (index % 251) as u8).collect();
    let mut corral_output = vec![1; bytes];
    let mut raw_output = vec![1; bytes];
    let buffer = stream.upload(&data)?;
    let pinned = bench.device.pinned::<u8>(bytes)?;
    pinned.host_mut()?.copy_from_slice(&data);
    let device = buffer.address();
    let host = pinned.address();
    let from = data.as_ptr() as u64;
    let to = raw_output.as_mut_ptr() as u64;
    // SAFETY: all the memory outlives the comparisons, each of whose samples ends with a wait.
    let raw_upload = |from| move || unsafe { raw.upload(from, device, bytes, raw_stream) };
    // SAFETY: as above.
    let raw_download = |to| move || unsafe { raw.download(device, to, bytes, raw_stream) };
    let plan = (rounds, 1, TimedSpan::Complete);
    let timings = [
        bench.compare(plan, || stream.upload_into(&data, &buffer), raw_upload(from))?,
        bench.compare(
            plan,
            || stream.download_into(&buffer, &mut corral_output),
            raw_download(to),
        )?,
        bench.compare(plan, || stream.copy(&pinned, &buffer), raw_upload(host))?,
        bench.compare(plan, || stream.copy(&buffer, &pinned), raw_download(host))?,
    ];
    ensure!(
        corral_output == data && raw_output == data && *pinned.host()? == data,
        "a copy changed the data"
    );
    Ok(timings)
}

pub fn measure_large(bench: &Bench) -> Result<Vec<Row>> {
    let [upload, download, pinned_upload, pinned_download] =
        time_both_directions(bench, select_size(256 << 20, 64 << 10), 11)?;
    Ok(vec![
        Row::speed("Upload 256 MiB from a slice", upload, 4.0),
        Row::speed("Download 256 MiB to a slice", download, 2.0),
        Row::time("Upload 256 MiB, pinned", pinned_upload, 1.1),
        Row::time("Download 256 MiB, pinned", pinned_download, 1.1),
    ])
}

pub fn measure_small(bench: &Bench) -> Result<Vec<Row>> {
    const BYTES: usize = 4 << 10;
    let [upload, download, pinned_upload, pinned_download] =
        time_both_directions(bench, BYTES, 2001)?;
    let from = bench.stream.zeros::<u8>(BYTES)?;
    let to = bench.stream.zeros(BYTES)?;
    // SAFETY: the buffers outlive the comparison.
    let raw = || unsafe { bench.raw.copy(from.address(), to.address(), BYTES, bench.raw_stream) };
    let device_copy =
        bench.compare((201, 200, TimedSpan::Complete), || bench.stream.copy(&from, &to), raw)?;
    Ok(vec![
        Row::time("Upload 4 KiB from a slice, to completion", upload, 1.1),
        Row::time("Download 4 KiB to a slice", download, 1.1),
        Row::time("Upload 4 KiB, pinned, to completion", pinned_upload, 1.1),
        Row::time("Download 4 KiB, pinned, to completion", pinned_download, 1.1),
        Row::time("Copy 4 KiB within the device", device_copy, 1.1),
    ])
}
