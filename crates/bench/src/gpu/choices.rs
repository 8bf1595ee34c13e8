//! Choices that only a real GPU can settle. Each row is Corral's default against the alternative, so
//! a miss says that the other choice is the better one on this card.

use anyhow::Result;
use corral_gpu::{Convolution, Grid, Layout, Math, Stream, Tensor, f16};

use super::{Bench, make_noise};
use crate::measure::{Timing, measure_alternating, select_size, time};
use crate::raw::{Handle, Launch};
use crate::report::Row;

/// How much slower than the alternative a default may be.
const MAX_SLOWDOWN: f64 = 1.1;

pub fn measure_all(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::from_iter(measure_system_fence(bench)?);
    rows.extend(measure_convolutions(bench)?);
    rows.push(measure_branches(bench)?);
    Ok(rows)
}

/// Times `calls` calls of each function, including the wait for their completion.
fn time_to_completion(
    bench: &Bench,
    calls: usize,
    first: impl Fn() -> corral_gpu::Result<()>,
    second: impl Fn() -> corral_gpu::Result<()>,
) -> Result<[Timing; 2]> {
    let calls = select_size(calls, 1);
    let burst = |call: &dyn Fn() -> corral_gpu::Result<()>| {
        let run_burst =
            || (0..calls).try_for_each(|_| call()).and_then(|()| bench.stream.synchronize());
        Ok(time(1, run_burst)? / calls as f64)
    };
    measure_alternating(31, || burst(&first), || burst(&second))
}

/// Two streams alternate on one buffer, with an event between launches.
fn measure_system_fence(bench: &Bench) -> Result<Option<Row>> {
    let raw = &bench.raw;
    let Some(unfenced) = raw.unfenced_event()? else { return Ok(None) };
    let (launch_count, len) = select_size((100, 1 << 20), (2, 64));
    let buffer = bench.stream.zeros::<f32>(len)?;
    let other = bench.device.stream()?;
    let streams = [bench.raw_stream, Handle::from_stream(&other)?];
    let grid = Grid::covering(len);
    let address = buffer.address();
    let kernel = bench.load_kernel("add")?.1;
    let args = [address, address, address, len as u64];
    let launch = Launch { kernel, blocks: grid.blocks[0], threads: grid.threads[0], args };
    let alternate_streams = |event| {
        for index in 0..launch_count {
            // SAFETY: the event orders the launches, and the buffer outlives the wait below.
            unsafe { raw.launch(&launch, streams[index % 2]) }?;
            raw.record(event, streams[index % 2])?;
            raw.wait(streams[1 - index % 2], event)?;
        }
        streams.iter().try_for_each(|stream| raw.synchronize(*stream))
    };
    bench.device.synchronize()?;
    let fenced = raw.event()?;
    let sample = |event| Ok(time(1, || alternate_streams(event))? / launch_count as f64);
    let timings = measure_alternating(31, || sample(fenced), || sample(unfenced))?;
    Ok(Some(Row::time("Events with the system fence, against without", timings, MAX_SLOWDOWN)))
}

/// A layer of ResNet's second stage, in f16.
fn measure_convolutions(bench: &Bench) -> Result<[Row; 2]> {
    let stream = &bench.stream;
    let [n, c, side] = select_size([32, 128, 28], [1, 8, 4]);
    let operands = |layout| -> Result<_> {
        let tensor = |shape: [usize; 4]| {
            let values = (0..shape.iter().product()).map(make_noise).map(f16::from_f32);
            Tensor::new(stream.upload(&Vec::from_iter(values))?, shape, layout)
        };
        let image = [n, c, side, side];
        Ok([tensor(image)?, tensor([c, c, 3, 3])?, tensor(image)?])
    };
    let nchw = operands(Layout::Nchw)?;
    let nhwc = operands(Layout::Nhwc)?;
    let geometry = Convolution::default().with_padding([1, 1]);
    let run = |[x, w, y]: &[Tensor; 3], tune| {
        let dnn = stream.dnn().with_math(Math::default().with_tuning(tune));
        dnn.convolution(&geometry, x, w, None, y)
    };
    // This plans both layouts before tuning has updated the library's database.
    let layouts = time_to_completion(bench, 10, || run(&nhwc, false), || run(&nchw, false))?;
    let tuning = time_to_completion(bench, 10, || run(&nhwc, false), || run(&nhwc, true))?;
    Ok([
        Row::time("Convolution in NHWC, against NCHW", layouts, MAX_SLOWDOWN),
        Row::time("Convolution in immediate mode, against Find", tuning, MAX_SLOWDOWN),
    ])
}

/// Four runs of small kernels that share nothing.
fn measure_branches(bench: &Bench) -> Result<Row> {
    let stream = &bench.stream;
    let slow_add = bench.load_kernel("slow_add")?.0;
    let (len, rounds, kernel_count) = select_size((4096usize, 2000u64, 16), (64, 1, 2));
    let input = stream.zeros::<f32>(len)?;
    let sums = (0..4).map(|_| stream.zeros::<f32>(len)).collect::<Result<Vec<_>, _>>()?;
    let record = |branch: fn(&Stream) -> corral_gpu::Result<Stream>| {
        stream.capture(|s| {
            for sum in &sums {
                let branch_stream = branch(s)?;
                let grid = Grid::covering(len);
                for _ in 0..kernel_count {
                    // SAFETY: `slow_add` touches `len` elements of each.
                    unsafe {
                        branch_stream.launch(
                            &slow_add,
                            grid,
                            (sum.write(), input.read(), len, rounds),
                        )
                    }?;
                }
            }
            Ok(())
        })
    };
    let forked = record(Stream::fork)?;
    let chain = record(|s| Ok(s.clone()))?;
    let timings =
        time_to_completion(bench, 4, || stream.replay(&forked), || stream.replay(&chain))?;
    Ok(Row::time("A graph of four branches, against one chain", timings, MAX_SLOWDOWN))
}
