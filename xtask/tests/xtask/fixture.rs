//! A scratch directory to run xtask in, and bundles whose suite is a script.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// Prints each argument in brackets, and writes reports where it is told to.
pub const ECHO: &str = r#"
printf '[%s]' "$@"; echo
if [ "$1" = --report ]; then
    mkdir -p "$2"
    for file in report.json junit.xml summary.md; do echo "new $file" > "$2/$file"; done
fi
"#;

pub const PASS: &str = "echo '3 passed, 0 failed, 1 skipped'";
pub const FAIL: &str = "echo '2 passed, 1 failed, 1 skipped'; exit 1";

/// Text that a shell would mangle or act on.
pub const AWKWARD: &str = r#"-it's "$HOME" `touch made`; * é"#;

#[derive(Debug)]
pub struct Outcome {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn assert_fails_with(&self, message: &str) {
        assert!(!self.success && self.stderr.contains(message), "{self:#?}");
    }

    #[track_caller]
    pub fn assert_prints(&self, text: &str) {
        assert!(self.success && self.stdout.contains(text), "{self:#?}");
    }
}

pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A scratch directory with `bundle.tar.gz`, whose suite runs the given shell fragments.
    pub fn with_suite(script: &[&str]) -> Self {
        let scratch = Self::new();
        scratch.script("corral-bundle/corral-conformance", &script.join("\n"));
        scratch.write("corral-bundle/bundle.json", r#"{"version": 1, "commit": "abc123"}"#);
        scratch.pack();
        scratch
    }

    pub fn pack(&self) {
        let mut tar = Command::new("tar");
        tar.current_dir(self.0.path()).args(["-czf", "bundle.tar.gz", "corral-bundle"]);
        assert!(tar.status().unwrap().success());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(self.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Runs xtask here. Programs in the scratch directory's `bin` stand in for the machine's.
    pub fn xtask(&self, args: &[&str]) -> Outcome {
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        let mut xtask = Command::new(env!("CARGO_BIN_EXE_xtask"));
        let output =
            xtask.args(args).current_dir(self.0.path()).env("PATH", path).output().unwrap();
        Outcome {
            success: output.status.success(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Runs the bundled suite on the ROCm backend.
    pub fn test(&self, args: &[&str]) -> Outcome {
        self.xtask(&[&["test", "--bundle=bundle.tar.gz", "--backend=rocm"], args].concat())
    }
}
