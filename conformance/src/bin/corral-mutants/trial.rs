//! Running the suite on one mutant, as a child process.

use std::ffi::OsStr;
use std::process::Command;

use serde::Deserialize;

use crate::catalogue::Mutant;

/// Makes this program the suite, on the mutant that it names.
pub const MUTANT_VARIABLE: &str = "CORRAL_MUTANT";

/// Names the directory of the kernel cache.
pub const CACHE_VARIABLE: &str = "CORRAL_CACHE_DIR";

pub struct Trial {
    pub passed_count: usize,
    /// The first case that failed, and why.
    pub failure: Option<(String, String)>,
}

#[derive(Deserialize)]
struct Report {
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    name: String,
    outcome: String,
    reason: Option<String>,
}

impl Trial {
    /// A run that leaves no report, or selects no case, is an error and never a catch.
    pub fn run(
        mutant: &Mutant,
        arguments: &[&str],
        job_count: usize,
        cache_directory: &OsStr,
    ) -> Result<Self, String> {
        let run = || -> Result<Report, Box<dyn std::error::Error>> {
            let directory = tempfile::tempdir()?;
            let mut suite = Command::new(std::env::current_exe()?);
            suite.env(MUTANT_VARIABLE, mutant.name).env_remove("CORRAL_GRAPHS");
            suite.args(["--fail-fast", "--no-shrink", "--report"]).arg(directory.path());
            suite.env(CACHE_VARIABLE, cache_directory).arg(format!("--jobs={job_count}"));
            // The mock's ranks cannot be in other processes, and the suite does not know that a
            // wrapper is the mock.
            suite.args(["--skip", "in_processes"]);
            let output = suite.args(arguments).output()?;
            let json = std::fs::read(directory.path().join("report.json"))
                .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
            Ok(serde_json::from_slice(&json)?)
        };
        let cases = run().map_err(|error| format!("cannot run {}: {error}", mutant.name))?.cases;
        if cases.is_empty() {
            return Err(format!("{arguments:?} select no case for {}", mutant.name));
        }
        let passed_count = cases.iter().filter(|case| case.outcome == "passed").count();
        let failed = cases.into_iter().find(|case| case.outcome == "failed");
        Ok(Self {
            passed_count,
            failure: failed.map(|case| (case.name, case.reason.unwrap_or_default())),
        })
    }
}
