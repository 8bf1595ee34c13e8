//! Finds one ROCm installation, and opens its libraries.
//!
//! Two HIP runtimes in a process crash it (<https://github.com/pytorch/pytorch/issues/141014>), so
//! a copy that is already loaded always wins, and every other library comes from beside the HIP
//! that was chosen.

pub(crate) mod diagnosis;
mod environment;
mod linux;
mod system;
mod version;
mod windows;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_vendor::loader::{Library, already_loaded};

pub(crate) use environment::Environment;
use linux::WSL_DRIVER;
use system::Location;
pub(crate) use system::{SYSTEM, require_ipc};
pub(crate) use version::RocmVersion;

/// The first release with `hipStreamBeginCaptureToGraph`.
const MIN_RELEASE: Release = (6, 2);

/// The releases that Corral runs on, for messages.
pub(crate) const SUPPORTED: &str = "ROCm 6.2 or later";

/// A library other than HIP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Component {
    Comgr,
    Hiprtc,
    Hsa,
    Rocblas,
    Hipblaslt,
    Miopen,
    Rccl,
}

/// Where the libraries beside one HIP are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Installation {
    directories: Vec<PathBuf>,
    /// Whether the dynamic linker found HIP, and so may find the rest: Spack and Nix give each
    /// library a prefix of its own.
    on_linker_path: bool,
    /// HIP's major and minor version, if the name of its file gives them.
    release: Option<Release>,
}

/// HIP's major and minor version.
pub(crate) type Release = (i32, i32);

impl Installation {
    /// Opens the first HIP in the order of [`System::search_order`](system::System::search_order).
    pub(crate) fn find(environment: &Environment) -> Result<(Self, Library)> {
        #[cfg(feature = "linked")]
        crate::linked::keep_linked();
        system::require_rocm()?;
        if let Some(hip) = open_loaded(SYSTEM.hip_prefix())? {
            return Ok((Self::from_hip_library(environment, &hip, true), hip));
        }
        let mut searched = String::new();
        for (label, location) in SYSTEM.search_order(environment) {
            let outcome = match &location {
                Location::Linker(names) => match open_by_name(names) {
                    Ok(hip) => return Ok((Self::from_hip_library(environment, &hip, true), hip)),
                    Err(reason) => reason,
                },
                Location::Directories(directories) => {
                    // HIP cannot be unloaded, so an old release is skipped based on its file name.
                    let mut too_old = None;
                    for file in find_files(directories, SYSTEM.hip_files()) {
                        match check_release(&file, parse_release_from_path(&file)) {
                            Ok(()) => return Self::open_file(environment, &file),
                            Err(error) => too_old = too_old.or(Some(error.to_string())),
                        }
                    }
                    let empty = directories.is_empty().then(|| "none found".to_owned());
                    too_old.or(empty).unwrap_or_else(|| format_paths(directories))
                }
            };
            _ = write!(searched, "\n  {label}: {outcome}");
        }
        Err(error!(
            NoDevice,
            "the HIP runtime ({}) was not found. Looked in:{searched}\n\
             Install {SUPPORTED}, or set CORRAL_ROCM_PATH to an installation, such as {}.",
            SYSTEM.hip_files().join(", "),
            SYSTEM.get_message_text().prefix
        ))
    }

    fn open_file(environment: &Environment, file: &Path) -> Result<(Self, Library)> {
        SYSTEM.preload_dependencies(file);
        let hip = Library::open(file).map_err(|reason| {
            error!(
                NoDevice,
                "{} did not load: {reason}. Repair that installation, or set CORRAL_ROCM_PATH to \
                 another.",
                file.display()
            )
        })?;
        Ok((Self::from_hip_library(environment, &hip, false), hip))
    }

    fn from_hip_library(environment: &Environment, hip: &Library, on_linker_path: bool) -> Self {
        let directory = hip.path().parent().unwrap_or(Path::new("/"));
        let mut directories = vec![directory.to_owned()];
        directories.extend(SYSTEM.other_directories(environment, directory));
        Self { directories, on_linker_path, release: parse_release_from_path(hip.path()) }
    }

    /// Under WSL, HSA opens its driver library by a bare name, which the linker may not know. Once
    /// the file is loaded, that name finds it.
    pub(crate) fn preload_wsl_driver(&self, environment: &Environment) {
        if environment.is_wsl() {
            let mut directories = self.directories.clone();
            directories.push(environment.system_path("opt/rocm/lib"));
            // If this fails, HIP sees no GPU, and the diagnosis names the library.
            _ = find_files(&directories, &[WSL_DRIVER]).next().map(|file| Library::open(&file));
        }
    }

    /// Opens the library that goes with this release of HIP. Its absence is `Unsupported`.
    ///
    /// `ask_hip` is the last resort, since even asking for its version starts HIP.
    pub(crate) fn open(
        &self,
        component: Component,
        ask_hip: impl Fn() -> Result<Release>,
    ) -> Result<Library> {
        SYSTEM.open(self, component, &|| self.release.map_or_else(&ask_hip, Ok))
    }
}

/// The copy of a library that the process already has.
fn open_loaded(file_name: &str) -> Result<Option<Library>> {
    match &already_loaded(file_name)[..] {
        [] => Ok(None),
        [path] => Library::open(path)
            .map(Some)
            .map_err(|reason| error!(NoDevice, "cannot reopen {}: {reason}", path.display())),
        copies => Err(error!(
            NoDevice,
            "this process has loaded several copies of {file_name}, which cannot work together: \
             {}. Make every part of the program use the same ROCm installation.",
            format_paths(copies)
        )),
    }
}

/// Asks the dynamic linker for HIP. The error says whether a file was there but unusable.
fn open_by_name(names: &[&str]) -> Result<Library, String> {
    let mut outcome = SYSTEM.get_message_text().not_by_name.to_owned();
    for name in names {
        match Library::open_if_present(Path::new(name)) {
            Ok(Some(hip)) => return Ok(hip),
            Ok(None) => {}
            Err(reason) => outcome = format!("{name} did not load: {reason}"),
        }
    }
    Err(outcome)
}

/// Those of `names` that exist, directory by directory.
fn find_files(
    directories: &[PathBuf],
    names: &[impl AsRef<Path>],
) -> impl Iterator<Item = PathBuf> {
    let files =
        directories.iter().flat_map(|directory| names.iter().map(|name| directory.join(name)));
    files.filter(|file| file.is_file())
}

/// Fails if the HIP in `file` is known to be older than Corral needs.
pub(crate) fn check_release(file: &Path, release: Option<Release>) -> Result<()> {
    let Some((major, minor)) = release.filter(|release| *release < MIN_RELEASE) else {
        return Ok(());
    };
    Err(error!(NoDevice, "{} is HIP {major}.{minor}, but Corral needs {SUPPORTED}", file.display()))
}

/// Follows the links to the real file, and reads the release from a name such as
/// `libamdhip64.so.7.2.53211`.
fn parse_release_from_path(hip: &Path) -> Option<Release> {
    let file = hip.canonicalize().ok()?;
    let mut numbers = file.file_name()?.to_str()?.strip_prefix("libamdhip64.so.")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn format_paths(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ")
}
