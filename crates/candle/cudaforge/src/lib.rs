//! Corral's stand-in for `cudaforge`, the helper of candle-kernels' build script.
//!
//! The real crate runs nvcc. This one runs no compiler: where a build script expects PTX it gets each
//! kernel file's source, with its headers inlined, and Corral's `cudarc` compiles that for whichever
//! device the program opens. `docs/candle.md` has the details.

mod builder;
mod flatten;

use std::fmt;

pub use builder::{KernelBuilder, PtxOutput};

/// Why kernels could not be packed.
pub struct Error(String);

/// The result of a build step.
pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// A build script's `main` prints this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A GPU's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuArch(usize);

impl GpuArch {
    /// Its number, such as 90.
    pub fn base(&self) -> usize {
        self.0
    }
}

/// The compute capability in `CUDA_COMPUTE_CAP`. No GPU is asked, since the device is chosen when the
/// program runs.
pub fn detect_compute_cap() -> Result<GpuArch> {
    println!("cargo::rerun-if-env-changed=CUDA_COMPUTE_CAP");
    let number = std::env::var("CUDA_COMPUTE_CAP").ok().and_then(|text| text.parse().ok());
    number.map(GpuArch).ok_or_else(|| Error("CUDA_COMPUTE_CAP holds no compute capability".into()))
}
