//! Races within one launch, the idioms that avoid them, warnings, and accepted findings.

use corral_core::Grid;
use corral_mock::{Builder, FindingKind};

use crate::kernel_runner::{GRID, KernelRunner};
use crate::support::{assert_finding, builder};

const SOURCE: &str = include_str!("kernels/races.cu");
const WARNINGS: [(&str, &str); 5] = [
    ("same_value", "set to the same value"),
    ("same_struct", "set to the same value"),
    ("same_shared_value", "of shared memory that thread"),
    ("volatile_flag", "both are volatile"),
    ("last_block_acquire", "for lack of a fence"),
];

fn create_runner(builder: Builder) -> KernelRunner {
    KernelRunner::new(builder, "sm_90", "races.cu", SOURCE)
}

#[track_caller]
fn check_kernels(names: &str, grid: Grid, phrases: &[&str]) {
    for profile in ["sm_90", "gfx942"] {
        for runner in KernelRunner::for_each_schedule(profile, "races.cu", SOURCE) {
            names.split_whitespace().for_each(|name| runner.check(name, grid, phrases));
        }
    }
}

#[test]
fn plain_accesses_race() {
    let names = "stores_of_lanes stores_of_waves stores_of_blocks load_of_one_block \
        store_after_many_loads adds_zero struct_copies long_memset wide_over_narrow bytes_of_a_word";
    check_kernels(
        names,
        GRID,
        &["a race", "this thread in races.cu:", "the other in races.cu:", "of buffer"],
    );
    check_kernels("variable", GRID, &["a race", "the variable total"]);
}

#[test]
fn atomics_race_with_plain_accesses_and_beyond_their_scope() {
    check_kernels("load_among_atomics store_among_atomics", GRID, &["a race", "atomically update"]);
    check_kernels("block_atomic", GRID, &["a race", "only within its block"]);
    check_kernels("compare_swap_loop volatile_sum", GRID, &["a race"]);
}

#[test]
fn a_load_before_the_store_is_a_race_not_an_uninitialized_read() {
    check_kernels("not_yet_written", GRID, &["a race"]);
}

#[test]
fn barriers_order_only_participating_threads() {
    check_kernels("barrier wave_barrier wave_barrier_for_two_waves half_a_wave", GRID, &["a race"]);
}

#[test]
fn the_last_block_needs_its_fences() {
    check_kernels("last_block last_block_volatile", GRID, &["a race", "__threadfence() before it"]);
    check_kernels("all_fence one_fences early_fence narrow_fence", GRID, &["a race"]);
}

#[test]
fn a_lock_needs_its_fences() {
    check_kernels(
        "lock_release lock_acquire lock_volatile two_locks shared_lock",
        GRID,
        &["a race"],
    );
    let non_strict = create_runner(builder().with_strict(false));
    for name in ["lock_release", "lock_acquire", "lock_volatile", "last_block_volatile"] {
        non_strict.check(name, GRID, &["__threadfence()"]);
    }
    non_strict.check("volatile_sum", GRID, &["a race"]);
    assert_eq!(non_strict.run("lock_release", GRID, false).unwrap()[1], 256);
}

#[test]
fn blocks_that_wait_for_each_other_need_their_fences() {
    let names = "grid_sync own_grid_barrier chain_of_flags release_and_acquire";
    check_kernels(names, GRID.cooperative(), &["a race"]);
    let non_strict = create_runner(builder().with_strict(false));
    non_strict.check("poll_without_fence", GRID.cooperative(), &["for lack of a fence"]);
}

#[test]
fn a_warning_is_given_once_and_stops_nothing() {
    for (name, phrase) in WARNINGS {
        let runner = create_runner(builder().with_strict(false));
        runner.run(name, GRID, false).unwrap();
        assert_eq!(runner.mock.warnings(), [""; 0]);
        for _ in 0..2 {
            runner.run(name, GRID, true).unwrap();
        }
        let warnings = runner.mock.warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(phrase)), "{warnings:#?}");
    }
}

#[test]
fn strictness_makes_warnings_findings() {
    for (name, phrase) in WARNINGS {
        check_kernels(name, GRID, &[phrase]);
    }
}

#[test]
fn an_accepted_finding_lets_its_kernel_finish() {
    for (name, kind) in [
        ("shared_race", FindingKind::MissingBarrier),
        ("unwritten", FindingKind::UnwrittenRead),
        ("overread", FindingKind::OutOfBoundsRead),
        ("skipped_barrier", FindingKind::DivergentBarrier),
        ("same_value", FindingKind::SameValue),
        ("lock_acquire", FindingKind::MissingFence),
        ("stores_of_blocks", FindingKind::Race),
    ] {
        let strict = || builder().with_strict(true);
        assert_finding(
            create_runner(strict().with_accepted("other", kind)).run(name, GRID, true),
            &[name],
        );
        let y = create_runner(strict().with_accepted(name, kind)).run(name, GRID, true).unwrap();
        assert!(y[..2] != [0, 0], "{name}");
    }
}

#[test]
fn accepting_one_kind_keeps_the_others() {
    let runner = create_runner(builder().with_accepted("race_and_overrun", FindingKind::Race));
    runner.check("race_and_overrun", GRID, &["outside the views"]);
    runner.check("stores_of_blocks", GRID, &["CORRAL_MOCK_ACCEPT=stores_of_blocks:race"]);
}

#[test]
fn correct_idioms_have_no_findings_when_blocks_run_in_parallel() {
    let runner = create_runner(builder().with_strict(false));
    let wide = Grid::linear(512, 256);
    assert_eq!(runner.run("compare_swap_loop", wide, false).unwrap()[0], 512 * 256);
    assert_eq!(runner.run("lock_volatile", wide, false).unwrap()[1], 512);
    let many = Grid::linear(1000, 160);
    assert_eq!(runner.run("last_block_volatile", many, false).unwrap()[1], (0..160).sum());
    assert_eq!(runner.mock.warnings(), [""; 0]);
    assert_eq!(runner.run("same_results", wide, false).unwrap()[255], 256);
}
