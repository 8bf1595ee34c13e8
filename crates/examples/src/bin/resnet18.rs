//! Classifies an image with ResNet-18.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use corral_examples::cli::{self, Comparison};
use corral_examples::resnet18::{self, CLASSES, Classifier, Format};
use corral_examples::weights::Weights;
use corral_gpu::Device;
use serde_json::json;

/// Classifies an image with ResNet-18.
///
/// The weights of timm/resnet18.a1_in1k (47 MB) are downloaded on first use.
#[derive(Parser)]
#[command(name = "resnet18", version)]
struct Options {
    /// A PNG or JPEG; or a 1×3×224×224 f32 .npy, which is taken as it is
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// Such as gpu, rocm:0, cuda:1 or mock
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    /// Use this directory's model.safetensors, and download nothing
    #[arg(long, value_name = "DIR")]
    model: Option<PathBuf>,
    /// Print one JSON object, with all logits and the top five
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    format: Format,
    /// Then time this many more passes, and report the median
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    #[command(flatten)]
    comparison: Comparison,
}

fn main() -> ExitCode {
    cli::main(|out| run(&Options::parse(), out))
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    let image = resnet18::read_input(&options.input)?;
    let device = Device::open(&options.device)?;
    let weights = match &options.model {
        Some(directory) => Weights::open(directory)?,
        None => resnet18::PUBLISHED.weights()?,
    };
    let classifier = Classifier::new(&device.stream()?, options.format, &weights)?;

    let batch = classifier.classify(&image.repeat(options.format.batch))?;
    // The last copy is the one that an indexing error would corrupt.
    let logits = &batch[batch.len() - CLASSES..];
    ensure!(
        logits.iter().all(|logit| logit.is_finite()),
        "the network overflowed; its input should be normalized to about -3..3"
    );
    let times = (0..options.repeat.unwrap_or(0)).map(|_| classifier.time());
    let times = times.collect::<Result<Vec<_>>>()?;
    let milliseconds = options.repeat.map(|_| cli::median(times).as_secs_f64() * 1e3);
    device.synchronize()?;

    let top = &resnet18::rank(logits)[..5];
    if options.json {
        let mut report = json!({"logits": logits, "top5": top, "device": device.to_string()});
        if let Some(milliseconds) = milliseconds {
            report["milliseconds_per_batch"] = milliseconds.into();
        }
        writeln!(out, "{report}")?;
    } else {
        for prediction in top {
            writeln!(
                out,
                "{:5.1}%  {} ({})",
                100.0 * prediction.probability,
                prediction.label,
                prediction.class
            )?;
        }
        if let Some(milliseconds) = milliseconds {
            eprintln!("{milliseconds:.3} ms per batch of {} on {device}", options.format.batch);
        }
    }
    options.comparison.apply("logits", &[1, CLASSES], logits)
}
