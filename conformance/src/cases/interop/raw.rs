//! Raw pointers, streams and library handles. Foreign code is simulated by an import of the same memory,
//! whose uses the core does not connect with the original's.

use std::sync::Arc;

use corral_core::{Activation, Foreign, Memory, RawHandle, Tensor};

use crate::case::catch_panic;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: raw_stream_round_trip, foreign_work_is_ordered, foreign_code_panics);
    add!(group.once: foreign_code_cannot_be_recorded, bad_imports, blas_handle, dnn_handle);
    add!(group.once: foreign_code_in_a_graph, foreign_code_fails_in_a_graph);
    add!(group.add_eager_and_graph_cases: imported_memory, imported_pinned_memory);
}

fn raw_stream_round_trip(cx: &Context) -> Outcome {
    let [first, second] = cx.streams()?;
    let raw = |stream: &Stream| stream.foreign(&[], |foreign| foreign.stream());
    ensure!(raw(&first)? != raw(&second)?, "two streams have one handle");
    // SAFETY: the stream is this device's, and lasts until it closes.
    let imported = unsafe { cx.device.import_stream(raw(&first)?) }?;
    assert_equal(raw(&imported)?, raw(&first)?)?;
    cx.assert_buffer_eq(&imported.upload(&[1u8, 2])?, &[1, 2])
}

/// Folds `value` into `hash` as foreign code would: from its address and the raw stream alone.
fn fold_by_address(foreign: &Foreign<'_>, hash: &Buffer<u32>, value: u32) -> Result<()> {
    let device = hash.device();
    // SAFETY: both are this device's, and the caller has declared the memory.
    let (stream, alias) = unsafe {
        let alias = device.import_memory(hash.address(), 1, hash.memory(), ())?;
        (device.import_stream(foreign.stream()?)?, alias)
    };
    Kernels::of(device)?.fold(&stream, &alias, value, SLOW / 2)
}

fn foreign_work_is_ordered(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let [before, foreign_stream, after] = cx.streams()?;
    let hash = before.zeros::<u32>(1)?;
    kernels.fold(&before, &hash, 1, SLOW)?;
    foreign_stream.foreign(&[hash.write()], |foreign| fold_by_address(foreign, &hash, 2))?;
    kernels.fold(&after, &hash, 3, FAST)?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=3)])
}

fn foreign_code_panics(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let [foreign_stream] = cx.streams()?;
    foreign_stream.foreign(&[], |foreign| foreign.stream())?;
    let body =
        |foreign: &mut Foreign| fold_by_address(foreign, &hash, 1).map(|()| panic!("planned"));
    let panic_result = catch_panic::<()>(|| Ok(foreign_stream.foreign(&[hash.write()], body)?));
    ensure!(panic_result.is_err(), "the panic was lost");
    kernels.fold(&cx.stream, &hash, 2, FAST)?;
    kernels.fold(&foreign_stream, &hash, 3, FAST)?;
    cx.assert_buffer_eq(&hash, &[fold_values(1..=3)])
}

fn foreign_code_cannot_be_recorded(cx: &Context) -> Outcome {
    assert_error(cx.stream.capture(|s| s.foreign(&[], |_| Ok(()))), Capture, &["raw"]).map(drop)
}

fn foreign_code_in_a_graph(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let streams = cx.streams::<2>()?;
    let foreign = |s: &Stream, value| {
        let callback_buffer = hash.clone();
        s.foreign_repeatable(&[hash.write()], move |raw| {
            fold_by_address(raw, &callback_buffer, value)
        })
    };
    let inner = cx.stream.capture(|s| {
        kernels.fold(s, &hash, 2, SLOW)?;
        foreign(&s.fork()?, 3)?;
        kernels.fold(s, &hash, 4, FAST)
    })?;
    let graph = cx.stream.capture(|s| foreign(s, 1).and(s.replay(&inner)).and(foreign(s, 5)))?;
    cx.assert_buffer_eq(&hash, &[0])?;
    streams.iter().try_for_each(|stream| stream.replay(&graph))?;
    graph.set_native(false);
    streams[0].replay(&graph)?;
    drop((graph, inner));
    foreign(&streams[1], 6)?;
    cx.assert_buffer_eq(&hash, &[fold_values((0..15).map(|index| 1 + index % 5).chain([6]))])
}

fn foreign_code_fails_in_a_graph(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let hash = cx.stream.zeros::<u32>(1)?;
    let failure = std::sync::Mutex::new(Some(corral_core::Error::new(Driver, "planned")));
    let graph = cx.stream.capture(|s| {
        kernels.fold(s, &hash, 1, SLOW)?;
        s.foreign_repeatable(&[], move |_| failure.lock().unwrap().take().map_or(Ok(()), Err))?;
        kernels.fold(s, &hash, 2, FAST)
    })?;
    assert_error(cx.stream.replay(&graph), Driver, &["planned"])?;
    cx.device.stream()?.replay(&graph)?;
    cx.assert_buffer_eq(&hash, &[fold_values([1, 1, 2])])
}

/// The keep-alive value is dropped once the device has finished with the memory, and no earlier.
fn check_import(cx: &Context, owner: Buffer<u32>) -> Outcome {
    let kernels = cx.kernels()?;
    let observed = cx.stream.zeros::<u32>(2)?;
    cx.stream.upload_into(&[1, 2, 3, 4], &owner)?;
    cx.stream.synchronize()?;
    let keep_alive = Arc::new(owner.clone());
    let weak = Arc::downgrade(&keep_alive);
    // SAFETY: the keep-alive value holds the memory, and the owner is not used until the device is idle.
    let import =
        unsafe { cx.device.import_memory(owner.address() + 4, 2, owner.memory(), keep_alive) }?;
    cx.submit(|s| {
        let import = import;
        kernels.affine(s, (&import, &import), (10, 0), SLOW)?;
        s.copy(&import, &observed)
    })?;
    // In this order, since the work may end at any time.
    let is_dropped = weak.strong_count() == 0;
    let is_complete = cx.stream.is_complete()?;
    ensure!(is_complete || !is_dropped, "the keep-alive value was dropped with work in flight");
    cx.synchronize()?;
    ensure!(weak.strong_count() == 0, "the keep-alive value was not dropped");
    cx.assert_buffer_eq(&observed, &[20, 30])?;
    cx.assert_buffer_eq(&owner, &[1, 20, 30, 4])
}

fn imported_memory(cx: &Context) -> Outcome {
    check_import(cx, cx.stream.alloc(4)?)
}

fn imported_pinned_memory(cx: &Context) -> Outcome {
    check_import(cx, cx.device.pinned(4)?)
}

fn bad_imports(cx: &Context) -> Outcome {
    let buffer = cx.stream.zeros::<u32>(2)?;
    // SAFETY: each must be refused before anything is touched.
    unsafe {
        for address in [0, buffer.address() + 1, u64::MAX - 3] {
            let import = cx.device.import_memory::<u32>(address, 1, Memory::Device, ());
            assert_error(import, InvalidArgument, &[&format!("{address:#x}")])?;
        }
        assert_error(cx.stream.adopt_blas(std::ptr::null_mut()), InvalidArgument, &["null"])
            .map(drop)
    }
}

/// One stream adopts another's library handle, which is then unusable on its original stream. So this
/// has a process to itself.
pub const ADOPT: Helper = Helper {
    name: "adopt",
    body: |settings, input| {
        let device = Device::open(&settings.spec)?;
        let is_blas = input[0] == b"blas";
        let owner_stream = device.stream()?;
        let stream = device.stream()?;
        let handle = |stream: &Stream| -> Result<RawHandle> {
            stream.foreign(&[], |foreign| if is_blas { foreign.blas() } else { foreign.dnn() })
        };
        let raw = handle(&owner_stream)?;
        ensure!(
            !raw.is_null() && handle(&owner_stream)? == raw,
            "a stream's handle is null, or changes"
        );
        // SAFETY: the handle is this device's, and its own stream does not use it again.
        unsafe { if is_blas { stream.adopt_blas(raw) } else { stream.adopt_dnn(raw) } }?;
        assert_equal(handle(&stream)?, raw)?;

        let source = stream.upload(&[-1.0f32, 2.0])?;
        let x = stream.zeros::<f32>(2)?;
        // A handle that was left on its old stream would overtake this.
        Kernels::of(&device)?.affine(&stream, (&source.cast()?, &x.cast()?), (1, 0), SLOW)?;
        if is_blas {
            stream.blas().scal(3.0, &x)?;
        } else {
            let x = Tensor::matrix(&x, 1, 2)?;
            stream.dnn().activation(Activation::Relu, &x, &x)?;
        }
        assert_slices_eq(&stream.download(&x)?, &if is_blas { [-3.0, 6.0] } else { [0.0, 2.0] })
    },
};

fn blas_handle(cx: &Context) -> Outcome {
    cx.require(Capability::Blas)?;
    cx.helper(ADOPT, &[], &[b"blas"])?.finish()
}

fn dnn_handle(cx: &Context) -> Outcome {
    cx.require(Capability::Dnn)?;
    cx.helper(ADOPT, &[], &[b"dnn"])?.finish()
}
