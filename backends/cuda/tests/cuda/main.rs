//! Tests of CUDA-specific behaviour against NVIDIA's real libraries.

mod compiler;
mod gpu;
