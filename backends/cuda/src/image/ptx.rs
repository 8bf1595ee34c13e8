//! Reads PTX's header and kernel declarations. The driver's assembler checks the rest.

use std::collections::HashMap;
use std::iter;

use corral_core::{Param, ParamKind, Signature};

use super::Image;

pub fn parse(bytes: &[u8]) -> Result<Image<'_>, String> {
    let code = &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    if code.contains(&0) {
        return Err("it is not text".into());
    }
    let text = String::from_utf8_lossy(code);
    let mut tokens = tokenize(&text);
    let mut next = || tokens.next();
    let (Some(".version"), _, Some(".target"), Some(target)) = (next(), next(), next(), next())
    else {
        return Err("it does not start with .version and .target".into());
    };

    let mut kernels = Vec::new();
    let mut declared = None;
    let mut variables = Vec::new();
    let mut previous = "";
    let mut depth = 0usize;
    let mut tokens = tokens.peekable();
    while let Some(token) = tokens.next() {
        match token {
            ".entry" if depth == 0 => {
                let name = tokens.next().ok_or("it ends inside a kernel's declaration")?;
                let params = match tokens.next_if_eq(&"(") {
                    Some(_) => parse_params(&mut tokens)
                        .map_err(|reason| format!("in {name:?}, {reason}"))?,
                    None => Vec::new(),
                };
                declared = Some(Signature::new(name, params));
            }
            // Elsewhere `.global` is part of an instruction or of a pointer parameter.
            ".global"
                if [";", "{", "}"].contains(&previous) || depth == 0 && previous != ".ptr" =>
            {
                let is_name = |token: &&str| {
                    !token.starts_with(|c: char| c.is_ascii_digit() || ".()".contains(c))
                };
                variables.extend(tokens.find(is_name));
            }
            // This semicolon ends a directive, rather than a declaration that has no body.
            ".pragma" => drop(tokens.find(|&token| token == ";")),
            ";" => declared = None,
            "{" => {
                kernels.extend(declared.take());
                depth += 1;
            }
            "}" => depth = depth.checked_sub(1).ok_or("it has an unmatched closing brace")?,
            _ => {}
        }
        previous = token;
    }
    if depth > 0 || declared.is_some() {
        return Err("it is truncated".into());
    }
    // NVRTC also declares every constant that it has folded. No code names those again.
    let mut reference_counts: HashMap<&str, usize> =
        variables.iter().map(|name| (*name, 0)).collect();
    self::tokenize(&text)
        .for_each(|token| _ = reference_counts.get_mut(token).map(|count| *count += 1));
    let variables =
        variables.into_iter().filter(|name| reference_counts[name] > 1).map(String::from).collect();
    Ok(Image {
        code,
        architecture: target.to_owned(),
        kernels,
        writable_variables: Some(variables),
    })
}

/// Words, directives, strings and punctuation, without comments.
fn tokenize(mut text: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let Some(close) = [("//", "\n"), ("/*", "*/")]
                .iter()
                .find_map(|(open, close)| text.starts_with(open).then_some(close))
            else {
                break;
            };
            text = text[2..].split_once(close).map_or("", |(_, rest)| rest);
        }
        let first = text.chars().next()?;
        let in_word = |c: char| c.is_alphanumeric() || "_$%".contains(c);
        let rest = &text[first.len_utf8()..];
        let more = match first {
            '"' => rest.find(['"', '\n']).map(|end| end + 1),
            '0'..='9' => rest.find(|c| !in_word(c) && c != '.'),
            _ if first == '.' || in_word(first) => rest.find(|c| !in_word(c)),
            _ => Some(0),
        };
        let token;
        (token, text) = text.split_at(first.len_utf8() + more.unwrap_or(rest.len()));
        Some(token)
    })
}

/// Reads a parameter list up to its closing bracket, and lays it out.
fn parse_params<'a>(tokens: &mut impl Iterator<Item = &'a str>) -> Result<Vec<Param>, String> {
    let mut params = Vec::new();
    let mut declaration = Vec::new();
    let mut end = 0usize;
    for token in tokens {
        if !matches!(token, "," | ")") {
            declaration.push(token);
            continue;
        }
        if token == "," || !declaration.is_empty() {
            let param = parse_param(&declaration, end)
                .ok_or_else(|| format!("parameter {} is malformed", params.len()))?;
            end = param.offset.saturating_add(param.size);
            params.push(param);
            declaration.clear();
        }
        if token == ")" {
            return Ok(params);
        }
    }
    Err("the parameters are truncated".into())
}

/// Reads `.param [.align N] .TYPE [.ptr [.SPACE] [.align N]] NAME [[N]]`, placed from `start`.
fn parse_param(declaration: &[&str], start: usize) -> Option<Param> {
    let (alignment, rest) = match declaration {
        [".param", ".align", alignment, rest @ ..] => (Some(alignment.parse().ok()?), rest),
        [".param", rest @ ..] => (None, rest),
        _ => return None,
    };
    let (class, bits) = rest.first()?.split_at_checked(2)?;
    let element = ["8", "16", "32", "64", "128"].iter().position(|&known| known == bits)?;
    let element = 1usize << element;
    let (count, kind) = match (rest, class) {
        ([_, .., "[", count, "]"], _) => (count.parse().ok()?, ParamKind::Value),
        ([_, ".ptr", ..], _) => (1, ParamKind::Pointer),
        ([_, _], ".f") => (1, ParamKind::Float),
        // Before sm_100, compilers do not mark their pointers.
        ([_, _], ".u" | ".s" | ".b") if element == 8 => (1, ParamKind::Unknown),
        ([_, _], ".u" | ".s") => (1, ParamKind::Integer),
        ([_, _], ".b") => (1, ParamKind::Value),
        _ => return None,
    };
    let offset = start.checked_next_multiple_of(alignment.unwrap_or(element))?;
    Some(Param::new(offset, element.checked_mul(count)?, kind))
}
