//! Inline PTX: each supported instruction against a reference in plain Rust. An NVIDIA GPU runs
//! the same statements as real PTX, which verifies the reference.

mod conversions;
mod floats;
mod integers;
mod matrix;
mod memory;
mod statements;
mod video;
mod warps;

use super::prelude::*;

pub fn register(group: &mut Group<'_>) {
    statements::register(group);
    integers::register(group);
    video::register(group);
    floats::register(group);
    conversions::register(group);
    warps::register(group);
    memory::register(group);
    matrix::register(group);
}

/// Returns the C++ type of an operand with this constraint letter.
fn get_operand_type(constraint: char) -> &'static str {
    match constraint {
        'h' => "unsigned short",
        'r' => "unsigned",
        'f' => "float",
        'd' => "double",
        _ => "Word",
    }
}

/// Returns a C++ expression for the output `%0` of an asm statement.
///
/// `code` is PTX, or an instruction's name, which then gets all operands in order. `constraints` has
/// a letter for the output and for each input. The inputs are the first of `sources`.
fn format_statement(code: &str, constraints: &str, sources: &[&str]) -> String {
    let output = constraints.chars().next().unwrap_or('r');
    let inputs = constraints.chars().skip(1).zip(sources).map(|(constraint, source)| {
        format!("\"{constraint}\"(({})({source}))", get_operand_type(constraint))
    });
    let inputs = Vec::from_iter(inputs).join(", ");
    let mut code = code.to_owned();
    if !code.contains(';') {
        let placeholders = (0..constraints.len()).map(|index| format!("%{index}"));
        code = format!("{code} {};", Vec::from_iter(placeholders).join(", "));
    }
    let output_type = get_operand_type(output);
    format!(
        "[&] {{ {output_type} d; asm volatile(\"{code}\" : \"={output}\"(d) : {inputs}); return d; }}()"
    )
}

/// Returns PTX that runs `code`, and writes the predicate `p` to bit 0 of `%0` and `q` to bit 1.
fn format_predicates(code: &str) -> String {
    format!(
        "{{ .reg .pred p, q; mov.pred q, 0; {code} selp.u32 %0, 1, 0, p; @q or.b32 %0, %0, 2; }}"
    )
}

/// Skips the case on an NVIDIA GPU below `capability`, such as 89.
fn require_compute_capability(cx: &Context, capability: u32) -> Outcome {
    let architecture = &cx.device.info().architecture;
    let actual = architecture.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok());
    let is_met = actual.is_none_or(|actual| actual >= capability);
    cx.require_that(is_met, &format!("the instructions of sm_{capability}"))
}
