//! Schedules the threads of a block.
//!
//! Threads run in rounds. In each, every thread that can run does so until it ends or has to wait;
//! then the wave operations and the barrier that have become complete release theirs. A thread keeps
//! a fiber only while it waits, so a kernel that never waits runs on one.

use std::io::Write;
use std::mem;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::abi::Site;
use super::access::{Problem, Violation};
use super::fiber::{Fiber, Request, Resume};
use super::hooks::Context;
use super::memory::Checker;
use super::report::{Cause, Failure};
use super::shadow::Conflict;
use super::wave::{Wave, lanes};
use super::{Plan, coordinates, signals};
use crate::FaultKind;

pub(super) struct Block<'a, 'plan> {
    plan: &'plan Plan<'plan>,
    context: &'a Context<'plan>,
    /// This host thread's `threadIdx`.
    thread_index: *mut [u32; 3],
    idle: &'a mut Vec<Fiber>,
    random: Option<fastrand::Rng>,
    wave_width: u32,
    waves: Vec<Wave>,
    /// By thread, the fiber of each that waits. Empty until one does.
    fibers: Vec<Option<Fiber>>,
    /// Threads to run in the next round, with their replies.
    ready: Vec<(u32, u64)>,
    /// By thread, where in the code it last waited or stopped.
    sites: Vec<u32>,
    live: u32,
    barrier: Barrier,
    /// A thread that came to the end of the kernel, so that a later barrier has missed it.
    finisher: Option<u32>,
    /// The first read of unwritten shared memory. Its thread is held while the others run on, since
    /// one of them may yet write there and show the real fault to be a missing barrier.
    unwritten: Option<Failure>,
}

#[derive(Default)]
struct Barrier {
    /// The first thread to arrive, and where.
    first: Option<(u32, Site)>,
    arrived: u32,
    votes: u32,
}

impl<'a, 'plan> Block<'a, 'plan> {
    pub fn new(
        plan: &'plan Plan<'plan>,
        context: &'a Context<'plan>,
        thread_index: *mut [u32; 3],
        idle: &'a mut Vec<Fiber>,
        random: Option<fastrand::Rng>,
    ) -> Self {
        let wave_width = plan.kernel.module.target.wave_width;
        Self {
            plan,
            context,
            thread_index,
            idle,
            random,
            wave_width,
            waves: (0..plan.threads.div_ceil(wave_width)).map(|_| Wave::new()).collect(),
            fibers: Vec::new(),
            ready: Vec::new(),
            sites: vec![0; plan.threads as usize],
            live: 0,
            barrier: Barrier::default(),
            finisher: None,
            unwritten: None,
        }
    }

    pub fn into_sites(self) -> Vec<u32> {
        self.sites
    }

    /// Runs one block. After a failure, this must not be used again.
    pub fn run(&mut self, index: u64) -> Result<(), Failure> {
        let grid = self.plan.launch.grid;
        self.plan.kernel.module.begin_block(grid, coordinates(index, grid.blocks));
        signals::restart_clock();
        self.checker(|checker| checker.begin_block(index));
        (self.live, self.finisher) = (self.plan.threads, None);
        for (wave, first) in self.waves.iter_mut().zip((0..).step_by(self.wave_width as usize)) {
            wave.live = !0 >> (64 - self.wave_width.min(self.live - first));
        }

        self.first_round()?;
        let mut round = Vec::new();
        while self.live > 0 && !self.plan.stopped.load(Relaxed) {
            self.release_waves();
            self.release_barrier()?;
            let Some(&(thread, _)) = self.ready.first() else { return Err(self.deadlock()) };
            if signals::is_overdue() {
                return Err(Failure { thread, cause: Cause::Request(Request::TimeLimit) });
            }
            mem::swap(&mut round, &mut self.ready);
            if let Some(random) = &mut self.random {
                random.shuffle(&mut round);
            }
            for (thread, reply) in round.drain(..) {
                if let Some(fiber) = self.fibers[thread as usize].take() {
                    self.turn(fiber, thread..thread + 1, Some(reply))?;
                }
            }
        }
        Ok(())
    }

    fn first_round(&mut self) -> Result<(), Failure> {
        let threads = self.plan.threads;
        if let Some(random) = &mut self.random {
            let mut order: Vec<u32> = (0..threads).collect();
            random.shuffle(&mut order);
            return order
                .into_iter()
                .try_for_each(|thread| self.start(thread..thread + 1).map(drop));
        }
        // With nothing to note about each thread, the kernel's own loop runs a whole row of them.
        let row = if self.context.checker.is_some() { 1 } else { self.plan.launch.grid.threads[0] };
        for end in (row..=threads).step_by(row as usize) {
            let mut next = end - row;
            while next < end {
                next = self.start(next..end)? + 1;
            }
        }
        Ok(())
    }

    fn start(&mut self, threads: Range<u32>) -> Result<u32, Failure> {
        let fiber = self.idle.pop().map_or_else(Fiber::new, Ok);
        let failure = |error| Failure { thread: threads.start, cause: Cause::NoStack(error) };
        self.turn(fiber.map_err(failure)?, threads, None)
    }

    /// Starts `threads`, which lie in one row, or continues one with `reply`. Returns the last that
    /// ran: any before it have ended, and any after it have not begun.
    fn turn(
        &mut self,
        mut fiber: Fiber,
        threads: Range<u32>,
        reply: Option<u64>,
    ) -> Result<u32, Failure> {
        let index = coordinates(threads.start.into(), self.plan.launch.grid.threads);
        let (entry, args) = (self.plan.kernel.entry, self.plan.launch.args.as_ptr());
        let row = &self.context.row;
        row.current.set(index[0]);
        row.end.set(index[0] + threads.len() as u32);
        self.context.site.set(reply.map_or(0, |_| self.sites[threads.start as usize]));
        let mut resume = reply.map_or(Resume::Start { entry, args, row }, Resume::Reply);
        // SAFETY: the variable is this host thread's. `Kernel::run`'s caller vouches for the
        // kernel, the plan checked the arguments' length, and a fiber that faults is dropped below.
        let (request, last) = unsafe {
            self.thread_index.write(index);
            let request = loop {
                self.context.begin_turn(threads.start);
                match fiber.resume(resume) {
                    Request::Print { text, len } => {
                        // The printer may wait, so no page stays locked.
                        if let Some(Err(violation)) = self.checker(Checker::settle) {
                            break Request::Violation(violation);
                        }
                        self.print(std::slice::from_raw_parts(text, len))
                    }
                    request => break request,
                }
                resume = Resume::Reply(0);
            };
            let advanced = row.current.get().wrapping_sub(index[0]);
            (request, threads.start + advanced.min(threads.len() as u32 - 1))
        };
        let fail = |cause| Err(Failure { thread: last, cause });

        if let Request::Done = request {
            self.settle()?;
            self.end(threads.clone());
            self.finisher = self.finisher.or(self.context.reached_end.get().then_some(last));
            self.idle.push(fiber);
            return Ok(threads.end - 1);
        }
        self.end(threads.start..last);
        self.sites[last as usize] = self.context.site.get();
        let checks_barriers = self.checks_barriers();
        let wave = &mut self.waves[(last >> self.wave_width.ilog2()) as usize];
        let lane = last & (self.wave_width - 1);
        match request {
            Request::Yield => self.ready.push((last, 0)),
            Request::Wave(exchange) if exchange.mask != 0 && exchange.mask >> lane & 1 == 0 => {
                return fail(Cause::NotInMask(exchange));
            }
            Request::Wave(exchange) => {
                wave.waiting |= 1 << lane;
                wave.exchanges[lane as usize] = exchange;
            }
            Request::Barrier { vote, site } => {
                let (other, theirs) = *self.barrier.first.get_or_insert((last, site));
                if theirs.line != site.line && checks_barriers {
                    return fail(Cause::OtherBarrier { site, other, theirs });
                }
                wave.parked |= 1 << lane;
                self.barrier.arrived += 1;
                self.barrier.votes += u32::from(vote);
            }
            Request::Violation(Violation {
                problem: Problem::Shared(Conflict::Unwritten), ..
            }) => {
                self.unwritten
                    .get_or_insert(Failure { thread: last, cause: Cause::Request(request) });
            }
            _ => return fail(Cause::Request(request)),
        }
        self.settle()?;
        if self.fibers.is_empty() {
            self.fibers.resize_with(self.plan.threads as usize, || None);
        }
        self.fibers[last as usize] = Some(fiber);
        Ok(last)
    }

    fn end(&mut self, threads: Range<u32>) {
        self.live -= threads.len() as u32;
        let mut next = threads.start;
        while next < threads.end {
            let lane = next & (self.wave_width - 1);
            let count = (self.wave_width - lane).min(threads.end - next);
            let wave = &mut self.waves[(next >> self.wave_width.ilog2()) as usize];
            wave.live &= !(!0 >> (64 - count) << lane);
            next += count;
        }
    }

    fn release_waves(&mut self) {
        for (index, wave) in self.waves.iter_mut().enumerate() {
            let first = index as u32 * self.wave_width;
            while let Some(group) = wave.take_group() {
                self.ready
                    .extend(wave.results(group).map(|(lane, got)| (first + lane as u32, got)));
                if let Some(checker) = &self.context.checker {
                    checker.borrow_mut().meet(index, group, group == wave.live);
                }
            }
        }
    }

    /// As on a GPU, a barrier does not wait for threads that have returned.
    fn release_barrier(&mut self) -> Result<(), Failure> {
        let Barrier { first: Some((thread, site)), arrived, votes } = self.barrier else {
            return Ok(());
        };
        if arrived < self.live {
            return Ok(());
        }
        if let Some(other) = self.finisher.filter(|_| self.checks_barriers()) {
            return Err(Failure { thread, cause: Cause::SkippedBarrier { site, other } });
        }
        let reply = u64::from(arrived) << 32 | u64::from(votes);
        for (wave, first) in self.waves.iter_mut().zip((0..).step_by(self.wave_width as usize)) {
            let parked = lanes(mem::take(&mut wave.parked));
            self.ready.extend(parked.map(|lane| (first + lane as u32, reply)));
        }
        self.barrier = Barrier::default();
        self.checker(Checker::pass_barrier);
        Ok(())
    }

    /// Why no thread can run, although some have not ended.
    fn deadlock(&mut self) -> Failure {
        self.unwritten.take().unwrap_or_else(|| {
            let index = self.waves.iter().position(|wave| wave.waiting != 0).unwrap_or(0);
            let (wave, first) = (&self.waves[index], index as u32 * self.wave_width);
            let lane = lanes(wave.waiting).next().unwrap_or(0);
            let exchange = wave.exchanges[lane];
            let is_absent = |&other: &usize| {
                let theirs = &wave.exchanges[other];
                wave.waiting >> other & 1 == 0
                    || (theirs.op, theirs.mask) != (exchange.op, exchange.mask)
            };
            let other = lanes(exchange.mask & wave.live).find(is_absent).unwrap_or(lane);
            let cause = Cause::SkippedExchange { exchange, other: first + other as u32 };
            Failure { thread: first + lane as u32, cause }
        })
    }

    fn checks_barriers(&self) -> bool {
        self.context.checker.is_some()
            && !self.plan.launch.accepted.contains(&FaultKind::DivergentBarrier)
    }

    fn settle(&self) -> Result<(), Failure> {
        Ok(self.checker(Checker::settle).unwrap_or(Ok(()))?)
    }

    fn checker<T>(&self, action: impl FnOnce(&mut Checker<'plan>) -> T) -> Option<T> {
        self.context.checker.as_ref().map(|checker| action(&mut checker.borrow_mut()))
    }

    fn print(&self, text: &[u8]) {
        match self.plan.launch.printer {
            Some(printer) => printer(&String::from_utf8_lossy(text)),
            None => _ = std::io::stdout().write_all(text),
        }
    }
}
