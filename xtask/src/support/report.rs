//! The fields of the suite's report.json that the support tables use.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

/// Version 2 only added the outcome `narrowed`, so one reader serves both.
const VERSIONS: [u64; 2] = [1, 2];

#[derive(Debug, Deserialize)]
pub struct Report {
    pub backend: String,
    pub device: Device,
    pub emulator: Option<String>,
    pub libraries: Vec<Library>,
    pub profile: String,
    pub filter: Option<String>,
    pub cases: Vec<Case>,
}

#[derive(Debug, Deserialize)]
pub struct Device {
    pub name: String,
    pub architecture: String,
}

#[derive(Debug, Deserialize)]
pub struct Library {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Case {
    pub name: String,
    pub outcome: Outcome,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Passed,
    /// Only in stored reports: the case passed in a reduced form, on an emulator.
    Narrowed,
    Failed,
    ExpectedFailure,
    Skipped,
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("report.json") } else { path.to_owned() };
        let text = std::fs::read_to_string(&path).map_err(Into::into);
        text.and_then(|text| Self::parse(&text))
            .with_context(|| format!("cannot read the report {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let version = json["version"].as_u64().context("the `version` field is missing")?;
        ensure!(
            VERSIONS.contains(&version),
            "unsupported format version {version}: expected one of {VERSIONS:?}"
        );
        Ok(serde_json::from_value(json)?)
    }
}

impl Case {
    pub fn group(&self) -> &str {
        self.name.split_once("::").map_or(&self.name, |(group, _)| group)
    }
}
