//! Parses a template into declarations, labels and instructions. Names are not resolved here.

use super::Error;
use super::dispatch::find_lowering;
use super::lexer::{Token, tokenize};
use super::types::Type;

/// The largest `N` of `.reg .b32 name<N>`.
const MAX_REGISTER_COUNT: u64 = 256;
/// The most registers that a file may declare, which bounds the memory for `name<N>`.
const MAX_FILE_REGISTERS: usize = 1 << 18;
/// The most terms of a constant expression, which bounds its nesting in the C++ compiler.
const MAX_EXPRESSION_TERMS: usize = 128;
const BINARY_OPERATORS: [&str; 9] = ["+", "-", "*", "/", "<<", ">>", "&", "|", "^"];

/// The components of a vector register.
pub(super) const COMPONENTS: [&str; 4] = ["x", "y", "z", "w"];

#[derive(Debug)]
pub(super) enum Item<'a> {
    OpenScope,
    CloseScope,
    /// One register. A vector register `v` is declared as `v.x`, `v.y` and so on.
    Register {
        name: String,
        bits: u32,
    },
    Label(&'a str),
    Instruction(Syntax<'a>),
}

/// An instruction as it is written.
#[derive(Debug)]
pub(super) struct Syntax<'a> {
    pub guard: Option<Argument<'a>>,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub arguments: Vec<Argument<'a>>,
}

/// An operand as it is written.
#[derive(Debug)]
pub(super) enum Argument<'a> {
    /// An identifier or a placeholder, and the component or selector after its dot.
    Name(Token<'a>, Option<&'a str>),
    /// The tokens of a well-formed expression, or of one number.
    Expression(Vec<Token<'a>>),
    /// `!p`
    Not(Box<Self>),
    /// `p|q`
    Pair(Box<[Self; 2]>),
    /// `{a, b}`
    Vector(Vec<Self>),
    /// `[base + offset]`
    Address(Box<Self>, Vec<Token<'a>>),
}

/// Returns each item with its byte offset in `template`. Adds its registers to `register_count`.
pub(super) fn parse<'a>(
    template: &'a str,
    register_count: &mut usize,
) -> Result<Vec<(usize, Item<'a>)>, Error> {
    let mut parser = Parser { tokens: tokenize(template)?, ..Parser::default() };
    while let Some(&(offset, _)) = parser.tokens.get(parser.index) {
        parser.instruction = None;
        parser.parse_item(offset, register_count).map_err(|reason| match &parser.instruction {
            // An unsupported instruction may have operands of a syntax that this parser lacks.
            Some((opcode, modifiers)) => {
                let unsupported =
                    find_lowering(opcode, modifiers).err().filter(|_| *opcode != "bra");
                Error::in_instruction(offset, opcode, modifiers, unsupported.unwrap_or(reason))
            }
            None => Error::malformed(offset, reason),
        })?;
    }
    Ok(parser.items)
}

/// Parses an integer literal in any of PTX's bases.
pub(super) fn parse_integer(literal: &str) -> Option<u64> {
    let digits = literal.strip_suffix(['U', 'u']).unwrap_or(literal);
    match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
        [b'0', ..] => u64::from_str_radix(digits, 8),
        _ => digits.parse(),
    }
    .ok()
}

#[derive(Default)]
struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    index: usize,
    items: Vec<(usize, Item<'a>)>,
    /// The opcode and the modifiers of the current item, once they are parsed.
    instruction: Option<(&'a str, Vec<&'a str>)>,
}

impl<'a> Parser<'a> {
    fn peek(&self, distance: usize) -> Option<Token<'a>> {
        self.tokens.get(self.index + distance).map(|(_, token)| *token)
    }

    fn accept(&mut self, punctuation: &str) -> bool {
        let is_next = self.peek(0) == Some(Token::Punctuation(punctuation));
        self.index += usize::from(is_next);
        is_next
    }

    fn expect(&mut self, punctuation: &str) -> Result<(), String> {
        if self.accept(punctuation) { Ok(()) } else { self.fail(&format!("`{punctuation}`")) }
    }

    fn fail<T>(&self, expected: &str) -> Result<T, String> {
        let found = match self.peek(0) {
            None => "the end of the statement".into(),
            Some(Token::String) => "a string".into(),
            Some(Token::Modifier(text)) => format!("`.{text}`"),
            Some(Token::Placeholder(text)) => format!("`%{text}`"),
            Some(Token::Identifier(text) | Token::Number(text) | Token::Punctuation(text)) => {
                format!("`{text}`")
            }
        };
        Err(format!("expected {expected}, found {found}"))
    }

    fn accept_modifier(&mut self) -> Option<&'a str> {
        let Token::Modifier(modifier) = self.peek(0)? else { return None };
        self.index += 1;
        Some(modifier)
    }

    fn expect_identifier(&mut self, expected: &str) -> Result<&'a str, String> {
        let Some(Token::Identifier(name)) = self.peek(0) else { return self.fail(expected) };
        self.index += 1;
        Ok(name)
    }

    fn parse_item(&mut self, offset: usize, register_count: &mut usize) -> Result<(), String> {
        let item = if self.accept(";") {
            return Ok(());
        } else if self.accept("{") {
            Item::OpenScope
        } else if self.accept("}") {
            Item::CloseScope
        } else if let Some(directive) = self.accept_modifier() {
            match directive {
                "reg" => self.parse_registers(offset, register_count)?,
                "pragma" if self.peek(0) == Some(Token::String) => self.index += 1,
                _ => return Err(format!("the directive .{directive} is not supported")),
            }
            return self.expect(";");
        } else if self.peek(1) == Some(Token::Punctuation(":")) {
            let label = self.expect_identifier("a label")?;
            self.expect(":")?;
            Item::Label(label)
        } else {
            Item::Instruction(self.parse_instruction()?)
        };
        self.items.push((offset, item));
        Ok(())
    }

    fn parse_registers(&mut self, offset: usize, register_count: &mut usize) -> Result<(), String> {
        let modifiers: Vec<_> = std::iter::from_fn(|| self.accept_modifier()).collect();
        let (components, type_name) = match modifiers[..] {
            [name] => (&[][..], name),
            ["v2", name] => (&COMPONENTS[..2], name),
            ["v4", name] => (&COMPONENTS[..], name),
            _ => return Err(format!(".reg needs one type, found {modifiers:?}")),
        };
        let bits = Type::find(type_name)
            .ok_or_else(|| format!("registers of type .{type_name} are not supported"))?
            .bits;
        loop {
            let prefix = self.expect_identifier("a register name")?;
            if *register_count > MAX_FILE_REGISTERS {
                return Err(format!("the file declares more than {MAX_FILE_REGISTERS} registers"));
            }
            let mut names = vec![prefix.to_owned()];
            if self.accept("<") {
                let count = self.parse_register_count()?;
                names = (0..count).map(|index| format!("{prefix}{index}")).collect();
            }
            for name in names {
                let mut parts: Vec<_> =
                    components.iter().map(|component| format!("{name}.{component}")).collect();
                if parts.is_empty() {
                    parts.push(name);
                }
                *register_count += parts.len();
                self.items
                    .extend(parts.into_iter().map(|name| (offset, Item::Register { name, bits })));
            }
            if !self.accept(",") {
                return Ok(());
            }
        }
    }

    fn parse_register_count(&mut self) -> Result<u64, String> {
        let count = match self.peek(0) {
            Some(Token::Number(literal)) => parse_integer(literal),
            _ => None,
        };
        let Some(count) = count.filter(|&count| count <= MAX_REGISTER_COUNT) else {
            return self.fail(&format!("a register count of at most {MAX_REGISTER_COUNT}"));
        };
        self.index += 1;
        self.expect(">")?;
        Ok(count)
    }

    fn parse_instruction(&mut self) -> Result<Syntax<'a>, String> {
        let guard = if self.accept("@") { Some(self.parse_scalar()?) } else { None };
        let opcode = self.expect_identifier("an opcode")?;
        let modifiers = Vec::from_iter(std::iter::from_fn(|| self.accept_modifier()));
        self.instruction = Some((opcode, modifiers.clone()));
        let arguments =
            if self.accept(";") { Vec::new() } else { self.parse_list(Self::parse_argument, ";")? };
        Ok(Syntax { guard, opcode, modifiers, arguments })
    }

    fn parse_list(
        &mut self,
        parse_element: fn(&mut Self) -> Result<Argument<'a>, String>,
        terminator: &str,
    ) -> Result<Vec<Argument<'a>>, String> {
        let mut elements = vec![parse_element(self)?];
        while self.accept(",") {
            elements.push(parse_element(self)?);
        }
        self.expect(terminator)?;
        Ok(elements)
    }

    fn parse_argument(&mut self) -> Result<Argument<'a>, String> {
        if self.accept("{") {
            return Ok(Argument::Vector(self.parse_list(Self::parse_scalar, "}")?));
        }
        if self.accept("[") {
            let base = self.parse_name().or_else(|_| self.parse_scalar())?;
            let has_offset = matches!(self.peek(0), Some(Token::Punctuation("+" | "-")));
            let offset = if has_offset { self.parse_expression()? } else { Vec::new() };
            self.expect("]")?;
            return Ok(Argument::Address(Box::new(base), offset));
        }
        let first = self.parse_scalar()?;
        if self.accept("|") {
            return Ok(Argument::Pair(Box::new([first, self.parse_name()?])));
        }
        Ok(first)
    }

    fn parse_scalar(&mut self) -> Result<Argument<'a>, String> {
        if self.accept("!") {
            return Ok(Argument::Not(Box::new(self.parse_name()?)));
        }
        let starts_expression = matches!(self.peek(1), Some(Token::Punctuation(operator))
            if operator != "|" && BINARY_OPERATORS.contains(&operator));
        match self.peek(0) {
            Some(Token::Identifier(_) | Token::Placeholder(_)) if !starts_expression => {
                self.parse_name()
            }
            _ => self.parse_expression().map(Argument::Expression),
        }
    }

    fn parse_name(&mut self) -> Result<Argument<'a>, String> {
        let Some(name @ (Token::Identifier(_) | Token::Placeholder(_))) = self.peek(0) else {
            return self.fail("a register");
        };
        self.index += 1;
        Ok(Argument::Name(name, self.accept_modifier()))
    }

    /// Checks only the grammar, since PTX's operators have the precedence of C++'s.
    fn parse_expression(&mut self) -> Result<Vec<Token<'a>>, String> {
        let start = self.index;
        let mut depth = 0;
        let mut needs_value = true;
        while self.index - start < MAX_EXPRESSION_TERMS {
            match (needs_value, self.peek(0)) {
                (true, Some(Token::Punctuation("+" | "-" | "~"))) => {}
                (true, Some(Token::Punctuation("("))) => depth += 1,
                (true, Some(Token::Number(_) | Token::Placeholder(_) | Token::Identifier(_))) => {
                    needs_value = false;
                }
                (true, _) => return self.fail("an operand"),
                (false, Some(Token::Punctuation(")"))) if depth > 0 => depth -= 1,
                (false, Some(Token::Punctuation(text))) if BINARY_OPERATORS.contains(&text) => {
                    needs_value = true;
                }
                (false, _) if depth > 0 => return self.fail("`)`"),
                (false, _) => {
                    return Ok(self.tokens[start..self.index].iter().map(|pair| pair.1).collect());
                }
            }
            self.index += 1;
        }
        Err(format!("a constant expression has more than {MAX_EXPRESSION_TERMS} tokens"))
    }
}
