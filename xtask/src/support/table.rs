//! Renders conformance reports as Markdown tables.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Case, Outcome, Report};

/// Renders a table with one row per report, and a table of the cases that did not pass.
pub fn render_tables(reports: &[Report]) -> String {
    let labels = make_labels(reports);
    let tables = [render_runs(&labels, reports), render_exceptions(&labels, reports)];
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Returns a label for each report. Duplicate labels get a numeric suffix.
fn make_labels(reports: &[Report]) -> Vec<String> {
    let mut label_counts = BTreeMap::new();
    let make_label = |report: &Report| {
        let architecture = report.device.architecture.split(':').next().unwrap_or_default();
        let prefix = if report.emulator.is_some() { "emulated" } else { &report.backend };
        let label = format!("{prefix} {architecture}");
        match label_counts.entry(label.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => label,
            count => format!("{label} ({count})"),
        }
    };
    reports.iter().map(make_label).collect()
}

fn render_runs(labels: &[String], reports: &[Report]) -> String {
    let mut previous_libraries = String::new();
    let rows = labels.iter().zip(reports).map(|(label, report)| {
        let libraries = format_libraries(report);
        let is_repeated = !libraries.is_empty() && libraries == previous_libraries;
        previous_libraries.clone_from(&libraries);
        let filter = report.filter.as_ref().map(|filter| format!(", with {filter}"));
        vec![
            label.clone(),
            format_device(report),
            if is_repeated { "As above".to_owned() } else { libraries },
            report.profile.clone() + &filter.unwrap_or_default(),
            format_outcome_counts(report),
        ]
    });
    render_table(&["Run", "Device", "Libraries", "Profile", "Result"], rows)
}

/// An emulator reports a real GPU's name, so the text says whether the device was hardware.
fn format_device(report: &Report) -> String {
    let name = &report.device.name;
    match (&report.emulator, report.backend.as_str()) {
        (Some(emulator), _) => format!("{name}, emulated by {emulator}"),
        (None, "mock") => name.clone(),
        (None, _) => format!("{name}, hardware"),
    }
}

fn format_libraries(report: &Report) -> String {
    let libraries = report.libraries.iter().map(|library| match &library.version {
        Some(version) => format!("{} {version}", library.name),
        None => library.name.clone(),
    });
    libraries.collect::<Vec<_>>().join(", ")
}

fn format_outcome_counts(report: &Report) -> String {
    let mut counts = BTreeMap::new();
    for case in &report.cases {
        *counts.entry(case.outcome).or_insert(0) += 1;
    }
    let counts =
        counts.into_iter().map(|(outcome, count)| format!("{count} {}", format_outcome(outcome)));
    counts.collect::<Vec<_>>().join(", ")
}

/// The cases of all reports that share one outcome and reason.
#[derive(Default)]
struct Exception<'a> {
    names: BTreeSet<&'a str>,
    run_labels: Vec<&'a str>,
}

/// One row per outcome and reason. Skipped cases are listed by group, and all others by name.
fn render_exceptions(labels: &[String], reports: &[Report]) -> String {
    let mut exceptions: BTreeMap<_, Exception<'_>> = BTreeMap::new();
    for (label, report) in labels.iter().zip(reports) {
        for case in report.cases.iter().filter(|case| case.outcome != Outcome::Passed) {
            let exception = exceptions.entry((case.outcome, summarize_reason(case))).or_default();
            let is_skipped = case.outcome == Outcome::Skipped;
            exception.names.insert(if is_skipped { case.group() } else { &case.name });
            if !exception.run_labels.contains(&label.as_str()) {
                exception.run_labels.push(label);
            }
        }
    }
    let rows = exceptions.into_iter().map(|((outcome, reason), exception)| {
        vec![
            format_outcome(outcome).to_owned(),
            reason.to_owned(),
            Vec::from_iter(exception.names).join(", "),
            exception.run_labels.join(", "),
        ]
    });
    render_table(&["Outcome", "Reason", "Cases, or their groups", "Runs"], rows)
}

/// Returns the first line of the case's reason. For a skip, drops the diagnosis that follows ": ",
/// which has paths of the test machine.
fn summarize_reason(case: &Case) -> &str {
    let first_line = case.reason.as_deref().and_then(|text| text.lines().next()).unwrap_or("");
    match first_line.split_once(": ") {
        Some((requirement, _)) if case.outcome == Outcome::Skipped => requirement,
        _ => first_line,
    }
}

fn format_outcome(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed => "passed",
        Outcome::Narrowed => "narrowed",
        Outcome::Failed => "failed",
        Outcome::ExpectedFailure => "failed as expected",
        Outcome::Skipped => "skipped",
    }
}

/// Renders a table of plain-text cells. Returns an empty string if there are no rows.
fn render_table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    fn render_row(cells: &[impl AsRef<str>]) -> String {
        let cells: Vec<_> = cells.iter().map(|cell| escape_markdown(cell.as_ref())).collect();
        format!("| {} |\n", cells.join(" | "))
    }
    let body: String = rows.map(|row| render_row(&row)).collect();
    if body.is_empty() {
        return body;
    }
    format!("{}{}|\n{body}", render_row(header), "|---".repeat(header.len()))
}

/// Escapes the characters of `text` that Markdown or HTML would interpret.
fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    let mut previous = ' ';
    for character in text.chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            // Inside a word, an underscore cannot open emphasis.
            '_' if previous.is_alphanumeric() => escaped.push(character),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => {
                escaped.extend(['\\', character])
            }
            _ if character.is_control() => escaped.push(' '),
            _ => escaped.push(character),
        }
        previous = character;
    }
    escaped
}
