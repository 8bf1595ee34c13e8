//! Building the workspace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process;

/// The binding generator's package. It is slow to build, so only `cargo xtask bindgen` does.
pub const BINDGEN: &str = "xtask-bindgen";

/// How to build.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Building")]
pub struct Build {
    /// Build with optimisations.
    #[arg(long)]
    pub release: bool,
    /// Build for another platform, such as that of the machine named by --ssh.
    #[arg(long, value_name = "TRIPLE")]
    pub target: Option<String>,
}

impl Build {
    pub fn make_command(&self, subcommand: &str) -> Command {
        let mut cargo = make_command(subcommand);
        cargo.args(self.release.then_some("--release"));
        cargo.args(self.target.iter().map(|target| format!("--target={target}")));
        cargo
    }

    /// Builds what the arguments in `selection` select.
    pub fn build(&self, selection: &[&str]) -> Result<Binaries> {
        Binaries::build(self.make_command("build").args(selection))
    }
}

/// The programs that a build produced.
#[derive(Debug)]
pub struct Binaries(Vec<PathBuf>);

impl Binaries {
    /// Runs `cargo`, which is a `cargo build` command.
    pub fn build(cargo: &mut Command) -> Result<Self> {
        let messages = process::read(cargo.arg("--message-format=json-render-diagnostics"))?;
        let binaries = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|message| message["profile"]["test"] == false)
            .filter_map(|message| message["executable"].as_str().map(PathBuf::from));
        Ok(Self(binaries.collect()))
    }

    pub fn get(&self, name: &str) -> Result<&Path> {
        let binary = self.0.iter().find(|path| path.file_stem().is_some_and(|stem| stem == name));
        binary.map(PathBuf::as_path).with_context(|| format!("cargo built no program named {name}"))
    }
}

pub fn make_command(subcommand: &str) -> Command {
    command_for(&get_workspace_root().join("Cargo.toml"), subcommand)
}

/// A cargo command for the workspace of `manifest`.
pub fn command_for(manifest: &Path, subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand).arg("--manifest-path").arg(manifest);
    // These describe xtask itself. Build scripts that watch them would rerun at every change
    // between `cargo xtask test` and a plain `cargo test`.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

pub fn get_workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// The checkout's commit, marked `-dirty` if tracked files differ from it. `None` outside Git.
pub fn commit() -> Option<String> {
    let output = Command::new("git")
        .args(["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"])
        .current_dir(get_workspace_root())
        .stderr(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
