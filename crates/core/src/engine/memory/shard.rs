//! A stream's share of a pool: its recently freed blocks, behind a lock of their own.
//!
//! Threads on different streams that reuse such blocks write no shared memory, not even the pool's
//! statistics. A freed block stays counted as in use, and its size becomes the shard's *credit*:
//! bytes that the shard can reallocate without raising the pool's peak.

use arrayvec::ArrayVec;
use slab::Slab;

use super::heap::{Arena, Block};
use crate::basics::{Mutex, Site, rank};
use crate::engine::Frontier;

/// How many freed blocks stay unmerged, for a request of the same size to take at once.
const MAX_RECENT_BLOCKS: usize = 8;

pub(super) type FreeBlock = (Block, Frontier);

/// Aligned so that no two share a pair of cache lines, which processors fetch together.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Shard(pub(super) Mutex<ShardState, rank::PoolShard>);

#[derive(Default)]
pub(super) struct ShardState {
    /// Oldest first. On the heap, they could share a cache line with another thread's memory.
    pub(super) blocks: ArrayVec<FreeBlock, MAX_RECENT_BLOCKS>,
    pub(super) credit: usize,
    pub(super) allocations: u64,
    /// The blocks of this shard's arenas that buffers hold. They are stored here because allocating
    /// and freeing a block take this lock anyway.
    pub(super) live: Slab<LiveBlock>,
}

/// What a snapshot shows of a buffer.
pub(super) struct LiveBlock {
    pub(super) block: Block,
    pub(super) stream: u64,
    pub(super) site: Site,
    pub(super) label: Option<Box<str>>,
}

impl ShardState {
    /// Records a block as live, and returns it with its key.
    #[inline(always)]
    pub(super) fn insert_live(
        &mut self,
        taken: FreeBlock,
        stream: u64,
        site: Site,
    ) -> (FreeBlock, usize) {
        let key = self.live.insert(LiveBlock { block: taken.0, stream, site, label: None });
        (taken, key)
    }

    /// Takes a block of exactly `size`, if there is one and the credit covers it.
    #[inline(always)]
    pub(super) fn take_with_credit(&mut self, arena: Arena, size: usize) -> Option<FreeBlock> {
        let remaining_credit = self.credit.checked_sub(size)?;
        let found = self.take(arena, size)?;
        self.credit = remaining_credit;
        self.allocations += 1;
        Some(found)
    }

    #[inline(always)]
    pub(super) fn take(&mut self, arena: Arena, size: usize) -> Option<FreeBlock> {
        let is_match = |(block, _): &FreeBlock| block.size == size && block.arena == arena;
        match self.blocks.iter().rposition(is_match)? {
            index if index + 1 == self.blocks.len() => self.blocks.pop(),
            index => Some(self.blocks.remove(index)),
        }
    }
}
