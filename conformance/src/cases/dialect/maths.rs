//! The maths library.

use std::f64::consts::{PI, SQRT_2};

use super::Binary;
use super::narrow::compute_fma;
use super::table::Table;
use super::values::{ROUNDING_MODES, Round, Value};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: maths_of_floats, maths_of_doubles, directed_rounding, libdevice_and_ocml);
}

type Unary = fn(f64) -> f64;

const EXACT: [(&str, Unary); 8] = [
    ("ceil", f64::ceil),
    ("floor", f64::floor),
    ("trunc", f64::trunc),
    ("round", f64::round),
    ("rint", f64::round_ties_even),
    ("nearbyint", f64::round_ties_even),
    ("fabs", f64::abs),
    ("sqrt", f64::sqrt),
];

const ROUNDED: [(&str, Unary); 29] = [
    ("acos", libm::acos),
    ("acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("asin", libm::asin),
    ("asinh", libm::asinh),
    ("atan", libm::atan),
    ("atanh", libm::atanh),
    ("cbrt", libm::cbrt),
    ("cos", libm::cos),
    ("cosh", libm::cosh),
    ("erf", libm::erf),
    ("erfc", libm::erfc),
    ("exp", libm::exp),
    ("exp2", libm::exp2),
    ("exp10", |x| 10f64.powf(x)),
    ("expm1", libm::expm1),
    ("log", libm::log),
    ("log10", libm::log10),
    ("log1p", libm::log1p),
    ("log2", libm::log2),
    ("logb", |x| if x == 0.0 || !x.is_finite() { x.abs().ln() } else { libm::ilogb(x).into() }),
    ("sin", libm::sin),
    ("sinh", libm::sinh),
    ("tan", libm::tan),
    ("tanh", libm::tanh),
    ("rsqrt", |x| 1.0 / x.sqrt()),
    ("rcbrt", |x| 1.0 / x.cbrt()),
    ("erfinv", |y| invert(libm::erf, y)),
    ("erfcinv", |y| -invert(|x| libm::erfc(-x), y)),
    ("normcdfinv", |y| invert(normal_cdf, y)),
];

fn normal_cdf(x: f64) -> f64 {
    libm::erfc(-x / SQRT_2) / 2.0
}

/// Inverts an increasing function by bisection.
fn invert(function: Unary, y: f64) -> f64 {
    let mut low = -40.0;
    let mut high = 40.0;
    if !(function(low) < y && y < function(high)) {
        return [(low, f64::NEG_INFINITY), (high, f64::INFINITY)]
            .iter()
            .find(|(end, _)| function(*end) == y)
            .map_or(f64::NAN, |(_, x)| *x);
    }
    for _ in 0..120 {
        let middle = (low + high) / 2.0;
        if function(middle) < y { low = middle } else { high = middle }
    }
    low
}

/// The modified Bessel function I of `order` at `x`, by the trapezoidal rule on its integral.
fn integrate_bessel_i(order: i32, x: f64) -> f64 {
    let integrand = |step: i32| {
        let angle = PI * f64::from(step) / 64.0;
        (x * angle.cos()).exp() * (f64::from(order) * angle).cos()
    };
    ((integrand(0) + integrand(64)) / 2.0 + (1..64).map(integrand).sum::<f64>()) / 64.0
}

/// Near the roots of J and Y, CUDA bounds only the absolute error.
fn add_bessel_functions<A: Value>(table: &mut Table<A>, f: &str, epsilon: f64) {
    let tolerance = (256.0 * epsilon, (64.0 * epsilon).max(1e-11));
    let functions: [(&str, Unary); 8] = [
        ("j0?(a)", libm::j0),
        ("j1?(a)", libm::j1),
        ("y0?(a)", libm::y0),
        ("y1?(a)", libm::y1),
        ("jn?(5, a)", |x| libm::jn(5, x)),
        ("yn?(3, a)", |x| libm::yn(3, x)),
        ("cyl_bessel_i0?(8 * a)", |x| integrate_bessel_i(0, 8.0 * x)),
        ("cyl_bessel_i1?(8 * a)", |x| integrate_bessel_i(1, 8.0 * x)),
    ];
    for (expression, oracle) in functions {
        let limit = if expression.starts_with("cyl") { 9.0 } else { 1000.0 };
        table.add_approximate::<A>(expression.replace('?', f), tolerance, move |x| {
            (1e-3..limit).contains(&x.a.as_f64().abs()).then(|| oracle(x.a.as_f64()))
        });
    }
}

/// The functions that both `float` and `double` have. `f` is the suffix of their names.
fn create_common_table<A: Value>(f: &str, epsilon: f64, min_subnormal: f64) -> Table<A> {
    let mut table = Table::<A>::new("#include <cmath>");
    let tight_tolerance = (16.0 * epsilon, 16.0 * min_subnormal);
    let loose_tolerance = (256.0 * epsilon, 64.0 * epsilon);
    for (name, oracle) in EXACT {
        table
            .add_exact(format!("{name}{f}(a)"), move |x| A::from_f64_nearest(oracle(x.a.as_f64())));
    }
    for (name, oracle) in ROUNDED {
        // The oracle of an inverse is ill-conditioned where the function's derivative is near zero.
        let is_inverse = name.ends_with("inv");
        let is_well_conditioned = move |a: f64| {
            !is_inverse
                || !(0.0..1e-300).contains(&a.abs())
                    && !(1e-300..1e-3).contains(&(a.abs() - 1.0).abs().min((a - 2.0).abs()))
        };
        let tolerance =
            if is_inverse { (1024.0 * epsilon, 16.0 * epsilon) } else { tight_tolerance };
        table.add_approximate::<A>(format!("{name}{f}(a)"), tolerance, move |x| {
            is_well_conditioned(x.a.as_f64()).then(|| oracle(x.a.as_f64()))
        });
    }
    let small_domain_functions: [(&str, Unary); 6] = [
        ("sinpi", |x| (PI * x).sin()),
        ("cospi", |x| (PI * x).cos()),
        ("normcdf", normal_cdf),
        ("erfcx", |x| (x * x).exp() * libm::erfc(x)),
        ("lgamma", libm::lgamma),
        ("tgamma", libm::tgamma),
    ];
    for (name, oracle) in small_domain_functions {
        table.add_approximate::<A>(format!("{name}{f}(a)"), loose_tolerance, move |x| {
            (x.a.as_f64().abs() < 9.0).then(|| oracle(x.a.as_f64()))
        });
    }
    let binary: [(&str, Binary<f64>); 9] = [
        ("atan2", libm::atan2),
        ("fdim", libm::fdim),
        ("fmax", f64::max),
        ("fmin", f64::min),
        ("fmod", libm::fmod),
        ("hypot", libm::hypot),
        ("pow", f64::powf),
        ("remainder", libm::remainder),
        ("copysign", f64::copysign),
    ];
    for (name, oracle) in binary {
        let is_defined = move |b: f64| name != "copysign" || !b.is_nan();
        table.add_approximate::<A>(format!("{name}{f}(a, b)"), tight_tolerance, move |x| {
            is_defined(x.b.as_f64()).then(|| oracle(x.a.as_f64(), x.b.as_f64()))
        });
    }
    let compute_norm = |parts: &[A]| {
        parts
            .iter()
            .all(|part| (1e-9..1e9).contains(&part.as_f64().abs()))
            .then(|| parts.iter().fold(0.0, |sum: f64, part| sum.hypot(part.as_f64())))
    };
    table.add_approximate::<A>(format!("rhypot{f}(a, b)"), tight_tolerance, move |x| {
        compute_norm(&[x.a, x.b]).map(f64::recip)
    });
    table.add_approximate::<A>(format!("norm3d{f}(a, b, c)"), tight_tolerance, move |x| {
        compute_norm(&[x.a, x.b, x.c])
    });
    table.add_approximate::<A>(format!("rnorm3d{f}(a, b, c)"), tight_tolerance, move |x| {
        compute_norm(&[x.a, x.b, x.c]).map(f64::recip)
    });
    table.add_approximate::<A>(format!("norm4d{f}(a, b, c, a)"), tight_tolerance, move |x| {
        compute_norm(&[x.a, x.b, x.c, x.a])
    });
    table.add_approximate::<A>(format!("rnorm4d{f}(a, b, c, a)"), tight_tolerance, move |x| {
        compute_norm(&[x.a, x.b, x.c, x.a]).map(f64::recip)
    });
    for (name, exponent) in [("norm", 1), ("rnorm", -1)] {
        table.add_approximate::<A>(
            format!("[&] {{ T parts[] = {{a, b, c}}; return {name}{f}(3, parts); }}()"),
            tight_tolerance,
            move |x| compute_norm(&[x.a, x.b, x.c]).map(|norm| norm.powi(exponent)),
        );
    }
    add_bessel_functions(&mut table, f, epsilon);
    table.add_exact(format!("scalbln{f}(a, 3l)"), |x| A::from_f64_nearest(x.a.as_f64() * 8.0));
    table.add_approximate::<A>("std::exp(a) + std::abs(b)", tight_tolerance, |x| {
        Some(x.a.as_f64().exp() + x.b.as_f64().abs()).filter(|sum| *sum < 1e38)
    });
    table.add_approximate::<A>("max(a, b)", (0.0, 0.0), |x| Some(x.a.as_f64().max(x.b.as_f64())));
    table.add_approximate::<A>("min(a, b)", (0.0, 0.0), |x| Some(x.a.as_f64().min(x.b.as_f64())));
    table.add_approximate::<A>(
        format!("[&] {{ T s, c; sincos{f}(a, &s, &c); return s - 2 * c; }}()"),
        loose_tolerance,
        |x| Some(x.a.as_f64().sin() - 2.0 * x.a.as_f64().cos()),
    );
    table.add_approximate::<A>(
        format!("[&] {{ T s, c; sincospi{f}(a, &s, &c); return s - 2 * c; }}()"),
        loose_tolerance,
        |x| {
            Some(PI * x.a.as_f64())
                .filter(|angle| angle.abs() < 9.0)
                .map(|angle| angle.sin() - 2.0 * angle.cos())
        },
    );
    table.add_exact(format!("ldexp{f}(a, 3)"), |x| A::from_f64_nearest(x.a.as_f64() * 8.0));
    table.add_exact(format!("scalbn{f}(a, -2)"), |x| A::from_f64_nearest(x.a.as_f64() / 4.0));
    table.add_exact(format!("[&] {{ int e; return frexp{f}(a, &e); }}()"), |x| {
        A::from_f64_nearest(libm::frexp(x.a.as_f64()).0)
    });
    table.add_exact_where(format!("[&] {{ int e; frexp{f}(a, &e); return e; }}()"), |x| {
        x.a.as_f64().is_finite().then(|| libm::frexp(x.a.as_f64()).1)
    });
    table.add_exact(format!("[&] {{ T whole; return modf{f}(a, &whole); }}()"), |x| {
        A::from_f64_nearest(libm::modf(x.a.as_f64()).0)
    });
    table.add_exact_where(format!("[&] {{ int q; remquo{f}(a, b, &q); return q % 8; }}()"), |x| {
        let is_in_range = |value: A| (1e-9..1e9).contains(&value.as_f64().abs());
        (is_in_range(x.a) && is_in_range(x.b))
            .then(|| libm::remquo(x.a.as_f64(), x.b.as_f64()).1 % 8)
    });
    table.add_exact_where(format!("ilogb{f}(a)"), |x| {
        (x.a.as_f64().is_finite() && x.a.as_f64() != 0.0).then(|| libm::ilogb(x.a.as_f64()))
    });
    for (name, oracle) in [
        ("lrint", f64::round_ties_even as Unary),
        ("llrint", f64::round_ties_even),
        ("lround", f64::round),
        ("llround", f64::round),
    ] {
        table.add_exact_where(format!("{name}{f}(a)"), move |x| {
            (x.a.as_f64().abs() < 1e18).then(|| oracle(x.a.as_f64()) as i64)
        });
    }
    table.add_exact(
        "!!isnan(a) + 2 * !!isinf(a) + 4 * !!isfinite(a) + 8 * (a == a && signbit(a))",
        |x| {
            let a = x.a.as_f64();
            i32::from(a.is_nan())
                + 2 * i32::from(a.is_infinite())
                + 4 * i32::from(a.is_finite())
                + 8 * i32::from(!a.is_nan() && a.is_sign_negative())
        },
    );
    table.add_exact(format!("!!__isnan{f}(a) + 2 * !!__isinf{f}(a)"), |x| {
        i32::from(x.a.as_f64().is_nan()) + 2 * i32::from(x.a.as_f64().is_infinite())
    });
    table
}

fn maths_of_floats(cx: &Context) -> Outcome {
    let mut table = create_common_table::<f32>("f", f32::EPSILON.into(), f32::from_bits(1).into());
    table.add_exact("nextafterf(a, b)", |x| libm::nextafterf(x.a, x.b));
    table.add_exact("fmaf(a, b, c)", |x| x.a.mul_add(x.b, x.c));
    table.add_exact("__fmaf_rn(a, b, c)", |x| x.a.mul_add(x.b, x.c));
    table.add_exact("__fadd_rn(__fmul_rn(a, b), c)", |x| x.a * x.b + x.c);
    table.add_exact("__fsub_rn(a, __fdiv_rn(b, c))", |x| x.a - x.b / x.c);
    table.add_exact("__frcp_rn(__fsqrt_rn(a))", |x| 1.0 / x.a.sqrt());
    table.add_approximate::<f32>("__saturatef(a)", (0.0, 0.0), |x| {
        Some(if x.a > 0.0 { x.a.min(1.0).into() } else { 0.0 })
    });
    let fast: [(&str, Binary<f64>); 13] = [
        ("__tanhf(a)", |a, _| a.tanh()),
        ("__expf(a)", |a, _| a.exp()),
        ("__exp10f(a)", |a, _| 10f64.powf(a)),
        ("__logf(a)", |a, _| a.ln()),
        ("__log2f(a)", |a, _| a.log2()),
        ("__log10f(a)", |a, _| a.log10()),
        ("__sinf(a)", |a, _| a.sin()),
        ("__cosf(a)", |a, _| a.cos()),
        ("__tanf(a / 8)", |a, _| (a / 8.0).tan()),
        ("__powf(fabsf(a), b)", |a, b| a.abs().powf(b)),
        ("__fdividef(a, b)", |a, b| a / b),
        ("fdividef(a, b)", |a, b| a / b),
        ("__frsqrt_rn(a)", |a, _| 1.0 / a.sqrt()),
    ];
    for (expression, oracle) in fast {
        let is_in_range = |value: f32| (0.01..8.0).contains(&value.abs());
        table.add_approximate::<f32>(expression, (1e-4, 1e-5), move |x| {
            (is_in_range(x.a) && is_in_range(x.b)).then(|| oracle(x.a.into(), x.b.into()))
        });
    }
    table.run(cx)
}

fn maths_of_doubles(cx: &Context) -> Outcome {
    let mut table = create_common_table::<f64>("", f64::EPSILON, f64::from_bits(1));
    table.add_exact("nextafter(a, b)", |x| libm::nextafter(x.a, x.b));
    table.add_exact("fma(a, b, c)", |x| x.a.mul_add(x.b, x.c));
    table.add_exact("__fma_rn(a, b, c)", |x| x.a.mul_add(x.b, x.c));
    table.add_exact("__dadd_rn(__dmul_rn(a, b), c)", |x| x.a * x.b + x.c);
    table.add_exact("__dsub_rn(a, __ddiv_rn(b, c))", |x| x.a - x.b / x.c);
    table.add_exact("__drcp_rn(__dsqrt_rn(a))", |x| 1.0 / x.a.sqrt());
    table.run(cx)
}

/// Whether the directed mode `round` rounds `value` towards positive infinity.
fn rounds_up(value: f64, round: Round) -> bool {
    round == Round::Up || round == Round::Zero && value < 0.0
}

fn round_to_f32(exact: f64, round: Round) -> f32 {
    let nearest = exact as f32;
    match rounds_up(exact, round) {
        true if exact > nearest.into() => nearest.next_up(),
        false if exact < nearest.into() => nearest.next_down(),
        _ => nearest,
    }
}

/// Rounds `nearest + error` to a `f64`, where `error` is at most half an ulp of `nearest`.
fn round_with_error(nearest: f64, error: f64, round: Round) -> f64 {
    match rounds_up(nearest, round) {
        true if error > 0.0 => nearest.next_up(),
        false if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

fn directed_rounding(cx: &Context) -> Outcome {
    // In `f64`, these are exact or rounded to odd, and never pass an `f32` on the way.
    type Ternary = fn(f64, f64, f64) -> f64;
    let float_operations: [(&str, Ternary); 8] = [
        ("__fadd_?(a, b)", |a, b, _| compute_fma(a, 1.0, b)),
        ("__fsub_?(a, b)", |a, b, _| compute_fma(a, 1.0, -b)),
        ("__fmaf_?(a, b, c)", compute_fma),
        ("__ffma2_?(make_float2(c, a), make_float2(a, b), make_float2(b, c)).y", compute_fma),
        ("__fmul_?(a, b)", |a, b, _| a * b),
        ("__fdiv_?(a, b)", |a, b, _| a / b),
        ("__frcp_?(a)", |a, _, _| 1.0 / a),
        ("__fsqrt_?(a)", |a, _, _| a.sqrt()),
    ];
    // Each gives the result rounded to nearest, and a number with the sign of its error.
    type WithError = fn(f64, f64) -> (f64, f64);
    let add: WithError = |a, b| {
        let sum = a + b;
        (sum, if a.abs() > b.abs() { b - (sum - a) } else { a - (sum - b) })
    };
    let double_operations: [(&str, WithError); 5] = [
        ("__dadd_?(a, b)", add),
        ("__fma_?(a, 1.0, b)", add),
        ("__dmul_?(a, b)", |a, b| (a * b, a.mul_add(b, -(a * b)))),
        ("__ddiv_?(a, b)", |a, b| (a / b, (-a / b).mul_add(b, a) * b.signum())),
        ("__dsqrt_?(a)", |a, _| (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a))),
    ];
    let mut floats = Table::<f32>::new("");
    let mut doubles = Table::<f64>::new("");
    for (suffix, round) in ROUNDING_MODES.into_iter().filter(|(_, round)| *round != Round::Nearest)
    {
        for (expression, oracle) in float_operations {
            let is_sum = ["add", "sub", "fma"].iter().any(|name| expression.contains(name));
            floats.add_exact(expression.replace('?', suffix), move |x| {
                let [a, b, c] = [x.a, x.b, x.c].map(f64::from);
                // When rounding down, a sum is +0 only if the sum of the negated terms is -0.
                let exact = match is_sum && round == Round::Down {
                    true if expression.contains("fma") => -oracle(-a, b, -c),
                    true => -oracle(-a, -b, c),
                    false => oracle(a, b, c),
                };
                round_to_f32(exact, round)
            });
        }
        for (expression, oracle) in double_operations {
            doubles.add_exact_where(expression.replace('?', suffix), move |x| {
                let (nearest, error) = oracle(x.a, x.b);
                let is_in_range = |value: &f64| (1e-100..1e100).contains(&value.abs());
                [x.a, x.b, nearest]
                    .iter()
                    .all(is_in_range)
                    .then(|| round_with_error(nearest, error, round))
            });
        }
    }
    doubles.add_exact_where("double2int(a, cudaRoundPosInf)", |x| {
        (!x.a.is_nan()).then(|| x.a.ceil() as i32)
    });
    floats.run(cx)?;
    doubles.run(cx)
}

/// The file declares some of the functions itself, and uses the others with no declaration.
fn libdevice_and_ocml(cx: &Context) -> Outcome {
    let mut table = Table::<f32>::new(
        "extern \"C\" __device__ float __nv_expf(float);
        extern \"C\" __device__ float __ocml_tanh_f32(float);",
    );
    let functions: [(&str, Binary<f64>); 14] = [
        ("__nv_expf(a)", |a, _| a.exp()),
        ("__nv_fast_log2f(a)", |a, _| a.log2()),
        ("__nv_fast_fdividef(a, b)", |a, b| a / b),
        ("__nv_atan2(a, b)", f64::atan2),
        ("__nv_powif(a, 3)", |a, _| a.powi(3)),
        ("__nv_jnf(2, a)", |a, _| libm::jn(2, a)),
        ("[&] { T s, c; __nv_sincosf(a, &s, &c); return s - 2 * c; }()", |a, _| {
            a.sin() - 2.0 * a.cos()
        }),
        ("__nv_float2int_rd(a)", |a, _| a.floor()),
        ("__ocml_tanh_f32(a)", |a, _| a.tanh()),
        ("__ocml_native_exp2_f32(a)", |a, _| a.exp2()),
        ("__ocml_pown_f32(a, 3)", |a, _| a.powi(3)),
        ("__ocml_len3_f32(a, b, 1)", |a, b| a.hypot(b).hypot(1.0)),
        ("__ocml_ncdf_f64(a)", |a, _| normal_cdf(a)),
        ("__ocml_i0_f32(a)", |a, _| integrate_bessel_i(0, a)),
    ];
    for (expression, oracle) in functions {
        let is_in_range = |value: f32| (0.01..8.0).contains(&value.abs());
        table.add_approximate::<f32>(expression, (1e-5, 1e-5), move |x| {
            (is_in_range(x.a) && is_in_range(x.b)).then(|| oracle(x.a.into(), x.b.into()))
        });
    }
    table.add_exact("__nv_popc(__nv_float_as_uint(a))", |x| x.a.to_bits().count_ones());
    table.run(cx)
}
