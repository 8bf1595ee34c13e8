//! Completing the trace of a process that SIGINT or SIGTERM would kill.
//!
//! The handler only records the signal. The trace's thread then stops the trace and raises the signal
//! again. A program that handles or ignores a signal itself is left alone.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

static PENDING_SIGNAL: AtomicI32 = AtomicI32::new(0);

pub(super) fn get_pending_signal() -> Option<c_int> {
    Some(PENDING_SIGNAL.load(Relaxed)).filter(|signal| *signal != 0)
}

cfg_select! {
    unix => {
        pub(super) fn install_handlers() {
            for signal in [libc::SIGINT, libc::SIGTERM] {
                if get_handler(signal) == libc::SIG_DFL {
                    // SAFETY: the handler makes only async-signal-safe calls.
                    unsafe { libc::signal(signal, handle_signal as *const () as libc::sighandler_t) };
                }
            }
        }

        /// Takes the signal's default action.
        pub(super) fn terminate(signal: c_int) {
            // SAFETY: neither call has preconditions, and both are async-signal-safe.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::kill(libc::getpid(), signal);
            }
        }

        fn get_handler(signal: c_int) -> libc::sighandler_t {
            // SAFETY: zeros are a valid `sigaction`, and the call only writes the current one there.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                action.sa_sigaction
            }
        }

        extern "C" fn handle_signal(signal: c_int) {
            // A handler that the program installed later may call this one in turn.
            if get_handler(signal) != handle_signal as *const () as libc::sighandler_t {
                return;
            }
            let is_repeated = PENDING_SIGNAL.swap(signal, Relaxed) != 0;
            if is_repeated || crate::basics::process::is_forked() {
                terminate(signal);
            }
        }
    }
    _ => {
        pub(super) fn install_handlers() {}

        pub(super) fn terminate(_: c_int) {}
    }
}
