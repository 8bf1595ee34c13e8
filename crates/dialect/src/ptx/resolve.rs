//! Resolves the names and literals in an instruction's arguments.

use std::collections::BTreeSet;

use super::constraints::Binding;
use super::dispatch::WARP_HEADER;
use super::lexer::Token;
use super::operand::Operand;
use super::parser::{Argument, COMPONENTS, parse_integer};
use super::registers::Registers;
use super::types::Type;
use super::{Constraint, special};

/// Resolves the arguments of one statement.
pub(super) struct Resolver<'a> {
    pub registers: &'a Registers,
    pub constraints: &'a [Constraint],
    pub bindings: &'a [Binding],
    pub statement: usize,
    /// The index of the current item.
    pub item: usize,
    /// The registers that the arguments so far refer to.
    pub used: BTreeSet<usize>,
    pub headers: BTreeSet<&'static str>,
}

/// Returns the name of a declared register's C++ variable.
pub(super) fn name_variable(register: usize) -> String {
    format!("__ptx_register{register}")
}

impl Resolver<'_> {
    pub fn resolve(&mut self, argument: &Argument<'_>) -> Result<Operand, String> {
        Ok(match argument {
            Argument::Name(Token::Identifier("_"), None) => Operand::Sink,
            Argument::Name(Token::Identifier(name), suffix) if *name != "WARP_SZ" => {
                self.resolve_identifier(name, *suffix)?
            }
            Argument::Name(Token::Placeholder(key), suffix) => {
                select(self.resolve_placeholder(key)?, *suffix)
            }
            Argument::Name(token, _) => self.resolve_expression(&[*token])?,
            Argument::Expression(tokens) => self.resolve_expression(tokens)?,
            Argument::Not(predicate) => Operand::Not(Box::new(self.resolve(predicate)?)),
            Argument::Pair(pair) => {
                Operand::Pair(Box::new([self.resolve(&pair[0])?, self.resolve(&pair[1])?]))
            }
            Argument::Vector(elements) => Operand::Vector(
                elements.iter().map(|element| self.resolve(element)).collect::<Result<_, _>>()?,
            ),
            Argument::Address(base, offset) => {
                let offset = format!("0 {}", self.translate_expression(offset)?);
                Operand::Address(Box::new(self.resolve(base)?), offset)
            }
        })
    }

    fn resolve_placeholder(&self, key: &str) -> Result<Operand, String> {
        let is_named = |constraint: &Constraint| constraint.name.as_deref() == Some(key);
        let index = key.parse().ok().or_else(|| self.constraints.iter().position(is_named));
        let binding = index.and_then(|index| self.bindings.get(index));
        binding.map(|binding| binding.operand.clone()).ok_or_else(|| {
            format!("%{key} is not among the statement's {} operands", self.bindings.len())
        })
    }

    fn resolve_identifier(&mut self, name: &str, suffix: Option<&str>) -> Result<Operand, String> {
        if let Some(register) = self.find_register(name)? {
            return Ok(select(register, suffix));
        }
        let mut elements = Vec::new();
        for component in COMPONENTS.iter().filter(|&&each| suffix.is_none_or(|one| one == each)) {
            elements.extend(self.find_register(&format!("{name}.{component}"))?);
        }
        if elements.len() > 1 {
            return Ok(Operand::Vector(elements));
        }
        if let Some(element) = elements.pop() {
            return Ok(element);
        }
        let special = special::find_register(name, suffix).ok_or_else(|| {
            format!("{name} is neither a declared register nor a supported special register")
        })?;
        self.headers.insert(WARP_HEADER);
        Ok(Operand::Integer(special))
    }

    fn find_register(&mut self, name: &str) -> Result<Option<Operand>, String> {
        let register = self.registers.find(self.statement, self.item, name)?;
        self.used.extend(register);
        Ok(register.map(|register| Operand::Register {
            variable: name_variable(register),
            bits: self.registers.all[register].bits,
        }))
    }

    fn resolve_expression(&self, tokens: &[Token<'_>]) -> Result<Operand, String> {
        let float = match tokens {
            [Token::Number(literal)] => parse_float(literal),
            [Token::Punctuation("-"), Token::Number(literal)] => parse_float(literal)
                .map(|(bits, literal_type)| (bits ^ 1 << (literal_type.bits - 1), literal_type)),
            _ => None,
        };
        match float {
            Some((bits, literal_type)) => Ok(Operand::Float(bits, literal_type)),
            None => Ok(Operand::Integer(format!("({})", self.translate_expression(tokens)?))),
        }
    }

    fn translate_expression(&self, tokens: &[Token<'_>]) -> Result<String, String> {
        let terms = tokens.iter().map(|token| match *token {
            Token::Punctuation(operator) => Ok(operator.to_owned()),
            Token::Identifier("WARP_SZ") => Ok("32ll".to_owned()),
            Token::Number(literal) => match parse_integer(literal) {
                Some(value) if literal.ends_with('U') || value > i64::MAX as u64 => {
                    Ok(format!("{value}ull"))
                }
                Some(value) => Ok(format!("{value}ll")),
                None => Err(format!("{literal} is not a 64-bit integer")),
            },
            Token::Placeholder(key) => match self.resolve_placeholder(key)? {
                Operand::Integer(value) => Ok(value),
                _ => {
                    Err(format!("%{key} is in a constant expression, but is not an \"n\" operand"))
                }
            },
            Token::Identifier(name) | Token::Modifier(name) => {
                Err(format!("{name} is in a constant expression, but is not a constant"))
            }
            Token::String => Err("a string is not a constant".to_owned()),
        });
        Ok(terms.collect::<Result<Vec<_>, _>>()?.join(" "))
    }
}

fn select(operand: Operand, selector: Option<&str>) -> Operand {
    match selector {
        Some(selector) => Operand::Selection(Box::new(operand), selector.to_owned()),
        None => operand,
    }
}

/// Returns the bits and the type of `0f3F800000`, `0d3FF0000000000000` or `1.0`.
fn parse_float(literal: &str) -> Option<(u64, Type)> {
    let parse_bits = || u64::from_str_radix(&literal[2..], 16).ok();
    match (literal.as_bytes(), literal.len()) {
        ([b'0', b'f' | b'F', ..], 10) => Some((parse_bits()?, Type::F32)),
        ([b'0', b'd' | b'D', ..], 18) => Some((parse_bits()?, Type::F64)),
        _ if !literal.contains(['.', 'e', 'E']) => None,
        _ => Some((literal.parse::<f64>().ok()?.to_bits(), Type::F64)),
    }
}
