//! One device's copy of the network, and its part of a step.

use std::ops::Range;

use corral_gpu::{Buffer, Device, Graph, Grid, Module, Result, Source, Stream};

use super::network::Network;
use super::parameters::Parameters;
use super::{CLASSES, Plan, alloc};

const MOMENTUM: f32 = 0.9;

#[derive(Debug)]
pub(super) struct Replica {
    pub stream: Stream,
    /// The whole step; or, if other devices have shards too, what comes before and after the sum.
    /// The last may be replayed once for each of `losses`.
    pub stages: Vec<Graph>,
    /// This device's part of the mean gradient and loss, and then all of it.
    pub total: Buffer<f32>,
    /// One for each step of the plan. A counter on the device says where the next one goes.
    pub losses: Buffer<f32>,
}

impl Replica {
    /// The replica that works on shards `shard_range`, of `shards` in all.
    pub fn new(
        device: &Device,
        plan: Plan,
        shard_range: Range<usize>,
        shards: usize,
    ) -> anyhow::Result<Self> {
        let stream = device.stream()?;
        let source = Source::new(include_str!("kernels.hip"))
            .with_name("train/kernels.hip")
            .with_define("CLASSES", CLASSES);
        let network = Network::new(&stream, plan.size, plan.seed)?;
        let step = Step {
            plan,
            kernels: device.compile(source)?,
            counter: stream.zeros(1)?.with_label("step counter"),
            total: stream.alloc(network.parameters.gradients.len())?.with_label("mean gradient"),
            losses: stream.alloc(plan.steps)?.with_label("losses"),
            network,
        };
        let differentiate = |stream: &Stream| {
            stream.fill(&step.total, 0.0)?;
            shard_range.clone().try_for_each(|shard| step.add_gradient(stream, shard, shards))
        };
        // SAFETY: the trainer never replays this more often than there are losses.
        let descend = |stream: &Stream| unsafe { step.descend(stream) };
        let stages = if shard_range.len() == shards {
            vec![stream.capture(|stream| differentiate(stream).and_then(|()| descend(stream)))?]
        } else {
            vec![stream.capture(differentiate)?, stream.capture(descend)?]
        };
        Ok(Self { stream, stages, total: step.total, losses: step.losses })
    }
}

struct Step {
    plan: Plan,
    kernels: Module,
    network: Network,
    counter: Buffer<u32>,
    total: Buffer<f32>,
    losses: Buffer<f32>,
}

impl Step {
    fn add_gradient(&self, stream: &Stream, shard: usize, shards: usize) -> Result<()> {
        let Self { plan, kernels, network, counter, total, .. } = self;
        let shape @ [batch, _, side, _] = plan.size.images();
        let images = alloc(stream, shape)?;
        let labels = stream.alloc::<u32>(batch)?;
        let pixels = images.buffer();
        let sizes = (shard as u32, batch as u32, side as u32);
        let args = (plan.seed, counter.read(), sizes, pixels.write(), labels.write());
        // SAFETY: it writes `batch` images of that side, and their labels.
        unsafe { stream.launch(&kernels.kernel("draw")?, Grid::covering(pixels.len()), args) }?;

        let forward = network.forward(stream, images)?;
        let Parameters { values, gradients, .. } = &network.parameters;
        let y = &forward.log_probabilities;
        let dy = alloc(stream, [batch, CLASSES, 1, 1])?;
        let loss = gradients.view(values.len()..)?;
        let args =
            (y.buffer().read(), labels.read(), batch as u32, dy.buffer().write(), loss.write());
        // SAFETY: y and dy have `batch` rows of CLASSES, and the loss is one number.
        unsafe { stream.launch(&kernels.kernel("score")?, Grid::linear(1, 128), args) }?;
        network.backward(stream, &forward, &dy)?;
        stream.blas().axpy(1.0 / shards as f64, gradients, total)
    }

    /// # Safety
    ///
    /// It runs at most once for each element of `losses`.
    unsafe fn descend(&self, stream: &Stream) -> Result<()> {
        let Self { plan, kernels, network, counter, total, losses } = self;
        let Parameters { values, velocity, .. } = &network.parameters;
        let buffers = (total.read(), velocity.write(), values.write());
        let args =
            (plan.rate, MOMENTUM, buffers, values.len() as u32, losses.write(), counter.write());
        // SAFETY: the buffers have that length, the first with the loss after it; and the caller keeps
        // the counter in range.
        unsafe { stream.launch(&kernels.kernel("descend")?, Grid::covering(values.len()), args) }
    }
}
