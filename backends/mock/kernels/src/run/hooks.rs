//! What a kernel calls. All of it runs on a fiber, and may be abandoned at any instruction.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::ops::Range;

use super::abi::{Event, Hooks, LocatedHooks, Row, Scope, Site, Space, Stop, Use, WaveOp};
use super::access::Touch;
use super::fiber::{self, Request};
use super::memory::{Checker, Verdict};
use super::stack::GUARD_BYTES;
use super::wave::Exchange;
use super::{MAX_DYNAMIC_SHARED, signals};

pub(crate) const HOOKS: Hooks = Hooks { access, barrier, wave, event, stop, print, dynamic_shared };
pub(crate) const LOCATED_HOOKS: LocatedHooks = LocatedHooks { access: located_access, locate };

/// The accesses that a thread makes in a turn, so that one that spins lets the others run.
const TURN: u32 = 1 << 14;
/// What an atomic or a sleep counts for.
const POLL: u32 = TURN / 64;
/// A hook must have this much stack, or an overflow could strike in the middle of a switch.
const HEADROOM: usize = 16 << 10;

/// What the hooks share with the scheduler of the block that this host thread runs.
pub(super) struct Context<'a> {
    /// Absent without checks. A fiber that is abandoned by a signal may leave it borrowed.
    pub checker: Option<RefCell<Checker<'a>>>,
    /// From the first `__shared__` variable to the end of the last.
    static_shared: Range<usize>,
    pub dynamic_shared: *mut u8,
    /// The running thread's place in its block.
    pub thread: Cell<u32>,
    pub row: Row,
    pub reached_end: Cell<bool>,
    /// Where in the code the running thread last called a hook, counted from `base`. Zero is unknown.
    pub site: Cell<u32>,
    base: usize,
    turn_left: Cell<u32>,
    /// Whether the last access was a store, which may not be made until after the next load's check.
    follows_store: Cell<bool>,
}

thread_local! {
    static CONTEXT: Cell<*const Context<'static>> = const { Cell::new(std::ptr::null()) };
}

impl<'a> Context<'a> {
    pub fn new(
        checker: Option<Checker<'a>>,
        base: usize,
        static_shared: Range<usize>,
        dynamic_shared: *mut u8,
    ) -> Self {
        let (thread, row, reached_end, site, turn_left, follows_store) = Default::default();
        Self {
            checker: checker.map(RefCell::new),
            static_shared,
            dynamic_shared,
            thread,
            row,
            reached_end,
            site,
            base,
            turn_left,
            follows_store,
        }
    }

    /// Makes this the context of the fiber about to be resumed, for `thread`.
    pub fn begin_turn(&self, thread: u32) {
        CONTEXT.set(std::ptr::from_ref(self).cast());
        self.thread.set(thread);
        self.reached_end.set(false);
        self.turn_left.set(TURN);
    }

    fn locate(&self, caller: usize) -> u32 {
        self.site.set(caller.wrapping_sub(self.base).try_into().unwrap_or(0));
        self.site.get()
    }

    /// Finishes with the running thread's accesses, and then does `action`.
    fn settled(&self, action: impl FnOnce(&mut Checker<'a>)) {
        let Some(checker) = &self.checker else { return };
        let outcome = checker.borrow_mut().settle();
        match outcome {
            Ok(()) => action(&mut checker.borrow_mut()),
            Err(violation) => _ = ask(Request::Violation(violation)),
        }
    }

    fn spend(&self, cost: u32) {
        match self.turn_left.get().checked_sub(cost) {
            Some(left) => self.turn_left.set(left),
            None => _ = ask(Request::Yield),
        }
    }
}

#[inline(always)]
fn context<'a>() -> &'a Context<'a> {
    let marker = 0u8;
    if (&raw const marker as usize) < fiber::stack().0 + HEADROOM {
        // SAFETY: only kernels call hooks, and kernels run only on fibers.
        unsafe { fiber::abandon(Request::StackOverflow) };
    }
    // SAFETY: the scheduler set the context before it resumed this fiber, and outlives the turn.
    unsafe { &*CONTEXT.get().cast() }
}

fn ask(request: Request) -> u64 {
    context();
    // SAFETY: only kernels call hooks, and kernels run only on fibers.
    unsafe { fiber::request(request) }
}

extern "C" fn access(address: usize, len: usize, how: Use) {
    located_access(address, len, how, 0, 0);
}

extern "C" fn located_access(address: usize, len: usize, how: Use, qualifiers: u32, caller: usize) {
    let context = context();
    let Some(checker) = &context.checker else { return };
    let (thread, site) = (context.thread.get(), context.locate(caller));
    let len = len.min(usize::MAX - address);
    let touch = Touch { thread, address, len, how, qualifiers, site };
    // No thread may run between the check and the access, so a turn ends before the check.
    if how.is_atomic() {
        checker.borrow_mut().begin_atomic(touch);
        context.spend(POLL);
    } else if context.turn_left.get() == 0 && (how.writes() || !context.follows_store.get()) {
        ask(Request::Yield);
    }
    loop {
        context.follows_store.set(how == Use::Write);
        let verdict = checker.borrow_mut().check(touch);
        match verdict {
            Ok(Verdict::Global) => return context.turn_left.update(|left| left.saturating_sub(1)),
            Ok(Verdict::Local) => return,
            Ok(Verdict::Preempt) => _ = ask(Request::Yield),
            Err(violation) => _ = ask(Request::Violation(violation)),
        }
    }
}

extern "C" fn locate(caller: usize) {
    context().locate(caller);
}

extern "C" fn barrier(vote: bool, site: Site) -> u64 {
    ask(Request::Barrier { vote, site })
}

extern "C" fn wave(op: WaveOp, mask: u64, value: u64, lane: u32, line: u32) -> u64 {
    ask(Request::Wave(Exchange { op, mask, value, lane, line }))
}

extern "C" fn event(event: Event) {
    let context = context();
    match event {
        Event::Poll => context.spend(POLL),
        Event::Sleep => {
            context.settled(|_| {});
            std::thread::yield_now();
            context.spend(POLL);
        }
        Event::Fence | Event::BlockFence => {
            let scope = if event == Event::Fence { Scope::Device } else { Scope::Block };
            context.settled(|checker| checker.fence(context.thread.get(), scope));
            context.spend(POLL);
        }
        Event::ReachedEnd => context.reached_end.set(true),
        Event::Formatting => signals::shield(true),
    }
}

extern "C" fn stop(why: Stop, text: *const c_char, value: usize, site: Site) -> ! {
    context();
    // SAFETY: only kernels call hooks, and kernels run only on fibers.
    unsafe { fiber::abandon(Request::Stop { why, text, value, site }) }
}

extern "C" fn print(text: *const u8, len: usize) {
    signals::shield(false);
    ask(Request::Print { text, len });
}

extern "C" fn dynamic_shared() -> *mut u8 {
    context().dynamic_shared
}

pub(crate) extern "C" fn find_space(address: usize) -> Space {
    let context = context();
    let dynamic_shared = context.dynamic_shared as usize;
    let (stack_start, stack_end) = fiber::stack();
    if context.static_shared.contains(&address) {
        Space::StaticShared
    } else if (dynamic_shared - GUARD_BYTES..=dynamic_shared + MAX_DYNAMIC_SHARED)
        .contains(&address)
    {
        Space::DynamicShared
    } else if (stack_start..stack_end).contains(&address) {
        Space::Local
    } else {
        Space::Global
    }
}
