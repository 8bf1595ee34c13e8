//! Runs candle-transformers' own models. Nothing here names Corral: the manifest's patch brings it in.

mod bert;
mod llama;
mod speed;
mod weights;
mod whisper;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use clap::{Parser, ValueEnum};

use llama::Format;
use weights::Weights;

#[derive(Debug, Parser)]
enum Command {
    /// Runs a model on the CUDA device and on the CPU, and compares the results.
    Compare {
        model: Model,
        /// A directory with the published config.json and model.safetensors. Without it, the weights
        /// are seeded and have the published shapes.
        #[arg(long)]
        weights: Option<PathBuf>,
        /// Seeded weights that are small enough for an emulator.
        #[arg(long, conflicts_with = "weights")]
        tiny: bool,
    },
    /// Times SmolLM2-135M's prompts and decoding, with seeded weights.
    Time,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Model {
    Minilm,
    Whisper,
    Smollm2,
    Smollm2Gguf,
}

impl Model {
    fn outputs(self, weights: &Weights, device: &Device) -> Result<Vec<(&'static str, Tensor)>> {
        match self {
            Self::Minilm => bert::outputs(weights, device),
            Self::Whisper => whisper::outputs(weights, device),
            Self::Smollm2 => llama::outputs(weights, Format::Bf16, device),
            Self::Smollm2Gguf => llama::outputs(weights, Format::Gguf, device),
        }
    }

    /// The largest error, relative to the norm of the CPU's result.
    fn tolerance(self) -> f32 {
        match self {
            Self::Minilm | Self::Whisper => 1e-4,
            // bf16 has 8 bits, as do the activations of a quantized matmul, and each layer rounds.
            Self::Smollm2 | Self::Smollm2Gguf => 0.08,
        }
    }
}

fn compare(model: Model, weights: &Weights) -> Result<()> {
    let actual = model.outputs(weights, &Device::new_cuda(0)?)?;
    let expected = model.outputs(weights, &Device::Cpu)?;
    let norm = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let mut agrees = true;
    for ((name, actual), (_, expected)) in actual.iter().zip(&expected) {
        let actual = actual.to_device(&Device::Cpu)?.to_dtype(DType::F32)?;
        let error = norm(&(actual - expected)?)? / norm(expected)?;
        println!("{model:?}, {name}: relative error {error:.1e}");
        agrees &= error <= model.tolerance();
    }
    ensure!(agrees, "{model:?} differs from the CPU by more than {:e}", model.tolerance());
    Ok(())
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Compare { model, weights: Some(directory), .. } => {
            compare(model, &Weights::Published(directory))
        }
        Command::Compare { model, tiny: true, .. } => compare(model, &Weights::Tiny),
        Command::Compare { model, .. } => compare(model, &Weights::Seeded),
        Command::Time => speed::run(),
    }
}
