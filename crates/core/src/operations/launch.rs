//! Kernel launches.

use std::panic::Location;
use std::sync::Arc;

use super::args::{Packer, Word};
use crate::backend::{self, Launch};
use crate::basics::{Grid, Result, Site, ensure};
use crate::engine::{Composite, Operation, Step, StreamRef, Use, Uses, Work};
use crate::handles::{Entry, Graph, Kernel, Node, Stream};
use crate::operations::Args;

impl Stream {
    /// Runs `kernel`, with `args` checked against its signature.
    ///
    /// On one stream this is a single driver call and no heap allocation, for up to 16 buffers and 512
    /// bytes of arguments. A grid with no blocks does nothing.
    ///
    /// # Safety
    ///
    /// The kernel touches no memory but the views that `args` declares and its own, writes only those
    /// declared with [`write`](crate::Buffer::write), and has no undefined behaviour. The mock checks
    /// much of this.
    ///
    /// ```
    /// # use corral_gpu::{Device, Grid};
    /// let device = Device::open("mock")?;
    /// let source = r#"extern "C" __global__ void square(float* x, unsigned n) {
    ///     unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    ///     if (i < n) x[i] *= x[i];
    /// }"#;
    /// let square = device.compile(source)?.kernel("square")?;
    /// let stream = device.stream()?;
    /// let x = stream.upload(&[2.0f32, 3.0])?;
    /// // SAFETY: the kernel touches only the first two elements of x.
    /// unsafe { stream.launch(&square, Grid::covering(2), (x.write(), 2u32)) }?;
    /// assert_eq!(stream.download(&x)?, [4.0, 9.0]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    ///
    /// ```compile_fail,E0133
    /// fn launch(stream: &corral_core::Stream, kernel: &corral_core::Kernel) {
    ///     stream.launch(kernel, corral_core::Grid::linear(1, 1), ());
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> {
        let mut packer = Packer::new(&kernel.entry);
        packer.pack(&args)?;
        // SAFETY: passed on from the caller.
        unsafe { self.launch_packed(&kernel.entry, grid, &packer, Location::caller()) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn launch_packed(
        &self,
        entry: &Arc<Entry>,
        grid: Grid,
        packer: &Packer<'_>,
        site: Site,
    ) -> Result<()> {
        let _span = tracing::trace_span!("launch", kernel = entry.info.signature.name).entered();
        self.device.context().check_same_device("the kernel", &entry.module.context)?;
        entry.check(&grid)?;
        let uses = &packer.uses[..];
        let Some(launch) = entry.launch(grid, &packer.block).filter(|_| self.recorder.is_none())
        else {
            return self.engine().submit_all(&[entry.create_step(grid, packer, site)]);
        };
        // The arguments stay borrowed, so that nothing is allocated.
        self.engine().enqueue(Work::Node(backend::Node::Launch(launch)), uses, site)
    }
}

/// A launch that owns its kernel and arguments.
struct OwnedLaunch {
    entry: Arc<Entry>,
    grid: Grid,
    block: Vec<Word>,
}

impl Operation for OwnedLaunch {
    fn title(&self) -> String {
        let name = &self.entry.info.signature.name;
        let grid = self.grid;
        format!("kernel {name} {:?} x {:?}", grid.blocks, grid.threads)
    }

    fn work(&self) -> Work<'_> {
        if self.grid.cooperative { Work::Composite(self) } else { self.as_node() }
    }

    fn is_replaceable(&self) -> bool {
        !self.entry.module.builtin && !self.grid.cooperative
    }
}

impl OwnedLaunch {
    fn as_node(&self) -> Work<'_> {
        let launch = self.entry.launch(self.grid, &self.block);
        Work::Node(launch.map_or(backend::Node::Empty, backend::Node::Launch))
    }
}

/// HIP runs a cooperative launch on a queue of its own, which a graph's node does not get.
impl Composite for OwnedLaunch {
    fn submit(&self, stream: StreamRef<'_>, uses: &[Use<'_>], site: Site) -> Result<()> {
        stream.enqueue(self.as_node(), uses, site)
    }
}

impl Entry {
    /// `None` if `grid` has no blocks.
    #[inline]
    fn launch<'a>(&'a self, grid: Grid, block: &'a [Word]) -> Option<Launch<'a>> {
        let args = &bytemuck::cast_slice(block)[..self.args_len];
        (!grid.blocks.contains(&0)).then_some(Launch { function: &*self.function, grid, args })
    }

    /// A validated launch, to be run or recorded. The code that submits it must guarantee the
    /// kernel's safety.
    pub(crate) fn step(self: &Arc<Self>, grid: Grid, args: impl Args, site: Site) -> Result<Step> {
        let mut packer = Packer::new(self);
        packer.pack(&args)?;
        self.check(&grid)?;
        Ok(self.create_step(grid, &packer, site))
    }

    fn create_step(self: &Arc<Self>, grid: Grid, packer: &Packer<'_>, site: Site) -> Step {
        let launch = OwnedLaunch { entry: self.clone(), grid, block: packer.block.to_vec() };
        let reason = self.module.builtin.then_some("no library has this operation".into());
        Step { reason, ..Step::new(launch, &packer.uses, site) }
    }
}

impl Graph {
    /// Replaces a recorded launch, for later replays: its scalars, buffers, grid or kernel. Replays
    /// already submitted keep what they had. After an error the graph is unchanged.
    ///
    /// New scalars, grids and buffers are cheap. A new kernel, or buffers that change the edges, make
    /// the next replay rebuild the native graph.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`].
    ///
    /// ```
    /// # use corral_gpu::{Device, Grid};
    /// let device = Device::open("mock")?;
    /// let source = r#"extern "C" __global__ void add(int* x, int n) { *x += n; }"#;
    /// let add = device.compile(source)?.kernel("add")?;
    /// let one = Grid::linear(1, 1);
    /// let stream = device.stream()?;
    /// let x = stream.zeros::<i32>(1)?;
    ///
    /// let mut builder = device.graph_builder()?;
    /// // SAFETY: the kernel touches only x's one element.
    /// let node = builder.add(&[], |s| unsafe { s.launch(&add, one, (x.write(), 1)) })?;
    /// let graph = builder.build()?;
    /// stream.replay(&graph)?;
    /// // SAFETY: as above.
    /// unsafe { graph.set_launch(node, &add, one, (x.write(), 10)) }?;
    /// stream.replay(&graph)?;
    /// assert_eq!(stream.download(&x)?, [11]);
    /// # Ok::<(), corral_gpu::Error>(())
    /// ```
    ///
    /// ```compile_fail,E0133
    /// use corral_core::{Graph, Grid, Kernel, Node};
    /// fn change(graph: &Graph, node: Node, kernel: &Kernel) {
    ///     graph.set_launch(node, kernel, Grid::linear(1, 1), ());
    /// }
    /// ```
    #[track_caller]
    pub unsafe fn set_launch(
        &self,
        node: Node,
        kernel: &Kernel,
        grid: Grid,
        args: impl Args,
    ) -> Result<()> {
        let context = self.device().context();
        context.health.check()?;
        context.check_same_device("the kernel", &kernel.entry.module.context)?;
        ensure!(
            !grid.cooperative,
            Unsupported,
            "a cooperative launch can't replace a graph's node; record it"
        );
        let step = kernel.entry.step(grid, args, Location::caller())?;
        self.device().0.check_accessible(&step.uses().collect::<Uses<'_>>())?;
        self.state().replace(node.0, step)
    }
}
