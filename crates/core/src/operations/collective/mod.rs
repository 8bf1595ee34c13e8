//! Operations among several devices, in one process or many.

mod agreement;
mod group;
mod id;
mod submit;
mod watchdog;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use self::group::CollectiveGroup;
pub use self::id::CommunicatorId;
use self::watchdog::Watchdog;
use crate::backend::collective::Setup;
use crate::basics::{Mutex, Result, ensure, error, process, rank};
use crate::engine::Frontier;
use crate::handles::Device;

const MAX_RANKS: usize = 1 << 20;

/// How to create a [`Communicator`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommunicatorOptions {
    /// How long a group may take, once its own streams have reached it. Past that, the communicator is
    /// aborted with [`Timeout`](crate::ErrorKind::Timeout). The default is ten minutes.
    pub timeout: Duration,
    /// How long to wait for all ranks to join. The default is ten minutes.
    pub join_timeout: Duration,
}

impl Default for CommunicatorOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(600), join_timeout: Duration::from_secs(600) }
    }
}

impl CommunicatorOptions {
    /// Sets the timeout of joining.
    #[must_use]
    pub fn with_join_timeout(mut self, timeout: Duration) -> Self {
        self.join_timeout = timeout;
        self
    }

    /// Sets the timeout of groups.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }
}

/// Devices that exchange data, each known by its *rank*. It needs
/// [`Capability::Collectives`](crate::Capability::Collectives).
///
/// A [local](Self::local) communicator drives every rank, and a [joined](Self::join) one drives one.
/// Clones are cheap, and are the same communicator.
///
/// ```
/// # use corral_gpu::{Communicator, Device, Reduction};
/// let devices = [Device::open("mock:0")?, Device::open("mock:1")?];
/// let streams = [devices[0].stream()?, devices[1].stream()?];
/// let gradients = [streams[0].upload(&[1.0f32, 2.0])?, streams[1].upload(&[10.0, 20.0])?];
///
/// let communicator = Communicator::local(&devices, &Default::default())?;
/// communicator.submit(|group| {
///     for (stream, gradient) in streams.iter().zip(&gradients) {
///         group.all_reduce(stream, gradient, gradient, Reduction::Sum)?;
///     }
///     Ok(())
/// })?;
/// assert_eq!(streams[1].download(&gradients[1])?, [11.0, 22.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Communicator(Arc<Shared>);

struct Shared {
    ranks: usize,
    first_rank: usize,
    /// Each member's latest group. Submitting requires this lock.
    latest: Mutex<Vec<Frontier>, rank::Communicator>,
    /// Only the destructor takes this.
    watchdog: Option<Arc<Watchdog>>,
    /// Declared last, so that the other fields drop before a device can start to close.
    devices: Vec<Device>,
}

impl Communicator {
    /// A communicator over `devices`, which are of one backend and take their ranks in that order.
    ///
    /// Each of its groups is one operation on all ranks, and follows the groups of other local
    /// communicators on its devices. So no order of submission can deadlock it.
    pub fn local(devices: &[Device], options: &CommunicatorOptions) -> Result<Self> {
        let first = devices.first();
        let first =
            first.ok_or_else(|| error!(InvalidArgument, "a communicator needs a device"))?;
        for (rank, device) in devices.iter().enumerate() {
            ensure!(
                device.context().shares_backend(first.context()),
                WrongDevice,
                "{first} and {device} are of different backends, so they cannot communicate"
            );
            if let Some(earlier) = devices[..rank].iter().position(|other| other == device) {
                return Err(error!(InvalidArgument, "{device} is both rank {earlier} and {rank}"));
            }
        }
        Self::create(devices, &CommunicatorId::new(first)?, 0, devices.len(), options)
    }

    /// Makes `device` rank `rank` of `ranks`, and blocks until all the others have joined with the
    /// same `id`, each from a process or thread of its own.
    ///
    /// Every rank must then submit the same collectives in the same order, and a receive for each
    /// send. Only the mock can check that: on a GPU, a mismatch gives arbitrary results or a timeout.
    pub fn join(
        device: &Device,
        id: &CommunicatorId,
        rank: usize,
        ranks: usize,
        options: &CommunicatorOptions,
    ) -> Result<Self> {
        ensure!(rank < ranks, InvalidArgument, "there is no rank {rank} among {ranks}");
        Self::create(std::slice::from_ref(device), id, rank, ranks, options)
    }

    fn create(
        devices: &[Device],
        id: &CommunicatorId,
        first_rank: usize,
        ranks: usize,
        &CommunicatorOptions { timeout, join_timeout }: &CommunicatorOptions,
    ) -> Result<Self> {
        ensure!(ranks <= MAX_RANKS, LimitExceeded, "{ranks} ranks are over the limit, {MAX_RANKS}");
        ensure!(!timeout.min(join_timeout).is_zero(), InvalidArgument, "a timeout cannot be zero");
        devices.iter().try_for_each(|device| device.context().health.check())?;
        let members: Vec<_> = devices.iter().map(|device| &*device.context().native).collect();
        let id = id.native_for(&devices[0])?;
        let setup = Setup { id, ranks, first_rank, members: &members, join_timeout, timeout };
        // SAFETY: the members are different devices of one backend, and the result is retired behind
        // its last group.
        let native = devices[0].context().call(|device| unsafe { device.join(&setup) });
        process::register_exit_and_fork_handlers();
        let watchdog = Some(Watchdog::new(native?, timeout, devices.len() < ranks));
        let latest = Mutex::new(vec![Frontier::default(); devices.len()]);
        Ok(Self(Arc::new(Shared { ranks, first_rank, latest, watchdog, devices: devices.into() })))
    }

    /// The total number of ranks.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    /// The ranks that it drives.
    pub fn local_ranks(&self) -> Range<usize> {
        self.0.first_rank..self.0.first_rank + self.0.devices.len()
    }

    /// The devices of those ranks.
    pub fn devices(&self) -> &[Device] {
        &self.0.devices
    }

    /// Submits the calls that `build` adds to a group, as one operation. They make progress together,
    /// so a send and a receive may come in either order. If `build` fails, nothing is submitted.
    ///
    /// The host does not wait for the devices, but the first group to use a link waits for the rank at
    /// its other end. Groups of one communicator run in order.
    ///
    /// If the communicator drives one rank, as a [joined](Self::join) one does, a group can be
    /// recorded. Each replay submits it again, on the replaying stream.
    pub fn submit(&self, build: impl FnOnce(&mut CollectiveGroup<'_>) -> Result<()>) -> Result<()> {
        let _span = tracing::trace_span!("collective").entered();
        let mut group = CollectiveGroup::new(self);
        build(&mut group)?;
        self.submit_calls(&group.finish()?)
    }

    /// Ends the pending groups without their results, so that their streams go on. What they were to
    /// write is arbitrary, so the next wait on each stream of their devices says so, and on each device
    /// that their data may have been transferred to. [`Device::synchronize`] says it once for all of a
    /// device's streams.
    ///
    /// The communicator then fails every group with [`Aborted`](crate::ErrorKind::Aborted). Its devices
    /// still work, and can join another.
    pub fn abort(&self) -> Result<()> {
        process::check_driver_allowed()?;
        self.watchdog().abort(error!(Aborted, "the communicator was aborted"))
    }

    /// Fails if the communicator has been aborted, with the cause: a timeout, another rank's failure,
    /// or [`abort`](Self::abort).
    pub fn check(&self) -> Result<()> {
        process::check_driver_allowed()?;
        self.watchdog().check()
    }

    fn watchdog(&self) -> &Arc<Watchdog> {
        self.0.watchdog.as_ref().expect("only the destructor takes the watchdog")
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let mut after = Frontier::default();
        self.latest.get_mut().iter().for_each(|latest| after.join(latest));
        // Every member's device keeps the watchdog until the groups complete: it must keep
        // enforcing their timeouts, and must not outlive any member's events.
        let Some(watchdog) = self.watchdog.take() else { return };
        for (device, watchdog) in
            self.devices.iter().zip(std::iter::repeat_n(watchdog, self.devices.len()))
        {
            device.context().retire(after.clone(), watchdog::Retired(watchdog));
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Communicator(ranks {:?} of {})", self.local_ranks(), self.ranks())
    }
}
