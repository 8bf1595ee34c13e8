//! A program that read a release's JSON can read today's.

#[path = "../../../../releases/json.rs"]
mod fields;

use std::path::Path;

use serde_json::Value;

use crate::{create_command, run_for_json};

/// What the release printed for `args`, and what is printed today.
fn load_released_and_current(args: &[&str]) -> (Value, Value) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../releases/e608b12");
    let stored = std::fs::read(directory.join(format!("{}.json", args[0]))).unwrap();
    (serde_json::from_slice(&stored).unwrap(), run_for_json(&mut create_command(&directory, args)))
}

#[test]
fn check_keeps_its_fields() {
    let (release, current) = load_released_and_current(&["check", "count.cu"]);
    fields::assert_has_fields_of(&release, &current, "check");
    assert_eq!(release["version"], current["version"]);
}

#[test]
fn info_keeps_its_fields() {
    let (release, current) = load_released_and_current(&["info"]);
    // The other backends' fields depend on the machine.
    let mock = |info: &Value| {
        info["backends"]
            .as_array()
            .unwrap()
            .iter()
            .find(|backend| backend["name"] == "mock")
            .unwrap()
            .clone()
    };
    fields::assert_has_fields_of(&mock(&release), &mock(&current), "info");
    assert_eq!(release["version"], current["version"]);
}

#[test]
fn a_stored_trace_is_readable() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../releases/bd020e4");
    let profile = run_for_json(&mut create_command(&directory, &["profile", "trace.json"]));
    assert_eq!(profile["devices"][0]["name"], "mock:0");
    let kernels = profile["kernels"].as_array().unwrap();
    assert!(kernels.iter().any(|row| row["name"] == "scale" && row["calls"] == 1), "{profile}");
}
