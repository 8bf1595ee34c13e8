//! What the `blas`, `dnn` and `ops` groups share: device operands, their formats, and assertions.

pub mod extents;
mod format;
mod operands;

use std::fmt::Debug;

use corral_core::{ErrorKind, Result};

pub use self::format::{BF16, F16, F32, Format, Order};
pub use self::operands::{Access, Operand, Operands};
use crate::case::{Body, Case, Mode, Outcome, Stop};
use crate::check::{assert_error, ensure};
use crate::context::{Context, Devices};
use crate::options::Settings;

/// The roundoff of TF32, on devices that convert to it by truncation.
pub const TF32_ROUNDOFF: f64 = 1.0 / 1024.0;

/// Appends a fixed input to a failure's message, as `for_all` does for generated inputs.
pub fn with_input_context(input: impl Debug, outcome: Outcome) -> Outcome {
    outcome.map_err(|stop| match stop {
        Stop::Failed(failure) => Stop::Failed(format!("{failure}\n\nThe input:\n{input:?}")),
        unsupported => unsupported,
    })
}

/// Runs `check` on each fixed input, and names the input that fails.
pub fn check_each<T: Debug>(
    inputs: impl IntoIterator<Item = T>,
    check: impl Fn(&T) -> Outcome,
) -> Outcome {
    inputs.into_iter().try_for_each(|input| with_input_context(&input, check(&input)))
}

/// The call failed with `kind`, and its message has each operand name or value as a whole word.
#[track_caller]
pub fn assert_rejected<T>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Outcome {
    let message = assert_error(result, kind, &[])?.to_string().to_lowercase();
    for word in words {
        let is_present = message.match_indices(&word.to_lowercase()).any(|(start, word)| {
            !message[..start].ends_with(char::is_alphanumeric)
                && !message[start + word.len()..].starts_with(char::is_alphanumeric)
        });
        ensure!(is_present, "the error does not contain the word {word:?}: {message}");
    }
    Ok(())
}

/// [`assert_rejected`] with `InvalidArgument`.
#[track_caller]
pub fn assert_invalid<T>(result: Result<T>, words: &[&str]) -> Outcome {
    assert_rejected(result, ErrorKind::InvalidArgument, words)
}

/// Runs `body` in a helper process as a case that submits graphs, before any library is loaded.
pub fn run_as_first_call(settings: &Settings, body: Body) -> Outcome {
    let case = Case { name: "first_call".into(), body, mode: Mode::Graph, heavy: false };
    body(&Context::new(&case, settings, &Devices::open(&settings.spec)?)?)
}
