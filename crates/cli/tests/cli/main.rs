//! Drives the built `corral` command as a user would.

mod candle;
mod check;
mod info;
mod profile;
mod releases;

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn create_command(directory: &Path, args: &[&str]) -> Command {
    let mut corral = Command::new(env!("CARGO_BIN_EXE_corral"));
    corral.args(args).current_dir(directory).env("CORRAL_CACHE_DIR", "off");
    corral
}

#[track_caller]
fn run_for_text(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{status}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn run_for_json(command: &mut Command) -> Value {
    serde_json::from_str(&run_for_text(command.arg("--json"))).unwrap()
}

/// The message of a command that must fail cleanly.
#[track_caller]
fn run_for_error(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert_eq!((status.code(), stdout.len()), (Some(1), 0), "{message}");
    message
}
