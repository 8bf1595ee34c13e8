//! Device memory, and views of it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use corral_gpu::{Buffer, Error, ErrorKind};

use super::traits::BORROW;
use super::{
    CudaContext, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError,
    SyncOnDrop, ValidAsZeroBits, sys,
};
use crate::addresses::Allocation;

/// An allocation of device memory. It is freed once the work that uses it has ended.
pub struct CudaSlice<T> {
    allocation: Allocation,
    len: usize,
    stream: Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

/// A part of a [`CudaSlice`].
pub struct CudaView<'a, T> {
    bytes: Buffer<u8>,
    /// From its start to the allocation's end, if it stops short of that.
    tail: Option<Buffer<u8>>,
    len: usize,
    allocation: &'a Allocation,
    stream: &'a Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

/// A part of a [`CudaSlice`] that can be written.
pub struct CudaViewMut<'a, T>(CudaView<'a, T>);

impl CudaStream {
    /// Allocates `len` elements.
    ///
    /// # Safety
    ///
    /// Each is written before it is read.
    #[track_caller]
    pub unsafe fn alloc<T: DeviceRepr>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<CudaSlice<T>, DriverError> {
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("{len} elements of {} bytes don't fit in memory", size_of::<T>()),
            )
        })?;
        let allocation = Allocation::new(self.queue.submit(|stream| stream.alloc(bytes))?);
        Ok(CudaSlice { allocation, len, stream: self.clone(), element: PhantomData })
    }

    /// Allocates `len` zeros.
    #[track_caller]
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        self: &Arc<Self>,
        len: usize,
    ) -> Result<CudaSlice<T>, DriverError> {
        // SAFETY: all of it is written next.
        let mut slice = unsafe { self.alloc(len) }?;
        self.memset_zeros(&mut slice).map(|()| slice)
    }
}

impl<T> CudaSlice<T> {
    /// Its device.
    pub fn context(&self) -> &Arc<CudaContext> {
        self.stream.context()
    }

    /// Its device's ordinal.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal()
    }

    /// The stream that allocated it.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// A view of it all.
    pub fn as_view(&self) -> CudaView<'_, T> {
        CudaView::from_allocation(&self.allocation, &self.stream, self.len)
    }
}

impl<T: DeviceRepr> CudaSlice<T> {
    /// A copy in new memory.
    pub fn try_clone(&self) -> Result<Self, DriverError> {
        self.stream.clone_dtod(self)
    }
}

/// Panics if the copy fails, as cudarc's does.
impl<T: DeviceRepr> Clone for CudaSlice<T> {
    fn clone(&self) -> Self {
        self.try_clone().expect("copying a CudaSlice")
    }
}

impl<T: DeviceRepr> TryFrom<CudaSlice<T>> for Vec<T> {
    type Error = DriverError;

    fn try_from(slice: CudaSlice<T>) -> Result<Self, DriverError> {
        slice.stream.clone_dtoh(&slice)
    }
}

impl<'a, T> CudaView<'a, T> {
    pub(super) fn from_allocation(
        allocation: &'a Allocation,
        stream: &'a Arc<CudaStream>,
        len: usize,
    ) -> Self {
        Self {
            bytes: allocation.buffer.clone(),
            tail: None,
            len,
            allocation,
            stream,
            element: PhantomData,
        }
    }

    /// `len` elements of another type, from byte `start` on.
    fn create_subview<S>(&self, start: usize, len: usize) -> Option<CudaView<'a, S>> {
        let bytes =
            self.bytes.view(start..start.checked_add(len.checked_mul(size_of::<S>())?)?).ok()?;
        let accessible = self.get_accessible_bytes();
        let has_tail = start + bytes.len() < accessible.len();
        let tail = if has_tail { Some(accessible.view(start..).ok()?) } else { None };
        Some(CudaView {
            bytes,
            tail,
            len,
            allocation: self.allocation,
            stream: self.stream,
            element: PhantomData,
        })
    }

    /// What a kernel that is given this view may touch. It gets only a pointer, and candle's strided
    /// copies go on past the view's end.
    pub(super) fn get_accessible_bytes(&self) -> &Buffer<u8> {
        self.tail.as_ref().unwrap_or(&self.bytes)
    }

    fn slice_elements(&self, bounds: impl RangeBounds<usize>) -> Option<Self> {
        let start = match bounds.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.checked_add(1)?,
            Bound::Unbounded => 0,
        };
        let end = match bounds.end_bound() {
            Bound::Included(&end) => end.checked_add(1)?,
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        self.create_subview(start.checked_mul(size_of::<T>())?, end.checked_sub(start)?)
    }

    pub(super) fn into_mut(self) -> CudaViewMut<'a, T> {
        CudaViewMut(self)
    }
}

impl<T> CudaViewMut<'_, T> {
    /// A view of it all that only reads.
    pub fn as_view(&self) -> CudaView<'_, T> {
        let CudaView { ref bytes, ref tail, len, allocation, stream, element } = self.0;
        CudaView { bytes: bytes.clone(), tail: tail.clone(), len, allocation, stream, element }
    }

    pub(super) fn get_accessible_bytes(&self) -> &Buffer<u8> {
        self.0.get_accessible_bytes()
    }
}

/// What all three have. `$view` is `$this` as a view that lives for `$life`.
macro_rules! readable {
    ([$($generics:tt)*] $ty:ty, $life:lifetime, |$this:ident| $view:expr, $len:expr, $bytes:expr, $allocation:expr, $stream:expr) => {
        impl<$($generics)*> $ty {
            /// How many elements it has.
            pub fn len(&self) -> usize {
                let $this = self;
                $len
            }

            /// Whether it has none.
            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// Its size in bytes.
            pub fn num_bytes(&self) -> usize {
                self.bytes().len()
            }

            /// A view of a range. Panics if that is out of bounds, as cudarc's does.
            #[track_caller]
            pub fn slice(&self, bounds: impl RangeBounds<usize>) -> CudaView<$life, T> {
                let range = (bounds.start_bound().cloned(), bounds.end_bound().cloned());
                self.try_slice(range).unwrap_or_else(|| panic!("{range:?} is not within {} elements", self.len()))
            }

            /// A view of a range, if that is within bounds.
            pub fn try_slice(&self, bounds: impl RangeBounds<usize>) -> Option<CudaView<$life, T>> {
                let $this = self;
                $view.slice_elements(bounds)
            }

            /// Views of the elements before `mid`, and of the rest. Panics if it is out of bounds.
            #[track_caller]
            pub fn split_at(&self, mid: usize) -> (CudaView<$life, T>, CudaView<$life, T>) {
                (self.slice(..mid), self.slice(mid..))
            }

            /// A view of its first bytes as `len` elements of another type, if it has enough.
            ///
            /// # Safety
            ///
            /// The bytes are values of that type.
            pub unsafe fn transmute<S>(&self, len: usize) -> Option<CudaView<$life, S>> {
                let $this = self;
                $view.create_subview(0, len)
            }
        }

        impl<$($generics)*> DeviceSlice<T> for $ty {
            fn len(&self) -> usize {
                self.len()
            }

            fn stream(&self) -> &Arc<CudaStream> {
                let $this = self;
                $stream
            }

            fn bytes(&self) -> &Buffer<u8> {
                let $this = self;
                $bytes
            }
        }

        impl<$($generics)*> DevicePtr<T> for $ty {
            fn device_ptr<'s>(&'s self, _: &'s CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'s>) {
                let $this = self;
                $allocation.list();
                (self.bytes().address(), BORROW)
            }
        }

        impl<$($generics)*> fmt::Debug for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{} elements of {} at {:#x}", self.len(), std::any::type_name::<T>(), self.bytes().address())
            }
        }
    };
}

readable!([T] CudaSlice<T>, '_, |this| this.as_view(), this.len, &this.allocation.buffer, this.allocation, &this.stream);
readable!(['a, T] CudaView<'a, T>, 'a, |this| this, this.len, &this.bytes, this.allocation, this.stream);
readable!(['a, T] CudaViewMut<'a, T>, '_, |this| this.0, this.0.len, &this.0.bytes, this.0.allocation, this.0.stream);

impl<'a, T> CudaView<'a, T> {
    /// As [`DevicePtr::device_ptr`], for as long as the slice is borrowed.
    pub fn view_ptr(self, _stream: &'a CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'a>) {
        self.allocation.list();
        (self.bytes.address(), BORROW)
    }
}

macro_rules! writable {
    ($($ty:ty),+) => {$(
        impl<T> $ty {
            /// A view of it all that can be written.
            pub fn as_view_mut(&mut self) -> CudaViewMut<'_, T> {
                self.as_view().into_mut()
            }

            /// As [`slice`](Self::slice).
            #[track_caller]
            pub fn slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> CudaViewMut<'_, T> {
                self.slice(bounds).into_mut()
            }

            /// As [`try_slice`](Self::try_slice).
            pub fn try_slice_mut(&mut self, bounds: impl RangeBounds<usize>) -> Option<CudaViewMut<'_, T>> {
                self.try_slice(bounds).map(CudaViewMut)
            }

            /// As [`split_at`](Self::split_at).
            #[track_caller]
            pub fn split_at_mut(&mut self, mid: usize) -> (CudaViewMut<'_, T>, CudaViewMut<'_, T>) {
                (self.slice(..mid).into_mut(), self.slice(mid..).into_mut())
            }

            /// As [`transmute`](Self::transmute).
            ///
            /// # Safety
            ///
            /// The bytes are values of both types, before and after.
            pub unsafe fn transmute_mut<S>(&mut self, len: usize) -> Option<CudaViewMut<'_, S>> {
                // SAFETY: passed on from the caller.
                unsafe { self.transmute(len) }.map(CudaViewMut)
            }
        }

        impl<T> DevicePtrMut<T> for $ty {
            fn device_ptr_mut<'s>(&'s mut self, stream: &'s CudaStream) -> (sys::CUdeviceptr, SyncOnDrop<'s>) {
                self.device_ptr(stream)
            }
        }
    )+};
}

writable!(CudaSlice<T>, CudaViewMut<'_, T>);
