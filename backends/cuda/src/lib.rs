//! Corral's CUDA backend: the driver, NVRTC, cuBLAS and cuDNN.
//!
//! Building needs no SDK. Each library is opened on first use, and its absence disables only
//! itself. Directories listed in `CORRAL_CUDA_PATH` are searched first.

mod backend;
mod blas;
mod compile;
mod context;
mod device;
mod dnn;
mod error;
mod event;
mod graph;
mod image;
mod load;
mod memory;
mod module;
mod nvtx;
mod properties;
mod stream;
mod sys;
#[cfg(test)]
mod tests;
mod transfer;

use std::sync::{Arc, LazyLock};

use corral_core::backend::Backend;

/// The process's one CUDA backend, which opens as `cuda` or `nvidia`. Asking for it loads nothing.
///
/// ```
/// let found = corral_cuda::backend().probe();
/// match found.reason {
///     Some(reason) => println!("no NVIDIA GPU: {reason}"),
///     None => println!("{}", found.devices[0].name),
/// }
/// ```
pub fn backend() -> Arc<dyn Backend> {
    static BACKEND: LazyLock<Arc<backend::CudaBackend>> = LazyLock::new(|| {
        Arc::new(backend::CudaBackend::new(load::Libraries::new(load::Search::from_environment())))
    });
    BACKEND.clone()
}
