//! Process states in which no driver may be called: in a host callback, after a fork, and at exit.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::basics::{Result, ensure};

static FORKED: AtomicBool = AtomicBool::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
static BEFORE_EXIT: OnceLock<fn()> = OnceLock::new();
static PERMITS: AtomicUsize = AtomicUsize::new(0);

/// How long exit waits for a background thread to leave a driver call.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Fails if this thread must not call a driver.
#[inline]
pub(crate) fn check_driver_allowed() -> Result<()> {
    ensure!(
        !is_forked(),
        Forked,
        "this process was forked after a device was opened or a trace was started, and drivers do not survive that; \
         open devices after forking, or spawn a new process"
    );
    ensure!(
        !IN_CALLBACK.get(),
        Callback,
        "a host callback must not call into a device; send the work to another thread"
    );
    Ok(())
}

/// In a forked child, locks may belong to threads that no longer exist, so destructors leak.
#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// Runs `body`, which must not unwind. Device calls fail while it runs.
pub(crate) fn run_as_callback<R>(body: impl FnOnce() -> R) -> R {
    let was_in_callback = IN_CALLBACK.replace(true);
    let result = body();
    IN_CALLBACK.set(was_in_callback);
    result
}

/// Drops `value`, which may own user values, and discards any panic from their destructors.
pub(crate) fn drop_ignoring_panics<T>(value: T) {
    // The payload's own destructor might panic too.
    _ = catch_unwind(AssertUnwindSafe(|| drop(value))).map_err(std::mem::forget);
}

/// Permission for a Corral thread to call the driver. Exit waits until none is held.
pub(crate) struct DriverPermit(());

impl DriverPermit {
    pub(crate) fn acquire() -> Option<Self> {
        PERMITS.fetch_add(1, Ordering::SeqCst);
        // Dropping the permit undoes the increment.
        let permit = Self(());
        (!EXITING.load(Ordering::SeqCst)).then_some(permit)
    }
}

impl Drop for DriverPermit {
    fn drop(&mut self) {
        PERMITS.fetch_sub(1, Ordering::SeqCst);
    }
}

pub(crate) fn run_unless_exiting<R>(body: impl FnOnce() -> R) -> Option<R> {
    DriverPermit::acquire().map(|_permit| body())
}

fn wait_for_permits() {
    let start = Instant::now();
    while !is_forked() && PERMITS.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_TIMEOUT {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Makes the main thread wait for all permits when it exits. Call it before another thread
/// initializes a driver, whose exit handlers may run before Corral's; only the exiting thread's
/// thread-local destructors run earlier.
pub(crate) fn register_main_thread_exit_wait() {
    struct AtExit;
    impl Drop for AtExit {
        fn drop(&mut self) {
            wait_for_permits();
        }
    }
    thread_local!(static AT_EXIT: AtExit = const { AtExit });
    if std::thread::current().name() == Some("main") {
        _ = AT_EXIT.try_with(|_| ());
    }
}

/// Registers `hook` to run at exit, possibly several times, while drivers may still be called. Only
/// the first registered hook is kept.
pub(crate) fn set_exit_hook(hook: fn()) {
    BEFORE_EXIT.get_or_init(|| {
        register_exit_and_fork_handlers();
        hook
    });
}

/// Registers the exit and fork handlers. Call it after a vendor library may have been loaded.
///
/// Exit handlers run in reverse order of registration, so Corral's must be registered again after
/// each library's.
pub(crate) fn register_exit_and_fork_handlers() {
    extern "C" fn on_exit() {
        BEFORE_EXIT.get().filter(|_| !is_forked()).inspect(|hook| hook());
        if !EXITING.swap(true, Ordering::SeqCst) {
            wait_for_permits();
        }
    }
    #[cfg(unix)]
    {
        extern "C" fn on_fork_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: the handler only stores to an atomic, which is safe in a forked child.
        ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(on_fork_child)) });
    }
    unsafe extern "C" {
        fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    // SAFETY: this is C's `atexit`, and the handler neither unwinds nor exits.
    unsafe { atexit(on_exit) };
}

/// Exponential backoff between polls, up to a millisecond.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    pub(crate) fn next_delay(&mut self) -> Duration {
        self.0 = (self.0 + 1).min(10);
        Duration::from_micros(1 << self.0)
    }
}
