//! `cvt`, and `mov` between registers and vectors.

use corral_core::{bf16, f16};

use super::floats::{BRAIN, DOUBLE, Float, HALF, PROLOGUE, ROUNDING_MODES, SINGLE};
use super::integers::Integer;
use super::{format_statement, require_compute_capability};
use crate::cases::dialect::table::Table;
use crate::cases::dialect::values::{E4M3, E5M2, Round, Value};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: conversions_of_integers, conversions_of_floats);
}

/// Takes the bits of a 16-bit float.
type Decode = fn(u64) -> f64;

/// Takes the sources `a` and `b`.
type Move = fn(u64, u64) -> u64;

/// Adds a row whose result is of type `to`, and has the bits that `reference` returns.
fn add_float_result<A: Value>(
    table: &mut Table<A>,
    to: Float,
    expression: String,
    reference: impl Fn(A, A) -> u64 + 'static,
) {
    match to.constraint {
        'h' => table.add_exact(to.format_canonical(&expression), move |x| reference(x.a, x.b)),
        'f' => table.add_exact(expression, move |x| f32::from_word(reference(x.a, x.b))),
        _ => table.add_exact(expression, move |x| f64::from_word(reference(x.a, x.b))),
    }
}

/// Converts to f64, rounding by `round`, or to odd if there is none.
fn convert_integer(value: i128, round: Option<Round>) -> f64 {
    let nearest = value as f64;
    let below = if nearest as i128 > value { nearest.next_down() } else { nearest };
    let above = if (nearest as i128) < value { nearest.next_up() } else { nearest };
    match round {
        Some(Round::Nearest) => nearest,
        Some(Round::Up) => above,
        Some(Round::Zero) if value < 0 => above,
        None if above.to_bits() % 2 == 1 => above,
        _ => below,
    }
}

fn conversions_of_integers(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    let mut table = Table::<u64>::new(PROLOGUE);
    let pairs = "u32.u64 s64.s32 u64.s32 s64.u32 s32.s8 u32.u8 s8.s32 u8.s16 u16.s64 s16.u32 u32.s32 s32.u32 s64.u64";
    for (to_name, from_name) in pairs.split(' ').filter_map(|pair| pair.split_once('.')) {
        let [to, from] = [to_name, from_name].map(Integer::parse);
        // A narrow result is extended to the width of its register.
        let register = Integer { bits: to.bits.max(32), ..to };
        let constraints = String::from_iter([register.get_constraint(), from.get_constraint()]);
        let statement =
            format_statement(&format!("cvt.{to_name}.{from_name}"), &constraints, &["a"]);
        table.add_exact(statement, move |x| register.truncate(to.extend(from.extend(x.a) as u64)));
        if to.bits <= from.bits || from.is_signed && !to.is_signed {
            let code = format!("cvt.sat.{to_name}.{from_name}");
            table.add_exact(format_statement(&code, &constraints, &["a"]), move |x| {
                register.truncate(to.clamp(from.extend(x.a)))
            });
        }
    }
    let sources = [
        (SINGLE, "s32"),
        (SINGLE, "u64"),
        (DOUBLE, "s64"),
        (HALF, "s16"),
        (HALF, "u32"),
        (BRAIN, "s64"),
    ];
    for (to, from_name) in sources {
        let from = Integer::parse(from_name);
        for (mode, round) in ROUNDING_MODES {
            let code = format!("cvt.{mode}.{}.{from_name}", to.name);
            let constraints = String::from_iter([to.constraint, from.get_constraint()]);
            add_float_result(
                &mut table,
                to,
                format_statement(&code, &constraints, &["a"]),
                move |a, _| {
                    to.encode(
                        convert_integer(from.extend(a), to.format.is_none().then_some(round)),
                        round,
                    )
                },
            );
        }
    }
    for name in ["u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"] {
        let field = Integer::parse(name);
        let (suffix, constraints) = if field.bits == 16 { ("", "rrr") } else { (".b32", "rrrr") };
        let code = format!("cvt.pack.sat.{name}.s32{suffix}");
        table.add_exact(
            format_statement(&code, constraints, &["a", "int(b) >> 24", "c"]),
            move |x| {
                let [a, b] = [x.a as i32, x.b as i32 >> 24]
                    .map(|value| field.truncate(field.clamp(value.into())));
                ((x.c << field.bits | a) << field.bits | b) as u32
            },
        );
    }
    for (name, format) in [("e4m3x2", E4M3), ("e5m2x2", E5M2)] {
        for modifiers in ["cvt.rn", "cvt.rn.relu"] {
            let statement = format_statement(&format!("{modifiers}.f16x2.{name}"), "rh", &["a"]);
            add_float_result(&mut table, HALF, statement, move |a, _| {
                let convert = |code: u64| {
                    HALF.encode(HALF.finish(modifiers, format.decode(code % 256)), Round::Nearest)
                };
                convert(a) | convert(a >> 8) << 16
            });
        }
        let statement = format_statement(&format!("cvt.rn.satfinite.{name}.f16x2"), "hr", &["a"]);
        table.add_exact(statement, move |x| {
            let convert = |code| format.encode(f16::from_word(code).as_f64(), Round::Nearest, true);
            convert(x.a) | convert(x.a >> 16) << 8
        });
    }
    add_conversions_of_16_bits(&mut table);

    let moves: [(&str, &str, Move); 5] = [
        ("mov.b64 %0, {%1, %2};", "lrr", |a, b| a & 0xffff_ffff | b << 32),
        ("mov.b32 %0, {%2, %1};", "rhh", |a, b| (a << 16 | b & 0xffff) & 0xffff_ffff),
        ("mov.b64 {_, %0}, %1;", "rl", |a, _| a >> 32),
        (
            "{ .reg .b16 x<4>; mov.b64 {x0, x1, x2, x3}, %1; mov.b64 %0, {x1, x2, x3, x0}; }",
            "ll",
            |a, _| a.rotate_right(16),
        ),
        (
            "{ .reg .b8 w, x, y, z; mov.b32 {w, x, y, z}, %1; mov.b32 %0, {z, y, x, w}; }",
            "rr",
            |a, _| (a as u32).swap_bytes().into(),
        ),
    ];
    for (code, constraints, reference) in moves {
        table.add_exact(format_statement(code, constraints, &["a", "b"]), move |x| {
            reference(x.a, x.b)
        });
    }
    table.run(cx)
}

/// Converts as `cvt` does, which saturates, and has its own results for NaN.
fn convert_to_integer(value: f64, to: Integer, from: Float, round: Round) -> u64 {
    if value.is_nan() && (to.bits == 64 || from.format.is_none()) {
        return 1 << (to.bits - 1);
    }
    to.truncate(to.clamp(round.to_integer(value) as i128))
}

/// The sources are the low 16 bits of the table's integers.
fn add_conversions_of_16_bits(table: &mut Table<u64>) {
    let decoders: [(Float, Float, Decode); 2] = [
        (HALF, BRAIN, |word| f16::from_word(word).as_f64()),
        (BRAIN, HALF, |word| bf16::from_word(word).as_f64()),
    ];
    for (from, other, decode) in decoders {
        for (mode, to) in [("", SINGLE), ("", DOUBLE), (".rn", other), (".rmi", from)] {
            let code = format!("cvt{mode}.{}.{}", to.name, from.name);
            let statement = format_statement(&code, &format!("{}h", to.constraint), &["a"]);
            add_float_result(table, to, statement, move |a, _| {
                to.encode(
                    if mode == ".rmi" { decode(a).floor() } else { decode(a) },
                    Round::Nearest,
                )
            });
        }
        for ((mode, round), name) in ROUNDING_MODES.into_iter().zip(["s32", "u16", "s64", "u32"]) {
            let to = Integer::parse(name);
            let code = format!("cvt.{mode}i.{name}.{}", from.name);
            table.add_exact(
                format_statement(&code, &format!("{}h", to.get_constraint()), &["a"]),
                move |x| convert_to_integer(decode(x.a), to, from, round),
            );
        }
    }
}

/// The table's values are f64, and a source of type f32 is such a value rounded to nearest.
fn conversions_of_floats(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    let mut table = Table::<f64>::new(PROLOGUE);
    for from in [SINGLE, DOUBLE] {
        let read =
            move |value: f64| if from.format.is_some() { (value as f32).into() } else { value };
        let format_row = |code: String, result: char| {
            format_statement(
                &format!("cvt.{code}.{}", from.name),
                &format!("{result}{}", from.constraint),
                &["a"],
            )
        };
        for (index, (mode, round)) in ROUNDING_MODES.into_iter().enumerate() {
            for name in [["s32", "u8"], ["u32", "s64"], ["s16", "u64"], ["s8", "u16"]][index] {
                let to = Integer::parse(name);
                let expression = format_row(format!("{mode}i.{name}"), to.get_constraint());
                table.add_exact(format!("{expression} & ~0ull >> {}", 64 - to.bits), move |x| {
                    convert_to_integer(read(x.a), to, from, round)
                });
            }
            let statement = format_row(format!("{mode}i.{}", from.name), from.constraint);
            add_float_result(&mut table, from, statement, move |a, _| {
                from.encode(round.to_integer(read(a)), round)
            });
            for to in [HALF, BRAIN, SINGLE].into_iter().filter(|to| to.name != from.name) {
                let statement = format_row(format!("{mode}.{}", to.name), to.constraint);
                add_float_result(&mut table, to, statement, move |a, _| to.encode(read(a), round));
            }
        }
    }
    let read = |value: f64| f64::from(value as f32);
    table.add_exact(format_statement("cvt.f64.f32", "df", &["a"]), move |x| read(x.a));
    table.add_exact(format_statement("cvt.ftz.f64.f32", "df", &["a"]), move |x| {
        SINGLE.flush(read(x.a))
    });
    table.add_exact(format_statement("cvt.sat.f32.f32", "ff", &["a"]), move |x| {
        SINGLE.finish(".sat", read(x.a)) as f32
    });
    table.add_exact(format_statement("cvt.rpi.ftz.s32.f32", "rf", &["a"]), move |x| {
        SINGLE.flush(read(x.a)).ceil() as i32
    });

    let narrow = [
        (HALF, "f16x2", HALF.format),
        (BRAIN, "bf16x2", BRAIN.format),
        (HALF, "e4m3x2", Some(E4M3)),
        (HALF, "e5m2x2", Some(E5M2)),
    ];
    for (float, name, format) in
        narrow.into_iter().filter_map(|(float, name, format)| Some((float, name, format?)))
    {
        let has_8_bits = name.starts_with('e');
        let all = ["rn.satfinite", "rn.relu.satfinite", "rn", "rz", "rz.relu"];
        for modifiers in all.into_iter().take(if has_8_bits { 2 } else { 5 }) {
            let code = format!("cvt.{modifiers}.{name}.f32");
            let statement =
                format_statement(&code, if has_8_bits { "hff" } else { "rff" }, &["a", "b"]);
            let expression =
                if has_8_bits { statement } else { float.format_canonical(&statement) };
            let round = if modifiers.starts_with("rz") { Round::Zero } else { Round::Nearest };
            table.add_exact(expression, move |x| {
                let convert = |value| {
                    format.encode(
                        float.finish(&code, read(value)),
                        round,
                        code.contains("satfinite"),
                    )
                };
                convert(x.a) << if has_8_bits { 8 } else { 16 } | convert(x.b)
            });
        }
    }
    for modifiers in ["rna", "rna.satfinite", "rn", "rz", "rn.relu"] {
        let code = format!("cvt.{modifiers}.tf32.f32");
        table.add_exact(
            format!("value<float>({})", format_statement(&code, "rf", &["a"])),
            move |x| {
                let value = SINGLE.finish(&code, read(x.a));
                // A tf32 has 10 bits of mantissa, and the exponents of an f32.
                let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
                let unit = 2f64.powi(exponent.clamp(-126, 127) - 10);
                let steps = match modifiers {
                    "rz" => (value / unit).trunc(),
                    "rn" | "rn.relu" => (value / unit).round_ties_even(),
                    _ => (value / unit).round(),
                };
                let limit = if code.contains("satfinite") {
                    2047.0 * 2f64.powi(117)
                } else {
                    f64::INFINITY
                };
                (steps * unit).clamp(-limit, limit) as f32
            },
        );
    }
    table.run(cx)
}
