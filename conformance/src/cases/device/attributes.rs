//! A device's attributes. The `kernel` group verifies its wave width and limits.

use corral_core::{DeviceInfo, StreamOptions};

use crate::cases::memory::create_empty_pool;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: enumeration, attributes, launch_limits, free_memory, what_it_lacks_is_unsupported);
    add!(group.heavy: stream_limit);
}

/// Every backend lists its devices in order, or says why it has none.
pub fn check_enumeration() -> Outcome<Vec<DeviceInfo>> {
    let mut devices = Vec::new();
    for backend in corral_core::backends() {
        let has_reason = backend.reason.as_ref().is_some_and(|reason| !reason.is_empty());
        ensure!(
            backend.devices.is_empty() == has_reason,
            "expected either devices or a reason, got {backend:?}"
        );
        for (ordinal, device) in backend.devices.into_iter().enumerate() {
            assert_equal((&device.backend, device.ordinal), (&backend.name, ordinal))?;
            devices.push(device);
        }
    }
    Ok(devices)
}

fn enumeration(cx: &Context) -> Outcome {
    let devices = check_enumeration()?;
    let info = cx.device.info();
    ensure!(devices.contains(info), "{info:?} is not among {devices:?}");
    let uuid_count =
        devices.iter().filter(|device| device.uuid.is_some() && device.uuid == info.uuid).count();
    ensure!(uuid_count <= 1, "{uuid_count} devices have the UUID {:?}", info.uuid);
    Ok(())
}

fn attributes(cx: &Context) -> Outcome {
    let info = cx.device.info();
    let is_text = |text: &str| !text.is_empty() && !text.contains(char::is_control);
    let optional = [&info.uuid, &info.driver_version, &info.runtime_version];
    let is_pci_address = |address: &String| {
        let digits = address.split([':', '.']).map(|part| u32::from_str_radix(part, 16).is_ok());
        digits.eq([true; 4])
    };
    let checks = [
        ("name", is_text(&info.name)),
        ("architecture", is_text(&info.architecture) && !info.architecture.contains(' ')),
        ("UUID or version", optional.into_iter().flatten().all(|text| is_text(text))),
        ("PCI address", info.pci_address.iter().all(is_pci_address)),
        ("wave width", info.wave_width.is_power_of_two()),
        ("count of compute units", info.compute_units > 0),
        ("clock", ![info.clock_khz, info.memory_clock_khz].contains(&Some(0))),
        ("memory", info.total_memory > 0),
        ("alignment", info.alignment.is_power_of_two() && info.alignment >= 256),
    ];
    assert_all(&checks, info)
}

fn launch_limits(cx: &Context) -> Outcome {
    cx.device.compiler()?;
    let info = cx.device.info();
    let limits = &cx.device.info().limits;
    let checks = [
        ("block size", limits.threads_per_block >= info.wave_width),
        ("block extent", limits.block.iter().all(|n| (1..=limits.threads_per_block).contains(n))),
        ("grid extent", !limits.grid.contains(&0)),
        ("shared memory", limits.shared_bytes <= limits.shared_bytes_opt_in),
    ];
    assert_all(&checks, info)
}

fn assert_all(checks: &[(&str, bool)], info: &DeviceInfo) -> Outcome {
    for (attribute, is_valid) in checks {
        ensure!(*is_valid, "the {attribute} is invalid: {info:#?}");
    }
    Ok(())
}

/// Other processes may use the device, so only this process's allocation bounds the free memory.
fn free_memory(cx: &Context) -> Outcome {
    const ALLOCATED_BYTES: usize = 32 << 20;
    let _buffer = create_empty_pool(cx)?.1.alloc::<u8>(ALLOCATED_BYTES)?;
    let memory = cx.device.memory_info()?;
    let total = cx.device.info().total_memory;
    ensure!(memory.total.abs_diff(total) <= total / 16, "{memory:?}, on a device of {total} bytes");
    let valid_range = 1..=memory.total - ALLOCATED_BYTES as u64;
    ensure!(
        valid_range.contains(&memory.free),
        "{memory:?}, with {ALLOCATED_BYTES} bytes allocated"
    );
    Ok(())
}

/// Also checks that each reported capability works.
fn what_it_lacks_is_unsupported(cx: &Context) -> Outcome {
    let create_stream = |options: StreamOptions| cx.device.stream_with(&options).map(drop);
    let shared = cx.device.shareable::<u8>(16)?;
    let x = cx.stream.zeros::<f32>(1)?;
    let attempts = [
        (
            Capability::ComputeUnitMask,
            create_stream(StreamOptions::default().with_compute_unit_mask([3])),
        ),
        (Capability::Blas, cx.stream.blas().scal(2.0, &x)),
        (Capability::Ipc, cx.stream.record_shareable().map(drop)),
        // SAFETY: the handle is dropped without being imported.
        (Capability::Ipc, unsafe { shared.export_ipc() }.map(drop)),
        #[cfg(unix)]
        // SAFETY: the descriptor is closed without being used.
        (Capability::DmaBuf, unsafe { shared.export_dma_buf() }.map(drop)),
    ];
    for (capability, attempt) in attempts {
        let is_supported = cx.device.supports(capability);
        let kind = attempt.clone().map_err(|error| error.kind());
        let expected = if is_supported { Ok(()) } else { Err(Unsupported) };
        ensure!(
            kind == expected,
            "supports({capability:?}) is {is_supported}, but using it gave {attempt:?}"
        );
    }
    cx.assert_device_usable()
}

fn stream_limit(cx: &Context) -> Outcome {
    let streams = (0..=1024).map(|_| cx.device.stream()).collect::<Result<Vec<_>>>();
    assert_error(streams, LimitExceeded, &["1024"])?;
    cx.device.stream()?;
    cx.assert_device_usable()
}
