//! Which streams last used which bytes of one allocation.
//!
//! A range keeps its last write, and its last read on *each* stream: with one shared "last read", a
//! quick reader would hide a slow one from the next writer. A stream is any ordered key `S`, so
//! graph recording derives its edges from the same code.

use std::ops::Range;

use super::inline_list::InlineList;
use crate::basics::{Access, RangeMap};

/// At most one position in each stream, sorted by stream.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Frontier<S>(InlineList<(S, u64)>);

impl<S> Default for Frontier<S> {
    fn default() -> Self {
        Self(InlineList::None)
    }
}

impl<S: Ord + Clone> Frontier<S> {
    /// Moves `stream`'s position up to `sequence`.
    #[inline(always)]
    pub(crate) fn advance(&mut self, stream: &S, sequence: u64) {
        match &mut self.0 {
            InlineList::One((only_stream, position)) if only_stream == stream => {
                *position = sequence.max(*position)
            }
            _ => self.advance_slow(stream, sequence),
        }
    }

    fn advance_slow(&mut self, stream: &S, sequence: u64) {
        match self.0.binary_search_by(|(key, _)| key.cmp(stream)) {
            Ok(found) => self.0[found].1 = self.0[found].1.max(sequence),
            Err(index) => self.0.insert(index, (stream.clone(), sequence)),
        }
    }

    #[inline]
    pub(crate) fn join(&mut self, other: &Self) {
        other.for_each(&mut |stream, sequence| self.advance(stream, sequence));
    }

    #[inline(always)]
    fn for_each(&self, visit: &mut impl FnMut(&S, u64)) {
        match &self.0 {
            InlineList::None => {}
            InlineList::One((stream, sequence)) => visit(stream, *sequence),
            InlineList::Many(entries) => {
                entries.iter().for_each(|(stream, sequence)| visit(stream, *sequence))
            }
        }
    }

    /// Whether `stream`'s position is at least `sequence`.
    #[inline]
    pub(crate) fn covers(&self, stream: &S, sequence: u64) -> bool {
        self.0
            .binary_search_by(|(key, _)| key.cmp(stream))
            .is_ok_and(|index| self.0[index].1 >= sequence)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&S, u64)> {
        self.0.iter().map(|(stream, sequence)| (stream, *sequence))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn retain(&mut self, mut predicate: impl FnMut(&S, u64) -> bool) {
        self.0.retain(|(stream, sequence)| predicate(stream, *sequence));
    }

    #[inline(always)]
    fn replace_with(&mut self, stream: &S, sequence: u64) {
        match &mut self.0 {
            InlineList::One((only_stream, position)) if only_stream == stream => {
                *position = sequence
            }
            _ => self.0 = InlineList::One((stream.clone(), sequence)),
        }
    }

    fn has_same_streams(&self, other: &Self) -> bool {
        self.iter().map(|(stream, _)| stream).eq(other.iter().map(|(stream, _)| stream))
    }
}

/// The last uses of a run of bytes.
#[derive(Clone, Debug, PartialEq)]
struct Run<S> {
    /// Usually one write. A reused block starts with all that its previous owners left pending.
    writes: Frontier<S>,
    /// The reads since.
    reads: Frontier<S>,
}

impl<S: Ord + Clone> Run<S> {
    #[inline(always)]
    fn for_each_conflict(&self, access: Access, mut report: impl FnMut(&S, u64)) {
        self.writes.for_each(&mut report);
        if access == Access::Write {
            self.reads.for_each(&mut report);
        }
    }

    #[inline(always)]
    fn publish(&mut self, access: Access, stream: &S, sequence: u64) {
        if access == Access::Write {
            self.writes.replace_with(stream, sequence);
            self.reads.0.clear();
        } else {
            self.reads.advance(stream, sequence);
        }
    }

    fn summarize(&mut self, access: Access, stream: &S, sequence: u64) {
        if access == Access::Write && self.reads.len() > MAX_EXACT_USES {
            self.publish(access, stream, sequence);
        } else if self.writes.len() > MAX_EXACT_USES {
            self.writes.replace_with(stream, sequence);
        }
    }

    fn join(&mut self, other: &Self) {
        self.writes.join(&other.writes);
        self.reads.join(&other.reads);
    }
}

/// Above this many runs under one read, or streams in one run, the history is approximated to bound
/// its cost. That may add an unnecessary wait, but never omits one.
const MAX_EXACT_USES: usize = 32;

/// Above this many runs, neighbours are merged, so that sliding views cannot grow a history without
/// bound.
const COMPACTION_THRESHOLD: usize = 8192;

#[derive(Debug)]
pub(crate) struct History<S> {
    len: usize,
    /// The whole allocation, until a part of it is used.
    whole: Run<S>,
    parts: Option<Box<Parts<S>>>,
}

#[derive(Debug)]
struct Parts<S> {
    runs: RangeMap<Run<S>>,
    compaction_threshold: usize,
}

/// Every range given to these methods is not empty.
impl<S: StreamId> History<S> {
    /// `len` bytes whose every use must come after `inherited`.
    #[inline]
    pub(crate) fn new(len: usize, inherited: Frontier<S>) -> Self {
        Self { len, whole: Run { writes: inherited, reads: Frontier::default() }, parts: None }
    }

    /// Reports each earlier operation that an `access` to `range` must come after.
    #[inline(always)]
    pub(crate) fn for_each_conflict(
        &self,
        range: &Range<usize>,
        access: Access,
        mut report: impl FnMut(&S, u64),
    ) {
        match &self.parts {
            None => self.whole.for_each_conflict(access, report),
            Some(parts) => match parts.runs.get(range) {
                Some(run) => run.for_each_conflict(access, report),
                None => parts
                    .runs
                    .find_overlapping(range)
                    .for_each(|run| run.for_each_conflict(access, &mut report)),
            },
        }
    }

    /// Remembers an operation that has been ordered after its [conflicts](Self::for_each_conflict).
    #[inline(always)]
    pub(crate) fn publish(
        &mut self,
        range: &Range<usize>,
        access: Access,
        stream: &S,
        sequence: u64,
    ) {
        match self.parts {
            None if range.len() == self.len => self.whole.publish(access, stream, sequence),
            _ => self.get_or_create_parts().publish(range, access, stream, sequence),
        }
    }

    /// Where a run has many uses, replaces them with the operation that has waited for them. Call
    /// it for all of the operation's uses before publishing any, since publishing may merge in
    /// other uses.
    pub(crate) fn summarize(
        &mut self,
        range: &Range<usize>,
        access: Access,
        stream: &S,
        sequence: u64,
    ) {
        let summarize = |run: &mut Run<S>| run.summarize(access, stream, sequence);
        self.parts
            .iter_mut()
            .flat_map(|parts| parts.runs.overlapping_mut(range))
            .for_each(summarize);
    }

    /// Remembers an operation without forgetting any other, so it need not follow its conflicts.
    pub(crate) fn add(&mut self, range: &Range<usize>, access: Access, stream: &S, sequence: u64) {
        let add = |run: &mut Run<S>| match access {
            Access::Write => run.writes.advance(stream, sequence),
            Access::Read => run.reads.advance(stream, sequence),
        };
        match self.parts {
            None if range.len() == self.len => add(&mut self.whole),
            _ => self.get_or_create_parts().runs.isolate(range).for_each(add),
        }
    }

    /// Empties the history into the last use on each stream.
    #[inline]
    pub(crate) fn take_frontier(&mut self) -> Frontier<S> {
        let mut entries = std::mem::take(&mut self.whole.writes);
        entries.join(&self.whole.reads);
        if self.parts.is_some() {
            self.for_each_conflict(&(0..self.len), Access::Write, |stream, sequence| {
                entries.advance(stream, sequence)
            });
        }
        entries
    }

    fn get_or_create_parts(&mut self) -> &mut Parts<S> {
        self.parts.get_or_insert_with(|| {
            let Run { writes, reads } = &mut self.whole;
            let whole = Run { writes: std::mem::take(writes), reads: std::mem::take(reads) };
            Box::new(Parts {
                runs: RangeMap::new(self.len, whole),
                compaction_threshold: COMPACTION_THRESHOLD,
            })
        })
    }
}

impl<S: StreamId> Parts<S> {
    fn publish(&mut self, range: &Range<usize>, access: Access, stream: &S, sequence: u64) {
        let runs = &mut self.runs;
        if let Some(run) = runs.get_mut(range) {
            return run.publish(access, stream, sequence);
        }
        let mut covered_count = 0;
        for run in runs.isolate(range) {
            S::forget_finished(&mut run.writes);
            S::forget_finished(&mut run.reads);
            run.publish(access, stream, sequence);
            covered_count += 1;
        }
        if covered_count > 1 {
            runs.merge(range, |merged, run| {
                if covered_count > MAX_EXACT_USES {
                    merged.join(run);
                }
                covered_count > MAX_EXACT_USES || merged == run
            });
        }
        if S::FINISHES && runs.run_count() >= self.compaction_threshold {
            self.compact();
        }
    }

    /// Runs merge here only if the same streams are pending on both, so no stream comes to wait for
    /// one that it had no conflict with.
    #[cold]
    fn compact(&mut self) {
        let whole = self.runs.full_range();
        for run in self.runs.overlapping_mut(&whole) {
            S::forget_finished(&mut run.writes);
            S::forget_finished(&mut run.reads);
        }
        self.runs.merge(&whole, |merged, run| {
            let is_mergeable = merged.writes.has_same_streams(&run.writes)
                && merged.reads.has_same_streams(&run.reads);
            if is_mergeable {
                merged.join(run);
            }
            is_mergeable
        });
        self.compaction_threshold = COMPACTION_THRESHOLD.max(2 * self.runs.run_count());
    }
}

/// The key that identifies a stream in a history.
pub(crate) trait StreamId: Ord + Clone {
    /// Whether its operations finish while the history is in use. A graph's do not.
    const FINISHES: bool = false;

    fn forget_finished(_: &mut Frontier<Self>) {}
}

/// A branch of a graph.
impl StreamId for u64 {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn get_dependencies(
        history: &History<u8>,
        range: Range<usize>,
        access: Access,
    ) -> Vec<(u8, u64)> {
        let mut dependencies = Frontier::default();
        history.for_each_conflict(&range, access, |stream, sequence| {
            dependencies.advance(stream, sequence)
        });
        dependencies.0.to_vec()
    }

    /// Sequence numbers above 100,000 count as finished, and the others never finish.
    impl StreamId for u8 {
        const FINISHES: bool = true;

        fn forget_finished(frontier: &mut Frontier<Self>) {
            frontier.retain(|_, sequence| sequence <= 100_000);
        }
    }

    fn count_runs<S: StreamId>(history: &History<S>) -> usize {
        history.parts.as_ref().map_or(1, |parts| parts.runs.run_count())
    }

    #[test]
    fn one_read_of_many_ranges_leaves_one_run() {
        for (part_count, first_sequence) in [(10, 200_000), (1000, 1)] {
            let mut history = History::new(part_count, Frontier::default());
            for index in 0..part_count {
                history.publish(
                    &(index..index + 1),
                    Access::Write,
                    &(index as u8 % 2),
                    first_sequence + index as u64,
                );
            }
            history.publish(&(0..part_count), Access::Read, &2, 1);
            assert_eq!(count_runs(&history), 1);
            let writers = get_dependencies(&history, 0..part_count, Access::Read);
            assert_eq!(writers, if part_count == 10 { vec![] } else { vec![(0, 999), (1, 1000)] });
        }
    }

    #[test]
    fn a_growing_prefix_costs_each_branch_of_a_graph_a_bounded_number_of_edges() {
        let mut history = History::<u64>::new(2000, Frontier::default());
        for index in 0..2000 {
            let node = 2 * index as u64;
            let mut edges = 0;
            history.publish(&(index..index + 1), Access::Write, &node, node);
            history.for_each_conflict(&(0..index + 1), Access::Read, |_, _| edges += 1);
            history.summarize(&(0..index + 1), Access::Read, &(node + 1), node + 1);
            history.publish(&(0..index + 1), Access::Read, &(node + 1), node + 1);
            assert!(edges <= 3 * MAX_EXACT_USES, "{edges} edges at {index}");
        }
    }

    #[test]
    fn a_writer_waits_for_every_reader() {
        let mut history = History::new(8, Frontier::default());
        history.publish(&(0..8), Access::Read, &1, 5);
        history.publish(&(0..8), Access::Read, &2, 3);
        assert_eq!(get_dependencies(&history, 0..8, Access::Write), [(1, 5), (2, 3)]);
        assert_eq!(get_dependencies(&history, 0..8, Access::Read), []);
    }

    #[test]
    fn sliding_views_leave_the_history_bounded_and_complete() {
        let mut history = History::new(100_000, Frontier::default());
        for index in 0..100_000 {
            history.publish(
                &(index..index + 1),
                Access::Write,
                &u8::from(index >= 50_000),
                index as u64 + 1,
            );
            assert!(count_runs(&history) <= COMPACTION_THRESHOLD);
        }
        assert_eq!(get_dependencies(&history, 49_999..50_000, Access::Read), [(0, 50_000)]);
        assert!(matches!(
            get_dependencies(&history, 50_000..50_001, Access::Read)[..],
            [(1, 50_001..)]
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Each operation is a branch of its own, and sets of them are bit masks.
        #[test]
        fn approximation_never_loses_a_conflict(
            steps in prop::collection::vec((0..100usize, prop_oneof![9 => 1..3usize, 1 => 1..100usize], any::<bool>()), 1..128),
        ) {
            let mut history = History::<u64>::new(100, Frontier::default());
            let mut earlier = Vec::<(Range<usize>, Access, u128)>::new();
            for (node, (start, len, write)) in (0u64..).zip(steps) {
                let range = start..100.min(start + len);
                let access = if write { Access::Write } else { Access::Read };
                let mut follows = 0;
                history.for_each_conflict(&range, access, |_, index| follows |= earlier[index as usize].2 | 1 << index);
                for (index, (earlier_range, earlier_access, _)) in earlier.iter().enumerate() {
                    let overlaps = earlier_range.start < range.end && range.start < earlier_range.end;
                    prop_assert!(!(overlaps && earlier_access.conflicts_with(access)) || follows >> index & 1 == 1);
                }
                history.publish(&range, access, &node, node);
                earlier.push((range, access, follows));
            }
        }

        #[test]
        fn agrees_with_a_history_for_each_byte(
            steps in prop::collection::vec((0..24usize, 1..12usize, any::<bool>(), 0..4u8), 1..60),
        ) {
            let mut history = History::new(24, Frontier::default());
            let mut bytes = vec![Vec::<(Access, u8, u64)>::new(); 24];
            for (sequence, (start, len, write, stream)) in (1..).zip(steps) {
                let range = start..24.min(start + len);
                let access = if write { Access::Write } else { Access::Read };
                let mut expected = Frontier::default();
                for uses in &mut bytes[range.clone()] {
                    for (earlier, stream, sequence) in &*uses {
                        if earlier.conflicts_with(access) {
                            expected.advance(stream, *sequence);
                        }
                    }
                    if write {
                        uses.clear();
                    }
                    uses.push((access, stream, sequence));
                }
                prop_assert_eq!(get_dependencies(&history, range.clone(), access), expected.0.to_vec());
                history.publish(&range, access, &stream, sequence);
            }
        }
    }
}
