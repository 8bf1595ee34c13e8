//! Kernels written as Rust closures.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use corral_core::backend::{FunctionInfo, Region};
use corral_core::{Access, Grid, Param, ParamKind, Pod, Signature, bf16, f16};
use fastrand::Rng;

use crate::driver::KernelFault;
use crate::footprint::contains;
use crate::operation::{Job, get_panic_message, to_pointer};

/// A closure's module image is this prefix followed by the closure's id.
const IMAGE_PREFIX: &[u8] = b"corral-mock closure v1:";
/// The clock is read once in this many accesses.
const ACCESSES_PER_CLOCK_READ: u32 = 1 << 12;

/// A pointer parameter of a [Rust kernel](crate::Mock::kernel). Pass it a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ptr<T> {
    address: u64,
    element: PhantomData<fn() -> T>,
}

impl<T> Ptr<T> {
    /// The pointer with this address, such as one loaded from a table.
    pub fn new(address: u64) -> Self {
        Self { address, element: PhantomData }
    }

    /// Whether it is null.
    pub fn is_null(&self) -> bool {
        self.address == 0
    }

    fn element(&self, index: usize) -> Region {
        let offset = (index as u64).wrapping_mul(size_of::<T>() as u64);
        Region::new(self.address.wrapping_add(offset), size_of::<T>())
    }
}

/// One thread of a [Rust kernel](crate::Mock::kernel).
///
/// Each load and store is checked against the views that the launch declared. A bad one stops the
/// kernel and becomes a finding. Threads run one after another, so there are no barriers, and a
/// load followed by a store is atomic. Only a load or a store can stop one at the time limit.
pub struct Thread<'a> {
    job: &'a Job,
    grid: Grid,
    block: [u32; 3],
    thread: [u32; 3],
    deadline: Option<Instant>,
    accesses: Cell<u32>,
}

impl Thread<'_> {
    /// The launch's shape.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// `blockIdx`.
    pub fn block(&self) -> [u32; 3] {
        self.block
    }

    /// `threadIdx`.
    pub fn thread(&self) -> [u32; 3] {
        self.thread
    }

    /// This thread's index in a one-dimensional grid.
    pub fn index(&self) -> usize {
        self.block[0] as usize * self.grid.threads[0] as usize + self.thread[0] as usize
    }

    /// Reads `pointer[index]`.
    pub fn load<T: Pod>(&self, from: Ptr<T>, index: usize) -> T {
        let bytes = from.element(index);
        let operand = self.check_access(bytes, align_of::<T>(), Access::Read);
        if let Some(gap) = self.job.bindings[operand].written().and_then(|w| w.first_gap(bytes)) {
            self.raise_fault("reads uninitialized memory".into(), Some(gap), Some(operand));
        }
        // SAFETY: the bytes are aligned and lie in a view that the job keeps mapped; T takes any bits.
        unsafe { to_pointer::<T>(bytes.address).read_volatile() }
    }

    /// Writes `pointer[index]`.
    pub fn store<T: Pod>(&self, to: Ptr<T>, index: usize, value: T) {
        let bytes = to.element(index);
        let operand = self.check_access(bytes, align_of::<T>(), Access::Write);
        // SAFETY: the bytes are aligned and lie in a writable view that the job keeps mapped.
        unsafe { to_pointer::<T>(bytes.address).write_volatile(value) };
        if let Some(written) = self.job.bindings[operand].written() {
            written.mark(bytes);
        }
    }

    /// Returns the index of the operand that allows this access, or raises a fault.
    fn check_access(&self, bytes: Region, alignment: usize, access: Access) -> usize {
        self.accesses.set(self.accesses.get().wrapping_add(1));
        if self.accesses.get().is_multiple_of(ACCESSES_PER_CLOCK_READ)
            && self.deadline.is_some_and(|deadline| Instant::now() > deadline)
        {
            self.raise_fault("runs past the time limit".into(), None, None);
        }
        let operands = &self.job.task.operation.operands;
        let views = || {
            operands
                .iter()
                .map(|o| (o.footprint.get_bounding_region(), o.role.access()))
                .enumerate()
        };
        let containing_views = || views().filter(|(_, (view, _))| contains(*view, bytes));
        let allowed = containing_views()
            .find(|(_, (_, declared_access))| *declared_access == access || access == Access::Read);
        let (operand, problem) = match (allowed, containing_views().next()) {
            (Some((index, _)), _) if bytes.address.is_multiple_of(alignment as u64) => {
                return index;
            }
            (Some((index, _)), _) => (Some(index), "at a misaligned address"),
            (None, Some((index, _))) => (Some(index), "through a read-only argument"),
            (None, None) => {
                let distance = |view: Region| {
                    view.address.abs_diff(bytes.address).min(view.end().abs_diff(bytes.address))
                };
                let nearest = views().min_by_key(|(_, (view, _))| distance(*view));
                (nearest.map(|(index, _)| index), "outside the views passed to it")
            }
        };
        let verb = if access == Access::Read { "reads" } else { "writes" };
        let bytes = Region::new(bytes.address.min(u64::MAX - bytes.len as u64), bytes.len);
        self.raise_fault(format!("{verb} {} bytes {problem}", bytes.len), Some(bytes), operand)
    }

    /// Unwinds without the panic hook, which would print.
    fn raise_fault(&self, detail: String, bytes: Option<Region>, operand: Option<usize>) -> ! {
        resume_unwind(Box::new(KernelFault {
            block: self.block,
            thread: self.thread,
            detail,
            bytes,
            operand,
            is_unwritten: false,
            notes: Vec::new(),
        }))
    }
}

impl fmt::Debug for Thread<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Thread");
        fields.field("block", &self.block).field("thread", &self.thread).finish_non_exhaustive()
    }
}

/// The parameters of a [Rust kernel](crate::Mock::kernel): a tuple of up to twelve numbers, arrays
/// of numbers and [`Ptr`]s. Sealed.
pub trait Params: sealed::Tuple {}

mod sealed {
    use corral_core::{Param, ParamKind};

    pub trait Value: Copy + 'static {
        const KIND: ParamKind;
        fn read(bytes: &[u8]) -> Self;
    }

    pub trait Tuple: Copy + 'static {
        fn layout() -> Vec<Param>;
        fn read(layout: &[Param], args: &[u8]) -> Self;
    }
}

use sealed::{Tuple, Value};

macro_rules! numbers {
    ($kind:ident: $($number:ty)*) => {$(
        impl Value for $number {
            const KIND: ParamKind = ParamKind::$kind;
            fn read(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(bytes)
            }
        }
    )*};
}

numbers!(Integer: u8 i8 u16 i16 u32 i32 u64 i64 usize isize);
numbers!(Float: f16 bf16 f32 f64);

impl<T: Pod, const N: usize> Value for [T; N] {
    const KIND: ParamKind = ParamKind::Value;
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(bytes)
    }
}

impl<T: Pod> Value for Ptr<T> {
    const KIND: ParamKind = ParamKind::Pointer;
    fn read(bytes: &[u8]) -> Self {
        Self::new(bytemuck::pod_read_unaligned(bytes))
    }
}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($name:ident)*) => {
        impl<$($name: Value),*> Params for ($($name,)*) {}

        #[allow(unused, clippy::unused_unit, reason = "the empty tuple reads nothing")]
        impl<$($name: Value),*> Tuple for ($($name,)*) {
            fn layout() -> Vec<Param> {
                let mut end = 0usize;
                vec![$({
                    let offset = end.next_multiple_of(align_of::<$name>());
                    end = offset + size_of::<$name>();
                    Param::new(offset, size_of::<$name>(), $name::KIND)
                }),*]
            }

            fn read(layout: &[Param], args: &[u8]) -> Self {
                let mut fields = layout.iter().map(|param| &args[param.offset..][..param.size]);
                ($($name::read(fields.next().unwrap_or_default()),)*)
            }
        }
    };
}

tuples!(A B C D E F G H I J K L);

type Code = dyn Fn(&Thread<'_>, &[Param], &[u8]) + Send + Sync;

#[derive(Clone)]
pub(crate) struct Closure {
    info: Arc<FunctionInfo>,
    code: Arc<Code>,
}

impl Closure {
    pub fn new<P: Params>(
        name: &str,
        body: impl Fn(&Thread<'_>, P) + Send + Sync + 'static,
    ) -> Self {
        let mut info = FunctionInfo::default();
        info.signature = Signature::new(name, P::layout());
        info.max_threads = 1024;
        let code: Arc<Code> =
            Arc::new(move |thread, layout, args| body(thread, P::read(layout, args)));
        Self { info: Arc::new(info), code }
    }

    pub fn info(&self) -> &FunctionInfo {
        &self.info
    }

    pub fn run(
        &self,
        job: &Job,
        grid: Grid,
        args: &[u8],
        seed: Option<u64>,
        limit: Option<Duration>,
    ) -> Result<(), KernelFault> {
        let mut rng = seed.map(Rng::with_seed);
        let mut current = Thread {
            job,
            grid,
            block: [0; 3],
            thread: [0; 3],
            deadline: None,
            accesses: Cell::new(0),
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            for block in iterate_indices(grid.blocks, rng.as_mut()) {
                current.block = block;
                current.deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
                for thread in iterate_indices(grid.threads, rng.as_mut()) {
                    current.thread = thread;
                    (self.code)(&current, &self.info.signature.params, args);
                }
            }
        }));
        outcome.map_err(|panic| match panic.downcast::<KernelFault>() {
            Ok(stop) => *stop,
            Err(panic) => KernelFault {
                block: current.block,
                thread: current.thread,
                detail: format!("panics: {}", get_panic_message(&*panic)),
                bytes: None,
                operand: None,
                is_unwritten: false,
                notes: Vec::new(),
            },
        })
    }
}

/// Every index of a 3-D extent: in order, or from a random start by a random stride.
fn iterate_indices(
    extent: [u32; 3],
    rng: Option<&mut Rng>,
) -> impl Iterator<Item = [u32; 3]> + use<> {
    let [x, y, z] = extent.map(u64::from);
    let count = x * y * z;
    let (mut next, mut stride) = rng.map_or((0, 1), |rng| (rng.u64(..count), rng.u64(1..=count)));
    while gcd(stride, count) != 1 {
        stride -= 1;
    }
    (0..count).map(move |_| {
        let index = next;
        next = (next + stride) % count;
        [index % x, index / x % y, index / (x * y)].map(|part| part as u32)
    })
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

pub(crate) fn encode_image(number: u64) -> Vec<u8> {
    [IMAGE_PREFIX, &number.to_le_bytes()].concat()
}

pub(crate) fn find_by_image(closures: &[(u64, Closure)], image: &[u8]) -> Option<Closure> {
    let number = u64::from_le_bytes(image.strip_prefix(IMAGE_PREFIX)?.try_into().ok()?);
    closures.iter().find(|(id, _)| *id == number).map(|(_, closure)| closure.clone())
}
