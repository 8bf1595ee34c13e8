//! Streams.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use corral_gpu::{Capture, Error, Stream};
use parking_lot::{Mutex, RecursiveRwLock};

use super::{CudaContext, DriverError, sys};

/// The failures of calls that could not return them.
///
/// The next call on any thread returns one. So does the next on the thread that failed, which would
/// otherwise go on to read an uninitialized output.
#[derive(Debug, Default)]
pub(super) struct Deferred {
    is_set: AtomicBool,
    failures: Mutex<Vec<Failure>>,
}

#[derive(Debug)]
struct Failure {
    thread: ThreadId,
    error: Error,
    is_reported: bool,
}

impl Deferred {
    pub fn take(&self) -> Result<(), Error> {
        if !self.is_set.load(Acquire) {
            return Ok(());
        }
        let thread = thread::current().id();
        let mut failures = self.failures.lock();
        if let Some(own) = failures.iter().position(|failure| failure.thread == thread) {
            let failure = failures.remove(own);
            self.is_set.store(!failures.is_empty(), Release);
            return Err(failure.error);
        }
        failures.iter_mut().find(|failure| !failure.is_reported).map_or(Ok(()), |failure| {
            failure.is_reported = true;
            Err(failure.error.clone())
        })
    }

    fn store_error(&self, error: Error) {
        let mut failures = self.failures.lock();
        failures.push(Failure { thread: thread::current().id(), error, is_reported: false });
        self.is_set.store(true, Release);
    }
}

/// One of Corral's streams. A `CUstream` and a cuBLAS handle point to one of these.
#[derive(Debug)]
pub(crate) struct Queue {
    pub(super) stream: Stream,
    /// CUDA's capture takes a whole stream, and Corral's gives a second handle that records.
    pub(super) capture: RecursiveRwLock<Option<Capture>>,
    /// If it was forked during a capture, the handle that records until that capture ends.
    branch: Option<Stream>,
    deferred: Arc<Deferred>,
}

impl Queue {
    pub(super) fn new(stream: Stream, deferred: &Arc<Deferred>) -> Arc<Self> {
        Self::with_branch(stream, None, deferred)
    }

    fn with_branch(stream: Stream, branch: Option<Stream>, deferred: &Arc<Deferred>) -> Arc<Self> {
        Arc::new(Self {
            stream,
            capture: RecursiveRwLock::new(None),
            branch,
            deferred: deferred.clone(),
        })
    }

    pub(super) fn recording_branch(&self) -> Option<&Stream> {
        self.branch.as_ref().filter(|branch| branch.is_capturing())
    }

    /// Lends `work` the handle that runs or records, unless an earlier failure is yet to be reported.
    #[inline]
    pub fn submit<T>(&self, work: impl FnOnce(&Stream) -> Result<T, Error>) -> Result<T, Error> {
        self.deferred.take()?;
        let capture = self.capture.read();
        let recording = capture.as_ref().map(Capture::stream).or_else(|| self.recording_branch());
        work(recording.unwrap_or(&self.stream))
    }

    /// The same, for a caller that can't return an error.
    pub fn submit_or_defer(&self, work: impl FnOnce(&Stream) -> Result<(), Error>) {
        if let Err(error) = self.submit(work) {
            self.deferred.store_error(error);
        }
    }
}

/// An ordered queue of work. Work on other streams that touches the same memory is ordered with it.
#[derive(Debug)]
pub struct CudaStream {
    context: Arc<CudaContext>,
    pub(crate) queue: Arc<Queue>,
}

impl PartialEq for CudaStream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.queue, &other.queue)
    }
}

impl Eq for CudaStream {}

impl CudaStream {
    pub(super) fn new(context: &Arc<CudaContext>, queue: Arc<Queue>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), queue })
    }

    /// Its device.
    pub fn context(&self) -> &Arc<CudaContext> {
        &self.context
    }

    /// A handle for candle's launchers. It is valid while this lives, and is not the driver's.
    pub fn cu_stream(&self) -> sys::CUstream {
        Arc::as_ptr(&self.queue).cast_mut().cast()
    }

    /// A new stream that starts after this one's work so far. During a capture it records too.
    pub fn fork(&self) -> Result<Arc<Self>, DriverError> {
        let fork = self.queue.submit(Stream::fork)?;
        let (stream, branch) = if fork.is_capturing() {
            (self.queue.stream.fork()?, Some(fork))
        } else {
            (fork, None)
        };
        Ok(Self::new(&self.context, Queue::with_branch(stream, branch, &self.context.deferred)))
    }

    /// Makes later work wait for `other`'s work so far.
    pub fn join(&self, other: &Self) -> Result<(), DriverError> {
        self.wait(&other.record_event(None)?)
    }

    /// Waits for its work.
    pub fn synchronize(&self) -> Result<(), DriverError> {
        Ok(self.queue.submit(Stream::synchronize)?)
    }
}
