//! What needs no GPU: the core alone, over a backend that does nothing, and the mock.

mod heap;
mod idle;
mod mock;

use std::sync::Arc;

use anyhow::Result;
use corral_gpu::{Buffer, Device, Grid, Kernel, Stream};

use crate::measure::{measure_alternating, measure_single, select_size, time};
use crate::report::Row;

type Group = (&'static str, fn() -> Result<Vec<Row>>);

pub const GROUPS: [Group; 6] = [
    ("front", measure_core_overhead),
    ("scaling", measure_scaling),
    ("pool", measure_pool),
    ("mock-sgemm", mock::measure_sgemm),
    ("mock-kernel", mock::measure_elementwise),
    ("mock-checks", mock::measure_checks),
];

const LEN: usize = 64;

/// An idle device of its own, and buffers to launch over.
struct Fixture {
    stream: Stream,
    add: Kernel,
    buffers: Vec<Buffer<f32>>,
}

fn open_idle_device() -> Result<Device> {
    Ok(Device::with_backend(Arc::new(idle::Idle), "")?)
}

impl Fixture {
    fn with_buffers(count: usize) -> Result<Self> {
        let device = open_idle_device()?;
        let stream = device.stream()?;
        // SAFETY: this backend never looks at an image.
        let add = unsafe { device.load(b"add") }?.kernel("add")?;
        let buffers = (0..count).map(|_| stream.zeros(LEN)).collect::<Result<_, _>>()?;
        Ok(Self { stream, add, buffers })
    }

    fn with_views(count: usize) -> Result<Self> {
        let fixture = Self::with_buffers(0)?;
        let allocation = fixture.stream.zeros(count * LEN)?;
        let views = (0..count).map(|index| allocation.view(index * LEN..(index + 1) * LEN));
        Ok(Self { buffers: views.collect::<Result<_, _>>()?, ..fixture })
    }

    /// Launches once over each run of three buffers.
    #[inline]
    fn sweep(&self, stream: &Stream) -> corral_gpu::Result<()> {
        self.buffers.array_windows().try_for_each(|[a, b, c]| {
            // SAFETY: this backend runs nothing.
            unsafe {
                stream.launch(&self.add, Grid::linear(1, 64), (c.write(), a.read(), b.read(), LEN))
            }
        })
    }

    /// The time per launch of `sweep`, over about `launches` of them.
    fn time(&self, launches: usize, sweep: impl FnMut() -> corral_gpu::Result<()>) -> Result<f64> {
        let launches_per_sweep = self.buffers.len() - 2;
        Ok(time(launches.div_ceil(launches_per_sweep), sweep)? / launches_per_sweep as f64)
    }

    fn time_eager(&self) -> Result<f64> {
        self.time(10_000, || self.sweep(&self.stream))
    }

    fn time_graph(&self) -> Result<f64> {
        self.time(5000, || self.stream.replay(&self.stream.capture(|s| self.sweep(s))?))
    }
}

fn measure_core_overhead() -> Result<Vec<Row>> {
    let fixture = Fixture::with_buffers(3)?;
    let timing = measure_single(101, || fixture.time_eager())?;
    let usage = heap::measure_usage(|| {
        time(select_size(10_000_000, 100), || fixture.sweep(&fixture.stream))
    })?;
    Ok(vec![
        Row::from_nanoseconds("The core alone, per launch", timing, 100.0),
        Row::at_most(
            "Heap allocations in ten million launches",
            usage.allocations as f64,
            "calls",
            0.0,
        ),
        Row::at_most(
            "Heap growth in ten million launches with no wait",
            usage.bytes as f64,
            "bytes",
            0.0,
        ),
    ])
}

fn measure_scaling() -> Result<Vec<Row>> {
    let compare =
        |name, fixture: fn(usize) -> Result<Fixture>, sample: fn(&Fixture) -> Result<f64>| {
            let large = fixture(5000)?;
            let small = fixture(500)?;
            Ok(Row::time(name, measure_alternating(21, || sample(&large), || sample(&small))?, 1.5))
        };
    [
        compare(
            "A launch among 5,000 buffers, against 500",
            Fixture::with_buffers,
            Fixture::time_eager,
        ),
        compare(
            "A launch among 5,000 views of a buffer, against 500",
            Fixture::with_views,
            Fixture::time_eager,
        ),
        compare(
            "Building a node of 5,000, against one of 500",
            Fixture::with_buffers,
            Fixture::time_graph,
        ),
    ]
    .into_iter()
    .collect()
}

fn measure_pool() -> Result<Vec<Row>> {
    let mut ratios = (1..=5).map(measure_pool_overhead).collect::<Result<Vec<_>>>()?;
    ratios.sort_by(f64::total_cmp);
    let name = "Reserved by the pool, median of 5 traces of varied sizes";
    Ok(vec![Row::at_most(name, ratios[2], "x peak", 1.25)])
}

/// 512 buffers live at once and are replaced at random. Their sizes are spread evenly in magnitude,
/// from 1 KiB to 64 MiB.
fn measure_pool_overhead(seed: u64) -> Result<f64> {
    let device = open_idle_device()?;
    let stream = device.stream()?;
    let mut state = seed;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    let mut live: Vec<Option<Buffer<u8>>> = vec![None; 512];
    for _ in 0..20_000 {
        let slot = (random() * live.len() as f64) as usize;
        live[slot] = None;
        live[slot] = Some(stream.alloc((10.0 + 16.0 * random()).exp2() as usize)?);
    }
    let stats = device.pool().stats();
    Ok(stats.peak_reserved as f64 / stats.peak_in_use as f64)
}

#[test]
fn a_launch_allocates_nothing() {
    let fixture = Fixture::with_buffers(3).unwrap();
    fixture.sweep(&fixture.stream).unwrap();
    let usage = heap::measure_usage(|| time(5000, || fixture.sweep(&fixture.stream))).unwrap();
    assert_eq!(usage.allocations, 0);
}
