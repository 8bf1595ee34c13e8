//! GEMM, large and small.

use anyhow::{Result, ensure};
use corral_gpu::{Buffer, Grid, Matrix, Source, bf16};

use super::{Bench, TimedSpan, make_noise};
use crate::measure::select_size;
use crate::report::Row;

pub fn measure_bf16(bench: &Bench) -> Result<Vec<Row>> {
    let stream = &bench.stream;
    let blas = bench.raw.blas(bench.raw_stream)?;
    let mut rows = Vec::new();
    for (n, rounds, calls, target) in [(8192, 41, 2, 0.99), (256, 201, 100, 0.97)] {
        let n = select_size(n, 16);
        let values: Vec<_> = (0..n * n).map(make_noise).map(bf16::from_f32).collect();
        let buffers = [stream.upload(&values)?, stream.upload(&values)?, stream.zeros(n * n)?];
        let [a, b, c] = buffers.each_ref().map(|buffer| Matrix::column_major(buffer, n, n));
        let addresses = buffers.each_ref().map(Buffer::address);
        let corral = || stream.blas().gemm(1.0, &a, &b, 0.0, &c);
        corral()?;
        let first = f32::from(stream.download(&buffers[2].view(..1)?)?[0]);
        let expected: f32 = (0..n).map(|k| f32::from(values[k * n]) * f32::from(values[k])).sum();
        ensure!(
            (first - expected).abs() <= 0.01 * (1.0 + expected.abs()),
            "the GEMM result differs from the reference"
        );

        // SAFETY: the buffers outlive the comparison.
        let raw = || unsafe { bench.raw.gemm(blas, n, addresses) };
        let timings = bench.compare((rounds, calls, TimedSpan::Complete), corral, raw)?;
        rows.push(Row::speed(&format!("bf16 GEMM, {n}³"), timings, target));
    }
    Ok(rows)
}

/// A portable kernel on the tiles of `<corral.h>`, beside the vendor's library.
pub fn measure_tiles(bench: &Bench) -> Result<Vec<Row>> {
    const SHARED_BYTES: usize = 56_832;
    let stream = &bench.stream;
    let blas = bench.raw.blas(bench.raw_stream)?;
    let n = select_size(4096, 128);
    let source = Source::new(include_str!("tiles.hip")).with_define("SHARED_BYTES", SHARED_BYTES);
    let gemm = bench.device.compile(source.with_kernel("gemm"))?.kernel("gemm")?;
    let values = |first| Vec::from_iter((first..first + n * n).map(make_noise).map(bf16::from_f32));
    let buffers = [stream.upload(&values(0))?, stream.upload(&values(7))?, stream.zeros(n * n)?];
    let [a, b, c] = &buffers;
    let blocks = n as u32 / 128;
    let grid = Grid::new([blocks, blocks, 1], [4 * bench.device.info().wave_width, 1, 1]);
    // The library is column-major, so the kernel gets the operands the other way round.
    let args = (b.read(), a.read(), c.write(), n as u32);
    // SAFETY: each matrix has n rows of n.
    let corral = || unsafe { stream.launch(&gemm, grid.with_shared_bytes(SHARED_BYTES), args) };

    let expected = stream.zeros::<bf16>(n * n)?;
    let [left, right, output] = [a, b, &expected].map(|buffer| Matrix::column_major(buffer, n, n));
    stream.blas().gemm(1.0, &left, &right, 0.0, &output)?;
    corral()?;
    let is_close = |(actual, expected): (bf16, bf16)| {
        (actual.to_f32() - expected.to_f32()).abs() <= 0.01 * (1.0 + expected.to_f32().abs())
    };
    ensure!(
        stream.download(c)?.into_iter().zip(stream.download(&expected)?).all(is_close),
        "the GEMM result differs from the reference"
    );

    let addresses = buffers.each_ref().map(Buffer::address);
    // SAFETY: the buffers outlive the comparison.
    let raw = || unsafe { bench.raw.gemm(blas, n, addresses) };
    let timings = bench.compare((41, 4, TimedSpan::Complete), corral, raw)?;
    Ok(vec![Row::speed(&format!("bf16 GEMM on tiles, {n}³"), timings, 0.35)])
}
