//! The real weights against PyTorch's results. See `references/README.md`.

use corral_examples::cli::largest_difference;
use corral_examples::npy;
use corral_examples::resnet18::INPUT_SHAPE;
use serde::Deserialize;
use serde_json::Value;

use crate::command::{GPT2, RESNET18, parse_floats, run_for_json};

#[derive(Deserialize)]
pub struct Case {
    pub prompt: String,
    pub token_ids: Vec<u32>,
    pub continuation_ids: Vec<u32>,
    pub continuation_text: String,
}

pub fn gpt2_cases() -> Vec<Case> {
    let reference: Value = serde_json::from_str(include_str!("references/gpt2.json")).unwrap();
    serde_json::from_value(reference["cases"].clone()).unwrap()
}

/// The input that `references/resnet18.json` describes.
pub fn make_reference_input() -> Vec<f32> {
    let element = |i: u32| {
        let [c, h, w] = [i / (224 * 224), i / 224 % 224, i % 224].map(|index| f64::from(index + 1));
        ((0.05 * h * c).sin() * (0.03 * w).cos()) as f32
    };
    (0..3 * 224 * 224).map(element).collect()
}

#[test]
#[ignore = "downloads 548 MB from huggingface.co"]
fn gpt2_gives_the_reference_tokens() {
    for case in gpt2_cases() {
        let tokens = case.continuation_ids.len().to_string();
        let report = run_for_json(GPT2, &["--prompt", &case.prompt, "--tokens", &tokens]);
        assert_eq!(report["ids"], Value::from(case.continuation_ids), "after {:?}", case.prompt);
        assert_eq!(report["text"], case.continuation_text);
    }
}

#[test]
#[ignore = "downloads 47 MB from huggingface.co"]
fn resnet18_gives_the_reference_logits() {
    let reference: Value = serde_json::from_str(include_str!("references/resnet18.json")).unwrap();
    let input = tempfile::NamedTempFile::new().unwrap();
    npy::write(input.path(), &INPUT_SHAPE, &make_reference_input()).unwrap();
    for (format, tolerance) in [(&[][..], 1e-3), (&["--f16", "--nhwc", "--batch", "2"], 0.1)] {
        let report = run_for_json(
            RESNET18,
            &[&["--input", input.path().to_str().unwrap()], format].concat(),
        );
        largest_difference(
            &parse_floats(&report["logits"]),
            &parse_floats(&reference["logits"]),
            tolerance,
        )
        .unwrap();
        assert_eq!(report["top5"][0]["class"], reference["top5"][0][0]);
    }
}
