//! Finds races on global memory within a launch, whatever order its threads ran in.
//!
//! Each access is compared with the [`history`] of its bytes. The [`rules`] say which pairs conflict
//! unless the block's clock or the [`order`] of fences and atomics puts one first.
//!
//! A hook runs before its access is made. So a worker keeps the pages of a store or an atomic locked
//! until its next check, and the history has them in the order that memory does. It takes locks in
//! the order of addresses, and for one access at a time, so workers can't deadlock.

mod history;
mod order;
mod rules;
mod vector;

use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};

use super::abi::{Scope, Use};
use super::access::{Problem, Touch, Violation};
use super::clock::Clock;
use super::policy::Policy;
use super::signals::shielded;
pub(super) use history::{History, Kind, MAX_CELLS, Record};
use history::{PAGE, Page};
use order::Order;
pub(super) use rules::Hazard;

const CACHED_PAGES: usize = 256;

/// How a block last learnt of another's release.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    /// By a load, or an atomic that changed nothing.
    Poll,
    /// By `atomicCAS` or `atomicExch`.
    Lock,
    /// By another atomic, as in counting the blocks that have finished.
    Ticket,
}

/// One worker's part of the search.
pub(super) struct Detector<'a> {
    history: &'a History,
    worker: u8,
    order: Order,
    cache: Vec<Option<(usize, &'a Mutex<Page>)>>,
    locked: Vec<MutexGuard<'a, Page>>,
    /// A plain load is checked late. The compiler announces both ends of a struct's copy before it
    /// makes the store, and a load that a compare-and-swap follows needs no check.
    load: Option<Touch>,
    /// A store over another thread's store, which is judged once it has been made.
    rewrite: Option<(Touch, Record)>,
    /// The bytes that both stored, with their values before the second.
    rewritten: Vec<(usize, u8)>,
    /// The time of the block's first volatile store since its last fence.
    unfenced: Option<u32>,
    /// Whether the block has used an atomic or a volatile load, with which it may have waited.
    has_polled: bool,
    has_used_atomic: bool,
    wait: Wait,
    /// The bytes of an atomic that may be a ticket, with their values before it.
    ticket: Vec<(usize, u8)>,
}

impl<'a> Detector<'a> {
    pub fn new(history: &'a History, threads: u32) -> Self {
        Self {
            history,
            worker: history.next_worker(),
            order: Order::new(threads),
            cache: vec![None; CACHED_PAGES],
            locked: Vec::new(),
            load: None,
            rewrite: None,
            rewritten: Vec::new(),
            unfenced: None,
            has_polled: false,
            has_used_atomic: false,
            wait: Wait::Poll,
            ticket: Vec::new(),
        }
    }

    pub fn begin_block(&mut self, block: u64) {
        self.order.begin_block(block as u32);
        (self.unfenced, self.has_polled, self.has_used_atomic) = (None, false, false);
        self.wait = Wait::Poll;
    }

    pub fn pass_barrier(&mut self) {
        self.order.pass_barrier();
    }

    pub fn meet(&mut self, first: usize, group: u64) {
        self.order.meet(first, group);
    }

    /// Call it [settled](Self::settle), and with the clock advanced.
    pub fn fence(&mut self, clock: &Clock, thread: u32, scope: Scope) {
        self.unfenced = self.unfenced.filter(|_| scope == Scope::Block);
        shielded(|| self.order.fence(clock, thread, scope));
    }

    /// An atomic on shared memory can order accesses to global memory too. Call it settled.
    pub fn shared_atomic(&mut self, clock: &Clock, touch: Touch) {
        shielded(|| self.order.synchronize(clock, touch, None));
    }

    /// Forgets the last load if it is the first guess of `swap`, which reads the bytes again.
    pub fn excuse_guess(&mut self, swap: Touch) {
        self.load.take_if(|load| load.bytes() == swap.bytes());
    }

    /// # Safety
    ///
    /// The bytes can be read for as long as this detector is used.
    #[inline]
    pub unsafe fn access(
        &mut self,
        clock: &Clock,
        policy: &mut Policy<'_>,
        touch: Touch,
    ) -> Result<(), Violation> {
        let is_load = matches!(touch.how, Use::Read | Use::ReadStruct) && !touch.is_volatile();
        if !is_load || self.load.is_some() {
            self.settle(clock, policy)?;
        }
        if is_load {
            self.load = Some(touch);
            return Ok(());
        }
        shielded(|| self.check(clock, touch)).map_or(Ok(()), |found| policy.judge(found))
    }

    /// Finishes with the running thread's accesses. Call it before the clock advances, another thread
    /// runs, or this host thread waits.
    #[inline]
    pub fn settle(&mut self, clock: &Clock, policy: &mut Policy<'_>) -> Result<(), Violation> {
        if self.locked.is_empty() && self.load.is_none() {
            return Ok(());
        }
        // SAFETY: the caller of `access` vouched for the bytes.
        let is_unchanged =
            |before: &mut Vec<_>| before.drain(..).all(|(at, old)| unsafe { byte(at) } == old);
        let found = shielded(|| {
            if !self.ticket.is_empty() && !is_unchanged(&mut self.ticket) {
                self.wait = Wait::Ticket;
            }
            let store = self.rewrite.take().map(|(touch, other)| {
                let is_same = is_unchanged(&mut self.rewritten);
                let hazard = if is_same { Hazard::SameValue } else { Hazard::Stores };
                Violation { problem: Problem::Race(hazard, other), touch }
            });
            self.locked.clear();
            let load = self.load.take().and_then(|load| self.check(clock, load));
            self.locked.clear();
            [store, load]
        });
        found.into_iter().flatten().try_for_each(|found| policy.judge(found))
    }

    fn check(&mut self, clock: &Clock, touch: Touch) -> Option<Violation> {
        let (thread, kind, time) = (touch.thread, self.kind(touch), clock.in_block(clock.now));
        let (block, site, worker) = (self.order.block, touch.site, self.worker);
        let new = Record { block, time, site, thread: thread as u16, kind, worker };
        self.order.note_access(clock, thread);
        let (mut worst, mut is_full) = (None, false);
        let Range { start: mut at, end } = touch.bytes();
        while at < end {
            let bytes = at..end.min((at / PAGE + 1) * PAGE);
            at = bytes.end;
            let Some(mut page) = self.page(bytes.start / PAGE).map(Mutex::lock) else {
                is_full = true;
                continue;
            };
            let cells = page.cells(bytes.clone(), self.history);
            let count = cells.len();
            for (index, cell) in cells.iter_mut().enumerate() {
                if cell.is_empty() {
                    cell.push(new);
                    continue;
                }
                let refine = |hazard, old| self.refine(hazard, old, new);
                match rules::visit(cell, new, &self.order, clock, refine) {
                    Some((Hazard::Stores, other)) => {
                        self.rewrite = Some((touch, other));
                        let width = bytes.len() / count;
                        let both = bytes.start + index * width..bytes.start + (index + 1) * width;
                        // SAFETY: the caller of `access` vouched for the bytes.
                        self.rewritten.extend(both.map(|at| (at, unsafe { byte(at) })));
                    }
                    found => worst = rules::worse(worst, found),
                }
            }
            if !kind.is_plain() && bytes.start == touch.address {
                if kind != Kind::BlockAtomic
                    && (kind.is_atomic() || !kind.writes())
                    && page.released.contains_key(&touch.address)
                {
                    self.note_wait(touch);
                }
                let device = (kind != Kind::BlockAtomic).then_some(&mut page.released);
                self.order.synchronize(clock, touch, device);
                self.note_signal(new);
            }
            self.locked.push(page);
        }
        let problem = worst.map(|(hazard, other)| Problem::Race(hazard, other));
        Some(Violation { problem: problem.or(is_full.then_some(Problem::HistoryFull))?, touch })
    }

    #[inline]
    fn kind(&self, touch: Touch) -> Kind {
        match touch.how {
            Use::Read | Use::ReadStruct if touch.is_volatile() => Kind::VolatileLoad,
            Use::Read | Use::ReadStruct => Kind::Load,
            Use::Write if !touch.is_volatile() => Kind::Store,
            Use::Write if self.order.has_fenced(touch.thread) => Kind::ReleaseStore,
            Use::Write => Kind::VolatileStore,
            Use::AtomicRead => Kind::AtomicLoad,
            _ if touch.is_for_block() => Kind::BlockAtomic,
            _ if touch.compares() => Kind::CompareSwap,
            _ => Kind::Atomic,
        }
    }

    fn note_wait(&mut self, touch: Touch) {
        self.wait = if touch.swaps() { Wait::Lock } else { Wait::Poll };
        if touch.how == Use::AtomicUpdate && !touch.swaps() {
            // SAFETY: the caller of `access` vouched for the bytes.
            self.ticket.extend(touch.bytes().map(|at| (at, unsafe { byte(at) })));
        }
    }

    /// Notes what tells a volatile flag from volatile data that lacks its fence.
    fn note_signal(&mut self, new: Record) {
        self.has_polled |= new.kind.is_atomic() || !new.kind.writes();
        self.has_used_atomic |= new.kind.is_atomic();
        match (new.kind.writes(), new.kind.is_atomic(), self.unfenced) {
            (true, false, None) => self.unfenced = Some(new.time),
            (true, true, Some(first)) => self.history.note_unfenced(new.block, first..=new.time),
            _ => {}
        }
    }

    /// Judges a conflict by what the block did before it.
    fn refine(&self, hazard: Hazard, old: Record, new: Record) -> Option<Hazard> {
        let may_rely_on_atomic = match old.kind {
            Kind::VolatileStore => self.has_used_atomic,
            Kind::ReleaseStore => self.wait == Wait::Lock,
            _ => false,
        };
        match hazard {
            Hazard::Volatile if may_rely_on_atomic && self.history.is_unfenced(old) => {
                Some(Hazard::NotReleased)
            }
            Hazard::Volatile if [old.kind, new.kind].contains(&Kind::ReleaseStore) => None,
            Hazard::NotAcquired if self.wait == Wait::Ticket => Some(Hazard::TicketNotAcquired),
            Hazard::Unordered if self.has_polled => Some(Hazard::NotReleased),
            _ => Some(hazard),
        }
    }

    #[inline]
    fn page(&mut self, number: usize) -> Option<&'a Mutex<Page>> {
        // Buffers often lie a power of two apart, so the high bits take part.
        let slot = &mut self.cache[(number ^ number >> 8 ^ number >> 16) % CACHED_PAGES];
        if slot.is_none_or(|(cached, _)| cached != number) {
            *slot = Some((number, self.history.page(number)?));
        }
        slot.map(|(_, page)| page)
    }
}

/// # Safety
///
/// The address can be read.
unsafe fn byte(address: usize) -> u8 {
    // SAFETY: the caller vouches for it.
    unsafe { (address as *const u8).read_volatile() }
}
