//! Generated input for device specs, target IDs and code objects. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer
//! or another run.

use std::sync::LazyLock;

use corral_core::{Device, ErrorKind};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use rmpv::Value;

use super::code_objects::parse_image;
use super::fake::Machine;
use super::fake::image::{axpy, bundle, elf, metadata};
use crate::code_object::Target;

/// Whatever passes has parameters that the core can lay out: in order, apart, and of bounded size.
fn check_refused_or_consistent(image: &[u8]) -> Result<(), TestCaseError> {
    use ErrorKind::{InvalidArgument, Unsupported};
    match parse_image(image) {
        Err(error) => prop_assert!(matches!(error.kind(), InvalidArgument | Unsupported)),
        Ok(object) => {
            for signature in object.kernels.into_iter().map(|kernel| kernel.info.signature) {
                let bounds = signature.params.iter().flat_map(|p| [p.offset, p.offset + p.size]);
                prop_assert!(bounds.chain([1 << 20]).is_sorted() && !signature.name.contains('\0'));
            }
        }
    }
    Ok(())
}

/// Bytes to write somewhere: mostly the extremes that break arithmetic on offsets and counts.
fn mutation_strategy() -> impl Strategy<Value = (Index, Vec<u8>)> {
    let byte = prop_oneof![Just(0), Just(0xff), Just(0x7f), 0xdbu8..=0xdf, any::<u8>()];
    let run = (byte.clone(), 1..9usize).prop_map(|(byte, length)| vec![byte; length]);
    (any::<Index>(), prop_oneof![run, vec(byte, 1..4)])
}

/// Values of every type, among them the words and numbers that the metadata gives a meaning to.
fn value_strategy() -> impl Strategy<Value = Value> {
    const WORDS: &[&str] =
        &["", "a\0b", "é", ".args", ".size", ".offset", ".kind", "init", "hidden_", "by_value"];
    const NUMBERS: &[u64] = &[0, 4, 8, 28, 1 << 20, 1 << 32, u64::MAX - 7, u64::MAX];
    let leaf = prop_oneof![
        4 => select(NUMBERS).prop_map(Value::from),
        4 => select(WORDS).prop_map(Value::from),
        1 => select(vec![Value::Nil, true.into(), (-1).into(), 0.5.into(), vec![0xffu8].into()]),
    ];
    leaf.prop_recursive(2, 8, 3, |inner| {
        let pairs = vec((inner.clone(), inner.clone()), 0..3);
        prop_oneof![vec(inner, 0..3).prop_map(Value::Array), pairs.prop_map(Value::Map)]
    })
}

/// The value that is `steps` along a walk over every key, element and container in `value`.
fn walk<'a>(value: &'a mut Value, steps: &mut usize) -> Option<&'a mut Value> {
    let Some(left) = steps.checked_sub(1) else { return Some(value) };
    *steps = left;
    match value {
        Value::Array(values) => values.iter_mut().find_map(|value| walk(value, steps)),
        Value::Map(pairs) => {
            pairs.iter_mut().flat_map(|(key, value)| [key, value]).find_map(|v| walk(v, steps))
        }
        _ => None,
    }
}

/// Text that is often a target ID, and otherwise close to one.
fn target_id_strategy() -> impl Strategy<Value = String> {
    const PROCESSORS: &[&str] = &["gfx942", "gfx950", "gfx9-4-generic", "gfx", "gfx-generic", ""];
    const PIECES: &[&str] =
        &[":xnack+", ":xnack-", ":sramecc+", ":sramecc-", ":", "+", "-", "a", " ", "é", "\0"];
    (select(PROCESSORS), vec(select(PIECES), 0..4))
        .prop_map(|(processor, pieces)| processor.to_owned() + &pieces.concat())
}

/// The two GPUs of the only backend that is registered in this process.
static DEVICES: LazyLock<(Machine, [Device; 2])> = LazyLock::new(|| {
    let machine = Machine::new();
    corral_core::backend::register(machine.backend.clone()).unwrap();
    let devices = [0, 1].map(|ordinal| machine.open(ordinal));
    (machine, devices)
});

/// Text that is often a spec, and otherwise close to one.
fn spec_strategy() -> impl Strategy<Value = String> {
    const NAMES: &[&str] = &["rocm", "ROCm", " hip", "amd", "gpu", "GPU", "rocm0", "İ", "\0"];
    const PIECES: &[&str] =
        &[":", ":", " ", "\t", "\r\n", "0", "1", "2", "-", "+", ",", "x", "١", "4294967296"];
    (select(NAMES), vec(select(PIECES), 0..4))
        .prop_map(|(name, pieces)| name.to_owned() + &pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5_000,
        rng_seed: RngSeed::Fixed(942),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_image_with_changed_bytes(bundled: bool, mutations in vec(mutation_strategy(), 1..5)) {
        let mut image = if bundled { bundle(&["gfx942"]) } else { axpy("gfx942") };
        for (position, bytes) in mutations {
            let start = position.index(image.len());
            image[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
        }
        check_refused_or_consistent(&image)?;
    }

    /// Changed bytes seldom leave a document that decodes, so this changes values instead.
    #[test]
    fn metadata_with_changed_values(changes in vec((0..48usize, value_strategy()), 1..4)) {
        let mut document = metadata("gfx942", &[]);
        for (mut steps, value) in changes {
            if let Some(old) = walk(&mut document, &mut steps) {
                *old = value;
            }
        }
        check_refused_or_consistent(&elf(&document))?;
    }

    #[test]
    fn a_spec_opens_the_device_that_it_numbers_or_is_refused(spec in spec_strategy()) {
        let (machine, devices) = &*DEVICES;
        match Device::open(&spec) {
            Ok(device) => {
                let digits = spec.trim_start_matches(|c: char| !c.is_ascii_digit()).trim();
                let ordinal: usize = if digits.is_empty() { 0 } else { digits.parse()? };
                prop_assert_eq!(Some(&device), devices.get(ordinal));
            }
            Err(error) => {
                prop_assert!(matches!(error.kind(), ErrorKind::NoDevice | ErrorKind::InvalidArgument));
            }
        }
        machine.journal.take();
    }

    /// A parsed target is passed on a compiler's command line.
    #[test]
    fn a_target_is_one_plain_word_that_parses_to_itself(id in target_id_strategy()) {
        if let Some(target) = Target::parse(&id) {
            let text = target.to_string();
            prop_assert!(text.bytes().all(|c| c.is_ascii_alphanumeric() || b":+-".contains(&c)));
            prop_assert_eq!((text.len(), Target::parse(&text)), (id.len(), Some(target)));
        }
    }

    #[test]
    fn a_bundle_yields_code_if_any_entry_alone_would(ids in vec(target_id_strategy(), 1..4)) {
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        let usable: Vec<_> = ids.iter().map(|id| axpy(id)).filter(|c| parse_image(c).is_ok()).collect();
        match parse_image(&bundle(&ids)) {
            Ok(chosen) => prop_assert!(usable.iter().any(|code| code == chosen.bytes)),
            Err(_) => prop_assert!(usable.is_empty()),
        }
    }
}
