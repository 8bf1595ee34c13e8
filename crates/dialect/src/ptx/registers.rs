//! Binds register names to their `.reg` declarations, which may be in other statements.
//!
//! nvcc pastes all of a function's statements into one PTX function, so a declaration and its
//! `{ }` scope outlive their statement, and an inlined callee can name its caller's registers.

use std::collections::HashMap;

use super::Statement;
use super::lexer::Token;
use super::parser::{Argument, COMPONENTS, Item};

/// Where a register's value is kept. Each kind lives longer than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Storage {
    /// A C++ variable inside the declaring statement.
    Statement,
    /// A C++ variable in the block around the declaring statement.
    Block,
    /// The per-thread state of `include/corral/ptx/state.h`.
    Thread,
}

#[derive(Debug)]
pub(super) struct Register {
    pub bits: u32,
    pub storage: Storage,
    /// The index of the declaring statement.
    statement: usize,
}

/// An index into [`Registers::all`], or the reason why a name has no single declaration.
type Binding = Result<usize, String>;

#[derive(Debug, Default)]
pub(super) struct Registers {
    pub all: Vec<Register>,
    /// By the index of a statement, the index of its item, and a name in that item.
    bindings: HashMap<(usize, usize, String), Binding>,
}

/// The registers that are visible at some point of a function.
#[derive(Debug, Default)]
struct Scopes<'a> {
    /// The declarations of each name, innermost last.
    visible: HashMap<&'a str, Vec<usize>>,
    /// The names that each unclosed `{` has declared.
    open: Vec<Vec<&'a str>>,
}

/// A name in an instruction, and the declaration that its own function has for it.
struct Use {
    key: (usize, usize, String),
    local: Option<usize>,
}

impl Registers {
    /// `items` has the parsed template of each of `statements`.
    pub fn bind(statements: &[Statement], items: &[&[(usize, Item<'_>)]]) -> Self {
        let mut registers = Self::default();
        let mut functions = HashMap::<usize, Scopes<'_>>::new();
        // The declarations that are still visible at the end of their statement.
        let mut exported = HashMap::<&str, Vec<usize>>::new();
        let mut uses = Vec::new();
        for (statement, items) in items.iter().enumerate() {
            let scopes = functions.entry(statements[statement].function).or_default();
            let mut declared = Vec::new();
            for (index, (_, item)) in items.iter().enumerate() {
                match item {
                    Item::OpenScope => scopes.open.push(Vec::new()),
                    Item::CloseScope => scopes.close(),
                    Item::Register { name, bits } => {
                        declared.push((name.as_str(), registers.all.len()));
                        scopes.declare(name, registers.all.len());
                        let storage = Storage::Statement;
                        registers.all.push(Register { bits: *bits, storage, statement });
                    }
                    Item::Label(_) => {}
                    Item::Instruction(syntax) => {
                        let arguments = syntax.guard.iter().chain(&syntax.arguments);
                        uses.extend(arguments.flat_map(list_names).map(|name| Use {
                            local: scopes.find(&name),
                            key: (statement, index, name),
                        }));
                    }
                }
            }
            for (name, register) in declared {
                if scopes.visible[name].binary_search(&register).is_ok() {
                    exported.entry(name).or_default().push(register);
                }
            }
        }
        // A scope that a function leaves open may shadow a register of its caller.
        let unclosed = functions.values().flat_map(|scopes| scopes.open.iter().flatten());
        let unclosed: std::collections::HashSet<_> = unclosed.copied().collect();
        for Use { key, local } in uses {
            let (statement, _, name) = &key;
            let candidates = exported.get(name.as_str()).map_or(&[][..], Vec::as_slice);
            let binding = match (local, candidates) {
                (Some(local), _) if registers.all[local].statement == *statement => Ok(local),
                (Some(local), _) if !unclosed.contains(name.as_str()) => Ok(local),
                (_, []) => continue,
                (_, [only]) => Ok(*only),
                _ => Err(format!(
                    "the register {name} is used across functions, and has {} declarations",
                    candidates.len()
                )),
            };
            if let Ok(register) = binding {
                registers.all[register].extend_lifetime(statements, *statement);
            }
            registers.bindings.insert(key, binding);
        }
        registers
    }

    /// Returns the register that `name` means in an item of a statement, if it is declared.
    pub fn find(&self, statement: usize, item: usize, name: &str) -> Result<Option<usize>, String> {
        self.bindings.get(&(statement, item, name.to_owned())).cloned().transpose()
    }

    /// Returns the registers that `statement` declares in the C++ block around it.
    pub fn list_block_variables(&self, statement: usize) -> impl Iterator<Item = usize> {
        let start = self.all.partition_point(|register| register.statement < statement);
        let end = self.all.partition_point(|register| register.statement <= statement);
        (start..end).filter(|&index| self.all[index].storage == Storage::Block)
    }
}

impl Register {
    fn extend_lifetime(&mut self, statements: &[Statement], user_index: usize) {
        let owner = &statements[self.statement];
        let user = &statements[user_index];
        let needed = if user_index == self.statement {
            Storage::Statement
        } else if user.function == owner.function && owner.scope.contains(&user.scope.start) {
            Storage::Block
        } else {
            Storage::Thread
        };
        self.storage = self.storage.max(needed);
    }
}

impl<'a> Scopes<'a> {
    fn declare(&mut self, name: &'a str, register: usize) {
        self.visible.entry(name).or_default().push(register);
        if let Some(names) = self.open.last_mut() {
            names.push(name);
        }
    }

    fn close(&mut self) {
        for name in self.open.pop().unwrap_or_default() {
            self.visible.entry(name).or_default().pop();
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.visible.get(name)?.last().copied()
    }
}

/// Returns each declared name that `argument` may refer to.
fn list_names(argument: &Argument<'_>) -> Vec<String> {
    match argument {
        Argument::Name(Token::Identifier(name), _) => {
            let components = COMPONENTS.iter().map(|component| format!("{name}.{component}"));
            components.chain([(*name).to_owned()]).collect()
        }
        Argument::Name(..) | Argument::Expression(_) => Vec::new(),
        Argument::Not(inner) | Argument::Address(inner, _) => list_names(inner),
        Argument::Pair(pair) => pair.iter().flat_map(list_names).collect(),
        Argument::Vector(elements) => elements.iter().flat_map(list_names).collect(),
    }
}
