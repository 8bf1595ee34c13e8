//! Source with its headers, macros and options; images; and the life of a module.

use corral_core::{Module, Source};

use crate::cases::prelude::*;

/// A source whose `store` has the name and signature of the one in `kernels.hip`, and different
/// behaviour.
fn create_source() -> Source {
    let text = r#"#include "nested/outer.h"
        extern "C" __global__ void store(unsigned* to, unsigned value) {
          *to = value + FROM_HEADER + TWICE(FROM_DEFINE) + FROM_OPTION;
        }
        __global__ void mangled(unsigned* to, unsigned value) { *to = ~value; }"#;
    Source::new(text)
        .with_header("nested/outer.h", "#include \"inner.h\"")
        .with_header("inner.h", "#define FROM_HEADER 10")
        .with_define("TWICE(x)", "(2 * (x))")
        .with_define("FROM_DEFINE", "60 + 40")
        .with_option("-DFROM_OPTION=3000")
}

/// What that `store` adds to its value.
const STORE_ADDEND: u32 = 3210;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: headers_defines_and_options, names, modules_are_separate, precompiled_image);
    add!(group.once: damaged_images, oversized_source);
    add!(group.add_eager_and_graph_cases: module_dropped_in_flight);
}

/// Runs a kernel that takes a pointer and a value, and returns what it stored.
pub fn run_store_kernel(module: &Module, kernel: &str, value: u32) -> Result<u32> {
    let stream = module.device().stream()?;
    let to = stream.zeros::<u32>(1)?;
    // SAFETY: the kernel writes one element.
    unsafe { stream.launch(&module.kernel(kernel)?, ONE_THREAD, (to.write(), value)) }?;
    Ok(stream.download(&to)?[0])
}

fn headers_defines_and_options(cx: &Context) -> Outcome {
    assert_equal(
        run_store_kernel(&cx.device.compile(create_source())?, "store", 4)?,
        STORE_ADDEND + 4,
    )
}

fn names(cx: &Context) -> Outcome {
    let module = cx.device.compile(create_source())?;
    assert_equal(module.kernel_names(), &["_Z7mangledPjj", "store"].map(String::from))?;
    assert_equal(run_store_kernel(&module, "mangled", 4)?, !4)?;
    assert_error(module.kernel("stoer"), NotFound, &["stoer", "store"]).map(drop)
}

fn modules_are_separate(cx: &Context) -> Outcome {
    let stores =
        [cx.kernels()?.get("store")?, cx.device.compile(create_source())?.kernel("store")?];
    let to = cx.stream.zeros::<u32>(4)?;
    for (index, store) in (0..4).zip(stores.iter().cycle()) {
        // SAFETY: either kernel writes one element.
        unsafe { cx.stream.launch(store, ONE_THREAD, (to.view(index..=index)?.write(), 1u32)) }?;
    }
    cx.assert_buffer_eq(&to, &[1, STORE_ADDEND + 1, 1, STORE_ADDEND + 1])
}

fn precompiled_image(cx: &Context) -> Outcome {
    let compiler = cx.device.compiler()?;
    // An image that is part of a file, or of the program, may have any alignment.
    let mut file = [&[0][..], &compiler.compile(create_source())?].concat();
    let signatures = compiler.inspect(&file[1..])?;
    // SAFETY: this device's compiler made it.
    let module = unsafe { cx.device.load(&file[1..]) }?;
    // Drivers load lazily, and must not go back to the caller's bytes.
    file.fill(0xff);
    assert_equal(signatures.len(), 2)?;
    for signature in signatures {
        assert_equal(module.kernel(&signature.name)?.signature(), &signature)?;
    }
    assert_equal(run_store_kernel(&module, "store", 4)?, STORE_ADDEND + 4)
}

/// Drivers take an image with no length, and would read past the end of these.
fn damaged_images(cx: &Context) -> Outcome {
    let image = cx.device.compiler()?.compile(create_source())?;
    let truncated = [0, 1, 4, 63, 200, image.len() / 2].map(|len| image[..len].to_vec());
    for damaged in truncated.into_iter().chain([byte_pattern(4096, 1), b"not an image\0".to_vec()])
    {
        // SAFETY: each is truncated or not an image, and is rejected before it reaches a driver.
        assert_error(unsafe { cx.device.load(&damaged) }, InvalidArgument, &[])?;
    }
    assert_equal(
        run_store_kernel(&cx.device.compile(create_source())?, "store", 4)?,
        STORE_ADDEND + 4,
    )
}

fn oversized_source(cx: &Context) -> Outcome {
    let compiled = cx.device.compiler()?.compile(" ".repeat((16 << 20) + 1));
    assert_error(compiled, LimitExceeded, &["16777216"]).map(drop)
}

fn module_dropped_in_flight(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let to = cx.stream.zeros::<u32>(1)?;
    let store = cx.device.compile(create_source())?.kernel("store")?;
    cx.submit(|s| {
        let store = store;
        kernels.fold(s, &to, 1, SLOW)?;
        // SAFETY: the kernel writes one element.
        unsafe { s.launch(&store, ONE_THREAD, (to.write(), 4u32)) }
    })?;
    // Dropped modules are unloaded by the next load, which may reuse their addresses.
    assert_equal(run_store_kernel(&cx.device.compile(create_source())?, "mangled", 4)?, !4)?;
    cx.assert_buffer_eq(&to, &[STORE_ADDEND + 4])
}
