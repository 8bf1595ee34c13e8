//! Lowers inline PTX to C++ on the headers of `include/corral/ptx`, for AMD and the mock.
//!
//! Strings go in and come out, so nothing here depends on how a C++ file is represented.

mod compare;
mod constraints;
mod control;
mod convert;
mod dispatch;
mod float;
mod instruction;
mod integer;
mod lexer;
mod matrix;
mod memory;
mod operand;
mod parser;
mod registers;
mod resolve;
mod special;
mod statement;
mod types;
mod video;
mod warp;

use std::collections::BTreeSet;
use std::ops::Range;

use registers::Registers;
use types::Type;

/// An asm statement.
#[derive(Debug, Default)]
pub(crate) struct Statement {
    /// The PTX, with C++'s escape sequences decoded.
    pub template: String,
    /// Those of the outputs, then those of the inputs.
    pub constraints: Vec<Constraint>,
    pub clobbers_memory: bool,
    /// Identifies the innermost function or lambda around it.
    pub function: usize,
    /// From its own position to the end of the scope of a C++ variable declared there. It is empty
    /// where no declaration can precede the statement.
    pub scope: Range<usize>,
}

/// `[name] "text"`, before an operand expression.
#[derive(Debug)]
pub(crate) struct Constraint {
    pub name: Option<String>,
    pub text: String,
    pub is_output: bool,
}

/// The C++ for a [`Statement`].
#[derive(Debug)]
pub(crate) struct Lowered {
    /// Declarations that later statements need. They precede this one, even if it is refused.
    pub declarations: String,
    pub replacement: Result<Replacement, Error>,
}

/// One C++ statement, without its semicolon.
#[derive(Debug)]
pub(crate) struct Replacement {
    /// The text before, between and after the parenthesized operand expressions.
    pub pieces: Vec<String>,
    /// The paths of the headers that the text needs.
    pub headers: BTreeSet<&'static str>,
}

/// Why a statement is refused.
#[derive(Clone, Debug)]
pub(crate) struct Error {
    /// The byte offset in the template.
    pub offset: usize,
    /// The opcode and modifiers, if the error is in an instruction.
    pub instruction: Option<String>,
    pub reason: String,
}

impl Error {
    fn malformed(offset: usize, reason: String) -> Self {
        Self { offset, instruction: None, reason }
    }

    fn in_instruction(offset: usize, opcode: &str, modifiers: &[&str], reason: String) -> Self {
        Self { offset, instruction: Some([&[opcode], modifiers].concat().join(".")), reason }
    }
}

/// Lowers all the statements of a file, given in source order, since they may share registers.
pub(crate) fn lower(statements: &[Statement]) -> Vec<Lowered> {
    let mut register_count = 0;
    let parsed = statements.iter().map(|each| parser::parse(&each.template, &mut register_count));
    let parsed: Vec<_> = parsed.collect();
    let items: Vec<_> = parsed.iter().map(|items| items.as_deref().unwrap_or_default()).collect();
    let registers = Registers::bind(statements, &items);
    let declare = |register: usize| {
        let register_type = Type::of_register(registers.all[register].bits);
        // An initializer would make a jump past the declaration ill-formed.
        format!("{register_type} {}; ", resolve::name_variable(register))
    };
    let lowered = parsed.iter().enumerate().map(|(index, items)| Lowered {
        declarations: registers.list_block_variables(index).map(declare).collect(),
        replacement: match items {
            Ok(items) => statement::lower(&statements[index], index, items, &registers),
            Err(error) => Err(error.clone()),
        },
    });
    lowered.collect()
}

/// The header that [`Lowered::declarations`] need.
pub(crate) const BASE_HEADER: &str = "corral/ptx/base.h";
