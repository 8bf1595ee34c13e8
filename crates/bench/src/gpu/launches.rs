//! Small kernels, whose cost is the host's launch overhead.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use corral_gpu::{Buffer, Grid, Kernel, Stream};

use super::{Bench, TimedSpan};
use crate::measure::{measure_alternating, select_size, time};
use crate::raw::{Handle, Launch};
use crate::report::Row;

const LEN: usize = 64;

/// Few enough launches that the driver's queue never fills.
fn get_burst_size() -> usize {
    select_size(200, 3)
}

/// c ← a + b
struct AddOperands([Buffer<f32>; 3]);

impl AddOperands {
    fn upload(stream: &Stream) -> Result<Self> {
        let filled = |value| stream.upload(&[value; LEN]);
        Ok(Self([filled(0.0)?, filled(1.0)?, filled(2.0)?]))
    }

    #[inline]
    fn launch(&self, stream: &Stream, add: &Kernel) -> corral_gpu::Result<()> {
        let [c, a, b] = &self.0;
        // SAFETY: `add` touches the first LEN elements of each.
        unsafe {
            stream.launch(add, Grid::linear(1, LEN as u32), (c.write(), a.read(), b.read(), LEN))
        }
    }

    fn make_raw_launch(&self, kernel: Handle) -> Launch {
        let [c, a, b] = self.0.each_ref().map(Buffer::address);
        Launch { kernel, blocks: 1, threads: LEN as u32, args: [c, a, b, LEN as u64] }
    }
}

pub fn measure_one_stream(bench: &Bench) -> Result<Vec<Row>> {
    let stream = &bench.stream;
    let (add, raw_add) = bench.load_kernel("add")?;
    let mut rows = Vec::new();
    for (name, uploader) in [
        ("Launch with 3 buffers", stream),
        ("Launch with 3 buffers uploaded on another stream", &bench.device.stream()?),
    ] {
        let sum = AddOperands::upload(uploader)?;
        let launch = sum.make_raw_launch(raw_add);
        // SAFETY: the buffers outlive the comparison.
        let raw = || unsafe { bench.raw.launch(&launch, bench.raw_stream) };
        let timings = bench.compare(
            (401, get_burst_size(), TimedSpan::Enqueued),
            || sum.launch(stream, &add),
            raw,
        )?;
        rows.push(Row::time(name, timings, 1.05));
    }
    if let Some((name, mut wrapper_timer)) = bench.raw.wrapper_timer(&bench.image)? {
        let sum = AddOperands::upload(stream)?;
        let corral = || {
            let launch_ns = time(get_burst_size(), || sum.launch(stream, &add))?;
            Ok(stream.synchronize().map(|()| launch_ns)?)
        };
        let timings = measure_alternating(201, corral, || wrapper_timer(get_burst_size()))?;
        ensure!(stream.download(&sum.0[0])? == [3.0; LEN], "the launches gave a wrong sum");
        rows.push(Row::time(&format!("Launch with 3 buffers, against {name}"), timings, 1.0));
    }
    Ok(rows)
}

const THREADS: usize = 8;

/// The time per launch, from the first thread's start until the last has finished its `work`.
fn time_across_threads(bench: &Bench, work: impl Fn(usize) -> Result<()> + Sync) -> Result<f64> {
    let barrier = Barrier::new(THREADS);
    let run = |index| {
        let entered = bench.raw.enter();
        barrier.wait();
        let start = Instant::now();
        entered.and_then(|()| work(index)).map(|()| (start, Instant::now()))
    };
    let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|index| scope.spawn(move || run(index))));
        let joined = threads
            .into_iter()
            .map(|handle| handle.join().map_err(|_| anyhow!("a thread panicked"))?);
        joined.collect::<Result<_>>()
    })?;
    let span = ends.iter().max().zip(starts.iter().min()).map(|(end, start)| *end - *start);
    Ok(span.unwrap_or_default().as_nanos() as f64 / (THREADS * get_burst_size()) as f64)
}

pub fn measure_many_threads(bench: &Bench) -> Result<Vec<Row>> {
    let (add, raw_add) = bench.load_kernel("add")?;
    let create_worker = |_| {
        let stream = bench.device.stream()?;
        let raw_stream = Handle::from_stream(&stream)?;
        Ok((AddOperands::upload(&stream)?, stream, raw_stream))
    };
    let workers = (0..THREADS).map(create_worker).collect::<Result<Vec<_>>>()?;
    bench.device.synchronize()?;
    let corral = |index: usize| {
        let (sum, stream, _) = &workers[index];
        (0..get_burst_size()).try_for_each(|_| sum.launch(stream, &add))?;
        Ok(stream.synchronize()?)
    };
    let raw = |index: usize| {
        let launch = workers[index].0.make_raw_launch(raw_add);
        let stream = workers[index].2;
        // SAFETY: the buffers are this thread's until the wait.
        (0..get_burst_size()).try_for_each(|_| unsafe { bench.raw.launch(&launch, stream) })?;
        bench.raw.synchronize(stream)
    };
    let timings = measure_alternating(
        61,
        || time_across_threads(bench, corral),
        || time_across_threads(bench, raw),
    )?;
    Ok(vec![Row::speed("Launches from 8 threads on 8 streams", timings, 0.9)])
}

pub fn measure_replay(bench: &Bench) -> Result<Vec<Row>> {
    let kernels = select_size(200, 4);
    let stream = &bench.stream;
    let (add, raw_add) = bench.load_kernel("add")?;
    let buffers = (0..kernels).map(|_| stream.zeros(LEN)).collect::<Result<Vec<_>, _>>()?;
    let create_operands = |index: usize| {
        AddOperands([2, 1, 0].map(|offset| buffers[(index + offset) % kernels].clone()))
    };
    let chain: Vec<_> = (0..kernels).map(create_operands).collect();

    let graph = stream.capture(|s| chain.iter().try_for_each(|sum| sum.launch(s, &add)))?;
    let raw_graph = bench.raw.capture(bench.raw_stream, &mut || {
        // SAFETY: this only records.
        chain.iter().try_for_each(|sum| unsafe {
            bench.raw.launch(&sum.make_raw_launch(raw_add), bench.raw_stream)
        })
    })?;
    // SAFETY: the buffers outlive the comparison.
    let raw = || unsafe { bench.raw.replay(raw_graph, bench.raw_stream) };
    let timings = bench.compare((401, 1, TimedSpan::Complete), || stream.replay(&graph), raw)?;
    Ok(vec![Row::time("Replay of 200 kernels over 200 buffers, to completion", timings, 1.05)])
}
