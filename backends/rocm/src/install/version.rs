//! The ROCm release that a HIP belongs to. From ROCm 10.0 on, the two have different numbers.

use std::fmt;
use std::path::Path;

use corral_vendor::loader::list_entries;

use super::Release;

/// A release of ROCm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RocmVersion {
    pub(crate) major: i32,
    pub(crate) minor: i32,
    /// `None` if only HIP's number is known.
    pub(crate) patch: Option<i32>,
}

impl RocmVersion {
    /// The release of the HIP in `hip_file`, whose own number is `hip`.
    pub(crate) fn find(hip_file: &Path, hip: Release) -> Option<Self> {
        let hip_file = hip_file.canonicalize().unwrap_or_else(|_| hip_file.into());
        let directory = hip_file.parent()?;
        let from_file_names = || {
            let mut files = list_entries(directory, "librocm-core.so.");
            files.push(hip_file.clone());
            files
                .iter()
                .filter_map(|file| Self::parse_file_name(file))
                .find(|found| (found.major, found.minor) == hip)
        };
        Self::read_info(directory).or_else(from_file_names).or_else(|| Self::from_hip(hip))
    }

    /// AMD's packages have `.info/version`, such as `7.2.4` or `6.4.3-128`, beside `lib`.
    fn read_info(library_directory: &Path) -> Option<Self> {
        let file = library_directory.parent()?.join(".info/version");
        let text = std::fs::read_to_string(file).ok()?;
        let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
        let major = numbers.next()??;
        let minor = numbers.next()??;
        Some(Self { major, minor, patch: numbers.next().flatten() })
    }

    /// Up to 7.2, file names end in the release, as `librocm-core.so.1.0.70204` does.
    fn parse_file_name(file: &Path) -> Option<Self> {
        let number: i32 = file.extension()?.to_str()?.parse().ok()?;
        Some(Self { major: number / 10_000, minor: number / 100 % 100, patch: Some(number % 100) })
    }

    /// The pairs are those of the changelog in ROCm's `clr` project.
    fn from_hip(hip: Release) -> Option<Self> {
        match hip {
            (7, minor @ 15..=19) => Some(Self { major: 10, minor: minor - 15, patch: None }),
            (major, minor) => (hip < (7, 15)).then_some(Self { major, minor, patch: None }),
        }
    }
}

impl fmt::Display for RocmVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ROCm {}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_comes_from_the_installation_or_else_from_hips_number() {
        // HIP's file and number, one more file and its text, and the expected release.
        for (hip_name, hip, (other_file, text), expected) in [
            ("libamdhip64.so.7", (7, 17), ("other", ""), Some("ROCm 10.2")),
            ("libamdhip64.so.7", (7, 15), ("other", ""), Some("ROCm 10.0")),
            ("libamdhip64.so.7.14.60850", (7, 14), ("other", ""), Some("ROCm 7.14")),
            ("libamdhip64.so.7", (7, 20), ("other", ""), None),
            ("libamdhip64.so.7", (7, 20), (".info/version", "11.0.0\r\n"), Some("ROCm 11.0.0")),
            ("libamdhip64.so.6", (6, 4), (".info/version", "6.4.3-128"), Some("ROCm 6.4.3")),
            ("libamdhip64.so.7", (7, 2), (".info/version", "unknown"), Some("ROCm 7.2")),
            ("libamdhip64.so.7.2.70203", (7, 2), ("other", ""), Some("ROCm 7.2.3")),
            ("libamdhip64.so.7.2.53211", (7, 2), ("other", ""), Some("ROCm 7.2")),
            ("libamdhip64.so.7", (7, 2), ("lib/librocm-core.so.1.0.70204", ""), Some("ROCm 7.2.4")),
            ("libamdhip64.so.6", (6, 4), ("lib/librocm-core.so.1.0.70204", ""), Some("ROCm 6.4")),
        ] {
            let prefix = tempfile::tempdir().unwrap();
            let hip_file = prefix.path().join("lib").join(hip_name);
            for (file, text) in [(&hip_file, ""), (&prefix.path().join(other_file), text)] {
                std::fs::create_dir_all(file.parent().unwrap()).unwrap();
                std::fs::write(file, text).unwrap();
            }
            let found = RocmVersion::find(&hip_file, hip).map(|version| version.to_string());
            assert_eq!(found.as_deref(), expected, "{hip_name}, {other_file}");
        }
    }
}
