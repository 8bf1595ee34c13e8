//! The example programs, against the same models fused by `torch.compile` and replayed as graphs.

use anyhow::Result;
use corral_examples::gpt2::{Config, Decoder};
use corral_examples::resnet18::{Classifier, Format, INPUT_SHAPE};
use corral_examples::weights::Weights;

use super::Bench;
use crate::measure::{measure_alternating, require_full_size};
use crate::peer::Peer;
use crate::report::Row;

pub fn measure_gpt2(bench: &Bench) -> Result<Vec<Row>> {
    const TOKENS: usize = 32;
    require_full_size()?;
    let mut pytorch = Peer::start("gpt2", bench.device.info().ordinal)?;
    let mut decoder = Decoder::new(&bench.stream, Config::FULL, &Weights::Seeded(0))?;
    let prompt = Vec::from_iter(0..80 - TOKENS as u32 / 2);
    let corral = || {
        let time = decoder.generate(&prompt, TOKENS, false)?.time;
        Ok(time.as_nanos() as f64 / TOKENS as f64)
    };
    let timings = measure_alternating(21, corral, || pytorch.take_sample())?;
    Ok(vec![Row::speed("gpt2, f32, a token near position 80, against torch.compile", timings, 1.3)])
}

pub fn create_classifier(bench: &Bench) -> Result<Classifier> {
    let format = Format { batch: 64, f16: true, nhwc: true };
    let classifier = Classifier::new(&bench.stream, format, &Weights::Seeded(0))?;
    let values = format.batch * INPUT_SHAPE.iter().product::<usize>();
    classifier.classify(&Vec::from_iter((0..values).map(super::make_noise)))?;
    Ok(classifier)
}

pub fn measure_resnet18(bench: &Bench) -> Result<Vec<Row>> {
    require_full_size()?;
    let mut pytorch = Peer::start("resnet18", bench.device.info().ordinal)?;
    let classifier = create_classifier(bench)?;
    // The first call after a switch between processes is slow, so each sample is the second of two.
    let corral = || Ok(classifier.time().and_then(|_| classifier.time())?.as_nanos() as f64);
    let timings = measure_alternating(101, corral, || {
        pytorch.take_sample().and_then(|_| pytorch.take_sample())
    })?;
    Ok(vec![Row::speed("resnet18, f16, batch 64, against torch.compile", timings, 1.1)])
}
