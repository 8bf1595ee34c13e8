use std::time::Duration;

use anyhow::Result;
use corral_gpu::{Graph, Stream};

use super::Config;
use super::parameters::Parameters;
use super::step::Step;
use crate::cli;
use crate::weights::Weights;

/// A model on a device, with its steps recorded.
#[derive(Debug)]
pub struct Decoder {
    config: Config,
    stream: Stream,
    step: Step,
    /// For a token of the prompt, whose successor is known.
    read: Graph,
    read_and_choose: Graph,
}

/// The continuation of a prompt.
#[derive(Debug)]
pub struct Generated {
    /// The new tokens.
    pub ids: Vec<u32>,
    /// If they were asked for, the logits that each was chosen from, one row per token.
    pub logits: Vec<f32>,
    /// The device's time for the steps that chose them.
    pub time: Duration,
}

impl Decoder {
    /// Uploads the weights, compiles the kernels and records the graphs.
    pub fn new(stream: &Stream, config: Config, weights: &Weights) -> Result<Self> {
        config.check()?;
        let step = Step::new(stream, config, Parameters::upload(stream, &config, weights)?)?;
        // SAFETY: only `generate` replays these. It starts from a length of zero, checks the prompt's
        // tokens and the number of steps, and runs alone; chosen tokens are always in the vocabulary.
        let read = stream.capture(|s| unsafe { step.read(s) }.map(drop))?;
        // SAFETY: as above.
        let read_and_choose = stream.capture(|s| unsafe { step.read_and_choose(s) })?;
        Ok(Self { config, stream: stream.clone(), step, read, read_and_choose })
    }

    /// Continues `prompt` by the `count` likeliest tokens, each chosen on its own.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        count: usize,
        keep_logits: bool,
    ) -> Result<Generated> {
        let Self { config, stream, step, .. } = &*self;
        config.check_prompt(prompt, count)?;
        let row = if keep_logits { config.vocabulary } else { 0 };
        let logits = stream.alloc::<f32>(count * row)?;
        stream.upload_into(prompt, &step.tokens.view(..prompt.len())?)?;
        stream.fill(&step.length, 0)?;

        // Every step is submitted at once. The events are only for the progress bar.
        let mut steps = Vec::new();
        for _ in 1..prompt.len() {
            stream.replay(&self.read)?;
            steps.push(stream.record()?);
        }
        let start = stream.record_timed()?;
        for index in 0..count {
            stream.replay(&self.read_and_choose)?;
            if keep_logits {
                stream.copy(&step.logits, &logits.view(index * row..(index + 1) * row)?)?;
            }
            steps.push(stream.record()?);
        }
        let end = stream.record_timed()?;

        let bar = cli::create_progress_bar("{wide_bar} {pos}/{len} tokens", steps.len() as u64);
        bar.wrap_iter(steps.iter()).try_for_each(|step| step.synchronize())?;
        Ok(Generated {
            ids: stream.download(&step.tokens.view(prompt.len()..prompt.len() + count)?)?,
            logits: stream.download(&logits)?,
            time: end.elapsed_since(&start)?,
        })
    }
}
