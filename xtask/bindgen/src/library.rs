//! The libraries that are bound, and what is bound of each.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A vendor's set of libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    Rocm,
    Cuda,
}

impl Platform {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rocm => "ROCm",
            Self::Cuda => "CUDA",
        }
    }

    /// The release whose headers the checked-in bindings come from.
    pub fn source_release(self) -> &'static str {
        match self {
            Self::Rocm => "7.2",
            Self::Cuda => "13.0",
        }
    }

    pub fn libraries(self) -> impl Iterator<Item = &'static Library> {
        LIBRARIES.iter().filter(move |library| library.platform == self)
    }
}

/// One of a vendor's libraries.
#[derive(Debug)]
pub struct Library {
    pub platform: Platform,
    /// The name of the generated module, and of the list under `symbols/`.
    pub module: &'static str,
    /// The shared library's name, without `.so` or a version.
    pub file_stem: &'static str,
    /// The crate under `backends` that holds the module.
    pub directory: &'static str,
    pub headers: &'static [&'static str],
    pub clang_args: &'static [&'static str],
    /// Types that the module takes from its sibling `hip` rather than defining again.
    pub hip_types: &'static [&'static str],
    /// Whether Corral opens it in ROCm 6 too.
    pub in_rocm_6: bool,
    /// The platform whose headers the module is generated from, and whose conventions it follows.
    pub generated_from: Platform,
    /// Whether the module exports a macro that lists its functions.
    pub has_macro: bool,
    /// Whether the file comes with the GPU's driver, so that an SDK may lack it.
    pub comes_with_driver: bool,
}

const NCCL: Library = Library {
    directory: "nccl",
    has_macro: false,
    ..Library::cuda("nccl", "libnccl", &["nccl.h"])
};

const LIBRARIES: &[Library] = &[
    Library::rocm("hip", "libamdhip64", &["hip/hip_runtime_api.h"]),
    Library::rocm("hiprtc", "libhiprtc", &["hip/hiprtc.h"]),
    Library::rocm("comgr", "libamd_comgr", &["amd_comgr/amd_comgr.h"]),
    Library::rocm("hsa", "libhsa-runtime64", &["hsa/hsa.h", "hsa/hsa_ext_amd.h"]),
    Library {
        // The header is not valid C, and layer norm is part of the beta API.
        clang_args: &["-xc++", "-std=c++17", "-DMIOPEN_BETA_API=1"],
        hip_types: &["hipStream_t", "ihipStream_t"],
        ..Library::rocm("miopen", "libMIOpen", &["miopen/miopen.h"])
    },
    Library {
        clang_args: &["-xc++", "-std=c++17"],
        hip_types: &["hipStream_t", "ihipStream_t"],
        in_rocm_6: false,
        ..Library::rocm(
            "hipblaslt",
            "libhipblaslt",
            &["hipblas-common/hipblas-common.h", "hipblaslt/hipblaslt.h"],
        )
    },
    Library {
        directory: "rocm/sys/rocblas",
        ..Library::rocm("rocblas", "librocblas", &["rocblas/rocblas.h"])
    },
    Library {
        platform: Platform::Rocm,
        file_stem: "librccl",
        headers: &["rccl/rccl.h"],
        // RCCL is called through NCCL's bindings. Both stream types are opaque pointers.
        clang_args: &["-DhipStream_t=cudaStream_t", "-DihipStream_t=CUstream_st"],
        in_rocm_6: false,
        ..NCCL
    },
    Library {
        // This declares every version of each function under the name that the driver exports.
        clang_args: &["-D__CUDA_API_VERSION_INTERNAL"],
        comes_with_driver: true,
        ..Library::cuda("driver", "libcuda", &["cuda.h"])
    },
    Library::cuda("nvrtc", "libnvrtc", &["nvrtc.h"]),
    Library::cuda("cublas", "libcublas", &["cublas_v2.h"]),
    Library::cuda("cublaslt", "libcublasLt", &["cublasLt.h"]),
    Library::cuda("cudnn", "libcudnn", &["cudnn.h"]),
    NCCL,
];

impl Library {
    const fn rocm(
        module: &'static str,
        file_stem: &'static str,
        headers: &'static [&'static str],
    ) -> Self {
        Self {
            platform: Platform::Rocm,
            module,
            file_stem,
            directory: "rocm/sys/runtime",
            headers,
            clang_args: &[],
            hip_types: &[],
            in_rocm_6: true,
            generated_from: Platform::Rocm,
            has_macro: true,
            comes_with_driver: false,
        }
    }

    const fn cuda(
        module: &'static str,
        file_stem: &'static str,
        headers: &'static [&'static str],
    ) -> Self {
        Self {
            platform: Platform::Cuda,
            directory: "cuda/sys",
            generated_from: Platform::Cuda,
            ..Self::rocm(module, file_stem, headers)
        }
    }

    /// Whether the module is generated from this library's headers, not just checked against them.
    pub fn is_source(&self) -> bool {
        self.platform == self.generated_from
    }

    /// Where the generated module is checked in.
    pub fn output(&self) -> PathBuf {
        workspace().join(format!("backends/{}/src/{}.rs", self.directory, self.module))
    }

    /// The names and patterns to bind.
    pub fn allowlist(&self) -> Result<Vec<String>> {
        Ok(entries(&read(&format!("symbols/{}.txt", self.module))?).map(str::to_owned).collect())
    }
}

/// Reads one of this crate's lists.
pub fn read(name: &str) -> Result<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// The lines of a list, less blanks and comments.
pub fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two levels down")
}
