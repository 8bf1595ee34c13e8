//! Raw bindings to what Corral uses of the CUDA driver, NVRTC, cuBLAS and cuDNN, for CUDA 12.4 and
//! later. This crate is internal, and may change in any release.
//!
//! Nothing here links against a library. Each module has a table, `Functions`, to fill from a
//! library opened at run time. Enums are newtypes, so that they can hold the codes of later releases.

#![no_std]
#![allow(missing_docs, nonstandard_style, reason = "the items are NVIDIA's, and documented by it")]
#![allow(clippy::all, clippy::undocumented_unsafe_blocks, reason = "generated code")]

pub mod cublas;
pub mod cublaslt;
pub mod cudnn;
pub mod driver;
pub mod nvrtc;
