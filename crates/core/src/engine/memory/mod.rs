//! Allocations, and the pools that they come from.

pub(super) mod allocation;
pub(super) mod cache;
mod heap;
pub(super) mod out_of_memory;
mod shard;
pub(super) mod snapshot;
mod svg;
