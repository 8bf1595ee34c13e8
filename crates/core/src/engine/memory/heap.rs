//! The pool's bookkeeping: which addresses are free, and what must finish before they are reused.
//!
//! A *segment* is one allocation from the driver, cut into blocks. Each segment belongs to the arena
//! of one stream, so that reusing a block seldom makes a stream wait for another. This module knows
//! no driver and no lock.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::order::history::Frontier;

/// Blocks start and end on multiples of this, within their segment.
pub(crate) const ALIGNMENT: usize = 256;

/// Requests below this never split a large segment, which they would keep from being released.
pub(crate) const SMALL: usize = 1 << 20;

/// The stream that a segment serves, and whether it serves small requests.
pub(crate) type Arena = (u64, bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub(crate) address: u64,
    pub(crate) size: usize,
    pub(crate) arena: Arena,
    /// The address of its segment.
    pub(crate) segment: u64,
}

pub(crate) struct Heap<S, M> {
    /// Each segment as one block, with its memory, by address.
    segments: BTreeMap<u64, (Block, M)>,
    /// By address. Neighbours within a segment are always merged.
    free: BTreeMap<u64, (Block, Frontier<S>)>,
    by_size: BTreeSet<(Arena, usize, u64)>,
    /// The segments that hold no live block.
    unused: BTreeSet<u64>,
    reserved: BTreeMap<Arena, usize>,
}

impl<S, M> Default for Heap<S, M> {
    fn default() -> Self {
        Self {
            segments: BTreeMap::new(),
            free: BTreeMap::new(),
            by_size: BTreeSet::new(),
            unused: BTreeSet::new(),
            reserved: BTreeMap::new(),
        }
    }
}

impl<S: Ord + Clone, M> Heap<S, M> {
    /// Adds a segment, and takes its first `size` bytes.
    pub(crate) fn add_segment(&mut self, whole: Block, memory: M, size: usize) -> Block {
        *self.reserved.entry(whole.arena).or_default() += whole.size;
        self.segments.insert(whole.address, (whole, memory));
        self.split_block(whole, &Frontier::default(), size)
    }

    /// Takes `size` bytes from the smallest free block of `arena` that has them. Their first use
    /// must come after the frontier.
    pub(crate) fn take(&mut self, arena: Arena, size: usize) -> Option<(Block, Frontier<S>)> {
        let (.., address) =
            *self.by_size.range((arena, size, 0)..=(arena, usize::MAX, u64::MAX)).next()?;
        Some(self.take_at(address, size))
    }

    /// Moves an unused segment that is `is_ready` from another arena to `arena`, and takes from it.
    pub(crate) fn adopt_segment(
        &mut self,
        arena: Arena,
        size: usize,
        is_ready: impl Fn(&Frontier<S>) -> bool,
    ) -> Option<(Block, Frontier<S>)> {
        let address = self
            .iter_unused()
            .filter(|(block, last_uses)| {
                block.arena.1 == arena.1 && block.size >= size && is_ready(last_uses)
            })
            .min_by_key(|(block, _)| block.size)?
            .0
            .address;
        let (whole, memory, last_uses) = self.remove_segment(address);
        let whole = Block { arena, ..whole };
        self.add_segment(whole, memory, whole.size);
        Some((self.split_block(whole, &last_uses, size), last_uses))
    }

    /// As [`take`](Self::take), from an `is_ready` block of any arena. Used only when nothing else
    /// fits.
    pub(crate) fn take_anywhere(
        &mut self,
        size: usize,
        is_ready: impl Fn(&Frontier<S>) -> bool,
    ) -> Option<(Block, Frontier<S>)> {
        let candidates = (self.by_size.iter())
            .filter(|(_, free, address)| *free >= size && is_ready(&self.free[address].1));
        let (.., address) = *candidates.min_by_key(|(_, free, _)| *free)?;
        Some(self.take_at(address, size))
    }

    pub(crate) fn free_block(&mut self, mut block: Block, mut last_uses: Frontier<S>) {
        let end = block.address + block.size as u64;
        let before = self.free.range(..block.address).next_back().map(|(_, (before, _))| before);
        let before = before.filter(|before| before.address + before.size as u64 == block.address);
        let next = self.free.get(&end).map(|(next, _)| next);
        let neighbours = [before, next].map(|found| {
            found.filter(|found| found.segment == block.segment).map(|found| found.address)
        });
        for address in neighbours.into_iter().flatten() {
            let (neighbour, pending) = self.remove(address);
            block.address = block.address.min(neighbour.address);
            block.size += neighbour.size;
            last_uses.join(&pending);
        }
        self.insert(block, last_uses);
    }

    /// The bytes of all of `arena`'s segments.
    pub(crate) fn reserved_for(&self, arena: Arena) -> usize {
        self.reserved.get(&arena).copied().unwrap_or(0)
    }

    /// Each segment as one block, by address.
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Block> {
        self.segments.values().map(|(whole, _)| whole)
    }

    /// The segments that hold no live block.
    pub(crate) fn iter_unused(&self) -> impl Iterator<Item = &(Block, Frontier<S>)> {
        self.unused.iter().map(|address| &self.free[address])
    }

    /// Removes the unused segments that are `is_ready`, and returns their sizes and memory.
    pub(crate) fn release_unused(
        &mut self,
        is_ready: impl Fn(&Frontier<S>) -> bool,
    ) -> Vec<(usize, M, Frontier<S>)> {
        let unused = self.iter_unused().filter(|(_, last_uses)| is_ready(last_uses));
        let addresses: Vec<u64> = unused.map(|(block, _)| block.address).collect();
        let removed = addresses.into_iter().map(|address| self.remove_segment(address));
        removed.map(|(whole, memory, last_uses)| (whole.size, memory, last_uses)).collect()
    }

    fn remove_segment(&mut self, address: u64) -> (Block, M, Frontier<S>) {
        let (_, last_uses) = self.remove(address);
        let (whole, memory) = self.segments.remove(&address).expect("an unused segment is listed");
        match self.reserved_for(whole.arena) - whole.size {
            0 => self.reserved.remove(&whole.arena),
            remaining => self.reserved.insert(whole.arena, remaining),
        };
        (whole, memory, last_uses)
    }

    /// The union of the last uses of all free blocks.
    pub(crate) fn join_last_uses(&self) -> Frontier<S> {
        let mut frontier = Frontier::default();
        self.free.values().for_each(|(_, last_uses)| frontier.join(last_uses));
        frontier
    }

    fn take_at(&mut self, address: u64, size: usize) -> (Block, Frontier<S>) {
        let (block, last_uses) = self.remove(address);
        (self.split_block(block, &last_uses, size), last_uses)
    }

    fn split_block(&mut self, block: Block, last_uses: &Frontier<S>, size: usize) -> Block {
        if block.size > size {
            let rest =
                Block { address: block.address + size as u64, size: block.size - size, ..block };
            self.insert(rest, last_uses.clone());
        }
        Block { size, ..block }
    }

    fn insert(&mut self, block: Block, last_uses: Frontier<S>) {
        if block.address == block.segment && self.segments[&block.segment].0.size == block.size {
            self.unused.insert(block.address);
        }
        self.by_size.insert((block.arena, block.size, block.address));
        self.free.insert(block.address, (block, last_uses));
    }

    fn remove(&mut self, address: u64) -> (Block, Frontier<S>) {
        let (block, last_uses) =
            self.free.remove(&address).expect("both indexes hold every free block");
        self.by_size.remove(&(block.arena, block.size, address));
        self.unused.remove(&address);
        (block, last_uses)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SEGMENT: usize = 16;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Segments are adjacent here, as a driver may well place them.
        #[test]
        fn blocks_never_overlap_forget_a_use_or_fail_to_merge(
            steps in prop::collection::vec((1..=SEGMENT, 0..3u64, any::<Option<u8>>()), 1..80),
        ) {
            let mut heap = Heap::<u64, ()>::default();
            let mut live: Vec<Block> = Vec::new();
            let mut last_use = BTreeMap::<u64, (u64, u64)>::new();
            let mut end = 0;
            for (sequence, (size, stream, free)) in (1..).zip(steps) {
                let arena = (stream, true);
                let found = heap.take(arena, size).or_else(|| heap.adopt_segment(arena, size, |_| true));
                let (block, last_uses) = found.unwrap_or_else(|| {
                    let whole = Block { address: end, size: SEGMENT, arena, segment: end };
                    end += SEGMENT as u64;
                    (heap.add_segment(whole, (), size), Frontier::default())
                });
                let bytes = |block: &Block| block.address..block.address + block.size as u64;
                prop_assert!(bytes(&block).end <= block.segment + SEGMENT as u64);
                for byte in bytes(&block) {
                    prop_assert!(live.iter().all(|other| !bytes(other).contains(&byte)));
                    prop_assert!(last_use.get(&byte).is_none_or(|(stream_id, use_sequence)| last_uses.covers(stream_id, *use_sequence)));
                }
                live.push(block);
                if let Some(free_index) = free {
                    let block = live.swap_remove(usize::from(free_index) % live.len());
                    last_use.extend(bytes(&block).map(|byte| (byte, (stream, sequence))));
                    let mut last_uses = Frontier::default();
                    last_uses.advance(&stream, sequence);
                    heap.free_block(block, last_uses);
                }
            }
            live.into_iter().for_each(|block| heap.free_block(block, Frontier::default()));
            prop_assert_eq!(heap.release_unused(|_| true).len() * SEGMENT, end as usize);
        }
    }
}
