//! The operations of one step, in the order that a graph records them.

use corral_gpu::{
    Activation, Buffer, Epilogue, Grid, Kernel, NdTensor, Norm, Result, Source, Stream,
};

use super::Config;
use super::parameters::{Block, Linear, Parameters};

const THREADS: u32 = 256;

/// The kernels for one [`Config`], and the memory that lasts from step to step.
#[derive(Debug)]
pub(super) struct Step {
    config: Config,
    parameters: Parameters,
    embed: Kernel,
    attend: Kernel,
    choose: Kernel,
    /// Each block's keys and values.
    caches: Vec<[Buffer<f32>; 2]>,
    /// The prompt, then the chosen tokens.
    pub tokens: Buffer<u32>,
    /// How many tokens have been read. Being on the device, it lets one graph serve every position.
    pub length: Buffer<u32>,
    /// Those of the last step that chose a token.
    pub logits: Buffer<f32>,
}

impl Step {
    /// `config` has been checked, and `parameters` have its sizes.
    pub fn new(stream: &Stream, config: Config, parameters: Parameters) -> Result<Self> {
        let source = Source::new(include_str!("kernels.hip"))
            .with_name("gpt2/kernels.hip")
            .with_define("WIDTH", config.width)
            .with_define("HEADS", config.heads)
            .with_define("POSITIONS", config.positions)
            .with_define("VOCABULARY", config.vocabulary)
            .with_define("EPSILON", format!("{:e}", config.epsilon))
            .with_define("THREADS", THREADS);
        let module = stream.device().compile(source)?;
        let cache =
            |label| stream.alloc(config.positions * config.width).map(|b| b.with_label(label));
        let caches = (0..config.layers).map(|_| Ok([cache("keys")?, cache("values")?]));
        Ok(Self {
            embed: module.kernel("embed")?,
            attend: module.kernel("attend")?,
            choose: module.kernel("choose")?,
            caches: caches.collect::<Result<_>>()?,
            tokens: stream.alloc(config.positions + 1)?.with_label("tokens"),
            length: stream.alloc(1)?.with_label("length"),
            logits: stream.alloc(config.vocabulary)?.with_label("logits"),
            config,
            parameters,
        })
    }

    /// Passes the first unread token through every block, and returns what comes out.
    ///
    /// # Safety
    ///
    /// Whenever this runs, `length` is below the model's positions, the token there is in its
    /// vocabulary, and all earlier ones have been read.
    pub unsafe fn read(&self, stream: &Stream) -> Result<Buffer<f32>> {
        let Parameters { token_embedding, position_embedding, blocks, .. } = &self.parameters;
        let x = stream.alloc::<f32>(self.config.width)?;
        let embeddings = (token_embedding.read(), position_embedding.read());
        let args = (embeddings, self.tokens.read(), self.length.write(), x.write());
        // SAFETY: the caller guarantees that the position and the token index the embeddings.
        unsafe { stream.launch(&self.embed, Grid::linear(1, THREADS), args) }?;
        for (block, cache) in blocks.iter().zip(&self.caches) {
            // SAFETY: `embed` has just made `length` positive, and at most the model's positions.
            unsafe { self.attention(stream, block, cache, &x) }?;
            self.feed_forward(stream, block, &x)?;
        }
        Ok(x)
    }

    /// Adds to x.
    ///
    /// # Safety
    ///
    /// Whenever this runs, `length` is between one and the model's positions.
    unsafe fn attention(
        &self,
        stream: &Stream,
        block: &Block,
        [keys, values]: &[Buffer<f32>; 2],
        x: &Buffer<f32>,
    ) -> Result<()> {
        let Config { width, heads, .. } = self.config;
        let qkv = stream.alloc(3 * width)?;
        let attended = stream.alloc(width)?;
        run_matvec(stream, &block.qkv.matrix, x, &Epilogue::default(), &qkv)?;
        let inputs = [x, &qkv, &block.qkv.bias].map(Buffer::read);
        let outputs = [keys, values, &attended].map(Buffer::write);
        let grid = Grid::linear(heads as u32, THREADS);
        // SAFETY: the buffers have the sizes that the kernel was compiled for, and the caller
        // guarantees that `length` is within the cache.
        unsafe { stream.launch(&self.attend, grid, (inputs, self.length.read(), outputs)) }?;
        add_linear(stream, &block.attention_out, &attended, x)
    }

    /// Adds to x.
    fn feed_forward(&self, stream: &Stream, block: &Block, x: &Buffer<f32>) -> Result<()> {
        let normalized = stream.alloc(x.len())?;
        let hidden = stream.alloc(4 * x.len())?;
        stream.ops().normalize(&self.norm(), &as_row(x)?, &as_row(&normalized)?)?;
        let biased = Epilogue::default().with_bias(as_row(&block.expand.bias)?);
        run_matvec(
            stream,
            &block.expand.matrix,
            &normalized,
            &biased.with_activation(Activation::GeluTanh),
            &hidden,
        )?;
        add_linear(stream, &block.contract, &hidden, x)
    }

    fn norm(&self) -> Norm {
        Norm::layer(&[1]).with_epsilon(self.config.epsilon.into())
    }

    /// As [`read`](Self::read), and then appends the likeliest token.
    ///
    /// # Safety
    ///
    /// As for [`read`](Self::read).
    pub unsafe fn read_and_choose(&self, stream: &Stream) -> Result<()> {
        let Parameters { token_embedding, final_scale, final_bias, .. } = &self.parameters;
        // SAFETY: passed on from the caller.
        let x = unsafe { self.read(stream) }?;
        let norm = self.norm().with_scale(as_row(final_scale)?);
        let in_place = as_row(&x)?;
        stream.ops().normalize(&norm.with_bias(as_row(final_bias)?), &in_place, &in_place)?;
        run_matvec(stream, token_embedding, &x, &Epilogue::default(), &self.logits)?;
        let largest_block = Grid::linear(1, self.choose.max_threads() / THREADS * THREADS);
        let args = (self.logits.read(), self.length.read(), self.tokens.write());
        // SAFETY: `length` is at most the model's positions, and `tokens` has one element more.
        unsafe { stream.launch(&self.choose, largest_block, args) }
    }
}

fn as_row(values: &Buffer<f32>) -> Result<NdTensor> {
    NdTensor::new(values, &[1, values.len()])
}

/// y ← matrix·x, through the epilogue.
fn run_matvec(
    stream: &Stream,
    matrix: &Buffer<f32>,
    x: &Buffer<f32>,
    epilogue: &Epilogue,
    y: &Buffer<f32>,
) -> Result<()> {
    let transposed = NdTensor::new(matrix, &[y.len(), x.len()])?.permuted(&[1, 0])?;
    stream.ops().matmul(&as_row(x)?, &transposed, epilogue, &as_row(y)?)
}

/// y ← y + layer(x)
fn add_linear(stream: &Stream, layer: &Linear, x: &Buffer<f32>, y: &Buffer<f32>) -> Result<()> {
    let epilogue =
        Epilogue::default().with_bias(as_row(&layer.bias)?).with_residual(1.0, as_row(y)?);
    run_matvec(stream, &layer.matrix, x, &epilogue, y)
}
