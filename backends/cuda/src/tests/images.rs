use corral_core::ErrorKind;
use corral_core::ParamKind::{self, *};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::image::{Image, kinds};

pub const SM_90: &[u8] = include_bytes!("fixtures/sm_90.cubin");
const SM_80: &[u8] = include_bytes!("fixtures/sm_80-12.4.cubin");
const SM_100: &[u8] = include_bytes!("fixtures/sm_100.cubin");
const PTX: &[u8] = include_bytes!("fixtures/compute_100.ptx");

fn annotated_cubin() -> Vec<u8> {
    [SM_90, kinds::write(&[("mixed", "ppivfii".into())], None).as_bytes()].concat()
}

fn kinds_of_mixed(image: &[u8]) -> Vec<ParamKind> {
    Image::parse(image).unwrap().kernels[2].params.iter().map(|param| param.kind).collect()
}

fn get_error_message(image: &[u8]) -> String {
    let error = Image::parse(image).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    error.to_string()
}

fn wrap_in_ptx_header(body: &str) -> Vec<u8> {
    format!(".version 8.0\n.target sm_80\n.address_size 64\n{body}").into_bytes()
}

#[test]
fn every_format_gives_the_same_layout() {
    for (bytes, architecture) in
        [(SM_80, "sm_80"), (SM_90, "sm_90"), (SM_100, "sm_100"), (PTX, "sm_100")]
    {
        let image = Image::parse(bytes).unwrap();
        assert_eq!((image.architecture.as_str(), image.code), (architecture, bytes));
        let layout = |index: usize| {
            let kernel = &image.kernels[index];
            (
                kernel.name.as_str(),
                kernel.params.iter().map(|param| (param.offset, param.size)).collect(),
            )
        };
        assert_eq!(image.kernels.len(), 3);
        assert_eq!(layout(0), ("_Z7mangledv", vec![]));
        assert_eq!(layout(1), ("large", vec![(0, 5000), (5000, 8)]));
        let mixed = vec![(0, 8), (8, 8), (16, 1), (32, 32), (64, 8), (72, 8), (80, 4)];
        assert_eq!(layout(2), ("mixed", mixed));
    }
}

#[test]
fn each_format_gives_the_parameter_kinds_that_it_records() {
    assert_eq!(kinds_of_mixed(SM_90), [Unknown, Unknown, Value, Value, Unknown, Unknown, Value]);
    assert_eq!(kinds_of_mixed(PTX), [Pointer, Pointer, Integer, Value, Float, Unknown, Integer]);
    let exact = [Pointer, Pointer, Integer, Value, Float, Integer, Integer];
    assert_eq!(kinds_of_mixed(&annotated_cubin()), exact);
}

#[test]
fn the_driver_is_given_neither_the_note_nor_padding() {
    assert_eq!(Image::parse(&annotated_cubin()).unwrap().code, SM_90);
    assert_eq!(Image::parse(&[SM_90, &[0; 7]].concat()).unwrap().code, SM_90);
    assert_eq!(Image::parse(&[PTX, &[0]].concat()).unwrap().code, PTX);
}

#[test]
fn a_cubin_truncated_anywhere_is_refused() {
    let image = annotated_cubin();
    for len in (0..image.len()).filter(|&len| len != SM_90.len()) {
        get_error_message(&image[..len]);
    }
}

#[test]
fn other_files_are_refused_by_name() {
    let patched = |position: usize, value: u8| {
        let mut image = SM_90.to_vec();
        image[position] = value;
        image
    };
    assert!(get_error_message(&patched(18, 224)).contains("machine 224"));
    assert!(get_error_message(&patched(16, 1)).contains("relocatable"));
    assert!(get_error_message(&[0x50, 0xed, 0x55, 0xba, 1, 0]).contains("fat binary"));
    assert!(get_error_message(b"__global__ void k() {}").contains(".version"));
    assert!(get_error_message(&[1, 0, 2]).contains("not text"));
}

#[test]
fn malformed_ptx_is_refused() {
    for (body, problem) in [
        (".entry k() { ret;", "truncated"),
        (".entry k(.param .u32 a", "truncated"),
        (".entry k() {} }", "unmatched closing brace"),
        (".entry k() {} .entry k() {}", "two kernels"),
        (".entry k(.param .u32 a,, .param .u32 b) {}", "parameter 1 is malformed"),
        (".entry k(.param .align 0 .b8 a[4]) {}", "parameter 0 is malformed"),
        (".entry k(.param .b64 a[18446744073709551615]) {}", "parameter 0 is malformed"),
        (".entry k(.param .b8 a[40000]) {}", "lies at 0..40000"),
    ] {
        let message = get_error_message(&wrap_in_ptx_header(body));
        assert!(message.contains(problem), "{body}: {message}");
    }
}

#[test]
fn ptx_comments_strings_and_declarations_define_no_kernel() {
    let text = wrap_in_ptx_header(
        "// .entry a() {\n/* .entry b() { */ .file 1 \"{ .entry c\"\n\
         .extern .entry d(.param .u32 x);\n.func f() { ret; }\n\
         .visible .entry real .maxntid 64,1,1 .pragma \"nounroll\"; { ret; }",
    );
    let names: Vec<_> = Image::parse(&text).unwrap().kernels.into_iter().map(|k| k.name).collect();
    assert_eq!(names, ["real"]);
}

/// Edits gather at the ends, where an ELF file keeps its tables and descriptions.
fn edit_strategy() -> impl Strategy<Value = (u8, Index, u8)> {
    (0..3u8, any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(0xff), Just(0x80)])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 6000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_image_is_refused_or_is_consistent(
        image_index in 0..4usize,
        edits in prop::collection::vec(edit_strategy(), 1..6),
    ) {
        let mut bytes = [SM_80, &annotated_cubin(), SM_100, PTX][image_index].to_vec();
        let len = bytes.len();
        for (zone, position, value) in edits {
            let near = position.index(len.min(2500));
            bytes[[near, len - 1 - near, position.index(len)][usize::from(zone)]] = value;
        }
        match Image::parse(&bytes) {
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidArgument),
            Ok(image) => {
                // What the driver is given must stand alone.
                prop_assert!(Image::parse(image.code).is_ok());
                for params in image.kernels.iter().map(|kernel| &kernel.params) {
                    prop_assert!(params.is_sorted_by(|a, b| a.offset + a.size <= b.offset));
                    prop_assert!(params.iter().all(|param| param.offset + param.size < 32 << 10));
                }
            }
        }
    }
}

#[test]
fn ptx_variables_are_those_that_code_refers_to() {
    let ptx = ".version 8.0 .target sm_80 .address_size 64
        .global .align 4 .u32 folded = 32;
        .visible .global .attribute(.managed) .align 4 .b8 counters[8];
        .visible .entry count(.param .u64 .ptr .global .align 4 output) {
            .global .u32 local_state;
            ld.global.u32 %r1, [counters]; st.global.u32 [local_state], %r1; ld.param.u64 %rd1, [output];
        }";
    assert_eq!(
        Image::parse(ptx.as_bytes()).unwrap().writable_variables.unwrap(),
        ["counters", "local_state"]
    );
}
