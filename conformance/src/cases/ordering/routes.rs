//! Work that touches memory which its arguments do not show, or that no driver's graph can hold.

use corral_core::{Communicator, Generator, Module, NdTensor, Reduction};

use super::program::{LEN, NODES, Route, STEPS, STREAMS};
use super::strategy::Features;
use crate::cases::prelude::*;

const KERNELS: &str = r#"
__device__ float saved[48];
extern "C" __global__ void save(const float* from, unsigned len) {
    for (unsigned i = 0; i < len; ++i) saved[i] = from[i];
}"#;

const SEED: u64 = 7;

/// What one program's work shares. A program's features say which parts exist.
pub struct Routes {
    module: Option<Module>,
    communicator: Option<Communicator>,
    generator: Option<Generator>,
    /// A stream that foreign code has imported lives as long as its device, so programs share these.
    streams: Vec<Stream>,
}

impl Routes {
    pub fn new(cx: &Context, features: Features) -> Result<Self> {
        let options = crate::cases::collective::create_options(cx.settings);
        let communicator = || Communicator::local(std::slice::from_ref(cx.device), &options);
        Ok(Self {
            module: features.hidden_state.then(|| cx.device.compile(KERNELS)).transpose()?,
            communicator: features.collectives.then(communicator).transpose()?,
            generator: None,
            streams: if features.hidden_state {
                cx.streams::<{ STREAMS.len() }>()?.into()
            } else {
                Vec::new()
            },
        })
    }

    /// All the bytes that a program can draw, drawn in one piece. The group `random` checks those.
    pub fn random_bytes(&self, stream: &Stream) -> Result<Vec<u8>> {
        if self.module.is_none() {
            return Ok(Vec::new());
        }
        let bytes = stream.alloc(STEPS * NODES * LEN)?;
        stream.fill_bits(&stream.generator(SEED)?, &bytes)?;
        stream.download(&bytes)
    }

    /// A copy of `self` whose generator is reset to its seed.
    pub fn restart_on(&self, stream: &Stream) -> Result<Self> {
        let generator = self.module.as_ref().map(|_| stream.generator(SEED)).transpose()?;
        let module = self.module.clone();
        let communicator = self.communicator.clone();
        Ok(Self { module, communicator, generator, streams: self.streams.clone() })
    }

    /// A program's stream of this index, which is a new one if it can be.
    pub fn create_stream(&self, index: usize, device: &Device) -> Result<Stream> {
        self.streams.get(index).cloned().map_or_else(|| device.stream(), Ok)
    }

    pub fn fill_random(&self, stream: &Stream, to: &Buffer<f32>) -> Result<()> {
        let bytes = stream.alloc::<u8>(LEN)?;
        stream.fill_bits(self.generator.as_ref().expect("it has hidden state"), &bytes)?;
        let shape = [to.len()];
        stream.ops().copy(&NdTensor::new(bytes, &shape)?, &NdTensor::new(to, &shape)?)
    }

    pub fn copy(
        &self,
        route: Route,
        stream: &Stream,
        from: &Buffer<f32>,
        to: &Buffer<f32>,
    ) -> Result<()> {
        match route {
            Route::Temporary => {
                let temporary = stream.alloc(from.len())?;
                stream.copy(from, &temporary)?;
                stream.copy(&temporary, to)
            }
            Route::Variable => {
                let module = self.module.as_ref().expect("it has hidden state");
                let args = (from.read(), from.len() as u32);
                // SAFETY: the kernel reads the view, and its variable is as long as any.
                unsafe { stream.launch(&module.kernel("save")?, ONE_THREAD, args) }?;
                stream.copy(&module.variable::<f32>("saved")?.view(..to.len())?, to)
            }
            Route::ForeignCall => {
                // Corral cannot see that aliases overlap, so the source gets a buffer of its own.
                let source = stream.alloc::<f32>(from.len())?;
                stream.copy(from, &source)?;
                let regions =
                    [&source, to].map(|buffer| (buffer.address(), buffer.len(), buffer.memory()));
                let device = stream.device().clone();
                stream.foreign_repeatable(&[source.read(), to.write()], move |foreign| {
                    // SAFETY: the stream and the memory are this device's, and the call declares both ends.
                    let (foreign_stream, [from, to]) = unsafe {
                        let alias = |(address, len, memory)| {
                            device.import_memory::<f32>(address, len, memory, ())
                        };
                        (device.import_stream(foreign.stream()?)?, regions.map(alias))
                    };
                    foreign_stream.copy(&from?, &to?)
                })
            }
            Route::AllReduce => {
                let communicator = self.communicator.as_ref().expect("it has collectives");
                communicator.submit(|group| group.all_reduce(stream, from, to, Reduction::Sum))
            }
        }
    }
}
