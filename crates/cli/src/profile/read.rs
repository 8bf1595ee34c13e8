//! Reading a trace one event at a time, since it may be larger than the memory.

use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde::{Deserialize, Deserializer};

use super::summary::{Summary, Totals};

pub const FORMAT: &str = "corral-trace";
pub const VERSION: u32 = 1;

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
    /// Microseconds since the Unix epoch. A trace that has this ends with the event `trace_end`.
    start_us: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub ph: String,
    pub cat: String,
    pub name: String,
    pub pid: u64,
    pub ts: f64,
    pub dur: f64,
    pub args: Args,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Args {
    pub name: String,
    pub site: String,
    pub graph: Option<String>,
    /// A count, or for a wait a range.
    pub bytes: serde_json::Value,
    pub buffer: Option<String>,
    pub why: String,
    pub after: String,
    pub before: String,
    #[serde(rename = "ran by")]
    pub ran_by: Option<String>,
    /// The category of an operation that was not timed.
    pub category: String,
}

/// What the reader needs to know of an event.
pub trait TraceEvent: DeserializeOwned {
    fn is_trace_end(&self) -> bool;
}

impl TraceEvent for Event {
    fn is_trace_end(&self) -> bool {
        self.ph == "M" && self.name == "trace_end"
    }
}

impl TraceEvent for serde_json::Value {
    fn is_trace_end(&self) -> bool {
        self["ph"] == "M" && self["name"] == "trace_end"
    }
}

/// Visits both the top-level object and its list of events.
struct Reader<E, F> {
    header: Option<Header>,
    has_end: bool,
    visit: F,
    event_type: PhantomData<E>,
}

impl<'de, E: TraceEvent, F: FnMut(f64, E)> Visitor<'de> for &mut Reader<E, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a list of events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match &*key {
                "otherData" => {
                    let header @ Header { version, .. } = fields.next_value()?;
                    if (&*header.format, version) != (FORMAT, VERSION) {
                        return Err(Error::custom(format_args!(
                            "it is {:?} version {version}, and this release reads {FORMAT:?} version {VERSION}",
                            header.format
                        )));
                    }
                    self.header = Some(header);
                }
                "traceEvents" => fields.next_value_seed(&mut *self)?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        self.header.as_ref().map(drop).ok_or_else(|| Error::missing_field("otherData"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        let start_us = self.header.as_ref().and_then(|header| header.start_us).unwrap_or(0.0);
        while let Some(event) = events.next_element::<E>()? {
            self.has_end |= event.is_trace_end();
            (self.visit)(start_us, event);
        }
        Ok(())
    }
}

impl<'de, E: TraceEvent, F: FnMut(f64, E)> DeserializeSeed<'de> for &mut Reader<E, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

/// Calls `visit` with the trace's start time and each complete event. Returns why events are missing,
/// if any are.
pub fn read_events<E: TraceEvent>(
    path: &Path,
    visit: impl FnMut(f64, E),
) -> Result<Option<String>, String> {
    let file = File::open(path).map_err(|cause| format!("cannot read {path:?}: {cause}"))?;
    let mut reader = Reader { header: None, has_end: false, visit, event_type: PhantomData };
    let mut deserializer = serde_json::Deserializer::from_reader(BufReader::new(file));
    let outcome = deserializer.deserialize_map(&mut reader).and_then(|()| deserializer.end());
    match (outcome, reader.header) {
        (Err(cause), None) => Err(format!("cannot read {path:?} as a trace of Corral's: {cause}")),
        (Err(cause), Some(_)) => Ok(Some(format!("the trace is truncated or damaged ({cause})"))),
        (Ok(()), Some(Header { start_us: Some(_), .. })) if !reader.has_end => Ok(Some(
            "the process was killed or is still running, so its last operations are missing".into(),
        )),
        (Ok(()), _) => Ok(None),
    }
}

pub fn summarize(path: &Path) -> Result<Summary, String> {
    let mut totals = Totals::default();
    let incomplete_reason = read_events(path, |_, event| totals.add(event))?;
    let mut summary = totals.into_summary();
    summary.incomplete.extend(incomplete_reason);
    Ok(summary)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_events_give_tables_of_plain_text(events in vec((
            select(vec!["kernel", "graph", "copy", "call", "wait", "blocked"]),
            select(vec!["replay", "compile", "\u{1b}[2J"]),
            prop::array::uniform2(select(vec![0.0, -1.0, 1e-320, 2.5, f64::MAX, f64::MIN])),
            select(vec![0, u64::MAX]),
            select(vec![None, Some("g")]),
        ), 0..8)) {
            let events = events.into_iter().map(|(cat, name, [ts, dur], bytes, graph)| {
                let args = json!({"bytes": bytes, "graph": graph, "site": name, "why": name});
                json!({"ph": "X", "cat": cat, "name": name, "ts": ts, "dur": dur, "args": args})
            });
            let mut totals = super::Totals::default();
            events.for_each(|event| totals.add(serde_json::from_value(event).unwrap()));
            let summary = totals.into_summary();
            let text = crate::profile::text::format_tables(&summary, 10);
            prop_assert!(text.chars().all(|c| c == '\n' || !c.is_control()));
        }
    }
}
