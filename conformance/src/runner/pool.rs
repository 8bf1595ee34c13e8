//! Distributes cases over worker processes. A worker is replaced after each failure.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::child::Child;
use super::print_line;
use super::protocol::{Reply, Request};
use crate::case::{Case, Mode, Outcome, Stop};
use crate::options::{Options, Settings};
use crate::report::{CaseReport, Subject, Verdict};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
const CACHE_VARIABLE: &str = "CORRAL_CACHE_DIR";

pub struct WorkerPool<'a> {
    options: &'a Options,
    settings: Settings,
    /// The workers' kernel cache, unless [`CACHE_VARIABLE`] names one.
    cache_directory: Option<TempDir>,
}

impl<'a> WorkerPool<'a> {
    pub fn new(options: &'a Options, spec: &str) -> Result<Self, String> {
        let is_cache_set = std::env::var_os(CACHE_VARIABLE).is_some_and(|value| !value.is_empty());
        let cache_directory = (!is_cache_set)
            .then(|| TempDir::with_prefix("corral-cache-"))
            .transpose()
            .map_err(|error| format!("cannot create a kernel cache directory: {error}"))?;
        let settings = options.make_settings(spec);
        Ok(Self { options, settings, cache_directory })
    }

    /// Also returns the worker that opened the device, for reuse.
    pub fn describe_device(&self) -> Result<(Subject, Option<Child>), String> {
        let mut subject = None;
        let mut worker = None;
        let outcome = self.send_request(&mut worker, &Request::Describe, |reply| {
            if let Reply::Described(described) = reply {
                subject = Some(described);
            }
        });
        let reason = match (outcome, subject) {
            (Ok(()), Some(subject)) => return Ok((subject, worker)),
            (Ok(()), None) => "the worker's output has no device description".into(),
            (Err(Stop::Failed(reason) | Stop::Lacks(reason)), _) => reason,
        };
        Err(format!("cannot open {:?}: {reason}", self.settings.spec))
    }

    /// Runs `cases` in up to `job_count` workers. `on_result` receives each report and its count of
    /// generated operations in the order of `cases`; with `--fail-fast`, up to the first failure.
    ///
    /// Returns the failure of a worker that did not exit cleanly.
    pub fn run_cases(
        &self,
        mut first_worker: Option<Child>,
        cases: &[&Case],
        job_count: usize,
        judge_outcome: impl Fn(&str, Outcome) -> (Verdict, Option<String>) + Sync,
        mut on_result: impl FnMut(CaseReport, u64),
    ) -> Option<String> {
        // A case and its graph variant use many of the same kernels. Two workers would compile
        // them twice, so they form one batch.
        let indices = Vec::from_iter(0..cases.len());
        let batches = Vec::from_iter(indices.chunk_by(|_, &next| cases[next].mode == Mode::Graph));
        let next_batch = AtomicUsize::new(0);
        let last_index = AtomicUsize::new(usize::MAX);

        let run_job = |mut worker: Option<Child>, sender: mpsc::Sender<_>| {
            let claim_batch = || batches.get(next_batch.fetch_add(1, Ordering::Relaxed)).copied();
            for &index in std::iter::from_fn(claim_batch).flatten() {
                if index > last_index.load(Ordering::Relaxed) {
                    break;
                }
                let name = cases[index].name.clone();
                let start = Instant::now();
                let (outcome, operation_count) = self.run_case(&mut worker, &name);
                let seconds = start.elapsed().as_secs_f64();
                let (outcome, reason) = judge_outcome(&name, outcome);
                if outcome == Verdict::Failed && self.options.fail_fast {
                    last_index.fetch_min(index, Ordering::Relaxed);
                }
                let report = CaseReport { name, outcome, reason, seconds };
                _ = sender.send((index, (report, operation_count)));
            }
            match worker?.shut_down() {
                Err(Stop::Failed(reason)) => Some(reason),
                _ => None,
            }
        };
        thread::scope(|scope| {
            let (sender, receiver) = mpsc::channel();
            let jobs = Vec::from_iter((0..job_count.min(batches.len()).max(1)).map(|_| {
                let worker = first_worker.take();
                let sender = sender.clone();
                scope.spawn(|| run_job(worker, sender))
            }));
            drop(sender);

            let mut pending = BTreeMap::new();
            let mut next_index = 0;
            for (index, result) in receiver {
                pending.insert(index, result);
                while next_index <= last_index.load(Ordering::Relaxed)
                    && let Some((report, operation_count)) = pending.remove(&next_index)
                {
                    on_result(report, operation_count);
                    next_index += 1;
                }
            }
            jobs.into_iter().find_map(|job| job.join().expect("a job does not panic"))
        })
    }

    /// Returns the outcome, and how many generated operations matched the interpreter.
    fn run_case(&self, worker: &mut Option<Child>, name: &str) -> (Outcome, u64) {
        let mut operation_count = 0;
        let mut last_progress = Instant::now();
        let request = Request::Run { name: name.into() };
        let outcome = self.send_request(worker, &request, |reply| match reply {
            Reply::Verified { operations } => operation_count += operations,
            Reply::Trying { index, total, .. } if last_progress.elapsed() > PROGRESS_INTERVAL => {
                print_line!("          {name} is at input {} of {total}", index + 1);
                last_progress = Instant::now();
            }
            _ => {}
        });
        (outcome, operation_count)
    }

    /// Sends `request` to `worker`, which is spawned if it is `None`, and waits for the outcome.
    fn send_request(
        &self,
        worker: &mut Option<Child>,
        request: &Request,
        on_progress: impl FnMut(Reply),
    ) -> Outcome {
        let cache = self.cache_directory.as_ref().map(|directory| directory.path().as_os_str());
        let variable = cache.map(|path| (CACHE_VARIABLE, path));
        let spawn = || Child::spawn(&self.settings, variable.as_slice(), self.options.nocapture);
        let mut child = worker.take().map_or_else(spawn, Ok)?;
        child.send(request);
        let outcome = child.wait_for_outcome(on_progress);
        // A failure may have left the device in any state, which the next case must not inherit.
        if !matches!(outcome, Err(Stop::Failed(_))) {
            *worker = Some(child);
        }
        outcome
    }
}
