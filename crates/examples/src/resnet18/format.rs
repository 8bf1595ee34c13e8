use clap::builder::RangedU64ValueParser;
use corral_gpu::{DType, DynBuffer, Layout, Result, Stream, Tensor, f16};

/// How the network's tensors are stored.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Measuring speed")]
pub struct Format {
    /// Images in each pass, all copies of the input
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub batch: usize,
    /// Store weights and activations as f16, not f32
    #[arg(long)]
    pub f16: bool,
    /// Store channels last, not first
    #[arg(long)]
    pub nhwc: bool,
}

impl Format {
    fn dtype(self) -> DType {
        if self.f16 { DType::F16 } else { DType::F32 }
    }

    fn layout(self) -> Layout {
        if self.nhwc { Layout::Nhwc } else { Layout::Nchw }
    }

    pub(super) fn alloc(self, stream: &Stream, shape: [usize; 4]) -> Result<Tensor> {
        let bytes = stream.alloc(shape.iter().product::<usize>() * self.dtype().size())?;
        Tensor::new(DynBuffer::new(bytes, self.dtype())?, shape, self.layout())
    }

    /// The channels that an image is stored with. With channels last, the libraries' fast kernels need
    /// a multiple of four, and would otherwise pad the images on every pass.
    pub(super) fn padded(self, channels: usize) -> usize {
        if self.nhwc { channels.next_multiple_of(4) } else { channels }
    }

    /// Fills `tensor` from `values` in NCHW order. Channels that they lack are zero.
    pub(super) fn write(self, stream: &Stream, tensor: &Tensor, values: &[f32]) -> Result<()> {
        let [samples, channels, height, width] = tensor.shape();
        let pixels = height * width;
        let source = |i| if self.nhwc { i % channels * pixels + i / channels } else { i };
        let ordered = values.chunks(values.len() / samples).flat_map(|sample| {
            (0..channels * pixels).map(move |i| sample.get(source(i)).copied().unwrap_or(0.0))
        });
        if self.f16 {
            stream.upload_into(
                &ordered.map(f16::from_f32).collect::<Vec<_>>(),
                &tensor.buffer().typed()?,
            )
        } else {
            stream.upload_into(&ordered.collect::<Vec<_>>(), &tensor.buffer().typed()?)
        }
    }
}
