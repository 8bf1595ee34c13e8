//! Calls into the mock: their kinds, their log, and failing them on demand.

use std::panic::Location;

use corral_core::{Error, ErrorKind, Result};

/// A kind of call that Corral makes to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Call {
    /// For [`Mock::fail`](crate::Mock::fail): a call of any kind.
    Any,
    /// Opening a device.
    Open,
    /// Asking how much memory is free.
    MemoryInfo,
    /// Allocating from the driver. A buffer that comes out of a pool's cache makes no such call.
    Allocate,
    /// Turning peer access on or off.
    PeerAccess,
    /// Creating or importing a stream.
    CreateStream,
    /// Creating an event.
    CreateEvent,
    /// Creating a BLAS or DNN handle.
    CreateLibrary,
    /// Loading a module, or finding a kernel in it.
    Load,
    /// Enqueueing a kernel.
    Launch,
    /// Enqueueing a copy.
    Copy,
    /// Enqueueing a fill.
    Fill,
    /// Enqueueing a host callback.
    Callback,
    /// Enqueueing a BLAS call.
    Blas,
    /// Choosing how to run a DNN call.
    PlanDnn,
    /// Enqueueing a DNN call.
    Dnn,
    /// Recording an event.
    Record,
    /// Making a stream wait for an event.
    Wait,
    /// Asking whether an event is complete, or when it was.
    Query,
    /// Blocking on a stream or an event.
    Synchronize,
    /// Creating a graph, adding a node to it, or instantiating it.
    BuildGraph,
    /// Changing a graph's kernel node.
    UpdateGraph,
    /// Enqueueing a graph.
    Replay,
    /// Making a communicator's id, or joining one.
    Join,
    /// Enqueueing a group of collectives.
    Collective,
}

/// One call in the [log](crate::Mock::log).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its kind.
    pub call: Call,
    /// The device's ordinal.
    pub device: usize,
    /// The stream's number, as findings give it.
    pub stream: Option<usize>,
    /// What was enqueued, such as `kernel axpy`, `copy` or `gemm`.
    pub operation: Option<String>,
    /// The call that enqueued it.
    pub site: Option<&'static Location<'static>>,
    /// The bytes that it allocates or may write.
    pub bytes: usize,
}

struct Rule {
    call: Call,
    /// Matching calls that still succeed.
    skip_count: u64,
    is_persistent: bool,
}

#[derive(Default)]
pub(crate) struct Calls {
    rules: Vec<Rule>,
    pub injected_count: u64,
    pub log: Option<Vec<LogEntry>>,
}

impl Calls {
    pub fn fail(&mut self, call: Call, nth: u64, is_persistent: bool) {
        self.rules.push(Rule { call, skip_count: nth.saturating_sub(1), is_persistent });
    }

    pub fn stop_failing(&mut self) {
        self.rules.clear();
    }

    /// Fails the call if a rule says so, and logs it otherwise.
    pub fn begin_call(&mut self, call: Call, device: usize, stream: Option<usize>) -> Result<()> {
        let mut should_fail = false;
        self.rules.retain_mut(|rule| {
            if rule.call != call && rule.call != Call::Any {
                return true;
            }
            if rule.skip_count > 0 {
                rule.skip_count -= 1;
                return true;
            }
            should_fail = true;
            rule.is_persistent
        });
        if should_fail {
            self.injected_count += 1;
            let kind =
                if call == Call::Allocate { ErrorKind::OutOfMemory } else { ErrorKind::Driver };
            return Err(Error::new(kind, format!("injected failure of a {call:?} call")));
        }
        if let Some(log) = &mut self.log {
            log.push(LogEntry { call, device, stream, operation: None, site: None, bytes: 0 });
        }
        Ok(())
    }

    /// The entry of the call that was just admitted, if there is a log.
    pub fn last_entry(&mut self) -> Option<&mut LogEntry> {
        self.log.as_mut()?.last_mut()
    }
}
