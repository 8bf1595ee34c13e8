//! Process lifetime: exiting with work in flight, and forking.

use std::ffi::c_int;

use crate::case::catch_panic;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: exit_with_work_in_flight, return_with_work_in_flight, use_after_fork);
    add!(group.once: exit_while_opening);
}

/// With any input, it calls `exit` immediately. With none, its handles are dropped and `main`
/// returns.
pub const EXIT: Helper = Helper {
    name: "exit",
    body: |settings, input| {
        let device = Device::open(&settings.spec)?;
        let kernels = Kernels::of(&device)?;
        let stream = device.stream()?;
        let hash = stream.zeros::<u32>(1)?;
        let graph = stream.capture(|s| kernels.fold(s, &hash, 1, SLOW))?;
        for _ in 0..4 {
            kernels.fold(&device.stream()?, &hash, 1, 2 * SLOW)?;
            stream.replay(&graph)?;
            stream.callback(&[], |_| Ok(()))?;
        }
        if !input.is_empty() {
            std::process::exit(0);
        }
        Ok(())
    },
};

fn exit_with_work_in_flight(cx: &Context) -> Outcome {
    cx.kernels()?;
    cx.helper(EXIT, &[], &[b"at once"])?.expect_clean_exit()
}

fn return_with_work_in_flight(cx: &Context) -> Outcome {
    cx.helper(EXIT, &[], &[])?.finish()
}

pub const EXIT_WHILE_OPENING: Helper = Helper {
    name: "exit_while_opening",
    body: |settings, input| {
        let _opening = Device::open_in_background(&settings.spec);
        std::thread::sleep(Duration::from_millis(input[0][0].into()));
        std::process::exit(0)
    },
};

fn exit_while_opening(cx: &Context) -> Outcome {
    let exit_after = |ms| cx.helper(EXIT_WHILE_OPENING, &[], &[&[ms]])?.expect_clean_exit();
    [0, 5, 50].into_iter().try_for_each(exit_after)
}

pub const FORK: Helper = Helper {
    name: "fork",
    body: |settings, _| {
        let stream = Device::open(&settings.spec)?.stream()?;
        let buffer = stream.upload(&[1u8, 2])?;
        let graph = stream.capture(|s| s.fill(&buffer, 3))?;
        let event = stream.record()?;
        stream.synchronize()?;
        let Some(child) = fork()? else {
            let outcome = catch_panic(move || {
                assert_error(stream.download(&buffer), Forked, &["fork"])?;
                assert_error(stream.replay(&graph), Forked, &[])?;
                assert_error(stream.zeros::<u8>(1), Forked, &[])?;
                assert_error(event.synchronize(), Forked, &[])?;
                assert_error(Device::open(&settings.spec), Forked, &[]).map(drop)
            });
            if let Err(stop) = &outcome {
                eprintln!("in the forked child: {stop:?}");
            }
            // SAFETY: `_exit` is always safe to call, and is how a forked child must end.
            unsafe { libc::_exit(outcome.is_err().into()) }
        };
        let status = wait_for_child(child)?;
        ensure!(status == 0, "the forked child ended with the wait status {status:#x}");
        stream.replay(&graph)?;
        assert_slices_eq(&stream.download(&buffer)?, &[3, 3])
    },
};

/// The child's id, in the parent.
#[cfg(unix)]
fn fork() -> Outcome<Option<c_int>> {
    // SAFETY: the child only makes calls that Corral promises to refuse, and allocates, which the C
    // library allows.
    match unsafe { libc::fork() } {
        -1 => Err(std::io::Error::last_os_error().into()),
        id => Ok((id != 0).then_some(id)),
    }
}

#[cfg(unix)]
fn wait_for_child(child: c_int) -> Outcome<c_int> {
    let mut status = 0;
    // SAFETY: it writes one integer.
    match unsafe { libc::waitpid(child, &mut status, 0) } {
        -1 => Err(std::io::Error::last_os_error().into()),
        _ => Ok(status),
    }
}

#[cfg(not(unix))]
fn fork() -> Outcome<Option<c_int>> {
    Err(Stop::Lacks("fork".into()))
}

#[cfg(not(unix))]
fn wait_for_child(_: c_int) -> Outcome<c_int> {
    Err(Stop::Lacks("fork".into()))
}

fn use_after_fork(cx: &Context) -> Outcome {
    cx.helper(FORK, &[], &[])?.finish()
}
