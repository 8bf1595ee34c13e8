//! Times two implementations in alternation, so that both see the same machine load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::peer::Skipped;

static SMOKE_TEST: AtomicBool = AtomicBool::new(false);

/// From now on, work is done once and at a size that an emulator can take.
pub fn shrink_to_smoke_test() {
    SMOKE_TEST.store(true, Ordering::Relaxed);
}

/// `full`, or in a smoke test `tiny`.
pub fn select_size<T>(full: T, tiny: T) -> T {
    if SMOKE_TEST.load(Ordering::Relaxed) { tiny } else { full }
}

/// Leaves a group out of a smoke test.
pub fn require_full_size() -> Result<()> {
    ensure!(select_size(true, false), Skipped("it has no small size".into()));
    Ok(())
}

/// Returns the number of warm-up rounds and the total number of rounds.
fn count_rounds(rounds: usize) -> (usize, usize) {
    // A debug build's times mean nothing, so it takes only enough samples for the quartiles.
    let rounds = if cfg!(debug_assertions) { rounds.min(5) } else { rounds };
    select_size((3, 3 + rounds), (0, 1))
}

/// Statistics of many rounds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Timing {
    /// The median time of one operation.
    pub median_ns: f64,
    /// The distance between the quartiles, as a fraction of the median.
    pub spread: f64,
}

impl Timing {
    fn from_samples(mut samples: Vec<f64>) -> Self {
        samples.sort_by(f64::total_cmp);
        let quartile = |index: usize| samples[(samples.len() - 1) * index / 4];
        Self { median_ns: quartile(2), spread: (quartile(3) - quartile(1)) / quartile(2) }
    }
}

/// Nanoseconds per call, over `calls` calls.
pub fn time<T, E>(calls: usize, mut call: impl FnMut() -> Result<T, E>) -> Result<f64>
where
    anyhow::Error: From<E>,
{
    let start = Instant::now();
    for _ in 0..calls {
        std::hint::black_box(call()?);
    }
    Ok(start.elapsed().as_nanos() as f64 / calls as f64)
}

/// Takes `rounds` samples of one implementation.
pub fn measure_single(rounds: usize, sample: impl FnMut() -> Result<f64>) -> Result<Timing> {
    let (warm_up, round_count) = count_rounds(rounds);
    let samples = std::iter::repeat_with(sample).take(round_count);
    Ok(Timing::from_samples(samples.collect::<Result<Vec<_>>>()?.split_off(warm_up)))
}

/// Takes `rounds` samples of each implementation, swapping their order every round.
pub fn measure_alternating(
    rounds: usize,
    mut corral: impl FnMut() -> Result<f64>,
    mut baseline: impl FnMut() -> Result<f64>,
) -> Result<[Timing; 2]> {
    let samplers: [&mut dyn FnMut() -> Result<f64>; 2] = [&mut corral, &mut baseline];
    let mut samples = [Vec::new(), Vec::new()];
    let (warm_up, round_count) = count_rounds(rounds);
    for round in 0..round_count {
        for index in [round % 2, 1 - round % 2] {
            samples[index].push(samplers[index]()?);
        }
    }
    Ok(samples.map(|mut samples| Timing::from_samples(samples.split_off(warm_up))))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn an_outlier_moves_neither_figure() {
        let timing = Timing::from_samples(vec![11.0, 9000.0, 10.0, 8.0, 9.0]);
        assert_eq!(timing, Timing { median_ns: 10.0, spread: 0.2 });
    }

    #[test]
    fn samplers_alternate_and_the_warm_up_is_dropped() {
        let order = RefCell::new(String::new());
        let sample = |name| {
            order.borrow_mut().push(name);
            Ok(order.borrow().len() as f64)
        };
        let timings = measure_alternating(1, || sample('c'), || sample('b')).unwrap();
        assert_eq!(*order.borrow(), "cbbccbbc");
        assert_eq!(timings.map(|timing| timing.median_ns), [8.0, 7.0]);
    }
}
