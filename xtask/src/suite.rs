//! One run of the conformance suite: its command line, and the verdict on what it printed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::process;

/// The suite's package, and its program.
pub const SUITE: &str = "corral-conformance";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Backend {
    Mock,
    #[value(alias = "hip")]
    Rocm,
    Cuda,
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Self::Mock => "mock",
            Self::Rocm => "rocm",
            Self::Cuda => "cuda",
        }
    }

    /// The spec to open. It always names the backend, so nothing can fall back to the mock.
    pub fn make_spec(self, device: Option<&str>) -> Result<String> {
        let name = self.name();
        let Some(device) = device else { return Ok(name.to_owned()) };
        let (head, selector) = device.split_once(':').unwrap_or((device, ""));
        match Self::from_str(head.trim(), true) {
            Ok(named) if named != self => {
                bail!("--device {device:?} is not a device of --backend {name}")
            }
            Ok(_) if selector.trim().is_empty() => Ok(name.to_owned()),
            Ok(_) => Ok(format!("{name}:{}", selector.trim())),
            Err(_) => Ok(format!("{name}:{}", device.trim())),
        }
    }
}

/// What to run, and on which device.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The conformance suite")]
pub struct Suite {
    /// The backend to test. The run fails if it has no device.
    #[arg(long, ignore_case = true)]
    pub backend: Option<Backend>,
    /// One of the backend's devices, such as `1`, `rocm:1` or `mock:gfx1100`.
    #[arg(long, value_name = "SPEC", requires = "backend")]
    device: Option<String>,
    /// Run only the cases whose name, `group::case`, contains this.
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,
    /// The seed of the generated cases.
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many inputs each generated case tries.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cases: Option<u32>,
    /// How thorough to be.
    #[arg(long, value_parser = ["quick", "full", "soak"])]
    profile: Option<String>,
    /// How many cases run at once [default: the core count on the mock, otherwise 1].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    jobs: Option<u32>,
    /// A command to put before the suite's program. It is split as a shell would, not run by one.
    #[arg(long, value_name = "CMD", requires = "backend", value_parser = Runner::parse)]
    runner: Option<Runner>,
    /// Record that the device is emulated, and by what.
    #[arg(long, value_name = "NAME", requires = "backend")]
    emulator: Option<String>,
    /// Write report.json, junit.xml and summary.md into this directory.
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// List the cases instead of running them.
    #[arg(long, requires = "backend", conflicts_with = "report")]
    list: bool,
    /// More options for the suite's program, such as `--fail-fast` or `--timeout 30`.
    #[arg(last = true, value_name = "OPTIONS")]
    extra_options: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Runner(pub Vec<String>);

impl Runner {
    /// A command that runs `program`, through the runner if there is one.
    pub fn make_command(runner: Option<&Self>, program: &Path) -> Command {
        let words = runner.iter().flat_map(|runner| &runner.0).map(std::ffi::OsStr::new);
        let mut words = words.chain([program.as_os_str()]);
        let mut command = Command::new(words.next().expect("the chain ends with `program`"));
        command.args(words);
        command
    }

    pub fn parse(text: &str) -> Result<Self> {
        shlex::split(text)
            .map(Self)
            .context("the command has an unclosed quote, or ends in a backslash")
    }
}

impl Suite {
    /// Rejects a device of another backend, and removes earlier reports so that a crashed run
    /// leaves no stale ones.
    pub fn prepare(&self) -> Result<()> {
        self.get_device_spec()?;
        let Some(directory) = &self.report else { return Ok(()) };
        crate::report_files::clear_directory(directory)
            .with_context(|| format!("cannot write reports into {}", directory.display()))
    }

    fn get_device_spec(&self) -> Result<String> {
        self.backend.unwrap_or(Backend::Mock).make_spec(self.device.as_deref())
    }

    /// The words before the suite's program.
    pub fn runner(&self) -> &[String] {
        self.runner.as_ref().map_or(&[], |runner| &runner.0)
    }

    /// The suite's arguments, except `--report`, whose directory depends on where it runs.
    pub fn list_arguments(&self, commit: Option<&str>) -> Result<Vec<String>> {
        let options = [
            ("device", Some(self.get_device_spec()?)),
            ("seed", self.seed.map(|seed| seed.to_string())),
            ("cases", self.cases.map(|cases| cases.to_string())),
            ("jobs", self.jobs.map(|jobs| jobs.to_string())),
            ("profile", self.profile.clone()),
            ("emulator", self.emulator.clone()),
            ("commit", commit.map(str::to_owned)),
        ];
        let mut arguments: Vec<_> = options
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
            .collect();
        arguments.extend(self.list.then(|| "--list".to_owned()));
        arguments.extend_from_slice(&self.extra_options);
        if let Some(filter) = &self.filter {
            arguments.extend(["--".to_owned(), filter.clone()]);
        }
        Ok(arguments)
    }

    /// Runs the suite's program on this machine.
    pub fn run_here(&self, program: &Path, commit: Option<&str>) -> Result<bool> {
        self.judge(&mut self.make_command(program, commit)?)
    }

    /// The command that runs the suite's `program` on this machine.
    pub fn make_command(&self, program: &Path, commit: Option<&str>) -> Result<Command> {
        let mut words: Vec<OsString> = self.runner().iter().map(Into::into).collect();
        words.push(program.into());
        if let Some(directory) = &self.report {
            // A runner may change the working directory.
            words.extend(["--report".into(), std::path::absolute(directory)?.into()]);
        }
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(self.list_arguments(commit)?);
        Ok(command)
    }

    /// Runs a command that runs the suite. Its exit status alone is not trusted, since a runner
    /// may drop the suite's, or never start it.
    pub fn judge(&self, command: &mut Command) -> Result<bool> {
        self.judge_with_output_hook(command, || {})
    }

    /// As [`judge`](Self::judge), and calls `before_output` before printing each line.
    pub fn judge_with_output_hook(
        &self,
        command: &mut Command,
        before_output: impl Fn(),
    ) -> Result<bool> {
        if self.list {
            return process::succeeds(command);
        }
        let mut summary = None;
        let mut is_last = false;
        let status = process::watch(command, |line| {
            before_output();
            let tally = Tally::parse(line);
            is_last = tally.is_some();
            if let Some(tally) = tally {
                summary = Some((tally, line.to_owned()));
            }
        })?;
        let Some((tally, line)) = summary else {
            let program = command.get_program().display();
            ensure!(!status.success(), "{program} succeeded, but the suite never finished");
            bail!("the suite gave no result ({program}: {status})");
        };
        if tally.failed == 0 && !status.success() {
            eprintln!("error: no case failed, but the run did ({status})");
            is_last = false;
        }
        if !is_last {
            println!("{line}");
        }
        ensure!(tally.total > 0, "no case was selected");
        Ok(status.success() && tally.failed == 0)
    }
}

/// The suite's summary line: `N passed, N failed, N skipped`. A stored bundle may add `, N narrowed`.
#[derive(Debug)]
struct Tally {
    total: u64,
    failed: u64,
}

impl Tally {
    fn parse(line: &str) -> Option<Self> {
        let mut outcomes = ["passed", "failed", "skipped", "narrowed"].into_iter();
        let counts = line.split(", ").map(|part| {
            let count = part.strip_suffix(outcomes.next()?)?.strip_suffix(' ')?;
            count.parse::<u32>().ok().map(u64::from)
        });
        let counts: Vec<u64> = counts.collect::<Option<_>>()?;
        (counts.len() >= 3).then(|| Self { total: counts.iter().sum(), failed: counts[1] })
    }
}
