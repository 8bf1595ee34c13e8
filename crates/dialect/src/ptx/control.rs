//! Hints, and instructions that control execution.

use super::instruction::Instruction;
use super::types::Type;

pub(super) fn lower(instruction: &mut Instruction<'_>) -> Result<String, String> {
    match instruction.opcode {
        "trap" | "brkpt" => instruction.get_operands::<0>().map(|_| "::__trap();".into()),
        "nanosleep" => {
            let duration_type = instruction.take_type("u32")?;
            let [duration] = instruction.get_operands()?;
            Ok(format!("::__nanosleep({});", duration.read(duration_type)?))
        }
        // A launch starts only when the one before it on its stream has finished.
        "griddepcontrol" => {
            instruction.require_choice("wait launch_dependents")?;
            instruction.get_operands::<0>().map(|_| String::new())
        }
        // Cache policies are ignored, so any value serves as one.
        "createpolicy" => {
            let policy_type = instruction.take_type("b64")?;
            instruction.modifiers.retain(|modifier| !modifier.starts_with("L2"));
            instruction.require_choice("fractional range cvt")?;
            instruction.take_space();
            instruction.operands.first().ok_or("expected a destination")?.write(policy_type, "0")
        }
        _ => lower_cache_hint(instruction),
    }
}

/// `prefetch`, `prefetchu`, `applypriority` and `discard`, which may all do nothing.
fn lower_cache_hint(instruction: &mut Instruction<'_>) -> Result<String, String> {
    let space = instruction.take_space();
    instruction.require_choice("L1 L2 L2::evict_last L2::evict_normal")?;
    let address = if instruction.opcode.starts_with("prefetch") {
        &instruction.get_operands::<1>()?[0]
    } else {
        let [address, size] = instruction.get_operands()?;
        size.read(Type::U32)?;
        address
    };
    address.read_address(space).map(|_| String::new())
}
