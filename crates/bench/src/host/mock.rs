//! The mock as a CPU device, and the cost of its checks.

use std::hint::black_box;

use anyhow::{Result, ensure};
use corral_examples::gpt2::{Config, Decoder};
use corral_examples::weights::Weights;
use corral_gpu::mock::{Mock, Schedule};
use corral_gpu::{Grid, Matrix, Stream};

use crate::measure::{measure_alternating, require_full_size, select_size, time};
use crate::peer::Peer;
use crate::report::Row;

fn create_stream(checks: bool) -> Result<Stream> {
    let mock = Mock::builder().with_checks(checks).with_schedule(Schedule::Eager).build();
    Ok(mock.open("")?.stream()?)
}

pub fn measure_sgemm() -> Result<Vec<Row>> {
    const N: usize = 1024;
    const CALLS: usize = 10;
    require_full_size()?;
    let mut openblas = Peer::start("sgemm", 0)?;
    let stream = create_stream(false)?;
    let filled = |value: f32| stream.upload(&vec![value; N * N]);
    let buffers = [filled(0.5)?, filled(2.0)?, filled(0.0)?];
    let [a, b, c] = buffers.each_ref().map(|buffer| Matrix::row_major(buffer, N, N));
    let run_gemms = || {
        (0..CALLS).try_for_each(|_| stream.blas().gemm(1.0, &a, &b, 0.0, &c))?;
        stream.synchronize()
    };
    let timings = measure_alternating(
        11,
        || Ok(time(1, run_gemms)? / CALLS as f64),
        || openblas.take_sample(),
    )?;
    ensure!(
        stream.download(&buffers[2])? == vec![N as f32; N * N],
        "the GEMM result differs from the reference"
    );
    Ok(vec![Row::speed("Mock sgemm 1024³, checks off, against OpenBLAS", timings, 0.8)])
}

pub fn measure_elementwise() -> Result<Vec<Row>> {
    let stream = create_stream(false)?;
    let len = select_size(4 << 20, 1 << 10);
    let add = stream.device().compile(crate::gpu::KERNELS)?.kernel("add")?;
    let values = Vec::from_iter((0..len).map(|index| index as f32));
    let others = vec![1.0f32; len];
    let mut sums = vec![0.0; len];
    let a = stream.upload(&values)?;
    let b = stream.upload(&others)?;
    let c = stream.upload(&sums)?;
    let kernel = || {
        // SAFETY: `add` touches `len` elements of each.
        unsafe { stream.launch(&add, Grid::covering(len), (c.write(), a.read(), b.read(), len)) }?;
        stream.synchronize()
    };
    let mut host_loop = || {
        let operands = black_box(&values).iter().zip(black_box(&others));
        black_box(&mut sums).iter_mut().zip(operands).for_each(|(c, (a, b))| *c = a + b);
        anyhow::Ok(())
    };
    let timings = measure_alternating(41, || time(1, kernel), || time(1, &mut host_loop))?;
    ensure!(stream.download(&c)? == sums, "the kernel and the loop disagree");
    Ok(vec![Row::time("Mock kernel, 4 Mi sums, checks off, against a Rust loop", timings, 4.0)])
}

pub fn measure_checks() -> Result<Vec<Row>> {
    const TOKENS: usize = 4;
    let config = select_size(Config::FULL, Config::TINY);
    let decoder = |checks| Decoder::new(&create_stream(checks)?, config, &Weights::Seeded(0));
    let mut checked = decoder(true)?;
    let mut unchecked = decoder(false)?;
    let token = |decoder: &mut Decoder| {
        Ok(time(1, || decoder.generate(&[1], TOKENS, false))? / TOKENS as f64)
    };
    let timings = measure_alternating(7, || token(&mut checked), || token(&mut unchecked))?;
    Ok(vec![Row::time("gpt2 on the mock, a token, checks on against off", timings, 3.0)])
}
