//! A value for every byte of a range, stored as runs of bytes that share one.

use std::collections::BTreeMap;
use std::ops::Range;

/// Maps each run's end to its start and value. The runs have no gaps between them.
#[derive(Debug)]
pub(crate) struct RangeMap<V>(BTreeMap<usize, (usize, V)>);

/// Every range given to these methods is within the map's, and is not empty.
impl<V: Clone> RangeMap<V> {
    pub(crate) fn new(len: usize, value: V) -> Self {
        Self(BTreeMap::from([(len, (0, value))]))
    }

    pub(crate) fn run_count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn full_range(&self) -> Range<usize> {
        0..self.0.last_key_value().map_or(0, |(end, _)| *end)
    }

    /// The run that is exactly `range`, if there is one.
    #[inline]
    pub(crate) fn get(&self, range: &Range<usize>) -> Option<&V> {
        self.0.get(&range.end).filter(|(start, _)| *start == range.start).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, range: &Range<usize>) -> Option<&mut V> {
        let (start, value) = self.0.get_mut(&range.end)?;
        (*start == range.start).then_some(value)
    }

    #[inline]
    pub(crate) fn find_overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = &V> {
        let runs = self.0.range(range.start + 1..).map(|(_, run)| run);
        runs.take_while(|(start, _)| *start < range.end).map(|(_, value)| value)
    }

    pub(crate) fn overlapping_mut(&mut self, range: &Range<usize>) -> impl Iterator<Item = &mut V> {
        let runs = self.0.range_mut(range.start + 1..).map(|(_, run)| run);
        runs.take_while(|(start, _)| *start < range.end).map(|(_, value)| value)
    }

    /// Splits the runs at both ends of `range`, and returns those inside it.
    pub(crate) fn isolate(&mut self, range: &Range<usize>) -> impl Iterator<Item = &mut V> {
        for offset in [range.start, range.end] {
            let run = self.0.range_mut(offset + 1..).next().map(|(_, run)| run);
            if let Some((start, value)) = run.filter(|(start, _)| *start < offset) {
                let head = (std::mem::replace(start, offset), value.clone());
                self.0.insert(offset, head);
            }
        }
        self.overlapping_mut(range)
    }

    /// Calls `try_merge` on each adjacent pair of runs that overlap `range`. If it returns true, the
    /// two become one run with the earlier value.
    pub(crate) fn merge(
        &mut self,
        range: &Range<usize>,
        mut try_merge: impl FnMut(&mut V, &V) -> bool,
    ) {
        let mut cursor = range.start + 1;
        loop {
            let mut runs = self.0.range_mut(cursor..);
            let Some((&boundary, earlier)) = runs.next().filter(|(end, _)| **end < range.end)
            else {
                return;
            };
            let Some((_, later)) = runs.next() else { return };
            if try_merge(&mut earlier.1, &later.1) {
                std::mem::swap(earlier, later);
                self.0.remove(&boundary);
            }
            cursor = boundary + 1;
        }
    }
}
