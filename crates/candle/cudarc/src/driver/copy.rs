//! Copies and fills.

use std::sync::Arc;

use corral_gpu::{Buffer, Error, ErrorKind};

use super::traits::view_as_bytes;
use super::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DriverError, HostSlice,
    ValidAsZeroBits,
};
use crate::error::make_invalid_error;

/// As in cudarc, a destination may be longer than its source.
fn check_destination_len(source: usize, destination: usize) -> Result<(), Error> {
    if source > destination {
        return Err(make_invalid_error(format!(
            "cannot copy {source} elements to a destination of {destination}"
        )));
    }
    Ok(())
}

impl CudaStream {
    /// Fills `dst` with zeros.
    pub fn memset_zeros<T: DeviceRepr + ValidAsZeroBits, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        dst: &mut Dst,
    ) -> Result<(), DriverError> {
        Ok(self.queue.submit(|stream| stream.fill(dst.bytes(), 0))?)
    }

    /// Copies from the host to the start of `dst`.
    pub fn memcpy_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<(), DriverError> {
        check_destination_len(src.len(), dst.len())?;
        // SAFETY: the upload has read the elements when it returns.
        let data = view_as_bytes(unsafe { src.stream_synced_slice(self) }.0);
        Ok(self
            .queue
            .submit(|stream| stream.upload_into(data, &dst.bytes().view(..data.len())?))?)
    }

    /// Copies from the host to new memory.
    pub fn clone_htod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>, DriverError> {
        // SAFETY: all of it is written next.
        let mut slice = unsafe { self.alloc(src.len()) }?;
        self.memcpy_htod(src, &mut slice).map(|()| slice)
    }

    /// The older name of [`clone_htod`](Self::clone_htod).
    pub fn memcpy_stod<T: DeviceRepr, Src: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>, DriverError> {
        self.clone_htod(src)
    }

    /// Waits for `src`, and copies it to the start of `dst`.
    pub fn memcpy_dtoh<T: DeviceRepr, Src: DevicePtr<T>, Dst: HostSlice<T> + ?Sized>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<(), DriverError> {
        // SAFETY: the download has ended when it returns.
        let (elements, _) = unsafe { dst.stream_synced_mut_slice(self) };
        let len = src.len();
        check_destination_len(len, elements.len())?;
        // SAFETY: the slice has so many elements, and it is borrowed.
        Ok(unsafe { self.download(src.bytes(), elements.as_mut_ptr(), len) }?)
    }

    /// Waits for `src`, and returns its elements.
    pub fn clone_dtoh<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<Vec<T>, DriverError> {
        let mut elements = Vec::<T>::new();
        let len = src.len();
        elements.try_reserve_exact(len).map_err(|cause| {
            Error::new(ErrorKind::OutOfMemory, format!("downloading {len} elements: {cause}"))
        })?;
        // SAFETY: the capacity is zeroed before it is lent as bytes, and the download fills it.
        unsafe {
            elements.as_mut_ptr().write_bytes(0, len);
            self.download(src.bytes(), elements.as_mut_ptr(), len)?;
            elements.set_len(len);
        }
        Ok(elements)
    }

    /// The older name of [`clone_dtoh`](Self::clone_dtoh).
    pub fn memcpy_dtov<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<Vec<T>, DriverError> {
        self.clone_dtoh(src)
    }

    /// Fails unless `from` has just `len` elements, since a safe trait gave both and may be wrong.
    ///
    /// # Safety
    ///
    /// `to` leads to `len` elements of initialised bytes, which nothing else uses meanwhile.
    unsafe fn download<T: DeviceRepr>(
        &self,
        from: &Buffer<u8>,
        to: *mut T,
        len: usize,
    ) -> Result<(), Error> {
        // SAFETY: the caller answers for the bytes, and a `DeviceRepr` can be copied from a device.
        let bytes = unsafe { std::slice::from_raw_parts_mut(to.cast(), len * size_of::<T>()) };
        self.queue.submit(|stream| stream.download_into(from, bytes))
    }

    /// Copies `src` to the start of `dst`. They may be on different devices.
    pub fn memcpy_dtod<T, Src: DevicePtr<T>, Dst: DevicePtrMut<T>>(
        self: &Arc<Self>,
        src: &Src,
        dst: &mut Dst,
    ) -> Result<(), DriverError> {
        check_destination_len(src.len(), dst.len())?;
        src.stream().context().check_err()?;
        Ok(self
            .queue
            .submit(|stream| stream.copy(src.bytes(), &dst.bytes().view(..src.bytes().len())?))?)
    }

    /// Copies `src` to new memory on this stream's device.
    pub fn clone_dtod<T: DeviceRepr, Src: DevicePtr<T>>(
        self: &Arc<Self>,
        src: &Src,
    ) -> Result<CudaSlice<T>, DriverError> {
        // SAFETY: all of it is written next.
        let mut slice = unsafe { self.alloc(src.len()) }?;
        self.memcpy_dtod(src, &mut slice).map(|()| slice)
    }
}
