//! Errors that have the vendor's status code first, as cudarc's do, and Corral's explanation beside it.

use corral_gpu::{Error, ErrorKind};

/// Defines an error type over `$status`. The arms give each kind of Corral's its code.
macro_rules! error_type {
    ($(#[$doc:meta])* $name:ident($status:ty) { $($kinds:pat => $code:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(pub $status, corral_gpu::Error);

        impl From<corral_gpu::Error> for $name {
            fn from(error: corral_gpu::Error) -> Self {
                use corral_gpu::ErrorKind::*;
                Self(match error.kind() { $($kinds => <$status>::$code,)+ }, error)
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.0 == other.0
            }
        }

        impl Eq for $name {}

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({:?}): {}", stringify!($name), self.0, self.1)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        impl std::error::Error for $name {}
    };
}

pub(crate) use error_type;

/// Defines one of a vendor's C enumerations.
macro_rules! vendor_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $value:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[allow(non_camel_case_types, missing_docs, reason = "the names are the vendor's")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u32)]
        pub enum $name { $($variant = $value),+ }
    };
}

pub(crate) use vendor_enum;

pub(crate) fn make_invalid_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub(crate) fn make_unsupported_error(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// A size or count that C passes as a signed integer.
pub(crate) fn convert_size<T: TryFrom<i64>>(name: &str, value: impl Into<i64>) -> Result<T, Error> {
    let value = value.into();
    T::try_from(value)
        .map_err(|_| make_invalid_error(format!("{name} is {value}, which is out of range")))
}
