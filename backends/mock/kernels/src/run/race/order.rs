//! The order that fences and atomics add to a block's barriers.
//!
//! A fence *releases* all that came before it, and the thread's later atomics leave that at their
//! addresses. Another thread *observes* it with an atomic on such an address, and *acquires* it with
//! a fence of its own. Barriers and wave operations pass all three among the threads that meet.

use std::collections::BTreeMap;

use super::history::Record;
use super::vector::VectorClock;
use crate::run::abi::Scope;
use crate::run::access::Touch;
use crate::run::clock::Clock;
use crate::run::wave::lanes;

/// In a key, it stands for every thread of the block.
const WHOLE_BLOCK: u32 = 1024;
/// This many atomics after a fence release themselves too, so that whoever takes the last ticket
/// may reset the counter. With no bound, clocks would grow with every atomic of a histogram.
const SELF_RELEASES: u8 = 4;

/// How an earlier access stands to what a thread does now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Ordered,
    /// Released and observed, but not acquired.
    Observed,
    Unordered,
}

#[derive(Clone, Default)]
struct Knowledge {
    acquired: VectorClock,
    observed: VectorClock,
    /// By [`Scope`]. `None` until there is a fence that wide.
    released: [Option<VectorClock>; 2],
    self_releases: u8,
}

impl Knowledge {
    fn join(&mut self, other: &Self) {
        self.acquired.join(&other.acquired);
        self.observed.join(&other.observed);
        for (ours, theirs) in self.released.iter_mut().zip(&other.released) {
            theirs.iter().for_each(|theirs| ours.get_or_insert_default().join(theirs));
        }
    }
}

/// The state of the block that a worker is running.
pub(super) struct Order {
    pub block: u32,
    /// What every thread knew at the last barrier.
    common: Knowledge,
    /// What each has learnt since. Empty until one learns anything.
    threads: Vec<Knowledge>,
    /// By address, what has been released within the block.
    released: BTreeMap<usize, VectorClock>,
    /// By thread, the time of its last access.
    accessed: Vec<u64>,
    last_access: u64,
}

fn key(block: u32, thread: u32) -> u64 {
    u64::from(block) << 32 | u64::from(thread) << 21
}

/// The key of a thread's atomics at one place in the code.
fn atomic_key(block: u32, thread: u32, site: u32) -> u64 {
    key(block, thread) | u64::from(site % ((1 << 21) - 1) + 1)
}

impl Order {
    pub fn new(threads: u32) -> Self {
        let (block, common, released, last_access) = Default::default();
        let accessed = vec![0; threads as usize];
        Self { block, common, threads: Vec::new(), released, accessed, last_access }
    }

    pub fn begin_block(&mut self, block: u32) {
        (self.block, self.common) = (block, Knowledge::default());
        self.threads.clear();
        self.released.clear();
    }

    pub fn note_access(&mut self, clock: &Clock, thread: u32) {
        (self.accessed[thread as usize], self.last_access) = (clock.now, clock.now);
    }

    fn activate(&mut self) {
        self.threads.resize_with(self.accessed.len(), Knowledge::default);
    }

    pub fn pass_barrier(&mut self) {
        self.threads.iter_mut().for_each(|own| self.common.join(&std::mem::take(own)));
    }

    /// The lanes of `group` have met, in the wave that starts at thread `first`.
    pub fn meet(&mut self, first: usize, group: u64) {
        if !self.threads.is_empty() {
            let mut all = Knowledge::default();
            lanes(group).for_each(|lane| all.join(&self.threads[first + lane]));
            for lane in lanes(group) {
                let own = &mut self.threads[first + lane];
                *own = Knowledge { self_releases: own.self_releases, ..all.clone() };
            }
        }
    }

    /// The clock has just advanced for this fence.
    pub fn fence(&mut self, clock: &Clock, thread: u32, scope: Scope) {
        self.activate();
        let mut before = VectorClock::default();
        if self.last_access >= clock.block_start {
            before.raise(key(self.block, WHOLE_BLOCK), clock.in_block(clock.barrier));
        }
        let first = thread & !(clock.wave_width - 1);
        for (other, &accessed) in
            (first..first + clock.wave_width).zip(&self.accessed[first as usize..])
        {
            let until = if other == thread { clock.now } else { clock.met(thread, other) };
            if accessed >= clock.barrier && until > clock.barrier {
                before.raise(key(self.block, other), clock.in_block(until));
            }
        }
        let own = &mut self.threads[thread as usize];
        if scope == Scope::Device {
            own.acquired.join(&own.observed);
            own.acquired.join(&self.common.observed);
        }
        before.join(&own.acquired);
        before.join(&self.common.acquired);
        for released in &mut own.released[..=scope as usize] {
            released.get_or_insert_default().join(&before);
        }
        own.self_releases = 0;
    }

    pub fn has_fenced(&self, thread: u32) -> bool {
        let has_fenced =
            |knowledge: &Knowledge| knowledge.released[Scope::Block as usize].is_some();
        self.threads
            .get(thread as usize)
            .is_some_and(|own| has_fenced(own) || has_fenced(&self.common))
    }

    /// Accounts for an atomic or a volatile access. `device` is what its page has released to other
    /// blocks, if the access reaches that far.
    pub fn synchronize(
        &mut self,
        clock: &Clock,
        touch: Touch,
        mut device: Option<&mut BTreeMap<usize, VectorClock>>,
    ) {
        let Touch { thread, address, how, .. } = touch;
        if how.reads() || how.is_atomic() {
            if let Some(released) = device.as_ref().and_then(|device| device.get(&address)) {
                self.activate();
                self.threads[thread as usize].observed.join(released);
            }
            // Within a block there is no stale cache, so observing is enough.
            if let Some(released) = self.released.get(&address) {
                self.threads[thread as usize].acquired.join(released);
            }
        }
        if !how.writes() || !self.has_fenced(thread) {
            return;
        }
        let own = &mut self.threads[thread as usize];
        let mut itself = VectorClock::default();
        if own.self_releases < SELF_RELEASES {
            own.self_releases += 1;
            itself.raise(atomic_key(self.block, thread, touch.site), clock.in_block(clock.now + 1));
        }
        for (scope, target) in [Some(&mut self.released), device.take()].into_iter().enumerate() {
            let Some(target) = target else { continue };
            for released in
                [&own.released[scope], &self.common.released[scope]].into_iter().flatten()
            {
                let left = target.entry(address).or_default();
                left.join(released);
                left.join(&itself);
            }
        }
    }

    #[inline]
    pub fn relation(&self, clock: &Clock, earlier: Record, thread: u32) -> Relation {
        let Record { block, time, site, kind, .. } = earlier;
        let other = u32::from(earlier.thread);
        if block == self.block && clock.orders(clock.block_start + u64::from(time), other, thread) {
            return Relation::Ordered;
        }
        let Some(own) = self.threads.get(thread as usize) else { return Relation::Unordered };
        let covers = |known: &VectorClock| {
            !known.is_empty()
                && (time < known.get(key(block, other))
                    || time < known.get(key(block, WHOLE_BLOCK))
                    || !kind.is_plain() && time < known.get(atomic_key(block, other, site)))
        };
        if covers(&own.acquired) || covers(&self.common.acquired) {
            Relation::Ordered
        } else if covers(&own.observed) || covers(&self.common.observed) {
            Relation::Observed
        } else {
            Relation::Unordered
        }
    }
}
