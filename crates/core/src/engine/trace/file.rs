//! The trace file. It is complete JSON after every write, so a killed program leaves one that opens.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::event::Event;
use crate::basics::{Result, error};

/// The start of every trace, whatever its version.
const MAGIC: &str = r#"{"otherData":{"format":"corral-trace","#;
/// Written first, so that every later event can start with a comma.
const FIRST_EVENT: &str =
    r#"{"ph":"M","name":"process_name","pid":1,"tid":0,"args":{"name":"host"}}"#;
const TRAILER: &[u8] = b"\n]}\n";

pub(super) struct TraceFile {
    file: File,
    path: PathBuf,
    /// Where the trailer starts.
    end: u64,
    /// The first write error. Nothing is written after it.
    failure: Option<io::Error>,
}

impl TraceFile {
    /// Replaces the file only if it is empty or a trace.
    pub(super) fn create(path: &Path) -> Result<Self> {
        let make_error =
            |cause| error!(InvalidArgument, "cannot write a trace to {path:?}: {cause}");
        let mut options = File::options();
        // Opened for reading too, a named pipe does not block, and is refused below.
        options.read(true).write(true).create(true).truncate(false);
        let file = options.open(path).map_err(make_error)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(error!(Busy, "another process is writing a trace to {path:?}"));
        }
        let mut prefix = Vec::new();
        let length = file.metadata().map_err(make_error)?.len().min(MAGIC.len() as u64);
        (&file).take(length).read_to_end(&mut prefix).map_err(make_error)?;
        if !MAGIC.as_bytes().starts_with(&prefix) {
            return Err(make_error(io::Error::other(
                "it exists and is not a trace, so it is left unchanged",
            )));
        }
        file.set_len(0).map_err(make_error)?;
        let start_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let header = format!(
            "{MAGIC}\"version\":1,\"start_us\":{start_us}}},\"traceEvents\":[\n{FIRST_EVENT}"
        );
        let mut trace = Self { file, path: path.into(), end: 0, failure: None };
        trace.append(header.into()).map_err(make_error)?;
        Ok(trace)
    }

    fn append(&mut self, mut text: Vec<u8>) -> io::Result<()> {
        let end = self.end + text.len() as u64;
        text.extend(TRAILER);
        self.file.seek(SeekFrom::Start(self.end))?;
        self.file.write_all(&text)?;
        self.end = end;
        Ok(())
    }

    pub(super) fn write(&mut self, events: &[Event]) {
        if events.is_empty() || self.failure.is_some() {
            return;
        }
        let mut text = Vec::new();
        for event in events {
            _ = write!(text, ",\n{event}");
        }
        if let Err(failure) = self.append(text) {
            self.failure = Some(failure);
            // A full disk still has space for the trailer, so what was written stays readable.
            _ = self.file.set_len(self.end).and_then(|()| self.append(Vec::new()));
        }
    }

    pub(super) fn close(&mut self) -> Result<()> {
        _ = self.file.unlock();
        match self.failure.replace(io::ErrorKind::BrokenPipe.into()) {
            Some(cause) => Err(error!(Driver, "the trace in {:?} ends early: {cause}", self.path)),
            None => Ok(()),
        }
    }
}
