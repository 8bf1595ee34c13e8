//! Decides whether a thread may make an access.

use std::ops::Range;

use corral_core::Access;
use corral_core::backend::Region;

use super::abi::{Scope, Use};
use super::access::{Problem, Touch, Violation};
use super::clock::Clock;
use super::policy::Policy;
use super::race::Detector;
use super::shadow::{Shadow, WORD};
use super::{MAX_DYNAMIC_SHARED, Plan, fiber};
use crate::{FaultKind, View, Written};

/// A seeded run switches threads before one in this many stores to global memory.
const PREEMPT_ONE_IN: u8 = 8;

/// A view, as the checks need it.
pub(super) struct Span<'a> {
    range: Range<usize>,
    writable: bool,
    /// Whether the launch may write any of it, through this view or another.
    may_race: bool,
    /// Absent if all of the view was written before the launch.
    written: Option<&'a Written>,
}

impl<'a> Span<'a> {
    pub fn new(view: &View<'a>, all: &[View<'_>]) -> Self {
        let mut writable = all.iter().filter(|other| other.access == Access::Write);
        let start = view.region.address as usize;
        Self {
            range: start..start.saturating_add(view.region.len),
            writable: view.access == Access::Write,
            may_race: writable.any(|other| other.region.overlaps(&view.region)),
            written: view.written.filter(|written| written.first_gap(view.region).is_some()),
        }
    }
}

pub(super) enum Verdict {
    /// Allowed, in memory that no other block sees.
    Local,
    Global,
    /// Let other threads run, then ask again.
    Preempt,
}

/// The memory that one worker's threads may use.
pub(super) struct Checker<'a> {
    plan: &'a Plan<'a>,
    /// The address of the module's thread-local block, and how much of it is in use.
    thread_locals: Range<usize>,
    dynamic_shared: usize,
    /// Each `__shared__` variable, then the dynamic part, with its offset in the shadow.
    shared: Vec<(Range<usize>, usize)>,
    clock: Clock,
    shadow: Shadow,
    races: Detector<'a>,
    /// Version 1 of the image does not say which accesses are volatile, so its flags would race.
    finds_races: bool,
    policy: Policy<'a>,
    random: Option<fastrand::Rng>,
}

impl<'a> Checker<'a> {
    pub fn new(
        plan: &'a Plan<'a>,
        thread_locals: usize,
        dynamic_shared: usize,
        random: Option<fastrand::Rng>,
    ) -> Self {
        let (module, variables) = (&plan.kernel.module, &plan.kernel.image().shared);
        let ends = variables.iter().chain(&module.layout.private).map(|range| range.end);
        let mut bytes = 0;
        let shared = variables
            .iter()
            .map(|range| thread_locals + range.start..thread_locals + range.end)
            .chain(std::iter::once(dynamic_shared..dynamic_shared + plan.launch.grid.shared_bytes))
            .map(|range| {
                let offset = bytes;
                bytes += range.len().next_multiple_of(WORD);
                (range, offset)
            })
            .collect();
        Self {
            plan,
            thread_locals: thread_locals..thread_locals + ends.max().unwrap_or(0),
            dynamic_shared,
            shared,
            clock: Clock::new(plan.threads, module.target.wave_width),
            shadow: Shadow::new(bytes, plan.threads),
            races: Detector::new(&plan.history, plan.threads),
            finds_races: module.version > 1,
            policy: Policy::new(plan.launch),
            random,
        }
    }

    pub fn into_policy(self) -> Policy<'a> {
        self.policy
    }

    /// Forgets the last block's shared memory.
    pub fn begin_block(&mut self, block: u64) {
        self.clock.begin_block();
        self.races.begin_block(block);
        self.policy.block = block;
        if self.plan.launch.allows_unused_loads {
            for (range, _) in &self.shared {
                // SAFETY: the bytes are this host thread's shared memory, and no block is running on it.
                unsafe { (range.start as *mut u8).write_bytes(0xff, range.len()) };
            }
        }
    }

    pub fn pass_barrier(&mut self) {
        self.clock.pass_barrier();
        self.races.pass_barrier();
    }

    /// The lanes of `group` have met. It is `whole` if no other lane of the wave is still running.
    pub fn meet(&mut self, wave: usize, group: u64, whole: bool) {
        self.clock.meet(wave, group, whole);
        self.races.meet(wave * self.clock.wave_width as usize, group);
    }

    /// Call it [settled](Self::settle).
    pub fn fence(&mut self, thread: u32, scope: Scope) {
        self.clock.advance();
        self.shadow.fence(&self.clock, thread);
        self.races.fence(&self.clock, thread, scope);
    }

    /// Comes before anything that may end the thread's turn.
    pub fn begin_atomic(&mut self, touch: Touch) {
        if touch.compares() {
            self.races.excuse_guess(touch);
        }
    }

    /// Judges the running thread's accesses that were put off. Call it before another runs.
    #[inline]
    pub fn settle(&mut self) -> Result<(), Violation> {
        self.settle_shared()?;
        self.races.settle(&self.clock, &mut self.policy)
    }

    #[inline]
    fn settle_shared(&mut self) -> Result<(), Violation> {
        self.shadow.settle().map_or(Ok(()), |found| self.policy.judge(found))
    }

    #[inline]
    pub fn check(&mut self, touch: Touch) -> Result<Verdict, Violation> {
        let (module, bytes, how) = (&*self.plan.kernel.module, touch.bytes(), touch.how);
        if self.thread_locals.contains(&bytes.start)
            && holds(&module.layout.private, self.thread_locals.start, &bytes)
        {
            return Ok(Verdict::Local);
        }
        if how.is_atomic() {
            self.shadow.acquire(&self.clock, touch.thread);
        }
        let permits = |span: &&Span<'_>| span.writable || !how.writes();
        if let Some(span) =
            self.plan.views.iter().filter(permits).find(|s| within(&bytes, &s.range))
        {
            if how.writes() && self.random.as_mut().is_some_and(|r| r.u8(..PREEMPT_ONE_IN) == 0) {
                return Ok(Verdict::Preempt);
            }
            let written = Self::track(span, bytes, how);
            return self.global(touch, written, span.may_race);
        }
        if let Some((range, offset)) = self.shared.iter().find(|(range, _)| within(&bytes, range)) {
            let offset = offset + (bytes.start - range.start);
            return self.shared(touch, offset).map(|()| Verdict::Local);
        }
        // Below this frame, nothing on the stack is the kernel's.
        let marker = 0u8;
        if bytes.is_empty() || within(&bytes, &(&raw const marker as usize..fiber::stack().1)) {
            return Ok(Verdict::Local);
        }
        let is_variable = holds(&module.layout.variables, module.base, &bytes);
        if is_variable || !how.writes() && holds(&module.layout.segments, module.base, &bytes) {
            return self.global(touch, Ok(()), is_variable);
        }
        self.straddle(touch)
    }

    #[inline]
    fn shared(&mut self, touch: Touch, offset: usize) -> Result<(), Violation> {
        let how = touch.how;
        if how.is_atomic() {
            self.settle()?;
            self.races.shared_atomic(&self.clock, touch);
        } else if how.writes() {
            self.settle_shared()?;
        }
        let may_be_unwritten = self.plan.launch.allows_unused_loads && !how.is_atomic()
            || self.policy.accepts(FaultKind::UnwrittenRead);
        // SAFETY: the bytes are in this host thread's shared memory.
        let outcome = unsafe { self.shadow.access(&self.clock, touch, offset, may_be_unwritten) };
        outcome.or_else(|conflict| {
            self.policy.judge(Violation { problem: Problem::Shared(conflict), touch })
        })
    }

    /// `touch` lies in views or in the module.
    #[inline]
    fn global(
        &mut self,
        touch: Touch,
        written: Result<(), Problem>,
        may_race: bool,
    ) -> Result<Verdict, Violation> {
        let may_race = may_race && self.finds_races;
        if let Err(problem) = written {
            self.unwritten(Violation { problem, touch }, may_race)?;
        }
        if may_race {
            // SAFETY: the views and the module outlive the launch.
            unsafe { self.races.access(&self.clock, &mut self.policy, touch) }?;
        }
        Ok(Verdict::Global)
    }

    #[cold]
    fn unwritten(&mut self, violation: Violation, may_race: bool) -> Result<(), Violation> {
        // A thread that polls such bytes might never end.
        let may_poll = violation.touch.how.is_atomic() || violation.touch.is_volatile();
        self.policy.judge(violation).or_else(|violation| {
            if may_poll || !may_race {
                return Err(violation);
            }
            self.policy.unwritten.get_or_insert((self.policy.block, violation));
            Ok(())
        })
    }

    #[inline]
    fn track(span: &Span<'_>, bytes: Range<usize>, how: Use) -> Result<(), Problem> {
        let Some(written) = span.written else { return Ok(()) };
        let needed = if how == Use::ReadStruct { 1 } else { bytes.len() };
        let is_unwritten = how.reads() && !written.covers(Region::new(bytes.start as u64, needed));
        if how.writes() {
            written.mark(Region::new(bytes.start as u64, bytes.len()));
        }
        if is_unwritten { Err(Problem::Unwritten) } else { Ok(()) }
    }

    /// The last chance for an access is to lie across views that touch. Otherwise this says why not.
    #[cold]
    fn straddle(&mut self, touch: Touch) -> Result<Verdict, Violation> {
        let (views, bytes, how) = (&self.plan.views, touch.bytes(), touch.how);
        let holder = |at: usize| {
            views.iter().find(|span| span.range.contains(&at) && (span.writable || !how.writes()))
        };
        let mut at = bytes.start;
        while at < bytes.end {
            match holder(at) {
                Some(span) => at = span.range.end,
                // If nothing is mapped there, the signal stops the kernel.
                None if !how.writes() && self.policy.accepts(FaultKind::ReadOutOfView) => {
                    return Ok(Verdict::Global);
                }
                None => return Err(Violation { problem: self.problem_at(at), touch }),
            }
        }
        let (mut at, mut written, mut may_race) = (bytes.start, Ok(()), false);
        while let Some(span) = holder(at).filter(|_| at < bytes.end) {
            written = written.and(Self::track(span, at..span.range.end.min(bytes.end), how));
            (at, may_race) = (span.range.end, may_race || span.may_race);
        }
        self.global(touch, written, may_race)
    }

    fn problem_at(&self, address: usize) -> Problem {
        const NEAR: usize = 256;
        let module = &self.plan.kernel.module;
        let near = |range: &Range<usize>| (range.start - NEAR..range.end + NEAR).contains(&address);
        if self.plan.views.iter().any(|span| span.range.contains(&address)) {
            Problem::ReadOnly
        } else if self.shared.iter().any(|(range, _)| near(range))
            || self.thread_locals.contains(&address)
            || near(&(self.dynamic_shared..self.dynamic_shared + MAX_DYNAMIC_SHARED))
        {
            Problem::OutsideShared
        } else if holds(&module.layout.segments, module.base, &(address..address)) {
            Problem::OutsideVariable
        } else {
            Problem::OutOfView
        }
    }
}

#[inline]
fn within(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Whether one of `ranges`, which count from `base`, holds all of `bytes`.
#[inline]
pub(super) fn holds(ranges: &[Range<usize>], base: usize, bytes: &Range<usize>) -> bool {
    ranges.iter().any(|range| within(bytes, &(base + range.start..base + range.end)))
}
