//! Conversions of f16, bf16 and fp8, at every code and around every tie.

use std::sync::LazyLock;

use corral_core::{Grid, bf16, f16};
use corral_mock_kernels::Module;

use crate::support::{call, load_unchecked};

const SOURCE: &str = r#"
#include <hip/hip_fp8.h>
#define FORMAT(name, T, Bits)                                                       \
  extern "C" __global__ void from_##name(const unsigned* codes, float* out) {       \
    out[blockIdx.x] = float(__builtin_bit_cast(T, (Bits)codes[blockIdx.x]));        \
  }                                                                                 \
  extern "C" __global__ void to_##name(const float* x, unsigned* narrow, unsigned* wide) { \
    narrow[blockIdx.x] = __builtin_bit_cast(Bits, T(x[blockIdx.x]));                \
    wide[blockIdx.x] = __builtin_bit_cast(Bits, T(double(x[blockIdx.x])));          \
  }
FORMAT(f16, __half, unsigned short)
FORMAT(bf16, __hip_bfloat16, unsigned short)
FORMAT(e4m3, __nv_fp8_e4m3, unsigned char)
FORMAT(e5m2, __nv_fp8_e5m2, unsigned char)
FORMAT(e4m3_fnuz, __hip_fp8_e4m3_fnuz, unsigned char)
FORMAT(e5m2_fnuz, __hip_fp8_e5m2_fnuz, unsigned char)
"#;

static MODULE: LazyLock<Module> = LazyLock::new(|| load_unchecked(32, SOURCE));

fn decode(format: &str, codes: &[u32]) -> Vec<f32> {
    let mut out = vec![0.0; codes.len()];
    let grid = Grid::linear(codes.len() as u32, 1);
    call(&MODULE, &format!("from_{format}"), grid).read(codes).write(&mut out).run().unwrap();
    out
}

/// The codes of `values`, which but for NaN are the same from float as from double.
fn encode(format: &str, values: &[f32]) -> Vec<u32> {
    let (mut narrow, mut wide) = (vec![0; values.len()], vec![0; values.len()]);
    let encode = call(&MODULE, &format!("to_{format}"), Grid::linear(values.len() as u32, 1));
    encode.read(values).write(&mut narrow).write(&mut wide).run().unwrap();
    assert!(narrow == wide || values[0].is_nan(), "{format} rounds a double differently");
    narrow
}

/// Checks a format whose codes from zero up stand for `values`.
fn check(format: &str, values: &[f32], sign: u32) {
    let codes = Vec::from_iter(0..values.len() as u32);
    assert!(decode(format, &codes) == values, "{format}");
    let mut cases = Vec::new();
    for (code, pair) in (0..).zip(values.windows(2)) {
        let tie = pair[0].midpoint(pair[1]);
        cases.extend([(pair[0], code), (tie.next_down(), code), (tie, code + code % 2)]);
        cases.extend([(tie.next_up(), code + 1), (-pair[1], sign | (code + 1))]);
    }
    let inputs = Vec::from_iter(cases.iter().map(|(input, _)| *input));
    for ((input, expected), code) in cases.into_iter().zip(encode(format, &inputs)) {
        assert_eq!(code, expected, "{input:e} as {format}");
    }
    assert!(decode(format, &encode(format, &[f32::NAN]))[0].is_nan(), "{format}");
}

#[test]
fn sixteen_bit_formats_agree_with_the_half_crate() {
    check("f16", &Vec::from_iter((0..0x7c00).map(|code| f16::from_bits(code).to_f32())), 0x8000);
    check("bf16", &Vec::from_iter((0..0x7f80).map(|code| bf16::from_bits(code).to_f32())), 0x8000);
    assert_eq!(encode("f16", &[65519.0, 65520.0, f32::NEG_INFINITY]), [0x7bff, 0x7c00, 0xfc00]);
    assert_eq!(encode("bf16", &[f32::MAX, -0.0]), [0x7f80, 0x8000]);
}

#[test]
fn eight_bit_formats_follow_their_definitions_and_saturate() {
    for (format, mantissa_bits, bias, largest) in [
        ("e4m3", 3, 7, 448.0),
        ("e5m2", 2, 15, 57344.0),
        ("e4m3_fnuz", 3, 8, 240.0),
        ("e5m2_fnuz", 2, 16, 57344.0),
    ] {
        let value = |code: i32| {
            let fraction = (code % (1 << mantissa_bits)) as f32 / (1 << mantissa_bits) as f32;
            match code >> mantissa_bits {
                0 => fraction * 2f32.powi(1 - bias),
                exponent => (1.0 + fraction) * 2f32.powi(exponent - bias),
            }
        };
        let values = Vec::from_iter((0..128).map(value).take_while(|&value| value <= largest));
        check(format, &values, 0x80);
        assert_eq!(decode(format, &encode(format, &[1e9, -1e9])), [largest, -largest]);
    }
}
