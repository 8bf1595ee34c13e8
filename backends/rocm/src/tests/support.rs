//! Shared test helpers.

use corral_core::{Buffer, Device, Grid, Kernel, Result, Stream};

use super::fake::{Machine, Work, image};

pub(super) fn load_axpy(device: &Device) -> Result<Kernel> {
    // SAFETY: the fake runs no kernel.
    unsafe { device.load(&image::axpy("gfx942")) }?.kernel("axpy")
}

pub(super) fn axpy(
    stream: &Stream,
    kernel: &Kernel,
    x: &Buffer<f32>,
    y: &Buffer<f32>,
) -> Result<()> {
    // SAFETY: the fake runs no kernel.
    unsafe { stream.launch(kernel, Grid::covering(64), (2.0f32, x.read(), y.write())) }
}

/// Returns and clears the enqueued operations. Streams and events are named by letters, in order of
/// appearance.
pub(super) fn take_trace(machine: &Machine) -> Vec<String> {
    let mut seen = [Vec::new(), Vec::new()];
    let mut letter = |kind: usize, handle| {
        if !seen[kind].contains(&handle) {
            seen[kind].push(handle);
        }
        (b"Aa"[kind] + seen[kind].iter().position(|&other| other == handle).unwrap() as u8) as char
    };
    let work = std::mem::take(&mut machine.state().work);
    let lines = work.into_iter().map(|(stream, work)| match work {
        Work::Record { event } => format!("{} records {}", letter(0, stream), letter(1, event)),
        Work::Wait { event } => format!("{} waits {}", letter(0, stream), letter(1, event)),
        Work::Launch { .. } => format!("{} launches", letter(0, stream)),
        other => format!("{} {other:?}", letter(0, stream)),
    });
    lines.collect()
}

/// Three streams whose work never seems to finish, and four buffers that nothing has touched.
pub(super) fn create_busy_machine() -> (Machine, Kernel, [Stream; 3], [Buffer<f32>; 4]) {
    let machine = Machine::new();
    let device = machine.open(0);
    let streams = [(); 3].map(|()| device.stream().unwrap());
    let buffers = [(); 4].map(|()| streams[0].alloc(64).unwrap());
    device.synchronize().unwrap();
    machine.state().busy = true;
    take_trace(&machine);
    (machine, load_axpy(&device).unwrap(), streams, buffers)
}

/// Returns how often each of `functions` was called, and clears the journal.
pub(super) fn take_call_counts<const N: usize>(
    machine: &Machine,
    functions: [&str; N],
) -> [usize; N] {
    let calls = machine.journal.take();
    functions.map(|function| calls.iter().filter(|&&call| call == function).count())
}
