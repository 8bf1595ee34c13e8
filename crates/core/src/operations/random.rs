//! Random numbers.

use std::panic::Location;

use bytemuck::Pod;

use super::builtin::{File, strided_grid};
use crate::basics::{DType, Element, Grid, Result, Site, ensure};
use crate::handles::{Buffer, Stream};
use crate::operations::Args;

const FILE: File = File { name: "random.hip", text: include_str!("random.hip"), headers: &[] };

/// The bytes that one value of the counter gives.
const STEP_BYTES: usize = 16;

/// A counter-based generator, Philox 4x32-10, whose numbers are the same on every backend.
///
/// Its counter is in device memory, and each fill advances it there. So fills are ordered like any
/// writes, and each replay of a graph gets new numbers. Clones share the counter.
///
/// ```
/// # use corral_gpu::Device;
/// let stream = Device::open("mock")?.stream()?;
/// let generator = stream.generator(42)?;
/// let noise = stream.alloc::<f32>(1000)?;
/// stream.fill_normal(&generator, &noise, 10.0, 1.0)?;
/// let mean = stream.download(&noise)?.iter().sum::<f32>() / 1000.0;
/// assert!((mean - 10.0).abs() < 0.1);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Generator {
    /// The seed, and the counter's low and high halves.
    state: Buffer<u64>,
}

impl Stream {
    /// A generator whose key is `seed`, and whose counter starts at zero.
    #[track_caller]
    pub fn generator(&self, seed: u64) -> Result<Generator> {
        self.generator_at(seed, 0)
    }

    /// The same, with another counter. Each of its values gives 16 bytes, two `f64`s or four of any
    /// other float, and a fill takes whole values.
    #[track_caller]
    pub fn generator_at(&self, seed: u64, counter: u128) -> Result<Generator> {
        // If this were recorded, each replay would start the numbers again.
        let state = self.eager().upload(&[seed, counter as u64, (counter >> 64) as u64])?;
        Ok(Generator { state: state.with_label("random generator") })
    }

    /// Fills `buffer` with random bits: Philox's words in order, each little-endian.
    #[track_caller]
    pub fn fill_bits<T: Pod>(&self, generator: &Generator, buffer: &Buffer<T>) -> Result<()> {
        let bytes = buffer.span.len;
        self.submit_generation(
            generator,
            "bits",
            &[],
            bytes.div_ceil(STEP_BYTES),
            (buffer.write(), bytes),
            Location::caller(),
        )
    }

    /// Fills floats with evenly spaced values from 0 up to, but not including, 1.
    #[track_caller]
    pub fn fill_uniform<T: Element>(
        &self,
        generator: &Generator,
        buffer: &Buffer<T>,
    ) -> Result<()> {
        let args = (buffer.write(), buffer.len());
        self.submit_generation(
            generator,
            "uniform",
            &[T::DTYPE],
            count_steps(buffer)?,
            args,
            Location::caller(),
        )
    }

    /// Fills floats from the normal distribution with this mean and standard deviation.
    #[track_caller]
    pub fn fill_normal<T: Element>(
        &self,
        generator: &Generator,
        buffer: &Buffer<T>,
        mean: f64,
        deviation: f64,
    ) -> Result<()> {
        ensure!(
            mean.is_finite() && deviation.is_finite() && deviation >= 0.0,
            InvalidArgument,
            "no normal distribution has a mean of {mean} and a standard deviation of {deviation}"
        );
        let args = (buffer.write(), buffer.len(), mean, deviation);
        self.submit_generation(
            generator,
            "normal",
            &[T::DTYPE],
            count_steps(buffer)?,
            args,
            Location::caller(),
        )
    }

    /// The fill and the advance are one operation, so that no other thread's comes between them.
    fn submit_generation(
        &self,
        generator: &Generator,
        kernel: &str,
        types: &[DType],
        steps: usize,
        args: impl Args,
        site: Site,
    ) -> Result<()> {
        let device = &self.device;
        let state = &generator.state;
        let fill = device.builtin(FILE, types, kernel)?.step(
            strided_grid(steps),
            (state.read(), args),
            site,
        )?;
        let advance = device.builtin(FILE, types, "advance")?.step(
            Grid::linear(1, 1),
            (state.write(), steps),
            site,
        )?;
        self.engine().submit_all(&[fill, advance])
    }
}

/// How far a fill of floats advances the counter.
fn count_steps<T: Element>(buffer: &Buffer<T>) -> Result<usize> {
    ensure!(
        T::DTYPE.is_float() && !T::DTYPE.is_fp8(),
        InvalidArgument,
        "a buffer of {} can only be filled with bits",
        T::DTYPE
    );
    Ok(buffer.len().div_ceil(STEP_BYTES / size_of::<T>().max(4)))
}
