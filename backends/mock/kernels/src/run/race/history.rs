//! What the threads of a launch have done to global memory.
//!
//! Memory is cut into pages, which exist once they are touched. A page has a cell for each element,
//! as wide as the narrowest access to the page, and a cell keeps a few records.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};

use parking_lot::Mutex;

use smallvec::SmallVec;

use super::vector::VectorClock;

pub(super) const PAGE: usize = 512;
/// A launch gets no new pages past this many cells, which take 3 GiB.
pub(in crate::run) const MAX_CELLS: usize = 1 << 27;
const SHARDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::run) enum Kind {
    Load,
    Store,
    VolatileLoad,
    VolatileStore,
    /// A volatile store after a fence, which is how a flag is set without an atomic.
    ReleaseStore,
    AtomicLoad,
    Atomic,
    CompareSwap,
    /// An atomic such as `atomicAdd_block`.
    BlockAtomic,
}

impl Kind {
    pub fn writes(self) -> bool {
        !matches!(self, Self::Load | Self::VolatileLoad | Self::AtomicLoad)
    }

    pub fn is_plain(self) -> bool {
        matches!(self, Self::Load | Self::Store)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicLoad | Self::Atomic | Self::CompareSwap | Self::BlockAtomic)
    }
}

/// One access.
#[derive(Clone, Copy, Debug)]
pub(in crate::run) struct Record {
    pub block: u32,
    /// By its block's clock.
    pub time: u32,
    pub site: u32,
    pub thread: u16,
    pub kind: Kind,
    /// The host thread that ran it.
    pub worker: u8,
}

/// Oldest first.
pub(super) type Cell = SmallVec<Record, 1>;

#[derive(Default)]
pub(super) struct Page {
    /// Their number is a power of two.
    cells: Vec<Cell>,
    /// By address, what the atomics there have released.
    pub released: BTreeMap<usize, VectorClock>,
}

impl Page {
    /// The cells of `bytes`, which lie in this page.
    #[inline]
    pub fn cells(&mut self, bytes: Range<usize>, history: &History) -> &mut [Cell] {
        let (start, len) = (bytes.start % PAGE, bytes.len());
        let needed = PAGE >> (start | len).trailing_zeros();
        if needed > self.cells.len() {
            self.split(needed, history);
        }
        let shift = PAGE.ilog2() - self.cells.len().ilog2();
        &mut self.cells[start >> shift..(start + len) >> shift]
    }

    #[cold]
    fn split(&mut self, count: usize, history: &History) {
        history.cells.fetch_add(count - self.cells.len(), Relaxed);
        self.cells = match count.checked_div(self.cells.len()) {
            Some(parts) => (0..count).map(|index| self.cells[index / parts].clone()).collect(),
            None => std::iter::repeat_with(Cell::new).take(count).collect(),
        };
    }
}

/// What all the workers of a launch share.
#[derive(Default)]
pub(in crate::run) struct History {
    pages: [Mutex<HashMap<usize, Box<Mutex<Page>>>>; SHARDS],
    cells: AtomicUsize,
    workers: AtomicU8,
    /// By block, the times of volatile stores that an atomic followed with no fence in between.
    unfenced: Mutex<HashMap<u32, RangeInclusive<u32>>>,
}

impl History {
    pub(super) fn next_worker(&self) -> u8 {
        self.workers.fetch_add(1, Relaxed)
    }

    /// `None` if the page is new, and the history is full.
    pub(super) fn page(&self, number: usize) -> Option<&Mutex<Page>> {
        let mut pages = self.pages[number % SHARDS].lock();
        let page: *const Mutex<Page> = if self.cells.load(Relaxed) < MAX_CELLS {
            &**pages.entry(number).or_default()
        } else {
            &**pages.get(&number)?
        };
        // SAFETY: a page stays in its box, and only shared references reach it, until `self` is dropped.
        Some(unsafe { &*page })
    }

    pub(super) fn note_unfenced(&self, block: u32, times: RangeInclusive<u32>) {
        self.unfenced.lock().insert(block, times);
    }

    pub(super) fn is_unfenced(&self, store: Record) -> bool {
        self.unfenced.lock().get(&store.block).is_some_and(|times| times.contains(&store.time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_history_keeps_its_pages_and_makes_no_more() {
        let history = History::default();
        assert_eq!(history.page(1).unwrap().lock().cells(PAGE..PAGE + 4, &history).len(), 1);
        assert_eq!(history.cells.swap(MAX_CELLS, Relaxed), PAGE / 4);
        assert!(history.page(1).is_some() && history.page(2).is_none());
    }
}
