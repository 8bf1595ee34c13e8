//! The rendezvous of the matching collective calls of several ranks.

use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use corral_core::DType;
use corral_core::backend::collective::{Call, Op};

use crate::check::Position;
use crate::operation::CheckResult;

pub(super) struct Rendezvous(Vec<Slot>);

struct Slot {
    rank: usize,
    aborted: Arc<AtomicBool>,
    arrival: OnceLock<Arrival>,
    contribution: OnceLock<Vec<u8>>,
}

struct Arrival {
    op: Op,
    dtype: DType,
    count: usize,
    site: &'static Location<'static>,
    /// The queue position after this rank's deposit job.
    deposit_position: Position,
}

/// One rank's handle to a rendezvous.
#[derive(Clone)]
pub(crate) struct Participant {
    rendezvous: Arc<Rendezvous>,
    index: usize,
    /// Set when a finding has ended its wait.
    released: Arc<AtomicBool>,
}

/// What a stream waits for at a rendezvous.
pub(crate) enum Awaited {
    Deposit(Position),
    /// A rank that has not made its call, or has aborted.
    Rank(usize),
}

impl Rendezvous {
    pub fn new(ranks: impl Iterator<Item = (usize, Arc<AtomicBool>)>) -> Arc<Self> {
        let slot = |(rank, aborted)| Slot {
            rank,
            aborted,
            arrival: OnceLock::new(),
            contribution: OnceLock::new(),
        };
        Arc::new(Self(ranks.map(slot).collect()))
    }

    pub fn has_arrived(&self, index: usize) -> bool {
        self.0[index].arrival.get().is_some()
    }

    pub fn is_full(&self) -> bool {
        (0..self.0.len()).all(|index| self.has_arrived(index))
    }
}

impl Participant {
    pub(super) fn new(rendezvous: Arc<Rendezvous>, index: usize) -> Self {
        Self { rendezvous, index, released: Arc::default() }
    }

    fn slot(&self) -> &Slot {
        &self.rendezvous.0[self.index]
    }

    fn is_cancelled(&self) -> bool {
        self.slot().has_aborted() || self.released.load(Ordering::Acquire)
    }

    pub(super) fn arrive(&self, call: &Call<'_>, deposit_position: Position) {
        let Call { op, dtype, count, site, .. } = *call;
        _ = self.slot().arrival.set(Arrival { op, dtype, count, site, deposit_position });
    }

    /// Stores this rank's contribution, unless it has aborted: `bytes` may then be the undefined
    /// result of an earlier call.
    pub(super) fn deposit(&self, bytes: &[u8]) {
        if !self.slot().has_aborted() {
            _ = self.slot().contribution.set(bytes.to_vec());
        }
    }

    pub fn find_dependency(&self, has_reached: impl Fn(Position) -> bool) -> Option<Awaited> {
        self.rendezvous.0.iter().filter(|_| !self.is_cancelled()).find_map(|slot| {
            match slot.arrival.get() {
                Some(arrival) if !has_reached(arrival.deposit_position) => {
                    Some(Awaited::Deposit(arrival.deposit_position))
                }
                Some(_) if slot.contribution.get().is_some() || !slot.has_aborted() => None,
                _ => Some(Awaited::Rank(slot.rank)),
            }
        })
    }

    pub fn release(&self) {
        self.released.store(true, Ordering::Release);
    }

    /// Returns the contributions in rank order, or `None` if this participant is cancelled.
    pub(super) fn gather(&self) -> CheckResult<Option<Vec<&[u8]>>> {
        let Some(arrival) = self.slot().arrival.get().filter(|_| !self.is_cancelled()) else {
            return Ok(None);
        };
        let contribution = self.rendezvous.0.iter().map(|slot| {
            let is_matching = |other: &Arrival| {
                (arrival.op == other.op || matches!(arrival.op, Op::Send(_) | Op::Receive(_)))
                    && (arrival.dtype, arrival.count) == (other.dtype, other.count)
            };
            if !slot.arrival.get().is_some_and(is_matching) {
                return Err(format!("ranks disagree\n  {self}\n  {slot}"));
            }
            let contribution = slot.contribution.get().map(Vec::as_slice);
            contribution.ok_or_else(|| format!("a rank's call was refused\n  {self}\n  {slot}"))
        });
        contribution.collect::<CheckResult<_>>().map(Some)
    }
}

impl Slot {
    fn has_aborted(&self) -> bool {
        self.aborted.load(Ordering::Acquire)
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        self.arrival.get().map_or(Ok(()), |Arrival { op, dtype, count, site, .. }| {
            write!(f, ": {op} of {count} {dtype} at {site}")
        })
    }
}

impl fmt::Display for Participant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.slot().fmt(f)
    }
}
