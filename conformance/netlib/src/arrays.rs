//! A Fortran caller's arrays, on the device for the length of one call.

use std::sync::LazyLock;

use corral_gpu::{Buffer, Device, Element, Matrix, Result, Stream, Vector};

pub static STREAM: LazyLock<Stream> = LazyLock::new(|| {
    let device = Device::open("auto").expect("the device opens");
    eprintln!("Corral runs on {device}");
    device.stream().expect("a stream is made")
});

/// All of an array from its first element to its last, so that a stray write between them shows.
pub struct Array<T: Element> {
    host: *mut T,
    /// Corral has no negative increments, so such a vector is uploaded from its end.
    is_reversed: bool,
    buffer: Buffer<T>,
}

impl<T: Element> Array<T> {
    /// # Safety
    ///
    /// `host` has `len` elements for as long as the result lives.
    unsafe fn upload(host: *mut T, len: usize, is_reversed: bool) -> Result<Self> {
        // SAFETY: the caller guarantees that `host` has `len` elements.
        let mut values = unsafe { std::slice::from_raw_parts(host, len) }.to_vec();
        if is_reversed {
            values.reverse();
        }
        Ok(Self { host, is_reversed, buffer: STREAM.upload(&values)? })
    }

    /// # Safety
    ///
    /// `host` is such a vector for as long as the result lives.
    pub unsafe fn upload_vector(host: *mut T, len: i32, increment: i32) -> Result<(Self, Vector)> {
        let len = len.max(0) as usize;
        let stride = increment.unsigned_abs() as usize;
        // SAFETY: that is the vector's extent.
        let array = unsafe { Self::upload(host, compute_extent(1, len, stride), increment < 0) }?;
        let vector = Vector::strided(&array.buffer, len, stride);
        Ok((array, vector))
    }

    /// The matrix has this shape after `transpose`, which is a BLAS flag, is applied.
    ///
    /// # Safety
    ///
    /// `host` is such a matrix for as long as the result lives.
    pub unsafe fn upload_matrix(
        host: *mut T,
        shape: [i32; 2],
        leading: i32,
        transpose: u8,
    ) -> Result<(Self, Matrix)> {
        let [rows, columns] = shape.map(|extent| extent as usize);
        let leading = leading as usize;
        let [rows, columns] =
            if matches_flag(transpose, b'N') { [rows, columns] } else { [columns, rows] };
        // SAFETY: that is the matrix's extent.
        let array = unsafe { Self::upload(host, compute_extent(rows, columns, leading), false) }?;
        let stored = Matrix::column_major(&array.buffer, rows, columns).with_leading(leading);
        Ok((array, if matches_flag(transpose, b'N') { stored } else { stored.transposed() }))
    }

    /// # Safety
    ///
    /// The caller's array may be written.
    pub unsafe fn download(self) -> Result<()> {
        // SAFETY: `host` has `buffer.len()` elements.
        let host = unsafe { std::slice::from_raw_parts_mut(self.host, self.buffer.len()) };
        STREAM.download_into(&self.buffer, host)?;
        if self.is_reversed {
            host.reverse();
        }
        Ok(())
    }
}

fn compute_extent(inner: usize, outer: usize, stride: usize) -> usize {
    if inner == 0 || outer == 0 { 0 } else { (outer - 1) * stride + inner }
}

pub fn matches_flag(flag: u8, letter: u8) -> bool {
    flag.eq_ignore_ascii_case(&letter)
}

/// The number that `routine` writes.
pub fn download_scalar<T: Element>(routine: impl FnOnce(&Buffer<T>) -> Result<()>) -> Result<T> {
    let result = STREAM.alloc(1)?;
    routine(&result)?;
    Ok(STREAM.download(&result)?[0])
}
