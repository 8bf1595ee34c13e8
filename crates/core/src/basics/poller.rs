//! A background thread that polls events for callers that cannot block.

use std::thread::{self, Thread};

use crate::basics::mutex::Mutex;
use crate::basics::{Backoff, Result, error, rank};

/// A polling step, which returns whether it must be called again.
type Task = Box<dyn FnMut() -> bool + Send>;

/// New tasks, and the thread that will take them if one is running.
static POLLER: Mutex<(Vec<Task>, Option<Thread>), rank::Leaf> = Mutex::new((Vec::new(), None));

/// Calls `task` repeatedly, at least once a millisecond, until it returns false.
pub(crate) fn spawn_task(task: impl FnMut() -> bool + Send + 'static) -> Result<()> {
    let (new_tasks, poller) = &mut *POLLER.lock();
    match poller {
        Some(poller) => poller.unpark(),
        None => {
            let spawned = thread::Builder::new().name("corral-poller".into()).spawn(run_poller);
            let spawned =
                spawned.map_err(|cause| error!(Driver, "no thread could be started: {cause}"))?;
            *poller = Some(spawned.thread().clone());
        }
    }
    new_tasks.push(Box::new(task));
    Ok(())
}

fn run_poller() {
    let mut tasks = Vec::new();
    let mut backoff = Backoff::default();
    loop {
        {
            let (new_tasks, poller) = &mut *POLLER.lock();
            if !new_tasks.is_empty() {
                tasks.append(new_tasks);
                backoff = Backoff::default();
            } else if tasks.is_empty() {
                *poller = None;
                return;
            }
        }
        tasks.retain_mut(|task: &mut Task| task());
        thread::park_timeout(backoff.next_delay());
    }
}
