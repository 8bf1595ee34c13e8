//! Positions in a stream that users can hold.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::backend::EventKind;
use crate::basics::{Result, ensure, error};
use crate::engine::trace::{self, Scope};
use crate::engine::{Position, RecordedEvent, make_graph_event_error, poll_until};
use crate::handles::{Device, Stream};

/// The work that a stream had been given at one moment. An event never changes.
///
/// Accesses to buffers are ordered without events. They are for the host: to wait, `.await`, poll or
/// time; and for order that no access implies.
///
/// ```
/// # use corral_gpu::Device;
/// let stream = Device::open("mock")?.stream()?;
/// let start = stream.record_timed()?;
/// stream.zeros::<u8>(1 << 20)?;
/// let end = stream.record_timed()?;
/// println!("the fill took {:?}", end.elapsed_since(&start)?);
/// assert!(start.is_complete()?);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Event {
    pub(crate) position: Position,
    /// Declared last, so that the other fields drop before the device can start to close.
    pub(crate) device: Device,
}

impl Stream {
    /// An event for all that this stream has been given so far.
    ///
    /// An event made while recording only orders branches of that graph.
    pub fn record(&self) -> Result<Event> {
        match &self.recorder {
            Some(recorder) => {
                Ok(Event { position: recorder.get_position()?, device: self.device.clone() })
            }
            None => self.record_as(EventKind::Ordering),
        }
    }

    /// As [`record`](Self::record), with a timestamp for [`Event::elapsed_since`].
    pub fn record_timed(&self) -> Result<Event> {
        self.record_as(EventKind::Timed)
    }

    pub(crate) fn record_as(&self, kind: EventKind) -> Result<Event> {
        self.check_eager("recording a timed or shareable event")?;
        let timeline = self.timeline();
        self.state().get_last_sequence()?;
        let position = Position::InStream(timeline.clone(), timeline.record_event(kind)?);
        Ok(Event { position, device: self.device.clone() })
    }

    /// Makes this stream's later work wait for `event`, which may be from another device of the same
    /// backend. The host does not wait.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let context = self.device.context();
        context.health.check()?;
        ensure!(
            context.shares_backend(event.device.context()),
            WrongDevice,
            "a stream on {} cannot wait for an event from {}, which is of another backend",
            self.device,
            event.device
        );
        self.engine().wait(&event.position, &event.device.0)
    }
}

impl Event {
    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Whether the work before it is complete.
    pub fn is_complete(&self) -> Result<bool> {
        self.device.context().health.check()?;
        match &self.position {
            Position::InStream(timeline, event) => {
                let is_complete = timeline.poll_event(event)?;
                timeline.report_error(Some(event.sequence)).map(|()| is_complete)
            }
            Position::InGraph { .. } => Err(make_graph_event_error()),
            Position::Imported(event) => event.poll(),
        }
    }

    /// Blocks until the work before it is complete.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        let _scope = Scope::call("Event::synchronize", Some(Location::caller()));
        self.device.context().health.check()?;
        match &self.position {
            Position::InStream(timeline, event) => {
                timeline.wait_for_event(event)?;
                timeline.report_error(Some(event.sequence))
            }
            Position::InGraph { .. } => Err(make_graph_event_error()),
            Position::Imported(event) => event.wait(),
        }
    }

    /// As [`synchronize`](Self::synchronize), giving up with [`Timeout`](crate::ErrorKind::Timeout).
    #[track_caller]
    pub fn synchronize_timeout(&self, timeout: Duration) -> Result<()> {
        let _scope = Scope::call("Event::synchronize_timeout", Some(Location::caller()));
        let _blocked = trace::begin_blocking(Err("an event"));
        poll_until(timeout, || self.is_complete())
    }

    /// Waits for both events, and returns the device's time from `start` to this one, or zero if
    /// `start` came later. Both must be from [`Stream::record_timed`] on one device.
    #[track_caller]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        let context = self.device.context();
        context.check_same_device("the start event", start.device.context())?;
        let (Some(from), Some(to)) =
            (start.get_recorded_event(EventKind::Timed), self.get_recorded_event(EventKind::Timed))
        else {
            return Err(error!(
                InvalidArgument,
                "only events from Stream::record_timed have a time"
            ));
        };
        start.synchronize()?;
        self.synchronize()?;
        // SAFETY: both are this device's, timed and complete.
        context.call(|_| unsafe { to.native().elapsed_since(from.native()) })
    }

    pub(crate) fn get_recorded_event(&self, kind: EventKind) -> Option<&RecordedEvent> {
        match &self.position {
            Position::InStream(_, event) if event.kind == kind => Some(event),
            _ => None,
        }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.position {
            Position::InStream(timeline, event) => {
                write!(
                    f,
                    "Event(operation {} of stream {} on {})",
                    event.sequence, timeline.id, self.device
                )
            }
            Position::InGraph { nodes, .. } => write!(f, "Event(after nodes {nodes:?})"),
            Position::Imported(_) => write!(f, "Event(imported on {})", self.device),
        }
    }
}
