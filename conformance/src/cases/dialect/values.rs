//! The types that a [`Table`](super::table::Table) works on, and their edge values.

use corral_core::{bf16, f16};

/// A type that Rust and the dialect share.
pub trait Value: Copy + std::fmt::Debug + 'static {
    const CPP: &'static str;
    const IS_FLOAT: bool = false;
    /// Takes the low bits.
    fn from_word(word: u64) -> Self;
    fn word(self) -> u64;
    fn as_f64(self) -> f64;
    fn from_f64_nearest(value: f64) -> Self;
    fn edge_values() -> Vec<Self>;

    /// An integer takes any bits. Half of the floats are in [-8, 8], where math functions are
    /// typically used.
    fn random(word: u64) -> Self {
        let is_small = Self::IS_FLOAT && word.count_ones().is_multiple_of(2);
        let value = if is_small {
            Self::from_f64_nearest(word as i64 as f64 / 2f64.powi(60))
        } else {
            Self::from_word(word)
        };
        // The behaviour of a signalling NaN is unspecified in C.
        if value.as_f64().is_nan() { Self::from_f64_nearest(f64::NAN) } else { value }
    }
}

const EDGE_WORDS: [u64; 18] = [
    0,
    1,
    2,
    31,
    32,
    33,
    0x80_0000,
    0x100_0001,
    0x100_0003,
    0x7f80_ff01,
    0x807f_00ff,
    0x7fff_8000,
    0x7fff_ffff,
    0x8000_0000,
    0x20_0000_0000_0001,
    i64::MAX as u64,
    i64::MIN as u64,
    u64::MAX,
];

/// Ties of the narrow formats, the ends of their ranges, and the ends of the integers' ranges.
fn list_edge_floats() -> Vec<f64> {
    let power = |exponent| 2f64.powi(exponent);
    let ties = [3, 4, 8, 11, 24]
        .into_iter()
        .flat_map(|bits| [1.0 + power(-bits), 1.0 + 3.0 * power(-bits)]);
    // These become ties of f16 and bf16 only when they are first rounded to f32.
    let ties = ties.chain([8, 11].map(|bits| 1.0 + power(-bits) + power(-40)));
    let range_limits = [240.0, 248.0, 448.0, 464.0, 465.0, 57344.0, 61440.0, 65504.0, 65520.0];
    let powers = [-1074, -149, -133, -126, -25, -24, -17, -10, -9, 15, 31, 32, 63, 64].map(power);
    let common = [0.0, 0.5, 1.0, 1.5, 2.5, f64::from(f32::MAX), f64::INFINITY];
    let positive = common.into_iter().chain(ties).chain(range_limits).chain(powers);
    positive.flat_map(|value| [value, -value]).chain([f64::NAN]).collect()
}

macro_rules! integers {
    ($($ty:ty: $unsigned:ty = $cpp:literal),*) => {$(
        impl Value for $ty {
            const CPP: &'static str = $cpp;
            fn from_word(word: u64) -> Self { word as Self }
            fn word(self) -> u64 { (self as $unsigned).into() }
            fn as_f64(self) -> f64 { self as f64 }
            fn from_f64_nearest(value: f64) -> Self { value as Self }
            fn edge_values() -> Vec<Self> { EDGE_WORDS.map(Self::from_word).into() }
        }
    )*};
}

integers!(
    u8: u8 = "unsigned char", i16: u16 = "short", u16: u16 = "unsigned short", i32: u32 = "int",
    u32: u32 = "unsigned", i64: u64 = "long long", u64: u64 = "unsigned long long"
);

macro_rules! floats {
    ($($ty:ty = $cpp:literal, $from_f64_nearest:expr);*) => {$(
        impl Value for $ty {
            const CPP: &'static str = $cpp;
            const IS_FLOAT: bool = true;
            fn from_word(word: u64) -> Self { Self::from_bits(word as _) }
            fn word(self) -> u64 { self.to_bits().into() }
            fn as_f64(self) -> f64 { self.into() }
            fn from_f64_nearest(value: f64) -> Self { $from_f64_nearest(value) }
            fn edge_values() -> Vec<Self> { list_edge_floats().into_iter().map(Self::from_f64_nearest).collect() }
        }
    )*};
}

floats!(
    f32 = "float", |value| value as f32;
    f64 = "double", |value| value;
    f16 = "__half", |value| Self::from_word(F16.encode(value, Round::Nearest, false));
    bf16 = "__nv_bfloat16", |value| Self::from_word(BF16.encode(value, Round::Nearest, false))
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Nearest,
    Zero,
    Up,
    Down,
}

/// With the suffixes that intrinsics have for them.
pub const ROUNDING_MODES: [(&str, Round); 4] =
    [("rn", Round::Nearest), ("rz", Round::Zero), ("ru", Round::Up), ("rd", Round::Down)];

impl Round {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Up => value.ceil(),
            Self::Down => value.floor(),
        }
    }
}

/// A floating-point format, by its specification.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    bits: i32,
    mantissa: i32,
    bias: i32,
    /// The code of the largest finite value.
    max_finite_code: u64,
    has_infinity: bool,
    nan: u64,
}

pub const F32: Format = Format {
    bits: 32,
    mantissa: 23,
    bias: 127,
    max_finite_code: 0x7f7f_ffff,
    has_infinity: true,
    nan: 0x7fff_ffff,
};
pub const F16: Format = Format {
    bits: 16,
    mantissa: 10,
    bias: 15,
    max_finite_code: 0x7bff,
    has_infinity: true,
    nan: 0x7fff,
};
pub const BF16: Format = Format {
    bits: 16,
    mantissa: 7,
    bias: 127,
    max_finite_code: 0x7f7f,
    has_infinity: true,
    nan: 0x7fff,
};
pub const E4M3: Format =
    Format { bits: 8, mantissa: 3, bias: 7, max_finite_code: 0x7e, has_infinity: false, nan: 0x7f };
pub const E5M2: Format =
    Format { bits: 8, mantissa: 2, bias: 15, max_finite_code: 0x7b, has_infinity: true, nan: 0x7f };
pub const E4M3_FNUZ: Format = Format { bias: 8, max_finite_code: 0x7f, nan: 0x80, ..E4M3 };
pub const E5M2_FNUZ: Format =
    Format { bias: 16, max_finite_code: 0x7f, nan: 0x80, has_infinity: false, ..E5M2 };

/// A format of the microscaling specification. It has no NaN, and only saturating encodes apply.
const fn create_finite_format(bits: i32, mantissa: i32, bias: i32) -> Format {
    let max_finite_code = (1 << (bits - 1)) - 1;
    Format { bits, mantissa, bias, max_finite_code, has_infinity: false, nan: u64::MAX }
}
pub const E2M1: Format = create_finite_format(4, 1, 1);
pub const E2M3: Format = create_finite_format(6, 3, 1);
pub const E3M2: Format = create_finite_format(6, 2, 3);

impl Format {
    fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    /// The value of a code without a sign, as if every code were finite.
    fn magnitude(self, code: u64) -> f64 {
        let exponent = (code >> self.mantissa) as i32;
        let fraction = code % (1 << self.mantissa);
        let steps = fraction + if exponent > 0 { 1 << self.mantissa } else { 0 };
        steps as f64 * 2f64.powi(exponent.max(1) - self.bias - self.mantissa)
    }

    pub fn decode(self, code: u64) -> f64 {
        let magnitude = match code % self.sign() {
            _ if code == self.nan => f64::NAN,
            finite if finite <= self.max_finite_code => self.magnitude(finite),
            next if next == self.max_finite_code + 1 && self.has_infinity => f64::INFINITY,
            _ => f64::NAN,
        };
        if code >= self.sign() { -magnitude } else { magnitude }
    }

    /// Searches for the codes on either side of `value`.
    pub fn encode(self, value: f64, round: Round, saturates: bool) -> u64 {
        let size = value.abs();
        let is_negative = value.is_sign_negative();
        let is_at_most_value =
            |code: u64| code <= self.max_finite_code + 1 && self.magnitude(code) <= size;
        let below = (0..self.bits).rev().fold(0, |code, bit| {
            if is_at_most_value(code | 1 << bit) { code | 1 << bit } else { code }
        });
        let low = self.magnitude(below);
        let high = self.magnitude(below + 1);
        let is_away = round == if is_negative { Round::Down } else { Round::Up };
        let rounds_up = match round {
            Round::Nearest => {
                size - low > high - size || size - low == high - size && below % 2 == 1
            }
            _ => is_away && size > low,
        };
        let code = below + u64::from(rounds_up);
        let overflows = !saturates && (is_away || round == Round::Nearest || value.is_infinite());
        let code = code.min(self.max_finite_code + u64::from(overflows));
        match code {
            _ if value.is_nan() || code > self.max_finite_code && !self.has_infinity => self.nan,
            0 if self.nan == self.sign() => 0,
            _ => code + if is_negative { self.sign() } else { 0 },
        }
    }
}
