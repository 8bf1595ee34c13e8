//! What the three commands share.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::npy;

/// Runs a command, giving it standard output, and prints its error with every cause.
pub fn main(command: impl FnOnce(&mut dyn Write) -> Result<()>) -> ExitCode {
    let is_broken_pipe = |error: &anyhow::Error| {
        error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe)
    };
    match command(&mut io::stdout()) {
        Err(error) if !is_broken_pipe(&error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A bar on standard error, if that is a terminal. It disappears when dropped.
pub fn create_progress_bar(template: &str, steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("templates are literals");
    ProgressBar::new(steps).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// The median of `times`, which must not be empty.
pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Options that compare one device's results with another's.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Comparing devices")]
pub struct Comparison {
    /// Write the logits (in train, the losses) to this .npy file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Fail unless they match those of this .npy file
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// The largest absolute difference that --compare accepts
    #[arg(long, default_value_t = 1e-3, requires = "compare", value_parser = parse_non_negative)]
    tolerance: f32,
}

/// Parses a finite number that is not below zero.
pub fn parse_non_negative(text: &str) -> Result<f32> {
    let value: f32 = text.parse()?;
    ensure!(value.is_finite() && value >= 0.0, "expected a finite, non-negative number");
    Ok(value)
}

impl Comparison {
    /// Whether [`apply`](Self::apply) would look at the values.
    pub fn is_requested(&self) -> bool {
        self.save.is_some() || self.compare.is_some()
    }

    /// Compares and saves `values`, which are called `name`, as the options ask.
    pub fn apply(&self, name: &str, shape: &[usize], values: &[f32]) -> Result<()> {
        // Read first, in case both options name one file.
        let expected = self.compare.as_ref().map(|path| npy::read(path, shape)).transpose()?;
        if let Some(path) = &self.save {
            npy::write(path, shape, values)?;
        }
        if let Some((path, expected)) = self.compare.as_ref().zip(expected) {
            let path = path.display();
            let count = values.len();
            let tolerance = self.tolerance;
            let largest = largest_difference(values, &expected, tolerance)
                .with_context(|| format!("the {name} differ from those of {path}"))?;
            eprintln!(
                "{count} {name} match {path}: the largest difference is {largest:.1e}, within {tolerance:e}"
            );
        }
        Ok(())
    }
}

/// The largest absolute difference, unless it is beyond `tolerance` or not a number.
pub fn largest_difference(actual: &[f32], expected: &[f32], tolerance: f32) -> Result<f32> {
    ensure!(actual.len() == expected.len(), "{} values, not {}", actual.len(), expected.len());
    actual.iter().zip(expected).enumerate().try_fold(0.0f32, |largest, (i, (actual, expected))| {
        let difference = (actual - expected).abs();
        ensure!(
            difference <= tolerance,
            "value {i} is {actual}, not within {tolerance:e} of {expected}"
        );
        Ok(largest.max(difference))
    })
}
