//! The files of a report. `xtask` compiles this module too, so it needs only the standard library.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// The JSON, the JUnit XML and the summary.
pub const FILE_NAMES: [&str; 3] = ["report.json", "junit.xml", "summary.md"];

/// For each, text that is in its first kibibyte.
const MARKERS: [&str; 3] = ["\"backend\"", "corral-conformance", "# Conformance: "];

/// Creates `directory`, and removes an earlier run's files so that they cannot pass for this one's. If
/// any file of those names is not a report, it fails and removes nothing.
pub fn clear_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let mut existing = Vec::new();
    for (name, marker) in FILE_NAMES.into_iter().zip(MARKERS) {
        let path = directory.join(name);
        if !path.exists() {
            continue;
        }
        let mut prefix = Vec::new();
        if path.is_file() {
            File::open(&path)?.take(1024).read_to_end(&mut prefix)?;
        }
        if !path.is_file()
            || !prefix.is_empty() && !String::from_utf8_lossy(&prefix).contains(marker)
        {
            return Err(io::Error::other(format!(
                "{name} exists there and is not a conformance report"
            )));
        }
        existing.push(path);
    }
    existing.iter().try_for_each(fs::remove_file)
}
