//! A device's pool of driver streams.
//!
//! A dropped stream goes on a free list, and is handed out again once it has drained. So dropping a
//! stream never calls the driver, and library handles, which are slow to make, are kept.

use std::collections::VecDeque;
use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use super::libraries::HandlePool;
use crate::backend;
use crate::basics::{Mutex, RawHandle, Result, StreamOptions, ensure, process, rank};
use crate::engine::trace::{self, Scope};
use crate::engine::{Borrowed, CaptureHandles, Context, Frontier, Queue, poll_until};

/// How many streams of one device a user may hold at once.
const MAX_STREAMS: usize = 1024;

/// How many free streams are polled for completion before a new one is created.
const MAX_CANDIDATES: usize = 8;

/// How many free streams with a compute-unit mask are kept. Unlike priorities, masks are unbounded
/// in number.
const RETAINED_MASKED_STREAMS: usize = 8;

/// Above this many free streams with a mask, creating another first waits for the oldest. Each has
/// its own hardware queue, so their number must stay bounded.
const MAX_FREE_MASKED: usize = 2 * RETAINED_MASKED_STREAMS;

/// The bound on that wait, since the stream may itself be waiting for the host.
const MASKED_DRAIN_TIMEOUT: Duration = Duration::from_millis(250);

/// How many bytes of staged copies a stream may have pending before the host waits for it.
const STAGING_LIMIT: usize = 128 << 20;

pub(crate) struct StreamState {
    libraries: HandlePool,
    pub(crate) capture_handles: Arc<CaptureHandles>,
    /// Whether other code knows the stream or owns its handles. It is then never handed out again.
    pub(crate) is_foreign: AtomicBool,
    /// The sequence number and size of each pending staged copy, and the sum of the sizes.
    staged: Mutex<(VecDeque<(u64, usize)>, usize), rank::Leaf>,
    pub(crate) queue: Queue,
}

impl StreamState {
    #[inline]
    pub(crate) fn libraries(&self) -> Result<Borrowed<'_>> {
        self.libraries.borrow(|| Ok(self.queue.native.clone()))
    }

    /// The sequence number that covers all of the stream's work, including foreign work.
    pub(crate) fn get_last_sequence(&self) -> Result<u64> {
        self.queue.timeline.health.check()?;
        let is_foreign = self.is_foreign.load(Ordering::Relaxed);
        Ok(if is_foreign {
            self.queue.lock().publish(&[])
        } else {
            self.queue.timeline.submitted()
        })
    }

    /// Notes that the last operation holds `bytes` of staging memory, and waits if the stream holds
    /// too much. The limit is each stream's own, so a slow one holds up no other.
    pub(crate) fn limit_staging(&self, bytes: usize) -> Result<()> {
        let timeline = &self.queue.timeline;
        let mut added = Some(bytes.max(4096));
        loop {
            let oldest = {
                let (copies, total) = &mut *self.staged.lock();
                *total += added.unwrap_or(0);
                copies.extend(added.take().map(|bytes| (timeline.submitted(), bytes)));
                while let Some((_, bytes)) =
                    copies.pop_front_if(|copy| !timeline.is_pending(copy.0))
                {
                    *total -= bytes;
                }
                copies.front().filter(|_| *total > STAGING_LIMIT).map(|(sequence, _)| *sequence)
            };
            let Some(sequence) = oldest else { return Ok(()) };
            let _scope = Scope::call("staging limit reached", None);
            timeline.wait(sequence)?;
        }
    }

    fn has_drained(&self) -> bool {
        self.queue.timeline.poll_deferring_errors(self.queue.timeline.submitted())
    }
}

/// The owner of a stream. Only a user's streams count towards [`MAX_STREAMS`].
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamOwner {
    User,
    Corral,
}

/// The use of a stream, which ends on drop.
pub(crate) struct Lease {
    pub(crate) state: Arc<StreamState>,
    slot: Slot,
}

/// A reservation against [`MAX_STREAMS`], if the owner is a user.
struct Slot(Arc<Mutex<StreamList, rank::Leaf>>, StreamOwner);

#[derive(Default)]
struct StreamList {
    all: Vec<Arc<StreamState>>,
    /// Oldest first.
    free: VecDeque<Arc<StreamState>>,
    user_stream_count: usize,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if self.1 == StreamOwner::User && !process::is_forked() {
            self.0.lock().user_stream_count -= 1;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if process::is_forked() {
            return;
        }
        let mut list = self.slot.0.lock();
        if self.state.is_foreign.load(Ordering::Relaxed) {
            // It lives until the device closes, so its reservation is never released.
            self.slot.1 = StreamOwner::Corral;
        } else {
            list.free.push_back(self.state.clone());
        }
    }
}

#[derive(Default)]
pub(crate) struct Streams {
    list: Arc<Mutex<StreamList, rank::Leaf>>,
    /// Assigned to graph builders round-robin. Replays of graphs that share one are serialized.
    builder_handles: [Arc<CaptureHandles>; 8],
    builder_count: AtomicUsize,
}

impl Streams {
    pub(crate) fn list_streams(&self) -> Vec<Arc<StreamState>> {
        self.list.lock().all.clone()
    }

    pub(crate) fn next_builder_handles(&self) -> Arc<CaptureHandles> {
        let builder_index = self.builder_count.fetch_add(1, Ordering::Relaxed);
        self.builder_handles[builder_index % self.builder_handles.len()].clone()
    }

    /// A free stream that has drained, or a new one. `options` are checked.
    pub(crate) fn lease(
        &self,
        context: &Context,
        options: &StreamOptions,
        stream_owner: StreamOwner,
    ) -> Result<Arc<Lease>> {
        let slot = self.reserve_slot(context, stream_owner)?;
        let state = match self.try_reuse(options) {
            Some(state) => {
                state.queue.change_owner();
                state
            }
            None => {
                if options.compute_unit_mask.is_some() {
                    self.destroy_spare_masked(context);
                }
                self.add_stream(context, context.create_stream(options)?, options)
            }
        };
        Ok(Arc::new(Lease { state, slot }))
    }

    /// The stream whose handle is `raw`. If it is new to the device, `import` wraps it.
    pub(crate) fn import(
        &self,
        context: &Context,
        raw: RawHandle,
        import: impl FnOnce() -> Result<Arc<dyn backend::Stream>>,
    ) -> Result<Arc<Lease>> {
        let existing =
            self.list_streams().into_iter().find(|state| state.queue.native.raw() == Ok(raw));
        let slot = self.reserve_slot(
            context,
            if existing.is_some() { StreamOwner::Corral } else { StreamOwner::User },
        )?;
        let state = match existing {
            Some(state) => state,
            None => self.add_stream(context, import()?, &StreamOptions::default()),
        };
        let mut list = self.list.lock();
        state.is_foreign.store(true, Ordering::Relaxed);
        list.free.retain(|free| !Arc::ptr_eq(free, &state));
        Ok(Arc::new(Lease { state, slot }))
    }

    fn reserve_slot(&self, context: &Context, stream_owner: StreamOwner) -> Result<Slot> {
        context.health.check()?;
        if stream_owner == StreamOwner::User {
            let name = &context.name;
            let held_count = &mut self.list.lock().user_stream_count;
            ensure!(
                *held_count < MAX_STREAMS,
                LimitExceeded,
                "{name} already has {MAX_STREAMS} streams, which is the limit"
            );
            *held_count += 1;
        }
        Ok(Slot(self.list.clone(), stream_owner))
    }

    fn try_reuse(&self, options: &StreamOptions) -> Option<Arc<StreamState>> {
        let is_match = |state: &Arc<StreamState>| state.queue.options == *options;
        let (match_count, held_count) = {
            let list = self.list.lock();
            (list.free.iter().filter(|state| is_match(state)).count(), list.user_stream_count)
        };
        // A program that drops busy streams must not accumulate driver streams without bound.
        let is_over_limit = match_count + held_count > MAX_STREAMS;
        for _ in 0..match_count.min(MAX_CANDIDATES) {
            let state = {
                let free = &mut self.list.lock().free;
                free.remove(free.iter().position(is_match)?)?
            };
            if state.has_drained() || is_over_limit {
                return Some(state);
            }
            self.list.lock().free.push_back(state);
        }
        None
    }

    fn add_stream(
        &self,
        context: &Context,
        native: Arc<dyn backend::Stream>,
        options: &StreamOptions,
    ) -> Arc<StreamState> {
        let queue = Queue::new(context.add_timeline(&native), native, options.clone());

        let state = Arc::new(StreamState {
            libraries: HandlePool::default(),
            capture_handles: Arc::default(),
            is_foreign: AtomicBool::new(false),
            staged: Mutex::default(),
            queue,
        });
        self.list.lock().all.push(state.clone());
        state
    }

    fn destroy_spare_masked(&self, context: &Context) {
        let is_masked = |state: &Arc<StreamState>| state.queue.options.compute_unit_mask.is_some();
        let spare_count = self
            .list
            .lock()
            .free
            .iter()
            .filter(|state| is_masked(state))
            .skip(RETAINED_MASKED_STREAMS)
            .count();
        let mut may_wait = spare_count + RETAINED_MASKED_STREAMS > MAX_FREE_MASKED;
        for _ in 0..spare_count.min(MAX_CANDIDATES) {
            let oldest = {
                let free = &mut self.list.lock().free;
                free.iter().position(is_masked).and_then(|index| free.remove(index))
            };
            let Some(state) = oldest else { break };
            let timeline = &state.queue.timeline;
            let timeout = if may_wait { MASKED_DRAIN_TIMEOUT } else { Duration::ZERO };
            let has_drained = poll_until(timeout, || Ok(state.has_drained())).is_ok();
            may_wait &= has_drained;
            if has_drained {
                trace::close_stream_track(timeline.id);
            }
            if has_drained && timeline.is_unused() && state.capture_handles.is_unused() {
                self.list.lock().all.retain(|other| !Arc::ptr_eq(other, &state));
                context.remove_timeline(timeline);
                // A library's handle holds memory, which is freed only when the whole device is idle.
                let has_handles = !state.libraries.is_empty() || !state.capture_handles.is_empty();
                // The timeline must be closed before the stream is destroyed.
                let state = DropGuard::new(state, |state| state.queue.timeline.close());
                if has_handles {
                    context.retire_memory(Frontier::default(), state);
                } else {
                    context.retire(Frontier::default(), state);
                }
            } else {
                self.list.lock().free.push_back(state);
            }
        }
        if spare_count > 0 {
            context.collect();
        }
    }
}
