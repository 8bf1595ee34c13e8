//! Arguments for the library's functions, and a checked way to call them.

use std::ffi::{c_int, c_uint};
use std::mem::offset_of;

use corral_core::{DType, Error, Reduction, Result};

use crate::nccl::*;

/// The configuration of a communicator whose calls do not block.
///
/// The library reads `size` bytes and uses its defaults for the rest, so only the leading fields,
/// which every release has, are passed.
pub fn non_blocking_config() -> ncclConfig_t {
    // `NCCL_CONFIG_INITIALIZER` is a macro that cannot be generated. These are its values.
    ncclConfig_t {
        size: offset_of!(ncclConfig_t, minCTAs),
        magic: 0xcafe_beef,
        version: crate::MIN_VERSION as c_uint,
        blocking: 0,
        cgaClusterSize: c_int::MIN,
        ..Default::default()
    }
}

pub fn to_nccl_types(dtype: DType, reduction: Reduction) -> Result<(ncclDataType_t, ncclRedOp_t)> {
    let unsupported = || Error::unsupported(format_args!("a {reduction:?} of {dtype} over ranks"));
    let data = match dtype {
        DType::I8 => ncclInt8,
        DType::U8 => ncclUint8,
        DType::I32 => ncclInt32,
        DType::U32 => ncclUint32,
        DType::I64 => ncclInt64,
        DType::U64 => ncclUint64,
        DType::F16 => ncclFloat16,
        DType::F32 => ncclFloat32,
        DType::F64 => ncclFloat64,
        DType::BF16 => ncclBfloat16,
        _ => return Err(unsupported()),
    };
    let op = match reduction {
        Reduction::Sum => ncclSum,
        Reduction::Product => ncclProd,
        Reduction::Max => ncclMax,
        Reduction::Min => ncclMin,
        Reduction::Average => ncclAvg,
        _ => return Err(unsupported()),
    };
    Ok((data, op))
}

/// Calls one of a [`Library`](crate::Library)'s functions, and turns its status into a result.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        $library.check(stringify!($name), ($library.functions.$name)($($argument),*))
    };
}

pub(crate) use call;
