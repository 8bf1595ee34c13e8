//! Runs a program on real streams.

use std::sync::Arc;

use corral_core::{Args, Graph, Kernel, Matrix, Node};

use super::routes::Routes;

use super::program::*;
use crate::cases::prelude::*;

pub struct Executor<'a> {
    devices: [&'a Device; 2],
    kernels: [Arc<Kernels>; 2],
    routes: &'a Routes,
    streams: Vec<Stream>,
    buffers: Vec<Buffer<f32>>,
    /// With the last node of each piece of work.
    graphs: [Option<(Graph, Vec<Node>)>; GRAPHS],
    observations: Vec<Observation>,
}

enum Observation {
    Snapshot(Buffer<f32>),
    Download(Vec<f32>),
}

fn add_modulo(values: &mut [f32], amount: u32) {
    values.iter_mut().for_each(|value| *value = (*value + amount as f32) % MODULUS as f32);
}

impl<'a> Executor<'a> {
    pub fn new(devices: [&'a Device; 2], routes: &'a Routes) -> Result<Self> {
        let mut executor = Self {
            devices,
            routes,
            kernels: [Kernels::of(devices[0])?, Kernels::of(devices[1])?],
            streams: (0..STREAMS.len())
                .map(|index| routes.create_stream(index, devices[STREAMS[index]]))
                .collect::<Result<_>>()?,
            buffers: Vec::new(),
            graphs: Default::default(),
            observations: Vec::new(),
        };
        for (buffer, device) in BUFFERS.into_iter().enumerate() {
            let stream = STREAMS.iter().position(|owner| Some(*owner) == device).unwrap_or(0);
            executor.buffers.push(executor.allocate(
                stream,
                buffer,
                0,
                get_initial_salt(buffer),
            )?);
        }
        Ok(executor)
    }

    pub fn run(&mut self, action: &Action) -> Outcome {
        match *action {
            Action::Submit { stream, work } => self.submit(&self.streams[stream], work)?,
            Action::Snapshot { stream, view } => {
                let copy = self.streams[stream].alloc(view.len)?;
                self.streams[stream].copy(&self.get_view(view)?, &copy)?;
                self.observations.push(Observation::Snapshot(copy));
            }
            Action::Download { stream, view } => {
                let values = self.streams[stream].download(&self.get_view(view)?)?;
                self.observations.push(Observation::Download(values));
            }
            Action::HostAdd(view, amount) => {
                add_modulo(&mut self.get_view(view)?.host_mut()?, amount)
            }
            Action::Reallocate { stream, buffer, extra_len, salt } => {
                drop(self.buffers.remove(buffer));
                self.buffers.insert(buffer, self.allocate(stream, buffer, extra_len, salt)?);
            }
            Action::Wait { stream, other } => {
                self.streams[stream].wait(&self.streams[other].record()?)?;
            }
            Action::Synchronize { stream } => self.streams[stream].synchronize()?,
            Action::ReplaceStream { stream } => {
                self.streams[stream] =
                    self.routes.create_stream(stream, self.devices[STREAMS[stream]])?;
            }
            Action::Trim => self.devices[0].pool().trim()?,
            Action::Concurrent(ref mixes) => on_threads(mixes.len(), |thread| {
                let (stream, mix) = mixes[thread];
                Ok(self.submit(&self.streams[stream], Work::Mix(mix))?)
            })?,
            Action::Capture { stream, graph, ref nodes } => {
                self.graphs[graph] = Some(self.capture(&self.streams[stream], nodes)?);
            }
            Action::Replay { stream, graph } => {
                self.streams[stream].replay(&self.get_graph(graph).0)?
            }
            Action::Update { graph, node, mix } => {
                let (graph, nodes) = self.get_graph(graph);
                let launch = self.prepare(graph.device(), mix)?;
                // SAFETY: the kernel touches only the two views.
                unsafe {
                    graph.set_launch(nodes[node], &launch.kernel, ONE_THREAD, launch.args())
                }?;
            }
        }
        Ok(())
    }

    /// In the order of the interpreter's observations.
    pub fn finish(self) -> Result<Vec<Vec<f32>>> {
        drop((self.graphs, self.streams));
        let buffers = self.buffers.into_iter().map(Observation::Snapshot);
        let fetch = |observation| match observation {
            Observation::Snapshot(buffer) => buffer.device().current_stream()?.download(&buffer),
            Observation::Download(values) => Ok(values),
        };
        self.observations.into_iter().chain(buffers).map(fetch).collect()
    }

    fn allocate(
        &self,
        stream_index: usize,
        buffer: usize,
        extra_len: usize,
        salt: u32,
    ) -> Result<Buffer<f32>> {
        let stream = &self.streams[stream_index];
        let len = LEN + extra_len;
        let allocation =
            if buffer == PINNED { self.devices[0].pinned(len) } else { stream.alloc(len) };
        let allocation = allocation?.with_label(get_buffer_name(buffer)).view(..LEN)?;
        stream.upload_into(&make_ramp(LEN, salt), &allocation).map(|()| allocation)
    }

    fn get_view(&self, view: View) -> Result<Buffer<f32>> {
        self.buffers[view.buffer].view(view.range())
    }

    fn get_graph(&self, graph: usize) -> &(Graph, Vec<Node>) {
        self.graphs[graph].as_ref().expect("a legal program captures a graph before using it")
    }

    fn capture(&self, stream: &Stream, operations: &[(usize, Work)]) -> Result<(Graph, Vec<Node>)> {
        let mut nodes = Vec::new();
        let graph = stream.capture(|root| {
            let branches: [_; BRANCHES] = [root.clone(), root.fork()?, root.fork()?];
            for (branch, work) in operations {
                self.submit(&branches[*branch], *work)?;
                nodes.push(branches[*branch].last_node()?);
            }
            Ok(())
        })?;
        Ok((graph, nodes))
    }

    fn submit(&self, stream: &Stream, work: Work) -> Result<()> {
        match work {
            Work::Fill(view, value) => stream.fill(&self.get_view(view)?, value as f32),
            Work::Write(view, salt) => {
                stream.upload_into(&make_ramp(view.len, salt), &self.get_view(view)?)
            }
            Work::Copy { from, to } => stream.copy(&self.get_view(from)?, &self.get_view(to)?),
            Work::CopyThrough { route, from, to } => {
                self.routes.copy(route, stream, &self.get_view(from)?, &self.get_view(to)?)
            }
            Work::Random(view) => self.routes.fill_random(stream, &self.get_view(view)?),
            Work::Mix(mix) => {
                let launch = self.prepare(stream.device(), mix)?;
                // SAFETY: the kernel touches only the two views.
                unsafe { stream.launch(&launch.kernel, ONE_THREAD, launch.args()) }
            }
            Work::Callback(view, amount) => {
                let declared = self.get_view(view)?;
                let callback_buffer = self.get_view(view)?;
                stream.callback(&[declared.write()], move |host| {
                    host.get_mut(&callback_buffer).map(|mut values| add_modulo(&mut values, amount))
                })
            }
            Work::Gemm { a, b, c } => {
                let matrix =
                    |view| self.get_view(view).map(|buffer| Matrix::row_major(buffer, SIDE, SIDE));
                stream.blas().gemm(1.0, &matrix(a)?, &matrix(b)?, 1.0, &matrix(c)?)?;
                self.submit(stream, Work::Mix(Mix::add(c, 0)))
            }
        }
    }

    fn prepare(&self, device: &Device, mix: Mix) -> Result<MixLaunch> {
        let kernels = &self.kernels[usize::from(device != self.devices[0])];
        let rounds = kernels.rounds(Duration::from_micros(mix.delay_micros.into()));
        Ok(MixLaunch {
            kernel: kernels.get("mix")?,
            from: self.get_view(mix.from)?,
            to: self.get_view(mix.to)?,
            scalars: [mix.to.len as u32, mix.weight, mix.salt, MODULUS, rounds],
        })
    }
}

struct MixLaunch {
    kernel: Kernel,
    from: Buffer<f32>,
    to: Buffer<f32>,
    scalars: [u32; 5],
}

impl MixLaunch {
    fn args(&self) -> impl Args {
        (self.to.write(), self.from.read(), self.scalars)
    }
}
