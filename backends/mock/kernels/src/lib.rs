//! Compiles unmodified HIP and CUDA kernel source with the host's C++ compiler, and runs it on the
//! CPU. It needs Linux, and GCC or Clang. On other systems, compiling and loading are `Unsupported`.
//!
//! This is the engine inside `corral-mock`, which pins its exact version. Programs should use that.
//!
//! A [`HostCompiler`] makes an image, a [`Module`] loads it, and a [`Kernel`] runs a [`Launch`]. A
//! bug in the kernel comes back as a [`Fault`].
//!
//! ```
//! use corral_core::backend::{Compiler, Program, Region};
//! use corral_core::{Access, Grid};
//! use corral_mock_kernels::{FaultKind, HostCompiler, Launch, Module, View};
//!
//! let mut program = Program::default();
//! program.text = r#"extern "C" __global__ void iota(int* x) { x[threadIdx.x] = threadIdx.x; }"#.into();
//! let image = HostCompiler::new("gfx942").compile(&program)?.image;
//! // SAFETY: the image is straight from the compiler.
//! let iota = unsafe { Module::load(&image) }?.kernel("iota")?;
//!
//! let mut x = [0i32; 4];
//! let address = x.as_mut_ptr() as u64;
//! let (args, views) = (address.to_ne_bytes(), [View::new(Region::new(address, 16), Access::Write)]);
//! // SAFETY: the view is `x`, which nothing else uses meanwhile.
//! let fault = unsafe { iota.run(&Launch::new(Grid::linear(1, 5), &args).with_views(&views)) };
//!
//! assert_eq!(x, [0, 1, 2, 3]);
//! let fault = fault.unwrap_err();
//! assert_eq!((fault.kind, fault.thread), (FaultKind::WriteOutOfView, [4, 0, 0]));
//! # Ok::<(), corral_core::Error>(())
//! ```
//!
//! # Signals
//!
//! The first launch installs handlers for `SIGSEGV`, `SIGBUS`, `SIGFPE`, `SIGILL`, `SIGTRAP` and
//! `SIGURG`. They act only on what a kernel caused, and pass the rest to the handlers before them.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "no kernel reads its launch there")
)]
#![allow(clippy::result_large_err, reason = "a launch returns at most one fault")]

mod element;
mod fault;
mod launch;
mod written;

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        mod compile;
        mod image;
        mod lines;
        mod module;
        mod run;

        pub use compile::HostCompiler;
        pub use module::{Kernel, Module};
    } else {
        mod unsupported;

        pub use unsupported::{HostCompiler, Kernel, Module};
    }
}

pub use element::Element;
pub use fault::{Fault, FaultKind};
pub use launch::{Launch, Schedule, View};
pub use written::Written;
