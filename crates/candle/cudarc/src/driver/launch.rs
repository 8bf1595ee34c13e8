//! Launches.
//!
//! candle passes outputs by `&` and as raw addresses, and kernels cast `const` away. So a buffer is
//! declared as read only if it is not passed by `&mut` and the kernel's parameter points to `const`.

use corral_gpu::{Arg, Binding, Buffer, Error, Grid, Param, ParamKind};
use smallvec::SmallVec;

use super::sys::CUevent_flags;
use super::traits::view_as_bytes;
use super::{
    CudaEvent, CudaFunction, CudaSlice, CudaStream, CudaView, CudaViewMut, DeviceRepr, DeviceSlice,
    DriverError,
};
use crate::addresses;

/// More arguments than this take a heap allocation.
const INLINE: usize = 16;

/// Buffers, each with the index of the argument that has its address.
type IndirectBuffers = SmallVec<(usize, Buffer<u8>), 4>;

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct LaunchConfig {
    /// Blocks in x, y and z.
    pub grid_dim: (u32, u32, u32),
    /// Threads of a block in x, y and z.
    pub block_dim: (u32, u32, u32),
    /// Dynamic shared memory for each block.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// Blocks of 1024 threads, enough for one thread for each of `n` elements.
    pub fn for_num_elems(n: u32) -> Self {
        Self { grid_dim: (n.div_ceil(1024), 1, 1), block_dim: (1024, 1, 1), shared_mem_bytes: 0 }
    }

    fn grid(self) -> Grid {
        Grid::new(self.grid_dim.into(), self.block_dim.into())
            .with_shared_bytes(self.shared_mem_bytes as usize)
    }
}

#[derive(Clone, Copy, Debug)]
enum Argument<'a> {
    Value(&'a [u8]),
    Shared(&'a Buffer<u8>),
    Mutable(&'a Buffer<u8>),
}

/// Not a `SmallVec`, whose destructor would keep the arguments borrowed to the end of the builder's
/// scope. Programs written for cudarc move them before that.
#[derive(Debug)]
struct ArgumentList<'a> {
    first: [Option<Argument<'a>>; INLINE],
    len: usize,
    rest: Vec<Argument<'a>>,
}

impl<'a> ArgumentList<'a> {
    fn new() -> Self {
        Self { first: [None; INLINE], len: 0, rest: Vec::new() }
    }

    #[inline]
    fn push(&mut self, argument: Argument<'a>) {
        match self.first.get_mut(self.len) {
            Some(slot) => *slot = Some(argument),
            None => self.rest.push(argument),
        }
        self.len += 1;
    }

    fn iter(&self) -> impl Iterator<Item = &Argument<'a>> {
        self.first.iter().map_while(Option::as_ref).chain(&self.rest)
    }
}

/// A launch whose arguments are being listed.
#[derive(Debug)]
pub struct LaunchArgs<'a> {
    stream: &'a CudaStream,
    function: &'a CudaFunction,
    arguments: ArgumentList<'a>,
    events: Option<CUevent_flags>,
}

impl CudaStream {
    /// Starts a launch of `func` on this stream.
    pub fn launch_builder<'a>(&'a self, func: &'a CudaFunction) -> LaunchArgs<'a> {
        LaunchArgs { stream: self, function: func, arguments: ArgumentList::new(), events: None }
    }
}

/// Adds an argument to a launch.
///
/// # Safety
///
/// The argument stays borrowed until the launch.
pub unsafe trait PushKernelArg<T> {
    /// Adds the next argument.
    fn arg(&mut self, arg: T) -> &mut Self;
}

// SAFETY: `'b` outlives the launch.
unsafe impl<'a, 'b: 'a, T: DeviceRepr> PushKernelArg<&'b T> for LaunchArgs<'a> {
    #[inline]
    fn arg(&mut self, arg: &'b T) -> &mut Self {
        self.arguments.push(Argument::Value(view_as_bytes(std::slice::from_ref(arg))));
        self
    }
}

macro_rules! memory_args {
    ($($ty:ty: $variant:ident($memory:ident)),+) => {$(
        // SAFETY: `'b` outlives the launch.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<$ty> for LaunchArgs<'a> {
            #[inline]
            fn arg(&mut self, arg: $ty) -> &mut Self {
                self.arguments.push(Argument::$variant(arg.$memory()));
                self
            }
        }
    )+};
}

memory_args! {
    &'b CudaSlice<T>: Shared(bytes),
    &'b mut CudaSlice<T>: Mutable(bytes),
    &'b CudaView<'_, T>: Shared(get_accessible_bytes),
    &'b mut CudaViewMut<'_, T>: Mutable(get_accessible_bytes)
}

fn bind_buffer<'a>(buffer: &'a Buffer<u8>, param: &Param) -> Binding<'a> {
    if param.is_const { buffer.read() } else { buffer.write() }
}

fn iterate_words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

impl LaunchArgs<'_> {
    /// Has the launch return an event from before it and one from after.
    pub fn record_kernel_launch(&mut self, flags: CUevent_flags) -> &mut Self {
        self.events = Some(flags);
        self
    }

    /// Runs the kernel.
    ///
    /// # Safety
    ///
    /// The kernel touches only the memory that its arguments hold or have addresses in, and writes
    /// none through a pointer to `const` unless that was passed by `&mut`. The mock checks both.
    #[track_caller]
    pub unsafe fn launch(
        &mut self,
        cfg: LaunchConfig,
    ) -> Result<Option<(CudaEvent, CudaEvent)>, DriverError> {
        // SAFETY: passed on from the caller.
        unsafe { self.between_events(cfg.grid()) }
    }

    /// Runs the kernel with all its blocks at once.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[track_caller]
    pub unsafe fn launch_cooperative(
        &mut self,
        cfg: LaunchConfig,
    ) -> Result<Option<(CudaEvent, CudaEvent)>, DriverError> {
        // SAFETY: passed on from the caller.
        unsafe { self.between_events(cfg.grid().cooperative()) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn between_events(
        &self,
        grid: Grid,
    ) -> Result<Option<(CudaEvent, CudaEvent)>, DriverError> {
        let record = || self.events.map(|flags| self.stream.record_event(Some(flags))).transpose();
        let start = record()?;
        let kernel = &self.function.0;
        let indirect_buffers = self.find_indirect_buffers()?;
        let params = &kernel.signature().params;
        // As CUDA's driver does, this reads a parameter's own size, and ignores further arguments.
        let args = self.arguments.iter().zip(params).map(|(argument, param)| match *argument {
            Argument::Shared(buffer) => bind_buffer(buffer, param).into(),
            Argument::Mutable(buffer) => buffer.write().into(),
            Argument::Value(bytes) => Arg::bytes(bytes.get(..param.size).unwrap_or(bytes)),
        });
        let indirect = indirect_buffers
            .iter()
            .map(|(index, buffer)| Arg::indirect(bind_buffer(buffer, &params[*index])));
        let args: SmallVec<Arg<'_>, INLINE> = args.chain(indirect).collect();
        // SAFETY: the caller answers for the kernel, and all the memory that it may touch is declared.
        self.stream.queue.submit(|stream| unsafe { stream.launch(kernel, grid, &args[..]) })?;
        Ok(start.zip(record()?))
    }

    /// The buffers whose addresses are in the arguments, as numbers or in structs, by argument.
    fn find_indirect_buffers(&self) -> Result<IndirectBuffers, Error> {
        let signature = self.function.0.signature();
        let mut indirect_buffers = SmallVec::new();
        for (index, (argument, param)) in self.arguments.iter().zip(&signature.params).enumerate() {
            let Argument::Value(bytes) = argument else { continue };
            for word in
                iterate_words(bytes).filter(|&word| word != 0 && param.kind != ParamKind::Float)
            {
                match addresses::find_buffer(word) {
                    None if param.kind == ParamKind::Pointer => {
                        indirect_buffers.push((
                            index,
                            addresses::resolve(
                                &format!("argument {} of {}", index + 1, signature.name),
                                word,
                            )?,
                        ));
                    }
                    buffer => indirect_buffers.extend(buffer.map(|buffer| (index, buffer))),
                }
            }
        }
        Ok(indirect_buffers)
    }
}
