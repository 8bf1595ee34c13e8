//! Integer, bit and predicate instructions.

use super::{format_predicates, format_statement, require_compute_capability};
use crate::cases::dialect::table::Table;
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: integer_arithmetic, bit_operations);
}

/// Takes one element of each packed source.
pub type LaneOperation = fn(i128, i128) -> i128;

/// An integer type such as `s32`.
#[derive(Clone, Copy)]
pub struct Integer {
    pub bits: u32,
    pub is_signed: bool,
}

impl Integer {
    pub fn parse(name: &str) -> Self {
        Self { bits: name[1..].parse().unwrap_or(32), is_signed: name.starts_with('s') }
    }

    /// Returns the value of the low bits of `word`.
    pub fn extend(self, word: u64) -> i128 {
        let value = i128::from(self.truncate(word.into()));
        if self.is_signed && value >> (self.bits - 1) == 1 {
            value - (1 << self.bits)
        } else {
            value
        }
    }

    pub fn truncate(self, value: i128) -> u64 {
        value.rem_euclid(1 << self.bits) as u64
    }

    pub fn clamp(self, value: i128) -> i128 {
        let lowest = if self.is_signed { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(lowest, lowest + (1 << self.bits) - 1)
    }

    pub fn get_constraint(self) -> char {
        match self.bits {
            ..=16 => 'h',
            32 => 'r',
            _ => 'l',
        }
    }
}

const S32: Integer = Integer { bits: 32, is_signed: true };

/// Takes the type and the values of the sources.
type Reference = fn(Integer, [i128; 3]) -> i128;

/// An instruction without its type, its types, its operands, and its reference. An operand is `T`
/// for the type, `W` for twice its width, `U` for u32, and `N` for a bit count below 70.
type Row = (&'static str, &'static str, &'static str, Reference);

fn add_rows(table: &mut Table<u64>, rows: &[Row]) {
    for &(name, types, signature, reference) in rows {
        for type_name in types.split(' ') {
            let main = Integer::parse(type_name);
            let operand_types = Vec::from_iter(signature.chars().map(|letter| match letter {
                'T' => main,
                'W' => Integer { bits: 2 * main.bits, ..main },
                _ => Integer::parse("u32"),
            }));
            let moduli = [1, 2, 3].map(|index| signature.get(index..=index) == Some("N"));
            let sources = [0, 1, 2].map(|index| {
                format!("{}{}", ["a", "b", "c"][index], if moduli[index] { " % 70" } else { "" })
            });
            let constraints: String =
                operand_types.iter().map(|each| each.get_constraint()).collect();
            let sources = sources.each_ref().map(String::as_str);
            let expression =
                format_statement(&format!("{name}.{type_name}"), &constraints, &sources);
            table.add_exact(expression, move |x| {
                let values = [0, 1, 2].map(|index| {
                    let word = [x.a, x.b, x.c][index];
                    let word = if moduli[index] { word % 70 } else { word };
                    operand_types.get(index + 1).map_or(0, |each| each.extend(word))
                });
                operand_types[0].truncate(reference(main, values))
            });
        }
    }
}

fn multiply_high(integer: Integer, a: i128, b: i128) -> i128 {
    a.wrapping_mul(b) >> integer.bits
}

fn multiply_24(integer: Integer, a: i128, b: i128) -> i128 {
    let narrow = Integer { bits: 24, ..integer };
    narrow.extend(a as u64) * narrow.extend(b as u64)
}

fn integer_arithmetic(cx: &Context) -> Outcome {
    require_compute_capability(cx, 90)?;
    const ALL: &str = "u16 s16 u32 s32 u64 s64";
    const SOME: &str = "u16 s32 u64";
    let mut table = Table::new("");
    let rows: &[Row] = &[
        ("add", SOME, "TTT", |_, [a, b, _]| a + b),
        ("sub", SOME, "TTT", |_, [a, b, _]| a - b),
        ("add.sat", "s32", "TTT", |_, [a, b, _]| S32.clamp(a + b)),
        ("sub.sat", "s32", "TTT", |_, [a, b, _]| S32.clamp(a - b)),
        ("mul.lo", SOME, "TTT", |_, [a, b, _]| a.wrapping_mul(b)),
        ("mul.hi", ALL, "TTT", |t, [a, b, _]| multiply_high(t, a, b)),
        ("mul.wide", "u16 s16 u32 s32", "WTT", |_, [a, b, _]| a * b),
        ("mad.lo", SOME, "TTTT", |_, [a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        ("mad.hi", SOME, "TTTT", |t, [a, b, c]| multiply_high(t, a, b) + c),
        ("mad.hi.sat", "s32", "TTTT", |t, [a, b, c]| S32.clamp(multiply_high(t, a, b) + c)),
        ("mad.wide", "s16 u32 s32", "WTTW", |_, [a, b, c]| a * b + c),
        ("mul24.lo", "u32 s32", "TTT", |t, [a, b, _]| multiply_24(t, a, b)),
        ("mul24.hi", "u32 s32", "TTT", |t, [a, b, _]| multiply_24(t, a, b) >> 16),
        ("mad24.lo", "s32", "TTTT", |t, [a, b, c]| multiply_24(t, a, b) + c),
        ("mad24.hi", "u32", "TTTT", |t, [a, b, c]| (multiply_24(t, a, b) >> 16) + c),
        ("mad24.hi.sat", "s32", "TTTT", |t, [a, b, c]| S32.clamp((multiply_24(t, a, b) >> 16) + c)),
        ("sad", "s16 u32 s32 s64", "TTTT", |_, [a, b, c]| (a - b).abs() + c),
        ("abs", "s16 s32 s64", "TT", |_, [a, ..]| a.abs()),
        ("neg", "s16 s32 s64", "TT", |_, [a, ..]| -a),
        ("min", SOME, "TTT", |_, [a, b, _]| a.min(b)),
        ("max", "s16 u32 s64", "TTT", |_, [a, b, _]| a.max(b)),
        ("min.relu", "s32", "TTT", |_, [a, b, _]| a.min(b).max(0)),
        ("max.relu", "s32", "TTT", |_, [a, b, _]| a.max(b).max(0)),
    ];
    add_rows(&mut table, rows);
    for name in ["s16", "u32", "s32", "u64"] {
        let integer = Integer::parse(name);
        let constraints = integer.get_constraint().to_string().repeat(3);
        for (opcode, reference) in
            [("div", i128::div_euclid as fn(_, _) -> _), ("rem", i128::rem_euclid)]
        {
            let statement =
                format_statement(&format!("{opcode}.{name}"), &constraints, &["a", "b | 1"]);
            table.add_exact(statement, move |x| {
                let a = integer.extend(x.a);
                let b = integer.extend(x.b | 1);
                let sign = if opcode == "div" { a.signum() * b.signum() } else { a.signum() };
                integer.truncate(sign * reference(a.abs(), b.abs()))
            });
        }
    }
    let packed: [(&str, &str, LaneOperation); 3] = [
        ("add.s16x2", "s16", |a, b| a + b),
        ("min.u16x2", "u16", i128::min),
        ("max.relu.s16x2", "s16", |a, b| a.max(b).max(0)),
    ];
    for (name, half, reference) in packed {
        let half = Integer::parse(half);
        table.add_exact(format_statement(name, "rrr", &["a", "b"]), move |x| {
            let compute = |a, b| half.truncate(reference(half.extend(a), half.extend(b)));
            compute(x.a, x.b) | compute(x.a >> 16, x.b >> 16) << 16
        });
    }
    add_dot_products(&mut table);
    add_carry_chains(&mut table);
    add_comparisons(&mut table);
    table.run(cx)
}

fn add_dot_products(table: &mut Table<u64>) {
    for (name, bits, first_byte) in [("dp4a", 8, 0), ("dp2a.lo", 16, 0), ("dp2a.hi", 16, 2)] {
        for (a_type, b_type) in [("u32", "u32"), ("s32", "s32"), ("u32", "s32"), ("s32", "u32")] {
            let a_field = Integer { bits, ..Integer::parse(a_type) };
            let b_field = Integer { bits: 8, ..Integer::parse(b_type) };
            let code = format!("{name}.{a_type}.{b_type}");
            table.add_exact(format_statement(&code, "rrrr", &["a", "b", "c"]), move |x| {
                let products = (0..32 / bits).map(|index| {
                    a_field.extend(x.a >> (bits * index))
                        * b_field.extend(x.b >> (8 * (first_byte + index)))
                });
                S32.truncate(products.sum::<i128>() + i128::from(x.c))
            });
        }
    }
}

/// Each row runs an instruction between one that sets the flag and one that reads it.
fn add_carry_chains(table: &mut Table<u64>) {
    // The first term and the second, whose sum is the result without the carry.
    type Terms = fn(Integer, [i128; 3]) -> [i128; 2];
    let forms: [(&str, &str, Terms); 4] = [
        ("add", "", |_, [a, b, _]| [a, b]),
        ("sub", "", |_, [a, b, _]| [a, !b]),
        ("mad", ".lo", |_, [a, b, c]| [a.wrapping_mul(b), c]),
        ("mad", ".hi", |t, [a, b, c]| [multiply_high(t, a, b), c]),
    ];
    for (opcode, half, get_terms) in forms {
        for (name, chained) in [("u32", ""), ("u32", "c"), ("s32", "c"), ("u64", "c")] {
            let integer = Integer::parse(name);
            let is_subtraction = opcode == "sub";
            let chain = if is_subtraction { "sub" } else { "add" };
            let sources = if opcode == "mad" { "%1, %2, %3" } else { "%1, %2" };
            let code = format!(
                "{{ .reg .{name} x; {chain}.cc.{name} x, %3, %1; \
                 {opcode}{chained}{half}.cc.{name} x, {sources}; {chain}c.{name} %0, x, x; \
                 xor.b{0} %0, %0, x; }}",
                integer.bits
            );
            let constraints = integer.get_constraint().to_string().repeat(4);
            table.add_exact(format_statement(&code, &constraints, &["a", "b", "c"]), move |x| {
                // A subtraction adds the complement, and its carry is the inverse of its borrow.
                let add = |[first, second]: [i128; 2], carry: bool| {
                    let terms = [first, second].map(|term| i128::from(integer.truncate(term)));
                    let sum = terms[0] + terms[1] + i128::from(carry);
                    (sum, sum >> integer.bits == 1)
                };
                let chain =
                    |a: i128, b: i128, carry| add([a, if is_subtraction { !b } else { b }], carry);
                let values = [x.a, x.b, x.c].map(|word| integer.extend(word));
                let (_, carry) = chain(values[2], values[0], is_subtraction);
                let carry = if chained.is_empty() { is_subtraction } else { carry };
                let (result, carry) = add(get_terms(integer, values), carry);
                integer.truncate(chain(result, result, carry).0 ^ result)
            });
        }
    }
    let mixed = |code| format_statement(code, "rrr", &["a", "b"]);
    table.add_exact(mixed("sub.cc.u32 %0, %1, %2; addc.u32 %0, 0, 0;"), |x| {
        u32::from(x.a as u32 >= x.b as u32)
    });
    table.add_exact(mixed("add.cc.u32 %0, %1, %2; subc.u32 %0, 1, 0;"), |x| {
        u32::from((x.a as u32).overflowing_add(x.b as u32).1)
    });
}

fn add_comparisons(table: &mut Table<u64>) {
    type Comparison = fn(&i128, &i128) -> bool;
    let comparisons: [(&str, &str, Comparison); 10] = [
        ("eq", "b16", i128::eq),
        ("ne", "b64", i128::ne),
        ("lt", "s16", i128::lt),
        ("le", "s32", i128::le),
        ("gt", "s64", i128::gt),
        ("ge", "u32", i128::ge),
        ("lo", "u16", i128::lt),
        ("ls", "u32", i128::le),
        ("hi", "u64", i128::gt),
        ("hs", "u32", i128::ge),
    ];
    for (operator, name, compare) in comparisons {
        let integer = Integer::parse(name);
        let constraints = format!("r{0}{0}", integer.get_constraint());
        let code = format_predicates(&format!("setp.{operator}.{name} p|q, %1, %2;"));
        table.add_exact(format_statement(&code, &constraints, &["a", "b"]), move |x| {
            2 - u32::from(compare(&integer.extend(x.a), &integer.extend(x.b)))
        });
    }
    let format_row = |code: &str| format_statement(code, "rrrr", &["a", "b", "c"]);
    type Combination = fn(bool, bool) -> bool;
    let combinations: [(&str, Combination); 3] =
        [("and", |a, b| a & b), ("or", |a, b| a | b), ("xor", |a, b| a ^ b)];
    for (name, combine) in combinations {
        let code = format!("setp.lt.s32 p, %3, 0; setp.lt.{name}.u32 p|q, %1, %2, !p;");
        table.add_exact(format_row(&format_predicates(&code)), move |x| {
            let is_less = (x.a as u32) < x.b as u32;
            let other = x.c as i32 >= 0;
            u32::from(combine(is_less, other)) + 2 * u32::from(combine(!is_less, other))
        });
        let code = format!(
            "setp.lt.s32 p, %1, 0; setp.lt.s32 q, %2, 0; {name}.pred p, p, q; not.pred q, q;"
        );
        table.add_exact(format_row(&format_predicates(&code)), move |x| {
            u32::from(combine((x.a as i32) < 0, (x.b as i32) < 0)) + 2 * u32::from(x.b as i32 >= 0)
        });
    }
    table.add_exact(format_row("set.lt.s32.s32 %0, %1, %2;"), |x| {
        -i32::from((x.a as i32) < x.b as i32)
    });
    table.add_exact(format_statement("set.hs.f32.u64", "fll", &["a", "b"]), |x| {
        f32::from(x.a >= x.b)
    });
    table.add_exact(format_row("slct.u32.s32"), |x| if x.c as i32 >= 0 { x.a } else { x.b } as u32);
}

fn get_bit(value: i128, index: i128) -> i128 {
    value >> index.min(127) & 1
}

/// Returns the value whose bit `index` is `compute_bit(index)`.
fn collect_bits(integer: Integer, compute_bit: impl Fn(i128) -> i128) -> i128 {
    (0..integer.bits.into()).map(|index| compute_bit(index) << index).sum()
}

fn extract_field(integer: Integer, [a, start, length]: [i128; 3]) -> i128 {
    let (start, length) = (start & 0xff, length & 0xff);
    let top = i128::from(integer.bits) - 1;
    let sign =
        if integer.is_signed && length > 0 { get_bit(a, top.min(start + length - 1)) } else { 0 };
    collect_bits(integer, |index| {
        if index < length && start + index <= top { get_bit(a, start + index) } else { sign }
    })
}

fn find_top_bit(a: i128) -> i128 {
    (if a < 0 { !a } else { a }).checked_ilog2().map_or(-1, i128::from)
}

/// `select` gives the index of the source byte for each byte of the result.
fn permute([a, b, c]: [i128; 3], select: fn(i128, i128) -> i128) -> i128 {
    (0..4).map(|byte| ((b << 32 | a) >> (8 * select(c & 3, byte)) & 0xff) << (8 * byte)).sum()
}

fn bit_operations(cx: &Context) -> Outcome {
    require_compute_capability(cx, 70)?;
    const BITS: &str = "b16 b32 b64";
    const LONG: &str = "u32 s32 u64 s64";
    let mut table = Table::new("");
    let rows: &[Row] = &[
        ("and", BITS, "TTT", |_, [a, b, _]| a & b),
        ("or", "b32", "TTT", |_, [a, b, _]| a | b),
        ("xor", "b64", "TTT", |_, [a, b, _]| a ^ b),
        ("not", BITS, "TT", |_, [a, ..]| !a),
        ("cnot", "b16 b64", "TT", |_, [a, ..]| (a == 0).into()),
        ("shl", BITS, "TTN", |_, [a, b, _]| a << b),
        ("shr", "b16 s16 u32 s32 u64 s64", "TTN", |_, [a, b, _]| a >> b),
        ("shr", "s32", "TTU", |_, [a, b, _]| a >> b.min(32)),
        ("shf.l.wrap", "b32", "TTTU", |_, [a, b, c]| (b << 32 | a) << (c % 32) >> 32),
        ("shf.r.wrap", "b32", "TTTU", |_, [a, b, c]| (b << 32 | a) >> (c % 32)),
        ("shf.l.clamp", "b32", "TTTU", |_, [a, b, c]| (b << 32 | a) << c.min(32) >> 32),
        ("shf.r.clamp", "b32", "TTTN", |_, [a, b, c]| (b << 32 | a) >> c.min(32)),
        ("popc", "b32 b64", "UT", |_, [a, ..]| a.count_ones().into()),
        ("clz", "b32 b64", "UT", |t, [a, ..]| (a.leading_zeros() + t.bits - 128).into()),
        ("brev", "b32 b64", "TT", |t, [a, ..]| a.reverse_bits() >> (128 - t.bits)),
        ("bfind", LONG, "UT", |_, [a, ..]| find_top_bit(a)),
        ("bfind.shiftamt", "u32 s64", "UT", |t, [a, ..]| match find_top_bit(a) {
            -1 => -1,
            index => i128::from(t.bits) - 1 - index,
        }),
        ("bfe", LONG, "TTNN", extract_field),
        ("bfe", "s32", "TTUU", extract_field),
        ("szext.wrap", "u32 s32", "TTN", |t, [a, b, _]| extract_field(t, [a, 0, b % 32])),
        ("szext.clamp", "s32", "TTU", |t, [a, b, _]| extract_field(t, [a, 0, b.min(32)])),
        ("bmsk.wrap", "b32", "TNN", |_, [a, b, _]| ((1 << (b % 32)) - 1) << (a % 32)),
        ("bmsk.clamp", "b32", "TNN", |_, [a, b, _]| ((1 << b.min(32)) - 1) << a.min(32)),
        ("prmt", "b32", "TTTT", |_, [a, b, c]| {
            let compute_byte = |selector: i128| {
                let byte = (b << 32 | a) >> (8 * (selector & 7)) & 0xff;
                if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }
            };
            (0..4).map(|index| compute_byte(c >> (4 * index)) << (8 * index)).sum()
        }),
        ("prmt.f4e", "b32", "TTTT", |_, all| permute(all, |mode, byte| mode + byte)),
        ("prmt.b4e", "b32", "TTTT", |_, all| permute(all, |mode, byte| (mode - byte) & 7)),
        ("prmt.rc8", "b32", "TTTT", |_, all| permute(all, |mode, _| mode)),
        ("prmt.ecl", "b32", "TTTT", |_, all| permute(all, i128::max)),
        ("prmt.ecr", "b32", "TTTT", |_, all| permute(all, i128::min)),
        ("prmt.rc16", "b32", "TTTT", |_, all| permute(all, |mode, byte| mode % 2 * 2 + byte % 2)),
    ];
    add_rows(&mut table, rows);
    for (name, constraints) in [("b32", "rrrrr"), ("b64", "lllrr")] {
        let integer = Integer::parse(name);
        let sources = ["a", "b", "c % 70", "c / 70 % 70"];
        table.add_exact(
            format_statement(&format!("bfi.{name}"), constraints, &sources),
            move |x| {
                let start = i128::from(x.c % 70);
                let field = start..start + i128::from(x.c / 70 % 70);
                integer.truncate(collect_bits(integer, |index| match field.contains(&index) {
                    true => get_bit(x.a.into(), index - start),
                    false => get_bit(x.b.into(), index),
                }))
            },
        );
    }
    for truth_table in [0x1b, 0x96, 0xe8, 0xea] {
        let code = format!("lop3.b32 %0, %1, %2, %3, {truth_table};");
        table.add_exact(format_statement(&code, "rrrr", &["a", "b", "c"]), move |x| {
            let get_row = |index| {
                [x.a, x.b, x.c].iter().fold(0, |row, &word| 2 * row + get_bit(word.into(), index))
            };
            S32.truncate(collect_bits(S32, |index| get_bit(truth_table, get_row(index))))
        });
    }
    table.add_exact(format_statement("fns.b32", "rrrr", &["a", "b % 32", "c % 17 - 8"]), |x| {
        let base = (x.b % 32) as u32;
        let offset = (x.c % 17) as i32 - 8;
        let indices = match offset {
            ..0 => Vec::from_iter((0..=base).rev()),
            0 => vec![base],
            _ => Vec::from_iter(base..32),
        };
        let mut set_bits = indices.into_iter().filter(|index| x.a >> index & 1 == 1);
        set_bits.nth(offset.unsigned_abs().saturating_sub(1) as usize).unwrap_or(u32::MAX)
    });
    table.run(cx)
}
