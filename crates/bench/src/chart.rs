//! The ratios as an SVG chart: Corral's speed over the baseline's, with each target as a tick.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::report::Row;

const WIDTH: usize = 860;
const ROW_HEIGHT: usize = 22;
const TOP: usize = 40;
/// The x coordinate at which the row labels end.
const LABEL_END_X: f64 = 400.0;
/// The axis is logarithmic, from half the baseline's speed to sixteen times it.
const TICKS: [f64; 6] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

const TITLE: &str = "Corral's speed over the baseline's";

pub struct Chart<'a>(pub &'a [Row]);

/// Fails if `path` is a file that is neither empty nor a chart.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let mut prefix = Vec::new();
    if path.is_file() {
        File::open(path)
            .and_then(|file| file.take(1024).read_to_end(&mut prefix))
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let is_chart = prefix.starts_with(b"<svg") && String::from_utf8_lossy(&prefix).contains(TITLE);
    ensure!(
        prefix.is_empty() || is_chart,
        "{} exists and is not a benchmark chart",
        path.display()
    );
    Ok(())
}

fn compute_x(speed: f64) -> f64 {
    LABEL_END_X + 20.0 + 75.0 * (speed.clamp(TICKS[0], TICKS[5]) / TICKS[0]).log2()
}

impl fmt::Display for Chart<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bars = Vec::from_iter(self.0.iter().filter_map(|row| Some((row, row.get_speeds()?))));
        let bottom = TOP + ROW_HEIGHT * bars.len();
        let height = bottom + 28;
        let legend = bottom + 17;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
<text x="{}" y="24" text-anchor="middle" font-size="14">{TITLE}. Right is faster, a tick is the target, and orange misses it.</text>"#,
            WIDTH / 2
        )?;
        for tick in TICKS {
            writeln!(
                f,
                r##"<path d="M{0:.1} {TOP}V{bottom}" stroke="#ccc"/><text x="{0:.1}" y="{legend}" text-anchor="middle">{tick}×</text>"##,
                compute_x(tick)
            )?;
        }
        for (index, (row, [speed, target])) in bars.into_iter().enumerate() {
            let middle = TOP + ROW_HEIGHT * index + ROW_HEIGHT / 2;
            let name = row.name().replace('&', "&amp;").replace('<', "&lt;");
            let colour = if row.met() { "#2b7bba" } else { "#e07b00" };
            let text = middle + 4;
            let tick = middle - 9;
            let baseline_x = compute_x(1.0);
            let speed_x = compute_x(speed);
            let target_x = compute_x(target);
            writeln!(
                f,
                r#"<text x="{LABEL_END_X}" y="{text}" text-anchor="end">{name}</text><path d="M{baseline_x:.1} {middle}H{speed_x:.1}" stroke="{colour}" stroke-width="12"/><path d="M{target_x:.1} {tick}v18" stroke="black"/><text x="{:.1}" y="{text}" fill="{colour}">{speed:.2}×</text>"#,
                baseline_x.max(speed_x).max(target_x) + 6.0
            )?;
        }
        writeln!(f, "</svg>")
    }
}

#[test]
fn a_time_is_drawn_as_a_speed_and_a_count_is_left_out() {
    let timings = [4.0, 2.0].map(|median_ns| crate::measure::Timing { median_ns, spread: 0.0 });
    let rows = [Row::time("a < b", timings, 1.0), Row::at_most("count", 0.0, "calls", 0.0)];
    let svg = Chart(&rows).to_string();
    assert!(svg.contains(">a &lt; b<") && svg.contains("#e07b00\">0.50×<"), "{svg}");
    assert!(!svg.contains("count"));
}
