//! What differs between operating systems: the names and locations of NVIDIA's libraries, and
//! advice.

use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_vendor::loader::{list_entries, list_subdirectories};

use crate::error::error;

/// A value, so that tests on one system can ask about another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum System {
    Linux,
    Windows,
    /// A system that has no NVIDIA driver.
    Other,
}

impl System {
    pub const HOST: Self = match (cfg!(target_os = "linux"), cfg!(windows)) {
        (true, _) => Self::Linux,
        (_, true) => Self::Windows,
        _ => Self::Other,
    };

    pub fn require_cuda(self) -> Result<()> {
        match self {
            Self::Other => Err(error!(NoDevice, "CUDA exists only for Linux and Windows")),
            _ => Ok(()),
        }
    }

    pub fn driver_file_name(self) -> String {
        if self == Self::Windows { "nvcuda.dll" } else { "libcuda.so.1" }.into()
    }

    /// The file of a library such as `cublas` or `cudnn_ops`.
    pub fn library_file_name(self, library: &str, major: i32) -> String {
        match (self, library) {
            (Self::Windows, "nvrtc") => format!("nvrtc64_{major}0_0.dll"),
            (Self::Windows, _) => format!("{library}64_{major}.dll"),
            _ => format!("lib{library}.so.{major}"),
        }
    }

    pub fn nvrtc_builtins(self, major: i32, minor: i32) -> String {
        match self {
            Self::Windows => format!("nvrtc-builtins64_{major}{minor}.dll"),
            _ => format!("libnvrtc-builtins.so.{major}.{minor}"),
        }
    }

    /// The file in which to look up the functions of the cuBLASLt that `cublas` has loaded.
    pub fn cublaslt_path(self, cublas: &Path, major: i32) -> PathBuf {
        match self {
            // A bare name finds the loaded copy.
            Self::Windows => self.library_file_name("cublasLt", major).into(),
            // A lookup in a library also searches its dependencies.
            _ => cublas.into(),
        }
    }

    pub fn nccl_file_name(self) -> Result<String> {
        match self {
            Self::Linux => Ok(self.library_file_name("nccl", 2)),
            _ => Err(error!(Unsupported, "collectives need NCCL, which exists only for Linux")),
        }
    }

    /// The directories to search, given the paths in each variable. The empty path is the system's loader.
    pub fn list_search_directories(self, paths: impl Fn(&str) -> Vec<PathBuf>) -> Vec<PathBuf> {
        let toolkits = [paths("CUDA_PATH"), paths("CUDA_HOME")].concat();
        let chosen = paths("CORRAL_CUDA_PATH");
        let loader = vec![PathBuf::new()];
        match self {
            Self::Linux => {
                let toolkits =
                    toolkits.iter().flat_map(|path| [path.join("lib64"), path.join("lib")]);
                let usual = vec!["/usr/local/cuda/lib64".into()];
                [chosen, paths("LD_LIBRARY_PATH"), toolkits.collect(), loader, usual].concat()
            }
            Self::Windows => {
                let bins = |roots: Vec<PathBuf>| {
                    roots.iter().flat_map(|root| with_x64(root.join("bin"))).collect()
                };
                // `PATH` is long, and an error lists every directory that was searched.
                let mut on_path = paths("PATH");
                on_path.retain(|directory| {
                    let has = |start| !list_entries(directory, start).is_empty();
                    directory.is_absolute()
                        && ["nvrtc64", "cublas64", "cudnn64"].into_iter().any(has)
                });
                let installed = paths("ProgramFiles").into_iter().flat_map(|programs| {
                    list_subdirectories(
                        &programs.join("NVIDIA GPU Computing Toolkit").join("CUDA"),
                        "v",
                    )
                });
                [chosen, bins(toolkits), loader, on_path, bins(installed.collect())].concat()
            }
            Self::Other => Vec::new(),
        }
    }

    /// Where cuDNN's own installer puts its builds for one major version of CUDA.
    pub fn cudnn_directories(self, program_files: &Path, toolkit: i32) -> Vec<PathBuf> {
        if self != Self::Windows {
            return Vec::new();
        }
        let releases = list_subdirectories(&program_files.join("NVIDIA").join("CUDNN"), "v9");
        let builds =
            |release: &PathBuf| list_subdirectories(&release.join("bin"), &format!("{toolkit}."));
        releases.iter().flat_map(builds).flat_map(with_x64).collect()
    }

    /// The toolkit or Python package that `library` is part of.
    pub fn find_root(self, library: &Path) -> Option<&Path> {
        let directory = library.parent()?;
        let is_nested = self == Self::Windows && !directory.ends_with("bin");
        directory.ancestors().nth(if is_nested { 2 } else { 1 })
    }

    pub fn no_device_advice(self) -> &'static str {
        match self {
            Self::Linux => {
                "check that nvidia-smi lists one, and that this user may open /dev/nvidia*"
            }
            _ => "check that nvidia-smi lists one",
        }
    }
}

/// CUDA 13 moved its DLLs into a directory `x64`.
fn with_x64(directory: PathBuf) -> impl Iterator<Item = PathBuf> {
    Some(directory.join("x64")).filter(|x64| x64.is_dir()).into_iter().chain([directory])
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn create_files(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        root
    }

    #[test]
    fn windows_is_searched_in_the_documented_order() {
        let old = "NVIDIA GPU Computing Toolkit/CUDA/v12.8/bin";
        let new = "NVIDIA GPU Computing Toolkit/CUDA/v13.0/bin";
        let in_old = format!("{old}/a");
        let x64 = format!("{new}/x64");
        let root =
            create_files(&[&in_old, &format!("{x64}/a"), "torch/cublas64_12.dll", "git/git.exe"]);
        let under =
            |names: &[&str]| Vec::from_iter(names.iter().map(|path| root.path().join(path)));
        let directories = System::Windows.list_search_directories(|name| match name {
            "CORRAL_CUDA_PATH" => under(&["custom"]),
            "CUDA_PATH" => under(&["kit"]),
            "PATH" => under(&["git", "torch"]),
            "ProgramFiles" => under(&[""]),
            _ => Vec::new(),
        });
        let first = under(&["custom", "kit/bin"]);
        let last = under(&["torch", &x64, new, old]);
        assert_eq!(directories, [first, vec![PathBuf::new()], last].concat());
    }

    #[test]
    fn only_the_cudnn_for_the_toolkit_in_use_is_offered() {
        let root = create_files(&["NVIDIA/CUDNN/v9.8/bin/12.8/a", "NVIDIA/CUDNN/v9.8/bin/13.0/a"]);
        let expected = root.path().join("NVIDIA/CUDNN/v9.8/bin/12.8");
        assert_eq!(System::Windows.cudnn_directories(root.path(), 12), [expected]);
    }

    #[test]
    fn a_library_leads_to_its_toolkit_in_each_layout() {
        for (system, library) in [
            (System::Linux, "kit/lib64/a.so"),
            (System::Windows, "kit/bin/a.dll"),
            (System::Windows, "kit/bin/x64/a.dll"),
        ] {
            assert_eq!(system.find_root(library.as_ref()), Some(Path::new("kit")));
        }
    }
}
