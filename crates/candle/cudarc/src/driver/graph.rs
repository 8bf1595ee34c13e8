//! Stream capture.

use std::sync::Arc;

use corral_gpu::{Error, ErrorKind, Graph};

use super::sys::CUstreamCaptureStatus::{self, *};
use super::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use super::{CudaStream, DriverError};

/// Recorded work. It keeps alive all the memory that it uses.
#[derive(Debug)]
pub struct CudaGraph {
    graph: Graph,
    stream: Arc<CudaStream>,
}

impl CudaStream {
    /// From now on, records this stream's work in place of running it.
    pub fn begin_capture(&self, _mode: CUstreamCaptureMode) -> Result<(), DriverError> {
        let mut capture = self.queue.capture.write();
        if capture.is_some() || self.queue.recording_branch().is_some() {
            return Err(
                Error::new(ErrorKind::Capture, "this stream is being captured already").into()
            );
        }
        *capture = Some(self.queue.stream.begin_capture()?);
        Ok(())
    }

    /// Ends the capture, and returns what it recorded.
    pub fn end_capture(
        self: &Arc<Self>,
        _flags: CUgraphInstantiate_flags,
    ) -> Result<Option<CudaGraph>, DriverError> {
        let capture = self.queue.capture.write().take();
        let capture = capture
            .ok_or_else(|| Error::new(ErrorKind::Capture, "this stream is not being captured"))?;
        self.context().check_err()?;
        Ok(Some(CudaGraph { graph: capture.end()?, stream: self.clone() }))
    }

    /// Whether it is recording.
    pub fn capture_status(&self) -> Result<CUstreamCaptureStatus, DriverError> {
        let is_active =
            self.queue.capture.read().is_some() || self.queue.recording_branch().is_some();
        Ok(if is_active { CU_STREAM_CAPTURE_STATUS_ACTIVE } else { CU_STREAM_CAPTURE_STATUS_NONE })
    }
}

impl CudaGraph {
    /// Replays it on the stream that recorded it.
    pub fn launch(&self) -> Result<(), DriverError> {
        Ok(self.stream.queue.submit(|stream| stream.replay(&self.graph))?)
    }

    /// The first replay prepares the graph, so this only reports a deferred error.
    pub fn upload(&self) -> Result<(), DriverError> {
        self.stream.context().check_err()
    }
}
