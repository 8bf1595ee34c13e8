//! Compiling, loading and launching kernels.

mod cache;
mod compiling;
mod launching;

pub use self::cache::COMPILE;
pub use self::compiling::run_store_kernel;
use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    launching::register(group);
    compiling::register(group);
    cache::register(group);
}
