//! Attention: its descriptor and validation.

mod launch;

use self::launch::AttentionProblem;
use super::steps::Steps;
use super::{NdTensor, Ops, validate};
use crate::basics::{DType, Result, ensure, error};
use crate::handles::Buffer;

const MAX_HEAD_WIDTH: usize = 256;

/// Kernels add up positions in 32 bits.
pub(super) const MAX_TOKENS: usize = 1 << 28;

/// Which keys each query sees, and how their scores are formed:
/// y = softmax(cap(scale · q·kᵀ) + mask) · v. By default, every query sees every key.
///
/// Tensors are `[batch, heads, tokens, channels]`, in any order in memory, and share one type. Heads
/// are up to 256 wide. k and v may have fewer heads than q, and then each serves consecutive heads
/// of q. A query that sees no key gives zeros. A key that is hidden from a query has no effect on
/// it, even if the key or its value is infinite or NaN.
///
/// ```
/// # use corral_gpu::{Attention, Device, NdTensor};
/// let stream = Device::open("mock")?.stream()?;
/// let tokens = |values| NdTensor::new(values, &[1, 1, 3, 1]);
/// let (same, y) = (tokens(stream.zeros::<f32>(3)?)?, stream.alloc::<f32>(3)?);
/// let v = tokens(stream.upload(&[3.0f32, 5.0, 1.0])?)?;
/// stream.ops().attention(&Attention::default().causal(), &same, &same, &v, &tokens(y.clone())?)?;
/// assert_eq!(stream.download(&y)?, [3.0, 4.0, 3.0]);
/// # Ok::<(), corral_gpu::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Attention {
    pub(super) scale: Option<f32>,
    pub(super) cap: Option<f32>,
    pub(super) is_causal: bool,
    pub(super) before: Option<usize>,
    pub(super) after: Option<usize>,
    pub(super) offset: Option<usize>,
    pub(super) mask: Option<NdTensor>,
    pub(super) query_lengths: Option<Buffer<u32>>,
    pub(super) key_lengths: Option<Buffer<u32>>,
    pub(super) pages: Option<NdTensor>,
}

impl Attention {
    /// Sets the scale, which must be positive. By default it is 1/√(q's width).
    #[must_use]
    pub fn with_scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Maps each scaled score s to cap·tanh(s/cap).
    #[must_use]
    pub fn with_soft_cap(self, cap: f32) -> Self {
        Self { cap: Some(cap), ..self }
    }

    /// Hides the keys that come after a query's position.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { is_causal: true, ..self }
    }

    /// Hides the keys that are more than `before` positions before a query's, or `after` after it.
    /// `usize::MAX` leaves a side open.
    #[must_use]
    pub fn with_window(self, before: usize, after: usize) -> Self {
        Self { before: Some(before), after: Some(after), ..self }
    }

    /// Sets the first query's position among the keys. By default, each sequence's last query is at
    /// its last key, as decoding needs.
    #[must_use]
    pub fn with_query_offset(self, offset: usize) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// Sets a mask, which is broadcast to `[batch, heads, queries, keys]`. One of floats is added to
    /// the scores, and hides the keys where it is −∞. One of u8 hides those where it is zero.
    #[must_use]
    pub fn with_mask(self, mask: NdTensor) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Sets each sequence's number of keys. It is read when the call runs, so one graph serves every
    /// step of decoding. Keys past it are never read, and a length past the tensor is clamped to it.
    #[must_use]
    pub fn with_key_lengths(self, lengths: Buffer<u32>) -> Self {
        Self { key_lengths: Some(lengths), ..self }
    }

    /// Sets each sequence's number of queries, in the same way. Those past it give zeros.
    #[must_use]
    pub fn with_query_lengths(self, lengths: Buffer<u32>) -> Self {
        Self { query_lengths: Some(lengths), ..self }
    }

    /// Makes k and v paged caches, of `[pages, heads, tokens per page, channels]`. The table is u32,
    /// `[batch, pages per sequence]`. The keys of a page that does not exist, such as `u32::MAX`,
    /// are hidden.
    #[must_use]
    pub fn with_page_table(self, table: NdTensor) -> Self {
        Self { pages: Some(table), ..self }
    }

    /// Checks all but the outputs' shapes.
    fn check(
        &self,
        inputs @ [(_, q), (_, k), (_, v)]: [(&str, &NdTensor); 3],
        outputs: &[validate::Named<'_>],
    ) -> Result<AttentionProblem<'_>> {
        let named = inputs.map(|(name, tensor)| (name, Some(tensor)));
        let shapes =
            || inputs.map(|(name, tensor)| format!("{name} is {:?}", tensor.shape())).join(", ");
        let (&[batch, heads, queries, width], &[pages, key_heads, tokens, _], &[.., value_width]) =
            (q.shape(), k.shape(), v.shape())
        else {
            return Err(error!(
                InvalidArgument,
                "attention takes [batch, heads, tokens, channels], but {}",
                shapes()
            ));
        };
        ensure!(
            k.shape()[3] == width
                && v.shape() == [pages, key_heads, tokens, value_width]
                && heads.checked_rem(key_heads) == Some(0)
                && (pages == batch || self.pages.is_some()),
            InvalidArgument,
            "the operands of attention do not fit each other: {}",
            shapes()
        );
        let keys = match &self.pages {
            Some(table) => tokens * get_pages_per_sequence(table, batch)? * pages.min(1),
            None => tokens,
        };
        ensure!(
            [width, value_width].iter().all(|width| (1..=MAX_HEAD_WIDTH).contains(width))
                && queries.max(keys).max(self.offset.unwrap_or(0)) <= MAX_TOKENS
                && queries * (heads / key_heads) <= MAX_TOKENS,
            LimitExceeded,
            "attention takes heads of 1 to {MAX_HEAD_WIDTH} channels, and up to {MAX_TOKENS} positions \
             and queries for one key head, but there are {keys} keys, the offset is {}, and {}",
            self.offset.unwrap_or(0),
            shapes()
        );
        for (name, value) in [("scale", self.scale), ("soft cap", self.cap)] {
            let value = value.unwrap_or(1.0);
            ensure!(
                value.is_normal() && value > 0.0,
                InvalidArgument,
                "the {name} is {value}, but must be positive"
            );
        }
        validate::check_float_types(&named)?;
        validate::check_dtype(&named, q.dtype())?;
        validate::check_dtype(outputs, q.dtype())?;
        let mask = [("the mask", self.mask.as_ref())];
        if self.mask.as_ref().is_some_and(|mask| mask.dtype() != DType::U8) {
            validate::check_float_types(&mask)?;
        }
        validate::check_broadcast(&mask, &[batch, heads, queries, keys])?;
        let [query_lengths, key_lengths] =
            [&self.query_lengths, &self.key_lengths].map(|lengths| {
                lengths.as_ref().map(|buffer| NdTensor::new(buffer, &[buffer.len()])).transpose()
            });
        let query_lengths = query_lengths?;
        let key_lengths = key_lengths?;
        let lengths = [
            ("the query lengths", query_lengths.as_ref()),
            ("the key lengths", key_lengths.as_ref()),
        ];
        validate::check_shape(&lengths, &[batch])?;
        let others = [mask[0], lengths[0], lengths[1], ("the page table", self.pages.as_ref())];
        validate::check_no_overlap(outputs, &[], &others)?;
        let group = heads / key_heads;
        Ok(AttentionProblem {
            attention: self,
            batch,
            key_heads,
            group,
            queries,
            keys,
            width,
            value_width,
            pages,
            tokens,
        })
    }
}

fn get_pages_per_sequence(table: &NdTensor, batch: usize) -> Result<usize> {
    validate::check_dtype(&[("the page table", Some(table))], DType::U32)?;
    ensure!(
        table.rank() == 2
            && table.shape()[0] == batch
            && (table.get_broadcast_stride(2, 1) == 1 || table.shape()[1] <= 1),
        InvalidArgument,
        "the page table must have {batch} contiguous rows, but has the shape {:?} and the strides {:?}",
        table.shape(),
        table.strides()
    );
    Ok(table.shape()[1])
}

fn get_output_shape(q: &NdTensor, v: &NdTensor) -> [usize; 4] {
    [q.shape()[0], q.shape()[1], q.shape()[2], v.shape()[3]]
}

impl Ops<'_> {
    /// y ← [attention](Attention), in memory that grows only with the number of tokens. y has q's
    /// shape, but v's width.
    #[track_caller]
    pub fn attention(
        &self,
        attention: &Attention,
        q: &NdTensor,
        k: &NdTensor,
        v: &NdTensor,
        y: &NdTensor,
    ) -> Result<()> {
        let inputs = [("q", q), ("k", k), ("v", v)];
        let outputs = [("y", Some(y))];
        let problem = attention.check(inputs, &outputs)?;
        validate::check_shape(&outputs, &get_output_shape(q, v))?;
        validate::check_no_overlap(
            &outputs,
            &[],
            &inputs.map(|(name, tensor)| (name, Some(tensor))),
        )?;
        self.dispatch(&|steps: &mut Steps<'_>| steps.add_attention(&problem, [q, k, v, y]))
    }

    /// The gradients of [`attention`](Self::attention), in the order of its inputs. It computes the
    /// scores again, so the forward pass saves nothing. A paged cache has no gradient.
    #[track_caller]
    pub fn attention_backward(
        &self,
        attention: &Attention,
        [q, k, v]: [&NdTensor; 3],
        dy: &NdTensor,
        [dq, dk, dv]: [&NdTensor; 3],
    ) -> Result<()> {
        ensure!(attention.pages.is_none(), InvalidArgument, "a paged cache has no gradient");
        let inputs = [("q", Some(q)), ("k", Some(k)), ("v", Some(v)), ("dy", Some(dy))];
        let outputs = [("dq", Some(dq)), ("dk", Some(dk)), ("dv", Some(dv))];
        let problem = attention.check([("q", q), ("k", k), ("v", v)], &outputs)?;
        validate::check_dtype(&inputs, q.dtype())?;
        validate::check_shape(&inputs[3..], &get_output_shape(q, v))?;
        outputs
            .iter()
            .zip([q, k, v])
            .try_for_each(|(output, input)| validate::check_shape(&[*output], input.shape()))?;
        validate::check_no_overlap(&outputs, &[], &inputs)?;
        self.dispatch(&|steps: &mut Steps<'_>| {
            steps.attention_backward(&problem, [q, k, v, dy], [dq, dk, dv])
        })
    }

    /// Writes the keys or the values of the queries' own tokens into their cache, at the queries'
    /// positions. So the [key lengths](Attention::with_key_lengths) must count them already. x is
    /// `[batch, the cache's heads, queries, channels]`.
    ///
    /// A token is skipped if its position is outside the cache or the page table, or if its page does
    /// not exist. Of the tokens that share a position in a page, the last one in x is written.
    #[track_caller]
    pub fn append_to_cache(
        &self,
        attention: &Attention,
        x: &NdTensor,
        cache: &NdTensor,
    ) -> Result<()> {
        let attention = Attention { mask: None, ..attention.clone() };
        let outputs = [("the cache", Some(cache))];
        let problem =
            attention.check([("x", x), ("the cache", cache), ("the cache", cache)], &outputs)?;
        validate::check_shape(
            &[("x", Some(x))],
            &[problem.batch, problem.key_heads, problem.queries, problem.width],
        )?;
        validate::check_no_overlap(&outputs, &[], &[("x", Some(x))])?;
        self.dispatch(&|steps: &mut Steps<'_>| steps.append_to_cache(&problem, x, cache))
    }
}
