use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::basics::Result;
use crate::engine::trace::{Scope, Session};

/// A timeline of all the process's devices and threads that is being written to a file.
///
/// The file is JSON in Chrome's trace format, for Perfetto or `corral profile`. Setting
/// `CORRAL_TRACE=FILE` writes one for the whole program instead.
///
/// ```
/// # use corral_gpu::{Device, Trace};
/// # let directory = tempfile::tempdir().unwrap();
/// # let path = directory.path().join("step.json");
/// let stream = Device::open("mock")?.stream()?;
/// let trace = Trace::start(&path)?;
/// Trace::range("clear", || stream.zeros::<f32>(1024))?;
/// trace.stop()?;
/// assert!(std::fs::read_to_string(&path).unwrap().contains(r#""name":"clear""#));
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[must_use = "dropping a trace stops it"]
pub struct Trace(Arc<Session>);

impl Trace {
    /// Starts a trace. An existing file is replaced only if it is empty or a trace. Fails with
    /// [`Busy`](crate::ErrorKind::Busy) if this process has one already, or if another is writing
    /// that file.
    pub fn start(path: impl AsRef<Path>) -> Result<Self> {
        Session::start(path.as_ref()).map(Self)
    }

    /// Ends the trace, after waiting up to two seconds for work that is still running. Dropping it
    /// does the same, but cannot report that the file is cut short.
    pub fn stop(self) -> Result<()> {
        self.0.stop()
    }

    /// Runs `body` as a named range of this thread, in the trace and in a vendor's profiler that is
    /// attached. With neither, it only runs `body`.
    pub fn range<R>(name: &str, body: impl FnOnce() -> R) -> R {
        let _range = Scope::range(name);
        body()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        _ = self.0.stop();
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
