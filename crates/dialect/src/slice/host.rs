//! Cuts host code down to what instantiates kernels.
//!
//! Host code never runs, and most of it needs libraries that a GPU's compiler lacks. What is kept are
//! the statements that name a kernel template or a template that launches one, and the declarations
//! that those need. A value whose type is unavailable becomes `__corral::Any`.

use std::collections::HashSet;
use std::ops::Range;

use super::templates::{STUB, Templates};
use crate::emit::{Node, Output, Role, text};
use crate::image::marks::HOST_FUNCTION;
use crate::lexer::{TokenKind, is_one_of};
use crate::syntax::code::Code;
use crate::syntax::declarations::{Declaration, Space, split_parameters};
use crate::syntax::file::INSTANCE;
use crate::syntax::statements::{self, Statement, find_local_names};

const ANY: &str = "::__corral::Any";

/// Lambdas that nest deeper are kept whole.
const MAX_LAMBDA_DEPTH: usize = 16;

pub(crate) struct Slicer<'a, 'b> {
    code: &'a Code,
    output: &'b mut Output,
    templates: &'b Templates<'a>,
    /// Local names that stand for a kernel or a launcher, such as a generic lambda.
    local_launchers: HashSet<&'a str>,
    /// The names that later statements use.
    used_names: HashSet<&'a str>,
    lambda_depth: usize,
}

impl<'a, 'b> Slicer<'a, 'b> {
    pub fn new(code: &'a Code, output: &'b mut Output, templates: &'b Templates<'a>) -> Self {
        Self {
            code,
            output,
            templates,
            local_launchers: HashSet::new(),
            used_names: HashSet::new(),
            lambda_depth: 0,
        }
    }

    pub fn slice_function(&mut self, function: &Declaration, is_member: bool) -> Node {
        let code = self.code;
        let range = function.range.clone();
        let head = function.get_head();
        if let Some(open) = function.params.filter(|_| self.templates.has_generic_lambda) {
            self.local_launchers.extend(find_callable_parameters(code, function, open));
        }
        if function.names.iter().any(|&name| code.get_text(name).starts_with(INSTANCE)) {
            self.local_launchers.extend(&self.templates.requested);
        }
        let role = if function
            .body
            .is_some_and(|open| self.find_launcher(code.get_contents(open)).is_some())
        {
            Role::Launch
        } else {
            Role::Host
        };
        if let Some(keyword) =
            code.find_any(head.clone(), "__host__").filter(|_| function.space == Space::Host)
        {
            self.output.replace(keyword..keyword + 1, "");
        }
        let (Some(&name), Some(open)) = (function.names.first(), function.params) else {
            return self.output.add_optional(role, range.start, vec![Node::Tokens(range)]);
        };
        if code.get_text(name) == "main" {
            self.output.replace(name..name + 1, "__corral_main");
        }
        if code.get_text(head.start) == "template" {
            // An explicit instantiation would have to match parameters that may have become `Any`.
            let instance = code.join_tokens(code.find_qualified_start(name)..open);
            let user = format!("inline void __corral_use_{open}() {{ (void)&{instance}; }}");
            let forms = vec![vec![Node::Tokens(range.clone())], vec![text(user)], Vec::new()];
            return self.output.add_choice(role, range.start, forms);
        }

        // Inline, so that no code is made for it.
        let first = code.iter_plain(head.clone()).next().unwrap_or(head.start);
        let is_inline = is_member
            || code.contains_any(
                head.clone(),
                "inline __inline__ __forceinline__ constexpr consteval",
            );
        let inline = if is_inline || function.body.is_none() { "" } else { "inline" };
        let mut nodes = vec![Node::Tokens(range.start..first), text(inline)];
        let result_matters = role == Role::Host && code.contains_any(head.clone(), "auto");
        if result_matters || code.contains_any(head, "constexpr consteval") {
            nodes.push(Node::Tokens(first..range.end));
            return self.output.add_optional(role, range.start, nodes);
        }

        // A member's definition must go on matching its declaration.
        let untyped = function
            .body
            .filter(|_| code.get_previous_text(name) != "::")
            .map(|_| vec![text(ANY), Node::Tokens(name..open)]);
        let heads = [vec![Node::Tokens(first..open)]].into_iter().chain(untyped).collect();
        nodes.push(self.output.add_choice(Role::Host, first, heads));
        self.slice_parameters(open, &mut nodes);
        let tail = code.skip_token(open)..function.body.unwrap_or(range.end);
        nodes.push(Node::Tokens(tail.start..code.find_any(tail.clone(), ":").unwrap_or(tail.end)));
        if let Some(open) = function.body {
            // Overload resolution in device code may select it, and must not run what is left of it.
            let refusal = text(format!("::__corral::refuse<{HOST_FUNCTION}>();"));
            // Default arguments and member initializers were left out above, and may name instances.
            let named = self.slice_each_launcher(name + 1..open, |code, position| {
                code.get_text(position + 1) == "<"
            });
            nodes.extend(add_braces([named, self.slice_body(open), vec![refusal]].concat()));
        }
        self.output.add_optional(role, range.start, nodes)
    }

    fn slice_parameters(&mut self, open: usize, nodes: &mut Vec<Node>) {
        nodes.push(text("("));
        for (index, param) in
            split_parameters(self.code, self.code.get_contents(open)).into_iter().enumerate()
        {
            let default = if param.has_default { format!("= {ANY}()") } else { String::new() };
            let name = param.name.map_or("", |name| self.code.get_text(name));
            let typed = vec![Node::Tokens(param.range.clone()), text(&default)];
            let forms = vec![typed, vec![text(format!("{ANY} {name} {default}"))]];
            nodes.extend((index > 0).then(|| text(",")));
            nodes.push(self.output.add_choice(Role::Host, param.range.start, forms));
        }
        nodes.push(text(")"));
    }

    /// A variable, alias or enumeration outside any function. `range` lacks the `;`.
    pub fn slice_global(&mut self, range: Range<usize>, names: &[usize]) -> Node {
        match self.find_launcher(range.clone()) {
            Some(launcher)
                if self.code.get_text(range.start) == "template"
                    && self.code.get_text(range.start + 1) != "<" =>
            {
                self.output.add_optional(
                    Role::Launch,
                    launcher,
                    vec![Node::Tokens(range), text(";")],
                )
            }
            Some(launcher)
                if !is_one_of(self.code.get_text(range.start), "template using typedef") =>
            {
                let forms = vec![self.rewrite_launches(range.clone()), self.declare_untyped(names)];
                self.output.add_choice(Role::Launch, launcher, forms)
            }
            _ => self.slice_declaration(range, names, true),
        }
    }

    fn slice_body(&mut self, open: usize) -> Vec<Node> {
        let statements = statements::parse(self.code, self.code.get_contents(open), 0);
        self.find_local_launchers(&statements);
        add_braces(self.slice_block(&statements))
    }

    fn find_local_launchers(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement {
                Statement::Simple(range)
                    if let Some(launcher) = self.find_launcher(range.clone()) =>
                {
                    let value = self
                        .code
                        .find_any(range.clone(), "=")
                        .map(|equals| self.code.get_text(equals + 1));
                    let is_whole_value = self.code.find_name_end(launcher) == range.end;
                    let names = find_local_names(self.code, range.clone());
                    // An object of a class that launches may have a generic `operator()`.
                    let is_object = names.first().is_some_and(|&name| launcher < name)
                        && self.templates.launchers.contains(self.code.get_text(launcher));
                    if is_object
                        || self.code.contains_any(range.clone(), "auto using typedef")
                            && (value == Some("[") || is_whole_value)
                    {
                        self.local_launchers
                            .extend(names.into_iter().map(|name| self.code.get_text(name)));
                    }
                }
                Statement::Simple(_) => {}
                Statement::Block(inner) | Statement::IfConstexpr(_, inner) => {
                    self.find_local_launchers(inner)
                }
            }
        }
    }

    fn find_launcher(&self, mut range: Range<usize>) -> Option<usize> {
        let sets = [&self.templates.kernels, &self.templates.launchers, &self.local_launchers];
        range.find(|&position| sets.iter().any(|set| set.contains(self.code.get_text(position))))
    }

    /// Goes from the last statement to the first, so that a declaration knows whether it is used.
    fn slice_block(&mut self, statements: &[Statement]) -> Vec<Node> {
        let kept: Vec<_> =
            statements.iter().rev().map(|statement| self.slice_statement(statement)).collect();
        kept.into_iter().rev().flatten().collect()
    }

    fn slice_statement(&mut self, statement: &Statement) -> Vec<Node> {
        let code = self.code;
        match statement {
            Statement::Block(inner) => Some(self.slice_block(inner))
                .filter(|nodes| !nodes.is_empty())
                .map_or(Vec::new(), add_braces),
            Statement::IfConstexpr(head, branches) => {
                let branches: Vec<_> =
                    branches.iter().map(|branch| self.slice_statement(branch)).collect();
                if branches.iter().all(Vec::is_empty) {
                    return Vec::new();
                }
                self.used_names.extend(code.iter_words(head.clone()));
                let branches: Vec<_> = branches.into_iter().map(add_braces).collect();
                let nodes =
                    [vec![Node::Tokens(head.clone())], branches.join(&text("else"))].concat();
                vec![self.output.add_optional(Role::Launch, head.start, nodes)]
            }
            Statement::Simple(range) => {
                let names = find_local_names(code, range.clone());
                let is_used = code.get_text(range.start) == "using"
                    && code.get_text(range.start + 1) == "namespace"
                    || names.iter().any(|&name| self.used_names.contains(code.get_text(name)));
                let kept = match self.find_launcher(range.clone()) {
                    Some(launcher) => vec![self.slice_launch(range.clone(), launcher, &names)],
                    None if is_used => vec![self.slice_declaration(range.clone(), &names, false)],
                    None => Vec::new(),
                };
                self.used_names.extend(
                    self.output
                        .find_words(code, &kept)
                        .into_iter()
                        .map(|position| code.get_text(position)),
                );
                kept
            }
        }
    }

    /// A statement that names `launcher`. If the whole does not compile, each of its calls alone may.
    fn slice_launch(&mut self, range: Range<usize>, launcher: usize, names: &[usize]) -> Node {
        let code = self.code;
        // The function's result may be what gives a template its last arguments.
        let is_returned = code.get_previous_text(range.start) == "return"
            && !is_one_of(code.get_text(code.find_name_end(launcher)), "( <<< <<");
        let returned =
            is_returned.then(|| vec![Node::Tokens(range.start - 1..range.end), text(";")]);
        let whole = self.rewrite_launches(range.clone());
        let is_instance = |_: &Code, position| !names.contains(&position);
        let calls =
            [self.slice_each_launcher(range.clone(), is_instance), self.declare_untyped(names)]
                .concat();
        self.output.add_choice(
            Role::Launch,
            range.start,
            returned.into_iter().chain([whole, calls]).collect(),
        )
    }

    /// A statement for each launcher in `range` that `is_selected`.
    fn slice_each_launcher(
        &mut self,
        range: Range<usize>,
        is_selected: impl Fn(&Code, usize) -> bool,
    ) -> Vec<Node> {
        let mut nodes = Vec::new();
        let mut start = range.start;
        while let Some(launcher) = self.find_launcher(start..range.end) {
            if is_selected(self.code, launcher) {
                nodes.push(self.slice_call(launcher, &range));
            }
            start = self.code.find_name_end(launcher);
        }
        nodes
    }

    /// The use of `launcher` in `statement`. If the template's arguments are spelled out, the call's own
    /// don't matter.
    fn slice_call(&mut self, launcher: usize, statement: &Range<usize>) -> Node {
        let code = self.code;
        let start = code.find_qualified_start(launcher);
        let end = code.find_name_end(launcher);
        let mut calls = Vec::new();
        let open = code.find_launch_arguments(end).or((code.get_text(end) == "(").then_some(end));
        match open {
            Some(open) => {
                if (start..code.skip_token(open)) != *statement {
                    calls.push(vec![Node::Tokens(start..code.skip_token(open))]);
                }
                let arguments = code.split_list(code.get_contents(open));
                let typed =
                    arguments.iter().map(|argument| format_placeholder(code, argument.clone()));
                let mut lists = vec![typed.collect(), vec![format!("{ANY}()"); arguments.len()]];
                lists.dedup();
                calls.extend(lists.iter().map(|list| {
                    vec![Node::Tokens(start..open), text(format!("({})", list.join(", ")))]
                }));
            }
            None => calls.push(vec![text(format!("(void)&{}", code.join_tokens(start..end)))]),
        }
        let forms = calls.into_iter().map(|call| [call, vec![text(";")]].concat());
        self.output.add_choice(Role::Launch, start, forms.chain([Vec::new()]).collect())
    }

    /// A statement with its launches turned into calls, and its lambdas cut down.
    fn rewrite_launches(&mut self, range: Range<usize>) -> Vec<Node> {
        let code = self.code;
        let mut nodes = Vec::new();
        let mut copied = range.start;
        let mut position = range.start;
        while position < range.end {
            let is_lambda = code.get_text(position) == "{"
                && is_one_of(code.get_previous_text(position), ") ] mutable noexcept void bool");
            if is_lambda
                && self.lambda_depth < MAX_LAMBDA_DEPTH
                && self.find_launcher(code.get_contents(position)).is_some()
            {
                nodes.push(Node::Tokens(copied..position));
                self.lambda_depth += 1;
                nodes.extend(self.slice_body(position));
                self.lambda_depth -= 1;
                position = code.skip_token(position);
                copied = position;
                continue;
            }
            if let Some(open) = code.find_launch_arguments(position) {
                self.output.replace(position..open, "");
            } else if self.templates.kernels.contains(code.get_text(position)) {
                let next = (code.find_name_end(position)..range.end)
                    .find(|&position| code.get_text(position) != ")");
                if next.is_some_and(|next| code.find_launch_arguments(next).is_some()) {
                    self.output.replace(
                        position..position + 1,
                        format!("{STUB}{}", code.get_text(position)),
                    );
                }
            }
            position += 1;
        }
        nodes.extend([Node::Tokens(copied..range.end), text(";")]);
        nodes
    }

    /// A variable's type may decide a template's arguments. Its value can only if it is a constant.
    fn slice_declaration(&mut self, range: Range<usize>, names: &[usize], is_global: bool) -> Node {
        let code = self.code;
        let whole = vec![Node::Tokens(range.clone()), text(";")];
        let up_to_name = range.start..names.first().map_or(range.end, |&name| name);
        let has = |words| code.contains_any(up_to_name.clone(), words);
        if has("using typedef enum template friend concept namespace")
            || has("struct class union") && code.contains_any(range.clone(), "{")
        {
            let alias =
                names.first().filter(|_| has("using typedef") && !has("namespace template"));
            let alias =
                alias.map(|&name| vec![text(format!("using {} = {ANY};", code.get_text(name)))]);
            let forms = [whole].into_iter().chain(alias).chain([Vec::new()]).collect();
            return self.output.add_choice(Role::Host, range.start, forms);
        }
        let is_constant = has("auto constexpr") || has("const") && !has("* &");
        // NVRTC makes a global a device variable, which can't have a dynamic initializer.
        let is_extern = is_global && !is_constant;
        let mut typed = Vec::new();
        for item in code.split_list(range.clone()) {
            let is_value = |&position: &usize| {
                is_one_of(code.get_text(position), "= { :")
                    || code.get_text(position) == "(" && names.contains(&(position - 1))
            };
            let declarator =
                item.start..code.iter_plain(item.clone()).find(is_value).unwrap_or(item.end);
            let is_array = code.contains_any(declarator.clone(), "[");
            let value = match (is_extern, is_array) {
                (true, _) => String::new(),
                (false, true) => "= {}".into(),
                (false, false) => format!("= {ANY}()"),
            };
            let is_first = typed.is_empty();
            let start = declarator.start
                + usize::from(is_one_of(code.get_text(declarator.start), "static extern inline"));
            typed.extend([
                text(if !is_first {
                    ","
                } else if is_extern {
                    "extern"
                } else {
                    ""
                }),
                Node::Tokens(start..declarator.end),
                text(value),
            ]);
        }
        typed.push(text(";"));
        let forms = is_constant.then_some(whole).into_iter().chain((!has("auto")).then_some(typed));
        let forms = forms.chain([self.declare_untyped(names), Vec::new()]).collect();
        self.output.add_choice(Role::Host, range.start, forms)
    }

    fn declare_untyped(&self, names: &[usize]) -> Vec<Node> {
        let names = names.iter().filter(|&&name| self.code.has_kind(name, TokenKind::Word));
        names.map(|&name| text(format!("{ANY} {};", self.code.get_text(name)))).collect()
    }
}

/// The parameters of a deduced type that a function calls or forwards.
fn find_callable_parameters<'a>(
    code: &'a Code,
    function: &Declaration,
    open: usize,
) -> Vec<&'a str> {
    let deduced_types: Vec<_> =
        code.iter_words(function.template.clone().unwrap_or_default()).chain(["auto"]).collect();
    let params = split_parameters(code, code.get_contents(open)).into_iter();
    let callables = params.filter_map(|param| {
        let name = param.name.filter(|&name| code.get_previous_text(name) != "...")?;
        let name = code.get_text(name);
        let mut body = code.get_contents(function.body?);
        let is_called = |position| {
            code.get_text(position) == name
                && (code.get_text(position + 1) == "(" || code.get_text(position + 2) == "template")
        };
        let is_deduced =
            code.iter_words(param.range.clone()).any(|word| deduced_types.contains(&word));
        (is_deduced && (code.contains_any(param.range, "&&") || body.any(is_called)))
            .then_some(name)
    });
    callables.collect()
}

/// An argument without the host's expressions, but with its type where a name or a cast gives that.
fn format_placeholder(code: &Code, argument: Range<usize>) -> String {
    let first = argument.start;
    let cast = match code.get_text(first) {
        _ if argument.len() == 1 => return code.join_tokens(argument),
        "(" if code.skip_token(first) < argument.end
            && code.get_previous_text(code.skip_token(first) - 1) == "*" =>
        {
            Some(code.get_contents(first))
        }
        "static_cast" | "reinterpret_cast" | "const_cast" => {
            Some(first + 2..code.find_name_end(first) - 1)
        }
        _ => None,
    };
    match cast.filter(|cast| !cast.is_empty()) {
        Some(cast) => format!("({}){ANY}()", code.join_tokens(cast)),
        None => format!("{ANY}()"),
    }
}

fn add_braces(nodes: Vec<Node>) -> Vec<Node> {
    [vec![text("{")], nodes, vec![text("}")]].concat()
}
