//! GPT-2, ResNet-18 and a training run, written against `corral-gpu` as any user's program would be.
//!
//! Each model is a module here with its kernels beside it, and a short command under `bin/`.

pub mod autograd;
pub mod cli;
pub mod gpt2;
pub mod hub;
pub mod npy;
pub mod resnet18;
pub mod train;
pub mod weights;
