//! The kernels of `kernels.hip`, with safe ways to launch the common ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use corral_core::{Buffer, Device, Grid, Kernel, Module, Result, Source, Stream};

pub const SOURCE: &str = include_str!("kernels.hip");
pub const ONE_THREAD: Grid = Grid::linear(1, 1);

/// Long enough that the host submits the next operations while a slow kernel still runs.
pub const SLOW: Duration = Duration::from_millis(15);

#[derive(Debug)]
pub struct Kernels {
    module: Module,
    /// Affects only the probability that a case exposes a missing wait, never its result.
    rounds_per_second: f64,
}

impl Kernels {
    pub fn of(device: &Device) -> Result<Arc<Self>> {
        device.state(|| {
            let module = device.compile(Source::new(SOURCE).with_name("kernels.hip"))?;
            let rounds_per_second = measure_rounds_per_second(&module)?;
            Ok(Self { module, rounds_per_second })
        })
    }

    pub fn get(&self, name: &str) -> Result<Kernel> {
        self.module.kernel(name)
    }

    /// The `rounds` argument that delays a kernel by about `delay`.
    pub fn rounds(&self, delay: Duration) -> u32 {
        (delay.as_secs_f64() * self.rounds_per_second) as u32
    }

    /// `to = from * factor + addend`, on views that are the same or disjoint.
    #[track_caller]
    pub fn affine(
        &self,
        stream: &Stream,
        (from, to): (&Buffer<u32>, &Buffer<u32>),
        (factor, addend): (u32, u32),
        delay: Duration,
    ) -> Result<()> {
        let len = from.len().min(to.len()) as u32;
        let args = (to.write(), from.read(), len, factor, addend, self.rounds(delay / len.max(1)));
        let grid = Grid::linear(len.div_ceil(64), 64);
        // SAFETY: the kernel touches the first `len` elements of each view.
        unsafe { stream.launch(&self.get("affine")?, grid, args) }
    }

    /// Copies one element, after a delay.
    #[track_caller]
    pub fn slow_copy(&self, stream: &Stream, from: &Buffer<u32>, to: &Buffer<u32>) -> Result<()> {
        self.affine(stream, (&from.view(..1)?, &to.view(..1)?), (1, 0), SLOW)
    }

    /// `hash = hash * 31 + value`: the result tells the order of the calls.
    #[track_caller]
    pub fn fold(
        &self,
        stream: &Stream,
        hash: &Buffer<u32>,
        value: u32,
        delay: Duration,
    ) -> Result<()> {
        let hash = hash.view(..1)?;
        // SAFETY: the kernel touches one element.
        unsafe {
            stream.launch(&self.get("fold")?, ONE_THREAD, (hash.write(), value, self.rounds(delay)))
        }
    }
}

/// The expected hash after [`Kernels::fold`] with each of `values`, starting from zero.
pub fn fold_values(values: impl IntoIterator<Item = u32>) -> u32 {
    values.into_iter().fold(0, |hash, value| hash.wrapping_mul(31).wrapping_add(value))
}

/// Devices differ ten-thousandfold in how fast one thread runs.
fn measure_rounds_per_second(module: &Module) -> Result<f64> {
    let stream = module.device().stream()?;
    let fold = module.kernel("fold")?;
    let hash = stream.zeros::<u32>(1)?;
    let time = |rounds: u32| {
        let start = Instant::now();
        // SAFETY: the kernel touches one element.
        unsafe { stream.launch(&fold, ONE_THREAD, (hash.write(), 0u32, rounds)) }?;
        stream.synchronize().map(|()| start.elapsed())
    };
    // The minimum of three samples, since load only adds time.
    let minimum =
        |rounds| (0..3).try_fold(Duration::MAX, |minimum, _| Ok(time(rounds)?.min(minimum)));
    let overhead: Result<Duration> = minimum(0);
    let overhead = overhead?;
    let mut rounds = 64;
    loop {
        let elapsed = minimum(rounds)?.saturating_sub(overhead);
        if elapsed > overhead.max(Duration::from_millis(2)) || rounds >= 1 << 24 {
            return Ok(f64::from(rounds) / elapsed.as_secs_f64().max(0.002));
        }
        rounds *= 4;
    }
}
