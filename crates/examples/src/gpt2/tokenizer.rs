use std::fmt;

use anyhow::{Context, Result};
use tiktoken_rs::CoreBPE;

use super::Config;

/// Turns text into tokens and back.
pub struct Tokenizer(Option<CoreBPE>);

impl Tokenizer {
    /// GPT-2's byte-pair encoding; or one token per byte, for a model with too few tokens for that.
    pub fn new(config: &Config) -> Result<Self> {
        let uses_bpe = config.vocabulary >= Config::FULL.vocabulary;
        Ok(Self(uses_bpe.then(tiktoken_rs::r50k_base).transpose()?))
    }

    /// The tokens of `text`, in which `<|endoftext|>` is one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let Some(bpe) = &self.0 else { return Ok(text.bytes().map(u32::from).collect()) };
        Ok(bpe.encode(text, &bpe.special_tokens()).context("cannot tokenize the prompt")?.0)
    }

    /// The text of `ids`, with U+FFFD for an unknown token or part of a character.
    pub fn decode(&self, ids: &[u32]) -> String {
        let bytes = |&id| match &self.0 {
            Some(bpe) => bpe.decode_bytes(&[id]).ok(),
            None => u8::try_from(id).ok().map(|byte| vec![byte]),
        };
        let unknown = || "\u{fffd}".into();
        let bytes: Vec<u8> = ids.iter().flat_map(|id| bytes(id).unwrap_or_else(unknown)).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Tokenizer(byte pairs)" } else { "Tokenizer(bytes)" })
    }
}
