//! all-MiniLM-L6-v2.

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::bert::BertModel;
use serde_json::json;

use crate::weights::{Weights, tokens};

pub fn outputs(weights: &Weights, device: &Device) -> Result<Vec<(&'static str, Tensor)>> {
    let config = weights.config(
        json!({
            "vocab_size": 30522, "hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12,
            "intermediate_size": 1536, "hidden_act": "gelu", "hidden_dropout_prob": 0.1,
            "max_position_embeddings": 512, "type_vocab_size": 2, "initializer_range": 0.02,
            "layer_norm_eps": 1e-12, "pad_token_id": 0,
        }),
        json!({
            "vocab_size": 128, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
            "intermediate_size": 64,
        }),
    )?;
    let model = BertModel::load(weights.builder(DType::F32, device)?, &config)?;
    // Two sentences, of which the second is padded.
    let ids = tokens(24, device)?.reshape((2, 12))?;
    let mask =
        Tensor::from_iter((0..24).map(|index| u32::from(index < 20)), device)?.reshape((2, 12))?;
    Ok(vec![("embeddings", model.forward(&ids, &ids.zeros_like()?, Some(&mask))?)])
}
