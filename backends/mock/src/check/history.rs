//! The most recent accesses to each byte.
//!
//! A range keeps its last write, and the later reads that are not ordered before another read.
//! Accesses that the host knows to be complete precede all future work, and are pruned.

use std::collections::BTreeMap;
use std::sync::Arc;

use corral_core::Access;
use corral_core::backend::Region;
use smallvec::SmallVec;

use super::{Clock, Position};
use crate::memory::{BufferInfo, describe_bytes};
use crate::operation::{Operand, Operation, describe_operation};

/// An operand with more runs is recorded as its hull. It then replaces older records in its gaps,
/// which can cause false negatives but no false positives.
const MAX_RUNS: usize = 256;
const MAX_READERS: usize = 64;
const MIN_SEGMENTS_TO_PRUNE: usize = 1024;

/// One operand of one enqueued operation.
#[derive(Clone)]
pub(crate) struct AccessRecord {
    pub position: Position,
    /// The stream's number, or `None` for the host and within a graph.
    pub stream: Option<usize>,
    pub operation: Arc<Operation>,
    pub operand: usize,
    pub buffer: Option<Arc<BufferInfo>>,
}

impl AccessRecord {
    fn operand(&self) -> &Operand {
        &self.operation.operands[self.operand]
    }

    fn is_write(&self) -> bool {
        self.operand().role.access() == Access::Write
    }

    /// Formats the operation, the access type and `bytes` as two indented lines.
    pub fn describe(&self, bytes: Region) -> String {
        let description = describe_operation(&self.operation, self.stream);
        let verb = self.operand().role.get_verb();
        format!("  {description}\n    {verb} {}", describe_bytes(bytes, self.buffer.as_deref()))
    }

    pub fn get_bounding_region(&self) -> Region {
        self.operand().footprint.get_bounding_region()
    }
}

#[derive(Clone)]
struct Segment {
    end: u64,
    records: SmallVec<AccessRecord, 2>,
}

#[derive(Default)]
pub(crate) struct History {
    /// Disjoint, by first address.
    segments: BTreeMap<u64, Segment>,
    kept_by_last_prune: usize,
}

impl History {
    /// Describes a race between `record` and an earlier access for which `is_ordered` is false.
    pub fn find_race(
        &self,
        record: &AccessRecord,
        is_ordered: impl Fn(Position) -> bool,
    ) -> Option<String> {
        self.find_records(record.get_bounding_region()).find_map(|earlier| {
            if !(record.is_write() || earlier.is_write()) || is_ordered(earlier.position) {
                return None;
            }
            let bytes =
                record.operand().footprint.find_intersection(&earlier.operand().footprint)?;
            Some(format!("{}\n{}", earlier.describe(bytes), record.describe(bytes)))
        })
    }

    pub fn insert(&mut self, record: &AccessRecord, is_ordered: impl Fn(Position) -> bool) {
        let footprint = &record.operand().footprint;
        if footprint.run_count() > MAX_RUNS {
            self.insert_run(footprint.get_bounding_region(), record, &is_ordered);
        } else {
            footprint.runs().for_each(|run| self.insert_run(run, record, &is_ordered));
        }
    }

    pub fn find_records(&self, region: Region) -> impl Iterator<Item = &AccessRecord> {
        let below_end = self.segments.range(..region.end()).rev().map(|(_, segment)| segment);
        below_end
            .take_while(move |segment| segment.end > region.address)
            .flat_map(|segment| &segment.records)
    }

    pub fn remove_range(&mut self, region: Region) {
        self.split(region.address);
        self.split(region.end());
        self.segments.extract_if(region.address..region.end(), |_, _| true).for_each(drop);
    }

    /// Drops what `host` covers, once the map has doubled.
    pub fn prune(&mut self, host: &Clock) {
        if self.segments.len() >= MIN_SEGMENTS_TO_PRUNE.max(2 * self.kept_by_last_prune) {
            self.segments.retain(|_, segment| {
                segment.records.retain(|record| !host.covers(record.position));
                !segment.records.is_empty()
            });
            self.kept_by_last_prune = self.segments.len();
        }
    }

    fn insert_run(
        &mut self,
        run: Region,
        record: &AccessRecord,
        is_ordered: &impl Fn(Position) -> bool,
    ) {
        let new_segment = |end| Segment { end, records: SmallVec::from([record.clone()]) };
        if record.is_write() {
            self.remove_range(run);
            self.segments.insert(run.address, new_segment(run.end()));
            return;
        }
        self.split(run.address);
        self.split(run.end());
        let mut gaps = SmallVec::<(u64, u64), 2>::new();
        let mut cursor = run.address;
        for (&start, segment) in self.segments.range_mut(run.address..run.end()) {
            gaps.extend((cursor < start).then_some((cursor, start)));
            cursor = segment.end;
            segment.records.retain(|earlier| earlier.is_write() || !is_ordered(earlier.position));
            segment.records.truncate(MAX_READERS);
            segment.records.push(record.clone());
        }
        gaps.extend((cursor < run.end()).then_some((cursor, run.end())));
        self.segments.extend(gaps.into_iter().map(|(start, end)| (start, new_segment(end))));
    }

    fn split(&mut self, address: u64) {
        if let Some((_, segment)) = self.segments.range_mut(..address).next_back()
            && segment.end > address
        {
            let upper = segment.clone();
            segment.end = address;
            self.segments.insert(address, upper);
        }
    }
}
