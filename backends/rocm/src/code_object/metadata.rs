//! The MessagePack note that describes a code object's kernels.

use corral_core::backend::FunctionInfo;
use corral_core::{Param, ParamKind, Result, Signature};
use rmpv::ValueRef;

use super::{Target, make_malformed_error};

/// The document is five levels deep, and the decoder counts up to three for each.
const MAX_DEPTH: usize = 32;

/// Above any compiler's limit, but small enough to allocate.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

pub(super) struct Metadata {
    pub(super) target: Target,
    pub(super) kernels: Vec<Kernel>,
}

/// The registers that each wave of a kernel uses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegisterUse {
    /// It includes the accumulator registers.
    pub(crate) vector_count: usize,
    pub(crate) scalar_count: usize,
    pub(crate) wave_width: usize,
    /// Whether a block may span RDNA's pair of compute units.
    pub(crate) uses_unit_pairs: bool,
}

#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) info: FunctionInfo,
    /// `None` if the metadata lacks the counts.
    pub(crate) registers: Option<RegisterUse>,
    /// The ELF symbol of its descriptor.
    pub(super) descriptor: String,
}

pub(super) fn parse(mut note: &[u8]) -> Result<Metadata> {
    let root =
        rmpv::decode::read_value_ref_with_max_depth(&mut note, MAX_DEPTH).map_err(|error| {
            make_malformed_error(format_args!("its metadata is not MessagePack ({error})"))
        })?;
    let root = Map(&root);
    let isa = root.get_text("amdhsa.target")?;
    let target = Target::from_isa(isa)
        .ok_or_else(|| make_malformed_error(format_args!("its target is {isa:?}")))?;
    let kernels = root.get_list("amdhsa.kernels")?.map(parse_kernel).collect::<Result<_>>()?;
    Ok(Metadata { target, kernels })
}

fn parse_kernel(map: Map<'_>) -> Result<Kernel> {
    let name = map.get_text(".name")?;
    ensure!(
        !matches!(map.get_text(".kind"), Ok("init" | "fini")),
        Unsupported,
        "the image has a device constructor or destructor ({name}), which would run with no launch"
    );
    let argument_bytes = map.get_number(".kernarg_segment_size")?;
    if argument_bytes > MAX_ARGUMENT_BYTES || name.contains('\0') {
        return Err(make_malformed_error(format_args!(
            "{name:?} with {argument_bytes} bytes of arguments is not a valid kernel"
        )));
    }
    let mut params = Vec::new();
    let mut end = 0;
    for argument in map.get_list(".args")? {
        let offset = argument.get_number(".offset")?;
        let size = argument.get_number(".size")?;
        if offset < end || offset > argument_bytes || size > argument_bytes - offset {
            return Err(make_malformed_error(format_args!(
                "an argument of {name:?} has an invalid offset or size"
            )));
        }
        end = offset + size;
        let kind = match argument.get_text(".value_kind")? {
            // The runtime fills these in.
            hidden if hidden.starts_with("hidden_") => continue,
            "global_buffer" => ParamKind::Pointer,
            "by_value" => ParamKind::Value,
            _ => ParamKind::Unknown,
        };
        params.push(Param::new(offset, size, kind));
    }
    let mut info = FunctionInfo::default();
    info.signature = Signature::new(name, params);
    info.max_threads = map.get_number(".max_flat_workgroup_size")?.try_into().unwrap_or(u32::MAX);
    info.static_shared_bytes = map.get_number(".group_segment_fixed_size")?;
    let registers = parse_register_use(map).ok();
    Ok(Kernel { info, registers, descriptor: map.get_text(".symbol")?.to_owned() })
}

fn parse_register_use(map: Map<'_>) -> Result<RegisterUse> {
    // Compilers write this as a boolean or as a number.
    let mode = map.get(".workgroup_processor_mode");
    Ok(RegisterUse {
        vector_count: map.get_number(".vgpr_count")?,
        scalar_count: map.get_number(".sgpr_count")?,
        wave_width: map.get_number(".wavefront_size")?,
        uses_unit_pairs: mode
            .is_some_and(|mode| *mode == ValueRef::Boolean(true) || mode.as_u64() == Some(1)),
    })
}

/// A value that should be a map with text keys.
#[derive(Clone, Copy)]
struct Map<'a>(&'a ValueRef<'a>);

impl<'a> Map<'a> {
    fn get(self, key: &str) -> Option<&'a ValueRef<'a>> {
        let ValueRef::Map(pairs) = self.0 else { return None };
        pairs.iter().find(|(name, _)| as_text(name) == Some(key)).map(|(_, value)| value)
    }

    fn get_text(self, key: &str) -> Result<&'a str> {
        self.get(key).and_then(as_text).ok_or_else(|| make_missing_key_error(key))
    }

    fn get_number(self, key: &str) -> Result<usize> {
        self.get(key)
            .and_then(|value| value.as_u64()?.try_into().ok())
            .ok_or_else(|| make_missing_key_error(key))
    }

    /// The maps in a list. An empty list may be left out.
    fn get_list(self, key: &str) -> Result<impl Iterator<Item = Self>> {
        match self.get(key) {
            None => Ok([].iter().map(Self)),
            Some(ValueRef::Array(values)) => Ok(values.iter().map(Self)),
            Some(_) => Err(make_missing_key_error(key)),
        }
    }
}

fn as_text<'a>(value: &'a ValueRef<'_>) -> Option<&'a str> {
    match value {
        ValueRef::String(text) => text.as_str(),
        _ => None,
    }
}

fn make_missing_key_error(key: &str) -> corral_core::Error {
    make_malformed_error(format_args!("its metadata has no valid {key}"))
}
