//! Instructions that synchronize a warp or a block.

use super::instruction::Instruction;
use super::operand::Operand;
use super::types::Type;

/// Assigns a `ValueAndFlag` to the destinations `d|p`.
fn write_pair(destination: &Operand, value: &str) -> Result<String, String> {
    let [value_destination, flag_destination] = destination.split_pair();
    Ok(format!(
        "auto result = {value}; {} {}",
        value_destination.write(Type::U32, "result[0]")?,
        flag_destination.write(Type::PRED, "result[1]")?
    ))
}

pub(super) fn lower(instruction: &mut Instruction<'_>) -> Result<String, String> {
    if instruction.opcode == "activemask" {
        let mask_type = instruction.take_type("b32")?;
        return instruction.emit_call("get_active_mask", mask_type, &[]);
    }
    instruction.require_choice("sync")?;
    let (function, source_types) = match instruction.opcode {
        "vote" => {
            let mode = instruction.require_choice("all any uni ballot")?;
            let result_type =
                instruction.take_type(if mode == "ballot" { "b32" } else { "pred" })?;
            let source_types = [Type::PRED, Type::U32];
            return instruction.emit_call(&format!("vote_{mode}"), result_type, &source_types);
        }
        "redux" => {
            let operation = instruction.require_choice("add min max and or xor")?;
            let declared_type = instruction.take_type("u32 s32 b32")?;
            // An unsigned sum wraps.
            let value_type = if operation == "add" { Type::U32 } else { declared_type };
            let [destination, value, mask] = instruction.get_operands()?;
            let arguments = format!("{}, {}", mask.read(Type::U32)?, value.read(value_type)?);
            let call = format!("::__reduce_{operation}_sync<{value_type}>({arguments})");
            return destination.write(value_type, &call);
        }
        "shfl" => {
            let mode = instruction.require_choice("up down bfly idx")?;
            (format!("shuffle<__ptx::Shuffle::{mode}>"), vec![instruction.take_type("b32")?; 4])
        }
        "match" => {
            let mode = instruction.require_choice("any all")?;
            (format!("match_{mode}"), vec![instruction.take_type("b32 b64")?, Type::U32])
        }
        _ => ("elect_leader".to_owned(), vec![Type::U32]),
    };
    let arguments = instruction.read_sources(&source_types)?;
    write_pair(&instruction.operands[0], &format!("__ptx::{function}({arguments})"))
}

/// A barrier with no thread count involves the whole block, so its number makes no difference.
pub(super) fn lower_barrier(instruction: &mut Instruction<'_>) -> Result<String, String> {
    if instruction.take_flag("warp") {
        instruction.require_choice("sync")?;
        let [mask] = instruction.get_operands()?;
        return Ok(format!("::__syncwarp<>({});", mask.read(Type::U32)?));
    }
    instruction.take_flag("cta");
    instruction.take_flag("aligned");
    match (instruction.take_choice("sync red"), &instruction.operands.clone()[..]) {
        (Some("sync"), [number]) => number.read(Type::U32).map(|_| "::__syncthreads();".into()),
        (Some("red"), [destination, number, vote]) => {
            number.read(Type::U32)?;
            let (function, result_type) = match instruction.require_choice("popc and or")? {
                "popc" => ("count", instruction.take_type("u32")?),
                operation => (operation, instruction.take_type("pred")?),
            };
            let call = format!("::__syncthreads_{function}({})", vote.read(Type::PRED)?);
            destination.write(result_type, &call)
        }
        _ => {
            Err("only .sync and .red of a whole block, with no thread count, are supported".into())
        }
    }
}
