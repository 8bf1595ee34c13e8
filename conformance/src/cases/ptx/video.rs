//! Video instructions.

use super::format_statement;
use super::integers::{Integer, LaneOperation};
use crate::cases::dialect::table::Table;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: video_instructions);
}

/// Takes the sources `a`, `b` and `c`.
type Reference = fn([u64; 3]) -> i128;

/// Returns field `index` of `word`, whose type is `name`, such as `s8`.
fn get_field(word: u64, name: &str, index: u32) -> i128 {
    let field = Integer::parse(name);
    field.extend(word >> (field.bits * index))
}

fn saturate(name: &str, value: i128) -> i128 {
    Integer::parse(name).clamp(value)
}

/// Returns `word` with field `index` replaced by `value`.
fn merge(word: u64, bits: u32, index: u32, value: i128) -> i128 {
    let mask = ((1 << bits) - 1) << (bits * index);
    i128::from(word) & !mask | value << (bits * index) & mask
}

fn video_instructions(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new("");
    let mut add_row = |code: &str, reference: Box<dyn Fn([u64; 3]) -> i128>| {
        table.add_exact(format_statement(code, "rrrr", &["a", "b", "c"]), move |x| {
            reference([x.a, x.b, x.c].map(u64::from)) as u32
        });
    };
    let scalar: [(&str, Reference); 12] = [
        ("vadd.s32.s32.s32.sat %0, %1, %2;", |[a, b, _]| {
            saturate("s32", get_field(a, "s32", 0) + get_field(b, "s32", 0))
        }),
        ("vsub.u32.u32.u32.sat %0, %1, %2;", |[a, b, _]| a.saturating_sub(b).into()),
        ("vadd.s32.u32.s32 %0, %1.b1, %2.h1;", |[a, b, _]| {
            get_field(a, "u8", 1) + get_field(b, "s16", 1)
        }),
        ("vsub.s32.s32.u32 %0, %1.h0, %2.b3;", |[a, b, _]| {
            get_field(a, "s16", 0) - get_field(b, "u8", 3)
        }),
        ("vabsdiff.s32.s32.s32.add", |[a, b, c]| {
            (get_field(a, "s32", 0) - get_field(b, "s32", 0)).abs() + i128::from(c)
        }),
        ("vmin.s32.s32.s32.min", |all| {
            all.map(|word| get_field(word, "s32", 0)).into_iter().fold(i128::MAX, i128::min)
        }),
        ("vmax.u32.u32.u32.max", |[a, b, c]| a.max(b).max(c).into()),
        ("vshl.u32.u32.u32.clamp.add", |[a, b, c]| (i128::from(a) << b.min(32)) + i128::from(c)),
        ("vshr.u32.u32.u32.clamp.add", |[a, b, c]| ((a >> b.min(32)) + c).into()),
        ("vshl.u32.u32.u32.wrap %0, %1.b2, %2.b0;", |[a, b, _]| get_field(a, "u8", 2) << (b % 32)),
        ("vshr.s32.s32.u32.wrap %0, %1, %2;", |[a, b, _]| get_field(a, "s32", 0) >> (b % 32)),
        ("vset.s32.u32.lt.add", |[a, b, c]| {
            i128::from(get_field(a, "s32", 0) < b.into()) + i128::from(c)
        }),
    ];
    for (code, reference) in scalar {
        add_row(code, Box::new(reference));
    }

    // The opcode, what follows its types, and the result of a lane.
    let simd: [(&str, &str, LaneOperation); 9] = [
        ("vadd", "", |a, b| a + b),
        ("vadd", ".sat", |a, b| a + b),
        ("vsub", ".sat", |a, b| a - b),
        ("vavrg", "", |a, b| (a + b + (a + b).signum()) / 2),
        ("vabsdiff", "", |a, b| (a - b).abs()),
        ("vabsdiff", ".add", |a, b| (a - b).abs()),
        ("vmin", "", i128::min),
        ("vmax", ".add", i128::max),
        ("vset", ".ge", |a, b| (a >= b).into()),
    ];
    for (opcode, suffix, compute_lane) in simd {
        for (lane_count, name) in [(4, "u8"), (4, "s8"), (2, "s16")] {
            let types = format!(".{}32", &name[..1]).repeat(if opcode == "vset" { 2 } else { 3 });
            let reference = move |[a, b, c]: [u64; 3]| {
                (0..lane_count).fold(i128::from(c), |total, lane| {
                    let value = compute_lane(get_field(a, name, lane), get_field(b, name, lane));
                    match suffix {
                        ".add" => total + value,
                        ".sat" => merge(total as u64, 32 / lane_count, lane, saturate(name, value)),
                        _ => merge(total as u64, 32 / lane_count, lane, value),
                    }
                })
            };
            add_row(&format!("{opcode}{lane_count}{types}{suffix}"), Box::new(reference));
        }
    }
    let with_selectors = |[a, b, c]: [u64; 3]| {
        let low = merge(c, 8, 0, get_field(b, "u8", 0) - get_field(a, "u8", 3));
        merge(low as u64, 8, 2, get_field(a, "u8", 1) - get_field(b, "u8", 1))
    };
    add_row("vsub4.u32.u32.u32 %0.b20, %1.b0124, %2.b7563, %3;", Box::new(with_selectors));
    table.run(cx)
}
