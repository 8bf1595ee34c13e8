use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

/// A model's sizes, as its `config.json` gives them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct Config {
    /// Transformer blocks.
    #[serde(rename = "n_layer")]
    pub layers: usize,
    /// Attention heads in each.
    #[serde(rename = "n_head")]
    pub heads: usize,
    /// The embedding size.
    #[serde(rename = "n_embd")]
    pub width: usize,
    /// The most tokens that it can read.
    #[serde(rename = "n_positions")]
    pub positions: usize,
    /// Distinct tokens.
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    /// What layer norm adds to a variance.
    #[serde(rename = "layer_norm_epsilon")]
    pub epsilon: f32,
}

impl Default for Config {
    fn default() -> Self {
        Self::FULL
    }
}

impl Config {
    /// The published model of 124 million parameters.
    pub const FULL: Self = Self {
        layers: 12,
        heads: 12,
        width: 768,
        positions: 1024,
        vocabulary: 50257,
        epsilon: 1e-5,
    };

    /// Small enough for an emulated GPU.
    pub const TINY: Self =
        Self { layers: 2, heads: 2, width: 32, positions: 320, vocabulary: 257, epsilon: 1e-5 };

    /// Reads `config.json` in `directory`. Without one, the model is [`FULL`](Self::FULL).
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("config.json");
        let config = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::FULL),
            Err(error) => Err(error.into()),
            Ok(bytes) => Self::parse(&bytes),
        };
        config.with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let settings: Value = serde_json::from_slice(bytes).context("it is not JSON in UTF-8")?;
        ensure!(settings.is_object(), "it is not a JSON object");
        // Any other value of these would need other arithmetic, and nothing else would notice.
        for (key, supported) in [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let actual = settings.get(key).unwrap_or(&supported);
            ensure!(*actual == supported, "{key} is {actual}, and only {supported} is supported");
        }
        let config: Self = serde_json::from_slice(bytes)?;
        config.check()?;
        Ok(config)
    }

    /// Refuses sizes that the kernels cannot take.
    pub(super) fn check(&self) -> Result<()> {
        let Self { layers, heads, width, positions, vocabulary, epsilon } = *self;
        for (key, value, maximum) in [
            ("n_layer", layers, 1024),
            ("n_head", heads, 1024),
            ("n_embd", width, 16384),
            ("n_positions", positions, 8192),
            ("vocab_size", vocabulary, 1 << 20),
        ] {
            ensure!(
                (1..=maximum).contains(&value),
                "{key} is {value}, not between 1 and {maximum}"
            );
        }
        ensure!(
            width.is_multiple_of(heads) && [4, 8, 16, 32, 64, 128, 256].contains(&(width / heads)),
            "n_embd {width} over n_head {heads} is not a power of two between 4 and 256"
        );
        ensure!(epsilon.is_normal() && epsilon > 0.0, "layer_norm_epsilon is {epsilon}");
        Ok(())
    }

    /// Refuses a prompt that the model cannot continue by `count` tokens.
    pub fn check_prompt(&self, prompt: &[u32], count: usize) -> Result<()> {
        let Self { positions, vocabulary, .. } = *self;
        let prompt_len = prompt.len();
        ensure!(prompt_len > 0, "the prompt is empty; GPT-2 needs at least one token to continue");
        ensure!(
            prompt_len <= positions,
            "the prompt has {prompt_len} tokens, and the model reads at most {positions}"
        );
        // The last new token is chosen but never read.
        let max_new_tokens = positions + 1 - prompt_len;
        ensure!(
            count <= max_new_tokens,
            "the model reads at most {positions} tokens, so a prompt of {prompt_len} leaves room for \
             {max_new_tokens} new ones, not {count}"
        );
        let max_id = prompt.iter().fold(0, |max_id, &id| max_id.max(id as usize));
        ensure!(max_id < vocabulary, "token {max_id} is outside the vocabulary of {vocabulary}");
        Ok(())
    }
}
