//! Assembles the C++ of one statement:
//!
//! ```text
//! do {
//!     REGISTERS
//!     auto body = [&] { INSTRUCTIONS };
//!     auto& output0 = (EXPRESSION); operand1 = read_input((EXPRESSION));
//!     body(); write_output(output0, operand0);
//! } while (0)
//! ```
//!
//! The lambda puts the instructions on the statement's first line, and gives labels their own scope.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use super::dispatch::find_lowering;
use super::instruction::{Instruction, contains_word};
use super::lexer::Token;
use super::parser::{Argument, Item, Syntax};
use super::registers::{Registers, Storage};
use super::resolve::{Resolver, name_variable};
use super::types::Type;
use super::{BASE_HEADER, Error, Replacement, Statement, constraints};

/// The C++ variable that holds the carry flag within a statement.
pub(super) const CARRY: &str = "__ptx_carry";
/// The key of the carry flag in the per-thread state. Register N has the key N + 1.
const CARRY_KEY: usize = 0;

/// The instructions whose order among other accesses depends on a `"memory"` clobber.
const ACCESSES: &str = "ld st atom red";

pub(super) fn lower(
    statement: &Statement,
    index: usize,
    items: &[(usize, Item<'_>)],
    registers: &Registers,
) -> Result<Replacement, Error> {
    let constraints = &statement.constraints;
    let bindings = constraints::bind(constraints).map_err(|reason| Error::malformed(0, reason))?;
    let mut resolver = Resolver {
        registers,
        constraints,
        bindings: &bindings,
        statement: index,
        item: 0,
        used: BTreeSet::new(),
        headers: BTreeSet::from([BASE_HEADER]),
    };
    let mut body = lower_items(items, &mut resolver)?;
    if statement.clobbers_memory && orders_accesses(items) {
        body = format!("__ptx::order_accesses(); {body} __ptx::order_accesses();");
    }
    let body = declare_registers(body, &mut resolver);

    let declarations: String = bindings.iter().map(|binding| &*binding.declaration).collect();
    let mut pieces = Vec::new();
    let mut piece = format!(
        "do {{ {declarations} auto __ptx_body = [&]() __attribute__((always_inline)) {{ {body} }};"
    );
    for [before, after] in bindings.iter().map(|binding| &binding.evaluation) {
        pieces.push(piece + before);
        piece = after.clone();
    }
    let write_backs: String = bindings.iter().map(|binding| &*binding.write_back).collect();
    pieces.push(format!("{piece} __ptx_body(); {write_backs} }} while (0)"));
    Ok(Replacement { pieces, headers: resolver.headers })
}

/// A statement with no instruction is only a compiler barrier.
fn orders_accesses(items: &[(usize, Item<'_>)]) -> bool {
    let is_access = |item: &Item<'_>| match item {
        Item::Instruction(syntax) => contains_word(ACCESSES, syntax.opcode),
        _ => false,
    };
    items.is_empty() || items.iter().any(|(_, item)| is_access(item))
}

fn lower_items(items: &[(usize, Item<'_>)], resolver: &mut Resolver<'_>) -> Result<String, Error> {
    let mut labels = HashMap::new();
    for (index, (offset, item)) in items.iter().enumerate() {
        if let Item::Label(label) = item
            && labels.insert(*label, index).is_some()
        {
            return Err(Error::malformed(*offset, format!("the label {label} is defined twice")));
        }
    }
    let mut body = String::new();
    for (index, (offset, item)) in items.iter().enumerate() {
        resolver.item = index;
        match item {
            Item::Label(_) => _ = write!(body, "__ptx_label{index}:; "),
            Item::Instruction(syntax) => {
                body += &lower_guarded(syntax, &labels, resolver).map_err(|reason| {
                    Error::in_instruction(*offset, syntax.opcode, &syntax.modifiers, reason)
                })?;
            }
            _ => {}
        }
    }
    Ok(body)
}

fn lower_guarded(
    syntax: &Syntax<'_>,
    labels: &HashMap<&str, usize>,
    resolver: &mut Resolver<'_>,
) -> Result<String, String> {
    let code = match syntax.opcode {
        "bra" => lower_branch(syntax, labels)?,
        _ => lower_instruction(syntax, resolver)?,
    };
    match &syntax.guard {
        Some(guard) => {
            Ok(format!("if ({}) {{ {code} }} ", resolver.resolve(guard)?.read(Type::PRED)?))
        }
        None => Ok(format!("{{ {code} }} ")),
    }
}

fn lower_branch(syntax: &Syntax<'_>, labels: &HashMap<&str, usize>) -> Result<String, String> {
    let ([] | ["uni"], [Argument::Name(Token::Identifier(label), None)]) =
        (&syntax.modifiers[..], &syntax.arguments[..])
    else {
        return Err("expected one label, and no modifier but .uni".into());
    };
    let index =
        labels.get(label).ok_or_else(|| format!("the label {label} is not in this statement"))?;
    Ok(format!("goto __ptx_label{index};"))
}

fn lower_instruction(syntax: &Syntax<'_>, resolver: &mut Resolver<'_>) -> Result<String, String> {
    let Syntax { opcode, modifiers, arguments, .. } = syntax;
    let (lower, header) = find_lowering(opcode, modifiers)?;
    let operands = arguments.iter().map(|argument| resolver.resolve(argument));
    let operands = operands.collect::<Result<_, _>>()?;
    let mut instruction = Instruction { opcode, modifiers: modifiers.clone(), operands };
    let code = lower(&mut instruction)?;
    if let Some(modifier) = instruction.modifiers.first() {
        return Err(format!("the modifier .{modifier} is not supported here"));
    }
    resolver.headers.insert(header);
    Ok(code)
}

/// Declares the registers that `body` uses. Those of the per-thread state are loaded before it, and
/// stored after it.
fn declare_registers(body: String, resolver: &mut Resolver<'_>) -> String {
    let mut prologue = String::new();
    let mut state = Vec::new();
    if body.contains(CARRY) {
        state.push((CARRY_KEY, Type::PRED, CARRY.to_owned()));
    }
    for &index in &resolver.used {
        let register = &resolver.registers.all[index];
        let register_type = Type::of_register(register.bits);
        let variable = name_variable(index);
        match register.storage {
            Storage::Statement => _ = write!(prologue, "{register_type} {variable} = 0; "),
            Storage::Block => {}
            Storage::Thread => state.push((index + 1, register_type, variable)),
        }
    }
    let mut epilogue = String::new();
    for (key, register_type, variable) in state {
        resolver.headers.insert("corral/ptx/state.h");
        _ = write!(prologue, "auto {variable} = __ptx::State<{key}, {register_type}>::load(); ");
        _ = write!(epilogue, "__ptx::State<{key}, {register_type}>::store({variable}); ");
    }
    prologue + &body + &epilogue
}
