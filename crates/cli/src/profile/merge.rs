//! Merging the traces of several processes into one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::read::{FORMAT, VERSION, read_events};

/// Each trace's process and flow ids are offset by a multiple of these.
const PROCESS_STRIDE: u64 = 1024;
const FLOW_ID_STRIDE: u64 = 1 << 36;

/// The files that processes have written to a directory, in the order that they started.
pub fn list_traces(directory: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|cause| format!("cannot read {directory:?}: {cause}"))?;
    let is_trace = |name: &str| name.starts_with("trace-") && name.ends_with(".json");
    let traces = entries.iter().filter(|entry| entry.file_name().to_str().is_some_and(is_trace));
    let mut paths: Vec<_> = traces.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

pub fn merge_directory(directory: &Path, output: &Path) -> Result<(), String> {
    let written = match &list_traces(directory)?[..] {
        [] => return Err(format!("{directory:?} has no file named trace-*.json")),
        [only] => File::open(only)
            .and_then(|mut input| io::copy(&mut input, &mut File::create(output)?))
            .map(drop),
        inputs => merge_files(inputs, output),
    };
    written.map_err(|cause| format!("cannot write a trace to {output:?}: {cause}"))
}

fn merge_files(inputs: &[PathBuf], output: &Path) -> io::Result<()> {
    let mut writer = BufWriter::new(File::create(output)?);
    write!(writer, r#"{{"otherData":{{"format":"{FORMAT}","version":{VERSION}}},"traceEvents":["#)?;
    let mut written = Ok(());
    let mut separator = "\n";
    let mut write_event = |event: Value| {
        if written.is_ok() {
            written = write!(writer, "{}{event}", std::mem::replace(&mut separator, ",\n"));
        }
    };
    let mut first_start_us = None;
    for (index, input) in inputs.iter().enumerate() {
        let incomplete_reason = read_events(input, |start_us, mut event: Value| {
            let offset_us = start_us - *first_start_us.get_or_insert(start_us);
            relocate_event(&mut event, index as u64, offset_us);
            write_event(event);
        });
        if let Some(reason) = incomplete_reason.unwrap_or_else(Some) {
            let reason = format!("process {}: {reason}", index + 1);
            write_event(
                json!({"ph": "M", "name": "trace_incomplete", "pid": 1, "args": {"name": reason}}),
            );
        }
    }
    written?;
    writer.write_all(b"\n]}\n")?;
    writer.flush()
}

/// Separates an event of trace number `index` from those of the others, and moves it to their clock.
fn relocate_event(event: &mut Value, index: u64, offset_us: f64) {
    for (pointer, stride) in [("/pid", PROCESS_STRIDE), ("/id", FLOW_ID_STRIDE)] {
        if let Some(field) = event.pointer_mut(pointer) {
            *field = field.as_u64().unwrap_or(0).wrapping_add(index * stride).into();
        }
    }
    if let Some(field) = event.pointer_mut("/ts") {
        *field = (field.as_f64().unwrap_or(0.0) + offset_us).into();
    }
    if let Some(Value::String(graph)) = event.pointer_mut("/args/graph") {
        *graph += &format!(" of process {}", index + 1);
    }
}
