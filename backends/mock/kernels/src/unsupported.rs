//! The crate's interface on systems other than Linux, where no kernel can be compiled or loaded.
//!
//! The engine reads and loads ELF libraries, and stops a kernel with Linux's timers and signals.

use std::convert::Infallible;

use corral_core::backend::{Compiled, Compiler, FunctionInfo, Program, Region};
use corral_core::{Error, ErrorKind, Result, Signature};

use crate::{Element, Fault, Launch};

fn refusal() -> Error {
    let message = format!(
        "the mock runs kernel source only on Linux, and this is {}. Use WSL or a Linux container, \
         or write the kernel as a Rust closure",
        std::env::consts::OS
    );
    Error::new(ErrorKind::Unsupported, message).into_unimplemented()
}

/// Refuses every program.
#[derive(Clone, Debug)]
pub struct HostCompiler(());

impl HostCompiler {
    /// A compiler for an architecture such as `gfx942`.
    pub fn new(_architecture: &str) -> Self {
        Self(())
    }

    /// Has no effect on this system.
    #[must_use]
    pub fn with_checks(self, _checks: bool) -> Self {
        self
    }
}

impl Compiler for HostCompiler {
    fn identity(&self) -> String {
        "mock with no compiler".into()
    }

    fn compile(&self, _: &Program) -> Result<Compiled> {
        Err(refusal())
    }

    fn inspect(&self, _: &[u8]) -> Result<Vec<Signature>> {
        Err(refusal())
    }
}

/// A loaded image. None can exist on this system.
#[derive(Clone, Debug)]
pub struct Module(Infallible);

impl Module {
    /// Refuses every image.
    ///
    /// # Safety
    ///
    /// As on Linux: `image` was not forged.
    pub unsafe fn load(_image: &[u8]) -> Result<Self> {
        Err(refusal())
    }

    /// The wave width that it was compiled for.
    pub fn wave_width(&self) -> u32 {
        match self.0 {}
    }

    /// The names of its kernels.
    pub fn kernel_names(&self) -> Vec<String> {
        match self.0 {}
    }

    /// The symbols of its writable variables.
    pub fn list_variables(&self) -> Vec<String> {
        match self.0 {}
    }

    /// Where the variable with that symbol is.
    pub fn variable(&self, _symbol: &str) -> Option<Region> {
        match self.0 {}
    }

    /// The kernel of that name.
    pub fn kernel(&self, _name: &str) -> Result<Kernel> {
        match self.0 {}
    }
}

/// A kernel. None can exist on this system.
#[derive(Clone, Debug)]
pub struct Kernel(Infallible);

impl Kernel {
    /// Its signature and limits.
    pub fn info(&self) -> &FunctionInfo {
        match self.0 {}
    }

    /// For each parameter, what its target holds.
    pub fn elements(&self) -> &[Element] {
        match self.0 {}
    }

    /// The most blocks of this size in a cooperative launch.
    pub fn cooperative_limit(_threads: u32) -> u32 {
        0
    }

    /// Runs the kernel.
    ///
    /// # Safety
    ///
    /// As on Linux: each view is live host memory.
    pub unsafe fn run(&self, _launch: &Launch<'_>) -> Result<(), Fault> {
        match self.0 {}
    }
}
