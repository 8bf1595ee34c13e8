//! The child's side: it opens the device once, and handles requests.

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};

use super::protocol::{Reply, Request, WORKER_VARIABLE};
use crate::case::{Case, Outcome, Stop, catch_panic};
use crate::context::{Context, Devices};
use crate::options::Settings;
use crate::report::Subject;
use crate::{Suite, cases};

static PENDING_REQUEST_COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn is_worker_process() -> bool {
    std::env::var_os(WORKER_VARIABLE).is_some()
}

pub fn serve_requests(suite: &Suite) -> ExitCode {
    let text = std::env::var(WORKER_VARIABLE).unwrap_or_default();
    let Ok(settings) = serde_json::from_str(&text) else {
        eprintln!("error: {WORKER_VARIABLE} is for the suite's own use; unset it");
        return ExitCode::FAILURE;
    };
    let mut worker = Worker { suite, settings, cases: suite.collect_cases(), devices: None };
    for request in spawn_request_reader() {
        let outcome = catch_panic(|| worker.handle_request(request));
        PENDING_REQUEST_COUNT.fetch_sub(1, Ordering::SeqCst);
        Reply::Finished(outcome).send();
    }
    ExitCode::SUCCESS
}

/// Reads on another thread, so that a worker that hangs does not outlive its parent.
fn spawn_request_reader() -> Receiver<Request> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let lines = std::io::stdin().lines().map_while(Result::ok);
        for request in lines.map_while(|line| serde_json::from_str(&line).ok()) {
            PENDING_REQUEST_COUNT.fetch_add(1, Ordering::SeqCst);
            _ = sender.send(request);
        }
        if PENDING_REQUEST_COUNT.load(Ordering::SeqCst) > 0 {
            // SAFETY: `_exit` is always safe to call. It skips exit handlers, which may hang too.
            unsafe { libc::_exit(1) };
        }
    });
    receiver
}

struct Worker<'a> {
    suite: &'a Suite,
    settings: Settings,
    cases: Vec<Case>,
    devices: Option<Devices>,
}

impl Worker<'_> {
    fn handle_request(&mut self, request: Request) -> Outcome {
        let make_unknown_error = |name| {
            Stop::Failed(format!(
                "the worker has no case or helper {name}: was this program rebuilt?"
            ))
        };
        match request {
            Request::Describe => {
                let devices = get_or_open_devices(&mut self.devices, &self.settings)?;
                Reply::Described(Subject::of(&devices.first)).send();
                Ok(())
            }
            Request::Run { name } => {
                let case = self.cases.iter().find(|case| case.name == name);
                let case = case.ok_or_else(|| make_unknown_error(&name))?;
                let devices = get_or_open_devices(&mut self.devices, &self.settings)?;
                let cx = Context::new(case, &self.settings, devices)?;
                let outcome = cases::check_prerequisites(&cx).and_then(|()| (case.body)(&cx));
                drop(cx);
                if !matches!(outcome, Err(Stop::Failed(_))) {
                    devices.synchronize()?;
                }
                outcome
            }
            Request::Help { name, input } => {
                let helper = cases::HELPERS.iter().find(|helper| helper.name == name);
                (helper.ok_or_else(|| make_unknown_error(&name))?.body)(&self.settings, &input)
            }
            Request::RunOwn { name, backend, ordinal } => self
                .suite
                .own_cases
                .get(&name)
                .ok_or_else(|| make_unknown_error(&name))?
                .run(&backend, ordinal),
        }
    }
}

fn get_or_open_devices<'a>(
    devices: &'a mut Option<Devices>,
    settings: &Settings,
) -> Outcome<&'a Devices> {
    let open = || Devices::open(&settings.spec).map_err(|error| Stop::Failed(error.to_string()));
    let opened = devices.take().map_or_else(open, Ok)?;
    Ok(devices.insert(opened))
}
