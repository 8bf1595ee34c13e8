//! Stops a kernel that crashes or spins where no hook would notice.
//!
//! A handler that finds its thread inside a fiber switches straight back to the scheduler, much as
//! `siglongjmp` would, and the fiber is never resumed. Any other signal goes to the handler that
//! was there before.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};
use std::sync::{Once, OnceLock};
use std::time::Duration;
use std::{io, mem, ptr};

use super::fiber::{self, Request};
use super::stack::Stack;

/// Ignored by default, and little used.
const TICK: c_int = libc::SIGURG;
const SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, TICK];
const TICKS_PER_LIMIT: u32 = 8;

static PREVIOUS: [OnceLock<libc::sigaction>; SIGNALS.len()] = [const { OnceLock::new() }; _];

thread_local! {
    /// Ticks since the running block began.
    static TICKS: AtomicU32 = const { AtomicU32::new(0) };
    static SHIELDED: AtomicBool = const { AtomicBool::new(false) };
}

/// Holds off the time limit while the kernel is in code that may take a lock.
pub(super) fn shield(shielded: bool) {
    SHIELDED.with(|flag| flag.store(shielded, Relaxed));
}

/// Runs part of a hook that allocates or locks, and so must not be abandoned.
#[inline]
pub(super) fn shielded<T>(action: impl FnOnce() -> T) -> T {
    shield(true);
    compiler_fence(SeqCst);
    let result = action();
    compiler_fence(SeqCst);
    shield(false);
    result
}

pub(super) fn restart_clock() {
    TICKS.with(|ticks| ticks.store(0, Relaxed));
}

pub(super) fn is_overdue() -> bool {
    TICKS.with(|ticks| ticks.load(Relaxed)) > TICKS_PER_LIMIT
}

/// What a host thread needs to take these signals.
pub(super) struct Guard {
    /// Counts this thread's processor time, so a busy machine or a debugger trips no limit.
    timer: libc::timer_t,
    /// Where the handler runs when a fiber's stack is full, unless the thread had such a place.
    stack: Option<Stack>,
    armed: Cell<bool>,
}

impl Guard {
    pub fn new() -> io::Result<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install);
        let mut timer = ptr::null_mut();
        // SAFETY: all zeros is a valid `sigevent`, and both pointers are to locals.
        check(unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = libc::gettid();
            event.sigev_signo = TICK;
            event.sigev_value.sival_ptr = our_mark();
            libc::timer_create(libc::CLOCK_THREAD_CPUTIME_ID, &mut event, &mut timer)
        })?;
        let mut guard = Self { timer, stack: None, armed: Cell::new(false) };

        let mut current = NO_STACK;
        // SAFETY: this only reads the thread's setting.
        check(unsafe { libc::sigaltstack(ptr::null(), &mut current) })?;
        if current.ss_flags & libc::SS_DISABLE != 0 {
            let usable = guard.stack.insert(Stack::new(128 << 10)?).usable();
            let ours =
                libc::stack_t { ss_sp: usable.start as _, ss_flags: 0, ss_size: usable.len() };
            // SAFETY: the stack stays mapped until `drop` has withdrawn it.
            check(unsafe { libc::sigaltstack(&ours, ptr::null_mut()) })?;
        }
        Ok(guard)
    }

    pub fn set_time_limit(&self, limit: Option<Duration>) {
        shield(false);
        if !self.armed.replace(limit.is_some()) && limit.is_none() {
            return;
        }
        let period = |limit: Duration| (limit / TICKS_PER_LIMIT).max(Duration::from_micros(100));
        let period = limit.map_or(Duration::ZERO, period);
        let period = libc::timespec {
            tv_sec: period.as_secs().min(i32::MAX as u64) as _,
            tv_nsec: period.subsec_nanos().into(),
        };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the timer is live, and the setting is valid.
        unsafe { libc::timer_settime(self.timer, 0, &setting, ptr::null_mut()) };
    }
}

const NO_STACK: libc::stack_t =
    libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

impl Drop for Guard {
    fn drop(&mut self) {
        // SAFETY: the timer is this guard's, and so is the signal stack if it made one.
        unsafe {
            libc::timer_delete(self.timer);
            if self.stack.is_some() {
                libc::sigaltstack(&NO_STACK, ptr::null_mut());
            }
        }
    }
}

fn install() {
    for (&signal, previous) in SIGNALS.iter().zip(&PREVIOUS) {
        // SAFETY: all zeros is a valid `sigaction`, and `handle` has the form that SA_SIGINFO needs.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            previous.get_or_init(|| action);
            action = mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            // The handler may never return, so it must leave no signal blocked.
            action.sa_flags =
                libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESTART;
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid `info`, whose code says which of its fields are set, and a
    // fiber is abandoned only from inside.
    unsafe {
        let code = (*info).si_code;
        if number == TICK && code == libc::SI_TIMER && (*info).si_value().sival_ptr == our_mark() {
            let ticks = 1 + (*info).si_overrun().clamp(0, TICKS_PER_LIMIT as c_int) as u32;
            TICKS.with(|count| count.fetch_add(ticks, Relaxed));
            if is_overdue() && fiber::is_inside() && !SHIELDED.with(|flag| flag.load(Relaxed)) {
                fiber::abandon(Request::TimeLimit);
            }
        } else if number != TICK && code > 0 && fiber::is_inside() {
            let address = (*info).si_addr() as usize;
            if Stack::guards(fiber::stack().0, address) {
                fiber::abandon(Request::StackOverflow);
            }
            fiber::abandon(Request::Signal { number, address });
        } else {
            forward(number, info, context);
        }
    }
}

/// # Safety
///
/// The arguments are those of a signal handler.
unsafe fn forward(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = unsafe extern "C" fn(c_int);
    type Detailed = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let index = SIGNALS.iter().position(|&signal| signal == number);
    let Some(previous) = index.and_then(|index| PREVIOUS[index].get()) else { return };
    // SAFETY: the previous action's flags say which form its handler has.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN if number == TICK => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(number, previous, ptr::null_mut());
                libc::raise(number);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Detailed>(handler)(number, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(number),
        }
    }
}

/// Tells our timers' signals from anyone else's.
fn our_mark() -> *mut c_void {
    (&raw const PREVIOUS).cast_mut().cast()
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
