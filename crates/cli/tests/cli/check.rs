use serde_json::json;
use tempfile::TempDir;

use crate::{create_command, run_for_error, run_for_json, run_for_text};

const KERNELS: &str = r#"// Größe: µ
#define KERNEL \
    extern "C" __global__ void
struct Extent { int width, height, depth; };
KERNEL scale(float factor, float* x, unsigned long long n) { x[0] *= factor * n; }
KERNEL clear(char flag, Extent extent) {}
"#;

const LISTING: &str = "\
clear(1-byte integer, 12-byte value)
scale(4-byte float, pointer, 8-byte integer)
";

fn create_directory(files: &[(&str, &[u8])]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    directory
}

#[test]
fn kernels_are_listed_by_name_with_their_parameters() {
    let directory = create_directory(&[("k.cu", KERNELS.as_bytes())]);
    let check = || create_command(directory.path(), &["check", "k.cu"]);
    assert_eq!(run_for_text(&mut check()), format!("{LISTING}k.cu: 2 kernels for mock\n"));
    let params = json!([
        {"kind": "float", "size": 4, "offset": 0, "const": false},
        {"kind": "pointer", "size": 8, "offset": 8, "const": false},
        {"kind": "integer", "size": 8, "offset": 16, "const": false},
    ]);
    assert_eq!(
        run_for_json(&mut check())["kernels"][1],
        json!({"name": "scale", "source_name": "scale", "params": params})
    );
}

#[test]
fn a_cpp_kernel_is_shown_with_its_symbol() {
    let source = b"namespace ops { template <int N> __global__ void fill(int*) {} }
        template __global__ void ops::fill<3>(int*);";
    let directory = create_directory(&[("k.cu", source)]);
    let listing = run_for_text(&mut create_command(directory.path(), &["check", "k.cu"]));
    assert_eq!(listing.lines().next(), Some("ops::fill<3>(pointer) as _ZN3ops4fillILi3EEEvPi"));
}

#[test]
fn a_file_without_a_kernel_is_an_error() {
    let directory = create_directory(&[("k.cu", b"template <int N> __global__ void fill() {}")]);
    let check = || create_command(directory.path(), &["check", "k.cu"]);
    assert!(run_for_error(&mut check()).contains("k.cu has no kernel for mock"));
    assert!(run_for_text(check().args(["--kernel", "fill<3>"])).ends_with("1 kernel for mock\n"));
}

#[test]
fn the_language_and_options_reach_the_compiler() {
    let source = b"static_assert(warpSize == 64 && __cplusplus == 202002L); __global__ void k() {}";
    let directory = create_directory(&[("k.cu", source)]);
    let check = || create_command(directory.path(), &["check", "k.cu", "--option", "-std=c++20"]);
    assert!(run_for_error(&mut check()).contains("k.cu:1"));
    assert!(run_for_text(check().args(["--language", "hip"])).ends_with("1 kernel for mock\n"));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let windows = format!("\u{feff}{}", KERNELS.replace('\n', "\r\n"));
    let utf16: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [("my kernels/é 'a' $b.cu", windows.as_bytes()), ("-wide.cu", &utf16)];
    let directory = create_directory(&files);
    for (name, _) in files {
        let listing = run_for_text(&mut create_command(directory.path(), &["check", "--", name]));
        assert_eq!(listing, format!("{LISTING}{name}: 2 kernels for mock\n"));
    }
}

#[test]
fn includes_and_defines_are_written_as_for_a_c_compiler() {
    let source = r#"#include "beside.h"
        #include <far.h>
        #include <corral.h>
        static_assert(__LINE__ == 4);
        static_assert(BESIDE + FAR + FLAG == 7 && SAME(2) EMPTY);
        extern "C" __global__ void NAME(T x) {}"#;
    let directory = create_directory(&[
        ("src/k.cu", source.as_bytes()),
        ("src/beside.h", b"#define BESIDE 2"),
        ("my include/far.h", b"#define FAR 4"),
    ]);
    let mut check =
        create_command(directory.path(), &["check", "src/k.cu", "-I", "my include", "-DFLAG"]);
    check.args(["-D", "T=unsigned short", "-DNAME=go", "-DEMPTY=", "-DSAME(x)=(x==2)"]);
    assert_eq!(run_for_text(&mut check), "go(2-byte integer)\nsrc/k.cu: 1 kernel for mock\n");
}

#[test]
fn a_projects_header_beats_the_mocks_but_an_sdks_does_not() {
    let directory = create_directory(&[
        ("k.cu", b"#include \"mma.h\"\n#include \"cuda_fp16.h\"\nKERNEL k(__half) {}"),
        ("mma.h", b"\xef\xbb\xbf#define KERNEL \\\r\n extern \"C\" __global__ void\r\n"),
        ("sdk/cuda_fp16.h", b"#error only nvcc can read this"),
    ]);
    let listing = run_for_text(&mut create_command(directory.path(), &["check", "k.cu", "-Isdk"]));
    assert_eq!(listing.lines().next(), Some("k(2-byte value)"));
}

#[test]
fn a_compile_error_has_the_users_file_and_line() {
    let directory =
        create_directory(&[("bad.cu", b"\n\n__global__ void k() { undeclared = 1; }\n")]);
    let message =
        run_for_error(&mut create_command(directory.path(), &["check", "bad.cu", "--json"]));
    assert!(message.contains("bad.cu:3:") && message.contains("undeclared"), "{message}");
}

#[test]
fn bad_arguments_are_named() {
    let directory = create_directory(&[("k.cu", b"")]);
    for (args, expected) in [
        (&["absent.cu"][..], "cannot read absent.cu"),
        (&["."], "cannot read ."),
        (&["k.cu", "-Iabsent"], "absent"),
        (&["k.cu", "-D1st"], "1st"),
        (&["k.cu", "--arch=z80"], "z80"),
    ] {
        let message = run_for_error(create_command(directory.path(), &["check"]).args(args));
        assert!(message.contains(expected), "{message}");
    }
}
