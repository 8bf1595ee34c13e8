//! The events of Chrome's trace format. Each displays as its JSON.

use std::borrow::Cow;
use std::fmt;

use miniserde::json::to_string as to_json;

pub(super) const HOST_PROCESS: u64 = 1;

/// Nanoseconds since the trace started.
pub(super) type Time = i64;

pub(super) type Args = Vec<(&'static str, Value)>;

/// The format's process and thread: a device and a stream, or the host and a thread.
pub(super) type TrackId = (u64, u64);

#[derive(Clone)]
pub(crate) enum Value {
    Number(u64),
    Text(String),
    List(Vec<String>),
}

macro_rules! values {
    ($($from:ty => $variant:ident),+) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

values!(u64 => Number, &str => Text, String => Text, Vec<String> => List);

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Number(number as u64)
    }
}

enum Phase {
    Slice { end: Time },
    ArrowStart { id: u64 },
    ArrowEnd { id: u64 },
    Instant,
    Counters,
    Metadata,
}

pub(super) struct Event {
    phase: Phase,
    /// Its category and name.
    title: (&'static str, Cow<'static, str>),
    track: TrackId,
    timestamp: Time,
    args: Args,
}

impl Event {
    pub(super) fn new_slice(
        title: (&'static str, Cow<'static, str>),
        track: TrackId,
        [timestamp, end]: [Time; 2],
        args: Args,
    ) -> Self {
        Self { phase: Phase::Slice { end }, title, track, timestamp, args }
    }

    pub(super) fn new_instant(
        title: (&'static str, Cow<'static, str>),
        track: TrackId,
        timestamp: Time,
        args: Args,
    ) -> Self {
        Self { phase: Phase::Instant, title, track, timestamp, args }
    }

    /// An arrow between the slices that start at these times.
    pub(super) fn new_flow(
        (kind, id): (&'static str, u64),
        from: (TrackId, Time),
        to: (TrackId, Time),
        args: Args,
    ) -> [Self; 2] {
        let end = |phase, (track, start): (TrackId, Time), args| {
            // Just inside the slice, whichever way a reader rounds.
            Self { phase, title: (kind, kind.into()), track, timestamp: start + 2, args }
        };
        [end(Phase::ArrowStart { id }, from, args), end(Phase::ArrowEnd { id }, to, Vec::new())]
    }

    pub(super) fn new_counters(name: String, process: u64, timestamp: Time, args: Args) -> Self {
        Self {
            phase: Phase::Counters,
            title: ("memory", name.into()),
            track: (process, 0),
            timestamp,
            args,
        }
    }

    /// `kind` is `process_name`, `thread_name` or `trace_end`.
    pub(super) fn new_metadata(kind: &'static str, track: TrackId, name: String) -> Self {
        let args = vec![("name", name.into())];
        Self { phase: Phase::Metadata, title: ("", kind.into()), track, timestamp: 0, args }
    }
}

struct Microseconds(Time);

impl fmt::Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { phase, title: (category, name), track: (pid, tid), timestamp, args } = self;
        match phase {
            Phase::Slice { end } => {
                write!(f, r#"{{"ph":"X","dur":{}"#, Microseconds(end - timestamp))
            }
            Phase::ArrowStart { id } => write!(f, r#"{{"ph":"s","id":{id}"#),
            Phase::ArrowEnd { id } => write!(f, r#"{{"ph":"f","bp":"e","id":{id}"#),
            Phase::Instant => f.write_str(r#"{"ph":"i","s":"t""#),
            Phase::Counters => f.write_str(r#"{"ph":"C""#),
            Phase::Metadata => f.write_str(r#"{"ph":"M""#),
        }?;
        let name = to_json(&**name);
        let ts = Microseconds(*timestamp);
        write!(
            f,
            r#","cat":"{category}","name":{name},"pid":{pid},"tid":{tid},"ts":{ts},"args":{{"#
        )?;
        for (index, (key, value)) in args.iter().enumerate() {
            let value = match value {
                Value::Number(number) => to_json(number),
                Value::Text(text) => to_json(text),
                Value::List(list) => to_json(list),
            };
            write!(f, r#"{}"{key}":{value}"#, if index == 0 { "" } else { "," })?;
        }
        f.write_str("}}")
    }
}
