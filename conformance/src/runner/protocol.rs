//! The messages between a process and its child, each one line of JSON.
//!
//! Replies share a pipe with whatever cases and drivers print, so that output stays with its case.

use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::case::Outcome;
use crate::report::Subject;

/// Makes a process a worker, and holds its settings.
pub const WORKER_VARIABLE: &str = "CORRAL_CONFORMANCE_WORKER";

/// The prefix of a reply.
pub const MARKER: &str = "\u{1e}corral-conformance ";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Describe,
    Run { name: String },
    Help { name: String, input: Vec<Vec<u8>> },
    RunOwn { name: String, backend: String, ordinal: usize },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Described(Subject),
    /// A generated case starts on an input, which this command replays.
    Trying {
        index: u32,
        total: u32,
        command: String,
    },
    /// A generated program of this many operations gave the right result.
    Verified {
        operations: u64,
    },
    /// A helper has reached the point that its case waits for.
    Ready,
    /// The last reply to every request.
    Finished(Outcome),
}

impl Reply {
    pub fn send(&self) {
        let json = serde_json::to_string(self).expect("replies are plain data");
        // If the parent has exited, the request reader ends this process.
        _ = std::io::stdout().lock().write_all(format!("{MARKER}{json}\n").as_bytes());
    }
}
