//! Mismatched and missing ranks, and the work that must progress while a rank is awaited.

use std::time::Duration;

use corral_core::{
    CollectiveGroup, Communicator, CommunicatorId, CommunicatorOptions, ErrorKind, Reduction,
    Result, Stream,
};
use corral_mock::{Builder, Call, Mock, Profile};

use crate::support::{SCHEDULES, assert_finding, builder};

struct Rank {
    communicator: Communicator,
    stream: Stream,
}

impl Rank {
    fn submit(&self, build: impl FnOnce(&mut CollectiveGroup<'_>, &Stream) -> Result<()>) {
        self.communicator.submit(|group| build(group, &self.stream)).unwrap();
    }

    /// Enqueues an all-reduce sum of `value`, and returns the result buffer.
    fn enqueue_sum(&self, value: u32) -> corral_core::Buffer<u32> {
        let buffer = self.stream.upload(&[value]).unwrap();
        self.submit(|group, stream| group.all_reduce(stream, &buffer, &buffer, Reduction::Sum));
        buffer
    }
}

/// Joins two independent ranks, as two processes would.
fn join_two_ranks(builder: Builder, timeout: Duration) -> (Mock, [Rank; 2]) {
    let mock = builder.build();
    let devices = ["0", "1"].map(|ordinal| mock.open(ordinal).unwrap());
    let id = CommunicatorId::new(&devices[0]).unwrap();
    let options = CommunicatorOptions::default().with_timeout(timeout);
    let join = |rank: usize| Rank {
        communicator: Communicator::join(&devices[rank], &id, rank, 2, &options).unwrap(),
        stream: devices[rank].stream().unwrap(),
    };
    let ranks = std::thread::scope(|scope| {
        let second = scope.spawn(|| join(1));
        [join(0), second.join().unwrap()]
    });
    (mock, ranks)
}

const LONG_TIMEOUT: Duration = Duration::from_secs(600);

/// A short time limit makes the mock report it if Corral itself waits for the other rank.
fn builder_with_short_limit() -> Builder {
    builder().with_time_limit(Duration::from_secs(8))
}

#[test]
fn ranks_that_disagree_on_the_operation_count_or_type_are_found() {
    type Build = fn(&mut CollectiveGroup<'_>, &Stream) -> Result<()>;
    let others: [(Build, _); _] = [
        (
            |group, stream| {
                group.all_reduce(
                    stream,
                    stream.alloc::<u32>(0)?,
                    stream.alloc::<u32>(0)?,
                    Reduction::Sum,
                )
            },
            "0 u32",
        ),
        (
            |group, stream| group.broadcast(stream, stream.zeros::<u32>(1)?, 1),
            "broadcast from rank 1 of 1 u32",
        ),
        (
            |group, stream| {
                group.all_reduce(
                    stream,
                    stream.zeros::<u32>(2)?,
                    stream.alloc::<u32>(2)?,
                    Reduction::Sum,
                )
            },
            "2 u32",
        ),
        (
            |group, stream| {
                group.all_reduce(
                    stream,
                    stream.zeros::<f32>(1)?,
                    stream.alloc::<f32>(1)?,
                    Reduction::Sum,
                )
            },
            "1 f32",
        ),
        (
            |group, stream| {
                group.all_reduce(
                    stream,
                    stream.zeros::<u32>(1)?,
                    stream.alloc::<u32>(1)?,
                    Reduction::Max,
                )
            },
            "(Max)",
        ),
    ];
    for (schedule, (other, phrase)) in
        SCHEDULES.into_iter().flat_map(|schedule| others.map(|other| (schedule, other)))
    {
        let (_mock, [first, second]) =
            join_two_ranks(builder().with_schedule(schedule), LONG_TIMEOUT);
        let sum = first.enqueue_sum(1);
        second.submit(other);
        let phrases = ["ranks disagree", "rank 0: all-reduce (Sum) of 1 u32", phrase, file!()];
        assert_finding(first.stream.download(&sum), &phrases);
        assert_finding(second.stream.synchronize(), &phrases);

        let sums = [first.enqueue_sum(1), second.enqueue_sum(2)];
        assert_eq!(first.stream.download(&sums[0]).unwrap(), [3]);
    }
}

#[test]
fn a_rank_that_never_calls_is_found() {
    let (_mock, [first, _second]) =
        join_two_ranks(builder().with_time_limit(Duration::from_millis(100)), LONG_TIMEOUT);
    let phrases = ["deadlock", "rank 1 has made no matching call"];
    assert_finding(first.stream.download(&first.enqueue_sum(1)), &phrases);
}

#[test]
fn ranks_that_both_send_before_they_receive_are_found() {
    let (_mock, ranks) =
        join_two_ranks(builder().with_time_limit(Duration::from_millis(100)), LONG_TIMEOUT);
    for (index, rank) in ranks.iter().enumerate() {
        rank.submit(|group, stream| group.send(stream, stream.zeros::<u8>(1)?, 1 - index));
        rank.submit(|group, stream| group.receive(stream, stream.alloc::<u8>(1)?, 1 - index));
    }
    assert_finding(ranks[0].stream.synchronize(), &["deadlock", "circular wait"]);
}

#[test]
fn an_abort_frees_the_stream_fails_its_readers_and_reaches_the_other_rank() {
    let (_mock, [first, second]) = join_two_ranks(builder_with_short_limit(), LONG_TIMEOUT);
    let sum = first.enqueue_sum(1);
    let reader = first.stream.device().stream().unwrap();
    let copy = reader.alloc::<u32>(1).unwrap();
    reader.copy(&sum, &copy).unwrap();
    first.communicator.abort().unwrap();
    assert_eq!(reader.download(&copy).unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(first.stream.synchronize().unwrap_err().kind(), ErrorKind::Aborted);
    first.stream.synchronize().unwrap();

    // The first call may have been served before the abort. The second has no partner.
    let sums = [second.enqueue_sum(2), second.enqueue_sum(2)];
    let error = second.stream.download(&sums[1]).unwrap_err();
    assert!(error.kind() == ErrorKind::Aborted && error.to_string().contains("rank 0"), "{error}");
}

#[test]
fn an_abort_is_reported_once_per_stream_or_once_by_the_device() {
    let (_mock, [first, _second]) = join_two_ranks(builder_with_short_limit(), LONG_TIMEOUT);
    let sum = first.enqueue_sum(1);
    let device = first.stream.device();
    let [unrelated_stream, reader] = [(); 2].map(|()| device.stream().unwrap());
    first.communicator.abort().unwrap();
    assert_eq!(unrelated_stream.synchronize().unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(reader.download(&sum).unwrap_err().kind(), ErrorKind::Aborted);
    unrelated_stream.synchronize().and(device.stream().unwrap().synchronize()).unwrap();
    assert_eq!(device.synchronize().unwrap_err().kind(), ErrorKind::Aborted);
    first.stream.synchronize().and(device.synchronize()).unwrap();
}

#[test]
fn an_abort_propagates_only_to_devices_that_depend_on_its_data() {
    // Devices 0 and 1 have a direct route, and the others' copies are staged.
    let (mock, [first, second]) = join_two_ranks(builder_with_short_limit(), LONG_TIMEOUT);
    let [early, indirect, unrelated] =
        ["2", "3", "4"].map(|ordinal| mock.open(ordinal).unwrap().stream().unwrap());
    let copy_to = |stream: &Stream, source: &corral_core::Buffer<u32>| {
        let copy = stream.alloc(1).unwrap();
        stream.copy(source, &copy).map(|()| copy).unwrap()
    };
    copy_to(&unrelated, &first.stream.upload(&[5]).unwrap());
    copy_to(&second.stream, &first.stream.upload(&[5]).unwrap());
    let sum = first.enqueue_sum(1);
    let early_copy = copy_to(&early, &sum);
    let indirect_copy = copy_to(&indirect, &early_copy);
    first.communicator.abort().unwrap();
    assert_eq!(indirect.download(&indirect_copy).unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(early.download(&early_copy).unwrap_err().kind(), ErrorKind::Aborted);
    assert_eq!(first.stream.synchronize().unwrap_err().kind(), ErrorKind::Aborted);

    let fresh = copy_to(&second.stream, &first.stream.upload(&[7]).unwrap());
    assert_eq!(second.stream.download(&fresh).unwrap(), [7]);
    let late_copy = copy_to(&second.stream, &sum);
    assert_eq!(second.stream.download(&late_copy).unwrap_err().kind(), ErrorKind::Aborted);
    unrelated.synchronize().unwrap();
}

#[test]
fn one_members_loss_does_not_lose_the_others() {
    let mock = builder_with_short_limit().build();
    let devices = ["0", "1"].map(|ordinal| mock.open(ordinal).unwrap());
    let streams = devices.each_ref().map(|device| device.stream().unwrap());
    let options = CommunicatorOptions::default().with_timeout(Duration::from_millis(400));
    let communicator = Communicator::local(&devices, &options).unwrap();
    let holds = streams.each_ref().map(|stream| mock.hold(stream).unwrap());
    let broadcast = |group: &mut CollectiveGroup<'_>| {
        streams.iter().try_for_each(|stream| group.broadcast(stream, stream.zeros::<u8>(1)?, 0))
    };
    communicator.submit(broadcast).unwrap();
    mock.lose_device(1).unwrap();
    while communicator.check().is_ok() {
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(holds);
    let error = streams[0].record().unwrap().synchronize().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Aborted, "{error}");
    assert_eq!(streams[0].download(&streams[0].zeros::<u8>(1).unwrap()), Ok(vec![0]));
}

#[test]
fn a_dropped_communicator_still_times_out() {
    let (_mock, [first, _second]) =
        join_two_ranks(builder_with_short_limit(), Duration::from_millis(500));
    let sum = first.enqueue_sum(1);
    drop(first.communicator);
    assert_eq!(first.stream.download(&sum).unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn the_timeout_excludes_time_queued_behind_earlier_work() {
    let (mock, [first, second]) =
        join_two_ranks(builder_with_short_limit(), Duration::from_millis(400));
    let buffers = [&first, &second].map(|rank| rank.stream.upload(&[1u32]).unwrap());
    let holds = [&first, &second].map(|rank| mock.hold(&rank.stream).unwrap());
    for (rank, buffer) in [&first, &second].into_iter().zip(&buffers) {
        rank.submit(|group, stream| group.all_reduce(stream, buffer, buffer, Reduction::Sum));
    }
    std::thread::sleep(Duration::from_secs(1));
    drop(holds);
    assert_eq!(first.stream.download(&buffers[0]).unwrap(), [2]);
}

#[test]
fn earlier_work_is_not_blocked_by_a_later_event() {
    for schedule in SCHEDULES {
        let (_mock, [first, second]) =
            join_two_ranks(builder_with_short_limit().with_schedule(schedule), LONG_TIMEOUT);
        let [dependent, reader] = [(); 2].map(|()| first.stream.device().stream().unwrap());
        let earlier = [&first.stream, &dependent].map(|stream| stream.upload(&[7u32]).unwrap());
        let sum = first.enqueue_sum(1);
        let copy = dependent.alloc::<u32>(1).unwrap();
        dependent.copy(&sum, &copy).unwrap();
        // Enough events to evict any ordinary marker.
        for stream in [&first.stream, &dependent].repeat(100) {
            stream.record().unwrap();
        }
        for buffer in &earlier {
            assert_eq!(reader.download(buffer).unwrap(), [7]);
        }
        second.enqueue_sum(2);
        assert_eq!(reader.download(&copy).unwrap(), [3]);
    }
}

#[test]
fn running_out_of_memory_does_not_wait_for_the_other_rank() {
    const MIB: usize = 1 << 20;
    let (_mock, [first, second]) =
        join_two_ranks(builder_with_short_limit().with_memory(12 * MIB as u64), LONG_TIMEOUT);
    let device = first.stream.device();
    let other = device.stream().unwrap();
    let sent = first.stream.zeros::<u8>(8 * MIB).unwrap();
    first.submit(|group, stream| group.send(stream, sent, 1));

    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(device.pool().trim().unwrap_err().kind(), ErrorKind::Busy));
        assert_eq!(other.zeros::<u8>(8 * MIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
    });
    second.submit(|group, stream| group.receive(stream, stream.alloc::<u8>(8 * MIB)?, 0));
    device.pool().trim().unwrap();
    assert_eq!(device.pool().stats().reserved, 0);
}

#[test]
fn a_slow_trim_frees_nothing_if_a_collective_is_enqueued_during_it() {
    let (mock, [first, _second]) = join_two_ranks(builder_with_short_limit(), LONG_TIMEOUT);
    let device = first.stream.device();
    let slow = first.stream.device().stream().unwrap();
    let sent = first.stream.upload(&[1u8]).unwrap();
    let hold = mock.hold(&slow).unwrap();
    drop(slow.zeros::<u8>(8 << 20).unwrap());
    let reserved = device.pool().stats().reserved;
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(device.pool().trim().unwrap_err().kind(), ErrorKind::Busy));
        std::thread::sleep(Duration::from_millis(100));
        first.submit(|group, stream| group.send(stream, &sent, 1));
        hold.release();
    });
    assert_eq!(device.pool().stats().reserved, reserved);
    first.communicator.abort().unwrap();
}

#[test]
fn local_communicators_that_share_no_stream_still_run_in_one_order() {
    let mock = builder_with_short_limit().build();
    let devices = ["0", "1"].map(|ordinal| mock.open(ordinal).unwrap());
    let [earlier, later] =
        [(); 2].map(|()| devices.each_ref().map(|device| device.stream().unwrap()));
    let communicators =
        [(); 2].map(|()| Communicator::local(&devices, &Default::default()).unwrap());
    let hold = mock.hold(&earlier[0]).unwrap();
    for (communicator, streams) in communicators.iter().zip([&earlier, &later]) {
        let broadcast = |group: &mut CollectiveGroup<'_>| {
            streams.iter().try_for_each(|stream| group.broadcast(stream, stream.zeros::<u8>(1)?, 0))
        };
        communicator.submit(broadcast).unwrap();
    }
    let waited = later[1].synchronize_timeout(Duration::from_millis(300));
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::Timeout);
    hold.release();
    later[1].synchronize().unwrap();
}

#[test]
fn local_groups_from_threads_in_opposite_orders_do_not_deadlock_or_leak() {
    let mock = builder_with_short_limit().with_devices([Profile::Gfx942; 4]).build();
    let devices = ["0", "1", "2", "3"].map(|ordinal| mock.open(ordinal).unwrap());
    let streams = devices.each_ref().map(|device| device.stream().unwrap());
    let values = streams.each_ref().map(|stream| stream.upload(&[1u64]).unwrap());
    std::thread::scope(|scope| {
        for order in [[0, 1, 2, 3], [3, 2, 1, 0]] {
            let communicator = Communicator::local(&devices, &Default::default()).unwrap();
            let streams = &streams;
            let values = &values;
            let sum = move |group: &mut CollectiveGroup<'_>| {
                order.into_iter().try_for_each(|rank| {
                    group.all_reduce(&streams[rank], &values[rank], &values[rank], Reduction::Sum)
                })
            };
            scope.spawn(move || (0..10).for_each(|_| communicator.submit(sum).unwrap()));
        }
    });
    assert_eq!(streams[2].download(&values[2]).unwrap(), [4u64.pow(20)]);
    drop((streams, values));
    devices.into_iter().for_each(|device| device.close().unwrap());
    mock.finish().unwrap();
}

#[test]
fn a_group_that_fails_to_enqueue_aborts_its_communicator() {
    let (mock, [first, _second]) = join_two_ranks(builder_with_short_limit(), LONG_TIMEOUT);
    let buffer = first.stream.zeros::<u8>(1).unwrap();
    mock.fail(Call::Collective, 1);
    let failed = first.communicator.submit(|group| group.send(&first.stream, &buffer, 1));
    assert_eq!(failed.unwrap_err().kind(), ErrorKind::Driver);
    assert!(first.communicator.check().unwrap_err().to_string().contains("aborted"));
}
