//! The Markdown summary.

use std::fmt::Write;

use super::{Report, Verdict, count_outcomes};

pub fn render(report: &Report) -> String {
    let mut page = format!("# Conformance: {}\n\n| | |\n|---|---|\n", report.format_totals());
    for (name, value) in report.list_properties() {
        _ = writeln!(page, "| {name} | {} |", escape_inline(&value));
    }
    page += "\n| Group | Passed | Failed | Skipped |\n|---|--:|--:|--:|\n";
    for group in report.cases.chunk_by(|a, b| a.group() == b.group()) {
        let counts = count_outcomes(group.iter()).map(|count| count.to_string()).join(" | ");
        _ = writeln!(page, "| {} | {counts} |", escape_inline(group[0].group()));
    }
    for case in report.with(Verdict::Failed) {
        let longest_run = case.reason().split(|c| c != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run.max(2) + 1);
        _ = writeln!(
            page,
            "\n## Failed: `{}`\n\n{fence}text\n{}\n{fence}",
            case.name,
            case.reason()
        );
    }
    let lists = [(Verdict::ExpectedFailure, "Expected failures"), (Verdict::Skipped, "Skipped")];
    for (verdict, title) in lists {
        for (index, case) in report.with(verdict).enumerate() {
            if index == 0 {
                _ = writeln!(page, "\n## {title}\n");
            }
            _ = writeln!(page, "- `{}`: {}", case.name, escape_inline(case.reason()));
        }
    }
    page
}

/// Escapes Markdown in `text`, and replaces control characters with spaces.
fn escape_inline(text: &str) -> String {
    let mut line = String::new();
    for c in text.chars() {
        if "\\`*_[]<>|&~$".contains(c) {
            line.push('\\');
        }
        line.push(if c.is_control() { ' ' } else { c });
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::{SPECIAL_CHARACTERS, report};

    #[test]
    fn special_characters_are_escaped() {
        let page = render(&report());
        assert!(
            page.contains(r#"| device | rocm:0, a\|b \<c\> \& "d"  \[0m \`\`\` \]\]\> ("#),
            "{page}"
        );
        assert!(page.contains(&format!("\n````text\n{SPECIAL_CHARACTERS}\n````\n")), "{page}");
        assert!(page.contains("| copy | 1 | 1 | 2 |\n"), "{page}");
    }
}
