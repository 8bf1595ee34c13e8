//! The 8-bit floating-point formats: OCP's two, and the "fnuz" two of gfx942.

use std::fmt;

/// An encoding. The "fnuz" formats use the code of −0 as their only NaN.
struct Format {
    mantissa_bits: u32,
    bias: i32,
    /// The code of the largest finite number.
    max_finite_code: u8,
    infinity: Option<u8>,
    nan: u8,
}

const SIGN: u8 = 0x80;

impl Format {
    fn decode(&self, code: u8) -> f32 {
        let magnitude = code & !SIGN;
        let exponent = i32::from(magnitude >> self.mantissa_bits).max(1);
        let significand = i32::from(magnitude) - ((exponent - 1) << self.mantissa_bits);
        let value = match magnitude {
            _ if Some(magnitude) == self.infinity => f32::INFINITY,
            _ if magnitude > self.max_finite_code || code == self.nan => return f32::NAN,
            _ => {
                significand as f32 * power_of_two(exponent - self.bias - self.mantissa_bits as i32)
            }
        };
        if code & SIGN == 0 { value } else { -value }
    }

    fn encode(&self, value: f32) -> u8 {
        if value.is_nan() {
            return self.nan;
        }
        let magnitude = value.abs().min(self.decode(self.max_finite_code));
        let min_exponent = 1 - self.bias;
        let exponent = ((magnitude.to_bits() >> 23) as i32 - 127).max(min_exponent);
        let significand =
            (magnitude * power_of_two(self.mantissa_bits as i32 - exponent)).round_ties_even();
        let code = ((exponent - min_exponent) << self.mantissa_bits) as u8 + significand as u8;
        let has_sign = value.is_sign_negative() && (code != 0 || self.nan != SIGN);
        if has_sign { code | SIGN } else { code }
    }
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}

macro_rules! formats {
    ($($name:ident, $description:literal, $max_value:literal: $format:expr;)+) => {$(
        #[doc = concat!("An 8-bit float: ", $description, ".")]
        ///
        /// ```
        #[doc = concat!("use corral_core::", stringify!($name), " as f8;")]
        ///
        /// assert_eq!(f8::from_f32(1.01).to_f32(), 1.0);
        #[doc = concat!("assert_eq!(f8::from_f32(1e9).to_f32(), ", $max_value, ");")]
        /// ```
        #[derive(Clone, Copy, Default)]
        #[repr(transparent)]
        #[allow(non_camel_case_types, reason = "as f16 and bf16 are named")]
        pub struct $name(u8);

        // SAFETY: it is a byte, and every byte is a value.
        unsafe impl bytemuck::Zeroable for $name {}
        // SAFETY: as above.
        unsafe impl bytemuck::Pod for $name {}

        impl $name {
            /// The nearest value, with ties to even. Anything larger than the largest finite value,
            /// infinity included, becomes that.
            pub fn from_f32(value: f32) -> Self {
                Self($format.encode(value))
            }

            /// Its value, exactly.
            pub fn to_f32(self) -> f32 {
                $format.decode(self.0)
            }
        }

        impl From<$name> for f64 {
            fn from(value: $name) -> Self {
                value.to_f32().into()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    )+};
}

formats! {
    f8e4m3, "OCP's E4M3, which has no infinity", "448.0":
        Format { mantissa_bits: 3, bias: 7, max_finite_code: 0x7e, infinity: None, nan: 0x7f };
    f8e5m2, "OCP's E5M2", "57344.0":
        Format { mantissa_bits: 2, bias: 15, max_finite_code: 0x7b, infinity: Some(0x7c), nan: 0x7f };
    f8e4m3fnuz, "E4M3 as gfx942 has it, with no infinity and no −0", "240.0":
        Format { mantissa_bits: 3, bias: 8, max_finite_code: 0x7f, infinity: None, nan: SIGN };
    f8e5m2fnuz, "E5M2 as gfx942 has it, with no infinity and no −0", "57344.0":
        Format { mantissa_bits: 2, bias: 16, max_finite_code: 0x7f, infinity: None, nan: SIGN };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn e5m2_is_the_upper_byte_of_an_f16() {
        for code in 0..=255u8 {
            let decoded = f8e5m2(code).to_f32();
            let expected = half::f16::from_bits(u16::from(code) << 8);
            assert!(
                decoded.to_bits() == expected.to_f32().to_bits()
                    || (decoded.is_nan() && expected.is_nan())
            );
        }
    }

    #[test]
    fn every_finite_value_returns_and_ties_go_to_even() {
        macro_rules! check {
            ($($name:ident $min_exponent:expr),+) => {$(
                assert_eq!($name(1).to_f32(), 2f32.powi($min_exponent));
                for code in (0..=255).filter(|code| $name(*code).to_f32().is_finite()) {
                    assert_eq!($name::from_f32($name(code).to_f32()).0, code);
                }
                for code in 0..0x7b {
                    let midpoint = ($name(code).to_f32() + $name(code + 1).to_f32()) / 2.0;
                    assert_eq!($name::from_f32(midpoint).0, (code + 1) & !1);
                    assert_eq!($name::from_f32(midpoint.next_down()).0, code);
                }
                assert!($name::from_f32(f32::NAN).to_f32().is_nan());
            )+};
        }
        check!(f8e4m3 - 9, f8e5m2 - 16, f8e4m3fnuz - 10, f8e5m2fnuz - 17);
    }
}
