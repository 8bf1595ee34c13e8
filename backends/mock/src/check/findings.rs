//! Findings that no wait has returned to the program yet, and warnings.

use std::io::Write;

use corral_core::{Error, ErrorKind, Result};

use super::Position;
use crate::builder::SEED_VARIABLE;

/// Bounds memory use when a bug repeats. Beyond this count, only each queue's first finding is
/// kept.
const MAX_KEPT: usize = 256;
const MAX_SHOWN: usize = 4;

struct Finding {
    /// `None` once the core holds it for a later wait.
    position: Option<Position>,
    text: String,
    is_printed: bool,
}

pub(crate) struct Findings {
    undelivered: Vec<Finding>,
    /// The first [`MAX_KEPT`].
    pub warnings: Vec<String>,
    seed: Option<u64>,
}

/// Unlike `eprintln!`, this does not panic if stderr is closed.
pub(crate) fn print_to_stderr(text: &str) {
    _ = std::io::stderr().write_all(format!("corral mock: {text}\n").as_bytes());
}

impl Findings {
    pub fn new(seed: Option<u64>) -> Self {
        Self { undelivered: Vec::new(), warnings: Vec::new(), seed }
    }

    /// Returns whether the warning is new.
    pub fn add_warning(&mut self, text: &str) -> bool {
        let is_new = !self.warnings.iter().any(|existing| existing == text);
        if is_new && self.warnings.len() < MAX_KEPT {
            self.warnings.push(text.into());
        }
        is_new
    }

    /// Keeps `text` for the first wait that covers `position`.
    pub fn add(&mut self, position: Position, text: String) {
        let is_on_queue = |finding: &&Finding| {
            finding.position.is_some_and(|other| other.queue == position.queue)
        };
        let is_full = self.undelivered.len() >= MAX_KEPT;
        if !self
            .undelivered
            .iter()
            .filter(is_on_queue)
            .any(|existing| is_full || existing.text == text)
        {
            self.undelivered.push(Finding { position: Some(position), text, is_printed: false });
        }
    }

    /// Tracks an error that the core deferred to a later wait.
    pub fn mark_deferred(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Finding && self.undelivered.len() < 2 * MAX_KEPT {
            self.undelivered.push(Finding {
                position: None,
                text: error.to_string(),
                is_printed: false,
            });
        }
    }

    pub fn mark_delivered(&mut self, error: &Error) {
        let text = error.to_string();
        self.undelivered.retain(|finding| finding.position.is_some() || finding.text != text);
    }

    /// Removes the findings for which `is_due` holds, and returns them as one error.
    pub fn take(&mut self, is_due: impl Fn(Position) -> bool) -> Result<()> {
        let findings =
            self.undelivered.extract_if(.., |finding| finding.position.is_some_and(&is_due));
        let texts = findings.map(|finding| finding.text).collect();
        self.report(texts)
    }

    /// Prints all undelivered findings, and returns them as one error.
    pub fn take_all(&mut self) -> Result<()> {
        self.print_undelivered();
        let texts = self.undelivered.drain(..).map(|finding| finding.text).collect();
        self.report(texts)
    }

    /// Prints each undelivered finding that has not been printed yet.
    pub fn print_undelivered(&mut self) {
        let new = self.undelivered.iter_mut().filter_map(|finding| {
            (!std::mem::replace(&mut finding.is_printed, true)).then(|| finding.text.clone())
        });
        let texts = new.collect();
        if let Err(error) = self.report(texts) {
            print_to_stderr(&format!("no wait returned this finding: {error}"));
        }
    }

    pub fn report(&self, mut texts: Vec<String>) -> Result<()> {
        if texts.is_empty() {
            return Ok(());
        }
        if texts.len() > MAX_SHOWN {
            let omitted_count = texts.len() - MAX_SHOWN;
            texts.truncate(MAX_SHOWN);
            texts.push(format!("and {omitted_count} more"));
        }
        // A deferred finding has this line already.
        let hint = self.seed.map(|seed| format!("to repeat this run, set {SEED_VARIABLE}={seed}"));
        let hint = hint.filter(|hint| !texts.last().is_some_and(|last| last.ends_with(hint)));
        texts.extend(hint);
        Err(Error::new(ErrorKind::Finding, texts.join("\n")))
    }
}

impl Drop for Findings {
    fn drop(&mut self) {
        self.print_undelivered();
    }
}
