use std::path::Path;

use serde_json::{Value, json};

use crate::{create_command, run_for_error, run_for_json, run_for_text};

fn write_trace(directory: &Path, version: u32, events: &[Value]) {
    let header = json!({"format": "corral-trace", "version": version});
    let trace = json!({"otherData": header, "traceEvents": events});
    std::fs::write(directory.join("t.json"), trace.to_string()).unwrap();
}

fn make_slice(category: &str, name: &str, [ts, dur]: [u32; 2], args: Value) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 2, "ts": ts, "dur": dur, "args": args})
}

#[test]
fn adds_up_kernels_copies_waits_and_idle_time() {
    let directory = tempfile::tempdir().unwrap();
    let node = json!({"site": "a.rs:1", "graph": "g"});
    let replay = json!({"graph": "g"});
    let wait =
        json!({"why": "write after read", "buffer": "x\u{1b}[2J\n", "after": "f", "before": "h"});
    let events = [
        json!({"ph": "M", "name": "process_name", "pid": 2, "args": {"name": "rocm:0"}}),
        make_slice("call", "replay", [0, 1], replay.clone()),
        make_slice("call", "replay", [2, 1], replay.clone()),
        make_slice("kernel", "short", [0, 10], node.clone()),
        make_slice("kernel", "long", [10, 30], node),
        make_slice("graph", "g", [50, 20], replay),
        make_slice("copy", "copy to host", [60, 40], json!({"site": "b.rs:2", "bytes": 80_000})),
        make_slice("wait", "wait", [40, 7], wait),
    ];
    write_trace(directory.path(), 1, &events);

    let profile = run_for_json(&mut create_command(directory.path(), &["profile", "t.json"]));
    assert_eq!(profile["version"], 1);
    assert_eq!(profile["devices"], json!([{"name": "rocm:0", "busy_us": 90.0, "idle_us": 10.0}]));
    let figures = |row: &Value| json!([row["name"], row["calls"], row["time_us"]]);
    let kernels: Vec<_> = profile["kernels"].as_array().unwrap().iter().map(figures).collect();
    assert_eq!(json!(kernels), json!([["long", 2, 45.0], ["short", 2, 15.0]]));
    assert_eq!(
        (&profile["call_sites"][0]["time_us"], &profile["estimated"]),
        (&json!(60.0), &json!(true))
    );

    let tables = run_for_text(&mut create_command(directory.path(), &["profile", "t.json"]));
    for part in
        ["idle for 10.0µs (10%)", "80000 bytes at 2.00 GB/s", r"write after read: x\u{1b}[2J\n"]
    {
        assert!(tables.contains(part), "{tables}");
    }
}

#[test]
fn runs_a_program_and_keeps_its_trace() {
    // The program is this test again.
    if std::env::var_os("CORRAL_TRACE").is_some() {
        return drop(corral_gpu::Device::open("mock").unwrap());
    }
    let directory = tempfile::tempdir().unwrap();
    let mut command = create_command(directory.path(), &["profile", "--json", "kept.json", "--"]);
    command.arg(std::env::current_exe().unwrap()).arg("runs_a_program_and_keeps_its_trace");
    let profile: Value = serde_json::from_str(&run_for_text(&mut command)).unwrap();
    assert_eq!(profile["host_setup"][0]["name"], "open device");
    assert_eq!(
        run_for_json(&mut create_command(directory.path(), &["profile", "kept.json"])),
        profile
    );
}

#[test]
fn errors_name_their_cause() {
    let directory = tempfile::tempdir().unwrap();
    write_trace(directory.path(), 2, &[]);
    std::fs::write(directory.path().join("cut.json"), r#"{"traceEvents":[{"ph""#).unwrap();
    for (args, cause) in [
        (&["t.json"][..], "version 2, and this release reads"),
        (&["cut.json"], "EOF while parsing"),
        (&["absent.json"], "cannot read \"absent.json\""),
        (&["--", "./absent"], "cannot run \"./absent\""),
        (&["--", "true"], "without opening a Corral device"),
        (&["absent/t.json", "--", "true"], "cannot write a trace to"),
    ] {
        let message = run_for_error(create_command(directory.path(), &["profile"]).args(args));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn replaces_no_file_but_a_trace() {
    let directory = tempfile::tempdir().unwrap();
    let script = directory.path().join("train.sh");
    std::fs::write(&script, "#!/bin/sh\n").unwrap();
    let message = run_for_error(&mut create_command(
        directory.path(),
        &["profile", "./train.sh", "--", "--epochs", "3"],
    ));
    assert!(message.contains("is not a trace"), "{message}");
    assert_eq!(std::fs::read_to_string(script).unwrap(), "#!/bin/sh\n");
}

/// Submits fills behind a hold, so that all are pending at once.
fn submit_fills(fill_count: usize) {
    let mock = corral_gpu::mock::Mock::default();
    let stream = mock.open("").unwrap().stream().unwrap();
    let buffer = stream.alloc::<u32>(1).unwrap();
    let hold = mock.hold(&stream).unwrap();
    (0..fill_count).for_each(|_| stream.fill(&buffer, 1).unwrap());
    hold.release();
    stream.synchronize().unwrap();
}

fn count_fills(profile: &Value) -> u64 {
    let rows = profile["kernels"].as_array().unwrap();
    rows.iter().find(|row| row["name"] == "fill").map_or(0, |row| row["calls"].as_u64().unwrap())
}

/// Profiles a shell script, in which `$0 $1` runs the test `name` again.
#[cfg(unix)]
fn profile_script(directory: &Path, name: &str, script: &str) -> std::process::Command {
    let mut command =
        create_command(directory, &["profile", "--json", "kept.json", "--", "sh", "-c", script]);
    command.arg(std::env::current_exe().unwrap()).arg(name);
    command
}

#[test]
#[cfg(unix)]
fn counts_the_operations_of_all_processes_and_of_deep_queues() {
    if let Ok(fill_count) = std::env::var("FILL_COUNT") {
        return submit_fills(fill_count.parse().unwrap());
    }
    let directory = tempfile::tempdir().unwrap();
    let script = "FILL_COUNT=17000 $0 $1; FILL_COUNT=20 $0 $1 & FILL_COUNT=3 $0 $1; wait";
    let mut command = profile_script(directory.path(), "counts_the_operations_of_all", script);
    let profile: Value = serde_json::from_str(&run_for_text(&mut command)).unwrap();
    assert_eq!(count_fills(&profile), 17_023);
    assert!(profile["untimed"].as_u64().unwrap() > 0);
    assert_eq!(profile["incomplete"], json!([]));
    assert_eq!(profile["devices"].as_array().unwrap().len(), 1);
    assert_eq!(
        count_fills(&run_for_json(&mut create_command(
            directory.path(),
            &["profile", "kept.json"]
        ))),
        17_023
    );
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupt_loses_no_operation_and_a_kill_is_reported() {
    use std::os::unix::process::CommandExt;
    if let Ok(command) = std::env::var("KILL_COMMAND") {
        submit_fills(5);
        _ = std::process::Command::new("sh").args(["-c", &command]).status();
        return std::thread::sleep(std::time::Duration::from_secs(60));
    }
    let run = |kill_command: &str| -> Value {
        let directory = tempfile::tempdir().unwrap();
        let mut command = profile_script(
            directory.path(),
            "an_interrupt_loses_no",
            "exec env --default-signal=INT $0 $1",
        );
        command.env("KILL_COMMAND", kill_command).env("TMPDIR", directory.path()).process_group(0);
        let output = command.output().unwrap();
        assert_eq!(directory.path().read_dir().unwrap().count(), 1, "only the kept trace remains");
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let interrupted = run("kill -INT 0");
    assert_eq!((count_fills(&interrupted), &interrupted["incomplete"]), (5, &json!([])));
    assert!(run("kill -KILL $PPID")["incomplete"][0].as_str().unwrap().contains("killed"));
}

#[test]
fn a_truncated_trace_gives_its_complete_events() {
    let directory = tempfile::tempdir().unwrap();
    let event = make_slice("fill", "fill", [0, 1], json!({}));
    let header = r#"{"otherData":{"format":"corral-trace","version":1},"traceEvents":["#;
    let trace = format!("{header}{event},{event},{}", &event.to_string()[..20]);
    std::fs::write(directory.path().join("t.json"), trace).unwrap();
    assert_eq!(
        count_fills(&run_for_json(&mut create_command(directory.path(), &["profile", "t.json"]))),
        2
    );
    assert!(
        run_for_text(&mut create_command(directory.path(), &["profile", "t.json"]))
            .contains("truncated")
    );
}
