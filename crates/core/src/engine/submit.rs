//! The one path by which operations are submitted to a stream, or recorded.

use std::sync::Arc;

use smallvec::SmallVec;

use super::operation::with_touches;
use super::order::queue::Enqueued;
use crate::backend::{self, Origin};
use crate::basics::{Result, Site};
use crate::engine::trace::{self, Description, TracedOperation};
use crate::engine::{
    Borrowed, ClaimGuard, Frontier, Libraries, OpenDevice, Operation, Position, Recorder, Step,
    StreamState, Use, Uses, Work, make_graph_event_error,
};

/// A stream handle, as the engine sees it.
#[derive(Clone, Copy)]
pub(crate) struct StreamRef<'a> {
    pub(crate) device: &'a OpenDevice,
    pub(crate) state: &'a StreamState,
    pub(crate) recorder: Option<&'a Recorder>,
}

impl<'a> StreamRef<'a> {
    /// Submits or records one operation.
    #[inline(always)]
    pub(crate) fn submit(
        self,
        operation: impl Operation,
        uses: &[Use<'_>],
        site: Site,
    ) -> Result<()> {
        match self.recorder {
            Some(_) => self.submit_all(&[Step::new(operation, uses, site)]),
            None => self.enqueue(operation.work(), uses, site),
        }
    }

    /// Submits or records `steps` as one operation.
    pub(crate) fn submit_all(self, steps: &[Step]) -> Result<()> {
        self.device.context.health.check()?;
        let uses: Uses<'_> = steps.iter().flat_map(Step::uses).collect();
        if let Some(recorder) = self.recorder {
            self.device.check_accessible(&uses)?;
            return recorder.add_steps(self.device, steps);
        }
        let steps: SmallVec<&Step, 4> = steps.iter().collect();
        steps
            .first()
            .map_or(Ok(()), |first| self.enqueue(Work::Sequence(&steps), &uses, first.site))
    }

    /// Submits `work`. The handle is not recording.
    #[inline(always)]
    pub(crate) fn enqueue(self, work: Work<'_>, uses: &[Use<'_>], site: Site) -> Result<()> {
        match work {
            Work::Composite(composite) => composite.submit(self, uses, site),
            Work::Library(_) | Work::Sequence(_) => {
                let mut libraries = None;
                self.prepare(work, &mut libraries)?;
                self.enqueue_prepared(work, libraries.as_deref_mut(), uses, site)
            }
            _ => self.enqueue_prepared(work, None, uses, site),
        }
    }

    /// Prepares the library calls in `work`, borrowing this stream's handles if there are any.
    pub(super) fn prepare(
        self,
        work: Work<'_>,
        libraries: &mut Option<Borrowed<'a>>,
    ) -> Result<()> {
        match work {
            Work::Library(call) => {
                let borrowed = libraries.take().map_or_else(|| self.state.libraries(), Ok)?;
                call.prepare(&self.device.context, libraries.insert(borrowed))
            }
            Work::Sequence(steps) => {
                steps.iter().try_for_each(|step| self.prepare(step.work(), libraries))
            }
            _ => Ok(()),
        }
    }

    /// As [`enqueue`](Self::enqueue), where `libraries` are this stream's and have prepared `work`.
    #[inline(always)]
    pub(crate) fn enqueue_prepared(
        self,
        work: Work<'_>,
        mut libraries: Option<&mut Libraries>,
        uses: &[Use<'_>],
        site: Site,
    ) -> Result<()> {
        if self.try_enqueue(work, libraries.as_deref_mut(), uses, None, site)? {
            return Ok(());
        }
        self.enqueue_after_claiming(work, libraries, uses, site)
    }

    #[cold]
    fn enqueue_after_claiming(
        self,
        work: Work<'_>,
        libraries: Option<&mut Libraries>,
        uses: &[Use<'_>],
        site: Site,
    ) -> Result<()> {
        let _claimed = ClaimGuard::for_steps(uses)?;
        let enqueued = self.try_enqueue(work, libraries, uses, None, site)?;
        assert!(enqueued, "a thread that has claimed the memory cannot be blocked by a claim");
        Ok(())
    }

    /// Enqueues `work` after `after`. Returns false, with no effect, if a claim blocks it.
    #[inline(always)]
    pub(super) fn try_enqueue(
        self,
        work: Work<'_>,
        libraries: Option<&mut Libraries>,
        uses: &[Use<'_>],
        after: Option<&Frontier>,
        site: Site,
    ) -> Result<bool> {
        let queue = &self.state.queue;
        let has_remote_use = self.device.check_accessible(uses)?;
        let submitted = queue.try_submit(
            uses,
            after,
            #[inline(always)]
            || {
                // Peer access may have been disabled since, or a collective may have taken the memory.
                // Under these locks, neither can happen.
                if has_remote_use && let Err(error) = self.device.check_accessible(uses) {
                    return Enqueued::Nothing(error);
                }
                if trace::is_on() {
                    return self.call_traced(work, libraries, (uses, site), None);
                }
                if queue.reads_touches {
                    return self.call_with_touches(work, libraries, uses, site);
                }
                // SAFETY: the queue has ordered the stream, and publishes the uses.
                unsafe { self.call_driver(work, libraries, &Origin { site, touches: &[] }) }
            },
        );
        queue.timeline.health.watch(submitted)
    }

    /// `reason` explains why a portable kernel does the work, if one does.
    #[cold]
    fn call_traced(
        self,
        work: Work<'_>,
        mut libraries: Option<&mut Libraries>,
        (uses, site): (&[Use<'_>], Site),
        reason: Option<&str>,
    ) -> Enqueued {
        let timed = TracedOperation::start(&self.state.queue.timeline, || {
            Description::from_work(work, uses, site)
        });
        let enqueued = self.call_with_touches(work, libraries.as_deref_mut(), uses, site);
        if let Some(timed) = timed.filter(|_| !matches!(enqueued, Enqueued::Nothing(_))) {
            match (work, libraries, reason) {
                (Work::Library(call), Some(libraries), _) => {
                    timed.with("ran by", call.library(libraries))
                }
                (.., Some(reason)) => timed.with("ran by", "a portable kernel").with("why", reason),
                _ => timed,
            }
            .finish();
        }
        enqueued
    }

    #[inline(never)]
    fn call_with_touches(
        self,
        work: Work<'_>,
        libraries: Option<&mut Libraries>,
        uses: &[Use<'_>],
        site: Site,
    ) -> Enqueued {
        // The nodes of a graph and the steps of a sequence each have their own.
        let own_uses = if matches!(work, Work::Graph(..) | Work::Sequence(_)) { &[] } else { uses };
        // SAFETY: as in `try_enqueue`, from which every call comes.
        with_touches(own_uses.iter().copied(), |touches| unsafe {
            self.call_driver(work, libraries, &Origin { site, touches })
        })
    }

    /// # Safety
    ///
    /// The queue is locked, and ordered after whatever conflicts with `work`, which will be published.
    #[inline(always)]
    unsafe fn call_driver(
        self,
        work: Work<'_>,
        libraries: Option<&mut Libraries>,
        origin: &Origin<'_>,
    ) -> Enqueued {
        let stream = &*self.state.queue.native;
        let timeline = &self.state.queue.timeline;
        // SAFETY: operations are checked when they are made, and the caller guarantees the order.
        let result = unsafe {
            match work {
                Work::Node(backend::Node::Empty) => Ok(()),
                Work::Node(backend::Node::Launch(launch)) => stream.launch(&launch, origin),
                Work::Node(backend::Node::Copy(copy)) => stream.copy(&copy, origin),
                Work::Node(backend::Node::Fill(fill)) => stream.fill(&fill, origin),
                Work::Node(backend::Node::Host(call)) => stream.call_host(call.clone(), origin),
                Work::Callback(callback) => {
                    stream.call_host(callback.create_stream_fn(timeline), origin)
                }
                Work::Upload(address, data) => stream.upload(address, data, origin),
                Work::Library(call) => {
                    call.enqueue(libraries.expect("library calls are prepared first"), origin)
                }
                Work::Graph(graph, callbacks) => {
                    callbacks.iter().for_each(|replays| replays.push_next(timeline));
                    stream.replay(graph, origin)
                }
                Work::Sequence(steps) => return self.call_steps(steps, libraries),
                Work::Composite(_) => unreachable!("a composite operation submits itself"),
            }
        };
        match (result, work) {
            (Ok(()), _) => Enqueued::All,
            // These may have started some kernels before they failed.
            (Err(error), Work::Library(_) | Work::Graph(..)) => Enqueued::Part(error),
            (Err(error), _) => Enqueued::Nothing(error),
        }
    }

    /// # Safety
    ///
    /// As for [`call_driver`](Self::call_driver).
    #[inline(never)]
    unsafe fn call_steps(self, steps: &[&Step], mut libraries: Option<&mut Libraries>) -> Enqueued {
        for (index, step) in steps.iter().enumerate() {
            let libraries = libraries.as_deref_mut();
            let enqueued = if trace::is_on() {
                let uses: Uses<'_> = step.uses().collect();
                self.call_traced(step.work(), libraries, (&uses, step.site), step.reason.as_deref())
            } else {
                // SAFETY: passed on from the caller.
                step.with_origin(|origin| unsafe {
                    self.call_driver(step.work(), libraries, origin)
                })
            };
            match enqueued {
                Enqueued::All => {}
                Enqueued::Nothing(error) if index > 0 => return Enqueued::Part(error),
                failed => return failed,
            }
        }
        Enqueued::All
    }

    /// The library handles that this handle's calls will go to.
    pub(crate) fn libraries(self) -> Result<Borrowed<'a>> {
        match self.recorder {
            Some(recorder) => recorder.handles.borrow(&self.device.context),
            None => self.state.libraries(),
        }
    }

    /// Makes later work wait for `position`, which is on `event_device`.
    pub(crate) fn wait(self, position: &Position, event_device: &Arc<OpenDevice>) -> Result<()> {
        let queue = &self.state.queue;
        match (self.recorder, position) {
            (Some(recorder), _) => recorder.wait(position, event_device),
            (None, Position::InStream(timeline, event)) => {
                event_device
                    .context
                    .health
                    .aborts
                    .record_transfer_to(&self.device.context.health.aborts, None);
                queue.wait_for(timeline, event)
            }
            (None, Position::InGraph { .. }) => Err(make_graph_event_error()),
            (None, Position::Imported(imported)) => {
                self.device
                    .context
                    .check_same_device("the imported event", &event_device.context)?;
                imported.enqueue_wait(queue)
            }
        }
    }
}
