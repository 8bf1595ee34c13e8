//! f16, bf16 and the 8-bit floats.

use corral_core::{bf16, f16};

use super::integers::{INTEGERS, add_integer_conversions, round_to_digits};
use super::table::{Table, Thread};
use super::values::{
    BF16, E2M1, E2M3, E3M2, E4M3, E4M3_FNUZ, E5M2, E5M2_FNUZ, F16, Format, ROUNDING_MODES, Round,
    Value,
};
use super::{Binary, Comparison, Unary};
use crate::cases::prelude::*;

const CUDA: &str = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n#include <cuda_fp8.h>";
const HIP: &str = "#include <hip/hip_fp16.h>\n#include <hip/hip_bf16.h>\n#include <hip/hip_fp8.h>";

pub fn register(group: &mut Group<'_>) {
    group
        .once("f16_operations", |cx| create_operation_table::<f16>("half", 2f64.powi(-10)).run(cx));
    group.once("bf16_operations", |cx| {
        create_operation_table::<bf16>("bfloat16", 2f64.powi(-7)).run(cx)
    });
    add!(group.once: conversions_to_16_bits, fp8, microscaling_formats);
}

/// Adds a row for the scalar function `names[0]`, and two for the packed function `names[1]`: one
/// for each half of its operands.
fn add_scalar_and_packed<A: Value>(
    table: &mut Table<A>,
    names: [&str; 2],
    arity: usize,
    tolerance: (f64, f64),
    oracle: impl Fn(f64, f64, f64) -> f64 + Copy + 'static,
) {
    let list = |operands: [&str; 3]| operands[..arity].join(", ");
    let expressions = [
        format!("{}({})", names[0], list(["a", "b", "c"])),
        format!("{}({}).x", names[1], list(["P(a, c)", "P(b, a)", "P(c, b)"])),
        format!("{}({}).y", names[1], list(["P(c, a)", "P(a, b)", "P(b, c)"])),
    ];
    for expression in expressions {
        table.add_approximate::<A>(expression, tolerance, move |x| {
            Some(oracle(x.a.as_f64(), x.b.as_f64(), x.c.as_f64()))
        });
    }
}

/// `a * b + c`, rounded to odd, so that rounding it to a narrower format equals a single rounding.
pub fn compute_fma(a: f64, b: f64, c: f64) -> f64 {
    let product = a * b;
    let sum = a * b + c;
    let rounding_error =
        if product.abs() > c.abs() { c - (sum - product) } else { product - (sum - c) };
    // An odd mantissa is never a tie in a narrower format, but its neighbour may be.
    if sum.to_bits() & 1 == 1 {
        sum
    } else if rounding_error > 0.0 {
        sum.next_up()
    } else if rounding_error < 0.0 {
        sum.next_down()
    } else {
        sum
    }
}

/// `name` is the type as conversions spell it.
fn create_operation_table<A: Value>(name: &str, epsilon: f64) -> Table<A> {
    let mut table = Table::<A>::new(&format!("{CUDA}\ntypedef {}2 P;", A::CPP));
    let add_exact = (0.0, 0.0);
    let saturate = |value: f64| if value > 0.0 { value.min(1.0) } else { 0.0 };
    let arithmetic: [(&str, &str, Binary<f64>); 3] =
        [("add", "+", |a, b| a + b), ("sub", "-", |a, b| a - b), ("mul", "*", |a, b| a * b)];
    for (operation, operator, oracle) in arithmetic {
        add_scalar_and_packed(
            &mut table,
            [&format!("__h{operation}"), &format!("__h{operation}2")],
            2,
            add_exact,
            move |a, b, _| oracle(a, b),
        );
        add_scalar_and_packed(
            &mut table,
            [&format!("__h{operation}_rn"), &format!("__h{operation}2_rn")],
            2,
            add_exact,
            move |a, b, _| oracle(a, b),
        );
        add_scalar_and_packed(
            &mut table,
            [&format!("__h{operation}_sat"), &format!("__h{operation}2_sat")],
            2,
            add_exact,
            move |a, b, _| saturate(oracle(a, b)),
        );
        let result =
            move |x: Thread<'_, A>| A::from_f64_nearest(oracle(x.a.as_f64(), x.b.as_f64()));
        table.add_exact(format!("a {operator} b"), result);
        table.add_exact(
            format!("[&] {{ P p(c, a); p {operator}= P(a, b); return p.y; }}()"),
            result,
        );
    }
    add_scalar_and_packed(&mut table, ["__hdiv", "__h2div"], 2, add_exact, |a, b, _| a / b);
    add_scalar_and_packed(&mut table, ["__hfma", "__hfma2"], 3, add_exact, compute_fma);
    add_scalar_and_packed(
        &mut table,
        ["__hfma_sat", "__hfma2_sat"],
        3,
        add_exact,
        move |a, b, c| saturate(compute_fma(a, b, c)),
    );
    add_scalar_and_packed(&mut table, ["__hfma_relu", "__hfma2_relu"], 3, add_exact, |a, b, c| {
        if compute_fma(a, b, c) < 0.0 { 0.0 } else { compute_fma(a, b, c) }
    });
    for (operation, oracle) in [("max", f64::max as fn(f64, f64) -> f64), ("min", f64::min)] {
        add_scalar_and_packed(
            &mut table,
            [&format!("__h{operation}"), &format!("__h{operation}2")],
            2,
            add_exact,
            move |a, b, _| oracle(a, b),
        );
        let propagate_nan =
            move |a: f64, b: f64, _| if a.is_nan() || b.is_nan() { f64::NAN } else { oracle(a, b) };
        add_scalar_and_packed(
            &mut table,
            [&format!("__h{operation}_nan"), &format!("__h{operation}2_nan")],
            2,
            add_exact,
            propagate_nan,
        );
    }
    add_scalar_and_packed(&mut table, ["__habs", "__habs2"], 1, add_exact, |a, _, _| a.abs());
    add_scalar_and_packed(&mut table, ["__hneg", "__hneg2"], 1, add_exact, |a, _, _| -a);
    let maths: [(&str, Unary<f64, f64>); 16] = [
        ("ceil", f64::ceil),
        ("floor", f64::floor),
        ("trunc", f64::trunc),
        ("rint", f64::round_ties_even),
        ("rcp", f64::recip),
        ("sqrt", f64::sqrt),
        ("rsqrt", |a| 1.0 / a.sqrt()),
        ("exp", f64::exp),
        ("exp2", f64::exp2),
        ("exp10", |a| 10f64.powf(a)),
        ("log", f64::ln),
        ("log2", f64::log2),
        ("log10", f64::log10),
        ("sin", f64::sin),
        ("cos", f64::cos),
        ("tanh", f64::tanh),
    ];
    for (operation, oracle) in maths {
        add_scalar_and_packed(
            &mut table,
            [&format!("h{operation}"), &format!("h2{operation}")],
            1,
            (epsilon, A::from_word(1).as_f64()),
            move |a, _, _| oracle(a),
        );
    }
    add_scalar_and_packed(
        &mut table,
        ["htanh_approx", "h2tanh_approx"],
        1,
        (2.0 * epsilon, epsilon),
        |a, _, _| a.tanh(),
    );
    add_comparisons(&mut table);

    table.add_exact("__hcmadd(P(a, b), P(b, c), P(c, a)).x", |x| {
        let [a, b, c] = [x.a, x.b, x.c].map(A::as_f64);
        A::from_f64_nearest(compute_fma(-b, c, A::from_f64_nearest(compute_fma(a, b, c)).as_f64()))
    });
    table.add_exact("[&] { P p(a, b); return (++p).y; }()", |x| {
        A::from_f64_nearest(x.b.as_f64() + 1.0)
    });
    table.add_exact("__ldg((const T*)(in + 3 * i))", |x| x.a);
    table.add_exact("__ldcs((const P*)(in + 3 * i + 1)).x", |x| x.b);
    table.add_exact(format!("__{name}2char_rz(a) + 1000 * __{name}2uchar_rz(a)"), |x| {
        i32::from(x.a.as_f64() as i8) + 1000 * i32::from(x.a.as_f64() as u8)
    });

    table.add_exact(format!("__{name}2float(a)"), |x| x.a.as_f64() as f32);
    table.add_exact(format!("__ushort_as_{name}(__{name}_as_short(a))"), |x| x.a);
    table.add_exact(format!("__short_as_{name}(__{name}_as_ushort(a))"), |x| x.a);
    table.add_exact(format!("__{name}22float2(__halves2{name}2(a, b)).y"), |x| x.b.as_f64() as f32);
    table.add_exact(format!("__low2float(__lowhigh2highlow(make_{name}2(a, b)))"), |x| {
        x.b.as_f64() as f32
    });
    table.add_exact(format!("__high2float(__{name}2{name}2(a))"), |x| x.a.as_f64() as f32);
    table.add_exact(format!("__high2{name}(__lows2{name}2(P(a, b), P(c, a)))"), |x| x.c);
    table.add_exact(format!("__low2{name}(__highs2{name}2(P(a, b), P(c, a)))"), |x| x.b);
    table.add_exact(format!("__low2{name}2(P(a, b)).y"), |x| x.a);
    table.add_exact(format!("__high2{name}2(P(a, b)).x"), |x| x.b);
    table.add_exact("__shfl_xor_sync(0xffffffff, P(b, a), 1).y", |x| x.block[x.t ^ 1]);
    table.add_exact("[&] { T x = a; x++; return --x; }()", |x| {
        A::from_f64_nearest(A::from_f64_nearest(x.a.as_f64() + 1.0).as_f64() - 1.0)
    });
    add_integer_conversions::<A, i16>(&mut table, &format!("{name}2short"));
    add_integer_conversions::<A, u16>(&mut table, &format!("{name}2ushort"));
    add_integer_conversions::<A, i32>(&mut table, &format!("{name}2int"));
    add_integer_conversions::<A, u32>(&mut table, &format!("{name}2uint"));
    add_integer_conversions::<A, i64>(&mut table, &format!("{name}2ll"));
    add_integer_conversions::<A, u64>(&mut table, &format!("{name}2ull"));
    table
}

fn add_comparisons<A: Value>(table: &mut Table<A>) {
    let comparisons: [(&str, &str, Comparison); 6] = [
        ("eq", "==", f64::eq),
        ("ne", "!=", f64::ne),
        ("lt", "<", f64::lt),
        ("le", "<=", f64::le),
        ("gt", ">", f64::gt),
        ("ge", ">=", f64::ge),
    ];
    for (operation, operator, compare) in comparisons {
        table.add_exact(format!("a {operator} b"), move |x| {
            u8::from(compare(&x.a.as_f64(), &x.b.as_f64()))
        });
        for (suffix, nan_result) in [("", false), ("u", true)] {
            let test = move |a: A, b: A| {
                if a.as_f64().is_nan() || b.as_f64().is_nan() {
                    nan_result
                } else {
                    compare(&a.as_f64(), &b.as_f64())
                }
            };
            table.add_exact(format!("__h{operation}{suffix}(a, b)"), move |x| {
                u8::from(test(x.a, x.b))
            });
            table.add_exact(format!("__h{operation}{suffix}2(P(c, a), P(c, b)).y"), move |x| {
                A::from_f64_nearest(u8::from(test(x.a, x.b)).into())
            });
            table.add_exact(format!("__hb{operation}{suffix}2(P(a, a), P(b, c))"), move |x| {
                u8::from(test(x.a, x.b) && test(x.a, x.c))
            });
            table.add_exact(format!("__h{operation}{suffix}2_mask(P(a, a), P(b, c))"), move |x| {
                u32::from(test(x.a, x.b)) * 0xffff + u32::from(test(x.a, x.c)) * 0xffff_0000
            });
        }
    }
    table.add_exact("__hisnan(a) + 2 * __hisinf(a)", |x| {
        if x.a.as_f64().is_infinite() {
            2 * x.a.as_f64().signum() as i32
        } else {
            x.a.as_f64().is_nan().into()
        }
    });
}

fn conversions_to_16_bits(cx: &Context) -> Outcome {
    fn add_conversions<R: Value>(
        reals: &mut Table<f64>,
        integers: &mut Table<u64>,
        name: &str,
        format: Format,
        digits: u32,
    ) {
        let encode = move |value: f64, round| R::from_word(format.encode(value, round, false));
        let encode_f32 = move |value: f64| encode((value as f32).into(), Round::Nearest);
        reals.add_exact(format!("__double2{name}(a)"), move |x| encode(x.a, Round::Nearest));
        reals.add_exact(format!("__float2{name}(a)"), move |x| encode_f32(x.a));
        reals.add_exact(format!("__floats2{name}2_rn(a, b).y"), move |x| encode_f32(x.b));
        reals.add_exact(format!("__float2{name}2_rn(a).y"), move |x| encode_f32(x.a));
        reals.add_exact(format!("__float22{name}2_rn(make_float2(a, b)).x"), move |x| {
            encode_f32(x.a)
        });
        let shorts: [(&str, Unary<u64, i128>); 2] =
            [("short", |a| (a as i16).into()), ("ushort", |a| (a as u16).into())];
        for (suffix, round) in ROUNDING_MODES {
            reals.add_exact(format!("__float2{name}_{suffix}(a)"), move |x| {
                encode((x.a as f32).into(), round)
            });
            for (from, read) in INTEGERS.into_iter().chain(shorts) {
                integers.add_exact(format!("__{from}2{name}_{suffix}(a)"), move |x| {
                    encode(round_to_digits(read(x.a), digits, round), round)
                });
            }
        }
    }
    let mut reals = Table::new(&format!("{HIP}\n#include <hip/hip_bfloat16.h>"));
    let mut integers = Table::new(CUDA);
    add_conversions::<f16>(&mut reals, &mut integers, "half", F16, 11);
    add_conversions::<bf16>(&mut reals, &mut integers, "bfloat16", BF16, 8);
    reals.add_exact("__hip_bfloat16(float(a))", |x| bf16::from_f32(x.a as f32));
    reals.add_exact("float(hip_bfloat16(float(a)))", |x| bf16::from_f32(x.a as f32).to_f32());
    reals.run(cx)?;
    integers.run(cx)
}

/// Each code is decoded and compared as a value, since NaN has several.
fn fp8(cx: &Context) -> Outcome {
    let mut table = Table::<f64>::new(&format!(
        "{CUDA}\n{HIP}\ntemplate <class F, class Bits> __device__ F coded(Bits bits) {{ F f; f.__x = bits; return f; }}"
    ));
    let formats = [
        ("nv", "e4m3", E4M3),
        ("nv", "e5m2", E5M2),
        ("hip", "e4m3", E4M3),
        ("hip", "e5m2", E5M2),
        ("hip", "e4m3_fnuz", E4M3_FNUZ),
        ("hip", "e5m2_fnuz", E5M2_FNUZ),
    ];
    for (vendor, name, format) in formats {
        let scalar_type = format!("__{vendor}_fp8_{name}");
        let x2_type = format!("__{vendor}_fp8x2_{name}");
        let x4_type = format!("__{vendor}_fp8x4_{name}");
        let constant = |word: &str| format!("__{vendor}_{word}").to_uppercase();
        let round_trip = move |value: f64, saturates| {
            format.decode(format.encode(value, Round::Nearest, saturates)) as f32
        };
        let round_to_f32 = |value: f64| f64::from(value as f32);
        for (code, low) in [("t", 0), ("t + 128", 128)] {
            table.add_exact(format!("float(coded<{scalar_type}>({code}))"), move |x| {
                format.decode(x.t as u64 + low) as f32
            });
            let raw = format!("__{vendor}_cvt_fp8_to_halfraw({code}, {})", constant(name));
            table.add_exact(format!("__half({raw})"), move |x| {
                f16::from_f64_nearest(format.decode(x.t as u64 + low))
            });
        }
        table.add_exact(format!("float({scalar_type}(a))"), move |x| round_trip(x.a, true));
        table.add_exact(format!("float({scalar_type}(float(a)))"), move |x| {
            round_trip(round_to_f32(x.a), true)
        });
        table.add_exact(format!("float({scalar_type}(__double2half(a)))"), move |x| {
            round_trip(f16::from_f64_nearest(x.a).as_f64(), true)
        });
        table.add_exact(format!("float({scalar_type}(__double2bfloat16(a)))"), move |x| {
            round_trip(bf16::from_f64_nearest(x.a).as_f64(), true)
        });
        table.add_exact(format!("float2({x2_type}(make_float2(a, b))).y"), move |x| {
            round_trip(round_to_f32(x.b), true)
        });
        table.add_exact(format!("float4({x4_type}(make_float4(a, b, c, a))).z"), move |x| {
            round_trip(round_to_f32(x.c), true)
        });
        for (mode, saturates) in [("nosat", false), ("satfinite", true)] {
            let arguments = format!("{}, {}", constant(mode), constant(name));
            table.add_exact(
                format!("float(coded<{scalar_type}>(__{vendor}_cvt_float_to_fp8(a, {arguments})))"),
                move |x| round_trip(round_to_f32(x.a), saturates),
            );
            table.add_exact(
                format!(
                    "float(coded<{scalar_type}>(__{vendor}_cvt_double_to_fp8(a, {arguments})))"
                ),
                move |x| round_trip(x.a, saturates),
            );
            let pair = format!("__{vendor}_cvt_float2_to_fp8x2(make_float2(a, b), {arguments})");
            table.add_exact(
                format!(
                    "float(__half2(__{vendor}_cvt_fp8x2_to_halfraw2({pair}, {})).y)",
                    constant(name)
                ),
                move |x| round_trip(round_to_f32(x.b), saturates),
            );
        }
    }
    table.run(cx)
}

fn microscaling_formats(cx: &Context) -> Outcome {
    let mut table = Table::<f64>::new(
        "#include <cuda_fp4.h>\n#include <cuda_fp6.h>\n#include <hip/hip_fp4.h>\n#include <hip/hip_fp6.h>",
    );
    let round_to_f32 = |value: f64| f64::from(value as f32);
    for (bits, name, format) in [(4, "e2m1", E2M1), (6, "e2m3", E2M3), (6, "e3m2", E3M2)] {
        let stride = if bits == 4 { 4 } else { 8 };
        // NaN becomes the largest value.
        let encode = move |value: f64, round| {
            format.encode(if value.is_nan() { f64::MAX } else { value }, round, true)
        };
        let round_trip = move |value: f64| format.decode(encode(value, Round::Nearest)) as f32;
        let interpretation = name.to_uppercase();
        table.add_exact(
            format!(
                "__half(__nv_cvt_fp{bits}_to_halfraw(t % {}, __NV_{interpretation}))",
                1 << bits
            ),
            move |x| f16::from_f64_nearest(format.decode(x.t as u64 % (1 << bits))),
        );
        table.add_exact(
            format!("__nv_cvt_double_to_fp{bits}(a, __NV_{interpretation}, cudaRoundZero)"),
            move |x| encode(x.a, Round::Zero),
        );
        for (vendor, mode) in [("nv", "cudaRoundNearest"), ("hip", "hipRoundNearest")] {
            let constant = format!("__{vendor}_{name}").to_uppercase();
            table.add_exact(
                format!(
                    "__{vendor}_cvt_float2_to_fp{bits}x2(make_float2(a, b), {constant}, {mode})"
                ),
                move |x| {
                    let [low, high] =
                        [x.a, x.b].map(|value| encode(round_to_f32(value), Round::Nearest));
                    low | high << stride
                },
            );
        }
        table.add_exact(format!("float(__nv_fp{bits}_{name}(a))"), move |x| round_trip(x.a));
        table.add_exact(
            format!("float4(__nv_fp{bits}x4_{name}(make_float4(a, b, c, a))).z"),
            move |x| round_trip(round_to_f32(x.c)),
        );
    }

    let decode_scale =
        |code: u8| if code == 255 { f64::NAN } else { libm::ldexp(1.0, i32::from(code) - 127) };
    let round_scale_up = move |value: f64| (0..255).find(|&code| decode_scale(code) >= value.abs());
    let saturate_scale =
        move |value: f64| round_scale_up(value).unwrap_or(254 + u8::from(value.is_nan()));
    table.add_exact("__nv_fp8_e8m0(a).__x", move |x| saturate_scale(x.a));
    table.add_exact("float(__nv_fp8_e8m0(float(a)))", move |x| {
        decode_scale(saturate_scale(round_to_f32(x.a))) as f32
    });
    table.add_exact("__nv_cvt_float_to_e8m0(a, __NV_NOSAT, cudaRoundPosInf)", move |x| {
        round_scale_up(round_to_f32(x.a)).unwrap_or(255)
    });
    table.add_exact(
        "__nv_cvt_double2_to_e8m0x2(make_double2(a, b), __NV_NOSAT, cudaRoundZero) >> 8",
        |x| {
            if x.b.is_finite() { libm::ilogb(x.b).clamp(-127, 127) + 127 } else { 255 }
        },
    );
    table.add_exact("__nv_bfloat16(__nv_cvt_e8m0_to_bf16raw(t * 255 / 127))", move |x| {
        bf16::from_f64_nearest(decode_scale((x.t * 255 / 127) as u8))
    });
    table.run(cx)
}

#[test]
fn a_sum_just_below_a_tie_stays_below_it() {
    let a = 9.0 * 2f64.powi(49);
    assert!(compute_fma(a, 7.75, -6.0625) < a * 7.75);
}
