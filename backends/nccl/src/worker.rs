//! The threads that call the library, and waiting for them with a limit.
//!
//! RCCL blocks in some calls even on a non-blocking communicator, so no user's thread makes them.
//! Before 2.27, both libraries keep the state of a pending call in thread-local storage, so the
//! calling thread must stay alive until it finishes.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use corral_core::{Error, ErrorKind, Result};

/// A poll spins for this long before it sleeps: about the time to enqueue a group once the ranks
/// are connected.
const SPIN_DURATION: Duration = Duration::from_micros(500);
const MAX_SLEEP: Duration = Duration::from_millis(10);

/// A thread that runs jobs in order, until this is dropped.
pub struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    pub fn start() -> Result<Self> {
        let (worker, jobs) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let thread = thread::Builder::new().name("corral-collective".into());
        let started = thread.spawn(move || jobs.into_iter().for_each(|job| job()));
        let failure =
            |cause| Error::new(ErrorKind::Driver, format!("no thread could be started: {cause}"));
        started.map(|_| Self(worker)).map_err(failure)
    }

    pub fn run(&self, job: impl FnOnce() -> Result<()> + Send + 'static) -> Job {
        let (sender, outcome) = mpsc::channel();
        // If the thread has died, the job is dropped, and its `Job` says so.
        _ = self.0.send(Box::new(move || _ = sender.send(job())));
        Job(outcome)
    }
}

pub struct Job(Receiver<Result<()>>);

impl Job {
    fn try_get_result(&self) -> Option<Result<()>> {
        match self.0.try_recv() {
            Ok(outcome) => Some(outcome),
            Err(TryRecvError::Empty) => None,
            Err(_) => Some(Err(Error::new(ErrorKind::Driver, "a collective's thread has died"))),
        }
    }
}

/// Removes the finished jobs, and returns whether none is left. Fails as soon as any job has
/// failed.
pub fn all_finished(jobs: &mut Vec<Job>) -> Result<bool> {
    let mut failure = Ok(());
    jobs.retain(|job| {
        job.try_get_result().map(|result| failure = failure.clone().and(result)).is_none()
    });
    failure.map(|()| jobs.is_empty())
}

/// Polls until `call` is `done`, for at most `timeout`.
pub fn poll(call: &str, timeout: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !done()? {
        match start.elapsed() {
            waited if waited >= timeout => {
                let text = format!("{call} was still waiting for other ranks after {timeout:?}");
                return Err(Error::new(ErrorKind::Timeout, text));
            }
            waited if waited < SPIN_DURATION => thread::yield_now(),
            waited => thread::sleep((waited / 8).min(MAX_SLEEP)),
        }
    }
    Ok(())
}
