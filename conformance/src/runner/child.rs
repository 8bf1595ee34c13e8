//! The parent's side of a worker: every request ends in an outcome, even after a crash or a hang.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::protocol::{MARKER, Reply, Request, WORKER_VARIABLE};
use crate::case::{Helper, Outcome, Stop};
use crate::options::Settings;

const MAX_OUTPUT_LINES: usize = 40;
const MAX_LINE_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

/// A worker process, killed on drop.
#[derive(Debug)]
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
    /// The last lines that it printed since the last request.
    output: VecDeque<String>,
    echo: bool,
    timeout: Duration,
}

enum Event {
    Reply(Reply),
    Exit(ExitStatus),
    Timeout,
}

impl Child {
    pub fn spawn(
        settings: &Settings,
        variables: &[(&str, &OsStr)],
        echo: bool,
    ) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let process = Command::new(std::env::current_exe()?)
            .env(WORKER_VARIABLE, serde_json::to_string(settings)?)
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::sync_channel(256);
        std::thread::spawn(move || {
            let mut reader = BufReader::new(reader);
            let mut line = Vec::new();
            while (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).unwrap_or(0) > 0
                && sender.send(String::from_utf8_lossy(&line).trim_end().to_owned()).is_ok()
            {
                line.clear();
            }
        });
        Ok(Self { process, lines, output: VecDeque::new(), echo, timeout: settings.timeout })
    }

    pub fn send(&mut self, request: &Request) {
        self.output.clear();
        let json = serde_json::to_string(request).expect("requests are plain data");
        if let Some(stdin) = &mut self.process.stdin {
            // A child that cannot be written to has died, which the wait for its answer reports.
            _ = stdin.write_all(format!("{json}\n").as_bytes());
        }
    }

    pub fn request_helper(&mut self, helper: Helper, input: &[&[u8]]) {
        let input = input.iter().map(|bytes| bytes.to_vec()).collect();
        self.send(&Request::Help { name: helper.name.into(), input });
    }

    /// Waits for the answer to a request. Other replies go to `on_progress`, and restart the timeout.
    pub fn wait_for_outcome(&mut self, mut on_progress: impl FnMut(Reply)) -> Outcome {
        let mut replay = String::new();
        let failure = loop {
            match self.wait_for_event() {
                Event::Reply(Reply::Finished(Err(Stop::Failed(failure)))) => break failure,
                Event::Reply(Reply::Finished(outcome)) => return outcome,
                Event::Reply(reply) => {
                    if let Reply::Trying { command, .. } = &reply {
                        replay = format!("\n\nTo replay the input:\n{command}");
                    }
                    on_progress(reply);
                }
                Event::Exit(status) => break format!("the process died ({status}){replay}"),
                Event::Timeout => break format!("hung: no progress in {:?}{replay}", self.timeout),
            }
        };
        Err(self.make_failure(failure))
    }

    /// Waits for a helper to pass, and then to exit cleanly.
    pub fn finish(mut self) -> Outcome {
        self.wait_for_outcome(drop)?;
        self.shut_down()
    }

    /// Tells an idle child to exit, and checks that it does so cleanly.
    pub fn shut_down(mut self) -> Outcome {
        drop(self.process.stdin.take());
        self.expect_clean_exit()
    }

    /// Waits for the child to exit with success, with no further reply.
    pub fn expect_clean_exit(mut self) -> Outcome {
        let failure = match self.wait_for_event() {
            Event::Exit(status) if status.success() => return Ok(()),
            Event::Exit(status) => format!("the process died while exiting ({status})"),
            Event::Reply(Reply::Finished(Err(Stop::Failed(failure)))) => failure,
            Event::Reply(reply) => {
                format!("expected the process to exit, but it replied {reply:?}")
            }
            Event::Timeout => format!("hung: the process did not exit in {:?}", self.timeout),
        };
        Err(self.make_failure(failure))
    }

    fn wait_for_event(&mut self) -> Event {
        let start = Instant::now();
        while start.elapsed() < self.timeout {
            // End of file and exit are independent, since the child's children share the pipe.
            let exit = self.process.try_wait().ok().flatten();
            match (
                self.lines.recv_timeout(if exit.is_some() {
                    20 * POLL_INTERVAL
                } else {
                    POLL_INTERVAL
                }),
                exit,
            ) {
                (Ok(line), _) => {
                    if let Some(reply) = self.parse_line(&line) {
                        return Event::Reply(reply);
                    }
                }
                (Err(_), Some(status)) => return Event::Exit(status),
                (Err(RecvTimeoutError::Disconnected), None) => std::thread::sleep(POLL_INTERVAL),
                (Err(RecvTimeoutError::Timeout), None) => {}
            }
        }
        Event::Timeout
    }

    fn parse_line(&mut self, line: &str) -> Option<Reply> {
        let parsed = line.split_once(MARKER);
        let parsed = parsed.and_then(|(text, json)| Some((text, serde_json::from_str(json).ok()?)));
        let (text, reply) = parsed.unzip();
        let text = text.unwrap_or(line);
        if self.echo && !text.is_empty() {
            eprintln!("{text}");
        } else if !text.is_empty() {
            if self.output.len() == MAX_OUTPUT_LINES {
                self.output.pop_front();
            }
            self.output.push_back(text.chars().take(500).collect());
        }
        reply
    }

    fn make_failure(&mut self, mut message: String) -> Stop {
        if !self.output.is_empty() {
            message += "\n\nThe process printed:\n";
            message += &self.output.make_contiguous().join("\n");
        }
        Stop::Failed(message)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        // A process that is stuck inside a GPU's kernel driver cannot be killed, so the wait is bounded.
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) && start.elapsed() < KILL_TIMEOUT {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
