//! Closes a device. The last handle may be dropped anywhere, so a background thread does the
//! waiting.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::basics::{Backoff, process};
use crate::engine::{Context, Frontier, OpenDevice, Resources};

/// A device that is closing. Dropping this without running it leaks, which is always safe.
struct Teardown(ManuallyDrop<(Resources, Arc<Context>)>);

impl OpenDevice {
    /// Closes it before returning.
    pub(crate) fn close(mut self) {
        self.take_teardown().into_iter().for_each(Teardown::run);
    }

    fn take_teardown(&mut self) -> Option<Teardown> {
        Some(Teardown(ManuallyDrop::new((self.resources.take()?, self.context.clone()))))
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        // The model checker's locks cannot be used from a real thread.
        if let Some(teardown) =
            self.take_teardown().filter(|_| !process::is_forked() && !cfg!(test))
        {
            let thread = std::thread::Builder::new().name("corral-teardown".into());
            _ = thread.spawn(|| teardown.run());
        }
    }
}

impl Teardown {
    fn run(self) {
        let context = &self.0.1;
        let mut outstanding = context.get_submitted_frontier();
        outstanding.join(&context.retired_dependencies());
        if !wait_by_polling(&outstanding) {
            return;
        }
        // Graphs are destroyed before the library handles and modules that they were built from.
        let Some(context) = process::run_unless_exiting(move || {
            self.0.1.collect_drained();
            let (resources, context) = ManuallyDrop::into_inner(self.0);
            drop(resources);
            ManuallyDrop::new(context)
        }) else {
            return;
        };
        // Other devices may still be using this one's memory.
        if wait_by_polling(&context.retired_dependencies()) {
            process::run_unless_exiting(move || {
                if !context.collect_drained() {
                    context.timelines().iter().for_each(|timeline| timeline.close());
                    drop(ManuallyDrop::into_inner(context));
                }
            });
        }
    }
}

/// Waits for `work` by polling, so that exit never waits long for a driver call. Returns false if
/// its completion cannot be determined.
fn wait_by_polling(work: &Frontier) -> bool {
    /// A single failure is often a mock finding, reported once. Repeated failures indicate a broken
    /// driver.
    const MAX_FAILURES: u32 = 64;
    let mut backoff = Backoff::default();
    let mut failure_count = 0;
    work.iter().all(|(timeline, sequence)| {
        while timeline.is_pending(sequence) {
            match process::run_unless_exiting(|| timeline.poll(sequence)) {
                Some(Ok(true)) => break,
                Some(Ok(false)) => std::thread::sleep(backoff.next_delay()),
                Some(Err(error)) if failure_count < MAX_FAILURES => {
                    timeline.defer_error(None, error);
                    failure_count += 1;
                }
                Some(Err(_)) | None => return false,
            }
        }
        true
    })
}
