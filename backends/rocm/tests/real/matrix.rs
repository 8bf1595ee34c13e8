//! PTX's `mma.sync` and `nvcuda::wmma` become matrix instructions.
//!
//! Each opcode is the upper half of the instruction's first word, from AMD's ISA manuals.

use corral_core::Source;

use crate::core_compiler;

const TILES: &str = include_str!("../../../../conformance/src/cases/dialect/tiles.cu");

/// Whether the installed hipRTC compiles for `architecture`. Only gfx950 may be missing, as in ROCm 6.
fn is_supported(architecture: &str) -> bool {
    let is_missing =
        architecture == "gfx950" && corral_rocm::backend().compiler(architecture).is_err();
    if is_missing {
        eprintln!("skipped {architecture}: this ROCm cannot compile for it");
    }
    !is_missing
}

/// The number of instructions with `opcode` in the code object of `kernel`.
fn count_instructions(architecture: &str, text: &str, kernel: &str, opcode: u32) -> usize {
    let image = core_compiler(architecture).compile(Source::new(text).with_kernel(kernel)).unwrap();
    let words = image.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    words.filter(|word| word >> 16 == opcode).count()
}

/// A kernel `k` with one `mma.sync` whose operands have 4, 4, 2 and 4 registers.
fn format_kernel(shape: &str, types: &str) -> String {
    let (accumulator, constraint) =
        if types.starts_with("s32") { ("int4", "+r") } else { ("float4", "+f") };
    format!(
        r#"__global__ void k(const uint4* as, const uint2* bs, {accumulator}* cs) {{
            uint4 a = as[threadIdx.x];
            uint2 b = bs[threadIdx.x];
            {accumulator}& c = cs[threadIdx.x];
            asm("mma.sync.aligned.{shape}.row.col.{types}"
                " {{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
                : "{constraint}"(c.x), "{constraint}"(c.y), "{constraint}"(c.z), "{constraint}"(c.w)
                : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
        }}"#
    )
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn ptx_mma_becomes_matrix_instructions() {
    let f16 = format_kernel("m16n8k16", "f32.f16.f16.f32");
    let bf16 = format_kernel("m16n8k16", "f32.bf16.bf16.f32");
    let tf32 = format_kernel("m16n8k8", "f32.tf32.tf32.f32");
    let s8 = format_kernel("m16n8k32", "s32.s8.s8.s32");
    let e4m3 = format_kernel("m16n8k32", "f32.e4m3.e4m3.f32");
    for (architecture, text, opcode, expected) in [
        ("gfx90a", &f16, 0xd3cd, 2),   // v_mfma_f32_16x16x16f16
        ("gfx90a", &bf16, 0xd3e7, 2),  // v_mfma_f32_16x16x16bf16_1k
        ("gfx90a", &s8, 0xd3d5, 4),    // v_mfma_i32_16x16x16i8
        ("gfx942", &f16, 0xd3cd, 2),   // v_mfma_f32_16x16x16_f16
        ("gfx942", &bf16, 0xd3e1, 2),  // v_mfma_f32_16x16x16_bf16
        ("gfx942", &tf32, 0xd3c5, 4),  // v_mfma_f32_16x16x4_f32
        ("gfx942", &s8, 0xd3d7, 2),    // v_mfma_i32_16x16x32_i8
        ("gfx942", &e4m3, 0xd3cd, 4),  // v_mfma_f32_16x16x16_f16
        ("gfx950", &e4m3, 0xd3f3, 2),  // v_mfma_f32_16x16x32_fp8_fp8
        ("gfx1100", &f16, 0xcc40, 1),  // v_wmma_f32_16x16x16_f16
        ("gfx1100", &bf16, 0xcc41, 1), // v_wmma_f32_16x16x16_bf16
        ("gfx1100", &s8, 0xcc44, 2),   // v_wmma_i32_16x16x16_iu8
        ("gfx1100", &e4m3, 0xcc40, 2), // v_wmma_f32_16x16x16_f16
        ("gfx1201", &f16, 0xcc40, 1),  // v_wmma_f32_16x16x16_f16
        ("gfx1201", &bf16, 0xcc41, 1), // v_wmma_f32_16x16x16_bf16
        ("gfx1201", &s8, 0xcc44, 2),   // v_wmma_i32_16x16x16_iu8
        ("gfx1201", &e4m3, 0xcc46, 2), // v_wmma_f32_16x16x16_fp8_fp8
    ] {
        if !is_supported(architecture) {
            continue;
        }
        let actual = count_instructions(architecture, text, "k", opcode);
        assert_eq!(actual, expected, "{architecture}: {text}");
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn wmma_becomes_mfma() {
    // The kernel has k = 32, and each step of 4 takes two instructions.
    for (architecture, arguments, opcode) in [
        ("gfx908", "half, float, false, 16, 16", 0xd3ca), // v_mfma_f32_4x4x4f16
        ("gfx90a", "__nv_bfloat16, float, false, 8, 32", 0xd3e5), // v_mfma_f32_4x4x4bf16_1k
        ("gfx942", "half, float, false, 16, 16", 0xd3ca), // v_mfma_f32_4x4x4_16b_f16
        ("gfx942", "half, half, true, 32, 8", 0xd3ca),    // v_mfma_f32_4x4x4_16b_f16
        ("gfx942", "__nv_bfloat16, float, false, 16, 16", 0xd3df), // v_mfma_f32_4x4x4_16b_bf16
        ("gfx950", "signed char, int, false, 16, 16", 0xd3d2), // v_mfma_i32_4x4x4_16b_i8
    ] {
        if !is_supported(architecture) {
            continue;
        }
        let kernel = format!("with_wmma<{arguments}>");
        let actual = count_instructions(architecture, TILES, &kernel, opcode);
        // The compiler may leave the loop of two iterations rolled.
        assert!(matches!(actual, 8 | 16), "{architecture}, {kernel}: {actual} instructions");
    }
}
