//! The element types of `mma`: their values, and random codes.

use crate::cases::dialect::values::{BF16, E4M3, E5M2, F16, F32, Format, Round};

/// An element type, by its PTX name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Element(pub &'static str);

impl Element {
    pub fn get_bit_width(self) -> usize {
        match self.0 {
            "f64" => 64,
            "f32" | "tf32" | "s32" => 32,
            "f16" | "bf16" => 16,
            "s4" | "u4" => 4,
            "b1" => 1,
            _ => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        self.0 != "f64" && self.get_format().is_none()
    }

    /// The number of elements in a register.
    pub fn get_packing(self) -> usize {
        (32 / self.get_bit_width()).max(1)
    }

    /// The C++ type and the asm constraint of a register.
    pub fn get_register_type(self) -> (&'static str, &'static str) {
        match self.0 {
            "f64" => ("double", "d"),
            "f32" => ("float", "f"),
            _ => ("unsigned", "r"),
        }
    }

    fn get_format(self) -> Option<Format> {
        match self.0 {
            "f32" | "tf32" => Some(F32),
            "f16" => Some(F16),
            "bf16" => Some(BF16),
            "e4m3" => Some(E4M3),
            "e5m2" => Some(E5M2),
            _ => None,
        }
    }

    /// Keeps the bits of `word` that an element has.
    pub fn truncate(self, word: u64) -> u64 {
        word & u64::MAX >> (64 - self.get_bit_width())
    }

    pub fn decode(self, code: u64) -> f64 {
        let unused_bits = 64 - self.get_bit_width();
        match (self.0, self.get_format()) {
            ("tf32", _) => F32.decode(code & !0x1fff),
            (_, Some(format)) => format.decode(code),
            ("f64", _) => f64::from_bits(code),
            ("s4" | "s8" | "s32", _) => ((code << unused_bits).cast_signed() >> unused_bits) as f64,
            _ => code as f64,
        }
    }

    /// The code of a floating-point type that is nearest to `value`.
    pub fn encode(self, value: f64) -> u64 {
        let format = self.get_format();
        format.map_or(value.to_bits(), |format| format.encode(value, Round::Nearest, false))
    }

    /// Any code of an integer type, or a floating-point integer from -4 to 4.
    pub fn draw_exact(self, random: u64) -> u64 {
        if self.is_integer() {
            self.truncate(random)
        } else {
            self.encode((random % 9) as f64 - 4.0)
        }
    }

    /// Any code, including subnormals, infinities and NaN. Types with a wide exponent get none whose
    /// products overflow or underflow.
    pub fn draw_any(self, random: u64) -> u64 {
        let fraction = (random >> 12) as f64 / (1u64 << 51) as f64 - 1.0;
        match (self.0, random % 128) {
            ("bf16" | "tf32" | "f32" | "f64", 0) => self.encode(f64::NAN),
            ("bf16" | "tf32" | "f32" | "f64", 1) => self.encode(f64::INFINITY.copysign(fraction)),
            ("bf16" | "tf32" | "f32" | "f64", other) => {
                self.encode(fraction * 2f64.powi(other as i32 / 2 - 32))
            }
            _ => self.truncate(random),
        }
    }
}
