//! A stream's deferred errors, which had no caller to return to, such as a host callback's.
//!
//! A driver's stream is reused by successive owners. An error is reported only to the owner that
//! caused it, and only by a wait that covers the failed operation.

use std::ops::Range;

use crate::basics::Error;

/// The number of errors kept for previous owners.
const MAX_OLD_ERRORS: usize = 16;

#[derive(Default)]
pub(super) struct Failures {
    /// The first sequence number of the current owner.
    owner_start: u64,
    /// Each error, with the sequence numbers whose waits report it.
    errors: Vec<(Range<u64>, Error)>,
}

impl Failures {
    pub(super) fn change_owner(&mut self, start: u64) {
        self.owner_start = start;
        self.errors.iter_mut().for_each(|(sequences, _)| sequences.end = sequences.end.min(start));
        self.errors.truncate(MAX_OLD_ERRORS);
    }

    /// Stores the error of operation `sequence` or, given `None`, an error for the current owner's
    /// next wait. Only an owner's first error is kept.
    pub(super) fn add(&mut self, sequence: Option<u64>, error: Error) {
        let sequence = sequence.unwrap_or(self.owner_start);
        let end = if sequence < self.owner_start { self.owner_start } else { u64::MAX };
        if self.errors.iter().all(|(sequences, _)| sequences.end != end) {
            self.errors.push((sequence..end, error));
        }
    }

    /// Removes the error that a wait for `sequence` reports or, given `None`, any error.
    pub(super) fn take(&mut self, sequence: Option<u64>) -> Option<Error> {
        let is_match = |(sequences, _): &(Range<u64>, _)| {
            sequence.is_none_or(|sequence| sequences.contains(&sequence))
        };
        self.errors.iter().position(is_match).map(|index| self.errors.remove(index).1)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.errors.is_empty()
    }
}
