use corral_core::{ErrorKind, Param, ParamKind, Result};
use rmpv::Value;

use super::fake::image::{axpy, bundle, elf, map, metadata};
use crate::code_object::{CodeObject, Target};

pub(super) fn parse_image(image: &[u8]) -> Result<CodeObject<'_>> {
    CodeObject::select(image, &Target::parse("gfx942:sramecc+:xnack-").unwrap())
}

fn get_error_message(image: &[u8]) -> String {
    parse_image(image).map(drop).unwrap_err().to_string()
}

#[test]
fn a_kernel_has_its_explicit_parameters_and_limits() {
    let [kernel] = &parse_image(&axpy("gfx942")).unwrap().kernels[..] else {
        panic!("not one kernel")
    };
    let pointer = |offset| Param::new(offset, 8, ParamKind::Pointer);
    assert_eq!(kernel.info.signature.name, "axpy");
    assert_eq!(
        kernel.info.signature.params,
        [Param::new(0, 4, ParamKind::Value), pointer(8), pointer(16)]
    );
    assert_eq!((kernel.info.max_threads, kernel.info.static_shared_bytes), (512, 128));
}

#[test]
fn a_bundle_yields_its_closest_entry() {
    let image = bundle(&["gfx90a", "gfx942:xnack-", "gfx942:xnack+", "gfx942"]);
    assert_eq!(parse_image(&image).unwrap().bytes, axpy("gfx942:xnack-"));
}

#[test]
fn every_spelling_of_the_triple_is_read_alone_and_in_a_bundle() {
    for triple in [
        "amdgcn-amd-amdhsa-",
        "amdgcn-amd-amdhsa-unknown",
        "amdgpu9.42-amd-amdhsa-",
        "amdgpu9.42-amd-amdhsa-unknown",
    ] {
        for id in ["gfx942", "gfx942:xnack-", "gfx9-4-generic"] {
            let isa = format!("{triple}-{id}");
            assert!(parse_image(&axpy(&isa)).is_ok(), "{isa}");
            let image = bundle(&["amdgpu10.31-amd-amdhsa--gfx1031", &isa]);
            assert_eq!(parse_image(&image).unwrap().bytes, axpy(&isa));
        }
    }
    assert!(get_error_message(&axpy("spirv64-amd-amdhsa--gfx942")).contains("its target is"));
}

#[test]
fn code_for_another_gpu_is_refused_with_both_names() {
    for image in [axpy("gfx1100"), bundle(&["gfx90a", "gfx1100"])] {
        let text = get_error_message(&image);
        assert!(text.contains("gfx1100") && text.contains("none for gfx942"), "{text}");
    }
}

#[test]
fn other_files_are_refused() {
    assert!(get_error_message(b"").contains("neither ELF nor"));
    assert!(get_error_message(b".version 8.0\n.target sm_90").contains("neither ELF nor"));
    assert_eq!(parse_image(b"CCOB\x02\0\x01\0").unwrap_err().kind(), ErrorKind::Unsupported);
    for (position, value, reason) in [(18, 62, "machine 62"), (16, 1, "linked"), (8, 1, "version")]
    {
        let mut image = axpy("gfx942");
        image[position] = value;
        assert!(get_error_message(&image).contains(reason), "{}", get_error_message(&image));
    }
}

#[test]
fn metadata_that_would_mislead_the_driver_is_refused() {
    let argument = |offset: u64, size: u64| {
        map([
            (".offset", offset.into()),
            (".size", size.into()),
            (".value_kind", "by_value".into()),
        ])
    };
    let deep = (0..100).fold(Value::Nil, |inner, _| Value::Array(vec![inner]));
    for (key, value, reason) in [
        (".symbol", "other.kd".into(), "\"other.kd\" is missing"),
        (".args", vec![argument(24, 8)].into(), "invalid offset or size"),
        (".args", vec![argument(u64::MAX, 2)].into(), "invalid offset or size"),
        (".args", vec![argument(0, 8), argument(4, 8)].into(), "invalid offset or size"),
        (".kernarg_segment_size", (1u64 << 40).into(), "bytes of arguments"),
        (".name", 5.into(), "no valid .name"),
        (".kind", "init".into(), "constructor"),
        (".other", deep, "depth"),
    ] {
        let text = get_error_message(&elf(&metadata("gfx942", &[(key, value)])));
        assert!(text.contains(reason), "{key}: {text}");
    }
}

#[test]
fn every_truncation_is_refused() {
    for image in [axpy("gfx942"), bundle(&["gfx90a", "gfx942"])] {
        for length in 0..image.len() {
            assert_eq!(
                parse_image(&image[..length]).unwrap_err().kind(),
                ErrorKind::InvalidArgument
            );
        }
    }
}
