//! What `cargo xtask test --backend` tells the suite, and what it makes of the answer.

use crate::fixture::{AWKWARD, ECHO, FAIL, PASS, Scratch};

#[test]
fn every_flag_reaches_the_suite_unchanged() {
    let filter = format!("--filter={AWKWARD}");
    let flags = ["--seed=7", "--cases=9", "--profile=soak", "--emulator=an emulator", &filter];
    let flags = [&flags[..], &["--", "--fail-fast"]].concat();
    Scratch::with_suite(&[ECHO, PASS]).test(&flags).assert_prints(&format!(
        "[--device=rocm][--seed=7][--cases=9][--profile=soak][--emulator=an emulator]\
         [--commit=abc123][--fail-fast][--][{AWKWARD}]\n3 passed, 0 failed, 1 skipped\n"
    ));
}

#[test]
fn the_device_always_names_the_backend() {
    let scratch = Scratch::with_suite(&[ECHO, PASS]);
    for (given, passed) in [
        ("1", "rocm:1"),
        (" ROCm : 1", "rocm:1"),
        ("hip:0", "rocm:0"),
        ("rocm", "rocm"),
        ("auto", "rocm:auto"),
    ] {
        scratch.test(&["--device", given]).assert_prints(&format!("[--device={passed}]"));
    }
    scratch.test(&["--device=mock"]).assert_fails_with("not a device of --backend rocm");
}

#[test]
fn the_runner_is_split_but_not_expanded() {
    let scratch = Scratch::with_suite(&[r#"echo "<$A>""#, PASS]);
    let outcome = scratch.test(&["--runner", "env 'A=x y'$HOME;`id`"]);
    outcome.assert_prints("<x y$HOME;`id`>");
    scratch.test(&["--runner", "env 'A=x"]).assert_fails_with("unclosed quote");
    scratch.test(&["--runner", "no-such-runner"]).assert_fails_with("cannot run no-such-runner");
}

#[test]
fn a_runner_cannot_turn_a_failure_into_a_pass() {
    let scratch = Scratch::with_suite(&[FAIL]);
    scratch.test(&["--runner=true"]).assert_fails_with("the suite never finished");
    let outcome = scratch.test(&["--runner", r#"sh -c '"$0" "$@"; echo done'"#]);
    assert!(!outcome.success);
    assert!(outcome.stdout.ends_with("done\n2 passed, 1 failed, 1 skipped\n"), "{outcome:#?}");
}

#[test]
fn a_runner_can_fail_a_run_whose_cases_pass() {
    let outcome = Scratch::with_suite(&[PASS]).test(&["--runner", r#"sh -c '"$0"; exit 9'"#]);
    outcome.assert_fails_with("no case failed, but the run did (exit status: 9)");
}

#[test]
fn selecting_nothing_is_a_failure() {
    let scratch = Scratch::with_suite(&["echo '0 passed, 0 failed, 0 skipped'"]);
    scratch.test(&[]).assert_fails_with("no case was selected");
}

#[test]
fn a_missing_device_shows_the_diagnosis_and_leaves_no_old_report() {
    let scratch = Scratch::with_suite(&["echo 'no libamdhip64' >&2; exit 2"]);
    scratch.write("out/report.json", r#"{"version": 2, "backend": "rocm"}"#);
    scratch.write("out/notes.txt", "mine");
    scratch.test(&["--report=out"]).assert_fails_with("no libamdhip64");
    assert!(!scratch.path("out/report.json").exists());
    assert_eq!(scratch.read("out/notes.txt"), "mine");
}

#[test]
fn a_file_that_is_not_a_report_is_left_unchanged() {
    let scratch = Scratch::with_suite(&[PASS]);
    scratch.write("out/summary.md", "# My summary");
    scratch.test(&["--report=out"]).assert_fails_with("summary.md exists there and is not a");
    assert_eq!(scratch.read("out/summary.md"), "# My summary");
}

#[test]
fn reports_land_where_asked_even_if_the_runner_moves() {
    let scratch = Scratch::with_suite(&[ECHO, PASS]);
    let runner = r#"sh -c 'cd corral-bundle && exec "$0" "$@"'"#;
    scratch.test(&["--report=my reports", "--runner", runner]).assert_prints("3 passed");
    assert_eq!(scratch.read("my reports/junit.xml"), "new junit.xml\n");
}

#[test]
fn only_bundles_of_this_format_are_run() {
    let scratch = Scratch::with_suite(&[PASS]);
    scratch.write("corral-bundle/bundle.json", r#"{"version": 2}"#);
    scratch.pack();
    scratch.test(&[]).assert_fails_with("bundle.tar.gz has format 2");
    scratch.write("bundle.tar.gz", "text");
    scratch.test(&[]).assert_fails_with("not an archive made by `cargo xtask bundle`");
}
