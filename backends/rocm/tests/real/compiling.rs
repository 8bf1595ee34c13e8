use corral_core::{ErrorKind, Param, ParamKind};

use crate::{ARCHITECTURES, compiler, create_program};

const KERNELS: &str = r#"
    #include <hip/hip_runtime.h>
    #include <hip/hip_fp16.h>
    #include <corral.h>
    struct Pair { int a; double b; };
    extern "C" __global__ void mixed(char c, float* out, Pair pair, corral::bf16 h, __half g) {
        static_assert(corral::wave_width == WAVE);
        float value = c + pair.b + h + __half2float(g) + corral::f16(1.0f) + corral::wave_ballot(c);
        out[corral::thread_index()] = corral::block_reduce(value, corral::Sum());
    }
    extern "C" __global__ void nothing() {}
"#;

const EMPTY: &str = r#"extern "C" __global__ void nothing() {}"#;

#[test]
#[ignore = "needs ROCm's libraries"]
fn signatures_are_read_back() {
    for (architecture, wave) in ARCHITECTURES.into_iter().zip([64, 64, 32]) {
        let compiler = compiler(architecture);
        let mut program = create_program("kernels", KERNELS);
        program.defines.push(("WAVE".into(), wave.to_string()));
        let kernels = compiler.inspect(&compiler.compile(&program).unwrap().image).unwrap();
        let value = |offset, size| Param::new(offset, size, ParamKind::Value);
        let pointer = Param::new(8, 8, ParamKind::Pointer);
        assert_eq!(kernels.iter().map(|k| &k.name).collect::<Vec<_>>(), ["mixed", "nothing"]);
        assert_eq!(
            kernels[0].params,
            [value(0, 1), pointer, value(16, 16), value(32, 2), value(34, 2)]
        );
        assert_eq!(kernels[1].params, []);
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn targets_that_would_crash_hiprtc_are_refused() {
    let get_error = |target| corral_rocm::backend().compiler(target).err().expect(target);
    for target in ["gfx9999", "gfx", "gfx1100:xnack+", "gfx90a:turbo+", "gfx90a:xnack", "gfx90a -v"]
    {
        assert_eq!(get_error(target).kind(), ErrorKind::InvalidArgument, "{target}");
    }
    assert!(get_error("gfx9999").to_string().contains("gfx942"));
    assert_eq!(get_error("sm_90").kind(), ErrorKind::Unsupported);

    let compiler = compiler("gfx90a:sramecc+:xnack-");
    let mut program = create_program("k", EMPTY);
    assert_eq!(compiler.inspect(&compiler.compile(&program).unwrap().image).unwrap().len(), 1);
    program.options.push("--offload-arch=gfx9999".into());
    assert_eq!(compiler.compile(&program).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn an_error_has_the_users_file_name_and_line() {
    let name = r#"../my "kernel" é\.hip"#;
    let error = compiler("gfx942").compile(&create_program(name, "\n\nint x = oops;")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().contains(&format!("{name}:3:9: error")), "{error}");
    assert_eq!(error.vendor().unwrap().call, "hiprtcCompileProgram");
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn headers_are_found_in_memory_and_in_directories() {
    let directory = tempfile::Builder::new().prefix("with space é").tempdir().unwrap();
    std::fs::write(directory.path().join("disk.h"), "using Disk = short;").unwrap();
    let text = r#"
        #include "a/b.h"
        #include <empty.h>
        #include "disk.h"
        extern "C" __global__ void k(Memory, Disk) {}"#;
    let compiler = compiler("gfx942");
    let mut program = create_program("k", text);
    program.headers.push(("a/b.h".into(), "using Memory = char;".into()));
    program.headers.push(("empty.h".into(), String::new()));
    program.include_dirs.push(directory.path().into());
    let kernels = compiler.inspect(&compiler.compile(&program).unwrap().image).unwrap();
    assert_eq!(kernels[0].params.iter().map(|param| param.size).collect::<Vec<_>>(), [1, 2]);
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn what_cannot_be_loaded_is_a_compile_error() {
    let compiler = compiler("gfx942");
    let get_error = |options: &str| {
        let mut program = create_program("k", EMPTY);
        program.options = options.split(' ').map(Into::into).collect();
        compiler.compile(&program).map(drop).expect_err(options).kind()
    };
    for options in ["--no-such-option", "-fgpu-rdc", "-E", "-S", "-include"] {
        assert_eq!(get_error(options), ErrorKind::Compile, "{options}");
    }
    for options in ["-mllvm -no-such", "-Xclang -mllvm -Xclang -no-such", "-fplugin=x.so"] {
        assert_eq!(get_error(options), ErrorKind::InvalidArgument, "{options}");
    }
    let runs_at_load =
        "__device__ int x; __attribute__((constructor)) __device__ void f() { ++x; }";
    let error = compiler.compile(&create_program("k", runs_at_load)).unwrap_err();
    assert!(error.to_string().contains("constructor"), "{error}");
    assert_eq!(
        compiler.inspect(&compiler.compile(&create_program("k", "")).unwrap().image).unwrap(),
        []
    );
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn damaged_images_are_refused_or_read_but_never_panic() {
    let compiler = compiler("gfx942");
    let image = compiler.compile(&create_program("k", EMPTY)).unwrap().image;
    for length in 0..image.len() {
        assert!(compiler.inspect(&image[..length]).is_err(), "{length} of {}", image.len());
    }
    let damaged = (0..image.len()).map(|position| {
        let mut image = image.clone();
        image[position] ^= 0xff;
        image
    });
    assert!(damaged.filter(|image| compiler.inspect(image).is_err()).count() > 500);
    let error = crate::compiler("gfx1100").inspect(&image).unwrap_err().to_string();
    assert!(error.contains("gfx942") && error.contains("gfx1100"), "{error}");
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn a_generic_target_compiles_for_its_whole_family_or_is_refused_by_name() {
    for (generic, member) in [("gfx11-generic", "gfx1102"), ("gfx9-4-generic", "gfx942")] {
        match corral_rocm::backend().compiler(generic) {
            Ok(family) => {
                let image = family.compile(&create_program("k", EMPTY)).unwrap().image;
                assert_eq!(compiler(member).inspect(&image).unwrap().len(), 1);
                let message = compiler("gfx90a").inspect(&image).unwrap_err().to_string();
                assert!(message.contains(generic), "{message}");
            }
            Err(error) => {
                let expected = format!("this ROCm cannot compile for {generic}");
                assert!(error.to_string().contains(&expected), "{error}");
            }
        }
    }
}
