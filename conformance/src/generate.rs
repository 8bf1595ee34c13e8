//! Trying generated inputs, and shrinking the one that fails.
//!
//! Each input has a seed of its own, and shrinking is decided by which candidates failed. So that
//! seed and those verdicts rebuild the shrunk input, with no format for inputs themselves.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::{Duration, Instant};

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde::{Deserialize, Serialize};

use crate::case::{Outcome, Stop, catch_panic};
use crate::context::Context;
use crate::options::Profile;
use crate::runner::protocol::Reply;

const MAX_SHRINK_STEPS: usize = 4000;
const MAX_SHRINK_TIME: Duration = Duration::from_secs(30);

/// A race does not show on every run, so an input passes only after this many: while shrinking, and
/// when replaying.
const SHRINK_TRIES: u32 = 3;
const REPLAY_TRIES: u32 = 20;

/// Odd, and far from any small difference between two runs' seeds.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

/// How many inputs a case tries.
#[derive(Clone, Copy, Debug)]
pub struct Effort {
    pub quick: u32,
    pub soak: u32,
}

impl Effort {
    pub const fn new(quick: u32) -> Self {
        Self { quick, soak: 10 * quick }
    }
}

/// For each candidate that shrinking tried, whether it failed too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShrinkPath(Vec<bool>);

/// The format's version, then four verdicts to a hexadecimal digit. A path ends with a failure, so
/// the zeros that pad it are not part of it.
impl Display for ShrinkPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digit = |bits: &[bool]| {
            bits.iter().rev().fold(0, |accumulator, bit| accumulator << 1 | u8::from(*bit))
        };
        f.write_str("v1")?;
        self.0.chunks(4).try_for_each(|bits| write!(f, "{:x}", digit(bits)))
    }
}

impl FromStr for ShrinkPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SYNTAX_ERROR: &str =
            "expected v1 and then hexadecimal digits, as a failure prints them";
        let mut bits = Vec::new();
        for digit in text.trim().strip_prefix("v1").ok_or(SYNTAX_ERROR)?.chars() {
            let digit = digit.to_digit(16).ok_or(SYNTAX_ERROR)?;
            bits.extend((0..4).map(|bit| digit >> bit & 1 == 1));
        }
        bits.truncate(bits.iter().rposition(|failed| *failed).map_or(0, |last| last + 1));
        Ok(Self(bits))
    }
}

impl ShrinkPath {
    fn follow(&self, tree: &mut impl ValueTree) {
        let mut failed = true;
        for verdict in &self.0 {
            next_candidate(tree, failed);
            failed = *verdict;
        }
    }
}

fn next_candidate(tree: &mut impl ValueTree, last_failed: bool) -> bool {
    if last_failed { tree.simplify() } else { tree.complicate() }
}

/// Returns the smallest failing input found, its failure message and its shrink path.
fn shrink<T: ValueTree>(
    mut tree: T,
    failure: String,
    mut fails: impl FnMut(&T::Value) -> Option<String>,
) -> (T::Value, String, ShrinkPath) {
    let mut smallest = (tree.current(), failure, ShrinkPath::default());
    let start = Instant::now();
    let mut verdicts = Vec::new();
    while verdicts.len() < MAX_SHRINK_STEPS
        && start.elapsed() < MAX_SHRINK_TIME
        && next_candidate(&mut tree, verdicts.last().copied().unwrap_or(true))
    {
        let candidate = tree.current();
        // After a pass the tree goes back to the last failure, and would give up if that passed too.
        let is_known = format!("{candidate:?}") == format!("{:?}", smallest.0);
        let failure = if is_known { Some(smallest.1.clone()) } else { fails(&candidate) };
        verdicts.push(failure.is_some());
        if let Some(failure) = failure.filter(|_| !is_known) {
            smallest = (candidate, failure, ShrinkPath(verdicts.clone()));
        }
    }
    smallest
}

fn generate_tree<S: Strategy>(strategy: &S, seed: u64) -> S::Tree {
    let config =
        Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() };
    strategy.new_tree(&mut TestRunner::new(config)).expect("no strategy here rejects inputs")
}

impl Context<'_> {
    /// Runs `check` on inputs from `strategy`. Their `Debug` form is what a failure shows.
    pub fn for_all<S: Strategy>(
        &self,
        effort: Effort,
        strategy: S,
        check: impl Fn(&S::Value) -> Outcome,
    ) -> Outcome {
        // Each case has inputs of its own, though the strategy may be shared.
        let salt = self
            .case
            .name
            .bytes()
            .fold(0u64, |accumulator, b| accumulator.rotate_left(7) ^ u64::from(b));
        let total = self.count_inputs(effort);
        for index in 0..total {
            let seed = self.settings.seed.wrapping_add(u64::from(index).wrapping_mul(SEED_STRIDE));
            let mut tree = generate_tree(&strategy, seed ^ salt);
            let path = self.settings.replay.clone().unwrap_or_default();
            path.follow(&mut tree);
            let command = self.replay_command(seed, &path);
            let run_once = |input: &S::Value| {
                Reply::Trying { index, total, command: command.clone() }.send();
                // Also after a failure, so that the next candidate does not inherit its errors.
                let outcome = catch_panic(|| check(input));
                outcome.and(self.synchronize().map_err(Stop::from))
            };
            let attempt = |input: &S::Value, tries| (0..tries).try_for_each(|_| run_once(input));
            let tries = if self.settings.replay.is_some() { REPLAY_TRIES } else { 1 };
            let failure = match attempt(&tree.current(), tries) {
                Ok(()) => continue,
                Err(Stop::Failed(failure)) => failure,
                Err(lacks) => return Err(lacks),
            };
            let (input, failure, path) = if self.settings.shrinks {
                shrink(tree, failure, |input| match attempt(input, SHRINK_TRIES) {
                    Err(Stop::Failed(failure)) => Some(failure),
                    _ => None,
                })
            } else {
                (tree.current(), failure, path)
            };
            let command = self.replay_command(seed, &path);
            return Err(Stop::Failed(format!(
                "{failure}\n\nThe input:\n{input:?}\n\nTo replay it:\n{command}"
            )));
        }
        Ok(())
    }

    fn count_inputs(&self, effort: Effort) -> u32 {
        let default_count = match self.settings.profile {
            Profile::Quick => effort.quick,
            Profile::Full => 10 * effort.quick,
            Profile::Soak => effort.soak,
        };
        if self.settings.replay.is_some() {
            1
        } else {
            self.settings.cases.unwrap_or(default_count)
        }
    }

    fn replay_command(&self, seed: u64, path: &ShrinkPath) -> String {
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.to_string_lossy();
        let seed = seed.to_string();
        let path = path.to_string();
        let mut words =
            vec![&*program, &self.case.name, "--exact", "--device", &self.settings.spec];
        words.extend(self.settings.emulator.iter().flat_map(|name| ["--emulator", name]));
        words.extend(["--seed", &seed, "--replay", &path]);
        shlex::try_join(words).expect("a program's arguments hold no NUL")
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    #[test]
    fn a_printed_path_reproduces_the_shrunk_input() {
        let strategy = vec(0..1000u32, 20..40);
        let fails = |input: &Vec<u32>| input.iter().any(|n| *n >= 300).then(String::new);
        for seed in 0..20 {
            let (shrunk, _, path) = shrink(generate_tree(&strategy, seed), String::new(), fails);
            assert_eq!(shrunk.iter().sum::<u32>(), 300);
            let mut tree = generate_tree(&strategy, seed);
            path.to_string().parse::<ShrinkPath>().unwrap().follow(&mut tree);
            assert_eq!(tree.current(), shrunk);
        }
    }

    #[test]
    fn a_failure_that_does_not_repeat_still_shrinks() {
        let mut visited = std::collections::HashSet::new();
        let fails_once = |input: &Vec<u32>| {
            (visited.insert(input.clone()) && input.iter().any(|n| *n >= 300)).then(String::new)
        };
        let (shrunk, ..) =
            shrink(generate_tree(&vec(0..1000u32, 0..40), 1), String::new(), fails_once);
        assert_eq!(shrunk, [300]);
    }

    #[test]
    fn other_text_is_not_a_path() {
        for text in ["", "f", "v2f", "v1g", "v1é"] {
            assert!(text.parse::<ShrinkPath>().is_err(), "{text:?}");
        }
    }
}
