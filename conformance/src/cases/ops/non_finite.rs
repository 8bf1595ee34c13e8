//! NaNs give the same result through every interface and library, and large inputs do not overflow.

use corral_core::{Activation, DType, Epilogue, Norm, Pooling, PoolingKind, Window};

use crate::cases::prelude::*;
use crate::numeric::{F32, Format, Operands, Order, check_each};
use crate::oracle::{HostTensor, Real, get_roundoff};

const NAN: f64 = f64::NAN;
const INFINITY: f64 = f64::INFINITY;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: relu_keeps_nan, max_pooling_keeps_nan, fused_relu_keeps_nan, norms_of_huge_values);
}

fn relu_keeps_nan(cx: &Context) -> Outcome {
    let fill = |values: &[f64]| HostTensor::new(&[2, 5, 3, 4], values);
    let functions = [(Activation::Relu, 0.0, 0.0), (Activation::LeakyRelu(0.5), 0.5, -INFINITY)];
    let inputs =
        Format::PACKED.iter().flat_map(|&format| functions.map(|function| (format, function)));
    check_each(inputs, |&(format, (function, slope, minimum))| {
        let operands = Operands::new(cx);
        let x = operands
            .add_input("x", format, &fill(&[NAN, -INFINITY, -1.0, 2.0, INFINITY, 3.0]))?
            .to_4d();
        let dy = operands.add_input("dy", format, &fill(&[4.0, 4.0, NAN, NAN, 4.0, 4.0]))?;
        let y = operands.add_inout("y", format, &fill(&[7.0]))?;
        let dx = operands.add_inout("dx", format, &fill(&[7.0]))?;
        cx.stream.dnn().activation(function, &x, &y.to_4d())?;
        cx.stream.dnn().activation_backward(function, &x, &y.to_4d(), &dy.to_4d(), &dx.to_4d())?;
        operands.check_exact(&y, &[NAN, minimum, -slope, 2.0, INFINITY, 3.0])?;
        operands.check_exact(&dx, &[4.0 * slope, 4.0 * slope, NAN, NAN, 4.0, 4.0])
    })
}

fn max_pooling_keeps_nan(cx: &Context) -> Outcome {
    let planes =
        [[NAN, 1.0, 2.0, 3.0], [1.0, NAN, INFINITY, 2.0], [1.0, 2.0, 3.0, NAN], [-INFINITY; 4]];
    let gradients =
        [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 1.0], [1.0, 0.0, 0.0, 0.0]];
    let pooling = Pooling::new(PoolingKind::Max, [2, 2]);
    check_each(Format::PACKED, |&&format| {
        let operands = Operands::new(cx);
        let x =
            operands.add_input("x", format, &HostTensor::new(&[2, 8, 2, 2], &planes.concat()))?;
        let y = operands.add_inout("y", format, &HostTensor::new(&[2, 8, 1, 1], &[7.0]))?;
        let dy = operands.add_input("dy", format, &HostTensor::new(&y.values.shape, &[1.0]))?;
        let dx = operands.add_output("dx", format, &x.values.shape)?;
        cx.stream.dnn().pool(&pooling, &x.to_4d(), &y.to_4d())?;
        cx.stream.dnn().pool_backward(&pooling, &x.to_4d(), &dy.to_4d(), &dx.to_4d())?;
        operands.check_exact(&y, &[NAN, NAN, NAN, -INFINITY])?;
        operands.check_exact(&dx, &gradients.concat())
    })
}

/// The shapes are ones for which libraries fuse the epilogue.
fn fused_relu_keeps_nan(cx: &Context) -> Outcome {
    check_each(Format::PACKED, |&&format| {
        let operands = Operands::new(cx);
        let add_ones = |name, format, shape: &[usize]| {
            operands.add_inout(name, format, &HostTensor::new(shape, &[1.0]))
        };
        let make_epilogue = |shape: &[usize]| {
            let values = HostTensor::new(shape, &[NAN, -100.0, 1.0, -INFINITY]);
            let bias = operands.add_input("bias", format, &values)?.tensor.clone();
            Outcome::Ok(Epilogue::default().with_activation(Activation::Relu).with_bias(bias))
        };
        let a = add_ones("a", format, &[64, 32])?;
        let b = add_ones("b", format, &[32, 64])?;
        let y = add_ones("matmul's y", format, &[64, 64])?;
        cx.stream.ops().matmul(&a.tensor, &b.tensor, &make_epilogue(&[64])?, &y.tensor)?;
        operands.check_exact(&y, &[NAN, 0.0, 33.0, 0.0])?;

        let format = format.with_order(Order::ChannelsLast);
        let x = add_ones("x", format, &[2, 8, 10, 10])?;
        let w = add_ones("w", format, &[32, 8, 3, 3])?;
        let y = add_ones("convolution's y", format, &[2, 32, 8, 8])?;
        let epilogue = make_epilogue(&[32, 1, 1])?;
        cx.stream.ops().convolution(
            &Window::default(),
            &x.tensor,
            &w.tensor,
            &epilogue,
            &y.tensor,
        )?;
        operands.check_exact(&y, &[NAN, 0.0, 73.0, 0.0].map(|value| [value; 64]).concat())
    })
}

/// The sum of the squares is far outside the range of f32.
fn norms_of_huge_values(cx: &Context) -> Outcome {
    let rows = [(4, 1e20), (4, 3e38), (4096, 1e18), (40_000, 1e30)]
        .map(|(length, magnitude)| ([2, length], magnitude, F32));
    // A thread has several items, as in a batch norm with the channels last.
    let columns = ([8, 4096], 1e18, F32.with_order(Order::Transposed));
    check_each(rows.into_iter().chain([columns]), |&(shape, magnitude, format)| {
        let fill = |first: f64, rest| HostTensor::new(&shape, &[first, rest, rest, rest]);
        let operands = Operands::new(cx);
        let x = operands.add_input("x", format, &fill(magnitude, -magnitude))?;
        // The tolerance is twice the error bound: 10⁻⁴.
        let add_error = |value: Real| value.add_error(5e-5 / get_roundoff(DType::F32));
        for (norm, first) in [(Norm::layer(&[1]), 3f64.sqrt()), (Norm::rms(&[1]), 1.0)] {
            let y = operands.add_output("y", format, &shape)?;
            super::get_portable_ops(&cx.stream).normalize(&norm, &x.tensor, &y.tensor)?;
            operands.check(&y, &fill(first, -1.0 / first).map(add_error))?;
        }
        Ok(())
    })
}
