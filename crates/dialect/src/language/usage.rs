//! How the code that kernels reach uses warps and waves.

use std::collections::HashSet;
use std::ops::Range;

use super::Evidence;
use crate::emit::Output;
use crate::headers::matches_any;
use crate::lexer::{TokenKind, is_one_of};
use crate::names::Request;
use crate::preprocess::parse_integer;
use crate::slice::reach::{Reach, Side};
use crate::slice::refusals::Refusals;
use crate::syntax::code::Code;
use crate::syntax::file::File;

const MASKED_CALLS: &str = "__shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync __ballot_sync \
    __any_sync __all_sync __match_any_sync __match_all_sync __reduce_* __syncwarp";
const MASKLESS_CALLS: &str =
    "__shfl __shfl_up __shfl_down __shfl_xor __ballot __any __all __match_any __lane_id";
const HIP_INTRINSICS: &str = "__builtin_amdgcn_* __hip_* __ocml_* __ockl_*";
const CUDA_INTRINSICS: &str = "__activemask __nv_* __cvta_*";
const WIDE_TYPES: &str = "long uint64_t int64_t u64 i64 size_t";

/// The first use of each kind.
#[derive(Debug, Default)]
pub(super) struct WaveUsage {
    pub maskless_call: Option<Evidence>,
    pub wide_mask: Option<Evidence>,
    pub narrow_mask: Option<Evidence>,
    pub wave_width: Option<Evidence>,
    pub warp_size: Option<Evidence>,
    /// Whether there is a narrow mask, PTX or an intrinsic of NVIDIA's.
    pub has_cuda_code: bool,
    has_hip_intrinsic: bool,
}

impl WaveUsage {
    /// In the requested kernels, or in all if there are no `requests`.
    pub fn find(file: &File, requests: &[Request]) -> Self {
        let code = &file.code;
        let mut usage = Self::default();
        let is_relevant = |word: &str| {
            matches!(word, "warpSize" | "wave_width" | "asm")
                || word.starts_with("__")
                    && [MASKED_CALLS, MASKLESS_CALLS, HIP_INTRINSICS, CUDA_INTRINSICS, "__asm*"]
                        .iter()
                        .any(|patterns| matches_any(word, patterns))
        };
        if !code.iter_words(code.get_range()).any(is_relevant) {
            return usage;
        }
        let kept = Reach::new(file, &Refusals::default(), requests, &mut Output::default()).kept;
        let wide_names = find_wide_names(code);
        for (declaration, _) in
            file.declarations.iter().zip(kept).filter(|(_, side)| *side == Some(Side::Device))
        {
            for position in declaration.get_own_ranges(code).into_iter().flatten() {
                let word = code.get_text(position);
                if is_relevant(word) && file.find_by_name(word).is_empty() {
                    usage.record(file, position, &wide_names);
                }
            }
        }
        usage
    }

    /// Whether there is a call that only HIP has today.
    pub fn has_hip_code(&self) -> bool {
        self.maskless_call.is_some() || self.wide_mask.is_some() || self.has_hip_intrinsic
    }

    fn record(&mut self, file: &File, position: usize, wide_names: &HashSet<&str>) {
        let code = &file.code;
        let word = code.get_text(position);
        let (field, detail) = match word {
            _ if matches!(code.get_previous_text(position), "." | "->") => return,
            "warpSize" => (&mut self.warp_size, ""),
            "wave_width" => (&mut self.wave_width, ""),
            _ if matches_any(word, MASKLESS_CALLS) => {
                (&mut self.maskless_call, ", which has no mask")
            }
            _ if matches_any(word, MASKED_CALLS) => {
                let open = code.find_name_end(position);
                match code.split_list(code.get_contents(open)).into_iter().next() {
                    Some(mask) if is_wide(code, mask.clone(), wide_names) => {
                        (&mut self.wide_mask, " with a 64-bit mask")
                    }
                    Some(mask)
                        if self.narrow_mask.is_none()
                            && is_narrow(code, mask.clone(), position) =>
                    {
                        self.has_cuda_code = true;
                        (&mut self.narrow_mask, " with a 32-bit mask")
                    }
                    _ => return self.has_cuda_code = true,
                }
            }
            _ if matches_any(word, HIP_INTRINSICS) => return self.has_hip_intrinsic = true,
            _ if matches_any(word, CUDA_INTRINSICS) => return self.has_cuda_code = true,
            // Assembly. PTX's opcodes have a dot where AMD's have an underscore.
            _ => {
                let literal =
                    (position..position + 4).find(|&next| code.has_kind(next, TokenKind::Literal));
                let opcode =
                    literal.and_then(|literal| code.get_text(literal).split_whitespace().next());
                return self.has_cuda_code |=
                    opcode.is_some_and(|opcode| opcode.contains(['.', '{']));
            }
        };
        field.get_or_insert_with(|| {
            format!("{} uses {word}{detail}", file.format_location(position))
        });
    }
}

/// Whether an expression has 64 bits, and is not only a 32-bit value such as `0xffffffffUL`.
fn is_wide(code: &Code, expression: Range<usize>, wide_names: &HashSet<&str>) -> bool {
    let tokens = expression.map(|position| code.get_text(position));
    let tokens: Vec<_> = tokens.filter(|text| !matches!(*text, "(" | ")")).collect();
    let is_wide_token = |text: &&str| match parse_integer(text) {
        Some(value) => value > u32::MAX.into() || tokens.len() > 1 && text.contains(['l', 'L']),
        None => wide_names.contains(text) || matches_any(text, "ULLONG_MAX UINT64_MAX"),
    };
    tokens.iter().any(is_wide_token)
}

/// Whether an expression that is not wide has only literals, and variables that were last declared before
/// `position` with a 32-bit type.
fn is_narrow(code: &Code, mut expression: Range<usize>, position: usize) -> bool {
    const NARROW_TYPES: &str = "unsigned int uint uint32_t int32_t u32";
    expression.all(|token| {
        let word = code.get_text(token);
        let is_declaration = |&other: &usize| {
            code.get_text(other) == word && code.has_kind(other.wrapping_sub(1), TokenKind::Word)
        };
        !code.has_kind(token, TokenKind::Word)
            || is_one_of(word, NARROW_TYPES)
            || (0..position).rfind(is_declaration).is_some_and(|name| {
                is_one_of(code.get_previous_text(name), NARROW_TYPES)
                    || code.get_previous_text(name) == "auto"
                        && code.has_kind(name + 2, TokenKind::Number)
            })
    })
}

/// The names of 64-bit types, and of the variables that may hold a 64-bit mask.
fn find_wide_names(code: &Code) -> HashSet<&str> {
    let mut names: HashSet<_> = WIDE_TYPES.split(' ').collect();
    for position in code.get_range().filter(|&position| code.has_kind(position, TokenKind::Word)) {
        let previous = code.get_previous_text(position);
        let is_deduced = matches!(previous, "auto" | "using");
        let is_wide_name = match code.get_text(position + 1) {
            _ if !is_deduced && !names.contains(previous) => false,
            "=" => {
                let mut outer = code.iter_outer(position + 2..code.tokens.len());
                let end = outer.find(|&next| is_one_of(code.get_text(next), "; , ) }"));
                let value = position + 2..end.unwrap_or(position + 2);
                let is_literal = value.len() == 1 && code.has_kind(value.start, TokenKind::Number);
                is_wide(code, value, &names) || !is_deduced && !is_literal
            }
            next => !is_deduced && is_one_of(next, "; , ) {"),
        };
        if is_wide_name && code.get_text(position) != "int" {
            names.insert(code.get_text(position));
        }
    }
    names
}
