//! `cargo xtask onnx`: ONNX's own node cases, run on Corral's operations.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::{self, Build};
use crate::process;
use crate::suite::{Backend, Runner};

const PROGRAM: &str = "corral-onnx";
const PACKAGE: &str = "onnx==1.24.*";

#[derive(Debug, clap::Args)]
pub struct Onnx {
    /// The backend to run the cases on.
    #[arg(long, ignore_case = true)]
    backend: Backend,
    /// One of the backend's devices, such as `1` or `rocm:1`.
    #[arg(long, value_name = "SPEC")]
    device: Option<String>,
    /// Use only Corral's own kernels, and none of the backend's libraries.
    #[arg(long)]
    portable: bool,
    /// Run only the cases whose name contains this.
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// A command to put before the program. It is split as a shell would, not run by one.
    #[arg(long, value_name = "CMD", value_parser = Runner::parse)]
    runner: Option<Runner>,
    #[command(flatten)]
    build: Build,
}

impl Onnx {
    pub fn run(&self) -> Result<bool> {
        let device = self.backend.make_spec(self.device.as_deref())?;
        let cases = generate_cases()?;
        let programs = self.build.build(&["--package", PROGRAM])?;
        let mut command = Runner::make_command(self.runner.as_ref(), programs.get(PROGRAM)?);
        command.arg(format!("--device={device}")).args(self.portable.then_some("--portable"));
        command.args(self.filter.iter().map(|filter| format!("--filter={filter}")));
        process::succeeds(command.arg(cases))
    }
}

/// Writes the cases to `target/onnx/cases.json`, with the package in an environment of its own.
fn generate_cases() -> Result<PathBuf> {
    let directory = cargo::get_workspace_root().join("target/onnx");
    let cases = directory.join("cases.json");
    let environment = directory.join("python");
    let script = cargo::get_workspace_root().join("conformance/onnx/cases.py");
    let get_modified_time =
        |path: &PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
    if get_modified_time(&cases) > get_modified_time(&script) {
        return Ok(cases);
    }
    let python = environment.join("bin/python");
    let partial = directory.join("cases.partial");
    let is_generated =
        process::succeeds(Command::new("python3").args(["-m", "venv"]).arg(&environment))?
            && process::succeeds(
                Command::new(&python).args(["-m", "pip", "install", "--quiet", PACKAGE]),
            )?
            && process::succeeds(Command::new(&python).arg(script).arg(&partial))?;
    ensure!(
        is_generated,
        "the cases could not be generated; they need python3 with venv, and {PACKAGE}"
    );
    std::fs::rename(partial, &cases)?;
    Ok(cases)
}
