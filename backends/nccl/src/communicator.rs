//! Communicators. Every wait for another rank is a poll that a timeout or an abort can end.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use corral_core::backend::collective::{Call, Communicator};
use corral_core::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::group::RawCall;
use crate::nccl::ncclUniqueId;
use crate::rank::{INIT, Rank};
use crate::worker::{Job, Worker, all_finished, poll};
use crate::{Library, Member};

/// How long an abort waits for a call to return, before it interrupts that call.
const ABORT_GRACE_PERIOD: Duration = Duration::from_millis(if cfg!(test) { 100 } else { 5000 });
/// How long to wait for ranks to be destroyed or aborted. That frees device memory, which may wait
/// for another communicator's kernels; after this timeout the worker threads finish it in the
/// background.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 20 });
/// The same timeout while the library may still launch a group. If it expires, the devices are
/// reported lost, since their memory may still be written.
const SHUTDOWN_TIMEOUT_WHILE_LAUNCHING: Duration =
    Duration::from_secs(if cfg!(test) { 2 } else { 60 });

/// The ranks of one communicator that live in this process.
pub struct Ranks {
    shared: Arc<Shared>,
    timeout: Duration,
    /// Whether a group was handed to the library, and has not been seen to reach its streams.
    launching: AtomicBool,
    aborted: OnceLock<Result<()>>,
}

/// Every job holds this, which keeps every worker alive.
struct Shared {
    library: Arc<Library>,
    /// One for each local device, in the order of `Setup::members`.
    ranks: Vec<Rank>,
    /// Once this is set, the only new call on an initialised rank is `ncclCommAbort`.
    aborting: AtomicBool,
    /// Held during calls on the ranks, since the library allows only one thread at a time on a
    /// communicator.
    in_use: Mutex<()>,
}

impl Shared {
    fn check_not_aborted(&self) -> Result<()> {
        if self.aborting.load(SeqCst) {
            return Err(Error::new(ErrorKind::Aborted, "the communicator was aborted"));
        }
        Ok(())
    }

    /// Polls until the non-blocking `call` has finished on all of `ranks`.
    ///
    /// # Safety
    ///
    /// The ranks' initialisation has started, and no other thread uses them before `aborting` is
    /// set.
    unsafe fn wait_for_call(
        &self,
        ranks: &[Rank],
        call: &'static str,
        timeout: Duration,
    ) -> Result<()> {
        poll(call, timeout, || {
            self.check_not_aborted()?;
            // SAFETY: passed on from the caller.
            ranks.iter().try_fold(true, |all, rank| Ok(unsafe { rank.has_finished(call) }? && all))
        })
    }

    /// Runs `job` on each rank's worker thread, with that rank's index. A job has exclusive use of
    /// its rank.
    fn run_on_each_worker(
        self: &Arc<Self>,
        job: impl Fn(&Self, usize) -> Result<()> + Copy + Send + 'static,
    ) -> Vec<Job> {
        let start = |(member, rank): (_, &Rank)| {
            let shared = self.clone();
            rank.worker.run(move || job(&shared, member))
        };
        self.ranks.iter().enumerate().map(start).collect()
    }

    fn is_idle(&self) -> bool {
        self.in_use.try_lock().is_some()
    }
}

impl Ranks {
    pub fn join(
        library: &Arc<Library>,
        members: Vec<Arc<dyn Member>>,
        id: ncclUniqueId,
        first_rank: usize,
        count: usize,
        [join_timeout, timeout]: [Duration; 2],
    ) -> Result<Self> {
        let ranks = members.into_iter().map(|member| Rank::new(library, member));
        let ranks = ranks.collect::<Result<_>>()?;

        let shared = Arc::new(Shared {
            library: library.clone(),
            ranks,
            aborting: AtomicBool::new(false),
            in_use: Mutex::new(()),
        });
        let mut joins = shared.run_on_each_worker(move |shared, member| {
            shared.ranks[member].start_init(id, (first_rank + member) as c_int, count as c_int)?;
            // SAFETY: its initialisation has started, and only this job uses it.
            unsafe { shared.wait_for_call(&shared.ranks[member..=member], INIT, Duration::MAX) }
        });
        if let Err(error) = poll(INIT, join_timeout, || all_finished(&mut joins)) {
            shared.aborting.store(true, SeqCst);
            // SAFETY: each abort runs after its rank's initialisation returns, and is its worker's
            // last job.
            let mut aborts =
                shared.run_on_each_worker(|shared, member| unsafe { shared.ranks[member].abort() });
            _ = poll("ncclCommAbort", ABORT_GRACE_PERIOD, || all_finished(&mut aborts));
            return Err(error);
        }

        Ok(Self { shared, timeout, launching: AtomicBool::new(false), aborted: OnceLock::new() })
    }

    fn abort_once(&self) -> Result<()> {
        let shared = &self.shared;
        shared.aborting.store(true, SeqCst);
        let launching = self.launching.load(SeqCst);
        _ = poll("ncclGroupEnd", ABORT_GRACE_PERIOD, || Ok(shared.is_idle()));
        // Each abort gets a new thread: a worker may be stuck in the library, and one rank's abort
        // may wait for kernels that only another rank's abort stops.
        let abort = |member: usize| {
            let shared = shared.clone();
            // SAFETY: `aborting` prevents new calls. A call that has not returned is blocked on the
            // ranks' kernels, and `ncclCommAbort` makes it return before synchronising the device
            // and freeing the communicator.
            Ok(Worker::start()?.run(move || unsafe { shared.ranks[member].abort() }))
        };
        let timeout = if launching { SHUTDOWN_TIMEOUT_WHILE_LAUNCHING } else { SHUTDOWN_TIMEOUT };
        let aborts = (0..shared.ranks.len()).map(abort).collect::<Result<Vec<_>>>();
        let result = aborts.and_then(|mut aborts| {
            poll("ncclCommAbort", timeout, || Ok(all_finished(&mut aborts)? && shared.is_idle()))
        });
        match result {
            Err(cause) if launching => {
                let text =
                    format!("{cause}; the library cannot be stopped, and may yet use the device");
                Err(Error::new(ErrorKind::DeviceLost, text))
            }
            Err(cause) if cause.kind() == ErrorKind::Timeout => Ok(()),
            result => result,
        }
    }
}

// SAFETY: when `run` succeeds, the group is enqueued on its streams. Otherwise `abort` waits until
// the library can no longer enqueue it, or reports the devices as lost.
unsafe impl Communicator for Ranks {
    unsafe fn run(&self, calls: &[Call<'_>]) -> Result<()> {
        let shared = self.shared.clone();
        let raw = calls.iter().filter(|call| call.count > 0);
        let raw = raw.map(|call| RawCall::new(call, shared.ranks[call.member].comm()));
        let raw = raw.collect::<Result<Vec<_>>>()?;
        // Set before the job reads `aborting`, so that an abort either stops the job or waits for
        // it.
        self.launching.store(true, SeqCst);
        let mut job = vec![self.shared.ranks[0].worker.run(move || {
            let _lock = shared.in_use.lock();
            shared.check_not_aborted()?;
            // SAFETY: the core vouches for the calls, and the ranks are live and this thread's.
            unsafe {
                shared.ranks[0].member.while_current(&mut || shared.library.enqueue(&raw))?;
                shared.wait_for_call(&shared.ranks, "ncclGroupEnd", Duration::MAX)
            }
        })];
        poll("ncclGroupEnd", self.timeout, || {
            self.shared.check_not_aborted()?;
            all_finished(&mut job)
        })?;
        self.launching.store(false, SeqCst);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        // The thread that holds the lock polls for errors too.
        let Some(_lock) = self.shared.in_use.try_lock() else { return Ok(()) };
        self.shared.check_not_aborted()?;
        // SAFETY: the ranks are live and this thread's.
        let check_rank =
            |rank: &Rank| unsafe { rank.has_finished("ncclCommGetAsyncError") }.map(drop);
        self.shared.ranks.iter().try_for_each(check_rank)
    }

    unsafe fn abort(&self) -> Result<()> {
        self.aborted.get_or_init(|| self.abort_once()).clone()
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        if self.aborted.get().is_some() {
            return;
        }
        // SAFETY: the ranks' work is complete, and this is each one's last job.
        let mut shutdown_jobs = self.shared.run_on_each_worker(|shared, member| unsafe {
            let rank = &shared.ranks[member];
            let own_rank = &shared.ranks[member..=member];
            match rank
                .finalize()
                .and_then(|()| shared.wait_for_call(own_rank, "ncclCommFinalize", SHUTDOWN_TIMEOUT))
            {
                Ok(()) => rank.destroy(),
                Err(_) => rank.abort(),
            }
        });
        _ = poll("ncclCommDestroy", SHUTDOWN_TIMEOUT, || all_finished(&mut shutdown_jobs));
    }
}
