//! NVRTC, which needs no GPU.

use std::fs;
use std::path::{Path, PathBuf};

use corral_core::ParamKind::*;
use corral_core::backend::Program;
use corral_core::{ErrorKind, Result, Signature};

fn create_program(text: &str) -> Program {
    let header = corral_dialect::headers::CORRAL_H;
    let mut program = Program::default();
    program.name = "my \"odd\" 名 file.hip".into();
    program.text = text.into();
    program.headers = vec![("corral.h".into(), header.into())];
    program
}

fn compile_signatures(architecture: &str, program: &Program) -> Result<Vec<Signature>> {
    let compiler = corral_cuda::backend().compiler(architecture)?;
    compiler.inspect(&compiler.compile(program)?.image)
}

#[test]
#[ignore = "needs NVRTC 13"]
fn parameters_keep_their_types_in_a_cubin() {
    let text = include_str!("../../src/tests/fixtures/kernels.cu");
    for option in ["--fmad=true", "--device-debug", "--generate-line-info"] {
        let mut program = create_program(text);
        program.options.push(option.into());
        for architecture in ["sm_75", "sm_90a", "sm_120"] {
            let mixed = &compile_signatures(architecture, &program).unwrap()[2];
            let kinds: Vec<_> = mixed.params.iter().map(|param| param.kind).collect();
            assert_eq!(kinds, [Pointer, Pointer, Integer, Value, Float, Integer, Integer]);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_kernel_that_cannot_be_named_is_known_by_its_sizes() {
    let text = r#"namespace hidden { extern "C" __global__ void k(int* p, int n) { *p = n; } }"#;
    for architecture in ["sm_90", "compute_90"] {
        let params = &compile_signatures(architecture, &create_program(text)).unwrap()[0].params;
        assert_eq!(params.iter().map(|param| param.size).collect::<Vec<_>>(), [8, 4]);
        assert_eq!(params[0].kind, Unknown);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn source_with_no_kernel_compiles_to_an_empty_module() {
    assert_eq!(compile_signatures("sm_90", &create_program("")).unwrap(), []);
}

#[test]
#[ignore = "needs NVRTC"]
fn an_error_has_the_log_with_the_users_name_and_line() {
    let text = "#include <corral.h>\r\n// é\r\n__global__ void k() { missing(); }";
    let error = compile_signatures("sm_90", &create_program(text)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert!(error.to_string().contains("名 file.hip(3): error: identifier \"missing\""), "{error}");
}

#[test]
#[ignore = "needs NVRTC"]
fn includes_defines_and_the_usual_headers_resolve() {
    let directory = tempfile::Builder::new().prefix("with space").tempdir().unwrap();
    fs::write(directory.path().join("disk.h"), "\u{feff}typedef short Disk;\r\n").unwrap();
    let mut program = create_program(
        r#"#include <hip/hip_runtime.h>
        #include <cstdint>
        #include <cmath>
        #include "disk.h"
        #include "sub/memory.h"
        extern "C" __global__ void NAME(Disk a, Memory b, WIDE c, float* d) { *d = -INFINITY; }"#,
    );
    program.headers.push(("sub/memory.h".into(), "typedef std::uint8_t Memory;".into()));
    program.include_dirs.push(directory.path().into());
    program.defines = vec![("NAME".into(), "k".into()), ("WIDE".into(), "long long".into())];
    let kernel = &compile_signatures("sm_90", &program).unwrap()[0];
    let sizes: Vec<_> = kernel.params.iter().map(|param| param.size).collect();
    assert_eq!((kernel.name.as_str(), sizes), ("k", vec![2, 1, 8, 8]));
}

#[test]
#[ignore = "needs NVRTC"]
fn bad_options_and_architectures_are_named() {
    for option in ["--no-such-option", "--relocatable-device-code=true", "--dlink-time-opt"] {
        let mut program = create_program("__global__ void k() {}");
        program.options.push(option.into());
        let error =
            corral_cuda::backend().compiler("sm_90").unwrap().compile(&program).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Compile);
        assert!(error.to_string().contains(option), "{error}");
    }
    let error = compile_signatures("sm_11", &create_program("")).unwrap_err();
    assert!(error.to_string().contains("cannot compile for sm_11; it knows"), "{error}");
}

#[test]
#[ignore = "needs NVRTC"]
fn every_part_of_the_header_compiles() {
    let text = r#"#include <corral.h>
        using namespace corral;
        extern "C" __global__ void k(f16* a, bf16* b, u64* c) {
          float x = block_reduce(float(a[thread_index()]), Max{}) + wave_reduce(float(*b), Sum{});
          *a = shuffle(x, 1) + shuffle_up(x, 1);
          *b = shuffle_down(x, 1);
          *c = wave_ballot(x > 0) + thread_count() + wave_width;
        }"#;
    assert_eq!(compile_signatures("sm_80", &create_program(text)).unwrap()[0].params.len(), 3);
}

fn kernel_files(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| !path.ends_with("target") && !path.ends_with("tests"));
    let paths = paths.flat_map(|path| if path.is_dir() { kernel_files(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "hip")).collect()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_file_of_the_repository_compiles_with_its_types_known() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let files =
        ["crates", "conformance"].map(|directory| kernel_files(&root.join(directory))).concat();
    assert!(!files.is_empty());
    for file in files {
        let mut program = create_program(&fs::read_to_string(&file).unwrap());
        program.name = file.display().to_string();
        program.include_dirs.push(file.parent().unwrap().into());
        // The macros that the examples' host code defines.
        let macros = match file.parent().unwrap().file_name().unwrap().to_str() {
            Some("gpt2") => {
                "WIDTH=768 HEADS=12 POSITIONS=1024 VOCABULARY=50257 EPSILON=1e-5 THREADS=256"
            }
            Some("resnet18") => "ELEMENT=float CHANNELS_LAST=0",
            Some("train") => "CLASSES=4",
            _ => "",
        };
        let macros = macros.split(' ').filter_map(|definition| definition.split_once('='));
        program.defines.extend(macros.map(|(name, value)| (name.into(), value.into())));
        let kernels = compile_signatures("sm_90", &program).unwrap();
        let mut params = kernels.iter().flat_map(|kernel| &kernel.params);
        assert!(!kernels.is_empty() && params.all(|param| param.kind != Unknown), "{file:?}");
    }
}
