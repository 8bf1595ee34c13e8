//! The results, as a table and as JSON.

use std::fmt;

use serde::Serialize;

use crate::measure::Timing;

/// Which side of its target a value should be on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Bound {
    AtMost,
    AtLeast,
}

/// One result. `--json` prints a list of these.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The version of this format.
    format: u32,
    name: String,
    value: f64,
    unit: &'static str,
    bound: Bound,
    target: f64,
    met: bool,
    corral: Option<Timing>,
    baseline: Option<Timing>,
}

impl Row {
    fn new(name: &str, value: f64, unit: &'static str, bound: Bound, target: f64) -> Self {
        let met = match bound {
            Bound::AtMost => value <= target,
            Bound::AtLeast => value >= target,
        };
        let name = name.to_owned();
        Self { format: 1, name, value, unit, bound, target, met, corral: None, baseline: None }
    }

    /// A figure that should not pass `target`.
    pub fn at_most(name: &str, value: f64, unit: &'static str, target: f64) -> Self {
        Self::new(name, value, unit, Bound::AtMost, target)
    }

    /// Corral's time in nanoseconds.
    pub fn from_nanoseconds(name: &str, corral: Timing, target: f64) -> Self {
        Self { corral: Some(corral), ..Self::at_most(name, corral.median_ns, "ns", target) }
    }

    /// Corral's time as a multiple of the baseline's.
    pub fn time(name: &str, [corral, baseline]: [Timing; 2], target: f64) -> Self {
        let row = Self::at_most(name, corral.median_ns / baseline.median_ns, "x time", target);
        Self { corral: Some(corral), baseline: Some(baseline), ..row }
    }

    /// Corral's speed as a multiple of the baseline's.
    pub fn speed(name: &str, [corral, baseline]: [Timing; 2], target: f64) -> Self {
        let ratio = baseline.median_ns / corral.median_ns;
        let row = Self::new(name, ratio, "x speed", Bound::AtLeast, target);
        Self { corral: Some(corral), baseline: Some(baseline), ..row }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn met(&self) -> bool {
        self.met
    }

    /// The value and the target as multiples of the baseline's speed, if there is a baseline.
    pub fn get_speeds(&self) -> Option<[f64; 2]> {
        let ratios = self.baseline.map(|_| [self.value, self.target])?;
        Some(if self.bound == Bound::AtMost { ratios.map(f64::recip) } else { ratios })
    }
}

/// The heading of the Markdown table that rows print as.
pub fn format_heading() -> String {
    let titles = format_line(["Work", "Corral", "Baseline", "Result", "Target", "Met"]);
    let rule = titles.replace(|c| c != '|', "-");
    format!("{titles}\n{rule}")
}

fn format_line([name, corral, baseline, value, target, met]: [&str; 6]) -> String {
    format!("| {name:<56} | {corral:>15} | {baseline:>15} | {value:>15} | {target:<7} | {met:<3} |")
}

fn format_timing(timing: Option<Timing>) -> String {
    let Some(Timing { median_ns, spread }) = timing else { return String::new() };
    let time = match median_ns {
        ..1e3 => format!("{median_ns:.0} ns"),
        ..1e6 => format!("{:.2} µs", median_ns / 1e3),
        _ => format!("{:.2} ms", median_ns / 1e6),
    };
    format!("{time} ±{:.0}%", spread * 50.0)
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals =
            if self.unit.starts_with('x') { 3 } else { usize::from(self.unit.starts_with('µ')) };
        let value = format!("{:.decimals$} {}", self.value, self.unit);
        let sign = if self.bound == Bound::AtMost { '≤' } else { '≥' };
        let target = format!("{sign} {}", self.target);
        let met = if self.met { "yes" } else { "NO" };
        let corral = format_timing(self.corral);
        let baseline = format_timing(self.baseline);
        f.write_str(&format_line([&self.name, &corral, &baseline, &value, &target, met]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slower_corral_misses_both_kinds_of_target() {
        let timings = [1200.0, 1000.0].map(|median_ns| Timing { median_ns, spread: 0.1 });
        assert!(!Row::time("", timings, 1.1).met && Row::time("", timings, 1.2).met);
        assert!(!Row::speed("", timings, 0.9).met && Row::speed("", timings, 0.8).met);
        let json = serde_json::to_value(Row::time("launch", timings, 1.1)).unwrap();
        let fields = ["name", "value", "target", "met"].map(|key| json[key].to_string());
        assert_eq!(fields, ["\"launch\"", "1.2", "1.1", "false"]);
    }
}
