//! Tensile, which has rocBLAS's GEMM kernels. rocBLAS aborts the process if it finds none for the GPU,
//! so they are looked for first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use corral_core::Result;
use corral_dialect::amd::Family;
use corral_vendor::loader::list_subdirectories;

use crate::code_object::Target;
use crate::install::{Environment, Release};

const VARIABLE: &str = "ROCBLAS_TENSILE_LIBPATH";

/// Fails unless the rocBLAS at `library` will find kernels for `target`.
pub(super) fn check(environment: &Environment, library: &Path, target: &Target) -> Result<()> {
    let base = environment
        .variable(VARIABLE)
        .map_or_else(|| find_default_directory(library), PathBuf::from);
    let outcome = check_catalog(&base, target.processor(), target);
    // rocBLAS uses the `-strict` kernel library for some revisions of a GPU, and no API says which.
    // If only that library is installed, assume that this GPU is such a revision.
    let strict = format!("{}-strict", target.processor());
    if base.join(&strict).is_dir() {
        outcome.or(check_catalog(&base, &strict, target))
    } else {
        outcome
    }
}

/// Whether the hipBLASLt at `library` has kernels for `target`. It lays them out as rocBLAS does.
pub(super) fn has_hipblaslt_kernels(
    environment: &Environment,
    library: &Path,
    target: &Target,
) -> bool {
    let override_path = environment.path("HIPBLASLT_TENSILE_LIBPATH");
    let base = override_path.unwrap_or_else(|| library.with_file_name("hipblaslt/library"));
    check_catalog(&base, target.processor(), target).is_ok()
}

/// Looks in the first of rocBLAS's directories that exists: that for the XNACK mode, the processor's
/// own, or `base`.
fn check_catalog(base: &Path, processor: &str, target: &Target) -> Result<()> {
    let mode = target.get_feature("xnack").map(|on| if on { '+' } else { '-' });
    let names = mode.map(|mode| format!("{processor}-xnack{mode}")).into_iter();
    let mut directories = names.chain([processor.to_owned()]).map(|name| base.join(name));
    let directory =
        directories.find(|directory| directory.is_dir()).unwrap_or_else(|| base.to_owned());
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let files: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let supported = list_processors(&files);
    ensure!(
        supported.contains(processor),
        Unsupported,
        "rocBLAS has no kernels for {processor} in {} (it has: {}). Install a rocBLAS that was \
         built for this GPU, or set {VARIABLE} to a directory with its kernels.",
        directory.display(),
        if supported.is_empty() { "none".to_owned() } else { Vec::from_iter(supported).join(", ") }
    );
    Ok(())
}

/// Whether rocBLAS passes GEMMs to hipBLASLt, and not to Tensile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Forwarding {
    Never,
    /// Some releases do so for some types.
    Possible,
    ByDefault,
}

impl Forwarding {
    pub(super) fn detect(environment: &Environment, hip: Release, family: Option<Family>) -> Self {
        use Family::{Cdna3, Cdna4, Cdna5, Rdna4, Rdna4m, Rdna35};
        match (environment.variable("ROCBLAS_USE_HIPBLASLT"), family) {
            (Some(setting), _) if setting == "0" => Self::Never,
            (Some(_), _) | (_, None | Some(Cdna4 | Cdna5 | Rdna4m | Rdna4)) => Self::ByDefault,
            (_, Some(Cdna3 | Rdna35)) if hip > (7, 2) => Self::Possible,
            _ => Self::Never,
        }
    }
}

/// The directory that rocBLAS would choose. Debian's packages put a version in its name.
fn find_default_directory(library: &Path) -> PathBuf {
    let directory = library.parent().unwrap_or(Path::new("/"));
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let major = name.split('.').nth(2).unwrap_or_default();
    let versioned = list_subdirectories(&directory.join("rocblas"), major).into_iter();
    let upstream = [
        "../../Tensile/library",
        "library",
        "../rocblas/library",
        "../Tensile/library",
        "rocblas/library",
    ];
    let mut candidates = upstream
        .iter()
        .map(|path| directory.join(path))
        .chain(versioned.map(|v| v.join("library")));
    candidates.find(|path| path.exists()).unwrap_or_else(|| directory.join("rocblas/library"))
}

/// The processors that have their own Tensile library file, or a code object beside a library file
/// that all share.
fn list_processors(files: &[String]) -> BTreeSet<&str> {
    if files.iter().any(|file| file.starts_with("TensileLibrary.")) {
        let words = files.iter().flat_map(|file| file.split(['_', '-', '.']));
        return words.filter(|word| word.starts_with("gfx")).collect();
    }
    let indexes = files.iter().filter(|file| file.contains(".dat") || file.contains(".yaml"));
    let names = indexes.filter_map(|file| file.split_once('.')?.0.strip_prefix("TensileLibrary_"));
    names.map(|name| name.trim_start_matches("lazy_")).filter(|n| n.starts_with("gfx")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forwarding_follows_the_variable_the_gpu_and_the_release() {
        for (variable, hip, processor, expected) in [
            (None, (7, 2), "gfx942", Forwarding::Never),
            (None, (7, 17), "gfx90a", Forwarding::Never),
            (None, (7, 17), "gfx1100", Forwarding::Never),
            (Some("0"), (7, 9), "gfx950", Forwarding::Never),
            (None, (7, 3), "gfx942", Forwarding::Possible),
            (None, (7, 2), "gfx950", Forwarding::ByDefault),
            (None, (6, 4), "gfx1201", Forwarding::ByDefault),
            (None, (7, 17), "gfx1170", Forwarding::ByDefault),
            (Some("1"), (7, 2), "gfx942", Forwarding::ByDefault),
        ] {
            let variables = variable.map(|value| ("ROCBLAS_USE_HIPBLASLT".into(), value.into()));
            let variables = variables.into_iter().collect();
            let environment = Environment { variables, root: "/".into(), is_accessible: |_| true };
            let family = Target::parse(processor).unwrap().family();
            assert_eq!(
                Forwarding::detect(&environment, hip, family),
                expected,
                "{processor}, {hip:?}"
            );
        }
    }

    fn has_gfx90a_kernels(files: &[&str], variable: Option<&str>) -> bool {
        let root = tempfile::tempdir().unwrap();
        let lib = root.path().join("opt/rocm/lib");
        for file in files.iter().map(|file| lib.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        let variables =
            variable.map(|v| (VARIABLE.into(), lib.join(v).into())).into_iter().collect();
        let environment =
            Environment { variables, root: root.path().into(), is_accessible: |_| true };
        let target = Target::parse("gfx90a:sramecc+:xnack-").unwrap();
        check(&environment, &lib.join("librocblas.so.5"), &target).is_ok()
    }

    #[test]
    fn every_layout_is_found() {
        for files in [
            &["rocblas/library/TensileLibrary_lazy_gfx90a.dat"][..],
            &["rocblas/library/TensileLibrary_gfx90a.dat"],
            &["rocblas/library/gfx90a/TensileLibrary_lazy_gfx90a.dat"],
            &["rocblas/library/gfx90a-xnack-/TensileLibrary_lazy_gfx90a.dat"],
            &["rocblas/library/gfx90a-strict/TensileLibrary_lazy_gfx90a-strict.dat"],
            &["rocblas/5/library/TensileLibrary_lazy_gfx90a.dat"],
            &["library/TensileLibrary.dat", "library/Kernels.so-000-gfx90a-xnack-.hsaco"],
        ] {
            assert!(has_gfx90a_kernels(files, None), "{files:?}");
        }
        assert!(has_gfx90a_kernels(&["mine/TensileLibrary_lazy_gfx90a.dat"], Some("mine")));
    }

    #[test]
    fn files_that_rocblas_would_not_use_do_not_count() {
        for files in [
            &[][..],
            &["rocblas/library/TensileLibrary_lazy_gfx900.dat"],
            &["rocblas/library/TensileLibrary_gfx90a.co"],
            &["rocblas/library/gfx90a-xnack+/TensileLibrary_lazy_gfx90a.dat"],
            &["library/TensileLibrary_lazy_gfx90a.dat", "library/gfx90a-xnack-/other"],
            &["rocblas/4.4/library/TensileLibrary_lazy_gfx90a.dat"],
            &["library/TensileLibrary.dat", "library/Kernels.so-000-gfx908.hsaco"],
        ] {
            assert!(!has_gfx90a_kernels(files, None), "{files:?}");
        }
        assert!(!has_gfx90a_kernels(
            &["rocblas/library/TensileLibrary_lazy_gfx90a.dat"],
            Some("other")
        ));
    }
}
