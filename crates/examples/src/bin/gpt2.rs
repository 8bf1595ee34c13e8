//! Continues a text with GPT-2.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use corral_examples::cli::{self, Comparison};
use corral_examples::gpt2::{self, Config, Decoder, Tokenizer};
use corral_examples::weights::Weights;
use corral_gpu::Device;
use serde_json::json;

/// Continues a text with GPT-2, always taking the likeliest token.
///
/// The weights of openai-community/gpt2 (548 MB) are downloaded on first use.
#[derive(Parser)]
#[command(name = "gpt2", version)]
struct Options {
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: String,
    /// How many tokens to add
    #[arg(long, value_name = "N", default_value_t = 32)]
    tokens: usize,
    /// Such as gpu, rocm:0, cuda:1 or mock
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    /// Use this directory's model.safetensors and config.json, and download nothing
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Use random weights of this size, and download nothing
    #[arg(long, value_name = "SIZE", conflicts_with = "model")]
    seeded: Option<Size>,
    /// The seed of those weights
    #[arg(long, default_value_t = 0, requires = "seeded")]
    seed: u64,
    /// Decode this many times, and report the median speed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    repeat: u32,
    /// Print one JSON object, with ids, text and tokens_per_second
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    comparison: Comparison,
}

#[derive(Clone, Copy, ValueEnum)]
enum Size {
    /// As the published model
    Full,
    /// Two narrow layers that read bytes, for an emulated GPU
    Tiny,
}

fn main() -> ExitCode {
    cli::main(|out| run(&Options::parse(), out))
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    let config = match (&options.model, options.seeded) {
        (Some(directory), _) => Config::open(directory)?,
        (None, Some(Size::Tiny)) => Config::TINY,
        (None, Some(Size::Full) | None) => Config::FULL,
    };
    // Validate the arguments before any download.
    let tokenizer = Tokenizer::new(&config)?;
    let prompt = tokenizer.encode(&options.prompt)?;
    config.check_prompt(&prompt, options.tokens)?;
    let device = Device::open(&options.device)?;

    let weights = match (&options.model, options.seeded) {
        (Some(directory), _) => Weights::open(directory)?,
        (None, Some(_)) => Weights::Seeded(options.seed),
        (None, None) => gpt2::PUBLISHED.weights()?,
    };
    let mut decoder = Decoder::new(&device.stream()?, config, &weights)?;
    drop(weights);

    let generated = decoder.generate(&prompt, options.tokens, options.comparison.is_requested())?;
    let mut times = vec![generated.time];
    for _ in 1..options.repeat {
        times.push(decoder.generate(&prompt, options.tokens, false)?.time);
    }
    device.synchronize()?;
    let speed = options.tokens as f64 / cli::median(times).as_secs_f64().max(1e-9);

    let ids = &generated.ids;
    let text = tokenizer.decode(&generated.ids);
    if options.json {
        let device = device.to_string();
        let report =
            json!({"ids": ids, "text": text, "tokens_per_second": speed, "device": device});
        writeln!(out, "{report}")?;
    } else {
        writeln!(out, "{}{text}", options.prompt)?;
        eprintln!("{} tokens at {speed:.1} per second on {device}", ids.len());
    }
    options.comparison.apply("logits", &[ids.len(), config.vocabulary], &generated.logits)
}
