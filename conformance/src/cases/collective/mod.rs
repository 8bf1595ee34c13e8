//! Collectives, over one rank and over two.

mod joined;
mod operations;
mod ranks;

use corral_core::{Communicator, CommunicatorId, Reduction};

pub use self::joined::{JOIN, LEAVE};
use self::operations::*;
use self::ranks::Ranks;
pub use self::ranks::create_options;
use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    macro_rules! alone_and_paired {
        ($($body:ident),+) => {$(
            group.once(concat!(stringify!($body), "_alone"), |cx| $body(&Ranks::create_local(cx, false)?));
            group.once(concat!(stringify!($body), "_paired"), |cx| $body(&Ranks::create_local(cx, true)?));
        )+};
    }
    alone_and_paired!(all_reduce, all_gather, reduce_scatter, broadcast, ring, ordered);
    add!(group.once: refusals, abort_of_an_idle_communicator, disagreement_paired);
    group.once("recorded_alone", |cx| recorded(&Ranks::create_local(cx, false)?));
    joined::register(group);
}

fn abort_of_an_idle_communicator(cx: &Context) -> Outcome {
    let ranks = Ranks::create_local(cx, false)?;
    check_sum(&ranks)?;
    let communicator = &ranks.communicator;
    communicator.check()?;
    communicator.abort()?;
    communicator.abort()?;
    assert_error(communicator.submit(|_| Ok(())), Aborted, &[])?;
    check_sum(&Ranks { communicator: Ranks::create_local(cx, false)?.communicator, ..ranks })
}

fn refusals(cx: &Context) -> Outcome {
    let ranks = Ranks::create_local(cx, false)?;
    let communicator = &ranks.communicator;
    let stream = &cx.stream;
    let sum = Reduction::Sum;
    let x = stream.zeros::<f32>(8)?;
    let y = stream.zeros::<f32>(8)?;
    let other = cx.device.stream()?;
    let short = x.view(..7)?;
    let pinned = cx.device.pinned::<f32>(8)?;
    type Build<'a> = &'a dyn Fn(&mut corral_core::CollectiveGroup<'_>) -> Result<()>;
    let cases: [(Build<'_>, _, _); _] = [
        (&|group| group.all_reduce(stream, &short, &y, sum), InvalidArgument, "7 elements"),
        (&|group| group.all_reduce(stream, x.cast::<u32>()?, &y, sum), InvalidArgument, "u32"),
        (&|group| group.all_reduce(stream, &short, x.view(1..)?, sum), InvalidArgument, "overlap"),
        (&|group| group.all_reduce(stream, &pinned, &y, sum), InvalidArgument, "pinned"),
        (
            &|group| group.all_reduce(stream, x.cast::<i16>()?, y.cast::<i16>()?, sum),
            Unsupported,
            "i16",
        ),
        (&|group| group.broadcast(stream, &x, 1), InvalidArgument, "no rank 1"),
        (&|group| group.send(stream, &x, 0), InvalidArgument, "nothing to match"),
        (
            &|group| group.send(stream, &x, 0).and(group.receive(stream, &x, 0)),
            InvalidArgument,
            "side by side",
        ),
        (
            &|group| group.send(stream, &x, 0).and(group.receive(&other, &y, 0)),
            InvalidArgument,
            "one group",
        ),
        (
            &|group| (0..3000).try_for_each(|_| group.broadcast(stream, &x, 0)),
            LimitExceeded,
            "2048",
        ),
    ];
    for (build, kind, message) in cases {
        assert_error(communicator.submit(build), kind, &[message])?;
    }
    let duplicates = [cx.device.clone(), cx.device.clone()];
    assert_error(
        Communicator::local(&duplicates, &create_options(cx.settings)),
        InvalidArgument,
        &["both rank 0 and 1"],
    )?;
    assert_error(Communicator::local(&[], &create_options(cx.settings)), InvalidArgument, &[])?;
    assert_error(CommunicatorId::from_bytes(b"corral communicator 1\n"), InvalidArgument, &["22"])?;
    check_sum(&ranks)
}

fn disagreement_paired(cx: &Context) -> Outcome {
    let ranks = Ranks::create_local(cx, true)?;
    let buffers = ranks.upload(|rank| vec![0u32; 4 + rank])?;
    let mismatched_lengths = ranks.submit_for_each_rank(|group, stream, rank| {
        group.broadcast(stream, &buffers[rank].view, 0)
    });
    assert_error(mismatched_lengths, InvalidArgument, &["4 u32", "5 u32"])?;
    let mismatched_roots = ranks.submit_for_each_rank(|group, stream, rank| {
        group.broadcast(stream, buffers[rank].view.view(..4)?, rank)
    });
    assert_error(mismatched_roots, InvalidArgument, &["from rank 0", "from rank 1"])?;
    let only_rank_0 = |group: &mut corral_core::CollectiveGroup<'_>| {
        group.broadcast(&ranks.streams[0], &buffers[0].view, 0)
    };
    assert_error(ranks.communicator.submit(only_rank_0), InvalidArgument, &["rank 1 has nothing"])?;
    let wrong_device =
        ranks.submit_for_each_rank(|group, stream, _| group.broadcast(stream, &buffers[0].view, 0));
    assert_error(wrong_device, WrongDevice, &[])?;
    let record = |stream: &Stream| {
        ranks.communicator.submit(|group| group.broadcast(stream, &buffers[0].view, 0))
    };
    assert_error(ranks.streams[0].capture(record), Capture, &["Communicator::join"])?;
    broadcast(&ranks)
}
