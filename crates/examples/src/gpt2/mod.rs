//! Greedy decoding with GPT-2: one graph replay per token, and nothing for the host to do between them.

mod config;
mod decoder;
mod parameters;
mod step;
mod tokenizer;

pub use config::Config;
pub use decoder::{Decoder, Generated};
pub use tokenizer::Tokenizer;

use crate::hub::Published;

/// OpenAI's weights for [`Config::FULL`].
pub const PUBLISHED: Published<'static> = Published {
    repository: "openai-community/gpt2",
    revision: "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    bytes: 548_105_171,
    sha256: "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707",
};
