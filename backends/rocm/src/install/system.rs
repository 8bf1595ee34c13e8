//! What differs between the operating systems that have ROCm.
//!
//! Both implementations are compiled everywhere, so that each is tested on any host.

use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_vendor::loader::{Library, is_named, list_subdirectories};

use super::linux::Linux;
use super::windows::Windows;
use super::{Component, Environment, Installation, Release};

/// The implementation for the host. It is valid only if [`require_rocm`] succeeds.
pub(crate) const SYSTEM: &dyn System = if cfg!(windows) { &Windows } else { &Linux };

pub(super) fn require_rocm() -> Result<()> {
    let exists = cfg!(any(target_os = "linux", windows));
    ensure!(exists, NoDevice, "ROCm exists only for Linux and Windows");
    Ok(())
}

pub(crate) fn require_ipc() -> Result<()> {
    ensure!(SYSTEM.has_ipc(), Unsupported, "on ROCm, sharing with another process needs Linux");
    Ok(())
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Location {
    Directories(Vec<PathBuf>),
    /// Wherever the dynamic linker looks for these files.
    Linker(&'static [&'static str]),
}

/// The parts of messages that depend on the operating system.
pub(crate) struct MessageText {
    /// An example of an installation's directory.
    pub(crate) prefix: &'static str,
    /// The message for when [`Location::Linker`] finds no HIP.
    pub(crate) not_by_name: &'static str,
    /// MIOpen's database and its cache, under the user's home.
    pub(crate) miopen_directories: [&'static str; 2],
}

pub(crate) trait System {
    /// The names of HIP's file, the best first.
    fn hip_files(&self) -> &'static [&'static str];

    /// How the file name of any HIP starts.
    fn hip_prefix(&self) -> &'static str;

    /// Where an installation or a Python environment at `prefix` keeps HIP.
    fn directories_under(&self, prefix: &Path) -> Vec<PathBuf>;

    /// The locations that are searched after those that the user set.
    fn default_locations(&self, environment: &Environment) -> Vec<(&'static str, Location)>;

    /// Loads the libraries that must be loaded before the HIP in `file`.
    fn preload_dependencies(&self, _file: &Path) {}

    /// Where the libraries are that go with the HIP in `hip_directory`, and are not beside it.
    fn other_directories(&self, environment: &Environment, hip_directory: &Path) -> Vec<PathBuf>;

    /// As [`Installation::open`]. `release` may start HIP.
    fn open(
        &self,
        installation: &Installation,
        component: Component,
        release: &dyn Fn() -> Result<Release>,
    ) -> Result<Library>;

    /// Why the driver may show HIP no GPU, and what to do about it.
    fn diagnose_driver(&self, environment: &Environment) -> Option<String>;

    fn get_message_text(&self) -> MessageText;

    /// Whether memory and events can be shared with other processes.
    fn has_ipc(&self) -> bool;

    /// The locations to search for HIP, in order, each with a label for error messages.
    fn search_order(&self, environment: &Environment) -> Vec<(&'static str, Location)> {
        let named = |prefix: PathBuf| {
            // An absolute path stays right when the process changes its directory.
            let prefix = std::path::absolute(&prefix).unwrap_or(prefix);
            Location::Directories([self.directories_under(&prefix), vec![prefix]].concat())
        };
        // This variable selects one installation, with no fallback.
        if let Some(prefix) = environment.path("CORRAL_ROCM_PATH") {
            return vec![("CORRAL_ROCM_PATH, which rules out all other places", named(prefix))];
        }
        let chosen = environment.path("ROCM_PATH").map(|prefix| ("ROCM_PATH", named(prefix)));
        chosen.into_iter().chain(self.default_locations(environment)).collect()
    }
}

/// AMD's wheels keep rocBLAS and MIOpen in packages beside the one that holds HIP.
pub(super) fn find_pip_siblings(hip_directory: &Path, directory: &str) -> Vec<PathBuf> {
    let package = hip_directory.parent().filter(|package| is_named(package, "_rocm_sdk_core"));
    let Some(site) = package.and_then(Path::parent) else { return Vec::new() };
    list_subdirectories(site, "_rocm_sdk_libraries")
        .iter()
        .map(|package| package.join(directory))
        .collect()
}
