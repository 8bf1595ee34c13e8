use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;

use crate::backend::Note;
use crate::basics::{Access, Memory, Result, ensure, error, process};
use crate::engine::{Span, Use, element_size};
use crate::handles::Device;

/// An array in device memory or pinned host memory, or a view of part of one.
///
/// Clones and views are cheap, and share the memory, which lives until the last of them is dropped
/// and the device has finished with it. Access is declared for each operation and ordered at run
/// time, so writing needs no `&mut`. Disjoint views never wait for each other.
///
/// ```
/// # use corral_gpu::Device;
/// let stream = Device::open("mock")?.stream()?;
/// let numbers = stream.upload(&[1u32, 2, 3, 4])?;
/// stream.fill(&numbers.view(2..)?, 9)?;
/// assert_eq!(stream.download(&numbers)?, [1, 2, 9, 9]);
/// assert!(numbers.view(3..5).is_err());
/// # Ok::<(), corral_gpu::Error>(())
/// ```
pub struct Buffer<T> {
    /// A whole number of `T`, which is not zero-sized, at an address aligned for it.
    pub(crate) span: Span,
    element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn new(span: Span) -> Self {
        Self { span, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.span.len / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// The device that allocated it.
    pub fn device(&self) -> &Device {
        Device::from_span(&self.span).expect("the device's own memory is never handed out")
    }

    /// Where it lives.
    pub fn memory(&self) -> Memory {
        self.span.allocation.memory
    }

    /// The address of the first element, as kernels see it. It never changes.
    ///
    /// Declare uses of it with [`Arg::indirect`](crate::Arg::indirect) or
    /// [`Stream::foreign`](crate::Stream::foreign), so that they are ordered.
    pub fn address(&self) -> u64 {
        self.span.address()
    }

    /// A handle to some of the elements.
    pub fn view(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.span.view(range, size_of::<T>()).map(Self::new)
    }

    /// The same bytes as elements of another type, if their size and alignment allow.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        self.span.check_element_layout(type_name::<U>(), element_size::<U>()?, align_of::<U>())?;
        Ok(Buffer::new(self.span.clone()))
    }

    /// Names the allocation in errors, findings, traces and pictures. The first name stays.
    #[must_use]
    pub fn with_label(self, label: impl Into<String>) -> Self {
        let allocation = &self.span.allocation;
        if allocation.label.set(label.into()).is_ok()
            && allocation.region.len > 0
            && !process::is_forked()
        {
            let label = allocation.label.get().map_or("", String::as_str);
            self.span.context().native.note(&Note::Labelled { region: allocation.region, label });
            allocation.set_pool_label(label);
        }
        self
    }

    /// The allocation's name, if it was given one.
    pub fn label(&self) -> Option<&str> {
        self.span.allocation.label.get().map(String::as_str)
    }

    /// Declares that an operation reads this view and does not write it.
    #[inline]
    pub fn read(&self) -> Binding<'_> {
        Binding(self.span.read())
    }

    /// Declares that an operation may read and write this view.
    #[inline]
    pub fn write(&self) -> Binding<'_> {
        Binding(self.span.write())
    }
}

impl Span {
    /// The elements in `range`, each of `size` bytes. Fails if `range` is out of bounds.
    pub(super) fn view(&self, range: impl RangeBounds<usize>, size: usize) -> Result<Self> {
        let len = self.len / size;
        // Wide enough that no bound can overflow.
        let start = match range.start_bound() {
            Bound::Included(start) => *start as u128,
            Bound::Excluded(start) => *start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => *end as u128 + 1,
            Bound::Excluded(end) => *end as u128,
            Bound::Unbounded => len as u128,
        };
        if start > end || end > len as u128 {
            return Err(error!(
                OutOfRange,
                "the view {start}..{end} does not lie within a buffer of {len} elements"
            ));
        }
        Ok(self.slice(start as usize * size, (end - start) as usize * size))
    }

    pub(crate) fn check_element_layout(
        &self,
        name: impl fmt::Display,
        size: usize,
        align: usize,
    ) -> Result<()> {
        ensure!(
            self.len.is_multiple_of(size),
            InvalidArgument,
            "{} bytes are not a whole number of {name}, which takes {size}",
            self.len
        );
        ensure!(
            self.address().is_multiple_of(align as u64),
            InvalidArgument,
            "{self} start at {:#x}, but {name} needs a multiple of {align}",
            self.address()
        );
        Ok(())
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { span: self.span.clone(), element: PhantomData }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({} on {})", type_name::<T>(), self.span, self.span.context().name)
    }
}

/// A view with what an operation may do to it: the result of [`Buffer::read`] or [`Buffer::write`].
///
/// As a kernel argument it is a pointer to the view's first element.
#[derive(Clone, Copy)]
pub struct Binding<'a>(pub(crate) Use<'a>);

impl Binding<'_> {
    /// What was declared.
    pub fn access(&self) -> Access {
        self.0.access
    }
}

impl fmt::Debug for Binding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({})", self.0.access, self.0.span)
    }
}
