//! DLPack, against the layout of `dlpack.h` as another framework declares it.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use corral_core::Memory;
use corral_core::dlpack::Tensor;

use crate::cases::memory::create_empty_pool;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: dlpack_export, dlpack_import, dlpack_refusals);
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ManagedTensor {
    version: [u32; 2],
    manager: *const AtomicUsize,
    deleter: unsafe extern "C" fn(*mut ManagedTensor),
    flags: u64,
    tensor: DlTensor,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct DlTensor {
    data: *mut c_void,
    /// Its type and number.
    device: [i32; 2],
    dimensions: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// A type's code, bits and lanes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
struct DataType(u8, u8, u16);

const U32: DataType = DataType(1, 32, 1);

fn dlpack_export(cx: &Context) -> Outcome {
    let kernels = cx.kernels()?;
    let (pool, stream) = create_empty_pool(cx)?;
    let buffer = stream.upload(&[1u32, 2, 3, 4, 5, 6, 7])?.view(1..)?;
    kernels.affine(&stream, (&buffer, &buffer), (10, 0), SLOW)?;
    // SAFETY: this case is the one consumer, and reads the memory before it calls the deleter.
    let exported = unsafe { Tensor::strided(buffer, &[3, 2], &[1, 3])?.export() }?;
    let exported = exported.cast::<ManagedTensor>().as_ptr();
    // SAFETY: it is a valid tensor of two dimensions.
    let (ManagedTensor { version, deleter, flags, tensor, .. }, shape, strides) = unsafe {
        let pair = |numbers: *const i64| numbers.cast::<[i64; 2]>().read();
        (*exported, pair((*exported).tensor.shape), pair((*exported).tensor.strides))
    };
    assert_equal((version[0], flags, tensor.dimensions, tensor.dtype), (1, 0, 2, U32))?;
    assert_equal((shape, strides), ([3, 2], [1, 3]))?;
    let on_host = tensor.device[0] == 1;
    assert_equal(tensor.device[1], if on_host { 0 } else { cx.device.info().ordinal as i32 })?;

    // The export has waited, so a stream that knows nothing of the kernel sees its results.
    let address = tensor.data.expose_provenance() as u64 + tensor.byte_offset;
    // SAFETY: the tensor holds the memory until its deleter is called, after this read.
    let alias = unsafe { cx.device.import_memory::<u32>(address, 6, Memory::Device, ()) }?;
    assert_slices_eq(&cx.device.stream()?.download(&alias)?, &[20, 30, 40, 50, 60, 70])?;
    drop(alias);
    assert_equal(pool.stats().in_use, 256)?;
    // SAFETY: this is the one call.
    unsafe { deleter(exported) };
    assert_equal(pool.stats().in_use, 0)
}

/// Another framework's 2×2 tensor of every other element of `memory`, from the second on.
fn create_foreign_tensor(
    memory: &Buffer<u32>,
    deletions: &'static AtomicUsize,
) -> Outcome<ManagedTensor> {
    unsafe extern "C" fn count(managed: *mut ManagedTensor) {
        // SAFETY: the tensor is one of these, whose counter is static.
        unsafe { &*(*managed).manager }.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: the export is only read, for the device's code, and then given back.
    let device = unsafe {
        let exported = Tensor::new(memory, &[])?.export()?.cast::<ManagedTensor>().as_ptr();
        let ManagedTensor { deleter, tensor, .. } = *exported;
        deleter(exported);
        tensor.device
    };
    let tensor = DlTensor {
        data: ptr::with_exposed_provenance_mut(memory.address() as usize),
        device,
        dimensions: 2,
        dtype: U32,
        shape: const { &[2, 2] }.as_ptr(),
        strides: const { &[4, 2] }.as_ptr(),
        byte_offset: 4,
    };
    Ok(ManagedTensor { version: [1, 1], manager: deletions, deleter: count, flags: 0, tensor })
}

fn dlpack_import(cx: &Context) -> Outcome {
    static DELETIONS: AtomicUsize = AtomicUsize::new(0);
    let memory = cx.stream.upload(&[1u32; 9])?;
    cx.stream.synchronize()?;
    // Leaked, since a failure below leaves its deleter to be called later.
    let managed = Box::leak(Box::new(create_foreign_tensor(&memory, &DELETIONS)?));
    // SAFETY: the tensor is valid, and its memory is left alone until the device is idle.
    let tensor = unsafe { Tensor::import(cx.device, NonNull::from(managed).cast()) }?;
    assert_equal((tensor.shape(), tensor.strides()), (&[2, 2][..], &[4, 2][..]))?;
    cx.stream.fill(&tensor.buffer().typed::<u32>()?, 5)?;
    cx.synchronize()?;
    assert_equal(DELETIONS.load(Ordering::SeqCst), 0)?;
    drop(tensor);
    cx.synchronize()?;
    assert_equal(DELETIONS.load(Ordering::SeqCst), 1)?;
    cx.assert_buffer_eq(&memory, &[1, 5, 5, 5, 5, 5, 5, 5, 1])
}

fn dlpack_refusals(cx: &Context) -> Outcome {
    static DELETIONS: AtomicUsize = AtomicUsize::new(0);
    let memory = cx.stream.zeros::<u32>(9)?;
    let valid = create_foreign_tensor(&memory, &DELETIONS)?;
    let with_tensor = |tensor| ManagedTensor { tensor, ..valid };
    let negative_strides = const { &[-4i64, 2] }.as_ptr();
    for (mut managed, kind, message) in [
        (ManagedTensor { version: [2, 0], ..valid }, Unsupported, "2.0"),
        (ManagedTensor { flags: 1, ..valid }, Unsupported, "read-only"),
        (
            with_tensor(DlTensor { dtype: DataType(5, 64, 1), ..valid.tensor }),
            Unsupported,
            "type 5",
        ),
        (with_tensor(DlTensor { strides: negative_strides, ..valid.tensor }), Unsupported, "-4"),
        (with_tensor(DlTensor { device: [99, 0], ..valid.tensor }), WrongDevice, "99"),
        (
            with_tensor(DlTensor { byte_offset: 1, ..valid.tensor }),
            InvalidArgument,
            "multiple of 4",
        ),
    ] {
        // SAFETY: each is well formed, and must be refused before its memory is touched.
        let import = unsafe { Tensor::import(cx.device, NonNull::from(&mut managed).cast()) };
        assert_error(import, kind, &[message])?;
    }
    cx.synchronize()?;
    assert_equal(DELETIONS.load(Ordering::SeqCst), 0)
}
