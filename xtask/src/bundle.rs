//! Bundles: the suite, the benchmark and `corral` in one archive, for a machine with no Rust.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::bench::BENCH;
use crate::cargo::{self, Build};
use crate::process;
use crate::ssh::Remote;
use crate::suite::{SUITE, Suite};

/// The archive's one top-level directory.
pub const DIRECTORY: &str = "corral-bundle";

/// What a bundle holds, as package and program.
const PROGRAMS: &[(&str, &str)] = &[(SUITE, SUITE), (BENCH, BENCH), ("corral-cli", "corral")];

const MANIFEST: &str = "bundle.json";
const VERSION: u32 = 1;

#[derive(Debug, clap::Args)]
#[command(after_help = "With --backend, the bundle is then run: here, or where --ssh says.")]
pub struct Pack {
    /// The archive to write [default: target/corral-bundle.tar.gz]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    build: Build,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    suite: Suite,
}

impl Pack {
    pub fn run(&self) -> Result<bool> {
        let should_run = self.suite.backend.is_some();
        if should_run {
            self.suite.prepare()?;
        }
        let default = || cargo::get_workspace_root().join(format!("target/{DIRECTORY}.tar.gz"));
        let archive = self.output.clone().unwrap_or_else(default);
        let bundle = Bundle::create(&self.build, &archive)?;
        println!("wrote {}", archive.display());
        if should_run {
            return bundle.run(&self.suite, &self.remote);
        }
        let commit =
            bundle.commit().map(|commit| format!(" --commit {commit}")).unwrap_or_default();
        println!("Unpack it on the GPU machine with `tar -xzf`, then run:");
        println!("  {DIRECTORY}/corral info");
        println!("  {DIRECTORY}/{SUITE} --device gpu --report report{commit}");
        if self.build.release {
            println!("  {DIRECTORY}/{BENCH} --device gpu");
        }
        Ok(true)
    }
}

#[derive(Debug, Deserialize, Serialize)]
struct Manifest {
    version: u32,
    commit: Option<String>,
}

/// An archive, with an unpacked copy.
#[derive(Debug)]
pub struct Bundle {
    archive: PathBuf,
    unpacked: TempDir,
    manifest: Manifest,
}

impl Bundle {
    pub fn create(build: &Build, archive: &Path) -> Result<Self> {
        if archive.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
            Self::open(archive).context("the output file is left unchanged")?;
        }
        let selection = PROGRAMS.iter().flat_map(|&(package, bin)| ["-p", package, "--bin", bin]);
        let binaries = build.build(&selection.collect::<Vec<_>>())?;

        let unpacked = tempfile::tempdir()?;
        let directory = unpacked.path().join(DIRECTORY);
        std::fs::create_dir(&directory)?;
        for (_, program) in PROGRAMS {
            std::fs::copy(binaries.get(program)?, directory.join(program))?;
        }
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            std::fs::copy(cargo::get_workspace_root().join(licence), directory.join(licence))?;
        }
        let manifest = Manifest { version: VERSION, commit: cargo::commit() };
        std::fs::write(directory.join(MANIFEST), serde_json::to_string_pretty(&manifest)?)?;

        let file = (archive.parent().map_or(Ok(()), std::fs::create_dir_all))
            .and_then(|()| File::create(archive))
            .with_context(|| format!("cannot write {}", archive.display()))?;
        process::run(make_tar_command(unpacked.path(), "-czf").arg(DIRECTORY).stdout(file))?;
        Ok(Self { archive: archive.to_owned(), unpacked, manifest })
    }

    pub fn open(archive: &Path) -> Result<Self> {
        let name = archive.display();
        let file = File::open(archive).with_context(|| format!("cannot read {name}"))?;
        let unpacked = tempfile::tempdir()?;
        let manifest: Manifest =
            process::run(make_tar_command(unpacked.path(), "-xzf").stdin(file))
                .and_then(|()| Ok(std::fs::read(unpacked.path().join(DIRECTORY).join(MANIFEST))?))
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .with_context(|| {
                    format!("{name} is not an archive made by `cargo xtask bundle`")
                })?;
        let version = manifest.version;
        ensure!(version == VERSION, "{name} has format {version}; this checkout reads {VERSION}");
        Ok(Self { archive: archive.to_owned(), unpacked, manifest })
    }

    pub fn archive(&self) -> &Path {
        &self.archive
    }

    /// The unpacked copy of one of its programs.
    pub fn get_program_path(&self, name: &str) -> PathBuf {
        self.unpacked.path().join(DIRECTORY).join(name)
    }

    /// The commit that the programs were built from.
    pub fn commit(&self) -> Option<&str> {
        self.manifest.commit.as_deref()
    }

    /// Runs the bundled suite on `remote`'s host, or here if it names none.
    pub fn run(&self, suite: &Suite, remote: &Remote) -> Result<bool> {
        match &remote.host {
            Some(host) => remote.run(host, self, suite),
            None => suite.run_here(&self.get_program_path(SUITE), self.commit()),
        }
    }
}

/// `tar` in `directory`, on a standard stream: it would read a file name with a colon as a host's.
pub fn make_tar_command(directory: &Path, mode: &str) -> Command {
    let mut tar = Command::new("tar");
    tar.current_dir(directory).args([mode, "-"]);
    tar
}
