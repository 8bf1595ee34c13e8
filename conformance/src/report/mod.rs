//! The record of a run, and its three files.

mod files;
mod junit;
mod markdown;

use std::path::Path;
use std::{fmt, fs, io};

use corral_core::Device;
use serde::{Deserialize, Serialize};

use crate::options::{Options, Profile};

const VERSION: u32 = 2;

/// As report.json holds it.
#[derive(Debug, Serialize)]
pub struct Report {
    version: u32,
    #[serde(flatten)]
    pub subject: Subject,
    emulator: Option<String>,
    commit: Option<String>,
    seed: u64,
    profile: Profile,
    filter: Option<String>,
    pub generated_operations: u64,
    pub cases: Vec<CaseReport>,
}

/// What is being tested.
#[derive(Debug, Serialize, Deserialize)]
pub struct Subject {
    pub backend: String,
    pub device: DeviceReport,
    pub libraries: Vec<Library>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceReport {
    name: String,
    pub architecture: String,
    ordinal: usize,
    driver_version: Option<String>,
    runtime_version: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Library {
    name: String,
    version: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct CaseReport {
    pub name: String,
    pub outcome: Verdict,
    pub reason: Option<String>,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    Skipped,
    ExpectedFailure,
}

impl Subject {
    pub fn of(device: &Device) -> Self {
        let info = device.info().clone();
        let backend =
            corral_core::backends().into_iter().find(|backend| backend.name == info.backend);
        let libraries = backend.into_iter().flat_map(|backend| backend.libraries);
        Self {
            libraries: libraries
                .map(|library| Library { name: library.name, version: library.version })
                .collect(),
            backend: info.backend,
            device: DeviceReport {
                name: info.name,
                architecture: info.architecture,
                ordinal: info.ordinal,
                driver_version: info.driver_version,
                runtime_version: info.runtime_version,
            },
        }
    }
}

/// Makes the directory, and removes an earlier run's files so that they cannot pass for this one's.
pub fn clear(directory: &Path) -> Result<(), String> {
    files::clear_directory(directory).map_err(|error| format_write_error(directory, &error))
}

fn format_write_error(directory: &Path, error: &io::Error) -> String {
    format!("cannot write reports into {}: {error}", directory.display())
}

impl Report {
    pub fn new(subject: Subject, options: &Options) -> Self {
        Self {
            version: VERSION,
            subject,
            emulator: options.emulator.clone(),
            commit: options.commit.clone(),
            seed: options.seed,
            profile: options.profile,
            filter: options.describe_selection(),
            generated_operations: 0,
            cases: Vec::new(),
        }
    }

    pub fn with(&self, verdict: Verdict) -> impl Iterator<Item = &CaseReport> {
        self.cases.iter().filter(move |case| case.outcome == verdict)
    }

    pub fn format_totals(&self) -> String {
        let [passed, failed, skipped] = count_outcomes(self.cases.iter());
        format!("{passed} passed, {failed} failed, {skipped} skipped")
    }

    pub fn describe_device(&self) -> String {
        let Subject { backend, device: DeviceReport { name, architecture, ordinal, .. }, .. } =
            &self.subject;
        let emulated = self.emulator.as_ref().map(|emulator| format!(", emulated by {emulator}"));
        format!("{backend}:{ordinal}, {name} ({architecture}){}", emulated.unwrap_or_default())
    }

    /// The run's device, versions and options, as name and value.
    fn list_properties(&self) -> Vec<(&'static str, String)> {
        let libraries: Vec<_> = self.subject.libraries.iter().map(ToString::to_string).collect();
        let properties = [
            ("device", Some(self.describe_device())),
            ("driver", self.subject.device.driver_version.clone()),
            ("runtime", self.subject.device.runtime_version.clone()),
            ("libraries", (!libraries.is_empty()).then(|| libraries.join(", "))),
            ("commit", self.commit.clone()),
            ("profile", Some(self.profile.to_string())),
            ("seed", Some(self.seed.to_string())),
            ("filter", self.filter.clone()),
            ("generated operations", Some(self.generated_operations.to_string())),
        ];
        properties.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub fn write(&self, directory: &Path) -> Result<(), String> {
        let write = || {
            let json = serde_json::to_string_pretty(self)? + "\n";
            let contents = [json.into_bytes(), junit::render(self)?, markdown::render(self).into()];
            files::FILE_NAMES
                .iter()
                .zip(contents)
                .try_for_each(|(name, bytes)| fs::write(directory.join(name), bytes))
        };
        write().map_err(|error| format_write_error(directory, &error))
    }
}

/// Passed, failed and skipped. An expected failure proves nothing, so it counts as skipped.
fn count_outcomes<'a>(cases: impl Iterator<Item = &'a CaseReport>) -> [usize; 3] {
    let mut counts = [0; 3];
    for case in cases {
        counts[match case.outcome {
            Verdict::Passed => 0,
            Verdict::Failed => 1,
            Verdict::Skipped | Verdict::ExpectedFailure => 2,
        }] += 1;
    }
    counts
}

impl CaseReport {
    fn group(&self) -> &str {
        self.name.split("::").next().unwrap_or_default()
    }

    fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    fn get_first_line(&self) -> &str {
        self.reason().lines().next().unwrap_or_default()
    }
}

impl fmt::Display for CaseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ... ", self.name)?;
        match self.outcome {
            Verdict::Passed => f.write_str("ok"),
            Verdict::Failed => write!(f, "FAILED: {}", self.get_first_line()),
            Verdict::Skipped => write!(f, "skipped: {}", self.get_first_line()),
            Verdict::ExpectedFailure => write!(f, "failed as expected: {}", self.get_first_line()),
        }?;
        if self.seconds >= 1.0 { write!(f, " ({:.0} s)", self.seconds) } else { Ok(()) }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.version.as_deref().unwrap_or("(unknown version)"))
    }
}

#[cfg(test)]
pub mod tests {
    use clap::Parser;

    use super::*;

    pub const SPECIAL_CHARACTERS: &str = "a|b <c> & \"d\" \u{1b}[0m\n```\n]]>";

    pub fn make_subject() -> Subject {
        let device = DeviceReport {
            name: SPECIAL_CHARACTERS.into(),
            architecture: "gfx942:xnack-".into(),
            ordinal: 0,
            driver_version: None,
            runtime_version: None,
        };
        let libraries = vec![Library { name: "HIP".into(), version: Some("7.2".into()) }];
        Subject { backend: "rocm".into(), device, libraries }
    }

    /// One case of each verdict.
    pub fn report() -> Report {
        let mut report = Report::new(make_subject(), &Options::parse_from(["suite"]));
        let verdicts =
            [Verdict::Passed, Verdict::Failed, Verdict::Skipped, Verdict::ExpectedFailure];
        report.cases.extend(verdicts.map(|outcome| CaseReport {
            name: format!("copy::{outcome:?}"),
            outcome,
            reason: (outcome != Verdict::Passed).then(|| SPECIAL_CHARACTERS.into()),
            seconds: 0.5,
        }));
        report
    }

    #[test]
    fn an_expected_failure_does_not_count_as_passed() {
        assert_eq!(report().format_totals(), "1 passed, 1 failed, 2 skipped");
    }
}
