//! Runs each test in a process of its own, so that a crash or a lost device fails only that test.

use std::ffi::OsStr;
use std::io::{Read, Seek};
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use super::build::Programs;
use super::exceptions;
use crate::process;
use crate::suite::{Backend, Runner};

/// How the names of the tests in `crates/candle/tests` start.
const CORRAL_TEST_PREFIX: &str = "ours::";
/// The one GPU test whose name does not say so.
const UNMARKED_GPU_TEST: &str = "allocates_twice_when_transferring_to_same_device";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Run {
    /// The backend to test. The run fails if it has no device.
    #[arg(long, ignore_case = true)]
    backend: Option<Backend>,
    /// One of the backend's devices, such as `1`, `rocm:1` or `mock:gfx1100`.
    #[arg(long, value_name = "SPEC", requires = "backend")]
    device: Option<String>,
    /// A command to put before each test. It is split as a shell would, not run by one.
    #[arg(long, value_name = "CMD", requires = "backend", value_parser = Runner::parse)]
    runner: Option<Runner>,
    /// Run Corral's tests of its launchers and of candle's known bugs, in place of candle's tests.
    #[arg(long)]
    ours: bool,
    /// Skip the tests whose name contains TEXT, and give this reason. May be repeated.
    #[arg(long, value_name = "TEXT=REASON", value_parser = parse_skip)]
    skip: Vec<(String, String)>,
    /// How many tests run at once.
    #[arg(long, short, value_name = "N", default_value = "1")]
    jobs: NonZeroUsize,
    /// Fail a test that takes longer than this, compiling included.
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    timeout: u64,
    /// Run only the tests whose name, `file::test`, contains one of these.
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

fn parse_skip(text: &str) -> Result<(String, String)> {
    let parts =
        text.split_once('=').filter(|(name, reason)| !name.is_empty() && !reason.is_empty());
    parts
        .map(|(name, reason)| (name.into(), reason.into()))
        .context("expected a name, `=` and a reason")
}

fn is_candle_gpu_test(name: &str) -> bool {
    !name.starts_with(CORRAL_TEST_PREFIX)
        && ["gpu", "cuda", UNMARKED_GPU_TEST].iter().any(|mark| name.contains(mark))
}

enum Outcome<'a> {
    Passed,
    Failed(anyhow::Error),
    Skipped(&'a str),
}

impl Outcome<'_> {
    fn print(&self, name: &str, device: &str, seconds: f32) {
        match self {
            Self::Skipped(reason) => println!("skip {name}: {reason}"),
            Self::Passed => {
                let setting = exceptions::mock_setting(name)
                    .filter(|_| device.starts_with("mock"))
                    .map(|(name, value)| format!(", with {name}={value}"));
                println!("pass {name} ({seconds:.1} s{})", setting.unwrap_or_default());
            }
            Self::Failed(error) => println!("FAIL {name} ({seconds:.1} s): {error:#}"),
        }
    }
}

impl Run {
    /// The spec of the device to test, if any is to be.
    pub fn device(&self) -> Result<Option<String>> {
        self.backend.map(|backend| backend.make_spec(self.device.as_deref())).transpose()
    }

    pub fn run_all(&self, programs: &Programs, device: &str) -> Result<bool> {
        let tests = self.select(programs)?;
        ensure!(!tests.is_empty(), "no test's name contains any of {:?}", self.filters);
        let devices = self.count_devices(&programs.0[0], device)?;

        let run_and_print = |(program, name): &(&Path, String)| {
            let start = Instant::now();
            let outcome = self.run_unless_skipped(program, name, device, devices);
            outcome.print(name, device, start.elapsed().as_secs_f32());
            (name.clone(), outcome)
        };
        let thread_count = self.jobs.get().min(tests.len());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(thread_count).build()?;
        let outcomes: Vec<_> =
            pool.install(|| tests.iter().par_bridge().map(run_and_print).collect());

        let [mut passed, mut failed, mut skipped] = [0; 3];
        for (name, outcome) in outcomes {
            match outcome {
                Outcome::Passed => passed += 1,
                Outcome::Skipped(_) => skipped += 1,
                Outcome::Failed(_) => {
                    println!("failed: {name}");
                    failed += 1;
                }
            }
        }
        println!("{passed} passed, {failed} failed, {skipped} skipped");
        Ok(failed == 0)
    }

    /// The GPU tests that the filters choose, each with its program.
    fn select<'a>(&self, programs: &'a Programs) -> Result<Vec<(&'a Path, String)>> {
        let mut tests = Vec::new();
        for program in &programs.0 {
            let list =
                process::read(self.make_command(program).args(["--list", "--format=terse"]))?;
            let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
            let names = names
                .filter(|name| {
                    if self.ours {
                        name.starts_with(CORRAL_TEST_PREFIX)
                    } else {
                        is_candle_gpu_test(name)
                    }
                })
                .filter(|name| {
                    self.filters.is_empty() || self.filters.iter().any(|text| name.contains(text))
                });
            tests.extend(names.map(|name| (program.as_path(), name.to_owned())));
        }
        Ok(tests)
    }

    fn count_devices(&self, program: &Path, device: &str) -> Result<usize> {
        let output = self.run_one(program, "describe_devices", device);
        let output = output.with_context(|| format!("cannot open the device {device:?}"))?;
        let line = output.lines().find_map(|line| line.strip_prefix("devices: "));
        let count_and_name = line.and_then(|line| line.split_once(" x "));
        let (count, name) =
            count_and_name.with_context(|| format!("no device was named in:\n{output}"))?;
        println!("candle's tests on {device}, {name}");
        Ok(count.parse()?)
    }

    fn run_unless_skipped(
        &self,
        program: &Path,
        name: &str,
        device: &str,
        devices: usize,
    ) -> Outcome<'_> {
        let requested_reason =
            self.skip.iter().find(|(text, _)| name.contains(text)).map(|(_, reason)| &**reason);
        match exceptions::reason_to_skip(name, device, devices).or(requested_reason) {
            Some(reason) => Outcome::Skipped(reason),
            None => self
                .run_one(program, name, device)
                .map_or_else(Outcome::Failed, |_| Outcome::Passed),
        }
    }

    fn make_command(&self, program: &Path) -> Command {
        let runner = self.runner.iter().flat_map(|runner| &runner.0).map(OsStr::new);
        let words: Vec<_> = runner.chain([program.as_os_str()]).collect();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).stdin(Stdio::null());
        command
    }

    /// Runs a test that must pass, and returns what it printed.
    fn run_one(&self, program: &Path, name: &str, device: &str) -> Result<String> {
        let mut log = tempfile::tempfile()?;
        let mut command = self.make_command(program);
        command
            .args(["--exact", name, "--nocapture", "--color=never"])
            .env("CORRAL_DEVICE", device);
        command.envs(exceptions::mock_setting(name));
        let child = command.stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
        let mut child =
            child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        let start = Instant::now();
        while child.try_wait()?.is_none() && start.elapsed().as_secs() < self.timeout {
            std::thread::sleep(Duration::from_millis(10));
        }
        let has_timed_out = child.try_wait()?.is_none();
        if has_timed_out {
            child.kill()?;
        }
        let status = child.wait()?;
        let mut bytes = Vec::new();
        log.rewind()?;
        log.read_to_end(&mut bytes)?;
        let output = String::from_utf8_lossy(&bytes).trim().to_owned();
        if has_timed_out {
            bail!("timed out after {} s\n{output}", self.timeout);
        }
        // The exit status alone is not trusted, since a runner may drop the test's, or never start it.
        ensure!(
            status.success() && output.contains("test result: ok. 1 passed"),
            "{status}\n{output}"
        );
        Ok(output)
    }
}
