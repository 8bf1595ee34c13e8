//! One access by a thread, and what may be wrong with it.

use std::ops::Range;

use super::abi::{COMPARES, IS_FOR_BLOCK, IS_VOLATILE, Use};
use super::race::{Hazard, Record};
use super::shadow::Conflict;
use crate::FaultKind;

/// A load, a store or an atomic.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub thread: u32,
    pub address: usize,
    pub len: usize,
    pub how: Use,
    pub qualifiers: u32,
    /// A return address, counted from the module's start. Zero is unknown.
    pub site: u32,
}

impl Touch {
    pub fn bytes(self) -> Range<usize> {
        self.address..self.address + self.len
    }

    pub fn is_volatile(self) -> bool {
        self.qualifiers & IS_VOLATILE != 0
    }

    pub fn is_for_block(self) -> bool {
        self.qualifiers & IS_FOR_BLOCK != 0
    }

    pub fn compares(self) -> bool {
        self.qualifiers & COMPARES != 0
    }

    /// Whether it is `atomicCAS` or `atomicExch`.
    pub fn swaps(self) -> bool {
        self.compares() || self.how == Use::AtomicWrite
    }
}

/// An access that breaks a rule.
#[derive(Clone, Copy, Debug)]
pub(super) struct Violation {
    pub problem: Problem,
    pub touch: Touch,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Problem {
    OutOfView,
    ReadOnly,
    Unwritten,
    OutsideShared,
    OutsideVariable,
    Shared(Conflict),
    Race(Hazard, Record),
    /// The launch has touched too much memory for this access to be checked for races.
    HistoryFull,
}

impl Violation {
    pub fn kind(self) -> FaultKind {
        match self.problem {
            Problem::OutOfView if self.touch.how.writes() => FaultKind::WriteOutOfView,
            Problem::OutOfView => FaultKind::ReadOutOfView,
            Problem::ReadOnly => FaultKind::WriteToReadOnly,
            Problem::Unwritten | Problem::Shared(Conflict::Unwritten) => FaultKind::UnwrittenRead,
            Problem::OutsideShared | Problem::OutsideVariable => FaultKind::OutOfBounds,
            Problem::Shared(Conflict::Race { .. }) => FaultKind::MissingBarrier,
            Problem::Shared(Conflict::SameValue { .. }) | Problem::Race(Hazard::SameValue, _) => {
                FaultKind::SameValue
            }
            Problem::Race(Hazard::NotAcquired | Hazard::TicketNotAcquired, _) => {
                FaultKind::MissingFence
            }
            Problem::Race(..) | Problem::HistoryFull => FaultKind::Race,
        }
    }

    pub fn is_warning(self) -> bool {
        match self.problem {
            Problem::Race(hazard, _) => hazard.is_warning(),
            problem => matches!(
                problem,
                Problem::Shared(Conflict::SameValue { .. }) | Problem::HistoryFull
            ),
        }
    }

    /// Where in the code the other side of a race is.
    pub fn other_site(self) -> Option<u32> {
        match self.problem {
            Problem::Race(_, other) => Some(other.site),
            Problem::Shared(Conflict::Race { other, .. } | Conflict::SameValue { other }) => {
                Some(other.site)
            }
            _ => None,
        }
    }

    /// What two reports of one bug have in common.
    pub fn identity(self) -> (FaultKind, u32, u32) {
        let (site, other) = (self.touch.site, self.other_site().unwrap_or(0));
        (self.kind(), site.min(other), site.max(other))
    }
}
