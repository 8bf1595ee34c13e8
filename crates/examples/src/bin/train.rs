//! Trains a small convolutional network.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Parser;
use corral_examples::cli::{self, Comparison};
use corral_examples::train::{Plan, Trainer};
use corral_gpu::Device;
use serde_json::json;

/// Trains a small convolutional network to tell which way noisy stripes run.
///
/// Each step draws a new batch on the device, so its loss is on images never seen before.
#[derive(Parser)]
#[command(name = "train", version)]
struct Options {
    #[command(flatten)]
    plan: Plan,
    /// Such as gpu, rocm:0, cuda:1 or mock
    #[arg(long, value_name = "SPEC", default_value = "auto")]
    device: String,
    /// Train data-parallel on this many devices, from that one on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    devices: u8,
    /// Print one JSON object, with every step's loss in losses
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    comparison: Comparison,
}

fn main() -> ExitCode {
    cli::main(|out| run(&Options::parse(), out))
}

fn run(options: &Options, out: &mut dyn Write) -> Result<()> {
    let device = Device::open(&options.device)?;
    let backend = &device.info().backend;
    let first = device.info().ordinal;
    let devices = (first..first + usize::from(options.devices))
        .map(|ordinal| Device::open(&format!("{backend}:{ordinal}")))
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("opening {} devices from {device} on", options.devices))?;
    let mut trainer = Trainer::new(&devices, options.plan)?;
    let steps = options.plan.steps;
    let mut losses = Vec::new();
    while losses.len() < steps {
        // The host reads the losses after the first step, and then at about every twentieth of the run.
        let report_interval = steps.div_ceil(20);
        losses.extend(trainer.run(if losses.is_empty() {
            1
        } else {
            report_interval - losses.len() % report_interval
        })?);
        if let Some(i) = losses.iter().position(|loss| !loss.is_finite()) {
            bail!("the loss of step {} is {}; try a lower --rate", i + 1, losses[i]);
        }
        if !options.json {
            let loss = losses[losses.len() - 1];
            let bar = "#".repeat((loss * 30.0).min(60.0).round() as usize);
            writeln!(out, "step {:>5}  loss {loss:.4}  {bar}", losses.len())?;
        }
    }
    devices.iter().try_for_each(Device::synchronize)?;
    if options.json {
        writeln!(out, "{}", json!({"losses": losses, "device": device.to_string()}))?;
    }
    options.comparison.apply("losses", &[steps], &losses)
}
