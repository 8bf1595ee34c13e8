//! A device's properties, as HIP and Linux report them.

use std::ffi::c_int;

use corral_core::{DeviceInfo, Result};

use crate::backend::NAME;
use crate::vendor::hip::hipDeviceProp_tR0600;
use crate::vendor::{Libraries, field_text};

/// The alignment that `hipMalloc` guarantees, and the core relies on.
const ALIGNMENT: usize = 256;

pub(super) fn query_properties(
    libraries: &Libraries,
    device: c_int,
) -> Result<hipDeviceProp_tR0600> {
    let hip = &libraries.hip.api;
    let mut properties = hipDeviceProp_tR0600::default();
    // SAFETY: the `R0600` function fills the struct of the same suffix. The unsuffixed function fills
    // HIP 5's layout: <https://github.com/ROCm/legacy-rocm-build/issues/2728>.
    unsafe { call!(hip, hipGetDevicePropertiesR0600(&mut properties, device)) }?;
    Ok(properties)
}

pub(crate) fn describe(libraries: &Libraries, ordinal: usize) -> Result<DeviceInfo> {
    let hip = &libraries.hip.api;
    let device = ordinal as c_int;
    let properties = query_properties(libraries, device)?;
    let mut bus = [0; 32];
    // SAFETY: it writes at most the length given.
    unsafe { call!(hip, hipDeviceGetPCIBusId(bus.as_mut_ptr(), bus.len() as c_int, device)) }?;
    let to_u32 = |value: c_int| u32::try_from(value).unwrap_or(0);
    let positive = |value: c_int| Some(to_u32(value)).filter(|&value| value > 0);
    let pci_address = field_text(&bus).to_ascii_lowercase();

    let mut info = DeviceInfo::default();
    info.backend = NAME.to_owned();
    info.ordinal = ordinal;
    info.name = field_text(&properties.name);
    info.architecture = field_text(&properties.gcnArchName);
    info.wave_width = to_u32(properties.warpSize);
    info.compute_units = to_u32(properties.multiProcessorCount);
    info.clock_khz = positive(properties.clockRate);
    info.memory_clock_khz = positive(properties.memoryClockRate);
    info.total_memory = properties.totalGlobalMem as u64;
    info.is_integrated = properties.integrated != 0;
    info.alignment = ALIGNMENT;
    info.numa_node = read_numa_node(libraries, &pci_address);
    info.pci_address = Some(pci_address).filter(|address| !address.is_empty());
    info.uuid = crate::hsa::format_uuid(&field_text(&properties.uuid.bytes));
    info.driver_version = Some(libraries.driver_version()?);
    info.runtime_version = Some(libraries.hip_version()?);

    let limits = &mut info.limits;
    limits.threads_per_block = to_u32(properties.maxThreadsPerBlock);
    limits.block = properties.maxThreadsDim.map(to_u32);
    limits.grid = properties.maxGridSize.map(to_u32);
    // A dispatch packet holds each dimension's thread count in 32 bits, and in a graph node a
    // larger count silently wraps.
    limits.threads_per_dimension = Some(u32::MAX.into());
    limits.shared_bytes = properties.sharedMemPerBlock;
    limits.shared_bytes_opt_in = properties.sharedMemPerBlockOptin.max(limits.shared_bytes);
    Ok(info)
}

/// Linux reports -1 if the firmware gives no NUMA node.
fn read_numa_node(libraries: &Libraries, pci_address: &str) -> Option<u32> {
    let file =
        libraries.environment.system_path(&format!("sys/bus/pci/devices/{pci_address}/numa_node"));
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}
