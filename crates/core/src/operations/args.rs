//! Kernel arguments, checked against the kernel's signature as they are packed.

use bytemuck::Pod;
use half::{bf16, f16};
use smallvec::SmallVec;

use crate::basics::{Error, Param, ParamKind, Result, error};
use crate::engine::{Use, Uses};
use crate::handles::{Binding, Entry};

/// What a kernel can be given: numbers, `bool`s, [`Binding`]s and [`Arg`]s, and tuples, arrays, slices
/// and vectors of these. Nesting is flattened. Sealed.
///
/// ```
/// # use corral_gpu::{Arg, Device, Grid};
/// let device = Device::open("mock")?;
/// let source = r#"extern "C" __global__ void add(int* x, const int* y, int n) { *x += y ? *y : n; }"#;
/// let add = device.compile(source)?.kernel("add")?;
/// let stream = device.stream()?;
/// let x = stream.upload(&[1])?;
///
/// let at_run_time: Vec<Arg> = vec![x.write().into(), Arg::null(), 10.into()];
/// // SAFETY: the kernel touches one element of each buffer that it is given.
/// unsafe {
///     stream.launch(&add, Grid::linear(1, 1), at_run_time)?;
///     stream.launch(&add, Grid::linear(1, 1), (x.write(), x.read(), 0))?;
/// }
/// assert_eq!(stream.download(&x)?, [22]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
pub trait Args: sealed::Pack {}

impl<T: sealed::Pack + ?Sized> Args for T {}

mod sealed {
    pub trait Pack {
        fn pack<'a>(&'a self, packer: &mut super::Packer<'a>);
    }
}

/// One argument of any kind: for lists built at run time, structs, null pointers, and buffers that a
/// kernel reaches indirectly.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(Value<'a>);

#[derive(Clone, Copy, Debug)]
enum Value<'a> {
    Scalar { bytes: [u8; 8], size: usize, kind: ParamKind },
    Bytes(&'a [u8]),
    Pointer(Binding<'a>),
    Indirect(Binding<'a>),
}

impl<'a> Arg<'a> {
    /// A null pointer.
    pub const fn null() -> Self {
        Self(Value::Scalar { bytes: [0; 8], size: 8, kind: ParamKind::Pointer })
    }

    /// A `#[repr(C)]` struct, or any other value by its bytes. Only its size is checked.
    pub fn value<T: Pod>(value: &'a T) -> Self {
        Self::bytes(bytemuck::bytes_of(value))
    }

    /// As [`value`](Self::value), for a type known only at run time.
    pub const fn bytes(bytes: &'a [u8]) -> Self {
        Self(Value::Bytes(bytes))
    }

    /// Declares memory that the kernel reaches through an [address](crate::Buffer::address) in a table
    /// or a struct. It fills no parameter, and is ordered, kept alive and checked like the rest.
    pub const fn indirect(binding: Binding<'a>) -> Self {
        Self(Value::Indirect(binding))
    }
}

impl<'a> From<Binding<'a>> for Arg<'a> {
    #[inline]
    fn from(binding: Binding<'a>) -> Self {
        Self(Value::Pointer(binding))
    }
}

/// `None` is a null pointer.
impl<'a> From<Option<Binding<'a>>> for Arg<'a> {
    #[inline]
    fn from(binding: Option<Binding<'a>>) -> Self {
        binding.map_or(Self::null(), Self::from)
    }
}

impl From<bool> for Arg<'_> {
    #[inline]
    fn from(value: bool) -> Self {
        u8::from(value).into()
    }
}

macro_rules! single_args {
    ($($ty:ty),+) => {$(
        impl sealed::Pack for $ty {
            #[inline(always)]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
                packer.push(Arg::from(*self));
            }
        }
    )+};
}

macro_rules! scalar_args {
    ($kind:ident: $($ty:ty),+) => {
        $(impl From<$ty> for Arg<'_> {
            #[inline]
            fn from(value: $ty) -> Self {
                let mut bytes = [0; 8];
                let size = size_of::<$ty>();
                bytes[..size].copy_from_slice(&value.to_ne_bytes());
                Self(Value::Scalar { bytes, size, kind: ParamKind::$kind })
            }
        })+
        single_args!($($ty),+);
    };
}

scalar_args!(Integer: u8, i8, u16, i16, u32, i32, u64, i64, usize, isize);
scalar_args!(Float: f16, bf16, f32, f64);
single_args!(bool, Arg<'_>, Binding<'_>, Option<Binding<'_>>);

macro_rules! tuple_args {
    () => {
        impl sealed::Pack for () {
            fn pack<'a>(&'a self, _: &mut Packer<'a>) {}
        }
    };
    ($first:ident $($rest:ident)*) => {
        impl<$first: Args, $($rest: Args),*> sealed::Pack for ($first, $($rest,)*) {
            #[inline]
            #[allow(non_snake_case, reason = "the values are named after their types")]
            fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
                let ($first, $($rest,)*) = self;
                $first.pack(packer);
                $($rest.pack(packer);)*
            }
        }
        tuple_args!($($rest)*);
    };
}

tuple_args!(A B C D E F G H I J K L M N O P);

impl<A: Args> sealed::Pack for [A] {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
        self.iter().for_each(|arg| arg.pack(packer));
    }
}

impl<A: Args, const N: usize> sealed::Pack for [A; N] {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
        self[..].pack(packer);
    }
}

impl<A: Args> sealed::Pack for Vec<A> {
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
        self[..].pack(packer);
    }
}

impl<A: Args + ?Sized> sealed::Pack for &A {
    #[inline]
    fn pack<'a>(&'a self, packer: &mut Packer<'a>) {
        (**self).pack(packer);
    }
}

/// The unit of an argument block, for its alignment.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub(crate) struct Word([u8; 16]);

// SAFETY: `Word` is sixteen bytes with no padding, and any bytes are valid.
unsafe impl bytemuck::Zeroable for Word {}
// SAFETY: as above.
unsafe impl Pod for Word {}

/// Packs arguments in a kernel's layout. It is `pub` only because the sealed trait names it.
#[expect(missing_debug_implementations, reason = "it cannot be named outside the crate")]
pub struct Packer<'a> {
    entry: &'a Entry,
    params: &'a [Param],
    arg_count: usize,
    /// The first argument that does not fit its parameter: its index, size and kind.
    mismatch: Option<(usize, usize, ParamKind)>,
    pub(crate) block: SmallVec<Word, 32>,
    pub(crate) uses: Uses<'a>,
}

impl<'a> Packer<'a> {
    #[inline(always)]
    pub(crate) fn new(entry: &'a Entry) -> Self {
        let params = &entry.info.signature.params;
        Self {
            entry,
            params,
            arg_count: 0,
            mismatch: None,
            block: SmallVec::new(),
            uses: Uses::new(),
        }
    }

    #[inline]
    pub(crate) fn pack(&mut self, args: &'a impl Args) -> Result<()> {
        let words = self.entry.args_len.div_ceil(size_of::<Word>());
        (0..words).for_each(|_| self.block.push(Word::default()));
        args.pack(self);
        for (span, access) in &self.entry.variables {
            self.uses.push(Use { span, access: *access });
        }
        if self.arg_count != self.params.len() || self.mismatch.is_some() {
            return Err(self.make_mismatch_error());
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&mut self, arg: Arg<'a>) {
        match arg.0 {
            Value::Scalar { bytes, size, kind } => self.write_arg(&bytes[..size], kind),
            Value::Bytes(bytes) => self.write_arg(bytes, ParamKind::Unknown),
            Value::Pointer(Binding(used)) => {
                self.uses.push(used);
                self.write_arg(&used.span.address().to_ne_bytes(), ParamKind::Pointer);
            }
            Value::Indirect(Binding(used)) => self.uses.push(used),
        }
    }

    #[inline(always)]
    fn write_arg(&mut self, bytes: &[u8], kind: ParamKind) {
        match self.params.get(self.arg_count) {
            Some(param) if param.size == bytes.len() && is_compatible(param.kind, kind) => {
                let block: &mut [u8] = bytemuck::cast_slice_mut(&mut self.block);
                block[param.offset..][..bytes.len()].copy_from_slice(bytes);
            }
            _ => _ = self.mismatch.get_or_insert((self.arg_count, bytes.len(), kind)),
        }
        self.arg_count += 1;
    }

    #[cold]
    fn make_mismatch_error(&self) -> Error {
        let name = &self.entry.info.signature.name;
        let params = &self.entry.info.signature.params;
        let describe = |param: &Param| describe(param.size, param.kind);
        match self.mismatch {
            Some((index, size, kind)) if self.arg_count == params.len() => error!(
                InvalidArgument,
                "argument {} of {name} is {}, but the kernel takes {} there",
                index + 1,
                self::describe(size, kind),
                describe(&params[index])
            ),
            _ => error!(
                InvalidArgument,
                "{name} takes {} arguments ({}), but was given {}",
                params.len(),
                params.iter().map(describe).collect::<Vec<_>>().join(", "),
                self.arg_count
            ),
        }
    }
}

#[inline(always)]
fn is_compatible(param: ParamKind, arg: ParamKind) -> bool {
    use ParamKind::{Float, Integer, Unknown, Value};
    param == arg || matches!((param, arg), (Unknown, _) | (_, Unknown) | (Value, Integer | Float))
}

fn describe(size: usize, kind: ParamKind) -> String {
    match kind {
        ParamKind::Pointer => "a pointer".into(),
        ParamKind::Integer => format!("an integer of {size} bytes"),
        ParamKind::Float => format!("a float of {size} bytes"),
        ParamKind::Value | ParamKind::Unknown => format!("a value of {size} bytes"),
    }
}
