//! Training as one graph: each replay draws a batch, runs forward and backward, and updates the weights.
//! On several devices it is two graphs, with an all-reduce of the gradients between them.

mod network;
mod parameters;
mod replica;

use clap::builder::RangedU64ValueParser;
use corral_gpu::{Communicator, Device, Layout, Reduction, Result, Stream, Tensor};

use self::replica::Replica;
use crate::cli;

/// Stripes run across, down, or along either diagonal.
const CLASSES: usize = 4;

/// What to train, and for how long.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Plan {
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000_000))]
    pub steps: usize,
    /// The size of the network and its batches
    #[arg(long, default_value = "small")]
    pub size: Size,
    /// The learning rate
    #[arg(long, default_value_t = 0.05, value_parser = cli::parse_non_negative)]
    pub rate: f32,
    /// The seed of the first weights and of the data
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Batches in a step, each normalised by itself [default: one for each device]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=256))]
    pub shards: Option<usize>,
}

/// The size of the network and its batches.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Size {
    /// 32 images of 16×16, through 8 and 16 channels
    Small,
    /// 4 images of 8×8, through 4 and 8 channels, for an emulated GPU
    Tiny,
}

impl Size {
    fn images(self) -> [usize; 4] {
        match self {
            Self::Small => [32, 1, 16, 16],
            Self::Tiny => [4, 1, 8, 8],
        }
    }

    fn channels(self) -> [usize; 2] {
        match self {
            Self::Small => [8, 16],
            Self::Tiny => [4, 8],
        }
    }
}

/// A run in progress.
#[derive(Debug)]
pub struct Trainer {
    replicas: Vec<Replica>,
    /// Only with several devices.
    communicator: Option<Communicator>,
    submitted: usize,
}

impl Trainer {
    /// Sets up the network on each device, and records its step.
    pub fn new(devices: &[Device], plan: Plan) -> anyhow::Result<Self> {
        let count = devices.len();
        let shards = plan.shards.unwrap_or(devices.len());
        anyhow::ensure!(
            count > 0 && shards.is_multiple_of(count),
            "{shards} shards cannot be divided evenly among {count} devices"
        );
        let get_shard_range = |rank: usize| rank * shards / count..(rank + 1) * shards / count;
        let replicas = devices.iter().enumerate();
        let replicas = replicas
            .map(|(rank, device)| Replica::new(device, plan, get_shard_range(rank), shards));
        let replicas = replicas.collect::<anyhow::Result<_>>()?;
        let communicator = (count > 1).then(|| Communicator::local(devices, &Default::default()));
        Ok(Self { replicas, communicator: communicator.transpose()?, submitted: 0 })
    }

    /// Takes `count` steps, or as many as are left of the plan, and returns their losses.
    pub fn run(&mut self, count: usize) -> Result<Vec<f32>> {
        let first = self.submitted;
        let Replica { stream, losses, .. } = &self.replicas[0];
        for _ in 0..count.min(losses.len() - first) {
            self.submitted += 1;
            self.step()?;
        }
        stream.download(&losses.view(first..self.submitted)?)
    }

    fn step(&self) -> Result<()> {
        let replay = |stage: usize| {
            self.replicas
                .iter()
                .try_for_each(|replica| replica.stream.replay(&replica.stages[stage]))
        };
        replay(0)?;
        let Some(communicator) = &self.communicator else { return Ok(()) };
        communicator.submit(|group| {
            self.replicas.iter().try_for_each(|Replica { stream, total, .. }| {
                group.all_reduce(stream, total, total, Reduction::Sum)
            })
        })?;
        replay(1)
    }
}

fn alloc(stream: &Stream, shape: [usize; 4]) -> Result<Tensor> {
    Tensor::new(stream.alloc::<f32>(shape.iter().product())?, shape, Layout::Nchw)
}
