//! Integer, bit and predicate instructions.

use super::instruction::{Instruction, contains_word};
use super::statement::CARRY;
use super::types::Type;

const INTEGERS: &str = "u16 u32 u64 s16 s32 s64";
const PACKED_TOO: &str = "u16 u32 u64 s16 s32 s64 u16x2 s16x2";
const LONG_INTEGERS: &str = "u32 u64 s32 s64";
const SHORT_INTEGERS: &str = "u16 u32 s16 s32";
const LOGICAL: &str = "pred b16 b32 b64";

/// An opcode, its modifiers, its types, and its signature.
///
/// The signature has a letter for the result and for each source: `T` is the instruction's type,
/// `B` its second type, `W` twice as wide as `T`, `U` u32 and `S` s32. A final `c` passes the carry
/// flag. The C++ function is named after the opcode and the modifiers, as in `mad_hi_sat`.
const FORMS: &[(&str, &str, &str, &str)] = &[
    ("add", "", PACKED_TOO, "TTT"),
    ("sub", "", INTEGERS, "TTT"),
    ("add sub", "sat", "s32", "TTT"),
    ("mul", "lo", INTEGERS, "TTT"),
    ("mul", "hi", INTEGERS, "TTT"),
    ("mul", "wide", SHORT_INTEGERS, "WTT"),
    ("mad", "lo", INTEGERS, "TTTT"),
    ("mad", "hi", INTEGERS, "TTTT"),
    ("mad", "wide", SHORT_INTEGERS, "WTTW"),
    ("mad mad24", "hi sat", "s32", "TTTT"),
    ("mul24", "lo", "u32 s32", "TTT"),
    ("mul24", "hi", "u32 s32", "TTT"),
    ("mad24", "lo", "u32 s32", "TTTT"),
    ("mad24", "hi", "u32 s32", "TTTT"),
    ("div rem", "", INTEGERS, "TTT"),
    ("sad", "", INTEGERS, "TTTT"),
    ("abs neg", "", "s16 s32 s64", "TT"),
    ("min max", "", PACKED_TOO, "TTT"),
    ("min max", "relu", "s32 s16x2", "TTT"),
    ("add addc sub subc", "cc", LONG_INTEGERS, "TTTc"),
    ("addc subc", "", LONG_INTEGERS, "TTTc"),
    ("mad madc", "lo cc", LONG_INTEGERS, "TTTTc"),
    ("mad madc", "hi cc", LONG_INTEGERS, "TTTTc"),
    ("madc", "lo", LONG_INTEGERS, "TTTTc"),
    ("madc", "hi", LONG_INTEGERS, "TTTTc"),
    ("and or xor", "", LOGICAL, "TTT"),
    ("not", "", LOGICAL, "TT"),
    ("cnot", "", "b16 b32 b64", "TT"),
    ("lop3", "", "b32", "TTTTU"),
    ("shl", "", "b16 b32 b64", "TTU"),
    ("shr", "", "b16 b32 b64 u16 u32 u64 s16 s32 s64", "TTU"),
    ("shf", "l wrap", "b32", "TTTT"),
    ("shf", "r wrap", "b32", "TTTT"),
    ("shf", "l clamp", "b32", "TTTT"),
    ("shf", "r clamp", "b32", "TTTT"),
    ("popc clz", "", "b32 b64", "UT"),
    ("brev", "", "b32 b64", "TT"),
    ("bfind", "", LONG_INTEGERS, "UT"),
    ("bfind", "shiftamt", LONG_INTEGERS, "UT"),
    ("fns", "", "b32", "TTUS"),
    ("bfe", "", LONG_INTEGERS, "TTUU"),
    ("bfi", "", "b32 b64", "TTTUU"),
    ("szext", "clamp", "u32 s32", "TTU"),
    ("szext", "wrap", "u32 s32", "TTU"),
    ("bmsk", "clamp", "b32", "TTT"),
    ("bmsk", "wrap", "b32", "TTT"),
    ("prmt", "", "b32", "TTTT"),
    ("prmt", "f4e", "b32", "TTTT"),
    ("prmt", "b4e", "b32", "TTTT"),
    ("prmt", "rc8", "b32", "TTTT"),
    ("prmt", "ecl", "b32", "TTTT"),
    ("prmt", "ecr", "b32", "TTTT"),
    ("prmt", "rc16", "b32", "TTTT"),
    ("dp4a", "", "u32 s32", "UTBU"),
    ("dp2a", "lo", "u32 s32", "UTBU"),
    ("dp2a", "hi", "u32 s32", "UTBU"),
];

pub(super) fn has_opcode(opcode: &str) -> bool {
    FORMS.iter().any(|(opcodes, ..)| contains_word(opcodes, opcode))
}

pub(super) fn lower(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let opcode = instruction.opcode;
    let is_present = |modifier| instruction.modifiers.contains(&modifier);
    let forms = FORMS.iter().filter(|(opcodes, ..)| contains_word(opcodes, opcode));
    // The form that has the most modifiers, all of them present.
    let &(_, modifiers, types, signature) = forms
        .clone()
        .filter(|form| form.1.split_whitespace().all(is_present))
        .max_by_key(|form| form.1.len())
        .ok_or_else(|| {
            let choices: Vec<_> = forms.map(|form| form.1.replace(' ', ".")).collect();
            format!("expected one of .{}", choices.join(", ."))
        })?;
    // These four opcodes are keywords of C++.
    let prefix = if contains_word("and or xor not", opcode) { "bit_" } else { "" };
    let mut function = format!("{prefix}{opcode}");
    for modifier in modifiers.split_whitespace() {
        instruction.take_flag(modifier);
        function = format!("{function}_{modifier}");
    }

    let main_type = instruction.take_type(types)?;
    let mut operand_types = Vec::new();
    for letter in signature.trim_end_matches('c').chars() {
        operand_types.push(match letter {
            'T' => main_type,
            'B' => instruction.take_type(types)?,
            'W' => Type::of_register(2 * main_type.bits),
            'S' => Type::S32,
            _ => Type::U32,
        });
    }
    let mut sources = instruction.read_each_source(&operand_types[1..])?;
    sources.extend(signature.ends_with('c').then(|| CARRY.to_owned()));
    let value = main_type
        .map_elements(&sources, |sources| format!("__ptx::{function}({})", sources.join(", ")));
    instruction.operands[0].write(operand_types[0], &value)
}
