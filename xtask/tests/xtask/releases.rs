//! The report and the bundle that a release wrote still open.

use crate::fixture::Scratch;

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../releases/e608b12");

#[test]
fn its_report_becomes_a_table() {
    let scratch = Scratch::new();
    scratch.write("page.md", "<!-- support-table:begin -->\n<!-- support-table:end -->\n");
    let report = format!("{RELEASE}/report.json");
    scratch.xtask(&["support", "--page=page.md", &report]).assert_prints("wrote");
    let page = scratch.read("page.md");
    for text in [
        "| 1 passed, 1 skipped |",
        "| Mock gfx942 (CPU) |",
        "with copy::round_trips ipc::memory_is_shared |",
        "| skipped | needs Capability::Ipc | ipc |",
    ] {
        assert!(page.contains(text), "{text} is not in:\n{page}");
    }
}

#[test]
fn a_report_with_narrowed_cases_becomes_a_table() {
    let scratch = Scratch::new();
    scratch.write("page.md", "<!-- support-table:begin -->\n<!-- support-table:end -->\n");
    let report = format!("{RELEASE}/../bd020e4/report.json");
    scratch.xtask(&["support", "--page=page.md", &report]).assert_prints("wrote");
    let page = scratch.read("page.md");
    for text in
        ["| 1 passed, 2 narrowed |", "| narrowed | fewer generated inputs | copy::pitched |"]
    {
        assert!(page.contains(text), "{text} is not in:\n{page}");
    }
}

/// Its programs print their arguments, which must be ones that the release knew.
#[test]
fn its_bundle_runs() {
    let scratch = Scratch::new();
    let bundle = format!("--bundle={RELEASE}/bundle.tar.gz");
    scratch
        .xtask(&["test", &bundle, "--backend=mock", "--seed=5"])
        .assert_prints("corral-conformance --device=mock --seed=5 --commit=e608b128471a\n");
    scratch
        .xtask(&["bench", &bundle, "--backend=mock"])
        .assert_prints("corral-bench --device=mock\n");
}
