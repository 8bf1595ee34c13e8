//! The handles, the id and the kernel image that a release wrote still open.

use std::path::Path;

use corral_gpu::{
    Communicator, CommunicatorId, CommunicatorOptions, Device, Grid, IpcEvent, IpcMemory, Result,
};

fn read_release_file(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../releases/e608b12").join(name))
        .unwrap()
}

#[test]
fn stored_handles_round_trip() -> Result<()> {
    let memory = read_release_file("memory.handle");
    let event = read_release_file("event.handle");
    let handle = IpcMemory::from_bytes(&memory)?;
    assert_eq!(handle.to_bytes(), memory);
    let fields = format!("{handle:?}");
    assert!(fields.contains(r#"offset: 256, len: 1024, backend: "rocm""#), "{fields}");
    assert_eq!(IpcEvent::from_bytes(&event)?.to_bytes(), event);
    Ok(())
}

#[test]
fn a_stored_communicator_id_round_trips() -> Result<()> {
    let bytes = read_release_file("communicator.id");
    let id = CommunicatorId::from_bytes(&bytes)?;
    assert_eq!(id.to_bytes(), bytes);
    // An id is valid only in the lifetime of the process that created it, so joining must fail.
    let options = CommunicatorOptions::default();
    let stale = Communicator::join(&Device::open("mock")?, &id, 0, 1, &options).unwrap_err();
    assert!(stale.to_string().contains("of another mock or process"), "{stale}");
    Ok(())
}

#[test]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    ignore = "the image is for x86-64 Linux"
)]
fn a_stored_mock_image_runs_with_checks() -> Result<()> {
    let device = Device::open("mock")?;
    // SAFETY: the image is as the release compiled it, from count.cu.
    let count = unsafe { device.load(&read_release_file("count.image")) }?.kernel("count")?;
    let stream = device.stream()?;
    let run = |threads| {
        let x = stream.zeros::<i32>(4)?;
        // SAFETY: three threads stay within x, and the mock stops a fourth before it writes.
        unsafe { stream.launch(&count, Grid::linear(1, threads), (x.write(),)) }?;
        stream.download(&x)
    };
    assert_eq!(run(3)?, [3, 0, 1, 2]);
    let overrun = run(4).unwrap_err();
    assert!(overrun.to_string().contains("writes 4 bytes outside"), "{overrun}");
    Ok(())
}

#[test]
#[cfg_attr(
    not(all(target_os = "linux", target_arch = "x86_64")),
    ignore = "the image is for x86-64 Linux"
)]
fn a_mock_image_with_notes_keeps_its_variables_const_pointers_and_refusals() -> Result<()> {
    let device = Device::open("mock")?;
    // SAFETY: the image is as the release compiled it, from scale.cu.
    let module = unsafe { device.load(&read_release_file("../bd020e4/scale.image")) }?;
    let scale = module.kernel("scale")?;
    let stream = device.stream()?;
    assert_eq!(
        Vec::from_iter(scale.signature().params.iter().map(|param| param.is_const)),
        [true, false]
    );
    let error = module.kernel("stop").unwrap_err();
    assert!(error.to_string().contains("scale.cu:3"), "{error}");

    stream.upload_into(&[5], &module.variable::<i32>("factor")?)?;
    let x = stream.upload(&[1, 2])?;
    let y = stream.zeros::<i32>(2)?;
    // SAFETY: two threads stay within x and y.
    unsafe { stream.launch(&scale, Grid::linear(1, 2), (x.read(), y.write())) }?;
    assert_eq!(stream.download(&y)?, [5, 10]);
    Ok(())
}
