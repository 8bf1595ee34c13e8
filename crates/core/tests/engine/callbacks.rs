//! Which stream reports a callback's failure.

use corral_gpu::mock::Call;
use corral_gpu::{Error, ErrorKind, Graph, Result, Stream};

use crate::Fixture;

fn capture_callback_that_fails_once(stream: &Stream) -> Result<Graph> {
    let mut failure = Some(Error::new(ErrorKind::Callback, "the first run"));
    stream.capture(|s| s.callback(&[], move |_| failure.take().map_or(Ok(()), Err)))
}

#[test]
fn a_failure_goes_to_the_stream_that_replayed_it() -> Result<()> {
    for native in [true, false] {
        let fixture = Fixture::new();
        let [first, second] = fixture.streams();
        let graph = capture_callback_that_fails_once(&first)?;
        graph.set_native(native);
        let hold = fixture.mock.hold(&first)?;
        first.replay(&graph)?;
        second.replay(&graph)?;
        hold.release();
        second.synchronize()?;
        assert_eq!(first.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    }
    Ok(())
}

#[test]
fn a_replay_that_failed_does_not_take_a_later_ones_failure() -> Result<()> {
    let fixture = Fixture::new();
    let [first, second] = fixture.streams();
    let graph = capture_callback_that_fails_once(&first)?;
    fixture.mock.fail(Call::Replay, 1);
    assert_eq!(first.replay(&graph).unwrap_err().kind(), ErrorKind::Driver);
    second.replay(&graph)?;
    assert_eq!(second.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    first.synchronize()
}

#[test]
fn passing_on_another_devices_loss_does_not_lose_this_one() -> Result<()> {
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let peer_stream = fixture.mock.open("1")?.stream()?;
    fixture.mock.lose_device(1)?;
    let loss = peer_stream.zeros::<u8>(1).unwrap_err();
    stream.callback(&[], move |_| Err(loss.clone()))?;
    assert_eq!(stream.record()?.synchronize().unwrap_err().kind(), ErrorKind::Callback);
    assert_eq!(stream.download(&stream.zeros::<u8>(1)?)?, [0]);
    Ok(())
}

#[test]
fn a_panic_while_its_captures_are_dropped_reaches_no_other_call() -> Result<()> {
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let fixture = Fixture::new();
    let [stream] = fixture.streams();
    let panic_on_drop = std::sync::Arc::new(PanicOnDrop);
    let weak = std::sync::Arc::downgrade(&panic_on_drop);
    let graph = stream.capture(|s| s.callback(&[], move |_| Ok(_ = panic_on_drop.clone())))?;
    let hold = fixture.mock.hold(&stream)?;
    stream.replay(&graph)?;
    drop((graph, hold));
    fixture.device.synchronize()?;
    assert_eq!(weak.strong_count(), 0);
    Ok(())
}
