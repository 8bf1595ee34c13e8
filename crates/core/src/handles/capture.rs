//! Recording graphs: by closure, by begin and end, or node by node.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::basics::{Result, error};
use crate::engine::{CaptureHandles, Plain, Recorder, Recording, Scope};
use crate::handles::{Device, Graph, Node, Stream};

impl Stream {
    /// Records what `body` submits to the handle that it is given, and to that handle's
    /// [forks](Self::fork), without running it.
    ///
    /// Every other handle works as usual meanwhile, on any thread. What would wait for the recorded
    /// work, such as a download, fails with [`Capture`](crate::ErrorKind::Capture). After an error or a
    /// panic nothing has run, and the stream is as it was. A graph has at most 262,144 nodes.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let stream = Device::open("mock")?.stream()?;
    /// let x = stream.upload(&[1, 2])?;
    /// let y = stream.zeros(2)?;
    /// let graph = stream.capture(|s| s.copy(&x, &y))?;
    /// assert_eq!(stream.download(&y)?, [0, 0]);
    ///
    /// stream.upload_into(&[3, 4], &x)?;
    /// drop(x);
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&y)?, [3, 4]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn capture(&self, body: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
        self.capture_returning(body).map(|(graph, ())| graph)
    }

    /// As [`capture`](Self::capture), also returning what `body` returns. A buffer among that is
    /// written by every replay.
    ///
    /// ```
    /// # use corral_gpu::Device;
    /// let stream = Device::open("mock")?.stream()?;
    /// let (graph, output) = stream.capture_returning(|s| s.upload(&[1, 2]))?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&output)?, [1, 2]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn capture_returning<R>(
        &self,
        body: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<(Graph, R)> {
        let _span = tracing::debug_span!("capture").entered();
        let capture = self.begin_capture()?;
        let output = body(capture.stream())?;
        Ok((capture.end()?, output))
    }

    /// Starts a [capture](Self::capture) without a closure.
    pub fn begin_capture(&self) -> Result<Capture> {
        self.check_eager("starting another capture")?;
        self.device.context().health.check()?;
        let recording = Recording::new();
        let (scope, recorder) = recording.open_scope(&[], self.state().capture_handles.clone())?;
        Ok(Capture { scope, recording, stream: self.recording_with(recorder) })
    }

    fn recording_with(&self, recorder: Recorder) -> Self {
        let mut stream = self.clone();
        stream.recorder = Some(recorder);
        stream
    }

    /// Whether this handle records its operations rather than running them.
    pub fn is_capturing(&self) -> bool {
        self.recorder.as_ref().is_some_and(Recorder::is_open)
    }

    /// The operation that this handle recorded last, for [`Graph::set_launch`].
    pub fn last_node(&self) -> Result<Node> {
        let last = self.recorder.as_ref().map(Recorder::last_node).transpose()?.flatten();
        last.map(Node).ok_or_else(|| error!(Capture, "this handle has recorded no operation"))
    }
}

/// A capture in progress, from [`Stream::begin_capture`].
///
/// Only [its own handle](Self::stream) records. The stream that began it works as usual, so a capture
/// that is dropped or forgotten harms nothing, and none of its work runs.
///
/// ```
/// # use corral_gpu::Device;
/// let stream = Device::open("mock")?.stream()?;
/// let x = stream.zeros::<u8>(2)?;
/// let capture = stream.begin_capture()?;
/// capture.stream().fill(&x, 7)?;
/// stream.replay(&capture.end()?)?;
/// assert_eq!(stream.download(&x)?, [7, 7]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[must_use = "what is recorded is lost unless the capture is ended"]
pub struct Capture {
    scope: Scope,
    recording: Recording,
    stream: Stream,
}

impl Capture {
    /// The handle that records. It and its clones refuse work once the capture has ended.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Makes what was recorded ready to replay.
    pub fn end(self) -> Result<Graph> {
        self.scope.commit();
        Graph::new(&self.stream.device, self.recording)
    }
}

impl fmt::Debug for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Capture(on {})", self.stream.device)
    }
}

/// Builds a [`Graph`] node by node, with no order but what accesses demand and what you add.
///
/// ```
/// # use corral_gpu::Device;
/// let device = Device::open("mock")?;
/// let stream = device.stream()?;
/// let x = stream.alloc::<u8>(1)?;
/// let y = stream.alloc::<u8>(1)?;
///
/// let mut builder = device.graph_builder()?;
/// let first = builder.add(&[], |s| s.fill(&x, 1))?;
/// builder.add(&[first], |s| s.fill(&y, 2))?; // An edge by hand.
/// builder.add(&[], |s| s.copy(&y, &x))?; // Its accesses put it after both.
/// stream.replay(&builder.build()?)?;
/// assert_eq!(stream.download(&x)?, [2]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
pub struct GraphBuilder {
    recording: Recording,
    handles: Arc<CaptureHandles>,
    stream: Stream,
}

impl Device {
    /// Starts an empty graph.
    pub fn graph_builder(&self) -> Result<GraphBuilder> {
        let handles = self.resources().streams.next_builder_handles();
        Ok(GraphBuilder { recording: Recording::new(), handles, stream: self.internal_stream()? })
    }
}

impl GraphBuilder {
    /// Records what `body` submits, as [`Stream::capture`] does, after the nodes in `after`. Returns
    /// its last operation, which is an empty one if it submitted none.
    ///
    /// If `body` fails or panics, none of its operations stay in the graph.
    #[track_caller]
    pub fn add(
        &mut self,
        after: &[Node],
        body: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Node> {
        let after: Vec<_> = after.iter().map(|node| node.0).collect();
        let (scope, recorder) = self.recording.open_scope(&after, self.handles.clone())?;
        let stream = self.stream.recording_with(recorder);
        body(&stream)?;
        if stream.last_node().is_err() {
            stream.engine().submit(Plain::Empty, &[], Location::caller())?;
        }
        stream.last_node().inspect(|_| scope.commit())
    }

    /// Makes the graph ready to replay.
    pub fn build(self) -> Result<Graph> {
        Graph::new(&self.stream.device, self.recording)
    }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GraphBuilder(on {})", self.stream.device)
    }
}
