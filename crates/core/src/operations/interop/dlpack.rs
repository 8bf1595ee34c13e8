//! Exchanging tensors with NumPy, PyTorch and others through
//! [DLPack](https://dmlc.github.io/dlpack/) 1.
//!
//! The pointers here are `DLManagedTensorVersioned*`: what a Python capsule named
//! `dltensor_versioned` holds.
//!
//! ```
//! # use corral_gpu::{Device, dlpack};
//! let device = Device::open("mock")?;
//! let stream = device.stream()?;
//! let tensor = dlpack::Tensor::new(stream.upload(&[1.0f32; 6])?, &[2, 3])?;
//! // SAFETY: the pointer goes straight to one consumer, and nothing else uses the memory.
//! let tensor = unsafe { dlpack::Tensor::import(&device, tensor.export()?) }?;
//! assert_eq!((tensor.shape(), tensor.strides()), (&[2, 3][..], &[3, 1][..]));
//! # Ok::<(), corral_gpu::Error>(())
//! ```

use std::ffi::c_void;
use std::panic::Location;
use std::ptr::NonNull;

use crate::backend::Region;
use crate::basics::{DType, Memory, Result, ensure, error};
use crate::engine::ClaimGuard;
use crate::handles::{Buffer, Device, DynBuffer};

/// `DLManagedTensorVersioned`, with its `DLTensor` and the structs in that laid out in place.
#[repr(C)]
struct ManagedTensor {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut ManagedTensor)>,
    flags: u64,
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    type_code: u8,
    type_bits: u8,
    type_lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

const READ_ONLY: u64 = 1;
const MAX_DIMENSIONS: usize = 64;

/// Each type with its `DLDataTypeCode`.
const TYPE_CODES: [(DType, u8); 16] = {
    use DType::*;
    [
        (I8, 0),
        (I16, 0),
        (I32, 0),
        (I64, 0),
        (U8, 1),
        (U16, 1),
        (U32, 1),
        (U64, 1),
        (F16, 2),
        (F32, 2),
        (F64, 2),
        (BF16, 4),
        (F8E4M3, 10),
        (F8E4M3Fnuz, 11),
        (F8E5M2, 12),
        (F8E5M2Fnuz, 13),
    ]
};

/// A buffer with a shape and strides, in elements.
#[derive(Clone, Debug)]
pub struct Tensor {
    buffer: DynBuffer,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

/// What an exported pointer owns. The header comes first, so the two share an address.
#[repr(C)]
struct Exported {
    header: ManagedTensor,
    numbers: Vec<i64>,
    buffer: DynBuffer,
}

/// Another framework's tensor, whose deleter is called on drop.
struct ImportedTensor(NonNull<ManagedTensor>);

// SAFETY: DLPack lets a consumer call the deleter from any thread.
unsafe impl Send for ImportedTensor {}

impl Drop for ImportedTensor {
    fn drop(&mut self) {
        // SAFETY: we own the tensor, and this is the one call of its deleter.
        unsafe { self.0.as_ref().deleter.map(|delete| delete(self.0.as_ptr())) };
    }
}

fn get_row_major_strides(shape: &[usize]) -> Vec<usize> {
    let stride =
        |axis: usize| shape[axis + 1..].iter().fold(1usize, |total, n| total.saturating_mul(*n));
    (0..shape.len().min(MAX_DIMENSIONS + 1)).map(stride).collect()
}

/// The number of elements from the first to the last, inclusive.
fn compute_extent(shape: &[usize], strides: &[usize]) -> Result<usize> {
    let fits_i64 = |number: &usize| i64::try_from(*number).is_ok();
    ensure!(
        shape.len() == strides.len()
            && shape.len() <= MAX_DIMENSIONS
            && shape.iter().chain(strides).all(fits_i64),
        InvalidArgument,
        "{shape:?} and {strides:?} are not a shape and its strides, in at most {MAX_DIMENSIONS} dimensions"
    );
    if shape.contains(&0) {
        return Ok(0);
    }
    let mut axes = shape.iter().zip(strides);
    let extent = axes
        .try_fold(1usize, |total, (n, stride)| total.checked_add((n - 1).checked_mul(*stride)?));
    extent.filter(|extent| *extent < usize::MAX / 16).ok_or_else(|| {
        error!(
            OutOfRange,
            "the shape {shape:?} with strides {strides:?} overflows the address space"
        )
    })
}

impl Tensor {
    /// A packed, row-major tensor.
    pub fn new(buffer: impl Into<DynBuffer>, shape: &[usize]) -> Result<Self> {
        Self::strided(buffer, shape, &get_row_major_strides(shape))
    }

    /// A tensor whose element `[i, j, …]` is at `i * strides[0] + j * strides[1] + …`.
    pub fn strided(
        buffer: impl Into<DynBuffer>,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Self> {
        let buffer = buffer.into().view(..compute_extent(shape, strides)?);
        let buffer =
            buffer.map_err(|error| error.context(format_args!("a tensor of shape {shape:?}")))?;
        Ok(Self { buffer, shape: shape.to_vec(), strides: strides.to_vec() })
    }

    /// The memory from its first element to its last.
    pub fn buffer(&self) -> &DynBuffer {
        &self.buffer
    }

    /// Its extent in each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Elements from one index to the next in each dimension.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Waits for the work on this tensor, and hands it over. The memory lives until the consumer calls
    /// the deleter.
    ///
    /// # Safety
    ///
    /// Corral does not see the consumer's accesses. They must be kept apart from Corral's, or declared
    /// with [`Stream::foreign`](crate::Stream::foreign); and be finished before the deleter is called.
    ///
    /// ```compile_fail,E0133
    /// fn export(tensor: &corral_core::dlpack::Tensor) {
    ///     tensor.export();
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn export(&self) -> Result<NonNull<c_void>> {
        unsafe extern "C" fn delete(header: *mut ManagedTensor) {
            // SAFETY: `export` leaked this box, and the consumer calls the deleter once.
            drop(unsafe { Box::from_raw(header.cast::<Exported>()) });
        }
        let bytes = self.buffer.bytes();
        let dtype = self.buffer.dtype();
        let context = bytes.span.context();
        let device_type = context.call(|device| device.dlpack_device_type(bytes.memory()))?;
        drop(ClaimGuard::for_host(bytes.span.write(), Location::caller())?);
        let code = TYPE_CODES.iter().find(|(known, _)| *known == dtype);
        let (_, type_code) = *code.ok_or_else(|| error!(Unsupported, "DLPack has no {dtype}"))?;
        let numbers: Vec<i64> = self.shape.iter().chain(&self.strides).map(|n| *n as i64).collect();
        let is_on_host = device_type == KDL_CPU || bytes.memory() == Memory::Pinned;
        let header = ManagedTensor {
            version: [1, 0],
            manager: std::ptr::null_mut(),
            deleter: Some(delete),
            flags: 0,
            data: std::ptr::with_exposed_provenance_mut(bytes.address() as usize),
            device_type,
            device_id: if is_on_host { 0 } else { context.info.ordinal as i32 },
            dimensions: self.shape.len() as i32,
            type_code,
            type_bits: 8 * dtype.size() as u8,
            type_lanes: 1,
            shape: numbers.as_ptr(),
            strides: numbers[self.shape.len()..].as_ptr(),
            byte_offset: 0,
        };
        let exported = Box::new(Exported { header, numbers, buffer: self.buffer.clone() });
        Ok(NonNull::from(Box::leak(exported)).cast())
    }

    /// Takes over another framework's tensor. Its deleter is called some time after the last handle is
    /// gone and the device has finished with it. After an error it is still the caller's.
    ///
    /// Read-only tensors and negative strides are refused.
    ///
    /// # Safety
    ///
    /// `tensor` is a valid `DLManagedTensorVersioned` that the caller owns. The conditions of
    /// [`Device::import_memory`] hold for its memory.
    ///
    /// ```compile_fail,E0133
    /// fn import(device: &corral_core::Device) {
    ///     corral_core::dlpack::Tensor::import(device, std::ptr::NonNull::dangling());
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn import(device: &Device, tensor: NonNull<c_void>) -> Result<Self> {
        // SAFETY: every version starts with its number.
        let [major, minor] = unsafe { tensor.cast::<[u32; 2]>().read() };
        ensure!(
            major == 1,
            Unsupported,
            "the tensor is DLPack {major}.{minor}, and Corral reads version 1"
        );
        // SAFETY: the caller guarantees that the tensor is valid, and version 1 has this layout.
        let header = unsafe { tensor.cast::<ManagedTensor>().as_ref() };
        ensure!(
            header.flags & READ_ONLY == 0,
            Unsupported,
            "the tensor is read-only, and buffers never are; copy it"
        );
        let dtype = header.dtype()?;
        let memory = header.memory_on(device)?;
        let dimensions = usize::try_from(header.dimensions).ok().filter(|n| *n <= MAX_DIMENSIONS);
        let dimensions = dimensions.ok_or_else(|| {
            error!(InvalidArgument, "the tensor has {} dimensions", header.dimensions)
        })?;
        let read = |name: &str, numbers: *const i64| -> Result<Vec<usize>> {
            // SAFETY: a valid tensor's arrays hold one number for each dimension.
            let numbers: Vec<i64> =
                (0..dimensions).map(|axis| unsafe { numbers.add(axis).read() }).collect();
            let sizes: Result<_, _> =
                numbers.iter().map(|number| usize::try_from(*number)).collect();
            sizes.map_err(|_| {
                error!(Unsupported, "the tensor's {name} {numbers:?} must not be negative")
            })
        };
        let shape = read("shape", header.shape)?;
        let strides = if header.strides.is_null() {
            get_row_major_strides(&shape)
        } else {
            read("strides", header.strides)?
        };
        let address = (header.data.expose_provenance() as u64).wrapping_add(header.byte_offset);
        let region = Region::new(address, compute_extent(&shape, &strides)? * dtype.size());
        device.check_import(address, region.len, dtype.size(), dtype)?;
        let span = device.wrap_memory(
            region,
            memory,
            Box::new(ImportedTensor(tensor.cast())),
            Location::caller(),
        );
        Ok(Self { buffer: DynBuffer::new(Buffer::new(span), dtype)?, shape, strides })
    }
}

const KDL_CPU: i32 = 1;

impl ManagedTensor {
    fn dtype(&self) -> Result<DType> {
        let Self { type_code, type_bits, type_lanes, .. } = *self;
        let matches = |(dtype, code): &&(DType, u8)| {
            (*code, 8 * dtype.size(), 1) == (type_code, type_bits.into(), type_lanes)
        };
        TYPE_CODES.iter().find(matches).map(|(dtype, _)| *dtype).ok_or_else(|| {
            error!(
                Unsupported,
                "Corral has no DLPack type {type_code} of {type_bits} bits and {type_lanes} lanes"
            )
        })
    }

    fn memory_on(&self, device: &Device) -> Result<Memory> {
        let Self { device_type, device_id, .. } = *self;
        let type_of = |memory| device.context().call(|device| device.dlpack_device_type(memory));
        let is_same_device =
            device_type == KDL_CPU || usize::try_from(device_id) == Ok(device.info().ordinal);
        if device_type == type_of(Memory::Device)? && is_same_device {
            return Ok(Memory::Device);
        }
        ensure!(
            device_type == type_of(Memory::Pinned)?,
            WrongDevice,
            "the tensor is on DLPack device {device_id} of type {device_type}, which is not {device}"
        );
        Ok(Memory::Pinned)
    }
}
