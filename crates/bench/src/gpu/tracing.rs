//! What a trace costs, and how far its times are from those of PyTorch's profiler.

use anyhow::{Context, Result};
use corral_examples::gpt2::{Config, Decoder};
use corral_examples::weights::Weights;
use corral_gpu::{Grid, Trace};
use serde_json::Value;

use super::Bench;
use crate::measure::{measure_alternating, require_full_size, time};
use crate::peer::Peer;
use crate::report::Row;

/// A whole number of the periods in which a trace runs one replay node by node.
const REPLAYS: usize = 200;

const SPIN: &str = include_str!("spin.hip");

/// Runs `work` in a trace, and returns its result and the file.
fn run_traced<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Vec<u8>)> {
    let file = tempfile::NamedTempFile::new()?;
    let trace = Trace::start(file.path())?;
    let result = work()?;
    trace.stop()?;
    Ok((result, std::fs::read(file.path())?))
}

pub fn measure_cost(bench: &Bench) -> Result<Vec<Row>> {
    require_full_size()?;
    let compare = |name, work: &dyn Fn() -> Result<f64>| {
        anyhow::Ok(Row::time(name, measure_alternating(7, || Ok(run_traced(work)?.0), work)?, 1.1))
    };
    let decoder =
        std::cell::RefCell::new(Decoder::new(&bench.stream, Config::FULL, &Weights::Seeded(0))?);
    let token =
        || Ok(time(1, || decoder.borrow_mut().generate(&[1], REPLAYS, false))? / REPLAYS as f64);
    let classifier = super::models::create_classifier(bench)?;
    Ok(vec![
        compare("gpt2, a token, traced against not", &token)?,
        compare("resnet18, batch 64, traced against not", &|| time(REPLAYS, || classifier.time()))?,
    ])
}

pub fn measure_accuracy(bench: &Bench) -> Result<Vec<Row>> {
    const LAUNCHES: usize = 51;
    require_full_size()?;
    let stream = &bench.stream;
    let spin = bench.device.compile(SPIN)?.kernel("spin")?;
    let mut pytorch = Peer::start("profiler", bench.device.info().ordinal)?;
    // SAFETY: the kernel touches no memory.
    let launch = |cycles: i32| unsafe { stream.launch(&spin, Grid::linear(1, 32), (cycles,)) };
    let mut rows = Vec::new();
    for (state, is_idle) in [("a busy", false), ("an idle", true)] {
        for cycles in [2_000, 20_000, 100_000, 1_000_000] {
            let work = || {
                launch(if is_idle { 0 } else { 10_000_000 })?;
                for _ in 0..LAUNCHES {
                    is_idle.then(|| stream.synchronize()).transpose()?;
                    launch(cycles)?;
                }
                Ok(stream.synchronize()?)
            };
            let corral = || {
                let file = run_traced(work)?.1;
                let trace: Value = serde_json::from_slice(&file)?;
                let events = trace["traceEvents"].as_array().context("the trace has no events")?;
                let kernels = events.iter().filter(|event| event["cat"] == "kernel").skip(1);
                let mut times: Vec<f64> =
                    kernels.filter_map(|event| event["dur"].as_f64()).collect();
                times.sort_by(f64::total_cmp);
                Ok(1e3 * times.get(LAUNCHES / 2).context("the trace lacks kernels")?)
            };
            let sample_pytorch =
                || pytorch.sample_of(&format!("{cycles} {}", serde_json::to_string(SPIN)?));
            let [corral_us, pytorch_us] = measure_alternating(3, corral, sample_pytorch)?
                .map(|timing| timing.median_ns / 1e3);
            let name = format!(
                "A kernel of {pytorch_us:.1} µs on {state} stream, against PyTorch's profiler"
            );
            rows.push(Row::at_most(
                &name,
                (corral_us - pytorch_us).abs(),
                "µs apart",
                (0.1 * pytorch_us).floor().max(2.0),
            ));
        }
    }
    Ok(rows)
}
