//! `corral info`.

use corral_gpu::{BackendInfo, DeviceInfo, LibraryInfo};
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
pub struct Info {
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(&self) -> String {
        let backends = corral_gpu::backends();
        if self.json {
            let backends: Vec<_> = backends.iter().map(backend_json).collect();
            format!("{:#}", json!({ "version": crate::JSON_VERSION, "backends": backends }))
        } else {
            backends.iter().map(format_backend).collect::<Vec<_>>().join("\n\n")
        }
    }
}

fn format_backend(backend: &BackendInfo) -> String {
    let mut lines = vec![match backend.devices.len() {
        0 => format!("{}: no devices", backend.name),
        1 => format!("{}: 1 device", backend.name),
        count => format!("{}: {count} devices", backend.name),
    }];
    lines.extend(backend.reason.iter().flat_map(|reason| reason.lines()).map(str::to_owned));
    lines.extend(backend.release.clone());
    lines.extend(backend.libraries.iter().map(format_library));
    lines.extend(backend.devices.iter().flat_map(format_device));
    lines.join("\n  ")
}

fn format_library(library: &LibraryInfo) -> String {
    let version = library.version.as_deref().unwrap_or("(version unknown)");
    format!("{} {version} at {}", library.name, library.path.display())
}

/// A heading, and a line for each attribute that the driver reports.
fn format_device(device: &DeviceInfo) -> Vec<String> {
    let limits = &device.limits;
    let extent = |[x, y, z]: [u32; 3]| format!("{x} x {y} x {z}");
    let clock = |khz: u32| format!("{} MHz", khz / 1000);
    let shared =
        [limits.shared_bytes, limits.shared_bytes_opt_in].map(|size| format_bytes(size as u64));
    let attributes = [
        ("architecture", Some(device.architecture.clone())),
        ("compute units", Some(device.compute_units.to_string())),
        ("wave width", Some(device.wave_width.to_string())),
        ("clock", device.clock_khz.map(clock)),
        ("memory", Some(format_bytes(device.total_memory))),
        ("memory clock", device.memory_clock_khz.map(clock)),
        ("shared memory", Some(format!("{} a block, {} at most", shared[0], shared[1]))),
        ("block", Some(format!("{} threads, {}", limits.threads_per_block, extent(limits.block)))),
        ("grid", Some(extent(limits.grid))),
        ("PCI address", device.pci_address.clone()),
        ("NUMA node", device.numa_node.map(|node| node.to_string())),
        ("UUID", device.uuid.clone()),
        ("driver", device.driver_version.clone()),
        ("runtime", device.runtime_version.clone()),
    ];
    let attributes =
        attributes.into_iter().filter_map(|(name, value)| Some(format!("  {name:15}{}", value?)));
    std::iter::once(format!("{}  {}", format_spec(device), device.name)).chain(attributes).collect()
}

fn format_spec(device: &DeviceInfo) -> String {
    format!("{}:{}", device.backend, device.ordinal)
}

fn format_bytes(count: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|&(unit, _)| count >= unit) {
        Some((unit, name)) if count.is_multiple_of(unit) => format!("{} {name}", count / unit),
        Some((unit, name)) => format!("{:.1} {name}", count as f64 / unit as f64),
        None => format!("{count} B"),
    }
}

fn backend_json(backend: &BackendInfo) -> Value {
    let libraries = backend.libraries.iter().map(|library| {
        let path = library.path.to_string_lossy();
        json!({ "name": library.name, "path": path, "version": library.version })
    });
    let mut object = json!({
        "name": backend.name,
        "release": backend.release,
        "libraries": libraries.collect::<Value>(),
        "devices": backend.devices.iter().map(device_json).collect::<Value>(),
    });
    if let Some(reason) = &backend.reason {
        object["reason"] = json!(reason);
    }
    object
}

fn device_json(device: &DeviceInfo) -> Value {
    let limits = &device.limits;
    json!({
        "spec": format_spec(device),
        "ordinal": device.ordinal,
        "name": device.name,
        "architecture": device.architecture,
        "wave_width": device.wave_width,
        "compute_units": device.compute_units,
        "clock_khz": device.clock_khz,
        "memory_clock_khz": device.memory_clock_khz,
        "total_memory": device.total_memory,
        "alignment": device.alignment,
        "pci_address": device.pci_address,
        "numa_node": device.numa_node,
        "uuid": device.uuid,
        "driver_version": device.driver_version,
        "runtime_version": device.runtime_version,
        "limits": {
            "threads_per_block": limits.threads_per_block,
            "block": limits.block,
            "grid": limits.grid,
            "threads_per_dimension": limits.threads_per_dimension,
            "shared_bytes": limits.shared_bytes,
            "shared_bytes_opt_in": limits.shared_bytes_opt_in,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_where_they_can_be() {
        let sizes = [0, 1023, 64 << 10, 3 << 19, 192 << 30].map(format_bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "64 KiB", "1.5 MiB", "192 GiB"]);
    }

    #[test]
    fn a_backend_without_devices_shows_its_reason_and_libraries() {
        let mut hip = LibraryInfo::default();
        hip.name = "HIP".into();
        hip.path = "/lib/hip.so".into();
        hip.version = Some("7.2".into());
        let mut rocm = BackendInfo::default();
        rocm.name = "rocm".into();
        rocm.libraries = vec![hip];
        rocm.release = Some("ROCm 7.2.4".into());
        rocm.reason = Some("no /dev/kfd\nload the driver".into());
        assert_eq!(
            format_backend(&rocm),
            "rocm: no devices\n  no /dev/kfd\n  load the driver\n  ROCm 7.2.4\n  HIP 7.2 at /lib/hip.so"
        );
        assert_eq!(backend_json(&rocm)["release"], "ROCm 7.2.4");
        assert_eq!(backend_json(&rocm)["libraries"][0]["path"], "/lib/hip.so");
    }
}
