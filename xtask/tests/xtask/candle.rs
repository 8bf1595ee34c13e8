//! `cargo xtask candle`, on carried programs that are scripts.

use crate::fixture::{Outcome, Scratch};

/// Answers as a test program does. A test's name says how it ends.
const PROGRAM: &str = r#"
case "$1 $2" in
    --list*) printf '%s: test\n' $TESTS; exit ;;
    *describe_devices) [ "$CORRAL_DEVICE" = rocm ] || exit 1; echo 'devices: 1 x Scripted' ;;
    *wrong*) echo 'left is not right'; exit 101 ;;
    *silent*) exit ;;
    *slow*) exec sleep 30 ;;
esac
echo 'test result: ok. 1 passed; 0 failed'"#;

fn run(args: &[&str]) -> Outcome {
    let scratch = Scratch::new();
    let tests = "add_cpu add_gpu wrong_gpu silent_gpu slow_gpu transfers_cuda_to_device";
    scratch.script("candle_tests", &format!("TESTS='{tests}'{PROGRAM}"));
    scratch.script("candle_core", &format!("TESTS='cuda::unit'{PROGRAM}"));
    scratch.xtask(&[&["candle", "--programs=."], args].concat())
}

#[test]
fn only_a_gpu_test_that_says_it_passed_counts_as_passed() {
    let Outcome { success, stdout, .. } = run(&["--backend=rocm", "--timeout=2", "--jobs=2"]);
    assert!(!success && stdout.ends_with("2 passed, 3 failed, 1 skipped\n"), "{stdout}");
    for text in
        ["left is not right", "failed: silent_gpu", "timed out after 2 s", "it needs two devices"]
    {
        assert!(stdout.contains(text), "{stdout}");
    }
}

#[test]
fn filters_choose_and_skips_give_their_reason() {
    let outcome =
        run(&["--backend=rocm", "--runner=env A=1", "--skip=slow=too large", "add", "slow"]);
    outcome.assert_prints("skip slow_gpu: too large\n1 passed, 0 failed, 1 skipped\n");
}

#[test]
fn a_run_that_would_test_nothing_fails() {
    run(&["--backend=rocm", "absent"]).assert_fails_with("no test's name contains");
    run(&["--backend=cuda"]).assert_fails_with("cannot open the device \"cuda\"");
    run(&["--backend=rocm", "--skip=slow"]).assert_fails_with("a reason");
    let empty = Scratch::new().xtask(&["candle", "--programs=.", "--backend=mock"]);
    empty.assert_fails_with("candle_tests is missing");
}
