//! The memory that a recording allocates, and reuses once the user has dropped it.
//!
//! Reuse needs no special care: it is an access to the same allocation, so the edges follow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::engine::memory::allocation::Allocation;
use crate::engine::{Request, Span, Step};

/// How many of the newest temporaries each allocation scans. Most are short-lived.
const SCAN_LIMIT: usize = 32;

#[derive(Default)]
pub(super) struct Temporaries {
    /// By allocation, how many of its references are the recording's own. If all are, it is free.
    own_references: HashMap<usize, usize>,
    /// Those not known to be free, oldest first.
    live: Vec<Arc<Allocation>>,
    /// By size and address.
    free: BTreeMap<(usize, u64), Arc<Allocation>>,
    since_full_scan: usize,
}

fn get_key(allocation: &Arc<Allocation>) -> usize {
    Arc::as_ptr(allocation).addr()
}

impl Temporaries {
    pub(super) fn add(&mut self, span: &Span) {
        self.own_references.insert(get_key(&span.allocation), 1);
        self.live.push(span.allocation.clone());
    }

    /// Counts the references of a step that the recording now holds.
    pub(super) fn count_references(&mut self, step: &Step) {
        for (span, _) in &step.held {
            self.own_references.entry(get_key(&span.allocation)).and_modify(|count| *count += 1);
        }
    }

    /// The smallest free temporary that fits the request, up to four times its size.
    pub(super) fn reuse(&mut self, Request { bytes, align, .. }: Request) -> Option<Span> {
        self.collect_free();
        let candidates =
            self.free.range((bytes, 0)..=(bytes.saturating_mul(4).max(4096), u64::MAX));
        let mut sizes = candidates.map(|(size, _)| *size).take(SCAN_LIMIT);
        let best = sizes.find(|(_, address)| address.is_multiple_of(align as u64))?;
        let allocation = self.free.remove(&best)?;
        self.live.push(allocation.clone());
        Some(Span { allocation, offset: 0, len: bytes })
    }

    /// Moves dropped temporaries to `free`. Full scans are amortized, so an allocation's cost does
    /// not grow with their number.
    fn collect_free(&mut self) {
        self.since_full_scan += 1;
        let mut scan_start = self.live.len().saturating_sub(SCAN_LIMIT);
        if self.since_full_scan * 4 >= self.live.len() {
            scan_start = 0;
            self.since_full_scan = 0;
        }
        let is_free = |allocation: &mut Arc<Allocation>| {
            Arc::strong_count(allocation) == self.own_references[&get_key(allocation)]
        };
        let freed = self.live.extract_if(scan_start.., is_free);
        self.free
            .extend(freed.map(|allocation| {
                ((allocation.region.len, allocation.region.address), allocation)
            }));
    }
}
