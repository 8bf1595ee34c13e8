//! All that is learned, in one buffer, so that one kernel updates it. Layers hold views.

use anyhow::Result;
use corral_gpu::{Buffer, Layout, Stream, Tensor};

use crate::weights::Weights;

pub(super) struct Parameters {
    pub values: Buffer<f32>,
    /// One for each value, and then the loss, so that one call adds up both.
    pub gradients: Buffer<f32>,
    pub velocity: Buffer<f32>,
}

/// A view of some values, and of their gradients.
pub(super) struct Parameter {
    pub value: Tensor,
    pub gradient: Tensor,
}

impl Parameters {
    /// Draws tensors of these names and shapes. A shape of one extent is a value for each channel.
    pub fn new<const N: usize>(
        stream: &Stream,
        seed: u64,
        tensors: [(&str, &[usize]); N],
    ) -> Result<(Self, [Parameter; N])> {
        let mut values = Vec::new();
        let mut layouts = Vec::new();
        for (name, extents) in tensors {
            let mut shape = [1; 4];
            shape[usize::from(extents.len() == 1)..][..extents.len()].copy_from_slice(extents);
            layouts.push((values.len(), shape));
            values.extend(Weights::Seeded(seed).tensor(name, extents)?);
            // The libraries' fast kernels need aligned tensors.
            values.resize(values.len().next_multiple_of(64), 0.0);
        }
        let parameters = Self {
            values: stream.upload(&values)?.with_label("parameters"),
            gradients: stream.zeros(values.len() + 1)?.with_label("gradients"),
            velocity: stream.zeros(values.len())?.with_label("velocity"),
        };
        let mut views = Vec::new();
        for (start, shape) in layouts {
            let view =
                |buffer: &Buffer<f32>| Tensor::new(buffer.view(start..)?, shape, Layout::Nchw);
            views.push(Parameter {
                value: view(&parameters.values)?,
                gradient: view(&parameters.gradients)?,
            });
        }
        let Ok(views) = views.try_into() else { unreachable!("there is one view for each tensor") };
        Ok((parameters, views))
    }
}
