//! Copies, activations and broadcast arithmetic.

use corral_core::{
    Activation, BinaryOp, DType, Element, NdTensor, bf16, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz,
    f16,
};
use proptest::sample::select;

use super::{EFFORT, draw_shapes};
use crate::cases::prelude::*;
use crate::numeric::{BF16, F16, F32, Format, Operands, Order, with_input_context};
use crate::oracle::{HostTensor, Real, activation};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: broadcast_arithmetic, copies);
    add!(group.once: large_broadcasts, conversions, eight_bit_floats, activations_keep_their_digits);
}

fn check_binary(
    cx: &Context,
    op: BinaryOp,
    shapes: [&[usize]; 3],
    formats: [Format; 3],
) -> Outcome {
    let operands = Operands::new(cx);
    let a = operands.add_random("a", formats[0], shapes[0])?;
    let b = operands.add_random("b", formats[1], shapes[1])?;
    let y = operands.add_output("y", formats[2], shapes[2])?;
    operands.submit(|s| super::get_portable_ops(s).binary(op, &a.tensor, &b.tensor, &y.tensor))?;
    let function = |a: Real, b: Real| match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a * b,
        _ => a / b,
    };
    operands.check(&y, &a.values.zip_with(&b.values, function).broadcast_to(shapes[2]))
}

fn broadcast_arithmetic(cx: &Context) -> Outcome {
    use BinaryOp::*;
    let inputs =
        (select(vec![Add, Subtract, Multiply, Divide]), draw_shapes(), Format::draw_strided());
    cx.for_all(EFFORT, inputs, |(op, (shape, reduced), format)| {
        // The first operand is broadcast along the axes where the second is not.
        let complement =
            Vec::from_iter(shape.iter().zip(reduced).map(|(n, m)| if m == n { 1 } else { *n }));
        let reduced = &reduced[reduced.iter().take_while(|n| **n == 1).count()..];
        check_binary(
            cx,
            *op,
            [&complement, reduced, shape],
            [format.with_order(Order::Packed), *format, *format],
        )
    })
}

fn large_broadcasts(cx: &Context) -> Outcome {
    check_binary(cx, BinaryOp::Add, [&[70, 136], &[136], &[70, 136]], [BF16, F32, BF16])?;
    check_binary(cx, BinaryOp::Divide, [&[3, 1, 40], &[9, 1], &[3, 9, 40]], [F32, F16, F32])?;
    // All but the last three elements are vectorized.
    check_binary(cx, BinaryOp::Subtract, [&[32_771], &[], &[32_771]], [F16; 3])
}

fn check_copy(cx: &Context, shapes: [&[usize]; 2], [from, to]: [Format; 2]) -> Outcome {
    let operands = Operands::new(cx);
    let x = operands.add_random("x", from, shapes[0])?;
    let y = operands.add_output("y", to, shapes[1])?;
    operands.submit(|s| s.ops().copy(&x.tensor, &y.tensor))?;
    operands.check(&y, &x.values.broadcast_to(shapes[1]))
}

fn copies(cx: &Context) -> Outcome {
    check_copy(cx, [&[2, 70, 5, 7]; 2], [F32, BF16.with_order(Order::ChannelsLast)])?;
    check_copy(cx, [&[17, 130]; 2], [F16.with_order(Order::Transposed), F16])?;
    check_copy(cx, [&[33, 64]; 2], [BF16, F32])?;
    cx.for_all(
        EFFORT,
        (draw_shapes(), Format::draw_strided(), Format::draw_strided()),
        |((shape, reduced), from, to)| {
            check_copy(cx, [reduced, shape], [*from, to.with_dtype(DType::F32)])
        },
    )
}

fn convert<From: Element, To: Element>(cx: &Context, values: &[From]) -> Outcome<Vec<To>> {
    let x = cx.stream.upload(values)?;
    let y = cx.stream.alloc::<To>(values.len())?;
    let shape = [values.len()];
    cx.stream.ops().copy(&NdTensor::new(x, &shape)?, &NdTensor::new(&y, &shape)?)?;
    Ok(cx.stream.download(&y)?)
}

fn conversions(cx: &Context) -> Outcome {
    let floats = [-1e30, -129.5, -0.9, 2.5, 127.9, 3e9, f32::INFINITY, f32::NAN];
    assert_slices_eq(&convert(cx, &floats)?, &floats.map(|x| x as i8))?;
    assert_slices_eq(&convert(cx, &floats)?, &floats.map(|x| x as u32))?;
    let integers = [i64::MIN, -257, -1, (1 << 53) + (1 << 29) + 1, i64::MAX];
    assert_slices_eq(&convert(cx, &integers)?, &integers.map(|x| x as u16))?;
    assert_slices_eq(&convert(cx, &integers)?, &integers.map(|x| x as f32))?;
    // Slightly above a tie: double rounding through f32 would round it down.
    let doubles = [1.0 + 2f64.powi(-11) + 2f64.powi(-40), -1e300, 1e-300];
    assert_slices_eq(
        &convert(cx, &doubles)?,
        &[1.0 + 2f32.powi(-10), -f32::INFINITY, 0.0].map(f16::from_f32),
    )?;
    assert_slices_eq(&convert(cx, &[257i32, 259, -3])?, &[256.0, 260.0, -3.0].map(bf16::from_f32))
}

fn eight_bit_floats(cx: &Context) -> Outcome {
    macro_rules! check {
        ($($f8:ident)+) => {$(
            let codes: Vec<$f8> = bytemuck::cast_vec(Vec::from_iter((0..=255u8).cycle().take(512)));
            let exact: Vec<f32> = codes.iter().map(|code| code.to_f32()).collect();
            let format_all = |values: &[f32]| Vec::from_iter(values.iter().map(f32::to_string));
            assert_slices_eq(&format_all(&convert(cx, &codes)?), &format_all(&exact))?;
            let ties = exact.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
            let values: Vec<f32> = ties.chain([f32::NEG_INFINITY]).flat_map(|x| [x, x * 1.001]).collect();
            let actual: Vec<f32> = convert::<f32, $f8>(cx, &values)?.iter().map(|x| x.to_f32()).collect();
            let expected: Vec<f32> = values.iter().map(|x| $f8::from_f32(*x).to_f32()).collect();
            with_input_context($f8::DTYPE, assert_slices_eq(&format_all(&actual), &format_all(&expected)))?;
        )+};
    }
    check!(f8e4m3 f8e5m2 f8e4m3fnuz f8e5m2fnuz);
    Ok(())
}

/// The error is relative to the result, also in the tails and near zero.
fn activations_keep_their_digits(cx: &Context) -> Outcome {
    use Activation::*;
    let magnitudes = [1e-30, 1e-7, 1e-3, 0.3, 0.75, 1.3, 3.0, 5.5, 9.0, 17.0, 60.0, 1e4, 1e19];
    let samples = Vec::from_iter(magnitudes.into_iter().flat_map(|x| [x, -x]));
    let sweep = Vec::from_iter((0..1024).map(|step| f64::from(step - 512) / 48.0));
    // This slope is not exact in any 16-bit type.
    let functions = activation::ALL.iter().chain(&[LeakyRelu(0.1)]);
    let sampled =
        functions.flat_map(|&function| [F32, BF16].map(|format| (function, format, &samples)));
    for (function, format, finite) in sampled.chain([(Gelu, F16, &sweep), (Silu, F32, &sweep)]) {
        let operands = Operands::new(cx);
        let inputs = [finite, &[f64::NAN, f64::INFINITY].repeat(4)[..]].concat();
        let x = operands.add_input("x", format, &HostTensor::new(&[inputs.len()], &inputs))?;
        let y = operands.add_output("y", format, &[inputs.len()])?;
        let dy = operands.add_random("dy", format, &[finite.len()])?;
        let dx = operands.add_output("dx", format, &[finite.len()])?;
        let finite_x = x.tensor.narrowed(0, 0..finite.len())?;
        operands.submit(|s| {
            super::get_portable_ops(s).activation(function, &x.tensor, &y.tensor)?;
            super::get_portable_ops(s)
                .activation_backward(function, &finite_x, &dy.tensor, &dx.tensor)
        })?;
        let expected = x.values.map(|x| activation::forward_with_tail_error(function, x));
        with_input_context(function, operands.check(&y, &expected))?;
        let finite_x = HostTensor::new(&[finite.len()], &x.values.data);
        let expected = finite_x.map(|x| activation::differentiate(function, x)) * &dy.values;
        with_input_context(function, operands.check(&dx, &expected))?;
    }
    Ok(())
}
