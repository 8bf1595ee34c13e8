//! Operations among several devices.

use std::any::Any;
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::{Device, Region, Stream};
use crate::backend::descriptors::Reduction;
use crate::basics::{DType, Result};

/// A communicator to create.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Setup<'a> {
    /// From [`Device::communicator_id`], perhaps in another process.
    pub id: &'a [u8],
    /// The number of ranks in all.
    pub ranks: usize,
    /// The rank of the first member. The others follow on from it.
    pub first_rank: usize,
    /// The devices that it drives, all different: either one, or one for every rank.
    pub members: &'a [&'a dyn Device],
    /// How long joining may take.
    pub join_timeout: Duration,
    /// How long any of its methods may wait for other ranks.
    pub timeout: Duration,
}

/// One rank's part in an operation.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Call<'a> {
    /// What to do.
    pub op: Op,
    /// The index of the device in [`Setup::members`].
    pub member: usize,
    /// A stream of that device. Within one group, each member has one stream.
    pub stream: &'a dyn Stream,
    /// The element type. Reductions are never of 16-bit integers, and averages are of floats.
    pub dtype: DType,
    /// The elements that each rank sends or receives: those of the smaller buffer.
    ///
    /// Unlike other work this may be empty, so that a checking backend can match it with the other
    /// ranks' calls. Others skip it.
    pub count: usize,
    /// What it reads. Empty for a receive, and for a broadcast on any rank but the root.
    pub source: Region,
    /// What it writes. Empty for a send, and for a broadcast on the root.
    ///
    /// If the two overlap, they are equal, or the smaller is this rank's share of the larger.
    pub destination: Region,
    /// The user's call.
    pub site: &'static Location<'static>,
}

/// The kinds of [`Call`]. [`CollectiveGroup`](crate::CollectiveGroup) says what each does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// An all-reduce.
    AllReduce(Reduction),
    /// An all-gather.
    AllGather,
    /// A reduce-scatter.
    ReduceScatter(Reduction),
    /// A broadcast from this rank.
    Broadcast(usize),
    /// A send to this rank.
    Send(usize),
    /// A receive from this rank.
    Receive(usize),
}

/// The ranks of a communicator that one [`Setup`] created.
///
/// It may outlive some of its members' [`Device`]s, so it keeps alive what it needs of them.
///
/// # Safety
///
/// See [what a backend guarantees](super#what-a-backend-guarantees). Each `unsafe fn` needs [what
/// the core guarantees](super#what-the-core-guarantees).
#[allow(clippy::missing_safety_doc, reason = "stated once, on the trait")]
pub unsafe trait Communicator: Any + Send + Sync {
    /// Enqueues `calls` as one group: they make progress together, whatever their order. The core
    /// has matched the members' calls with each other, and runs one group at a time.
    ///
    /// It may wait for other ranks to connect, until the timeout or an [`abort`](Self::abort). If it
    /// fails, it leaves the pending calls as they are: the core warns their readers, and then aborts.
    /// Until that abort has returned, these calls may still reach their streams.
    unsafe fn run(&self, calls: &[Call<'_>]) -> Result<()>;

    /// Reports a failure that happened in the background, such as the loss of another rank.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Makes the pending calls end without their results, so that their streams go on. Later groups
    /// fail. It may be called during [`run`](Self::run), and more than once.
    ///
    /// Once it has returned, nothing more reaches the streams, unless it says that their devices are
    /// lost.
    unsafe fn abort(&self) -> Result<()>;
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllReduce(reduction) => write!(f, "all-reduce ({reduction:?})"),
            Self::AllGather => f.write_str("all-gather"),
            Self::ReduceScatter(reduction) => write!(f, "reduce-scatter ({reduction:?})"),
            Self::Broadcast(root) => write!(f, "broadcast from rank {root}"),
            Self::Send(to) => write!(f, "send to rank {to}"),
            Self::Receive(from) => write!(f, "receive from rank {from}"),
        }
    }
}

impl fmt::Debug for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self.first_rank..self.first_rank + self.members.len();
        write!(f, "Setup(ranks {members:?} of {})", self.ranks)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({} of {} {} by member {})", self.op, self.count, self.dtype, self.member)
    }
}
