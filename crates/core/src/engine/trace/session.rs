//! One trace, from its start to its stop.

use std::collections::HashMap;
use std::num::ParseIntError;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::describe::Description;
use super::event::{Event, HOST_PROCESS, Time};
use super::file::TraceFile;
use super::host::get_thread_track;
use super::track::Track;
use super::{RECORDING, STATE, interrupt, resolve};
use crate::basics::mutex::Mutex;
use crate::basics::{ErrorKind, Result, ensure, error, process, rank, unique_id};
use crate::engine::{Timeline, poll_until};

/// How often the file is written, and so how much a killed program loses.
const WRITE_PERIOD: Duration = Duration::from_millis(20);

/// Once this many events are buffered, the thread that adds one flushes them.
const MAX_UNWRITTEN: usize = 8192;

/// How long a trace that ends waits for work that is still running.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// One replay of a graph in this many runs node by node. That is several times slower.
const DEFAULT_REPLAY_PERIOD: u64 = 100;

/// Viewers take a stream whose number equals its device's for a main thread.
const FIRST_DEVICE: u64 = 1 << 20;

static CURRENT: Mutex<Option<Arc<Session>>, rank::Leaf> = Mutex::new(None);

pub(crate) struct Session {
    pub(super) id: u64,
    pub(super) replay_period: u64,
    origin: Instant,
    /// Held while times are read from the devices.
    resolve_lock: Mutex<(), rank::TraceResolve>,
    /// By the timeline's id.
    tracks: Mutex<HashMap<u64, Arc<Track>>, rank::TraceTracks>,
    devices: Mutex<Vec<String>, rank::TraceDevices>,
    file: Mutex<TraceFile, rank::TraceFile>,
    events: Mutex<Vec<Event>, rank::Leaf>,
}

fn get_replay_period() -> Result<u64> {
    let Some(value) = std::env::var_os("CORRAL_TRACE_REPLAYS") else {
        return Ok(DEFAULT_REPLAY_PERIOD);
    };
    value.to_string_lossy().trim().parse().map_err(|_: ParseIntError| {
        error!(InvalidArgument, "CORRAL_TRACE_REPLAYS is {value:?}, not a whole number")
    })
}

/// Starts the trace that `CORRAL_TRACE` asks for, once.
pub(crate) fn start_from_environment() -> Result<()> {
    static STARTED: OnceLock<Result<()>> = OnceLock::new();
    let start = || {
        let Some(mut path) = std::env::var_os("CORRAL_TRACE").filter(|path| !path.is_empty())
        else {
            return Ok(());
        };
        if Path::new(&path).is_dir() {
            // Process ids are reused.
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            path =
                Path::new(&path).join(format!("trace-{time}-{}.json", std::process::id())).into();
        }
        let started = match Session::start(path.as_ref()) {
            // The program has started one of its own.
            Err(_) if CURRENT.lock().is_some() => return Ok(()),
            // A child process inherits the variable.
            Err(error) if error.kind() == ErrorKind::Busy => {
                path.push(format!(".{}", std::process::id()));
                Session::start(path.as_ref()).map(drop)
            }
            started => started.map(drop),
        };
        started.inspect(|()| interrupt::install_handlers())
    };
    STARTED.get_or_init(|| start().map_err(|error| error.context("CORRAL_TRACE"))).clone()
}

/// Releases the events of a stream that has drained, even while the trace is being stopped.
pub(crate) fn close_stream_track(timeline: u64) {
    let Some(session) = CURRENT.lock().clone() else { return };
    session.resolve();
    let _resolve_guard = session.resolve_lock.lock();
    let track = session.tracks.lock().remove(&timeline);
    track.inspect(|track| *track.state.lock() = Default::default());
}

fn stop_at_exit() {
    // The exiting thread has lost its thread-local state, which drivers need.
    let stop = || Session::current().map_or(Ok(()), |session| session.stop());
    let stopping = super::is_on().then(|| std::thread::Builder::new().spawn(stop));
    if let Some(Ok(Ok(Err(error)))) = stopping.map(|spawned| spawned.map(|thread| thread.join())) {
        _ = std::io::Write::write_all(&mut std::io::stderr(), format!("{error}\n").as_bytes());
    }
}

impl Session {
    pub(crate) fn start(path: &Path) -> Result<Arc<Self>> {
        process::check_driver_allowed()?;
        let mut current = CURRENT.lock();
        ensure!(current.is_none(), Busy, "a trace is already being written");
        let session = Arc::new(Self {
            id: unique_id(),
            replay_period: get_replay_period()?,
            origin: Instant::now(),
            resolve_lock: Mutex::default(),
            tracks: Mutex::default(),
            devices: Mutex::default(),
            file: Mutex::new(TraceFile::create(path)?),
            events: Mutex::default(),
        });
        let weak = Arc::downgrade(&session);
        let writer = std::thread::Builder::new().name("corral-trace".into());
        writer.spawn(move || write_until_dropped(&weak)).map_err(|cause| {
            error!(Driver, "cannot start the thread that writes traces: {cause}")
        })?;
        process::set_exit_hook(stop_at_exit);
        STATE.fetch_or(RECORDING, Relaxed);
        Ok(current.insert(session).clone())
    }

    pub(super) fn current() -> Option<Arc<Self>> {
        let is_recording = STATE.load(Relaxed) & RECORDING != 0 && !process::is_forked();
        is_recording.then(|| CURRENT.lock().clone())?
    }

    /// Ends the trace, if it has not ended.
    pub(crate) fn stop(&self) -> Result<()> {
        if process::is_forked() {
            return Ok(());
        }
        let is_ending = CURRENT.lock().as_ref().is_some_and(|current| {
            current.id == self.id && STATE.fetch_and(!RECORDING, Relaxed) & RECORDING != 0
        });
        if !is_ending {
            return Ok(());
        }
        // In a host callback no driver may be asked, so what is pending stays untimed.
        if process::check_driver_allowed().is_ok() {
            let tracks = self.list_tracks();
            _ = poll_until(STOP_TIMEOUT, || Ok(tracks.iter().all(|track| track.has_drained())));
            self.resolve();
        }
        let _resolve_guard = self.resolve_lock.lock();
        let tracks = std::mem::take(&mut *self.tracks.lock());
        tracks.values().for_each(|track| resolve::mark_unfinished(self, track));
        self.add_events([Event::new_metadata("trace_end", (HOST_PROCESS, 0), String::new())]);
        self.flush();
        let closed = self.file.lock().close();
        *CURRENT.lock() = None;
        closed
    }

    pub(super) fn now(&self) -> Time {
        self.origin.elapsed().as_nanos() as Time
    }

    /// Calls no driver.
    pub(super) fn add_events(&self, new: impl IntoIterator<Item = Event>) {
        let mut events = self.events.lock();
        events.extend(new);
        if events.len() >= MAX_UNWRITTEN {
            drop(events);
            self.flush();
        }
    }

    /// Adds an instant on this thread's track, for an operation that has no times.
    pub(super) fn add_untimed(&self, description: &Description) {
        let mut args = description.to_args();
        args.push(("category", description.category.into()));
        let title = ("untimed", description.name.clone().into());
        self.add_events([Event::new_instant(title, get_thread_track(self), self.now(), args)]);
    }

    fn flush(&self) {
        let mut file = self.file.lock();
        let events = std::mem::take(&mut *self.events.lock());
        file.write(&events);
    }

    /// Adds the operations that are known to be complete.
    pub(super) fn resolve(&self) {
        let _resolve_guard = self.resolve_lock.lock();
        resolve::resolve_completed(self, &self.list_tracks());
    }

    fn list_tracks(&self) -> Vec<Arc<Track>> {
        self.tracks.lock().values().cloned().collect()
    }

    /// The process that stands for a device in the file.
    pub(super) fn get_process_id(&self, device: &str) -> u64 {
        let mut devices = self.devices.lock();
        let index = devices.iter().position(|name| name == device).unwrap_or(devices.len());
        let process = FIRST_DEVICE + index as u64;
        if index == devices.len() {
            devices.push(device.into());
            self.add_events([Event::new_metadata("process_name", (process, 0), device.into())]);
        }
        process
    }

    pub(super) fn find_track(&self, timeline: u64) -> Option<Arc<Track>> {
        self.tracks.lock().get(&timeline).cloned()
    }

    pub(super) fn get_or_create_track(&self, timeline: &Timeline) -> Arc<Track> {
        let new = || {
            let id = (self.get_process_id(&timeline.device_name), timeline.id);
            self.add_events([Event::new_metadata(
                "thread_name",
                id,
                format!("stream {}", timeline.id),
            )]);
            Arc::new(Track::new(id, timeline.clone()))
        };
        self.tracks.lock().entry(timeline.id).or_insert_with(new).clone()
    }
}

fn write_until_dropped(session: &Weak<Session>) {
    loop {
        std::thread::sleep(WRITE_PERIOD);
        let Some(session) = session.upgrade() else { return };
        if let Some(signal) = interrupt::get_pending_signal() {
            _ = process::run_unless_exiting(|| session.stop());
            interrupt::terminate(signal);
        }
        process::run_unless_exiting(|| session.resolve());
        session.flush();
    }
}
