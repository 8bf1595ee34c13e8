//! Bad input is a clear error, after which the device still works.

use corral_core::{Arg, Source};

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: view_out_of_range, compile_error, out_of_memory, absurd_sizes);
    add!(group.once: driver_out_of_memory);
    add!(group.add_eager_and_graph_cases: wrong_argument_count, wrong_argument_size, buffer_of_another_device);
}

fn view_out_of_range(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u32>(10)?;
    assert_error(buffer.view(4..11), OutOfRange, &["4..11", "10"])?;
    assert_error(buffer.view(11..), OutOfRange, &["11", "10"])?;
    assert_error(buffer.view(..=usize::MAX), OutOfRange, &["10"])?;
    // A view is bounded by its parent view, not by the allocation.
    assert_error(buffer.view(2..5)?.view(..4), OutOfRange, &["0..4", "3"])?;
    cx.assert_device_usable()
}

/// Tries a launch of `store` that must be rejected, then a valid one in the same submission.
fn try_invalid_launch(cx: &Context, to: &Buffer<u32>, args: &[Arg<'_>]) -> Outcome<Result<()>> {
    let store = cx.kernels()?.get("store")?;
    // SAFETY: the kernel writes one element, and must not run with the bad arguments.
    let launched = cx.submit(|s| unsafe {
        let launched = s.launch(&store, ONE_THREAD, args);
        s.launch(&store, ONE_THREAD, (to.write(), 5u32)).map(|()| launched)
    })?;
    cx.assert_buffer_eq(to, &[5])?;
    Ok(launched)
}

fn wrong_argument_count(cx: &Context) -> Outcome {
    let to = cx.stream.zeros::<u32>(1)?;
    let args = [to.write().into(), 1u32.into(), 2u32.into()];
    for (count, message) in [(0, "given 0"), (1, "given 1"), (3, "given 3")] {
        assert_error(
            try_invalid_launch(cx, &to, &args[..count])?,
            InvalidArgument,
            &["store", "2", message],
        )?;
    }
    Ok(())
}

fn wrong_argument_size(cx: &Context) -> Outcome {
    let to = cx.stream.zeros::<u32>(1)?;
    let launched = try_invalid_launch(cx, &to, &[to.write().into(), 1u64.into()])?;
    assert_error(launched, InvalidArgument, &["argument 2", "store", "8 bytes", "4 bytes"])?;
    let launched = try_invalid_launch(cx, &to, &[1u32.into(), to.write().into()])?;
    assert_error(launched, InvalidArgument, &["argument 1", "store"]).map(drop)
}

fn buffer_of_another_device(cx: &Context) -> Outcome {
    let other = cx.second_device()?;
    cx.device.disable_peer_access(other)?;
    let remote = other.stream()?.zeros::<u32>(1)?;
    let local = cx.stream.zeros::<u32>(1)?;
    let names = [&*other.to_string(), &*cx.device.to_string()];
    assert_error(
        try_invalid_launch(cx, &local, &[remote.write().into(), 1u32.into()])?,
        WrongDevice,
        &names,
    )?;
    assert_error(cx.submit(|s| Ok(s.fill(&remote, 1)))?, WrongDevice, &names)?;
    let remote_kernels = Kernels::of(other)?;
    assert_error(cx.submit(|s| Ok(remote_kernels.fold(s, &local, 1, FAST)))?, WrongDevice, &names)?;
    assert_slices_eq(&other.stream()?.download(&remote)?, &[0])?;
    cx.assert_device_usable()
}

fn compile_error(cx: &Context) -> Outcome {
    let compiler = cx.device.compiler()?;
    let text = "#include <corral.h>\n\nextern \"C\" __global__ void broken(int* x) {\n\n\n\n  \
                *x = undeclared_name;\n}\n";
    let compiled = compiler.compile(Source::new(text).with_name("broken.hip"));
    let log = assert_error(compiled, Compile, &["undeclared_name"])?.to_string();
    let locations = ["broken.hip:7:", "broken.hip(7)"];
    ensure!(
        locations.iter().any(|location| log.contains(location)),
        "the log does not name line 7: {log}"
    );
    cx.assert_device_usable()
}

fn out_of_memory(cx: &Context) -> Outcome {
    let bytes = (cx.device.info().total_memory as usize * 64).next_multiple_of(256);
    assert_error(cx.stream.alloc::<u8>(bytes), OutOfMemory, &[&bytes.to_string()])?;
    cx.assert_device_usable()
}

/// The core rejects sizes above the device's total, so this requests the total while some memory is
/// in use.
fn driver_out_of_memory(cx: &Context) -> Outcome {
    cx.require_that(!cx.device.info().is_integrated, "a GPU whose memory is not the host's")?;
    let kernels = cx.kernels()?;
    let (_, stream) = super::memory::create_empty_pool(cx)?;
    let buffer = stream.alloc::<u32>(16 << 20)?.view(..3)?;
    stream.upload_into(&[1, 2, 3], &buffer)?;
    let bytes = cx.device.info().total_memory as usize & !((2 << 20) - 1);
    let allocated = stream.alloc::<u8>(bytes);
    cx.require_that(allocated.is_err(), "a driver that does not spill into the host's memory")?;
    assert_error(allocated, OutOfMemory, &[&bytes.to_string(), "free"])?;
    // Drivers keep a last error, which must not surface in a later call.
    kernels.affine(&cx.stream, (&buffer, &buffer), (2, 0), FAST)?;
    cx.assert_buffer_eq(&buffer, &[2, 4, 6])?;
    cx.assert_device_usable()
}

fn absurd_sizes(cx: &Context) -> Outcome {
    assert_error(cx.stream.alloc::<u64>(usize::MAX / 4), OutOfMemory, &[])?;
    assert_error(cx.stream.zeros::<u8>(usize::MAX), OutOfMemory, &[])?;
    assert_error(cx.device.pinned::<u8>(usize::MAX - 1), OutOfMemory, &[])?;
    cx.assert_device_usable()
}
