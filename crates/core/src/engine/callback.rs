//! Runs host callbacks on a driver's thread, and reports their errors to the submitting stream.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::backend::HostFn;
use crate::basics::mutex::Mutex;
use crate::basics::{ErrorKind, Result, Site, error, process, rank};
use crate::engine::{Operation, Timeline, Work};

type Body = Box<dyn FnMut() -> Result<()> + Send>;

/// An operation's timeline and sequence number.
type OperationId = (Timeline, u64);

pub(crate) struct Callback {
    body: Mutex<Option<Body>, rank::CallbackBody>,
    site: Site,
    /// Whether a graph owns it, and so runs it many times.
    pub(super) is_repeatable: AtomicBool,
}

/// For one callback node of a native graph, the replays that have not run it yet, oldest first.
#[derive(Default)]
pub(crate) struct Replays(Mutex<VecDeque<OperationId>, rank::Leaf>);

/// The caller holds the queue's lock.
fn get_next_operation_id(stream: &Timeline) -> OperationId {
    (stream.clone(), stream.submitted() + 1)
}

impl Replays {
    pub(super) fn push_next(&self, stream: &Timeline) {
        self.0.lock().push_back(get_next_operation_id(stream));
    }
}

impl Operation for Arc<Callback> {
    fn title(&self) -> String {
        "host callback".into()
    }

    fn work(&self) -> Work<'_> {
        Work::Callback(self)
    }
}

impl Callback {
    pub(crate) fn new(site: Site, body: impl FnMut() -> Result<()> + Send + 'static) -> Arc<Self> {
        Arc::new(Self { body: Mutex::new(Some(Box::new(body))), site, is_repeatable: false.into() })
    }

    /// A host function that runs the callback as part of the next operation on `stream`.
    pub(super) fn create_stream_fn(self: &Arc<Self>, stream: &Timeline) -> HostFn {
        let operation_id = get_next_operation_id(stream);
        self.create_host_fn(move || Some(operation_id.clone()))
    }

    /// A host function for a node of a native graph.
    pub(super) fn create_graph_fn(self: &Arc<Self>, replays: Arc<Replays>) -> HostFn {
        self.create_host_fn(move || replays.0.lock().pop_front())
    }

    fn create_host_fn(
        self: &Arc<Self>,
        operation_id: impl Fn() -> Option<OperationId> + Send + Sync + 'static,
    ) -> HostFn {
        if !self.is_repeatable.load(Ordering::Relaxed) {
            let callback = self.clone();
            return Arc::new(move || {
                rank::run_with_no_held_ranks(|| callback.run(true, operation_id()))
            });
        }
        // The graph owns the callback while replays are pending. A retired native graph holds only
        // a weak reference: the body may own buffers, and through them the device that must free
        // that graph.
        let callback = Arc::downgrade(self);
        Arc::new(move || {
            if let Some(callback) = callback.upgrade() {
                rank::run_with_no_held_ranks(|| callback.run(false, operation_id()));
            }
        })
    }

    fn run(&self, is_last_run: bool, operation_id: Option<OperationId>) {
        let call = || {
            let mut slot = self.body.lock();
            // The last run takes the body, so that its captures are dropped inside `catch_unwind`.
            let mut taken = slot.take_if(|_| is_last_run);
            taken.as_mut().or(slot.as_mut()).map_or(Ok(()), |body| body())
        };
        let result = process::run_as_callback(|| {
            catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                let error = error!(Callback, "it panicked: {text}");
                process::drop_ignoring_panics(panic);
                Err(error)
            })
        });
        if let (Err(error), Some((stream, sequence))) = (result, operation_id) {
            // A `DeviceLost` from the body concerns another device, and must not mark this one as
            // lost.
            let is_device_lost = error.kind() == ErrorKind::DeviceLost;
            let error = if is_device_lost { error!(Callback, "{error}") } else { error };
            let error = error.context(format_args!("the host callback from {} failed", self.site));
            stream.defer_error(Some(sequence), error);
        }
    }
}
