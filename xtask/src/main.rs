//! Development tasks, run as `cargo xtask TASK`.

mod bench;
mod bundle;
mod candle;
mod cargo;
mod onnx;
mod process;
#[path = "../../conformance/src/report/files.rs"]
mod report_files;
mod sdk;
mod ssh;
mod suite;
mod support;
mod test;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Development tasks for Corral.
#[derive(Debug, Parser)]
#[command(name = "xtask", bin_name = "cargo xtask")]
enum Task {
    /// Run every test that needs no GPU or, with --backend, the conformance suite on that backend.
    Test(test::Test),
    /// Check that the conformance suite catches backends with planted faults.
    Mutants(test::Mutants),
    /// Run candle's own GPU tests on Corral, or pack them for a machine with no Rust.
    Candle(candle::Candle),
    /// Run ONNX's own node cases on Corral's operations.
    Onnx(onnx::Onnx),
    /// Measure Corral beside the raw driver and its peers.
    Bench(bench::Bench),
    /// Pack the suite, the benchmark and the `corral` command for a machine with no Rust.
    Bundle(bundle::Pack),
    /// Regenerate the support table in docs/support.md from the suite's reports.
    Support(support::Support),
    /// Put a vendor's libraries and headers in a directory, without installing them.
    #[command(subcommand)]
    Sdk(sdk::Sdk),
    /// Regenerate the ROCm or CUDA bindings, or check them against installations.
    #[command(disable_help_flag = true)]
    Bindgen {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `Ok(false)` is a failure that has been reported already, so a closing line stays the last.
fn run(task: Task) -> Result<bool> {
    match task {
        Task::Test(test) => test.run(),
        Task::Mutants(mutants) => mutants.run(),
        Task::Candle(candle) => candle.run(),
        Task::Onnx(onnx) => onnx.run(),
        Task::Bench(bench) => bench.run(),
        Task::Bundle(pack) => pack.run(),
        Task::Support(support) => support.run(),
        Task::Sdk(sdk) => sdk.run().map(|()| true),
        Task::Bindgen { args } => {
            let mut cargo = cargo::make_command("run");
            process::succeeds(cargo.args(["--quiet", "--package", cargo::BINDGEN, "--"]).args(args))
        }
    }
}
