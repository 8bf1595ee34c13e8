//! A communicator under test, which may drive all its ranks or one of them.

use corral_core::{
    Communicator, CommunicatorId, CommunicatorOptions, Element, Priority, StreamOptions,
};

use crate::cases::prelude::*;
use crate::options::Settings;

pub struct Ranks {
    pub communicator: Communicator,
    /// By rank. A joined rank's own stream is also used for the others, whose data then goes unused.
    pub streams: Vec<Stream>,
}

impl Ranks {
    pub fn create_local(cx: &Context, is_paired: bool) -> Outcome<Self> {
        cx.require(Capability::Collectives)?;
        let mut devices = vec![cx.device.clone()];
        if is_paired {
            devices.push(cx.second_device()?.clone());
        }
        let streams = devices.iter().map(Device::stream).collect::<Result<_>>()?;
        let communicator = Communicator::local(&devices, &create_options(cx.settings))?;
        Ok(Self { communicator, streams })
    }

    pub fn join(
        settings: &Settings,
        device: &Device,
        id: &[u8],
        (rank, count): (usize, usize),
        timeout: Duration,
    ) -> Outcome<Self> {
        // Streams of one priority may share a hardware queue, where a pending group stops them all.
        let stream = device.stream_with(&StreamOptions::default().with_priority(Priority::High))?;
        let id = CommunicatorId::from_bytes(id)?;
        let communicator = Communicator::join(
            device,
            &id,
            rank,
            count,
            &create_options(settings).with_timeout(timeout),
        )?;
        assert_equal((communicator.ranks(), communicator.local_ranks()), (count, rank..rank + 1))?;
        Ok(Self { communicator, streams: vec![stream; count] })
    }

    pub fn count(&self) -> usize {
        self.streams.len()
    }

    /// On each rank, a view of `values(rank)` with other data on both sides.
    pub fn upload<T: Element>(&self, values: impl Fn(usize) -> Vec<T>) -> Result<Vec<Padded<T>>> {
        let upload = |(rank, stream): (_, &Stream)| {
            let allocation = stream.upload(&add_padding(&values(rank)))?;
            Ok(Padded { view: allocation.view(PADDING..allocation.len() - PADDING)?, allocation })
        };
        self.streams.iter().enumerate().map(upload).collect()
    }

    /// Submits one group, in which each rank does `call`. The last rank goes first.
    pub fn submit_for_each_rank(
        &self,
        call: impl Fn(&mut corral_core::CollectiveGroup<'_>, &Stream, usize) -> Result<()>,
    ) -> Result<()> {
        let mut ranks = self.communicator.local_ranks().rev();
        self.communicator
            .submit(|group| ranks.try_for_each(|rank| call(group, &self.streams[rank], rank)))
    }

    #[track_caller]
    pub fn assert_contents<T: Element>(
        &self,
        buffers: &[Padded<T>],
        values: impl Fn(usize) -> Vec<T>,
    ) -> Outcome {
        for rank in self.communicator.local_ranks() {
            let actual = self.streams[rank].download(&buffers[rank].allocation)?;
            let expected = add_padding(&values(rank));
            assert_slices_eq(
                bytemuck::cast_slice::<T, u8>(&actual),
                bytemuck::cast_slice(&expected),
            )?;
        }
        Ok(())
    }
}

pub fn create_options(settings: &Settings) -> CommunicatorOptions {
    let timeout = settings.timeout;
    CommunicatorOptions::default().with_join_timeout(timeout).with_timeout(timeout)
}

const PADDING: usize = 3;

pub struct Padded<T> {
    pub view: Buffer<T>,
    allocation: Buffer<T>,
}

fn add_padding<T: Element>(values: &[T]) -> Vec<T> {
    let padding = [bytemuck::pod_read_unaligned(&[0x5a; 8][..size_of::<T>()]); PADDING];
    [&padding, values, &padding].concat()
}
