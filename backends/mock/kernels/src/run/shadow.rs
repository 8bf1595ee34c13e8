//! Finds races in shared memory, whatever order the threads ran in.
//!
//! Every byte remembers who last wrote it and when, and two of those who read it. A new access
//! conflicts with an earlier one unless something ordered the two threads in between: a barrier, a
//! wave operation that both took part in, or a fence by the first thread followed by an atomic by
//! the second.

use std::ops::Range;

use super::abi::Use;
use super::access::{Problem, Touch, Violation};
use super::clock::Clock;
use super::signals;

/// Threads may all store the same value to a scalar or a vector of up to this size.
const MAX_REWRITE: usize = 16;
/// This many bytes share a history until an access is narrower.
pub(super) const WORD: usize = 4;

#[derive(Clone, Copy, Debug)]
pub(super) enum Conflict {
    /// No thread of the block has written these bytes.
    Unwritten,
    Race {
        other: Stamp,
        other_wrote: bool,
    },
    /// Two threads stored the same value.
    SameValue {
        other: Stamp,
    },
}

/// An access: when, by which thread, and from where in the code. Zero is before every block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, packed(4))]
pub(super) struct Stamp {
    time_and_thread: u64,
    pub site: u32,
}

impl Stamp {
    fn time(self) -> u64 {
        self.time_and_thread >> 16
    }

    pub fn thread(self) -> u32 {
        self.time_and_thread as u16 as u32
    }
}

/// Of each pair, the first is the latest, and the second is by another thread: of another wave if
/// there is one since the last barrier.
#[derive(Clone, Copy, Default)]
struct History {
    write: Stamp,
    reads: [Stamp; 2],
    atomics: [Stamp; 2],
}

/// A store over another thread's store. It is harmless if it changes nothing, which can be known
/// only once it has been made.
struct Rewrite {
    touch: Touch,
    before: [u8; MAX_REWRITE],
    other: Stamp,
}

pub(super) struct Shadow {
    /// One for each `1 << shift` bytes.
    histories: Vec<History>,
    shift: u32,
    flags: Flags,
    rewrite: Option<Rewrite>,
}

/// By thread, the time of its last fence and of its last atomic.
struct Flags {
    fences: Vec<u64>,
    atomics: Vec<u64>,
}

impl Shadow {
    pub fn new(bytes: usize, threads: u32) -> Self {
        let times = vec![0; threads as usize];
        Self {
            histories: vec![History::default(); bytes.div_ceil(WORD)],
            shift: WORD.ilog2(),
            flags: Flags { fences: times.clone(), atomics: times },
            rewrite: None,
        }
    }

    pub fn fence(&mut self, clock: &Clock, thread: u32) {
        self.flags.fences[thread as usize] = clock.now;
    }

    pub fn acquire(&mut self, clock: &Clock, thread: u32) {
        self.flags.atomics[thread as usize] = clock.now;
    }

    /// Records an access whose history starts at `offset`. [Settle](Self::settle) before a store.
    ///
    /// # Safety
    ///
    /// The bytes can be read for as long as this shadow is used.
    #[inline]
    pub unsafe fn access(
        &mut self,
        clock: &Clock,
        touch: Touch,
        offset: usize,
        may_be_unwritten: bool,
    ) -> Result<(), Conflict> {
        let Touch { thread, len, how, .. } = touch;
        while (offset | len).trailing_zeros() < self.shift {
            self.halve();
        }
        let stamp =
            Stamp { time_and_thread: clock.now << 16 | u64::from(thread), site: touch.site };
        let (mut outcome, mut rewritten) = (Ok(()), None);
        let histories = &mut self.histories[offset >> self.shift..(offset + len) >> self.shift];
        for (index, history) in histories.iter_mut().enumerate() {
            let may_be_padding = how == Use::ReadStruct && index > 0;
            let is_written =
                history.write.time().max(history.atomics[0].time()) >= clock.block_start;
            if how.reads() && !is_written && !may_be_padding && !may_be_unwritten {
                // The access is not made. It neither writes the bytes, nor races with another like it.
                record(clock, &mut history.reads, stamp);
                outcome = outcome.and(Err(Conflict::Unwritten));
                continue;
            }
            match self.flags.racer(clock, history, thread, how) {
                Some(_)
                    if how == Use::Write
                        && len <= MAX_REWRITE
                        && !self.flags.orders(clock, history.write, thread) =>
                {
                    rewritten = Some(history.write);
                }
                Some((other, other_wrote)) => outcome = Err(Conflict::Race { other, other_wrote }),
                None => {}
            }
            match how {
                Use::Write => history.write = stamp,
                Use::AtomicRead => {}
                Use::Read | Use::ReadStruct => record(clock, &mut history.reads, stamp),
                Use::AtomicWrite | Use::AtomicUpdate => record(clock, &mut history.atomics, stamp),
            }
        }
        if let Some(other) = rewritten {
            // SAFETY: the caller vouches for the bytes.
            let before = unsafe { snapshot(touch.bytes()) };
            self.rewrite = Some(Rewrite { touch, before, other });
        }
        outcome
    }

    /// Gives each half of what shares a history one of its own.
    #[cold]
    fn halve(&mut self) {
        signals::shielded(|| {
            self.histories = self.histories.iter().flat_map(|&history| [history; 2]).collect();
        });
        self.shift -= 1;
    }

    /// Judges the running thread's last store, if that was put off. Call it before another runs.
    #[inline]
    pub fn settle(&mut self) -> Option<Violation> {
        self.rewrite.as_ref()?;
        let Rewrite { touch, before, other } = self.rewrite.take()?;
        // SAFETY: the caller of `access` vouched for the bytes.
        let conflict = if unsafe { snapshot(touch.bytes()) } == before {
            Conflict::SameValue { other }
        } else {
            Conflict::Race { other, other_wrote: true }
        };
        Some(Violation { problem: Problem::Shared(conflict), touch })
    }
}

impl Flags {
    /// Whether `earlier` is known to come before what `thread` does now.
    #[inline]
    fn orders(&self, clock: &Clock, earlier: Stamp, thread: u32) -> bool {
        let (time, other) = (earlier.time(), earlier.thread());
        clock.orders(time, other, thread) || {
            let fence = self.fences[other as usize];
            time < fence && fence <= self.atomics[thread as usize]
        }
    }

    /// An access that conflicts with this one, and whether it wrote.
    #[inline]
    fn racer(
        &self,
        clock: &Clock,
        history: &History,
        thread: u32,
        how: Use,
    ) -> Option<(Stamp, bool)> {
        let among = |stamps: &[Stamp], wrote: bool| {
            let unordered = stamps.iter().find(|&&stamp| !self.orders(clock, stamp, thread));
            unordered.map(|&stamp| (stamp, wrote))
        };
        among(&[history.write], true)
            .or_else(|| among(if how.is_atomic() { &[] } else { &history.atomics }, true))
            .or_else(|| among(if how.writes() { &history.reads } else { &[] }, false))
    }
}

#[inline]
fn record(clock: &Clock, [latest, second]: &mut [Stamp; 2], stamp: Stamp) {
    let thread = stamp.thread();
    let is_foreign = |earlier: Stamp| {
        earlier.time() >= clock.barrier && (earlier.thread() ^ thread) >= clock.wave_width
    };
    if latest.thread() != thread && (is_foreign(*latest) || !is_foreign(*second)) {
        *second = *latest;
    }
    *latest = stamp;
}

/// # Safety
///
/// `bytes` can be read, and is no longer than [`MAX_REWRITE`].
unsafe fn snapshot(bytes: Range<usize>) -> [u8; MAX_REWRITE] {
    let mut copy = [0; MAX_REWRITE];
    // SAFETY: the caller vouches for the source and the length.
    unsafe { std::ptr::copy(bytes.start as *const u8, copy.as_mut_ptr(), bytes.len()) };
    copy
}
