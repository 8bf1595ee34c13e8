//! Runs the selected cases in worker processes, and reports them in their registration order.

pub mod child;
mod pool;
pub mod protocol;
pub mod worker;

use std::collections::HashSet;

use self::pool::WorkerPool;
use crate::Suite;
use crate::expectations::Expectations;
use crate::options::Options;
use crate::report::{self, CaseReport, Report, Verdict};

/// `println!` that ignores write errors, so that the reports are written after a broken pipe.
macro_rules! print_line {
    ($($line:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stdout(), $($line)*);
    }};
}

use print_line;

/// Returns whether every case passed, or why none could run.
pub fn run_suite(suite: &Suite, options: &Options) -> Result<bool, String> {
    let all_cases = suite.collect_cases();
    let mut names = HashSet::new();
    if let Some(case) = all_cases.iter().find(|case| !names.insert(&case.name)) {
        return Err(format!("two cases are named {}", case.name));
    }
    let mut cases = Vec::from_iter(&all_cases);
    if let Some(patterns) = &suite.patterns {
        let is_unused = |pattern: &&String| !cases.iter().any(|case| case.name.contains(*pattern));
        if let Some(pattern) = patterns.iter().find(is_unused) {
            return Err(format!("no case's name contains {pattern}"));
        }
        cases.retain(|case| patterns.iter().any(|pattern| case.name.contains(pattern)));
    }
    cases.retain(|case| options.is_selected(case));
    let case_count = cases.len();
    if options.list {
        cases.iter().for_each(|case| print_line!("{}: test", case.name));
        if !options.is_terse() {
            print_line!("\n{case_count} tests, 0 benchmarks");
        }
        return Ok(true);
    }
    let spec = options.device.as_ref().or(suite.default_device.as_ref());
    let spec = spec.ok_or("say which device to test, as in --device rocm:0 or --device mock")?;
    if let Some(directory) = &options.report {
        report::clear(directory)?;
    }

    let pool = WorkerPool::new(options, spec)?;
    let (subject, first_worker) = pool.describe_device()?;
    let backend = &subject.backend;
    let expectations = match suite.expectations.get(backend) {
        Some(text) => Expectations::parse(text)
            .and_then(|expectations| expectations.check_patterns(&all_cases))
            .map_err(|error| format!("the expectations of {backend} are wrong: {error}"))?,
        None => {
            print_line!("note: {backend} has no expectations, so it may skip any case");
            Expectations::default()
        }
    };
    let job_count = options.get_job_count(backend);
    let mut report = Report::new(subject, options);
    let device = report.describe_device();
    print_line!("running {case_count} cases on {device}, with seed {}\n", options.seed);

    let exit_failure = pool.run_cases(
        first_worker,
        &cases,
        job_count,
        |name, outcome| {
            expectations.judge(name, outcome, &report.subject, options.emulator.as_deref())
        },
        |case, operation_count| {
            if case.outcome != Verdict::Passed || !options.is_terse() {
                print_line!("[{:3}/{case_count}] {case}", report.cases.len() + 1);
            }
            report.generated_operations += operation_count;
            report.cases.push(case);
        },
    );
    report.cases.extend(exit_failure.map(|reason| CaseReport {
        name: "runner::exit".into(),
        outcome: Verdict::Failed,
        reason: Some(reason),
        seconds: 0.0,
    }));
    finish_report(&report, options)
}

/// Prints the failures and the totals, writes the report files, and returns whether no case failed.
fn finish_report(report: &Report, options: &Options) -> Result<bool, String> {
    for case in report.with(Verdict::Failed) {
        print_line!("\n---- {} ----\n{}", case.name, case.reason.as_deref().unwrap_or_default());
    }
    print_line!();
    if report.generated_operations > 0 {
        print_line!("{} generated operations matched the interpreter", report.generated_operations);
    }
    let written = options.report.as_ref().map_or(Ok(()), |directory| report.write(directory));
    print_line!("{}", report.format_totals());
    written.map(|()| report.with(Verdict::Failed).count() == 0)
}
