//! Reading the times of completed operations, and placing them on the host's clock.
//!
//! A device gives only the time between two events, so each stream's events form a chain. The chain
//! is shifted whenever it would put an event before the host recorded it, before the work that it
//! waited for, or after the host saw it complete. That also follows the drift between the clocks.

use std::collections::HashMap;
use std::sync::Arc;

use super::Session;
use super::event::{Event, Time};
use super::track::{Pending, Timestamp, Track};
use crate::basics::unique_id;
use crate::engine::RecordedEvent;

/// The minimum length of a slice, and of the gap after it. Viewers drop slices that overlap.
const RESOLUTION: Time = 10;

/// Upper bounds on the overhead subtracted from a kernel's time: for an event, and for the host's
/// launch call. A longer launch more likely means that the host was descheduled while the kernel
/// ran.
const MAX_EVENT_OVERHEAD: Time = 1_500;
const MAX_LAUNCH_OVERHEAD: Time = 20_000;

/// The end of a stream's chain.
pub(super) struct Clock {
    event: RecordedEvent,
    time: Time,
    /// The end of the last slice.
    slice_end: Time,
    /// The overhead of one event: the minimum time observed between two consecutive events.
    event_overhead: Time,
}

impl Track {
    /// The times of a slice that ends between `earliest` and `latest`.
    fn read_times(
        &self,
        [start, end]: [Timestamp; 2],
        [earliest, latest]: [Time; 2],
        is_kernel: bool,
    ) -> Option<[Time; 2]> {
        let clock = self.state.lock().clock.take();
        let get_elapsed = |from: &RecordedEvent, to: &RecordedEvent| {
            // SAFETY: both are this stream's, timed and complete.
            let elapsed = unsafe { to.native().elapsed_since(from.native()) };
            elapsed.ok().map(|duration| duration.as_nanos() as Time)
        };
        let length = get_elapsed(&start.event, &end.event)?;
        let (chained, slice_end, event_overhead) = match &clock {
            Some(clock) => {
                let gap = get_elapsed(&clock.event, &start.event)?;
                (clock.time + gap, clock.slice_end, clock.event_overhead.min(gap))
            }
            None => (0, 0, MAX_EVENT_OVERHEAD),
        };
        let time = (chained + length).min(latest);
        let time = time.max(start.recorded + length).max(end.recorded).max(earliest);
        // The two events take time themselves. And on an idle stream the first fires at once, while a
        // kernel starts only as its launch call returns.
        let launched = end.recorded.min(start.recorded + MAX_LAUNCH_OVERHEAD);
        let slice_start =
            (time - length + 2 * event_overhead).max(if is_kernel { launched } else { 0 });
        let slice_start = slice_start.min(time - RESOLUTION).max(slice_end + RESOLUTION);
        let slice_end = time.max(slice_start + RESOLUTION);
        self.state.lock().clock = Some(Clock { event: end.event, time, slice_end, event_overhead });
        Some([slice_start, slice_end])
    }

    fn resolve(&self, session: &Session, pending: Pending, latest: Time) {
        let Pending { operation, timestamps, waits, call } = pending;
        let mut events = Vec::new();
        let mut arrows = vec![("submit", call, Vec::new())];
        for mut wait in waits {
            let source =
                wait.source.as_ref().and_then(|source| Some((source.track, *source.times.get()?)));
            let earliest = source.map_or(0, |(_, [_, end])| end);
            let Some(times) = self.read_times(wait.timestamps, [earliest, Time::MAX], false) else {
                continue;
            };
            wait.args.push(("before", operation.to_string().into()));
            arrows.extend(
                source.map(|(track, [start, _])| ("wait", (track, start), wait.args.clone())),
            );
            events.push(Event::new_slice(("wait", "wait".into()), self.id, times, wait.args));
        }
        let description = &operation.description;
        if let Some(times) =
            self.read_times(timestamps, [0, latest], description.category == "kernel")
        {
            let title = (description.category, description.name.clone().into());
            events.push(Event::new_slice(title, self.id, times, description.to_args()));
            for (kind, from, args) in arrows {
                events.extend(Event::new_flow(
                    (kind, unique_id()),
                    from,
                    (self.id, times[0]),
                    args,
                ));
            }
            _ = operation.times.set(times);
        } else {
            session.add_untimed(description);
        }
        session.add_events(events);
    }
}

/// Adds to the trace every operation that is known to be complete, and its dependencies.
pub(super) fn resolve_completed(session: &Session, tracks: &[Arc<Track>]) {
    let by_id: HashMap<_, _> = tracks.iter().map(|track| (track.id, &**track)).collect();
    let mut worklist: Vec<_> = tracks.iter().map(|track| (&**track, 0)).collect();
    let mut ready = Vec::new();
    while let Some((track, sequence)) = worklist.pop() {
        let is_complete = |pending: &mut Pending| {
            pending.operation.sequence <= sequence
                || !track.timeline.is_pending(pending.operation.sequence)
        };
        let mut state = track.state.lock();
        while let Some(pending) = state.pending.pop_front_if(is_complete) {
            let sources = pending.waits.iter().filter_map(|wait| wait.source.as_ref());
            worklist.extend(
                sources.filter_map(|source| Some((*by_id.get(&source.track)?, source.sequence))),
            );
            let (seen, seen_time) = state.seen;
            ready.push((
                track,
                if pending.operation.sequence <= seen { seen_time } else { session.now() },
                pending,
            ));
        }
    }
    ready.sort_unstable_by_key(|(.., pending)| pending.operation.number);
    ready.into_iter().for_each(|(track, latest, pending)| track.resolve(session, pending, latest));
}

/// Marks the operations that had not been seen to complete when the trace ended.
pub(super) fn mark_unfinished(session: &Session, track: &Track) {
    let state = std::mem::take(&mut *track.state.lock());
    let mut slice_end = state.clock.as_ref().map_or(0, |clock| clock.slice_end);
    let lost =
        track.timeline.health.lost_error().map(|error| format!("The device was lost: {error}"));
    let note = lost.unwrap_or("It had not completed when the trace ended.".into());
    for Pending { operation, timestamps: [start, _], .. } in state.pending {
        let description = &operation.description;
        let slice_start = start.recorded.max(slice_end + RESOLUTION);
        let mut args = description.to_args();
        args.push(("note", note.as_str().into()));
        slice_end = slice_start + RESOLUTION;
        let title = ("unfinished", description.name.clone().into());
        session.add_events([Event::new_slice(title, track.id, [slice_start, slice_end], args)]);
    }
}
