use crate::Language::{Cuda, Hip};
use crate::{Error, Input, Language, Platform, Unit};

const MASKED: &str = "x = __shfl_xor_sync(0xffffffff, x, warpSize / 2);";
const MASKLESS: &str = "x = __shfl_xor(x, warpSize / 2);";

/// `start` comes before a kernel with the statements `body`.
fn detect(name: &str, start: &str, body: &str) -> Result<Language, Error> {
    let text = format!("{start}\n__global__ void k(int x) {{\n{body}\n}}");
    let input = Input { name, has_path: true, text: &text, ..Input::default() };
    let platforms = [Platform::Amd("gfx1100".into()), Platform::Mock("gfx942".into())];
    let [first, second] =
        platforms.map(|platform| Unit::new(&input, platform).map(|unit| unit.language));
    assert_eq!(first, second, "the language depends on the platform");
    first
}

#[test]
fn the_extension_decides_unless_only_the_other_compiler_takes_the_file() {
    for (name, start, body, expected) in [
        ("k.cu", "", MASKLESS, Cuda),
        ("k.cu", "#ifdef __HIPCC__\n#include <hip/hip_runtime.h>\n#endif", "", Cuda),
        ("k.cu", "#include <hip/hip_runtime.h>", "", Hip),
        ("k.cu", "#include <corral.h>", "__shfl_xor(x, corral::wave_width / 2);", Hip),
        ("k.hip", "#if __CUDA_ARCH__ > 700\n#endif", "", Hip),
        ("k.hip", "", "__shfl_sync(__activemask(), warpSize, 0);", Hip),
        ("k.hip", "", "__shfl_sync(0xffffffff, x, 0);", Hip),
        ("k.hip", "__device__ uint64_t m[1];", "__shfl_sync(m[0], x, warpSize - 1);", Hip),
        (
            "k.cu",
            "#if __has_include(<hip/hip_runtime.h>)\n#include <hip/hip_runtime.h>\n#endif",
            "",
            Cuda,
        ),
        ("k.hip", "", MASKED, Cuda),
    ] {
        assert_eq!(detect(name, start, body), Ok(expected), "{name} {start} {body}");
    }
}

#[test]
fn includes_conditions_and_calls_decide_without_an_extension() {
    let for_each_vendor = format!("#ifdef __CUDACC__\n{MASKED}\n#else\n{MASKLESS}\n#endif");
    let for_each_version = format!("#if __CUDA_ARCH__ >= 700\n{MASKED}\n#else\n{MASKLESS}\n#endif");
    for (start, body, expected) in [
        ("", "x = warpSize;", Hip),
        ("", MASKED, Cuda),
        ("", MASKLESS, Hip),
        ("", "__shfl_sync(0xffffffffUL, x, 0);", Cuda),
        ("", "__shfl_sync(~0ull, x, 0);", Hip),
        ("typedef uint64_t Mask; constexpr Mask all = -1;", "__shfl_sync(all, x, 0);", Hip),
        ("constexpr unsigned all = -1;", "__shfl_sync(all, x, 0);", Cuda),
        ("__global__ void other() { __shfl_sync(1, 0, 0); }", MASKLESS, Hip),
        ("#include <cuda_runtime.h>", MASKLESS, Cuda),
        ("#include <cuda_fp16.h>", MASKLESS, Hip),
        ("#include <cuda_fp16.h>", "x = warpSize;", Cuda),
        ("#ifdef __HIP_PLATFORM_AMD__\n#endif", "", Hip),
        (
            "#if defined __CUDACC__ || defined __HIPCC__\n#endif\n#ifdef __CUDA_ARCH__\n#endif",
            "",
            Cuda,
        ),
        ("int main() { cudaDeviceSynchronize(); }", "x = warpSize;", Cuda),
        ("#ifndef __HIPCC__\n#error\n#endif", "", Hip),
        ("", &for_each_vendor, Hip),
        ("", &for_each_version, Cuda),
    ] {
        assert_eq!(detect("k", start, body), Ok(expected), "{start} {body}");
    }
}

#[test]
fn code_that_no_kernel_reaches_has_no_effect() {
    for unused in [
        "__device__ int vote(int x) { return __any(x); }",
        "struct Unused { __device__ int vote() { return __any(1); } };",
        "struct Used { __device__ int vote() { return __any(1); } }; __global__ void other(Used) {}",
    ] {
        assert_eq!(detect("k", unused, MASKED), Ok(Cuda), "{unused}");
    }
}

#[test]
fn ambiguity_is_an_error_that_names_both_lines() {
    for (start, body, lines) in [
        (
            "",
            &*format!("{MASKED}\n{MASKLESS}"),
            ["CUDA: k:3 uses __shfl_xor_sync", "HIP: k:4 uses __shfl_xor"],
        ),
        ("#include <cuda_runtime.h>", "__ballot_sync(~0ull, x);", ["k:1 includes", "k:3 uses"]),
        ("#ifdef __HIPCC__\n#endif\n#ifdef __CUDA_ARCH__\n#endif", "", ["CUDA: k:3", "HIP: k:1"]),
    ] {
        let Err(Error::AmbiguousLanguage(message)) = detect("k", start, body) else {
            panic!("{start} {body} is not ambiguous")
        };
        assert!(lines.iter().all(|line| message.contains(line)), "{message}");
    }
}
