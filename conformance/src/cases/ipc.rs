//! Memory and events that are shared with a real child process.

use corral_core::{IpcEvent, IpcMemory};

use super::prelude::*;
use crate::runner::protocol::Reply;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: memory_is_shared, event_orders_processes, only_shareable_things_export);
    add!(group.once: bad_handles);
}

/// Opens the device and keeps it, so that a later request is quick.
pub const WARM_UP: Helper = Helper {
    name: "warm_up",
    body: |settings, _| {
        let stream = Device::open(&settings.spec)?.stream()?;
        stream.download(&stream.zeros::<u32>(1)?)?;
        std::mem::forget(stream.device().clone());
        Ok(())
    },
};

/// Opens the memory, checks it and overwrites it, twice.
pub const USE_MEMORY: Helper = Helper {
    name: "use_memory",
    body: |settings, input| {
        let device = Device::open(&settings.spec)?;
        let handle = IpcMemory::from_bytes(&input[0])?;
        let stream = device.stream()?;
        for salt in [1, 2] {
            // SAFETY: the parent keeps the buffer, and leaves it alone until this process has ended.
            let shared = unsafe { device.import_ipc::<u32>(&handle) }?;
            assert_slices_eq(&stream.download(&shared)?, &pattern(500, salt))?;
            stream.upload_into(&pattern(500, salt + 1), &shared)?;
            drop(shared);
            device.synchronize()?;
        }
        Ok(())
    },
};

fn memory_is_shared(cx: &Context) -> Outcome {
    cx.require(Capability::Ipc)?;
    let buffer = cx.device.shareable::<u32>(1000)?;
    let mut expected = pattern(1000, 9);
    let view = buffer.view(123..623)?;
    cx.stream.upload_into(&expected, &buffer)?;
    cx.stream.upload_into(&pattern(500, 1), &view)?;
    cx.stream.synchronize()?;
    // SAFETY: this process leaves the buffer alone until the other has ended.
    let handle = unsafe { view.export_ipc() }?;
    cx.helper(USE_MEMORY, &[], &[&handle.to_bytes()])?.finish()?;
    expected[123..623].copy_from_slice(&pattern(500, 3));
    cx.assert_buffer_eq(&buffer, &expected)
}

/// Queues a copy of the memory behind a pending event, and tells the parent when it has.
pub const WAIT_FOR_EVENT: Helper = Helper {
    name: "wait_for_event",
    body: |settings, input| {
        let device = Device::open(&settings.spec)?;
        let memory = IpcMemory::from_bytes(&input[0])?;
        let event = IpcEvent::from_bytes(&input[1])?;
        // SAFETY: the parent keeps both until this process has ended, and the event orders the two.
        let (shared, event) =
            unsafe { (device.import_ipc::<u32>(&memory)?, device.import_ipc_event(&event)?) };
        let stream = device.stream()?;
        let observed = stream.zeros::<u32>(1)?;
        ensure!(!event.is_complete()?, "an imported event is complete before the work before it");
        stream.wait(&event)?;
        stream.copy(&shared, &observed)?;
        // The parent's stream is held until now, so neither call may have waited for it.
        Reply::Ready.send();
        assert_slices_eq(&stream.download(&observed)?, &[7])?;
        event.synchronize()?;
        ensure!(event.is_complete()?, "an imported event is not complete after a wait for it");
        drop((shared, event));
        Ok(device.synchronize()?)
    },
};

fn event_orders_processes(cx: &Context) -> Outcome {
    cx.require(Capability::Ipc)?;
    let mut child = cx.helper(WARM_UP, &[], &[])?;
    child.wait_for_outcome(drop)?;
    let buffer = cx.device.shareable::<u32>(1)?;
    cx.stream.fill(&buffer, 0)?;
    cx.stream.synchronize()?;
    // SAFETY: the other process reads the buffer only after the event.
    let memory = unsafe { buffer.export_ipc() }?;
    let mut gate = Some(Gate::close(&cx.stream)?);
    cx.stream.fill(&buffer, 7)?;
    let event = cx.stream.record_shareable()?;
    child.request_helper(WAIT_FOR_EVENT, &[&memory.to_bytes(), &event.export_ipc()?.to_bytes()]);
    child.wait_for_outcome(|_ready| {
        // Time for a copy that does not wait to run.
        std::thread::sleep(4 * SLOW);
        gate = None;
    })?;
    child.shut_down()
}

fn only_shareable_things_export(cx: &Context) -> Outcome {
    cx.require(Capability::Ipc)?;
    // SAFETY: the handle is never imported.
    let exported = unsafe { cx.stream.zeros::<u8>(4)?.export_ipc() };
    assert_error(exported, InvalidArgument, &["shareable"])?;
    assert_error(cx.stream.record()?.export_ipc(), InvalidArgument, &["record_shareable"]).map(drop)
}

fn bad_handles(cx: &Context) -> Outcome {
    cx.require(Capability::Ipc)?;
    let buffer = cx.device.shareable::<u8>(4)?;
    // SAFETY: only this process gets the handle, and it must not be opened here.
    let bytes = unsafe {
        let handle = buffer.export_ipc()?;
        assert_error(
            cx.device.import_ipc::<u8>(&handle),
            InvalidArgument,
            &["process that exported"],
        )?;
        handle.to_bytes()
    };
    assert_error(IpcMemory::from_bytes(&bytes[..bytes.len() / 2]), InvalidArgument, &[])?;
    assert_error(IpcEvent::from_bytes(&bytes), InvalidArgument, &[])?;
    cx.assert_device_usable()
}
