//! A backend's required cases and expected failures, and the verdicts that follow from them.

use serde::Deserialize;
use wildmatch::WildMatchPattern;

use crate::case::{Case, Outcome, Stop};
use crate::report::{Subject, Verdict};

const VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectations {
    version: u32,
    required: Vec<String>,
    #[serde(default)]
    expected_failure: Vec<ExpectedFailure>,
    #[serde(default)]
    allowed_skip: Vec<AllowedSkip>,
}

/// Required cases that may skip, for one reason only.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AllowedSkip {
    cases: Vec<String>,
    /// A pattern for what the case lacks.
    reason: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExpectedFailure {
    cases: Vec<String>,
    reason: String,
    architecture: Option<String>,
    /// A library's name and version, with a space between.
    library: Option<String>,
    emulator: Option<String>,
}

/// `*` matches any text. The format has no single-character wildcard, so `?` is a literal.
fn matches(pattern: &str, text: &str) -> bool {
    WildMatchPattern::<'*', '\0'>::new(pattern).matches(text)
}

impl ExpectedFailure {
    fn covers(&self, case: &str, subject: &Subject, emulator: Option<&str>) -> bool {
        let architecture = &subject.device.architecture;
        let without_features = architecture.split(':').next().unwrap_or_default();
        let mut libraries = subject.libraries.iter().map(ToString::to_string);
        self.cases.iter().any(|pattern| matches(pattern, case))
            && (self.architecture.as_ref()).is_none_or(|pattern| {
                matches(pattern, architecture) || matches(pattern, without_features)
            })
            && self
                .library
                .as_ref()
                .is_none_or(|pattern| libraries.any(|library| matches(pattern, &library)))
            && (self.emulator.as_ref())
                .is_none_or(|pattern| emulator.is_some_and(|name| matches(pattern, name)))
    }
}

impl Expectations {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        if parsed.version != VERSION {
            return Err(format!(
                "the expectations have format {}; this suite reads {VERSION}",
                parsed.version
            ));
        }
        for failure in &parsed.expected_failure {
            let scopes = [&failure.architecture, &failure.library, &failure.emulator];
            if failure.reason.trim().is_empty() || scopes.iter().all(|scope| scope.is_none()) {
                return Err(format!(
                    "the expected failure of {:?} needs a reason, and an architecture, a library \
                     or an emulator that it is confined to",
                    failure.cases
                ));
            }
        }
        Ok(parsed)
    }

    /// Rejects a pattern that matches none of `cases`, since it is probably misspelt.
    pub fn check_patterns(self, cases: &[Case]) -> Result<Self, String> {
        let required = self.required.iter().map(|pattern| pattern.trim_start_matches('!'));
        let failing = self.expected_failure.iter().flat_map(|failure| &failure.cases);
        let skipping = self.allowed_skip.iter().flat_map(|skip| &skip.cases);
        for pattern in required.chain(failing.chain(skipping).map(String::as_str)) {
            if !cases.iter().any(|case| matches(pattern, &case.name)) {
                return Err(format!("{pattern:?} matches no case"));
            }
        }
        Ok(self)
    }

    fn requires(&self, case: &str) -> bool {
        let mut patterns = self.required.iter();
        let last = patterns.rfind(|pattern| matches(pattern.trim_start_matches('!'), case));
        last.is_some_and(|pattern| !pattern.starts_with('!'))
    }

    fn allows_skip(&self, case: &str, missing: &str) -> bool {
        self.allowed_skip.iter().any(|skip| {
            matches(&skip.reason, missing)
                && skip.cases.iter().any(|pattern| matches(pattern, case))
        })
    }

    pub fn judge(
        &self,
        case: &str,
        outcome: Outcome,
        subject: &Subject,
        emulator: Option<&str>,
    ) -> (Verdict, Option<String>) {
        let expected =
            self.expected_failure.iter().find(|failure| failure.covers(case, subject, emulator));
        let (verdict, reason) = match (outcome, expected) {
            (Ok(()), None) => return (Verdict::Passed, None),
            (Ok(()), Some(ExpectedFailure { reason, .. })) => {
                (Verdict::Failed, format!("it passed, but is listed as failing: {reason}"))
            }
            (Err(Stop::Failed(failure)), None) => (Verdict::Failed, failure),
            (Err(Stop::Failed(_)), Some(expected)) => {
                (Verdict::ExpectedFailure, expected.reason.clone())
            }
            (Err(Stop::Lacks(missing)), _)
                if self.requires(case) && !self.allows_skip(case, &missing) =>
            {
                (Verdict::Failed, format!("{} must run it, but lacks {missing}", subject.backend))
            }
            (Err(Stop::Lacks(missing)), _) => (Verdict::Skipped, format!("needs {missing}")),
        };
        (verdict, Some(reason))
    }
}

// A test that lists the cases would make this binary compile them all. See `tests/runner.rs` for those.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::make_subject;

    #[test]
    fn released_expectations_parse() {
        let [mock, rocm, cuda] = [
            include_str!("../../releases/e608b12/expectations/mock.toml"),
            include_str!("../../releases/e608b12/expectations/rocm.toml"),
            include_str!("../../releases/e608b12/expectations/cuda.toml"),
        ]
        .map(|text| Expectations::parse(text).unwrap());
        assert!(!mock.requires("ipc::bad_handles") && cuda.requires("ipc::bad_handles"));
        let failure = &rocm.expected_failure[0];
        assert_eq!(failure.cases, ["blas::gemm_list", "blas::gemm_list_in_graph"]);
        assert_eq!(failure.architecture.as_deref(), Some("gfx942"));
    }

    #[test]
    fn only_an_asterisk_is_a_wildcard() {
        assert!(matches("a*c", "ac") && matches("a*c", "a*b\nc") && matches("a?", "a?"));
        assert!(!matches("a?", "ab") && !matches("a*c", "acb") && !matches("", "a"));
    }

    fn make_expected_failure(scope: &str) -> String {
        format!("version = 1\nrequired = []\n[[expected_failure]]\ncases = ['copy::*']\n{scope}")
    }

    #[test]
    fn skipping_a_required_case_fails() {
        let expectations =
            Expectations::parse("version = 1\nrequired = ['*', '!copy::*', 'copy::*_in_graph']")
                .unwrap();
        let skip =
            |case| expectations.judge(case, Err(Stop::Lacks("x".into())), &make_subject(), None).0;
        assert_eq!(skip("memory::a"), Verdict::Failed);
        assert_eq!(skip("copy::a"), Verdict::Skipped);
        assert_eq!(skip("copy::a_in_graph"), Verdict::Failed);
    }

    #[test]
    fn an_allowed_skip_applies_only_to_its_cases_and_its_reason() {
        let text = "version = 1\nrequired = ['*']\n\
            [[allowed_skip]]\ncases = ['blas::*']\nreason = '*no kernels*'";
        let expectations = Expectations::parse(text).unwrap();
        let skip = |case, missing: &str| {
            expectations.judge(case, Err(Stop::Lacks(missing.into())), &make_subject(), None).0
        };
        assert_eq!(skip("blas::a", "BLAS: no kernels for gfx950"), Verdict::Skipped);
        assert_eq!(skip("blas::a", "BLAS: not installed"), Verdict::Failed);
        assert_eq!(skip("copy::a", "BLAS: no kernels for gfx950"), Verdict::Failed);
    }

    #[test]
    fn an_expected_failure_holds_only_in_its_scope_and_must_fail_there() {
        for (scope, applies) in [
            ("architecture = 'gfx942'", true),
            ("architecture = 'gfx94'", false),
            ("library = 'HIP 7.*'\nemulator = 'emu*'", true),
            ("library = 'HIP 6.*'\nemulator = 'emu*'", false),
            ("emulator = 'other'", false),
        ] {
            let expectations =
                Expectations::parse(&make_expected_failure(&format!("reason = 'known'\n{scope}")))
                    .unwrap();
            let judge =
                |outcome| expectations.judge("copy::a", outcome, &make_subject(), Some("emu 1")).0;
            let verdicts = (judge(Ok(())), judge(Err(Stop::Failed(String::new()))));
            let within = (Verdict::Failed, Verdict::ExpectedFailure);
            let outside = (Verdict::Passed, Verdict::Failed);
            assert_eq!(verdicts, if applies { within } else { outside }, "{scope}");
        }
    }

    #[test]
    fn errors_name_the_invalid_field() {
        for (text, message) in [
            (make_expected_failure("reason = 'known'"), "confined"),
            (make_expected_failure("reason = ' '\nemulator = '*'"), "needs a reason"),
            (make_expected_failure("reason = 'known'\narch = 'gfx942'"), "arch"),
            ("version = 2\nrequired = []".into(), "format 2"),
        ] {
            assert!(Expectations::parse(&text).unwrap_err().contains(message), "{text}");
        }
    }
}
