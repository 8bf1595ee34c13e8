//! Expressions, against Rust's own arithmetic.

use std::fmt::Debug;

use corral_core::{DType, Element, Epilogue, Expr, NdTensor, Reduction, Window, bf16, f8e4m3, f16};

use crate::cases::prelude::*;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: integer_expressions, float_expressions, expressions_promote_types);
    add!(group.once: reductions_of_every_type, convolutions_of_f64_and_integers, wrong_expressions);
    add!(group.add_eager_and_graph_cases: expression_reductions, expression_epilogues);
}

fn upload<T: Element>(cx: &Context, values: &[T], shape: &[usize]) -> Result<NdTensor> {
    NdTensor::new(cx.stream.upload(values)?, shape)
}

/// Runs `call` on a new tensor of this shape, and returns its elements.
fn compute<T: Element>(
    cx: &Context,
    shape: &[usize],
    call: impl Fn(&Stream, &NdTensor) -> Result<()>,
) -> Outcome<Vec<T>> {
    let buffer = cx.stream.alloc::<T>(shape.iter().product())?;
    let y = NdTensor::new(&buffer, shape)?;
    cx.submit(|stream| call(stream, &y))?;
    Ok(cx.stream.download(&buffer)?)
}

/// An expression of inputs 0 and 1, and the same function on the host.
type BinaryCase<T> = (Expr, fn(T, T) -> T);

/// Evaluates each case on every pair of `values` in one kernel, and passes each result to `compare`
/// with the host's.
fn check_all_pairs<T: Element + Debug>(
    cx: &Context,
    cases: &[BinaryCase<T>],
    values: &[T],
    compare: fn(T, T) -> bool,
) -> Outcome {
    let case_index = Expr::input(2);
    let expression = (0u8..).zip(cases).fold(Expr::from(0), |rest, (index, (expression, _))| {
        case_index.equal(index).select(expression, rest)
    });
    let count = values.len();
    let indices = Vec::from_iter(0..cases.len() as u8);
    let a = upload(cx, values, &[count, 1])?;
    let b = upload(cx, values, &[count])?;
    let indices = upload(cx, &indices, &[cases.len(), 1, 1])?;
    let results = compute::<T>(cx, &[cases.len(), count, count], |stream, y| {
        stream.ops().map(&expression, &[&a, &b, &indices], y)
    })?;
    for (index, actual) in results.into_iter().enumerate() {
        let case = index / count / count;
        let [a, b] = [values[index / count % count], values[index % count]];
        let expected = cases[case].1(a, b);
        ensure!(
            compare(actual, expected),
            "function {case} of {} {a:?} and {b:?} is {actual:?}, expected {expected:?}",
            T::DTYPE
        );
    }
    Ok(())
}

fn integer_expressions(cx: &Context) -> Outcome {
    let [a, b] = &Expr::inputs();
    macro_rules! check_types {
        ($($type:ty)*) => {$(
            let cases: [BinaryCase<$type>; _] = [
                (a + b, |a, b| a.wrapping_add(b)),
                (a - b, |a, b| a.wrapping_sub(b)),
                (a * b, |a, b| a.wrapping_mul(b)),
                (a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                (a % b, |a, b| if b == 0 { 0 } else { a.wrapping_rem(b) }),
                (-a, |a, _| a.wrapping_neg()),
                (a.abs(), |a, _| i128::from(a).unsigned_abs() as $type),
                (a.min(b), |a, b| a.min(b)),
                (a.max(b), |a, b| a.max(b)),
                (a & b | !a, |a, b| a & b | !a),
                (a ^ b, |a, b| a ^ b),
                (a << b, |a, b| a.wrapping_shl(b as u32)),
                (a >> b, |a, b| a.wrapping_shr(b as u32)),
                (a.less(b), |a, b| (a < b).into()),
                (!a.greater_equal(b) | a.equal(<$type>::MAX), |a, b| (a < b || a == <$type>::MAX).into()),
                (a.floor() * 3 + 1, |a, _| a.wrapping_mul(3).wrapping_add(1)),
                (a.select(b, 7), |a, b| if a == 0 { 7 } else { b }),
            ];
            let values = [0, 1, 2, 7, 100, !0, !6, <$type>::MIN, <$type>::MAX, <$type>::MAX / 2 + 1];
            check_all_pairs(cx, &cases, &values, |actual, expected| actual == expected)?;
        )*};
    }
    check_types!(u8 i8 u16 i16 u32 i32 u64 i64);
    Ok(())
}

fn float_expressions(cx: &Context) -> Outcome {
    let [a, b] = &Expr::inputs();
    macro_rules! check_types {
        ($($type:ident)*) => {$(
            check_types!(@ $type: abs floor ceil trunc round round_ties_even sqrt cbrt exp exp2 exp_m1 ln
                ln_1p log2 log10 sin cos tan asin acos atan sinh cosh tanh);
        )*};
        (@ $type:ident: $($method:ident)*) => {
            let cases: [BinaryCase<$type>; _] = [
                $((a.$method(), |a, _| a.$method()),)*
                (a.rsqrt(), |a, _| a.sqrt().recip()),
                (a.erf(), |a, _| libm::erf(a.into()) as $type),
                (a.erfc(), |a, _| libm::erfc(a.into()) as $type),
                (a.sigmoid(), |a, _| 1.0 / (1.0 + (-a).exp())),
                (a.pow(b), |a, b| a.powf(b)),
                (a.atan2(b), |a, b| a.atan2(b)),
                (a % b, |a, b| a % b),
                (-a / b, |a, b| -a / b),
                (0.1 * a, |a, _| 0.1 * a),
                (a.max(b), |a, b| if a.is_nan() || a > b { a } else { b }),
                (a.clamp(-1, 1), |a, _| a.clamp(-1.0, 1.0)),
                (a.is_nan(), |a, _| a.is_nan().into()),
                (a.less_equal(b), |a, b| (a <= b).into()),
                (a.greater(b) ^ a.not_equal(b), |a, b| ((a > b) ^ (a != b)).into()),
            ];
            let values = [0.0, 1e-3, -0.5, 0.75, 1.0, 2.5, -3.5, 9.0, $type::INFINITY, $type::NEG_INFINITY, $type::NAN];
            check_all_pairs(cx, &cases, &values, |actual, expected| {
                let tolerance = 16.0 * $type::EPSILON * expected.abs();
                actual == expected
                    || actual.is_nan() && expected.is_nan()
                    || expected.is_finite() && (actual - expected).abs() <= tolerance
            })?;
        };
    }
    check_types!(f32 f64);
    Ok(())
}

fn expressions_promote_types(cx: &Context) -> Outcome {
    let [a, b] = &Expr::inputs();
    let byte = &upload(cx, &[200u8], &[])?;
    let signed_byte = &upload(cx, &[-100i8], &[])?;
    // f32 does not hold it.
    let odd = &upload(cx, &[16_777_217i32], &[])?;
    let half = &upload(cx, &[f16::from_f32(2048.0)], &[])?;
    let fp8 = &upload(cx, &[f8e4m3::from_f32(1.5)], &[])?;
    let cases = [
        (a + a, [byte, byte], 144.0),
        (a * b, [byte, signed_byte], -20_000.0),
        (a * 0.5, [odd, odd], 8_388_608.5),
        (a + b, [odd, half], 16_779_265.0),
        (a + b, [half, fp8], 2049.5),
        ((a + 1).cast(DType::F16), [half, half], 2048.0),
        ((a / 100).cast(DType::F8E4M3), [half, half], 20.0),
        (a.cast(DType::U8) + b.cast(DType::U8), [half, signed_byte], 155.0),
        (a.greater(b) + a.not_equal(b), [byte, signed_byte], 2.0),
        (a.greater(0).select(0.25, 2) * b, [byte, fp8], 0.375),
        (Expr::from(0.1) + 1, [byte, byte], 1.1),
    ];
    for (index, (expression, inputs, expected)) in cases.into_iter().enumerate() {
        let actual =
            compute::<f64>(cx, &[], |stream, y| stream.ops().map(&expression, &inputs, y))?;
        ensure!(actual == [expected], "expression {index} is {actual:?}, expected {expected}");
    }
    // Long enough for packs, and with elements after the last whole one.
    let values = Vec::from_iter((0..40_003).map(|index| index as i16));
    let x = upload(cx, &values, &[values.len()])?;
    let actual =
        compute::<i64>(cx, x.shape(), |stream, y| stream.ops().map(&(a * b), &[&x, odd], y))?;
    let expected = values.iter().map(|value| i64::from(i32::from(*value).wrapping_mul(16_777_217)));
    assert_slices_eq(&actual, &Vec::from_iter(expected))
}

fn reductions_of_every_type(cx: &Context) -> Outcome {
    fn reduce<T: Element, U: Element>(
        cx: &Context,
        reduction: Reduction,
        values: &[T],
    ) -> Outcome<U> {
        let x = upload(cx, values, &[values.len()])?;
        Ok(compute(cx, &[], |stream, y| stream.ops().reduce(reduction, &x, y))?[0])
    }
    use Reduction::{Average, Max, Min, Product, Sum};
    let wide = Vec::from_iter((0..100_000i64).map(|index| (index - 30_000) << 30 | 1));
    assert_equal(reduce(cx, Sum, &wide)?, wide.iter().sum::<i64>())?;
    assert_equal(reduce(cx, Min, &wide)?, wide[0])?;
    assert_equal(reduce(cx, Sum, &[255u8; 1024])?, 255 * 1024u32)?;
    assert_equal(reduce(cx, Product, &[-128i8, 127, 100])?, -1_625_600i32)?;
    assert_equal(reduce(cx, Max, &[1, u64::MAX - 1, 1 << 63])?, u64::MAX - 1)?;
    assert_equal(reduce(cx, Average, &[i32::MAX, i32::MAX - 1])?, 2_147_483_646.5f64)?;
    assert_equal(reduce::<i16, _>(cx, Min, &[])?, i16::MAX)?;
    assert_equal(reduce::<i32, _>(cx, Max, &[])?, i32::MIN)?;
    assert_equal(reduce(cx, Sum, &[1.0f64, 0.5f64.powi(40)])?, 1.0 + 0.5f64.powi(40))?;
    assert_equal(reduce(cx, Sum, &[16_777_216.0f32, 1.0])?, 16_777_217.0f64)
}

/// With 8 filters and 8 positions, which in f32 would take the tiled kernel.
fn convolutions_of_f64_and_integers(cx: &Context) -> Outcome {
    fn check<T: Element + Debug + PartialEq>(cx: &Context, value: T, expected: T) -> Outcome {
        let x = upload(cx, &[value; 64 * 8], &[1, 64, 8])?;
        let w = upload(cx, &[value; 8 * 64], &[8, 64, 1])?;
        let actual = compute::<T>(cx, &[1, 8, 8], |stream, y| {
            stream.ops().convolution(&Window::default(), &x, &w, &Epilogue::default(), y)
        })?;
        assert_slices_eq(&actual, &[expected; 64])
    }
    let value = 1.0 + 0.5f64.powi(20);
    check(cx, value, 64.0 * value * value)?;
    check(cx, -100_000_001i64, 64 * 100_000_001 * 100_000_001)?;
    check(cx, 3u8, (64 * 9 % 256) as u8)
}

/// The inputs are broadcast to each other, and the smaller comes first.
fn expression_reductions(cx: &Context) -> Outcome {
    let [row_count, column_count] = [24, 72];
    let weights = Vec::from_iter((0..column_count).map(|column| column as i16 % 5 - 2));
    let values = Vec::from_iter((0..row_count * column_count).map(|index| (index % 17) as f32));
    let halves = Vec::from_iter(values.iter().copied().map(bf16::from_f32));
    let weight_tensor = upload(cx, &weights, &[column_count])?;
    let x = upload(cx, &halves, &[row_count, column_count])?;
    let [weight, value] = Expr::inputs();
    let difference = value - weight * 3;
    let expression = &difference * &difference;
    for shape in [[row_count, 1], [1, column_count]] {
        let actual = compute::<f32>(cx, &shape, |stream, y| {
            stream.ops().map_reduce(Reduction::Sum, &expression, &[&weight_tensor, &x], y)
        })?;
        let mut expected = vec![0.0; actual.len()];
        for (index, value) in values.iter().enumerate() {
            let column = index % column_count;
            let output_index = if shape[0] == 1 { column } else { index / column_count };
            expected[output_index] += (value - f32::from(weights[column] * 3)).powi(2);
        }
        assert_slices_eq(&actual, &expected)?;
    }
    Ok(())
}

/// A GEMM, a matrix-vector product and a 1×1 convolution of ones, with a bias and a u8 mask.
fn expression_epilogues(cx: &Context) -> Outcome {
    const SIZE: usize = 16;
    let ones = cx.stream.upload(&[1.0f32; SIZE * SIZE])?;
    let biases = Vec::from_iter((0..SIZE).map(|index| index as f32));
    let mask = Vec::from_iter((0..SIZE).map(|index| index as u8 % 3));
    let [sum, is_kept] = &Expr::inputs();
    let create_epilogue = |shape: &[usize]| -> Result<_> {
        let epilogue = Epilogue::default().with_alpha(0.5).with_bias(upload(cx, &biases, shape)?);
        Ok(epilogue.with_function(is_kept.select(sum * sum, -1), &[&upload(cx, &mask, shape)?]))
    };
    let compute_expected =
        |index: usize| if mask[index] == 0 { -1.0 } else { (8.0 + biases[index]).powi(2) };
    let expected = Vec::from_iter((0..SIZE).map(compute_expected));
    let epilogue = create_epilogue(&[SIZE])?;
    let b = NdTensor::new(&ones, &[SIZE, SIZE])?.permuted(&[1, 0])?;
    for (row_count, is_portable) in [(SIZE, false), (SIZE, true), (1, true)] {
        let a = NdTensor::new(&ones, &[row_count, SIZE])?;
        let math = corral_core::Math::default().with_portable(is_portable);
        let actual = compute::<f32>(cx, a.shape(), |stream, y| {
            stream.ops().with_math(math).matmul(&a, &b, &epilogue, y)
        })?;
        assert_slices_eq(&actual, &expected.repeat(row_count))?;
    }
    let epilogue = create_epilogue(&[SIZE, 1])?;
    let x = NdTensor::new(&ones, &[2, SIZE, 1])?;
    let w = NdTensor::new(&ones, &[SIZE, SIZE, 1])?;
    let actual = compute::<f32>(cx, x.shape(), |stream, y| {
        stream.ops().convolution(&Window::default(), &x, &w, &epilogue, y)
    })?;
    assert_slices_eq(&actual, &expected.repeat(2))
}

fn wrong_expressions(cx: &Context) -> Outcome {
    let ops = cx.stream.ops();
    let [a, b] = &Expr::inputs();
    let bytes = &upload(cx, &[1u8, 2], &[2])?;
    let unsigned = &upload(cx, &[1u64, 2], &[2])?;
    let signed = &upload(cx, &[1i32, 2, 3], &[3])?.narrowed(0, 0..2)?;
    let floats = &upload(cx, &[1.0f32; 3], &[3])?;
    let output = cx.stream.upload(&[5.0f32; 2])?;
    let y = &NdTensor::new(&output, &[2])?;
    assert_error(ops.map(&(a + b), &[bytes], y), InvalidArgument, &["input 1", "1 inputs"])?;
    assert_error(ops.map(&(a + 256), &[bytes], y), InvalidArgument, &["256", "u8"])?;
    assert_error(ops.map(&(a + b), &[unsigned, signed], y), Unsupported, &["u64", "i32"])?;
    assert_error(ops.map(&(a & 1), &[y], y), Unsupported, &["integers"])?;
    assert_error(ops.map(a, &[floats], y), InvalidArgument, &["[3]", "[2]"])?;
    assert_error(ops.map(a, &[bytes; 9], y), LimitExceeded, &["8", "9"])?;
    assert_error(ops.map_reduce(Reduction::Sum, a, &[], y), InvalidArgument, &["input"])?;
    let mismatched = ops.map_reduce(Reduction::Sum, a, &[bytes, floats], y);
    assert_error(mismatched, InvalidArgument, &["[3]", "[2]"])?;
    // Neither a long chain nor a wide tree may overflow the stack or take long.
    let chain = (0..1_000_000).fold(a.clone(), |sum, _| sum + a);
    assert_error(ops.map(&chain, &[bytes], y), LimitExceeded, &["256"])?;
    let tree = (0..200).fold(a.clone(), |power, _| &power * &power + 1);
    assert_error(ops.map(&tree, &[bytes], y), LimitExceeded, &["256"])?;
    cx.assert_buffer_eq(&output, &[5.0; 2])?;
    // As a tree this has 2⁶⁴ leaves.
    let doubled = (0..64).fold(a.cast(DType::F32), |sum, _| &sum + &sum);
    ops.map(&doubled, &[bytes], y)?;
    cx.assert_buffer_eq(&output, &[2.0f32.powi(64), 2.0f32.powi(65)])
}
