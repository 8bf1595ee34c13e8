//! Floating-point arithmetic and comparisons.

use std::cmp::Ordering;

use corral_core::{bf16, f16};

use super::{format_predicates, format_statement, require_compute_capability};
use crate::cases::dialect::narrow::compute_fma;
use crate::cases::dialect::table::{Table, Thread};
use crate::cases::dialect::values::{BF16, F16, F32, Format, Round, Value};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: f32_arithmetic, f64_arithmetic, f16_arithmetic, bf16_arithmetic);
}

/// Returns the exact result, or `None` where the manual does not bound the error.
type Approximated = fn(f64, f64) -> Option<f64>;

/// Takes a value, and the smallest normal number of its type.
type ClassTest = fn(f64, f64) -> bool;

pub const ROUNDING_MODES: [(&str, Round); 4] =
    [("rn", Round::Nearest), ("rz", Round::Zero), ("rp", Round::Up), ("rm", Round::Down)];

/// A floating-point type, and what its modifiers do.
#[derive(Clone, Copy)]
pub struct Float {
    pub name: &'static str,
    pub constraint: char,
    /// Absent for f64.
    pub format: Option<Format>,
    min_normal: f64,
}

pub const HALF: Float =
    Float { name: "f16", constraint: 'h', format: Some(F16), min_normal: 1.0 / 16384.0 };
pub const SINGLE: Float =
    Float { name: "f32", constraint: 'f', format: Some(F32), min_normal: f32::MIN_POSITIVE as f64 };
pub const BRAIN: Float = Float { name: "bf16", constraint: 'h', format: Some(BF16), ..SINGLE };
pub const DOUBLE: Float =
    Float { name: "f64", constraint: 'd', format: None, min_normal: f64::MIN_POSITIVE };

/// `pack` makes a register of two 16-bit values. `canonicalize` gives each NaN in one the same bits.
pub const PROLOGUE: &str = "#include <cuda_bf16.h>
    template <class T> __device__ unsigned pack(T low, T high) {
      return __builtin_bit_cast(unsigned short, low) | __builtin_bit_cast(unsigned short, high) << 16u;
    }
    __device__ unsigned canonicalize(unsigned x, unsigned infinity) {
      if ((x & 0x7fff) > infinity) x = (x & 0xffff0000) | 0x7fff;
      return (x >> 16 & 0x7fff) > infinity ? (x & 0xffff) | 0x7fff0000 : x;
    }";

impl Float {
    pub fn encode(self, value: f64, round: Round) -> u64 {
        self.format.map_or(value.to_bits(), |format| format.encode(value, round, false))
    }

    pub fn flush(self, value: f64) -> f64 {
        if value.abs() < self.min_normal { 0f64.copysign(value) } else { value }
    }

    /// Applies `.ftz`, `.sat` and `.relu`, where `name` has them, to a result.
    pub fn finish(self, name: &str, value: f64) -> f64 {
        let is_clamped = name.contains(".sat.") || name.ends_with(".sat");
        match if name.contains(".ftz") { self.flush(value) } else { value } {
            value if is_clamped => {
                if value > 0.0 {
                    value.min(1.0)
                } else {
                    0.0
                }
            }
            value if name.contains(".relu") && value <= 0.0 => 0.0,
            value => value,
        }
    }

    /// Returns C++ for the bits of `expression`, a register of this 16-bit type or of its pairs.
    pub fn format_canonical(self, expression: &str) -> String {
        format!("canonicalize({expression}, {})", self.encode(f64::INFINITY, Round::Nearest))
    }
}

/// Takes the sources and the rounding mode. For a type below f64, the result is exact or rounded to
/// odd. For f64 it is rounded.
type Reference = fn([f64; 3], Round) -> f64;

/// Adds the instruction `name`, and for a 16-bit type also its packed form.
fn add_row<A: Value>(
    table: &mut Table<A>,
    float: Float,
    name: &str,
    source_count: usize,
    reference: Reference,
) {
    let mode = ROUNDING_MODES.iter().find(|(mode, _)| name.split('.').any(|part| part == *mode));
    let round = mode.map_or(Round::Nearest, |(_, round)| *round);
    let modifiers = name.to_owned();
    let compute = move |sources: [A; 3]| {
        let flushes = modifiers.contains(".ftz");
        let sources = sources.map(|x| if flushes { float.flush(x.as_f64()) } else { x.as_f64() });
        let exact = reference(sources, round);
        // Whether these are flushed depends on whether underflow is detected before rounding.
        let is_ambiguous =
            flushes && exact.abs() < float.min_normal && exact.abs() > 0.99 * float.min_normal;
        (!is_ambiguous).then(|| float.encode(float.finish(&modifiers, exact), round))
    };
    let code = format!("{name}.{}", float.name);
    let constraints = float.constraint.to_string().repeat(1 + source_count);
    if float.constraint != 'h' {
        let expression = format_statement(&code, &constraints, &["a", "b", "c"]);
        return table
            .add_exact_where(expression, move |x| compute([x.a, x.b, x.c]).map(A::from_word));
    }
    let pairs = ["pack(a, b)", "pack(b, c)", "pack(c, a)"];
    let scalar = format_statement(&code, &constraints, &pairs);
    let packed = format_statement(&format!("{code}x2"), &constraints.replace('h', "r"), &pairs);
    let [scalar, packed] = [scalar, packed].map(|expression| float.format_canonical(&expression));
    table.add_exact_where(format!("Word({scalar}) << 32 | {packed}"), move |x| {
        let low = compute([x.a, x.b, x.c])?;
        Some(low << 32 | compute([x.b, x.c, x.a])? << 16 | low)
    });
}

/// Returns the sign of the exact sum of the products of finite `terms`.
fn compare_with_zero(terms: &[(f64, f64)]) -> Ordering {
    let decompose = |value: f64| {
        let exponent = (value.to_bits() >> 52 & 0x7ff) as usize;
        let significand =
            i128::from(value.to_bits() % (1 << 52)) + (i128::from(exponent > 0) << 52);
        (if value < 0.0 { -significand } else { significand }, exponent.max(1))
    };
    let mut products = Vec::from_iter(terms.iter().map(|&(a, b)| {
        let [(a, a_exponent), (b, b_exponent)] = [a, b].map(decompose);
        (a_exponent + b_exponent, a * b)
    }));
    products.sort();
    // From the lowest exponent up, keeping only whether nonzero bits were shifted out.
    let mut sum = 0;
    let mut has_fraction = false;
    let mut previous_exponent = 0;
    for (exponent, product) in products {
        let shift = (exponent - previous_exponent).min(120);
        has_fraction |= sum >> shift << shift != sum;
        sum = (sum >> shift) + product;
        previous_exponent = exponent;
    }
    sum.cmp(&0).then(has_fraction.cmp(&false))
}

/// Rounds by `round`, given the result rounded to nearest and how the exact one compares with it.
fn adjust_f64(nearest: f64, round: Round, compare: impl Fn() -> Ordering) -> f64 {
    let order = if nearest.is_finite() { compare() } else { 0f64.total_cmp(&nearest) };
    let rounds_up = round == Round::Up || round == Round::Zero && nearest.is_sign_negative();
    match order {
        _ if round == Round::Nearest => nearest,
        Ordering::Greater if rounds_up => nearest.next_up(),
        Ordering::Less if !rounds_up => nearest.next_down(),
        _ => nearest,
    }
}

/// Rounded down, an exact cancellation gives -0, which negating the operands and the result yields.
fn fuse_with(fma: fn(f64, f64, f64) -> f64, [a, b, c]: [f64; 3], round: Round) -> f64 {
    if round == Round::Down { -fma(-a, b, -c) } else { fma(a, b, c) }
}

fn fuse_narrow(sources: [f64; 3], round: Round) -> f64 {
    fuse_with(compute_fma, sources, round)
}

fn fuse_f64(sources @ [a, b, c]: [f64; 3], round: Round) -> f64 {
    let nearest = fuse_with(f64::mul_add, sources, round);
    if !sources.iter().all(|x| x.is_finite()) {
        return nearest;
    }
    adjust_f64(nearest, round, || compare_with_zero(&[(a, b), (c, 1.0), (nearest, -1.0)]))
}

fn divide_f64(a: f64, b: f64, round: Round) -> f64 {
    if !a.is_finite() || !b.is_finite() || b == 0.0 {
        return a / b;
    }
    adjust_f64(a / b, round, || compare_with_zero(&[(a, b.signum()), (a / b, -b.abs())]))
}

/// Ignores one NaN, and takes -0 as less than +0.
fn find_minimum(a: f64, b: f64) -> f64 {
    if b.is_nan() || !a.is_nan() && a.total_cmp(&b).is_lt() { a } else { b }
}

fn add_sign_and_order_rows<A: Value>(table: &mut Table<A>, float: Float) {
    add_row(table, float, "neg", 1, |[a, ..], _| -a);
    add_row(table, float, "abs", 1, |[a, ..], _| a.abs());
    add_row(table, float, "min", 2, |[a, b, _], _| find_minimum(a, b));
    add_row(table, float, "max", 2, |[a, b, _], _| -find_minimum(-a, -b));
    if float.format.is_some() {
        add_row(table, float, "min.NaN", 2, |[a, b, _], _| {
            if a.is_nan() || b.is_nan() { f64::NAN } else { find_minimum(a, b) }
        });
        add_row(table, float, "max.xorsign.abs", 2, |[a, b, _], _| {
            let is_negative = a.is_sign_negative() != b.is_sign_negative();
            a.abs().max(b.abs()) * if is_negative { -1.0 } else { 1.0 }
        });
    }
}

fn add_tests<A: Value>(table: &mut Table<A>, float: Float) {
    let classes: [(&str, ClassTest); 6] = [
        ("finite", |x, _| x.is_finite()),
        ("infinite", |x, _| x.is_infinite()),
        ("number", |x, _| !x.is_nan()),
        ("notanumber", |x, _| x.is_nan()),
        ("normal", |x, min_normal| x == 0.0 || x.is_finite() && x.abs() >= min_normal),
        ("subnormal", |x, min_normal| x != 0.0 && x.abs() < min_normal),
    ];
    for (class, test) in classes {
        let code = format_predicates(&format!("testp.{class}.{} p, %1;", float.name));
        table.add_exact(
            format_statement(&code, &format!("r{}", float.constraint), &["a"]),
            move |x| u32::from(test(x.a.as_f64(), float.min_normal)),
        );
    }
    add_row(table, float, "copysign", 2, |[a, b, _], _| b.copysign(a));
}

/// Adds `name`, with a relative and an absolute tolerance.
fn add_approximation<A: Value>(
    table: &mut Table<A>,
    float: Float,
    name: &'static str,
    tolerance: (f64, f64),
    reference: Approximated,
) {
    let source_count = 1 + usize::from(name.starts_with("div"));
    let is_packed = name.ends_with("x2");
    let constraints =
        (if is_packed { 'r' } else { float.constraint }).to_string().repeat(1 + source_count);
    let expression = match float.constraint {
        'h' if is_packed => {
            format!("value<T>({} >> 16)", format_statement(name, &constraints, &["pack(b, a)"]))
        }
        'h' => format!("value<T>({})", format_statement(name, &constraints, &["pack(a, b)"])),
        _ => format_statement(name, &constraints, &["a", "b"]),
    };
    table.add_approximate::<A>(expression, tolerance, move |x: Thread<'_, A>| {
        let [a, b] = [x.a, x.b].map(|source| float.finish(name, source.as_f64()));
        reference(a, b).map(|exact| float.finish(name, exact))
    });
}

fn f32_arithmetic(cx: &Context) -> Outcome {
    require_compute_capability(cx, 86)?;
    let mut table = Table::<f32>::new("");
    let operations: [(&str, usize, Reference); 7] = [
        ("add", 2, |[a, b, _], round| fuse_narrow([a, 1.0, b], round)),
        ("sub", 2, |[a, b, _], round| fuse_narrow([a, 1.0, -b], round)),
        ("mul", 2, |[a, b, _], _| a * b),
        ("fma", 3, fuse_narrow),
        ("div", 2, |[a, b, _], _| a / b),
        ("rcp", 1, |[a, ..], _| 1.0 / a),
        ("sqrt", 1, |[a, ..], _| a.sqrt()),
    ];
    for (index, (opcode, source_count, reference)) in operations.into_iter().enumerate() {
        let modifiers = ["rn", "rz", "rm", "rp", "rn.ftz", "rn.sat"];
        for modifier in &modifiers[..if index < 4 { 6 } else { 5 }] {
            add_row(&mut table, SINGLE, &format!("{opcode}.{modifier}"), source_count, reference);
        }
    }
    add_row(&mut table, SINGLE, "mad.rz.ftz.sat", 3, fuse_narrow);
    add_row(&mut table, SINGLE, "neg.ftz", 1, |[a, ..], _| -a);
    add_row(&mut table, SINGLE, "min.ftz", 2, |[a, b, _], _| find_minimum(a, b));
    add_sign_and_order_rows(&mut table, SINGLE);
    add_tests(&mut table, SINGLE);

    const TIGHT: (f64, f64) = (5e-7, 3e-45);
    let approximations: [(&str, (f64, f64), Approximated); 16] = [
        ("rcp.approx.f32", TIGHT, |a, _| Some(1.0 / a)),
        ("rcp.approx.ftz.f32", TIGHT, |a, _| Some(1.0 / a)),
        ("sqrt.approx.f32", TIGHT, |a, _| Some(a.sqrt())),
        ("sqrt.approx.ftz.f32", TIGHT, |a, _| Some(a.sqrt())),
        ("rsqrt.approx.f32", TIGHT, |a, _| Some(1.0 / a.sqrt())),
        ("rsqrt.approx.ftz.f32", TIGHT, |a, _| Some(1.0 / a.sqrt())),
        ("ex2.approx.f32", TIGHT, |a, _| Some(a.exp2())),
        ("ex2.approx.ftz.f32", TIGHT, |a, _| Some(a.exp2())),
        ("lg2.approx.f32", (5e-7, 5e-7), |a, _| Some(a.log2())),
        ("lg2.approx.ftz.f32", (5e-7, 5e-7), |a, _| Some(a.log2())),
        ("sin.approx.f32", (0.0, 2e-6), |a, _| (a.abs() < 6.0).then(|| a.sin())),
        ("cos.approx.ftz.f32", (0.0, 2e-6), |a, _| (a.abs() < 6.0).then(|| a.cos())),
        ("tanh.approx.f32", (5e-4, 0.0), |a, _| Some(a.tanh())),
        ("div.full.f32", TIGHT, |a, b| ((a / b).abs() < 3e38).then(|| a / b)),
        ("div.approx.f32", TIGHT, |a, b| (b.abs() < 8e37 && (a / b).abs() < 3e38).then(|| a / b)),
        ("div.approx.ftz.f32", (5e-7, 1.2e-38), |a, b| {
            Some(a * SINGLE.flush(1.0 / b)).filter(|quotient| quotient.abs() < 3e38)
        }),
    ];
    for (name, tolerance, reference) in approximations {
        add_approximation(&mut table, SINGLE, name, tolerance, reference);
    }

    // Each has a letter for the orders under which it holds: less, equal, greater and unordered.
    let comparisons = "eq:e ne:lg lt:l le:le gt:g ge:ge equ:eu neu:lgu ltu:lu leu:leu gtu:gu geu:geu num:leg nan:u";
    for (operator, orders) in comparisons.split(' ').filter_map(|pair| pair.split_once(':')) {
        let code = format_predicates(&format!("setp.{operator}.f32 p|q, %1, %2;"));
        table.add_exact(format_statement(&code, "rff", &["a", "b"]), move |x| {
            let order =
                x.a.partial_cmp(&x.b)
                    .map_or('u', |order| ['l', 'e', 'g'][(order as i32 + 1) as usize]);
            2 - u32::from(orders.contains(order))
        });
    }
    table.add_exact(format_statement("set.gt.ftz.f32.f32", "fff", &["a", "b"]), |x| {
        f32::from(SINGLE.flush(x.a.into()) > SINGLE.flush(x.b.into()))
    });
    table.add_exact(format_statement("slct.ftz.f32.f32", "ffff", &["a", "b", "c"]), |x| {
        if SINGLE.flush(x.c.into()) >= 0.0 { x.a } else { x.b }
    });
    table.run(cx)
}

fn f64_arithmetic(cx: &Context) -> Outcome {
    let mut table = Table::<f64>::new("");
    let operations: [(&str, usize, Reference); 7] = [
        ("add", 2, |[a, b, _], round| fuse_f64([a, 1.0, b], round)),
        ("sub", 2, |[a, b, _], round| fuse_f64([a, 1.0, -b], round)),
        ("mul", 2, |[a, b, _], round| fuse_f64([a, b, 0f64.copysign(a * b)], round)),
        ("fma", 3, fuse_f64),
        ("div", 2, |[a, b, _], round| divide_f64(a, b, round)),
        ("rcp", 1, |[a, ..], round| divide_f64(1.0, a, round)),
        ("sqrt", 1, |[a, ..], round| match a.sqrt() {
            root if !root.is_finite() => root,
            root => adjust_f64(root, round, || compare_with_zero(&[(a, 1.0), (root, -root)])),
        }),
    ];
    for (opcode, source_count, reference) in operations {
        for (mode, _) in ROUNDING_MODES {
            add_row(&mut table, DOUBLE, &format!("{opcode}.{mode}"), source_count, reference);
        }
    }
    add_sign_and_order_rows(&mut table, DOUBLE);
    add_tests(&mut table, DOUBLE);
    add_approximation(&mut table, DOUBLE, "rsqrt.approx.f64", (1e-6, 0.0), |a, _| {
        Some(1.0 / a.sqrt())
    });
    add_approximation(&mut table, DOUBLE, "rcp.approx.ftz.f64", (4e-6, 0.0), |a, _| Some(1.0 / a));
    table.add_exact(format_statement("set.leu.u32.f64", "rdd", &["a", "b"]), |x| {
        if x.a > x.b { 0 } else { u32::MAX }
    });
    table.run(cx)
}

fn create_16_bit_table<A: Value>(float: Float) -> Table<A> {
    let mut table = Table::<A>::new(PROLOGUE);
    add_row(&mut table, float, "add", 2, |[a, b, _], _| compute_fma(a, 1.0, b));
    add_row(&mut table, float, "sub.rn", 2, |[a, b, _], _| compute_fma(a, 1.0, -b));
    add_row(&mut table, float, "mul", 2, |[a, b, _], _| a * b);
    add_row(&mut table, float, "fma.rn", 3, fuse_narrow);
    add_row(&mut table, float, "fma.rn.relu", 3, fuse_narrow);
    add_sign_and_order_rows(&mut table, float);

    let name = float.name;
    let pairs = ["pack(a, b)", "pack(b, c)"];
    let compare = |x: Thread<'_, A>| {
        [(x.a, x.b), (x.b, x.c)].map(|(a, b)| u32::from(a.as_f64() < b.as_f64()))
    };
    let one = float.encode(1.0, Round::Nearest) as u32;
    // The code, its constraints, and what the comparisons of the low and the high halves add.
    let comparisons = [
        (format_predicates(&format!("setp.lt.{name} p, %1, %2;")), "rhh", [1, 0]),
        (format_predicates(&format!("setp.lt.{name}x2 p|q, %1, %2;")), "rrr", [1, 2]),
        (format!("set.lt.u32.{name}"), "rhh", [u32::MAX, 0]),
        (
            format!("{{ .reg .b16 h; set.lt.{name}.{name} h, %1, %2; mov.b32 %0, {{h, h}}; }}"),
            "rhh",
            [one << 16 | one, 0],
        ),
        (format!("set.lt.u32.{name}x2"), "rrr", [0xffff, 0xffff << 16]),
        (format!("set.lt.{name}x2.{name}x2"), "rrr", [one, one << 16]),
    ];
    // PTX has no scalar comparison from bf16 to bf16.
    let is_valid = |code: &str| !code.contains("bf16.bf16 ");
    for (code, constraints, [low, high]) in comparisons.into_iter().filter(|row| is_valid(&row.0)) {
        table.add_exact(format_statement(&code, constraints, &pairs), move |x| {
            compare(x)[0] * low + compare(x)[1] * high
        });
    }
    table
}

fn f16_arithmetic(cx: &Context) -> Outcome {
    require_compute_capability(cx, 86)?;
    let mut table = create_16_bit_table::<f16>(HALF);
    add_row(&mut table, HALF, "add.ftz", 2, |[a, b, _], _| a + b);
    add_row(&mut table, HALF, "mul.sat", 2, |[a, b, _], _| a * b);
    add_row(&mut table, HALF, "fma.rn.ftz.sat", 3, fuse_narrow);
    for name in ["ex2.approx.f16", "ex2.approx.f16x2"] {
        add_approximation(&mut table, HALF, name, (2e-3, 6e-8), |a, _| Some(a.exp2()));
    }
    for name in ["tanh.approx.f16", "tanh.approx.f16x2"] {
        add_approximation(&mut table, HALF, name, (0.0, 1e-3), |a, _| Some(a.tanh()));
    }
    table.run(cx)
}

fn bf16_arithmetic(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    let mut table = create_16_bit_table::<bf16>(BRAIN);
    for name in ["ex2.approx.ftz.bf16", "ex2.approx.ftz.bf16x2"] {
        add_approximation(&mut table, BRAIN, name, (2e-2, 0.0), |a, _| Some(a.exp2()));
    }
    for name in ["tanh.approx.bf16", "tanh.approx.bf16x2"] {
        add_approximation(&mut table, BRAIN, name, (0.0, 8e-3), |a, _| Some(a.tanh()));
    }
    table.run(cx)
}
