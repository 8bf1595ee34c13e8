//! Tests the conformance suite: it must fail each of a set of backends that have one fault each.
//!
//! They wrap the mock with its own checks off, so the suite sees only what it would see on a GPU. A
//! mutant counts as caught only if the case that failed on it passes on the same wrapper with no fault.

mod catalogue;
mod fault;
mod trial;
mod wrappers;

use std::collections::BTreeSet;
use std::process::ExitCode;

use clap::Parser;
use corral_conformance::Suite;
use rayon::prelude::*;

use self::catalogue::{CONTROLS, HEALTHY, MUTANTS, Mutant};
use self::trial::{CACHE_VARIABLE, MUTANT_VARIABLE, Trial};

/// Checks that the conformance suite catches backends with injected faults.
#[derive(Debug, Parser)]
#[command(version)]
struct Options {
    /// Try only the mutants whose name contains one of these.
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// List the mutants instead of trying them.
    #[arg(long)]
    list: bool,
    /// Show how each mutant failed.
    #[arg(long, short)]
    verbose: bool,
}

fn main() -> ExitCode {
    if let Ok(name) = std::env::var(MUTANT_VARIABLE) {
        return run_suite_on_mutant(&name);
    }
    let options = Options::parse();
    let is_selected = |mutant: &&Mutant| {
        options.filters.is_empty()
            || options.filters.iter().any(|filter| mutant.name.contains(filter))
    };
    let mutants = Vec::from_iter(MUTANTS.iter().filter(is_selected));
    let controls = Vec::from_iter(CONTROLS.iter().filter(is_selected));
    if options.list {
        mutants.iter().for_each(|mutant| println!("{}", mutant.name));
        return ExitCode::SUCCESS;
    }
    match run_trials(&mutants, &controls, options.verbose) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn run_suite_on_mutant(name: &str) -> ExitCode {
    let mut candidates = MUTANTS.iter().chain(CONTROLS).chain([&HEALTHY]);
    let Some(mutant) = candidates.find(|mutant| mutant.name == name) else {
        eprintln!("error: {MUTANT_VARIABLE} is {name:?}, which is no mutant's name");
        return ExitCode::FAILURE;
    };
    corral_gpu::backend::register(wrappers::create_backend(mutant.fault))
        .expect("the name is free");
    let expectations = "version = 1\nrequired = ['*', '!hsa::*', '!ipc::*']";
    Suite::new()
        .with_default_device(wrappers::NAME)
        .with_expectations(wrappers::NAME, expectations)
        .run()
}

/// Returns whether every mutant was caught, and every control passed.
fn run_trials(mutants: &[&Mutant], controls: &[&Mutant], verbose: bool) -> Result<bool, String> {
    if mutants.is_empty() && controls.is_empty() {
        return Err("no mutant was selected; --list names them".into());
    }
    // The trials share one kernel cache, which is never the user's default one.
    let temporary_directory = tempfile::tempdir()
        .map_err(|error| format!("cannot create a kernel cache directory: {error}"))?;
    let cache_directory = std::env::var_os(CACHE_VARIABLE)
        .filter(|value| !value.is_empty())
        .unwrap_or_else(|| temporary_directory.path().into());

    // Mutants run in parallel, each with one job.
    let find_failing_case = |mutant: &&Mutant| -> Result<_, String> {
        // The suspects only save time: any case may catch it.
        let mut failure = Trial::run(mutant, mutant.suspects, 1, &cache_directory)?.failure;
        if failure.is_none() {
            failure = Trial::run(mutant, &[], 1, &cache_directory)?.failure;
        }
        match &failure {
            Some((case, reason)) => {
                println!("{:40} caught by {case}", mutant.name);
                reason.lines().take(verbose.into()).for_each(|line| println!("    {line}"));
            }
            None => println!("{:40} SURVIVED", mutant.name),
        }
        Ok(failure.map(|(case, _)| case))
    };
    let failing_cases: Vec<_> =
        mutants.par_iter().with_max_len(1).map(find_failing_case).collect::<Result<_, _>>()?;

    let cases: BTreeSet<_> = failing_cases.iter().flatten().map(String::as_str).collect();
    let mut runs =
        Vec::from_iter(controls.iter().map(|control| (*control, control.suspects.to_vec())));
    if !cases.is_empty() {
        runs.insert(0, (&HEALTHY, ["--exact"].into_iter().chain(cases).collect()));
    }
    println!();
    // Controls are few and have many cases, so their cases run in parallel instead.
    let job_count = rayon::current_num_threads();
    let mut has_control_failed = false;
    for (control, arguments) in runs {
        let Trial { passed_count, failure } =
            Trial::run(control, &arguments, job_count, &cache_directory)?;
        match &failure {
            Some((case, reason)) => println!("{:40} FAILED {case}: {reason}", control.name),
            None => println!("{:40} passes its {passed_count} cases", control.name),
        }
        has_control_failed |= failure.is_some();
    }
    if has_control_failed {
        return Err(
            "the suite fails a backend that has no fault, so its catches prove nothing".into()
        );
    }
    let caught_count = failing_cases.iter().flatten().count();
    println!("\n{caught_count} of {} mutants caught", mutants.len());
    Ok(caught_count == mutants.len())
}
