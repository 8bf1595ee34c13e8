//! Bit intrinsics, packed integers, and conversions between integers and floats.

use super::table::Table;
use super::values::{F32, ROUNDING_MODES, Round, Value};
use super::{Binary, Unary};
use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: bits, packed_integers, floats_to_integers, integers_to_floats);
}

fn bits(cx: &Context) -> Outcome {
    let mut table = Table::<u32>::new("");
    let signed = |x: u32| i64::from(x as i32);
    let join_words = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
    table.add_exact("__popc(a)", |x| x.a.count_ones());
    table.add_exact("__clz(a)", |x| x.a.leading_zeros());
    table.add_exact("__ffs(a)", |x| (x.a.trailing_zeros() + 1) % 33);
    table.add_exact("__brev(a)", |x| x.a.reverse_bits());
    table.add_exact("__mul24(a, b)", |x| {
        ((x.a << 8) as i32 >> 8).wrapping_mul((x.b << 8) as i32 >> 8)
    });
    table.add_exact("__umul24(a, b)", |x| (x.a & 0xff_ffff).wrapping_mul(x.b & 0xff_ffff));
    table.add_exact("__mulhi(a, b)", move |x| ((signed(x.a) * signed(x.b)) >> 32) as i32);
    table.add_exact("__umulhi(a, b)", |x| ((u64::from(x.a) * u64::from(x.b)) >> 32) as u32);
    for (name, carry) in [("hadd", 0), ("rhadd", 1)] {
        table.add_exact(format!("__{name}(int(a), int(b))"), move |x| {
            ((signed(x.a) + signed(x.b) + carry) >> 1) as i32
        });
        table.add_exact(format!("__u{name}(a, b)"), move |x| {
            ((i64::from(x.a) + i64::from(x.b) + carry) >> 1) as u32
        });
    }
    table.add_exact("__sad(a, b, c)", |x| (x.a as i32).abs_diff(x.b as i32).wrapping_add(x.c));
    table.add_exact("__usad(a, b, c)", |x| x.a.abs_diff(x.b).wrapping_add(x.c));
    for (suffix, get_shift) in [("", (|c| c % 32) as fn(u32) -> u32), ("c", |c| c.min(32))] {
        table.add_exact(format!("__funnelshift_l{suffix}(a, b, c)"), move |x| {
            (join_words(x.a, x.b) << get_shift(x.c) >> 32) as u32
        });
        table.add_exact(format!("__funnelshift_r{suffix}(a, b, c)"), move |x| {
            (join_words(x.a, x.b) >> get_shift(x.c)) as u32
        });
    }
    table.add_exact("__byte_perm(a, b, c & 0x7777)", move |x| {
        u32::from_le_bytes(
            [0, 4, 8, 12].map(|bit_offset| {
                join_words(x.a, x.b).to_le_bytes()[(x.c >> bit_offset & 7) as usize]
            }),
        )
    });
    table.add_exact("__nv_bswap32(a) ^ __nv_bswap16(b)", |x| {
        x.a.swap_bytes() ^ u32::from((x.b as u16).swap_bytes())
    });
    table.add_exact("__fns(a, b % 32, int(c % 7) - 3)", |x| {
        let base = x.b % 32;
        let offset = (x.c % 7) as i32 - 3;
        let candidates: Vec<_> = match offset {
            0 => vec![base],
            1.. => (base..32).collect(),
            _ => (0..=base).rev().collect(),
        };
        let mut set_bits = candidates.into_iter().filter(|index| x.a >> index & 1 == 1);
        set_bits.nth(offset.unsigned_abs().saturating_sub(1) as usize).unwrap_or(u32::MAX)
    });
    table.add_exact("!!__uni_sync(0xffffffff, t > 40)", |x| u8::from(x.t / 32 != 1));
    table.add_exact("(__barrier_sync(0), syncthreads_count(a & 1))", |x| {
        x.block.iter().filter(|a| *a % 2 == 1).count() as u32
    });
    table.add_exact("min(int(a), int(b))", |x| (x.a as i32).min(x.b as i32));
    table.add_exact("umax(a, b) - umin(a, c)", |x| x.a.max(x.b).wrapping_sub(x.a.min(x.c)));
    table.add_exact("__ldg(in + 3 * i) ^ __ldcs(in + 3 * i + 1) ^ __ldcg(in + 3 * i + 2)", |x| {
        x.a ^ x.b ^ x.c
    });
    table.add_exact("(__stcs(result, Word(a)), __threadfence(), __ldcv(result))", |x| x.a);
    table.run(cx)?;

    let mut table = Table::<u64>::new("");
    table.add_exact("__popcll(a)", |x| x.a.count_ones());
    table.add_exact("__clzll(a)", |x| x.a.leading_zeros());
    table.add_exact("__ffsll(a)", |x| (x.a.trailing_zeros() + 1) % 65);
    table.add_exact("__brevll(a)", |x| x.a.reverse_bits());
    table.add_exact("__mul64hi(a, b)", |x| {
        ((i128::from(x.a as i64) * i128::from(x.b as i64)) >> 64) as i64
    });
    table.add_exact("__umul64hi(a, b)", |x| ((u128::from(x.a) * u128::from(x.b)) >> 64) as u64);
    table.add_exact("__nv_bswap64(a)", |x| x.a.swap_bytes());
    add_ordered_atomics(&mut table);
    table.add_exact("llmax(a, b) ^ ullmin(a, b)", |x| {
        (x.a as i64).max(x.b as i64) as u64 ^ x.a.min(x.b)
    });
    table.add_exact("__double2hiint(__longlong_as_double(a))", |x| (x.a >> 32) as u32);
    table.add_exact("__double2loint(__longlong_as_double(a))", |x| x.a as u32);
    table.add_exact("__double_as_longlong(__hiloint2double(a, b))", |x| {
        x.a << 32 | x.b & 0xffff_ffff
    });
    table.add_exact(
        "__float_as_uint(__int_as_float(a)) ^ __float_as_int(__uint_as_float(b))",
        |x| (x.a ^ x.b) as u32,
    );
    table.run(cx)
}

/// Each thread stores `a` in its result, updates it, and loads it again.
fn add_ordered_atomics(table: &mut Table<u64>) {
    let relaxed = "__NV_ATOMIC_RELAXED, __NV_THREAD_SCOPE_DEVICE";
    let make_row = |update: String| {
        format!(
            "[&] {{ __nv_atomic_store_n(result, a, {relaxed}); {update};
            return __nv_atomic_load_n(result, __NV_ATOMIC_ACQUIRE, __NV_THREAD_SCOPE_SYSTEM); }}()"
        )
    };
    let updates: [(&str, Binary<u64>); 6] = [
        ("fetch_add", u64::wrapping_add),
        ("sub", u64::wrapping_sub),
        ("fetch_min", u64::min),
        ("fetch_and", |a, b| a & b),
        ("xor", |a, b| a ^ b),
        ("exchange_n", |_, b| b),
    ];
    for (name, oracle) in updates {
        let update = format!("__nv_atomic_{name}(result, b, {relaxed})");
        table.add_exact(make_row(update), move |x| oracle(x.a, x.b));
    }
    let compare_exchange = format!(
        "T expected = b; __nv_atomic_compare_exchange_n(result, &expected, c, false, __NV_ATOMIC_ACQ_REL, {relaxed})"
    );
    table.add_exact(make_row(compare_exchange), |x| if x.a == x.b { x.c } else { x.a });
    table.add_exact(
        "[&] { auto* pair = (float2*)result; atomicExch(result, 0ull); atomicAdd(pair, make_float2(1, a % 99));
        return atomicAdd(pair, make_float2(0, 0)).y; }()",
        |x| (x.a % 99) as f32,
    );
}

/// The `count` integers in a word.
fn unpack(word: u32, count: u32, is_signed: bool) -> impl Iterator<Item = i64> {
    let bits = 32 / count;
    (0..count).map(move |index| {
        let top = word << (32 - bits * (index + 1));
        if is_signed { i64::from(top as i32 >> (32 - bits)) } else { i64::from(top >> (32 - bits)) }
    })
}

fn add_dpx_intrinsics(table: &mut Table<u32>) {
    for (element_type, count, is_signed) in
        [("s32", 1, true), ("u32", 1, false), ("s16x2", 2, true), ("u16x2", 2, false)]
    {
        let bits = 32 / count;
        let get_elements = move |word: u32| unpack(word, count, is_signed);
        let mut add_row = |expression: String, oracle: fn([i64; 4]) -> i64| {
            table.add_exact(expression, move |x| {
                let operands = get_elements(x.a).zip(get_elements(x.b)).zip(get_elements(x.c));
                let results = operands.map(|((a, b), c)| {
                    let wrapped_sum = get_elements((a + b) as u32).next().unwrap_or(0);
                    oracle([a, b, c, wrapped_sum]).rem_euclid(1 << bits) as u32
                });
                results.zip(0..).map(|(result, index)| result << (bits * index)).sum::<u32>()
            });
        };
        add_row(format!("__vimax3_{element_type}(a, b, c)"), |[a, b, c, _]| a.max(b).max(c));
        add_row(format!("__viaddmin_{element_type}(a, b, c)"), |[_, _, c, sum]| sum.min(c));
        if is_signed {
            add_row(format!("__vimin_{element_type}_relu(a, b)"), |[a, b, ..]| a.min(b).max(0));
            add_row(format!("__viaddmax_{element_type}_relu(a, b, c)"), |[_, _, c, sum]| {
                sum.max(c).max(0)
            });
        }
    }
    table.add_exact("[&] { bool from_a; return __vibmin_u32(a, b, &from_a) ^ from_a; }()", |x| {
        x.a.min(x.b) ^ u32::from(x.a <= x.b)
    });
    table.add_exact(
        "[&] { bool high, low; __vibmax_s16x2(a, b, &high, &low); return 2 * high + low; }()",
        |x| {
            2 * u32::from((x.a >> 16) as i16 >= (x.b >> 16) as i16)
                + u32::from(x.a as i16 >= x.b as i16)
        },
    );
}

fn packed_integers(cx: &Context) -> Outcome {
    type Operation = fn(i64, i64) -> i64;
    let signed_and_unsigned: [(&str, Operation); 11] = [
        ("setgt?", |a, b| (a > b).into()),
        ("setle?", |a, b| (a <= b).into()),
        ("max?", i64::max),
        ("min?", i64::min),
        ("absdiff?", |a, b| (a - b).abs()),
        ("cmpgt?", |a, b| -i64::from(a > b)),
        ("cmpge?", |a, b| -i64::from(a >= b)),
        ("cmplt?", |a, b| -i64::from(a < b)),
        ("cmple?", |a, b| -i64::from(a <= b)),
        ("add?s", |a, b| a + b),
        ("sub?s", |a, b| a - b),
    ];
    let unsigned: [(&str, Operation); 7] = [
        ("setne", |a, b| (a != b).into()),
        ("add", |a, b| a + b),
        ("sub", |a, b| a - b),
        ("cmpeq", |a, b| -i64::from(a == b)),
        ("cmpne", |a, b| -i64::from(a != b)),
        ("avgu", |a, b| (a + b + 1) / 2),
        ("haddu", |a, b| (a + b) / 2),
    ];
    let mut table = Table::<u32>::new("");
    for count in [4, 2] {
        let mut row =
            |expression: String, is_signed: bool, saturates: bool, operation: Operation| {
                let bits = 32 / count;
                let span = 1i64 << (32 / count);
                let lowest = if is_signed { -span / 2 } else { 0 };
                table.add_exact(expression, move |x| {
                    let results = unpack(x.a, count, is_signed)
                        .zip(unpack(x.b, count, is_signed))
                        .map(|(a, b)| operation(a, b));
                    let results = results.map(|result| {
                        if saturates { result.clamp(lowest, lowest + span - 1) } else { result }
                    });
                    results
                        .zip(0..)
                        .map(|(result, index)| (result.rem_euclid(span) as u32) << (bits * index))
                        .sum::<u32>()
                });
            };
        for (name, operation) in signed_and_unsigned {
            for letter in ["s", "u"] {
                row(
                    format!("__v{}{count}(a, b)", name.replace('?', letter)),
                    letter == "s",
                    name.ends_with('s'),
                    operation,
                );
            }
        }
        for (name, operation) in unsigned {
            row(format!("__v{name}{count}(a, b)"), false, false, operation);
        }
        row(format!("__vneg{count}(a)"), true, false, |a, _| -a);
        row(format!("__vabs{count}(a)"), true, false, |a, _| a.abs());
        row(format!("__vnegss{count}(a)"), true, true, |a, _| -a);
        row(format!("__vabsss{count}(a)"), true, true, |a, _| a.abs());
        row(format!("__vavgs{count}(a, b)"), true, false, |a, b| (a + b + (a + b).signum()) / 2);
        for (letter, is_signed) in [("s", true), ("u", false)] {
            table.add_exact(format!("__vsad{letter}{count}(a, b)"), move |x| {
                let pairs = unpack(x.a, count, is_signed).zip(unpack(x.b, count, is_signed));
                pairs.map(|(a, b)| (a - b).abs()).sum::<i64>() as u32
            });
        }
    }
    add_dpx_intrinsics(&mut table);
    for (cast, is_signed) in [("int", true), ("unsigned", false)] {
        for (name, count, skipped) in [("dp4a", 4, 0), ("dp2a_lo", 2, 0), ("dp2a_hi", 2, 2)] {
            table.add_exact(format!("__{name}({cast}(a), {cast}(b), {cast}(c))"), move |x| {
                let products =
                    unpack(x.a, count, is_signed).zip(unpack(x.b, 4, is_signed).skip(skipped));
                x.c.wrapping_add(products.map(|(a, b)| a * b).sum::<i64>() as u32)
            });
        }
    }
    table.run(cx)
}

/// Float-to-integer conversions saturate. The result for NaN depends on the GPU.
pub fn add_integer_conversions<A: Value, R: Value>(table: &mut Table<A>, name: &str) {
    for (suffix, round) in ROUNDING_MODES {
        table.add_exact_where(format!("__{name}_{suffix}(a)"), move |x| {
            (!x.a.as_f64().is_nan()).then(|| R::from_f64_nearest(round.to_integer(x.a.as_f64())))
        });
    }
}

fn floats_to_integers(cx: &Context) -> Outcome {
    fn table<A: Value>() -> Table<A> {
        let mut table = Table::new("");
        add_integer_conversions::<A, i32>(&mut table, &format!("{}2int", A::CPP));
        add_integer_conversions::<A, u32>(&mut table, &format!("{}2uint", A::CPP));
        add_integer_conversions::<A, i64>(&mut table, &format!("{}2ll", A::CPP));
        add_integer_conversions::<A, u64>(&mut table, &format!("{}2ull", A::CPP));
        table
    }
    let mut floats = table::<f32>();
    let mut doubles = table::<f64>();
    floats.add_exact("__float2int_rn(a)", |x| x.a.round_ties_even() as i32);
    for (suffix, round) in ROUNDING_MODES {
        doubles.add_exact(format!("__double2float_{suffix}(a)"), move |x| {
            f32::from_word(F32.encode(x.a, round, false))
        });
    }
    floats.run(cx)?;
    doubles.run(cx)
}

/// `value` with no more than `digits` significant bits.
pub fn round_to_digits(value: i128, digits: u32, round: Round) -> f64 {
    let step = 1i128 << (128 - value.unsigned_abs().leading_zeros()).saturating_sub(digits);
    let quotient = value.div_euclid(step);
    let remainder = value.rem_euclid(step);
    let rounds_up = match round {
        Round::Nearest => 2 * remainder + quotient.rem_euclid(2) > step,
        Round::Zero => value < 0 && remainder > 0,
        Round::Up => remainder > 0,
        Round::Down => false,
    };
    ((quotient + i128::from(rounds_up)) * step) as f64
}

/// The integer types of conversions' names, and how each reads a word.
pub const INTEGERS: [(&str, Unary<u64, i128>); 4] = [
    ("int", |a| (a as i32).into()),
    ("uint", |a| (a as u32).into()),
    ("ll", |a| (a as i64).into()),
    ("ull", i128::from),
];

fn integers_to_floats(cx: &Context) -> Outcome {
    let mut table = Table::<u64>::new("");
    for (name, read) in INTEGERS {
        for (suffix, round) in ROUNDING_MODES {
            table.add_exact(format!("__{name}2float_{suffix}(a)"), move |x| {
                round_to_digits(read(x.a), 24, round) as f32
            });
            if name.ends_with("ll") || round == Round::Nearest {
                table.add_exact(format!("__{name}2double_{suffix}(a)"), move |x| {
                    round_to_digits(read(x.a), 53, round)
                });
            }
        }
    }
    table.run(cx)
}
