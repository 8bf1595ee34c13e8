//! GEMM.

use corral_core::DType::{self, BF16, F16, F32, F64, I8, I32};
use corral_core::{Blas, Math, Matrix};
use proptest::prelude::*;
use proptest::sample::select;

use super::layouts::{Factor, MatrixLayout, Role, draw_extent, draw_offset};
use crate::cases::prelude::*;
use crate::numeric::{self, Format, Operands, TF32_ROUNDOFF, check_each, extents};
use crate::oracle::{gemm, get_roundoff};

/// Input, output and accumulator.
type Types = [DType; 3];

const ALL_F32: Types = [F32; 3];

/// Takes α, the lists of A, B and C, and β.
type Call = fn(Blas, corral_core::Scalar, &[Vec<Matrix>; 3], corral_core::Scalar) -> Result<()>;

pub fn register(group: &mut Group<'_>) {
    group.add_eager_and_graph_cases("gemm_f32", |cx| check_generated(cx, ALL_F32));
    group.add_eager_and_graph_cases("gemm_f64", |cx| check_generated(cx, [F64; 3]));
    group.add_eager_and_graph_cases("gemm_f16", |cx| check_generated(cx, [F16, F16, F32]));
    group.add_eager_and_graph_cases("gemm_f16_into_f32", |cx| check_generated(cx, [F16, F32, F32]));
    group.add_eager_and_graph_cases("gemm_f16_summed_in_f16", |cx| check_generated(cx, [F16; 3]));
    group.add_eager_and_graph_cases("gemm_bf16", |cx| check_generated(cx, [BF16, BF16, F32]));
    group.add_eager_and_graph_cases("gemm_bf16_into_f32", |cx| {
        check_generated(cx, [BF16, F32, F32])
    });
    group.add_eager_and_graph_cases("gemm_i8", |cx| check_generated(cx, [I8, I32, I32]));
    add!(group.add_eager_and_graph_cases: gemm_in_every_order, gemm_strided_batches, gemm_list, gemm_mixed_list);
    add!(group.add_eager_and_graph_cases: gemm_with_zero_factors_ignores_nans, gemm_with_device_factors);
    add!(group.add_eager_and_graph_cases: gemm_empty, gemm_on_blocks_of_one_matrix, gemm_with_tf32);
    add!(group.once: gemm_long_sums, gemm_i8_of_ragged_sizes, gemm_at_model_sizes);
    add!(group.add_eager_and_graph_cases: gemm_adds_to_c_before_it_rounds);
}

/// Whether the entries of a batch share an input, and how that is expressed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sharing {
    PerEntry,
    Single,
    StrideZero,
}

#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    /// m, n and k.
    sizes: [usize; 3],
    batch: usize,
    layouts: [MatrixLayout; 3],
    sharing: [Sharing; 2],
    factors: [Factor; 2],
    offset: usize,
    math: Math,
}

impl Gemm {
    /// Packed and aligned, in the order that every library has its fastest kernels for.
    pub fn new(sizes: [usize; 3]) -> Self {
        Self {
            sizes,
            batch: 1,
            layouts: [
                MatrixLayout::ROW_MAJOR,
                MatrixLayout::COLUMN_MAJOR,
                MatrixLayout::COLUMN_MAJOR,
            ],
            sharing: [Sharing::PerEntry; 2],
            factors: [-2.0, 3.0].map(Factor::on_host),
            offset: 0,
            math: Math::default(),
        }
    }

    fn draw() -> impl Strategy<Value = Self> {
        let sharing = || select(&[Sharing::PerEntry, Sharing::Single, Sharing::StrideZero][..]);
        let parts = (
            [draw_extent(), draw_extent(), draw_extent()],
            select(&[1, 1, 2, 3][..]),
            [MatrixLayout::draw(), MatrixLayout::draw(), MatrixLayout::draw()],
            [sharing(), sharing()],
            [Factor::draw(), Factor::draw()],
            draw_offset(),
            any::<bool>(),
        );
        parts.prop_map(|(sizes, batch, layouts, sharing, factors, offset, deterministic)| {
            let math = Math::default().with_deterministic(deterministic);
            Self { sizes, batch, layouts, sharing, factors, offset, math }
        })
    }

    pub fn check(self, cx: &Context, types: Types) -> Outcome {
        Self::check_all(cx, types, &[self], |blas, alpha, [a, b, c], beta| {
            blas.gemm(alpha, &a[0], &b[0], beta, &c[0])
        })
    }

    fn check_list(cx: &Context, types: Types, list: &[Self]) -> Outcome {
        Self::check_all(cx, types, list, |blas, alpha, [a, b, c], beta| {
            blas.gemm_list(alpha, a, b, beta, c)
        })
    }

    /// Checks one `call` on all the problems of `list`, with the settings of the first.
    fn check_all(
        cx: &Context,
        [input, output, accumulator]: Types,
        list: &[Self],
        call: Call,
    ) -> Outcome {
        let Self { factors: [alpha, beta], offset, math, .. } = list[0];
        let roundoff = if math.tf32 { TF32_ROUNDOFF } else { get_roundoff(accumulator) };
        let operands = Operands::new(cx).with_roundoff(roundoff);
        let [input, output, factor] =
            [input, output, accumulator].map(|dtype| Format { dtype, offset, ..numeric::F32 });
        let role = if alpha.value == 0.0 { Role::Ignored } else { Role::Input };
        let mut views = <[Vec<Matrix>; 3]>::default();
        let mut results = Vec::new();
        for &Self { sizes: [m, n, k], batch, layouts, sharing, .. } in list {
            let mut add_input = |name, index: usize, rows, columns| {
                let shape =
                    [if sharing[index] == Sharing::PerEntry { batch } else { 1 }, rows, columns];
                let (operand, view) =
                    layouts[index].add_matrix(&operands, name, role, input, shape)?;
                let is_repeated = sharing[index] == Sharing::StrideZero;
                views[index].push(if is_repeated { view.with_batch(batch, 0) } else { view });
                Outcome::Ok(operand)
            };
            let a = add_input("A", 0, m, k)?;
            let b = add_input("B", 1, k, n)?;
            let c_role = Role::from_beta(beta);
            let (c, c_view) =
                layouts[2].add_matrix(&operands, "C", c_role, output, [batch, m, n])?;
            views[2].push(c_view);
            let sums = gemm::multiply(&a.values, &b.values);
            results.push((gemm::scale_and_add(alpha.value, &sums, beta.value, &c.values), c));
        }
        let alpha = alpha.upload(&operands, factor)?;
        let beta = beta.upload(&operands, factor)?;
        operands.submit(|s| {
            call(s.blas().with_math(math).with_accumulator(accumulator), alpha, &views, beta)
        })?;
        results.iter().try_for_each(|(expected, c)| operands.check(c, expected))
    }
}

/// Checks fixed problems, naming the one that fails.
fn check_fixed(cx: &Context, types: Types, problems: impl IntoIterator<Item = Gemm>) -> Outcome {
    check_each(problems, |gemm| gemm.check(cx, types))
}

fn check_generated(cx: &Context, types: Types) -> Outcome {
    let tiles = Gemm::new([16, 24, 32]);
    check_fixed(cx, types, [tiles, Gemm { batch: 2, ..tiles }])?;
    cx.for_all(Effort::new(20), Gemm::draw(), |gemm| gemm.check(cx, types))
}

fn gemm_at_model_sizes(cx: &Context) -> Outcome {
    let problems = || (Gemm::draw(), extents::draw_gemm_sizes());
    for types in [ALL_F32, [F16, F16, F32], [BF16, BF16, F32]] {
        cx.for_all(extents::EFFORT, problems(), |&(gemm, sizes)| {
            Gemm { sizes, batch: 1, ..gemm }.check(cx, types)
        })?;
    }
    Ok(())
}

fn gemm_in_every_order(cx: &Context) -> Outcome {
    let layout = |orders: usize, index: usize| {
        [MatrixLayout::COLUMN_MAJOR, MatrixLayout::ROW_MAJOR][orders >> index & 1]
            .with_gap(index + 1)
    };
    let problems = (0..8).map(|orders| Gemm {
        layouts: [0, 1, 2].map(|index| layout(orders, index)),
        ..Gemm::new([5, 7, 3])
    });
    check_fixed(cx, ALL_F32, problems)
}

fn gemm_strided_batches(cx: &Context) -> Outcome {
    use Sharing::*;
    let batch = Gemm {
        batch: 3,
        layouts: [MatrixLayout::ROW_MAJOR.with_gap(2); 3],
        ..Gemm::new([4, 6, 5])
    };
    let heads = Gemm {
        layouts: [MatrixLayout { is_interleaved: true, ..MatrixLayout::ROW_MAJOR }; 3],
        ..batch
    };
    let shared =
        [[Single, PerEntry], [PerEntry, StrideZero]].map(|sharing| Gemm { sharing, ..batch });
    check_fixed(cx, ALL_F32, [batch, heads].into_iter().chain(shared))
}

/// Problems of one shape, which libraries take as arrays of pointers.
fn gemm_list(cx: &Context) -> Outcome {
    let types = [ALL_F32, [F64; 3], [F16, F16, F32], [BF16, F32, F32], [I8, I32, I32]];
    for types in types {
        Gemm::check_list(cx, types, &[Gemm::new([8, 12, 16]); 3])?;
    }
    cx.for_all(Effort::new(12), (Gemm::draw(), 1..4usize), |(gemm, len)| {
        Gemm::check_list(cx, ALL_F32, &vec![Gemm { batch: 1, ..*gemm }; *len])
    })
}

fn gemm_mixed_list(cx: &Context) -> Outcome {
    cx.submit(|s| s.blas().gemm_list(1.0, &[], &[], 0.0, &[]))?;
    let lists = prop::collection::vec(Gemm::draw(), 2..4);
    cx.for_all(Effort::new(8), lists, |list| Gemm::check_list(cx, ALL_F32, list))
}

fn gemm_with_zero_factors_ignores_nans(cx: &Context) -> Outcome {
    let make_problems = |side: fn(f64) -> Factor| {
        [[3.0, 0.0], [0.0, 3.0], [0.0, 0.0]]
            .map(|factors| Gemm { factors: factors.map(side), ..Gemm::new([5, 7, 3]) })
    };
    check_fixed(cx, ALL_F32, make_problems(Factor::on_host))?;
    check_fixed(cx, ALL_F32, make_problems(Factor::on_device))?;
    check_fixed(cx, [BF16, BF16, F32], make_problems(Factor::on_host))
}

fn gemm_with_device_factors(cx: &Context) -> Outcome {
    let host = Factor::on_host;
    let device = Factor::on_device;
    let sides = [[device(0.75), host(-1.5)], [host(0.75), device(-1.5)], [device(0.75); 2]];
    let batch = Gemm {
        batch: 2,
        layouts: [MatrixLayout::ROW_MAJOR.with_gap(1); 3],
        ..Gemm::new([5, 7, 3])
    };
    check_fixed(cx, ALL_F32, sides.map(|factors| Gemm { factors, ..batch }))
}

/// With k zero, C is still scaled.
fn gemm_empty(cx: &Context) -> Outcome {
    let problems = [[0, 3, 2], [3, 0, 2], [3, 2, 0], [0, 0, 0]].map(Gemm::new);
    let cleared = Gemm { factors: [1.0, 0.0].map(Factor::on_host), ..Gemm::new([3, 2, 0]) };
    let no_batch = Gemm { batch: 0, ..Gemm::new([3, 2, 2]) };
    check_fixed(cx, ALL_F32, problems.into_iter().chain([cleared, no_batch]))
}

/// As a blocked factorisation does: the operands interleave in memory, and do not overlap.
fn gemm_on_blocks_of_one_matrix(cx: &Context) -> Outcome {
    let whole = cx.stream.upload(&[1.0f32, 2.0, 9.0, 9.0, 3.0, 4.0, 9.0, 9.0])?;
    let left = Matrix::row_major(&whole, 2, 2).with_leading(4);
    let right = Matrix::row_major(whole.view(2..)?, 2, 2).with_leading(4);
    cx.submit(|s| s.blas().gemm(1.0, &left, &left.transposed(), 0.0, &right))?;
    cx.assert_buffer_eq(&whole, &[1.0, 2.0, 5.0, 11.0, 3.0, 4.0, 11.0, 25.0])
}

/// TF32 applies to one call: the next call has full precision.
fn gemm_with_tf32(cx: &Context) -> Outcome {
    let full = Gemm::new([64, 64, 16]);
    check_fixed(cx, ALL_F32, [Gemm { math: Math::default().with_tf32(true), ..full }, full])
}

/// Libraries support i8 only for sizes that are multiples of 4.
fn gemm_i8_of_ragged_sizes(cx: &Context) -> Outcome {
    let layouts = [MatrixLayout::ROW_MAJOR, MatrixLayout::COLUMN_MAJOR, MatrixLayout::COLUMN_MAJOR]
        .map(|layout| layout.with_gap(1));
    let batch = Gemm { batch: 2, layouts, ..Gemm::new([5, 7, 3]) };
    check_fixed(
        cx,
        [I8, I32, I32],
        [batch, Gemm { factors: [2.0, -1.0].map(Factor::on_device), ..batch }],
    )
}

/// Libraries split a long sum among blocks, and must not add the parts in the output type.
fn gemm_long_sums(cx: &Context) -> Outcome {
    let long = Gemm::new([4, 4, 4096]);
    [ALL_F32, [F16, F16, F32], [BF16, BF16, F32]]
        .into_iter()
        .try_for_each(|types| long.check(cx, types))
}

/// With β one, cuBLAS's kernels for Hopper round the product to C's type and then add. That loses
/// all precision of a result in which the two nearly cancel.
fn gemm_adds_to_c_before_it_rounds(cx: &Context) -> Outcome {
    let problems = [(1.0, 1), (-2.0, 1), (1.0, 2)].map(|(alpha, batch)| Gemm {
        factors: [alpha, 1.0].map(Factor::on_host),
        batch,
        ..Gemm::new([16, 16, 8])
    });
    check_fixed(cx, [F16, F16, F32], problems)?;
    check_fixed(cx, [BF16, BF16, F32], problems)
}
