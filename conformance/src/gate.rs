//! Blocking a stream, so that a case can inspect work that is still pending.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use corral_core::{Error, ErrorKind, Result, Stream};

/// A closed gate opens after this time, since a driver may block the host on it.
const GATE_TIMEOUT: Duration = Duration::from_secs(10);

/// A host callback that blocks its stream until this is dropped.
///
/// It may block every other stream too, as on a device with one hardware queue. So allocate first,
/// and wait for nothing while it is closed: if it times out, the stream's next wait fails.
#[derive(Debug)]
#[must_use]
pub struct Gate(#[expect(dead_code, reason = "dropping it ends the wait")] Sender<()>);

impl Gate {
    #[track_caller]
    pub fn close(stream: &Stream) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        stream.callback(&[], move |_| match receiver.recv_timeout(GATE_TIMEOUT) {
            Err(RecvTimeoutError::Timeout) => Err(Error::new(
                ErrorKind::Timeout,
                "a call that must not block waited for the stream",
            )),
            _ => Ok(()),
        })?;
        Ok(Self(sender))
    }

    pub fn open(self) {}
}
