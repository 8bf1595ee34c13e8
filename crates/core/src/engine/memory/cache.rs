//! A caching allocator over the driver's plain one.
//!
//! A freed block keeps the frontier of its last uses, and its next owner inherits that as history. So
//! any block may go to any stream at any time; the policy here only avoids needless waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::heap::{ALIGNMENT, Arena, Block, Heap, SMALL};
use super::shard::{FreeBlock, Shard, ShardState};
use crate::backend;
use crate::basics::Site;
use crate::basics::{
    Condvar, Error, ErrorKind, Memory, Mutex, MutexGuard, Result, error, process, rank, wait_while,
};
use crate::engine::order::remote::FreePermit;
use crate::engine::trace::{self, Scope};
use crate::engine::{Context, Frontier, Timeline};
use crate::engine::{LiveBuffer, MemorySegment, MemorySnapshot};

/// Drivers hand out memory in pages of this size.
const SEGMENT_GRANULARITY: usize = 2 << 20;

/// The largest segment that is allocated speculatively.
const MAX_SPECULATIVE_SEGMENT: usize = 256 << 20;

/// The arena of blocks that the host fills, and that are therefore reused only when idle.
pub(crate) const HOST_ARENA: u64 = 0;

const SHARDS: usize = 32;

pub(crate) struct Cache {
    pub(crate) context: Arc<Context>,
    pub(crate) memory: Memory,
    /// For traces and snapshots.
    pub(crate) name: String,
    caching: AtomicBool,
    shards: [Shard; SHARDS],
    state: Mutex<State, rank::Pool>,
    grown: Condvar,
}

#[derive(Default)]
struct State {
    heap: Heap<Timeline, Box<dyn backend::Buffer>>,
    /// Freed, but perhaps still in use on a stream other than their arena's.
    waiting: Vec<FreeBlock>,
    /// Threads that are asking the driver for a segment.
    growing_count: usize,
    /// A bit for each shard that has been used.
    used_shards: u32,
    /// Without caching: the number of allocations until the next sweep for idle blocks.
    allocations_until_sweep: usize,
    /// Here `in_use` includes the shards' credit, and `allocations` leaves out theirs.
    stats: PoolStats,
}

/// A pool's statistics and settings. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Held by live buffers, each rounded up to 256.
    pub in_use: usize,
    /// Taken from the driver: in use, or cached.
    pub reserved: usize,
    /// The most that was ever in use.
    pub peak_in_use: usize,
    /// The most that was ever reserved.
    pub peak_reserved: usize,
    /// Blocks handed out so far.
    pub allocations: u64,
    /// Calls to the driver's allocator so far.
    pub driver_allocations: u64,
    /// See [`Pool::set_limit`](crate::Pool::set_limit).
    pub limit: Option<usize>,
    /// See [`Pool::set_caching`](crate::Pool::set_caching).
    pub caching: bool,
}

impl State {
    /// Moves waiting blocks to the heap. A block whose work is stalled is excluded, because merging
    /// would pass that dependency to its neighbours.
    fn merge_waiting(&mut self, include_pending: bool) {
        let ready = |(block, last_uses): &mut FreeBlock| {
            !is_used_by_other_stream(block, last_uses)
                || (include_pending && !last_uses.is_stalled())
        };
        for (block, last_uses) in self.waiting.extract_if(.., ready) {
            self.heap.free_block(block, last_uses);
        }
    }

    fn merge_shard(&mut self, recent: &mut ShardState) {
        recent
            .blocks
            .drain(..)
            .for_each(|(block, last_uses)| self.heap.free_block(block, last_uses));
    }
}

#[inline]
fn is_used_by_other_stream(block: &Block, last_uses: &Frontier) -> bool {
    last_uses
        .iter()
        .any(|(timeline, sequence)| timeline.id != block.arena.0 && timeline.is_pending(sequence))
}

impl Cache {
    pub(crate) fn new(context: &Arc<Context>, memory: Memory, name: String) -> Arc<Self> {
        let is_off = std::env::var("CORRAL_POOL")
            .is_ok_and(|value| value.trim().eq_ignore_ascii_case("off"));

        let caching = AtomicBool::new(!is_off);
        let cache = Arc::new(Self {
            context: context.clone(),
            memory,
            name,
            caching,
            shards: Default::default(),
            state: Mutex::default(),
            grown: Condvar::default(),
        });
        let mut caches = context.driver_memory.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(Arc::downgrade(&cache));
        cache
    }

    /// In a forked child, whose locks may never be released, all statistics are zero.
    pub(crate) fn stats(&self) -> PoolStats {
        if process::is_forked() {
            return PoolStats::default();
        }
        let mut state = self.state.lock();
        for mut shard in self.used_shards(&state) {
            state.stats.in_use -= std::mem::take(&mut shard.credit);
        }
        let shard_allocations: u64 = self.used_shards(&state).map(|shard| shard.allocations).sum();
        let allocations = state.stats.allocations + shard_allocations;
        PoolStats { allocations, caching: self.caching.load(Ordering::Relaxed), ..state.stats }
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.state.lock().stats.limit = limit;
    }

    pub(crate) fn set_caching(&self, caching: bool) {
        self.caching.store(caching, Ordering::Relaxed);
    }

    #[inline(always)]
    fn lock_shard(&self, (stream, _): Arena) -> MutexGuard<'_, ShardState> {
        self.shards[stream as usize % SHARDS].0.lock()
    }

    /// Locks the used shards one at a time.
    fn used_shards(
        &self,
        state: &State,
    ) -> impl Iterator<Item = MutexGuard<'_, ShardState>> + use<'_> {
        let used = state.used_shards;
        (0..SHARDS)
            .filter(move |index| used >> index & 1 == 1)
            .map(|index| self.shards[index].0.lock())
    }

    fn merge_recent(&self, state: &mut State) {
        self.used_shards(state).for_each(|mut shard| state.merge_shard(&mut shard));
    }

    fn record_allocation(&self, state: &mut State, (block, _): &FreeBlock) {
        state.used_shards |= 1 << (block.arena.0 as usize % SHARDS);
        state.stats.in_use += block.size;
        state.stats.allocations += 1;
        // Reclaims the minimum credit that keeps the peak exact, from the block's own shard first.
        // A thread whose credit is reclaimed takes this slow path for its next block.
        let own_shard = std::iter::once_with(|| self.lock_shard(block.arena));
        let mut shards = own_shard.chain(self.used_shards(state));
        while state.stats.in_use > state.stats.peak_in_use {
            match shards.next() {
                Some(mut shard) => state.stats.in_use -= std::mem::take(&mut shard.credit),
                None => state.stats.peak_in_use = state.stats.in_use,
            }
        }
    }

    /// A block of at least `bytes` (not zero) for `stream`, with the dependencies of its first use
    /// and its key among the live blocks.
    #[inline(always)]
    pub(super) fn take(&self, bytes: usize, stream: u64, site: Site) -> Result<(FreeBlock, usize)> {
        let size = bytes.checked_next_multiple_of(ALIGNMENT).filter(|size| *size < usize::MAX / 4);
        let size = size.ok_or_else(|| self.make_out_of_memory_error(bytes, None))?;
        let arena = (stream, size < SMALL);
        let taken = if self.caching.load(Ordering::Relaxed) {
            let mut shard = self.lock_shard(arena);
            if let Some(recent) = shard.take_with_credit(arena, size) {
                return Ok(shard.insert_live(recent, stream, site));
            }
            drop(shard);
            self.take_cached(size, arena)?
        } else {
            self.take_uncached(bytes, arena)?
        };
        Ok(self.lock_shard(taken.0.arena).insert_live(taken, stream, site))
    }

    pub(super) fn set_label(&self, block: &Block, key: usize, label: &str) {
        self.lock_shard(block.arena).live[key].label = Some(label.into());
    }

    /// Its segments, by address.
    pub(super) fn segments(&self) -> Vec<MemorySegment> {
        let state = self.state.lock();
        let whole = state.heap.segments().map(|whole| MemorySegment::new(self, whole));
        let mut segments: Vec<_> = whole.collect();
        for shard in self.used_shards(&state) {
            for (_, live) in &shard.live {
                let segment_index =
                    segments.partition_point(|segment| segment.address < live.block.segment);
                segments[segment_index].buffers.push(LiveBuffer::new(live));
            }
        }
        segments
            .iter_mut()
            .for_each(|segment| segment.buffers.sort_unstable_by_key(|buffer| buffer.address));
        segments
    }

    fn try_reuse(&self, find: impl FnOnce(&mut State) -> Option<FreeBlock>) -> Option<FreeBlock> {
        let mut state = self.state.lock();
        find(&mut state).inspect(|found| self.record_allocation(&mut state, found))
    }

    /// Tries the sources of blocks in order of increasing cost.
    #[inline(never)]
    fn take_cached(&self, size: usize, arena: Arena) -> Result<FreeBlock> {
        let from_own_arena = |state: &mut State| {
            let mut shard = self.lock_shard(arena);
            shard.take(arena, size).or_else(|| {
                state.merge_shard(&mut shard);
                state.heap.take(arena, size)
            })
        };
        let from_idle_blocks = |state: &mut State| {
            self.merge_recent(state);
            state.merge_waiting(false);
            let found = state.heap.take(arena, size);
            found.or_else(|| {
                state.heap.adopt_segment(arena, size, |last_uses| !last_uses.is_pending())
            })
        };
        let from_any_arena = |state: &mut State| {
            self.merge_recent(state);
            state.merge_waiting(true);
            state.heap.take_anywhere(size, |last_uses| !last_uses.is_stalled())
        };
        if let Some(found) = self.try_reuse(from_own_arena) {
            return Ok(found);
        }
        self.poll_free_blocks();
        if let Some(found) = self.try_reuse(from_idle_blocks) {
            return Ok(found);
        }
        let min_size = size.next_multiple_of(SEGMENT_GRANULARITY);
        // Free blocks merge only within a segment, so an arena of fewer, larger ones wastes less.
        let arena_fraction = self.state.lock().heap.reserved_for(arena) / 16;
        let preferred_size =
            arena_fraction.min(MAX_SPECULATIVE_SEGMENT).next_multiple_of(SEGMENT_GRANULARITY);
        let segments = Some(preferred_size)
            .filter(|preferred_size| *preferred_size > min_size)
            .into_iter()
            .chain([min_size]);
        self.take_new(size, arena, segments, || self.try_reuse(from_any_arena))
    }

    /// Each block is a whole segment.
    #[cold]
    fn take_uncached(&self, size: usize, arena: Arena) -> Result<FreeBlock> {
        let mut state = self.state.lock();
        state.allocations_until_sweep = state.allocations_until_sweep.saturating_sub(1);
        let should_sweep = state.allocations_until_sweep == 0;
        drop(state);
        if should_sweep {
            self.poll_free_blocks();
            self.context.health.remote.try_free().inspect(|permit| self.release_idle(permit));
        }
        self.take_new(size, arena, [size].into_iter(), || None)
    }

    /// Allocates the first of `segment_sizes` for which the driver has memory.
    fn take_new(
        &self,
        size: usize,
        arena: Arena,
        segment_sizes: impl Iterator<Item = usize>,
        take_any_block: impl Fn() -> Option<FreeBlock>,
    ) -> Result<FreeBlock> {
        let is_out_of_memory = |error: &Error| error.kind() == ErrorKind::OutOfMemory;
        self.context.collect();
        for segment in segment_sizes {
            match self.grow(segment, size, arena) {
                Err(error) if is_out_of_memory(&error) => {}
                result => return result,
            }
        }
        if let Some(found) = take_any_block() {
            return Ok(found);
        }
        let could_fit = || {
            let PoolStats { in_use, limit, .. } = self.stats();
            limit.is_none_or(|limit| in_use + size <= limit)
                && (self.memory != Memory::Device || self.context.could_fit_bytes(size))
        };
        let allocate_exact = || match self.grow(size, size, arena) {
            Err(error) if is_out_of_memory(&error) => {
                // Another thread may have used the memory for a new segment, which can be shared.
                wait_while(&self.grown, &self.state, |state| state.growing_count > 0);
                take_any_block().ok_or_else(|| self.make_out_of_memory_error(size, Some(error)))
            }
            result => result,
        };
        self.context.retry_after_trim(self.memory, could_fit, allocate_exact)
    }

    fn grow(&self, segment: usize, size: usize, arena: Arena) -> Result<FreeBlock> {
        let call = self.context.driver_memory.begin_allocation();
        {
            // Reserved before the driver is asked, so that racing threads cannot pass the limit.
            let State { stats, growing_count, .. } = &mut *self.state.lock();
            if let Some(limit) = stats.limit.filter(|limit| stats.reserved + segment > *limit) {
                return Err(error!(OutOfMemory, "the pool's limit is {limit} bytes"));
            }
            stats.reserved += segment;
            *growing_count += 1;
        }
        let memory = self.context.allocate(&call, segment, self.memory);
        let mut state = self.state.lock();
        state.growing_count -= 1;
        self.grown.notify_all();
        let memory = memory.inspect_err(|_| state.stats.reserved -= segment)?;
        state.stats.peak_reserved = state.stats.peak_reserved.max(state.stats.reserved);
        state.stats.driver_allocations += 1;
        let address = memory.address();
        let whole = Block { address, size: segment, arena, segment: address };
        let taken = (state.heap.add_segment(whole, memory, size), Frontier::default());
        self.record_allocation(&mut state, &taken);
        Ok(taken)
    }

    fn make_out_of_memory_error(&self, bytes: usize, cause: Option<Error>) -> Error {
        let PoolStats { in_use, reserved, .. } = self.stats();
        let name = &self.context.name;
        let memory = self.memory;
        let mut message = format!(
            "out of memory on {name}: {bytes} bytes of {memory:?} memory were requested from a pool \
             with {in_use} in use and {reserved} reserved"
        );
        if let (Memory::Device, Ok(memory_info)) = (memory, self.context.native.memory_info()) {
            message +=
                &format!("; the device has {} of {} free", memory_info.free, memory_info.total);
        }
        let error = match cause {
            Some(cause) => cause.context(message),
            None => Error::new(ErrorKind::OutOfMemory, message),
        };
        MemorySnapshot::add_owners_to_error(&self.context, memory, error)
    }

    /// Never blocks, and calls no driver.
    #[inline(always)]
    pub(super) fn free_block(&self, block: Block, key: usize, last_uses: Frontier) {
        let mut shard = self.lock_shard(block.arena);
        shard.live.remove(key);
        if !is_used_by_other_stream(&block, &last_uses) && !shard.blocks.is_full() {
            shard.credit += block.size;
            return shard.blocks.push((block, last_uses));
        }
        drop(shard);
        self.free_block_to_heap(block, last_uses);
    }

    #[inline(never)]
    fn free_block_to_heap(&self, block: Block, last_uses: Frontier) {
        let mut state = self.state.lock();
        if is_used_by_other_stream(&block, &last_uses) {
            state.stats.in_use -= block.size;
            return state.waiting.push((block, last_uses));
        }
        let mut shard = self.lock_shard(block.arena);
        if shard.blocks.is_full() {
            let (oldest, last_uses) = shard.blocks.remove(0);
            state.heap.free_block(oldest, last_uses);
        }
        shard.credit += block.size;
        shard.blocks.push((block, last_uses));
    }

    /// Polls the pending uses of free blocks.
    fn poll_free_blocks(&self) {
        let mut uses = Vec::new();
        let mut collect_pending = |(_, last_uses): &FreeBlock| {
            let pending =
                last_uses.iter().filter(|(timeline, sequence)| timeline.is_pending(*sequence));
            uses.extend(pending.map(|(timeline, sequence)| (timeline.clone(), sequence)));
        };
        {
            let state = self.state.lock();
            state.waiting.iter().chain(state.heap.iter_unused()).for_each(&mut collect_pending);
            self.used_shards(&state)
                .for_each(|shard| shard.blocks.iter().for_each(&mut collect_pending));
        }
        uses.sort_unstable();
        for stream in uses.chunk_by(|a, b| a.0 == b.0) {
            // Sorted, so all uses after the first pending one are pending too.
            stream.iter().all(|(timeline, sequence)| timeline.poll_deferring_errors(*sequence));
        }
    }

    fn release_idle(&self, _: &FreePermit<'_>) {
        let _freeing = self.context.driver_memory.begin_free();
        let mut state = self.state.lock();
        self.merge_recent(&mut state);
        state.merge_waiting(false);
        let released = state.heap.release_unused(|last_uses| !last_uses.is_pending());
        state.stats.reserved -= released.iter().map(|(size, ..)| size).sum::<usize>();
        // A sweep visits every busy block, so its interval grows with their number.
        state.allocations_until_sweep =
            (state.waiting.len() + state.heap.iter_unused().count()) / 16;
        drop(state);
        drop(released);
        trace::record_pool_counters(self);
    }

    /// Moves the unused segments to the deferred frees, even if they have pending work, and returns
    /// their number.
    pub(super) fn retire_unused(&self) -> usize {
        let mut state = self.state.lock();
        self.merge_recent(&mut state);
        state.merge_waiting(true);
        let released = state.heap.release_unused(|last_uses| !last_uses.is_stalled());
        state.stats.reserved -= released.iter().map(|(size, ..)| size).sum::<usize>();
        drop(state);
        let segment_count = released.len();
        for (_, memory, last_uses) in released {
            self.context.retire_memory(last_uses, memory);
        }
        trace::record_pool_counters(self);
        segment_count
    }

    /// Returns every unused segment to the driver, once the work on it is done.
    pub(crate) fn trim(&self) -> Result<()> {
        let _scope = Scope::call("trim a pool", None);
        let health = &self.context.health;
        health.check()?;
        // The permit is released before the wait below, because a new collective would time out
        // waiting for it.
        drop(health.remote.wait_for_free_permit()?);
        let mut pending = Frontier::default();
        {
            let mut state = self.state.lock();
            self.merge_recent(&mut state);
            state.merge_waiting(true);
            state.heap.iter_unused().for_each(|(_, last_uses)| pending.join(last_uses));
        }
        pending.wait_unless_stalled()?;
        health.check()?;
        self.release_idle(&health.remote.wait_for_free_permit()?);
        Ok(())
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        let mut state = std::mem::take(self.state.get_mut());
        if process::is_forked() {
            return std::mem::forget(state);
        }
        self.merge_recent(&mut state);
        let mut last_uses = state.heap.join_last_uses();
        state.waiting.iter().for_each(|(_, waiting)| last_uses.join(waiting));
        self.context.retire_memory(last_uses, state.heap);
    }
}
