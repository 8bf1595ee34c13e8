//! Puts the declarations that are kept back in the order of the source, each with its fallback.

use std::collections::HashMap;

use super::mock;
use super::reach::Side;
use super::refusals::Refusals;
use super::templates::{Templates, generate_stub, import_stub};
use crate::emit::{Node, Output, Role, text};
use crate::lexer::TokenKind;
use crate::syntax::declarations::{DeclarationKind, Space};
use crate::syntax::file::File;
use crate::{Language, Platform, headers};

pub(super) struct Layout<'a> {
    pub file: &'a File,
    pub platform: &'a Platform,
    pub language: Language,
    pub has_requests: bool,
    pub kept: &'a [Option<Side>],
    pub sliced: HashMap<usize, Node>,
    pub templates: Templates<'a>,
    pub refusals: &'a mut Refusals,
    pub output: &'a mut Output,
}

impl Layout<'_> {
    pub fn into_nodes(mut self) -> Vec<Node> {
        let declarations = &self.file.declarations;
        let outermost =
            (0..declarations.len()).filter(|&index| declarations[index].parent.is_none());
        outermost.flat_map(|index| self.lay_out(index)).collect()
    }

    fn lay_out(&mut self, index: usize) -> Vec<Node> {
        let file = self.file;
        let declaration = &file.declarations[index];
        let start = declaration.range.start;
        if let Some(node) = self.sliced.get(&index) {
            return [node.clone()].into_iter().chain(self.find_pack_pragmas(index)).collect();
        }
        if self.kept[index].is_none() && declaration.kind != DeclarationKind::Scope {
            let prototype = self.declare_host_overload(index);
            return prototype.into_iter().chain(self.find_pack_pragmas(index)).collect();
        }
        if declaration.space == Space::Kernel {
            return self.lay_out_kernel(index);
        }
        let may_fail = self.may_fail(index);
        let mut nodes = match declaration.body {
            Some(open) if may_fail && declaration.kind == DeclarationKind::Function => {
                self.lay_out_function(index, open)
            }
            _ => {
                let [before, after] = declaration.get_own_ranges(&file.code).map(Node::Tokens);
                let members = declaration.children.iter().flat_map(|&child| self.lay_out(child));
                [before].into_iter().chain(members).chain([after]).collect()
            }
        };
        if !self.sliced.is_empty() {
            nodes.extend(import_stub(&file.code, self.output, &self.templates, declaration));
        }
        match self.kept[index] {
            _ if file.code.has_kind(start, TokenKind::Directive) => nodes,
            Some(Side::Host) if !file.is_specialization(index) || self.is_removable(index) => {
                vec![self.output.add_optional(Role::Host, start, nodes)]
            }
            Some(_) if may_fail && self.is_removable(index) => {
                vec![self.output.add_optional(Role::Declaration, start, nodes)]
            }
            _ => nodes,
        }
    }

    /// A `#pragma pack` outlasts the declaration that it is in, so it stays when that is removed.
    fn find_pack_pragmas(&self, index: usize) -> Vec<Node> {
        let code = &self.file.code;
        let positions = self.file.declarations[index].range.clone();
        let pragmas =
            positions.filter(|&position| code.get_text(position).starts_with("#pragma pack"));
        pragmas.map(|position| Node::Tokens(position..position + 1)).collect()
    }

    fn lay_out_kernel(&mut self, index: usize) -> Vec<Node> {
        let file = self.file;
        let kernel = &file.declarations[index];
        let mut nodes = match self.platform {
            Platform::Mock(_) => mock::wrap_kernel(&file.code, self.output, kernel),
            _ => None,
        }
        .unwrap_or_else(|| vec![Node::Tokens(kernel.range.clone())]);
        if matches!(self.platform, Platform::Amd(_)) && self.is_redeclared_kernel(index) {
            // Clang takes a kernel for a device function too, and rejects that once it is redeclared.
            let pragma = |word| text(format!("_Pragma(\"clang force_cuda_host_device {word}\")"));
            nodes = [vec![pragma("end")], nodes, vec![pragma("begin")]].concat();
        }
        if self.needs_stub(index) {
            nodes.extend(generate_stub(&file.code, self.output, kernel));
        }
        nodes
    }

    /// If its body does not compile, the function stays, and a call of it fails.
    fn lay_out_function(&mut self, index: usize, open: usize) -> Vec<Node> {
        let code = &self.file.code;
        let function = &self.file.declarations[index];
        let mark = self.refusals.add_mark(index, String::new());
        let needs_body = code.contains_any(function.get_head(), "constexpr consteval auto");
        let fallback = if needs_body {
            "= delete;".into()
        } else {
            format!("{{ ::__corral::refuse<{mark}>(); }}")
        };
        let forms = vec![vec![Node::Tokens(open..function.range.end)], vec![text(fallback)]];
        vec![
            Node::Tokens(function.get_signature()),
            self.output.add_choice(Role::Body(mark), open, forms),
        ]
    }

    /// nvcc's overload resolution sees a host function beside a device function of the same name, and
    /// fails if it selects it. hipcc's does not see it.
    fn declare_host_overload(&mut self, index: usize) -> Option<Node> {
        let file = self.file;
        let function = &file.declarations[index];
        let name = *function.names.first()?;
        let overloads = file.find_by_name(file.get_name(index));
        let is_reached_overload = |&other: &usize| {
            self.kept[other] == Some(Side::Device)
                && file.declarations[other].kind == DeclarationKind::Function
        };
        let is_needed = self.language == Language::Cuda
            && file.is_host_function(index)
            && file.get_class(index).is_none()
            && file.code.get_previous_text(name) != "::"
            && file.get_name(index) != "operator"
            && !file.takes_host_class(index)
            && !file.code.contains_any(function.get_head(), "static auto")
            && overloads.iter().any(is_reached_overload)
            && overloads.iter().all(|&other| file.declarations[other].space != Space::Kernel);
        let nodes = vec![Node::Tokens(function.get_signature()), text(";")];
        is_needed.then(|| self.output.add_optional(Role::Host, function.range.start, nodes))
    }

    fn is_redeclared_kernel(&self, index: usize) -> bool {
        let file = self.file;
        file.find_by_name(file.get_name(index)).iter().any(|&other| {
            let declaration = &file.declarations[other];
            declaration.space == Space::Kernel && declaration.body.is_none()
                || file.is_specialization(other)
        })
    }

    /// A launch may come before the kernel's definition, so the stub follows its first declaration.
    fn needs_stub(&self, index: usize) -> bool {
        let file = self.file;
        let kernel = &file.declarations[index];
        let is_prototype = |&other: &usize| {
            let is_friend = file.get_class(other).is_some();
            let other = &file.declarations[other];
            !is_friend
                && other.space == Space::Kernel
                && other.is_template()
                && other.body.is_none()
        };
        kernel.is_template()
            && file.get_class(index).is_none()
            && self.templates.kernels.contains(file.get_name(index))
            && !self.sliced.is_empty()
            && (kernel.body.is_none()
                || !file.find_by_name(file.get_name(index)).iter().any(is_prototype))
    }

    /// Whether an error in a declaration may be due to the dialect, and not a mistake of the user's.
    fn may_fail(&self, index: usize) -> bool {
        let file = self.file;
        let declaration = &file.declarations[index];
        let is_unmarked = declaration.space != Space::Device;
        match self.kept[index] {
            Some(Side::Implicit) => {
                file.has_host_code
                    || self.has_requests
                    || is_unmarked && declaration.kind == DeclarationKind::Function
            }
            _ => file.has_host_code && is_unmarked,
        }
    }

    /// Whether a use of a declaration fails without it. Otherwise an overload, a template or an outer
    /// name would silently take its place.
    fn is_removable(&self, index: usize) -> bool {
        let file = self.file;
        let declaration = &file.declarations[index];
        let is_function = declaration.kind == DeclarationKind::Function;
        if is_function && file.code.contains_any(declaration.get_head(), "virtual") {
            return false;
        }
        if is_function && (file.is_host_function(index) || declaration.space == Space::Device) {
            // No device code that compiles has an argument of a type that the compiler does not know.
            return true;
        }
        if !is_function && file.get_class(index).is_some() {
            return false;
        }
        let is_reached = |&other: &usize| self.kept[other] == Some(Side::Device);
        let is_unique = |&name: &usize| {
            let name = file.code.get_text(name);
            let others = file.find_by_name(name);
            let is_alternative = |&other: &usize| {
                let other_declaration = &file.declarations[other];
                let is_forward_declaration = other_declaration.body.is_none()
                    && file.code.contains_any(other_declaration.get_head(), "struct class union");
                let is_same_class = file.get_class(other) == file.get_class(index);
                other != index && is_same_class && !is_forward_declaration && is_reached(&other)
            };
            let extends_dialect =
                (is_function || file.is_specialization(index)) && headers::mentions(name);
            !others.iter().any(is_alternative) && !extends_dialect
        };
        file.takes_host_class(index) || declaration.names.iter().all(is_unique)
    }
}
