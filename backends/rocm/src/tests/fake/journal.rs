//! Logs the calls into every mock, and fails one on demand.

use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use crate::vendor::{comgr, hip, hipblaslt, hiprtc, hsa, miopen, rocblas};

/// A mock whose calls pass through a journal.
pub(crate) struct Spy<M> {
    pub(crate) mock: M,
    pub(crate) journal: Arc<Journal>,
}

#[derive(Default)]
pub(crate) struct Journal(Mutex<JournalState>);

#[derive(Default)]
struct JournalState {
    calls: Vec<&'static str>,
    fault: Option<Fault>,
}

struct Fault {
    function: &'static str,
    /// Calls of it that still succeed.
    skip_count: usize,
    code: u32,
}

impl Journal {
    pub(crate) fn pass<R: Status>(&self, function: &'static str, call: impl FnOnce() -> R) -> R {
        let mut state = self.0.lock().unwrap();
        state.calls.push(function);
        match &mut state.fault {
            Some(fault) if fault.function == function && fault.skip_count == 0 => {
                return R::from_code(state.fault.take().unwrap().code);
            }
            Some(fault) if fault.function == function => fault.skip_count -= 1,
            _ => {}
        }
        drop(state);
        call()
    }

    /// Makes one call of `function`, after `skip_count` others, return `code` and do nothing.
    pub(crate) fn fail(&self, function: &'static str, skip_count: usize, code: u32) {
        self.0.lock().unwrap().fault = Some(Fault { function, skip_count, code });
    }

    /// Returns and clears the logged calls.
    pub(crate) fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap().calls)
    }
}

/// What a vendor function returns.
pub(crate) trait Status {
    fn from_code(code: u32) -> Self;
}

macro_rules! statuses {
    ($($type:ty),*) => {
        $(impl Status for $type {
            fn from_code(code: u32) -> Self {
                Self(code)
            }
        })*
    };
}

statuses!(
    comgr::amd_comgr_status_t,
    hip::hipError_t,
    hipblaslt::hipblasStatus_t,
    hiprtc::hiprtcResult,
    hsa::hsa_status_t,
    miopen::miopenStatus_t,
    rocblas::rocblas_status
);

impl Status for () {
    fn from_code(_: u32) {}
}

impl Status for *const c_char {
    fn from_code(_: u32) -> Self {
        c"the vendor's message".as_ptr()
    }
}

/// The result of a fake function's body, as a status code.
pub(super) trait Outcome {
    fn code(self) -> u32;
}

impl Outcome for () {
    fn code(self) -> u32 {
        0
    }
}

impl Outcome for u32 {
    fn code(self) -> u32 {
        self
    }
}
