//! Loads, stores, atomics, fences, asynchronous copies and address conversions.

use super::instruction::{Instruction, contains_word};
use super::operand::{Operand, Space};
use super::types::Type;

const ACCESSED_TYPES: &str = "b8 b16 b32 b64 b128 u8 u16 u32 u64 s8 s16 s32 s64 f32 f64";
const SCOPES: &str = "cta cluster gpu sys";
const MAX_ACCESS_BITS: u32 = 128;
/// Modifiers that affect only performance.
const CACHE_HINTS: &str = "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last \
    L1::no_allocate L2::evict_normal L2::evict_first L2::evict_last L2::64B L2::128B L2::256B";
pub(super) const HALF_TYPES: &str = "f16 f16x2 bf16 bf16x2";

/// Returns the C++ enumerator for a scope. A cluster is widened to the device.
fn translate_scope(scope: &str) -> &'static str {
    match scope {
        "cta" => "__ptx::Scope::block",
        "sys" => "__ptx::Scope::system",
        _ => "__ptx::Scope::device",
    }
}

/// Puts the fences of `semantics`, such as `acquire`, around `access`.
fn add_fences(access: &str, semantics: &str, scope: &str) -> String {
    let fence = format!("__ptx::fence_memory<{}>();", translate_scope(scope));
    let before = if contains_word("release acq_rel", semantics) { &*fence } else { "" };
    let after = if contains_word("acquire acq_rel", semantics) { &*fence } else { "" };
    format!("{before} {access} {after}")
}

/// Takes the cache hints, and the operand of `.L2::cache_hint`.
fn take_cache_hints(instruction: &mut Instruction<'_>) -> Result<(), String> {
    while instruction.take_choice(CACHE_HINTS).is_some() {}
    if instruction.take_flag("L2::cache_hint") {
        instruction.operands.pop().ok_or("expected a cache policy operand")?.read(Type::U64)?;
    }
    Ok(())
}

/// Takes the vector size and the type.
fn take_shape(instruction: &mut Instruction<'_>, types: &str) -> Result<(Type, usize), String> {
    let count = match instruction.take_choice("v2 v4 v8") {
        None => 1,
        Some("v2") => 2,
        Some("v4") => 4,
        Some(_) => 8,
    };
    let element_type = instruction.take_type(types)?;
    let bits = element_type.bits * count;
    if bits > MAX_ACCESS_BITS {
        return Err(format!("the access has {bits} bits, and the limit is {MAX_ACCESS_BITS}"));
    }
    Ok((element_type, count as usize))
}

/// `ld`, `ldu` and `st`.
pub(super) fn lower_access(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let is_store = instruction.opcode == "st";
    let space = instruction.take_space();
    take_cache_hints(instruction)?;
    let (element_type, count) = take_shape(instruction, ACCESSED_TYPES)?;
    let (ordered, cache_operators) =
        if is_store { ("release", "wb cg cs wt") } else { ("acquire", "ca cg cs lu cv") };
    let semantics =
        instruction.take_choice(&format!("weak volatile relaxed {ordered}")).unwrap_or("weak");
    let (access, scope) = match semantics {
        "weak" => match instruction.take_choice(cache_operators) {
            Some("cg") => ("cached_globally", "gpu"),
            Some("cv" | "wt") => ("relaxed", "sys"),
            _ => ("weak", "gpu"),
        },
        "volatile" => ("is_volatile", "sys"),
        _ if element_type.bits > 64 => return Err("128-bit atomics are not supported".into()),
        _ => ("relaxed", instruction.require_choice(SCOPES)?),
    };
    instruction.take_flag(if semantics == "relaxed" { "mmio" } else { "nc" });

    let arguments = format!(
        "__ptx::Vector<{element_type}, {count}>, __ptx::Access::{access}, {}",
        translate_scope(scope)
    );
    let code = if is_store {
        let [address, source] = instruction.get_operands()?;
        let value = source.read_vector(element_type, count)?;
        format!("__ptx::store<{arguments}>({}, {value});", address.read_address(space)?)
    } else {
        let [destination, address] = instruction.get_operands()?;
        let value = format!("__ptx::load<{arguments}>({})", address.read_address(space)?);
        destination.write_vector(element_type, count, &value)?
    };
    Ok(add_fences(&code, semantics, scope))
}

/// `atom` and `red`. Each element of a vector is a separate atomic operation.
pub(super) fn lower_atomic(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let space = instruction.take_space();
    take_cache_hints(instruction)?;
    let semantics = instruction.take_choice("relaxed acquire release acq_rel").unwrap_or("relaxed");
    let scope = instruction.take_choice(SCOPES).unwrap_or("gpu");
    let operation = instruction.require_choice("add min max inc dec and or xor exch cas")?;
    let is_half = instruction.take_flag("noftz");
    let types = match operation {
        "add" | "min" | "max" if is_half => HALF_TYPES,
        "add" => "u32 s32 u64 f32 f64",
        "min" | "max" => "u32 s32 u64 s64",
        "inc" | "dec" => "u32",
        "cas" => "b16 b32 b64",
        _ => "b32 b64",
    };
    let (mut element_type, count) = take_shape(instruction, types)?;
    if operation == "add" && element_type == Type::S32 {
        // An unsigned sum wraps.
        element_type = Type::U32;
    }
    let function = match operation {
        "cas" => "atomic_compare_exchange".to_owned(),
        _ if contains_word(HALF_TYPES, element_type.name) => format!("atomic16_{operation}"),
        _ => format!("atomic_{operation}"),
    };

    let has_result = instruction.opcode == "atom";
    let expected = usize::from(has_result) + if operation == "cas" { 3 } else { 2 };
    if instruction.operands.len() != expected {
        return Err(format!("expected {expected} operands, found {}", instruction.operands.len()));
    }
    let operands = &instruction.operands[usize::from(has_result)..];
    let address = operands[0].read_address(space)?;
    let mut calls = Vec::new();
    for index in 0..count {
        let mut arguments = format!("static_cast<{element_type}*>({address}) + {index}");
        for source in &operands[1..] {
            arguments += &format!(", {}", source.get_elements(count)?[index].read(element_type)?);
        }
        calls.push(format!("__ptx::{function}<{}>({arguments})", translate_scope(scope)));
    }
    let value = format!("__ptx::Vector<{element_type}, {count}>{{{{{}}}}}", calls.join(", "));
    let code = match &instruction.operands[0] {
        destination if has_result && !matches!(destination, Operand::Sink) => {
            destination.write_vector(element_type, count, &value)?
        }
        _ => Operand::Sink.write(element_type, &value)?,
    };
    Ok(add_fences(&code, semantics, scope))
}

/// `fence` and `membar`, which are all sequentially consistent here.
pub(super) fn lower_fence(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.take_choice("sc acq_rel acquire release");
    let scopes = if instruction.opcode == "membar" { "cta gl sys" } else { SCOPES };
    let scope = instruction.require_choice(scopes)?;
    instruction.get_operands::<0>()?;
    Ok(add_fences("", "release", scope))
}

/// `cp.async` and its groups.
pub(super) fn lower_copy(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.require_choice("async")?;
    match instruction.require_choice("ca cg commit_group wait_group wait_all")? {
        "commit_group" => {
            instruction.get_operands::<0>().map(|_| "::__corral::commit_copies();".into())
        }
        "wait_all" => instruction
            .get_operands::<0>()
            .map(|_| "::__corral::commit_copies(); ::__corral::wait_for_copies(0);".into()),
        "wait_group" => {
            let [pending_groups] = instruction.get_operands()?;
            Ok(format!("::__corral::wait_for_copies({});", pending_groups.read(Type::U32)?))
        }
        _ => emit_copy(instruction),
    }
}

fn emit_copy(instruction: &mut Instruction<'_>) -> Result<String, String> {
    instruction.require_choice("shared shared::cta")?;
    instruction.require_choice("global")?;
    take_cache_hints(instruction)?;
    let [to, from, size @ Operand::Integer(_), rest @ ..] = &instruction.operands[..] else {
        return Err("expected two addresses and a constant size".into());
    };
    let bytes = size.read(Type::U32)?;
    let source_bytes = match rest {
        [] => bytes.clone(),
        [ignores_source @ (Operand::Register { bits: 1, .. } | Operand::Not(_))] => {
            format!("{} ? 0 : {bytes}", ignores_source.read(Type::PRED)?)
        }
        [source_size] => source_size.read(Type::U32)?,
        _ => return Err(format!("expected 3 or 4 operands, found {}", 3 + rest.len())),
    };
    let to = to.read_address(Space::Shared)?;
    let from = from.read_address(Space::Global)?;
    Ok(format!("::__corral::copy_async({to}, {from}, {bytes}, {source_bytes});"))
}

/// `cvta` and `isspacep`.
pub(super) fn lower_address(instruction: &mut Instruction<'_>) -> Result<String, String> {
    if instruction.opcode == "isspacep" {
        let space = instruction.require_choice("global local shared shared::cta")?;
        let function = space.trim_end_matches("::cta");
        let address = instruction.read_sources(&[Type::U64])?;
        let test = format!("__ptx::is_{function}(__ptx::generic_to_pointer({address}))");
        return instruction.operands[0].write(Type::PRED, &test);
    }
    let is_to_space = instruction.take_flag("to");
    let space = instruction.take_space();
    let address_type = instruction.take_type("u64")?;
    let address = instruction.read_sources(&[address_type])?;
    let value = match (space, is_to_space) {
        (Space::Generic, _) => return Err("expected .global, .shared, .local or .const".into()),
        (Space::Shared, true) => {
            format!("__ptx::pointer_to_shared(__ptx::generic_to_pointer({address}))")
        }
        (Space::Shared, false) => format!("{address_type}(__ptx::shared_to_pointer({address}))"),
        _ => address,
    };
    instruction.operands[0].write(address_type, &value)
}
