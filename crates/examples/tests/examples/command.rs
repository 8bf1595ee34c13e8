//! Running the commands as a user does.

use std::fmt::Display;
use std::process::{Command, Output};

use serde_json::Value;

pub const GPT2: &str = env!("CARGO_BIN_EXE_gpt2");
pub const RESNET18: &str = env!("CARGO_BIN_EXE_resnet18");
pub const TRAIN: &str = env!("CARGO_BIN_EXE_train");

fn run(program: &str, args: &[&str]) -> Output {
    let mut command = Command::new(program);
    command.args(args).env("CORRAL_DEVICE", "mock").env_remove("CORRAL_MOCK_CHECKS");
    command.output().unwrap()
}

/// What a successful command prints with `--json`.
pub fn run_for_json(program: &str, args: &[&str]) -> Value {
    let output = run(program, &[args, &["--json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Asserts that a command fails without a panic, and says `expected`.
#[track_caller]
pub fn assert_fails(program: &str, args: &[&str], expected: &str) {
    let output = run(program, args);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains(expected),
        "{}: {message}",
        output.status
    );
}

pub fn parse_floats(list: &Value) -> Vec<f32> {
    serde_json::from_value(list.clone()).unwrap()
}

/// Asserts that `result` is an error which says `expected`.
#[track_caller]
pub fn assert_error<T>(result: Result<T, impl Display>, expected: &str) {
    let message = format!("{:#}", result.err().expect("expected an error"));
    assert!(message.contains(expected), "{message}");
}
