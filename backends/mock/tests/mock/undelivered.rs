//! Findings that no wait returns, and warnings, are printed on stderr.

use std::process::Command;

use corral_core::{Grid, Stream};
use corral_mock::{Mock, Schedule};

use crate::support::{assert_finding, builder, increment, launch_increment, open};

const CHILD_VARIABLE: &str = "CORRAL_TEST_CHILD";

/// Runs `program` as the test `name` in a child process, and returns its stderr.
fn capture_stderr(name: &str, program: impl FnOnce()) -> String {
    if std::env::var_os(CHILD_VARIABLE).is_some() {
        program();
        std::process::exit(0);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &format!("undelivered::{name}")]).env(CHILD_VARIABLE, "1");
    let output = child.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn launch_overrun(mock: &Mock, stream: &Stream) {
    let [from, to] = [(); 2].map(|()| stream.zeros(4).unwrap());
    launch_increment(stream, &increment(mock, stream.device()).unwrap(), 8, &from, &to).unwrap();
}

#[test]
fn exit_runs_queued_work_and_prints_each_finding_once() {
    let stderr = capture_stderr("exit_runs_queued_work_and_prints_each_finding_once", || {
        for schedule in [Schedule::Eager, Schedule::Deferred] {
            let (mock, _, stream) = open(builder().with_schedule(schedule));
            launch_overrun(&mock, &stream);
            if schedule == Schedule::Deferred {
                std::mem::forget(stream);
            }
        }
        let (mock, _, stream) = open(builder());
        launch_overrun(&mock, &stream);
        stream.synchronize().unwrap_err();
    });
    assert_eq!(stderr.matches("kernel increment").count(), 2, "{stderr}");
}

#[test]
fn finish_returns_a_finding_from_a_background_close() {
    for schedule in [Schedule::Eager, Schedule::Deferred] {
        let (mock, device, stream) = open(builder().with_schedule(schedule));
        launch_overrun(&mock, &stream);
        drop((device, stream));
        assert_finding(mock.finish(), &["kernel increment"]);
    }
}

#[test]
fn a_warning_is_printed_once() {
    let stderr = capture_stderr("a_warning_is_printed_once", || {
        let (_mock, device, stream) = open(builder().with_strict(false));
        let module = device.compile("__global__ void set_flag(int* flag) { *flag = 1; }").unwrap();
        let flag = stream.alloc::<i32>(1).unwrap();
        for _ in 0..3 {
            // SAFETY: the kernel writes the one flag.
            unsafe {
                stream.launch(&module.kernel("set_flag").unwrap(), Grid::linear(2, 1), flag.write())
            }
            .unwrap();
        }
        stream.synchronize().unwrap();
    });
    assert_eq!(stderr.matches("the same value").count(), 1, "{stderr}");
}
