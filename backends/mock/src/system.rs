//! All the state of one mock, behind one lock. No user code runs or is dropped under it.

use std::collections::BTreeSet;
use std::panic::RefUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use corral_core::{Error, Result, backend};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::calls::Calls;
use crate::check::{Clock, Findings, History, Position};
use crate::closure::Closure;
use crate::collective::Worlds;
use crate::engine::{Scheduler, Step, Workers};
use crate::memory::AddressSpace;
use crate::operation::is_in_callback;
use crate::waves::Comparison;
use crate::{Builder, Call};

pub(crate) struct System {
    pub config: Builder,
    state: Mutex<State>,
    /// Wakes idle workers.
    pub work: Condvar,
    /// Wakes waiting host threads.
    pub progress: Condvar,
    pub corrupt_peer_copies: AtomicBool,
    pub worlds: Worlds,
    /// Records each launch during [`Builder::compare_waves`].
    pub comparison: OnceLock<Arc<Mutex<Comparison>>>,
    live: [AtomicUsize; Kind::ALL.len()],
    this: Weak<Self>,
}

pub(crate) struct State {
    pub scheduler: Scheduler,
    pub workers: Workers,
    /// What each sleeping host thread waits for; `None` is any progress.
    pub waiters: Vec<Option<Position>>,
    pub memory: AddressSpace,
    /// The vector clock of the work that the host knows to be complete.
    pub host: Clock,
    pub history: History,
    pub findings: Findings,
    pub calls: Calls,
    /// Peer access that is on, as (from, to).
    pub peers: BTreeSet<(usize, usize)>,
    /// Rust kernels that are being loaded, by the id in their image.
    pub closures: Vec<(u64, Closure)>,
    lost: Vec<Option<Error>>,
    /// The steps that lost devices never ran. They own user code, so they are dropped with the
    /// system.
    abandoned: Vec<Step>,
}

// No user code runs under the locks, so a panic in user code cannot leave the state inconsistent.
impl RefUnwindSafe for System {}

impl System {
    pub fn new(config: Builder) -> Arc<Self> {
        let state = State {
            scheduler: Scheduler::new(config.schedule),
            workers: Workers::default(),
            waiters: Vec::new(),
            memory: AddressSpace::default(),
            host: Clock::default(),
            history: History::default(),
            findings: Findings::new(config.seed()),
            calls: Calls::default(),
            peers: BTreeSet::new(),
            closures: Vec::new(),
            lost: vec![None; config.devices.len()],
            abandoned: Vec::new(),
        };
        let system = Arc::new_cyclic(|this| Self {
            config,
            state: Mutex::new(state),
            work: Condvar::new(),
            progress: Condvar::new(),
            corrupt_peer_copies: AtomicBool::new(false),
            worlds: Worlds::default(),
            comparison: OnceLock::new(),
            live: Default::default(),
            this: this.clone(),
        });
        crate::exit::register(&system);
        system
    }

    pub fn to_arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a system is only ever reached through its Arc")
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Begins a call on a device.
    pub fn enter(&self, call: Call, device: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        state.begin_call(call, device, None)?;
        Ok(state)
    }

    /// Begins a call on a stream.
    pub fn enter_queue(&self, call: Call, queue: usize) -> Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        let queue = &mut state.scheduler.queues[queue];
        let device = queue.device;
        let stream = queue.stream;
        if let Some(capture) = &mut queue.capture
            && matches!(call, Call::Record | Call::Wait | Call::Synchronize | Call::Replay)
        {
            capture.invalidated = true;
            fail!(Capture, "a {call:?} call on stream {stream} invalidated its capture");
        }
        state.begin_call(call, device, Some(stream))?;
        Ok(state)
    }

    pub fn should_corrupt(&self, copy: &backend::Copy) -> bool {
        matches!((copy.source.device, copy.destination.device), (Some(a), Some(b)) if a != b)
            && self.corrupt_peer_copies.load(Ordering::Relaxed)
    }

    pub fn live_objects(&self) -> impl Iterator<Item = (Kind, usize)> {
        Kind::ALL.into_iter().map(|kind| (kind, self.live[kind as usize].load(Ordering::Acquire)))
    }
}

impl State {
    fn begin_call(&mut self, call: Call, device: usize, stream: Option<usize>) -> Result<()> {
        ensure!(!is_in_callback(), Callback, "a host callback made a {call:?} call to the driver");
        if let Some(error) = &self.lost[device] {
            return Err(error.clone());
        }
        self.calls.begin_call(call, device, stream)
    }

    pub fn can_access(&self, from: usize, to: usize) -> bool {
        from == to || self.peers.contains(&(from, to))
    }

    pub fn get_loss_error(&self, queue: usize) -> Option<&Error> {
        self.lost[self.scheduler.queues[queue].device].as_ref()
    }

    /// Fails `device` permanently. Its queued work, callbacks too, never runs.
    pub fn mark_lost(&mut self, device: usize, error: &Error) {
        self.lost[device].get_or_insert_with(|| error.clone());
        for queue in self.scheduler.queues.iter_mut().filter(|queue| queue.device == device) {
            self.abandoned.extend(queue.steps.drain(..));
        }
    }

    /// A device whose stream waits for work that will never run is lost too.
    pub fn propagate_loss(&mut self) {
        while self.lost.iter().any(Option::is_some) {
            let blocked = self.scheduler.busy_queues().find_map(|queue| {
                let other = self.scheduler.find_dependency(queue)?;
                Some((queue.device, self.get_loss_error(other.queue)?.clone()))
            });
            let Some((device, error)) = blocked else { return };
            self.mark_lost(device, &error);
        }
    }
}

/// The kinds of driver object that leak checking counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Device,
    Allocation,
    Stream,
    Event,
    Module,
    Graph,
    Library,
    Communicator,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Device,
        Self::Allocation,
        Self::Stream,
        Self::Event,
        Self::Module,
        Self::Graph,
        Self::Library,
        Self::Communicator,
    ];
}

/// A driver object's link to its system, which counts it as live.
pub(crate) struct Object {
    pub system: Arc<System>,
    pub device: usize,
    kind: Kind,
}

impl Object {
    pub fn new(system: Arc<System>, device: usize, kind: Kind) -> Self {
        system.live[kind as usize].fetch_add(1, Ordering::Relaxed);
        Self { system, device, kind }
    }

    /// Another object of the same device.
    pub fn create_child(&self, kind: Kind) -> Self {
        Self::new(self.system.clone(), self.device, kind)
    }

    pub fn enter(&self, call: Call) -> Result<MutexGuard<'_, State>> {
        self.system.enter(call, self.device)
    }

    pub fn require(&self, capability: corral_core::Capability) -> Result<()> {
        if self.system.config.supports(self.device, capability) {
            Ok(())
        } else {
            Err(Error::unsupported(format_args!("{capability:?}")))
        }
    }

    pub fn require_same_system(&self, other: &Self) -> Result<()> {
        let kind = other.kind;
        ensure!(
            Arc::ptr_eq(&self.system, &other.system),
            WrongDevice,
            "another mock made this {kind:?}"
        );
        Ok(())
    }

    pub fn require_same_device(&self, other: &Self) -> Result<()> {
        self.require_same_system(other)?;
        let kind = other.kind;
        let device = self.device;
        let other_device = other.device;
        ensure!(
            device == other_device,
            WrongDevice,
            "this {kind:?} is of mock:{other_device}, not mock:{device}"
        );
        Ok(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let live_count = self.system.live[self.kind as usize].fetch_sub(1, Ordering::Release) - 1;
        // After the last device is closed, no wait can return these findings.
        if matches!(self.kind, Kind::Device) && live_count == 0 {
            self.system.lock().findings.print_undelivered();
        }
    }
}
