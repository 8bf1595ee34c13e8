//! Traces and memory snapshots over the mock. A process has one trace at a time, so these have
//! their own.

mod endings;
mod memory;
mod timeline;

use std::path::Path;

use corral_gpu::mock::Mock;
use corral_gpu::{Device, Result, Trace};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

/// Quotes, a backslash, control characters and markup.
const SPECIAL_CHARACTERS: &str = "a\"b\\c\nd\0<e>&\u{1b}[31m";

fn lock_tracing() -> MutexGuard<'static, ()> {
    static TRACING: Mutex<()> = Mutex::new(());
    TRACING.lock()
}

struct Events(Vec<Value>);

fn get_times(slice: &Value) -> [f64; 2] {
    let start = slice["ts"].as_f64().unwrap();
    [start, start + slice["dur"].as_f64().unwrap()]
}

fn is_same_track(a: &Value, b: &Value) -> bool {
    (&a["pid"], &a["tid"]) == (&b["pid"], &b["tid"])
}

impl Events {
    fn read(path: &Path) -> Self {
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert_eq!(trace["otherData"]["version"], 1);
        let events = Self(trace["traceEvents"].as_array().unwrap().clone());
        // The check is quadratic.
        if events.0.len() < 2000 {
            events.assert_well_formed();
        }
        events
    }

    /// What viewers need: slices nest, and arrows go forwards from one slice to another.
    fn assert_well_formed(&self) {
        let slices = self.phase("X");
        for (a, b) in slices.iter().flat_map(|a| slices.iter().map(move |b| (a, b))) {
            let [a_start, a_end] = get_times(a);
            let [b_start, b_end] = get_times(b);
            let overlaps = a_start < b_start && b_start < a_end && a_end < b_end;
            assert!(!(overlaps && is_same_track(a, b)), "{a} {b}");
        }
        for (start, end) in self.phase("s").into_iter().zip(self.phase("f")) {
            assert_eq!(start["id"], end["id"]);
            assert!(start["ts"].as_f64() <= end["ts"].as_f64(), "{start} {end}");
            assert_ne!(self.slice_at(start), self.slice_at(end));
        }
    }

    fn phase(&self, phase: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["ph"] == phase).collect()
    }

    fn slices(&self, category: &str) -> Vec<&Value> {
        self.phase("X").into_iter().filter(|event| event["cat"] == category).collect()
    }

    /// The innermost slice at an arrow's end.
    fn slice_at(&self, end: &Value) -> &Value {
        let timestamp = end["ts"].as_f64().unwrap();
        let contains_end = |slice: &&Value| {
            is_same_track(slice, end)
                && (get_times(slice)[0]..get_times(slice)[1]).contains(&timestamp)
        };
        self.phase("X")
            .into_iter()
            .filter(contains_end)
            .max_by(|a, b| get_times(a)[0].total_cmp(&get_times(b)[0]))
            .unwrap()
    }

    /// The two slices of each arrow of this kind.
    fn arrows(&self, kind: &str) -> Vec<[&Value; 2]> {
        let ends = |phase| self.phase(phase).into_iter().filter(|event| event["cat"] == kind);
        ends("s")
            .zip(ends("f"))
            .map(|(start, end)| [self.slice_at(start), self.slice_at(end)])
            .collect()
    }
}

/// Traces `program` on a mock of its own, which must be left with no finding and no leak.
fn run_traced(program: impl FnOnce(&Mock, &Device) -> Result<()>) -> Events {
    let _tracing_guard = lock_tracing();
    let file = tempfile::NamedTempFile::new().unwrap();
    let trace = Trace::start(file.path()).unwrap();
    let mock = Mock::builder().build();
    let device = mock.open("").unwrap();
    program(&mock, &device).unwrap();
    device.close().unwrap();
    mock.finish().unwrap();
    trace.stop().unwrap();
    Events::read(file.path())
}

#[track_caller]
fn assert_contains(value: &Value, part: &str) {
    assert!(value.as_str().is_some_and(|text| text.contains(part)), "{value} lacks {part:?}");
}
