//! One kernel dialect for hipRTC, NVRTC and Corral's mock. This crate is part of Corral's core, and
//! its interface is not for other programs.
//!
//! It turns a CUDA or HIP file into source that needs only the [`headers`] here:
//!
//! 1. `language` decides which of the two the file is, the same for every backend.
//! 2. `preprocess` expands its includes and macros, as that language's compiler would. That is a [`Unit`].
//! 3. `syntax` splits the tokens into declarations. Nothing here knows C++'s types.
//! 4. `slice` removes what can't affect the kernels, cuts host code down to its launches, has `ptx`
//!    lower inline PTX to C++, and replaces what the platform can't run with a mark.
//! 5. `emit` writes the result, a [`Translation`]. Where code that may be the host's does not compile,
//!    `diagnostics` selects a simpler form of it for the next attempt.
//! 6. `image` finds the marks in the compiled kernels, and appends what the image can't say as [`Notes`].

pub mod amd;
mod diagnostics;
mod emit;
pub mod headers;
mod image;
mod language;
mod lexer;
mod missing_headers;
pub mod names;
mod options;
mod platform;
mod preprocess;
mod ptx;
mod slice;
mod syntax;
mod translation;
mod unit;

use std::path::{Path, PathBuf};

pub use emit::prologue::PROLOGUE_END;
pub use image::marks::Marks;
pub use image::notes::{KernelNote, Notes, VariableNote};
pub use image::symbols;
pub use language::Language;
pub use platform::Platform;
pub use preprocess::read_source;
pub use translation::Translation;
pub use unit::{Unit, VendorBuild};

/// A digest of this crate, for the key of a cache.
pub const FINGERPRINT: &str = env!("FINGERPRINT");

/// The most bytes of one file. Compilers take minutes and gigabytes long before this.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;

/// A kernel file, with all that goes with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Input<'a> {
    /// The file name that diagnostics show.
    pub name: &'a str,
    /// Whether the user chose `name`, so that its extension counts.
    pub has_path: bool,
    /// The directory of the file, if it is on disk.
    pub directory: Option<&'a Path>,
    /// The language, or `None` to detect it.
    pub language: Option<Language>,
    /// The source.
    pub text: &'a str,
    /// Headers held in memory, as name and text.
    pub headers: &'a [(String, String)],
    /// Directories searched for other headers.
    pub include_dirs: &'a [PathBuf],
    /// Macros, as name and value.
    pub defines: &'a [(String, String)],
    /// Compiler options, one argument each.
    pub options: &'a [String],
}

/// Why a file can't be translated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// A diagnostic. The vendor's own preprocessor may still take the file.
    Source(String),
    /// The file has signs of both languages, and its meaning depends on which it is.
    AmbiguousLanguage(String),
    /// A compiler option lacks its value, or has an invalid one.
    InvalidOption(String),
    /// The file expands beyond a limit.
    Limit(String),
    /// A kernel was asked for that the file lacks.
    NoSuchKernel(String),
}
