//! The calls of one submission, each checked as it is added.

use std::fmt;
use std::panic::Location;

use super::{Communicator, agreement};
use crate::backend::collective::Op;
use crate::backend::descriptors::Reduction;
use crate::basics::{DType, Result, Site, ensure, error};
use crate::engine::{Span, Use};
use crate::handles::{DynBuffer, Stream};

/// The vendors' libraries have a limit of this order.
const MAX_CALLS_PER_RANK: usize = 2048;

/// Calls that [`Communicator::submit`] will submit together.
///
/// Each is made by the rank of its stream's device, on memory of that device. A rank uses one stream
/// for the whole group, and makes at most 2,048 calls. They run side by side, so none may write what
/// another touches.
pub struct CollectiveGroup<'a> {
    communicator: &'a Communicator,
    /// By member.
    calls_by_rank: Vec<Option<RankCalls>>,
}

/// One rank's part in a group.
pub(super) struct RankCalls {
    pub(super) member: usize,
    pub(super) rank: usize,
    pub(super) stream: Stream,
    pub(super) calls: Vec<Call>,
}

pub(super) struct Call {
    pub(super) op: Op,
    pub(super) dtype: DType,
    pub(super) count: usize,
    pub(super) source: Option<Span>,
    pub(super) destination: Option<Span>,
    pub(super) site: Site,
}

impl Call {
    pub(super) fn uses(&self) -> impl Iterator<Item = Use<'_>> {
        self.source.iter().map(Span::read).chain(self.destination.iter().map(Span::write))
    }

    pub(super) fn is_in_place(&self) -> bool {
        matches!((&self.source, &self.destination), (Some(a), Some(b)) if a.region().overlaps(&b.region()))
    }
}

impl<'a> CollectiveGroup<'a> {
    pub(super) fn new(communicator: &'a Communicator) -> Self {
        Self { communicator, calls_by_rank: communicator.devices().iter().map(|_| None).collect() }
    }

    /// Gives every rank's `destination` the reduction of all ranks' `source`, element by element. The
    /// two may be the same view. There is no reduction of 16-bit integers.
    #[track_caller]
    pub fn all_reduce(
        &mut self,
        stream: &Stream,
        source: impl Into<DynBuffer>,
        destination: impl Into<DynBuffer>,
        reduction: Reduction,
    ) -> Result<()> {
        self.add(stream, Op::AllReduce(reduction), Some(source.into()), Some(destination.into()))
    }

    /// Gives every rank's `destination` all ranks' `source`, one after another in order of rank.
    /// `source` may be this rank's share of `destination`.
    #[track_caller]
    pub fn all_gather(
        &mut self,
        stream: &Stream,
        source: impl Into<DynBuffer>,
        destination: impl Into<DynBuffer>,
    ) -> Result<()> {
        self.add(stream, Op::AllGather, Some(source.into()), Some(destination.into()))
    }

    /// Reduces all ranks' `source`, cuts the result into equal shares, and gives each rank's
    /// `destination` its own. `destination` may be this rank's share of `source`.
    #[track_caller]
    pub fn reduce_scatter(
        &mut self,
        stream: &Stream,
        source: impl Into<DynBuffer>,
        destination: impl Into<DynBuffer>,
        reduction: Reduction,
    ) -> Result<()> {
        let op = Op::ReduceScatter(reduction);
        self.add(stream, op, Some(source.into()), Some(destination.into()))
    }

    /// Copies the `buffer` of rank `root` into every other rank's.
    #[track_caller]
    pub fn broadcast(
        &mut self,
        stream: &Stream,
        buffer: impl Into<DynBuffer>,
        root: usize,
    ) -> Result<()> {
        let op = Op::Broadcast(root);
        let buffer = Some(buffer.into());
        if self.communicator.local_ranks().start + self.find_member(stream)? == root {
            self.add(stream, op, buffer, None)
        } else {
            self.add(stream, op, None, buffer)
        }
    }

    /// Sends `source` to rank `to`. Its stream stalls until that rank receives it.
    #[track_caller]
    pub fn send(&mut self, stream: &Stream, source: impl Into<DynBuffer>, to: usize) -> Result<()> {
        self.add(stream, Op::Send(to), Some(source.into()), None)
    }

    /// Receives the next send from rank `from`, which must be of the same type and length.
    #[track_caller]
    pub fn receive(
        &mut self,
        stream: &Stream,
        destination: impl Into<DynBuffer>,
        from: usize,
    ) -> Result<()> {
        self.add(stream, Op::Receive(from), None, Some(destination.into()))
    }

    fn find_member(&self, stream: &Stream) -> Result<usize> {
        let devices = self.communicator.devices();
        let device = stream.device();
        devices.iter().position(|member| member == device).ok_or_else(|| {
            error!(
                WrongDevice,
                "the stream is on {device}, but the communicator drives {devices:?}"
            )
        })
    }

    #[track_caller]
    fn add(
        &mut self,
        stream: &Stream,
        op: Op,
        source: Option<DynBuffer>,
        destination: Option<DynBuffer>,
    ) -> Result<()> {
        let local_rank_count = self.communicator.devices().len();
        ensure!(
            stream.recorder.is_none() || local_rank_count == 1,
            Capture,
            "a graph runs on one device, so it cannot record a group of a communicator that drives \
             {local_rank_count}; give each rank its own, with Communicator::join"
        );
        let member = self.find_member(stream)?;
        let ranks = self.communicator.ranks();
        let rank = self.communicator.local_ranks().start + member;
        let call =
            validate_call(stream, op, [source, destination], (rank, ranks), Location::caller())
                .map_err(|error| error.context(format_args!("{op} on rank {rank}")))?;
        let rank_calls = self.calls_by_rank[member].get_or_insert_with(|| RankCalls {
            member,
            rank,
            stream: stream.clone(),
            calls: Vec::new(),
        });
        ensure!(
            rank_calls.stream == *stream
                && rank_calls.stream.recorder.is_some() == stream.recorder.is_some(),
            InvalidArgument,
            "rank {rank} uses both {:?} and {stream:?} in one group",
            rank_calls.stream
        );
        ensure!(
            rank_calls.calls.len() < MAX_CALLS_PER_RANK,
            LimitExceeded,
            "rank {rank} already has {MAX_CALLS_PER_RANK} calls in this group, which is the limit"
        );
        rank_calls.calls.push(call);
        Ok(())
    }

    /// Returns each rank's calls, after checking that they are consistent.
    pub(super) fn finish(self) -> Result<Vec<RankCalls>> {
        let calls_by_rank: Vec<_> = self.calls_by_rank.into_iter().flatten().collect();
        agreement::check_ranks_match(&calls_by_rank, self.communicator.local_ranks())?;
        calls_by_rank.iter().try_for_each(agreement::check_no_overlap)?;
        Ok(calls_by_rank)
    }
}

fn validate_call(
    stream: &Stream,
    op: Op,
    buffers: [Option<DynBuffer>; 2],
    (rank, ranks): (usize, usize),
    site: Site,
) -> Result<Call> {
    let smaller = buffers.iter().flatten().min_by_key(|buffer| buffer.len());
    let (dtype, count) =
        smaller.map(|buffer| (buffer.dtype(), buffer.len())).expect("a call has a buffer");
    for buffer in buffers.iter().flatten() {
        let span = &buffer.bytes().span;
        stream.device().context().check_same_device("a buffer", span.context())?;
        ensure!(!span.is_pinned(), InvalidArgument, "{span} are pinned, not device memory");
        let buffer_dtype = buffer.dtype();
        ensure!(
            buffer_dtype == dtype,
            InvalidArgument,
            "one buffer holds {dtype}, and the other {buffer_dtype}"
        );
    }
    match op {
        Op::Broadcast(other) | Op::Send(other) | Op::Receive(other) => {
            ensure!(other < ranks, InvalidArgument, "there is no rank {other} among {ranks}");
        }
        Op::AllReduce(reduction) | Op::ReduceScatter(reduction) => {
            ensure!(
                !dtype.is_fp8()
                    && (dtype.is_float() || (dtype.size() != 2 && reduction != Reduction::Average)),
                Unsupported,
                "collective libraries have no portable {reduction:?} of {dtype}"
            );
        }
        Op::AllGather => {}
    }
    let [source, destination] = buffers.map(|buffer| Some(buffer?.bytes().span.clone()));
    let call = Call { op, dtype, count, source, destination, site };
    if let (Some(source), Some(destination)) = (&call.source, &call.destination) {
        let (whole, part, part_count, index) = match op {
            Op::AllGather => (destination, source, ranks, rank),
            Op::ReduceScatter(_) => (source, destination, ranks, rank),
            _ => (source, destination, 1, 0),
        };
        ensure!(
            part.len.checked_mul(part_count) == Some(whole.len),
            InvalidArgument,
            "a source of {} elements does not fit a destination of {}, with {ranks} ranks",
            source.len / dtype.size(),
            destination.len / dtype.size()
        );
        ensure!(
            !call.is_in_place() || part.address() == whole.address() + (index * part.len) as u64,
            InvalidArgument,
            "{source} overlap {destination}, but are not at this rank's offset in them"
        );
    }
    Ok(call)
}

impl fmt::Debug for CollectiveGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let calls: usize =
            self.calls_by_rank.iter().flatten().map(|rank_calls| rank_calls.calls.len()).sum();
        write!(f, "CollectiveGroup({calls} calls on {:?})", self.communicator)
    }
}
