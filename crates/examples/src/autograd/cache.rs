use corral_gpu::{Buffer, Result, Stream};

use super::{Origin, Tensor};

/// The keys and values of the positions so far, so that decoding computes each of them once.
#[derive(Debug)]
pub struct KvCache {
    keys: Buffer<f32>,
    values: Buffer<f32>,
    width: usize,
    len: usize,
}

impl KvCache {
    /// Allocates a cache for `positions` rows of `width` elements.
    pub fn new(stream: &Stream, positions: usize, width: usize) -> Result<Self> {
        let allocate = || stream.alloc(positions.saturating_mul(width));
        Ok(Self { keys: allocate()?, values: allocate()?, width, len: 0 })
    }

    /// Adds rows, and returns all the keys and values so far as views of the cache.
    ///
    /// Earlier views may still be in use. The new rows lie outside them, so nothing waits.
    pub fn append(&mut self, keys: &Tensor, values: &Tensor) -> Result<[Tensor; 2]> {
        let width = self.width;
        let len = self.len + keys.shape[0];
        for Tensor { shape, .. } in [keys, values] {
            let expected = [keys.shape[0], width];
            ensure!(*shape == expected, "the cache takes {expected:?} here, not {shape:?}");
        }
        ensure!(len * width <= self.keys.len(), "the cache has no room for {len} positions");
        let extend = |all: &Buffer<f32>, new: &Tensor| -> Result<Tensor> {
            new.stream.copy(&new.values, &all.view(self.len * width..len * width)?)?;
            Ok(Tensor::from_buffer(
                &new.stream,
                all.view(..len * width)?,
                [len, width],
                Origin::Leaf,
            ))
        };
        let all = [extend(&self.keys, keys)?, extend(&self.values, values)?];
        self.len = len;
        Ok(all)
    }
}
