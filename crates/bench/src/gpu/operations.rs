//! The operations of a model in bf16, against PyTorch's, by the device's clock.

use anyhow::Result;
use corral_gpu::{
    Activation, Attention, BatchNorm, BinaryOp, DType, DynBuffer, Epilogue, Layout, Math, NdTensor,
    Norm, PoolingKind, Reduction, Stream, Tensor, Window, bf16,
};

use super::Bench;
use crate::measure::{Timing, measure_alternating, require_full_size};
use crate::peer::Peer;
use crate::report::Row;

const ROUNDS: usize = 11;

/// Calls per sample, as in `peer.py`. As many warm-up calls precede them, since the GPU is slow
/// after a switch between processes.
const CALLS: usize = 10;

type Work<'a> = &'a dyn Fn() -> corral_gpu::Result<()>;

struct Comparison<'a> {
    stream: &'a Stream,
    pytorch: Peer,
}

impl<'a> Comparison<'a> {
    fn new(bench: &'a Bench, group: &str) -> Result<Self> {
        require_full_size()?;
        Ok(Self {
            stream: &bench.stream,
            pytorch: Peer::start(group, bench.device.info().ordinal)?,
        })
    }

    /// Normal numbers, with the dimensions in memory in this order, from the slowest.
    fn create_random(&self, dtype: DType, shape: &[usize], order: &[usize]) -> Result<NdTensor> {
        let len = shape.iter().product();
        let storage_shape = Vec::from_iter(order.iter().map(|dimension| shape[*dimension]));
        let values = self.stream.alloc::<bf16>(len)?;
        self.stream.fill_normal(&self.stream.generator(values.address())?, &values, 0.0, 1.0)?;
        let tensor = NdTensor::new(
            DynBuffer::new(self.stream.alloc(len * dtype.size())?, dtype)?,
            &storage_shape,
        )?;
        self.stream.ops().copy(&NdTensor::new(values, &storage_shape)?, &tensor)?;
        let mut inverse_order = Vec::from_iter(0..order.len());
        inverse_order.sort_by_key(|index| order[*index]);
        Ok(tensor.permuted(&inverse_order)?)
    }

    fn create_packed(&self, dtype: DType, shape: &[usize]) -> Result<NdTensor> {
        self.create_random(dtype, shape, &Vec::from_iter(0..shape.len()))
    }

    fn compare_with_pytorch(&mut self, name: &str, work: Work<'_>) -> Result<[Timing; 2]> {
        measure_alternating(
            ROUNDS,
            || take_sample(self.stream, work),
            || self.pytorch.sample_of(name),
        )
    }
}

fn take_sample(stream: &Stream, work: Work<'_>) -> Result<f64> {
    let burst = || (0..CALLS).try_for_each(|_| work()).and_then(|()| stream.record_timed());
    let start = burst()?;
    let end = burst()?;
    end.synchronize()?;
    Ok(end.elapsed_since(&start)?.as_nanos() as f64 / CALLS as f64)
}

pub fn measure_layers(bench: &Bench) -> Result<Vec<Row>> {
    let mut comparison = Comparison::new(bench, "layers")?;
    let stream = &bench.stream;
    let portable = Math::default().with_portable(true);
    let ops = stream.ops().with_math(portable);
    let matrix = || comparison.create_packed(DType::BF16, &[8192, 4096]);
    let x = &matrix()?;
    let dy = &matrix()?;
    let y = &matrix()?;
    let row = || comparison.create_packed(DType::BF16, &[4096]);
    let bias = &row()?;
    let sums = &row()?;
    let dscale = &row()?;
    let saved = || comparison.create_packed(DType::F32, &[8192, 1]);
    let norm =
        &Norm::layer(&[1]).with_scale(row()?).with_bias(row()?).with_statistics(saved()?, saved()?);

    let image = |side| comparison.create_random(DType::BF16, &[64, 64, side, side], &[0, 2, 3, 1]);
    let large = &image(112)?;
    let gradient = &image(112)?;
    let result = &image(112)?;
    let small = &image(56)?;
    let window = &Window::default().with_stride(&[2, 2]).with_padding(&[1, 1], &[1, 1]);
    let packed = |tensor: &NdTensor| Tensor::new(tensor.buffer(), [64, 64, 112, 112], Layout::Nhwc);
    let input = &packed(large)?;
    let doutput = &packed(gradient)?;
    let output = &packed(result)?;
    let channels =
        || anyhow::Ok(Tensor::channels(comparison.create_packed(DType::F32, &[64])?.buffer())?);
    let batch = &BatchNorm::new(channels()?, channels()?, channels()?, channels()?);
    let first = &channels()?;
    let second = &channels()?;
    let statistics = &stream.dnn().batch_norm_training(batch, input, output)?;
    let train = |math| {
        move || stream.dnn().with_math(math).batch_norm_training(batch, input, output).map(drop)
    };
    let backward = |math| {
        move || {
            stream
                .dnn()
                .with_math(math)
                .batch_norm_backward(statistics, input, doutput, output, first, second)
        }
    };

    let operations: [(&str, &str, Work<'_>); 13] = [
        ("copy", "Copy 8192×4096", &|| ops.copy(x, y)),
        ("gelu", "GELU", &|| ops.activation(Activation::Gelu, x, y)),
        ("add_bias", "Add a bias", &|| ops.binary(BinaryOp::Add, x, bias, y)),
        ("softmax", "Softmax", &|| ops.softmax(&[1], x, y)),
        ("layer_norm", "Layer norm", &|| ops.normalize(norm, x, y)),
        ("layer_norm_backward", "Layer norm's gradients", &|| {
            ops.normalize_backward(norm, x, dy, y, Some(dscale), Some(sums))
        }),
        ("sum_rows", "Sum over rows", &|| ops.reduce(Reduction::Sum, x, sums)),
        ("max_pool", "Max pool of 64×64×112×112", &|| {
            ops.pool(PoolingKind::Max, &[3, 3], window, large, small)
        }),
        ("max_pool_backward", "Max pool's gradient", &|| {
            ops.pool_backward(PoolingKind::Max, &[3, 3], window, large, small, result)
        }),
        ("batch_norm", "Batch norm, training", &train(portable)),
        ("batch_norm_backward", "Batch norm's gradients", &backward(portable)),
        ("batch_norm", "Batch norm, training, by default", &train(Math::default())),
        ("batch_norm_backward", "Batch norm's gradients, by default", &backward(Math::default())),
    ];
    let mut rows = Vec::new();
    for (name, title, work) in operations {
        rows.push(Row::time(
            &format!("{title}, against PyTorch"),
            comparison.compare_with_pytorch(name, work)?,
            1.0,
        ));
    }
    let copy = || stream.copy(x.buffer().bytes(), y.buffer().bytes());
    for (_, title, work) in &operations[1..5] {
        let timings = measure_alternating(
            ROUNDS,
            || take_sample(stream, work),
            || take_sample(stream, &copy),
        )?;
        rows.push(Row::time(&format!("{title}, against a copy"), timings, 1.3));
    }
    Ok(rows)
}

/// 32 query heads over 8 key heads, each 128 wide.
pub fn measure_attention(bench: &Bench) -> Result<Vec<Row>> {
    const TOKENS: usize = 4096;
    const PAGE: usize = 16;
    const SEQUENCES: usize = 16;
    let mut comparison = Comparison::new(bench, "attention")?;
    let stream = &bench.stream;
    let heads =
        |batch, heads, tokens| comparison.create_packed(DType::BF16, &[batch, heads, tokens, 128]);
    let prompt =
        [heads(1, 32, TOKENS)?, heads(1, 8, TOKENS)?, heads(1, 8, TOKENS)?, heads(1, 32, TOKENS)?];
    let pages = SEQUENCES * TOKENS / PAGE;
    let step = [
        heads(SEQUENCES, 32, 1)?,
        heads(pages, 8, PAGE)?,
        heads(pages, 8, PAGE)?,
        heads(SEQUENCES, 32, 1)?,
    ];
    let scattered = Vec::from_iter((0..pages).map(|slot| (slot * 1237 % pages) as u32));
    let paged = Attention::default()
        .with_page_table(NdTensor::new(stream.upload(&scattered)?, &[SEQUENCES, TOKENS / PAGE])?)
        .with_key_lengths(stream.upload(&[TOKENS as u32; SEQUENCES])?);
    let mut rows = Vec::new();
    for (name, title, attention, [q, k, v, y]) in [
        ("causal", "Causal attention over 4,096 tokens", Attention::default().causal(), &prompt),
        ("decode", "Paged decoding of 16 sequences of 4,096", paged, &step),
    ] {
        let work = || stream.ops().attention(&attention, q, k, v, y);
        let [flash, cudnn] = ["flash", "cudnn"]
            .map(|library| comparison.compare_with_pytorch(&format!("{name}_{library}"), &work));
        // The portable kernel is also the default, so one measurement meets both targets.
        let flash = flash?;
        rows.push(Row::speed(&format!("{title}, portable, against flash"), flash, 0.7));
        rows.push(Row::speed(&format!("{title}, by default, against flash"), flash, 1.0));
        rows.push(Row::speed(&format!("{title}, by default, against cuDNN"), cudnn?, 1.0));
    }
    Ok(rows)
}

pub fn measure_matmul(bench: &Bench) -> Result<Vec<Row>> {
    let mut comparison = Comparison::new(bench, "matmul")?;
    let ops = bench.stream.ops();
    let shape = [4096; 2];
    let y = comparison.create_packed(DType::BF16, &shape)?;
    let scale = || comparison.create_packed(DType::F32, &[]);
    let fused = Epilogue::default()
        .with_bias(comparison.create_packed(DType::BF16, &[4096])?)
        .with_activation(Activation::GeluTanh);
    let scaled = Epilogue::default().with_scales(scale()?, scale()?);
    let is_fnuz = bench.device.supports(corral_gpu::Capability::Fp8Fnuz);
    let fp8 = if is_fnuz { DType::F8E4M3Fnuz } else { DType::F8E4M3 };
    let mut rows = Vec::new();
    for (name, title, dtype, epilogue) in
        [("fused", "with bias and GELU", DType::BF16, fused), ("fp8", "in fp8", fp8, scaled)]
    {
        let a = comparison.create_packed(dtype, &shape)?;
        let b = comparison.create_random(dtype, &shape, &[1, 0])?;
        let timings =
            comparison.compare_with_pytorch(name, &|| ops.matmul(&a, &b, &epilogue, &y))?;
        rows.push(Row::speed(&format!("GEMM 4096³ {title}, against PyTorch"), timings, 0.98));
    }
    Ok(rows)
}
