//! Measures Corral beside the raw driver and other libraries, alternating within one run.

mod chart;
mod gpu;
mod host;
mod measure;
mod peer;
mod raw;
mod report;

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use corral_gpu::Device;

use crate::chart::Chart;
use crate::peer::Skipped;
use crate::report::Row;

/// Measures Corral beside the raw driver, cudarc, PyTorch and OpenBLAS.
///
/// Times are medians, ± half the distance between quartiles. PyTorch and NumPy's OpenBLAS are those
/// of the python3 on PATH; without them, their groups are skipped.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The device, such as cuda:0. With `mock`, only the groups that need no GPU run.
    #[arg(long, value_name = "SPEC", default_value = "gpu")]
    device: String,
    /// Run only the groups whose name contains this.
    #[arg(long, value_name = "TEXT", default_value = "")]
    filter: String,
    /// Print a list of objects with name, value, target and met.
    #[arg(long)]
    json: bool,
    /// Draw the ratios in this SVG file: the GPU's, if any of its groups run.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Only check that each group runs: once, at a size for an emulator, and with no figures.
    #[arg(long, conflicts_with_all = ["json", "chart"])]
    smoke_test: bool,
}

/// Prints each group's rows as it ends: to stderr, if stdout is for the JSON.
struct Progress {
    table: Box<dyn Write>,
    rows: Vec<Row>,
    smoke_test: bool,
    failed: bool,
}

impl Progress {
    fn add(&mut self, group: &str, rows: Result<Vec<Row>>) -> Result<()> {
        match rows {
            Ok(_) if self.smoke_test => writeln!(self.table, "{group} ran")?,
            Ok(rows) => {
                rows.iter().try_for_each(|row| writeln!(self.table, "{row}"))?;
                self.rows.extend(rows);
            }
            Err(error) if error.is::<Skipped>() => eprintln!("{group} was skipped: {error}"),
            Err(error) => {
                eprintln!("error: the group {group} failed: {error:#}");
                self.failed = true;
            }
        }
        Ok(())
    }
}

/// The device with its raw driver, if it has one.
fn open_bench(spec: &str) -> Result<Option<gpu::Bench>> {
    let device = Device::open(spec)?;
    let Some(raw) = raw::open(&device).context("opening the raw driver")? else {
        eprintln!("{device} has no raw driver, so only the groups that need no GPU will run");
        return Ok(None);
    };
    let name = &device.info().name;
    let driver = device.info().driver_version.as_deref();
    eprintln!("{device}: {name}, driver {}", driver.unwrap_or("unknown"));
    gpu::Bench::new(device, raw).map(Some)
}

fn run(options: &Options) -> Result<bool> {
    let Options { device, filter, json, chart, smoke_test } = options;
    chart.as_deref().map(chart::check_replaceable).transpose()?;
    let bench = open_bench(device)?;
    let is_selected = |name: &&str| name.contains(filter);
    let mut names = bench.iter().flat_map(|_| gpu::GROUPS.map(|group| group.0)).collect::<Vec<_>>();
    names.extend(host::GROUPS.map(|group| group.0));
    ensure!(names.iter().any(is_selected), "{filter:?} matches none of {}", names.join(", "));
    if *smoke_test {
        measure::shrink_to_smoke_test();
    } else if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build, so Corral's times mean nothing; use --release");
    }
    let table: Box<dyn Write> = if *json { Box::new(stderr()) } else { Box::new(stdout()) };
    let mut progress = Progress { table, rows: Vec::new(), smoke_test: *smoke_test, failed: false };
    if !smoke_test {
        writeln!(progress.table, "{}", report::format_heading())?;
    }
    if let Some(bench) = &bench {
        for (name, group) in gpu::GROUPS.iter().filter(|group| is_selected(&group.0)) {
            progress.add(name, group(bench))?;
        }
    }
    let gpu_row_count = progress.rows.len();
    for (name, group) in host::GROUPS.iter().filter(|group| is_selected(&group.0)) {
        progress.add(name, group())?;
    }
    if *json {
        writeln!(stdout(), "{}", serde_json::to_string_pretty(&progress.rows)?)?;
    }
    if let Some(path) = chart {
        let charted_rows =
            if gpu_row_count > 0 { &progress.rows[..gpu_row_count] } else { &progress.rows };
        std::fs::write(path, Chart(charted_rows).to_string())
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(!progress.failed)
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
