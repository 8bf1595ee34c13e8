//! What candle's own tests leave out. `cargo xtask candle --backend B --ours` builds this beside
//! them, and runs it.

macro_rules! tests {
    ($($name:ident: $check:ident($input:expr),)+) => {$(
        #[test]
        fn $name() -> Result<()> {
            $check($input)
        }
    )+};
}

mod bugs;
mod launchers;
mod layers;

use candle_core::{DType, Device, Result, Tensor};

/// Values from -1 to 1 with no pattern that a wrong stride could match.
fn make_values(shape: &[usize], seed: u32) -> Result<Tensor> {
    let mut state = seed;
    let next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 23) as f32 - 1.0
    };
    Tensor::from_vec((0..shape.iter().product()).map(next).collect(), shape, &Device::Cpu)
}

/// Each element may be off by `tolerance` times the largest.
fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f32, what: &str) -> Result<()> {
    let actual = actual.to_device(&Device::Cpu)?.to_dtype(DType::F32)?;
    let limit = tolerance * expected.abs()?.max_all()?.to_scalar::<f32>()?;
    let errors = (actual - expected)?.abs()?.flatten_all()?.to_vec1::<f32>()?;
    let wrong = errors.iter().enumerate().find(|(_, error)| error.is_nan() || **error > limit);
    assert_eq!(wrong, None, "{what}: an element is off by more than {limit}");
    Ok(())
}
