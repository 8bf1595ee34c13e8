//! `cargo xtask support`.

use serde_json::{Value, json};

use crate::fixture::Scratch;

const PAGE: &str =
    "Before.\n<!-- support-table:begin -->\nold\n<!-- support-table:end -->\nAfter.\n";

fn make_report(backend: &str, emulator: Option<&str>, cases: Value) -> String {
    let report = json!({
        "version": 1, "backend": backend, "emulator": emulator, "cases": cases,
        "device": {"name": "A GPU", "architecture": "gfx942:xnack-"},
        "libraries": [{"name": "HIP", "version": "7.2"}, {"name": "HSA", "version": null}],
        "commit": "abc123", "seed": 5, "profile": "quick",
    });
    report.to_string()
}

fn create_scratch() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("page.md", PAGE);
    let emulated = json!([
        {"name": "copy::fill", "outcome": "passed"},
        {"name": "ipc::by_handle", "outcome": "skipped", "reason": "no IPC"},
        {"name": "ipc::events", "outcome": "skipped", "reason": "no IPC"},
    ]);
    scratch.write("a/report.json", &make_report("rocm", Some("sim"), emulated));
    let hardware = json!([
        {"name": "copy::fill", "outcome": "passed"},
        {"name": "copy::pitched", "outcome": "failed", "reason": "copy: a|b <!-- *c*\nmore"},
        {"name": "ipc::events", "outcome": "skipped", "reason": "no IPC: /dev/shm is read-only"},
    ]);
    scratch.write("b.json", &make_report("rocm", None, hardware));
    scratch
}

#[test]
fn tables_summarize_runs_and_merge_exceptions() {
    let scratch = create_scratch();
    scratch.xtask(&["support", "--page=page.md", "a", "b.json"]).assert_prints("wrote");
    let tables = r"
| Run | Device | Libraries | Profile | Result |
|---|---|---|---|---|
| emulated gfx942 | A GPU, emulated by sim | HIP 7.2, HSA | quick | 1 passed, 2 skipped |
| rocm gfx942 | A GPU, hardware | As above | quick | 1 passed, 1 failed, 1 skipped |

| Outcome | Reason | Cases, or their groups | Runs |
|---|---|---|---|
| failed | copy: a\|b &lt;!-- \*c\* | copy::pitched | rocm gfx942 |
| skipped | no IPC | ipc | emulated gfx942, rocm gfx942 |
";
    assert_eq!(scratch.read("page.md"), PAGE.replace("old", tables));
}

#[test]
fn check_passes_only_once_the_page_is_regenerated() {
    for page in [PAGE.to_owned(), PAGE.replace('\n', "\r\n")] {
        let scratch = create_scratch();
        scratch.write("page.md", &page);
        let run_check = || scratch.xtask(&["support", "--check", "--page=page.md", "a"]);
        run_check().assert_fails_with("does not match");
        assert_eq!(scratch.read("page.md"), page);
        scratch.xtask(&["support", "--page=page.md", "a"]).assert_prints("wrote");
        assert!(run_check().success);
    }
}

#[test]
fn bad_input_is_named_and_the_page_is_kept() {
    let scratch = create_scratch();
    let run_support = || scratch.xtask(&["support", "--page=page.md", "b.json"]);
    for (text, message) in [
        (r#"{"version": 3}"#, "b.json: unsupported format version 3"),
        ("[]", "b.json: the `version` field is missing"),
        (r#"{"version": 1"#, "b.json: EOF"),
        (r#"{"version": 1}"#, "b.json: missing field"),
    ] {
        scratch.write("b.json", text);
        run_support().assert_fails_with(message);
        assert_eq!(scratch.read("page.md"), PAGE);
    }
    scratch.write("page.md", "No markers.");
    let outcome = scratch.xtask(&["support", "--page=page.md", "a"]);
    outcome.assert_fails_with("needs a line <!-- support-table:begin -->");
}
