//! Traits of element types, and of the sources and destinations of copies.

use std::marker::PhantomData;
use std::sync::Arc;

use corral_gpu::{Buffer, bf16, f16};

use super::{CudaStream, sys};

/// A type that means the same on the host and on a device.
///
/// # Safety
///
/// It is plain data with the layout that kernels give it, so that its bytes can be copied both ways.
/// Those bytes are read on the host, so a struct fills its gaps with fields and has no padding.
pub unsafe trait DeviceRepr {}

/// A type for which all-zero bytes are a value.
///
/// # Safety
///
/// That is so.
pub unsafe trait ValidAsZeroBits {}

macro_rules! plain {
    ($($ty:ty),+) => {$(
        // SAFETY: it is a number, laid out as in C.
        unsafe impl DeviceRepr for $ty {}
        // SAFETY: zero is one of its values.
        unsafe impl ValidAsZeroBits for $ty {}
    )+};
}

plain!(bool, i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize, f16, bf16, f32, f64);
#[cfg(feature = "f8")]
plain!(float8::F8E4M3, float8::F8E5M2);

// SAFETY: an array is its elements, one after another.
unsafe impl<T: DeviceRepr, const N: usize> DeviceRepr for [T; N] {}
// SAFETY: as above.
unsafe impl<T: ValidAsZeroBits, const N: usize> ValidAsZeroBits for [T; N] {}

/// cudarc records an event when this is dropped. Here each operation declares its own memory, so it
/// only marks a borrow.
#[derive(Debug)]
pub struct SyncOnDrop<'a>(PhantomData<&'a ()>);

pub(super) const BORROW: SyncOnDrop<'static> = SyncOnDrop(PhantomData);

/// Elements in device memory.
pub trait DeviceSlice<T> {
    /// The number of elements.
    fn len(&self) -> usize;

    /// The size in bytes.
    fn num_bytes(&self) -> usize {
        self.len() * size_of::<T>()
    }

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The stream that allocated the memory.
    fn stream(&self) -> &Arc<CudaStream>;

    /// Their bytes. cudarc lacks this, so a slice type that was written for it fails to compile.
    #[doc(hidden)]
    fn bytes(&self) -> &Buffer<u8>;
}

/// Device memory that can be read.
pub trait DevicePtr<T>: DeviceSlice<T> {
    /// Its address, which kernels and libraries can be given for as long as the allocation lives.
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'a>);
}

/// Device memory that can be written.
pub trait DevicePtrMut<T>: DeviceSlice<T> {
    /// As [`DevicePtr::device_ptr`].
    fn device_ptr_mut<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (sys::CUdeviceptr, SyncOnDrop<'a>);
}

/// Elements in host memory. A copy has finished with them when it returns.
pub trait HostSlice<T> {
    /// The number of elements.
    fn len(&self) -> usize;

    /// Whether there are no elements.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements.
    ///
    /// # Safety
    ///
    /// None is needed. It is `unsafe` as cudarc's is.
    unsafe fn stream_synced_slice<'a>(
        &'a self,
        stream: &'a CudaStream,
    ) -> (&'a [T], SyncOnDrop<'a>);

    /// The elements, to be written.
    ///
    /// # Safety
    ///
    /// None is needed. It is `unsafe` as cudarc's is.
    unsafe fn stream_synced_mut_slice<'a>(
        &'a mut self,
        stream: &'a CudaStream,
    ) -> (&'a mut [T], SyncOnDrop<'a>);
}

macro_rules! host_slice {
    ($([$($generics:tt)*] $ty:ty),+) => {$(
        impl<$($generics)*> HostSlice<T> for $ty {
            fn len(&self) -> usize {
                <[T]>::len(self)
            }

            unsafe fn stream_synced_slice<'a>(&'a self, _: &'a CudaStream) -> (&'a [T], SyncOnDrop<'a>) {
                (self, BORROW)
            }

            unsafe fn stream_synced_mut_slice<'a>(&'a mut self, _: &'a CudaStream) -> (&'a mut [T], SyncOnDrop<'a>) {
                (self, BORROW)
            }
        }
    )+};
}

host_slice!([T] [T], [T] Vec<T>, [T, const N: usize] [T; N]);

pub(super) fn view_as_bytes<T: DeviceRepr>(values: &[T]) -> &[u8] {
    // SAFETY: a `DeviceRepr` is plain data with no padding, and the length is the slice's own.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}
