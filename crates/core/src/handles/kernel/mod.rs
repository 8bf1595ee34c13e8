//! Compiling and loading kernels.

mod attempts;
mod cache;
mod compiler;
mod diagnostics;
mod eviction;
mod loaded;
mod module;
mod progress;
mod source;

pub use attempts::compile_through_dialect;
pub(crate) use cache::Entry as CacheEntry;
pub use compiler::Compiler;
pub use diagnostics::Diagnostics;
pub(crate) use loaded::{Entry, Loaded};
pub use module::{Kernel, Module};
pub use progress::Progress;
pub use source::Source;
