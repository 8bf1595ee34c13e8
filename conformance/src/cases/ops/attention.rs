//! Attention, its gradients, and decoding over a paged cache.

use std::rc::Rc;

use corral_core::{Attention, DType, NdTensor};
use proptest::prelude::*;
use proptest::sample::select;

use crate::cases::prelude::*;
use crate::numeric::extents::{self, MAX_TERMS, draw_near};
use crate::numeric::{BF16, F16, F32, Format, Operand, Operands, Order, with_input_context};
use crate::oracle::attention::Options;
use crate::oracle::{HostTensor, iterate_indices};

pub fn register(group: &mut Group<'_>) {
    add!(group.add_eager_and_graph_cases: attention, attention_masks);
    add!(group.once: long_attention, wide_heads, attention_with_huge_scores, paged_decoding);
    add!(group.once: attention_at_model_sizes, attention_ignores_hidden_keys);
}

const CAUSAL: [usize; 2] = [usize::MAX, 0];
const SCATTERED: Format = F32.with_order(Order::Scattered);
const OUTPUT_NAMES: [&str; 4] = ["y", "dq", "dk", "dv"];

#[derive(Clone, Debug)]
struct Problem {
    /// The shapes of y, q, k and v.
    shapes: [[usize; 4]; 4],
    options: Options,
    mask_dtype: Option<DType>,
    has_gradients: bool,
}

impl Problem {
    /// `group` is the number of query heads per key head. `widths` are those of k and v.
    fn new(
        [batch, heads, group]: [usize; 3],
        [queries, keys]: [usize; 2],
        widths: [usize; 2],
    ) -> Self {
        let [q, y] = widths.map(|width| [batch, heads * group, queries, width]);
        let [k, v] = widths.map(|width| [batch, heads, keys, width]);
        Self {
            shapes: [y, q, k, v],
            options: Options::default(),
            mask_dtype: None,
            has_gradients: true,
        }
    }

    fn with_window(mut self, window: [usize; 2]) -> Self {
        self.options.window = Some(window);
        self
    }

    /// The device's options, and the oracle's additive mask.
    fn make_options(
        &self,
        cx: &Context,
        operands: &Operands,
    ) -> Outcome<(Attention, Option<HostTensor>)> {
        let Options { ref lengths, window, query_offset, soft_cap, scale } = self.options;
        let mut attention = Attention::default();
        if let Some([before, after]) = window {
            attention = attention.with_window(before, after);
        }
        attention = query_offset.into_iter().fold(attention, Attention::with_query_offset);
        attention = soft_cap.into_iter().fold(attention, Attention::with_soft_cap);
        attention = scale.into_iter().fold(attention, Attention::with_scale);
        if let Some(lengths) = lengths {
            let upload = |i: usize| cx.stream.upload(&Vec::from_iter(lengths.iter().map(|n| n[i])));
            attention = attention.with_query_lengths(upload(0)?).with_key_lengths(upload(1)?);
        }
        let Some(dtype) = self.mask_dtype else { return Ok((attention, None)) };
        // All heads share the mask. It hides a third of the keys, and every key from query 1.
        let [_, [batch, _, queries, _], [_, _, keys, _], _] = self.shapes;
        let random = operands.draw(&[batch, 1, queries, keys]);
        let mask = HostTensor::from_fn(&random.shape, |index| match random[index].value {
            value if index[2] == 1 || value < -0.33 => f64::NEG_INFINITY,
            value => f64::from(dtype != DType::U8) * f64::from(3.0 * value as f32),
        });
        let flags = mask.map(|bias| f64::from(bias.value == 0.0).into());
        let values = if dtype == DType::U8 { &flags } else { &mask };
        let operand = operands.add_input("mask", F32.with_dtype(dtype), values)?;
        Ok((attention.with_mask(operand.tensor.clone()), Some(mask)))
    }

    /// Returns y, and the gradients if the problem has them.
    fn run(
        &self,
        operands: &Operands,
        attention: &Attention,
        format: Format,
        [q, k, v, dy]: [&Operand; 4],
    ) -> Outcome<Vec<Rc<Operand>>> {
        let outputs =
            OUTPUT_NAMES.iter().zip(&self.shapes).take(if self.has_gradients { 4 } else { 1 });
        let outputs = outputs.map(|(name, shape)| operands.add_output(name, format, shape));
        let outputs = outputs.collect::<Outcome<Vec<_>>>()?;
        operands.submit(|s| {
            let inputs @ [q, k, v] = [&q.tensor, &k.tensor, &v.tensor];
            s.ops().attention(attention, q, k, v, &outputs[0].tensor)?;
            let [_, dq, dk, dv] = &outputs[..] else { return Ok(()) };
            let gradients = [&dq.tensor, &dk.tensor, &dv.tensor];
            s.ops().attention_backward(attention, inputs, &dy.tensor, gradients)
        })?;
        Ok(outputs)
    }

    fn check(&self, cx: &Context, format: Format) -> Outcome {
        let operands = Operands::new(cx);
        let [y_shape, q_shape, k_shape, v_shape] = &self.shapes;
        // Keys and values past a sequence's length are NaN, so that any use of them is detected.
        let add_keys = |name, shape| {
            let random = operands.draw(shape) * 2.0;
            let values = HostTensor::from_fn(shape, |index| match &self.options.lengths {
                Some(lengths) if index[2] >= lengths[index[0]][1] as usize => f64::NAN.into(),
                _ => random[index],
            });
            operands.add_input(name, format, &values)
        };
        let q = operands.add_random("q", format, q_shape)?;
        let k = add_keys("k", k_shape)?;
        let v = add_keys("v", v_shape)?;
        let dy = operands.add_random("dy", format, y_shape)?;
        let (attention, mask) = self.make_options(cx, &operands)?;
        let outputs = self.run(&operands, &attention, format, [&q, &k, &v, &dy])?;
        let inputs = [&q.values, &k.values, &v.values];
        let dy = self.has_gradients.then_some(&dy.values);
        let expected = self.options.compute(inputs, dy, mask.as_ref(), format.dtype);
        let outcome =
            outputs.iter().zip(&expected).try_for_each(|(y, expected)| operands.check(y, expected));
        with_input_context((self, format), outcome)
    }

    /// Makes the keys and values at `positions` non-finite. Outputs that do not depend on them must
    /// keep their exact values, and y must be non-finite for each query that attends to one.
    fn check_hidden_keys(&self, cx: &Context, format: Format, positions: &[usize]) -> Outcome {
        let operands = Operands::new(cx);
        let [y_shape, q_shape, k_shape, v_shape] = &self.shapes;
        let q = operands.add_random("q", format, q_shape)?;
        let dy = operands.add_random("dy", format, y_shape)?;
        let (attention, mask) = self.make_options(cx, &operands)?;
        let random = [k_shape, v_shape].map(|shape| operands.draw(shape) * 4.0);
        let run = |poisons: [Option<f64>; 2]| -> Outcome<Vec<Vec<f64>>> {
            let [k, v] = [0, 1].map(|side| {
                let values = HostTensor::from_fn(&random[side].shape, |index| {
                    let poison = poisons[side].filter(|_| positions.contains(&index[2]));
                    poison.unwrap_or(random[side][index].value)
                });
                operands.add_input(["k", "v"][side], format, &values)
            });
            let outputs = self.run(&operands, &attention, format, [&q, &*k?, &*v?, &dy])?;
            outputs.iter().map(|output| operands.download(output)).collect()
        };
        let is_visible = |batch, query, key| {
            self.options.is_visible([q_shape[2], k_shape[2]], [batch, query, key])
                && mask.as_ref().is_none_or(|mask| mask[&[batch, 0, query, key]].value.is_finite())
        };
        let is_poisoned = |batch, query| positions.iter().any(|&key| is_visible(batch, query, key));
        let clean = run([None, None])?;
        let [nan, infinity, negative_infinity] =
            [f64::NAN, f64::INFINITY, -f64::INFINITY].map(Some);
        for poisons in [[nan, nan], [None, infinity], [negative_infinity, nan]] {
            let actual = run(poisons)?;
            for (output, (name, shape)) in OUTPUT_NAMES.iter().zip(&self.shapes).enumerate() {
                for (offset, index) in iterate_indices(shape).enumerate() {
                    let [batch, _, token, _] = index[..] else { unreachable!("the rank is 4") };
                    let is_affected = match output {
                        0 | 1 => is_poisoned(batch, token),
                        _ => (0..q_shape[2]).any(|query| {
                            is_visible(batch, query, token) && is_poisoned(batch, query)
                        }),
                    };
                    let [actual, clean] = [&actual, &clean].map(|outputs| outputs[output][offset]);
                    ensure!(
                        if is_affected {
                            output > 0 || !actual.is_finite()
                        } else {
                            actual == clean
                        },
                        "{name}{index:?} is {actual} with {poisons:?} at keys {positions:?}, and {clean} without; {self:?}"
                    );
                }
            }
        }
        Ok(())
    }
}

fn attention(cx: &Context) -> Outcome {
    let side = |limit: usize| prop_oneof![0..limit, Just(usize::MAX)];
    let lengths = prop::option::of(prop::collection::vec([0..8u32, 0..45], 2));
    let options = (prop::option::of([side(9), side(2)]), lengths, prop::option::of(0..9usize))
        .prop_map(|(window, lengths, query_offset)| Options {
            window,
            lengths,
            query_offset,
            ..Options::default()
        });
    let variants = select(vec![([5, 3], SCATTERED), ([16, 32], BF16)]);
    let inputs = ([1..3usize, 1..3], [0..8usize, 0..17], options, variants);
    cx.for_all(Effort::new(12), inputs, |([heads, group], tokens, options, (widths, format))| {
        let problem = Problem::new([2, *heads, *group], *tokens, *widths);
        Problem { options: options.clone(), ..problem }.check(cx, *format)
    })
}

fn make_soft_capped_problem() -> Problem {
    let options = Options { soft_cap: Some(0.75), ..Options::default() };
    Problem { options, mask_dtype: Some(DType::F32), ..Problem::new([2, 1, 2], [7, 40], [24, 24]) }
}

fn attention_masks(cx: &Context) -> Outcome {
    make_soft_capped_problem().check(cx, F16)?;
    let problem = Problem { has_gradients: false, ..Problem::new([2, 1, 2], [7, 40], [24, 24]) };
    // The window is small, so that an off-by-one error is detected.
    problem.clone().with_window([3, 1]).check(cx, F32)?;
    Problem { mask_dtype: Some(DType::U8), ..problem }.with_window(CAUSAL).check(cx, F32)
}

/// Several blocks of the largest shape, with tiles of keys that need no masking.
fn long_attention(cx: &Context) -> Outcome {
    Problem::new([1, 1, 2], [100, 200], [32, 32]).with_window(CAUSAL).check(cx, BF16)?;
    let options = Options { window: Some([100, 0]), scale: Some(0.5), ..Options::default() };
    let problem = Problem::new([1, 1, 2], [70, 140], [128, 128]);
    Problem { options, has_gradients: false, ..problem }.check(cx, F16)
}

/// The types and sizes are those of the other cases, so that their kernels are reused.
fn attention_ignores_hidden_keys(cx: &Context) -> Outcome {
    let mut problem = Problem::new([2, 1, 2], [7, 16], [5, 3]).with_window([2, 1]);
    problem.check_hidden_keys(cx, SCATTERED, &[0, 7, 15])?;
    problem.options.lengths = Some(vec![[3, 16], [7, 9]]);
    problem.with_window(CAUSAL).check_hidden_keys(cx, SCATTERED, &[8, 15])?;
    make_soft_capped_problem().check_hidden_keys(cx, F16, &[33])?;
    let problem = Problem::new([1, 1, 2], [100, 200], [32, 32]).with_window([70, 0]);
    problem.check_hidden_keys(cx, BF16, &[29, 41, 190])
}

/// Token counts around the tile sizes, from a prompt to one query over a long cache.
fn attention_at_model_sizes(cx: &Context) -> Outcome {
    let tokens = (draw_near(&[2, 16, 32, 64]), draw_near(&[32, 64, 128, 256, 1024]));
    let inputs = (tokens, select(vec![64, 80, 128]), select(vec![F16, BF16]), any::<bool>());
    cx.for_all(extents::EFFORT, inputs, |&((queries, keys), width, format, is_causal)| {
        let queries = queries.min(MAX_TERMS / (2 * keys * width));
        let problem = Problem::new([1, 1, 2], [queries, keys], [width; 2]);
        if is_causal { problem.with_window(CAUSAL) } else { problem }.check(cx, format)
    })
}

fn wide_heads(cx: &Context) -> Outcome {
    let problem = Problem::new([1, 1, 1], [18, 20], [256, 256]).with_window(CAUSAL);
    problem.check(cx, BF16)?;
    problem.check(cx, F32)
}

/// The largest score gets a weight of exactly 1, though its exponential overflows every type.
fn attention_with_huge_scores(cx: &Context) -> Outcome {
    let upload =
        |values: &[f32]| NdTensor::new(cx.stream.upload(values)?, &[1, 1, values.len(), 1]);
    let q = upload(&[1e15, -1e15])?;
    let k = upload(&[1e15, 3e15, -2e15])?;
    let y = upload(&[0.0; 2])?;
    cx.stream.ops().attention(&Attention::default(), &q, &k, &upload(&[1.0, 2.0, 3.0])?, &y)?;
    cx.assert_buffer_eq(&y.buffer().typed()?, &[2.0f32, 3.0])
}

/// One graph appends a token to each sequence and attends, at several lengths.
fn paged_decoding(cx: &Context) -> Outcome {
    const PAGE_SIZE: usize = 24;
    let operands = Operands::new(cx);
    let table = Vec::from_iter((0..24u32).map(|slot| slot * 7 % 24));
    let add_cache = |name| operands.add_inout(name, BF16, &operands.draw(&[24, 2, PAGE_SIZE, 32]));
    let add_token = |name| operands.add_random(name, BF16, &[2, 2, 1, 32]);
    let caches = [add_cache("k")?, add_cache("v")?];
    let tokens = [add_token("new k")?, add_token("new v")?];
    let q = operands.add_random("q", BF16, &[2, 8, 1, 32])?;
    let y = operands.add_output("y", BF16, &q.values.shape)?;
    let length_buffer = cx.stream.alloc::<u32>(2)?;
    let attention = Attention::default()
        .causal()
        .with_window(usize::MAX, usize::MAX)
        .with_key_lengths(length_buffer.clone())
        .with_page_table(NdTensor::new(cx.stream.upload(&table)?, &[2, 12])?);
    let graph = cx.capture(|s| {
        for (token, cache) in tokens.iter().zip(&caches) {
            s.ops().append_to_cache(&attention, &token.tensor, &cache.tensor)?;
        }
        s.ops().attention(&attention, &q.tensor, &caches[0].tensor, &caches[1].tensor, &y.tensor)
    })?;
    let find_offset = |index: &[usize], position: usize| {
        let page = table[index[0] * 12 + position / PAGE_SIZE] as usize;
        ((page * 2 + index[1]) * PAGE_SIZE + position % PAGE_SIZE) * 32 + index[3]
    };
    let mut expected_caches = caches.each_ref().map(|cache| cache.values.clone());
    // The last length exceeds the table, so its token is not appended, and it attends to all keys.
    for lengths in [[1, 200], [25, 0], [287, u32::MAX]] {
        cx.stream.upload_into(&lengths, &length_buffer)?;
        cx.stream.replay(&graph)?;
        for ((token, cache), expected) in tokens.iter().zip(&caches).zip(&mut expected_caches) {
            for index in iterate_indices(&token.values.shape) {
                let length = lengths[index[0]] as usize;
                if (1..=12 * PAGE_SIZE).contains(&length) {
                    expected.data[find_offset(&index, length - 1)] = token.values[&index];
                }
            }
            operands.check(cache, expected)?;
        }
        let [k, v] = expected_caches.each_ref().map(|cache| {
            HostTensor::from_fn(&[2, 2, 12 * PAGE_SIZE, 32], |i| cache.data[find_offset(i, i[2])])
        });
        let options =
            Options { lengths: Some(lengths.map(|n| [1, n]).into()), ..Options::default() };
        let expected = options.compute([&q.values, &k, &v], None, None, DType::BF16);
        with_input_context(lengths, operands.check(&y, &expected[0]))?;
    }
    Ok(())
}
