//! Reports on a long compile.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// How a compile is going: see [`Source::with_progress`](crate::Source::with_progress). No vendor's
/// compiler says how much is left.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The source's name.
    pub name: &'a str,
    /// The time since it began.
    pub elapsed: Duration,
    /// Whether it has ended, well or not.
    pub is_done: bool,
}

type Callback = dyn Fn(Progress<'_>) + Send + Sync;

/// It is not part of a source's identity, so all observers compare equal.
#[derive(Clone, Default)]
pub(super) struct Observer(Option<Arc<AssertUnwindSafe<Box<Callback>>>>);

impl Observer {
    pub(super) fn new(callback: Box<Callback>) -> Self {
        Self(Some(Arc::new(AssertUnwindSafe(callback))))
    }

    pub(super) fn observe<T>(&self, name: &str, compile: impl FnOnce() -> T) -> T {
        let Some(callback) = &self.0 else { return compile() };
        let start = Instant::now();
        let report = |is_done| (callback.0)(Progress { name, elapsed: start.elapsed(), is_done });
        report(false);
        let outcome = std::thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    report(false);
                }
            });
            compile()
        });
        report(true);
        outcome
    }
}

impl PartialEq for Observer {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Observer {}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.is_some().fmt(f)
    }
}
