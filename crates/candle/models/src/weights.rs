//! Where a model's shape, weights and inputs come from.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::de::DeserializeOwned;
use serde_json::Value;

#[derive(Debug)]
pub enum Weights {
    Published(PathBuf),
    Seeded,
    Tiny,
}

impl Weights {
    /// `tiny` has the fields in which a tiny model differs from the `full` one.
    pub fn config<T: DeserializeOwned>(&self, mut full: Value, tiny: Value) -> Result<T> {
        match self {
            Self::Published(_) => return Ok(serde_json::from_slice(&self.read("config.json")?)?),
            Self::Seeded => {}
            Self::Tiny => {
                for (name, value) in tiny.as_object().into_iter().flatten() {
                    full[name] = value.clone();
                }
            }
        }
        Ok(serde_json::from_value(full)?)
    }

    pub fn builder(&self, dtype: DType, device: &Device) -> Result<VarBuilder<'static>> {
        Ok(match self {
            Self::Published(_) => VarBuilder::from_buffered_safetensors(
                self.read("model.safetensors")?,
                dtype,
                device,
            )?,
            _ => VarBuilder::from_backend(Box::new(Seeded), dtype, device.clone()),
        })
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let Self::Published(directory) = self else {
            anyhow::bail!("seeded weights have no {name}")
        };
        let path = directory.join(name);
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Values from -1 to 1 on the CPU, which `name` decides.
pub fn seeded(name: &str, shape: impl Into<Shape>) -> candle_core::Result<Tensor> {
    let shape = shape.into();
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let mut generator = SmallRng::seed_from_u64(hasher.finish());
    let values = (0..shape.elem_count()).map(|_| generator.random_range(-1.0f32..1.0));
    Tensor::from_vec(values.collect(), shape, &Device::Cpu)
}

/// One sequence of `count` tokens, which every vocabulary here has.
pub fn tokens(count: usize, device: &Device) -> Result<Tensor> {
    Ok(Tensor::from_iter((0..count as u32).map(|index| 20 + index * 37 % 101), device)?
        .unsqueeze(0)?)
}

struct Seeded;

impl SimpleBackend for Seeded {
    /// Scaled so that activations keep their size from layer to layer.
    fn get(
        &self,
        shape: Shape,
        name: &str,
        _: Init,
        dtype: DType,
        device: &Device,
    ) -> candle_core::Result<Tensor> {
        let (scale, offset) = match shape.dims() {
            [_] if name.ends_with("weight") => (0.1, 1.0),
            [] | [_] => (0.1, 0.0),
            [_, inputs @ ..] => ((inputs.iter().product::<usize>() as f64).powf(-0.5), 0.0),
        };
        // Rounded to bf16, so that every type holds the same values.
        let values = seeded(name, shape)?.affine(scale, offset)?.to_dtype(DType::BF16)?;
        values.to_dtype(dtype)?.to_device(device)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> candle_core::Result<Tensor> {
        candle_core::bail!("the seeded weight {name} needs a shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}
