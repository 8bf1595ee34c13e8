//! The types of the values that kernels point to.

/// What a pointer parameter's target holds, as far as its type says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Element {
    /// A struct or `void`, or the parameter is no pointer.
    Unknown,
    /// Integers or pointers.
    Integer,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// `float`.
    F32,
    /// `double`.
    F64,
}
