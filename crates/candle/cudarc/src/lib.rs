//! Corral's stand-in for `cudarc` 0.19. Under `[patch]`, a program that was written for that crate runs
//! on ROCm, on CUDA or on Corral's mock, as `CORRAL_DEVICE` says.
//!
//! It has what candle uses, and an ordinary program's events, graphs and run-time compilation. Whatever
//! else the real crate has is absent, and so fails to compile. `docs/candle.md` lists the differences.
//!
//! ```
//! use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
//!
//! # // SAFETY: the example has one thread.
//! # unsafe { std::env::set_var("CORRAL_DEVICE", "mock") };
//! let context = CudaContext::new(0)?;
//! let source = r#"extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }"#;
//! let twice = context.load_module(cudarc::nvrtc::compile_ptx(source)?)?.load_function("twice")?;
//! let stream = context.default_stream();
//! let mut x = stream.clone_htod(&[1.0f32, 2.0])?;
//! let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (2, 1, 1), shared_mem_bytes: 0 };
//! // SAFETY: there is an element for each thread.
//! unsafe { stream.launch_builder(&twice).arg(&mut x).launch(config) }?;
//! assert_eq!(stream.clone_dtoh(&x)?, [2.0, 4.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod addresses;
mod candle;
pub mod cublas;
pub mod cudnn;
pub mod curand;
pub mod driver;
mod error;
mod gpu;
pub mod nvrtc;
