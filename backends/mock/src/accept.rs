//! Findings that a user accepts for a specific kernel.

use std::fmt;

use corral_core::Result;
use corral_dialect::names;
use corral_mock_kernels::FaultKind;

use crate::builder::ACCEPT_VARIABLE;

/// A kind of finding or warning that a compiled kernel can run on past, once it is
/// [accepted](crate::Builder::with_accepted). It displays as `CORRAL_MOCK_ACCEPT` spells it.
///
/// ```
/// assert_eq!(corral_mock::FindingKind::UnwrittenRead.to_string(), "unwritten-read");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// A race on global memory.
    Race,
    /// A load that waits for an atomic, with no fence after that atomic.
    MissingFence,
    /// Threads store the same value to one address.
    SameValue,
    /// A race on shared memory.
    MissingBarrier,
    /// Threads wait at different barriers, or some end without one.
    DivergentBarrier,
    /// A load of uninitialized global or shared memory.
    UnwrittenRead,
    /// A load outside the views or the shared memory. It returns the bytes at that address.
    OutOfBoundsRead,
}

const KINDS: [(FindingKind, &str, FaultKind); 7] = [
    (FindingKind::Race, "race", FaultKind::Race),
    (FindingKind::MissingFence, "missing-fence", FaultKind::MissingFence),
    (FindingKind::SameValue, "same-value", FaultKind::SameValue),
    (FindingKind::MissingBarrier, "missing-barrier", FaultKind::MissingBarrier),
    (FindingKind::DivergentBarrier, "divergent-barrier", FaultKind::DivergentBarrier),
    (FindingKind::UnwrittenRead, "unwritten-read", FaultKind::UnwrittenRead),
    (FindingKind::OutOfBoundsRead, "out-of-bounds-read", FaultKind::ReadOutOfView),
];

impl fmt::Display for FindingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(KINDS[*self as usize].1)
    }
}

/// Pairs of a kernel name pattern and the finding kind accepted for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Accepted(pub Vec<(String, FindingKind)>);

impl Accepted {
    /// Reads `kernel:kind,kernel:kind`.
    pub fn parse(text: &str) -> Result<Self> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let entries = entries.map(|entry| {
            let (kernel, kind) = entry.rsplit_once(':').unwrap_or_default();
            match KINDS.iter().find(|(_, name, _)| *name == kind.trim()) {
                Some((kind, ..)) if !kernel.is_empty() => Ok((kernel.trim().into(), *kind)),
                _ => fail!(
                    InvalidArgument,
                    "{ACCEPT_VARIABLE} has {entry:?}; use kernel:kind, with commas between entries \
                     and one of these kinds: {}",
                    KINDS.map(|(_, name, _)| name).join(", ")
                ),
            }
        });
        entries.collect::<Result<_>>().map(Self)
    }

    pub fn for_kernel(&self, symbol: &str) -> Vec<FaultKind> {
        let entries = self.0.iter().filter(|(pattern, _)| matches_pattern(pattern, symbol));
        entries.map(|(_, kind)| KINDS[*kind as usize].2).collect()
    }
}

/// The environment setting that accepts `fault` in the kernel `symbol`, if it can be accepted.
pub(crate) fn format_setting(symbol: &str, fault: FaultKind) -> Option<String> {
    let (kind, ..) = KINDS.iter().find(|(.., candidate)| *candidate == fault)?;
    Some(format!("{ACCEPT_VARIABLE}={}:{kind}", get_base_name(symbol)))
}

fn matches_pattern(pattern: &str, symbol: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(prefix) => get_base_name(symbol).starts_with(prefix),
        None => pattern == symbol || !names::find([symbol], pattern).is_empty(),
    }
}

/// A kernel's name without namespaces, template arguments or parameters.
fn get_base_name(symbol: &str) -> String {
    let name = names::source_name(symbol);
    name.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(symbol).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_parses_from_its_display_text() {
        for (kind, _, fault) in KINDS {
            let accepted = Accepted::parse(&format!("other:race, k:{kind},")).unwrap();
            assert_eq!(accepted.for_kernel("k"), [fault]);
        }
    }

    #[test]
    fn a_pattern_is_a_name_a_symbol_or_a_prefix() {
        const SYMBOL: &str = "_ZN3ops5scaleIfEEvPT_";
        for pattern in ["scale", "ops::scale", "sca*", "*", SYMBOL] {
            assert!(matches_pattern(pattern, SYMBOL), "{pattern}");
        }
        for pattern in ["ops", "scal", "scales", "x*", ""] {
            assert!(!matches_pattern(pattern, SYMBOL), "{pattern}");
        }
    }
}
