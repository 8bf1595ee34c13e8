//! Which bytes of an allocation something has written.
//!
//! There is one bit per byte, and above the bits one summary per chunk. The bits start as untouched
//! zero pages and whole chunks change by their summary alone, so gigabytes cost next to nothing
//! until a kernel writes them byte by byte.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use corral_core::backend::Region;
use corral_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

const CHUNK: usize = 1 << 15;
const WORD: usize = u64::BITS as usize;

/// The whole chunk is written, whatever its bits say.
const FULL: u8 = 1;
/// Some of the chunk's bits may be set.
const DIRTY: u8 = 2;

/// The "has been written" state of each byte of one allocation, shared by the mock and its kernels.
///
/// Regions are absolute addresses; what lies outside the allocation is ignored. Threads may use
/// disjoint regions at the same time.
///
/// ```
/// use corral_core::backend::Region;
/// use corral_mock_kernels::Written;
///
/// let written = Written::new(Region::new(4096, 100))?;
/// written.mark(Region::new(4096, 60));
/// assert_eq!(written.first_gap(Region::new(4096, 100)), Some(Region::new(4156, 40)));
/// # Ok::<(), corral_core::Error>(())
/// ```
pub struct Written {
    region: Region,
    summaries: Box<[AtomicU8]>,
    bits: Box<[AtomicU64]>,
    /// Held while a summary's `FULL` flag is derived from the bits, or the bits from it.
    converting: Mutex<()>,
}

impl Written {
    /// State for `region`, none of which is written yet.
    pub fn new(region: Region) -> Result<Self> {
        let no_room = |()| {
            let message = format!("the host has no room to track {} bytes", region.len);
            Error::new(ErrorKind::OutOfMemory, message)
        };
        let summaries = bytemuck::try_zeroed_slice_box(region.len.div_ceil(CHUNK));
        let bits = bytemuck::try_zeroed_slice_box(region.len.div_ceil(WORD));
        Ok(Self {
            region,
            summaries: summaries.map_err(no_room)?,
            bits: bits.map_err(no_room)?,
            converting: Mutex::new(()),
        })
    }

    /// Records that `region` is written.
    pub fn mark(&self, region: Region) {
        for (chunk, part) in pieces(self.offsets(region), CHUNK) {
            let summary = &self.summaries[chunk];
            let state = summary.load(Acquire);
            if state & FULL != 0 {
                continue;
            }
            if part == self.chunk(chunk) {
                summary.fetch_or(FULL, Release);
                continue;
            }
            if state & DIRTY == 0 {
                summary.fetch_or(DIRTY, Release);
            }
            for (word, mask) in self.words(part) {
                if word.load(Relaxed) & mask != mask {
                    word.fetch_or(mask, Relaxed);
                }
            }
        }
    }

    /// Records that `region` holds nothing, as when a pooled block changes owner.
    pub fn clear(&self, region: Region) {
        let _converting = self.converting.lock();
        for (chunk, part) in pieces(self.offsets(region), CHUNK) {
            let summary = &self.summaries[chunk];
            let state = summary.load(Acquire);
            let whole = part == self.chunk(chunk);
            if !whole && state & FULL != 0 {
                self.words(self.chunk(chunk)).for_each(|(word, _)| word.store(!0, Relaxed));
                summary.store(DIRTY, Release);
            }
            if summary.load(Acquire) & DIRTY != 0 {
                self.words(part).for_each(|(word, mask)| _ = word.fetch_and(!mask, Relaxed));
            }
            if whole {
                summary.store(0, Release);
            }
        }
    }

    /// The first run of bytes in `region` that nothing wrote.
    pub fn first_gap(&self, region: Region) -> Option<Region> {
        let range = self.offsets(region);
        let start = self.find(range.clone(), false)?;
        let end = self.find(start..range.end, true).unwrap_or(range.end);
        Some(Region::new(self.region.address + start as u64, end - start))
    }

    /// Whether all of `region` is written. It takes no lock, so a kernel may be stopped inside it.
    pub(crate) fn covers(&self, region: Region) -> bool {
        pieces(self.offsets(region), CHUNK).all(|(chunk, part)| {
            self.summaries[chunk].load(Acquire) & FULL != 0
                || self.words(part).all(|(word, mask)| word.load(Relaxed) & mask == mask)
        })
    }

    /// The first offset in `range` whose state is `written`.
    fn find(&self, range: Range<usize>, written: bool) -> Option<usize> {
        pieces(range, CHUNK).find_map(|(chunk, part)| {
            let state = self.summaries[chunk].load(Acquire);
            if state != DIRTY {
                return ((state & FULL != 0) == written).then_some(part.start);
            }
            // A whole chunk without a gap need never be scanned again.
            let promote = (!written && part == self.chunk(chunk)).then(|| self.converting.lock());
            let first_word = part.start / WORD;
            let found = self.words(part).enumerate().find_map(|(index, (word, mask))| {
                let bits = word.load(Relaxed);
                let hits = if written { bits } else { !bits } & mask;
                (hits != 0).then(|| (first_word + index) * WORD + hits.trailing_zeros() as usize)
            });
            if promote.is_some() && found.is_none() {
                self.summaries[chunk].fetch_or(FULL, Release);
            }
            found
        })
    }

    fn offsets(&self, region: Region) -> Range<usize> {
        let offset = |address: u64| {
            address.saturating_sub(self.region.address).min(self.region.len as u64) as usize
        };
        offset(region.address)..offset(region.address.saturating_add(region.len as u64))
    }

    fn chunk(&self, index: usize) -> Range<usize> {
        index * CHUNK..self.region.len.min((index + 1) * CHUNK)
    }

    /// The words that hold `range`, each with the mask of its share.
    fn words(&self, range: Range<usize>) -> impl Iterator<Item = (&AtomicU64, u64)> {
        pieces(range, WORD).map(|(index, part)| {
            (&self.bits[index], (!0 >> (WORD - part.len())) << (part.start % WORD))
        })
    }
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written").field("region", &self.region).finish_non_exhaustive()
    }
}

/// Cuts `range` at multiples of `step`, and numbers each piece by its multiple.
fn pieces(mut range: Range<usize>, step: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let index = range.start / step;
        let piece = range.start..range.end.min((index + 1) * step);
        range.start = piece.end;
        (!piece.is_empty()).then_some((index, piece))
    })
}
