//! `cargo xtask test` and `cargo xtask mutants`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::thread;

use anyhow::{Result, ensure};

use crate::bundle::Bundle;
use crate::cargo::{self, BINDGEN, Binaries, Build};
use crate::process;
use crate::ssh::Remote;
use crate::suite::{SUITE, Suite};

const INCREMENTAL: &str = "CARGO_INCREMENTAL";

#[derive(Debug, clap::Args)]
pub struct Test {
    /// Take the suite from this bundle instead of building it.
    #[arg(long, value_name = "FILE", requires = "backend", conflicts_with_all = ["release", "target"])]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    suite: Suite,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    build: Build,
}

impl Test {
    pub fn run(&self) -> Result<bool> {
        self.suite.prepare()?;
        if let Some(archive) = &self.bundle {
            Bundle::open(archive)?.run(&self.suite, &self.remote)
        } else if self.remote.host.is_some() {
            let directory = tempfile::tempdir()?;
            let archive = directory.path().join("bundle.tar.gz");
            Bundle::create(&self.build, &archive)?.run(&self.suite, &self.remote)
        } else if self.suite.backend.is_some() {
            let binaries = self.build.build(&["--package", SUITE, "--bin", SUITE])?;
            self.suite.run_here(binaries.get(SUITE)?, cargo::commit().as_deref())
        } else {
            self.run_all_without_gpu()
        }
    }

    /// Runs `cargo test` and the suite on the mock concurrently, since each leaves cores idle.
    fn run_all_without_gpu(&self) -> Result<bool> {
        let make_command = |subcommand| {
            let mut cargo = self.build.make_command(subcommand);
            cargo.args(["--workspace", "--exclude", BINDGEN]);
            // Incremental compilation makes a fresh build about a fifth slower.
            cargo.env(INCREMENTAL, std::env::var_os(INCREMENTAL).unwrap_or_else(|| "0".into()));
            cargo
        };
        // These are the targets of `cargo test`, so features resolve alike and it builds nothing.
        let targets = ["--bins", "--tests", "--examples"];
        let binaries = Binaries::build(make_command("build").args(targets))?;
        let mut suite =
            self.suite.make_command(binaries.get(SUITE)?, cargo::commit().as_deref())?;
        let mut tests = make_command("test");
        tests.arg("--no-fail-fast");

        let tests_result = OnceLock::new();
        let suite_result = thread::scope(|scope| {
            scope.spawn(|| tests_result.get_or_init(|| process::succeeds(&mut tests)));
            // The suite's output stays in its pipe until `cargo test` has printed all of its own.
            self.suite.judge_with_output_hook(&mut suite, || _ = tests_result.wait())
        });
        let tests_passed = tests_result.into_inner().expect("the scope joined its thread")?;
        let suite_passed = suite_result?;
        ensure!(tests_passed, "`cargo test` failed: its output is above the suite's");
        Ok(suite_passed)
    }
}

#[derive(Debug, clap::Args)]
pub struct Mutants {
    /// Arguments for `corral-mutants`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<OsString>,
    #[command(flatten)]
    build: Build,
}

impl Mutants {
    pub fn run(&self) -> Result<bool> {
        let binaries = self.build.build(&["--package", SUITE, "--bins"])?;
        process::succeeds(Command::new(binaries.get("corral-mutants")?).args(&self.args))
    }
}
