//! Compares the preprocessor with the system's, on fixed and generated inputs.

use std::fs;
use std::path::Path;
use std::process::Command;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const FIXED_INPUTS: &[&str] = &[
    "#define f(a) a*g\n#define g(a) f(a)\nf(2)(9)",
    "#define x x + y\n#define y x\nx y",
    "#define id(a) a\n#define self id(self)\nid(self) id",
    "#define cat(a, b) a ## b\n#define N 1\ncat(N, 2) cat(, N) cat(N,) cat(,) cat(<, <) cat(1e, +)",
    "#define s(a) #a\n#define t(a) s(a)\n#define N 1\ns( N  +\"\\n\" '\\'') t(N) s() s(a\nb) t(__LINE__)",
    "#define p(f, ...) g(f, ## __VA_ARGS__)\np(1) p(1, 2, 3)",
    "#define E\n#define o(a, ...) a __VA_OPT__(: __VA_ARGS__) #__VA_OPT__(x y)\no(1) o(1, 2) o(1, E)",
    "#define n(rest...) [rest]\nn() n((a, b), c)",
    "#define f(a, b) b\nf(1,\n#ifdef f\n2\n#else\n3\n#endif\n)",
    "#define f (a) a\nf(1)",
    "#define L __LINE__\n\nL\n#line 40 \"other.cu\"\nL __COUNTER__ __COUNTER__ __FILE__ __INCLUDE_LEVEL__",
    "#define E()\n#define D(m) m E()\n#define X(...) __VA_ARGS__\n#define A() 1\nD(A)() X(D(A)())",
    "%:define c(a, b) a %:%: b\nc(x, y) v<:0:> <% %> s<::t>",
    "a\\\nb // c \\\n d\re\r\n/* f\n*/ # define Z\nZ R\"x(\n#if 0\n)x\" 1'000 0x1p-3 u8\"s\"_suffix",
    "#if 0\ndon't\n#if 1\n#error\n#else\n#endif\n#elif defined __FILE__ && defined(__has_include)\nyes\n#elif 1/0\n#endif",
    "#define D defined(X)\n#if !D && '\\n' == 10 && '\\377' < 0 && (1 ? -1 : 0u) > 0 && (compl 0 bitand 1)\nyes\n#endif",
    "#define A 1\n#pragma push_macro(\"A\")\n#undef A\nA\n#pragma pop_macro(\"A\")\nA",
    "#include \"same.h\"\n#include <same.h>\n#include \"second/beside.h\"",
    "#include \"link.h\"\n#include \"second/once.h\"\n#include <once.h>\n#include \"first/../second/once.h\"",
    "#include <math.h>\n#if __has_include(<beside.h>) && !__has_include(\"absent.h\")\nyes\n#endif",
];

const HEADERS: &[(&str, &str)] = &[
    ("same.h", "in_main_directory"),
    ("first/same.h", "in_first\n#include_next <same.h>"),
    ("first/math.h", "project_math"),
    ("second/same.h", "in_second __INCLUDE_LEVEL__"),
    ("second/beside.h", "#include \"same.h\""),
    ("second/once.h", "#pragma once\nonce"),
];

fn create_headers() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in HEADERS {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    std::os::unix::fs::symlink("second/beside.h", directory.path().join("link.h")).unwrap();
    directory
}

fn join_tokens(tokens: &[Token], keeps_spaces: bool) -> String {
    tokens
        .iter()
        .map(|token| token.text.replace(' ', if keeps_spaces { " " } else { "" }))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Returns false if the system's preprocessor rejects `text`. Compilers differ in the spaces that an empty
/// expansion leaves in a string.
fn assert_same_as_system(directory: &Path, text: &str, compares_spaces: bool) -> bool {
    fs::write(directory.join("k.cpp"), text).unwrap();
    let arguments = ["-E", "-P", "-w", "-std=gnu++20", "-Ifirst", "-Isecond", "k.cpp"];
    let output = Command::new("c++").args(arguments).current_dir(directory).output().unwrap();
    if !output.status.success() {
        return false;
    }
    let include_dirs = &[directory.join("first"), directory.join("second")];
    let settings = Settings {
        input: &Input {
            name: "k.cpp",
            text,
            directory: Some(directory),
            include_dirs,
            ..Input::default()
        },
        options: &Options::default(),
        platform: &Platform::Mock("gfx942".into()),
        language: Language::Cuda,
    };
    let actual = preprocess(settings, &mut SourceFiles::default());
    assert_eq!(actual.error, None, "{text}");
    let expected = tokenize(str::from_utf8(&output.stdout).unwrap(), 0);
    assert_eq!(
        join_tokens(&actual.tokens, compares_spaces),
        join_tokens(&expected, compares_spaces),
        "{text}"
    );
    true
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn compare_generated(inputs: impl Strategy<Value = String>) {
    let config = ProptestConfig::default();
    let case_count = config.cases / 2;
    let mut runner = match config.rng_seed {
        proptest::test_runner::RngSeed::Random => TestRunner::deterministic(),
        _ => TestRunner::new(config),
    };
    let directory = tempfile::tempdir().unwrap();
    let texts = (0..case_count).map(|_| inputs.new_tree(&mut runner).unwrap().current());
    let accepted_count =
        texts.filter(|text| assert_same_as_system(directory.path(), text, false)).count();
    assert!(accepted_count as u32 > case_count / 4, "only {accepted_count} inputs were valid");
}

/// Sequences of `words` and of calls of the macros `F`, `G` and `V`.
fn generate_tokens(words: &'static [&'static str]) -> BoxedStrategy<String> {
    let sequence = |item: BoxedStrategy<String>| vec(item, 0..4).prop_map(|items| items.join(" "));
    let item = select(words).prop_map(String::from).prop_recursive(2, 4, 2, move |inner| {
        (sequence(inner.clone()), sequence(inner), 0..5).prop_map(
            |(first, second, form)| match form {
                0 => format!("F({first})"),
                1 => format!("G({first},{second})"),
                2 => format!("V({first}, {second})"),
                3 => format!("V({first})"),
                _ => format!("({first})"),
            },
        )
    });
    sequence(item.boxed()).boxed()
}

#[test]
fn fixed_inputs_match_the_system_preprocessor() {
    let directory = create_headers();
    for text in FIXED_INPUTS {
        assert!(assert_same_as_system(directory.path(), text, true), "{text}");
    }
}

#[test]
fn generated_macros_match_the_system_preprocessor() {
    const PLAIN: &[&str] = &["A", "B", "F", "V", "n", "1", "+", "\"s\""];
    const UNARY: &[&str] = &["x", "x", "#x", "n ## x", "x ## 1", "A", "F", "G", "-"];
    const BINARY: &[&str] = &["x", "y", "#y", "x ## y", "B", "F", "*"];
    const VARIADIC: &[&str] = &["x", "__VA_ARGS__", "#__VA_ARGS__", "__VA_OPT__(x +)", "A", "V"];
    let bodies = [PLAIN, PLAIN, UNARY, BINARY, VARIADIC, PLAIN, PLAIN].map(generate_tokens);
    compare_generated(bodies.prop_map(|[a, b, f, g, v, first, second]| {
        format!(
            "#define A {a}\n#define B {b}\n#define F(x) {f}\n#define G(x, y) {g}\n\
             #define V(x, ...) {v}\nF({first}) G(n, {second}) V({second}, {first})"
        )
    }));
}

#[test]
fn generated_conditions_match_the_system_preprocessor() {
    const OPERANDS: &[&str] = &[
        "0",
        "1",
        "7",
        "3u",
        "0x7fffffffffffffff",
        "'a'",
        "N",
        "U",
        "defined N",
        "defined(U)",
        "true",
    ];
    const OPERATORS: &[&str] =
        &["+", "-", "*", "/", "%", "<", ">=", "==", "!=", "&", "|", "^", "&&", "||", "? 2 :"];
    let expression = select(OPERANDS).prop_map(String::from).prop_recursive(4, 16, 2, |inner| {
        prop_oneof![
            (inner.clone(), select(OPERATORS), inner.clone())
                .prop_map(|(a, op, b)| format!("{a} {op} {b}")),
            (select(&["-", "~", "!", ""][..]), inner.clone())
                .prop_map(|(op, a)| format!("{op}({a})")),
            (inner, select(&["<<", ">>"][..]), 0..64)
                .prop_map(|(a, op, b)| format!("(({a}) {op} {b})")),
        ]
    });
    compare_generated(expression.prop_map(|value| {
        let tests = ["", "< 0", "% 3 == 1", "> 100"]
            .map(|test| format!("#if ({value}) {test}\nyes\n#else\nno\n#endif\n"));
        format!("#define N -5\n{}", tests.concat())
    }));
}
