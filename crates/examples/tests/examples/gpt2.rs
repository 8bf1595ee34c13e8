use std::fs;

use corral_examples::cli::largest_difference;
use corral_examples::gpt2::{Config, Decoder, Tokenizer};
use corral_examples::weights::Weights;
use corral_gpu::{Device, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::command::{GPT2, assert_error, assert_fails, run_for_json};
use crate::reference_gpt2::ReferenceGpt2;

fn assert_matches_reference(spec: &str, config: Config, prompts: &[usize], count: usize) {
    let device = Device::open(spec).unwrap();
    let weights = Weights::Seeded(7);
    let mut decoder = Decoder::new(&device.stream().unwrap(), config, &weights).unwrap();
    for &length in prompts {
        let prompt: Vec<u32> =
            (0..length).map(|i| ((i * i + length) % config.vocabulary) as u32).collect();
        let generated = decoder.generate(&prompt, count, true).unwrap();
        let read = [&prompt[..], &generated.ids[..count - 1]].concat();
        let rows = &ReferenceGpt2(config, &weights).logits(&read)[length - 1..];
        let expected: Vec<f32> = rows.iter().flatten().map(|&logit| logit as f32).collect();
        largest_difference(&generated.logits, &expected, 1e-4).unwrap();
        let best = |row: &Vec<f64>| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
        assert_eq!(
            generated.ids,
            rows.iter().map(|row| best(row).unwrap() as u32).collect::<Vec<_>>()
        );
    }
    device.synchronize().unwrap();
}

#[test]
fn matches_the_reference_at_both_wave_widths_and_resets_its_state() {
    assert_matches_reference("mock:gfx942", Config::TINY, &[9, 1], 6);
    assert_matches_reference("mock:gfx1100", Config::TINY, &[9, 1], 6);
}

#[test]
fn fills_a_context_of_more_positions_than_a_block_has_threads() {
    let config = Config { layers: 1, heads: 1, width: 64, positions: 260, ..Config::TINY };
    assert_matches_reference("mock", config, &[258], 3);
}

#[test]
fn takes_sizes_that_blocks_do_not_divide() {
    let config = Config { layers: 1, heads: 9, width: 288, vocabulary: 1100, ..Config::TINY };
    assert_matches_reference("mock", config, &[2], 2);
}

#[test]
fn tokenizes_as_the_reference_does() {
    let tokenizer = Tokenizer::new(&Config::FULL).unwrap();
    for case in crate::published::gpt2_cases() {
        assert_eq!(tokenizer.encode(&case.prompt).unwrap(), case.token_ids);
        assert_eq!(tokenizer.decode(&case.continuation_ids), case.continuation_text);
    }
    let text = " naïve 🐎\r\n\t";
    assert_eq!(tokenizer.decode(&tokenizer.encode(text).unwrap()), text);
    assert_eq!(tokenizer.encode("<|endoftext|>").unwrap(), [50256]);
    assert_eq!(tokenizer.decode(&[tokenizer.encode("🐎").unwrap()[0], 60000]), "\u{fffd}\u{fffd}");
}

#[test]
fn refuses_a_prompt_that_does_not_fit() {
    let fails = |prompt: &str, tokens, expected| {
        assert_fails(GPT2, &["--seeded", "tiny", "--prompt", prompt, "--tokens", tokens], expected);
    };
    fails("", "1", "the prompt is empty");
    fails(&"a".repeat(321), "1", "has 321 tokens, and the model reads at most 320");
    fails("abc", "319", "leaves room for 318 new ones, not 319");
    fails("abc", "18446744073709551615", "leaves room for 318");
    assert_error(Config::TINY.check_prompt(&[1, 257], 1), "token 257 is outside");
}

#[test]
fn compares_logits_with_saved_ones() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("logits.npy");
    let make_args = |extra_args: &[&'static str]| {
        [&["--seeded", "tiny", "--prompt", "-Hi"], extra_args, &[file.to_str().unwrap()]].concat()
    };
    let saved = run_for_json(GPT2, &make_args(&["--tokens", "3", "--save"]));
    assert_eq!(saved["ids"].as_array().unwrap().len(), 3);
    assert!(saved["text"].is_string() && saved["tokens_per_second"].is_f64());
    let compared =
        run_for_json(GPT2, &make_args(&["--tokens", "3", "--device", "mock:gfx1100", "--compare"]));
    assert_eq!(compared["ids"], saved["ids"]);
    assert_fails(
        GPT2,
        &make_args(&["--tokens", "3", "--seed", "1", "--compare"]),
        "not within 1e-3",
    );
    assert_fails(GPT2, &make_args(&["--tokens", "2", "--compare"]), "[3, 257], not [2, 257]");
    assert_error(largest_difference(&[f32::NAN], &[f32::NAN], 1.0), "value 0 is NaN");
}

#[test]
fn reads_a_config_and_refuses_other_models() {
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(Config::open(directory.path()).unwrap(), Config::FULL);
    let open = |text: &str| {
        fs::write(directory.path().join("config.json"), text).unwrap();
        Config::open(directory.path())
    };
    assert_eq!(open("\u{feff}{\"n_layer\": 6}\r\n").unwrap(), Config { layers: 6, ..Config::FULL });
    assert_error(open("{\"n_layer\": 6"), "config.json: it is not JSON");
    assert_error(open("[]"), "not a JSON object");
    assert_error(open(r#"{"model_type": "bert"}"#), r#"model_type is "bert""#);
    assert_error(open(r#"{"activation_function": "relu"}"#), r#"only "gelu_new""#);
    assert_error(open(r#"{"n_head": 0}"#), "n_head is 0");
    assert_error(open(r#"{"n_head": 7}"#), "n_embd 768 over n_head 7");
}

#[test]
fn reads_weights_and_reports_invalid_ones() {
    let directory = tempfile::tempdir().unwrap();
    let open = |bytes: &[u8]| {
        fs::write(directory.path().join("model.safetensors"), bytes).unwrap();
        Weights::open(directory.path())
    };
    assert_error(Weights::open(directory.path()), "model.safetensors: No such file");
    let halves = [1.5, -2.0].map(f16::from_f32);
    let view = |dtype, bytes| TensorView::new(dtype, vec![2], bytes).unwrap();
    let tensors = [
        ("transformer.half", view(Dtype::F16, bytemuck::cast_slice(&halves))),
        ("broken", view(Dtype::F32, bytemuck::cast_slice(&[0.0, f32::NAN]))),
        ("whole", view(Dtype::U8, &[1, 2])),
    ];
    let file = safetensors::serialize(tensors, None).unwrap();
    let weights = open(&file).unwrap();
    assert_eq!(weights.tensor("half", &[2]).unwrap(), [1.5, -2.0]);
    assert_error(weights.tensor("half", &[1, 2]), "has shape [2], not [1, 2]");
    assert_error(weights.tensor("broken", &[2]), "element 1 of broken is NaN");
    assert_error(weights.tensor("whole", &[2]), "is U8");
    assert_error(weights.tensor("wte.weight", &[2]), "has no wte.weight");
    for length in 0..file.len() {
        assert_error(open(&file[..length]), "is damaged, truncated");
    }
    assert_error(open(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
}
