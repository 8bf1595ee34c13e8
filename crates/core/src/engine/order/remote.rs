//! Work that cannot finish until another rank acts.
//!
//! That rank may itself be waiting for a later call in this process. So Corral's internal
//! operations must never wait for such work:
//!
//! - An event recorded late would cover it, so a stream first gets a *fence*: an event that is kept.
//! - A driver's free waits for the whole device, so nothing is freed meanwhile.
//! - A free block whose last use is behind it is not handed to another stream.
//!
//! Each remote operation has a *ticket*, numbered from one. Every ticket from the oldest pending
//! one onwards is treated as pending.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::timeline::{Frontier, poll_until};
use crate::backend::Backend;
use crate::basics::mutex::Mutex;
use crate::basics::{Result, error, process, rank};

/// How long a free waits for other ranks, and how long a collective waits for a free in progress.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The pending tickets of one backend, whose streams can all wait for each other.
pub(crate) struct RemoteWork {
    oldest: AtomicU64,
    state: Mutex<State, rank::Leaf>,
}

#[derive(Default)]
struct State {
    issued_count: u64,
    /// `None` while it is being enqueued.
    pending: BTreeMap<u64, Option<Frontier>>,
    freeing: usize,
}

/// A ticket, pending until it is dropped or its work is observed to be complete.
pub(crate) struct Ticket {
    pub(crate) number: u64,
    work: Arc<RemoteWork>,
}

/// Permission to call a driver's free.
pub(crate) struct FreePermit<'a>(&'a RemoteWork);

impl RemoteWork {
    pub(crate) fn for_backend(backend: &Arc<dyn Backend>) -> Arc<Self> {
        type Entry = (Weak<dyn Backend>, Arc<RemoteWork>);
        static INSTANCES: Mutex<Vec<Entry>, rank::Leaf> = Mutex::new(Vec::new());
        let mut instances = INSTANCES.lock();
        let key = Arc::downgrade(backend);
        instances.retain(|(backend, _)| backend.strong_count() > 0);
        if let Some((_, work)) = instances.iter().find(|(backend, _)| backend.ptr_eq(&key)) {
            return work.clone();
        }
        let work = Arc::new(Self { oldest: AtomicU64::new(u64::MAX), state: Mutex::default() });
        instances.push((key, work.clone()));
        work
    }

    /// Whether `ticket` may be pending. Zero never is.
    #[inline]
    pub(crate) fn is_pending(&self, ticket: u64) -> bool {
        ticket >= self.oldest.load(Ordering::Acquire)
    }

    /// Call before enqueueing, with no lock held.
    pub(crate) fn begin(self: &Arc<Self>) -> Ticket {
        let number = self.update(|state| {
            state.issued_count += 1;
            state.pending.insert(state.issued_count, None);
            state.issued_count
        });
        _ = poll_until(TIMEOUT, || Ok(self.state.lock().freeing == 0));
        Ticket { number, work: self.clone() }
    }

    pub(crate) fn try_free(&self) -> Option<FreePermit<'_>> {
        self.update(|state| {
            state
                .pending
                .retain(|_, completion| completion.as_ref().is_none_or(Frontier::is_pending));
            state.pending.is_empty().then(|| {
                state.freeing += 1;
                FreePermit(self)
            })
        })
    }

    /// As [`try_free`](Self::try_free), waiting up to [`TIMEOUT`] for the other ranks.
    pub(crate) fn wait_for_free_permit(&self) -> Result<FreePermit<'_>> {
        let mut freeing = None;
        _ = poll_until(TIMEOUT, || {
            let pending: Vec<_> = self.state.lock().pending.values().flatten().cloned().collect();
            pending.iter().all(Frontier::poll);
            freeing = self.try_free();
            Ok(freeing.is_some())
        });
        freeing.ok_or_else(|| {
            error!(
                Busy,
                "no memory can go back to the driver while a collective waits for other ranks, and \
                 one still does after {TIMEOUT:?}"
            )
        })
    }

    fn update<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let oldest = state.pending.first_key_value().map_or(u64::MAX, |(ticket, _)| *ticket);
        self.oldest.store(oldest, Ordering::Release);
        result
    }
}

impl Ticket {
    pub(crate) fn set_completion(&self, work: Frontier) {
        self.work.update(|state| state.pending.insert(self.number, Some(work)));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !process::is_forked() {
            self.work.update(|state| state.pending.remove(&self.number));
        }
    }
}

impl Drop for FreePermit<'_> {
    fn drop(&mut self) {
        self.0.state.lock().freeing -= 1;
    }
}
