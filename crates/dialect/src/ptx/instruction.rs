//! An instruction with resolved operands.

use super::operand::{Operand, Space};
use super::types::Type;

/// Whether `word` is one of the space-separated `words`.
pub(super) fn contains_word(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|known| known == word)
}

/// A lowering takes each modifier that it implements. Any that remains refuses the instruction.
#[derive(Debug)]
pub(super) struct Instruction<'a> {
    pub opcode: &'a str,
    /// The remaining modifiers and types, in order and without dots.
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand>,
}

impl<'a> Instruction<'a> {
    /// Removes the first modifier that is among the space-separated `choices`.
    pub fn take_choice(&mut self, choices: &str) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|modifier| contains_word(choices, modifier))?;
        Some(self.modifiers.remove(index))
    }

    /// As [`Self::take_choice`], for a modifier that is not optional.
    pub fn require_choice(&mut self, choices: &str) -> Result<&'a str, String> {
        self.take_choice(choices).ok_or_else(|| {
            let choices: Vec<_> = choices.split_ascii_whitespace().collect();
            format!("expected one of .{}", choices.join(", ."))
        })
    }

    /// Removes `modifier`, and returns whether it was present.
    pub fn take_flag(&mut self, modifier: &str) -> bool {
        self.take_choice(modifier).is_some()
    }

    /// Removes the first type, which must be among the space-separated `choices`.
    pub fn take_type(&mut self, choices: &str) -> Result<Type, String> {
        let first = self.modifiers.iter().find_map(|modifier| Type::find(modifier));
        match first.filter(|first| contains_word(choices, first.name)) {
            Some(first) => self.require_choice(first.name).map(|_| first),
            None => {
                let choices: Vec<_> = choices.split_ascii_whitespace().collect();
                Err(format!("expected one of the types .{}", choices.join(", .")))
            }
        }
    }

    /// Removes the state space.
    pub fn take_space(&mut self) -> Space {
        match self.take_choice("global shared shared::cta local const") {
            None => Space::Generic,
            Some("global") => Space::Global,
            Some("local") => Space::Local,
            Some("const") => Space::Constant,
            Some(_) => Space::Shared,
        }
    }

    /// Returns the operands, of which there must be `COUNT`.
    pub fn get_operands<const COUNT: usize>(&self) -> Result<&[Operand; COUNT], String> {
        let found = self.operands.len();
        self.operands.as_array().ok_or_else(|| format!("expected {COUNT} operands, found {found}"))
    }

    /// Returns `destination = __ptx::function(sources...)`, with the operands in that order.
    pub fn emit_call(
        &self,
        function: &str,
        result_type: Type,
        source_types: &[Type],
    ) -> Result<String, String> {
        let arguments = self.read_sources(source_types)?;
        self.operands[0].write(result_type, &format!("__ptx::{function}({arguments})"))
    }

    /// Returns the operands after the first as C++ arguments, one for each of `source_types`.
    pub fn read_sources(&self, source_types: &[Type]) -> Result<String, String> {
        Ok(self.read_each_source(source_types)?.join(", "))
    }

    /// As [`Self::read_sources`], with each argument separate.
    pub fn read_each_source(&self, source_types: &[Type]) -> Result<Vec<String>, String> {
        let expected = source_types.len() + 1;
        if self.operands.len() != expected {
            return Err(format!("expected {expected} operands, found {}", self.operands.len()));
        }
        let sources = self.operands[1..].iter().zip(source_types);
        sources.map(|(source, source_type)| source.read(*source_type)).collect()
    }
}
