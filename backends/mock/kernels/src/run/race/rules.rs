//! Which pairs of accesses conflict, and which records a cell keeps.

use super::history::{Cell, Kind, Record};
use super::order::{Order, Relation};
use crate::run::clock::Clock;

/// Why two accesses conflict. Of several on one access, the last in this order is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::run) enum Hazard {
    /// A volatile load and a volatile store that follows no fence. It may be a flag that guards
    /// nothing.
    Volatile,
    /// A plain load and a compare-and-swap. It may be the first guess of a loop that retries.
    Guess,
    /// [`NotAcquired`](Self::NotAcquired), where the atomic took a ticket. The reduction in NVIDIA's
    /// samples does this, and the block has not had the bytes in its cache.
    TicketNotAcquired,
    /// A load of what was released and observed, with no fence after the atomic.
    NotAcquired,
    /// A load and a store.
    Unordered,
    /// The same, in a block that has used an atomic, and so may rely on one.
    NotReleased,
    /// Two stores, of one value.
    SameValue,
    /// Two stores. They become [`SameValue`](Self::SameValue) if the second changes nothing.
    Stores,
    /// An atomic and a plain access.
    NotAtomic,
    /// Atomics of two blocks, of which one is only for its own.
    BlockScope,
}

impl Hazard {
    pub fn is_warning(self) -> bool {
        matches!(self, Self::Volatile | Self::Guess | Self::TicketNotAcquired | Self::SameValue)
    }
}

/// What is wrong if nothing orders the two.
#[inline]
fn hazard(old: Record, new: Record) -> Option<Hazard> {
    let (a, b) = (old.kind, new.kind);
    let either = |kind| a == kind || b == kind;
    if !a.writes() && !b.writes() {
        None
    } else if !a.is_atomic() && !b.is_atomic() {
        Some(match (a.writes() && b.writes(), a.is_plain() || b.is_plain()) {
            (true, _) => Hazard::Stores,
            (false, true) => Hazard::Unordered,
            (false, false) => Hazard::Volatile,
        })
    } else if a.is_plain() || b.is_plain() {
        let is_guess = either(Kind::Load) && either(Kind::CompareSwap);
        Some(if is_guess { Hazard::Guess } else { Hazard::NotAtomic })
    } else {
        (either(Kind::BlockAtomic) && old.block != new.block).then_some(Hazard::BlockScope)
    }
}

/// Adds `new` to `cell`, and returns its worst conflict. `refine` may change or dismiss each.
#[inline]
pub(super) fn visit(
    cell: &mut Cell,
    new: Record,
    order: &Order,
    clock: &Clock,
    refine: impl Fn(Hazard, Record) -> Option<Hazard>,
) -> Option<(Hazard, Record)> {
    let thread = u32::from(new.thread);
    let is_own_wave = |old: Record| {
        old.block == new.block && clock.wave_of(old.thread.into()) == clock.wave_of(thread)
    };
    let (mut worst, mut with_store) = (None, None);
    let (mut stores, mut has_own_store, mut has_ordered_store) = (0, false, false);
    let (mut groups, mut is_implied) = (0u64, false);
    for index in (0..cell.len()).rev() {
        let old = cell[index];
        let (hazard, replaces) =
            (hazard(old, new), new.kind == Kind::Store || new.kind == old.kind);
        if hazard.is_none() && !replaces {
            continue;
        }
        let relation = order.relation(clock, old, thread);
        let hazard = match relation {
            Relation::Unordered => hazard,
            Relation::Observed if new.kind == Kind::Load => hazard.and(Some(Hazard::NotAcquired)),
            _ => None,
        };
        let is_loaded_store = (old.kind, new.kind) == (Kind::Store, Kind::Load);
        if is_loaded_store {
            stores += 1;
            has_own_store |= is_own_wave(old);
            has_ordered_store |= relation == Relation::Ordered;
            is_implied |= (old.block, old.thread, old.time) == (new.block, new.thread, new.time);
        }
        if let Some(hazard) = hazard.and_then(|hazard| refine(hazard, old)) {
            let kept = if is_loaded_store { &mut with_store } else { &mut worst };
            *kept = worse(*kept, Some((hazard, old)));
        }
        // Of those that stay unordered, the latest of each group is kept. Whatever barriers come
        // later, one of them is still unordered if any is.
        let group = match (old.block == new.block, new.kind == Kind::Store) {
            _ if old.kind != new.kind => 0,
            (true, _) if is_own_wave(old) => 1,
            (true, true) => 8 << clock.wave_of(old.thread.into()),
            (true, false) => 2,
            // A block that is still running may load its own store.
            (false, true) if old.worker != new.worker => 0,
            (false, _) => 4,
        };
        if replaces && (relation != Relation::Unordered || groups & group != 0) {
            cell.remove(index);
        } else {
            groups |= group;
        }
    }
    if !is_implied {
        cell.push(new);
    }
    // Stores that share a cell stored one value, so a load needs to follow only one of them.
    let has_value = has_ordered_store || has_own_store && stores > 1;
    worse(worst, with_store.filter(|_| !has_value))
}

#[inline]
pub(super) fn worse(
    a: Option<(Hazard, Record)>,
    b: Option<(Hazard, Record)>,
) -> Option<(Hazard, Record)> {
    if b.map(|(hazard, _)| hazard) > a.map(|(hazard, _)| hazard) { b } else { a }
}
