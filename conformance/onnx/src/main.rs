//! Runs ONNX's node cases on Corral's operations. `cargo xtask onnx` generates them, and runs this.
//!
//! The host works out shapes and lays out constants. All arithmetic on the data is the device's.

mod attention;
mod case;
mod operators;
mod windows;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use corral_gpu::{Device, Math};

use crate::case::{Case, Inexpressible, Node};

/// Runs ONNX's node cases on Corral's operations.
#[derive(Parser)]
struct Options {
    /// The JSON file that cases.py wrote.
    cases: PathBuf,
    /// The device, such as `rocm:0` or `mock`.
    #[arg(long, value_name = "SPEC")]
    device: String,
    /// Use only Corral's own kernels.
    #[arg(long)]
    portable: bool,
    /// Run only the cases whose name contains this.
    #[arg(long, value_name = "TEXT", default_value = "")]
    filter: String,
}

fn main() -> Result<ExitCode> {
    let Options { cases: path, device, portable, filter } = Options::parse();
    let read = || anyhow::Ok(serde_json::from_slice::<Vec<Case>>(&std::fs::read(&path)?)?);
    let mut cases = read().with_context(|| format!("cannot read {}", path.display()))?;
    cases.retain(|case| case.name.contains(&filter));
    anyhow::ensure!(!cases.is_empty(), "no case in {} matches {filter:?}", path.display());
    let stream = Device::open(&device)?.stream()?;
    let math = Math::default().with_portable(portable);
    let mut wrong_count = 0;
    let mut inexpressible_count = 0;
    for case in &cases {
        let node = Node { case, stream: &stream, math };
        let Err(error) = node.run().and_then(|outputs| node.compare(&outputs)) else { continue };
        let (count, verdict) = match error.is::<Inexpressible>() {
            true => (&mut inexpressible_count, "inexpressible"),
            false => (&mut wrong_count, "wrong"),
        };
        *count += 1;
        println!("{} is {verdict}: {error:#}", case.name);
    }
    println!(
        "{} right, {wrong_count} wrong, {inexpressible_count} inexpressible",
        cases.len() - wrong_count - inexpressible_count
    );
    Ok(if wrong_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
