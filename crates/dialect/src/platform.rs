//! The compilers that a file is translated for.

use crate::amd;

/// A compiler, and the architecture that it compiles for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Platform {
    /// hipRTC, for a processor such as `gfx942` or `gfx11-generic`.
    Amd(String),
    /// NVRTC, for an architecture such as `sm_90` or `compute_90a`.
    Nvidia(String),
    /// The host's compiler, in place of either for that architecture.
    Mock(String),
}

/// A GPU's compiler gives `long` its host's size, which on Windows is 32 bits.
pub(crate) const HAS_LONG_64: bool = size_of::<std::ffi::c_long>() == 8;

/// `__CUDA_ARCH__` outside NVRTC: the first GPUs with all the types of the dialect, and the last
/// without Hopper's clusters and bulk copies.
const PORTABLE_CUDA_ARCHITECTURE: &str = "sm_89";

impl Platform {
    /// The AMD processor that is compiled for or simulated.
    pub(crate) fn get_amd_processor(&self) -> Option<&str> {
        let (Self::Amd(name) | Self::Nvidia(name) | Self::Mock(name)) = self;
        name.starts_with("gfx").then_some(name)
    }

    pub(crate) fn get_wave_width(&self) -> u32 {
        self.get_amd_processor().and_then(amd::find_gpu).map_or(32, |gpu| gpu.wave_width)
    }

    /// The subject of a refusal.
    pub(crate) fn get_description(&self) -> &'static str {
        match self {
            Self::Amd(_) => "an AMD GPU",
            Self::Nvidia(_) => "an NVIDIA GPU",
            Self::Mock(_) => "the mock",
        }
    }

    /// The macros by which a file identifies the architecture, each as `NAME=VALUE`: nvcc's or hipcc's.
    pub(crate) fn format_architecture_macros(&self, is_nvcc: bool) -> String {
        match (self, self.get_amd_processor()) {
            (Self::Nvidia(architecture), _) => format_cuda_macros(architecture),
            (_, Some(processor)) if !is_nvcc => {
                let width = self.get_wave_width();
                let number = processor.trim_start_matches("gfx");
                let generation = number.get(..if number.starts_with('1') { 2 } else { 1 });
                format!(
                    "__AMDGCN__=1 __{}__=1 __GFX{}__=1 __AMDGCN_WAVEFRONT_SIZE__={width} \
                     __AMDGCN_WAVEFRONT_SIZE={width} __amdgcn_processor__=\"{processor}\"",
                    processor.replace('-', "_"),
                    generation.unwrap_or_default(),
                )
            }
            _ => format_cuda_macros(PORTABLE_CUDA_ARCHITECTURE),
        }
    }
}

fn format_cuda_macros(architecture: &str) -> String {
    let number: String = architecture.chars().filter(char::is_ascii_digit).collect();
    let mut macros = format!("__CUDA_ARCH__={number}0");
    if architecture.ends_with(['a', 'f']) {
        macros += &format!(" __CUDA_ARCH_FAMILY_SPECIFIC__={number}0");
    }
    if architecture.ends_with('a') {
        macros += &format!(" __CUDA_ARCH_SPECIFIC__={number}0 __CUDA_ARCH_FEAT_SM{number}_ALL=1");
    }
    macros
}
