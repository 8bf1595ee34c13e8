//! An instruction's operands, and the C++ that reads and writes them.

use super::types::{Class, Type};

#[derive(Clone, Debug)]
pub(super) enum Operand {
    /// A C++ variable of type [`Type::of_register`].
    Register { variable: String, bits: u32 },
    /// A C++ integer expression: an immediate, an `"n"` operand or a special register. It need not
    /// be a C++ constant expression, so it can't be a template argument.
    Integer(String),
    /// A floating-point literal: its bits, and its type, which is `f32` or `f64`.
    Float(u64, Type),
    /// `_`, which discards a result.
    Sink,
    /// `!p`
    Not(Box<Self>),
    /// `a.b0` or `a.h10`, in a video instruction.
    Selection(Box<Self>, String),
    /// `p|q`
    Pair(Box<[Self; 2]>),
    /// `{a, b}`
    Vector(Vec<Self>),
    /// `[base + offset]`. The offset is a C++ expression.
    Address(Box<Self>, String),
}

/// A state space. Generic, global, local and constant addresses are all 64-bit pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Constant,
}

impl Operand {
    /// Returns a C++ expression of `value_type`. A wider register is truncated.
    pub fn read(&self, value_type: Type) -> Result<String, String> {
        match self {
            Self::Register { variable, bits } => {
                check_width(*bits, value_type)?;
                Ok(format!("__ptx::from_bits<{value_type}>({variable})"))
            }
            Self::Integer(value) if value_type.bits < 32 || value_type.is_packed() => {
                Ok(format!("__ptx::from_bits<{value_type}>({value})"))
            }
            Self::Integer(value) if value_type.name != "tf32" => {
                Ok(format!("{value_type}({value})"))
            }
            Self::Float(bits, literal_type) => {
                let literal = format!("__ptx::from_bits<{literal_type}>({bits:#x}ull)");
                match value_type {
                    Type::F32 | Type::F64 => Ok(format!("{value_type}({literal})")),
                    _ if value_type.bits == literal_type.bits => {
                        Ok(format!("__ptx::from_bits<{value_type}>({bits:#x}ull)"))
                    }
                    _ if value_type.name == "b32" => {
                        Ok(format!("__ptx::to_bits<{value_type}>(float({literal}))"))
                    }
                    _ => Err(format!("a floating-point literal can't be a .{}", value_type.name)),
                }
            }
            Self::Not(predicate) if value_type == Type::PRED => {
                Ok(format!("!{}", predicate.read(value_type)?))
            }
            _ => Err(format!("expected a .{} value, found {}", value_type.name, self.describe())),
        }
    }

    /// Returns a C++ statement that assigns `value`, converted to `value_type`. A wider register
    /// gets the sign extension of a signed integer, and the zero extension of any other type.
    pub fn write(&self, value_type: Type, value: &str) -> Result<String, String> {
        match self {
            Self::Register { variable, bits } => {
                check_width(*bits, value_type)?;
                let register_type = Type::of_register(*bits);
                Ok(format!("{variable} = __ptx::to_bits<{register_type}, {value_type}>({value});"))
            }
            Self::Sink => Ok(format!("(void)({value});")),
            _ => Err(format!("expected a destination register, found {}", self.describe())),
        }
    }

    /// Returns the `count` elements of a vector. A scalar is a vector of one element.
    pub fn get_elements(&self, count: usize) -> Result<&[Self], String> {
        let elements = match self {
            Self::Vector(elements) => elements,
            scalar => std::slice::from_ref(scalar),
        };
        if elements.len() != count {
            return Err(format!("expected {count} vector elements, found {}", elements.len()));
        }
        Ok(elements)
    }

    /// Returns a C++ expression of type `__ptx::Vector<element_type, count>`.
    pub fn read_vector(&self, element_type: Type, count: usize) -> Result<String, String> {
        let values = self.get_elements(count)?.iter().map(|element| element.read(element_type));
        let values = values.collect::<Result<Vec<_>, _>>()?.join(", ");
        Ok(format!("__ptx::Vector<{element_type}, {count}>{{{{{values}}}}}"))
    }

    /// Returns a C++ statement that evaluates `value` once, and assigns `value[i]` to element `i`.
    pub fn write_vector(
        &self,
        element_type: Type,
        count: usize,
        value: &str,
    ) -> Result<String, String> {
        let elements = self.get_elements(count)?.iter().enumerate();
        let assignments = elements
            .map(|(index, element)| element.write(element_type, &format!("__ptx_result[{index}]")))
            .collect::<Result<String, _>>()?;
        Ok(format!("{{ auto __ptx_result = {value}; {assignments} }}"))
    }

    /// Returns a C++ expression of type `void*`, for an address in `space`.
    pub fn read_address(&self, space: Space) -> Result<String, String> {
        let Self::Address(base, offset) = self else {
            return Err(format!("expected an address in brackets, found {}", self.describe()));
        };
        let is_short = matches!(**base, Self::Register { bits: 32, .. });
        let base_type = if is_short && space == Space::Shared { Type::U32 } else { Type::U64 };
        let address = format!("{base_type}({} + ({offset}))", base.read(base_type)?);
        Ok(format!("__ptx::{}_to_pointer({address})", space.get_representation()))
    }

    /// Returns the two destinations of `d|p`. The second is optional.
    pub fn split_pair(&self) -> [&Self; 2] {
        match self {
            Self::Pair(pair) => pair.each_ref(),
            single => [single, &Self::Sink],
        }
    }

    fn describe(&self) -> &'static str {
        match self {
            Self::Register { .. } => "a register",
            Self::Integer(_) | Self::Float(..) => "a constant",
            Self::Sink => "`_`",
            Self::Not(_) => "a negated predicate",
            Self::Selection(..) => "a register with a selector",
            Self::Pair(_) => "a pair of destinations",
            Self::Vector(_) => "a vector",
            Self::Address(..) => "an address",
        }
    }
}

impl Space {
    /// The prefix of the space's conversion functions in `include/corral/ptx/address.h`.
    pub fn get_representation(self) -> &'static str {
        match self {
            Self::Shared => "shared",
            Self::Global => "global",
            _ => "generic",
        }
    }
}

fn check_width(register_bits: u32, value_type: Type) -> Result<(), String> {
    let is_predicate = register_bits == 1;
    if register_bits >= value_type.bits && is_predicate == (value_type.class == Class::Predicate) {
        return Ok(());
    }
    let register_type = Type::of_register(register_bits).name;
    Err(format!("a .{register_type} register can't hold a .{} operand", value_type.name))
}
