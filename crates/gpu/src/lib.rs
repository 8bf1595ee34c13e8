//! One safe API over AMD GPUs, NVIDIA GPUs and a CPU mock.
//!
//! ```
//! use corral_gpu::{Device, Grid};
//!
//! const AXPY: &str = r#"
//! extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned n) {
//!     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
//!     if (i < n) y[i] += a * x[i];
//! }"#;
//!
//! let device = Device::open("auto")?;
//! let stream = device.stream()?;
//! let x = stream.upload(&[1.0f32; 1024])?;
//! let y = stream.zeros::<f32>(1024)?;
//! let axpy = device.compile(AXPY)?.kernel("axpy")?;
//!
//! let step = stream.capture(|s| {
//!     // SAFETY: axpy touches only the first 1024 elements of x and y.
//!     unsafe { s.launch(&axpy, Grid::covering(1024), (2.0f32, x.read(), y.write(), 1024u32)) }
//! })?;
//! stream.replay(&step)?;
//! stream.replay(&step)?;
//! assert_eq!(stream.download(&y)?, [4.0; 1024]);
//! # Ok::<(), corral_gpu::Error>(())
//! ```
//!
//! Start at [`Device`] and [`Stream`]. The features `rocm`, `cuda` and `mock`, all on by default, choose
//! the backends that [`Device::open`] knows. None of them needs an SDK to build.

#![allow(unexpected_cfgs, reason = "`inventory`'s macro names systems that rustc does not know")]

pub use corral_core::*;

#[allow(unused_macros, reason = "every backend may be switched off")]
macro_rules! link {
    ($backend:ident as $name:ident) => {
        pub use $backend as $name;
        corral_core::__submit!(backend::Linked($backend::backend));
    };
}

cfg_if::cfg_if! {
    if #[cfg(feature = "rocm")] { link!(corral_rocm as rocm); }
}
cfg_if::cfg_if! {
    if #[cfg(feature = "cuda")] { link!(corral_cuda as cuda); }
}
cfg_if::cfg_if! {
    if #[cfg(feature = "mock")] { link!(corral_mock as mock); }
}

/// Runs the code in the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)+) => {$(
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )+};
    }

    pages! {
        readme: "README.md",
        tutorial: "docs/tutorial.md",
        guide: "docs/guide.md",
        kernels: "docs/kernels.md",
        ptx: "docs/ptx.md",
        graphs: "docs/graphs.md",
        blas_and_dnn: "docs/blas-and-dnn.md",
        operations: "docs/operations.md",
        profiling: "docs/profiling.md",
        several_gpus: "docs/several-gpus.md",
        interop: "docs/interop.md",
        rocm: "docs/rocm.md",
    }
}
