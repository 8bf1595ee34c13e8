//! At process exit, queued work is run, and the findings that no wait has returned are printed.

use std::ffi::c_int;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::check::print_to_stderr;
use crate::system::System;

/// How long exit waits for queued work, over all systems.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static SYSTEMS: Mutex<Vec<Weak<System>>> = Mutex::new(Vec::new());

/// The process that registered the handler. A forked child has none of its threads.
static PROCESS_ID: OnceLock<u32> = OnceLock::new();

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> c_int;
}

pub(crate) fn register(system: &Arc<System>) {
    PROCESS_ID.get_or_init(|| {
        // SAFETY: this is C's `atexit`, and the handler neither unwinds nor exits.
        unsafe { atexit(report_findings) };
        std::process::id()
    });
    let mut systems = SYSTEMS.lock();
    systems.retain(|registered| registered.strong_count() > 0);
    systems.push(Arc::downgrade(system));
}

extern "C" fn report_findings() {
    if PROCESS_ID.get() != Some(&std::process::id()) {
        return;
    }
    let deadline = Instant::now() + EXIT_TIMEOUT;
    let systems: Vec<_> = SYSTEMS.lock().iter().filter_map(Weak::upgrade).collect();
    for system in systems {
        if system.config.checks && !system.drain_until(deadline) {
            print_to_stderr("work was still running at exit, so it was not fully checked");
        }
        system.lock().findings.print_undelivered();
        // Its destructor could run a user's code.
        std::mem::forget(system);
    }
}
