//! Assigns types to an [`Expr`], and turns it into the macros that `expression.h` takes.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrayvec::ArrayVec;

use crate::basics::expression::{
    MAX_EXPRESSION_NODES, Node, NodeKind, Number, Signature, check_input_index,
};
use crate::basics::{DType, Expr, Result, ensure, error};
use crate::operations::builtin::Macro;

/// The type of a value in a kernel. A number is an integer, an f32 or an f64.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Type {
    Bool,
    Number(DType),
}

/// Each instruction defines one value, which later ones name by its index.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Instruction {
    Input(usize),
    /// The index of a constant among the kernel's arguments.
    Constant(usize, DType),
    /// The bits of a value.
    Literal(u64, DType),
    Convert(usize, DType),
    Call {
        name: &'static str,
        has_f32_suffix: bool,
        operands: ArrayVec<usize, 3>,
    },
}

/// An expression without the values of its constants. It is part of a kernel's cache key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Code {
    instructions: Vec<Instruction>,
    result: usize,
}

/// An expression that is ready to be launched.
pub(crate) struct Program {
    code: Code,
    /// The type of the result: an integer, f32 or f64.
    pub(crate) dtype: DType,
    /// `Constants` in `expression.h`.
    pub(crate) constants: Vec<u32>,
    has_narrow_output: bool,
}

/// The result of a node.
#[derive(Clone, Copy)]
enum Value {
    /// It has no type until it is used.
    Number { number: Number, is_literal: bool },
    /// A weak value is computed from constants alone, and takes the other operand's type.
    Computed { index: usize, value_type: Type, is_weak: bool },
}

struct Builder<'a> {
    input_types: &'a [DType],
    instructions: Vec<Instruction>,
    constants: Vec<u32>,
    visited: Vec<(*const Node, Value)>,
}

impl Program {
    /// Compiles `expression` for inputs of these types, and a kernel whose output has `output_type`.
    pub(crate) fn new(
        expression: &Expr,
        input_types: &[DType],
        output_type: DType,
    ) -> Result<Self> {
        let mut builder = Builder {
            input_types,
            instructions: Vec::with_capacity(16),
            constants: Vec::new(),
            visited: Vec::with_capacity(16),
        };
        let value = builder.add_node(expression)?;
        let dtype = match value.get_type() {
            Type::Bool if output_type.is_float() => DType::F32,
            Type::Bool => DType::U8,
            Type::Number(dtype) => dtype,
        };
        let result = builder.convert(value, Type::Number(dtype))?;
        let Builder { instructions, mut constants, .. } = builder;
        // C++ has no empty arrays.
        constants.resize(constants.len().max(2), 0);
        let has_narrow_output = get_compute_type(output_type) != output_type;
        Ok(Self { code: Code { instructions, result }, dtype, constants, has_narrow_output })
    }

    pub(crate) fn get_macros(&self) -> [(&'static str, Macro); 4] {
        [
            ("EXPRESSION", Macro::Code(self.code.clone())),
            ("VALUE_TYPE", self.dtype.into()),
            ("CONSTANT_WORDS", self.constants.len().into()),
            ("HAS_NARROW_OUTPUT", self.has_narrow_output.into()),
        ]
    }

    pub(crate) fn uses_fp8(&self) -> bool {
        let is_fp8 = |instruction: &_| matches!(instruction, Instruction::Convert(_, dtype) if dtype.is_fp8());
        self.code.instructions.iter().any(is_fp8)
    }
}

impl Value {
    fn get_type(self) -> Type {
        match self {
            Self::Computed { value_type, .. } => value_type,
            Self::Number { number: Number::Float(_), .. } => Type::Number(DType::F64),
            Self::Number { number: Number::Integer(integer), .. } => {
                Type::Number(if integer > i64::MAX.into() { DType::U64 } else { DType::I64 })
            }
        }
    }

    fn is_weak(self) -> bool {
        !matches!(self, Self::Computed { is_weak: false, .. })
    }
}

impl Type {
    fn is_float(self) -> bool {
        matches!(self, Self::Number(dtype) if dtype.is_float())
    }

    /// The smallest float type that NumPy takes to hold this one.
    fn to_float(self) -> Self {
        match self {
            Self::Number(dtype) if dtype.is_float() => self,
            Self::Number(dtype) if dtype.size() > 2 => Self::Number(DType::F64),
            _ => Self::Number(DType::F32),
        }
    }

    fn promote(self, other: Self) -> Result<Self> {
        let (Self::Number(first), Self::Number(second)) = (self, other) else {
            return Ok(if self == Self::Bool { other } else { self });
        };
        if first.is_float() != second.is_float() {
            return self.to_float().promote(other.to_float());
        }
        let wider = if first.size() >= second.size() { first } else { second };
        if first.is_unsigned() == second.is_unsigned() {
            return Ok(Self::Number(wider));
        }
        let [unsigned, signed] =
            if first.is_unsigned() { [first, second] } else { [second, first] };
        let candidates = [DType::I16, DType::I32, DType::I64].into_iter();
        let mut fitting = candidates
            .filter(|dtype| dtype.size() > unsigned.size() && dtype.size() >= signed.size());
        fitting.next().map(Self::Number).ok_or_else(|| {
            error!(Unsupported, "no type holds both {first} and {second}: cast one of them")
        })
    }
}

fn get_compute_type(dtype: DType) -> DType {
    if dtype.is_computed_in_f32() { DType::F32 } else { dtype }
}

fn find_common_type(values: &[Value]) -> Result<Type> {
    let promote_all = |is_weak: bool| {
        let types = values.iter().filter(|value| value.is_weak() == is_weak);
        types.map(|value| value.get_type()).try_fold(Type::Bool, Type::promote)
    };
    if values.iter().all(|value| value.is_weak()) {
        return promote_all(true);
    }
    let strong = promote_all(false)?;
    let mut weak_types =
        values.iter().filter(|value| value.is_weak()).map(|value| value.get_type());
    Ok(if weak_types.clone().any(Type::is_float) {
        strong.to_float()
    } else if strong == Type::Bool && weak_types.any(|weak_type| weak_type != Type::Bool) {
        Type::Number(DType::I64)
    } else {
        strong
    })
}

/// The bits of `number` as a `dtype`, which is an integer only if `number` is one.
fn encode_number(number: Number, dtype: DType) -> Result<u64> {
    Ok(match (number, dtype) {
        (Number::Float(value), DType::F32) => (value as f32).to_bits().into(),
        (Number::Float(value), _) => value.to_bits(),
        (Number::Integer(value), DType::F32) => (value as f32).to_bits().into(),
        (Number::Integer(value), DType::F64) => (value as f64).to_bits(),
        (Number::Integer(value), _) => {
            let count = 1i128 << (8 * dtype.size());
            let lowest = if dtype.is_unsigned() { 0 } else { -count / 2 };
            ensure!(
                (lowest..lowest + count).contains(&value),
                InvalidArgument,
                "the constant {value} does not fit in {dtype}: cast the other operand"
            );
            value as u64
        }
    })
}

impl Builder<'_> {
    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    fn add_node(&mut self, expression: &Expr) -> Result<Value> {
        let address = Arc::as_ptr(&expression.0);
        if let Some((_, value)) = self.visited.iter().find(|(visited, _)| *visited == address) {
            return Ok(*value);
        }
        let Node { kind, operands, .. } = &*expression.0;
        let operands = operands.iter().map(|operand| self.add_node(operand));
        let operands = operands.collect::<Result<ArrayVec<_, 3>>>()?;
        let create_value = |index, dtype| Value::Computed {
            index,
            value_type: Type::Number(get_compute_type(dtype)),
            is_weak: false,
        };
        let value = match *kind {
            _ if self.visited.len() == MAX_EXPRESSION_NODES => None,
            NodeKind::TooDeep => None,
            NodeKind::Constant(number) => Some(Value::Number { number, is_literal: false }),
            NodeKind::Literal(number) => Some(Value::Number { number, is_literal: true }),
            NodeKind::Input(index) => {
                check_input_index(index, self.input_types.len())?;
                Some(create_value(self.push(Instruction::Input(index)), self.input_types[index]))
            }
            NodeKind::Cast(dtype) => {
                let operand = self.convert(operands[0], operands[0].get_type())?;
                Some(create_value(self.push(Instruction::Convert(operand, dtype)), dtype))
            }
            NodeKind::Call(name, signature) => Some(self.add_call(name, signature, &operands)?),
        };
        let value = value.ok_or_else(|| {
            error!(
                LimitExceeded,
                "the expression has more than {MAX_EXPRESSION_NODES} inputs, constants and functions"
            )
        })?;
        self.visited.push((address, value));
        Ok(value)
    }

    fn add_call(
        &mut self,
        name: &'static str,
        signature: Signature,
        all: &[Value],
    ) -> Result<Value> {
        let (conditions, values) = all.split_at(usize::from(signature == Signature::Select));
        let common = find_common_type(values)?;
        let operand_type = match signature {
            Signature::Rounding if !common.is_float() => return Ok(values[0]),
            Signature::Float => common.to_float(),
            Signature::Integer | Signature::Bitwise if common.is_float() => {
                return Err(error!(
                    Unsupported,
                    "{name} takes integers, but an operand is a float"
                ));
            }
            Signature::Numeric | Signature::Integer if common == Type::Bool => {
                Type::Number(DType::I32)
            }
            _ => common,
        };
        let mut operands = ArrayVec::new();
        for condition in conditions {
            operands.push(self.convert(*condition, condition.get_type())?);
        }
        for value in values {
            operands.push(self.convert(*value, operand_type)?);
        }
        let has_f32_suffix = matches!(signature, Signature::Float | Signature::Rounding)
            && operand_type == Type::Number(DType::F32);
        Ok(Value::Computed {
            index: self.push(Instruction::Call { name, has_f32_suffix, operands }),
            value_type: if signature == Signature::Comparison { Type::Bool } else { operand_type },
            is_weak: values.iter().all(|value| value.is_weak()),
        })
    }

    /// Returns the index of `value` as a `target`, which is a boolean only if `value` is one.
    fn convert(&mut self, value: Value, target: Type) -> Result<usize> {
        let instruction = match (value, target) {
            (Value::Computed { index, value_type, .. }, _) if value_type == target => {
                return Ok(index);
            }
            (_, Type::Bool) => unreachable!("no number is promoted to a boolean"),
            (Value::Computed { index, .. }, Type::Number(dtype)) => {
                Instruction::Convert(index, dtype)
            }
            (Value::Number { number, is_literal: true }, Type::Number(dtype)) => {
                Instruction::Literal(encode_number(number, dtype)?, dtype)
            }
            (Value::Number { number, .. }, Type::Number(dtype)) => {
                let bits = encode_number(number, dtype)?;
                self.constants.extend([bits as u32, (bits >> 32) as u32]);
                Instruction::Constant(self.constants.len() - 2, dtype)
            }
        };
        Ok(self.push(instruction))
    }
}

/// The body of `evaluate` in `expression.h`, on one line.
impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, instruction) in self.instructions.iter().enumerate() {
            write!(f, "auto v{index} = ")?;
            match instruction {
                Instruction::Input(input) => write!(f, "get_input<{input}>(element)"),
                Instruction::Constant(word, dtype) => write!(f, "constants.get<{dtype}>({word})"),
                Instruction::Literal(bits, DType::F32) => {
                    write!(f, "{:?}f", f32::from_bits(*bits as u32))
                }
                Instruction::Literal(bits, DType::F64) => write!(f, "{:?}", f64::from_bits(*bits)),
                Instruction::Literal(bits, dtype) => write!(f, "{dtype}({bits}ull)"),
                Instruction::Convert(operand, dtype) => write!(f, "cast_to<{dtype}>(v{operand})"),
                Instruction::Call { name, has_f32_suffix, operands } => {
                    let operands = Vec::from_iter(operands.iter().map(|index| format!("v{index}")));
                    let suffix = if *has_f32_suffix { "f" } else { "" };
                    write!(f, "{name}{suffix}({})", operands.join(", "))
                }
            }?;
            f.write_char(';')?;
        }
        write!(f, "return v{};", self.result)
    }
}
