//! SmolLM2-135M, in bf16 and quantized to GGUF.

use std::io::Cursor;

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Content, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Config, Llama, LlamaConfig};
use candle_transformers::models::quantized_llama::ModelWeights;
use serde_json::json;

use crate::weights::{Weights, tokens};

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Bf16,
    Gguf,
}

#[allow(clippy::large_enum_variant, reason = "a program has one")]
pub enum Model {
    Dense { model: Llama, cache: Cache, empty: Cache },
    Quantized(ModelWeights),
}

impl Model {
    pub fn load(weights: &Weights, format: Format, device: &Device) -> Result<Self> {
        let config: LlamaConfig = weights.config(
            json!({
                "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152,
                "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
                "rms_norm_eps": 1e-5, "rope_theta": 100000, "max_position_embeddings": 8192,
                "tie_word_embeddings": true,
            }),
            json!({
                "hidden_size": 64, "intermediate_size": 256, "vocab_size": 128, "num_hidden_layers": 1,
                "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 64,
            }),
        )?;
        let config = config.into_config(false);
        Ok(match format {
            Format::Bf16 => {
                // candle's CPU device has no bf16 matmul.
                let dtype = if device.is_cpu() { DType::F32 } else { DType::BF16 };
                let model = Llama::load(weights.builder(dtype, device)?, &config)?;
                let empty = Cache::new(true, dtype, &config, device)?;
                Self::Dense { model, cache: empty.clone(), empty }
            }
            Format::Gguf => {
                let mut file = Cursor::new(quantize(weights, &config)?);
                Self::Quantized(ModelWeights::from_gguf(
                    Content::read(&mut file)?,
                    &mut file,
                    device,
                )?)
            }
        })
    }

    /// The logits after `tokens`. A `position` of 0 starts a new sequence.
    pub fn forward(&mut self, tokens: &Tensor, position: usize) -> Result<Tensor> {
        Ok(match self {
            Self::Dense { model, cache, empty } => {
                if position == 0 {
                    *cache = empty.clone();
                }
                model.forward(tokens, position, cache)?
            }
            Self::Quantized(model) => model.forward(tokens, position)?,
        })
    }
}

pub fn outputs(
    weights: &Weights,
    format: Format,
    device: &Device,
) -> Result<Vec<(&'static str, Tensor)>> {
    // Quantized matmuls use different kernels for more than 8 tokens.
    const PROMPT: usize = 12;
    let mut model = Model::load(weights, format, device)?;
    let ids = tokens(PROMPT + 1, device)?;
    let prompt = model.forward(&ids.narrow(1, 0, PROMPT)?, 0)?;
    Ok(vec![("prompt", prompt), ("next token", model.forward(&ids.narrow(1, PROMPT, 1)?, PROMPT)?)])
}

/// A GGUF file. K-quants need rows of whole blocks of 256, which only the down projection has.
fn quantize(weights: &Weights, config: &Config) -> Result<Vec<u8>> {
    use GgmlDType::{F32, Q4_0, Q4K, Q5_0, Q8_0};
    let width = config.hidden_size;
    let inner = config.intermediate_size;
    let head = width / config.num_attention_heads;
    let keys = head * config.num_key_value_heads;
    let source = weights.builder(DType::F32, &Device::Cpu)?.pp("model");
    let mut tensors = Vec::new();
    let mut add = |name: &str, from: &str, shape: &[usize], dtype| {
        let mut tensor = source.get(shape, &format!("{from}.weight"))?;
        if name.ends_with("attn_q") || name.ends_with("attn_k") {
            // GGUF keeps the two rows that one rotation mixes side by side.
            tensor = tensor.reshape(((), 2, head / 2, width))?.transpose(1, 2)?.reshape(shape)?;
        }
        tensors.push((format!("{name}.weight"), QTensor::quantize(&tensor, dtype)?));
        anyhow::Ok(())
    };
    add("token_embd", "embed_tokens", &[config.vocab_size, width], Q8_0)?;
    add("output_norm", "norm", &[width], F32)?;
    for layer in 0..config.num_hidden_layers {
        for (name, from, shape, dtype) in [
            ("attn_norm", "input_layernorm", &[width][..], F32),
            ("attn_q", "self_attn.q_proj", &[width, width], Q5_0),
            ("attn_k", "self_attn.k_proj", &[keys, width], Q5_0),
            ("attn_v", "self_attn.v_proj", &[keys, width], Q8_0),
            ("attn_output", "self_attn.o_proj", &[width, width], Q5_0),
            ("ffn_norm", "post_attention_layernorm", &[width], F32),
            ("ffn_gate", "mlp.gate_proj", &[inner, width], Q4_0),
            ("ffn_up", "mlp.up_proj", &[inner, width], Q4_0),
            ("ffn_down", "mlp.down_proj", &[width, inner], Q4K),
        ] {
            add(&format!("blk.{layer}.{name}"), &format!("layers.{layer}.{from}"), shape, dtype)?;
        }
    }
    let count = |count: usize| Value::U32(count as u32);
    let metadata = [
        ("llama.attention.head_count", &count(config.num_attention_heads)),
        ("llama.attention.head_count_kv", &count(config.num_key_value_heads)),
        ("llama.attention.layer_norm_rms_epsilon", &Value::F32(config.rms_norm_eps as f32)),
        ("llama.block_count", &count(config.num_hidden_layers)),
        ("llama.embedding_length", &count(width)),
        ("llama.rope.dimension_count", &count(head)),
        ("llama.rope.freq_base", &Value::F32(config.rope_theta)),
    ];
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, &metadata, &tensors)?;
    Ok(file.into_inner())
}
