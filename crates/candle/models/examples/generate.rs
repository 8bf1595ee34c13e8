//! Continues a text with a Llama model, such as SmolLM2: `generate DIRECTORY PROMPT`.

use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use tokenizers::Tokenizer;

fn main() -> Result<()> {
    let argument = |index| std::env::args().nth(index).context("usage: generate DIRECTORY PROMPT");
    let directory = PathBuf::from(argument(1)?);
    let prompt = argument(2)?;
    let read = |name| {
        let path = directory.join(name);
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    };

    let device = Device::new_cuda(0)?;
    let config = serde_json::from_slice::<LlamaConfig>(&read("config.json")?)?.into_config(false);
    let weights =
        VarBuilder::from_buffered_safetensors(read("model.safetensors")?, DType::BF16, &device)?;
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, DType::BF16, &config, &device)?;

    let tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?).map_err(Error::msg)?;
    let mut tokens = tokenizer.encode(prompt, true).map_err(Error::msg)?.get_ids().to_vec();
    let mut seen = 0;
    for _ in 0..16 {
        let input = Tensor::new(&tokens[seen..], &device)?.unsqueeze(0)?;
        let logits = model.forward(&input, seen, &mut cache)?;
        seen = tokens.len();
        tokens.push(logits.squeeze(0)?.argmax(0)?.to_scalar()?);
    }
    println!("{}", tokenizer.decode(&tokens, true).map_err(Error::msg)?);
    Ok(())
}
