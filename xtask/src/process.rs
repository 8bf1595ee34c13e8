//! Running other programs. No local shell is ever involved.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a command that reports its own failures.
pub fn succeeds(command: &mut Command) -> Result<bool> {
    Ok(command.status().with_context(|| format_spawn_error(command))?.success())
}

/// Runs a command that must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format_spawn_error(command))?;
    check_status(command, status)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format_spawn_error(command))?;
    check_status(command, output.status)?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Runs a command, passing its standard output on and showing each line to `observe`.
pub fn watch(command: &mut Command, mut observe: impl FnMut(&str)) -> Result<ExitStatus> {
    let mut child =
        command.stdout(Stdio::piped()).spawn().with_context(|| format_spawn_error(command))?;
    let output = BufReader::new(child.stdout.take().context("the output is not piped")?);
    let forwarded = output.split(b'\n').try_for_each(|line| {
        let line = String::from_utf8_lossy(&line?).into_owned();
        observe(line.trim_end());
        writeln!(std::io::stdout(), "{line}")
    });
    let status = child.wait()?;
    forwarded.context("cannot pass the output on")?;
    Ok(status)
}

/// Joins words into a line that a POSIX shell splits into the same words.
pub fn quote(words: impl IntoIterator<Item: AsRef<str>>) -> Result<String> {
    let words: Vec<_> = words.into_iter().collect();
    Ok(shlex::try_join(words.iter().map(AsRef::as_ref))?)
}

fn check_status(command: &Command, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "{} failed ({status})", command.get_program().display());
    Ok(())
}

fn format_spawn_error(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}
