//! Specs, the registry, per-device state, and opening and closing from any thread.

use std::sync::{Arc, Mutex};

use corral_core::backend::{self, Backend};
use corral_core::{BackendInfo, Error};

use super::attributes::check_enumeration;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: specs_as_people_type_them, bad_specs, chosen_by_variable, hidden_by_variable);
    add!(group.once: another_backend_opens_by_name, opened_in_the_background, opened_at_once);
    add!(group.once: state, closed_and_opened_again, two_devices_from_any_thread);
}

fn specs_as_people_type_them(cx: &Context) -> Outcome {
    let name = &cx.device.info().backend;
    let ordinal = cx.device.info().ordinal;
    let mut specs = vec![cx.device.to_string(), format!(" {name} : {ordinal}\n")];
    specs.extend([format!("{}:{ordinal}", name.to_uppercase()), format!("{name} {ordinal}")]);
    specs.extend((ordinal == 0).then(|| name.clone()));
    specs.iter().try_for_each(|spec| assert_equal(&Device::open(spec)?, cx.device))
}

fn bad_specs(cx: &Context) -> Outcome {
    let name = &cx.device.info().backend;
    assert_error(Device::open("abacus:0"), NoDevice, &["abacus", name])?;
    // The second truncates to ordinal 0 in a driver that takes 32 bits.
    for ordinal in ["9999", "4294967296"] {
        assert_error(Device::open(&format!("{name}:{ordinal}")), NoDevice, &[ordinal])?;
    }
    assert_error(Device::open(&format!("{name}:-1")), InvalidArgument, &["-1"])?;
    cx.assert_device_usable()
}

/// The input is the device that `auto` must open, if any.
pub const CHOSEN_BY_VARIABLE: Helper = Helper {
    name: "chosen_by_variable",
    body: |_, input| match input {
        [expected] => assert_equal(Device::open("auto")?.to_string().as_bytes(), expected),
        _ => assert_error(Device::open("auto"), NoDevice, &["CORRAL_DEVICE"]).map(drop),
    },
};

fn chosen_by_variable(cx: &Context) -> Outcome {
    let spec = cx.device.to_string();
    let missing = format!("{}:9999", cx.device.info().backend);
    let run_with = |value: &str, input: &[&[u8]]| {
        cx.helper(CHOSEN_BY_VARIABLE, &[("CORRAL_DEVICE", value.as_ref())], input)?.finish()
    };
    run_with(&spec.to_uppercase(), &[spec.as_bytes()])?;
    // A missing device is an error, with no fallback to another device.
    run_with(&missing, &[])
}

pub const HIDDEN: Helper = Helper {
    name: "hidden",
    body: |_, _| {
        check_enumeration()?;
        for backend in
            corral_core::backends().into_iter().filter(|backend| backend.devices.is_empty())
        {
            assert_error(Device::open(&backend.name), NoDevice, &[])?;
        }
        Ok(())
    },
};

/// With these variables, the driver reports no GPU.
fn hidden_by_variable(cx: &Context) -> Outcome {
    let variables =
        ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"].map(|name| (name, "-1".as_ref()));
    cx.helper(HIDDEN, &variables, &[])?.finish()
}

/// A backend without devices, whose errors name the requested ordinal.
struct Unplugged(String);

// SAFETY: it never returns a device.
unsafe impl Backend for Unplugged {
    fn name(&self) -> &str {
        &self.0
    }

    fn aliases(&self) -> &[&str] {
        &["unplugged-alias"]
    }

    fn probe(&self) -> BackendInfo {
        let mut info = BackendInfo::default();
        info.name = self.0.clone();
        info.reason = Some("it is unplugged".into());
        info
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn backend::Device>> {
        Err(Error::new(NoDevice, format!("number {ordinal} is unplugged")))
    }
}

pub const REGISTRY: Helper = Helper {
    name: "registry",
    body: |settings, _| {
        let device = Device::open(&settings.spec)?;
        let duplicate = Unplugged(device.info().backend.clone());
        assert_error(backend::register(Arc::new(duplicate)), InvalidArgument, &["taken"])?;
        backend::register(Arc::new(Unplugged("unplugged".into())))?;
        assert_error(Device::open("Unplugged:3"), NoDevice, &["number 3 is unplugged"])?;
        assert_error(Device::open("unplugged-alias"), NoDevice, &["number 0 is unplugged"])?;
        let is_listed = corral_core::backends().iter().any(|backend| backend.name == "unplugged");
        ensure!(is_listed, "a registered backend is not listed");
        assert_equal(Device::open(&settings.spec)?, device)
    },
};

fn another_backend_opens_by_name(cx: &Context) -> Outcome {
    cx.helper(REGISTRY, &[], &[])?.finish()
}

fn opened_in_the_background(cx: &Context) -> Outcome {
    let spec = cx.device.to_string();
    assert_equal(&Device::open_in_background(&spec).wait()?, cx.device)?;
    assert_equal(&pollster::block_on(Device::open_in_background(&spec))?, cx.device)?;
    let failing = Device::open_in_background(&format!("{}:9999", cx.device.info().backend));
    on_threads(3, |_| assert_error(failing.wait(), NoDevice, &["9999"]).map(drop))
}

/// These are the process's first driver calls, and one background open is never awaited.
pub const OPENED_AT_ONCE: Helper = Helper {
    name: "opened_at_once",
    body: |settings, _| {
        let opened = Mutex::new(Vec::new());
        drop(Device::open_in_background(&settings.spec));
        on_threads(4, |_| {
            let device = Device::open(&settings.spec)?;
            check_round_trip(&device)?;
            opened.lock().expect("nothing panics under this lock").push(device);
            Ok(())
        })?;
        let opened = opened.into_inner().expect("nothing panics under this lock");
        opened.iter().try_for_each(|device| assert_equal(device, &opened[0]))
    },
};

fn opened_at_once(cx: &Context) -> Outcome {
    cx.helper(OPENED_AT_ONCE, &[], &[])?.finish()
}

fn check_round_trip(device: &Device) -> Outcome {
    let stream = device.stream()?;
    assert_slices_eq(&stream.download(&stream.upload(&[1u8, 2, 3])?)?, &[1, 2, 3])
}

fn state(cx: &Context) -> Outcome {
    struct Slot(usize);
    let failed = cx.device.state::<Slot>(|| Err(Error::new(NotFound, "planned")));
    assert_error(failed, NotFound, &["planned"])?;
    on_threads(4, |thread| {
        let slot = Device::open(&cx.device.to_string())?.state(|| Ok(Slot(thread)))?;
        assert_equal(cx.device.state(|| Ok(Slot(9)))?.0, slot.0)
    })
}

pub const CLOSING: Helper = Helper {
    name: "closing",
    body: |settings, _| {
        for round in 0..2u8 {
            let device = Device::open(&settings.spec)?;
            let stream = device.stream()?;
            // State that holds a buffer holds the device too.
            let buffer = device.state(|| stream.upload(&[round]))?;
            assert_slices_eq(&stream.download(&buffer)?, &[round])?;
            stream.replay(&stream.capture(|s| s.fill(&buffer, 9))?)?;
            assert_error(device.close(), Busy, &["other handles"])?;
            let device = stream.device().clone();
            device.state(|| Ok((*buffer).clone()))?;
            check_round_trip(&device)?;
            drop((stream, buffer));
            device.close()?;
        }
        Ok(())
    },
};

fn closed_and_opened_again(cx: &Context) -> Outcome {
    cx.helper(CLOSING, &[], &[])?.finish()
}

/// Drivers keep a current device per thread, so every call must set its own.
fn two_devices_from_any_thread(cx: &Context) -> Outcome {
    let devices = [cx.device, cx.second_device()?];
    let streams = [devices[0].stream()?, devices[1].stream()?];
    let hashes = [streams[0].zeros::<u32>(1)?, streams[1].zeros::<u32>(1)?];
    let step = |index: usize, n: u32| -> Outcome {
        let stream = &streams[index];
        let pool = devices[index].create_pool();
        pool.set_caching(false);
        let temporary = stream.with_pool(&pool)?.alloc(1)?;
        stream.copy(&hashes[index], &temporary)?;
        Kernels::of(devices[index])?.fold(stream, &temporary, n, FAST)?;
        stream.replay(&stream.capture(|s| s.copy(&temporary, &hashes[index]))?)?;
        Ok(stream.record()?.synchronize()?)
    };
    (0..2).try_for_each(|index| step(index, 1))?;
    (0..2).try_for_each(|index| on_another_thread(|| step(index, 2)))?;
    on_threads(2, |index| step(index, 3))?;
    (0..2).try_for_each(|index| {
        assert_slices_eq(&streams[index].download(&hashes[index])?, &[fold_values(1..=3)])
    })
}
