//! whisper-tiny.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::whisper::{Config, model::Whisper};
use serde_json::json;

use crate::weights::{Weights, seeded, tokens};

pub fn outputs(weights: &Weights, device: &Device) -> Result<Vec<(&'static str, Tensor)>> {
    let config: Config = weights.config(
        json!({
            "num_mel_bins": 80, "max_source_positions": 1500, "d_model": 384, "vocab_size": 51865,
            "encoder_attention_heads": 6, "encoder_layers": 4, "max_target_positions": 448,
            "decoder_attention_heads": 6, "decoder_layers": 4,
        }),
        json!({
            "num_mel_bins": 8, "max_source_positions": 16, "d_model": 32, "vocab_size": 128,
            "encoder_attention_heads": 2, "encoder_layers": 1, "decoder_attention_heads": 2,
            "decoder_layers": 1,
        }),
    )?;
    // Four seconds of audio, at most.
    let frames = 2 * config.max_source_positions.min(200);
    let mel = seeded("mel", (1, config.num_mel_bins, frames))?.to_device(device)?;
    let mut model = Whisper::load(&weights.builder(DType::F32, device)?, config)?;
    let audio = model.encoder.forward(&mel, true)?;
    let text = model.decoder.forward(&tokens(4, device)?, &audio, true)?;
    Ok(vec![("encoder", audio), ("logits", model.decoder.final_linear(&text)?)])
}
