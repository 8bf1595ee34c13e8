//! The records and waits that HIP is given. A driver that runs all streams in one queue, as the
//! emulator does, would hide a missing one.

use corral_core::Stream;

use super::fake::{Machine, Work};
use super::support::{axpy, create_busy_machine, load_axpy, take_call_counts, take_trace};

#[test]
fn a_launch_is_one_call_beside_setting_the_device() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    machine.journal.take();
    for _ in 0..100 {
        axpy(&stream, &kernel, &x, &y).unwrap();
    }
    assert_eq!(machine.journal.take(), ["hipSetDevice", "hipModuleLaunchKernel"].repeat(100));
    let Some((_, Work::Launch { args })) = machine.state().work.pop() else { panic!("no launch") };
    assert_eq!(args[..4], 2.0f32.to_ne_bytes());
    assert_eq!(args[8..], [x.address(), y.address()].map(u64::to_ne_bytes).concat());
}

#[test]
fn a_copy_a_fill_and_a_replay_are_one_call_each() {
    let (machine, kernel, [stream, ..], [x, y, ..]) = create_busy_machine();
    let graph = stream.capture(|s| (0..10).try_for_each(|_| axpy(s, &kernel, &x, &y))).unwrap();
    machine.journal.take();
    stream.copy(&x, &y).unwrap();
    stream.fill(&x, 1.1).unwrap();
    stream.replay(&graph).unwrap();
    let expected = ["hipMemcpyAsync", "hipMemsetD32Async", "hipGraphLaunch"];
    assert_eq!(machine.journal.take(), expected.map(|call| ["hipSetDevice", call]).concat());
}

#[test]
fn a_read_after_a_write_on_another_stream_waits_once() {
    let (machine, kernel, [a, b, _], [x, y, z, _]) = create_busy_machine();
    axpy(&a, &kernel, &x, &y).unwrap();
    axpy(&b, &kernel, &y, &z).unwrap();
    assert_eq!(take_trace(&machine)[..4], ["A launches", "A records a", "B waits a", "B launches"]);
    axpy(&b, &kernel, &y, &z).unwrap();
    assert!(take_trace(&machine).iter().all(|line| !line.contains("waits")));
}

#[test]
fn a_write_waits_for_the_readers_of_every_stream() {
    let (machine, kernel, [a, b, c], [shared, x, y, z]) = create_busy_machine();
    axpy(&a, &kernel, &shared, &x).unwrap();
    axpy(&b, &kernel, &shared, &y).unwrap();
    axpy(&c, &kernel, &z, &shared).unwrap();
    let expected = ["A records a", "C waits a", "B records b", "C waits b", "C launches"];
    assert_eq!(take_trace(&machine)[..7], [&["A launches", "B launches"][..], &expected].concat());
}

#[test]
fn disjoint_views_make_no_event() {
    let (machine, kernel, [a, b, _], [x, y, ..]) = create_busy_machine();
    axpy(&a, &kernel, &x, &y.view(..32).unwrap()).unwrap();
    axpy(&b, &kernel, &x, &y.view(32..).unwrap()).unwrap();
    assert_eq!(take_trace(&machine), ["A launches", "B launches"]);
}

#[test]
fn a_replay_is_ordered_like_its_nodes() {
    let (machine, kernel, [a, b, _], [x, y, z, _]) = create_busy_machine();
    let graph = a.capture(|s| axpy(s, &kernel, &x, &y)).unwrap();
    axpy(&b, &kernel, &z, &x).unwrap();
    a.replay(&graph).unwrap();
    assert_eq!(take_trace(&machine)[..4], ["A launches", "A records a", "B waits a", "B launches"]);
    assert!(machine.journal.take().contains(&"hipGraphLaunch"));
}

#[test]
fn a_write_waits_for_a_write() {
    let (machine, kernel, [a, b, _], [x, y, ..]) = create_busy_machine();
    axpy(&a, &kernel, &x, &y).unwrap();
    axpy(&b, &kernel, &x, &y).unwrap();
    assert_eq!(take_trace(&machine)[..4], ["A launches", "A records a", "B waits a", "B launches"]);
}

#[test]
fn the_users_own_wait_is_not_repeated() {
    let (machine, kernel, [a, b, _], [x, y, z, _]) = create_busy_machine();
    axpy(&a, &kernel, &x, &y).unwrap();
    b.wait(&a.record().unwrap()).unwrap();
    axpy(&b, &kernel, &y, &z).unwrap();
    let mut trace = take_trace(&machine);
    trace.retain(|line| !line.starts_with("B records"));
    assert_eq!(trace, ["A launches", "A records a", "B waits a", "B launches"]);
}

#[test]
fn a_reused_block_waits_for_its_last_owners_work_on_another_stream() {
    let (machine, kernel, [a, b, _], [x, y, ..]) = create_busy_machine();
    axpy(&b, &kernel, &x, &y).unwrap();
    let freed = y.address();
    drop(y);
    // With a limit, the pool cannot avoid the block by growing.
    let pool = a.device().pool();
    pool.set_limit(Some(pool.stats().reserved));
    let blocks: Vec<_> = std::iter::from_fn(|| a.alloc::<f32>(64).ok()).collect();
    let reused = blocks.iter().find(|block| block.address() == freed).unwrap();
    axpy(&a, &kernel, &x, reused).unwrap();
    let mut trace = take_trace(&machine);
    trace.retain(|line| !line.starts_with("B records"));
    assert_eq!(trace, ["A launches", "A records a", "B waits a", "B launches"]);
}

#[test]
fn replays_of_one_graph_on_two_streams_do_not_overlap() {
    let (machine, kernel, [a, b, _], [x, y, ..]) = create_busy_machine();
    let x = x.view(..).unwrap();
    let empty = y.view(..0).unwrap();
    let graph = a.capture(|s| axpy(s, &kernel, &x, &empty)).unwrap();
    [&a, &b].into_iter().try_for_each(|stream| stream.replay(&graph)).unwrap();
    assert_eq!(take_trace(&machine)[..4], ["A launches", "A records a", "B waits a", "B launches"]);
}

/// The fake records a violation if the event is recorded while the waiter's device is current.
#[test]
fn a_stream_waits_for_the_event_of_another_device() {
    let machine = Machine::new();
    let [local_stream, peer_stream]: [Stream; 2] =
        [0, 1].map(|i| machine.open(i).stream().unwrap());
    let kernels = [&local_stream, &peer_stream].map(|stream| load_axpy(stream.device()).unwrap());
    local_stream.device().enable_peer_access(peer_stream.device()).unwrap();
    let [local_buffer, peer_buffer] =
        [&local_stream, &peer_stream].map(|stream| stream.alloc::<f32>(64).unwrap());
    [&local_stream, &peer_stream]
        .into_iter()
        .try_for_each(|stream| stream.device().synchronize())
        .unwrap();
    machine.state().busy = true;
    take_trace(&machine);

    axpy(&peer_stream, &kernels[1], &peer_buffer, &peer_buffer).unwrap();
    axpy(&local_stream, &kernels[0], &peer_buffer, &local_buffer).unwrap();
    assert_eq!(take_trace(&machine)[..4], ["A launches", "A records a", "B waits a", "B launches"]);
}

#[test]
fn a_download_waits_for_the_writer_on_another_stream() {
    let (machine, kernel, [a, b, _], [x, y, ..]) = create_busy_machine();
    axpy(&a, &kernel, &x, &y).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| b.download(&y).unwrap());
        while !machine.state().work.iter().any(|(_, work)| matches!(work, Work::Copy { .. })) {
            std::thread::yield_now();
        }
        machine.state().busy = false;
    });
    let trace = take_trace(&machine);
    assert_eq!(trace[..3], ["A launches", "A records a", "B waits a"]);
    assert!(trace[3].starts_with("B Copy"), "{trace:?}");
}

/// `hipFree` waits for every stream of the device.
#[test]
fn nothing_is_freed_behind_an_allocation_or_a_load_while_a_stream_is_busy() {
    let (machine, kernel, [a, ..], [x, y, ..]) = create_busy_machine();
    drop(a.device().shareable::<u8>(64).unwrap());
    axpy(&a, &kernel, &x, &y).unwrap();
    let slow_calls = || {
        load_axpy(a.device()).unwrap();
        let grown = a.alloc::<u8>(8 << 20).unwrap();
        (take_call_counts(&machine, ["hipFree"]), grown)
    };
    let (frees, _held) = slow_calls();
    assert_eq!(frees, [0]);
    machine.state().busy = false;
    assert_eq!(slow_calls().0, [1]);
}
