//! Element-wise expressions as plain values. `operations::tensor` compiles them.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, ops};

use arrayvec::ArrayVec;

use super::{DType, Result, ensure};

/// The most operations, inputs and constants that an expression may have.
pub(crate) const MAX_EXPRESSION_NODES: usize = 256;

/// An element-wise expression of inputs, constants and functions, which compiles to one kernel.
///
/// [`Ops::map`](crate::Ops::map) stores it, [`Ops::map_reduce`](crate::Ops::map_reduce) reduces it,
/// and [`Epilogue::with_function`](crate::Epilogue::with_function) applies it to a GEMM's result.
/// A number stands for a constant. Constants are kernel arguments, so a new value compiles nothing.
/// A clone is shared, and is evaluated once.
///
/// ```
/// # use corral_gpu::{Device, Expr, NdTensor};
/// let stream = Device::open("mock")?.stream()?;
/// let values = NdTensor::new(stream.upload(&[-4.0f64, 9.0, 16.0])?, &[3])?;
/// let offsets = NdTensor::new(stream.upload(&[100i32, 200, 300])?, &[3])?;
/// let result = stream.alloc::<i64>(3)?;
///
/// let [x, offset] = Expr::inputs();
/// let expression = x.less(0).select(-1, x.sqrt() + offset);
/// stream.ops().map(&expression, &[&values, &offsets], &NdTensor::new(&result, &[3])?)?;
/// assert_eq!(stream.download(&result)?, [-1, 203, 304]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
///
/// # Types
///
/// - 8-bit and 16-bit floats are computed in f32. Other types are computed as they are.
/// - Two types are promoted to the smallest that holds both, as in NumPy 2: u8 and i8 to i16, i16
///   and f32 to f32, i32 and f32 to f64. No type holds u64 and a signed integer, so cast one.
/// - A constant takes the other operand's type, and an integer constant must fit in it. With a
///   float constant or in a float function, an integer of up to 16 bits becomes f32, and a wider
///   one f64.
/// - Integer arithmetic wraps. Division truncates, and a division or remainder by zero is zero. A
///   shift count is taken modulo the type's width.
/// - A comparison gives a boolean, which is 0 or 1 as a number. `&`, `|`, `^` and `!` are logical on
///   booleans, and bitwise on integers.
#[derive(Clone)]
pub struct Expr(pub(crate) Arc<Node>);

pub(crate) struct Node {
    pub(crate) kind: NodeKind,
    pub(crate) operands: ArrayVec<Expr, 3>,
    depth: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum NodeKind {
    Input(usize),
    /// A kernel argument.
    Constant(Number),
    /// A number in the kernel's text.
    Literal(Number),
    Cast(DType),
    /// A function of `expression.h` or of the dialect, by name.
    Call(&'static str, Signature),
    /// Replaces a chain that is over the limit, so that no traversal or drop recurses further.
    TooDeep,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Integer(i128),
    Float(f64),
}

/// The types that a function takes and returns. Operands are first promoted to a common type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Signature {
    /// Integers or floats.
    Numeric,
    /// Floats. An integer is converted. The f32 form's name ends in `f`.
    Float,
    /// As `Float`, but an integer is returned unchanged.
    Rounding,
    /// Integers.
    Integer,
    /// Integers or booleans.
    Bitwise,
    /// Any type, with a boolean result.
    Comparison,
    /// A condition, and two values of any type.
    Select,
}

impl Expr {
    /// The element of the tensor at `index` in the call's list of inputs.
    pub fn input(index: usize) -> Self {
        Self::new(NodeKind::Input(index), [])
    }

    /// The first `N` [inputs](Self::input).
    pub fn inputs<const N: usize>() -> [Self; N] {
        std::array::from_fn(Self::input)
    }

    /// `if_true` where this is true or not zero, and otherwise `if_false`.
    #[must_use]
    pub fn select(&self, if_true: impl Into<Self>, if_false: impl Into<Self>) -> Self {
        Self::call(
            "select_value",
            Signature::Select,
            [self.into(), if_true.into(), if_false.into()],
        )
    }

    /// Converts as [`Ops::copy`](crate::Ops::copy) does.
    #[must_use]
    pub fn cast(&self, dtype: DType) -> Self {
        Self::new(NodeKind::Cast(dtype), [self.into()])
    }

    /// Limits it to the range from `min` to `max`. A NaN stays a NaN.
    #[must_use]
    pub fn clamp(&self, min: impl Into<Self>, max: impl Into<Self>) -> Self {
        self.max(min).min(max)
    }

    /// Whether it is a NaN.
    #[must_use]
    pub fn is_nan(&self) -> Self {
        self.not_equal(self)
    }

    /// A constant that is part of the kernel's text, so that the compiler can fold it.
    pub(crate) fn literal(value: impl Into<Self>) -> Self {
        let NodeKind::Constant(number) = value.into().0.kind else {
            unreachable!("a literal is built from a number")
        };
        Self::new(NodeKind::Literal(number), [])
    }

    /// The standard normal distribution function, to the precision of the kernel's output type.
    pub(crate) fn normal_cdf(&self) -> Self {
        Self::call("normal_cdf", Signature::Float, [self.into()])
    }

    /// This expression with input i replaced by `inputs[i]`.
    pub(crate) fn substitute(&self, inputs: &[Self]) -> Result<Self> {
        self.substitute_memoized(inputs, &mut HashMap::new())
    }

    fn substitute_memoized(
        &self,
        inputs: &[Self],
        visited: &mut HashMap<*const Node, Self>,
    ) -> Result<Self> {
        let Node { kind, ref operands, .. } = *self.0;
        if let NodeKind::Input(index) = kind {
            return check_input_index(index, inputs.len()).map(|()| inputs[index].clone());
        }
        if let Some(replaced) = visited.get(&Arc::as_ptr(&self.0)) {
            return Ok(replaced.clone());
        }
        let operands = operands.iter().map(|operand| operand.substitute_memoized(inputs, visited));
        let replaced = Self::new(kind, operands.collect::<Result<ArrayVec<_, 3>>>()?);
        visited.insert(Arc::as_ptr(&self.0), replaced.clone());
        Ok(replaced)
    }

    fn call<const N: usize>(name: &'static str, signature: Signature, operands: [Self; N]) -> Self {
        Self::new(NodeKind::Call(name, signature), operands)
    }

    fn new(kind: NodeKind, operands: impl IntoIterator<Item = Self>) -> Self {
        let operands = ArrayVec::from_iter(operands);
        let depth = operands.iter().map(|operand| operand.0.depth + 1).max().unwrap_or(0);
        Self(Arc::new(match depth > MAX_EXPRESSION_NODES {
            true => Node { kind: NodeKind::TooDeep, operands: ArrayVec::new(), depth },
            false => Node { kind, operands, depth },
        }))
    }
}

pub(crate) fn check_input_index(index: usize, input_count: usize) -> Result<()> {
    ensure!(
        index < input_count,
        InvalidArgument,
        "the expression reads input {index}, but has {input_count} inputs"
    );
    Ok(())
}

/// Each line is a method, with the device function that it calls.
macro_rules! functions {
    ($($method:ident($($other:ident)?) $function:literal $signature:ident $summary:literal;)*) => {
        impl Expr {$(
            #[doc = $summary]
            #[must_use]
            pub fn $method(&self $(, $other: impl Into<Self>)?) -> Self {
                Self::call($function, Signature::$signature, [self.into() $(, $other.into())?])
            }
        )*}
    };
}

functions! {
    equal(other) "is_equal" Comparison "x = `other`";
    not_equal(other) "is_not_equal" Comparison "x ≠ `other`";
    less(other) "is_less" Comparison "x < `other`";
    less_equal(other) "is_less_equal" Comparison "x ≤ `other`";
    greater(other) "is_greater" Comparison "x > `other`";
    greater_equal(other) "is_greater_equal" Comparison "x ≥ `other`";
    min(other) "minimum_of" Numeric "The lesser of x and `other`, or NaN if either is.";
    max(other) "maximum_of" Numeric "The greater of x and `other`, or NaN if either is.";
    abs() "absolute_value" Numeric "The absolute value.";
    floor() "floor" Rounding "Rounds down.";
    ceil() "ceil" Rounding "Rounds up.";
    trunc() "trunc" Rounding "Rounds toward zero.";
    round() "round" Rounding "Rounds to the nearest integer, with ties away from zero.";
    round_ties_even() "rint" Rounding "Rounds to the nearest integer, with ties to even.";
    sqrt() "sqrt" Float "√x";
    rsqrt() "rsqrt" Float "1/√x";
    cbrt() "cbrt" Float "∛x";
    pow(exponent) "pow" Float "x to the power `exponent`, as floats.";
    exp() "exp" Float "eˣ";
    exp2() "exp2" Float "2ˣ";
    exp_m1() "expm1" Float "eˣ − 1, accurate near zero.";
    ln() "log" Float "The natural logarithm.";
    ln_1p() "log1p" Float "ln(1 + x), accurate near zero.";
    log2() "log2" Float "The logarithm to base 2.";
    log10() "log10" Float "The logarithm to base 10.";
    sin() "sin" Float "The sine.";
    cos() "cos" Float "The cosine.";
    tan() "tan" Float "The tangent.";
    asin() "asin" Float "The arcsine.";
    acos() "acos" Float "The arccosine.";
    atan() "atan" Float "The arctangent.";
    atan2(other) "atan2" Float "The angle of the point (`other`, x).";
    sinh() "sinh" Float "The hyperbolic sine.";
    cosh() "cosh" Float "The hyperbolic cosine.";
    tanh() "tanh" Float "The hyperbolic tangent.";
    erf() "erf" Float "The error function.";
    erfc() "erfc" Float "1 − erf x, accurate for large x.";
    sigmoid() "logistic" Float "1/(1 + e⁻ˣ)";
}

macro_rules! unary_operators {
    ($($trait:ident $method:ident $function:literal $signature:ident;)*) => {$(
        unary_operators!(@impl Expr, $trait $method $function $signature);
        unary_operators!(@impl &Expr, $trait $method $function $signature);
    )*};
    (@impl $type:ty, $trait:ident $method:ident $function:literal $signature:ident) => {
        impl ops::$trait for $type {
            type Output = Expr;

            fn $method(self) -> Expr {
                Expr::call($function, Signature::$signature, [self.into()])
            }
        }
    };
}

unary_operators! {
    Neg neg "negate" Numeric;
    Not not "bitwise_not" Bitwise;
}

/// A constant on the left is an f64 or an i32, which are the types that literals default to.
macro_rules! binary_operators {
    ($($trait:ident $method:ident $function:literal $signature:ident;)*) => {$(
        binary_operators!(@impl [Right: Into<Expr>] Expr, Right, $trait $method $function $signature);
        binary_operators!(@impl [Right: Into<Expr>] &Expr, Right, $trait $method $function $signature);
        binary_operators!(@impl [] f64, Expr, $trait $method $function $signature);
        binary_operators!(@impl [] f64, &Expr, $trait $method $function $signature);
        binary_operators!(@impl [] i32, Expr, $trait $method $function $signature);
        binary_operators!(@impl [] i32, &Expr, $trait $method $function $signature);
    )*};
    (@impl [$($generics:tt)*] $left:ty, $right:ty,
        $trait:ident $method:ident $function:literal $signature:ident) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Expr;

            fn $method(self, right: $right) -> Expr {
                Expr::call($function, Signature::$signature, [self.into(), right.into()])
            }
        }
    };
}

binary_operators! {
    Add add "add_values" Numeric;
    Sub sub "subtract_values" Numeric;
    Mul mul "multiply_values" Numeric;
    Div div "divide_values" Numeric;
    Rem rem "remainder_of" Numeric;
    BitAnd bitand "bitwise_and" Bitwise;
    BitOr bitor "bitwise_or" Bitwise;
    BitXor bitxor "bitwise_xor" Bitwise;
    Shl shl "shift_left" Integer;
    Shr shr "shift_right" Integer;
}

macro_rules! constants {
    ($($variant:ident: $($type:ty)*;)*) => {$($(
        impl From<$type> for Expr {
            fn from(value: $type) -> Self {
                Self::new(NodeKind::Constant(Number::$variant(value.into())), [])
            }
        }
    )*)*};
}

constants! {
    Integer: u8 i8 u16 i16 u32 i32 u64 i64;
    Float: f32 f64;
}

impl From<&Self> for Expr {
    fn from(expression: &Self) -> Self {
        expression.clone()
    }
}

/// The operands are left out: printing shared ones as a tree could take exponential time.
impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expr").field("depth", &self.0.depth).finish_non_exhaustive()
    }
}
