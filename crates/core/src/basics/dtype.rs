//! Element types that can be chosen at run time.

use std::fmt;

use bytemuck::Pod;
use half::{bf16, f16};

use super::{f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz};

/// A Rust type that has a [`DType`]. Sealed.
pub trait Element: Pod + Send + Sync + sealed::Sealed {
    /// This type's run-time name.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! dtypes {
    ($($variant:ident $ty:ident),+) => {
        /// An element type as a value.
        ///
        /// ```
        /// use corral_core::{DType, Element, bf16};
        ///
        /// assert_eq!(bf16::DTYPE, DType::BF16);
        /// assert_eq!(DType::BF16.size(), 2);
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($ty), "`")] $variant),+
        }

        impl DType {
            /// The size of one element in bytes.
            pub const fn size(self) -> usize {
                match self {
                    $(Self::$variant => size_of::<$ty>()),+
                }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => stringify!($ty)),+
                })
            }
        }

        $(
            impl sealed::Sealed for $ty {}
            impl Element for $ty {
                const DTYPE: DType = DType::$variant;
            }
        )+
    };
}

dtypes!(
    U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64,
    F16 f16, BF16 bf16, F32 f32, F64 f64,
    F8E4M3 f8e4m3, F8E5M2 f8e5m2, F8E4M3Fnuz f8e4m3fnuz, F8E5M2Fnuz f8e5m2fnuz
);

impl DType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64) || self.is_fp8()
    }

    /// Whether it is f32 or a narrower float.
    pub(crate) const fn is_computed_in_f32(self) -> bool {
        self.is_float() && self.size() <= 4
    }

    pub(crate) const fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub(crate) const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | Self::F8E4M3Fnuz | Self::F8E5M2Fnuz)
    }
}
