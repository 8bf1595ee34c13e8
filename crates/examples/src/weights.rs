//! A model's named tensors: from a safetensors file, or drawn from a seed.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use corral_gpu::{Pod, bf16, f16};
use safetensors::tensor::Metadata;
use safetensors::{Dtype, SafeTensors};

/// Where a model's tensors come from.
#[derive(Debug)]
pub enum Weights {
    /// A trained model.
    Trained(Checkpoint),
    /// Random weights: each tensor is determined by this seed and its name, on any machine.
    Seeded(u64),
}

impl Weights {
    /// Reads `model.safetensors` in `directory`.
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("model.safetensors");
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Checkpoint::new(bytes, path.display()).map(Self::Trained)
    }

    /// The tensor of this name in row-major order, if it has this shape and is finite.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        match self {
            Self::Trained(checkpoint) => checkpoint.tensor(name, shape),
            Self::Seeded(seed) => Ok(generate_tensor(*seed, name, shape)),
        }
    }
}

/// Matrices keep activations near unit size. Scales and variances lie around one, and other vectors
/// around zero, so that a model which drops or misplaces any of them gives other results.
fn generate_tensor(seed: u64, name: &str, shape: &[usize]) -> Vec<f32> {
    let mix = |seed: u64, byte| fastrand::Rng::with_seed(seed ^ u64::from(byte)).u64(..);
    let mut random = fastrand::Rng::with_seed(name.bytes().fold(seed, mix));
    let (centre, half_range) = match shape {
        [_] if name.ends_with("weight") || name.ends_with("var") => (1.0, 0.2),
        [] | [_] => (0.0, 0.2),
        [_, row @ ..] => (0.0, (3.0 / row.iter().product::<usize>() as f32).sqrt()),
    };
    (0..shape.iter().product()).map(|_| centre + half_range * (2.0 * random.f32() - 1.0)).collect()
}

/// A safetensors file in memory.
pub struct Checkpoint {
    origin: String,
    bytes: Vec<u8>,
    data_start: usize,
    index: Box<Metadata>,
}

impl Checkpoint {
    /// Takes a file's contents. Errors call it `origin`.
    pub fn new(bytes: Vec<u8>, origin: impl fmt::Display) -> Result<Self> {
        ensure!(
            !bytes.starts_with(b"version https://git-lfs"),
            "{origin} is a Git LFS pointer, not the weights; run `git lfs pull` in its directory"
        );
        let (header, index) = match SafeTensors::read_metadata(&bytes) {
            Ok(parsed) => parsed,
            Err(cause) => bail!(
                "{origin} ({} bytes) is damaged, truncated or not a safetensors file: {cause}",
                bytes.len()
            ),
        };
        let data_start = size_of::<u64>() + header;
        Ok(Self { origin: origin.to_string(), bytes, data_start, index: Box::new(index) })
    }

    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let Self { origin, index, .. } = self;
        // Transformers adds this prefix when it saves a model together with its head.
        let info = index.info(name).or_else(|| index.info(&format!("transformer.{name}")));
        let info = info.with_context(|| format!("{origin} has no {name}; is it another model?"))?;
        ensure!(
            info.shape == shape,
            "{name} in {origin} has shape {:?}, not {shape:?}",
            info.shape
        );
        let bytes = &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1];
        let values: Vec<f32> = match info.dtype {
            Dtype::F32 => bytemuck::pod_collect_to_vec(bytes),
            Dtype::F16 => widen::<f16>(bytes),
            Dtype::BF16 => widen::<bf16>(bytes),
            other => bail!("{name} in {origin} is {other}, not F32, F16 or BF16"),
        };
        if let Some(i) = values.iter().position(|value| !value.is_finite()) {
            bail!("{origin} is damaged: element {i} of {name} is {}", values[i]);
        }
        Ok(values)
    }
}

fn widen<T: Pod + Into<f32>>(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec::<u8, T>(bytes).into_iter().map(T::into).collect()
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpoint").field(&self.origin).finish()
    }
}
