//! The same work through Corral and through the raw driver.
//!
//! Every sample ends with its stream idle, which is what lets the two share buffers and streams.

mod choices;
mod copies;
mod gemm;
mod launches;
mod models;
mod operations;
mod overlap;
mod tracing;

use anyhow::Result;
use corral_gpu::{Device, Kernel, Module, Stream};

use crate::measure::{Timing, measure_alternating, select_size, time};
use crate::raw::{Handle, RawDriver};
use crate::report::Row;

type Group = (&'static str, fn(&Bench) -> Result<Vec<Row>>);

pub const GROUPS: [Group; 17] = [
    ("launch", launches::measure_one_stream),
    ("threads", launches::measure_many_threads),
    ("overlap", overlap::measure_double_buffering),
    ("allocate", measure_allocation),
    ("copy-large", copies::measure_large),
    ("copy-small", copies::measure_small),
    ("gemm", gemm::measure_bf16),
    ("tiles", gemm::measure_tiles),
    ("replay", launches::measure_replay),
    ("choices", choices::measure_all),
    ("model-layers", operations::measure_layers),
    ("model-attention", operations::measure_attention),
    ("model-matmul", operations::measure_matmul),
    ("gpt2", models::measure_gpt2),
    ("resnet18", models::measure_resnet18),
    ("trace-cost", tracing::measure_cost),
    ("trace-times", tracing::measure_accuracy),
];

pub const KERNELS: &str = include_str!("kernels.hip");

pub struct Bench {
    device: Device,
    stream: Stream,
    module: Module,
    raw: Box<dyn RawDriver>,
    raw_stream: Handle,
    /// The compiled kernels, which both Corral and the raw driver load.
    image: Vec<u8>,
}

/// What a sample's time covers.
#[derive(Clone, Copy, PartialEq)]
enum TimedSpan {
    /// The calls alone.
    Enqueued,
    /// The calls, and one wait after the last of them.
    Complete,
}

impl Bench {
    pub fn new(device: Device, raw: Box<dyn RawDriver>) -> Result<Self> {
        let image = device.compiler()?.compile(KERNELS)?;
        // SAFETY: this device's compiler has just made the image.
        let module = unsafe { device.load(&image) }?;
        raw.enter()?;
        let stream = device.stream()?;
        let raw_stream = Handle::from_stream(&stream)?;
        Ok(Self { stream, raw_stream, device, module, raw, image })
    }

    fn load_kernel(&self, name: &str) -> Result<(Kernel, Handle)> {
        Ok((self.module.kernel(name)?, self.raw.kernel(&self.image, name)?))
    }

    /// Times bursts of `calls` calls on the bench's stream.
    fn compare<T>(
        &self,
        (rounds, calls, span): (usize, usize, TimedSpan),
        mut corral: impl FnMut() -> corral_gpu::Result<T>,
        mut raw: impl FnMut() -> Result<()>,
    ) -> Result<[Timing; 2]> {
        let calls = select_size(calls, 1);
        let finish = |enqueued: f64, wait: &dyn Fn() -> Result<()>| {
            let waited = time(1, wait)? / calls as f64;
            Ok(if span == TimedSpan::Complete { enqueued + waited } else { enqueued })
        };
        self.device.synchronize()?;
        measure_alternating(
            rounds,
            || finish(time(calls, &mut corral)?, &|| Ok(self.stream.synchronize()?)),
            || finish(time(calls, &mut raw)?, &|| self.raw.synchronize(self.raw_stream)),
        )
    }
}

/// A value between -0.5 and 0.5. Zeros would draw less power, and so run at a higher clock.
fn make_noise(index: usize) -> f32 {
    f32::from(((index as u32).wrapping_mul(2654435761) >> 16) as u16) / 65536.0 - 0.5
}

fn measure_allocation(bench: &Bench) -> Result<Vec<Row>> {
    bench.raw.disable_pool_release()?;
    let timings = bench.compare(
        (201, 200, TimedSpan::Enqueued),
        || bench.stream.alloc::<u8>(1 << 20),
        || bench.raw.allocate_and_free(1 << 20, bench.raw_stream),
    )?;
    let streams = (0..8).map(|_| bench.device.stream()).collect::<Result<Vec<_>, _>>()?;
    let time_threads = |threads| allocate_on_threads(&streams[..threads]);
    Ok(vec![
        Row::speed("Allocate and drop 1 MiB, against the driver's pool", timings, 5.0),
        Row::speed(
            "Allocate and drop from 8 threads on 8 streams, against one",
            measure_alternating(21, || time_threads(8), || time_threads(1))?,
            4.0,
        ),
    ])
}

/// The time from the threads' start until the last has finished, over all their allocations.
fn allocate_on_threads(streams: &[Stream]) -> Result<f64> {
    let calls = select_size(400_000, 2);
    let run = |stream: &Stream| time(calls, || stream.alloc::<u8>(1 << 20));
    let total_ns = time(1, || {
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                streams.iter().map(|stream| scope.spawn(|| run(stream))).collect();
            threads
                .into_iter()
                .try_for_each(|handle| handle.join().expect("a thread panicked").map(drop))
        })
    })?;
    Ok(total_ns / (calls * streams.len()) as f64)
}
