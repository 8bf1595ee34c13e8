use corral_examples::cli::largest_difference;

use crate::command::{TRAIN, assert_fails, parse_floats, run_for_json};

fn run_training(args: &[&str]) -> Vec<f32> {
    parse_floats(&run_for_json(TRAIN, args)["losses"])
}

#[test]
fn the_loss_falls_from_chance_on_unseen_images() {
    let losses = run_training(&["--steps", "81"]);
    assert_eq!(losses.len(), 81);
    assert!(losses[0] > 1.2 && losses[76..].iter().all(|loss| *loss < 0.5), "{losses:?}");
}

#[test]
fn losses_follow_from_the_seed_and_the_updates_on_either_wave_width() {
    let tiny = |extra_args: &[&str]| {
        run_training(&[&["--size", "tiny", "--steps", "4"], extra_args].concat())
    };
    let wide = tiny(&["--device", "mock:gfx942"]);
    largest_difference(&tiny(&["--device", "mock:gfx1100"]), &wide, 1e-5).unwrap();
    assert_ne!(tiny(&["--seed", "1"])[0], wide[0]);
    let frozen = tiny(&["--rate", "0"]);
    assert_eq!(frozen[0], wide[0]);
    assert!((frozen[3] - wide[3]).abs() > 1e-2, "a comparison would not notice missing updates");
}

#[test]
fn four_devices_give_the_losses_of_one_that_takes_all_four_shards() {
    let tiny = |extra_args: &[&str]| {
        run_training(&[&["--size", "tiny", "--steps", "6"], extra_args].concat())
    };
    let single_device = tiny(&["--shards", "4"]);
    largest_difference(&tiny(&["--devices", "4"]), &single_device, 1e-5).unwrap();
    largest_difference(&tiny(&["--devices", "2", "--shards", "4"]), &single_device, 1e-5).unwrap();
    assert!(
        largest_difference(&tiny(&[]), &single_device, 1e-2).is_err(),
        "the shards are all alike"
    );
    assert_fails(TRAIN, &["--devices", "2", "--shards", "3"], "3 shards");
    assert_fails(TRAIN, &["--devices", "99"], "opening 99 devices");
}

#[test]
fn divergence_is_an_error() {
    assert_fails(
        TRAIN,
        &["--size", "tiny", "--steps", "8", "--rate", "3e38"],
        "try a lower --rate",
    );
}
