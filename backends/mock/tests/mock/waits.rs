//! Holds, blocked callbacks, and deadlocks.

use std::sync::mpsc;
use std::time::Duration;

use corral_core::{ErrorKind, Result};

use crate::support::{SCHEDULES, assert_finding, builder, open};

const LIMIT: Duration = Duration::from_millis(200);

#[test]
fn a_held_stream_stops_only_what_depends_on_it() -> Result<()> {
    for schedule in SCHEDULES {
        let (mock, device, held) = open(builder().with_schedule(schedule));
        let dependent = device.stream()?;
        let independent = device.stream()?;
        let hold = mock.hold(&held)?;
        let x = held.upload(&[1, 2])?;
        dependent.fill(&x.view(1..)?, 3)?;

        let pool = device.create_pool();
        assert_eq!(independent.download(&independent.with_pool(&pool)?.upload(&[4])?)?, [4]);
        pool.trim()?;
        assert_eq!(pool.stats().reserved, 0, "freeing waits for no other stream");
        for _ in 0..30 {
            assert!(!held.is_complete()? && !dependent.is_complete()?);
        }
        hold.release();
        assert_eq!(independent.download(&x)?, [1, 3]);
    }
    Ok(())
}

#[test]
fn blocked_callbacks_stop_no_other_stream() -> Result<()> {
    for schedule in SCHEDULES {
        let (_mock, device, independent) = open(builder().with_schedule(schedule));
        let (entered, has_entered) = mpsc::channel();
        let mut blocked = Vec::new();
        for _ in 0..3 {
            let stream = device.stream()?;
            let (release_sender, release_receiver) = mpsc::channel::<()>();
            let entered = entered.clone();
            stream.callback(&[], move |_| {
                entered.send(()).unwrap();
                _ = release_receiver.recv();
                Ok(())
            })?;
            blocked.push((stream, release_sender));
        }
        // Callbacks must start even though the mock sees no wait.
        assert_eq!(has_entered.iter().take(3).count(), 3);
        assert_eq!(independent.download(&independent.upload(&[1])?)?, [1]);
        assert!(!blocked[0].0.is_complete()?);
        drop(blocked);
        device.synchronize()?;
    }
    Ok(())
}

#[test]
fn a_long_queue_behind_a_hold_does_not_block_the_host() -> Result<()> {
    for schedule in SCHEDULES {
        let (mock, _device, stream) = open(builder().with_schedule(schedule));
        let x = stream.alloc::<u32>(1)?;
        let hold = mock.hold(&stream)?;
        (0..=5000).try_for_each(|value| stream.fill(&x, value))?;
        hold.release();
        assert_eq!(stream.download(&x)?, [5000]);
    }
    Ok(())
}

#[test]
fn waiting_behind_a_hold_that_is_never_released() -> Result<()> {
    for buggy in [true, false] {
        let (mock, device, held) = open(builder().with_time_limit(LIMIT));
        let waiter = device.stream()?;
        let line = line!() + 1;
        let hold = mock.hold(&held)?;
        let x = held.upload(&[1])?;
        waiter.fill(&x, 2)?;
        let _kept = buggy.then_some(hold);
        if buggy {
            let cause = format!("stream 1 was held at {}:{line}", file!());
            assert_finding(waiter.synchronize(), &["deadlock", "for stream 2", &cause]);
        }
        assert_eq!(waiter.download(&x)?, [2]);
    }
    Ok(())
}

#[test]
fn waiting_for_a_callback_that_waits_for_the_host() -> Result<()> {
    for buggy in [true, false] {
        let (_mock, _device, stream) = open(builder().with_time_limit(5 * LIMIT));
        let (release_sender, release_receiver) = mpsc::channel::<()>();
        stream.callback(&[], move |_| {
            _ = release_receiver.recv();
            Ok(())
        })?;
        let _kept = buggy.then_some(release_sender);
        match stream.synchronize() {
            Err(error) if buggy => {
                assert_eq!(error.kind(), ErrorKind::DeviceLost);
                let message = error.to_string();
                assert!(message.contains("deadlock") && message.contains(file!()), "{message}");
            }
            outcome => assert!(outcome.is_ok() && !buggy),
        }
    }
    Ok(())
}
