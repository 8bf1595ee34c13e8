//! Submitting a group as one operation on several streams.

use std::sync::Arc;

use super::Communicator;
use super::group::RankCalls;
use super::watchdog::PendingGroup;
use crate::backend::collective::{Call, Op};
use crate::backend::{EventKind, Region};
use crate::basics::{Access, DType, Mutex, Result, Site, rank};
use crate::engine::trace::{Description, TracedOperation};
use crate::engine::{
    ClaimGuard, Composite, Frontier, Operation, Queue, Span, StreamRef, Timeline, Use, Work,
};

/// A call that names its memory without holding it, so that a graph can reuse temporaries.
#[derive(Clone, Copy)]
struct CallDescription {
    op: Op,
    dtype: DType,
    count: usize,
    source: Region,
    destination: Region,
    site: Site,
}

/// One rank's calls, with the stream that they go to and the memory that they use.
struct Member<'a> {
    index: usize,
    queue: &'a Queue,
    calls: &'a [CallDescription],
    uses: &'a [Use<'a>],
}

impl Member<'_> {
    fn start_timing(&self) -> Option<TracedOperation> {
        let describe = |first: &CallDescription| {
            Description::new("collective", format_title(self.calls), self.uses, first.site)
        };
        TracedOperation::start(&self.queue.timeline, || self.calls.first().map(describe))
    }

    fn native_calls(&self) -> impl Iterator<Item = Call<'_>> {
        let member = self.index;
        let stream = &*self.queue.native;
        self.calls.iter().map(
            move |&CallDescription { op, dtype, count, source, destination, site }| Call {
                op,
                member,
                stream,
                dtype,
                count,
                source,
                destination,
                site,
            },
        )
    }
}

/// A group of a communicator that drives one rank.
struct SingleRankGroup(Communicator, Vec<CallDescription>);

fn format_title(calls: &[CallDescription]) -> String {
    let ops: Vec<_> = calls.iter().map(|call| call.op.to_string()).collect();
    format!("collective {}", ops.join(", "))
}

impl Operation for SingleRankGroup {
    fn title(&self) -> String {
        format_title(&self.1)
    }

    fn work(&self) -> Work<'_> {
        Work::Composite(self)
    }
}

impl Composite for SingleRankGroup {
    fn submit(&self, stream: StreamRef<'_>, uses: &[Use<'_>], _: Site) -> Result<()> {
        self.0.enqueue(&mut [Member { index: 0, queue: &stream.state.queue, calls: &self.1, uses }])
    }
}

/// The pending groups of a device's local communicators. Submitting another requires this lock.
#[derive(Default)]
struct LocalGroups(Mutex<Frontier, rank::LocalGroups>);

impl RankCalls {
    fn describe(&self) -> (Vec<CallDescription>, Vec<Use<'_>>) {
        let region = |span: &Option<Span>| span.as_ref().map_or(Region::default(), Span::region);
        let calls = self.calls.iter().map(|call| CallDescription {
            op: call.op,
            dtype: call.dtype,
            count: call.count,
            source: region(&call.source),
            destination: region(&call.destination),
            site: call.site,
        });
        (calls.collect(), self.calls.iter().flat_map(|call| call.uses()).collect())
    }
}

impl Communicator {
    pub(super) fn submit_calls(&self, calls_by_rank: &[RankCalls]) -> Result<()> {
        if let ([rank_calls], [_]) = (calls_by_rank, self.devices()) {
            let (calls, uses) = rank_calls.describe();
            let site = calls[0].site;
            return rank_calls.stream.engine().submit(
                SingleRankGroup(self.clone(), calls),
                &uses,
                site,
            );
        }
        let described: Vec<_> = calls_by_rank.iter().map(RankCalls::describe).collect();
        let members =
            calls_by_rank.iter().zip(&described).map(|(rank_calls, (calls, uses))| Member {
                index: rank_calls.member,
                queue: &rank_calls.stream.state().queue,
                calls,
                uses,
            });
        self.enqueue(&mut members.collect::<Vec<_>>())
    }

    fn enqueue(&self, members: &mut [Member<'_>]) -> Result<()> {
        self.devices().iter().try_for_each(|device| device.context().health.check())?;
        let watchdog = self.watchdog();
        watchdog.check()?;
        members.sort_unstable_by_key(|member| member.queue.timeline.id);
        let Some(first) = members.first() else { return Ok(()) };
        watchdog.prune_finished();
        let all_uses: Vec<_> = members.iter().flat_map(|member| member.uses).copied().collect();
        let calls: Vec<_> = members.iter().flat_map(Member::native_calls).collect();
        // Groups of different communicators are serialized: their kernels could otherwise start in
        // a different order on each device, and deadlock.
        let mut devices: Vec<_> =
            self.devices().iter().filter(|_| self.devices().len() > 1).collect();
        devices.sort_unstable_by_key(|device| device.context().id);
        let local_groups = devices
            .iter()
            .map(|device| device.resources().states.get_or_try_init(|| Ok(LocalGroups::default())));
        let local_groups = local_groups.collect::<Result<Vec<_>>>()?;

        // Even a local group needs a ticket while it is enqueued, because its first rank then waits
        // for the others.
        let ticket = first.queue.timeline.health.remote.begin();
        let _claim = ClaimGuard::for_steps(&all_uses)?;
        let mut latest = self.0.latest.lock();
        let mut local_groups: Vec<_> = local_groups.iter().map(|groups| groups.0.lock()).collect();
        let mut earlier_groups = Frontier::default();
        local_groups.iter().for_each(|groups| earlier_groups.join(groups));
        let mut queues: Vec<_> = members.iter().map(|member| member.queue.lock()).collect();
        for (queue, member) in queues.iter_mut().zip(&*members) {
            let mut after = earlier_groups.clone();
            after
                .retain(|timeline, _| Arc::ptr_eq(&timeline.health, &member.queue.timeline.health));
            after.join(&latest[member.index]);
            queue.order_after(member.uses, &after)?;
        }
        // Every rank inherits the remote dependencies of all the others.
        let timelines = || members.iter().map(|member| &member.queue.timeline);
        let own_ticket = watchdog.has_remote_ranks.then_some(ticket.number);
        let remote_ticket = timelines()
            .map(|timeline| timeline.remote_ticket())
            .chain(own_ticket)
            .max()
            .unwrap_or(0);
        let starts = timelines()
            .map(|timeline| Ok((timeline.clone(), timeline.record_fence(remote_ticket)?)));
        let starts = starts.collect::<Result<_>>()?;

        // Data may pass between any two members, and so through the first.
        let first_aborts = &first.queue.timeline.health.aborts;
        for used in &all_uses {
            used.span
                .context()
                .health
                .aborts
                .record_transfer_to(first_aborts, Some(&used.span.allocation));
        }
        timelines().for_each(|other| first_aborts.record_transfer_to(&other.health.aborts, None));

        let outputs = all_uses.iter().filter(|used| used.access == Access::Write);
        let outputs = outputs.map(|used| Arc::downgrade(&used.span.allocation)).collect();
        let enqueueing = watchdog.begin(timelines().cloned().collect(), outputs)?;
        let timed: Vec<_> = members.iter().filter_map(Member::start_timing).collect();
        // SAFETY: the calls are validated, their streams are ordered and held, and they are published
        // below even if this fails, once an abort has stopped them.
        let result = unsafe { watchdog.native.run(&calls) };
        let result = timelines().fold(result, |result, timeline| timeline.health.watch(result));
        let result = result.map_err(|error| watchdog.abort(error.clone()).err().unwrap_or(error));
        // The host's slices nest, so the last ends first.
        timed.into_iter().rev().for_each(TracedOperation::finish);
        let mut all = Frontier::default();
        for (queue, member) in queues.iter_mut().zip(&*members) {
            let timeline = &member.queue.timeline;
            let sequence = queue.publish(member.uses);
            all.advance(timeline, sequence);
            latest[member.index] = Frontier::default();
            latest[member.index].advance(timeline, sequence);
        }
        for groups in &mut local_groups {
            groups.join(&all);
            groups.forget_finished();
        }
        ticket.set_completion(all);
        let ends = result.and_then(|()| {
            let end = |timeline: &Timeline| {
                Ok((timeline.clone(), timeline.record_event(EventKind::Ordering)?))
            };
            timelines().map(end).collect::<Result<_>>()
        });
        drop((queues, local_groups));
        let ticket = watchdog.has_remote_ranks.then_some(ticket);
        enqueueing.finish(ends.map(|ends| PendingGroup::new(starts, ends, ticket)))
    }
}
