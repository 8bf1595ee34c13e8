//! What an image holds, and that it is the same from run to run.

use corral_core::Grid;
use corral_core::backend::Compiler;
use corral_mock_kernels::{Element, HostCompiler};

use crate::support::{call, load, program};

#[test]
fn an_image_does_not_depend_on_the_scratch_directory() {
    let program = program("__global__ void k(int* x) { atomicAdd(x, 1); }");
    let compile = || HostCompiler::new("gfx1100").compile(&program).unwrap().image;
    assert!(compile() == compile());
}

#[test]
fn a_finding_quotes_the_line_as_it_was_written() {
    let module = load(32, "#define N 1\r\nextern \"C\" __global__ void k(int* x) { x[N] = 0; }");
    let fault = call(&module, "k", Grid::linear(1, 1)).write(&mut [0]).run().unwrap_err();
    assert_eq!(
        fault.notes[0],
        "in test.cu:2: extern \"C\" __global__ void k(int* x) { x[N] = 0; }"
    );
}

#[test]
fn a_pointers_type_says_what_its_target_holds() {
    let source = r#"#include <cuda_fp16.h>
    #include <cuda_bf16.h>
    struct Opaque;
    extern "C" __global__ void k(const float*, float4*, double*, __half2*, __nv_bfloat16*, int*, float**,
                                 void*, Opaque*, float) {}"#;
    use Element::*;
    let expected = [F32, F32, F64, F16, Bf16, Integer, Integer, Unknown, Unknown, Unknown];
    assert_eq!(load(32, source).kernel("k").unwrap().elements(), expected);
}
