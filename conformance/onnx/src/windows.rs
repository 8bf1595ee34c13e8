//! Convolution and pooling.

use anyhow::{Result, ensure};
use corral_gpu::{Epilogue, NdTensor, PoolingKind, Window};

use crate::case::{Inexpressible, Node};
use crate::operators::reshape_per_channel;

/// A node's attributes, with a number for each spatial dimension.
struct Geometry {
    strides: Vec<usize>,
    dilations: Vec<usize>,
    /// The extent of the window, gaps included.
    spans: Vec<usize>,
    /// All those before, and then all those after.
    pads: Vec<usize>,
    auto_pad: String,
}

impl Geometry {
    fn is_same(&self) -> bool {
        self.auto_pad.starts_with("SAME")
    }

    /// Splits each total between the two sides.
    fn split_padding(&mut self, totals: Vec<usize>) {
        let half = |total: &usize| {
            if self.auto_pad == "SAME_UPPER" { total / 2 } else { total.div_ceil(2) }
        };
        self.pads =
            totals.iter().map(half).chain(totals.iter().map(|total| total - half(total))).collect();
    }

    fn make_window(&self) -> Window {
        let (before, after) = self.pads.split_at(self.strides.len());
        Window::default()
            .with_stride(&self.strides)
            .with_dilation(&self.dilations)
            .with_padding(before, after)
    }
}

impl Node<'_> {
    fn get_geometry(&self, kernel_size: &[usize]) -> Result<Geometry> {
        let dilations = self.get_attribute_or("dilations", vec![1; kernel_size.len()])?;
        Ok(Geometry {
            strides: self.get_attribute_or("strides", vec![1; kernel_size.len()])?,
            spans: kernel_size
                .iter()
                .zip(&dilations)
                .map(|(kernel_size, step)| (kernel_size - 1) * step + 1)
                .collect(),
            dilations,
            pads: self.get_attribute_or("pads", vec![0; 2 * kernel_size.len()])?,
            auto_pad: self.get_attribute_or("auto_pad", String::new())?,
        })
    }

    /// The window over `x`, and an output with that many channels.
    fn make_window_and_output(
        &self,
        x: &NdTensor,
        kernel_size: &[usize],
        channels: usize,
    ) -> Result<(Window, NdTensor)> {
        let mut geometry = self.get_geometry(kernel_size)?;
        let input = &x.shape()[2..];
        if geometry.is_same() {
            let Geometry { strides, spans, .. } = &geometry;
            let total = |i: usize| {
                ((input[i] - 1) / strides[i] * strides[i] + spans[i]).saturating_sub(input[i])
            };
            geometry.split_padding((0..kernel_size.len()).map(total).collect());
        }
        let window = geometry.make_window().with_ceiling_mode(self.get_flag("ceil_mode")?);
        let extents = window.output_extents(input, kernel_size)?;
        let y = self.create_output(&[&[x.shape()[0], channels], &extents[..]].concat())?;
        if !self.get_flag("count_include_pad")? {
            return Ok((window, y));
        }
        // ONNX's average counts what ceiling mode adds as padding. Corral's, like PyTorch's, does not.
        for (i, extent) in extents.iter().enumerate() {
            let Geometry { strides, spans, pads, .. } = &mut geometry;
            let needed = ((extent - 1) * strides[i] + spans[i]).saturating_sub(input[i] + pads[i]);
            pads[kernel_size.len() + i] = needed.max(pads[kernel_size.len() + i]);
        }
        Ok((geometry.make_window(), y))
    }

    fn make_bias_epilogue(&self, y: &NdTensor) -> Result<Epilogue> {
        let bias =
            self.upload_optional(2)?.map(|bias| reshape_per_channel(&bias, y)).transpose()?;
        Ok(bias.into_iter().fold(Epilogue::default(), Epilogue::with_bias))
    }

    pub fn run_convolution(&self, x: &NdTensor) -> Result<NdTensor> {
        let w = self.upload_input(1)?;
        let (window, y) = self.make_window_and_output(x, &w.shape()[2..], w.shape()[0])?;
        self.ops().convolution(&window, x, &w, &self.make_bias_epilogue(&y)?, &y)?;
        Ok(y)
    }

    pub fn transposed_convolution(&self, x: &NdTensor) -> Result<NdTensor> {
        let w = self.upload_input(1)?;
        let input = &x.shape()[2..];
        let mut geometry = self.get_geometry(&w.shape()[2..])?;
        let axes = || 0..input.len();
        let extra = self.get_attribute_or("output_padding", vec![0; input.len()])?;
        let Geometry { strides, spans, pads, .. } = &geometry;
        let full_extents =
            Vec::from_iter(axes().map(|i| (input[i] - 1) * strides[i] + spans[i] + extra[i]));
        let same = geometry.is_same().then(|| axes().map(|i| input[i] * strides[i]).collect());
        let padded = axes().map(|i| full_extents[i] - pads[i] - pads[input.len() + i]).collect();
        let requested: Option<Vec<usize>> = self.get_attribute("output_shape")?.or(same);
        if let Some(requested) = &requested {
            geometry.split_padding(
                axes().map(|i| full_extents[i].saturating_sub(requested[i])).collect(),
            );
        }
        let channels = w.shape()[1] * self.get_attribute_or("group", 1)?;
        let y = self
            .create_output(&[vec![x.shape()[0], channels], requested.unwrap_or(padded)].concat())?;
        self.ops().transposed_convolution(
            &geometry.make_window(),
            x,
            &w,
            &self.make_bias_epilogue(&y)?,
            &y,
        )?;
        Ok(y)
    }

    pub fn run_pool(&self, x: &NdTensor) -> Result<NdTensor> {
        ensure!(self.case.outputs.len() == 1, Inexpressible("Corral gives no indices of maxima"));
        let kind = match self.case.operator.as_str() {
            "MaxPool" => PoolingKind::Max,
            _ if self.get_flag("count_include_pad")? => PoolingKind::Average,
            _ => PoolingKind::AverageExcludingPadding,
        };
        let kernel_size = self.get_attribute_or("kernel_shape", x.shape()[2..].to_vec())?;
        let (window, y) = self.make_window_and_output(x, &kernel_size, x.shape()[1])?;
        self.ops().pool(kind, &kernel_size, &window, x, &y)?;
        Ok(y)
    }
}
