//! Generated files give the same results sliced by the dialect as compiled whole by the system's compiler.

use std::fmt::Write;
use std::process::Command;

use corral_core::{Grid, Source};

use crate::support::{builder, open};

const NAMESPACE_COUNT: usize = 40;

/// Declarations that every namespace has, and that `TERMS` falls back on.
const BASE: &str = "enum Axis { X, Y, Z };
    struct Pair { int first, second; };
    template <class T> struct Trait { static constexpr int value = 1; };
    template <int N> constexpr int weight = 1;
    template <class T> struct Box { T item; __device__ constexpr Box(T first) : item(first) {} };
    __device__ int select(double) { return 1; }
    template <class T> __device__ int apply(T) { return 1; }
    template <class T> __device__ int call_unqualified(T value) { return apply(value); }
    constexpr int scale = 1;";

/// Each of these changes `TERMS`, or is host code that must not.
const OPTIONAL: &[&str] = &[
    "constexpr Axis operator+(Axis axis, int step) { return Axis((int(axis) + step) % 3); }",
    "__device__ int operator-(Axis, int) { return 7; }",
    "template <> struct Trait<float> { static constexpr int value = 2; };",
    "template <class T> struct Trait<T*> { static constexpr int value = 3; std::string get_name(); };",
    "template <> struct Trait<std::string> { static constexpr int value = 4; };",
    "template <> constexpr int weight<scale < 4> = 5;",
    "Box(float) -> Box<double>;",
    "constexpr int select(int) { return 2; }",
    "__host__ __device__ int select(char) { return 3; }",
    "inline int select(const std::string& name) { return name.size(); }",
    "template <> __device__ int apply<short>(short) { return 4; }",
    "__device__ int apply(Pair) { return 5; }",
    "inline namespace version { constexpr int select(long) { return 6; } }",
    "namespace other { constexpr int select(unsigned) { return 7; } } using other::select;",
    "namespace inner { constexpr int scale = 2; }",
    "std::ostream& operator<<(std::ostream& stream, Pair pair) { return stream << pair.first; }",
    "struct Logger { std::vector<int> lines; void apply() { lines.push_back(select(1.0)); } };",
    "static std::vector<int> value(3);",
];

const TERMS: [&str; 14] = [
    "Z + 2",
    "Z - 1",
    "Trait<float>::value",
    "Trait<int*>::value",
    "weight<1>",
    "sizeof(Box(1.0f))",
    "select(1)",
    "select('a')",
    "select(1L + 0.0)",
    "apply(short(1))",
    "call_unqualified(Pair{})",
    "scale",
    "select(1.0f)",
    "apply(X)",
];

fn generate_file(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut text = "#include <iostream>\n#include <string>\n#include <vector>\n".to_owned();
    let mut calls = String::new();
    for index in 0..NAMESPACE_COUNT {
        let mut declarations: Vec<_> = OPTIONAL.iter().filter(|_| random.bool()).copied().collect();
        random.shuffle(&mut declarations);
        // Calls that have no best overload in some selections are left out there.
        let has_int_overload = declarations.iter().any(|text| text.contains("select(int)"));
        let terms = TERMS
            .iter()
            .filter(|term| has_int_overload || !["select(1)", "select('a')"].contains(term));
        let hash =
            terms.fold("0u".to_owned(), |hash, term| format!("({hash} * 31 + unsigned({term}))"));
        _ = writeln!(text, "namespace n{index} {{\n{BASE}\n{}", declarations.join("\n"));
        _ = writeln!(
            text,
            "namespace inner {{ __device__ unsigned compute() {{ return {hash}; }} }}\n}}"
        );
        _ = writeln!(calls, "results[{index}] = n{index}::inner::compute();");
    }
    text + &format!(
        "__global__ void run(unsigned* results) {{\n{calls}}}
        int main() {{
          std::vector<unsigned> results({NAMESPACE_COUNT});
          LAUNCH(run)(results.data());
          for (unsigned result : results) std::cout << result << '\\n';
        }}"
    )
}

fn run_whole(text: &str) -> Vec<u32> {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("whole.cpp");
    let program = directory.path().join("whole");
    std::fs::write(&source, text).unwrap();
    let options = [
        "-std=c++17",
        "-w",
        "-D__global__=",
        "-D__device__=",
        "-D__host__=",
        "-DLAUNCH(k)=k",
        "-o",
    ];
    assert!(
        Command::new("c++").args(options).arg(&program).arg(source).status().unwrap().success()
    );
    let output = Command::new(program).output().unwrap().stdout;
    str::from_utf8(&output).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

/// `PROPTEST_RNG_SEED` selects another file.
#[test]
fn a_sliced_file_gives_the_results_of_the_whole() {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    let text = generate_file(seed);
    let expected = run_whole(&text);
    assert!(std::collections::BTreeSet::from_iter(&expected).len() > NAMESPACE_COUNT / 2);

    let (_mock, device, stream) = open(builder());
    let source =
        Source::new(text).with_name("generated.cu").with_define("LAUNCH(k)", "k<<<1, 1>>>");
    for source in [source.clone(), source.with_kernel("run")] {
        let module = device.compile(source).unwrap();
        assert_eq!(module.diagnostics().warnings(), [""; 0]);
        let results = stream.zeros::<u32>(NAMESPACE_COUNT).unwrap();
        // SAFETY: the one thread writes an element for each namespace.
        unsafe {
            stream.launch(&module.kernel("run").unwrap(), Grid::linear(1, 1), (results.write(),))
        }
        .unwrap();
        assert_eq!(stream.download(&results).unwrap(), expected);
    }
}
