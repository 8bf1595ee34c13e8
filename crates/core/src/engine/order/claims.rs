//! Claims: ranges of memory that are reserved, for the host or for an operation of several steps.
//!
//! An operation that conflicts with a claim fails if the holder may keep it indefinitely, and
//! otherwise waits. A waiter has an ungranted claim on the memory that it waits for, and later
//! operations queue behind it, so conflicting operations run in FIFO order. The waiter's other
//! memory stays unclaimed, because the foreign code that it waits for may itself be waiting for
//! work on that memory.
//!
//! A thread that holds a claim bypasses the queue, because the queued threads may be waiting for
//! it.

use std::cell::Cell;
use std::mem::DropGuard;
use std::ops::Range;
use std::sync::Arc;

#[cfg(test)]
use shuttle::thread_local;
use smallvec::SmallVec;

use super::queue::{LockedAllocations, Use};
use super::timeline::Frontier;
use crate::basics::{Access, Error, RangeMap, Result, Site, error, process, unique_id, wait_while};
use crate::engine::memory::allocation::{Allocation, Span};
use crate::engine::trace::{self, Scope};

/// Who holds a claim, and so what a conflicting operation does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClaimHolder {
    /// A user's guard. It may live indefinitely, so conflicting operations fail.
    Guard,
    /// A thread part-way through an operation of several steps. Other threads wait for it, which
    /// keeps the operation atomic.
    Thread(u64),
    /// The same, where some of the steps run foreign code.
    Replay(u64),
    /// Foreign code, whose work is not published until its closure returns. It conflicts with its
    /// own thread too.
    Foreign,
}

thread_local! {
    static THREAD_ID: Cell<u64> = Cell::new(unique_id());
    static CLAIMS_HELD: Cell<usize> = const { Cell::new(0) };
    static IN_FOREIGN_CODE: Cell<bool> = const { Cell::new(false) };
}

/// Runs a closure that holds a [`ClaimHolder::Foreign`] claim.
pub(crate) fn run_as_foreign_code<R>(body: impl FnOnce() -> R) -> R {
    let was_inside = IN_FOREIGN_CODE.with(|flag| flag.replace(true));
    let _restore = DropGuard::new((), |()| IN_FOREIGN_CODE.with(|flag| flag.set(was_inside)));
    body()
}

pub(crate) fn is_in_foreign_code() -> bool {
    IN_FOREIGN_CODE.with(Cell::get)
}

impl ClaimHolder {
    pub(crate) fn this_thread() -> Self {
        Self::Thread(THREAD_ID.with(Cell::get))
    }

    /// Gives this worker thread the holder's identity, so that the holder's claims do not block it.
    pub(crate) fn assign_to_this_thread(self) {
        if let Self::Thread(id) = self {
            THREAD_ID.with(|own| own.set(id));
            CLAIMS_HELD.with(|claim_count| claim_count.set(1));
        }
    }

    fn is_this_thread(self) -> bool {
        matches!(self, Self::Thread(id) | Self::Replay(id) if id == THREAD_ID.with(Cell::get))
    }

    /// Foreign code never waits for foreign code, which might be waiting for it in turn.
    fn can_be_waited_for(self) -> bool {
        match self {
            Self::Guard => false,
            Self::Thread(_) => true,
            Self::Replay(_) | Self::Foreign => !is_in_foreign_code(),
        }
    }

    pub(crate) fn make_conflict_error(self, Use { span, access }: Use<'_>) -> Error {
        let blocker = match self {
            Self::Guard => "a host guard that is alive or was forgotten",
            _ => "foreign code that has not returned, which foreign code cannot await",
        };
        error!(Busy, "{access:?} access to {span} conflicts with {blocker}")
    }
}

/// The host's guards on some memory. There may be very many, so they are counted by range.
#[derive(Default)]
pub(crate) struct Guards {
    guard_count: usize,
    /// The number of readers, or −1 for a writer.
    counts: Option<Box<RangeMap<isize>>>,
}

impl Guards {
    pub(crate) fn has_conflict(&self, range: &Range<usize>, access: Access) -> bool {
        let conflicts = |count: &isize| *count < 0 || (*count > 0 && access == Access::Write);
        self.counts.iter().any(|counts| counts.find_overlapping(range).any(conflicts))
    }

    pub(crate) fn add(&mut self, range: &Range<usize>, access: Access) {
        self.guard_count += 1;
        self.adjust_count(range, if access == Access::Write { -1 } else { 1 });
    }

    pub(crate) fn remove(&mut self, range: &Range<usize>, access: Access) {
        self.guard_count -= 1;
        match self.guard_count {
            0 => self.counts = None,
            _ => self.adjust_count(range, if access == Access::Write { 1 } else { -1 }),
        }
    }

    fn adjust_count(&mut self, range: &Range<usize>, delta: isize) {
        let counts = self.counts.get_or_insert_with(|| Box::new(RangeMap::new(usize::MAX, 0)));
        counts.isolate(range).for_each(|count| *count += delta);
        counts.merge(&(range.start.saturating_sub(1)..range.end + 1), |a, b| a == b);
    }
}

/// The claims on one allocation.
#[derive(Default)]
pub(crate) struct Claims {
    guards: Guards,
    others: Vec<Claim>,
}

struct Claim {
    /// Increases in order of arrival.
    id: u64,
    range: Range<usize>,
    access: Access,
    holder: ClaimHolder,
    is_granted: bool,
}

impl Claims {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.guards.guard_count == 0 && self.others.is_empty()
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.others.iter().any(|claim| !claim.is_granted)
    }

    /// The holder of a claim that blocks `used` on this thread. `id` is the caller's queued claim,
    /// if it has one.
    #[inline]
    pub(super) fn find_blocker(
        &self,
        Use { span, access }: Use<'_>,
        id: Option<u64>,
    ) -> Option<ClaimHolder> {
        if self.is_empty() {
            return None;
        }
        let range = span.range();
        if self.guards.has_conflict(&range, access) {
            return Some(ClaimHolder::Guard);
        }
        let queue_position =
            if CLAIMS_HELD.with(Cell::get) > 0 { 0 } else { id.unwrap_or(u64::MAX) };
        let earlier_claims =
            self.others.iter().filter(|claim| claim.is_granted || claim.id < queue_position);
        earlier_claims
            .filter(|claim| claim.range.start < range.end && range.start < claim.range.end)
            .filter(|claim| claim.access.conflicts_with(access))
            .map(|claim| claim.holder)
            .find(|holder| !holder.is_this_thread())
    }
}

/// Claims on some allocations, released on drop.
pub(crate) struct ClaimGuard {
    /// The id of the claims, once they are queued or granted. A host guard has one only while it
    /// waits.
    id: Option<u64>,
    allocations: SmallVec<Arc<Allocation>, 2>,
    /// For a host guard, its entry in the allocation's [`Guards`].
    guard: Option<(Range<usize>, Access)>,
    /// Whether it is counted in `CLAIMS_HELD`.
    is_held: bool,
}

impl ClaimGuard {
    /// Keeps other threads' conflicting operations out until this thread has submitted several.
    pub(crate) fn for_steps(uses: &[Use<'_>]) -> Result<Self> {
        Ok(Self::new(uses, ClaimHolder::this_thread())?.0)
    }

    /// As [`for_steps`](Self::for_steps), where some of the steps run foreign code.
    pub(crate) fn for_replay(uses: &[Use<'_>]) -> Result<Self> {
        Ok(Self::new(uses, ClaimHolder::Replay(THREAD_ID.with(Cell::get)))?.0)
    }

    /// For memory that this thread has already claimed, and now passes to foreign code.
    pub(crate) fn for_foreign_code(uses: &[Use<'_>]) -> Result<Self> {
        Ok(Self::new(uses, ClaimHolder::Foreign)?.0)
    }

    /// Claims the memory for the host, and waits for the conflicting device work.
    pub(crate) fn for_host(used: Use<'_>, site: Site) -> Result<Self> {
        let context = used.span.context();
        context.health.check()?;
        let _scope = Scope::call("host access to a buffer", Some(site));
        let (claimed, conflicts) = Self::new(&[used], ClaimHolder::Guard)?;
        conflicts.wait_and_report()?;
        if used.span.len > 0 {
            context.native.check_host_access(used.to_touch(), site)?;
        }
        Ok(claimed)
    }

    /// Waits for every use of `span`, and blocks other threads' new uses meanwhile.
    pub(crate) fn wait_until_unused(span: &Span) -> Result<Self> {
        let _scope = Scope::call("wait until a buffer is unused", None);
        let (claimed, conflicts) = Self::new(&[span.write()], ClaimHolder::this_thread())?;
        conflicts.wait().map(|()| claimed)
    }

    /// Claims all of `uses` in one step, and returns the device work that conflicts with them.
    fn new(uses: &[Use<'_>], holder: ClaimHolder) -> Result<(Self, Frontier)> {
        process::check_driver_allowed()?;
        let mut claimed =
            Self { id: None, allocations: SmallVec::new(), guard: None, is_held: false };
        loop {
            let mut locked = LockedAllocations::new(uses);
            let Some((blocked, blocker)) = locked.find_blocker(claimed.id) else {
                let conflicts = claimed.grant(&mut locked, holder);
                return Ok((claimed, conflicts));
            };
            if !blocker.can_be_waited_for() {
                return Err(blocker.make_conflict_error(blocked));
            }
            claimed.insert_claims(&mut locked, ClaimHolder::this_thread(), false);
            drop(locked);
            let Allocation { tracking, unclaimed, .. } = &*blocked.span.allocation;
            let _blocked = trace::begin_blocking(Err("another thread's use of the memory"));
            wait_while(unclaimed, tracking, |tracking| {
                tracking
                    .claims
                    .find_blocker(blocked, claimed.id)
                    .is_some_and(ClaimHolder::can_be_waited_for)
            });
        }
    }

    /// Grants all the claims, or queues those that are blocked. Every queue is in the order of the
    /// ids, so waiters cannot form a cycle.
    fn insert_claims(
        &mut self,
        locked: &mut LockedAllocations<'_>,
        holder: ClaimHolder,
        is_granted: bool,
    ) {
        let is_new = self.id.is_none();
        let id = *self.id.get_or_insert_with(unique_id);
        if is_granted && !is_new {
            locked.for_each_allocation(|tracking| {
                tracking.claims.others.retain(|claim| claim.id != id)
            });
        }
        locked.for_each(|used @ Use { span, access }, tracking| {
            if is_new
                && self.allocations.last().is_none_or(|last| !Arc::ptr_eq(last, &span.allocation))
            {
                self.allocations.push(span.allocation.clone());
            }
            let claims = &mut tracking.claims;
            let range = span.range();
            let is_queued =
                |claim: &Claim| (claim.id, &claim.range, claim.access) == (id, &range, access);
            if is_granted
                || (claims.find_blocker(used, Some(id)).is_some()
                    && !claims.others.iter().any(is_queued))
            {
                claims.others.push(Claim { id, range, access, holder, is_granted });
            }
        });
    }

    fn grant(&mut self, locked: &mut LockedAllocations<'_>, holder: ClaimHolder) -> Frontier {
        let mut conflicts = Frontier::default();
        locked.for_each(|Use { span, access }, tracking| {
            tracking.history.for_each_conflict(&span.range(), access, |timeline, sequence| {
                conflicts.advance(timeline, sequence)
            });
        });
        if holder != ClaimHolder::Guard {
            self.insert_claims(locked, holder, true);
            self.is_held = true;
            CLAIMS_HELD.with(|claim_count| claim_count.set(claim_count.get() + 1));
            return conflicts;
        }
        locked.for_each(|Use { span, access }, tracking| {
            match self.id.take() {
                // The claims queued behind it must now fail instead of waiting for the guard.
                Some(id) => {
                    tracking.claims.others.retain(|claim| claim.id != id);
                    span.allocation.unclaimed.notify_all();
                }
                None => self.allocations.push(span.allocation.clone()),
            }
            tracking.claims.guards.add(&span.range(), access);
            self.guard = Some((span.range(), access));
            if conflicts.is_pending() {
                tracking.eager_events.record_conflict();
            }
        });
        conflicts
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if self.is_held {
            CLAIMS_HELD.with(|claim_count| claim_count.set(claim_count.get() - 1));
        }
        if process::is_forked() {
            return;
        }
        for allocation in &self.allocations {
            let claims = &mut allocation.tracking.lock().claims;
            if let Some((range, access)) = &self.guard {
                claims.guards.remove(range, *access);
            }
            claims.others.retain(|claim| Some(claim.id) != self.id);
            if claims.has_waiters() {
                allocation.unclaimed.notify_all();
            }
        }
    }
}
