//! The benchmark as a command. Nothing here looks at a time.

#[path = "../../../releases/json.rs"]
mod fields;

use std::process::Command;

fn run_bench(args: &[&str]) -> (bool, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_corral-bench"));
    let output = command.args(["--device", "mock"]).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_smoke_test_runs_the_groups_and_says_which_it_skipped() {
    let (passed, stdout, stderr) = run_bench(&["--smoke-test", "--filter", "mock"]);
    assert!(passed && stderr.contains("mock-sgemm was skipped"), "{stderr}");
    assert_eq!(stdout, "mock-kernel ran\nmock-checks ran\n");
}

#[test]
fn the_pool_meets_its_target_and_the_json_says_so() {
    let (passed, stdout, stderr) = run_bench(&["--json", "--filter", "pool"]);
    assert!(passed, "{stderr}");
    let rows: Vec<serde_json::Value> = serde_json::from_str(&stdout).unwrap();
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert!(row["name"].is_string() && row["value"].is_f64() && row["target"] == 1.25, "{row}");
    assert_eq!(row["met"], true, "{row}");
}

#[test]
fn a_filter_that_leaves_nothing_to_run_is_an_error() {
    let (passed, _, stderr) = run_bench(&["--filter", "replay"]);
    assert!(!passed && stderr.contains("\"replay\" matches none of front, scaling"), "{stderr}");
}

#[test]
fn the_json_keeps_the_fields_that_a_release_printed() {
    let (passed, stdout, stderr) = run_bench(&["--json", "--filter", "mock-kernel"]);
    assert!(passed, "{stderr}");
    let [release, current]: [serde_json::Value; 2] =
        [include_str!("../../../releases/e608b12/bench.json"), &stdout]
            .map(|text| serde_json::from_str(text).unwrap());
    fields::assert_has_fields_of(&release, &current, "bench");
    assert_eq!(release[0]["format"], current[0]["format"]);
}
