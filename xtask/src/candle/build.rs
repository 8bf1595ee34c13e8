//! Builds the published candle crates' tests, in a workspace under `target/candle`.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{cargo, process};

const VERSION: &str = "0.11.1";
const CRATES: [&str; 2] = ["candle-core", "candle-nn"];

/// The programs' targets: the `tests` directories of both crates, and candle-core's unit tests.
const TARGETS: [&str; 2] = ["candle_tests", "candle_core"];

/// The test programs, in the order of [`TARGETS`].
#[derive(Debug)]
pub struct Programs(pub Vec<PathBuf>);

impl Programs {
    pub fn build(release: bool, feature: &str) -> Result<Self> {
        let root = cargo::get_workspace_root().join("target/candle");
        let workspace = root.join("workspace");
        for (name, source) in CRATES.iter().zip(fetch_crates(&root.join("fetch"))?) {
            copy_crate(&source, &workspace.join(name))?;
        }
        write_if_changed(&workspace.join("Cargo.toml"), include_bytes!("workspace.toml"))?;
        write_if_changed(&workspace.join("tests.rs"), include_bytes!("tests.rs.in"))?;
        // That lock pins candle's dependencies too. Cargo fits the copy to this workspace.
        let lock = read_file(&cargo::get_workspace_root().join("crates/candle/models/Cargo.lock"))?;
        let copy = workspace.join("Cargo.lock");
        let seed = workspace.join("seed.lock");
        if !fs::read(&seed).is_ok_and(|seed| seed == lock) {
            write_if_changed(&copy, &lock)?;
            write_if_changed(&seed, &lock)?;
        }

        let mut cargo = cargo_in(&workspace, "build");
        cargo.args(["--workspace", "--tests", "--features", feature]);
        cargo.args(release.then_some("--release")).arg("--target-dir").arg(root.join("build"));
        let messages = process::read(cargo.arg("--message-format=json-render-diagnostics"))?;
        let messages: Vec<Value> =
            messages.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let program = |target: &str| {
            let mut built = messages.iter().filter(|message| message["target"]["name"] == target);
            let path = built.find_map(|message| message["executable"].as_str());
            path.map(PathBuf::from).with_context(|| format!("cargo built no tests for {target}"))
        };
        TARGETS.into_iter().map(program).collect::<Result<_>>().map(Self)
    }

    /// The programs that [`carry`](Self::carry) put in `directory`.
    pub fn open_exported(directory: &Path) -> Result<Self> {
        let program = |target| {
            let path = std::path::absolute(program_in(directory, target))?;
            ensure!(
                path.is_file(),
                "{} is missing; `cargo xtask candle --carry` makes it",
                path.display()
            );
            Ok(path)
        };
        TARGETS.into_iter().map(program).collect::<Result<_>>().map(Self)
    }

    /// Copies them to `directory`, with this program to run them.
    pub fn carry(&self, directory: &Path) -> Result<()> {
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot make {}", directory.display()))?;
        let current_exe = std::env::current_exe()?;
        for (from, name) in self.0.iter().zip(TARGETS).chain([(&current_exe, "xtask")]) {
            let to = program_in(directory, name);
            let read_magic = |path: &Path| {
                let mut magic = [0; 2];
                fs::File::open(path)?.read_exact(&mut magic).map(|()| magic)
            };
            ensure!(
                !to.exists() || read_magic(&to).ok() == Some(read_magic(from)?),
                "{} exists and is not an executable",
                to.display()
            );
            fs::copy(from, &to).with_context(|| format!("cannot write {}", to.display()))?;
        }
        Ok(())
    }
}

fn program_in(directory: &Path, name: &str) -> PathBuf {
    directory.join(name).with_extension(std::env::consts::EXE_EXTENSION)
}

fn cargo_in(directory: &Path, subcommand: &str) -> Command {
    cargo::command_for(&directory.join("Cargo.toml"), subcommand)
}

/// Has Cargo download the crates, and returns the directories that it unpacked them in.
fn fetch_crates(directory: &Path) -> Result<Vec<PathBuf>> {
    let dependencies = CRATES.map(|name| format!("{name} = \"={VERSION}\"\n")).concat();
    let package = "[workspace]\n[package]\nname = \"fetch\"\nedition = \"2024\"\n";
    write_if_changed(
        &directory.join("Cargo.toml"),
        format!("{package}[dependencies]\n{dependencies}").as_bytes(),
    )?;
    write_if_changed(&directory.join("src/lib.rs"), b"")?;
    let metadata = process::read(cargo_in(directory, "metadata").arg("--format-version=1"))?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let source = |name: &str| {
        let package =
            metadata["packages"].as_array()?.iter().find(|package| package["name"] == name)?;
        Some(Path::new(package["manifest_path"].as_str()?).parent()?.to_owned())
    };
    let sources =
        CRATES.map(|name| source(name).with_context(|| format!("cargo fetched no {name}")));
    sources.into_iter().collect()
}

/// Copies a crate. Only its manifest changes.
fn copy_crate(from: &Path, to: &Path) -> Result<()> {
    let manifest = String::from_utf8(read_file(&from.join("Cargo.toml"))?)?;
    write_if_changed(&to.join("Cargo.toml"), library_only(&manifest).as_bytes())?;
    ["src", "tests"].iter().try_for_each(|part| copy_directory(&from.join(part), &to.join(part)))
}

/// A published manifest without its other targets, and what only examples and benchmarks need.
fn library_only(manifest: &str) -> String {
    const DROPPED: [&str; 3] = ["[[", "[dev-dependencies.clap]", "[dev-dependencies.criterion]"];
    let mut is_kept = true;
    let retained_lines = manifest.split_inclusive('\n').filter(|line| {
        if line.starts_with('[') {
            is_kept = !DROPPED.iter().any(|start| line.starts_with(start));
        }
        is_kept
    });
    retained_lines.collect()
}

fn copy_directory(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).with_context(|| format!("cannot read {}", from.display()))? {
        let entry = entry?;
        let from = entry.path();
        let to = to.join(entry.file_name());
        if from.is_dir() {
            copy_directory(&from, &to)?
        } else {
            write_if_changed(&to, &read_file(&from)?)?
        }
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Leaves a file alone if it is right already, so that Cargo does not rebuild it.
fn write_if_changed(path: &Path, bytes: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(path, bytes))
        .with_context(|| format!("cannot write {}", path.display()))
}
