//! The dialect on the real hipRTC.

use corral_core::Source;

use crate::{ARCHITECTURES, core_compiler};

const TILES: &str = include_str!("../../../../conformance/src/cases/dialect/tiles.cu");

#[test]
#[ignore = "needs ROCm's libraries"]
fn tiles_become_matrix_instructions() {
    // The upper half of each instruction's first word, from AMD's ISA manuals.
    for (architecture, types, opcode) in [
        ("gfx942", "corral::f16, float", 0xd3cd), // v_mfma_f32_16x16x16_f16
        ("gfx942", "corral::bf16, float", 0xd3e1), // v_mfma_f32_16x16x16_bf16
        ("gfx942", "signed char, int", 0xd3d7),   // v_mfma_i32_16x16x32_i8
        ("gfx1100", "corral::f16, float", 0xcc40), // v_wmma_f32_16x16x16_f16
        ("gfx1100", "corral::bf16, float", 0xcc41), // v_wmma_f32_16x16x16_bf16
        ("gfx1100", "signed char, int", 0xcc44),  // v_wmma_i32_16x16x16_iu8
        ("gfx1201", "corral::f16, float", 0xcc40), // v_wmma_f32_16x16x16_f16
        ("gfx1201", "signed char, int", 0xcc44),  // v_wmma_i32_16x16x16_iu8
        ("gfx908", "corral::f16, float", 0xd3cd), // v_mfma_f32_16x16x16f16
    ] {
        let source = Source::new(TILES).with_kernel(format!("with_tiles<{types}, false>"));
        let image = core_compiler(architecture).compile(source).unwrap();
        let words = image.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
        assert_eq!(words.filter(|word| word >> 16 == opcode).count(), 2, "{architecture}, {types}");
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn host_code_instantiates_templates_and_ptx_is_refused_by_kernel() {
    let host = include_str!("../../../../conformance/src/cases/dialect/host.cu");
    let text = format!("{host}\n__global__ void stop() {{ asm(\"wgmma.fence.sync.aligned;\"); }}");
    for compiler in ARCHITECTURES.map(core_compiler) {
        let image = compiler.compile(&text).unwrap();
        assert_eq!(compiler.inspect(&image).unwrap().len(), 13);
        let diagnostics = compiler.diagnostics(&image).unwrap();
        assert_eq!(Vec::from_iter(diagnostics.refused().map(|(kernel, _)| kernel)), ["stop"]);
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn a_constant_that_only_a_pragma_names_is_kept() {
    let text = "constexpr int STEPS = 4;\n__global__ void k(int* x) {\n#pragma unroll STEPS\n\
                for (int i = 0; i < 8; i++) x[i] = i;\n}";
    let compiler = core_compiler("gfx942");
    let image = compiler.compile(Source::new(text).with_kernel("k")).unwrap();
    assert_eq!(compiler.inspect(&image).unwrap().len(), 1);
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn nvccs_floating_point_options_are_accepted() {
    let text = r#"extern "C" __global__ void k(float* x) { x[0] = x[1] / x[2] + x[3] * x[4]; }"#;
    let compiler = core_compiler("gfx942");
    let default_image = compiler.compile(text).unwrap();
    for option in ["--use_fast_math", "--ftz=true", "--fmad=false"] {
        let image = compiler.compile(Source::new(text).with_option(option)).unwrap();
        assert!(image != default_image, "{option} had no effect");
    }
}
