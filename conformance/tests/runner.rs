//! Black-box tests of the runner. This program is also the suite that it tests, with cases that crash,
//! hang and fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use corral_conformance::Suite;
use corral_gpu::Device;
use serde_json::Value;

const EXPECTATIONS_VARIABLE: &str = "RUNNER_TEST_EXPECTATIONS";
const MARKER_VARIABLE: &str = "RUNNER_TEST_MARKER";
const CACHE_VARIABLE: &str = "CORRAL_CACHE_DIR";

fn get_marker_path() -> PathBuf {
    std::env::var_os(MARKER_VARIABLE).unwrap().into()
}

fn make_suite(expectations: &str) -> Suite {
    Suite::new()
        .with_default_device("mock")
        .with_expectations("mock", format!("version = 1\n{expectations}"))
        .with_case("mock", "own::a_crashes", |_| {
            println!("last words");
            std::process::abort()
        })
        .with_case("mock", "own::b_exits", |_| std::process::exit(0))
        .with_case("mock", "own::c_panics", |_| panic!("planned <&>"))
        .with_case("mock", "own::d_passes", |spec| Ok(Device::open(spec).map(drop)?))
        .with_case("other", "own::e_is_skipped", |_| Ok(()))
        .with_case("mock", "parallel::a_waits_for_b", |_| {
            while !get_marker_path().exists() {
                std::thread::sleep(Duration::from_millis(10));
            }
            Ok(())
        })
        .with_case("mock", "parallel::b_creates_marker", |_| Ok(fs::write(get_marker_path(), "")?))
        .with_case("mock", "cache::prints_directory", |_| {
            Err(format!("cache=<{}>", std::env::var(CACHE_VARIABLE)?).into())
        })
        .with_case("mock", "endless::hangs", |_| {
            loop {
                std::thread::park();
            }
        })
}

struct Run {
    success: bool,
    output: String,
    reports: tempfile::TempDir,
}

impl Run {
    fn new(expectations: &str, arguments: &[&str]) -> Self {
        let reports = tempfile::tempdir().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(EXPECTATIONS_VARIABLE, expectations).arg("--report").arg(reports.path());
        command.env(MARKER_VARIABLE, reports.path().join("marker")).env_remove(CACHE_VARIABLE);
        let finished = command.args(arguments).output().unwrap();
        let output = String::from_utf8([finished.stdout, finished.stderr].concat()).unwrap();
        Self { success: finished.status.success(), output, reports }
    }

    fn read_report(&self, name: &str) -> String {
        fs::read_to_string(self.reports.path().join(name)).unwrap()
    }

    #[track_caller]
    fn assert_outcome(&self, success: bool, words: &[&str]) {
        let has_words = words.iter().all(|word| self.output.contains(word));
        assert!(self.success == success && has_words, "expected {words:?} in:\n{}", self.output);
    }
}

fn a_crash_fails_its_own_case_and_the_rest_run() {
    let run = Run::new("required = []", &["own::", "--seed=7", "--commit=abc", "--jobs=3"]);
    run.assert_outcome(
        false,
        &["the process died", "last words", "\n1 passed, 3 failed, 1 skipped\n"],
    );
    let json: Value = serde_json::from_str(&run.read_report("report.json")).unwrap();
    assert_eq!(json["version"], 2);
    assert_eq!(json["seed"], 7);
    assert_eq!(json["commit"], "abc");
    let outcomes: Vec<_> =
        json["cases"].as_array().unwrap().iter().map(|case| &case["outcome"]).collect();
    assert_eq!(outcomes, ["failed", "failed", "failed", "passed", "skipped"]);
    assert!(run.read_report("junit.xml").contains("planned &lt;&amp;&gt;"));
    assert!(run.read_report("summary.md").contains("own::a_crashes"));
}

fn a_hang_fails_its_own_case_and_the_rest_run() {
    let run = Run::new("required = []", &["endless::", "own::d_passes", "--timeout=3", "--jobs=1"]);
    run.assert_outcome(
        false,
        &["endless::hangs ... FAILED: hung", "\n1 passed, 1 failed, 0 skipped\n"],
    );
}

fn cases_run_in_parallel_and_are_reported_in_order() {
    let run = Run::new("required = []", &["parallel::", "--jobs=2"]);
    run.assert_outcome(true, &["1/2] parallel::a_waits_for_b", "2/2] parallel::b_creates_marker"]);
}

fn fail_fast_reports_only_the_first_failure() {
    let run = Run::new("required = []", &["own::", "--fail-fast", "--jobs=4"]);
    run.assert_outcome(false, &["own::a_crashes ... FAILED", "\n0 passed, 1 failed, 0 skipped\n"]);
}

fn the_default_kernel_cache_is_temporary() {
    let run = Run::new("required = []", &["cache::prints_directory"]);
    let (_, rest) = run.output.split_once("cache=<").expect(&run.output);
    let directory = Path::new(rest.split_once('>').unwrap().0);
    assert!(directory.starts_with(std::env::temp_dir()) && !directory.exists(), "{directory:?}");
}

fn a_required_case_cannot_be_skipped() {
    Run::new("required = []", &["own::e_"]).assert_outcome(true, &["needs the other backend"]);
    Run::new("required = ['*']", &["own::e_"]).assert_outcome(false, &["mock must run it"]);
}

fn an_expected_failure_must_fail_and_only_in_its_scope() {
    let list = "required = []\n[[expected_failure]]\ncases = ['own::*']\nreason = 'known'\n\
                architecture = 'gfx942'";
    Run::new(list, &["own::c_"]).assert_outcome(true, &["failed as expected: known", "0 passed"]);
    Run::new(list, &["own::d_"]).assert_outcome(false, &["it passed, but is listed as failing"]);
    Run::new(list, &["own::c_", "--device=mock:gfx1100"]).assert_outcome(false, &["planned"]);
}

fn the_patterns_of_shipped_and_released_expectations_match_cases() {
    for directory in ["expectations", "../releases/e608b12/expectations"] {
        for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)).unwrap() {
            let text = fs::read_to_string(file.unwrap().path()).unwrap().replace("version = 1", "");
            Run::new(&text, &["own::d_"]).assert_outcome(true, &["1 passed"]);
        }
    }
    Run::new("required = ['cpoy::*']", &["own::d_"]).assert_outcome(false, &["cpoy"]);
}

fn a_missing_device_is_an_error() {
    Run::new("required = []", &["--device=mock:99"])
        .assert_outcome(false, &["cannot open \"mock:99\""]);
}

fn cases_are_listed_as_tests_are() {
    let run = Run::new("", &["--list", "own::", "--skip", "_p"]);
    run.assert_outcome(true, &["own::a_crashes: test\n", "\n3 tests, 0 benchmarks\n"]);
}

fn main() -> ExitCode {
    if let Ok(expectations) = std::env::var(EXPECTATIONS_VARIABLE) {
        return make_suite(&expectations).run();
    }
    if !std::env::args().any(|argument| ["--list", "--ignored"].contains(&&*argument)) {
        a_crash_fails_its_own_case_and_the_rest_run();
        a_hang_fails_its_own_case_and_the_rest_run();
        cases_run_in_parallel_and_are_reported_in_order();
        fail_fast_reports_only_the_first_failure();
        the_default_kernel_cache_is_temporary();
        a_required_case_cannot_be_skipped();
        an_expected_failure_must_fail_and_only_in_its_scope();
        the_patterns_of_shipped_and_released_expectations_match_cases();
        a_missing_device_is_an_error();
        cases_are_listed_as_tests_are();
        println!("the runner's tests passed");
    }
    ExitCode::SUCCESS
}
