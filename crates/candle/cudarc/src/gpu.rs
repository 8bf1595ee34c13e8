//! Maps a CUDA ordinal to a Corral device.

use std::collections::BTreeMap;

use corral_gpu::{Device, Error, ErrorKind, Result};
use parking_lot::Mutex;

/// Like CUDA's primary contexts, devices stay open until the process ends.
static OPEN: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());

/// Ordinal 0 is the device that `CORRAL_DEVICE` names, or else the first GPU. The others follow it in
/// its backend's list.
pub(crate) fn open(ordinal: usize) -> Result<Device> {
    let mut open = OPEN.lock();
    let first = match open.get(&0) {
        Some(first) => first.clone(),
        None => Device::open(spec())?,
    };
    open.insert(0, first.clone());
    if let Some(known) = open.get(&ordinal) {
        return Ok(known.clone());
    }
    if ordinal >= count_devices(&first) {
        let message = format!(
            "there is no device {ordinal}: from {first} on there are {}",
            count_devices(&first)
        );
        return Err(Error::new(ErrorKind::NoDevice, message));
    }
    let device =
        Device::open(&format!("{}:{}", first.info().backend, first.info().ordinal + ordinal))?;
    open.insert(ordinal, device.clone());
    Ok(device)
}

/// `auto` alone would fall back to the mock, which must be selected explicitly.
fn spec() -> &'static str {
    let chosen = std::env::var("CORRAL_DEVICE").unwrap_or_default();
    if ["", "auto"].iter().any(|none| chosen.trim().eq_ignore_ascii_case(none)) {
        "gpu"
    } else {
        "auto"
    }
}

pub(crate) fn count() -> Result<usize> {
    Ok(count_devices(&open(0)?))
}

fn count_devices(first: &Device) -> usize {
    let backends =
        corral_gpu::backends().into_iter().filter(|backend| backend.name == first.info().backend);
    backends
        .map(|backend| backend.devices.len())
        .sum::<usize>()
        .saturating_sub(first.info().ordinal)
}
