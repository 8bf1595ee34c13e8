//! Any inline PTX is lowered or refused with a reason, and never causes a panic or a hang.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.

use corral_dialect::{Input, Marks, Platform, Unit};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const OPERANDS: &str = r#": "+r"(a), "=f"(b) : "l"(c), [size] "n"(16), "h"(d) : "memory""#;

/// Templates that are valid with [`OPERANDS`].
const TEMPLATES: &[&str] = &[
    "{ .reg .pred p, q; L%=: setp.lt.and.u32 p|q, %0, 1 << 4, !q; @!p bra L%=; }",
    "{ .reg .b32 r<2>; .reg .v2 .b16 v; mov.b32 r1, {v.x, %4}; mad.hi.cc.u32 r0, r1, -1, %0; }",
    "ld.acquire.gpu.global.L2::128B.v2.b32 {%0, _}, [%2 + 2 * %[size]]; // comment",
    "cp.async.cg.shared.global [%0-16], [%2], %3, %0; cp.async.wait_group 0;",
    "atom.relaxed.cta.cas.b32 %0, [%2], 0x10, 010; red.add.noftz.f16 [%2], %4;",
    "fma.rz.ftz.sat.f32 %1, %1, 0f3F800000, -1.5e-3; cvt.rn.satfinite.e4m3x2.f16x2 %0, %0;",
    "cvt.pack.sat.s4.s32.b32 %0, %0, 1, 2; set.lt.f16x2.f16x2 %0, %0, %0; dp4a.u32.s32 %0, 1, 2, 3;",
    "vadd4.u32.u32.u32.sat %0.b10, %0.b0123, %0.b7654, 0; vshl.u32.u32.u32.clamp.add %0, %0.b1, 1, 2;",
    "shfl.sync.up.b32 %0|_, %%laneid, %%tid.x, 0, -1; bar.sync 0; /* comment */ membar.gl;",
    "createpolicy.fractional.L2::evict_first.b64 %2, 1.0; cvta.to.shared.u64 %2, %2;",
    "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %0}, [%0];",
    "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %0}, {%0}, {%0}, {%0, %0};",
];

const PIECES: &str = "{ } [ ] ( ) < > , ; : :: | ! @ % %% %= %[ %9 %3 _ . - / /* // \\\" \\\\ é 0x 0f \
    1e 99999999999999999999 .reg .pred .v4 .b128 .b8 .f64 .bf16x2 .tf32 .e5m2x2 .s16x2 .wide .cc .b \
    .h9 .b01234 .x .rni .L2::cache_hint add mov set setp selp cvt vset2 ld st atom bar vote bra";

/// Returns the translation of a kernel with `body`, and the reason if the kernel is refused.
fn translate(body: &str) -> (String, Option<String>) {
    let text =
        format!("extern \"C\" __global__ void k(int a, float b, long c, short d) {{ {body} }}");
    let input = Input { name: "fuzz.cu", has_path: true, text: &text, ..Input::default() };
    let translation =
        Unit::new(&input, Platform::Mock("gfx942".into())).unwrap().translate(&[]).unwrap();
    let text = translation.render();
    let marks = Marks(Vec::from_iter(text.contains("refuse<1>").then(|| ("k".to_owned(), 1))));
    let mut notes = translation.collect_notes(&["k"], Some(&marks));
    (text, notes.kernels.remove("k").and_then(|kernel| kernel.refusal))
}

fn format_statement(template: &str) -> String {
    format!("asm volatile(\"{template}\" {OPERANDS});")
}

fn create_config() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let is_random = config.rng_seed == RngSeed::Random;
    let rng_seed = if is_random { RngSeed::Fixed(1) } else { config.rng_seed };
    ProptestConfig { rng_seed, ..config }
}

#[test]
fn valid_templates_are_lowered() {
    for template in TEMPLATES {
        let (text, refusal) = translate(&format_statement(template));
        assert_eq!(refusal, None, "{template}");
        assert!(!text.contains("asm"), "{text}");
    }
}

#[test]
fn only_the_headers_in_use_are_included() {
    let (text, _) = translate(&format_statement("add.u32 %0, %0, 1;"));
    assert!(text.contains("corral/ptx/integer.h") && !text.contains("corral/ptx/memory.h"));
    assert!(!translate("").0.contains("corral/ptx"));
}

#[test]
fn a_refusal_has_its_reason() {
    let cases = [
        ("add.u32 %0, %0, 1", "(add.u32): expected `;`, found the end of the statement"),
        ("add.u64 %0, %0, 1;", "a .b32 register can't hold a .u64 operand"),
        ("add.u32 %0, %0, %7;", "%7 is not among the statement's 5 operands"),
        ("add.u32.rn %0, %0, 1;", "the modifier .rn is not supported"),
        ("mul.u32 %0, %0, 1;", "expected one of .lo, .hi, .wide"),
        ("mov.u32 1, %0;", "expected a destination register, found a constant"),
        ("ld.u32 %0, [%0];", "a .b32 register can't hold a .u64 operand"),
        ("ld.u32 %0, [%2 + %0];", "is not an \"n\" operand"),
        ("bra ELSEWHERE;", "the label ELSEWHERE is not in this statement"),
        ("{ .reg .pred p; } @p trap;", "p is neither a declared register"),
        (".shared .b32 x;", "the directive .shared is not supported"),
        (
            "cp.async.bulk.tensor.1d [%0], [%2, {%0}];",
            "(cp.async.bulk.tensor.1d): the instruction is not",
        ),
    ];
    for (template, expected) in cases {
        let refusal = translate(&format_statement(template)).1.unwrap_or_default();
        assert!(refusal.starts_with("fuzz.cu:1: ") && refusal.contains(expected), "{refusal}");
    }
}

#[test]
fn a_register_with_two_possible_declarations_is_refused() {
    let open = r#"[] { asm("{ .reg .pred p;"); }();"#;
    let user = r#"asm("@p trap; }");"#;
    assert_eq!(translate(&format!("{open} {user}")).1, None);
    let refusal = translate(&format!("{open} {open} {user}")).1.unwrap_or_default();
    assert!(refusal.contains("p is used across functions, and has 2 declarations"), "{refusal}");
}

#[test]
fn large_templates_are_lowered_or_refused_at_a_limit() {
    let cases = [
        ("", "{ .reg .pred p; @p trap;", None),
        ("mov.u32 %0, ", "(", Some("more than 128 tokens")),
        ("mov.u32 %0, ", "{", Some("expected an operand")),
        (".reg .v4 .b32 ", "r<256>, ", Some("more than 262144 registers")),
    ];
    for (start, piece, expected) in cases {
        let refusal = translate(&format_statement(&format!("{start}{}", piece.repeat(20_000)))).1;
        assert_eq!(refusal.is_some(), expected.is_some(), "{piece}: {refusal:?}");
        assert!(refusal.unwrap_or_default().contains(expected.unwrap_or_default()), "{piece}");
    }
}

/// Each edit replaces some characters with one of [`PIECES`].
fn draw_edits() -> impl Strategy<Value = Vec<(Index, usize, &'static str)>> {
    let pieces = Vec::from_iter(PIECES.split_whitespace().chain([""; 8]));
    vec((any::<Index>(), 0..6usize, select(pieces)), 1..4)
}

fn apply_edits(text: &str, edits: &[(Index, usize, &str)]) -> String {
    let mut characters = Vec::from_iter(text.chars());
    for (index, removed_count, piece) in edits {
        let start = index.index(characters.len());
        characters.splice(start..(start + removed_count).min(characters.len()), piece.chars());
    }
    String::from_iter(characters)
}

proptest! {
    #![proptest_config(create_config())]

    #[test]
    fn damaged_template(template in select(TEMPLATES), edits in draw_edits()) {
        let template = apply_edits(template, &edits);
        let (text, refusal) = translate(&format!("asm(R\"x({template})x\" {OPERANDS});"));
        prop_assert_eq!(text.contains("__ptx_body"), refusal.is_none(), "{}", text);
        prop_assert_eq!(text.matches('{').count(), text.matches('}').count(), "{}", text);
        prop_assert_eq!(text.matches('(').count(), text.matches(')').count(), "{}", text);
    }

    #[test]
    fn damaged_statement(template in select(TEMPLATES), edits in draw_edits()) {
        let statement = format!("asm(\"{template}\" {});", apply_edits(OPERANDS, &edits));
        if let (_, Some(refusal)) = translate(&statement) {
            prop_assert!(refusal.starts_with("fuzz.cu:1: "), "{}", refusal);
        }
    }
}
