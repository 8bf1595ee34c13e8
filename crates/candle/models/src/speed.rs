//! Times SmolLM2 as a program that generates text runs it.

use std::time::Instant;

use anyhow::Result;
use candle_core::{Device, Tensor};

use crate::llama::{Format, Model};
use crate::weights::{Weights, tokens};

const PROMPT: usize = 512;
const GENERATED: usize = 64;
const ROUNDS: usize = 7;

pub fn run() -> Result<()> {
    let device = Device::new_cuda(0)?;
    for format in [Format::Bf16, Format::Gguf] {
        let mut model = Model::load(&Weights::Seeded, format, &device)?;
        // The first round compiles or loads the kernels.
        round(&mut model, &device)?;
        let rounds = (0..ROUNDS).map(|_| round(&mut model, &device)).collect::<Result<Vec<_>>>()?;
        for (index, work) in ["prompt", "decoding"].into_iter().enumerate() {
            let mut rates: Vec<_> = rounds.iter().map(|rates| rates[index]).collect();
            rates.sort_by(f64::total_cmp);
            println!("{format:?} {work}: {:.1} tokens/s", rates[ROUNDS / 2]);
        }
    }
    Ok(())
}

/// Tokens per second, in the prompt and after it. Each chosen token is read back to the host.
fn round(model: &mut Model, device: &Device) -> Result<[f64; 2]> {
    let mut next = |input: &Tensor, position| {
        anyhow::Ok(model.forward(input, position)?.squeeze(0)?.argmax(0)?.to_scalar::<u32>()?)
    };
    let prompt = tokens(PROMPT, device)?;
    let start = Instant::now();
    let mut token = next(&prompt, 0)?;
    let prompt_time = start.elapsed();
    let start = Instant::now();
    for position in PROMPT..PROMPT + GENERATED {
        token = next(&Tensor::new(&[[token]], device)?, position)?;
    }
    let rate = |count: usize, seconds: f64| count as f64 / seconds;
    Ok([rate(PROMPT, prompt_time.as_secs_f64()), rate(GENERATED, start.elapsed().as_secs_f64())])
}
