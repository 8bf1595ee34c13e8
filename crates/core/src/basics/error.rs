//! The one error type.

use std::fmt;
use std::sync::Arc;

/// The result of a Corral call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in a form that can be matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No such device, or its driver or libraries are missing.
    NoDevice,
    /// An argument is invalid: a shape, a type, a kernel parameter or a malformed image.
    InvalidArgument,
    /// A view or an operand reaches past the end of its buffer.
    OutOfRange,
    /// A buffer, kernel, event or graph belongs to another device.
    WrongDevice,
    /// Device memory, host memory or a pool's limit is exhausted. The device still works.
    OutOfMemory,
    /// A stated limit of Corral or of the device would be exceeded.
    LimitExceeded,
    /// Kernel source did not compile. The message holds the compiler's log.
    Compile,
    /// A module has no kernel of that name.
    NotFound,
    /// This backend, device or installation cannot do that.
    Unsupported,
    /// The host holds a conflicting guard on the memory, foreign code has it, the device still has
    /// handles, or a collective is waiting for other ranks.
    Busy,
    /// The call is not allowed while recording a graph, or the recording has ended.
    Capture,
    /// A host callback panicked, or called into the device.
    Callback,
    /// The timeout elapsed before the work completed.
    Timeout,
    /// A communicator was aborted, here or on another rank. Its devices still work.
    Aborted,
    /// The device failed permanently. Every later call on it returns the same error.
    DeviceLost,
    /// This process was forked from one that had opened a device or started a trace.
    Forked,
    /// The mock found a bug in the program: a race, an overrun, a missing barrier.
    Finding,
    /// Any other failure of a driver or a vendor library.
    Driver,
}

/// A failed call into a vendor library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VendorError {
    /// The function that failed, such as `hipMalloc`.
    pub call: &'static str,
    /// The status that it returned.
    pub code: i64,
    /// The vendor's description of that status.
    pub message: String,
}

/// An error with a [kind](Self::kind), a message that names the offending values and, where a
/// vendor library failed, [its call, code and message](Self::vendor).
///
/// ```
/// use corral_core::{Error, ErrorKind};
///
/// let error = Error::from_vendor(ErrorKind::OutOfMemory, "hipMalloc", 2, "out of memory")
///     .context("allocating 4096 bytes");
/// assert_eq!(error.kind(), ErrorKind::OutOfMemory);
/// assert_eq!(error.vendor().map(|vendor| vendor.code), Some(2));
/// assert_eq!(error.to_string(), "allocating 4096 bytes: hipMalloc returned 2 (out of memory)");
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    vendor: Option<VendorError>,
    is_unimplemented: bool,
}

impl Error {
    /// An error that does not come from a vendor library.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            message: message.into(),
            vendor: None,
            is_unimplemented: false,
        }))
    }

    /// The failure of the vendor function `call`.
    #[cold]
    pub fn from_vendor(
        kind: ErrorKind,
        call: &'static str,
        code: i64,
        message: impl Into<String>,
    ) -> Self {
        let vendor = VendorError { call, code, message: message.into() };
        let message = format!("{call} returned {code} ({})", vendor.message);
        Self(Arc::new(Details { kind, message, vendor: Some(vendor), is_unimplemented: false }))
    }

    /// An [`ErrorKind::Unsupported`] error for `feature`.
    #[cold]
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("not supported on this device: {feature}"))
    }

    /// Marks an [`ErrorKind::Unsupported`] error as [unimplemented](Self::is_unimplemented).
    #[cold]
    #[must_use]
    pub fn into_unimplemented(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_unimplemented = true;
        self
    }

    /// Whether the backend lacks the whole feature, for any arguments, and no `Capability` reports
    /// that. The conformance suite skips a case on such an error, and fails it on any other.
    pub fn is_unimplemented(&self) -> bool {
        self.0.kind == ErrorKind::Unsupported && self.0.is_unimplemented
    }

    /// Puts `context` before the message, keeping the kind and the vendor's details.
    #[cold]
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{context}: {}", details.message);
        self
    }

    /// The same error, with `message` as its message.
    pub(crate) fn with_message(mut self, message: String) -> Self {
        Arc::make_mut(&mut self.0).message = message;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The vendor call behind this error, if there was one.
    pub fn vendor(&self) -> Option<&VendorError> {
        self.0.vendor.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `unwrap` and `main` print this form, so a compiler's log must keep its lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

/// Builds an [`Error`] of the named kind from a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            return Err($crate::basics::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};
