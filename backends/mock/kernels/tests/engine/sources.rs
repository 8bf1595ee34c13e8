//! What compiles, what its signatures are, and what is refused.

use corral_core::ParamKind::{Float, Integer, Pointer, Value};
use corral_core::backend::Compiler;
use corral_core::{ErrorKind, Grid, Param};
use corral_mock_kernels::{HostCompiler, Module};

use crate::support::{call, load, load_with, program, refusal};

#[test]
fn a_signature_is_the_kernels_real_layout() {
    let module = load(
        32,
        r#"struct alignas(16) Wide { char c; };
        enum Mode : short {};
        extern "C" __global__ void k(bool, double, Mode, Wide, const float* __restrict__, float3) {}"#,
    );
    let expected = [
        (0, 1, Integer),
        (8, 8, Float),
        (16, 2, Integer),
        (32, 16, Value),
        (48, 8, Pointer),
        (56, 12, Value),
    ];
    let expected = expected.map(|(offset, size, kind)| Param::new(offset, size, kind));
    assert_eq!(module.kernel("k").unwrap().info().signature.params, expected);
}

#[test]
fn a_whole_program_gives_the_kernels_that_its_host_code_launches() {
    let module = load(
        32,
        r#"namespace ops { __global__ void set(int* x) { *x = 1; } }
        static __global__ void set(float* x) { *x = 2; }
        template <int N> __global__ void fill(int* x) { *x = N; }
        template __global__ void fill<3>(int*);

        struct Config { cudaLaunchConfig_t config; };
        void profile() { cudaGraphicsUnmapResources(0, nullptr); }
        int main() {
          int* x;
          cudaMalloc(&x, sizeof(int));
          fill<4><<<dim3(1, 1), 1 << 2, 0, cudaStream_t()>>>(x);
          set<<<1, 1>>>((float*)x);
          exit(EXIT_SUCCESS);
        }"#,
    );
    let names = ["_Z4fillILi3EEvPi", "_Z4fillILi4EEvPi", "_ZL3setPf", "_ZN3ops3setEPi"];
    assert_eq!(module.kernel_names(), names);
    let mut x = [0];
    call(&module, names[1], Grid::linear(1, 1)).write(&mut x).run().unwrap();
    assert_eq!(x, [4]);
}

#[test]
fn what_nvcc_and_hiprtc_include_unasked_is_there() {
    for body in ["*x = INT_MAX + M_PI + uint8_t(1);", "*x = (make_int2(hipThreadIdx_x, 1) * 2).x;"]
    {
        let source = format!("extern \"C\" __global__ void k(int* x) {{ {body} }}");
        assert_eq!(load(64, &source).kernel_names(), ["k"]);
    }
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    for (header, body, named) in [
        ("", r#"asm volatile("wgmma.fence.sync.aligned;");"#, "wgmma"),
        (
            "",
            "*x = __builtin_amdgcn_mfma_f32_4x4x1f32(0, 0, 0, 0, 0, 0);",
            "test.cu:2: the mock can't run AMD's intrinsic __builtin_amdgcn_mfma_f32_4x4x1f32",
        ),
        ("", "*x = *new int[*x]();", "new in a kernel"),
        ("__global__ void child();", "child<<<1, 1>>>();", "can't launch another"),
        ("extern \"C\" __device__ int elsewhere();", "*x = elsewhere();", "uses elsewhere"),
    ] {
        let error = refusal(&format!("{header}\n__global__ void k(int* x) {{ {body} }}"));
        assert!(error.kind() == ErrorKind::Compile && error.to_string().contains(named), "{error}");
    }
}

#[test]
fn assembly_that_no_kernel_reaches_is_no_obstacle() {
    let source = r#"__device__ inline void unused() { asm("trap;"); }
        extern "C" __global__ void k() { asm volatile("" ::: "memory"); }"#;
    assert_eq!(load(32, source).kernel_names(), ["k"]);
}

#[test]
fn malformed_source_is_a_compile_error_at_its_line() {
    for broken in
        ["__global__ void k( {", "__global__ void k() { \"", "} __shared__", "k<<<1, 1>>("]
    {
        let error = refusal(&format!("\n\n{broken}"));
        assert!(error.to_string().contains("test.cu:3"), "{broken}: {error}");
    }
}

#[test]
fn an_error_in_a_parameter_is_reported_once() {
    let message = refusal("__global__ void k(int n, Missing x) {}").to_string();
    assert_eq!(message.matches("'Missing'").count(), 1, "{message}");
}

#[test]
fn compiling_and_loading_run_none_of_the_source() {
    let module = load(
        32,
        r#"__device__ volatile int touched;
        struct Early { Early() { touched = 1; } } early;
        __attribute__((constructor)) void earlier() { touched = 2; }
        extern "C" __global__ void k(int* out) { *out = touched; }"#,
    );
    let mut out = [-1];
    call(&module, "k", Grid::linear(1, 1)).write(&mut out).run().unwrap();
    assert_eq!(out, [0]);
}

#[test]
fn options_for_a_gpus_compiler_are_understood_or_named() {
    let mut program = program(r#"static_assert(N == 2); extern "C" __global__ void k() {}"#);
    let options = ["--use_fast_math", "-arch", "sm_90", "-O3", "-Wall", "--std=c++20", "-D", "N=2"];
    program.options = options.map(String::from).into();
    assert_eq!(load_with(&HostCompiler::new("gfx1100"), &program).kernel_names(), ["k"]);
    for option in ["-o", "-Wl,-q", "-fopenmp", "other.cu", "-D"] {
        program.options = vec![option.into()];
        let error = HostCompiler::new("gfx1100").compile(&program).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(option));
    }
}

#[test]
fn a_programs_macros_leave_the_headers_alone() {
    let mut program = program(
        r#"#define H 3
        #define min(a, b) 4
        #include <cuda_bf16.h>
        #include <hip/hip_runtime.h>
        extern "C" __global__ void k(T* out) { *out = H * min(0, 0) + float(half(value)); }"#,
    );
    program.defines = vec![("T".into(), "int".into()), ("value".into(), "100".into())];
    let (module, mut out) = (load_with(&HostCompiler::new("gfx1100"), &program), [0]);
    call(&module, "k", Grid::linear(1, 1)).write(&mut out).run().unwrap();
    assert_eq!(out, [112]);
}

#[test]
fn a_damaged_or_foreign_image_is_refused() {
    let image =
        HostCompiler::new("gfx1100").compile(&program("__global__ void k() {}")).unwrap().image;
    let flipped = |at: usize| {
        let mut image = image.clone();
        image[at] ^= 1;
        image
    };
    for (image, why) in [
        (image[..image.len() - 1].to_vec(), "truncated or damaged"),
        (flipped(image.len() / 2), "truncated or damaged"),
        (flipped(8), "truncated or damaged"),
        (flipped(9), "its version is 259"),
        (b"\x7fELF".to_vec(), "can't run a GPU's binaries"),
    ] {
        // SAFETY: damaged images and other formats are refused.
        let error = unsafe { Module::load(&image) }.unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
    }
}
