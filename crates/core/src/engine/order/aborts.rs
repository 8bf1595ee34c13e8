//! Aborted collectives, whose outputs hold arbitrary data.
//!
//! Any stream of a device may have read that data, so each reports the abort once. The abort
//! propagates to every device that may have received the data: through a transfer made since the
//! collective was submitted, through any later transfer until a wait has returned the error, and
//! through a transfer of the collective's own outputs until a device-wide wait has returned it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use crate::basics::{Error, Mutex, Result, rank, unique_id};
use crate::engine::Allocation;

/// One communicator's failure.
#[derive(Clone)]
pub(crate) struct Abort {
    /// From [`unique_id`].
    pub(crate) id: u64,
    pub(crate) cause: Error,
    pub(crate) outputs: Arc<[Weak<Allocation>]>,
}

/// The aborts that concern one device.
#[derive(Default)]
pub(crate) struct Aborts(Mutex<State, rank::Leaf>);

#[derive(Default)]
struct State {
    count: u64,
    latest: Option<Abort>,
    /// The number of aborts that at least one stream has reported. A new stream skips these.
    reported_count: u64,
    /// The number of aborts that a device-wide wait has reported.
    device_reported_count: u64,
    /// The devices that have received data from this one, with a [`unique_id`] from the last transfer.
    receivers: Vec<(Weak<Aborts>, u64)>,
}

impl State {
    fn report_after(&mut self, known_count: u64) -> Result<()> {
        if known_count.max(self.device_reported_count) == self.count {
            return Ok(());
        }
        self.reported_count = self.count;
        self.latest.as_ref().map_or(Ok(()), |abort| Err(abort.cause.clone()))
    }
}

impl Aborts {
    /// Adds `abort` here, and on the devices that have received data from here after `since`, which
    /// is a [`unique_id`].
    pub(crate) fn add(&self, abort: &Abort, since: u64) {
        let receivers: Vec<_> = {
            let mut state = self.0.lock();
            // Only an unreported abort supersedes an older one.
            let is_unreported = state.reported_count < state.count;
            let supersedes =
                |latest: &Abort| latest.id == abort.id || is_unreported && latest.id > abort.id;
            if state.latest.as_ref().is_some_and(supersedes) {
                return;
            }
            state.count += 1;
            state.latest = Some(abort.clone());
            let recent = state.receivers.iter().filter(|(_, time)| *time > since);
            recent.filter_map(|(receiver, _)| receiver.upgrade()).collect()
        };
        receivers.iter().for_each(|receiver| receiver.add(abort, since));
    }

    /// Notes that an operation being submitted may move data from this device to `receiver`,
    /// out of `source` if that is known.
    pub(crate) fn record_transfer_to(
        self: &Arc<Self>,
        receiver: &Arc<Self>,
        source: Option<&Allocation>,
    ) {
        if Arc::ptr_eq(self, receiver) {
            return;
        }
        let now = unique_id();
        let unreported = {
            let mut state = self.0.lock();
            let receiver = Arc::downgrade(receiver);
            state
                .receivers
                .retain(|(known, _)| known.strong_count() > 0 && !known.ptr_eq(&receiver));
            state.receivers.push((receiver, now));
            let is_source = |output: &Weak<_>| {
                source.is_some_and(|source| std::ptr::eq(source, output.as_ptr()))
            };
            state.latest.clone().filter(|abort| {
                state.reported_count < state.count
                    || state.device_reported_count < state.count
                        && abort.outputs.iter().any(is_source)
            })
        };
        unreported.inspect(|abort| receiver.add(abort, now));
    }

    /// Fails if there are more aborts than a stream's `known_count`, which this updates.
    pub(super) fn report_error(&self, known_count: &AtomicU64) -> Result<()> {
        let mut state = self.0.lock();
        let known_count = known_count.swap(state.count, Relaxed);
        state.report_after(known_count)
    }

    pub(crate) fn report_to_all(&self) -> Result<()> {
        let mut state = self.0.lock();
        let report = state.report_after(0);
        state.device_reported_count = state.count;
        report
    }

    pub(super) fn get_reported_count(&self) -> u64 {
        self.0.lock().reported_count
    }
}
