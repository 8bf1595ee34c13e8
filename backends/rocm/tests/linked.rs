//! The `linked` feature, against a real HIP library.

use corral_core::Device;
use corral_rocm::linked::hip_runtime_sys::{
    hipError_t, hipGetDeviceCount, hipMemsetAsync, hipRuntimeGetVersion,
};
use corral_rocm::linked::{from_pointer, to_pointer, to_stream};

/// `.ci/rocm` runs this with `CORRAL_ROCM_PATH` naming a directory that holds no HIP.
#[test]
fn corral_uses_the_library_that_was_linked() {
    let found = corral_rocm::backend().probe();
    let hip = found.libraries.iter().find(|library| library.name == "HIP").expect("HIP is linked");

    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let files = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let mut copies: Vec<_> = files.filter(|file| file.contains("libamdhip64")).collect();
    copies.dedup();
    assert_eq!(copies, [hip.path.canonicalize().unwrap().to_str().unwrap()]);

    let mut version = 0;
    let mut count = 0;
    // SAFETY: each writes one integer, and returns a status that HIP 5 had too.
    let statuses = unsafe { [hipRuntimeGetVersion(&mut version), hipGetDeviceCount(&mut count)] };
    let major = version / 10_000_000;
    let minor = version / 100_000 % 100;
    let patch = version % 100_000;
    assert_eq!(hip.version, Some(format!("{major}.{minor}.{patch}")));
    assert_eq!(found.devices.len(), count as usize);
    assert_eq!(statuses[1] == hipError_t::hipErrorNoDevice, found.reason.is_some());
}

#[test]
#[ignore = "needs an AMD GPU"]
fn that_crates_calls_work_on_corrals_streams_and_buffers() {
    let stream = Device::with_backend(corral_rocm::backend(), "0").unwrap().stream().unwrap();
    let buffer = stream.upload(&[1u8; 8]).unwrap();
    let middle = buffer.view(2..6).unwrap();
    let pointer = to_pointer(middle.address());
    assert_eq!(from_pointer(pointer), buffer.address() + 2);
    let status = stream.foreign(&[middle.write()], |foreign| {
        // SAFETY: it fills the view that was declared, on the stream that was lent.
        Ok(unsafe { hipMemsetAsync(pointer, 7, 4, to_stream(foreign.stream()?)) })
    });
    assert_eq!(status.unwrap(), hipError_t::hipSuccess);
    assert_eq!(stream.download(&buffer).unwrap(), [1, 1, 7, 7, 7, 7, 1, 1]);
}
