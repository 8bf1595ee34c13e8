//! Assertions that end a case with a message.

use std::fmt::Debug;

use corral_core::{Error, ErrorKind};

use crate::case::{Outcome, Stop};

/// Fails the case with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let is_true: bool = $condition;
        if !is_true {
            return Err($crate::case::Stop::failed(format_args!($($message)+)));
        }
    }};
}

pub(crate) use ensure;

#[track_caller]
pub fn assert_equal<T: PartialEq + Debug>(actual: T, expected: T) -> Outcome {
    ensure!(actual == expected, "got {actual:?}, expected {expected:?}");
    Ok(())
}

/// As [`assert_equal`], naming the first element that differs.
#[track_caller]
pub fn assert_slices_eq<T: PartialEq + Debug>(actual: &[T], expected: &[T]) -> Outcome {
    let len = expected.len();
    ensure!(actual.len() == len, "got {} elements, expected {len}", actual.len());
    if actual == expected {
        return Ok(());
    }
    let mut mismatches = (0..len).filter(|index| actual[*index] != expected[*index]);
    let first = mismatches.next().unwrap_or_default();
    Err(Stop::failed(format_args!(
        "element {first} is {:?}, expected {:?} ({} of {len} differ)",
        actual[first],
        expected[first],
        1 + mismatches.count()
    )))
}

/// Asserts that `result` is an error of `kind`, whose message contains each of `words`.
#[track_caller]
pub fn assert_error<T>(
    result: Result<T, Error>,
    kind: ErrorKind,
    words: &[&str],
) -> Outcome<Error> {
    let Err(error) = result else {
        return Err(Stop::failed(format_args!("the call succeeded, expected {kind:?}")));
    };
    if error.kind() != kind
        && let lacks @ Stop::Lacks(_) = Stop::from(error.clone())
    {
        return Err(lacks);
    }
    ensure!(error.kind() == kind, "expected {kind:?}, got {error:?}");
    for word in words {
        ensure!(
            error.to_string().contains(word),
            "the error message does not contain {word:?}: {error}"
        );
    }
    Ok(error)
}

/// Words that differ from their neighbours and from those of another `salt`.
pub fn pattern(len: usize, salt: u32) -> Vec<u32> {
    let word = |index: usize| {
        let mixed = (index as u32 ^ salt.rotate_left(20)).wrapping_add(1).wrapping_mul(0x9e37_79b1);
        (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
    };
    (0..len).map(word).collect()
}

/// As [`pattern`], in bytes.
pub fn byte_pattern(len: usize, salt: u32) -> Vec<u8> {
    let mut bytes = bytemuck::cast_slice(&pattern(len.div_ceil(4), salt)).to_vec();
    bytes.truncate(len);
    bytes
}
