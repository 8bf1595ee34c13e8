//! The Attention operator.

use anyhow::Result;
use corral_gpu::{Activation, Attention, BinaryOp, DType, Epilogue, NdTensor};

use crate::case::{Node, reshape};

/// The operator's optional inputs.
const MASK: usize = 3;
const PAST_KEY: usize = 4;
const PAST_VALUE: usize = 5;
const KEY_LENGTHS: usize = 6;

fn get_dimensions(tensor: &NdTensor) -> Result<[usize; 4]> {
    Ok(tensor.shape().try_into()?)
}

impl Node<'_> {
    /// As `[batch, heads, tokens, channels]`. With three dimensions, the heads are concatenated along the last one.
    fn split_heads(&self, tensor: &NdTensor, attribute: &str) -> Result<NdTensor> {
        let &[batch, tokens, hidden] = tensor.shape() else { return Ok(tensor.clone()) };
        let heads = self.get_attribute_or(attribute, 1)?;
        Ok(reshape(tensor, &[batch, tokens, heads, hidden / heads])?.permuted(&[0, 2, 1, 3])?)
    }

    /// The past tokens and then the new ones, packed.
    fn concatenate_past(&self, past: usize, new: usize) -> Result<NdTensor> {
        let new = self.split_heads(&self.upload_input(new)?, "kv_num_heads")?;
        let [batch, heads, tokens, width] = get_dimensions(&new)?;
        let before = self.get_array(past).map_or(0, |past| past.shape[2]);
        let all = self.create_output(&[batch, heads, before + tokens, width])?;
        if let Some(past) = self.upload_optional(past)? {
            self.ops().copy(&past, &all.narrowed(2, 0..before)?)?;
        }
        self.ops().copy(&new, &all.narrowed(2, before..before + tokens)?)?;
        Ok(all)
    }

    /// The mask, which hides the keys that it is too short for.
    fn make_mask(&self, keys: usize) -> Result<Option<NdTensor>> {
        let Some(mask) = self.upload_optional(MASK)? else { return Ok(None) };
        let last = mask.shape().len() - 1;
        let mut shape = mask.shape().to_vec();
        shape[last] = keys;
        let len = shape.iter().product();
        let padded = match mask.dtype() {
            DType::U8 => NdTensor::new(self.stream.zeros::<u8>(len)?, &shape)?,
            _ => self.upload_constant(&vec![f32::NEG_INFINITY; len], &shape)?,
        };
        self.ops().copy(&mask, &padded.narrowed(last, 0..mask.shape()[last])?)?;
        Ok(Some(padded))
    }

    fn get_soft_cap(&self) -> Result<Option<f32>> {
        Ok(self.get_attribute("softcap")?.filter(|cap| *cap > 0.0))
    }

    /// Which keys each query sees, apart from the mask.
    fn make_visibility(&self) -> Result<Attention> {
        let side = |name| {
            anyhow::Ok(usize::try_from(self.get_attribute_or(name, -1)?).unwrap_or(usize::MAX))
        };
        let window =
            Attention::default().with_window(side("left_window_size")?, side("right_window_size")?);
        let window = if self.get_flag("is_causal")? { window.causal() } else { window };
        Ok(match self.get_array(KEY_LENGTHS) {
            Some(lengths) => window.with_key_lengths(self.stream.upload(&lengths.words)?),
            None => {
                window.with_query_offset(self.get_array(PAST_KEY).map_or(0, |past| past.shape[2]))
            }
        })
    }

    pub fn run_attention(&self, query: &NdTensor) -> Result<Vec<NdTensor>> {
        let q = self.split_heads(query, "q_num_heads")?;
        let k = self.concatenate_past(PAST_KEY, 1)?;
        let v = self.concatenate_past(PAST_VALUE, 2)?;
        let [batch, heads, queries, _] = get_dimensions(&q)?;
        let [_, _, keys, width] = get_dimensions(&v)?;
        let mut attention =
            self.make_mask(keys)?.into_iter().fold(self.make_visibility()?, Attention::with_mask);
        attention = self.get_attribute("scale")?.into_iter().fold(attention, Attention::with_scale);
        attention = self.get_soft_cap()?.into_iter().fold(attention, Attention::with_soft_cap);
        let y = match query.shape().len() {
            3 => self.create_output(&[batch, queries, heads * width])?,
            _ => self.create_output(&[batch, heads, queries, width])?,
        };
        self.ops().attention(&attention, &q, &k, &v, &self.split_heads(&y, "q_num_heads")?)?;
        let scores = (self.case.outputs.len() > 3)
            .then(|| self.compute_scores(&attention, &q, &k))
            .transpose()?;
        Ok([y, k, v].into_iter().chain(scores).collect())
    }

    /// The softmax's result, as the attention to values that are the identity matrix.
    fn compute_weights(
        &self,
        attention: &Attention,
        q: &NdTensor,
        k: &NdTensor,
    ) -> Result<NdTensor> {
        let [batch, heads, queries, _] = get_dimensions(q)?;
        let [_, key_heads, keys, _] = get_dimensions(k)?;
        let identity =
            Vec::from_iter((0..keys * keys).map(|offset| f32::from(offset % (keys + 1) == 0)));
        let shape = [batch, key_heads, keys, keys];
        let v = NdTensor::strided(self.stream.upload(&identity)?, &shape, &[0, 0, keys, 1])?;
        let weights = self.create_output(&[batch, heads, queries, keys])?;
        self.ops().attention(attention, q, k, &v, &weights)?;
        Ok(weights)
    }

    /// The fourth output. Corral's kernel never stores the scores, so other operations give them.
    fn compute_scores(
        &self,
        attention: &Attention,
        q: &NdTensor,
        k: &NdTensor,
    ) -> Result<NdTensor> {
        let mode = self.get_attribute_or("qk_matmul_output_mode", 0)?;
        let ops = self.ops();
        if mode == 3 {
            return self.compute_weights(attention, q, k);
        }
        let [batch, heads, queries, width] = get_dimensions(q)?;
        let [_, key_heads, keys, _] = get_dimensions(k)?;
        let scores = self.create_output(&[batch, heads, queries, keys])?;
        let rows = heads / key_heads * queries;
        let folded = reshape(
            &self.compute_like(q, |packed| Ok(ops.copy(q, packed)?))?,
            &[batch, key_heads, rows, width],
        )?;
        let scale = self.get_attribute_or("scale", (width as f32).sqrt().recip())?;
        let cap = self.get_soft_cap()?.filter(|_| mode > 0);
        let epilogue = Epilogue::default().with_alpha(scale / cap.unwrap_or(1.0));
        let epilogue =
            if cap.is_some() { epilogue.with_activation(Activation::Tanh) } else { epilogue };
        ops.matmul(
            &folded,
            &k.permuted(&[0, 1, 3, 2])?,
            &epilogue,
            &reshape(&scores, &[batch, key_heads, rows, keys])?,
        )?;
        if let Some(cap) = cap {
            ops.binary(BinaryOp::Multiply, &scores, &self.upload_constant(&[cap], &[])?, &scores)?;
        }
        if mode == 2 {
            ops.binary(BinaryOp::Add, &scores, &self.compute_mask_bias(q, k)?, &scores)?;
        }
        Ok(scores)
    }

    /// What masking adds to the scores: −∞ for hidden keys, and any mask of floats for the rest.
    fn compute_mask_bias(&self, q: &NdTensor, k: &NdTensor) -> Result<NdTensor> {
        let ops = self.ops();
        let mask = self.make_mask(k.shape()[2])?;
        let boolean_mask = mask.clone().filter(|mask| mask.dtype() == DType::U8);
        let visibility =
            boolean_mask.into_iter().fold(self.make_visibility()?, Attention::with_mask);
        let weights = self.compute_weights(&visibility.with_scale(f32::MIN_POSITIVE), q, k)?;
        // With equal scores, a seen key weighs at least 1/keys and a hidden one 0. So this is 0 for
        // the first, and −∞ for the second.
        let tiny = self.upload_constant(&[-f32::MIN_POSITIVE], &[])?;
        ops.binary(BinaryOp::Divide, &tiny, &weights, &weights)?;
        if let Some(mask) = mask.filter(|mask| mask.dtype() != DType::U8) {
            ops.binary(BinaryOp::Add, &weights, &mask, &weights)?;
        }
        Ok(weights)
    }
}
