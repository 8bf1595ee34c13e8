//! A stack on which GPU threads run, one after another until one has to wait.

use std::cell::Cell;
use std::ffi::c_char;
use std::io;
use std::sync::atomic::{Ordering, compiler_fence};

use corosensei::{Coroutine, Yielder};

use super::abi::{Entry, Row, Site, Stop};
use super::access::Violation;
use super::stack::{STACK_BYTES, Stack};
use super::wave::Exchange;

/// Why a fiber handed control back.
#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    /// Its threads have ended.
    Done,
    /// Others should get a turn.
    Yield,
    Barrier {
        vote: bool,
        site: Site,
    },
    Wave(Exchange),
    Print {
        text: *const u8,
        len: usize,
    },
    Violation(Violation),
    Stop {
        why: Stop,
        text: *const c_char,
        value: usize,
        site: Site,
    },
    /// The processor refused an instruction.
    Signal {
        number: i32,
        address: usize,
    },
    StackOverflow,
    TimeLimit,
}

/// What a fiber is resumed with.
#[derive(Clone, Copy)]
pub(super) enum Resume {
    /// For an idle fiber: the call to make.
    Start { entry: Entry, args: *const u8, row: *const Row },
    /// For a waiting one: the result of its request.
    Reply(u64),
}

type Link = Yielder<Resume, Request>;

thread_local! {
    /// The way out of the fiber that this thread is in. It is null outside one, and while switching.
    static LINK: Cell<*const Link> = const { Cell::new(std::ptr::null()) };
    /// The usable part of that fiber's stack.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub(super) struct Fiber {
    coroutine: Coroutine<Resume, Request, (), Stack>,
    stack: (usize, usize),
}

impl Fiber {
    pub fn new() -> io::Result<Self> {
        let stack = Stack::new(STACK_BYTES)?;
        let usable = stack.usable();
        let coroutine = Coroutine::with_stack(stack, |link: &Link, mut resume| {
            set_link(link);
            while let Resume::Start { entry, args, row } = resume {
                // SAFETY: `resume`'s caller vouches for the call.
                unsafe { entry(args, row) };
                resume = switch(link, Request::Done);
            }
            set_link(std::ptr::null());
        });
        Ok(Self { coroutine, stack: (usable.start, usable.end) })
    }

    /// # Safety
    ///
    /// The call that it starts or continues is safe to run, and its last request was not a fault.
    pub unsafe fn resume(&mut self, with: Resume) -> Request {
        STACK.set(self.stack);
        self.coroutine.resume(with).as_yield().unwrap_or(Request::Done)
    }
}

impl Drop for Fiber {
    fn drop(&mut self) {
        // SAFETY: no frame on a fiber owns anything, or is referred to from outside it.
        unsafe { self.coroutine.force_reset() };
    }
}

/// Whether this thread is running a kernel's code or one of its hooks.
pub(super) fn is_inside() -> bool {
    !LINK.get().is_null()
}

/// The lowest and highest address of the running fiber's stack.
pub(super) fn stack() -> (usize, usize) {
    STACK.get()
}

/// Hands `request` to the block's scheduler, and returns its reply.
///
/// # Safety
///
/// This thread [is inside](is_inside) a fiber.
pub(super) unsafe fn request(request: Request) -> u64 {
    // SAFETY: the link lives on the stack of the fiber that is running.
    match switch(unsafe { &*LINK.get() }, request) {
        Resume::Reply(reply) => reply,
        Resume::Start { .. } => 0,
    }
}

/// Leaves the fiber for good.
///
/// # Safety
///
/// As for [`request`].
pub(super) unsafe fn abandon(why: Request) -> ! {
    loop {
        // SAFETY: the conditions are the same.
        unsafe { request(why) };
    }
}

#[inline(always)]
fn switch(link: &Link, request: Request) -> Resume {
    set_link(std::ptr::null());
    let resume = link.suspend(request);
    set_link(link);
    resume
}

/// Signal handlers read the link, so the store must stay where it is written.
fn set_link(link: *const Link) {
    compiler_fence(Ordering::SeqCst);
    LINK.set(link);
    compiler_fence(Ordering::SeqCst);
}
