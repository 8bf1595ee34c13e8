//! Modules and their kernels.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Diagnostics, Entry, Loaded};
use crate::basics::{Grid, Result, Signature, ensure};
use crate::handles::{Buffer, Device, Source};

/// Compiled kernels, loaded on a device. They stay loaded while a handle, a graph or queued work
/// needs them.
#[derive(Clone)]
pub struct Module {
    loaded: Arc<Loaded>,
    device: Device,
}

/// One kernel of a [`Module`]: see [`Stream::launch`](crate::Stream::launch).
#[derive(Clone)]
pub struct Kernel {
    pub(crate) entry: Arc<Entry>,
    device: Device,
}

impl Device {
    /// Compiles `source` for this device, and loads it. None of its code runs.
    ///
    /// A failure has the kind [`Compile`](crate::ErrorKind::Compile), and holds the compiler's log.
    #[track_caller]
    pub fn compile(&self, source: impl Into<Source>) -> Result<Module> {
        let image = self.compiler()?.compile(source)?;
        // SAFETY: this device's own compiler made the image.
        let module = unsafe { self.load(&image) }?;
        if !self.context().backend.is_gpu() {
            module.diagnostics().print_new_warnings();
        }
        Ok(module)
    }

    /// Loads a compiled image: an AMDGPU code object or offload bundle, PTX or a cubin, or what a
    /// [`Compiler`](crate::Compiler) returned.
    ///
    /// # Safety
    ///
    /// The image is a compiler's honest output. Corral refuses truncated images and those for other
    /// architectures, but a driver trusts what they say of themselves.
    ///
    /// ```compile_fail,E0133
    /// fn load(device: &corral_core::Device) {
    ///     device.load(b"");
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn load(&self, image: &[u8]) -> Result<Module> {
        // SAFETY: passed on from the caller.
        let loaded = unsafe { Loaded::new(self, image, false) }?;
        Ok(Module { loaded, device: self.clone() })
    }
}

impl Module {
    /// The device that it is loaded on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The symbols of its kernels, sorted, less any that were refused.
    pub fn kernel_names(&self) -> &[String] {
        &self.loaded.names
    }

    /// The kernels that were refused, and the compiler's warnings.
    pub fn diagnostics(&self) -> &Diagnostics {
        &self.loaded.diagnostics
    }

    /// The kernel with this symbol or C++ name, such as `ops::fill<float, 4>` or `scale(float*, int)`.
    /// Namespaces, template arguments and parameters are needed only to tell kernels apart.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        Ok(Kernel { entry: self.loaded.entry(name)?, device: self.device.clone() })
    }

    /// A `__device__` or `__constant__` variable, as a buffer. Its uses are ordered with the launches
    /// of all the module's kernels. It must not be `const`, a template or in an anonymous
    /// namespace, and Corral must have compiled the image.
    ///
    /// ```
    /// # use corral_gpu::{Device, Grid};
    /// let device = Device::open("mock")?;
    /// let module = device.compile(
    ///     "__constant__ int step; __device__ int total = 1;
    ///      __global__ void advance() { total += step; }",
    /// )?;
    /// let stream = device.stream()?;
    /// stream.fill(&module.variable::<i32>("step")?, 10)?;
    /// // SAFETY: the kernel touches only its module's variables.
    /// unsafe { stream.launch(&module.kernel("advance")?, Grid::linear(1, 1), ()) }?;
    /// assert_eq!(stream.download(&module.variable::<i32>("total")?)?, [11]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    pub fn variable<T: Pod>(&self, name: &str) -> Result<Buffer<T>> {
        let span = self.loaded.variable(name)?;
        ensure!(
            span.len.checked_rem(size_of::<T>()) == Some(0)
                && span.address().is_multiple_of(align_of::<T>() as u64),
            InvalidArgument,
            "the variable {name} has {} bytes at {:#x}, which are not whole, aligned elements of {}",
            span.len,
            span.address(),
            type_name::<T>()
        );
        Ok(Buffer::new(span.clone()))
    }
}

impl Kernel {
    /// The device that it is loaded on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its name and parameters, which every launch is checked against.
    pub fn signature(&self) -> &Signature {
        &self.entry.info.signature
    }

    /// The most threads that a block of it can have.
    pub fn max_threads(&self) -> u32 {
        self.entry.max_threads()
    }

    /// The most dynamic shared memory that a block of it can have, in bytes.
    pub fn max_shared_bytes(&self) -> usize {
        self.entry.max_shared_bytes()
    }

    /// How many blocks of `grid`'s shape one compute unit runs at once.
    pub fn occupancy(&self, grid: Grid) -> Result<u32> {
        self.entry.occupancy(&grid)
    }

    /// How many blocks of `grid`'s shape a [cooperative](Grid::cooperative) launch may have.
    pub fn max_cooperative_blocks(&self, grid: Grid) -> Result<u32> {
        self.entry.max_cooperative_blocks(&grid)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({:?} on {})", self.kernel_names(), self.device)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.signature().name, self.device)
    }
}
