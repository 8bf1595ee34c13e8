//! However a program ends, its trace opens.

use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use corral_gpu::mock::Mock;
use corral_gpu::{ErrorKind, Trace};

use crate::{Events, assert_contains, lock_tracing};

/// Runs `program` in a process of its own, as the test `name`, with `CORRAL_TRACE` set to `path`.
fn run_in_child(name: &str, path: &Path, program: impl FnOnce()) -> Output {
    if std::env::var_os("CORRAL_TRACE").is_some() {
        program();
        std::process::exit(0);
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", &format!("endings::{name}"), "--nocapture"]);
    child.env("CORRAL_TRACE", path).output().unwrap()
}

fn trace_child_until(name: &str, end: impl FnOnce(&Mock, &corral_gpu::Stream)) -> Events {
    let file = tempfile::NamedTempFile::new().unwrap();
    run_in_child(name, file.path(), || {
        let mock = Mock::builder().build();
        let stream = mock.open("").unwrap().stream().unwrap();
        let _x = stream.zeros::<u8>(1).unwrap();
        end(&mock, &stream);
    });
    Events::read(file.path())
}

#[test]
fn exit() {
    assert_eq!(trace_child_until("exit", |_, _| std::process::exit(3)).slices("fill").len(), 1);
}

#[test]
fn panic() {
    let events = trace_child_until("panic", |_, _| Trace::range("step", || panic!("injected")));
    assert_eq!((events.slices("fill").len(), events.slices("range").len()), (1, 1));
}

#[test]
fn abort() {
    let events = trace_child_until("abort", |_, stream| {
        stream.synchronize().unwrap();
        let path = std::env::var_os("CORRAL_TRACE").unwrap();
        while !std::fs::read_to_string(&path).unwrap().ends_with("]}\n")
            || !std::fs::read_to_string(&path).unwrap().contains(r#""cat":"fill""#)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        std::process::abort();
    });
    assert_eq!(events.slices("fill").len(), 1);
}

#[test]
fn lost_device() {
    let events = trace_child_until("lost_device", |mock, stream| {
        stream.synchronize().unwrap();
        let _hold = mock.hold(stream).unwrap();
        let _y = stream.zeros::<u8>(1).unwrap();
        mock.lose_device(0).unwrap();
        assert_eq!(stream.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    });
    assert_contains(
        &events.slices("unfinished").last().unwrap()["args"]["note"],
        "The device was lost",
    );
}

#[test]
fn unwritable_path() {
    let directory = tempfile::tempdir().unwrap();
    let output =
        run_in_child("unwritable_path", &directory.path().join("absent/trace.json"), || {
            println!("{:?}", Mock::builder().build().open("").unwrap_err());
        });
    let printed = String::from_utf8(output.stdout).unwrap().into();
    assert_contains(&printed, "InvalidArgument: CORRAL_TRACE: cannot write a trace to");
    assert_contains(&printed, "absent/trace.json");
}

#[test]
fn a_second_trace_does_not_affect_the_first() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("trace.json");
    let is_child = std::env::var_os("CORRAL_TRACE").is_some();
    let _tracing_guard = lock_tracing();
    let trace = (!is_child).then(|| Trace::start(&path).unwrap());
    run_in_child("a_second_trace_does_not_affect_the_first", &path, || {
        drop(Mock::builder().build().open("").unwrap())
    });
    assert_eq!(Trace::start(&path).unwrap_err().kind(), ErrorKind::Busy);
    trace.unwrap().stop().unwrap();
    let mut files: Vec<_> =
        directory.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    assert_eq!(
        files.iter().map(|file| Events::read(file).slices("call").len()).collect::<Vec<_>>(),
        [0, 1]
    );
}

#[test]
fn the_programs_own_trace_comes_first() {
    let directory = tempfile::tempdir().unwrap();
    let output = run_in_child(
        "the_programs_own_trace_comes_first",
        &directory.path().join("a.json"),
        || {
            let trace = Trace::start(std::env::var_os("CORRAL_TRACE").unwrap()).unwrap();
            drop(Mock::builder().build().open("").unwrap());
            trace.stop().unwrap();
        },
    );
    assert!(output.status.success(), "{output:?}");
}
