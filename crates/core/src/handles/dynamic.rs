use std::ops::RangeBounds;

use crate::basics::{DType, Element, Result, ensure};
use crate::handles::{Binding, Buffer};

/// A [`Buffer`] whose element type is chosen at run time.
///
/// Allocate, copy and transfer it through its [bytes](Self::bytes).
///
/// ```
/// # use corral_gpu::{DType, Device, DynBuffer};
/// let stream = Device::open("mock")?.stream()?;
/// let dtype = DType::F32;
/// let values = DynBuffer::new(stream.zeros(3 * dtype.size())?, dtype)?;
/// assert_eq!(values.len(), 3);
/// assert_eq!(stream.download(&values.typed::<f32>()?)?, [0.0; 3]);
/// assert!(values.typed::<i32>().is_err());
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DynBuffer {
    bytes: Buffer<u8>,
    dtype: DType,
}

impl DynBuffer {
    /// Takes `bytes` as elements of `dtype`, if their size and alignment allow.
    pub fn new(bytes: Buffer<u8>, dtype: DType) -> Result<Self> {
        bytes.span.check_element_layout(dtype, dtype.size(), dtype.size())?;
        Ok(Self { bytes, dtype })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The same memory as bytes.
    pub fn bytes(&self) -> &Buffer<u8> {
        &self.bytes
    }

    /// The same memory as a typed buffer, if `T` is its element type.
    pub fn typed<T: Element>(&self) -> Result<Buffer<T>> {
        let actual = self.dtype;
        let requested = T::DTYPE;
        ensure!(actual == requested, InvalidArgument, "the buffer holds {actual}, not {requested}");
        self.bytes.cast()
    }

    /// A handle to some of the elements.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let span = self.bytes.span.view(range, self.dtype.size())?;
        Ok(Self { bytes: Buffer::new(span), dtype: self.dtype })
    }

    /// See [`Buffer::read`].
    pub fn read(&self) -> Binding<'_> {
        self.bytes.read()
    }

    /// See [`Buffer::write`].
    pub fn write(&self) -> Binding<'_> {
        self.bytes.write()
    }
}

impl<T: Element> From<Buffer<T>> for DynBuffer {
    fn from(buffer: Buffer<T>) -> Self {
        Self { bytes: Buffer::new(buffer.span), dtype: T::DTYPE }
    }
}

impl<T: Element> From<&Buffer<T>> for DynBuffer {
    fn from(buffer: &Buffer<T>) -> Self {
        buffer.clone().into()
    }
}

impl From<&Self> for DynBuffer {
    fn from(buffer: &Self) -> Self {
        buffer.clone()
    }
}
