//! Decides whether a file is CUDA or HIP, with no regard to the backend.

mod usage;

use std::collections::BTreeSet;
use std::path::Path;
use std::str::FromStr;

use crate::Error;
use crate::headers::matches_any;
use crate::names::Request;
use crate::preprocess::{EvaluatedConditional, Preprocessed};
use crate::syntax::file::File;
use usage::WaveUsage;

const HIP_MACROS: &str = "__HIP__ __HIPCC__ __HIPCC_RTC__ __HIP_PLATFORM_* __HIP_DEVICE_COMPILE__ \
    __HIP_ARCH_* HIP_VERSION* __AMDGCN* __AMDGPU__ __gfx* __GFX*";
const CUDA_MACROS: &str = "__CUDACC__ __CUDACC_RTC__ __CUDACC_VER* __CUDA_ARCH* __NVCC__ \
    CUDART_VERSION CUDA_VERSION";

const HIP_HEADERS: &str = "hip* rocblas/* rocprim/* rocwmma/*";
/// CUDA's libraries that are written for warps of 32.
const WARP_LIBRARY_HEADERS: &str = "mma.h cub/* cooperative_groups*";
const CUDA_RUNTIME_HEADERS: &str = "cuda.h cuda_runtime* device_launch_parameters.h";
/// Files for either vendor use these names for the dialect's types and functions.
const OTHER_CUDA_HEADERS: &str =
    "cuda_* cuda/* cuComplex.h cublas* curand* math_constants.h thrust/*";

const CUDA_RUNTIME_NAMES: &str = "cudaMalloc* cudaMemcpy* cudaStream* cudaDevice* cudaGetLastError";

/// The language of a kernel file. It decides the predefined macros, and what a warp is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// nvcc's macros. `warpSize` is 32, and every shuffle and vote spans a warp of 32, also in a wave of 64.
    Cuda,
    /// hipcc's macros, which on an NVIDIA GPU are nvcc's. `warpSize` is the width of the GPU's wave.
    Hip,
}

impl FromStr for Language {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "cuda" | "cu" => Ok(Self::Cuda),
            "hip" => Ok(Self::Hip),
            _ => Err(format!("the language {name:?} is neither cuda nor hip")),
        }
    }
}

/// What in a file points to one language, starting with its file and line.
type Evidence = String;

/// `path` is the file's name, if it has a real one. `preprocess` gives its text in either language.
pub(crate) fn detect_language(
    path: Option<&str>,
    mut preprocess: impl FnMut(Language) -> Preprocessed,
) -> Result<Language, Error> {
    let extension = path.and_then(|path| Path::new(path).extension()?.to_str());
    let extension = extension.unwrap_or_default().to_ascii_lowercase();
    if extension == "hip" {
        return confirm_hip(
            preprocess(Language::Hip),
            format!("{} is named as HIP", path.unwrap_or_default()),
        );
    }
    let as_cuda = preprocess(Language::Cuda);
    // hipcc also compiles files that are named .cu.
    if let Some(header) = describe_include(&as_cuda, HIP_HEADERS) {
        return confirm_hip(preprocess(Language::Hip), header);
    }
    let has_warp_library = as_cuda.find_include(WARP_LIBRARY_HEADERS).is_some();
    let is_named_cuda = matches!(extension.as_str(), "cu" | "cuh");
    if is_named_cuda && as_cuda.find_include("corral.h").is_some() {
        // Such a file is not for nvcc, and may be written for whole waves.
        let usage = WaveUsage::find(&File::new(as_cuda), &[]);
        let is_for_waves = usage.wave_width.is_some()
            && (usage.has_hip_code() || usage.warp_size.is_some() && !has_warp_library);
        return Ok(if is_for_waves { Language::Hip } else { Language::Cuda });
    }
    if is_named_cuda || matches!(as_cuda.error, Some(Error::Limit(_))) {
        return Ok(Language::Cuda);
    }

    let cuda_test = as_cuda.conditionals.iter().find(|test| tests_any(test, CUDA_MACROS));
    let has_vendor_test =
        cuda_test.is_some() || as_cuda.conditionals.iter().any(|test| tests_any(test, HIP_MACROS));
    let as_hip = has_vendor_test.then(|| preprocess(Language::Hip));
    let cuda_evidence = describe_include(&as_cuda, CUDA_RUNTIME_HEADERS)
        .or_else(|| describe_include(&as_cuda, WARP_LIBRARY_HEADERS))
        .or_else(|| describe_test(&as_cuda, CUDA_MACROS, HIP_MACROS, as_hip.as_ref()));
    let has_other_cuda_header = as_cuda.find_include(OTHER_CUDA_HEADERS).is_some();
    let has_failed_as_cuda = as_cuda.error.is_some();
    let hip_branch = as_hip.as_ref().and_then(|as_hip| {
        describe_test(as_hip, HIP_MACROS, CUDA_MACROS, Some(&as_cuda))
            .or_else(|| describe_include(as_hip, HIP_HEADERS))
    });
    let file = File::new(as_cuda);
    let usage = WaveUsage::find(&file, &[]);

    if let Some(as_hip) = as_hip.filter(is_complete_hip) {
        // `#ifdef __CUDA_ARCH__` also tells the device from the host, whose branch hipcc would take.
        let is_device_test = |test: &&EvaluatedConditional| {
            !test.has_comparison && tests_any(test, "__CUDA_ARCH__") && !tests_any(test, HIP_MACROS)
        };
        let device_test = as_hip.conditionals.iter().find(is_device_test);
        let device_test = device_test
            .map(|test| format!("{} tests __CUDA_ARCH__", as_hip.format_location(test.location)));
        let compares_version = as_hip
            .conditionals
            .iter()
            .any(|test| test.has_comparison && tests_any(test, CUDA_MACROS));
        let hip_usage = WaveUsage::find(&File::new(as_hip), &[]);
        // CUDA before version 9 had no masks either, so a branch for it looks like one for HIP.
        let has_hip_code = hip_usage.has_hip_code() && !usage.has_hip_code() && !compares_version;
        match (hip_branch, device_test) {
            (Some(hip), Some(cuda)) if !has_failed_as_cuda && !has_hip_code => {
                return Err(make_ambiguity_error(&cuda, &hip));
            }
            (Some(_), _) => return Ok(Language::Hip),
            (None, _) if has_hip_code || has_failed_as_cuda => return Ok(Language::Hip),
            (None, _) => {}
        }
    }

    if let Some(cuda) = cuda_evidence {
        // Without a mask, a shuffle or vote is as in CUDA before version 9.
        let relies_on_wave =
            usage.warp_size.is_some() && !has_warp_library || usage.maskless_call.is_some();
        return match usage.wide_mask.or(usage.wave_width.filter(|_| relies_on_wave)) {
            Some(hip) => Err(make_ambiguity_error(&cuda, &hip)),
            None => Ok(Language::Cuda),
        };
    }
    if let Some(hip) = usage.maskless_call.as_ref().or(usage.wide_mask.as_ref())
        && usage.narrow_mask.is_some()
        && let Some(cuda) = find_kernel_for_warps(&file)
    {
        return Err(make_ambiguity_error(&cuda, hip));
    }
    let is_for_waves = usage.has_hip_code() || usage.wave_width.is_some();
    let is_cuda = !is_for_waves
        && (usage.has_cuda_code
            || has_other_cuda_header
            || file.mentions(file.code.get_range(), CUDA_RUNTIME_NAMES));
    Ok(if is_cuda { Language::Cuda } else { Language::Hip })
}

/// A 32-bit mask in a kernel that also uses `warpSize`, and so expects that to be 32.
fn find_kernel_for_warps(file: &File) -> Option<Evidence> {
    let names: BTreeSet<_> = file.iter_kernels().map(|index| file.get_name(index)).collect();
    names.into_iter().find_map(|name| {
        let usage = WaveUsage::find(file, &[Request::new(name)]);
        usage.warp_size.and(usage.narrow_mask)
    })
}

/// A file that is named as HIP or includes its headers is HIP, unless it is written for warps of 32. Only
/// nvcc compiles that, as HIP for NVIDIA's GPUs.
fn confirm_hip(source: Preprocessed, evidence: Evidence) -> Result<Language, Error> {
    let has_vendor_test = source
        .conditionals
        .iter()
        .any(|test| tests_any(test, HIP_MACROS) || tests_any(test, CUDA_MACROS));
    let library = describe_include(&source, WARP_LIBRARY_HEADERS);
    let usage = WaveUsage::find(&File::new(source), &[]);
    let narrow_mask = usage.narrow_mask.clone().filter(|_| usage.wave_width.is_none());
    match library.or(narrow_mask).filter(|_| usage.warp_size.is_some() && !usage.has_hip_code()) {
        Some(cuda) if has_vendor_test => Err(make_ambiguity_error(&cuda, &evidence)),
        Some(_) => Ok(Language::Cuda),
        None => Ok(Language::Hip),
    }
}

fn is_complete_hip(source: &Preprocessed) -> bool {
    let cuda_headers = [CUDA_RUNTIME_HEADERS, WARP_LIBRARY_HEADERS, OTHER_CUDA_HEADERS];
    source.error.is_none() && cuda_headers.iter().all(|names| source.find_include(names).is_none())
}

fn tests_any(conditional: &EvaluatedConditional, macros: &str) -> bool {
    conditional.names.iter().any(|name| matches_any(name, macros))
}

fn describe_include(source: &Preprocessed, patterns: &str) -> Option<Evidence> {
    let include = source.find_include(patterns)?;
    Some(format!("{} includes {}", source.format_location(include.location), include.name))
}

/// The first conditional that tests one of `macros`, unless it tests `other_macros` too and takes the
/// same branch in the other language.
fn describe_test(
    source: &Preprocessed,
    macros: &str,
    other_macros: &str,
    other_source: Option<&Preprocessed>,
) -> Option<Evidence> {
    source.conditionals.iter().find_map(|test| {
        let name = test.names.iter().find(|name| matches_any(name, macros))?;
        let location = source.format_location(test.location);
        let is_neutral = other_source.is_some_and(|other_source| {
            other_source.conditionals.iter().any(|other| {
                other.location.line == test.location.line
                    && other.branch == test.branch
                    && (tests_any(other, other_macros) || tests_any(test, other_macros))
                    && other_source.format_location(other.location) == location
            })
        });
        (!is_neutral).then(|| format!("{location} tests {name}"))
    })
}

fn make_ambiguity_error(cuda_evidence: &str, hip_evidence: &str) -> Error {
    Error::AmbiguousLanguage(format!(
        "error: the file's language is ambiguous, and its meaning depends on it\n\
         for CUDA: {cuda_evidence}\nfor HIP: {hip_evidence}\n\
         set the language with Source::with_language, or --language"
    ))
}

#[cfg(test)]
mod tests;
