//! `cargo xtask bench`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::bundle::Bundle;
use crate::cargo::Build;
use crate::process;
use crate::suite::{Backend, Runner};

/// The benchmark's package, and its program.
pub const BENCH: &str = "corral-bench";

#[derive(Debug, clap::Args)]
pub struct Bench {
    /// The backend to measure. With the mock, only the groups that need no GPU run.
    #[arg(long, ignore_case = true)]
    backend: Backend,
    /// One of the backend's devices, such as `1` or `rocm:1`.
    #[arg(long, value_name = "SPEC")]
    device: Option<String>,
    /// Run only the groups whose name contains this.
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// Print a list of objects with name, value, target and met.
    #[arg(long)]
    json: bool,
    /// Draw the ratios in this SVG file.
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Only check that each group runs: once, at a size for an emulator, and with no figures.
    #[arg(long, conflicts_with_all = ["json", "chart"])]
    smoke_test: bool,
    /// A command to put before the program. It is split as a shell would, not run by one.
    #[arg(long, value_name = "CMD", value_parser = Runner::parse)]
    runner: Option<Runner>,
    /// Take the program from this bundle instead of building it.
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
}

impl Bench {
    pub fn run(&self) -> Result<bool> {
        let device = self.backend.make_spec(self.device.as_deref())?;
        if let Some(archive) = &self.bundle {
            return self.run_program(&Bundle::open(archive)?.get_program_path(BENCH), &device);
        }
        let build = Build { release: !self.smoke_test, target: None };
        self.run_program(build.build(&["--package", BENCH])?.get(BENCH)?, &device)
    }

    fn run_program(&self, program: &Path, device: &str) -> Result<bool> {
        let mut command = Runner::make_command(self.runner.as_ref(), program);
        command.arg(format!("--device={device}"));
        command.args(self.filter.iter().map(|filter| format!("--filter={filter}")));
        command.args(self.json.then_some("--json")).args(self.smoke_test.then_some("--smoke-test"));
        if let Some(chart) = &self.chart {
            command.arg("--chart").arg(std::path::absolute(chart)?);
        }
        process::succeeds(&mut command)
    }
}
