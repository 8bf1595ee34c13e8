//! Every kernel file in the repository, but for test inputs, compiles for AMD's GPUs.

use std::path::{Path, PathBuf};

use corral_core::{ParamKind, Signature, Source};

use crate::{ARCHITECTURES, core_compiler};

fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The source's kernels, which every architecture must agree on.
fn compile_signatures(source: &Source) -> Vec<Signature> {
    let [kernels, others @ ..] = ARCHITECTURES
        .map(core_compiler)
        .map(|compiler| compiler.inspect(&compiler.compile(source.clone()).unwrap()).unwrap());
    assert!(others.iter().all(|other| *other == kernels), "{source:?}");
    kernels
}

fn collect_kernel_files(directory: &Path, files: &mut Vec<PathBuf>) {
    for path in directory.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy();
        // The variants of the kernels for tensors have a test of their own.
        if path.is_dir()
            && !["target", "tests", "tensor"].contains(&&*name)
            && !name.starts_with('.')
        {
            collect_kernel_files(&path, files);
        } else if name.ends_with(".hip") {
            files.push(path);
        }
    }
}

/// The macros that a file's host code defines: each set of them that is to be tried.
fn list_macro_sets(file: &Path, text: &str) -> Vec<&'static str> {
    if file.ends_with("gpt2/kernels.hip") {
        return vec!["WIDTH=768 HEADS=12 POSITIONS=1024 VOCABULARY=50257 EPSILON=1e-5 THREADS=256"];
    } else if file.ends_with("train/kernels.hip") {
        return vec!["CLASSES=4"];
    } else if file.ends_with("gpu/tiles.hip") {
        return vec!["SHARED_BYTES=56832"];
    }
    let mut types = vec!["T0=float T1=float T2=float"];
    if text.contains("T0") {
        types.push("T0=corral::f16 T1=corral::f16 T2=float");
        types.push("T0=corral::bf16 T1=corral::bf16 T2=float");
    }
    if text.contains("T2") {
        types.push("T0=double T1=double T2=double");
        types.push("T0=corral::i8 T1=corral::i32 T2=corral::i32");
    }
    types
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn every_kernel_file_compiles_with_the_same_signatures_on_each_architecture() {
    let mut files = Vec::new();
    collect_kernel_files(get_repository_root(), &mut files);
    assert!(files.iter().any(|file| file.ends_with("blas/portable.hip")), "{files:?}");
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        for macros in list_macro_sets(&file, &text) {
            let pairs = macros.split(' ').map(|pair| pair.split_once('=').unwrap());
            let source = Source::from_file(&file).unwrap();
            let kernels = compile_signatures(
                &pairs.fold(source, |source, (name, value)| source.with_define(name, value)),
            );
            assert!(kernels.len() >= usize::from(text.contains("\"C\" __global__")), "{file:?}");
            for param in kernels.iter().flat_map(|kernel| &kernel.params) {
                assert!(param.kind == ParamKind::Value || param.size == 8, "{file:?}: {param:?}");
            }
            println!("{}: {} kernels with {macros}", file.display(), kernels.len());
        }
    }
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn the_kernels_of_the_readme_and_the_quick_start_compile() {
    for file in ["README.md", "crates/gpu/examples/quickstart.rs"] {
        let text = std::fs::read_to_string(get_repository_root().join(file)).unwrap();
        let source = text.split("r#\"").nth(1).and_then(|rest| rest.split("\"#").next()).unwrap();
        assert_eq!(compile_signatures(&source.into()).len(), 1, "{file}");
    }
}
