//! One rank's `ncclComm_t`, from initialisation to destruction.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use corral_core::Result;

use crate::functions::{call, non_blocking_config};
use crate::nccl::{ncclComm, ncclComm_t, ncclInProgress, ncclSuccess, ncclUniqueId};
use crate::worker::Worker;
use crate::{Library, Member};

pub const INIT: &str = "ncclCommInitRankConfig";

pub struct Rank {
    library: Arc<Library>,
    pub member: Arc<dyn Member>,
    pub worker: Worker,
    /// Null before `start_init`, and after `destroy` or `abort`.
    comm: AtomicPtr<ncclComm>,
}

impl Rank {
    pub fn new(library: &Arc<Library>, member: Arc<dyn Member>) -> Result<Self> {
        Ok(Self {
            library: library.clone(),
            member,
            worker: Worker::start()?,
            comm: AtomicPtr::default(),
        })
    }

    pub fn comm(&self) -> ncclComm_t {
        self.comm.load(Ordering::Acquire)
    }

    /// Starts initialising the communicator. Call it once, on the worker thread.
    pub fn start_init(&self, id: ncclUniqueId, rank: c_int, count: c_int) -> Result<()> {
        let mut comm = ptr::null_mut();
        let mut config = non_blocking_config();
        // SAFETY: it writes one handle, and reads the configuration no further than its size.
        let started = self.member.while_current(&mut || unsafe {
            call!(self.library, ncclCommInitRankConfig(&mut comm, count, id, rank, &mut config))
        });
        self.comm.store(comm, Ordering::Release);
        started
    }

    /// Whether the library has finished `call`.
    ///
    /// # Safety
    ///
    /// `start_init` has been called, and no other thread is using or destroying the rank.
    pub unsafe fn has_finished(&self, call: &'static str) -> Result<bool> {
        let mut status = ncclSuccess;
        // SAFETY: the communicator is live, and it writes one status.
        unsafe { call!(self.library, ncclCommGetAsyncError(self.comm(), &mut status)) }?;
        self.library.check(call, status).map(|()| status != ncclInProgress)
    }

    /// # Safety
    ///
    /// As for [`has_finished`](Self::has_finished), and its work is complete.
    pub unsafe fn finalize(&self) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.member
            .while_current(&mut || unsafe { call!(self.library, ncclCommFinalize(self.comm())) })
    }

    /// # Safety
    ///
    /// It is finalised, and is not used again.
    pub unsafe fn destroy(&self) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.release(|comm| unsafe { call!(self.library, ncclCommDestroy(comm)) })
    }

    /// # Safety
    ///
    /// No other library call starts on this rank from now on.
    pub unsafe fn abort(&self) -> Result<()> {
        // SAFETY: passed on from the caller.
        self.release(|comm| unsafe { call!(self.library, ncclCommAbort(comm)) })
    }

    fn release(&self, end_call: impl Fn(ncclComm_t) -> Result<()>) -> Result<()> {
        let comm = self.comm.swap(ptr::null_mut(), Ordering::AcqRel);
        if comm.is_null() { Ok(()) } else { self.member.while_current(&mut || end_call(comm)) }
    }
}
