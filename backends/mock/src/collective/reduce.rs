//! Combining the ranks' elements, in order of rank and rounding at each step, as a ring would.

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use corral_core::{DType, Reduction, bf16, f16};

use crate::operation::CheckResult;

pub(super) fn reduce(
    dtype: DType,
    reduction: Reduction,
    inputs: &[&[u8]],
    result: &mut [u8],
) -> CheckResult {
    let unsupported = || Err(format!("the mock has no {reduction:?} of {dtype} over ranks"));
    macro_rules! reduce_as {
        ($type:ty, $add:expr, $multiply:expr $(, $mean:expr)?) => {
            match reduction {
                Reduction::Sum => fold::<$type>(inputs, result, $add, |sum| sum),
                Reduction::Product => fold::<$type>(inputs, result, $multiply, |value| value),
                Reduction::Min => fold::<$type>(inputs, result, <$type>::min, |value| value),
                Reduction::Max => fold::<$type>(inputs, result, <$type>::max, |value| value),
                $(Reduction::Average => fold::<$type>(inputs, result, $add, $mean),)?
                _ => return unsupported(),
            }
        };
    }
    macro_rules! integers {
        ($type:ty) => {
            reduce_as!($type, <$type>::wrapping_add, <$type>::wrapping_mul)
        };
    }
    macro_rules! floats {
        ($type:ty, $rank_count:expr) => {
            reduce_as!($type, |a, b| a + b, |a, b| a * b, |sum| sum / $rank_count)
        };
    }
    let rank_count = inputs.len() as f32;
    match dtype {
        DType::I8 => integers!(i8),
        DType::U8 => integers!(u8),
        DType::I32 => integers!(i32),
        DType::U32 => integers!(u32),
        DType::I64 => integers!(i64),
        DType::U64 => integers!(u64),
        DType::F16 => floats!(f16, f16::from_f32(rank_count)),
        DType::BF16 => floats!(bf16, bf16::from_f32(rank_count)),
        DType::F32 => floats!(f32, rank_count),
        DType::F64 => floats!(f64, f64::from(rank_count)),
        _ => return unsupported(),
    }
    Ok(())
}

fn fold<T: Pod>(
    inputs: &[&[u8]],
    result: &mut [u8],
    combine: impl Fn(T, T) -> T,
    finish: impl Fn(T) -> T,
) {
    let size = size_of::<T>();
    for (index, element) in result.chunks_exact_mut(size).enumerate() {
        let values = inputs.iter().map(|bytes| pod_read_unaligned(&bytes[index * size..][..size]));
        if let Some(value) = values.reduce(&combine) {
            element.copy_from_slice(bytes_of(&finish(value)));
        }
    }
}
