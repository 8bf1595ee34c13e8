//! The expressions of `#if`.

use super::expand::{BUILT_IN_MACROS, MacroOrigin};
use super::{Preprocessor, Result};
use crate::Language;
use crate::headers::{self, matches_any};
use crate::lexer::{Location, Token, TokenKind, get_source_text, is_one_of};

/// From the lowest precedence to the highest.
const BINARY_OPERATORS: [&str; 10] = [
    "|| or",
    "&& and",
    "| bitor",
    "^ xor",
    "& bitand",
    "== != not_eq",
    "< > <= >=",
    "<< >>",
    "+ -",
    "* / %",
];

const FEATURE_TESTS: &str =
    "__has_include __has_include_next __has_builtin __has_attribute __has_cpp_attribute";

/// GCC 13, which preprocesses for nvcc, lacks these.
const CLANG_FEATURE_TESTS: &str = "__has_feature __has_extension __has_warning";

/// What both GCC and Clang have.
const BUILTINS: &str = "__builtin_bit_cast __builtin_expect __builtin_assume_aligned \
    __builtin_unreachable __builtin_trap __builtin_is_constant_evaluated __builtin_constant_p \
    __builtin_addressof __builtin_offsetof __builtin_memcpy __builtin_memset __builtin_clz* \
    __builtin_ctz* __builtin_ffs* __builtin_popcount* __builtin_parity* __builtin_bswap* \
    __builtin_add_overflow __builtin_sub_overflow __builtin_mul_overflow";
const ATTRIBUTES: &str = "aligned always_inline artificial cold const constructor deprecated \
    fallthrough flatten format hot malloc may_alias mode noinline nonnull noreturn nothrow packed pure \
    returns_nonnull section unused used vector_size visibility warn_unused_result weak";
const CLANG_ATTRIBUTES: &str = "address_space ext_vector_type amdgpu_* convergent nodebug";

/// The standard attributes, by the value of `__has_cpp_attribute`.
const STANDARD_ATTRIBUTES: [(&str, u32); 5] = [
    ("noreturn", 200809),
    ("deprecated", 201309),
    ("fallthrough maybe_unused", 201603),
    ("likely unlikely no_unique_address", 201803),
    ("nodiscard", 201907),
];

const MAX_DEPTH: usize = 512;

impl Preprocessor<'_> {
    pub(super) fn evaluate(&mut self, tokens: &[Token], location: Location) -> Result<bool> {
        let expanded = self.expand_all(tokens, true)?;
        let mut parser = Parser { remaining: &expanded, depth: 0 };
        let cause = match parser.parse_conditional().filter(|_| parser.remaining.is_empty()) {
            Some(value) if value.is_defined => return Ok(value.is_true()),
            Some(_) => "division by zero in",
            None => "cannot evaluate",
        };
        Err(self.make_error(location, format_args!("{cause} #if {}", get_source_text(tokens))))
    }

    pub(super) fn is_defined(&mut self, name: &Token) -> bool {
        self.record_test(name);
        self.macros.contains_key(&name.text)
            || is_one_of(&name.text, BUILT_IN_MACROS)
            || self.is_feature_test(name)
    }

    fn is_hipcc(&self) -> bool {
        self.settings.language == Language::Hip
            && self.settings.platform.get_amd_processor().is_some()
    }

    fn is_feature_test(&self, name: &Token) -> bool {
        is_one_of(&name.text, FEATURE_TESTS)
            || self.is_hipcc() && is_one_of(&name.text, CLANG_FEATURE_TESTS)
    }

    fn record_test(&mut self, name: &Token) {
        if self.stack.last().is_some_and(|file| file.origin.is_built_in()) {
            return;
        }
        self.condition_names.push(name.text.clone());
        let definition = self.macros.get(&name.text);
        if let Some(definition) = definition.filter(|found| found.origin != MacroOrigin::User) {
            self.output.tested_macros.insert(name.text.clone(), get_source_text(&definition.body));
        }
    }

    /// The value, if `name` is `defined` or a feature test such as `__has_include`.
    pub(super) fn evaluate_operator(&mut self, name: &Token) -> Result<Option<u32>> {
        if !name.is("defined")
            && (self.macros.contains_key(&name.text) || !self.is_feature_test(name))
        {
            self.record_test(name);
            return Ok(None);
        }
        let operand = self.read_operand(name.location)?;
        let Some(last) = operand.last() else {
            return Err(
                self.make_error(name.location, format_args!("{} needs an operand", name.text))
            );
        };
        let is_hipcc = self.is_hipcc();
        let is_attribute = |attribute: &str| {
            is_one_of(attribute, ATTRIBUTES) || is_hipcc && matches_any(attribute, CLANG_ATTRIBUTES)
        };
        let attribute = last.text.trim_matches('_');
        let is_present = match &*name.text {
            "defined" => self.is_defined(last),
            "__has_include" | "__has_include_next" => {
                let header = self.parse_header_name(&operand, name.location)?;
                // The dialect has HIP's headers for a CUDA file too, where nvcc does not.
                let is_hidden =
                    self.settings.language == Language::Cuda && header.name.starts_with("hip/");
                !is_hidden && self.find_header(&header, name.is("__has_include_next")).is_some()
                    || headers::is_standard(&header.name)
            }
            // Of AMD's intrinsics, these are known to exist. hipRTC answers for the rest.
            "__has_builtin" => {
                self.condition_names.push(last.text.clone());
                matches_any(&last.text, BUILTINS)
                    || self.is_hipcc() && headers::is_emulated(&last.text)
            }
            "__has_attribute" => is_attribute(attribute),
            "__has_cpp_attribute" if operand.len() > 1 => is_attribute(attribute),
            "__has_cpp_attribute" => {
                let found =
                    STANDARD_ATTRIBUTES.iter().find(|(names, _)| is_one_of(attribute, names));
                return Ok(Some(found.map_or(0, |(_, version)| *version)));
            }
            _ => attribute.starts_with("cxx_") && !is_one_of(attribute, "cxx_exceptions cxx_rtti"),
        };
        Ok(Some(is_present.into()))
    }
}

/// An `intmax_t` or a `uintmax_t`.
#[derive(Clone, Copy)]
struct Value {
    bits: i64,
    is_unsigned: bool,
    /// False if it depends on a division by zero.
    is_defined: bool,
}

impl Value {
    fn new(bits: i64, is_unsigned: bool) -> Self {
        Self { bits, is_unsigned, is_defined: true }
    }

    fn is_true(self) -> bool {
        self.bits != 0
    }

    fn apply(self, operator: &str, other: Self) -> Self {
        let is_shift = matches!(operator, "<<" | ">>");
        let is_unsigned = self.is_unsigned || other.is_unsigned && !is_shift;
        let widen = |value: Self| {
            if is_unsigned { i128::from(value.bits as u64) } else { value.bits.into() }
        };
        let left = widen(self);
        let right = widen(other);
        let boolean = |truth: bool| Self::new(truth.into(), false);
        let number = |bits: i128| Self::new(bits as i64, is_unsigned);
        let result = match operator {
            "||" | "or" if left != 0 => {
                return Self { is_defined: self.is_defined, ..boolean(true) };
            }
            "&&" | "and" if left == 0 => {
                return Self { is_defined: self.is_defined, ..boolean(false) };
            }
            "||" | "or" | "&&" | "and" => boolean(right != 0),
            "==" => boolean(left == right),
            "!=" | "not_eq" => boolean(left != right),
            "<" => boolean(left < right),
            ">" => boolean(left > right),
            "<=" => boolean(left <= right),
            ">=" => boolean(left >= right),
            "|" | "bitor" => number(left | right),
            "^" | "xor" => number(left ^ right),
            "&" | "bitand" => number(left & right),
            "<<" => number(left.unbounded_shl(right as u32)),
            ">>" => number(left.unbounded_shr(right as u32)),
            "+" => number(left + right),
            "-" => number(left - right),
            "*" => number(left.wrapping_mul(right)),
            _ if right == 0 => return Self { is_defined: false, ..number(0) },
            "/" => number(left / right),
            _ => number(left % right),
        };
        Self { is_defined: self.is_defined && other.is_defined, ..result }
    }
}

struct Parser<'a> {
    remaining: &'a [Token],
    depth: usize,
}

impl<'a> Parser<'a> {
    fn take_one_of(&mut self, choices: &str) -> Option<&'a str> {
        self.remaining.first().filter(|token| is_one_of(&token.text, choices))?;
        self.remaining.split_off_first().map(|token| &*token.text)
    }

    fn parse_nested(&mut self, parse: fn(&mut Self) -> Option<Value>) -> Option<Value> {
        self.depth += 1;
        let value = (self.depth < MAX_DEPTH)
            .then(|| stacker::maybe_grow(64 << 10, 1 << 20, || parse(self)))?;
        self.depth -= 1;
        value
    }

    fn parse_conditional(&mut self) -> Option<Value> {
        let condition = self.parse_binary(0)?;
        if self.take_one_of("?").is_none() {
            return Some(condition);
        }
        let first = self.parse_nested(Self::parse_conditional)?;
        self.take_one_of(":")?;
        let second = self.parse_nested(Self::parse_conditional)?;
        let selected = if condition.is_true() { first } else { second };
        Some(Value {
            bits: selected.bits,
            is_unsigned: first.is_unsigned || second.is_unsigned,
            is_defined: condition.is_defined && selected.is_defined,
        })
    }

    fn parse_binary(&mut self, level: usize) -> Option<Value> {
        let Some(operators) = BINARY_OPERATORS.get(level) else { return self.parse_unary() };
        let mut value = self.parse_binary(level + 1)?;
        while let Some(operator) = self.take_one_of(operators) {
            value = value.apply(operator, self.parse_binary(level + 1)?);
        }
        Some(value)
    }

    fn parse_unary(&mut self) -> Option<Value> {
        let token = self.remaining.split_off_first()?;
        let zero = Value::new(0, false);
        Some(match (&*token.text, token.kind) {
            ("(", _) => self
                .parse_nested(Self::parse_conditional)
                .filter(|_| self.take_one_of(")").is_some())?,
            (sign @ ("+" | "-"), _) => zero.apply(sign, self.parse_nested(Self::parse_unary)?),
            ("~" | "compl", _) => {
                Value::new(-1, false).apply("^", self.parse_nested(Self::parse_unary)?)
            }
            ("!" | "not", _) => zero.apply("==", self.parse_nested(Self::parse_unary)?),
            (word, TokenKind::Word) => Value::new((word == "true").into(), false),
            (text, TokenKind::Number) => {
                let bits = parse_integer(text)? as i64;
                Value::new(bits, text.contains(['u', 'U']) || bits < 0)
            }
            (text, _) => Value::new(parse_character(text)?, false),
        })
    }
}

fn parse_character(literal: &str) -> Option<i64> {
    let (prefix, contents) = literal.strip_suffix('\'')?.split_once('\'')?;
    let code = match contents.as_bytes() {
        [byte] => u32::from(*byte),
        [b'\\', b'x', ..] => u32::from_str_radix(&contents[2..], 16).ok()?,
        [b'\\', b'0'..=b'7', ..] => u32::from_str_radix(&contents[1..], 8).ok()?,
        [b'\\', letter] => {
            let index = b"abtnvfr".iter().position(|escape| escape == letter);
            index.map_or(u32::from(*letter), |index| 7 + index as u32)
        }
        _ => return None,
    };
    Some(if prefix.is_empty() { (code as i8).into() } else { code.into() })
}

pub(crate) fn parse_integer(literal: &str) -> Option<u64> {
    let literal = literal.to_ascii_lowercase().replace('\'', "");
    let digits = literal.trim_end_matches(['u', 'l', 'z']);
    let (digits, radix) = match digits.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok()
}
