//! The `corral` command: shows a machine's GPUs, checks kernel files without one, and profiles programs.

mod check;
mod info;
mod profile;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

/// The `version` of every JSON object printed. Adding a field does not change it.
const JSON_VERSION: u32 = 1;

/// Inspect GPUs, check kernel files and profile programs.
#[derive(Debug, Parser)]
#[command(name = "corral", version)]
enum Command {
    /// Show each backend's libraries and devices, or why it has none.
    Info(info::Info),
    /// Compile a kernel file and list its kernels. No GPU is needed.
    Check(check::Check),
    /// Say where a program's time on the GPU went.
    Profile(profile::Profile),
}

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    let output = match Command::parse() {
        Command::Info(info) => Ok(info.run()),
        Command::Check(check) => check.run().map_err(|error| error.to_string()),
        Command::Profile(profile) => profile.run(&mut status),
    };
    let text = match output {
        Ok(text) => text,
        Err(error) => return fail(error),
    };
    match writeln!(std::io::stdout(), "{text}") {
        // A reader such as `head` may leave early.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            fail(format_args!("cannot write the output: {error}"))
        }
        _ => status,
    }
}

fn fail(error: impl std::fmt::Display) -> ExitCode {
    // If even this cannot be written, the exit status is all that is left.
    let _ = writeln!(std::io::stderr(), "error: {error}");
    ExitCode::FAILURE
}
