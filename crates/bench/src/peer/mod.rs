//! PyTorch and OpenBLAS, in a Python process that takes a sample when it is asked to.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

/// Why a group has nothing to be measured against here. It is skipped, and has no row.
#[derive(Debug)]
pub struct Skipped(pub String);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skipped {}

pub struct Peer {
    process: Child,
    responses: BufReader<ChildStdout>,
}

impl Peer {
    /// Sets up `work`, a function of `peer.py`, on the GPU of this ordinal.
    pub fn start(work: &str, ordinal: usize) -> Result<Self> {
        let mut process = Command::new("python3")
            .args(["-c", include_str!("peer.py"), work, &ordinal.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| Skipped(format!("cannot run python3: {error}")))?;
        let responses = BufReader::new(process.stdout.take().context("the output is not piped")?);
        let mut peer = Self { process, responses };
        let greeting = peer.read_response()?;
        match greeting.split_once(' ') {
            Some(("ready", name)) => eprintln!("{work} is measured against {name}"),
            Some(("missing", reason)) => bail!(Skipped(format!("python3: {reason}"))),
            _ => bail!("python3 answered {greeting:?}"),
        }
        Ok(peer)
    }

    /// The nanoseconds of one operation.
    pub fn take_sample(&mut self) -> Result<f64> {
        self.sample_of("")
    }

    /// The same, where the work has several operations.
    pub fn sample_of(&mut self, name: &str) -> Result<f64> {
        writeln!(self.process.stdin.as_ref().context("the input is not piped")?, "{name}")?;
        let response = self.read_response()?;
        response.parse().with_context(|| format!("python3 answered {response:?}"))
    }

    fn read_response(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.responses.read_line(&mut line)? > 0, "python3 stopped; its error is above");
        Ok(line.trim_end().to_owned())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // This closes its input first, which is what ends it.
        _ = self.process.wait();
    }
}
