//! `corral profile`: a summary of a trace.

mod merge;
mod read;
mod record;
mod summary;
mod text;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(Debug, clap::Args)]
pub struct Profile {
    /// A trace or a directory of traces, as CORRAL_TRACE writes them. With a program, its trace is
    /// kept in this file.
    #[arg(required_unless_present = "program")]
    file: Option<PathBuf>,
    /// Print every row, as JSON. A program's own output then goes to stderr.
    #[arg(long)]
    json: bool,
    /// How many rows each table has.
    #[arg(long, default_value_t = 10, conflicts_with = "json")]
    rows: usize,
    /// A program to run with tracing on, and its arguments.
    #[arg(last = true)]
    program: Vec<OsString>,
}

impl Profile {
    /// `status` becomes the program's.
    pub fn run(&self, status: &mut ExitCode) -> Result<String, String> {
        let summary = match (&self.file, &self.program[..]) {
            (Some(file), []) if !file.is_dir() => {
                let mut summary = read::summarize(file)?;
                summary.incomplete.extend(describe_child_traces(file));
                summary
            }
            (Some(directory), []) => {
                let scratch = create_scratch_directory()?;
                let merged = scratch.path().join("merged.json");
                merge::merge_directory(directory, &merged)?;
                read::summarize(&merged)?
            }
            (file, command) => {
                if let Some(file) = file {
                    // This refuses any other kind of file, and an earlier trace cannot pass for this run's.
                    corral_gpu::Trace::start(file).and_then(corral_gpu::Trace::stop).map_err(|error| {
                        format!("{error}\nThe program comes after `--`: corral profile [FILE] -- PROGRAM [ARGUMENTS]")
                    })?;
                }
                let scratch = create_scratch_directory()?;
                *status = record::run_traced(command, scratch.path(), self.json)?;
                let merged = file.clone().unwrap_or_else(|| scratch.path().join("merged.json"));
                merge::merge_directory(scratch.path(), &merged)?;
                read::summarize(&merged)?
            }
        };
        Ok(match self.json {
            true => serde_json::to_string_pretty(&summary).expect("all keys are strings"),
            false => text::format_tables(&summary, self.rows),
        })
    }
}

fn create_scratch_directory() -> Result<tempfile::TempDir, String> {
    tempfile::tempdir().map_err(|cause| format!("cannot create a temporary directory: {cause}"))
}

/// Names the files `FILE.PID`, which child processes write while `file` is in use.
fn describe_child_traces(file: &Path) -> Option<String> {
    let file = std::path::absolute(file).ok()?;
    let is_child = |path: &PathBuf| {
        let is_process_id =
            path.extension().and_then(|text| text.to_str()?.parse::<u32>().ok()).is_some();
        is_process_id && path.with_extension("") == file
    };
    let paths = file.parent()?.read_dir().ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    let children: Vec<_> = paths.filter(is_child).collect();
    let first = children.iter().min()?;
    Some(format!(
        "{} traces of child processes, such as {first:?}, are not included; set CORRAL_TRACE to a \
         directory to profile them together",
        children.len()
    ))
}
