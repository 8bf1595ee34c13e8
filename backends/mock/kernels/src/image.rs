//! The stored form of a compiled program: a shared library, and what is known about it.
//!
//! An image is a magic number, a version, a SHA-256 of the rest, and then the fields of [`Image`] in
//! order. Numbers are 64-bit little-endian, and lists and strings start with their length.

use std::ops::Range;

use corral_core::backend::FunctionInfo;
use corral_core::{Error, ErrorKind, Param, ParamKind, Result, Signature};
use sha2::{Digest, Sha256};

use crate::Element;

const MAGIC: &[u8; 8] = b"CORRALMK";
/// Covers this format, and the interface in `include/mock/runtime.h`. Version 1 still loads. It
/// has no sources or elements, and its accesses come with no line, scope or `volatile`. Version 2
/// also loads, and has no `find_space` hook.
pub(crate) const VERSION: u32 = 3;

/// Parameter kinds, by the number that `include/mock/entry.h` and the image give them.
pub(crate) const PARAM_KINDS: [ParamKind; 4] =
    [ParamKind::Value, ParamKind::Pointer, ParamKind::Integer, ParamKind::Float];

/// By the number that `include/mock/entry.h` and the image give them.
pub(crate) const ELEMENTS: [Element; 6] =
    [Element::Unknown, Element::Integer, Element::F16, Element::Bf16, Element::F32, Element::F64];

#[derive(Debug)]
pub(crate) struct Image<'a> {
    pub version: u32,
    pub target: Target,
    pub layout: Layout,
    pub kernels: Vec<KernelImage>,
    pub library: &'a [u8],
    /// The name and text of each of the user's files.
    pub sources: Vec<(String, String)>,
}

/// What the code was compiled for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub processor: String,
    pub wave_width: u32,
    pub checks: bool,
}

/// Where things lie, as offsets from the library's load address or its thread-local block.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub runtime: usize,
    pub segments: Vec<Range<usize>>,
    /// `__device__` and `static` variables.
    pub variables: Vec<Range<usize>>,
    /// Where `__corral_anchor` and `threadIdx` are in the thread-local block.
    pub anchor: usize,
    pub thread_index: usize,
    /// Thread-local storage that is not shared memory: `threadIdx` and the like.
    pub private: Vec<Range<usize>>,
}

#[derive(Debug)]
pub(crate) struct KernelImage {
    pub info: FunctionInfo,
    /// Its descriptor, which starts with the entry point's address.
    pub descriptor: usize,
    /// Its `__shared__` variables, in the thread-local block.
    pub shared: Vec<Range<usize>>,
    /// One for each parameter.
    pub elements: Vec<Element>,
}

impl<'a> Image<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer(Vec::new());
        out.bytes(self.target.processor.as_bytes());
        out.number(self.target.wave_width as usize);
        out.number(self.target.checks.into());
        out.number(self.layout.runtime);
        out.ranges(&self.layout.segments);
        out.ranges(&self.layout.variables);
        out.number(self.layout.anchor);
        out.number(self.layout.thread_index);
        out.ranges(&self.layout.private);
        out.list(&self.kernels, |out, kernel| {
            out.bytes(kernel.info.signature.name.as_bytes());
            out.list(&kernel.info.signature.params, |out, param| {
                out.number(param.offset);
                out.number(param.size);
                out.number(PARAM_KINDS.iter().position(|&kind| kind == param.kind).unwrap_or(0));
            });
            out.number(kernel.info.max_threads as usize);
            out.number(kernel.info.static_shared_bytes);
            out.number(kernel.descriptor);
            out.ranges(&kernel.shared);
            out.list(&kernel.elements, |out, &element| out.number(element as usize));
        });
        out.bytes(self.library);
        out.list(&self.sources, |out, (name, text)| {
            out.bytes(name.as_bytes());
            out.bytes(text.as_bytes());
        });
        [MAGIC, &VERSION.to_le_bytes()[..], &compute_digest(VERSION, &out.0), &out.0].concat()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let invalid = |why: String| {
            let message = format!("these {} bytes are not a mock kernel image: {why}", bytes.len());
            Error::new(ErrorKind::InvalidArgument, message)
        };
        let damaged = || invalid("it is truncated or damaged".into());
        let (image, _) = corral_dialect::Notes::split(bytes).map_err(|_| damaged())?;
        let rest = image.strip_prefix(MAGIC).ok_or_else(|| {
            invalid("the mock can't run a GPU's binaries, so compile the source for it".into())
        })?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        if !(1..=VERSION).contains(&version) {
            return Err(invalid(format!(
                "its version is {version}, and 1 to {VERSION} can be loaded"
            )));
        }
        let (digest, body) = rest.split_first_chunk::<32>().ok_or_else(damaged)?;
        if compute_digest(version, body) != *digest {
            return Err(damaged());
        }
        Self::read(&mut Reader(body), version).ok_or_else(damaged)
    }

    fn read(input: &mut Reader<'a>, version: u32) -> Option<Self> {
        let target = Target {
            processor: input.text()?,
            wave_width: input.number().filter(|width| matches!(width, 32 | 64))? as u32,
            checks: input.number()? != 0,
        };
        let layout = Layout {
            runtime: input.number()?,
            segments: input.ranges()?,
            variables: input.ranges()?,
            anchor: input.number()?,
            thread_index: input.number()?,
            private: input.ranges()?,
        };
        let kernels = input.list(|input| {
            let mut info = FunctionInfo::default();
            let name = input.text()?;
            let params = input.list(|input| {
                let (offset, size) = (input.number()?, input.number()?);
                Some(Param::new(offset, size, *PARAM_KINDS.get(input.number()?)?))
            })?;
            info.signature = Signature::new(name, params);
            info.max_threads = input.number()?.try_into().ok()?;
            info.static_shared_bytes = input.number()?;
            let (descriptor, shared) = (input.number()?, input.ranges()?);
            let elements = match version {
                1 => vec![Element::Unknown; info.signature.params.len()],
                _ => input.list(|input| ELEMENTS.get(input.number()?).copied())?,
            };
            Some(KernelImage { info, descriptor, shared, elements })
        })?;
        let library = input.bytes()?;
        let sources = match version {
            1 => Vec::new(),
            _ => input.list(|input| Some((input.text()?, input.text()?)))?,
        };
        // Before version 3, a damaged version shows only here.
        input.0.is_empty().then_some(Self { version, target, layout, kernels, library, sources })
    }
}

/// From version 3 on, the digest also covers the version.
fn compute_digest(version: u32, body: &[u8]) -> [u8; 32] {
    let prefix = if version < 3 { &[][..] } else { &version.to_le_bytes() };
    Sha256::new().chain_update(prefix).chain_update(body).finalize().into()
}

struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, number: usize) {
        self.0.extend((number as u64).to_le_bytes());
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len());
        self.0.extend(bytes);
    }

    fn list<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.number(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    fn ranges(&mut self, ranges: &[Range<usize>]) {
        self.list(ranges, |out, range| {
            out.number(range.start);
            out.number(range.end);
        });
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number(&mut self) -> Option<usize> {
        u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?).try_into().ok()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.number()?;
        self.0.split_off(..len)
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?.to_vec()).ok()
    }

    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn ranges(&mut self) -> Option<Vec<Range<usize>>> {
        self.list(|input| Some(input.number()?..input.number()?))
    }
}
