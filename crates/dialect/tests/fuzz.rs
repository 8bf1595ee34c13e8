//! Damaged sources and notes are refused or taken, and never cause a panic or a hang.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.

use corral_dialect::{Error, Input, Notes, Platform, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const SOURCE: &str = r#"
#define TWICE(x, ...) ((x) + (x) __VA_ARGS__)
#define JOIN(a, b) a##b
#if defined(__CUDA_ARCH__) && (1 << 3) / 2 > 1
#pragma unroll 4
#elif 0
#endif
namespace n { __device__ int total[2] = {1, 2}; __constant__ float half = .5f; }
template <class T, int N = (3 > 2)> struct Box { T at[N]; __device__ T operator()(int i) const { return at[i]; } };
template <class T> __global__ void __launch_bounds__(64) k(T* x, const T* __restrict__ y) {
  extern __shared__ T staged[];
  auto f = [&](int i) { return TWICE(y[i], + 1); };
  if constexpr (sizeof(T) > 2) x[threadIdx.x] = f(n::total[0]); else asm volatile("trap;" ::: "memory");
}
extern "C" __global__ void JOIN(pl, ain)(int* x) { for (;;) switch (*x) { case 'a': return; } }
template <class T> void launch(T* x) { try { k<T><<<1, 32, 0>>>(x, x); } catch (...) { throw R"(")"; } }
int main() { float* x = nullptr; do { launch(x); } while (0); /* done */ }
"#;

const PIECES: &[&str] = &[
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "<",
    ">",
    "<<<",
    ">>>",
    ";",
    ",",
    "::",
    "=",
    "...",
    "\"",
    "'",
    "/*",
    "\\\n",
    "\n#",
    "#",
    "##",
    "\n#if ",
    "\n#else\n",
    "\n#endif\n",
    "\n#define ",
    "\n#include ",
    "_Pragma(",
    "R\"(",
    " template ",
    " operator ",
    " namespace ",
    " struct ",
    " using ",
    " extern ",
    " __global__ ",
    " __device__ ",
    " __shared__ ",
    " asm ",
    " requires ",
    " alignas ",
    "__VA_OPT__(",
    "\n#elif ",
    "\n#include_next ",
    "__has_include(",
    "__shfl_sync(",
    "\r",
    "<:",
    " if ",
    " else ",
    "/ 0",
    "<< 99",
    "99999999999999999999",
    "é",
    "\0",
];

fn translate(text: &str, platform: Platform, kernels: &[String]) -> Result<String, Error> {
    let input = Input { name: "fuzz", text, ..Input::default() };
    Ok(Unit::new(&input, platform)?.translate(kernels)?.render())
}

fn platforms() -> Vec<Platform> {
    vec![
        Platform::Amd("gfx942".into()),
        Platform::Nvidia("sm_90".into()),
        Platform::Mock("gfx942".into()),
    ]
}

fn config() -> ProptestConfig {
    let usual = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let rng_seed =
        if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, ..usual }
}

#[test]
fn the_undamaged_source_is_translated() {
    for platform in platforms() {
        assert!(translate(SOURCE, platform, &[]).unwrap().contains("plain"));
    }
}

#[test]
fn deep_nesting_overflows_no_stack() {
    for (before, piece) in [
        ("", "namespace a {"),
        ("", "struct a {"),
        ("__global__ void k() {", "{"),
        ("template <class T> __global__ void k() {} void f() { k<int><<<1, 1>>>();", "if (1) "),
        ("template <class T> __global__ void k() {} void f() { k<int><<<1, 1>>>(", "[] {"),
        ("int x = ", "a<"),
        ("#if ", "("),
        ("#if ", "!"),
        ("#define F(x) x\n", "F("),
    ] {
        let closing = match piece.chars().last() {
            Some('{') => "}",
            Some('(') => ")",
            _ => "",
        };
        let text = format!("{before}{}1{};}}", piece.repeat(20_000), closing.repeat(20_000));
        let outcome = translate(&text, Platform::Mock("gfx942".into()), &[]);
        assert!(!matches!(outcome, Err(Error::NoSuchKernel(_))), "{piece}");
    }
}

#[test]
fn macros_that_double_are_refused_at_the_limit() {
    let levels: String = (0..40).map(|n| format!("#define M{} M{n} M{n}\n", n + 1)).collect();
    let outcome = translate(&format!("{levels}M40"), Platform::Mock("gfx942".into()), &[]);
    assert!(matches!(outcome, Err(Error::Limit(_))), "{outcome:?}");
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn damaged_source(
        edits in vec((any::<Index>(), 0..12usize, select(PIECES)), 1..5),
        platform in select(platforms()),
        kernel in select(vec!["", "plain", "k", "k<int>"]),
    ) {
        let mut text: Vec<char> = SOURCE.chars().collect();
        for (at, removed, piece) in edits {
            let at = at.index(text.len());
            text.splice(at..(at + removed).min(text.len()), piece.chars());
        }
        let kernels = Vec::from_iter((!kernel.is_empty()).then(|| kernel.to_string()));
        if let Err(Error::Source(why) | Error::Limit(why) | Error::NoSuchKernel(why)) =
            translate(&String::from_iter(text), platform, &kernels)
        {
            prop_assert!(!why.is_empty());
        }
    }

    #[test]
    fn damaged_notes(edits in vec((any::<Index>(), any::<u8>()), 1..4), cut in 0..20usize) {
        let mut notes = Notes::default();
        notes.kernels.entry("k".into()).or_default().refusal = Some("why".into());
        notes.variables.entry("v".into()).or_default();
        let mut bytes = b"image".to_vec();
        notes.append_to(&mut bytes);
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let bytes = &bytes[cut..];
        if let Ok((image, _)) = Notes::split(bytes) {
            prop_assert!(bytes.starts_with(image));
        }
    }
}
