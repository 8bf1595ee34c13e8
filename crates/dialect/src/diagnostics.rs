//! Reads a compiler's log: to select the fallback of code that failed, and to show it to the user.

use std::collections::BTreeMap;

use crate::Platform;
use crate::emit::writer::{SourceMap, WrittenToken};
use crate::emit::{Output, Role, remove_tags};
use crate::lexer::{Location, is_one_of, tokenize};
use crate::slice::Plan;

/// How Clang, GCC and NVRTC say that they don't know a name.
const UNKNOWN_NAME_MESSAGES: [&str; 10] = [
    "unknown type name",
    "undeclared identifier",
    "named '",
    "does not name a",
    "not declared",
    "not been declared",
    "is not a member",
    "is undefined",
    "has no member",
    "is not a template",
];

const LIBRARY_NAMESPACES: &str = "std cub hipcub cooperative_groups wmma nvcuda cuda";
const VENDOR_PREFIXES: [&str; 9] =
    ["cuda", "cu", "CU", "cublas", "cufft", "curand", "hip", "hiprand", "nccl"];

fn is_error(line: &str) -> bool {
    [": error", ": fatal error", ": catastrophic error"].iter().any(|marker| line.contains(marker))
}

/// The code that was left out, each part as the error that it caused.
#[derive(Debug, Default)]
pub(crate) struct DroppedCode {
    pub launches: Vec<String>,
    pub declarations: Vec<String>,
}

/// Selects the next form of each choice that `log` has an error in. Returns whether there was any.
pub(crate) fn select_fallbacks(
    plan: &mut Plan,
    log: &str,
    platform: &Platform,
    dropped: &mut DroppedCode,
) -> bool {
    let output = &mut plan.output;
    let mut failing = BTreeMap::new();
    let lines: Vec<_> = log.lines().collect();
    let errors: Vec<_> = (0..lines.len()).filter(|&line| is_error(lines[line])).collect();
    for (index, &line) in errors.iter().enumerate() {
        let mut context =
            lines[line + 1..*errors.get(index + 1).unwrap_or(&lines.len())].join("\n");
        // GCC says what was being instantiated before an error, and the others after it.
        if matches!(platform, Platform::Mock(_)) {
            let start = index.checked_sub(1).map_or(0, |previous| errors[previous] + 1);
            context += &lines[start..line].join("\n");
        }
        if let Some(choice) = find_failing_choice(output, lines[line], &context) {
            failing.entry(choice).or_insert_with(|| remove_tags(lines[line]).1);
        }
    }
    // A launch often fails only because something that it uses did.
    if failing.keys().any(|&choice| output.choices[choice].role != Role::Launch) {
        failing.retain(|&choice, _| output.choices[choice].role != Role::Launch);
    }
    let has_fallbacks = !failing.is_empty();
    for (choice, error) in failing {
        let choice = &mut output.choices[choice];
        choice.simplify();
        match choice.role {
            Role::Launch if choice.is_dropped() => dropped.launches.push(error),
            Role::Declaration => dropped.declarations.push(error),
            Role::Body(mark) => {
                plan.refusals.marked[mark as usize - 1].reason = error.clone();
                dropped.declarations.push(error);
            }
            _ => {}
        }
    }
    has_fallbacks
}

/// The choice to simplify for an error, unless it is a mistake in device code.
fn find_failing_choice(output: &Output, error: &str, context: &str) -> Option<usize> {
    let find_tags =
        |text| remove_tags(text).0.into_iter().filter(|&tag| tag < output.choices.len());
    let get_role = |tag: usize| output.choices[tag].role;
    let (location, message) = error.split_once("error")?;
    let find_caller =
        || find_tags(context).find(|&tag| matches!(get_role(tag), Role::Host | Role::Launch));
    let is_redeclaration = [
        "redefinition",
        "conflict",
        "ambiguating",
        "redeclar",
        "follows non-static",
        "cannot be overloaded",
        "cannot overload",
        "already",
    ]
    .iter()
    .any(|marker| message.contains(marker));
    let first = match find_tags(location).next() {
        Some(tag) => match get_role(tag) {
            Role::Stub => find_caller().unwrap_or(tag),
            Role::Declaration | Role::Body(_) if is_failed_assertion(message) => return None,
            _ => tag,
        },
        None if [message, context].iter().any(|text| text.contains("__corral::Any")) => {
            find_caller()?
        }
        // The earlier declaration is the host's version of a device function.
        None if is_redeclaration => {
            find_tags(context).next().filter(|&tag| get_role(tag) == Role::Host)?
        }
        None if location.contains("corral/") => find_tags(context).next()?,
        None => return None,
    };
    std::iter::successors(Some(first), |&tag| output.choices[tag].parent)
        .find(|&tag| !output.choices[tag].is_simplest())
}

fn is_failed_assertion(message: &str) -> bool {
    message.contains("static assertion failed")
}

/// The vendors' names that device code uses and the compiler does not know. A name in a library's
/// namespace starts with `::`.
pub(crate) fn find_unknown_names(log: &str) -> impl Iterator<Item = String> {
    let messages =
        iter_untagged_errors(log).filter_map(|message| message.split("did you mean").next());
    let is_about_name =
        |message: &&str| UNKNOWN_NAME_MESSAGES.iter().any(|marker| message.contains(marker));
    messages.filter(is_about_name).filter_map(|message| {
        let quoted = message.split(['\'', '"']).skip(1).step_by(2);
        let (namespaces, names): (Vec<_>, Vec<_>) = quoted
            .filter_map(|name| name.rsplit("::").next())
            .partition(|name| is_one_of(name, LIBRARY_NAMESPACES));
        let name = names.first()?;
        let mut suffixes = VENDOR_PREFIXES.iter().filter_map(|prefix| name.strip_prefix(prefix));
        if suffixes.any(|suffix| suffix.starts_with(|c: char| c == '_' || c.is_uppercase())) {
            return Some((*name).into());
        }
        (!namespaces.is_empty()).then(|| format!("::{name}"))
    })
}

/// Whether there is an error that C++20 would not have.
pub(crate) fn reports_cpp20_feature(log: &str) -> bool {
    let markers =
        ["c++20", "C++20", "'auto' not allowed in function prototype", "\"auto\" is not allowed"];
    log.lines().any(|line| is_error(line) && markers.iter().any(|marker| line.contains(marker)))
}

/// Whether an operator is missing, as those of HIP's vector types are without its header.
pub(crate) fn reports_missing_operator(log: &str) -> bool {
    let mut errors = log.lines().filter(|line| is_error(line));
    errors
        .any(|line| ["operand", "overloaded '", "unary"].iter().any(|marker| line.contains(marker)))
}

/// The messages of the errors in code that has no fallback.
fn iter_untagged_errors(log: &str) -> impl Iterator<Item = &str> {
    let errors = log.lines().filter(|line| is_error(line) && remove_tags(line).0.is_empty());
    errors.filter_map(|line| Some(line.split_once("error")?.1))
}

/// `log` with the lines and columns of the user's own text, and without repeated errors.
pub(crate) fn relocate_log(log: &str, file_names: &[String], source_map: &SourceMap) -> String {
    let relocate = |line: &str, next_line: &str| {
        let (tags, plain) = remove_tags(line);
        let (position, message) = plain.split_once(": ")?;
        let (position, column) = position.rsplit_once(':')?;
        let (name, row) = position.rsplit_once(':')?;
        let file = file_names.iter().position(|known| known == name)? as u32;
        let tokens = source_map.get(&(tags.first().copied(), file, row.parse().ok()?))?;
        let excerpt = next_line.split_once(" | ").filter(|(number, _)| number.trim() == row);
        let origin = find_token(tokens, column.parse().ok()?, excerpt.map(|(_, text)| text))?;
        Some(format!(
            "{}:{}:{}: {message}",
            file_names[origin.file as usize], origin.line, origin.column
        ))
    };
    let mut lines = Vec::<String>::new();
    let mut errors = std::collections::HashSet::new();
    for (line, next_line) in log.lines().zip(log.lines().skip(1).chain([""])) {
        let line = relocate(line, next_line).unwrap_or_else(|| remove_tags(line).1);
        // The mock repeats a kernel's parameters.
        if !is_error(&line) || errors.insert(line.clone()) {
            lines.push(line);
        }
    }
    lines.join("\n")
}

/// The user's location of the token at `column`. hipRTC counts columns after it has expanded the
/// dialect's macros, so where it shows that `excerpt`, the token is found by its text.
fn find_token(tokens: &[WrittenToken], column: u32, excerpt: Option<&str>) -> Option<Location> {
    let found = match excerpt {
        Some(excerpt) => {
            let mut shown = tokenize(excerpt, 0);
            shown.retain(|token| token.location.column <= column);
            let text = &shown.last()?.text;
            let occurrence = shown.iter().filter(|token| token.text == *text).count();
            tokens.iter().filter(|token| token.text == *text).nth(occurrence - 1)
        }
        None => tokens.iter().rfind(|token| token.column <= column),
    };
    found.map(|token| token.origin).filter(|origin| origin.column > 0)
}
