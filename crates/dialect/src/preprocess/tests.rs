use super::*;

fn run(text: &str) -> Result<String> {
    let headers =
        [("a/one.h", "#pragma once\n#include \"../a/two.h\"\none"), ("a/two.h", "two __FILE__")];
    let headers = headers.map(|(name, text)| (name.to_owned(), text.to_owned()));
    let large = format!("#ifndef LARGE\n#define LARGE\n{}\n#endif", "1 ".repeat(50_000));
    let headers = [&headers[..], &[("large.h".into(), large)]].concat();
    let settings = Settings {
        input: &Input { name: "k.cu", text, headers: &headers, ..Input::default() },
        options: &Options::default(),
        platform: &Platform::Amd("gfx942".into()),
        language: Language::Cuda,
    };
    let Preprocessed { tokens, error, .. } = preprocess(settings, &mut SourceFiles::default());
    error.map_or_else(
        || Ok(tokens.iter().map(|token| &*token.text).collect::<Vec<_>>().join(" ")),
        Err,
    )
}

#[test]
fn pragmas_and_built_in_headers_are_handled() {
    for (source, expected) in [
        (
            "#define N 4\n#pragma unroll N\n_Pragma(\"unroll\") _Pragma(\"omp for\")",
            "#pragma unroll 4 #pragma unroll ",
        ),
        ("#define A 1\n#pragma push_macro(\"A\")\n#undef A\nA\n#pragma pop_macro(\"A\")\nA", "A 1"),
        ("#include \"a/one.h\"\n#define H <a/one.h>\n#include H", "two \"a/two.h\" one"),
        ("#include <math.h>\n#ifndef M_PI\nwrong\n#endif\nM_PI __device__", "M_PI __device__"),
    ] {
        assert_eq!(run(source).unwrap(), expected, "{source}");
    }
}

#[test]
fn conditions_see_the_macros_of_nvcc() {
    for condition in [
        "__has_include(<cuda_fp16.h>) && !__has_include(\"none.h\")",
        "__CUDA_ARCH__ == 890 && __NVCC__ && !defined __gfx942__ && !defined __HIPCC__",
        "CUDART_VERSION >= 12000 && __BYTE_ORDER == __LITTLE_ENDIAN && INT_MAX > 32767",
        "__has_attribute(packed) && __has_cpp_attribute(nodiscard) && !defined __has_feature",
    ] {
        assert_eq!(
            run(&format!("#if 0\ndon't\n#elif {condition}\nyes\n#else\nno\n#endif")).unwrap(),
            "yes",
            "{condition}"
        );
    }
}

#[test]
fn errors_name_their_line_and_column() {
    for (source, expected) in [
        ("\n#if 1", "k.cu:2:2: error: this #if has no #endif"),
        ("#endif", "k.cu:1:2: error: #endif has no #if"),
        ("#if 1 +\n#endif", "k.cu:1:2: error: cannot evaluate #if 1 +"),
        ("#define f(a)\nf(1, 2)", "k.cu:2:1: error: the macro f takes 1 arguments, not 2"),
        ("#if 1 / 0\n#endif", "k.cu:1:2: error: division by zero in #if 1 / 0"),
        ("#if 1\n#else\n#elif 1\n#endif", "k.cu:3:2: error: #elif follows #else"),
        ("#error don't", "k.cu:1:2: error: #error don't"),
    ] {
        assert_eq!(run(source), Err(Error::Source(expected.into())));
    }
}

#[test]
fn deep_macro_calls_and_repeated_guarded_headers_are_within_the_limits() {
    let nest = |depth| format!("#define f(a) a\n{}1{}", "f(".repeat(depth), ")".repeat(depth));
    assert_eq!(run(&nest(500)).unwrap(), "1");
    assert!(matches!(run(&nest(100_000)), Err(Error::Limit(_))));
    let text = "#include \"large.h\"\n".repeat(1000);
    assert_eq!(run(&text).unwrap().len(), 2 * 50_000 - 1);
}
