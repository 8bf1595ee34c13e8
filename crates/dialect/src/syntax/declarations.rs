//! Splits a file into its declarations.

use std::ops::Range;

use crate::lexer::{TokenKind, is_one_of};
use crate::syntax::code::Code;

/// Namespaces and classes that nest deeper are not looked into.
const MAX_DEPTH: usize = 256;

/// Words that can end a type, and so are not the name that follows one.
pub(crate) const TYPE_WORDS: &str = "void bool char short int long float double signed unsigned \
    auto const volatile __restrict__ __restrict struct class union enum typename final";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeclarationKind {
    /// A namespace, or the braces of `extern "C"`.
    Scope,
    Class,
    Function,
    /// A directive, an access label, `using namespace` or `static_assert`. None has a name to use.
    Nameless,
    /// A variable, an alias or an enumeration.
    Other,
}

/// CUDA's execution spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Kernel,
    Device,
    Host,
    /// Host code to nvcc and hipcc, and device code to a file that was written for NVRTC.
    Unmarked,
}

#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub kind: DeclarationKind,
    pub space: Space,
    pub range: Range<usize>,
    /// Where it goes on after `template <...>` and `extern "C"`.
    pub specifiers: usize,
    /// The parameters in `template <...>`. They are empty for an explicit specialization.
    pub template: Option<Range<usize>>,
    /// The tokens that name what it declares.
    pub names: Vec<usize>,
    /// The `(` of a function's parameters.
    pub params: Option<usize>,
    /// The `{` of a function, class or scope.
    pub body: Option<usize>,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
}

impl Declaration {
    /// From its specifiers up to its parameters, body or end.
    pub fn get_head(&self) -> Range<usize> {
        self.specifiers..self.params.or(self.body).unwrap_or(self.range.end)
    }

    /// All of it before its body.
    pub fn get_signature(&self) -> Range<usize> {
        self.range.start..self.body.unwrap_or(self.range.end)
    }

    pub fn is_template(&self) -> bool {
        self.template.as_ref().is_some_and(|params| !params.is_empty())
    }

    /// Its tokens, less those of its children.
    pub fn get_own_ranges(&self, code: &Code) -> [Range<usize>; 2] {
        match self
            .body
            .filter(|_| matches!(self.kind, DeclarationKind::Scope | DeclarationKind::Class))
        {
            Some(open) => [self.range.start..open + 1, code.get_contents(open).end..self.range.end],
            None => [self.range.clone(), 0..0],
        }
    }
}

/// All declarations in the order of the source, each before its children.
pub(crate) fn split_declarations(code: &Code) -> Vec<Declaration> {
    let mut all = Vec::new();
    split_range(code, code.get_range(), None, 0, &mut all);
    all
}

fn split_range(
    code: &Code,
    range: Range<usize>,
    parent: Option<usize>,
    depth: usize,
    all: &mut Vec<Declaration>,
) {
    let mut position = range.start;
    while position < range.end {
        let mut declaration =
            Declaration { parent, ..parse_declaration(code, position..range.end) };
        position = declaration.range.end;
        let inner = declaration.body.filter(|_| {
            matches!(declaration.kind, DeclarationKind::Scope | DeclarationKind::Class)
        });
        if inner.is_some() && depth == MAX_DEPTH {
            declaration.kind = DeclarationKind::Nameless;
        }
        let index = all.len();
        all.push(declaration);
        if let Some(parent) = parent {
            all[parent].children.push(index);
        }
        if let Some(open) = inner.filter(|_| depth < MAX_DEPTH) {
            split_range(code, code.get_contents(open), Some(index), depth + 1, all);
        }
    }
}

/// The declaration that `range` starts with.
pub(crate) fn parse_declaration(code: &Code, range: Range<usize>) -> Declaration {
    let start = range.start;
    let mut declaration = Declaration {
        kind: DeclarationKind::Nameless,
        space: Space::Unmarked,
        range: start..start + 1,
        specifiers: start,
        template: None,
        names: Vec::new(),
        params: None,
        body: None,
        parent: None,
        children: Vec::new(),
    };
    if code.has_kind(start, TokenKind::Directive) || code.get_text(start) == ";" {
        return declaration;
    }
    if is_one_of(code.get_text(start), "public protected private") {
        return Declaration { range: start..range.end.min(start + 2), ..declaration };
    }
    loop {
        let position = declaration.specifiers;
        declaration.specifiers = match (code.get_text(position), code.find_angle_end(position + 1))
        {
            ("template", Some(end)) => {
                // A last `>>` also closes a default argument.
                declaration.template =
                    Some(position + 2..end - usize::from(code.get_previous_text(end) == ">"));
                end
            }
            ("requires", _) => code.skip_requires_clause(position),
            ("extern", _) if code.has_kind(position + 1, TokenKind::Literal) => position + 2,
            _ => break,
        };
    }
    declaration.specifiers = declaration.specifiers.min(range.end);
    scan_declaration(code, &mut declaration, range.end);
    let head = declaration.get_head();
    declaration.space = match () {
        () if code.contains_any(head.clone(), "__global__") => Space::Kernel,
        () if code.contains_any(head.clone(), "__device__ __constant__ __shared__ __managed__") => {
            Space::Device
        }
        () if code.contains_any(head, "__host__") => Space::Host,
        () => Space::Unmarked,
    };
    if matches!(declaration.kind, DeclarationKind::Class | DeclarationKind::Other) {
        declaration.names =
            find_declared_names(code, declaration.specifiers..declaration.range.end);
    }
    declaration
}

/// Finds the declaration's kind and end, and a function's name and parameters.
fn scan_declaration(code: &Code, declaration: &mut Declaration, limit: usize) {
    let first = declaration.specifiers;
    let is_nameless = code.get_text(first) == "static_assert"
        || code.join_tokens(first..first + 2) == "using namespace";
    let is_alias = is_one_of(code.get_text(first), "typedef using");
    declaration.kind = if is_nameless { DeclarationKind::Nameless } else { DeclarationKind::Other };
    declaration.range.end = limit;
    let mut has_initializer = false;
    let mut has_member_initializers = false;
    let mut previous = None;
    let mut class_key = None;
    let mut operator = None;
    for position in code.iter_plain(first..limit) {
        let is_open = declaration.kind == DeclarationKind::Other && !has_initializer;
        match code.get_text(position) {
            ";" => return declaration.range.end = position + 1,
            "namespace" | "struct" | "class" | "union" | "enum" => {
                _ = class_key.get_or_insert(code.get_text(position))
            }
            "operator" => operator = Some(position),
            "=" if operator.is_none() => has_initializer = true,
            ":" if declaration.kind == DeclarationKind::Function => has_member_initializers = true,
            // The first parentheses of `operator()` are its name.
            "(" if code.get_previous_text(position) == "operator" => {}
            "(" if is_open
                && !is_alias
                && (operator.is_some() || !is_declarator(code, position)) =>
            {
                declaration.kind = DeclarationKind::Function;
                declaration.params = Some(position);
                declaration.names.extend(operator.or(previous));
            }
            "{" if declaration.kind == DeclarationKind::Function => {
                let follows_member = code.has_kind(position - 1, TokenKind::Word)
                    || code.get_previous_text(position) == ">";
                if !(has_member_initializers && follows_member) {
                    declaration.body = Some(position);
                    return declaration.range.end = code.skip_token(position).min(limit);
                }
            }
            "{" if is_open && (position == first || class_key == Some("namespace")) => {
                declaration.kind = DeclarationKind::Scope;
                declaration.body = Some(position);
                return declaration.range.end = code.skip_token(position).min(limit);
            }
            "{" if is_open && class_key.is_some_and(|key| key != "enum") => {
                declaration.kind = DeclarationKind::Class;
                declaration.body = Some(position);
            }
            _ => {}
        }
        previous = Some(position);
    }
}

/// Whether these parentheses hold a name, as in `int (*name)(int)`.
fn is_declarator(code: &Code, open: usize) -> bool {
    is_one_of(code.get_text(open + 1), "* &")
        && is_one_of(code.get_text(code.skip_token(open)), "( [")
}

/// The names that a declaration of variables, types or enumerators gives.
pub(crate) fn find_declared_names(code: &Code, range: Range<usize>) -> Vec<usize> {
    let mut names = Vec::new();
    let mut is_skipping = false;
    let mut is_enum = false;
    let plain: Vec<_> = code.iter_plain(range).collect();
    for (index, &position) in plain.iter().enumerate() {
        let next = plain.get(index + 1).copied();
        match code.get_text(position) {
            "enum" => is_enum = true,
            "=" | ":" => is_skipping = true,
            "," => is_skipping = false,
            "{" => {
                is_skipping = false;
                if is_enum {
                    let commas = code
                        .iter_outer(code.get_contents(position))
                        .filter(|&position| code.get_text(position) == ",");
                    names.extend([position].into_iter().chain(commas).map(|before| before + 1));
                }
            }
            _ if is_skipping => {}
            "(" if is_declarator(code, position) => names.extend(
                code.get_contents(position)
                    .rfind(|&position| code.has_kind(position, TokenKind::Word)),
            ),
            word if is_one_of(word, TYPE_WORDS) => {}
            _ => match next.map_or(";", |next| code.get_text(next)) {
                "(" if next.is_some_and(|open| is_declarator(code, open)) => {}
                ";" | "," | "=" | "[" | "{" | ":" | "(" | "final" => names.push(position),
                _ => {}
            },
        }
    }
    names.retain(|&position| code.has_kind(position, TokenKind::Word));
    names
}

/// A parameter of a function or a template.
pub(crate) struct Parameter {
    /// Its tokens, less any default.
    pub range: Range<usize>,
    pub name: Option<usize>,
    pub has_default: bool,
}

pub(crate) fn split_parameters(code: &Code, list: Range<usize>) -> Vec<Parameter> {
    let parameter = |item: Range<usize>| {
        let default = code.find_any(item.clone(), "=");
        let range = item.start..default.unwrap_or(item.end);
        let first = code
            .iter_plain(range.clone())
            .find(|&position| !is_one_of(code.get_text(position), "const volatile"));
        let is_name =
            |&position: &usize| Some(position) != first && code.get_previous_text(position) != "::";
        Parameter {
            name: find_declared_names(code, range.clone()).pop().filter(is_name),
            range,
            has_default: default.is_some(),
        }
    };
    code.split_list(list)
        .into_iter()
        .filter(|item| code.join_tokens(item.clone()) != "void")
        .map(parameter)
        .collect()
}
