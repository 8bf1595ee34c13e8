//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::generate::ShrinkPath;

/// Checks that a Corral backend does what the API promises.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Options {
    /// Run only the cases whose name, `group::case`, contains one of these.
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// The device to test, such as `rocm:0`, `cuda` or `mock:gfx1100`.
    #[arg(long, value_name = "SPEC")]
    pub device: Option<String>,
    /// How thorough to be.
    #[arg(long, default_value = "quick")]
    pub profile: Profile,
    /// The seed of the generated cases.
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How many inputs each generated case tries, instead of the profile's number.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub cases: Option<u32>,
    /// Try only the shrunk input that a failure printed this for.
    #[arg(long, value_name = "PATH", conflicts_with = "cases")]
    pub replay: Option<ShrinkPath>,
    /// Report a failing input as it was generated, without shrinking it.
    #[arg(long)]
    no_shrink: bool,
    /// Write report.json, junit.xml and summary.md into this directory.
    #[arg(long, value_name = "DIR")]
    pub report: Option<PathBuf>,
    /// The revision to name in the reports.
    #[arg(long, value_name = "REV")]
    pub commit: Option<String>,
    /// Say that the device is emulated, and by what. Cases then get more time.
    #[arg(long, value_name = "NAME")]
    pub emulator: Option<String>,
    /// How long a case, or one input of a generated case, may take [default: 120; emulated: 600].
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// How many cases run at once [default: the core count on the mock, otherwise 1]. On a GPU,
    /// cases that exhaust or measure its memory may fail with more than 1.
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Stop at the first failure.
    #[arg(long)]
    pub fail_fast: bool,
    /// List the cases instead of running them.
    #[arg(long)]
    pub list: bool,
    /// Match filters against whole names.
    #[arg(long)]
    exact: bool,
    /// Leave out the cases that match this.
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Run only the heavy cases, which the quick profile leaves out.
    #[arg(long)]
    ignored: bool,
    /// Run the heavy cases too.
    #[arg(long)]
    include_ignored: bool,
    /// Show what cases and drivers print as it comes, and not only after a failure.
    #[arg(long, alias = "no-capture")]
    pub nocapture: bool,
    /// With `terse`, name only the cases that do not pass.
    #[arg(long, value_parser = ["pretty", "terse"])]
    format: Option<String>,
    /// The same as `--format terse`.
    #[arg(long, short)]
    quiet: bool,
    // `cargo test` passes these to every test program alike.
    #[arg(long, hide = true)]
    test_threads: Option<NonZeroUsize>,
    #[arg(long, hide = true)]
    color: Option<String>,
    #[arg(long, hide = true)]
    show_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// A few dozen generated inputs for each case, and no heavy cases.
    Quick,
    /// Ten times the generated inputs, and the heavy cases.
    Full,
    /// As `full`, with a million generated operations.
    Soak,
}

/// The options that cases see.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub spec: String,
    pub profile: Profile,
    pub seed: u64,
    pub cases: Option<u32>,
    pub replay: Option<ShrinkPath>,
    pub shrinks: bool,
    pub emulator: Option<String>,
    pub timeout: Duration,
}

impl Options {
    pub fn is_selected(&self, case: &Case) -> bool {
        let matches = |filter: &String| {
            if self.exact { case.name == *filter } else { case.name.contains(filter) }
        };
        let includes_heavy = self.profile != Profile::Quick
            || self.include_ignored
            || self.filters.contains(&case.name);
        (self.filters.is_empty() || self.filters.iter().any(matches))
            && !self.skip.iter().any(matches)
            && if self.ignored { case.heavy } else { includes_heavy || !case.heavy }
    }

    /// The filters of the run, for the reports.
    pub fn describe_selection(&self) -> Option<String> {
        let skips = self.skip.iter().map(|filter| format!("--skip {filter}"));
        let ignored = self.ignored.then(|| "--ignored".to_owned());
        let words: Vec<_> = self.filters.iter().cloned().chain(skips).chain(ignored).collect();
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// Each process has mock devices of its own, but processes share a GPU and its memory.
    pub fn get_job_count(&self, backend: &str) -> usize {
        let core_count = || self.test_threads.or(std::thread::available_parallelism().ok());
        let default = if backend == "mock" { core_count() } else { None };
        self.jobs.or(default).map_or(1, usize::from)
    }

    pub fn is_terse(&self) -> bool {
        self.quiet || self.format.as_deref() == Some("terse")
    }

    pub fn make_settings(&self, spec: &str) -> Settings {
        let seconds = self.timeout.unwrap_or(if self.emulator.is_some() { 600 } else { 120 });
        Settings {
            spec: spec.to_owned(),
            profile: self.profile,
            seed: self.seed,
            cases: self.cases,
            replay: self.replay.clone(),
            shrinks: !self.no_shrink && self.replay.is_none(),
            emulator: self.emulator.clone(),
            timeout: Duration::from_secs(seconds.into()),
        }
    }
}

impl std::fmt::Display for Profile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
