//! Running a program with tracing on.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::merge::list_traces;

/// How long to wait for the program's children to end their traces. That takes each up to two seconds.
const CHILD_TIMEOUT: Duration = Duration::from_secs(3);

const INTERRUPTED_STATUS: i32 = 130;

/// Runs `command`, which is a program and its arguments. Each process writes a trace in `directory`.
pub fn run_traced(
    command: &[OsString],
    directory: &Path,
    redirects_stdout: bool,
) -> Result<ExitCode, String> {
    static IS_RUNNING: AtomicBool = AtomicBool::new(true);
    let directory = std::path::absolute(directory)
        .map_err(|cause| format!("cannot use {directory:?}: {cause}"))?;
    let program = &command[0];
    let mut child = Command::new(program);
    child.args(&command[1..]).env("CORRAL_TRACE", &directory);
    if redirects_stdout {
        child.stdout(std::io::stderr());
    }
    // Ctrl-C reaches the program too. While that runs, this process stays to print its profile.
    let scratch = directory.clone();
    let handle_interrupt = move || {
        if !IS_RUNNING.load(Ordering::Relaxed) {
            _ = std::fs::remove_dir_all(&scratch);
            std::process::exit(INTERRUPTED_STATUS);
        }
    };
    ctrlc::set_handler(handle_interrupt)
        .map_err(|cause| format!("cannot handle Ctrl-C: {cause}"))?;
    let status = child.status().map_err(|cause| format!("cannot run {program:?}: {cause}"))?;

    let deadline = Instant::now() + CHILD_TIMEOUT;
    let is_locked = |path| File::open(path).is_ok_and(|file| file.try_lock_shared().is_err());
    loop {
        // This also lets the handler's thread see the interrupt that ended the program.
        std::thread::sleep(Duration::from_millis(50));
        if Instant::now() >= deadline || !list_traces(&directory)?.into_iter().any(is_locked) {
            break;
        }
    }
    IS_RUNNING.store(false, Ordering::Relaxed);
    if list_traces(&directory)?.is_empty() {
        return Err(format!("{program:?} ended ({status}) without opening a Corral device"));
    }
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, Into::into))
}
