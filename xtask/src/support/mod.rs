//! `cargo xtask support`: the docs' support table, from the suite's reports.

mod report;
mod table;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use report::Report;

const BEGIN: &str = "<!-- support-table:begin -->";
const END: &str = "<!-- support-table:end -->";

#[derive(Debug, clap::Args)]
pub struct Support {
    /// Reports, or directories that hold a report.json. Each becomes a row.
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    /// The page to update [default: docs/support.md]
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,
    /// Change nothing, and fail if the page is out of date.
    #[arg(long)]
    check: bool,
}

impl Support {
    pub fn run(&self) -> Result<bool> {
        let reports: Vec<_> =
            self.reports.iter().map(|path| Report::read(path)).collect::<Result<_>>()?;
        let path = self
            .page
            .clone()
            .unwrap_or_else(|| cargo::get_workspace_root().join("docs/support.md"));
        let name = path.display();
        let old_page =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {name}"))?;
        let new_page = replace_tables(&old_page, &table::render_tables(&reports))
            .with_context(|| format!("{name} needs a line {BEGIN} and, after it, a line {END}"))?;
        if self.check {
            ensure!(
                new_page == old_page,
                "{name} does not match the reports; run this without --check"
            );
        } else {
            std::fs::write(&path, new_page).with_context(|| format!("cannot write {name}"))?;
            println!("wrote {name}");
        }
        Ok(true)
    }
}

/// Replaces what is between the markers, with the page's own line endings.
fn replace_tables(page: &str, table: &str) -> Option<String> {
    let (before, rest) = page.split_once(BEGIN)?;
    let (_, after) = rest.split_once(END)?;
    let newline = if page.contains("\r\n") { "\r\n" } else { "\n" };
    let table = format!("\n\n{table}\n").replace('\n', newline);
    Some(format!("{before}{BEGIN}{table}{END}{after}"))
}
