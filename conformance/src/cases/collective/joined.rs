//! Ranks that join by an id: from a thread each on two devices, or from a process each on one.

use std::ffi::OsStr;
use std::sync::{Mutex, OnceLock};

use corral_core::{Communicator, CommunicatorId, Reduction};

use super::operations::*;
use super::ranks::{Ranks, create_options};
use crate::cases::prelude::*;
use crate::options::Settings;
use crate::runner::child::Child;

pub fn register(group: &mut Group<'_>) {
    macro_rules! on_threads_and_in_processes {
        ($($name:literal: $scenario:ident),+) => {$(
            group.once(concat!($name, "_paired"), |cx| run_on_two_devices(cx, Scenario::$scenario));
            group.once(concat!($name, "_in_processes"), |cx| run_in_processes(cx, Scenario::$scenario));
        )+};
    }
    add!(group.once: joined_alone);
    on_threads_and_in_processes! {
        "joined": EveryOperation, "missing_call_times_out": MissingCall, "abort": Abort,
        "recorded": Recorded
    }
    add!(group.once: abort_follows_copies_paired, death_of_a_rank_in_processes);
    // Last, since RCCL leaves a busy thread behind.
    add!(group.once: join_times_out);
}

/// What two ranks do. Each stays a member until both have finished.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
enum Scenario {
    EveryOperation,
    MissingCall,
    Abort,
    Recorded,
}

impl Scenario {
    fn join(self, settings: &Settings, device: &Device, id: &[u8], rank: usize) -> Outcome<Ranks> {
        let timeout = match self {
            Self::MissingCall if device.info().backend == "mock" => Duration::from_secs(1),
            // The timeout must still be long enough for the first all-reduce.
            Self::MissingCall => settings.timeout / 10,
            _ => settings.timeout,
        };
        let ranks = Ranks::join(settings, device, id, (rank, 2), timeout)?;
        check_sum(&ranks)?;
        Ok(ranks)
    }

    fn run(self, ranks: &Ranks) -> Outcome {
        match (self, ranks.communicator.local_ranks().start) {
            (Self::EveryOperation, _) => {
                let operations = [all_reduce, all_gather, reduce_scatter, broadcast, ring, ordered];
                operations.iter().try_for_each(|operation| operation(ranks))
            }
            (Self::MissingCall, 0) => {
                let sum = submit_unmatched_sum(ranks)?;
                assert_error(ranks.streams[0].download(&sum), Timeout, &["aborted"])?;
                assert_error(ranks.communicator.check(), Timeout, &[])?;
                assert_error(ranks.streams[0].device().synchronize(), Timeout, &[]).map(drop)
            }
            (Self::Recorded, _) => recorded(ranks),
            (Self::Abort, 0) => abort_while_pending(ranks),
            _ => Ok(()),
        }
    }
}

/// Submits an all-reduce on rank 0 that rank 1 never matches.
fn submit_unmatched_sum(ranks: &Ranks) -> Result<Buffer<u32>> {
    let sum = ranks.streams[0].zeros::<u32>(64)?;
    ranks.submit_for_each_rank(|group, stream, _| {
        group.all_reduce(stream, &sum, &sum, Reduction::Sum)
    })?;
    Ok(sum)
}

fn abort_while_pending(ranks: &Ranks) -> Outcome {
    let stream = &ranks.streams[0];
    let device = ranks.streams[0].device();
    let other = device.stream()?;
    // A stream's first use may load code, which waits for the device.
    other.download(&other.zeros::<u32>(64)?)?;
    let earlier = stream.upload(&pattern(64, 1))?;
    let sum = submit_unmatched_sum(ranks)?;

    assert_slices_eq(&other.download(&earlier)?, &pattern(64, 1))?;
    assert_error(device.pool().trim(), Busy, &["other ranks"])?;
    ensure!(!stream.is_complete()?, "a group finished although one of its ranks never called");

    ranks.communicator.abort()?;
    assert_error(stream.download(&sum), Aborted, &[])?;
    assert_error(other.synchronize(), Aborted, &[])?;
    assert_error(device.synchronize(), Aborted, &[])?;
    device.pool().trim()?;
    assert_slices_eq(&stream.download(&earlier)?, &pattern(64, 1))
}

fn joined_alone(cx: &Context) -> Outcome {
    cx.require(Capability::Collectives)?;
    let id = CommunicatorId::new(cx.device)?.to_bytes();
    check_sum(&Ranks::join(cx.settings, cx.device, &id, (0, 1), cx.settings.timeout)?)
}

fn run_on_two_devices(cx: &Context, scenario: Scenario) -> Outcome {
    cx.require(Capability::Collectives)?;
    let devices = [cx.device, cx.second_device()?];
    let members = [const { OnceLock::new() }; 2];
    let id = CommunicatorId::new(cx.device)?.to_bytes();
    let settings = cx.settings;
    on_threads(2, |rank| {
        let ranks = scenario.join(settings, devices[rank], &id, rank)?;
        scenario.run(members[rank].get_or_init(|| ranks))
    })?;
    drop(members);
    cx.assert_device_usable()
}

/// The second device has no pending group, so only the copy propagates the failure to it.
fn abort_follows_copies_paired(cx: &Context) -> Outcome {
    cx.require(Capability::Collectives)?;
    let devices = [cx.device, cx.second_device()?];
    let members = [const { OnceLock::new() }; 2];
    let id = CommunicatorId::new(cx.device)?.to_bytes();
    let settings = cx.settings;
    on_threads(2, |rank| {
        let ranks = Scenario::Abort.join(settings, devices[rank], &id, rank)?;
        Ok(_ = members[rank].set(ranks))
    })?;
    let reader = devices[1].stream()?;
    let copy = reader.zeros::<u32>(64)?;
    reader.copy(&cx.stream.zeros(64)?, &copy)?;
    let ranks = members[0].get().expect("both ranks have joined");
    let sum = submit_unmatched_sum(ranks)?;
    ranks.communicator.abort()?;
    reader.synchronize()?;
    assert_error(reader.copy(&sum, &copy).and_then(|()| reader.download(&copy)), Aborted, &[])?;
    for device in devices {
        assert_error(device.synchronize(), Aborted, &[])?;
    }
    drop(members);
    cx.assert_device_usable()
}

static MEMBER: Mutex<Option<Ranks>> = Mutex::new(None);

/// Runs a scenario as rank 1.
pub const JOIN: Helper = Helper {
    name: "join",
    body: |settings, input| {
        let scenario: Scenario = serde_json::from_slice(&input[0]).expect("the parent wrote it");
        let ranks = scenario.join(settings, &Device::open(&settings.spec)?, &input[1], 1)?;
        scenario.run(MEMBER.lock().expect("only one thread locks it").insert(ranks))
    },
};

pub const LEAVE: Helper = Helper {
    name: "leave",
    body: |settings, _| {
        let device = Device::open(&settings.spec)?;
        MEMBER.lock().expect("only one thread locks it").take();
        Ok(device.synchronize()?)
    },
};

/// Joins as rank 0, with a child process on the same device as rank 1.
fn join_with_child(cx: &Context, scenario: Scenario) -> Outcome<(Ranks, Child)> {
    cx.require(Capability::Collectives)?;
    cx.require_that(cx.device.info().backend != "mock", "ranks that can be in other processes")?;
    let id = CommunicatorId::new(cx.device)?.to_bytes();
    let input = serde_json::to_vec(&scenario).expect("it is plain data");
    // RCCL and NCCL refuse two ranks on one GPU, unless they take them to be on two machines.
    let variables = [("NCCL_HOSTID", OsStr::new("corral-conformance-child"))];
    let child = cx.helper(JOIN, &variables, &[&input, &id])?;
    Ok((scenario.join(cx.settings, cx.device, &id, 0)?, child))
}

fn run_in_processes(cx: &Context, scenario: Scenario) -> Outcome {
    let (ranks, mut child) = join_with_child(cx, scenario)?;
    scenario.run(&ranks)?;
    child.wait_for_outcome(drop)?;
    child.request_helper(LEAVE, &[]);
    drop(ranks);
    cx.assert_device_usable()?;
    cx.device.synchronize()?;
    child.finish()
}

fn death_of_a_rank_in_processes(cx: &Context) -> Outcome {
    let (ranks, mut child) = join_with_child(cx, Scenario::MissingCall)?;
    child.wait_for_outcome(drop)?;
    let sum = submit_unmatched_sum(&ranks)?;
    drop(child);
    // The error kind depends on whether the library detects the closed connection.
    let kind = ranks.streams[0].download(&sum).map_err(|error| error.kind());
    ensure!(matches!(kind, Err(Aborted | Timeout)), "a sum with a dead rank gave {kind:?}");
    assert_equal(cx.device.synchronize().map_err(|error| error.kind()), kind.map(drop))?;
    cx.assert_device_usable()
}

fn join_times_out(cx: &Context) -> Outcome {
    cx.require(Capability::Collectives)?;
    let id = CommunicatorId::new(cx.device)?;
    let short_timeout = create_options(cx.settings).with_join_timeout(Duration::from_millis(300));
    assert_error(Communicator::join(cx.device, &id, 0, 2, &short_timeout), Timeout, &["300ms"])?;
    cx.assert_device_usable()
}
