//! A generated module's ABI, in a form that can be compared between releases.

use std::collections::BTreeMap;

use anyhow::Result;
use quote::ToTokens;
use syn::{Expr, Field, ImplItem, Item, Stmt};

/// What is known of each name. A member is named `Type::member`, and a function by itself.
#[derive(Debug, Default)]
pub struct Abi {
    pub declarations: BTreeMap<String, String>,
    pub functions: Vec<String>,
}

impl Abi {
    pub fn parse(module: &str) -> Result<Self> {
        let mut abi = Self::default();
        for item in &syn::parse_file(module)?.items {
            abi.add_item(item);
        }
        Ok(abi)
    }

    fn add(&mut self, name: String, description: String) {
        let abi = self.declarations.entry(name).or_default();
        if !abi.is_empty() {
            abi.push_str(", ");
        }
        abi.push_str(&description);
    }

    fn add_item(&mut self, item: &Item) {
        match item {
            Item::Struct(table) if table.ident == "Functions" => {
                for field in &table.fields {
                    self.functions.push(format_tokens(&field.ident));
                    self.add(format_tokens(&field.ident), format_abi_type(&field.ty));
                }
            }
            Item::Struct(item) => self.add_fields(&item.ident, &item.fields),
            Item::Union(item) => self.add_fields(&item.ident, &item.fields.named),
            Item::Type(alias) => self.add(format_tokens(&alias.ident), format_abi_type(&alias.ty)),
            Item::Const(layout) if layout.ident == "_" => self.add_layout(&layout.expr),
            Item::Const(constant) => {
                self.add(format_tokens(&constant.ident), format_tokens(&constant.expr))
            }
            Item::Impl(block) => {
                for item in &block.items {
                    if let ImplItem::Const(value) = item {
                        let name = format!("{}::{}", format_tokens(&block.self_ty), value.ident);
                        self.add(name, format_tokens(&value.expr));
                    }
                }
            }
            _ => {}
        }
    }

    fn add_fields<'a>(&mut self, owner: &syn::Ident, fields: impl IntoIterator<Item = &'a Field>) {
        for field in fields {
            let name = field.ident.as_ref().map_or("0".to_owned(), format_tokens);
            self.add(format!("{owner}::{name}"), format_abi_type(&field.ty));
        }
    }

    /// Reads bindgen's assertions, which look like `["Size of T"][size_of::<T>() - 8usize];`.
    fn add_layout(&mut self, assertions: &Expr) {
        let Expr::Block(assertions) = assertions else { return };
        for statement in &assertions.block.stmts {
            if let Stmt::Expr(Expr::Index(assertion), _) = statement
                && let Expr::Binary(difference) = &*assertion.index
            {
                let label = format_tokens(&assertion.expr);
                let words: Vec<_> = label.trim_matches(['[', '"', ']']).split(' ').collect();
                let property = words[0].to_lowercase();
                let name = words[words.len() - 1];
                let bytes = format_tokens(&difference.right);
                self.add(
                    name.to_owned(),
                    format!("{property} {}", bytes.trim_end_matches("usize")),
                );
            }
        }
    }
}

fn format_tokens(tokens: impl ToTokens) -> String {
    tokens
        .to_token_stream()
        .to_string()
        .replace(" :: core :: ffi ::", "")
        .replace(" :: ", "::")
        .replace(" (", "(")
}

/// A type less its argument names and `const`s, which releases change freely.
fn format_abi_type(ty: &syn::Type) -> String {
    use syn::visit_mut::{self, VisitMut};

    struct Anonymise;
    impl VisitMut for Anonymise {
        fn visit_type_fn_ptr_mut(&mut self, function: &mut syn::TypeFnPtr) {
            function.inputs.iter_mut().for_each(|argument| argument.name = None);
            visit_mut::visit_type_fn_ptr_mut(self, function);
        }
    }

    let mut ty = ty.clone();
    Anonymise.visit_type_mut(&mut ty);
    // rustfmt adds trailing commas where a list spans lines, which depends on those names.
    format_tokens(ty)
        .replace(" ,)", ")")
        .replace(" , >", " >")
        .replace("* const", "*")
        .replace("* mut", "*")
}
