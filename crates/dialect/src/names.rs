//! Matches C++ names with symbols.

use std::ops::Range;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::lexer::{TokenKind, is_one_of, tokenize};
use crate::platform::HAS_LONG_64;
use crate::preprocess::parse_integer;
use crate::syntax::code::Code;
use crate::syntax::declarations::TYPE_WORDS;
use crate::syntax::file::File;

/// Aliases, and the types that a symbol has for them.
const ALIASES: [(&str, &str); 12] = [
    ("half", "__half"),
    ("half2", "__half2"),
    ("nv_bfloat16 __hip_bfloat16", "__nv_bfloat16"),
    ("nv_bfloat162 __hip_bfloat162", "__nv_bfloat162"),
    ("int8_t", "signed char"),
    ("uint8_t", "unsigned char"),
    ("int16_t", "short"),
    ("uint16_t ushort", "unsigned short"),
    ("int32_t", "int"),
    ("uint32_t uint", "unsigned"),
    ("int64_t ptrdiff_t", if HAS_LONG_64 { "long" } else { "long long" }),
    ("uint64_t size_t", if HAS_LONG_64 { "unsigned long" } else { "unsigned long long" }),
];

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    let symbol = Symbol::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    symbol.demangle_with_options(&options.no_return_type()).ok()
}

/// The name as the source spells it, without parameters.
pub fn source_name(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new().no_params()).unwrap_or_else(|| symbol.into())
}

/// The same with parameters, if the symbol has them.
pub fn full_name(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new()).unwrap_or_else(|| symbol.into())
}

/// For each parameter in a mangled symbol, whether it points to `const`.
pub fn const_params(symbol: &str) -> Vec<bool> {
    Request::new(&full_name(symbol)).const_params
}

/// Those of `symbols` that `name` fits best. It may leave out namespaces, parameters, and a
/// template's last arguments or all of them.
pub fn find<'a>(symbols: impl IntoIterator<Item = &'a str>, name: &str) -> Vec<&'a str> {
    // hipcc's symbols have other names for the vector types.
    let request = Request::new(&respell_vector_types(&full_name(name)));
    let candidates = symbols.into_iter().filter(|symbol| symbol.contains(request.get_base_name()));
    let ranked: Vec<_> = candidates
        .filter_map(|symbol| {
            Some((
                request.rank_match(&Request::new(&respell_vector_types(&full_name(symbol))))?,
                symbol,
            ))
        })
        .collect();
    let best = ranked.iter().map(|(rank, _)| *rank).max();
    ranked.into_iter().filter(|(rank, _)| Some(*rank) == best).map(|(_, symbol)| symbol).collect()
}

/// Replaces `HIP_vector_type<float, 4u>` with `float4`.
fn respell_vector_types(name: &str) -> String {
    let mut parts = name.split("HIP_vector_type<");
    let mut result = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (arguments, rest) = part.split_once('>').unwrap_or((part, ""));
        let (scalar, count) = arguments.split_once(',').unwrap_or((arguments, ""));
        let count = count.trim_matches(|c: char| !c.is_ascii_digit());
        result += &format!("{}{count}{rest}", scalar.replace("unsigned ", "u").replace(' ', ""));
    }
    result
}

/// Whether a parameter is a pointer to `const`.
pub(crate) fn points_to_const(code: &Code, param: Range<usize>) -> bool {
    let pointers: Vec<_> = code
        .iter_plain(param.clone())
        .filter(|&position| is_one_of(code.get_text(position), "* ["))
        .collect();
    match pointers[..] {
        [only] => code.contains_any(param.start..only, "const"),
        [.., inner, outer] => code.contains_any(inner..outer, "const"),
        [] => false,
    }
}

/// A C++ name, in a form that two spellings of it share.
#[derive(Debug)]
pub struct Request {
    path: Vec<String>,
    arguments: Option<Vec<String>>,
    params: Option<Vec<String>>,
    const_params: Vec<bool>,
    /// The name as given, up to its parameters.
    pub(crate) function: String,
}

impl Request {
    /// Any text is a name, if one that nothing has.
    pub fn new(name: &str) -> Self {
        // Each `>` becomes a token, so that a list's end is one.
        let code =
            Code::new(tokenize(&name.replace("(anonymous namespace)::", "").replace('>', "> "), 0));
        let open = code.find_any(code.get_range(), "(");
        let function = 0..open.unwrap_or(code.tokens.len());
        let path: Vec<_> = code
            .iter_plain(function.clone())
            .filter(|&position| code.get_text(position) != "::")
            .collect();
        let list = |range| {
            code.split_list(range).into_iter().map(|item| canonicalize(&code, item)).collect()
        };
        let params = open.map(|open| code.split_list(code.get_contents(open))).unwrap_or_default();
        Self {
            arguments: path
                .last()
                .and_then(|&last| Some(list(last + 2..code.find_angle_end(last + 1)? - 1))),
            path: path.into_iter().map(|position| code.get_text(position).into()).collect(),
            params: open.map(|open| list(code.get_contents(open))),
            const_params: params.into_iter().map(|param| points_to_const(&code, param)).collect(),
            function: code.join_tokens(function),
        }
    }

    /// The name without its namespaces, arguments and parameters.
    pub fn get_base_name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub(crate) fn has_arguments(&self) -> bool {
        self.arguments.is_some()
    }

    /// Whether the kernel at `index` may be the one that this names, or is needed for it.
    pub(crate) fn selects(&self, file: &File, index: usize) -> bool {
        let kernel = &file.declarations[index];
        let Some(&name) = kernel.names.first() else { return false };
        let qualified = file.code.find_qualified_start(name)..file.code.find_name_end(name);
        let declared = Self::new(&file.code.join_tokens(qualified));
        let mut path: Vec<_> = file.get_namespaces(index).into_iter().map(String::from).collect();
        path.retain(|namespace| !namespace.is_empty());
        path.extend(declared.path);
        // An alias or a constant in a specialization's arguments may stand for anything.
        let is_literal = |argument: &String| {
            let mut words = argument.split_whitespace();
            words.all(|word| {
                !word.starts_with(|c: char| c.is_alphabetic() || c == '_')
                    || is_one_of(word, TYPE_WORDS)
            }) && !argument.contains(['+', '-', '/', '<', '>', '('])
        };
        let is_other_instance = match (&self.arguments, &declared.arguments) {
            (Some(_), _) if file.is_instantiation(kernel) => true,
            (Some(requested), Some(specialized)) => std::iter::zip(requested, specialized)
                .any(|(left, right)| left != right && is_literal(left) && is_literal(right)),
            _ => false,
        };
        !is_other_instance
            && (self.matches_path(&path) || self.has_arguments() && path.last() == self.path.last())
    }

    /// Whether this name is `path` without some namespaces, which may be outer or inline ones.
    fn matches_path(&self, path: &[String]) -> bool {
        let mut remaining = path.iter();
        path.last() == self.path.last()
            && self.path.iter().all(|name| remaining.any(|other| other == name))
    }

    /// How well this names `symbol`, if at all. Greater is better.
    fn rank_match(&self, symbol: &Self) -> Option<[bool; 3]> {
        let is_match = !self.path.is_empty()
            && self.matches_path(&symbol.path)
            && self.arguments.as_ref().is_none_or(|given| {
                symbol.arguments.as_ref().is_some_and(|all| all.starts_with(given))
            })
            && (self.params.is_none() || self.params == symbol.params);
        is_match.then(|| {
            [
                self.path == symbol.path,
                self.has_arguments() && self.arguments == symbol.arguments,
                self.params.is_some() && self.const_params == symbol.const_params,
            ]
        })
    }
}

/// A type or a value, without qualifiers, casts, suffixes or aliases.
fn canonicalize(code: &Code, range: Range<usize>) -> String {
    let mut words = Vec::<String>::new();
    let mut integer_type = Vec::new();
    let mut position = range.start;
    while position <= range.end {
        let word = if position == range.end { "" } else { code.get_text(position) };
        let is_cast = word == "("
            && (code.has_kind(code.skip_token(position), TokenKind::Number)
                || code.get_text(code.skip_token(position)) == "-");
        position = if is_cast { code.skip_token(position) } else { position + 1 };
        if is_cast || is_one_of(word, "const volatile restrict __restrict __restrict__ std ::") {
            continue;
        }
        let word = ALIASES
            .iter()
            .find(|(aliases, _)| is_one_of(word, aliases))
            .map_or(word, |(_, plain)| plain);
        if word.split(' ').all(|part| is_one_of(part, "signed unsigned char short int long")) {
            integer_type.extend(word.split(' '));
            continue;
        }
        if !integer_type.is_empty() {
            let is_char = integer_type.contains(&"char");
            integer_type.retain(|&part| part != "int" && (is_char || part != "signed"));
            integer_type.sort_unstable();
            words.push(format!("int {}", std::mem::take(&mut integer_type).join(" ")));
        }
        words.push(match word {
            "true" => "1".into(),
            "false" => "0".into(),
            _ => parse_integer(word).map_or_else(|| word.into(), |number| number.to_string()),
        });
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: [&str; 9] = [
        "plain",
        "_Z5scalePfi",
        "_Z5scalePKfi",
        "_Z5scalePdj",
        "_Z4fillIfLi4ELb1EEvPT_",
        "_Z4fillI6__halfLi16ELb0EEvPT_",
        "_ZN3ops4fillILj3EEEvPi",
        "_ZN3ops5inner4stepEPm",
        "_ZN12_GLOBAL__N_16hiddenEv",
    ];

    #[test]
    fn a_kernel_is_found_by_any_spelling() {
        for (name, expected) in [
            ("plain", &[0][..]),
            ("scale", &[1, 2, 3]),
            ("scale(float*, int)", &[1]),
            ("scale(const float *__restrict__, int32_t)", &[2]),
            ("scale(double*, unsigned)", &[3]),
            ("fill", &[4, 5]),
            ("fill<float, 4, true>", &[4]),
            ("fill<half,0x10>", &[5]),
            ("fill<float, 5>", &[]),
            ("ops::fill", &[6]),
            ("::ops::fill<3u>", &[6]),
            ("step", &[7]),
            ("inner::step(std::size_t*)", &[7]),
            ("other::step", &[]),
            ("hidden", &[8]),
            ("", &[]),
            ("fill<<>(", &[]),
        ] {
            assert_eq!(
                find(SYMBOLS, name),
                Vec::from_iter(expected.iter().map(|&position| SYMBOLS[position])),
                "{name}"
            );
        }
    }

    #[test]
    fn only_what_a_parameter_points_to_counts_as_const() {
        // (const float*, const float**, float* const*, int)
        assert_eq!(const_params("_Z1kPKfPS0_PKPfi"), [true, false, true, false]);
    }
}
