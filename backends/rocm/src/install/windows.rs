//! ROCm on Windows, as AMD's driver, its HIP SDK and pip install it.
//!
//! The driver puts HIP alone in System32. The SDK and the wheels have the other libraries too.

use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_vendor::loader::{Library, add_search_directory, list_entries, list_subdirectories};

use super::system::{Location, MessageText, System, find_pip_siblings};
use super::{Component, Environment, Installation, Release, find_files, format_paths};

/// Plain `amdhip64.dll` is older than 6.2.
const HIP_FILES: [&str; 2] = ["amdhip64_7.dll", "amdhip64_6.dll"];

pub(super) struct Windows;

impl System for Windows {
    fn hip_files(&self) -> &'static [&'static str] {
        &HIP_FILES
    }

    fn hip_prefix(&self) -> &'static str {
        "amdhip64"
    }

    fn directories_under(&self, prefix: &Path) -> Vec<PathBuf> {
        [vec![prefix.join("bin")], pip_directories(prefix)].concat()
    }

    fn default_locations(&self, environment: &Environment) -> Vec<(&'static str, Location)> {
        let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].map(|name| environment.path(name));
        let wheels = active.iter().flatten().flat_map(|prefix| pip_directories(prefix));
        let path = std::env::split_paths(environment.variable("PATH").unwrap_or_default());
        // System32 is on `PATH` too, and must come last.
        let system = environment.path("SYSTEMROOT").map(|root| root.join("System32"));
        let is_system = |directory: &Path| {
            system.as_ref().is_some_and(|path| path.as_os_str().eq_ignore_ascii_case(directory))
        };
        let on_path = path.filter(|directory| {
            let has_hip = HIP_FILES.iter().any(|name| directory.join(name).is_file());
            directory.is_absolute() && has_hip && !is_system(directory)
        });
        vec![
            ("the active Python environment", Location::Directories(wheels.collect())),
            ("the HIP SDK", Location::Directories(sdk_directories(environment))),
            ("PATH", Location::Directories(on_path.collect())),
            ("the program's directory and System32", Location::Linker(&HIP_FILES)),
        ]
    }

    fn other_directories(&self, environment: &Environment, hip_directory: &Path) -> Vec<PathBuf> {
        let is_complete = !list_entries(hip_directory, "hiprtc0").is_empty();
        if is_complete || environment.path("CORRAL_ROCM_PATH").is_some() {
            return find_pip_siblings(hip_directory, "bin");
        }
        sdk_directories(environment)
    }

    fn open(
        &self,
        installation: &Installation,
        component: Component,
        release: &dyn Fn() -> Result<Release>,
    ) -> Result<Library> {
        let file = find(&installation.directories, component, release)?;
        // In AMD's wheels, a DLL imports others from a sibling package's directory.
        installation.directories.iter().for_each(|directory| add_search_directory(directory));
        let open = |file: &Path| {
            let failed = |reason| error!(Unsupported, "{} did not load: {reason}", file.display());
            Library::open(file).map_err(failed)
        };
        // hipRTC opens its built-in headers by a bare name, which finds them once they are loaded.
        if component == Component::Hiprtc {
            let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let builtins = file.with_file_name(name.replace("hiprtc", "hiprtc-builtins"));
            if builtins.is_file() {
                open(&builtins)?;
            }
        }
        open(&file)
    }

    fn diagnose_driver(&self, _: &Environment) -> Option<String> {
        Some(
            "AMD's driver may be missing or older than this HIP, or this release may not support \
             the GPU; see what `hipInfo` lists."
                .into(),
        )
    }

    fn get_message_text(&self) -> MessageText {
        MessageText {
            prefix: r"C:\Program Files\AMD\ROCm\7.1",
            not_by_name: "none found",
            miopen_directories: [r".miopen\db", r".miopen\cache"],
        }
    }

    fn has_ipc(&self) -> bool {
        false
    }
}

/// The file of a library that goes with this release of HIP.
fn find(
    directories: &[PathBuf],
    component: Component,
    release: &dyn Fn() -> Result<Release>,
) -> Result<PathBuf> {
    // Some names hold the release, as `hiprtc0702.dll` does. The driver's HIP may be of a later minor
    // version than the SDK, so only the major one counts.
    let (numbered, plain): (_, &[&str]) = match component {
        Component::Comgr => {
            (Some("amd_comgr"), &["amd_comgr_3.dll", "amd_comgr_2.dll", "amd_comgr.dll"])
        }
        Component::Hiprtc => (Some("hiprtc"), &[]),
        Component::Rocblas => (None, &["rocblas.dll"]),
        Component::Hipblaslt => (None, &["libhipblaslt.dll", "hipblaslt.dll"]),
        Component::Miopen => (None, &["MIOpen.dll"]),
        Component::Hsa => return Err(error!(Unsupported, "ROCm for Windows has no HSA")),
        Component::Rccl => return Err(error!(Unsupported, "ROCm for Windows has no RCCL")),
    };
    let (major, minor) = release()?;
    let numbered = numbered.map(|name| format!("{name}{major:02}"));
    // Another major version's libraries would load a second HIP. A directory's hipRTC shows which it is.
    let mut compatible = directories.to_vec();
    compatible.retain(|directory| {
        list_dlls(directory, "hiprtc0").next().is_none()
            || list_dlls(directory, &format!("hiprtc{major:02}")).next().is_some()
    });
    let by_number = |prefix: &String| {
        compatible.iter().find_map(|directory| list_dlls(directory, prefix).next())
    };
    let found =
        numbered.as_ref().and_then(by_number).or_else(|| find_files(&compatible, plain).next());
    found.ok_or_else(|| {
        error!(
            Unsupported,
            "{} for HIP {major}.{minor} was not found in {}; install the HIP SDK {major} or AMD's \
             Python packages",
            numbered.map_or_else(|| plain[0].into(), |prefix| prefix + "*.dll"),
            format_paths(directories)
        )
    })
}

fn list_dlls(directory: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let is_dll =
        |file: &PathBuf| file.extension().is_some_and(|path| path.eq_ignore_ascii_case("dll"));
    list_entries(directory, prefix).into_iter().filter(is_dll)
}

/// The SDK that its installer named in `HIP_PATH`, and then the others from the newest.
fn sdk_directories(environment: &Environment) -> Vec<PathBuf> {
    let chosen = environment.path("HIP_PATH");
    let programs = environment.path("PROGRAMFILES");
    let mut others = programs
        .map_or_else(Vec::new, |path| list_subdirectories(&path.join("AMD").join("ROCm"), ""));
    others.retain(|sdk| Some(sdk) != chosen.as_ref());
    chosen.iter().chain(&others).map(|sdk| sdk.join("bin")).collect()
}

/// The directories of AMD's runtime wheels and of PyTorch's bundled copy, in a Python prefix.
fn pip_directories(prefix: &Path) -> Vec<PathBuf> {
    let site = prefix.join("Lib").join("site-packages");
    let wheels =
        list_subdirectories(&site, "_rocm_sdk_core").into_iter().map(|package| package.join("bin"));
    wheels.chain([site.join("torch").join("lib")]).filter(|directory| directory.is_dir()).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use corral_core::ErrorKind;

    use super::*;

    fn create_environment(
        files: &[&str],
        variables: &[(&str, &str)],
    ) -> (tempfile::TempDir, Environment) {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let variables = variables.iter().map(|(name, paths)| {
            let paths = paths.split(';').map(|path| root.path().join(path));
            (name.into(), std::env::join_paths(paths).unwrap())
        });
        let variables = variables.collect();
        let is_accessible = |_: &Path| true;
        let environment = Environment { variables, root: root.path().into(), is_accessible };
        (root, environment)
    }

    #[test]
    fn locations_are_searched_in_the_documented_order() {
        let wheel = "venv/Lib/site-packages/_rocm_sdk_core/bin";
        let (root, environment) = create_environment(
            &[
                &format!("{wheel}/a"),
                "AMD/ROCm/6.2/a",
                "AMD/ROCm/6.4/a",
                "AMD/ROCm/7.1/a",
                "app/amdhip64_6.dll",
                "windows/system32/amdhip64_7.dll",
            ],
            &[
                ("ROCM_PATH", "custom"),
                ("VIRTUAL_ENV", "venv"),
                ("HIP_PATH", "AMD/ROCm/6.4"),
                ("PROGRAMFILES", ""),
                ("SYSTEMROOT", "windows"),
                ("PATH", "windows/system32;git;app"),
            ],
        );
        let locations = Windows.search_order(&environment).into_iter();
        let order = locations.flat_map(|(_, location)| match location {
            Location::Linker(names) => vec![root.path().join(names[0])],
            Location::Directories(directories) => directories,
        });
        let sdks = ["AMD/ROCm/6.4/bin", "AMD/ROCm/7.1/bin", "AMD/ROCm/6.2/bin"];
        let expected =
            [&["custom/bin", "custom", wheel][..], &sdks, &["app", "amdhip64_7.dll"]].concat();
        let expected = expected.iter().map(|path| root.path().join(path));
        assert_eq!(Vec::from_iter(order), Vec::from_iter(expected));
    }

    #[test]
    fn the_drivers_hip_gets_the_libraries_of_an_sdk_of_its_major_version() {
        let (root, environment) = create_environment(
            &[
                "System32/amd_comgr_2.dll",
                "AMD/ROCm/6.2/bin/amd_comgr0602.dll",
                "AMD/ROCm/6.2/bin/hiprtc0602.dll",
                "AMD/ROCm/6.2/bin/rocblas.dll",
                "AMD/ROCm/7.1/bin/hiprtc0701.dll",
                "AMD/ROCm/7.1/bin/rocblas.dll",
                "AMD/ROCm/7.1/bin/MIOpen.dll",
            ],
            &[("PROGRAMFILES", "")],
        );
        let system = root.path().join("System32");
        let directories =
            [vec![system.clone()], Windows.other_directories(&environment, &system)].concat();
        let find = |component| find(&directories, component, &|| Ok((6, 4)));
        let sdk = root.path().join("AMD/ROCm/6.2/bin");
        assert_eq!(find(Component::Comgr).unwrap(), sdk.join("amd_comgr0602.dll"));
        assert_eq!(find(Component::Hiprtc).unwrap(), sdk.join("hiprtc0602.dll"));
        assert_eq!(find(Component::Rocblas).unwrap(), sdk.join("rocblas.dll"));
        for (component, text) in [
            (Component::Miopen, "MIOpen.dll for HIP 6.4 was not found"),
            (Component::Hsa, "has no HSA"),
            (Component::Rccl, "has no RCCL"),
        ] {
            let error = find(component).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains(text), "{error}");
        }
    }
}
