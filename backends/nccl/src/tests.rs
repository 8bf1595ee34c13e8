//! Joining and shutdown, against a library that fails or stalls on demand.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::ThreadId;
use std::time::Duration;

use corral_core::backend::Communicator;
use corral_core::{DType, ErrorKind, Reduction, Result};

use crate::communicator::Ranks;
use crate::functions::to_nccl_types;
use crate::nccl::*;
use crate::{Library, Member};

/// In place of a status: the library ignores the request not to block.
const BLOCKS: ncclResult_t = ncclResult_t(u32::MAX);

struct Fake {
    calls: Vec<String>,
    background: ncclResult_t,
    failing_rank: Option<c_int>,
    threads: Vec<ThreadId>,
    exited_threads: Vec<ThreadId>,
}

impl Fake {
    const fn new(background: ncclResult_t, failing_rank: Option<c_int>) -> Self {
        Self {
            calls: Vec::new(),
            background,
            failing_rank,
            threads: Vec::new(),
            exited_threads: Vec::new(),
        }
    }
}

static FAKE: Mutex<Fake> = Mutex::new(Fake::new(ncclSuccess, None));

fn lock_fake() -> MutexGuard<'static, Fake> {
    FAKE.lock().unwrap()
}

fn log_call(name: &str, comm: ncclComm_t) -> ncclResult_t {
    let mut fake = lock_fake();
    let is_use_after_free = fake.exited_threads.iter().any(|thread| fake.threads.contains(thread));
    let name = if is_use_after_free { "use after free in" } else { name };
    fake.calls.push(format!("{name} {}", comm.addr() - 1));
    ncclSuccess
}

/// The state that older releases keep in thread-local storage of the thread that started a join.
struct ThreadLocalJob;

impl Drop for ThreadLocalJob {
    fn drop(&mut self) {
        lock_fake().exited_threads.push(std::thread::current().id());
    }
}

/// Whether calls block as RCCL's do when a queue is full, until an abort.
static STUCK: AtomicBool = AtomicBool::new(false);

extern "C" fn block_while_stuck() -> ncclResult_t {
    while STUCK.load(SeqCst) {
        std::thread::sleep(Duration::from_millis(1));
    }
    ncclSuccess
}

extern "C" fn version(version: &mut c_int) -> ncclResult_t {
    *version = 22707;
    ncclSuccess
}

extern "C" fn init(
    comm: &mut ncclComm_t,
    _: c_int,
    _: ncclUniqueId,
    rank: c_int,
    config: &ncclConfig_t,
) -> ncclResult_t {
    if lock_fake().failing_rank == Some(rank) || config.blocking != 0 || config.size != 24 {
        return ncclInvalidArgument;
    }
    while lock_fake().background == BLOCKS {
        std::thread::yield_now();
    }
    thread_local!(static JOB: ThreadLocalJob = const { ThreadLocalJob });
    JOB.with(|_| lock_fake().threads.push(std::thread::current().id()));
    *comm = ptr::without_provenance_mut(rank as usize + 1);
    ncclInProgress
}

extern "C" fn background(_: ncclComm_t, status: &mut ncclResult_t) -> ncclResult_t {
    *status = lock_fake().background;
    ncclSuccess
}

extern "C" fn finalize(comm: ncclComm_t) -> ncclResult_t {
    log_call("finalize", comm)
}

extern "C" fn destroy(comm: ncclComm_t) -> ncclResult_t {
    log_call("destroy", comm);
    block_while_stuck()
}

extern "C" fn abort(comm: ncclComm_t) -> ncclResult_t {
    STUCK.store(false, SeqCst);
    log_call("abort", comm)
}

extern "C" fn status_text(_: ncclResult_t) -> *const c_char {
    c"bad".as_ptr()
}

extern "C" fn last_error(_: ncclComm_t) -> *const c_char {
    c"no route\n".as_ptr()
}

extern "C" fn succeed() -> ncclResult_t {
    ncclSuccess
}

fn symbol(name: &str) -> *const c_void {
    match name {
        "ncclGetVersion" => version as _,
        "ncclCommInitRankConfig" => init as _,
        "ncclCommGetAsyncError" => background as _,
        "ncclCommFinalize" => finalize as _,
        "ncclCommDestroy" => destroy as _,
        "ncclCommAbort" => abort as _,
        "ncclGetErrorString" => status_text as _,
        "ncclGetLastError" => last_error as _,
        "ncclGroupEnd" => block_while_stuck as _,
        _ => succeed as _,
    }
}

impl Member for () {
    fn while_current(&self, body: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        body()
    }
}

/// Joins two ranks, hands the outcome to `test`, and returns the calls that ended them, sorted.
fn collect_shutdown_calls(
    failing_rank: Option<c_int>,
    status: ncclResult_t,
    test: fn(Result<Ranks>),
) -> Vec<String> {
    static SERIAL: Mutex<()> = Mutex::new(());
    let _lock = SERIAL.lock();
    *lock_fake() = Fake::new(status, failing_rank);
    // SAFETY: the functions that these tests reach have the library's signatures.
    let library = Arc::new(unsafe { Library::bind(&symbol) }.unwrap());
    assert_eq!(library.version(), [2, 27, 7]);
    let members = vec![Arc::new(()) as _, Arc::new(()) as _];
    test(Ranks::join(
        &library,
        members,
        ncclUniqueId::default(),
        0,
        2,
        [Duration::from_millis(500); 2],
    ));
    let mut calls = std::mem::take(&mut lock_fake().calls);
    calls.sort();
    calls
}

fn wait_for_calls(count: usize) {
    while lock_fake().calls.len() < count {
        std::thread::yield_now();
    }
}

#[test]
fn a_drop_finalizes_and_destroys_every_rank() {
    let calls = collect_shutdown_calls(None, ncclSuccess, |ranks| ranks.unwrap().check().unwrap());
    assert_eq!(calls, ["destroy 0", "destroy 1", "finalize 0", "finalize 1"]);
}

#[test]
fn a_failed_join_keeps_the_librarys_message_and_aborts_the_started_ranks() {
    let calls = collect_shutdown_calls(Some(1), ncclSuccess, |ranks| {
        let message = ranks.err().unwrap().to_string();
        assert!(message.starts_with("ncclCommInitRankConfig returned 4 (bad; "), "{message}");
        assert!(message.ends_with(": no route)"), "{message}");
        wait_for_calls(1);
    });
    assert_eq!(calls, ["abort 0"]);
}

#[test]
fn a_join_that_stalls_times_out() {
    let timed_out = |ranks: Result<Ranks>| {
        assert_eq!(ranks.err().unwrap().kind(), ErrorKind::Timeout);
        wait_for_calls(2);
    };
    assert_eq!(collect_shutdown_calls(None, ncclInProgress, timed_out), ["abort 0", "abort 1"]);
}

#[test]
fn a_join_that_blocks_times_out_and_its_ranks_are_aborted_when_they_return() {
    let calls = collect_shutdown_calls(None, BLOCKS, |ranks| {
        assert_eq!(ranks.err().unwrap().kind(), ErrorKind::Timeout);
        assert_eq!(lock_fake().calls.len(), 0);
        lock_fake().background = ncclSuccess;
        wait_for_calls(2);
    });
    assert_eq!(calls, ["abort 0", "abort 1"]);
}

/// Runs a group that cannot be enqueued, and then aborts as the core does.
fn time_out_and_abort(ranks: &Ranks) {
    // SAFETY: there are no calls to vouch for.
    unsafe {
        assert_eq!(ranks.run(&[]).unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(lock_fake().calls.len(), 0, "the ranks were aborted before `abort` was called");
        ranks.abort().and(ranks.abort()).unwrap();
        assert_eq!(ranks.run(&[]).unwrap_err().kind(), ErrorKind::Aborted);
    }
}

#[test]
fn a_group_that_stalls_times_out() {
    let calls = collect_shutdown_calls(None, ncclSuccess, |ranks| {
        lock_fake().background = ncclInProgress;
        time_out_and_abort(&ranks.unwrap());
    });
    assert_eq!(calls, ["abort 0", "abort 1"]);
}

#[test]
fn an_abort_reaches_a_group_that_blocks_in_the_library() {
    let calls = collect_shutdown_calls(None, ncclSuccess, |ranks| {
        STUCK.store(true, SeqCst);
        time_out_and_abort(&ranks.unwrap());
    });
    assert_eq!(calls, ["abort 0", "abort 1"]);
}

#[test]
fn a_drop_does_not_wait_for_ranks_that_block_in_destroy() {
    let calls = collect_shutdown_calls(None, ncclSuccess, |ranks| {
        STUCK.store(true, SeqCst);
        drop(ranks);
        STUCK.store(false, SeqCst);
    });
    assert_eq!(calls, ["destroy 0", "destroy 1", "finalize 0", "finalize 1"]);
}

#[test]
fn an_old_release_takes_one_rank_of_a_communicator_from_each_process() {
    // SAFETY: only the version is asked for.
    let mut library = unsafe { Library::bind(&symbol) }.unwrap();
    let [first, second] = [1, 2].map(|byte| [byte; _]);
    library.register_join(first).and(library.register_join(first)).unwrap();
    library.version = 22205;
    library.register_join(first).and(library.register_join(second)).unwrap();
    assert!(library.register_join(first).unwrap_err().to_string().contains("not 2.22"));
}

#[test]
fn another_ranks_failure_is_an_abort_and_a_drop_does_not_wait_for_it() {
    let calls = collect_shutdown_calls(None, ncclSuccess, |ranks| {
        lock_fake().background = ncclRemoteError;
        assert_eq!(ranks.unwrap().check().unwrap_err().kind(), ErrorKind::Aborted);
    });
    assert_eq!(calls, ["abort 0", "abort 1", "finalize 0", "finalize 1"]);
}

#[test]
fn a_library_that_lacks_a_function_is_refused_by_name() {
    let without = |name: &str| if name == "ncclCommFinalize" { ptr::null() } else { symbol(name) };
    // SAFETY: it stops before it calls anything.
    assert!(unsafe { Library::bind(&without) }.unwrap_err().contains("lacks ncclCommFinalize"));
}

#[test]
fn types_and_reductions_have_the_headers_numbers() {
    assert_eq!(to_nccl_types(DType::BF16, Reduction::Min), Ok((ncclDataType_t(9), ncclRedOp_t(3))));
    assert_eq!(
        to_nccl_types(DType::F32, Reduction::Average),
        Ok((ncclDataType_t(7), ncclRedOp_t(4)))
    );
    assert_eq!(
        to_nccl_types(DType::I16, Reduction::Sum).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}
