//! Matmul with epilogues, FP8 inputs and groups.

use corral_core::{Activation, DType, Epilogue, Math, NdTensor};
use proptest::prelude::*;
use proptest::sample::select;

use crate::cases::prelude::*;
use crate::numeric::{
    BF16, F16, F32, Format, Operands, Order, check_each, extents, with_input_context,
};
use crate::oracle::{HostTensor, Real, activation, gemm, get_roundoff};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: matmuls, fused_matmuls, fp8_matmuls, tuned_matmuls, grouped_matmuls);
    add!(group.once: portable_matmuls, matrix_times_vector, residual_in_place);
    add!(group.once: matmuls_at_model_sizes, matmul_adds_before_it_rounds);
}

#[derive(Clone, Copy, Debug)]
struct Problem<'a> {
    /// The leading dimensions of a, b and y.
    batches: [&'a [usize]; 3],
    /// m, n and k.
    sizes: [usize; 3],
    formats: [Format; 3],
    /// With scales, whether they are per row and per column, not per tensor.
    scales: Option<bool>,
    bias: bool,
    residual: bool,
    activation: Option<Activation>,
    math: Math,
    /// The row count of each group, for a grouped matmul.
    groups: Option<&'a [u32]>,
}

/// A linear layer: a and b are both contiguous along k.
fn make_linear(sizes: [usize; 3], format: Format) -> Problem<'static> {
    let formats = [format, format.with_order(Order::Transposed), format];
    let math = Math::default();
    Problem {
        batches: [&[]; 3],
        sizes,
        formats,
        scales: None,
        bias: true,
        residual: false,
        activation: None,
        math,
        groups: None,
    }
}

fn make_portable(problem: Problem) -> Problem {
    Problem { math: problem.math.with_portable(true), ..problem }
}

fn check_all(cx: &Context, problems: &[Problem]) -> Outcome {
    check_each(problems, |problem| check_matmul(cx, problem))
}

fn check_matmul(cx: &Context, problem: &Problem) -> Outcome {
    let Problem { batches, sizes: [m, n, k], formats, scales, groups, .. } = *problem;
    let operands = Operands::new(cx);
    let y_shape = [batches[2], &[m, n]].concat();
    let a = operands.add_random("a", formats[0], &[batches[0], &[m, k]].concat())?;
    let b = operands.add_random("b", formats[1], &[batches[1], &[k, n]].concat())?;
    let y = operands.add_inout("y", formats[2], &operands.draw(&y_shape))?;
    let row_shape = |len| [if groups.is_some() { batches[1] } else { &[] }, &[1, len]].concat();

    let is_library = !problem.math.portable && groups.is_none();
    // Hopper accumulates FP8 terms with fewer mantissa bits than f32 has.
    let is_reduced_precision = is_library && formats[0].dtype.size() == 1;
    let term_error = f64::from(is_reduced_precision) * 2f64.powi(-12) / get_roundoff(DType::F32);
    let mut expected = gemm::multiply_with_term_error(&a.values, &b.values, term_error) * 0.75;
    let mut epilogue = Epilogue::default().with_alpha(0.75);
    if let Some(are_vectors) = scales {
        let [a_len, b_len] = if are_vectors { [m, n] } else { [1, 1] };
        let a_scale = operands.add_random("a_scale", F32, &[a_len, 1])?;
        let b_scale = operands.add_random("b_scale", F32, &row_shape(b_len))?;
        epilogue = epilogue.with_scales(a_scale.tensor.clone(), b_scale.tensor.clone());
        expected = expected * &a_scale.values * &b_scale.values;
    }
    if problem.bias {
        let bias =
            operands.add_random("bias", formats[2].with_order(Order::Packed), &row_shape(n))?;
        epilogue = epilogue.with_bias(bias.tensor.clone());
        expected = expected + &bias.values;
    }
    let residual = operands.add_random("residual", formats[2], &y_shape)?;
    let beta = if problem.residual { -1.5 } else { 0.0 };
    epilogue = epilogue.with_residual(beta, residual.tensor.clone());
    if problem.residual {
        expected = expected + &residual.values * f64::from(beta);
    }
    if let Some(function) = problem.activation {
        epilogue = epilogue.with_activation(function);
        // The libraries' tanh is accurate to 2⁻¹¹, and 1 + tanh amplifies that error.
        let has_fast_tanh =
            function == Activation::GeluTanh && is_library && formats[2].dtype != DType::F32;
        let input_error = |x: Real| if has_fast_tanh { x.round_to(DType::F16) } else { x }.error;
        expected = expected.map(|x| activation::forward(function, x).add_error(input_error(x)));
    }
    let Some(groups) = groups else {
        operands.submit(|s| {
            s.ops().with_math(problem.math).matmul(&a.tensor, &b.tensor, &epilogue, &y.tensor)
        })?;
        return operands.check(&y, &expected);
    };
    let sizes = cx.stream.upload(groups)?;
    operands
        .submit(|s| s.ops().grouped_matmul(&sizes, &a.tensor, &b.tensor, &epilogue, &y.tensor))?;
    // `expected` is `[groups, m, n]`. Rows that belong to no group are unchanged.
    let row_groups =
        groups.iter().enumerate().flat_map(|(group, &size)| (0..size).map(move |_| group));
    let row_groups = Vec::from_iter(row_groups.take(m));
    let select_group = |index: &[usize]| match row_groups.get(index[0]) {
        Some(&group) => expected[&[group, index[0], index[1]]],
        None => y.values[index],
    };
    operands.check(&y, &HostTensor::from_fn(&y_shape, select_group))
}

fn matmuls(cx: &Context) -> Outcome {
    let batches: Vec<[&[usize]; 3]> =
        vec![[&[]; 3], [&[2, 3], &[], &[2, 3]], [&[3]; 3], [&[2, 1], &[3], &[2, 3]]];
    let sizes = (0..7usize, 1..7usize, 0..14usize);
    let inputs =
        (select(batches), sizes, [Format::draw_strided(), Format::draw_strided()], any::<bool>());
    cx.for_all(Effort::new(12), inputs, |&(batches, (m, n, k), [first, second], bias)| {
        let formats = [first, second, first].map(|format| format.with_dtype(DType::F32));
        check_matmul(cx, &Problem { batches, formats, bias, ..make_linear([m, n, k], F32) })
    })
}

fn matmuls_at_model_sizes(cx: &Context) -> Outcome {
    let formats = select(Format::PACKED);
    let inputs = (extents::draw_gemm_sizes(), formats, any::<bool>());
    cx.for_all(extents::EFFORT, inputs, |&(sizes, format, residual)| {
        let problem = Problem { residual, ..make_linear(sizes, format) };
        check_all(cx, &[problem, make_portable(problem)])
    })
}

fn fused_matmuls(cx: &Context) -> Outcome {
    use Activation::*;
    let make = |activation, residual, format| Problem {
        activation,
        residual,
        ..make_linear([24, 48, 32], format)
    };
    let wide = Problem { formats: [F16, F16, F32], ..make(Some(GeluTanh), false, F16) };
    let unbiased = Problem { bias: false, ..make(Some(Relu), false, BF16) };
    let problems = [
        (None, true, F32),
        (Some(Relu), true, F16),
        (Some(GeluTanh), false, BF16),
        (Some(Gelu), true, BF16),
        (Some(Silu), false, F16),
    ];
    check_all(cx, &problems.map(|(function, residual, format)| make(function, residual, format)))?;
    check_all(cx, &[wide, unbiased])
}

/// Both families of formats, whichever of them the device has.
fn fp8_matmuls(cx: &Context) -> Outcome {
    use DType::{F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz};
    let make = |a, b, per_row| {
        let formats = [F32.with_dtype(a), F32.with_dtype(b).with_order(Order::Transposed), BF16];
        Problem { formats, scales: Some(per_row), ..make_linear([32, 48, 64], formats[2]) }
    };
    check_all(cx, &[make(F8E4M3, F8E4M3, false), make(F8E4M3, F8E4M3, true)])?;
    check_all(cx, &[make(F8E5M2, F8E4M3, false), make(F8E4M3Fnuz, F8E5M2Fnuz, true)])?;
    check_all(cx, &[make_portable(make(F8E4M3Fnuz, F8E4M3, true))])
}

/// The second call uses the algorithm that the first one cached.
fn tuned_matmuls(cx: &Context) -> Outcome {
    let math = Math::default().with_tuning(true);
    let problem = Problem {
        math,
        residual: true,
        activation: Some(Activation::Relu),
        ..make_linear([32, 16, 64], F16)
    };
    check_all(cx, &[problem, problem])
}

/// Every operand layout, with partial tiles at the edges.
fn portable_matmuls(cx: &Context) -> Outcome {
    let transposed = BF16.with_order(Order::Transposed);
    let fused = Problem {
        residual: true,
        activation: Some(Activation::Silu),
        ..make_linear([136, 72, 40], F16)
    };
    let strided_k =
        Problem { formats: [transposed, BF16, transposed], ..make_linear([40, 136, 37], BF16) };
    let batched = Problem {
        batches: [&[2, 1], &[3], &[2, 3]],
        formats: [F32.with_order(Order::Scattered), F16, F32],
        ..make_linear([9, 67, 35], F32)
    };
    check_all(cx, &[fused, strided_k, batched, make_linear([70, 12, 68], F32)].map(make_portable))
}

fn matrix_times_vector(cx: &Context) -> Outcome {
    let long = Problem {
        residual: true,
        activation: Some(Activation::GeluTanh),
        ..make_linear([1, 5, 3080], F32)
    };
    check_all(
        cx,
        &[long, make_linear([37, 1, 776], BF16), make_portable(make_linear([3, 5, 301], F16))],
    )
}

fn grouped_matmuls(cx: &Context) -> Outcome {
    let make = |groups, rows, format| Problem {
        batches: [&[], &[4], &[]],
        groups: Some(groups),
        scales: Some(true),
        ..make_linear([rows, 24, 40], format)
    };
    // In the first, the group sizes sum to less than m. In the last, they sum to more.
    check_all(cx, &[make(&[131, 0, 1, 20], 160, BF16), make(&[1, 0, 2, 0], 4, F32)])?;
    check_all(cx, &[make(&[7, u32::MAX, 5, 1], 160, BF16)])
}

fn residual_in_place(cx: &Context) -> Outcome {
    let ones = NdTensor::new(cx.stream.upload(&[1.0f32; 64])?, &[8, 8])?;
    let buffer = cx.stream.upload(&[0.5f32; 64])?;
    let y = NdTensor::new(&buffer, &[8, 8])?;
    for portable in [false, true] {
        let ops = cx.stream.ops().with_math(Math::default().with_portable(portable));
        ops.matmul(&ones, &ones, &Epilogue::default().with_residual(2.0, y.clone()), &y)?;
    }
    cx.assert_buffer_eq(&buffer, &[26.0; 64])
}

/// Each dot product is 2049, which no 16-bit type represents, and a bias or a residual is −2048.
/// cuBLASLt rounds first where the rows of a matrix are not aligned to 16 bytes, and in place.
fn matmul_adds_before_it_rounds(cx: &Context) -> Outcome {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Addend {
        Bias,
        Residual,
        ResidualInPlace,
    }
    let check = |[m, n, k]: [usize; 3], format: Format, addend: Addend| {
        let operands = Operands::new(cx);
        let a = HostTensor::from_fn(&[m, k], |index| [2048.0, 1.0, 0.0][index[1].min(2)]);
        let a = operands.add_input("a", format, &a)?;
        let b = HostTensor::new(&[k, n], &[1.0]);
        let b = operands.add_input("b", format.with_order(Order::Transposed), &b)?;
        let y = operands.add_inout("y", format, &HostTensor::new(&[m, n], &[-2048.0]))?;
        let values = HostTensor::new(&[if addend == Addend::Bias { 1 } else { m }, n], &[-2048.0]);
        let addend_tensor = operands.add_input("addend", format, &values)?.tensor.clone();
        let epilogue = match addend {
            Addend::Bias => Epilogue::default().with_bias(addend_tensor),
            Addend::Residual => Epilogue::default().with_residual(1.0, addend_tensor),
            Addend::ResidualInPlace => Epilogue::default().with_residual(1.0, y.tensor.clone()),
        };
        operands.submit(|s| s.ops().matmul(&a.tensor, &b.tensor, &epilogue, &y.tensor))?;
        operands.check_exact(&y, &[1.0])
    };
    for sizes in [[128, 128, 64], [33, 64, 16], [64, 33, 16], [64, 32, 15]] {
        for format in [F16, BF16] {
            for addend in [Addend::Bias, Addend::Residual, Addend::ResidualInPlace] {
                with_input_context((sizes, format, addend), check(sizes, format, addend))?;
            }
        }
    }
    Ok(())
}
