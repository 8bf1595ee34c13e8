//! PTX's types, and their C++ counterparts in `include/corral/ptx/base.h`.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Predicate,
    /// Unsigned integers, and untyped bits.
    Unsigned,
    Signed,
    /// Floating-point numbers, alone or packed.
    Float,
    PackedInteger,
}

/// Displays as the qualified C++ type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    /// The PTX name, without its dot.
    pub name: &'static str,
    /// The width of a register that holds it, which is 1 for a predicate.
    pub bits: u32,
    pub class: Class,
}

impl Type {
    pub const PRED: Self = Self::new("pred", 1, Class::Predicate);
    pub const U16: Self = Self::new("u16", 16, Class::Unsigned);
    pub const U32: Self = Self::new("u32", 32, Class::Unsigned);
    pub const U64: Self = Self::new("u64", 64, Class::Unsigned);
    pub const S32: Self = Self::new("s32", 32, Class::Signed);
    pub const S64: Self = Self::new("s64", 64, Class::Signed);
    pub const F32: Self = Self::new("f32", 32, Class::Float);
    pub const F64: Self = Self::new("f64", 64, Class::Float);

    const ALL: &[Self] = &[
        Self::PRED,
        Self::new("b8", 8, Class::Unsigned),
        Self::new("b16", 16, Class::Unsigned),
        Self::new("b32", 32, Class::Unsigned),
        Self::new("b64", 64, Class::Unsigned),
        Self::new("b128", 128, Class::Unsigned),
        Self::new("u8", 8, Class::Unsigned),
        Self::U16,
        Self::U32,
        Self::U64,
        Self::new("s8", 8, Class::Signed),
        Self::new("s16", 16, Class::Signed),
        Self::S32,
        Self::S64,
        Self::new("u16x2", 32, Class::PackedInteger),
        Self::new("s16x2", 32, Class::PackedInteger),
        Self::new("f16", 16, Class::Float),
        Self::new("bf16", 16, Class::Float),
        Self::new("f16x2", 32, Class::Float),
        Self::new("bf16x2", 32, Class::Float),
        Self::new("e4m3x2", 16, Class::Float),
        Self::new("e5m2x2", 16, Class::Float),
        Self::new("tf32", 32, Class::Float),
        Self::F32,
        Self::F64,
    ];

    const fn new(name: &'static str, bits: u32, class: Class) -> Self {
        Self { name, bits, class }
    }

    pub fn find(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|known| known.name == name).copied()
    }

    /// The type of a register's C++ variable: `pred`, or untyped bits.
    pub fn of_register(bits: u32) -> Self {
        Self::ALL.iter().find(|known| known.bits == bits).copied().unwrap_or(Self::U64)
    }

    pub fn is_packed(self) -> bool {
        self.name.ends_with("x2")
    }

    /// Returns `emit(sources)` for a scalar type. For a packed type, `sources` are pairs, and the
    /// result is the pair of what `emit` makes of their halves.
    pub fn map_elements(self, sources: &[String], emit: impl Fn(&[String]) -> String) -> String {
        if !self.is_packed() {
            return emit(sources);
        }
        let [low, high] = [0, 1].map(|half| {
            emit(&Vec::from_iter(sources.iter().map(|source| format!("{source}[{half}]"))))
        });
        format!("{self}{{{{{low}, {high}}}}}")
    }
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "__ptx::{}", self.name)
    }
}
