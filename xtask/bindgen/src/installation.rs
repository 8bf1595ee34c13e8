//! An installation of ROCm or CUDA, and bindgen's view of its headers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bindgen::EnumVariation;
use object::{Object, ObjectSymbol};

use crate::library::{Library, Platform};

#[derive(Debug)]
pub struct Installation {
    pub platform: Platform,
    /// The major and minor version of HIP or CUDA, as in `7.2`.
    pub release: String,
    /// The directories that hold `include` and `lib`. NVIDIA's Python packages make several.
    prefixes: Vec<PathBuf>,
}

impl Installation {
    /// Accepts a prefix such as `/opt/rocm` or `/usr/local/cuda`, the root of a system with ROCm under
    /// `usr`, or a directory that pip has installed NVIDIA's packages in.
    pub fn open(root: &Path) -> Result<Self> {
        let root = std::path::absolute(root)?;
        for prefix in [root.clone(), root.join("usr")] {
            if let Ok(header) = std::fs::read_to_string(prefix.join("include/hip/hip_version.h")) {
                let part = |name| parse_define(&header, &format!("HIP_VERSION_{name}"));
                let release = format!("{}.{}", part("MAJOR")?, part("MINOR")?);
                return Ok(Self { platform: Platform::Rocm, release, prefixes: vec![prefix] });
            }
        }
        let mut prefixes = list_directory(&root.join("nvidia"));
        prefixes.push(root.clone());
        let read = |prefix: &PathBuf| std::fs::read_to_string(prefix.join("include/cuda.h")).ok();
        let Some(header) = prefixes.iter().find_map(read) else {
            bail!(
                "{} has neither include/hip/hip_version.h nor include/cuda.h; \
                 xtask/bindgen/README.md says how to get the headers",
                root.display()
            );
        };
        let version = parse_define(&header, "CUDA_VERSION")?;
        let release = format!("{}.{}", version / 1000, version % 1000 / 10);
        Ok(Self { platform: Platform::Cuda, release, prefixes })
    }

    /// The platform and its release, as in `ROCm 7.2`.
    pub fn name(&self) -> String {
        format!("{} {}", self.platform.name(), self.release)
    }

    /// The libraries that Corral opens in this release.
    pub fn libraries(&self) -> impl Iterator<Item = &'static Library> {
        let is_rocm_6 = self.platform == Platform::Rocm && self.release.starts_with("6.");
        self.platform.libraries().filter(move |library| library.in_rocm_6 || !is_rocm_6)
    }

    /// The symbols that a library defines, read without loading it. `None` if the library comes with
    /// the driver and the installation has no stub of it.
    pub fn exports(&self, library: &Library) -> Result<Option<BTreeSet<String>>> {
        let name = format!("{}.so", library.file_stem);
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let directories = ["lib", "lib64", &multiarch, "lib/stubs", "lib64/stubs"];
        let directories = self
            .prefixes
            .iter()
            .flat_map(|prefix| directories.map(|directory| prefix.join(directory)));
        // Python packages have only the versioned name.
        let library_path =
            directories.flat_map(|directory| list_directory(&directory)).find(|path| {
                path.file_name()
                    .is_some_and(|file_name| file_name.to_string_lossy().starts_with(&name))
                    && path.is_file()
            });
        let Some(path) = library_path else {
            ensure!(library.comes_with_driver, "this {} has no {name}", self.name());
            return Ok(None);
        };
        // These files run to gigabytes, so only their tables are read.
        let data = object::ReadCache::new(std::fs::File::open(&path)?);
        let file = object::File::parse(&data)
            .with_context(|| format!("{} is not a shared library", path.display()))?;
        let defined = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        Ok(Some(defined.filter_map(|symbol| symbol.name().ok().map(str::to_owned)).collect()))
    }

    /// Runs bindgen over one library's headers.
    pub fn parse(&self, library: &Library) -> Result<syn::File> {
        let scratch = tempfile::tempdir()?;
        let includes = match self.platform {
            Platform::Rocm => vec![self.link_rocm_headers(scratch.path())?],
            Platform::Cuda => self.prefixes.iter().map(|prefix| prefix.join("include")).collect(),
        };
        // NVIDIA's enum constants are free items, as in C. ROCm's are associated with their type.
        let is_global = library.generated_from == Platform::Cuda;
        let source: String = library.headers.iter().map(|h| format!("#include <{h}>\n")).collect();
        let mut builder = bindgen::builder()
            .header_contents("wrapper.h", &source)
            .clang_args((self.platform == Platform::Rocm).then_some("-D__HIP_PLATFORM_AMD__"))
            .clang_args(includes.iter().map(|directory| format!("-I{}", directory.display())))
            .clang_args(library.clang_args)
            .use_core()
            .generate_comments(false)
            .derive_default(true)
            // Newer releases return codes that these headers lack, which a Rust enum can't hold.
            .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global })
            .prepend_enum_name(!is_global)
            .formatter(bindgen::Formatter::None);
        for entry in library.allowlist()? {
            builder = builder.allowlist_item(entry);
        }
        for name in library.hip_types {
            builder = builder.blocklist_type(name);
        }
        let bindings = builder
            .generate()
            .with_context(|| format!("bindgen failed on {}", library.headers.join(", ")))?;
        Ok(syn::parse_file(&bindings.to_string())?)
    }

    /// Links ROCm's headers alone into `include`, and returns it. A distribution keeps them beside a
    /// C library that the host's libclang may be too old to read.
    fn link_rocm_headers(&self, include: &Path) -> Result<PathBuf> {
        let installed = self.prefixes[0].join("include");
        for header in self.libraries().flat_map(|library| library.headers) {
            let directory = Path::new(header).parent().unwrap_or(Path::new(header));
            let link = include.join(directory);
            if !link.is_symlink() {
                #[cfg(unix)]
                std::os::unix::fs::symlink(installed.join(directory), link)?;
                #[cfg(windows)]
                std::os::windows::fs::symlink_dir(installed.join(directory), link)?;
            }
        }
        Ok(include.to_owned())
    }
}

/// The number that `header` defines `name` as.
fn parse_define(header: &str, name: &str) -> Result<u32> {
    let start = format!("#define {name} ");
    let value = header.lines().find_map(|line| line.strip_prefix(&start)?.trim().parse().ok());
    value.with_context(|| format!("the headers do not define {name}"))
}

/// A directory's entries, sorted. A missing directory has none.
fn list_directory(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_recognised_by_its_headers() {
        let hip = "#define HIP_VERSION_MAJOR 6\n#define HIP_VERSION_MINOR 4\n";
        for (path, text, name) in [
            ("usr/include/hip/hip_version.h", hip, Some("ROCm 6.4")),
            ("include/cuda.h", "#define CUDA_VERSION 12040\n", Some("CUDA 12.4")),
            ("nvidia/cu13/include/cuda.h", "#define CUDA_VERSION 13000\n", Some("CUDA 13.0")),
            ("include/other.h", "", None),
        ] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            assert_eq!(
                Installation::open(root.path())
                    .ok()
                    .map(|installation| installation.name())
                    .as_deref(),
                name
            );
        }
    }
}
