//! ROCm on Linux, as AMD, distributions and pip install it.

use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_vendor::loader::{Library, already_loaded, list_subdirectories};

use super::system::{Location, MessageText, System, find_pip_siblings};
use super::{Component, Environment, Installation, Release, find_files, format_paths, open_loaded};

const VERSIONED_HIP: [&str; 2] = ["libamdhip64.so.7", "libamdhip64.so.6"];
const PLAIN_HIP: &str = "libamdhip64.so";

/// Versioned names come first. AMD's pip packages have only those, and PyTorch's copy has only the
/// plain name.
const HIP_FILES: [&str; 3] = [VERSIONED_HIP[0], VERSIONED_HIP[1], PLAIN_HIP];

/// What HSA loads under WSL, in place of talking to `/dev/kfd`.
pub(super) const WSL_DRIVER: &str = "librocdxg.so";

pub(super) struct Linux;

impl System for Linux {
    fn hip_files(&self) -> &'static [&'static str] {
        &HIP_FILES
    }

    fn hip_prefix(&self) -> &'static str {
        PLAIN_HIP
    }

    fn directories_under(&self, prefix: &Path) -> Vec<PathBuf> {
        [library_directories(prefix), pip_directories(prefix)].concat()
    }

    fn default_locations(&self, environment: &Environment) -> Vec<(&'static str, Location)> {
        default_locations(environment)
    }

    fn preload_dependencies(&self, file: &Path) {
        // Load the HSA beside this HIP first, since a HIP built with no RUNPATH would get the
        // system's. A failure here shows up, with its reason, when HIP is loaded.
        let hsa = file.with_file_name("libhsa-runtime64.so.1");
        if hsa.is_file() && already_loaded("libhsa-runtime64.so").is_empty() {
            _ = Library::open(&hsa);
        }
    }

    fn other_directories(&self, _: &Environment, hip_directory: &Path) -> Vec<PathBuf> {
        find_pip_siblings(hip_directory, "lib")
    }

    fn open(
        &self,
        installation: &Installation,
        component: Component,
        release: &dyn Fn() -> Result<Release>,
    ) -> Result<Library> {
        let plain = component.file_name();
        if let Some(library) = open_loaded(plain)? {
            return Ok(library);
        }
        let release = release()?;
        let sonames = component.list_sonames(release);
        // Beside versioned files, the plain name is a link that may lead to another release.
        let file = (find_files(&installation.directories, &sonames).next()).or_else(|| {
            find_files(&installation.directories, &[plain]).find(|file| !is_versioned(file))
        });
        if let Some(file) = file {
            return Library::open(&file).map_err(|reason| {
                error!(Unsupported, "{} did not load: {reason}", file.display())
            });
        }
        let mut by_name = sonames.iter().filter(|_| installation.on_linker_path);
        by_name.find_map(|name| Library::open(Path::new(name)).ok()).ok_or_else(|| {
            error!(
                Unsupported,
                "{} was not found beside HIP {}.{} in {}; install it from the same ROCm release",
                sonames[0],
                release.0,
                release.1,
                format_paths(&installation.directories)
            )
        })
    }

    fn diagnose_driver(&self, environment: &Environment) -> Option<String> {
        diagnose_driver(environment)
    }

    fn get_message_text(&self) -> MessageText {
        MessageText {
            prefix: "/opt/rocm",
            not_by_name: "not on LD_LIBRARY_PATH or in the linker's cache",
            miopen_directories: [".config/miopen", ".cache/miopen"],
        }
    }

    fn has_ipc(&self) -> bool {
        true
    }
}

impl Component {
    fn file_name(self) -> &'static str {
        match self {
            Self::Comgr => "libamd_comgr.so",
            Self::Hiprtc => "libhiprtc.so",
            Self::Hsa => "libhsa-runtime64.so",
            Self::Rocblas => "librocblas.so",
            Self::Hipblaslt => "libhipblaslt.so",
            Self::Miopen => "libMIOpen.so",
            Self::Rccl => "librccl.so",
        }
    }

    /// The sonames that go with a release of HIP. Any other version would load a second HIP runtime
    /// as its dependency.
    fn list_sonames(self, (major, minor): Release) -> Vec<String> {
        let versions: &[i32] = match self {
            Self::Comgr if (major, minor) < (6, 4) => &[2],
            Self::Comgr => &[3, 2],
            Self::Hiprtc => &[major],
            Self::Rocblas => &[major - 2],
            Self::Hipblaslt | Self::Hsa | Self::Miopen | Self::Rccl => &[1],
        };
        versions.iter().map(|version| format!("{}.{version}", self.file_name())).collect()
    }
}

fn is_versioned(file: &Path) -> bool {
    file.canonicalize().is_ok_and(|real| real.extension().is_some_and(|end| end != "so"))
}

fn diagnose_driver(environment: &Environment) -> Option<String> {
    const GROUP_ADVICE: &str = "add the user to the group that owns it (`sudo usermod -aG render,video \
                        $USER`) and log in again.";
    const CONTAINER_ADVICE: &str = "a container needs `--device /dev/kfd --device /dev/dri`.";
    if environment.is_wsl() {
        return Some(format!(
            "This is WSL, where ROCm reaches the GPU through /dev/dxg. Install AMD's Windows driver \
             for WSL, install `amdrocm-wsl` or put {WSL_DRIVER} beside HIP, and set \
             HSA_ENABLE_DXG_DETECTION=1."
        ));
    }
    let kfd = environment.system_path("dev/kfd");
    if !kfd.exists() {
        return Some(format!(
            "There is no /dev/kfd, so the amdgpu driver is not loaded or there is no AMD GPU. \
             Try `sudo modprobe amdgpu`; {CONTAINER_ADVICE}"
        ));
    }
    if !(environment.is_accessible)(&kfd) {
        return Some(format!("This user has no permission on /dev/kfd: {GROUP_ADVICE}"));
    }
    let entries = environment.system_path("dev/dri").read_dir().into_iter().flatten().flatten();
    let nodes: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("renderD"))
        .collect();
    if nodes.is_empty() {
        return Some(format!("There is no /dev/dri/renderD*; {CONTAINER_ADVICE}"));
    }
    let usable = nodes.iter().any(|node| (environment.is_accessible)(&node.path()));
    (!usable).then(|| format!("This user has no permission on /dev/dri/renderD*: {GROUP_ADVICE}"))
}

fn default_locations(environment: &Environment) -> Vec<(&'static str, Location)> {
    let under = |prefixes: &[PathBuf]| {
        Location::Directories(
            prefixes.iter().flat_map(|prefix| library_directories(prefix)).collect(),
        )
    };
    let mut amd = vec![environment.system_path("opt/rocm")];
    amd.extend(list_subdirectories(&environment.system_path("opt"), "rocm-"));
    let system = ["usr/local", "usr"].map(|prefix| environment.system_path(prefix));
    let active =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(|name| environment.path(name));
    let user = environment.path("HOME").map(|home| home.join(".local"));
    let wheels = user.iter().chain(&system).flat_map(|prefix| pip_directories(prefix));

    let mut locations = vec![
        // These wheels were chosen for this GPU, and may be the only ones with its kernels.
        (
            "the active Python environment",
            Location::Directories(active.flat_map(|prefix| pip_directories(&prefix)).collect()),
        ),
        ("the dynamic linker's search", Location::Linker(&VERSIONED_HIP)),
        ("AMD's packages", under(&amd)),
        ("the distribution's packages", under(&system)),
    ];
    locations
        .extend(environment.path("CONDA_PREFIX").map(|prefix| ("CONDA_PREFIX", under(&[prefix]))));
    locations.extend([
        ("pip's other packages", Location::Directories(wheels.collect())),
        // Last, because it may be a distribution's HIP 5.
        ("the dynamic linker's search, with no version", Location::Linker(&[PLAIN_HIP])),
    ]);
    locations
}

/// A prefix's `lib`, and the rarer directories where they exist.
fn library_directories(prefix: &Path) -> Vec<PathBuf> {
    let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let others = ["lib64", &multiarch, "core/lib"].map(|directory| prefix.join(directory));
    // TheRock's packages may install `core-X.Y` with no `core` link to it.
    let releases = list_subdirectories(prefix, "core-").into_iter().map(|core| core.join("lib"));
    let others = others.into_iter().chain(releases).filter(|directory| directory.is_dir());
    [prefix.join("lib")].into_iter().chain(others).collect()
}

/// The directories of AMD's runtime wheels and of PyTorch's bundled copy, in a Python prefix.
fn pip_directories(prefix: &Path) -> Vec<PathBuf> {
    let pythons = list_subdirectories(&prefix.join("lib"), "python3");
    let sites = pythons
        .iter()
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    let packages = sites
        .flat_map(|site| [list_subdirectories(&site, "_rocm_sdk_core"), vec![site.join("torch")]]);
    packages.flatten().map(|package| package.join("lib")).filter(|lib| lib.is_dir()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_environment(directories: &[&str]) -> (tempfile::TempDir, Environment) {
        let root = tempfile::tempdir().unwrap();
        for directory in directories {
            std::fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        let variables = Default::default();
        let environment =
            Environment { variables, root: root.path().into(), is_accessible: |_| true };
        (root, environment)
    }

    fn list_search_order(environment: &Environment) -> Vec<String> {
        let locations =
            Linux.search_order(environment).into_iter().flat_map(|(_, location)| match location {
                Location::Linker(names) => vec![environment.system_path(names[0])],
                Location::Directories(directories) => directories,
            });
        locations
            .map(|path| path.strip_prefix(&environment.root).unwrap().display().to_string())
            .collect()
    }

    #[test]
    fn locations_are_searched_in_the_documented_order() {
        let wheel = "venv/lib/python3.12/site-packages/_rocm_sdk_core/lib";
        let (root, mut environment) = create_environment(&[
            "opt/rocm/core/lib",
            "opt/rocm/core-7.9/lib",
            "opt/rocm/core-10.1/lib",
            "opt/rocm-7.2.0",
            "opt/rocm-7.10.0",
            "usr/lib64",
            wheel,
        ]);
        for (name, value) in [("ROCM_PATH", "custom"), ("VIRTUAL_ENV", "venv")] {
            environment.variables.insert(name.into(), root.path().join(value).into());
        }
        let first = ["custom/lib", "custom", wheel, "libamdhip64.so.7", "opt/rocm/lib"];
        let cores = ["opt/rocm/core/lib", "opt/rocm/core-10.1/lib", "opt/rocm/core-7.9/lib"];
        let older = ["opt/rocm-7.10.0/lib", "opt/rocm-7.2.0/lib"];
        let rest = ["usr/local/lib", "usr/lib", "usr/lib64", "libamdhip64.so"];
        assert_eq!(list_search_order(&environment), [&first[..], &cores, &older, &rest].concat());

        environment.variables.insert("CORRAL_ROCM_PATH".into(), root.path().join("only").into());
        assert_eq!(list_search_order(&environment), ["only/lib", "only"]);
    }

    #[test]
    fn a_runtime_wheel_leads_to_the_library_wheels() {
        let (root, _) =
            create_environment(&["_rocm_sdk_core/lib", "_rocm_sdk_libraries_gfx94X/lib", "x/lib"]);
        let libraries = root.path().join("_rocm_sdk_libraries_gfx94X/lib");
        assert_eq!(find_pip_siblings(&root.path().join("_rocm_sdk_core/lib"), "lib"), [libraries]);
        assert!(find_pip_siblings(&root.path().join("x/lib"), "lib").is_empty());
    }
}
