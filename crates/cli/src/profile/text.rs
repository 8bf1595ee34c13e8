//! A profile as tables for a terminal.

use std::time::Duration;

use super::summary::{Row, Summary};

fn format_time(microseconds: f64) -> String {
    format!("{:.1?}", Duration::try_from_secs_f64(microseconds / 1e6).unwrap_or_default())
}

/// Labels come from the traced program, so control characters are escaped for the terminal.
fn escape_controls(text: &str) -> String {
    let escaped =
        |c: char| if c.is_control() { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(escaped).collect()
}

/// `describe` gives a row's lines.
fn format_table<K>(
    title: &str,
    rows: &[Row<K>],
    max_rows: usize,
    describe: impl Fn(&Row<K>) -> Vec<String>,
) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let total: f64 = rows.iter().map(|row| row.sum.time_us).sum();
    let mut text = format!("\n\n{title}\n      time  share     calls      each");
    for row in rows.iter().take(max_rows) {
        let time_us = row.sum.time_us;
        let calls = row.sum.calls;
        let share = 100.0 * time_us / total.max(f64::MIN_POSITIVE);
        let mean = format_time(time_us / calls as f64);
        let lines: Vec<_> = describe(row).iter().map(|line| escape_controls(line)).collect();
        let lines = lines.join(&format!("\n{:41}", ""));
        text +=
            &format!("\n{:>10} {share:>5.1}% {calls:>9} {mean:>9}  {lines}", format_time(time_us));
    }
    if rows.len() > max_rows {
        text += &format!("\n  and {} more", rows.len() - max_rows);
    }
    text
}

pub fn format_tables(summary: &Summary, max_rows: usize) -> String {
    let devices = summary.devices.iter().map(|device| {
        let name = escape_controls(&device.name);
        let busy = device.busy_us;
        let idle = device.idle_us;
        let share = 100.0 * idle / (busy + idle).max(f64::MIN_POSITIVE);
        format!(
            "{name}: busy for {}, idle for {} ({share:.0}%)",
            format_time(busy),
            format_time(idle)
        )
    });
    let mut text = devices.reduce(|a, b| a + "\n" + &b).unwrap_or("No operation ran.".into());
    text += &format_table("Kernels", &summary.kernels, max_rows, |Row { key, .. }| {
        vec![
            key.ran_by
                .as_ref()
                .map_or(key.name.clone(), |library| format!("{} ({library})", key.name)),
        ]
    });
    text += &format_table("Call sites", &summary.call_sites, max_rows, |row| {
        vec![row.key.site.clone()]
    });
    text += &format_table("Copies", &summary.copies, max_rows, |Row { key, sum }| {
        let speed = sum.bytes as f64 / sum.time_us / 1e3;
        vec![format!("{}: {} bytes at {speed:.2} GB/s", key.name, sum.bytes)]
    });
    text +=
        &format_table("Waits between streams", &summary.waits, max_rows, |Row { key, .. }| {
            let cause = key
                .buffer
                .as_ref()
                .map_or(key.why.clone(), |buffer| format!("{}: {buffer}", key.why));
            vec![cause, key.before.clone(), format!("waited for {}", key.after)]
        });
    text += &format_table(
        "The host was blocked",
        &summary.host_blocked,
        max_rows,
        |Row { key, .. }| {
            vec![if key.site.is_empty() {
                key.why.clone()
            } else {
                format!("{} at {}", key.why, key.site)
            }]
        },
    );
    text += &format_table("Set-up on the host", &summary.host_setup, max_rows, |row| {
        vec![row.key.name.clone()]
    });
    if summary.untimed > 0 {
        text += &format!(
            "\n\n{} operations were not timed, as too many were pending. Their rows' times are estimates, and they count as idle time.",
            summary.untimed
        );
    } else if summary.estimated {
        text += "\n\nThe time of a graph's replays is shared among its nodes as in those that ran node by node.";
    }
    if summary.unfinished > 0 {
        text += &format!(
            "\n\n{} operations had not completed when the trace ended.",
            summary.unfinished
        );
    }
    for reason in &summary.incomplete {
        text += &format!("\n\nThe profile is incomplete: {}.", escape_controls(reason));
    }
    text
}
