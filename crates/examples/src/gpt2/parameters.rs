//! The weights on the device, rearranged so that a step needs few kernels.
//!
//! A layer norm before a matrix can be folded into it. With σ the deviation of x,
//!
//! ```text
//! W·(γ ⊙ (x − mean(x))/σ + β) + b  =  (W′·x)/σ + b′
//! ```
//!
//! where W′ is W·diag(γ) with each row's mean taken out, and b′ is W·β + b. So attention takes
//! the product of W′ and the raw x, and its kernel divides by σ and adds b′. The feed-forward layer
//! normalises x first, with no scale or bias, since its GELU is fused into the matmul.

use anyhow::Result;
use corral_gpu::{Buffer, Stream};

use super::Config;
use crate::weights::Weights;

#[derive(Debug)]
pub(super) struct Parameters {
    /// One row per token. It is also the matrix that gives the logits.
    pub token_embedding: Buffer<f32>,
    pub position_embedding: Buffer<f32>,
    pub blocks: Vec<Block>,
    pub final_scale: Buffer<f32>,
    pub final_bias: Buffer<f32>,
}

#[derive(Debug)]
pub(super) struct Block {
    /// Gives queries, keys and values. It includes the first layer norm.
    pub qkv: Linear,
    pub attention_out: Linear,
    /// It includes the second layer norm.
    pub expand: Linear,
    pub contract: Linear,
}

#[derive(Debug)]
pub(super) struct Linear {
    /// One row per output, so that each output is a sum over consecutive memory.
    pub matrix: Buffer<f32>,
    pub bias: Buffer<f32>,
}

impl Parameters {
    pub fn upload(stream: &Stream, config: &Config, weights: &Weights) -> Result<Self> {
        let width = config.width;
        let upload_tensor = |name: &str, shape: &[usize]| -> Result<_> {
            Ok(stream.upload(&weights.tensor(name, shape)?)?.with_label(name))
        };
        let block = |index: usize| {
            let linear = |name: &str, norm: Option<&str>, inputs, outputs| -> Result<_> {
                let tensor = |layer: &str, part: &str, shape: &[usize]| {
                    weights.tensor(&format!("h.{index}.{layer}.{part}"), shape)
                };
                let mut matrix = transpose(&tensor(name, "weight", &[inputs, outputs])?, outputs);
                let mut bias = tensor(name, "bias", &[outputs])?;
                if let Some(norm) = norm {
                    let scale = tensor(norm, "weight", &[inputs])?;
                    fold_norm(&mut matrix, &mut bias, &scale, &tensor(norm, "bias", &[inputs])?);
                }
                Ok(Linear {
                    matrix: stream.upload(&matrix)?.with_label(format!("h.{index}.{name}.weight")),
                    bias: stream.upload(&bias)?.with_label(format!("h.{index}.{name}.bias")),
                })
            };
            Ok(Block {
                qkv: linear("attn.c_attn", Some("ln_1"), width, 3 * width)?,
                attention_out: linear("attn.c_proj", None, width, width)?,
                expand: linear("mlp.c_fc", Some("ln_2"), width, 4 * width)?,
                contract: linear("mlp.c_proj", None, 4 * width, width)?,
            })
        };
        Ok(Self {
            token_embedding: upload_tensor("wte.weight", &[config.vocabulary, width])?,
            position_embedding: upload_tensor("wpe.weight", &[config.positions, width])?,
            blocks: (0..config.layers).map(block).collect::<Result<_>>()?,
            final_scale: upload_tensor("ln_f.weight", &[width])?,
            final_bias: upload_tensor("ln_f.bias", &[width])?,
        })
    }
}

/// Works on a tile of rows at a time, which stays in the CPU's cache.
fn transpose(matrix: &[f32], columns: usize) -> Vec<f32> {
    const TILE_ROWS: usize = 16;
    let mut transposed = vec![0.0; matrix.len()];
    for (index, tile) in matrix.chunks(TILE_ROWS * columns).enumerate() {
        for (column, target) in transposed.chunks_mut(matrix.len() / columns).enumerate() {
            for (target, row) in target[index * TILE_ROWS..].iter_mut().zip(tile.chunks(columns)) {
                *target = row[column];
            }
        }
    }
    transposed
}

/// Turns W and b into W′ and b′.
fn fold_norm(matrix: &mut [f32], bias: &mut [f32], scale: &[f32], shift: &[f32]) {
    let dot = |a: &[f32], b: &[f32]| -> f64 {
        a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
    };
    for (row, bias) in matrix.chunks_mut(scale.len()).zip(bias) {
        *bias += dot(row, shift) as f32;
        let mean = (dot(row, scale) / scale.len() as f64) as f32;
        row.iter_mut().zip(scale).for_each(|(weight, scale)| *weight = *weight * scale - mean);
    }
}
