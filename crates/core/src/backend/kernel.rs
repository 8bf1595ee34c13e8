use std::any::Any;
use std::path::PathBuf;

use corral_dialect::{Language, Marks, Platform};

use super::Region;
use crate::basics::{Error, Result, Signature};

/// Turns kernel source into an image for one architecture. It needs no device, and runs none of the
/// source's code.
pub trait Compiler: Send + Sync {
    /// Everything beside the [`Program`] that decides the output: the compiler and its version, the
    /// architecture, the backend's own flags and headers. It keys the disk cache.
    fn identity(&self) -> String;

    /// Compiles to an image that [`Device::load`](super::Device::load) takes. A failure has the
    /// kind [`Compile`](crate::ErrorKind::Compile) and holds the log, with the user's line numbers.
    fn compile(&self, program: &Program) -> Result<Compiled>;

    /// The kernels of an image, read without a device.
    fn inspect(&self, image: &[u8]) -> Result<Vec<Signature>> {
        let _ = image;
        Err(Error::unsupported("listing the kernels of an image").into_unimplemented())
    }

    /// Which of the dialect's platforms this is. Any other compiler gets source as it was written.
    #[doc(hidden)]
    fn platform(&self) -> Option<Platform> {
        None
    }
}

/// The output of [`Compiler::compile`].
#[derive(Debug)]
pub struct Compiled {
    /// What [`Device::load`](super::Device::load) takes.
    pub image: Vec<u8>,
    /// The dialect's markers that survived compilation. Empty unless [`Program::is_translated`].
    #[doc(hidden)]
    pub marks: Marks,
}

impl From<Vec<u8>> for Compiled {
    fn from(image: Vec<u8>) -> Self {
        Self { image, marks: Marks::default() }
    }
}

/// Kernel source with all that goes with it. No string holds a NUL or starts with a byte-order mark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// The file name that diagnostics show. It is the user's text, and need not be a usable path.
    pub name: String,
    /// Whether the user chose `name`, so that its extension says which language `text` is in.
    #[doc(hidden)]
    pub has_path: bool,
    /// Whether the first of `include_dirs` is the directory of the file itself.
    #[doc(hidden)]
    pub has_directory: bool,
    /// The language of `text`, if the user set it.
    pub language: Option<Language>,
    /// C++ source.
    pub text: String,
    /// Headers held in memory, as name and text. Names are relative paths without `..`.
    /// `corral.h` is always among them.
    pub headers: Vec<(String, String)>,
    /// Directories searched for other headers.
    pub include_dirs: Vec<PathBuf>,
    /// Macros, as name and value. Neither holds a line break.
    pub defines: Vec<(String, String)>,
    /// Further compiler options, one argument each.
    pub options: Vec<String>,
    /// `text` is the dialect's translation, to compile with the dialect's headers alone. Only a
    /// compiler that names its [`platform`](Compiler::platform) gets one.
    #[doc(hidden)]
    pub is_translated: bool,
}

/// A loaded image.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees).
pub unsafe trait Module: Any + Send + Sync {
    /// The names of its kernels.
    fn kernel_names(&self) -> Vec<String>;

    /// The kernel of that name, opted in to as much dynamic shared memory as the device allows.
    ///
    /// # Safety
    ///
    /// `name` is one of [`kernel_names`](Self::kernel_names), and the module outlives the result.
    unsafe fn function(&self, name: &str) -> Result<Box<dyn Function>>;

    /// Where the `__device__` or `__constant__` variable with this symbol is. That is device memory
    /// for as long as the module lives.
    fn variable(&self, symbol: &str) -> Result<Region> {
        let _ = symbol;
        Err(Error::unsupported("a module's variables"))
    }

    /// The symbols of all variables that its kernels can write, including local and function-scope
    /// ones, read from the image. Launches of a module that has any are ordered with each other.
    /// `None` means that this is unknown, and orders them too.
    fn list_writable_variables(&self) -> Option<Vec<String>> {
        None
    }
}

/// A kernel in a loaded module.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). The signature is the kernel's
/// real one.
pub unsafe trait Function: Any + Send + Sync {
    /// Its signature and limits.
    fn info(&self) -> FunctionInfo;

    /// How many blocks of this shape one compute unit runs at once.
    fn occupancy(&self, threads: u32, shared_bytes: usize) -> Result<u32> {
        let _ = (threads, shared_bytes);
        Err(Error::unsupported("occupancy queries").into_unimplemented())
    }

    /// A limit on the blocks of a cooperative launch, beside what the compute units hold at once.
    fn cooperative_limit(&self, threads: u32) -> u32 {
        let _ = threads;
        u32::MAX
    }
}

/// What a compiled kernel takes and allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Its name and parameters.
    pub signature: Signature,
    /// The most threads in a block, given its launch bounds and registers.
    pub max_threads: u32,
    /// The shared memory that it declares itself, in bytes.
    pub static_shared_bytes: usize,
}
